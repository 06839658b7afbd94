/* Captured operations: replays, their order, and what a graph keeps alive. */
#include "tests/gpu/support.h"

#define REPLAYS 5

static CUgraphExec capture_sum(rail_comm *comm, CUstream stream, uint32_t *words, size_t count)
{
	rail_options options = on_stream(stream);

	app_capture_begin(stream);
	CHECK_OK(rail_allreduce(comm, words, words, count, RAIL_U32, RAIL_SUM, &options, NULL));
	return app_capture_end(stream);
}

/* The first capture is the process's first use of a GPU, so all of the set-up falls within it. */
static void replays_mix_with_eager_calls(struct rank *self)
{
	static const size_t counts[] = { FEW, MANY, 100003 };
	struct rig rig = rig_open(self);
	uint32_t *words[ARRAY_SIZE(counts)],
		*eager = rig_take(&rig, FOREIGN, MANY * sizeof(*eager));
	CUgraphExec graphs[ARRAY_SIZE(counts)];

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		words[i] = rig_take(&rig, i == 1 ? ZERO_COPY : FOREIGN, counts[i] * 4);
		graphs[i] = capture_sum(self->comm, rig.stream, words[i], counts[i]);
	}
	CHECK_EQUAL(rail_comm_drain(self->comm, 0), 1);
	for (uint32_t turn = 0; turn < REPLAYS; turn++) {
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			app_fill(rig.stream, words[i], counts[i], turn + (uint32_t)self->rank, 1);
			app_replay(graphs[i], rig.stream);
			app_replay(graphs[i], rig.stream);
			CHECK_OK(queue_sum(self->comm, rig.stream, eager, i ? MANY : FEW, turn,
					   NULL));
		}
		app_stream_finish(rig.stream);
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
			check_words_on_gpu(words[i], counts[i], 4 * turn + 2, 4);
		check_sum(self->size, eager, MANY, turn);
	}
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		app_graph_destroy(graphs[i]);
	rig_close(&rig);
}

static void replays_read_the_scalar_anew(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *scalar = rig_words(&rig, FOREIGN, 1, 0, 0),
		 *input = rig_words(&rig, FOREIGN, MANY, 0, 1);
	uint32_t *few = rig_words(&rig, FOREIGN, FEW, 0, 0),
		 *many = rig_words(&rig, FOREIGN, MANY, 0, 0);
	uint32_t *in = rig_words(&rig, FOREIGN, MANY, 0, 0);
	CUgraphExec graph;

	rig.options.scalar = scalar;
	CHECK_ERROR(rail_allreduce(self->comm, input, few, FEW, RAIL_U32, RAIL_PREMUL_SUM,
				   &rig.options, NULL),
		    RAIL_ERR_ARGUMENT, "RAIL_SCALAR_ON_DEVICE");
	rig.options.flags |= RAIL_SCALAR_ON_DEVICE;
	app_capture_begin(rig.stream);
	CHECK_OK(rail_allreduce(self->comm, input, few, FEW, RAIL_U32, RAIL_PREMUL_SUM,
				&rig.options, NULL));
	CHECK_OK(rail_allreduce(self->comm, input, many, MANY, RAIL_U32, RAIL_PREMUL_SUM,
				&rig.options, NULL));
	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_send(self->comm, scalar, 1, RAIL_U32, !self->rank, 0, &rig.options, NULL));
	CHECK_OK(rail_send(self->comm, many + 1, MANY - 1, RAIL_U32, !self->rank, 0, &rig.options,
			   NULL));
	CHECK_OK(rail_recv(self->comm, in, 1, RAIL_U32, !self->rank, 0, &rig.options, NULL));
	CHECK_OK(rail_recv(self->comm, in + 1, MANY - 1, RAIL_U32, !self->rank, 0, &rig.options,
			   NULL));
	CHECK_OK(rail_group_end(NULL));
	graph = app_capture_end(rig.stream);
	for (uint32_t turn = 0; turn < REPLAYS; turn++) {
		app_fill(rig.stream, scalar, 1, turn + (uint32_t)self->rank, 0);
		app_replay(graph, rig.stream);
		app_stream_finish(rig.stream);
		check_words_on_gpu(few, FEW, 0, 2 * turn + 1);
		check_words_on_gpu(in, 1, turn + !self->rank, 0);
		check_words_on_gpu(in + 1, MANY - 1, 2 * turn + 1, 2 * turn + 1);
	}
	app_graph_destroy(graph);
	rig_close(&rig);
}

