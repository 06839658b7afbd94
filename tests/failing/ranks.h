/* The job. Each of its calls must succeed with the right bytes, or fail clearly and for a reason.
 */
#pragma once

#include "tests/failing/shim.h"
#include "tests/system/harness/job.h"

#define CAST_RANKS 3 /* two on node 0 and one on node 1 */

struct cast {
	struct shortage *shortage; /* NULL if no call may fail */
	bool starves_rank;	   /* the shortage is rank 0's */
	struct process ranks[CAST_RANKS];
	rail_id id;
	_Atomic bool has_id, may_finish;
	_Atomic bool is_short; /* a rank has given up without joining */
	_Atomic int paused, failed;
};

/* Returns once every rank has failed, or has paused with an operation in flight. */
struct cast *cast_begin(struct shortage *shortage, bool starves_rank);
/* Returns once they have left. */
void cast_finish(struct cast *cast);
