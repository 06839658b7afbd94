/*
 * Numbered messages, delivered once and in order over connections that reorder and break. It knows
 * nothing of what they mean. Sequence numbers and ring positions wrap.
 */
#pragma once

#include "proxy/link/wire.h"

struct channel_slot {
	uint32_t position;
	uint16_t bytes;
	uint16_t kind;
};

/* It is not zeroed, so that pages which are never used cost nothing. */
struct channel_store {
	struct channel_slot slots[LINK_RING_SLOTS];
	char bytes[LINK_RING_BYTES];
};

struct channel_message {
	enum link_kind kind;
	const void *data;
	size_t bytes;
};

/* The channel's use of one connection. */
struct channel_lane {
	struct transport_conn *conn;
	uint16_t flags;			   /* owed: the next frame carries them */
	uint32_t end;			   /* the number after that of the last message sent here */
	uint64_t bytes_sent, bytes_resent; /* of host messages */
};

struct channel {
	/* Outgoing messages stay in the ring until acknowledged: acked <= next <= sent <= queued.
	 */
	struct channel_store *ring;
	uint32_t acked, next, sent, queued;
	uint32_t needed;	 /* those from here on only tell of connections */
	uint32_t head, reserved; /* ring positions */

	/* Incoming messages that came early wait where they lie in the peer's ring. */
	struct channel_store *mirror;
	uint32_t received, early_count;
	uint32_t untold_count, untold_bytes; /* taken since the last frame went out */
	uint64_t receipt_due_ns;

	uint64_t bytes_unacknowledged; /* of host messages */

	uint64_t early[LINK_RING_SLOTS / 64]; /* the mirror's slots in use, a bit each */
};

static inline bool sequence_is_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Whether a message that is worth a connection is unacknowledged. */
static inline bool channel_has_traffic(const struct channel *channel)
{
	return sequence_is_before(channel->acked, channel->needed);
}

static inline uint32_t channel_backlog_bytes(const struct channel *channel)
{
	return channel->queued == channel->acked
		       ? 0
		       : channel->head -
				 channel->ring->slots[channel->acked % LINK_RING_SLOTS].position;
}

/* Whether a message that was sent on the lane is unacknowledged. */
static inline bool channel_relies_on(const struct channel *channel, const struct channel_lane *lane)
{
	return lane->end - channel->acked - 1 < channel->sent - channel->acked;
}

/* The channel starts zeroed. */
int channel_init(struct channel *channel);
void channel_destroy(struct channel *channel);
/* What the lane has not delivered will be sent again. */
void channel_abandon(struct channel *channel, struct channel_lane *lane);

/* NULL if there is no room. Host messages leave some for the link's own. */
void *channel_reserve(struct channel *channel, enum link_kind kind, size_t bytes);
void channel_commit(struct channel *channel, enum link_kind kind, size_t bytes);
/* Queues a link_note. False if there is no room. */
bool channel_post(struct channel *channel, enum link_kind kind, uint32_t word, uint32_t rail);

/* Both hand the transport what it will take. True if that was anything. */
bool channel_send_messages(struct channel *channel, struct channel_lane *lane);
bool channel_send_receipt(struct channel *channel, struct channel_lane *lane);
/* Whether the count can wait no longer for a frame to ride on. Only while `untold_count`. */
bool channel_owes_receipt(struct channel *channel, uint64_t now_ns);

/* Takes in a frame. Returns 1 if it is the next message, 0 if not, or -EPROTO. */
int channel_accept(struct channel *channel, const void *frame, size_t bytes,
		   struct channel_message *message);
/* The next message, if it came early. It stays valid until the next frame. */
bool channel_take_early(struct channel *channel, struct channel_message *message);
