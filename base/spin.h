/*
 * How a thread that polls passes the time before it sleeps. Alone on its core it spins. Beside
 * another poller it yields. Beside a process that computes, a yield costs a whole time slice, so
 * after slow yields it sleeps at once for a while. One per thread; zeroed is ready.
 */
#pragma once

#include "base/util.h"

struct spin {
	uint64_t idle_since_ns; /* zero while there is work */
	uint64_t spinning_since_ns;
	uint64_t no_yield_until_ns;
	uint32_t slow_score;
	bool shares_core; /* the last yield ran another thread */
};

/* Where those who can end a wait were last seen. In rising order of their claim on this core. */
enum proximity {
	AWAITED_ELSEWHERE, /* all on other cores, so a yield would not hasten them */
	AWAITED_UNKNOWN,
	AWAITED_HERE,
};

/* Call after finding work. */
static inline void spin_reset(struct spin *spin)
{
	spin->idle_since_ns = 0;
}

/* Call after finding none. Passes a moment and returns true, or false when it is time to sleep. */
bool spin_wait_for(struct spin *spin, uint64_t now_ns, enum proximity awaited);

static inline bool spin_wait(struct spin *spin, uint64_t now_ns)
{
	return spin_wait_for(spin, now_ns, AWAITED_UNKNOWN);
}

/* Starts to take a cache line from other cores, ahead of a write. */
static inline void cpu_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
