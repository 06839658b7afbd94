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

void link_release(struct link_chunk *chunk)
{
	struct link_transfer *transfer = chunk->transfer;

	chunk->transfer = NULL;
	if (transfer)
		link_unref(transfer);
}

void link_hold(struct link_chunk *chunk, uint64_t *cancelled)
{
	chunk->cancelled_ns = NEVER;
	*cancelled |= BIT(chunk->tag % LINK_PLACES);
}

void link_receive(struct link *link, struct link_transfer *transfer,
		  const struct link_source_id *id)
{
	transfer->source = *id;
	if (link->closing) {
		link_cancel(link, transfer);
		return;
	}
	list_append(&link->receiver.wanting, &transfer->node);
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

static void start_clocks(struct link_chunk *chunks, uint64_t cancelled, uint64_t now_ns)
{
	for_each_bit(index, cancelled)
		chunks[index].cancelled_ns = MIN(chunks[index].cancelled_ns, now_ns);
}

void link_time_cancels(struct link *link, uint64_t now_ns)
{
	start_clocks(link->receiver.chunks, link->receiver.cancelled, now_ns);
	start_clocks(link->sender.chunks, link->sender.cancelled, now_ns);
}

uint64_t link_cancel_deadline(const struct link *link)
{
	uint64_t oldest_ns = NEVER;

	for_each_bit(index, link->receiver.cancelled)
		oldest_ns = MIN(oldest_ns, link->receiver.chunks[index].cancelled_ns);
	for_each_bit(index, link->sender.cancelled)
		oldest_ns = MIN(oldest_ns, link->sender.chunks[index].cancelled_ns);
	return clock_after(oldest_ns, LINK_CANCEL_NS);
}
