/* The life of a transfer, at either end: its start, its cancelling and its `done`. */
#include <errno.h>

#include "base/clock.h"
#include "proxy/link/state.h"

void link_unref(struct link_transfer *transfer)
{
	if (--transfer->chunks || (!transfer->cancelled && transfer->finished < transfer->bytes))
		return;
	list_remove(&transfer->node);
	transfer->done(transfer, transfer->cancelled ? -ECANCELED : 0);
}

void link_finish(struct link_transfer *transfer)
{
	transfer->granted = transfer->finished = transfer->bytes;
	transfer->chunks++;
	link_unref(transfer);
}

void link_release(struct link_chunk *chunk)
{
	struct link_transfer *transfer = chunk->transfer;

	chunk->transfer = NULL;
	if (transfer)
		link_unref(transfer);
}

void link_hold(struct link_chunk *chunk, uint64_t *cancelled, uint32_t rails)
{
	if (!rails) {
		link_release(chunk);
		return;
	}
	chunk->cancelled_ns = NEVER;
	chunk->held_by = rails;
	*cancelled |= BIT(chunk->tag % LINK_PLACES);
}

void link_narrow_hold(struct link_chunk *chunk, uint64_t *cancelled, uint32_t rails)
{
	chunk->held_by &= rails;
	if (chunk->held_by)
		return;
	*cancelled &= ~BIT(chunk->tag % LINK_PLACES);
	link_release(chunk);
}

void link_drop_holds(struct link *link, uint32_t rail)
{
	uint32_t others = ~rail_bit(rail);

	for_each_bit(index, link->receiver.cancelled)
		link_narrow_hold(&link->receiver.chunks[index], &link->receiver.cancelled, others);
	for_each_bit(index, link->sender.cancelled)
		link_narrow_hold(&link->sender.chunks[index], &link->sender.cancelled, others);
}

static struct list *place_in_line(struct list *line, const struct link_transfer *transfer)
{
	if (transfer->order)
		list_for_each(other, line, struct link_transfer, node)
			if (other->stake == transfer->stake && other->order > transfer->order)
				return &other->node;
	return line;
}

void link_receive(struct link *link, struct link_transfer *transfer,
		  const struct link_source_id *id)
{
	transfer->source = *id;
	if (link->closing) {
		link_cancel(link, transfer);
		return;
	}
	list_append(place_in_line(&link->receiver.wanting, transfer), &transfer->node);
	link_wake(link);
}

void link_cancel(struct link *link, struct link_transfer *transfer)
{
	if (transfer->cancelled)
		return;
	transfer->cancelled = true;
	/* The extra reference keeps `done` out of the walks over the tables. */
	if (transfer->chunks++) {
		receiver_cancel(link, transfer);
		sender_cancel(link, transfer);
		link_wake(link);
	}
	link_unref(transfer);
}

void link_cancel_all(struct link *link)
{
	struct list *lists[] = { &link->receiver.wanting, &link->receiver.granted,
				 &link->sender.sources };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		while (!list_empty(lists[i]))
			link_cancel(link, CONTAINER_OF(lists[i]->next, struct link_transfer, node));
}

static uint32_t overdue_rails(struct link_chunk *chunks, uint64_t cancelled, uint64_t now_ns)
{
	uint32_t rails = 0;

	for_each_bit(index, cancelled) {
		chunks[index].cancelled_ns = MIN(chunks[index].cancelled_ns, now_ns);
		if (now_ns - chunks[index].cancelled_ns >= LINK_CANCEL_NS)
			rails |= chunks[index].held_by;
	}
	return rails;
}

void link_enforce_cancels(struct link *link, uint64_t now_ns)
{
	uint32_t rails = overdue_rails(link->receiver.chunks, link->receiver.cancelled, now_ns) |
			 overdue_rails(link->sender.chunks, link->sender.cancelled, now_ns);

	for_each_path(path, link, rails)
		path_fence(path);
}

static uint64_t oldest_hold(const struct link_chunk *chunks, uint64_t cancelled, uint32_t rails)
{
	uint64_t oldest_ns = NEVER;

	for_each_bit(index, cancelled)
		if (chunks[index].held_by & rails)
			oldest_ns = MIN(oldest_ns, chunks[index].cancelled_ns);
	return oldest_ns;
}

uint64_t link_cancel_deadline(const struct link *link)
{
	uint64_t receive_ns =
		oldest_hold(link->receiver.chunks, link->receiver.cancelled, link->connected);
	uint64_t source_ns =
		oldest_hold(link->sender.chunks, link->sender.cancelled, link->connected);

	return clock_after(MIN(receive_ns, source_ns), LINK_CANCEL_NS);
}
