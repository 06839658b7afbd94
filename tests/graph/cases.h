#pragma once

#include <railyard/graph.h>

#include "tests/system/harness/trial.h"

/* Adds a node, which must be taken. */
#define ADD(graph, ...) added(rail_graph_add(graph, RAIL_NODE(__VA_ARGS__)))
#define AFTER(node) .after = &(const int){ node }, .after_count = 1

static inline int added(int result)
{
	CHECK_THAT(result >= 0, "%s", rail_last_error());
	return result;
}

static inline rail_graph *graph_new(const struct rank *self, uint32_t flags)
{
	rail_graph_options options = { .size = sizeof(options), .name = "step", .flags = flags };
	rail_graph *graph = NULL;

	CHECK_OK(rail_graph_create(self->comm, &options, &graph));
	return graph;
}

static inline void graph_run(rail_graph *graph)
{
	CHECK_OK(rail_graph_launch(graph));
	CHECK_THAT(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT) == 1, "%s",
		   rail_last_error());
}

static inline int add_trial(rail_graph *graph, const struct trial *trial, const void *send,
			    void *recv)
{
	static const rail_node_kind kinds[COLLECTIVES] = {
		RAIL_NODE_ALLREDUCE, RAIL_NODE_REDUCE,	  RAIL_NODE_REDUCE_SCATTER,
		RAIL_NODE_BROADCAST, RAIL_NODE_ALLGATHER, RAIL_NODE_ALLGATHERV,
		RAIL_NODE_GATHER,    RAIL_NODE_SCATTER,	  RAIL_NODE_ALLTOALL,
		RAIL_NODE_ALLTOALLV,
	};

	return ADD(graph, kinds[trial->kind], .send = send, .recv = recv, .count = trial->count,
		   .type = trial->type, .op = trial->op, .root = trial->root,
		   .send_counts = trial->sent.counts, .send_offsets = trial->sent.offsets,
		   .recv_counts = trial->received.counts, .recv_offsets = trial->received.offsets);
}

/* random.c */
void compiler_agrees_with_the_model(const struct scenario *scenario);
void random_graphs_run_or_are_refused(struct rank *self);
