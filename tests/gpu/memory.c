/* Device memory's life, and the calls that are refused. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/support.h"

#define KEEPER_TICK_US 100000

static int ordinal_of(const void *memory)
{
	struct gpu_pointer_info info;
	struct fault fault;

	CHECK_EQUAL(gpu_classify(memory, &info, &fault), 0);
	CHECK_EQUAL(info.kind, GPU_POINTER_DEVICE);
	return info.ordinal;
}

/* The first allocation loads the driver, after a call has found that there is none. */
static void allocations_are_zeroed_and_given_back(struct rank *self)
{
	void *memory, *other;
	struct rig rig;

	check_comm_works(self, self->comm);
	CHECK_OK(rail_mem_alloc(self->client, 0, RAIL_MEM_DEVICE, &memory));
	CHECK_OK(rail_allreduce(self->comm, memory, memory, 1, RAIL_U32, RAIL_SUM, NULL, NULL));
	CHECK_EQUAL(ordinal_of(memory), 0);
	CHECK_OK(rail_mem_free(self->client, memory));
	rig = rig_open_on(self, gpus_present() - 1);
	for (int turn = 0; turn < 2; turn++) {
		CHECK_OK(rail_mem_alloc(self->client, MANY * sizeof(uint32_t), RAIL_MEM_DEVICE,
					&memory));
		CHECK_EQUAL(ordinal_of(memory), gpus_present() - 1);
		check_words_on_gpu(memory, MANY, 0, 0);
		app_fill(rig.stream, memory, MANY, 1, 1);
		CHECK_OK(rail_mem_free(self->client, memory));
		CHECK(app_stream_is_idle(rig.stream));
	}
	CHECK_ERROR(rail_mem_free(self->client, memory), RAIL_ERR_ARGUMENT, "freed");
	AWAIT(status_number(0, "clients.0.allocations") == 0);
	CHECK_ERROR(rail_mem_alloc_on_device(self->client, 1, 64, &other), RAIL_ERR_NO_GPU,
		    "GPU 64");
	CHECK_ERROR(rail_mem_alloc_on_device(self->client, 1, -1, &other), RAIL_ERR_NO_GPU, "-1");
	CHECK_ERROR(rail_mem_alloc(self->client, 1024 * GIB, RAIL_MEM_DEVICE, &other), -ENOMEM,
		    "no room");
	rig_close(&rig);
}

static void misplaced_buffers_are_refused(struct rank *self)
{
	struct rig rig = rig_open(self);
	char *own = rig_take(&rig, ZERO_COPY, 4), host[4];
	rail_options sliced = { .size = sizeof(sliced), .flags = RAIL_IN_SLICES };
	struct gpu other = { 0 };
	struct fault fault;
	void *elsewhere;

	CHECK_ERROR(rail_allreduce(self->comm, own, host, 4, RAIL_U8, RAIL_SUM, &rig.options, NULL),
		    RAIL_ERR_ARGUMENT, "receive buffer", "pageable");
	CHECK_ERROR(
		rail_allreduce(self->comm, own, own, GIB, RAIL_U8, RAIL_SUM, &rig.options, NULL),
		RAIL_ERR_ARGUMENT, "past the end");
	CHECK_ERROR(rail_barrier(self->comm, &sliced, NULL), RAIL_ERR_ARGUMENT, "RAIL_ON_STREAM");
	if (gpus_present() > 1) {
		CHECK_OK(rail_mem_alloc_on_device(self->client, 4, 1, &elsewhere));
		CHECK_ERROR(rail_send(self->comm, elsewhere, 4, RAIL_U8, 0, 0, &rig.options, NULL),
			    RAIL_ERR_ARGUMENT, "GPU 1", "GPU 0");
		CHECK_OK(rail_allreduce(self->comm, elsewhere, elsewhere, 4, RAIL_U8, RAIL_SUM,
					NULL, NULL));
	}
	elsewhere = app_alloc(MIB);
	app_free(elsewhere);
	CHECK_ERROR(rail_send(self->comm, elsewhere, 4, RAIL_U8, 0, 0, &rig.options, NULL),
		    RAIL_ERR_ARGUMENT, "send buffer", "freed");
	/* To a GPU with some other context, the current one is a stranger. */
	other.device = rig.gpu->device;
	CHECK_EQUAL(gpu_stream_check(&other, NULL, &fault), -EINVAL);
	CHECK(text_has(fault.text, "primary"));
	rig_warm_up(&rig, self->comm);
	rig_close(&rig);
}

/* A real driver would make the caller wait for such a copy, and so for the other ranks. */
static void no_copy_is_within_host_memory(struct rank *self)
{
	struct rig rig = rig_open(self);
	const struct stand_in_control *control = stand_in_control(0);
	uint32_t *pinned = rig_words(&rig, PINNED, FEW, 1, 1);
	uint32_t *on_gpu = rig_take(&rig, FOREIGN, FEW * sizeof(*on_gpu));
	rail_options scaled = rig.options;
	uint64_t copies;

	scaled.flags |= RAIL_SCALAR_ON_DEVICE;
	scaled.scalar = rig_words(&rig, PINNED, 1, 3, 0);
	copies = control->copies;
	CHECK_OK(rail_allreduce(self->comm, pinned, on_gpu, FEW, RAIL_U32, RAIL_PREMUL_SUM, &scaled,
				NULL));
	CHECK_OK(rail_broadcast(self->comm, on_gpu, pinned, FEW, RAIL_U32, 0, &rig.options, NULL));
	app_stream_finish(rig.stream);
	CHECK_OK(rail_comm_check(self->comm));
	CHECK_EQUAL(control->copies - copies, self->rank == 0);
	if (self->rank == 0)
		check_words_on_gpu(pinned, FEW, 6, 6);
	rig_close(&rig);
}

