/*
 * The handshake, run over a TCP connection. It reads no byte past its own messages, so the socket
 * can go on to carry anything. Control thread.
 */
#pragma once

#include "daemon/io/event_loop.h"
#include "daemon/peers/handshake.h"

/* Zeroed is idle. */
struct greeting {
	struct watch watch;
	struct timer timeout;
	struct handshake handshake;
	struct address remote;
	struct introduction mine;
	bool connected, has_hello;
	size_t received; /* of the message that is being read */
	void (*done)(struct greeting *greeting);

	/* The outcome. After a fault the socket has been closed. */
	struct fault fault;
	struct introduction theirs; /* with its card imported and its wildcards filled in */
};

/* How long TCP may go without progress before the connection is given up and dialled again. */
static inline uint64_t connection_patience_ns(const struct config *config)
{
	return CLAMP(config->peer_timeout_ns / 4, 250 * NS_PER_MS, 3 * NS_PER_S);
}

/* `done` is called once, from the loop, and may free the greeting. */
void greeting_dial(struct greeting *greeting, struct event_loop *loop, const struct config *config,
		   const struct address *address, const struct introduction *mine,
		   void (*done)(struct greeting *greeting));
/* The same from one of this host's addresses, unless `origin` is NULL. */
void greeting_dial_from(struct greeting *greeting, struct event_loop *loop,
			const struct config *config, const struct address *origin,
			const struct address *address, const struct introduction *mine,
			void (*done)(struct greeting *greeting));

/* Takes `fd`, even on failure, and sets no time limit. `done` is called when the dialer has
 * proved the key or failed to; in the first case greeting_reply() completes the handshake. */
int greeting_answer(struct greeting *greeting, struct event_loop *loop, const struct config *config,
		    int fd, void (*done)(struct greeting *greeting));
int greeting_reply(struct greeting *greeting, const struct introduction *mine);

static inline int greeting_take_socket(struct greeting *greeting)
{
	return watch_release(&greeting->watch);
}

static inline bool greeting_active(const struct greeting *greeting)
{
	return watch_active(&greeting->watch) || timer_pending(&greeting->timeout);
}

/* Whether it ended in a way that only an operator can mend. */
static inline bool greeting_incompatible(const struct greeting *greeting)
{
	return greeting->fault.code == HANDSHAKE_OTHER_KEY ||
	       greeting->fault.code == HANDSHAKE_OTHER_VERSION;
}

/* Calls nothing. */
void greeting_close(struct greeting *greeting);
