/* What the soak's ranks do: checked operations of every kind, drawn from the seed. */
#pragma once

#include "tests/system/harness/job.h"

enum note {
	NOTE_ROUNDS,  /* that the job has finished */
	NOTE_ORDER,   /* the test's */
	NOTE_RESTING, /* ranks that hold no buffer and have nothing pending */
};

enum order {
	ORDER_WORK,
	ORDER_REST,
	ORDER_LEAVE,
};

/* Ranks inherit it as they are forked. */
extern uint64_t workload_seed;

/* Ends when ordered to, or with an error that names a rank which the test has killed. */
void workload_run(struct rank *self);
