/* librail chooses how ranks wait, and whether they stage, by the cores that they are on. */
#pragma once

#include <sched.h>

#include "tests/system/harness/job.h"

/* A scenario's `argument`: how many cores its ranks are dealt to, if there are so many. */
enum {
	ONE_CORE = 1,
	TWO_CORES
};

static inline void bind_to_core(struct rank *self)
{
	cpu_set_t allowed, one;
	int skips;

	CHECK_EQUAL(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
	skips = self->rank % MIN(self->argument, CPU_COUNT(&allowed));
	CPU_ZERO(&one);
	for (size_t cpu = 0; !CPU_COUNT(&one); cpu++)
		if (CPU_ISSET(cpu, &allowed) && !skips--)
			CPU_SET(cpu, &one);
	CHECK_EQUAL(sched_setaffinity(0, sizeof(one), &one), 0);
}

#define BOUND_TO(cores) .prepare = bind_to_core, .argument = (cores), .variant = #cores
