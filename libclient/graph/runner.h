/*
 * Has the daemon run one rank's part of a compiled graph. A program is installed once. In each
 * launch the daemon starts and finishes its communication nodes, and the caller runs the compute
 * nodes and says when each is done. Any thread may make any call, but for runner_free().
 *
 * A failure is final. It fails all of the program's communicators, on every rank, and with them
 * every node that is not done yet.
 */
#pragma once

#include <railyard/rail.h>

#include "ipc/descriptor.h"

#define RUNNER_MAX_NODES (1U << 20)
#define RUNNER_MAX_EDGES (1U << 24)
#define RUNNER_MAX_COMMS 64

#define RUNNER_COMPUTE (-1)	 /* in place of a communicator */
#define RUNNER_LAUNCH UINT32_MAX /* in place of a node: all of them */

struct runner_node {
	int comm;	       /* an index in the program's, or RUNNER_COMPUTE */
	const uint32_t *after; /* earlier nodes, which must be done before it starts */
	uint32_t after_count;

	/* The rest is a communication node's. Of the descriptor: the signature, the peer, and the
	 * tag or scalar. A receive names its source, and is as long as its send. */
	struct descriptor descriptor;
	/* From rail_mem_alloc(), and kept from being freed. An all-to-all is not in place. */
	const void *input;
	void *output;
	uint64_t input_bytes, output_bytes; /* how far the buffers reach; zero if unused */
	const struct block_row *table;	    /* a row for each rank, if the operation has them */
};

/*
 * Each communicator's nodes start in the order given, and need not end in it; communicators are
 * ordered by `after` alone. Of one communicator's, 8 collectives and RAIL_MAX_MESSAGES messages are
 * under way at most, and the next waits its turn. A send may not end until its receive has started.
 */
struct runner_program {
	/* Of one client, and fresh: nothing has been posted on them, and every rank installs a
	 * program on each, if only an empty one. From then on they take no other operation. */
	rail_comm *const *comms;
	uint32_t comm_count;
	const struct runner_node *nodes;
	uint32_t node_count;
	/* Small sends wait for their receives too. Every rank sets it if any has device memory. */
	bool is_never_eager;
};

struct runner;

/* Copies the program, and needs no other rank. Errors are in rail_last_error(), here and below. */
int runner_new(rail_client *client, const struct runner_program *program, struct runner **runner);
/* Fails a launch that is under way. The caller destroys the communicators afterwards. */
void runner_free(struct runner *runner);

/* -EBUSY until every node of the last launch is done; or the failure, if there has been one. */
int runner_launch(struct runner *runner);
/* A compute node of this launch is done. Never blocks. */
void runner_mark_done(struct runner *runner, uint32_t node);
/* For a compute node that failed. The first failure stands. */
void runner_fail(struct runner *runner, const struct fault *fault);

/*
 * Waits up to `timeout_ns`, which may be zero or RAIL_NO_TIMEOUT, for a node of the latest launch
 * or for RUNNER_LAUNCH: 1 when done, 0 while pending, negative when failed. A failure is reported
 * once nothing touches the buffers any more.
 */
int runner_wait(struct runner *runner, uint32_t node, uint64_t timeout_ns);
/* The same, until all that the node comes after is done. */
int runner_wait_until_ready(struct runner *runner, uint32_t node, uint64_t timeout_ns);
/* Waits for a condition on the nodes' states: 1 once it holds. A failure comes first. */
int runner_wait_for_condition(struct runner *runner, bool (*holds)(void *context), void *context);
/* These only look. */
bool runner_is_done(const struct runner *runner, uint32_t node);
bool runner_is_ready(const struct runner *runner, uint32_t node);
