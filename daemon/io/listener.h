/*
 * A listening socket, and the lobby in which its connections wait until they have said who they
 * are. The lobby bounds them in number and in time. Control thread.
 */
#pragma once

#include "daemon/io/event_loop.h"

#define LOBBY_PATIENCE_NS (3 * NS_PER_S)

struct listener {
	struct watch watch;
	struct timer resume;
	int spare; /* given up when descriptors run out, so that one caller can be told why */
	void (*accepted)(struct listener *listener, int fd); /* non-blocking; takes it */
};

/* Takes the socket, even on failure. */
int listener_start(struct listener *listener, struct event_loop *loop, int fd,
		   void (*accepted)(struct listener *listener, int fd));
/* Accepts a zeroed listener. */
void listener_stop(struct listener *listener);

struct guest {
	struct list node;
	uint64_t deadline_ns;
};

struct lobby {
	struct list guests; /* oldest first */
	size_t count, capacity;
	struct timer timer;
	void (*evicted)(struct guest *guest); /* it has left the lobby by then */
};

/* Holds `capacity` guests, or fewer if they would take a large part of the descriptors. */
void lobby_init(struct lobby *lobby, struct event_loop *loop, size_t capacity,
		void (*evicted)(struct guest *guest));
/* A full lobby evicts its oldest guest, so that silent ones cannot keep others out. */
void lobby_enter(struct lobby *lobby, struct guest *guest);
/* Accepts a guest that is not in it. */
void lobby_leave(struct lobby *lobby, struct guest *guest);
