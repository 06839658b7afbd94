/* The API on GPU memory and streams. It runs on the stand-in driver and on a real one. */
#include <string.h>

#include "tests/cuda/support.h"
#include "tests/nccl/support.h"

#define LARGE 70001
#define ARENA_BYTES (16 * MIB)
/* Ranks of one GPU take turns on it, and a real context takes seconds to make. */
#define ON_GPU UNJOINED, .limit_s = 120
#define PATIENCE_MS 60000

enum allocator {
	FROM_NCCL,
	FROM_CUDA,
};

/* One rank's communicator, stream and GPU memory. */
struct rig {
	ncclComm_t comm;
	CUstream stream;
	enum allocator allocator;
	char *arena;
	size_t used;
};

static struct rig rig_equip(enum allocator allocator)
{
	struct rig rig = { .stream = app_stream(), .allocator = allocator };

	if (allocator == FROM_NCCL)
		CHECK_NCCL(ncclMemAlloc((void **)&rig.arena, ARENA_BYTES));
	else
		rig.arena = app_alloc(ARENA_BYTES);
	return rig;
}

static struct rig rig_open(const struct rank *self)
{
	struct rig rig;

	app_use_gpu(0);
	rig = rig_equip(self->argument);
	rig.comm = init_world(self);
	return rig;
}

static void rig_close(struct rig *rig)
{
	CHECK_NCCL(ncclCommDestroy(rig->comm));
	if (rig->allocator == FROM_NCCL)
		CHECK_NCCL(ncclMemFree(rig->arena));
	else
		app_free(rig->arena);
	app_stream_destroy(rig->stream);
}

static void *take(struct rig *rig, size_t bytes)
{
	char *piece = rig->arena + rig->used;

	rig->used += round_up(bytes, 256);
	CHECK(rig->used <= ARENA_BYTES);
	return piece;
}

static uint32_t *take_words(struct rig *rig)
{
	return take(rig, LARGE * sizeof(uint32_t));
}

static void check_words_on_gpu(const uint32_t *device, uint32_t first, uint32_t step)
{
	static uint32_t words[LARGE];

	app_download(words, device, sizeof(words));
	for (uint32_t i = 0; i < LARGE; i++)
		CHECK_THAT(words[i] == first + i * step, "word %u is %u, not %u", i, words[i],
			   first + i * step);
}

static void queue_sum(const struct rig *rig, uint32_t *data, CUstream stream)
{
	CHECK_NCCL(ncclAllReduce(data, data, LARGE, ncclUint32, ncclSum, rig->comm, stream));
}

/* A first call may have to allocate, which a real driver does not promise to do beside a hold. */
static uint32_t *warm_up(struct rig *rig)
{
	uint32_t *data = take_words(rig);

	queue_sum(rig, data, rig->stream);
	app_stream_finish(rig->stream);
	return data;
}

/* A trial whose buffers have twins on the GPU. */
struct twin {
	struct trial trial;
	char *buffers[2];
};

static char *twin_of(const struct twin *twin, const char *host)
{
	for (int i = 0; host && i < 2; i++) {
		const struct buffer *buffer = &twin->trial.buffers[i];

		if (buffer->data && host >= buffer->data && host <= buffer->data + buffer->bytes)
			return twin->buffers[i] + (host - buffer->data);
	}
	return NULL;
}

static void twin_prepare(struct twin *twin, struct rig *rig, const struct rank *self)
{
	trial_prepare(&twin->trial, self);
	for (int i = 0; i < 2; i++) {
		const struct buffer *buffer = &twin->trial.buffers[i];

		twin->buffers[i] = take(rig, buffer->bytes);
		if (buffer->bytes)
			app_upload(twin->buffers[i], buffer->data, buffer->bytes);
	}
}

static void twin_queue(const struct twin *twin, const struct rig *rig)
{
	struct trial on_gpu = twin->trial;

	on_gpu.send = twin_of(twin, on_gpu.send);
	on_gpu.recv = twin_of(twin, on_gpu.recv);
	CHECK_NCCL(trial_call(&on_gpu, rig->comm, ncclSum, rig->stream));
}

static void twin_check(struct twin *twin)
{
	for (int i = 0; i < 2; i++)
		if (twin->trial.buffers[i].bytes)
			app_download(twin->trial.buffers[i].data, twin->buffers[i],
				     twin->trial.buffers[i].bytes);
	trial_check(&twin->trial);
	trial_free(&twin->trial);
}

