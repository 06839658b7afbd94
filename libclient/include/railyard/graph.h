/*
 * Compiled graphs: communication and compute that are declared once, checked across all ranks, and
 * launched many times. rail.h's rules for results, fork and options apply.
 *
 *	rail_graph_create(comm, NULL, &graph);
 *	got = rail_graph_add(graph, RAIL_NODE(RAIL_NODE_RECV, .recv = x, .count = n, .peer = 0));
 *	ran = rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST, .callback = forward, .context = x));
 *	rail_graph_depend(graph, ran, got);
 *	rail_graph_compile(graph);
 *	for (...) {
 *		rail_graph_launch(graph);
 *		rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT);
 *	}
 *
 * Order. These rules are all that holds a node back, and a cycle is a cycle in them.
 *   1. A node starts once those that it depends on have ended.
 *   2. A rank's compute nodes run one at a time, in the order added.
 *   3. A rank's nodes on one communicator start in the order added, and need not end in it. Of
 *      them, RAIL_GRAPH_COLLECTIVES collectives and RAIL_MAX_MESSAGES messages are under way at
 *      most.
 *   4. A send, a receive or a collective ends once it has started on all of its ranks.
 * So a communication node does not wait for earlier compute unless it depends on it. Of two nodes
 * that touch one buffer, one must depend on the other, unless both are compute or only read.
 *
 * Matching. A communicator's collectives match in the order added, and messages between two ranks
 * in that order within a tag. A receive names its source, and has its send's type and count. Nodes
 * never match operations outside their graph.
 *
 * Threads. One thread at a time builds a graph. Once it is compiled, any thread may make any call.
 */
#ifndef RAILYARD_GRAPH_H
#define RAILYARD_GRAPH_H

#include <railyard/rail.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RAIL_ERR_CYCLE (-EDEADLK) /* nodes of a graph wait for each other */

/* Of one rank's part of a graph. */
#define RAIL_GRAPH_MAX_NODES 262144
#define RAIL_GRAPH_MAX_DEPENDENCIES 4194304
#define RAIL_GRAPH_MAX_COMMS 64
#define RAIL_GRAPH_COLLECTIVES 8

/* In place of a node or a rank: all of them. */
#define RAIL_GRAPH_ALL (-1)

/* This rank's communication waits for the compute added before it, and its compute for the
 * communication added before it, except where that would deadlock. */
#define RAIL_GRAPH_NO_OVERLAP 1u

typedef struct rail_graph rail_graph;

typedef struct rail_graph_options {
	size_t size;
	const char *name; /* for errors and status, up to 63 bytes; default "unnamed" */
	uint32_t flags;	  /* RAIL_GRAPH_NO_OVERLAP */
} rail_graph_options;

typedef enum rail_node_kind {
	RAIL_NODE_BARRIER,
	RAIL_NODE_ALLREDUCE,
	RAIL_NODE_REDUCE,
	RAIL_NODE_BROADCAST,
	RAIL_NODE_ALLGATHER,
	RAIL_NODE_ALLGATHERV,
	RAIL_NODE_REDUCE_SCATTER,
	RAIL_NODE_ALLTOALL,
	RAIL_NODE_ALLTOALLV,
	RAIL_NODE_GATHER,
	RAIL_NODE_SCATTER,
	RAIL_NODE_SEND,
	RAIL_NODE_RECV,
	RAIL_NODE_HOST = 64, /* compute that ends when its callback returns */
	RAIL_NODE_STREAM,    /* compute that ends with the work that it queues on `stream` */
} rail_node_kind;

/* Runs on a thread of the graph's; for a stream node, with the stream's GPU current. Returns zero,
 * or a negative errno that fails the graph. rail_graph_fail() can say more. */
typedef int rail_node_callback(void *context);

typedef struct rail_piece {
	void *data;
	uint64_t count;
} rail_piece;

