/*
 * Watches always live in the epoll set. With io_uring, the ring polls that set and carries out the
 * socket operations; without it, a socket joins the set for one event at a time.
 */
#include "proxy/transport/poller.h"

#include <errno.h>
#include <liburing.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"

#define RING_ENTRIES 64
#define ROUND_EVENTS 64
#define EPOLL_INTERVAL_NS (2 * NS_PER_US) /* so that quick rounds are not mostly epoll_wait() */

struct poller {
	int epoll_fd;
	bool uses_uring;
	uint64_t next_epoll_ns;
	struct io_uring ring;
	struct poller_op epoll_op;
};

static void dispatch_epoll(struct poller *poller, int timeout_ms)
{
	struct epoll_event events[ROUND_EVENTS];
	int count = epoll_wait(poller->epoll_fd, events, ROUND_EVENTS, timeout_ms);

	for (int i = 0; i < count; i++) {
		struct poller_watch *watch = events[i].data.ptr;

		watch->ready(watch, events[i].events);
	}
}

static void on_epoll_readable(struct poller_op *op, UNUSED int result)
{
	dispatch_epoll(CONTAINER_OF(op, struct poller, epoll_op), 0);
}

int poller_new(struct poller **poller)
{
	struct poller *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->epoll_op.done = on_epoll_readable;
	made->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (made->epoll_fd < 0) {
		int r = -errno;

		free(made);
		return r;
	}
	*poller = made;
	return 0;
}

int poller_use_uring(struct poller *poller)
{
	const unsigned needed = IORING_FEAT_NODROP | IORING_FEAT_FAST_POLL | IORING_FEAT_EXT_ARG;
	int r = io_uring_queue_init(RING_ENTRIES, &poller->ring, 0);

	if (r < 0)
		return r;
	/* A filter may allow making a ring and forbid using it. */
	r = (poller->ring.features & needed) == needed ? io_uring_get_events(&poller->ring)
						       : -EOPNOTSUPP;
	if (r < 0) {
		io_uring_queue_exit(&poller->ring);
		return r;
	}
	poller->uses_uring = true;
	return 0;
}

void poller_free(struct poller *poller)
{
	if (!poller)
		return;
	if (poller->uses_uring)
		io_uring_queue_exit(&poller->ring);
	close(poller->epoll_fd);
	free(poller);
}

const char *poller_name(const struct poller *poller)
{
	return poller->uses_uring ? "io_uring" : "epoll";
}