static void every_collective(struct rank *self)
{
	static const uint64_t counts[] = { 0, 5, LARGE };
	struct twin twins[2 * ARRAY_SIZE(counts)];
	struct rig rig;

	self->comm = rank_join(self);
	rig = rig_open(self);
	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		if (kind == ALLGATHERV || kind == ALLTOALLV)
			continue;
		rig.used = 0;
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++) {
			twins[i].trial = (struct trial){ .kind = kind,
							 .type = RAIL_F32,
							 .count = counts[i / 2],
							 .root = collective_has_root(kind),
							 .memory = PRIVATE,
							 .in_place = i % 2,
							 .seed = i };
			twin_prepare(&twins[i], &rig, self);
		}
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
			twin_queue(&twins[i], &rig);
		app_stream_finish(rig.stream);
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
			twin_check(&twins[i]);
	}
	rig_close(&rig);
}

static void calls_return_once_queued(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *data = warm_up(&rig), *copy = take_words(&rig);
	struct app_hold *hold = app_hold(rig.stream);

	app_fill(rig.stream, data, LARGE, (uint32_t)self->rank + 1, 1);
	queue_sum(&rig, data, rig.stream);
	/* Empty, and on the default stream: only the program's use of CUDA says not to block. */
	CHECK_NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, rig.comm, NULL));
	app_copy(rig.stream, copy, data, LARGE * sizeof(*data));
	CHECK(!app_stream_is_idle(rig.stream));
	app_release(hold);
	app_stream_finish(rig.stream);
	check_words_on_gpu(copy, 3, 2);
	check_sums(&rig.comm, 1);
	rig_close(&rig);
}

static void check_integer_average(const struct rank *self, struct rig *rig, rail_type type)
{
	char host[100 * 8], *data = take(rig, sizeof(host));
	size_t bytes = type_bytes(type);

	for (size_t i = 0; i < 100; i++)
		memcpy(host + i * bytes, &(uint64_t){ hash_of((uint64_t)self->rank, i) }, bytes);
	app_upload(data, host, 100 * bytes);
	CHECK_NCCL(ncclAllReduce(data, data, 100, (ncclDataType_t)type, ncclAvg, rig->comm,
				 rig->stream));
	app_stream_finish(rig->stream);
	app_download(host, data, 100 * bytes);
	for (size_t i = 0; i < 100; i++)
		CHECK_THAT(!memcmp(host + i * bytes,
				   &(uint64_t){ wrapped_average(type, self->size, i) }, bytes),
			   "element %zu of type %d is wrong", i, type);
}

static void operators_work_on_the_gpu(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *data = take_words(&rig), *scalar = take(&rig, 4), on_host = 0;
	ncclRedOp_t op;

	for (rail_type type = 0; type < RAIL_F16; type++)
		check_integer_average(self, &rig, type);
	CHECK_NCCL_ERROR(
		ncclAllReduce(&on_host, &on_host, 1, ncclUint32, ncclAvg, rig.comm, rig.stream),
		ncclInvalidArgument, "pinned memory");
	CHECK_NCCL_ERROR(ncclRedOpCreatePreMulSum(&op, scalar, ncclUint32, ncclScalarHostImmediate,
						  rig.comm),
			 ncclInvalidArgument, "ncclScalarDevice");

	/* The scalar is what the stream has made it by then. */
	CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, scalar, ncclUint32, ncclScalarDevice, rig.comm));
	app_fill(rig.stream, data, LARGE, 1, 1);
	for (uint32_t round = 1; round <= 2; round++) {
		app_fill(rig.stream, scalar, 1, round * ((uint32_t)self->rank + 1), 0);
		CHECK_NCCL(ncclAllReduce(data, data, LARGE, ncclUint32, op, rig.comm, rig.stream));
	}
	CHECK_NCCL(ncclRedOpDestroy(op, rig.comm));
	app_stream_finish(rig.stream);
	check_words_on_gpu(data, 6 * 12, 6 * 12);
	rig_close(&rig);
}

/* As NCCL's first example, with one GPU current throughout. The second sum, on other streams,
 * reads the first. */
