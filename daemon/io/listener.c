#include "daemon/io/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/io/system.h"

#define ACCEPT_PAUSE_NS (50 * NS_PER_MS)

static void keep_spare(struct listener *listener)
{
	if (listener->spare < 0)
		listener->spare = fcntl(listener->watch.fd, F_DUPFD_CLOEXEC, 0);
}

static int accept_one(const struct listener *listener)
{
	int fd = accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static void on_connection(struct watch *watch)
{
	struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
	int fd;

	keep_spare(listener);
	fd = accept_one(listener);
	if (fd == -EMFILE && listener->spare >= 0) {
		descriptor_close(&listener->spare);
		fd = accept_one(listener);
	}
	if (fd >= 0) {
		listener->accepted(listener, fd);
	} else if (fd != -EAGAIN && fd != -ECONNABORTED) {
		/* The connection is still queued, and would wake the loop again at once. */
		watch_change(watch, 0);
		timer_set_after(&listener->resume, ACCEPT_PAUSE_NS);
	}
}

static void on_resume(struct timer *timer)
{
	watch_change(&CONTAINER_OF(timer, struct listener, resume)->watch, EPOLLIN);
}

int listener_start(struct listener *listener, struct event_loop *loop, int fd,
		   void (*accepted)(struct listener *listener, int fd))
{
	int r;

	*listener = (struct listener){ .spare = -1, .accepted = accepted };
	timer_init(&listener->resume, loop, on_resume);
	r = watch_start(&listener->watch, loop, fd, EPOLLIN, on_connection);
	if (r < 0)
		return r;
	keep_spare(listener);
	return 0;
}

void listener_stop(struct listener *listener)
{
	if (!watch_active(&listener->watch))
		return;
	timer_cancel(&listener->resume);
	descriptor_close(&listener->spare);
	watch_close(&listener->watch);
}

static void evict(struct lobby *lobby, struct guest *guest)
{
	lobby_leave(lobby, guest);
	lobby->evicted(guest);
}

static void follow_oldest(struct lobby *lobby)
{
	const struct guest *oldest = list_first(&lobby->guests, struct guest, node);

	timer_set(&lobby->timer, oldest ? oldest->deadline_ns : NEVER);
}

static void on_patience_spent(struct timer *timer)
{
	struct lobby *lobby = CONTAINER_OF(timer, struct lobby, timer);

	evict(lobby, CONTAINER_OF(lobby->guests.next, struct guest, node));
}

void lobby_init(struct lobby *lobby, struct event_loop *loop, size_t capacity,
		void (*evicted)(struct guest *guest))
{
	*lobby = (struct lobby){
		.capacity = CLAMP(descriptor_limit() / 4, 1, capacity),
		.evicted = evicted,
	};
	list_init(&lobby->guests);
	timer_init(&lobby->timer, loop, on_patience_spent);
}

void lobby_enter(struct lobby *lobby, struct guest *guest)
{
	if (lobby->count == lobby->capacity)
		evict(lobby, CONTAINER_OF(lobby->guests.next, struct guest, node));
	guest->deadline_ns = clock_now_ns() + LOBBY_PATIENCE_NS;
	list_append(&lobby->guests, &guest->node);
	lobby->count++;
	follow_oldest(lobby);
}

void lobby_leave(struct lobby *lobby, struct guest *guest)
{
	if (!list_linked(&guest->node))
		return;
	list_remove(&guest->node);
	lobby->count--;
	follow_oldest(lobby);
}