int poller_watch(struct poller *poller, int fd, struct poller_watch *watch)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.ptr = watch };

	return epoll_ctl(poller->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

void poller_unwatch(struct poller *poller, int fd)
{
	epoll_ctl(poller->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static void complete(struct poller_op *op, int result)
{
	op->pending = false;
	op->done(op, result);
}

static int arm(struct poller_socket *socket)
{
	struct epoll_event event = {
		.events = EPOLLONESHOT | (socket->receive ? EPOLLIN : 0) |
			  (socket->send ? EPOLLOUT : 0),
		.data.ptr = &socket->watch,
	};

	if (epoll_ctl(socket->poller->epoll_fd, socket->registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD,
		      socket->fd, &event) < 0)
		return -errno;
	socket->registered = true;
	return 0;
}

static struct poller_op *take_if(bool ready, struct poller_op **slot)
{
	struct poller_op *op = ready ? *slot : NULL;

	if (op)
		*slot = NULL;
	return op;
}

static void on_socket_ready(struct poller_watch *watch, uint32_t events)
{
	struct poller_socket *socket = CONTAINER_OF(watch, struct poller_socket, watch);
	struct poller_op *receive = take_if(events & ~EPOLLOUT, &socket->receive);
	struct poller_op *send = take_if(events & ~EPOLLIN, &socket->send);

	/* Changing an entry that is in the set allocates nothing, and cannot fail. */
	if (socket->receive || socket->send)
		arm(socket);
	if (send)
		complete(send, -EAGAIN);
	if (receive)
		complete(receive, -EAGAIN);
}

static int await_ready(struct poller *poller, struct poller_socket *socket, struct poller_op **slot,
		       struct poller_op *op)
{
	int r;

	socket->poller = poller;
	socket->watch.ready = on_socket_ready;
	*slot = op;
	r = arm(socket);
	if (r < 0)
		*slot = NULL;
	op->pending = r == 0;
	return r;
}

static struct io_uring_sqe *get_sqe(struct poller *poller)
{
	if (!io_uring_sq_space_left(&poller->ring))
		io_uring_submit(&poller->ring);
	return io_uring_get_sqe(&poller->ring);
}

static void post(struct io_uring_sqe *sqe, struct poller_op *op)
{
	io_uring_sqe_set_data(sqe, op);
	op->pending = true;
}

int poller_receive(struct poller *poller, struct poller_socket *socket, struct poller_op *op)
{
	struct io_uring_sqe *sqe;

	if (!poller->uses_uring)
		return await_ready(poller, socket, &socket->receive, op);
	sqe = get_sqe(poller);
	if (!sqe)
		return -ENOBUFS;
	io_uring_prep_recvmsg(sqe, socket->fd, &op->message, 0);
	post(sqe, op);
	return 0;
}

int poller_send(struct poller *poller, struct poller_socket *socket, struct poller_op *op)
{
	struct io_uring_sqe *sqe;

	if (!poller->uses_uring)
		return await_ready(poller, socket, &socket->send, op);
	sqe = get_sqe(poller);
	if (!sqe)
		return -ENOBUFS;
	io_uring_prep_sendmsg(sqe, socket->fd, &op->message, MSG_NOSIGNAL);
	post(sqe, op);
	return 0;
}

void poller_close(struct poller_socket *socket)
{
	if (socket->registered)
		poller_unwatch(socket->poller, socket->fd);
	close(socket->fd);
}

/* For one event at a time: a doorbell that is hammered then costs one completion a round. */
static void poll_epoll_set(struct poller *poller)
{
	struct io_uring_sqe *sqe = poller->epoll_op.pending ? NULL : get_sqe(poller);

	if (!sqe)
		return;
	io_uring_prep_poll_add(sqe, poller->epoll_fd, POLLIN);
	post(sqe, &poller->epoll_op);
}

static void reap(struct poller *poller)
{
	struct io_uring_cqe *cqe;

	for (int i = 0; i < ROUND_EVENTS && !io_uring_peek_cqe(&poller->ring, &cqe); i++) {
		struct poller_op *op = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&poller->ring, cqe);
		complete(op, result);
	}
}

void poller_poll(struct poller *poller, uint64_t now_ns)
{
	if (poller->uses_uring) {
		poll_epoll_set(poller);
		if (io_uring_sq_ready(&poller->ring))
			io_uring_submit(&poller->ring);
		reap(poller);
	} else if (now_ns >= poller->next_epoll_ns) {
		poller->next_epoll_ns = now_ns + EPOLL_INTERVAL_NS;
		dispatch_epoll(poller, 0);
	}
}

static void sleep_in_ring(struct poller *poller, uint64_t delay_ns)
{
	struct __kernel_timespec timeout = { .tv_sec = (long long)(delay_ns / NS_PER_S),
					     .tv_nsec = (long long)(delay_ns % NS_PER_S) };
	struct io_uring_cqe *cqe;

	poll_epoll_set(poller);
	io_uring_submit_and_wait_timeout(&poller->ring, &cqe, 1, &timeout, NULL);
	reap(poller);
}

void poller_sleep(struct poller *poller, uint64_t now_ns, uint64_t deadline_ns)
{
	uint64_t delay_ns = MIN(deadline_ns - MIN(now_ns, deadline_ns), INT_MAX * NS_PER_MS);

	if (poller->uses_uring)
		sleep_in_ring(poller, delay_ns);
	else
		dispatch_epoll(poller, (int)div_round_up(delay_ns, NS_PER_MS));
}
