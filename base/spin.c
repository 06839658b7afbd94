#include "base/spin.h"

#include <sched.h>

#include "base/clock.h"

#define POLL_NS (400 * NS_PER_US)	/* idle time before sleeping */
#define SPIN_NS (4 * NS_PER_US)		/* between yields, on a core of our own */
#define FAR_SPIN_NS (20 * NS_PER_US)	/* and for somebody on another core */
#define SWITCH_NS 1200			/* a yield this long ran another thread */
#define SLOW_YIELD_NS (900 * NS_PER_US) /* and this long, one that used up its time slice */
#define NO_YIELD_NS (50 * NS_PER_MS)
/* One slow yield may be the machine's noise; a few among quick ones are a computing neighbour. */
#define SLOW_PENALTY 32
#define SLOW_LIMIT (3 * SLOW_PENALTY)

static void yield(struct spin *spin, uint64_t now_ns)
{
	uint64_t back_ns;

	sched_yield();
	back_ns = clock_now_ns();
	spin->shares_core = back_ns - now_ns > SWITCH_NS;
	spin->spinning_since_ns = back_ns;
	if (back_ns - now_ns < SLOW_YIELD_NS) {
		spin->slow_score -= spin->slow_score > 0;
		return;
	}
	spin->slow_score = MIN(spin->slow_score + SLOW_PENALTY, SLOW_LIMIT);
	if (spin->slow_score == SLOW_LIMIT)
		spin->no_yield_until_ns = back_ns + NO_YIELD_NS;
}

static uint64_t patience_ns(const struct spin *spin, enum proximity awaited, bool may_yield)
{
	if (awaited != AWAITED_UNKNOWN)
		return awaited == AWAITED_HERE ? 0 : FAR_SPIN_NS;
	return spin->shares_core && may_yield ? 0 : SPIN_NS;
}

bool spin_wait_for(struct spin *spin, uint64_t now_ns, enum proximity awaited)
{
	bool may_yield = now_ns >= spin->no_yield_until_ns;

	if (!spin->idle_since_ns)
		spin->idle_since_ns = spin->spinning_since_ns = now_ns;
	if (now_ns < spin->spinning_since_ns + patience_ns(spin, awaited, may_yield)) {
		cpu_relax();
		return true;
	}
	if (!may_yield || now_ns - spin->idle_since_ns > POLL_NS)
		return false;
	yield(spin, now_ns);
	return true;
}
