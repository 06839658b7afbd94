/*
 * A short transfer is mostly the round trip for its grant. On an idle link the sender therefore
 * pushes a copy ahead, in messages. The receiver holds the latest only, and takes it in place of
 * granting; if it has lost the copy, it grants as ever. So a push needs no credit.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/link/state.h"

#define PIECE_BYTES (32 * KIB)
#define QUIET_BACKLOG_BYTES (64 * KIB)
#define QUIET_BACKLOG_COUNT (LINK_RING_SLOTS / 4)

static_assert(sizeof(struct link_piece) + PIECE_BYTES <= LINK_MESSAGE_BYTES, "a piece fits");
static_assert(QUIET_BACKLOG_BYTES + LINK_PUSH_BYTES + LINK_MESSAGE_BYTES <
		      LINK_RING_BYTES * 15 / 16,
	      "and the ring has room for all, wherever it wraps");

static bool is_same(const struct link_source_id *a, const struct link_source_id *b)
{
	return a->words[0] == b->words[0] && a->words[1] == b->words[1];
}

/* Messages take one rail, and overtake chunks. NICs that reach the memory need no copy. */
static bool is_worth_pushing(const struct link *link, const struct link_transfer *source)
{
	const struct channel *channel = &link->channel;

	return source->bytes <= MIN(LINK_PUSH_BYTES, link->carrier->outbound.bytes) &&
	       !source->memory && !link->is_striped && link->writable &&
	       !link->pusher.awaits_answer && !(link->sender.waiting | link->sender.written) &&
	       list_empty(&link->eager_queue) && gate_is_idle(&link->sender.seat) &&
	       channel_backlog_bytes(channel) <= QUIET_BACKLOG_BYTES &&
	       channel->queued - channel->acked <= QUIET_BACKLOG_COUNT;
}

static bool queue_piece(struct link *link, const struct link_piece *head, const char *data,
			size_t bytes)
{
	struct link_piece *piece =
		channel_reserve(&link->channel, LINK_PUSH, sizeof(*head) + bytes);

	if (!piece)
		return false;
	*piece = *head;
	if (bytes)
		memcpy(piece->data, data + head->offset, bytes);
	channel_commit(&link->channel, LINK_PUSH, sizeof(*head) + bytes);
	link_wake(link);
	return true;
}

static void push(struct link *link, const struct link_transfer *source,
		 const struct link_source_id *id)
{
	struct link_piece head = { .source = *id, .total = (uint32_t)source->bytes };

	for (; head.offset < head.total; head.offset += PIECE_BYTES)
		queue_piece(link, &head, source->data, MIN(head.total - head.offset, PIECE_BYTES));
	share_charge(source->stake->on_link, SHARE_SEND, source->bytes);
	link->pusher = (struct link_pusher){
		.source = *id,
		.ticket = gate_issue(&link->sender.seat, source->stake->at_gates, head.total),
		.may_be_held = true,
		.awaits_answer = true,
	};
}

bool link_offer(struct link *link, const struct link_transfer *source,
		const struct link_source_id *id, bool may_push)
{
	struct link_pusher *pusher = &link->pusher;

	if (link->closing)
		return true;
	if (may_push && is_worth_pushing(link, source)) {
		push(link, source, id);
	} else if (pusher->may_be_held && is_same(&pusher->source, id)) {
		/* What the peer holds under this name is an earlier source's. */
		pusher->may_be_held = !queue_piece(link, &(struct link_piece){ 0 }, NULL, 0);
		link->host_refused |= pusher->may_be_held;
		return !pusher->may_be_held;
	}
	return true;
}

int push_taken(struct link *link, const struct link_piece *taken)
{
	struct link_transfer *source = link->host.source(link->host.context, &taken->source);

	link->pusher.awaits_answer = false;
	link->pusher.may_be_held &= !is_same(&link->pusher.source, &taken->source);
	gate_pass(&link->sender.seat, link->pusher.ticket, 0);
	if (!source || source->cancelled)
		return 0;
	if (source->granted || source->bytes != taken->total)
		return -EPROTO;
	link->carrier->bytes_written += source->bytes;
	link_finish(source);
	return 0;
}

int push_arrived(struct link *link, const struct link_piece *piece, size_t message_bytes)
{
	struct link_held *held = &link->held;
	size_t bytes = message_bytes - sizeof(*piece);

	if (piece->total > LINK_PUSH_BYTES || piece->offset + bytes > piece->total)
		return -EPROTO;
	if (!held->data)
		held->data = malloc(LINK_PUSH_BYTES);
	if (!held->data)
		return 0; /* it will be granted */
	if (!piece->offset) {
		held->source = piece->source;
		held->total = piece->total;
		held->filled = 0;
	}
	/* Otherwise its beginning went to the daemon before this one. */
	if (piece->offset == held->filled && is_same(&piece->source, &held->source)) {
		memcpy(held->data + held->filled, piece->data, bytes);
		held->filled += (uint32_t)bytes;
	}
	return 0;
}

bool push_is_held(const struct link *link, const struct link_transfer *receive)
{
	const struct link_held *held = &link->held;

	return held->filled == receive->bytes && held->total == receive->bytes &&
	       !receive->granted && !receive->memory && is_same(&held->source, &receive->source);
}

bool push_take(struct link *link, struct link_transfer *receive)
{
	struct link_piece *taken = channel_reserve(&link->channel, LINK_TAKEN, sizeof(*taken));
	struct gate_seat *seat = &link->receiver.seat;
	struct link_held *held = &link->held;

	if (!taken)
		return false;
	*taken = (struct link_piece){ .source = held->source, .total = held->total };
	channel_commit(&link->channel, LINK_TAKEN, sizeof(*taken));
	memcpy(receive->data, held->data, held->total);
	share_charge(receive->stake->on_link, SHARE_RECEIVE, held->total);
	gate_charge(seat, receive->stake->at_gates, held->total);
	link->heard_on->bytes_received += held->total;
	held->total = held->filled = 0;
	link_finish(receive);
	return true;
}
