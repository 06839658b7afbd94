/* A link's message ring and its mirror of the peer's. Owning proxy thread only. */
#include "proxy/link/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* Kept from host messages: enough for a grant, a revocation and an answer for every place. */
#define CONTROL_SLOTS (3 * LINK_PLACES)
#define CONTROL_BYTES ((uint32_t)(LINK_PLACES * (sizeof(struct link_grant) + 16)))

/* A receipt of its own goes out only if no other frame has carried the count by then. */
#define RECEIPT_DELAY_NS (2 * NS_PER_MS)
#define RECEIPT_COUNT (LINK_RING_SLOTS / 4)
#define RECEIPT_BYTES (LINK_RING_BYTES / 4)

#define TIMING_INTERVAL_NS (20 * NS_PER_MS)

int channel_init(struct channel *channel)
{
	/* Pages that are never touched cost nothing, and an ordered transport touches no mirror. */
	channel->ring = malloc(LINK_RING_BYTES);
	channel->mirror = malloc(LINK_RING_BYTES);
	channel->receipt_due_ns = NEVER;
	return channel->ring && channel->mirror ? 0 : -ENOMEM;
}

void channel_destroy(struct channel *channel)
{
	free(channel->ring);
	free(channel->mirror);
}

void channel_restart(struct channel *channel)
{
	if (channel->early_count)
		memset(channel->early, 0, sizeof(channel->early));
	channel->early_count = 0;
	channel->greeted = false;
	channel->receipt_urgent = true;
	channel->timing = false;
	channel->round_trip_ns = 0;
	channel->next_timing_ns = 0;
}

static struct channel_slot *outgoing(struct channel *channel, uint32_t sequence)
{
	return &channel->outgoing[sequence % LINK_RING_SLOTS];
}

static bool is_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

void *channel_reserve(struct channel *channel, enum link_kind kind, size_t bytes)
{
	uint32_t slots = LINK_RING_SLOTS - (kind == LINK_HOST ? CONTROL_SLOTS : 0);
	uint32_t room = LINK_RING_BYTES - (kind == LINK_HOST ? CONTROL_BYTES : 0);
	uint32_t at = 0; /* an empty ring starts over, so light traffic stays in a few lines */

	if (channel->queued != channel->acked) {
		at = channel->head;
		if (at % LINK_RING_BYTES + bytes > LINK_RING_BYTES)
			at = (uint32_t)round_up(at, LINK_RING_BYTES);
		if (channel->queued - channel->acked >= slots ||
		    at - outgoing(channel, channel->acked)->position + bytes > room)
			return NULL;
	}
	channel->reserved = at;
	return channel->ring + at % LINK_RING_BYTES;
}

void channel_commit(struct channel *channel, enum link_kind kind, size_t bytes)
{
	*outgoing(channel, channel->queued++) = (struct channel_slot){
		.position = channel->reserved,
		.bytes = (uint16_t)bytes,
		.kind = (uint16_t)kind,
	};
	channel->head = channel->reserved + (uint32_t)round_up(bytes, 8);
}

bool channel_post(struct channel *channel, enum link_kind kind, uint32_t word)
{
	uint32_t *body = channel_reserve(channel, kind, sizeof(word));

	if (!body)
		return false;
	*body = word;
	channel_commit(channel, kind, sizeof(word));
	return true;
}

static bool send_frame(struct channel *channel, struct transport_conn *conn,
		       struct link_header *header, size_t bytes)
{
	header->received = channel->received;
	if (conn->ops->send(conn, header, sizeof(*header), channel->ring + header->offset, bytes) <
	    0)
		return false;
	channel->untold_count = channel->untold_bytes = 0;
	channel->receipt_urgent = false;
	channel->receipt_due_ns = NEVER;
	return true;
}

static bool send_next(struct channel *channel, struct transport_conn *conn, uint64_t now_ns)
{
	const struct channel_slot *slot = outgoing(channel, channel->next);
	uint32_t host_bytes = slot->kind == LINK_HOST ? slot->bytes : 0;
	struct link_header header = {
		.sequence = channel->next,
		.offset = slot->position % LINK_RING_BYTES,
		.kind = slot->kind,
		.timed = !channel->timing && now_ns >= channel->next_timing_ns,
	};

	if (!send_frame(channel, conn, &header, slot->bytes))
		return false;
	if (header.timed) {
		channel->timing = true;
		channel->timed_sequence = header.sequence;
		channel->timed_at_ns = now_ns;
	}
	if (channel->next++ != channel->sent) {
		channel->bytes_resent += host_bytes;
		return true;
	}
	channel->sent++;
	channel->bytes_sent += host_bytes;
	channel->bytes_unacknowledged += host_bytes;
	return true;
}

