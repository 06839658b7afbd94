/* What installing a program and launching it share. */
#pragma once

#include "ipc/lane.h"
#include "libclient/comm.h"
#include "libclient/graph/runner.h"
#include "libclient/graph/runner_trace.h"

struct runner_lane {
	struct lane lane;
	struct runner *runner;
	struct rail_comm *comm; /* referenced */
	uint64_t trace_mark;	/* of the launch; see runner_trace.h */
};

struct runner {
	struct rail_client *client; /* referenced */
	struct program_head *program;
	uint32_t node_count, compute_count, lane_count;
	struct node_record {
		uint32_t first_edge; /* one more record ends the last node's */
		bool is_compute;
		uint64_t next_lanes; /* those with a step that waits for it */
	} * nodes;
	struct allocation **allocations; /* each has one more user */
	size_t allocation_count;

	_Atomic uint32_t lanes_running, computes_left, waiters;
	pthread_mutex_t lock; /* for launching and failing; taken under a communicator's */
	_Atomic bool has_failed;
	struct fault failure;
	struct runner_trace trace;
	struct runner_lane lanes[];
};

/* runner.c */
void runner_lane_ended(struct lane *lane, const struct fault *failure);
bool runner_is_blocked(const struct lane *lane);
/* Fails a launch that is under way, and waits for its lanes. */
void runner_stop(struct runner *runner);
