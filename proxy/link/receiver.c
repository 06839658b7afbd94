/*
 * The receiving end of bulk transfers: grants, acknowledgements and revocations. Owning proxy
 * thread only. A place is taken from its grant until its ACK is queued or its DECLINE has come.
 */
#include <errno.h>

#include "proxy/link/state.h"

/* Granting beyond the sender's window leaves its scheduler a choice. */
#define GRANTED_WINDOWS 2

static void stop_granting(struct link_receiver *receiver, struct link_transfer *transfer)
{
	list_remove(&transfer->node);
	list_append(&receiver->granted, &transfer->node);
}

struct grant_limits {
	uint64_t open_bytes;
	uint32_t chunk_bytes;
};

static struct grant_limits grant_limits(struct link *link)
{
	struct grant_limits limits = { 0 };

	for_each_path(path, link, link->live) {
		limits.open_bytes += GRANTED_WINDOWS * path->inbound.bytes;
		limits.chunk_bytes = MAX(limits.chunk_bytes, window_chunk_bytes(&path->inbound));
	}
	return limits;
}

static uint64_t vacant_places(const struct link_receiver *receiver)
{
	return ~(receiver->open | receiver->owes_ack);
}

static bool may_grant(const struct link_receiver *receiver, struct grant_limits limits)
{
	return receiver->open_bytes < limits.open_bytes && vacant_places(receiver);
}

/* The last of the link's own window goes by standing on the link, so that no job starves there. */
static struct link_transfer *next_transfer(struct link_receiver *receiver,
					   struct grant_limits limits, bool held_back)
{
	bool at_gates = held_back && receiver->open_bytes + limits.chunk_bytes < limits.open_bytes;
	struct link_transfer *best = NULL;

	list_for_each(transfer, &receiver->wanting, struct link_transfer, node)
		if (!best || share_precedes(stake_share(transfer->stake, at_gates),
					    stake_share(best->stake, at_gates), SHARE_RECEIVE))
			best = transfer;
	return best;
}

const struct share *receiver_candidate(struct link *link, bool now)
{
	struct grant_limits limits = grant_limits(link);

	if (!link->live || link->is_suspended || list_empty(&link->receiver.wanting) ||
	    (now && !may_grant(&link->receiver, limits)))
		return NULL;
	return next_transfer(&link->receiver, limits, true)->stake->at_gates;
}

static void fill_places(const struct link *link, const struct link_chunk *chunk,
			struct transport_place *place)
{
	const struct transport_memory *memory = chunk->transfer->memory;
	uint64_t offset = (uint64_t)(chunk->transfer->data - memory->base) + chunk->offset;

	for_each_bit(rail, link->rails) {
		*place = memory->rails[rail].place;
		place->address += offset;
		place++;
	}
}

static void grant_chunk(struct link *link, struct link_transfer *transfer, unsigned index,
			uint32_t limit, struct link_grant *grant)
{
	struct link_receiver *receiver = &link->receiver;
	struct link_chunk *chunk = &receiver->chunks[index];

	*chunk = (struct link_chunk){
		.transfer = transfer,
		.offset = transfer->granted,
		.bytes = (uint32_t)MIN(transfer->bytes - transfer->granted, limit),
		.tag = (chunk->tag / LINK_PLACES + 1) * LINK_PLACES + index,
	};
	*grant = (struct link_grant){
		.tag = chunk->tag,
		.bytes = chunk->bytes,
		.offset = chunk->offset,
		.source = transfer->source,
	};
	if (transfer->memory)
		fill_places(link, chunk, grant->places);
	receiver->open |= BIT(index);
	receiver->open_bytes += chunk->bytes;
	share_charge(transfer->stake->on_link, SHARE_RECEIVE, chunk->bytes);
	chunk->ticket = gate_issue(&receiver->seat, transfer->stake->at_gates, chunk->bytes);
	transfer->chunks++;
	transfer->granted += chunk->bytes;
	if (transfer->granted == transfer->bytes)
		stop_granting(receiver, transfer);
}

static bool grant_next(struct link *link, struct link_transfer *transfer, uint32_t limit)
{
	size_t bytes = transfer->memory ? link->placed_grant_bytes : sizeof(struct link_grant);
	struct link_grant *grant = channel_reserve(&link->channel, LINK_GRANT, bytes);

	if (!grant)
		return false;
	grant_chunk(link, transfer, (unsigned)__builtin_ctzll(vacant_places(&link->receiver)),
		    limit, grant);
	channel_commit(&link->channel, LINK_GRANT, bytes);
	return true;
}

