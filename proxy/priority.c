#include "proxy/priority.h"

#include <errno.h>
#include <sched.h>

#include "base/thread_time.h"

/* The lowest there is: the kernel's interrupt threads, which bring the packets, stay above it. */
#define REALTIME_PRIORITY 1

/* Threads that this one starts are ordinary. */
static int set_raised(struct priority *priority, bool raised)
{
	const struct sched_param parameters = { .sched_priority = raised ? REALTIME_PRIORITY : 0 };

	if (sched_setscheduler(0, (raised ? SCHED_FIFO : SCHED_OTHER) | SCHED_RESET_ON_FORK,
			       &parameters) < 0)
		return -errno;
	priority->is_raised = raised;
	return 0;
}

static void begin_period(struct priority *priority, uint64_t now_ns)
{
	priority->period_ends_ns = now_ns + PRIORITY_PERIOD_NS;
	priority->cpu_before_ns = thread_time_ns();
	priority->check_ns = now_ns + priority->ration_ns;
}

int priority_start(struct priority *priority, uint32_t crowd, uint64_t now_ns)
{
	int r = set_raised(priority, true);

	if (r < 0)
		return r;
	priority->ration_ns = PRIORITY_PERIOD_NS / 2 / crowd;
	begin_period(priority, now_ns);
	return 0;
}

/* Reading the CPU time is a system call, so it waits until the ration could have run out. */
void priority_charge(struct priority *priority, uint64_t now_ns)
{
	uint64_t used_ns;

	if (!priority->ration_ns || now_ns < priority->check_ns)
		return;
	if (!priority->is_raised) {
		set_raised(priority, true);
		begin_period(priority, now_ns);
		return;
	}
	used_ns = thread_time_ns() - priority->cpu_before_ns;
	if (used_ns >= priority->ration_ns) {
		set_raised(priority, false);
		priority->check_ns = now_ns + PRIORITY_PERIOD_NS - priority->ration_ns;
	} else if (now_ns >= priority->period_ends_ns) {
		begin_period(priority, now_ns);
	} else {
		priority->check_ns =
			MIN(now_ns + priority->ration_ns - used_ns, priority->period_ends_ns);
	}
}
