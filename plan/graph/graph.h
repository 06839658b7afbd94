/*
 * The compiler of graphs: every rank's nodes in, a schedule for each rank or a refusal out. It is
 * deterministic, so each rank runs it on the same parts and all come to the same result.
 * railyard/graph.h states the rules of order and matching.
 */
#pragma once

#include <stdio.h>

#include "base/text.h"
#include "plan/signature.h"

#define GRAPH_NONE UINT32_MAX
#define GRAPH_FAULT_CYCLE (-EDEADLK) /* RAIL_ERR_CYCLE */

/* Of a buffer; zero if it is unused. */
enum {
	GRAPH_ON_HOST = 1,
	GRAPH_ON_DEVICE = 2,
	GRAPH_OUT_OF_REACH = 4, /* the daemon cannot work on it where it is */
};

/* These three travel between ranks as they are. */
struct graph_node {
	struct signature signature;
	uint64_t tag;
	/* A v form's, in its part's counts: what it receives from each rank, then what it sends. */
	uint64_t first_count;
	uint32_t comm; /* in its part's; GRAPH_NONE for compute */
	uint32_t peer;
	uint8_t input, output, is_on_stream, reserved[5];
	char name[NAME_BYTES];
};

struct graph_edge {
	uint32_t node, after;
};

struct graph_comm {
	uint64_t identity; /* the same on all of its ranks */
	uint32_t rank, size;
	char name[NAME_BYTES];
};

/* What one rank declared. Its first communicator is the graph's own. */
struct graph_part {
	const struct graph_node *nodes;
	const struct graph_edge *edges;
	const struct graph_comm *comms;
	const uint64_t *counts;
	uint32_t node_count, edge_count, comm_count;
	uint64_t count_total;
	bool is_serial; /* overlap is off */
};

struct graph_source {
	const char *name;
	const struct graph_part *parts;
	uint32_t ranks;
	/* How many may be under way on a rank's communicator. */
	uint32_t most_collectives, most_messages;
};

/* From here on nodes are numbered through all the ranks, and so are the ranks' communicators. */
struct graph_step {
	uint32_t rank;
	uint32_t partner; /* the next in the ring of nodes that run together */
	/* In its rank's program, where a copy in takes the place before and a copy out the next. */
	uint32_t place;
	bool copies_in, copies_out;
	bool goes_by_host; /* its set has host memory, so its device memory is staged there */
};

/* For each node, a list of nodes. */
struct graph_lists {
	uint32_t *first; /* one more ends the last node's */
	uint32_t *nodes;
};

/* One rank's use of a communicator. Ranks that have no node on one make no use of it. */
struct graph_use {
	uint32_t rank;
	uint32_t first_peer, peer_count; /* all uses of that communicator, in `peers` */
};

struct graph_schedule {
	struct graph_source source; /* whose memory stays the caller's */
	uint32_t node_count, use_count;
	uint32_t *first_node, *first_use; /* by rank, and one more */
	struct graph_step *steps;
	uint32_t *order; /* each rank's nodes, as they start */
	/* What must end before each starts: its dependencies, the compute before it, and what
	 * turning overlap off adds. Each comes earlier in `order`. */
	struct graph_lists after;
	struct graph_use *uses;
	uint32_t *peers; /* uses, by communicator and then by their rank in it */
	bool has_device_memory;
};

/* Zero, or a refusal that names nodes and ranks. Free the schedule either way. */
int graph_compile(const struct graph_source *source, struct graph_schedule *schedule,
		  struct fault *fault);
void graph_schedule_free(struct graph_schedule *schedule);

static inline uint32_t graph_number(const struct graph_schedule *schedule, uint32_t node)
{
	return node - schedule->first_node[schedule->steps[node].rank];
}

static inline const struct graph_node *graph_node_at(const struct graph_schedule *schedule,
						     uint32_t node)
{
	return &schedule->source.parts[schedule->steps[node].rank]
			.nodes[graph_number(schedule, node)];
}

static inline const struct graph_comm *graph_comm_at(const struct graph_schedule *schedule,
						     uint32_t use)
{
	uint32_t rank = schedule->uses[use].rank;

	return &schedule->source.parts[rank].comms[use - schedule->first_use[rank]];
}

/* Of a communication node. */
static inline uint32_t graph_use_of(const struct graph_schedule *schedule, uint32_t node)
{
	return schedule->first_use[schedule->steps[node].rank] +
	       graph_node_at(schedule, node)->comm;
}

static inline bool graph_node_is_compute(const struct graph_node *node)
{
	return node->comm == GRAPH_NONE;
}

static inline bool graph_node_is_message(const struct graph_node *node)
{
	return node->signature.kind >= OP_SEND;
}

/* print.c. The first appends `send "loss"`, or for a node with no name `send #3`. */
void graph_append_node(struct fault *fault, const struct graph_node *node, uint32_t number);
/* These take the ranks from `first` up to `end`. */
void graph_print_text(const struct graph_schedule *schedule, uint32_t first, uint32_t end,
		      FILE *out);
void graph_print_dot(const struct graph_schedule *schedule, uint32_t first, uint32_t end,
		     FILE *out);
