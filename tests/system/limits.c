/* The limits of docs/limits.md that no other test passes. Each refusal leaves things working. */
#include <railyard/graph.h>
#include <railyard/rma.h>

#include "tests/system/harness/trial.h"

enum {
	STAGE_READY
};

static void domains(struct rank *self)
{
	rail_rma *held[RAIL_MAX_DOMAINS], *extra;

	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		CHECK_OK(rail_rma_create(self->comm, NULL, &held[i]));
	CHECK_ERROR(rail_rma_create(self->comm, NULL, &extra), RAIL_ERR_LIMIT, "16", "destroy");
	CHECK_OK(rail_rma_destroy(held[0]));
	CHECK_OK(rail_rma_create(self->comm, NULL, &held[0]));
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		CHECK_OK(rail_rma_destroy(held[i]));
}

static void graph_nodes_and_dependencies(struct rank *self)
{
	static int after[RAIL_GRAPH_MAX_DEPENDENCIES];
	rail_graph *graph;

	CHECK_OK(rail_graph_create(self->comm, NULL, &graph));
	for (int i = 0; i < RAIL_GRAPH_MAX_NODES - 1; i++)
		CHECK_EQUAL(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST)), i);
	CHECK(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST, .after = after,
					      .after_count = ARRAY_SIZE(after))) > 0);
	CHECK_ERROR(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST)), RAIL_ERR_LIMIT,
		    "262144 nodes", "split");
	CHECK_ERROR(rail_graph_depend(graph, 1, 0), RAIL_ERR_LIMIT, "4194304 dependencies");
	CHECK_OK(rail_graph_destroy(graph));
}

static void graph_communicators(struct rank *self)
{
	rail_graph *graph;

	CHECK_OK(rail_graph_create(self->comm, NULL, &graph));
	for (int count = 2; count <= RAIL_GRAPH_MAX_COMMS + 1; count++) {
		rail_node node = *RAIL_NODE(RAIL_NODE_BARRIER);

		CHECK_OK(rail_comm_split(self->comm, 0, 0, NULL, &node.comm));
		if (count <= RAIL_GRAPH_MAX_COMMS)
			CHECK(rail_graph_add(graph, &node) >= 0);
		else
			CHECK_ERROR(rail_graph_add(graph, &node), RAIL_ERR_LIMIT,
				    "64 communicators");
	}
	CHECK_OK(rail_graph_destroy(graph));
}

/* Rank 1 holds back, so that nothing in the chain ends. */
static void awaited_operations(struct rank *self)
{
	static rail_request *chain[RAIL_MAX_AWAITED + 2];
	rail_options options = { .size = sizeof(options), .after_count = 1 };

	if (self->rank == 1)
		stage_await(self->job, STAGE_READY, 1);
	CHECK_OK(rail_barrier(self->comm, NULL, &chain[0]));
	for (int i = 0; i < RAIL_MAX_AWAITED; i++) {
		options.after = &chain[i];
		CHECK_OK(rail_barrier(self->comm, &options, &chain[i + 1]));
	}
	options.after = &chain[RAIL_MAX_AWAITED];
	if (self->rank == 0) {
		CHECK_ERROR(rail_barrier(self->comm, &options, &chain[RAIL_MAX_AWAITED + 1]),
			    RAIL_ERR_LIMIT, "2048");
		stage_reach(self->job, STAGE_READY);
	}
	for (int i = 0; i <= RAIL_MAX_AWAITED; i++)
		CHECK_OK(rail_wait(chain[i]));
}

static const struct scenario scenarios[] = {
	SCENARIO(domains, "00"),
	SCENARIO(graph_nodes_and_dependencies, "0"),
	SCENARIO(graph_communicators, "0"),
	SCENARIO(awaited_operations, "00"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
