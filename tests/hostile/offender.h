/* A job whose ranks keep operations of every kind in flight while they do mischief, and then die.
 */
#pragma once

#include "tests/hostile/mischief.h"
#include "tests/system/harness/job.h"

struct offence {
	void (*mischief)(struct vandal *vandal);
	uint32_t acts;	   /* by each rank; zero goes on until the job is killed */
	uint32_t pause_us; /* between them */
	bool collects;	   /* it waits for its operations, and posts them again */
	bool has_domain;   /* and keeps its rings full */
};

/* Returns once the mischief has begun. */
struct job *offender_start(const struct offence *offence, const char *placement, uint64_t seed);