void receiver_grant(struct link *link)
{
	struct link_receiver *receiver = &link->receiver;
	struct grant_limits limits = grant_limits(link);
	bool held_back = gate_approach(&receiver->seat);
	uint32_t chunk_bytes = gate_chunk_bytes(&receiver->seat, limits.chunk_bytes);
	struct link_transfer *transfer;

	while (may_grant(receiver, limits) &&
	       (transfer = next_transfer(receiver, limits, held_back)) &&
	       gate_admits(&receiver->seat, transfer->stake->at_gates))
		if (push_is_held(link, transfer) ? !push_take(link, transfer)
						 : !grant_next(link, transfer, chunk_bytes))
			return;
}

static struct link_chunk *find_open(struct link_receiver *receiver, uint32_t tag)
{
	struct link_chunk *chunk = &receiver->chunks[tag % LINK_PLACES];

	return receiver->open & BIT(tag % LINK_PLACES) && chunk->tag == tag ? chunk : NULL;
}

static void close_place(struct link_receiver *receiver, const struct link_chunk *chunk)
{
	uint64_t others = ~BIT(chunk->tag % LINK_PLACES);

	receiver->open &= others;
	receiver->cancelled &= others;
	receiver->owes_revoke &= others;
	receiver->owes_moved &= others;
	receiver->open_bytes -= chunk->bytes;
}

void *receiver_locate(struct link *link, uint32_t tag, size_t bytes)
{
	struct link_chunk *chunk = find_open(&link->receiver, tag);

	if (!chunk || !chunk->transfer || chunk->bytes != bytes)
		return NULL;
	return chunk->transfer->data + chunk->offset;
}

int receiver_landed(struct link_path *path, uint32_t tag)
{
	struct link *link = path->link;
	struct link_receiver *receiver = &link->receiver;
	struct link_chunk *chunk = find_open(receiver, tag);

	if (!chunk || !chunk->transfer)
		return -EPROTO;
	close_place(receiver, chunk);
	/* link_reserve() pays this first, so it goes ahead of whatever `done` has to say. */
	receiver->owes_ack |= BIT(tag % LINK_PLACES);
	gate_pass(&receiver->seat, chunk->ticket, chunk->bytes);
	path->inbound.delivered += chunk->bytes;
	path->bytes_received += chunk->bytes;
	chunk->transfer->finished += chunk->bytes;
	link_release(chunk);
	return 0;
}

int receiver_declined(struct link *link, uint32_t tag)
{
	struct link_chunk *chunk = find_open(&link->receiver, tag);

	if (!chunk)
		return -EPROTO;
	close_place(&link->receiver, chunk);
	gate_pass(&link->receiver.seat, chunk->ticket, 0);
	if (chunk->transfer)
		stop_granting(&link->receiver, chunk->transfer);
	link_release(chunk);
	return 0;
}

void receiver_under_way(struct link *link, uint32_t tag, uint32_t rail)
{
	struct link_receiver *receiver = &link->receiver;
	struct link_chunk *chunk = find_open(receiver, tag);

	if (chunk && receiver->cancelled & BIT(tag % LINK_PLACES))
		link_narrow_hold(chunk, &receiver->cancelled, rail_bit(rail));
}

static bool pay(struct link *link, uint64_t *owed, enum link_kind kind)
{
	for_each_bit(index, *owed) {
		if (!channel_post(&link->channel, kind, link->receiver.chunks[index].tag, 0))
			return false;
		*owed &= ~BIT(index);
	}
	return true;
}

bool receiver_pay(struct link *link)
{
	return pay(link, &link->receiver.owes_ack, LINK_ACK) &&
	       pay(link, &link->receiver.owes_revoke, LINK_REVOKE);
}

bool receiver_tell_moves(struct link *link)
{
	struct link_receiver *receiver = &link->receiver;

	for_each_bit(index, receiver->owes_moved) {
		const struct link_chunk *chunk = &receiver->chunks[index];
		struct link_grant *grant =
			channel_reserve(&link->channel, LINK_MOVED, link->placed_grant_bytes);

		if (!grant)
			return false;
		receiver->owes_moved &= ~BIT(index);
		if (!chunk->transfer)
			continue; /* it has been revoked */
		*grant = (struct link_grant){ .tag = chunk->tag };
		fill_places(link, chunk, grant->places);
		channel_commit(&link->channel, LINK_MOVED, link->placed_grant_bytes);
	}
	return true;
}

void receiver_cancel(struct link *link, struct link_transfer *transfer)
{
	struct link_receiver *receiver = &link->receiver;

	for_each_bit(index, receiver->open) {
		struct link_chunk *chunk = &receiver->chunks[index];

		if (chunk->transfer != transfer)
			continue;
		stop_granting(receiver, transfer);
		receiver->owes_revoke |= BIT(index);
		/* On any other connection, the sender hears of the REVOKE before it may write. */
		link_hold(chunk, &receiver->cancelled, link->invited);
	}
}
