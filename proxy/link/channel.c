/* A link's message ring and its mirror of the peer's. Owning proxy thread only. */
#include "proxy/link/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* Kept from host messages: enough for a grant, a revocation and an answer for every place. */
#define CONTROL_SLOTS (3 * LINK_PLACES)
#define CONTROL_BYTES \
	((uint32_t)(LINK_PLACES * (LINK_LONGEST_GRANT + 2 * sizeof(struct link_note))))

/* A receipt of its own goes out only if no other frame has carried the count by then. */
#define RECEIPT_DELAY_NS (2 * NS_PER_MS)
#define RECEIPT_COUNT (LINK_RING_SLOTS / 4)
#define RECEIPT_BYTES (LINK_RING_BYTES * 9 / 16)
/* This much crowds the ring, but an answer to it is likely to follow at once. */
#define PROMPT_BYTES (LINK_RING_BYTES / 4)
#define PROMPT_DELAY_NS (100 * NS_PER_US)

int channel_init(struct channel *channel)
{
	/* An ordered transport touches no mirror. */
	channel->ring = malloc(sizeof(*channel->ring));
	channel->mirror = malloc(sizeof(*channel->mirror));
	channel->receipt_due_ns = NEVER;
	return channel->ring && channel->mirror ? 0 : -ENOMEM;
}

void channel_destroy(struct channel *channel)
{
	free(channel->ring);
	free(channel->mirror);
}

void channel_abandon(struct channel *channel, struct channel_lane *lane)
{
	if (channel_relies_on(channel, lane))
		channel->next = channel->acked;
	lane->end = channel->acked;
}

static struct channel_slot *outgoing(struct channel *channel, uint32_t sequence)
{
	return &channel->ring->slots[sequence % LINK_RING_SLOTS];
}

void *channel_reserve(struct channel *channel, enum link_kind kind, size_t bytes)
{
	bool has_data = kind == LINK_HOST || kind == LINK_PUSH;
	uint32_t slots = LINK_RING_SLOTS - (has_data ? CONTROL_SLOTS : 0);
	uint32_t room = LINK_RING_BYTES - (has_data ? CONTROL_BYTES : 0);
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
	return channel->ring->bytes + at % LINK_RING_BYTES;
}

void channel_commit(struct channel *channel, enum link_kind kind, size_t bytes)
{
	*outgoing(channel, channel->queued++) = (struct channel_slot){
		.position = channel->reserved,
		.bytes = (uint16_t)bytes,
		.kind = (uint16_t)kind,
	};
	channel->head = channel->reserved + (uint32_t)round_up(bytes, 8);
	if (kind < LINK_FENCED)
		channel->needed = channel->queued;
}

bool channel_post(struct channel *channel, enum link_kind kind, uint32_t word, uint32_t rail)
{
	struct link_note *note = channel_reserve(channel, kind, sizeof(*note));

	if (!note)
		return false;
	*note = (struct link_note){ .tag = word, .rail = rail };
	channel_commit(channel, kind, sizeof(*note));
	return true;
}

/*
 * A message that was sent on two lanes may be acknowledged, and its spot reused, while the slower
 * transport has yet to read it. The peer drops that copy by its header and never looks at the body.
 */
static inline bool send_frame(struct channel *channel, struct channel_lane *lane,
			      struct link_header *header, size_t bytes)
{
	struct transport_conn *conn = lane->conn;
	const char *body = channel->ring->bytes + header->offset;

	header->received = channel->received;
	header->flags = lane->flags;
	if (conn->ops->send(conn, header, sizeof(*header), body, bytes) < 0)
		return false;
	lane->flags = 0;
	channel->untold_count = channel->untold_bytes = 0;
	channel->receipt_due_ns = NEVER;
	return true;
}

static bool send_next(struct channel *channel, struct channel_lane *lane)
{
	const struct channel_slot *slot = outgoing(channel, channel->next);
	uint32_t host_bytes = slot->kind == LINK_HOST ? slot->bytes : 0;
	struct link_header header = {
		.sequence = channel->next,
		.offset = slot->position % LINK_RING_BYTES,
		.kind = slot->kind,
	};

	if (!send_frame(channel, lane, &header, slot->bytes))
		return false;
	if (channel->next++ != channel->sent) {
		lane->bytes_resent += host_bytes;
		return true;
	}
	channel->sent++;
	lane->bytes_sent += host_bytes;
	channel->bytes_unacknowledged += host_bytes;
	return true;
}

