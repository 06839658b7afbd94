/* The control thread's descriptors and timers. A callback may stop or free any watch or timer. */
#pragma once

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/list.h"

#define EVENT_BATCH 64
#define TIMER_LISTS 9

struct event_loop {
	int epoll;
	/* By the length of their delay, and each list soonest first. A timer is then seldom due
	 * before the last of its list, however many peers have one running. */
	struct list timers[TIMER_LISTS];
	struct epoll_event batch[EVENT_BATCH];
	int batch_count;
};

/* Level-triggered. Zeroed is stopped. */
struct watch {
	struct event_loop *loop;
	int fd;
	uint32_t events;
	void (*ready)(struct watch *watch);
};

/* Fires once each time it is set. */
struct timer {
	struct list node;
	struct event_loop *loop;
	uint64_t due_ns;
	void (*fire)(struct timer *timer);
};

int event_loop_init(struct event_loop *loop);
void event_loop_fini(struct event_loop *loop);
/* Sleeps until something is ready or due, and runs its callbacks. */
int event_loop_turn(struct event_loop *loop);
/* The timer that is due first, or NULL. */
struct timer *event_loop_soonest(const struct event_loop *loop);

/* Takes the descriptor, even on failure. */
int watch_start(struct watch *watch, struct event_loop *loop, int fd, uint32_t events,
		void (*ready)(struct watch *watch));
void watch_change(struct watch *watch, uint32_t events);
/* Stops the watch and hands its descriptor back. */
int watch_release(struct watch *watch);
void watch_close(struct watch *watch);

static inline bool watch_active(const struct watch *watch)
{
	return watch->loop != NULL;
}

void timer_init(struct timer *timer, struct event_loop *loop, void (*fire)(struct timer *timer));
/* NEVER cancels it. */
void timer_set(struct timer *timer, uint64_t due_ns);

/* With no delay it fires before the loop next sleeps. */
static inline void timer_set_after(struct timer *timer, uint64_t delay_ns)
{
	timer_set(timer, clock_after(clock_now_ns(), delay_ns));
}

static inline void timer_cancel(struct timer *timer)
{
	list_remove(&timer->node);
}

static inline bool timer_pending(const struct timer *timer)
{
	return list_linked(&timer->node);
}

/* Sets the timer to `*delay_ns`, which starts at zero and doubles up to `most_ns`. */
static inline void timer_back_off(struct timer *timer, uint64_t *delay_ns, uint64_t most_ns)
{
	timer_set_after(timer, *delay_ns);
	*delay_ns = CLAMP(*delay_ns * 2, NS_PER_MS, most_ns);
}