static void finish_timing(struct channel *channel, uint64_t now_ns)
{
	uint64_t took_ns = now_ns - channel->timed_at_ns;

	if (!channel->round_trip_ns || took_ns < channel->round_trip_ns)
		channel->round_trip_ns = took_ns;
	channel->timing = false;
	channel->next_timing_ns = now_ns + TIMING_INTERVAL_NS;
}

bool channel_transmit(struct channel *channel, struct transport_conn *conn, uint64_t now_ns)
{
	bool moved = false;

	if (channel->timing && is_before(channel->timed_sequence, channel->acked))
		finish_timing(channel, now_ns);
	while (channel->greeted && channel->next != channel->queued &&
	       send_next(channel, conn, now_ns))
		moved = true;

	if (now_ns >= channel->receipt_due_ns) {
		channel->receipt_urgent = true;
		channel->receipt_due_ns = NEVER;
	}
	if (channel->receipt_urgent)
		moved |=
			send_frame(channel, conn, &(struct link_header){ .kind = LINK_RECEIPT }, 0);
	else if (channel->untold_count && channel->receipt_due_ns == NEVER)
		channel->receipt_due_ns = now_ns + RECEIPT_DELAY_NS;
	return moved;
}

/*
 * Any frame serves as the greeting: the peer's count cannot move on this connection before we have
 * sent a message, and we send none before the greeting.
 */
static int accept_count(struct channel *channel, uint32_t received)
{
	uint32_t limit = channel->greeted ? channel->next : channel->sent;

	if (channel->greeted && is_before(received, channel->acked))
		return 0; /* overtaken */
	if (received - channel->acked > limit - channel->acked)
		return -EPROTO;
	for (; channel->acked != received; channel->acked++) {
		const struct channel_slot *slot = outgoing(channel, channel->acked);

		if (slot->kind == LINK_HOST)
			channel->bytes_unacknowledged -= slot->bytes;
	}
	if (!channel->greeted)
		channel->next = received;
	channel->greeted = true;
	return 0;
}

static bool is_well_formed(const struct link_header *header, size_t bytes)
{
	if (header->offset % 8 || header->offset + bytes > LINK_RING_BYTES)
		return false;
	switch (header->kind) {
	case LINK_RECEIPT:
		return bytes == 0;
	case LINK_HOST:
		return bytes <= LINK_MESSAGE_BYTES;
	case LINK_GRANT:
		return bytes == sizeof(struct link_grant);
	default:
		return header->kind < LINK_KINDS && bytes == sizeof(uint32_t);
	}
}

static void count_taken(struct channel *channel, size_t bytes)
{
	channel->received++;
	channel->untold_count++;
	channel->untold_bytes += (uint32_t)bytes;
	if (channel->untold_count >= RECEIPT_COUNT || channel->untold_bytes >= RECEIPT_BYTES)
		channel->receipt_urgent = true;
}

int channel_accept(struct channel *channel, const void *frame, size_t bytes,
		   struct channel_message *message)
{
	const struct link_header *header = frame;
	struct channel_slot *slot;

	if (bytes < sizeof(*header))
		return -EPROTO;
	bytes -= sizeof(*header);
	if (!is_well_formed(header, bytes) || accept_count(channel, header->received) < 0)
		return -EPROTO;
	if (header->kind == LINK_RECEIPT || is_before(header->sequence, channel->received))
		return 0;
	if (header->sequence - channel->received >= LINK_RING_SLOTS)
		return -EPROTO;
	if (header->timed)
		channel->receipt_urgent = true;
	if (header->sequence == channel->received) {
		*message = (struct channel_message){ header->kind, header + 1, bytes };
		count_taken(channel, bytes);
		return 1;
	}
	slot = &channel->early[header->sequence % LINK_RING_SLOTS];
	if (slot->kind == LINK_RECEIPT) {
		*slot = (struct channel_slot){ header->offset, (uint16_t)bytes, header->kind };
		memcpy(channel->mirror + header->offset, header + 1, bytes);
		channel->early_count++;
	}
	return 0;
}

bool channel_take_early(struct channel *channel, struct channel_message *message)
{
	struct channel_slot *slot = &channel->early[channel->received % LINK_RING_SLOTS];

	if (!channel->early_count || slot->kind == LINK_RECEIPT)
		return false;
	*message = (struct channel_message){ slot->kind, channel->mirror + slot->position,
					     slot->bytes };
	slot->kind = LINK_RECEIPT;
	channel->early_count--;
	count_taken(channel, slot->bytes);
	return true;
}
