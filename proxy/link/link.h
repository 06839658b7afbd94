/*
 * A link: everything between this daemon and one peer on a set of rails, for all jobs. Over
 * transports that may reorder and break, it delivers short messages once and in order, and moves
 * bulk data in chunks that the receiver grants and acknowledges and the sender spreads over the
 * rails. It outlives its connections: after a break it fences the old one and sends only what is
 * missing, on any rail. Owning proxy thread only; it reads no clock, and allocates only in
 * link_new() and, if it can, for the peer's first push.
 */
#pragma once

#include "base/map.h"
#include "proxy/archive.h"
#include "proxy/link/gate.h"

/* The largest message: an eager payload and its header. */
#define LINK_MESSAGE_BYTES (32 * KIB + 256)

struct link;
struct transport_conn;
struct transport_memory;

/* How the receiver's grants name a source. Only the sender's host gives it a meaning. */
struct link_source_id {
	uint64_t words[2];
};

/* A job's standing on one link. Its owner zeroes it and fills in the accounts, and may swap them.
 */
struct link_stake {
	struct share *on_link; /* in a scope that is this link's alone */
	struct share *at_gates;

	/* The link's own. The owner takes `node` off its list before freeing it. */
	struct list node;
	uint32_t bytes;
	bool is_called;
};

/* One end of a bulk transfer. Its owner zeroes it and fills in the first fields. */
struct link_transfer {
	char *data;
	uint64_t bytes; /* not zero */
	struct link_stake *stake;
	/* Called once, with zero or -ECANCELED, when neither the link nor the transport will touch
	 * the memory or this struct again. A source ends when all of it has been acknowledged. */
	void (*done)(struct link_transfer *transfer, int result);
	/* What holds `data`, registered on every rail that needs it. NULL if none does. */
	const struct transport_memory *memory;
	uint64_t number; /* names it in link_keep(); not zero */
	uint32_t order;	 /* unless zero, a receive overtakes its stake's others with a higher one */

	/* The link's own. */
	struct list node;
	struct link_source_id source;
	uint64_t granted, finished;
	uint32_t chunks; /* those that still refer to this transfer */
	bool cancelled;
};

/* Callbacks run within link and transport calls. They may send, receive and cancel, on any link. */
struct link_host {
	/* `data` is 8-byte aligned and valid during the call. It must be taken: there is no retry.
	 */
	void (*message)(void *context, const void *data, size_t bytes);
	/* The source that a grant names. NULL, if it is unknown or cancelled, declines the grant.
	 */
	struct link_transfer *(*source)(void *context, const struct link_source_id *id);
	/* A reservation failed earlier and is worth trying again. */
	void (*writable)(void *context);
	/* There is traffic, and the rail has no connection. Once for each loss; `epoch` is that of
	 * the rail's last connection, or 0. */
	void (*wanted)(void *context, uint32_t rail, uint32_t epoch);
	/* link_progress() has something to do. May be repeated. */
	void (*active)(void *context);
	/* What the peer sends is rejected on one connection after another, so no more will help. */
	void (*hopeless)(void *context, uint32_t rail);
	void *context;
};

/* Of one rail. */
struct link_stats {
	const char *transport; /* static; that of the latest connection, or "none" */
	uint32_t epoch;
	bool up, is_heard; /* it has a connection; and the peer has spoken on that */
	uint64_t bytes_sent, bytes_received, bytes_unacknowledged, bytes_resent, window_bytes;
};

/* `rails` has a bit for each, and is the same at both ends. `bits_per_s` is the rate of one, or
 * zero to measure it. */
int link_new(const struct link_host *host, uint32_t rails, uint64_t bits_per_s, struct link **link);
/* Before its first transfer, and perhaps again: it shares its rails with the gates' other links. */
void link_share_gates(struct link *link, struct link_gates *gates);
/* It has a wire of this rate to itself, so no gate holds it back, and its own window is where its
 * jobs take turns. Before each link_attach(). */
void link_dedicate(struct link *link, uint64_t bits_per_s);
/* Once link_is_closed(), or when its transport has been torn down. Calls nothing. */
void link_free(struct link *link);

/* Takes the connection. A newer epoch replaces the rail's present one; an older one is closed. */
void link_attach(struct link *link, uint32_t rail, struct transport_conn *conn, uint32_t epoch);
/* For good: every transfer that the link knows ends cancelled, and messages are dropped. */
void link_close(struct link *link);
bool link_is_closed(const struct link *link);

/* Breaks every connection. It asks for new ones in link_progress(), as after any break. */
void link_fence(struct link *link);
bool link_is_fenced(const struct link *link);
/* Saves a fenced link, or loads a new one. `transfers` has them by number, as their owner filled
 * them in. A link that was loaded moves no chunk until link_resume(). */
void link_keep(struct link *link, struct archive archive, const struct map *transfers);
/* Every transfer has its registered memory again. */
void link_resume(struct link *link);

/* Room for one message, 8-byte aligned, or NULL while the queue is full. link_commit() follows
 * before any other call on the link, with no more than the reserved length. */
void *link_reserve(struct link *link, size_t bytes);
/* The same for a message with a job's data, which also waits for the job's turn. */
void *link_reserve_for(struct link *link, struct link_stake *stake, size_t bytes);
void link_commit(struct link *link, size_t bytes);

/* Just before the message that offers a source, which must not change from now on: with `may_push`
 * it may go ahead. Every source that has had the same `id` goes through this. If it fails, as a
 * reservation does, the offer waits. */
bool link_offer(struct link *link, const struct link_transfer *source,
		const struct link_source_id *id, bool may_push);
/* Fetches the peer's source `id`, which has the same length and is ready to be read. If the peer
 * declines, the transfer stays pending until it is cancelled. */
void link_receive(struct link *link, struct link_transfer *transfer,
		  const struct link_source_id *id);
/* Ends a source or a receive that has not ended yet. `done` follows, perhaps within this call;
 * if the peer does not confirm within LINK_CANCEL_NS, the connections involved are fenced. */
void link_cancel(struct link *link, struct link_transfer *transfer);
#define LINK_CANCEL_NS UINT64_C(200000000)

/* This many connections in a row, each rejected within this time of the last, are hopeless. */
#define LINK_MOST_REJECTIONS 8
#define LINK_REJECTION_GAP_NS UINT64_C(3000000000)

/* Grants, writes, acknowledges and flushes, a bounded amount. True if anything moved. */
bool link_progress(struct link *link, uint64_t now_ns);
/* When link_progress() is next needed if no `active` comes first: a time, or NEVER. */
uint64_t link_deadline(const struct link *link);
void link_get_stats(const struct link *link, uint32_t rail, struct link_stats *stats);
