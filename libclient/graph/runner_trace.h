/*
 * Records a graph's launches for `railctl trace`. The daemon runs the transfers unseen, so they are
 * recorded from the program, with their edges and without times. A node's mark is the launch's,
 * plus one, plus its place. While tracing is off, each hook is one branch.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct runner;
struct runner_lane;

struct runner_trace {
	_Atomic uint64_t mark; /* of the launch, until its compute is recorded; or zero */
	uint64_t last_mark;
	_Atomic uint64_t awaited, left; /* when a thread first waited in it, and last went on */
	struct traced_node {
		uint32_t lane; /* a compute node is recorded on the first */
		_Atomic uint64_t began, ended;
	} * nodes;
};

/* Returns the launch's mark, or zero. These two take communicators' locks. */
uint64_t runner_trace_launch(struct runner *runner);
void runner_trace_end_wait(struct runner *runner);

void runner_trace_begin_wait(struct runner *runner);
void runner_trace_begin_compute(struct runner *runner, uint32_t node);
void runner_trace_end_compute(struct runner *runner, uint32_t node);
/* With the lane's lock. */
void runner_trace_end_lane(const struct runner_lane *own, bool has_failed);
