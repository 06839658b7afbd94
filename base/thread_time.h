/* The CPU time that the calling thread has used. */
#pragma once

#include "base/clock.h"

static inline uint64_t thread_time_ns(void)
{
	struct timespec spent;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
	return (uint64_t)spent.tv_sec * NS_PER_S + (uint64_t)spent.tv_nsec;
}
