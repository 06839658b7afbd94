/*
 * Real-time priority for the calling thread, so that it runs the moment that it is woken. Such a
 * thread shuts out the very ranks that it waits for, so it must sleep and never spin, and it holds
 * the priority for only a part of each period. For the rest it is an ordinary thread.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

#define PRIORITY_PERIOD_NS (10 * NS_PER_MS)

/* Zeroed is an ordinary thread, for which the calls do nothing. */
struct priority {
	uint64_t ration_ns; /* of each period */
	uint64_t period_ends_ns;
	uint64_t cpu_before_ns; /* the thread's CPU time when the period began */
	uint64_t check_ns;
	bool is_raised;
};

/* `crowd` is how many such threads may have to share a CPU: they get half of it between them. */
int priority_start(struct priority *priority, uint32_t crowd, uint64_t now_ns);
/* In each round: lowers the thread once it has used its ration, and raises it again in time. */
void priority_charge(struct priority *priority, uint64_t now_ns);
