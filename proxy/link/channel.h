/*
 * Numbered messages, delivered once and in order over connections that reorder and break. It knows
 * nothing of what they mean. Sequence numbers and ring positions wrap.
 */
#pragma once

#include "proxy/link/wire.h"

struct channel_slot {
	uint32_t position;
	uint16_t bytes;
	uint16_t kind; /* LINK_RECEIPT marks a free slot of the mirror */
};

struct channel_message {
	enum link_kind kind;
	const void *data;
	size_t bytes;
};

struct channel {
	/* Outgoing messages stay in the ring until acknowledged: acked <= next <= sent <= queued.
	 */
	char *ring;
	uint32_t acked, next, sent, queued;
	uint32_t head, reserved; /* ring positions */
	bool greeted;		 /* this connection has told what the peer holds */

	/* Incoming messages that came early wait where they lie in the peer's ring. */
	char *mirror;
	uint32_t received, early_count;
	uint32_t untold_count, untold_bytes; /* taken since the last frame went out */
	bool receipt_urgent;
	uint64_t receipt_due_ns;

	/* The least round trip of this connection, from one timed message at a time. */
	uint64_t round_trip_ns, timed_at_ns, next_timing_ns;
	uint32_t timed_sequence;
	bool timing;

	/* Of host messages. */
	uint64_t bytes_sent, bytes_resent, bytes_unacknowledged;

	struct channel_slot outgoing[LINK_RING_SLOTS], early[LINK_RING_SLOTS];
};

/* The channel starts zeroed. */
int channel_init(struct channel *channel);
void channel_destroy(struct channel *channel);
/* A new connection: greets the peer, and sends nothing more until its greeting comes. */
void channel_restart(struct channel *channel);

/* NULL if there is no room. Host messages leave some for the link's own. */
void *channel_reserve(struct channel *channel, enum link_kind kind, size_t bytes);
void channel_commit(struct channel *channel, enum link_kind kind, size_t bytes);
/* Queues a message of one word. False if there is no room. */
bool channel_post(struct channel *channel, enum link_kind kind, uint32_t word);

/* Hands the transport what it will take. True if that was anything. */
bool channel_transmit(struct channel *channel, struct transport_conn *conn, uint64_t now_ns);

/* Takes in a frame. Returns 1 if it is the next message, 0 if not, or -EPROTO. */
int channel_accept(struct channel *channel, const void *frame, size_t bytes,
		   struct channel_message *message);
/* The next message, if it came early. It stays valid until the next frame. */
bool channel_take_early(struct channel *channel, struct channel_message *message);