bool channel_send_messages(struct channel *channel, struct channel_lane *lane)
{
	uint32_t first = channel->next;

	while (channel->next != channel->queued && send_next(channel, lane))
		;
	if (channel->next == first)
		return false;
	lane->end = channel->next;
	return true;
}

bool channel_send_receipt(struct channel *channel, struct channel_lane *lane)
{
	return send_frame(channel, lane, &(struct link_header){ .kind = LINK_RECEIPT }, 0);
}

bool channel_owes_receipt(struct channel *channel, uint64_t now_ns)
{
	uint64_t delay_ns =
		channel->untold_bytes >= PROMPT_BYTES ? PROMPT_DELAY_NS : RECEIPT_DELAY_NS;

	if (channel->untold_count >= RECEIPT_COUNT || channel->untold_bytes >= RECEIPT_BYTES ||
	    now_ns >= channel->receipt_due_ns) {
		/* If the transport refuses it, `writable` brings the next try, and no timer. */
		channel->untold_count = RECEIPT_COUNT;
		channel->receipt_due_ns = NEVER;
		return true;
	}
	channel->receipt_due_ns = MIN(channel->receipt_due_ns, now_ns + delay_ns);
	return false;
}

static int accept_count(struct channel *channel, uint32_t received)
{
	if (sequence_is_before(received, channel->acked))
		return 0; /* overtaken */
	if (received - channel->acked > channel->sent - channel->acked)
		return -EPROTO;
	for (; channel->acked != received; channel->acked++) {
		const struct channel_slot *slot = outgoing(channel, channel->acked);

		if (slot->kind == LINK_HOST)
			channel->bytes_unacknowledged -= slot->bytes;
	}
	if (sequence_is_before(channel->next, received))
		channel->next = received;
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
	case LINK_PUSH:
		return bytes >= sizeof(struct link_piece) && bytes <= LINK_MESSAGE_BYTES;
	case LINK_TAKEN:
		return bytes == sizeof(struct link_piece);
	case LINK_GRANT:
	case LINK_MOVED:
		return bytes >= sizeof(struct link_grant);
	default:
		return header->kind < LINK_KINDS && bytes == sizeof(struct link_note);
	}
}

static void count_taken(struct channel *channel, size_t bytes)
{
	channel->received++;
	channel->untold_count++;
	channel->untold_bytes += (uint32_t)bytes;
}

int channel_accept(struct channel *channel, const void *frame, size_t bytes,
		   struct channel_message *message)
{
	const struct link_header *header = frame;
	uint32_t index;

	if (bytes < sizeof(*header))
		return -EPROTO;
	bytes -= sizeof(*header);
	if (!is_well_formed(header, bytes) || accept_count(channel, header->received) < 0)
		return -EPROTO;
	if (header->kind == LINK_RECEIPT || sequence_is_before(header->sequence, channel->received))
		return 0;
	if (header->sequence - channel->received >= LINK_RING_SLOTS)
		return -EPROTO;
	if (header->sequence == channel->received) {
		*message = (struct channel_message){ header->kind, header + 1, bytes };
		count_taken(channel, bytes);
		return 1;
	}
	index = header->sequence % LINK_RING_SLOTS;
	if (!(channel->early[index / 64] & BIT(index % 64))) {
		channel->early[index / 64] |= BIT(index % 64);
		channel->mirror->slots[index] =
			(struct channel_slot){ header->offset, (uint16_t)bytes, header->kind };
		memcpy(channel->mirror->bytes + header->offset, header + 1, bytes);
		channel->early_count++;
	}
	return 0;
}

bool channel_take_early(struct channel *channel, struct channel_message *message)
{
	uint32_t index = channel->received % LINK_RING_SLOTS;
	const struct channel_slot *slot = &channel->mirror->slots[index];

	if (!channel->early_count || !(channel->early[index / 64] & BIT(index % 64)))
		return false;
	*message = (struct channel_message){ slot->kind, channel->mirror->bytes + slot->position,
					     slot->bytes };
	channel->early[index / 64] &= ~BIT(index % 64);
	channel->early_count--;
	count_taken(channel, slot->bytes);
	return true;
}