static void one_thread_is_several_ranks(struct rank *self)
{
	struct fault fault;
	int devices[] = { MIN(gpu_count(&fault), 2) - 1, 0 }, device;
	ncclComm_t comms[2];
	struct rig rigs[2];
	uint32_t *data[2];

	for (int i = 0; i < 2; i++) {
		struct gpu_pointer_info where;

		app_use_gpu(devices[i]);
		rigs[i] = rig_equip(self->argument);
		CHECK_EQUAL(gpu_classify(rigs[i].arena, &where, &fault), 0);
		CHECK(where.kind == GPU_POINTER_DEVICE && where.ordinal == devices[i]);
		data[i] = take_words(&rigs[i]);
		app_fill(NULL, data[i], LARGE, (uint32_t)i + 1, 1);
	}
	CHECK_NCCL_ERROR(ncclCommInitAll(comms, 2, (int[]){ 0, 99 }), ncclInvalidArgument,
			 "GPU 99");
	CHECK_NCCL(ncclCommInitAll(comms, 2, devices));
	for (int on_default = 1; on_default >= 0; on_default--) {
		CHECK_NCCL(ncclGroupStart());
		for (int i = 0; i < 2; i++) {
			rigs[i].comm = comms[i];
			queue_sum(&rigs[i], data[i], on_default ? NULL : rigs[i].stream);
		}
		CHECK_NCCL(ncclGroupEnd());
	}
	for (int i = 0; i < 2; i++) {
		app_use_gpu(devices[i]);
		app_stream_finish(rigs[i].stream);
		check_words_on_gpu(data[i], 6, 4);
		CHECK_NCCL(ncclCommCuDevice(comms[i], &device));
		CHECK_EQUAL(device, devices[i]);
	}
	app_use_gpu(devices[0]);
	CHECK_NCCL(ncclCommInitRank(comms, 1, share_id(self), 0));
	CHECK_NCCL(ncclCommCuDevice(comms[0], &device));
	CHECK_EQUAL(device, devices[0]);
	CHECK_NCCL(ncclCommDestroy(comms[0]));
	for (int i = 0; i < 2; i++) {
		app_use_gpu(devices[i]);
		rig_close(&rigs[i]);
	}
}

/* Each buffer is written on one stream, used on another and read on the first. */
static void group_waits_for_and_holds_all_its_streams(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *mean = warm_up(&rig), *sent = take_words(&rig), *received = take_words(&rig);
	uint32_t *copies[] = { take_words(&rig), take_words(&rig) };
	CUstream other = app_stream();
	int peer = !self->rank;

	app_fill(other, sent, LARGE, (uint32_t)self->rank, 5);
	app_fill(other, mean, LARGE, 10 * (uint32_t)self->rank, 1);
	CHECK_NCCL(ncclGroupStart());
	CHECK_NCCL(ncclSend(sent, LARGE, ncclUint32, peer, rig.comm, rig.stream));
	CHECK_NCCL(ncclRecv(received, LARGE, ncclUint32, peer, rig.comm, other));
	CHECK_NCCL(ncclAllReduce(mean, mean, LARGE, ncclUint32, ncclAvg, rig.comm, rig.stream));
	CHECK_NCCL(ncclGroupEnd());
	app_copy(rig.stream, copies[0], received, LARGE * sizeof(*sent));
	app_copy(other, copies[1], mean, LARGE * sizeof(*sent));
	app_stream_finish(rig.stream);
	app_stream_finish(other);
	check_words_on_gpu(copies[0], (uint32_t)peer, 5);
	check_words_on_gpu(copies[1], 5, 1);
	app_stream_destroy(other);
	rig_close(&rig);
}

static void graph_replays(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *data = take_words(&rig), *received = take_words(&rig);
	CUgraphExec graph;

	app_capture_begin(rig.stream);
	CHECK_NCCL(ncclAllReduce(data, data, LARGE, ncclUint32, ncclAvg, rig.comm, rig.stream));
	CHECK_NCCL(ncclGroupStart());
	CHECK_NCCL(ncclSend(data, LARGE, ncclUint32, !self->rank, rig.comm, rig.stream));
	CHECK_NCCL(ncclRecv(received, LARGE, ncclUint32, !self->rank, rig.comm, rig.stream));
	CHECK_NCCL(ncclGroupEnd());
	graph = app_capture_end(rig.stream);
	for (uint32_t round = 1; round <= 3; round++) {
		app_fill(rig.stream, data, LARGE, 10 * (uint32_t)self->rank, round);
		app_replay(graph, rig.stream);
		app_stream_finish(rig.stream);
		check_words_on_gpu(received, 5, round);
	}
	app_graph_destroy(graph);
	rig_close(&rig);
}

static void death_releases_the_stream(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *data = warm_up(&rig);

	rank_sync(self);
	if (self->rank == 0) {
		queue_sum(&rig, data, rig.stream);
		queue_sum(&rig, data, rig.stream);
		job_kill(self->job, 1);
		app_stream_finish(rig.stream);
		CHECK_NCCL_ERROR(async_error(rig.comm), ncclRemoteError, "rank 1");
		rig_close(&rig);
	} else {
		stage_await(self->job, 0, 1);
	}
}

