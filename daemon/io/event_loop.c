#include "daemon/io/event_loop.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

int event_loop_init(struct event_loop *loop)
{
	for (size_t i = 0; i < TIMER_LISTS; i++)
		list_init(&loop->timers[i]);
	loop->batch_count = 0;
	loop->epoll = epoll_create1(EPOLL_CLOEXEC);
	return loop->epoll < 0 ? -errno : 0;
}

void event_loop_fini(struct event_loop *loop)
{
	close(loop->epoll);
}

struct timer *event_loop_soonest(const struct event_loop *loop)
{
	struct timer *found = NULL;

	for (size_t i = 0; i < TIMER_LISTS; i++) {
		struct timer *first = list_first(&loop->timers[i], struct timer, node);

		if (first && (!found || first->due_ns < found->due_ns))
			found = first;
	}
	return found;
}

static int sleep_ms(const struct event_loop *loop)
{
	const struct timer *first = event_loop_soonest(loop);
	uint64_t now_ns = clock_now_ns();

	if (!first)
		return -1;
	if (first->due_ns <= now_ns)
		return 0;
	return (int)MIN(div_round_up(first->due_ns - now_ns, NS_PER_MS), INT_MAX);
}

int event_loop_turn(struct event_loop *loop)
{
	int count = epoll_wait(loop->epoll, loop->batch, EVENT_BATCH, sleep_ms(loop));
	struct timer *timer;
	uint64_t now_ns;

	/* A process that was stopped reads what has arrived before it calls anyone silent. */
	if (count < 0)
		return errno == EINTR ? 0 : -errno;
	loop->batch_count = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = loop->batch[i].data.ptr;

		if (watch)
			watch->ready(watch);
	}
	loop->batch_count = 0;

	now_ns = clock_now_ns();
	while ((timer = event_loop_soonest(loop)) && timer->due_ns <= now_ns) {
		timer_cancel(timer);
		timer->fire(timer);
	}
	return 0;
}

int watch_start(struct watch *watch, struct event_loop *loop, int fd, uint32_t events,
		void (*ready)(struct watch *watch))
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd, &event) < 0) {
		int r = -errno;

		close(fd);
		return r;
	}
	*watch = (struct watch){ .loop = loop, .fd = fd, .events = events, .ready = ready };
	return 0;
}

void watch_change(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (watch->events != events)
		epoll_ctl(watch->loop->epoll, EPOLL_CTL_MOD, watch->fd, &event);
	watch->events = events;
}

int watch_release(struct watch *watch)
{
	struct event_loop *loop = watch->loop;

	epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < loop->batch_count; i++)
		if (loop->batch[i].data.ptr == watch)
			loop->batch[i].data.ptr = NULL;
	watch->loop = NULL;
	return watch->fd;
}

void watch_close(struct watch *watch)
{
	if (watch_active(watch))
		close(watch_release(watch));
}

void timer_init(struct timer *timer, struct event_loop *loop, void (*fire)(struct timer *timer))
{
	*timer = (struct timer){ .loop = loop, .fire = fire };
}

/* Each has four times the delays of the one before, from 1 ms. */
static struct list *list_for(struct event_loop *loop, uint64_t due_ns)
{
	uint64_t now_ns = clock_now_ns();
	size_t i = 0;

	while (i < TIMER_LISTS - 1 && due_ns >= now_ns + (NS_PER_MS << 2 * i))
		i++;
	return &loop->timers[i];
}

void timer_set(struct timer *timer, uint64_t due_ns)
{
	struct list *head, *next;

	if (timer_pending(timer) && timer->due_ns == due_ns)
		return;
	timer_cancel(timer);
	if (due_ns == NEVER)
		return;
	next = head = list_for(timer->loop, due_ns);
	while (next->prev != head && CONTAINER_OF(next->prev, struct timer, node)->due_ns > due_ns)
		next = next->prev;
	timer->due_ns = due_ns;
	list_append(next, &timer->node);
}
