/* GPU memory through the plugin. It runs on the stand-in driver and on a real one. */
#include <string.h>

#include "tests/cuda/support.h"
#include "tests/net/driver.h"

#define SLOTS 8
#define SLOT_BYTES (256 * KIB)
#define ON_GPU .limit_s = 120

/* A connection with a registered ring of slots in GPU memory, as NCCL has. */
struct fifo {
	struct end end;
	char *memory;
	void *region;
};

static char *slot_of(const struct fifo *fifo, int slot)
{
	return fifo->memory + (size_t)slot * SLOT_BYTES;
}

static void *register_on_gpu(void *connection, void *memory, size_t bytes)
{
	void *region = NULL;

	CHECK_NET(net->regMr(connection, memory, bytes, NET_MEMORY_CUDA, &region));
	return region;
}

/* A sender's slots hold patterns, seeded by their numbers; a receiver's hold poison. */
static struct fifo fifo_open(const struct rank *self)
{
	static char host[SLOT_BYTES];
	struct fifo fifo;

	app_use_gpu(0);
	fifo = (struct fifo){ end_open(self), app_alloc(SLOTS * SLOT_BYTES), NULL };
	fifo.region = register_on_gpu(fifo.end.connection, fifo.memory, SLOTS * SLOT_BYTES);
	for (int slot = 0; slot < SLOTS; slot++) {
		if (self->rank == SENDER)
			pattern_fill(host, SLOT_BYTES, (uint64_t)slot);
		else
			poison(host, SLOT_BYTES);
		app_upload(slot_of(&fifo, slot), host, SLOT_BYTES);
	}
	return fifo;
}

static void fifo_close(const struct rank *self, const struct fifo *fifo)
{
	CHECK_NET(net->deregMr(fifo->end.connection, fifo->region));
	end_close(self, fifo->end);
	app_free(fifo->memory);
}

static void *send_slot(const struct fifo *fifo, int slot, size_t bytes)
{
	void *request = NULL;

	CHECK_NET(net->isend(fifo->end.connection, slot_of(fifo, slot), bytes, 0, fifo->region,
			     NULL, &request));
	return request;
}

static void *receive_slots(const struct fifo *fifo, int first, int count, bool watched)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): NCCL passes its hint so. */
	void *request = watched ? (void *)NET_COMPLETION_OPTIONAL : NULL;
	void *data[MAX_RECVS], *regions[MAX_RECVS];
	int tags[MAX_RECVS] = { 0 };
	size_t sizes[MAX_RECVS];

	for (int i = 0; i < count; i++) {
		data[i] = slot_of(fifo, first + i);
		sizes[i] = SLOT_BYTES;
		regions[i] = fifo->region;
	}
	CHECK_NET(net->irecv(fifo->end.connection, count, data, sizes, tags, regions, NULL,
			     &request));
	return request;
}

static void check_slot(const struct fifo *fifo, int slot, size_t bytes)
{
	struct buffer copy = host_buffer(SLOT_BYTES);

	app_download(copy.data, slot_of(fifo, slot), SLOT_BYTES);
	check_received(&copy, bytes, (uint64_t)slot);
}

static const size_t sizes[SLOTS] = { SLOT_BYTES, 8, 0, LARGE, 5000, 128, LARGE, 1 };

/* Slot 1 is sent from host memory, as under LL, and must not overtake the copy before it. */
static void send_all(const struct fifo *fifo)
{
	struct buffer host = host_pattern(sizes[1], 1);
	void *requests[SLOTS];

	for (int slot = 0; slot < SLOTS; slot++)
		requests[slot] = slot == 1 ? post_send(fifo->end.connection, &host, 0)
					   : send_slot(fifo, slot, sizes[slot]);
	for (int slot = SLOTS; slot--;)
		CHECK_EQUAL(await_size(requests[slot]), sizes[slot]);
	buffer_free(&host);
}

static void receive_all(const struct fifo *fifo)
{
	void *requests[5], *group, *flush = &flush, *data = fifo->memory, *region = fifo->region;
	int got[3];

	for (int slot = 0; slot < 5; slot++)
		requests[slot] = receive_slots(fifo, slot, 1, slot >= 3);
	group = receive_slots(fifo, 5, 3, false);
	for (int slot = 0; slot < 5; slot++)
		CHECK_EQUAL(await_size(requests[slot]), sizes[slot]);
	CHECK_NET(await_result(group, got));
	for (int i = 0; i < 3; i++)
		CHECK_EQUAL(got[i], sizes[5 + i]);
	CHECK_NET(net->iflush(fifo->end.connection, 1, &data, got, &region, &flush));
	CHECK(!flush);
}

/* NCCL's kernel spins until the plugin has finished, so the plugin must not need it to end. */
static void carries_while_a_kernel_spins(struct rank *self)
{
	struct fifo fifo = fifo_open(self);
	struct stand_in_control *counts = stand_in_is_present() ? stand_in_control(0) : NULL;
	CUstream stream = app_stream();
	struct app_hold *kernel = app_busy(stream);
	uint64_t before = 0;

#define FORBIDDEN(c)                                                               \
	((c)->synchronizations + (c)->streams + (c)->events + (c)->registrations + \
	 (c)->module_loads)
	app_await_held(kernel);
	if (counts)
		before = FORBIDDEN(counts);
	(self->rank == SENDER ? send_all : receive_all)(&fifo);
	CHECK(!counts || FORBIDDEN(counts) == before);
	app_release(kernel);
	app_stream_finish(stream);
	for (int slot = 0; self->rank == RECEIVER && slot < SLOTS; slot++)
		check_slot(&fifo, slot, sizes[slot]);
	app_stream_destroy(stream);
	fifo_close(self, &fifo);
}

