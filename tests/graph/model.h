/* Random graphs, and what must become of them, worked out with none of the product's code. */
#pragma once

#include <railyard/graph.h>

#include "base/util.h"

#define MODEL_RANKS 4
#define MODEL_NODES 64
/* Everyone; ranks 0 to 2; and ranks 3 and 1, in that order. */
#define MODEL_COMMS 3

struct model_node {
	rail_node_kind kind;
	int comm, peer; /* the peer is also the root, and a rank of the communicator */
	uint64_t tag;
	uint64_t after; /* a bit for each node of its rank */
	bool is_private;
};

struct model {
	struct model_node nodes[MODEL_RANKS][MODEL_NODES];
	int counts[MODEL_RANKS];
	bool is_serial[MODEL_RANKS];
	uint64_t words; /* in every buffer */
};

int model_comm_size(int comm);
/* -1 if the rank is not in it. */
int model_rank_in(int comm, int rank);

void model_draw(struct model *model, uint64_t seed);
/* Zero, RAIL_ERR_MISMATCH or RAIL_ERR_CYCLE. */
int model_verdict(const struct model *model);

static inline bool model_has_output(const struct model_node *node)
{
	return node->kind != RAIL_NODE_SEND && node->kind != RAIL_NODE_BARRIER;
}

/* The dependency whose output a node sends, or -1 if it sends a constant. */
int model_source(const struct model *model, int rank, int node);
uint32_t model_constant(int rank, int launch);
/* Of every word of each node's output, in a graph that is accepted. A compute node yields its
 * rank's constant, plus its number, plus the outputs of its dependencies. */
void model_values(const struct model *model, int launch, uint32_t values[MODEL_RANKS][MODEL_NODES]);