static void abort_releases_the_stream(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *data = warm_up(&rig);

	rank_sync(self);
	if (self->rank == 0) {
		struct app_hold *hold;

		queue_sum(&rig, data, rig.stream);
		hold = app_hold(rig.stream);
		queue_sum(&rig, data, rig.stream);
		CHECK_NCCL(ncclCommAbort(rig.comm));
		rig.comm = NULL;
		app_await_held(hold);
		app_release(hold);
		app_stream_finish(rig.stream);
	} else {
		AWAIT_WITHIN(PATIENCE_MS, async_error(rig.comm) != ncclSuccess);
		CHECK_NCCL_ERROR(async_error(rig.comm), ncclRemoteError, "rank 0", "aborted");
	}
	rig_close(&rig);
}

/* Rank 1 posts only once rank 0 is about to drain, so that has work to wait for. */
static void finalize_and_destroy_drain(struct rank *self)
{
	ncclConfig_t config = config_of(0, "nonblocking");
	struct rig rig = rig_open(self);
	uint32_t *data = warm_up(&rig);

	for (int way = 0; way < 3; way++) {
		if (way == 1)
			rig.comm = init_world(self);
		if (way == 2) {
			ncclCommInitRankConfig(&rig.comm, 2, share_id(self), self->rank, &config);
			CHECK_NCCL(settled(rig.comm));
		}
		app_fill(rig.stream, data, LARGE, (uint32_t)way, 1);
		if (self->rank == 0) {
			queue_sum(&rig, data, rig.stream);
			if (way == 2) {
				CHECK_EQUAL(ncclCommFinalize(rig.comm), ncclInProgress);
				CHECK_EQUAL(async_error(rig.comm), ncclInProgress);
			}
		}
		rank_sync(self);
		if (self->rank == 1) {
			self->job->notes[1] = (uint64_t)way + 1;
			queue_sum(&rig, data, rig.stream);
		} else if (way == 1) {
			CHECK_NCCL(ncclCommFinalize(rig.comm));
			CHECK_EQUAL(self->job->notes[1], way + 1);
		} else if (way == 2) {
			AWAIT_WITHIN(PATIENCE_MS, async_error(rig.comm) != ncclInProgress);
			CHECK_NCCL(async_error(rig.comm));
		}
		if (way == 2)
			rank_sync(self);
		CHECK_NCCL(ncclCommDestroy(rig.comm));
		CHECK_EQUAL(self->job->notes[1], way + 1);
		app_stream_finish(rig.stream);
		check_words_on_gpu(data, 2 * (uint32_t)way, 2);
	}
	rig.comm = NULL;
	rig_close(&rig);
}

static enum gpu_pointer_kind kind_of_allocation(void)
{
	struct gpu_pointer_info where;
	struct fault fault;
	void *memory;

	CHECK_NCCL(ncclMemAlloc(&memory, 100));
	CHECK_EQUAL(gpu_classify(memory, &where, &fault), 0);
	CHECK_NCCL(ncclMemFree(memory));
	return where.kind;
}

static void memory_follows_the_use_of_cuda(struct rank *self)
{
	ncclComm_t comm = init_world(self);
	struct fault fault;
	void *handle;
	int *managed;

	check_sums(&comm, 1);
	CHECK_EQUAL(kind_of_allocation(), GPU_POINTER_HOST);
	CHECK(!gpu_driver_is_loaded());
	CHECK_EQUAL(gpu_driver_start(&fault), 0);
	CHECK_EQUAL(kind_of_allocation(), GPU_POINTER_HOST);
	app_use_gpu(0);
	CHECK_EQUAL(kind_of_allocation(), GPU_POINTER_DEVICE);
	check_sums(&comm, 1);

	managed = app_alloc_managed(sizeof(*managed));
	*managed = self->rank + 1;
	CHECK_NCCL(ncclCommRegister(comm, managed, sizeof(*managed), &handle));
	CHECK_NCCL(ncclAllReduce(managed, managed, 1, ncclInt32, ncclSum, comm, NULL));
	app_stream_finish(NULL);
	CHECK_EQUAL(*managed, 3);
	CHECK_NCCL(ncclCommDeregister(comm, handle));
	CHECK_NCCL(ncclCommDestroy(comm));
	app_free(managed);
}

static const struct scenario scenarios[] = {
	SCENARIO(every_collective, "00", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(every_collective, "01", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(calls_return_once_queued, "00", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(operators_work_on_the_gpu, "001", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(one_thread_is_several_ranks, "0", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(one_thread_is_several_ranks, "0", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(group_waits_for_and_holds_all_its_streams, "00", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(graph_replays, "00", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(graph_replays, "01", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(death_releases_the_stream, "00", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(abort_releases_the_stream, "01", ON_GPU, WITH(FROM_CUDA)),
	SCENARIO(finalize_and_destroy_drain, "00", ON_GPU, WITH(FROM_NCCL)),
	SCENARIO(memory_follows_the_use_of_cuda, "00", ON_GPU),
};

int main(int argc, char **argv)
{
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