/* Fields that the kind does not use are ignored. The name and the arrays are copied. */
typedef struct rail_node {
	size_t size;
	rail_node_kind kind;
	const char *name; /* up to 63 bytes; may be NULL */
	const int *after; /* nodes that it depends on */
	size_t after_count;

	/* Communication, with the arguments of the call in rail.h. */
	rail_comm *comm; /* default: the graph's. Its ranks must all be in the graph's */
	/* Any memory, which lasts as long as the graph. All but rail_mem_alloc()'s is copied
	 * through staging of its own size. */
	const void *send;
	void *recv;
	uint64_t count;
	rail_type type;
	rail_op op;
	int root, peer;
	uint64_t tag;
	uint32_t flags;	    /* RAIL_EXACT */
	const void *scalar; /* RAIL_PREMUL_SUM: in host memory; copied */
	/* An all-to-all-v has all four, and an all-gather-v the last two. */
	const uint64_t *send_counts, *send_offsets, *recv_counts, *recv_offsets;
	/* An all-reduce, in place of `send`, `recv` and `count`: buffers, all on the host or on one
	 * GPU, that are reduced in place as one operation. */
	const rail_piece *pieces;
	size_t piece_count;

	/* Compute. With no callback the program runs it: see rail_graph_begin_node(). */
	rail_node_callback *callback;
	void *context;
	void *stream; /* a cudaStream_t or CUstream, but not the per-thread one */
} rail_node;

/* For C: RAIL_NODE(RAIL_NODE_SEND, .send = data, .count = 4, .type = RAIL_F32, .peer = 1) */
#define RAIL_NODE(...) (&(const rail_node){ .size = sizeof(rail_node), .kind = __VA_ARGS__ })

/* Needs no other rank. `comm` must last until the graph is compiled, and its client until the graph
 * is destroyed. */
RAIL_API int rail_graph_create(rail_comm *comm, const rail_graph_options *options,
			       rail_graph **graph);
/* Fails a launch that is under way, and waits for a callback that is running. NULL is ignored. */
RAIL_API int rail_graph_destroy(rail_graph *graph);

/* Returns the node's number, counting from 0. A refusal leaves the graph as it was. */
RAIL_API int rail_graph_add(rail_graph *graph, const rail_node *node);
/* `node` starts after `on` has ended. Either may have been added first. */
RAIL_API int rail_graph_depend(rail_graph *graph, int node, int on);

/*
 * A collective of the graph's communicator. It fails alike on every rank, naming nodes and ranks:
 * with RAIL_ERR_MISMATCH for a node that has no match or differs from it, or RAIL_ERR_CYCLE. The
 * communicators are then unharmed, and the graph can be added to and compiled again.
 */
RAIL_API int rail_graph_compile(rail_graph *graph);

typedef enum rail_graph_format {
	RAIL_GRAPH_TEXT,
	RAIL_GRAPH_DOT, /* Graphviz */
} rail_graph_format;

/* The schedule of a rank, or of RAIL_GRAPH_ALL. The caller frees the text with free(). */
RAIL_API int rail_graph_print(const rail_graph *graph, rail_graph_format format, int rank,
			      char **text);

/* Starts this rank's part, and returns at once. -EBUSY while its last launch is under way. Buffers
 * that no node writes first must be ready, on a GPU too. */
RAIL_API int rail_graph_launch(rail_graph *graph);
/*
 * Waits up to `timeout_ns`, which may be zero, for a node of the latest launch or RAIL_GRAPH_ALL: 1
 * when done, 0 while pending, negative when failed. It may be repeated. A failure is reported once
 * no transfer or callback touches the buffers any more.
 *
 * A failure is final. Every node that has not ended, on any rank, fails with the same cause, and so
 * does every later launch. The communicators that the graph was built from are not affected.
 */
RAIL_API int rail_graph_wait(rail_graph *graph, int node, uint64_t timeout_ns);
/* Fails the graph on every rank, with a negative errno. The first failure stands. `node` is the one
 * to blame, or RAIL_GRAPH_ALL. Returns zero. */
RAIL_API int rail_graph_fail(rail_graph *graph, int node, int code, const char *reason);

/* For a compute node with no callback, in each launch. The first waits as rail_graph_wait() does,
 * until the node may start. The second ends it, after waiting for a stream node's work. */
RAIL_API int rail_graph_begin_node(rail_graph *graph, int node, uint64_t timeout_ns);
RAIL_API int rail_graph_end_node(rail_graph *graph, int node);

#ifdef __cplusplus
}
#endif

#endif