static void order_after(const struct rig *rig, CUstream later, CUstream earlier)
{
	struct fault fault;
	CUevent event;

	CHECK_EQUAL(gpu_event_create(rig->gpu, &event, &fault), 0);
	CHECK_EQUAL(gpu_event_record(rig->gpu, earlier, event, &fault), 0);
	CHECK_EQUAL(gpu_stream_follow(rig->gpu, later, event, &fault), 0);
	gpu_event_destroy(rig->gpu, event);
}

/* Rank 0's first branch is late, and the two operations have the same arguments. */
static void branches_keep_the_order_of_capture(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *early = rig_take(&rig, FOREIGN, FEW * sizeof(*early)),
		 *late = rig_take(&rig, FOREIGN, FEW * sizeof(*late));
	CUstream branch = app_stream();
	struct app_hold *hold;
	CUgraphExec graph;

	app_capture_begin(rig.stream);
	order_after(&rig, branch, rig.stream);
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, early, FEW, 1, NULL));
	CHECK_OK(queue_sum(self->comm, branch, late, FEW, 2, NULL));
	order_after(&rig, rig.stream, branch);
	graph = app_capture_end(rig.stream);
	app_replay(graph, rig.stream);
	if (!self->rank)
		sleep_ms(30);
	app_release(hold);
	app_stream_finish(rig.stream);
	check_sum(self->size, early, FEW, 1);
	check_sum(self->size, late, FEW, 2);
	app_graph_destroy(graph);
	app_stream_destroy(branch);
	rig_close(&rig);
}

static void a_graph_keeps_its_memory(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_request *request;
	CUgraphExec graph;
	void *memory;

	app_capture_begin(rig.stream);
	CHECK_OK(rail_mem_alloc(self->client, MANY * sizeof(uint32_t), RAIL_MEM_DEVICE, &memory));
	CHECK_ERROR(rail_barrier(self->comm, &rig.options, &request), RAIL_ERR_ARGUMENT,
		    "captured");
	CHECK_OK(queue_sum(self->comm, rig.stream, memory, MANY, 5, NULL));
	graph = app_capture_end(rig.stream);
	CHECK_OK(rail_mem_free(self->client, memory));
	app_replay(graph, rig.stream);
	app_stream_finish(rig.stream);
	check_sum(self->size, memory, MANY, 5);
	CHECK_EQUAL(status_number(self->node, "clients.0.allocations"), 1);
	app_graph_destroy(graph);
	AWAIT(status_number(self->node, "clients.0.allocations") == 0);
	rig_close(&rig);
}

enum end {
	ABORTED,
	DESTROYED,
	DETACHED,
};

static void graphs_outlive_their_communicator(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *foreign = rig_words(&rig, FOREIGN, MANY, 0, 0),
		 *own = rig_words(&rig, ZERO_COPY, MANY, 0, 0);
	CUgraphExec graphs[] = { capture_sum(self->comm, rig.stream, foreign, FEW),
				 capture_sum(self->comm, rig.stream, own, FEW),
				 capture_sum(self->comm, rig.stream, foreign, MANY) };

	app_replay(graphs[0], rig.stream);
	app_stream_finish(rig.stream);
	rank_sync(self);
	if (self->argument == ABORTED) {
		if (self->rank)
			app_replay(graphs[2], rig.stream);
		rank_sync(self);
		if (!self->rank)
			CHECK_OK(rail_comm_abort(self->comm));
	} else {
		CHECK_OK(self->argument == DESTROYED ? rail_comm_destroy(self->comm)
						     : rail_detach(self->client));
		self->comm = NULL;
		if (self->argument == DETACHED)
			self->client = NULL;
	}
	for (size_t i = 0; i < 3 * ARRAY_SIZE(graphs); i++)
		app_replay(graphs[i / 3], rig.stream);
	app_stream_finish(rig.stream);
	if (self->comm)
		CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_ABORTED, "rank 0");
	for (size_t i = 0; i < ARRAY_SIZE(graphs); i++)
		app_graph_destroy(graphs[i]);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(replays_mix_with_eager_calls, "00", .environment = "RAIL_SLICE_MIB=0.25"),
		SCENARIO(replays_mix_with_eager_calls, "01"),
		ON_STAND_IN(replays_read_the_scalar_anew, "00",
			    .environment = "CUDA_STAND_IN_DELAY_SEED=1"),
		PAIR_HERE_AND_ACROSS(replays_read_the_scalar_anew),
		SCENARIO(branches_keep_the_order_of_capture, "00"),
		SCENARIO(a_graph_keeps_its_memory, "01"),
		SCENARIO(graphs_outlive_their_communicator, "00", WITH(ABORTED)),
		SCENARIO(graphs_outlive_their_communicator, "00", WITH(DESTROYED)),
		SCENARIO(graphs_outlive_their_communicator, "00", WITH(DETACHED)),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
