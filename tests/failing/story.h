/* One case: the life of two daemons and a job, while one process meets a shortage. */
#pragma once

#include "tests/failing/shim.h"

enum act {
	ACT_START = 1,
	ACT_JOB = 2, /* attaching, joining, allocating, collectives and messages */
	ACT_STATUS = 4,
	ACT_UPGRADE = 8, /* of node 0, with an operation in flight */
	ACT_END = 16,	 /* the job finishes and leaves, and the daemons stop */
};

struct subject {
	const char *name;
	int node;	  /* whose daemon it is, or -1 for rank 0 */
	unsigned counted; /* the acts in which calls can fail */
	unsigned played;  /* those and any other besides start, job and end */
};

struct story {
	const struct subject *subject;
	struct shortage_terms terms;
	uint64_t more;		 /* further Ns to try on the same daemons, for ACT_STATUS */
	struct leavings allowed; /* what the subject leaves at its exit when nothing has failed */

	/* What happened. */
	uint64_t calls;
	uint64_t cases; /* in which a call failed */
	bool has_failed_job;
	struct leavings left;
};

/* Once in a process, whose standard error must be a file. Returns its exit status. */
int story_tell(struct story *story);
