/* A graph's lane keeps its plans from launch to launch, and must still follow the relays. */
#include <railyard/graph.h>

#include "tests/relays/quad.h"

#define WORDS_EACH (LARGE_BYTES / sizeof(int32_t))

static int32_t word_of(int rank, int step, size_t index)
{
	return (rank + 1) * step + (int32_t)index;
}

/* An all-reduce in place, whose result rank 0 then sends to rank 1. */
static rail_graph *compile(struct rank *self, int32_t *sum, int32_t *copy)
{
	rail_node node = { .size = sizeof(node),
			   .kind = RAIL_NODE_ALLREDUCE,
			   .send = sum,
			   .recv = sum,
			   .count = WORDS_EACH,
			   .type = RAIL_I32 };
	rail_graph *graph;
	int summed;

	CHECK_OK(rail_graph_create(self->comm, NULL, &graph));
	summed = rail_graph_add(graph, &node);
	CHECK(summed >= 0);
	node.kind = self->rank ? RAIL_NODE_RECV : RAIL_NODE_SEND;
	node.recv = copy;
	node.peer = !self->rank;
	node.after = &summed;
	node.after_count = 1;
	CHECK(self->rank > 1 || rail_graph_add(graph, &node) >= 0);
	CHECK_OK(rail_graph_compile(graph));
	return graph;
}

static void check_sum(const struct rank *self, int step, const int32_t *words)
{
	for (size_t i = 0; i < WORDS_EACH; i++) {
		int32_t sum = 0;

		for (int rank = 0; rank < self->size; rank++)
			sum += word_of(rank, step, i);
		CHECK_EQUAL(words[i], sum);
	}
}

static void launch_when_told(struct rank *self)
{
	struct job *job = self->job;
	rail_graph *graph;
	int32_t *sum;
	void *memory;

	CHECK_OK(rail_mem_alloc(self->client, 2 * LARGE_BYTES, RAIL_MEM_HOST, &memory));
	sum = memory;
	graph = compile(self, sum, sum + WORDS_EACH);
	stage_reach(job, STAGE_READY);
	for (int step = 1; stage_await(job, STAGE_GO, step), !job->stages[STAGE_STOP]; step++) {
		for (size_t i = 0; i < WORDS_EACH; i++)
			sum[i] = word_of(self->rank, step, i);
		CHECK_OK(rail_graph_launch(graph));
		CHECK_EQUAL(rail_graph_wait(graph, RAIL_GRAPH_ALL, UINT64_MAX), 1);
		check_sum(self, step, sum);
		if (self->rank == 1)
			check_sum(self, step, sum + WORDS_EACH);
		stage_reach(job, STAGE_DONE);
	}
	CHECK_OK(rail_graph_destroy(graph));
	CHECK_OK(rail_mem_free(self->client, memory));
}

void a_graph_outlives_its_relay(const struct scenario *scenario)
{
	struct job *job;

	quad_start("0123");
	job = job_start(
		&(struct scenario){ .placement = scenario->placement, .main = launch_when_told });
	stage_await(job, STAGE_READY, job->size);
	worker_await_relay(job);
	process_kill(node_process(RELAY));
	worker_step(job);
	quad_start_node(RELAY);
	worker_await_relay(job);
	worker_stop(job);
	quad_await_refund(RELAY);
}
