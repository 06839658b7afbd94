/*
 * The scheduler's say over data that rides in messages. Messages overtake chunks and each other's
 * jobs, so unchecked, a job could take a link by sending in small pieces.
 */
#include "proxy/link/state.h"

/* More than a prompt receipt waits for, so that a full queue always draws one. */
#define CROWDED_BYTES (128 * KIB)
/* What is this short need not wait for the queue to drain, only for its job's turn. */
#define SHORT_BYTES (4 * KIB)

static bool is_full(const struct link *link)
{
	return channel_backlog_bytes(&link->channel) >= CROWDED_BYTES;
}

static bool is_preceded(const struct link *link, const struct link_stake *stake)
{
	list_for_each(rival, &link->eager_queue, struct link_stake, node)
		if (share_precedes(rival->on_link, stake->on_link, SHARE_SEND))
			return true;
	/* Chunks that no connection can take are not worth waiting for. */
	for_each_bit(index, link->writable ? link->sender.waiting : 0)
		if (share_precedes(link->sender.chunks[index].transfer->stake->on_link,
				   stake->on_link, SHARE_SEND))
			return true;
	return false;
}

static bool has_turn(const struct link *link, const struct link_stake *stake)
{
	return (stake->bytes <= SHORT_BYTES || !is_full(link)) && !is_preceded(link, stake);
}

/* Using a link that nobody else wants costs nothing, so a light job keeps its credit. */
static bool is_contended(const struct link *link, const struct link_stake *stake)
{
	return (link->sender.waiting || link->sender.written || !list_empty(&link->eager_queue) ||
		is_full(link)) &&
	       share_has_rivals(stake->on_link) && !link->closing;
}

void *link_reserve_for(struct link *link, struct link_stake *stake, size_t bytes)
{
	bool contended = is_contended(link, stake);
	void *room;

	stake->bytes = (uint32_t)bytes;
	stake->is_called = false;
	room = !contended || has_turn(link, stake) ? link_reserve(link, bytes) : NULL;
	if (room) {
		list_remove(&stake->node);
		if (contended)
			share_charge(stake->on_link, SHARE_SEND, bytes);
	} else if (!list_linked(&stake->node)) {
		list_append(&link->eager_queue, &stake->node);
	}
	return room;
}

bool eager_call_next(struct link *link)
{
	bool called = false;

	/* One that was called and has not come back has nothing more to send. */
	list_for_each_safe(stake, &link->eager_queue, struct link_stake, node)
		if (stake->is_called)
			list_remove(&stake->node);
	/* While the ring is full, its own `writable` will call them all. */
	list_for_each(stake, &link->eager_queue, struct link_stake, node) {
		stake->is_called = link->closing || (!link->host_refused && has_turn(link, stake));
		called |= stake->is_called;
	}
	if (called)
		link->host.writable(link->host.context);
	return called;
}
