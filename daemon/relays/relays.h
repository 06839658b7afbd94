/*
 * Wirings and relays, as the rest of the daemon sees them. Control thread.
 *
 *	canvass.c	at the gathering daemon: picks a join's wiring, and enlists its relays
 *	tunings.c	there too: what is packed over the latest wirings
 *	crew.c		at a member: the relays of one site
 *	steward.c	there too: enlisting those that are absent
 *	posts.c		at a relay: the communicators that it serves
 *	duty.c		at either: the buffer, charge and counts for relaying one communicator
 *	neighbours.c	what other nodes last said about relaying
 */
#pragma once

#include "daemon/io/event_loop.h"
#include "daemon/membership/membership.h"
#include "proxy/engine/engine.h"

struct daemon;

struct relays {
	struct list neighbours, tunings, canvasses, crews, posts;
	struct list duties;
	struct map duty_by_key;
	struct timer review; /* a neighbour has answered, or will not */
	bool was_willing;

	struct relay_counts ended; /* of duties that are over */
	uint64_t refusals;
};

void relays_init(struct daemon *daemon);
/* Before the peers stop. */
void relays_stop_asking(struct daemon *daemon);
/* Once the proxies have stopped and the sites have gone. */
void relays_fini(struct daemon *daemon);
/* The counts. Crews are kept with their sites, and a relay resigns instead. */
void relays_keep(struct daemon *daemon, struct archive archive);

/* Membership's `canvass`. */
bool relays_canvass(void *daemon, const struct roster *roster, uint32_t uid);

int relays_take_message(struct daemon *daemon, const struct node_card *from, const void *data,
			size_t bytes);
/* Sees every event first. Returns whether that was all there was to do. */
bool relays_take_event(struct daemon *daemon, const struct engine_event *event);
void relays_peer_lost(struct daemon *daemon, uint64_t node);
/* The proxy thread of a site that relays, or -ENOENT. */
int relays_thread_of(const struct daemon *daemon, uint64_t site);

/* After each turn of the loop: resigns if link.relay or a drain has come to forbid relaying. */
void relays_settle(struct daemon *daemon);
void relays_heartbeat(struct daemon *daemon);

static inline bool relays_serve_others(const struct relays *relays)
{
	return !list_empty(&relays->posts);
}
