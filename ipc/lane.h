/*
 * A rank's side of a lane (lane_layout.h). The member posts nothing, but it mirrors what the daemon
 * has posted for it as operations of its own, and so watches them as it does any: for departures,
 * stalls and timeouts. Each call needs the member's lock.
 */
#pragma once

#include "ipc/member.h"

struct lane {
	struct member *member;
	const struct program_head *program;
	struct lane_spec spec;
	/* A launch's steps have ended, and their buffers are free. `failure` is NULL if well. */
	void (*ended)(struct lane *lane, const struct fault *failure);
	/* For `railctl why`: a thread waits, and the rank has no compute to do. It may be NULL. */
	bool (*is_blocked)(const struct lane *lane);

	uint64_t launch;
	uint64_t overdue_since_ns; /* a step is ready, and the daemon does nothing; or zero */
	uint32_t started_seen;
	uint32_t ended_seen;	/* nodes of the whole program */
	struct mirror *mirrors; /* as the ties are numbered */
};

/* The caller has set the fields down to `is_blocked`, and exposed the program to the site. */
int lane_install(struct lane *lane);
/* No launch is under way. */
void lane_remove(struct lane *lane);
/* Accepts a zeroed lane, and one whose member is no more. */
void lane_destroy(struct lane *lane);
/* Begins to watch the launch. */
void lane_expect(struct lane *lane, uint64_t launch);

/* Whether the daemon could post it. Zero, or -EINVAL with the cause in `fault`. */
int lane_check_descriptor(const struct descriptor *descriptor, uint32_t ranks, struct fault *fault);
