/* A graph, from its first node to its last launch. */
#pragma once

#include <railyard/graph.h>

#include "libclient/comm.h"
#include "libclient/device/device.h"
#include "libclient/graph/runner.h"
#include "plan/graph/graph.h"

#define ON_THE_HOST (-1) /* in place of a GPU's ordinal */

/* Zeroed is empty. */
struct array {
	void *items;
	size_t count, capacity;
};

struct graph_buffer {
	char *data;
	uint64_t bytes;
	int gpu;
};

/* What only its own rank knows of a node. */
struct own_node {
	struct descriptor descriptor;
	struct graph_buffer input, output;
	struct block_row *table;
	rail_piece *pieces;
	size_t piece_count;
	/* Where the daemon works, once compiled. */
	char *input_at, *output_at;

	rail_node_callback *callback;
	void *context;
	struct device *device; /* a stream node's */
	CUstream stream;
	CUevent event;
};

/* A graph runs on communicators of its own, so that its nodes match only each other. */
struct own_comm {
	uint64_t site_key, timeout_ns; /* of the original */
	rail_comm *twin;
};

/* Runs `serve` once in each launch. */
struct graph_thread {
	pthread_t thread;
	struct rail_graph *graph;
	void (*serve)(struct rail_graph *graph);
	bool is_started;
	uint64_t served;
};

/* One communicator's staged nodes, in the order in which they start. */
struct copy_queue {
	struct array nodes; /* uint32_t */
	size_t next_in, first_out;
};

struct rail_graph {
	struct rail_client *client; /* referenced */
	struct rail_comm *comm;	    /* until it is compiled */
	uint32_t rank, ranks;
	char name[NAME_BYTES];
	bool is_serial;

	struct array nodes, own_nodes; /* struct graph_node, struct own_node */
	struct array edges, counts;    /* struct graph_edge, uint64_t */
	struct graph_comm comms[RAIL_GRAPH_MAX_COMMS];
	struct own_comm own_comms[RAIL_GRAPH_MAX_COMMS];
	uint32_t comm_count;

	/* Once compiled. */
	char *gathered; /* what the parts point into */
	struct graph_part *parts;
	struct graph_schedule schedule;
	void *staging[GPU_MOST_DEVICES + 1]; /* the host's, and then by ordinal */
	CUstream copy_streams[GPU_MOST_DEVICES];
	struct copy_queue copies[RAIL_GRAPH_MAX_COMMS];
	struct runner *runner;

	pthread_mutex_t lock; /* for what follows */
	pthread_cond_t changed;
	struct graph_thread caller, copier;
	_Atomic uint64_t launches;
	bool is_stopping;
};

static inline struct graph_node *graph_declared(const struct rail_graph *graph, uint32_t node)
{
	return (struct graph_node *)graph->nodes.items + node;
}

static inline struct own_node *graph_own(const struct rail_graph *graph, uint32_t node)
{
	return (struct own_node *)graph->own_nodes.items + node;
}

static inline const struct graph_step *graph_step(const struct rail_graph *graph, uint32_t node)
{
	return &graph->schedule.steps[graph->schedule.first_node[graph->rank] + node];
}

/* The place whose end is the node's. */
static inline uint32_t step_last_place(const struct graph_step *step)
{
	return step->place + step->copies_out;
}

/* build.c */
int array_reserve(struct array *array, size_t more, size_t item_bytes);
int graph_check(const struct rail_graph *graph, bool is_compiled);
int graph_check_node(const struct rail_graph *graph, int node);

/* node.c: checks a node, and fills in both records but for the communicator and the counts. */
int node_describe(const struct rail_comm *comm, const rail_node *given, struct graph_node *declared,
		  struct own_node *own);
void node_free(struct own_node *own);

/* exchange.c: gives every rank all the parts. Each rank's `ids` has one for each communicator. */
int graph_exchange(struct rail_graph *graph, const rail_id *ids);
const rail_id *graph_part_ids(const struct graph_part *part);

/* compile.c: back to a graph that is being built. */
void graph_uncompile(struct rail_graph *graph);

/* staging.c */
int staging_prepare(struct rail_graph *graph);
void staging_free(struct rail_graph *graph);
/* Makes one launch's copies, and returns early if the graph fails. */
void staging_serve(struct rail_graph *graph);

/* launch.c */
int graph_start_threads(struct rail_graph *graph);
/* Fails a launch that is under way. */
void graph_stop(struct rail_graph *graph);
