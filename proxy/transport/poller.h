/*
 * How a proxy thread waits for descriptors and for socket I/O that would block: by io_uring, or by
 * epoll alone. Owning thread only. Callbacks run within poller_poll() and poller_sleep(), and must
 * free no watch, socket or operation.
 */
#pragma once

#include <sys/socket.h>

#include "base/util.h"

struct poller;

struct poller_watch {
	void (*ready)(struct poller_watch *watch, uint32_t events);
};

struct poller_op {
	/* With bytes or -errno. -EAGAIN means that nothing was moved, and a direct call may work.
	 */
	void (*done)(struct poller_op *op, int result);
	struct msghdr message; /* it and its memory are the poller's while pending */
	bool pending;
};

/* A blocking socket. Its owner zeroes this and sets `fd`. */
struct poller_socket {
	int fd;
	bool registered;
	struct poller *poller;
	struct poller_watch watch;
	struct poller_op *receive, *send;
};

/* A poller that uses epoll. */
int poller_new(struct poller **poller);
/* Moves a new poller to io_uring. On failure it stays as it was. */
int poller_use_uring(struct poller *poller);
/* No operation may be pending. */
void poller_free(struct poller *poller);
const char *poller_name(const struct poller *poller);

/* Reports each time that the descriptor is signalled, whether or not it is ever read. */
int poller_watch(struct poller *poller, int fd, struct poller_watch *watch);
void poller_unwatch(struct poller *poller, int fd);

/* One of each at a time for a socket. shutdown() makes them end soon. */
int poller_receive(struct poller *poller, struct poller_socket *socket, struct poller_op *op);
int poller_send(struct poller *poller, struct poller_socket *socket, struct poller_op *op);
/* Once nothing is pending on it. */
void poller_close(struct poller_socket *socket);

/* A bounded round of callbacks. With io_uring, finding nothing takes no system call. */
void poller_poll(struct poller *poller, uint64_t now_ns);
/* The same, after waiting for something to happen or for the deadline, which may be NEVER. */
void poller_sleep(struct poller *poller, uint64_t now_ns, uint64_t deadline_ns);