/* As PyTorch does to an expandable segment. */
static void remap(const struct gpu *gpu, void *address, size_t bytes)
{
	CUmemAllocationProp properties = gpu_memory_properties(&gpu->info);
	CUmemAccessDesc grant = { properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;

	CHECK_EQUAL(cuda.cuMemCreate(&handle, bytes, &properties, 0), 0);
	CHECK_EQUAL(cuda.cuMemUnmap(gpu_address(address), bytes), 0);
	CHECK_EQUAL(cuda.cuMemMap(gpu_address(address), bytes, 0, handle, 0), 0);
	CHECK_EQUAL(cuda.cuMemRelease(handle), 0);
	CHECK_EQUAL(cuda.cuMemSetAccess(gpu_address(address), bytes, &grant, 1), 0);
}

static void foreign_memory_may_be_remapped(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, EXPANDABLE, MANY * sizeof(*words));

	for (uint32_t turn = 0; turn < 3; turn++) {
		CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, turn, NULL));
		app_stream_finish(rig.stream);
		check_sum(self->size, words, MANY, turn);
		remap(rig.gpu, rig.arenas[EXPANDABLE], rig.gpu->info.granule_bytes);
	}
	rig_close(&rig);
}

static void staging_is_reused_and_given_back(struct rank *self)
{
	struct rig rig = rig_open(self);
	const struct stand_in_control *control = stand_in_control(0);
	uint32_t *words = rig_take(&rig, FOREIGN, 5 * MIB);
	uint64_t mappings = control->mappings;

	for (size_t bytes = MIB / 8; bytes <= 4 * MIB; bytes *= 2) {
		CUstream stream = app_stream();

		CHECK_OK(queue_sum(self->comm, stream, words, bytes / 4, 0, NULL));
		CHECK_OK(queue_sum(self->comm, stream, words, FEW, 0, NULL));
		CHECK_EQUAL(rail_comm_drain(self->comm, RAIL_NO_TIMEOUT), 1);
		app_stream_destroy(stream);
	}
	AWAIT(control->mappings == mappings + 1);
	rig_take(&rig, ZERO_COPY, 1);
	CHECK_OK(rail_detach(self->client));
	self->client = NULL;
	self->comm = NULL;
	/* The gates stay. */
	AWAIT(control->mappings == mappings && control->registrations == 1);
	/* Nothing asks about the library's stream any more, which cudaDeviceReset() would destroy.
	 */
	stand_in_fail(0, "cuStreamQuery", 1, CUDA_ERROR_INVALID_HANDLE, false);
	usleep(KEEPER_TICK_US * 3 / 2);
	CHECK_EQUAL(control->failures, 0);
	stand_in_fail(0, "cuStreamQuery", 0, CUDA_SUCCESS, false);
	rig_close(&rig);
}

static void a_child_leaves_the_parents_streams_alone(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, ZERO_COPY, MANY * sizeof(*words));
	struct app_hold *hold;
	int status;
	pid_t child;

	rig_warm_up(&rig, self->comm);
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, 3, NULL));
	child = fork();
	if (!child) {
		process_skip_leak_check();
		CHECK_ERROR(rail_barrier(self->comm, &rig.options, NULL), RAIL_ERR_FORKED, "fork");
		CHECK_ERROR(rail_mem_free(self->client, words), RAIL_ERR_FORKED, "fork");
		exit(EXIT_SUCCESS);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	app_release(hold);
	app_stream_finish(rig.stream);
	CHECK_OK(rail_comm_check(self->comm));
	check_sum(self->size, words, MANY, 3);
	rig_close(&rig);
}

static void hide_gpus(void)
{
	rank_setenv("CUDA_VISIBLE_DEVICES", "");
}

static void a_daemon_without_the_gpu_says_so(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));
	void *memory;

	CHECK_ERROR(rail_mem_alloc(self->client, 1, RAIL_MEM_DEVICE, &memory), RAIL_ERR_NO_GPU,
		    "daemon");
	CHECK_ERROR(queue_sum(self->comm, rig.stream, words, MANY, 0, NULL), RAIL_ERR_NO_GPU,
		    "daemon");
	CHECK_OK(queue_sum(self->comm, rig.stream, words, FEW, 0, NULL));
	app_stream_finish(rig.stream);
	check_sum(self->size, words, FEW, 0);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(allocations_are_zeroed_and_given_back, "0"),
		SCENARIO(misplaced_buffers_are_refused, "0"),
		ON_STAND_IN(no_copy_is_within_host_memory, "00"),
		SCENARIO(foreign_memory_may_be_remapped, "00"),
		ON_STAND_IN(staging_is_reused_and_given_back, "00"),
		SCENARIO(a_child_leaves_the_parents_streams_alone, "00"),
		SCENARIO(a_daemon_without_the_gpu_says_so, "00", .node.prepare = hide_gpus),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