/* The plugin moves only when it is called, so between calls the test sees each of its steps. */
static void receive_flags_last(const struct fifo *fifo)
{
	static uint64_t seen[SLOT_BYTES / 8], expected[SLOT_BYTES / 8], primed[SLOT_BYTES / 8];
	void *request = receive_slots(fifo, 0, 1, true);
	bool was_primed = false;

	pattern_fill(expected, SLOT_BYTES, 0);
	for (size_t i = 0; i < ARRAY_SIZE(primed); i++)
		primed[i] = i % 16 == 15 ? ~expected[i] : expected[i];
	while (not_yet(is_done(request, NULL))) {
		CHECK_EQUAL(cuda.cuCtxSynchronize(), CUDA_SUCCESS);
		app_download(seen, fifo->memory, SLOT_BYTES);
		was_primed |= !memcmp(seen, primed, SLOT_BYTES);
		CHECK(was_primed || is_poison(seen, SLOT_BYTES));
	}
	CHECK(was_primed);
	check_slot(fifo, 0, SLOT_BYTES);
}

static void flags_arrive_after_their_lines(struct rank *self)
{
	struct fifo fifo = fifo_open(self);

	if (self->rank == SENDER)
		await_size(send_slot(&fifo, 0, SLOT_BYTES));
	else
		receive_flags_last(&fifo);
	fifo_close(self, &fifo);
}

static int advertised(void)
{
	struct net_properties properties;

	CHECK_NET(net->getProperties(0, &properties));
	return properties.ptrSupport;
}

static void check_refusals(const struct fifo *fifo)
{
	void *connection = fifo->end.connection, *result = NULL;

	CHECK_NET_ERROR(net->isend(connection, slot_of(fifo, SLOTS - 1), SLOT_BYTES + 1, 0,
				   fifo->region, NULL, &result),
			ncclInvalidArgument, "outside their registration");
	CHECK_NET_ERROR(net->regMr(connection, fifo->memory, GIB + 1, NET_MEMORY_CUDA, &result),
			ncclInvalidArgument, "1 GiB");
	CHECK(!result);
}

static void advertises_and_refuses(struct rank *self)
{
	void *context = context_open();
	struct fifo fifo;

	CHECK_EQUAL(advertised(), NET_MEMORY_HOST);
	fifo = fifo_open(self);
	CHECK_EQUAL(advertised(), NET_MEMORY_HOST | NET_MEMORY_CUDA);
	if (self->rank == SENDER)
		check_refusals(&fifo);
	check_carries(self, fifo.end.connection, 8, 1);
	rank_setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1");
	CHECK_EQUAL(advertised(), NET_MEMORY_HOST);
	fifo_close(self, &fifo);
	CHECK_NET(net->finalize(context));
}

/* As in an abort. Host memory is pinned once for a range, and unpinned only at the very end. */
static void deregisters_with_copies_in_flight(struct rank *self)
{
	struct fifo fifo = fifo_open(self);
	struct stand_in_control *counts = stand_in_is_present() ? stand_in_control(0) : NULL;
	uint64_t pinned = counts ? counts->registrations : 0;
	void *connection = fifo.end.connection, *request;

	CHECK_NET(net->deregMr(connection,
			       register_on_gpu(connection, fifo.memory, SLOTS * SLOT_BYTES)));
	rank_sync(self);
	if (self->rank == SENDER) {
		request = send_slot(&fifo, 0, SLOT_BYTES);
		CHECK_NET(net->deregMr(connection, fifo.region));
		CHECK_EQUAL(await_result(request, NULL), ncclInvalidUsage);
		fifo.region = register_on_gpu(connection, slot_of(&fifo, 1), 5 * SLOT_BYTES);
	}
	rank_sync(self);
	CHECK(!counts || counts->registrations == pinned);
	fifo_close(self, &fifo);
	CHECK(!counts || counts->registrations == pinned - 1);
}

static void failed_copy_fails_the_connection(struct rank *self)
{
	struct fifo fifo = fifo_open(self);

	if (self->rank == SENDER) {
		await_size(send_slot(&fifo, 0, 8));
	} else {
		void *first = receive_slots(&fifo, 0, 1, false);
		void *second = receive_slots(&fifo, 1, 1, false);

		stand_in_fail(0, "cuMemcpyAsync", 1, CUDA_ERROR_INVALID_VALUE, false);
		CHECK_NET_ERROR(await_result(first, NULL), ncclUnhandledCudaError, "to the GPU",
				"cuMemcpyAsync");
		CHECK_EQUAL(await_result(second, NULL), ncclUnhandledCudaError);
	}
	rank_sync(self);
	fifo_close(self, &fifo);
}

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(carries_while_a_kernel_spins, ON_GPU),
	SCENARIO(flags_arrive_after_their_lines, "01", ON_GPU),
	SCENARIO(advertises_and_refuses, "01", ON_GPU),
	SCENARIO(deregisters_with_copies_in_flight, "01", ON_GPU),
	/* Last, since a real driver injects no failures. */
	SCENARIO(failed_copy_fails_the_connection, "01", ON_GPU),
};

int main(int argc, char **argv)
{
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios) - !stand_in_is_present());
}
