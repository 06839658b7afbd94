/*
 * A link across a handover. To the peer that is a break like any other, so only what outlives a
 * connection is kept. Messages that came early are not: they are unacknowledged, and come again.
 */
#include <errno.h>

#include "proxy/link/state.h"

struct keeper {
	struct link *link;
	const struct map *transfers; /* by number, when loading */
};

void link_fence(struct link *link)
{
	for_each_path(path, link, link->rails)
		path_replace(path, NULL);
}

bool link_is_fenced(const struct link *link)
{
	return !link->attached;
}

static void keep_window(struct archive archive, struct window *window)
{
	if (!window->measures)
		return;
	archive_number(archive, "bytes_per_ms", &window->bytes_per_ms);
	archive_number(archive, "shown_bytes_per_ms", &window->shown_bytes_per_ms);
	archive_number(archive, "sampled_ns", &window->sampled_ns);
}

static void keep_path(struct archive archive, struct link_path *path)
{
	archive_number(archive, "epoch", &path->epoch);
	archive_number(archive, "conn_epoch", &path->conn_epoch);
	archive_number(archive, "fenced_epoch", &path->fenced_epoch);
	archive_number(archive, "peer_fenced_epoch", &path->peer_fenced_epoch);
	archive_number(archive, "peer_resumed_epoch", &path->peer_resumed_epoch);
	archive_number(archive, "round_trip_ns", &path->round_trip_ns);
	archive_number(archive, "bytes_received", &path->bytes_received);
	archive_number(archive, "bytes_written", &path->bytes_written);
	archive_number(archive, "bytes_rewritten", &path->bytes_rewritten);
	archive_number(archive, "message_bytes_sent", &path->lane.bytes_sent);
	archive_number(archive, "message_bytes_resent", &path->lane.bytes_resent);
	keep_window(archive_enter(archive, "inbound"), &path->inbound);
	keep_window(archive_enter(archive, "outbound"), &path->outbound);
	if (!archive_is_loading(archive))
		return;
	path->lane.end = path->link->channel.acked;
	window_update(&path->inbound, path->round_trip_ns, 0);
	window_update(&path->outbound, path->round_trip_ns, 0);
}

static void keep_message(struct archive archive, struct channel *channel, uint32_t sequence)
{
	struct channel_slot *slot = &channel->ring->slots[sequence % LINK_RING_SLOTS];

	if (archive_is_loading(archive))
		*slot = (struct channel_slot){ 0 };
	archive_number(archive, "position", &slot->position);
	archive_number(archive, "bytes", &slot->bytes);
	archive_number(archive, "kind", &slot->kind);
	if (slot->position % LINK_RING_BYTES + slot->bytes > LINK_RING_BYTES)
		archive_fail(archive, -EPROTO, "the state has a message outside its ring");
	archive_bytes(archive, "data", channel->ring->bytes + slot->position % LINK_RING_BYTES,
		      slot->bytes);
	if (archive_is_loading(archive) && slot->kind == LINK_HOST &&
	    sequence_is_before(sequence, channel->sent))
		channel->bytes_unacknowledged += slot->bytes;
}

/* The peer's mirror goes by position in the ring, so each message keeps its own. */
static void keep_channel(struct archive archive, struct channel *channel)
{
	archive_number(archive, "acked", &channel->acked);
	archive_number(archive, "sent", &channel->sent);
	archive_number(archive, "needed", &channel->needed);
	archive_number(archive, "head", &channel->head);
	archive_number(archive, "received", &channel->received);
	if (!archive_is_loading(archive)) {
		for (uint32_t sequence = channel->acked; sequence != channel->queued; sequence++)
			keep_message(archive_append(archive, "messages"), channel, sequence);
		return;
	}
	channel->next = channel->queued = channel->acked;
	archive_for_each(message, archive, "messages")
		keep_message(message, channel, channel->queued++);
}

static void keep_transfer(const struct keeper *keeper, struct archive archive,
			  struct link_transfer **transfer)
{
	uint64_t number = *transfer ? (*transfer)->number : 0;

	archive_number(archive, "transfer", &number);
	if (archive_is_loading(archive))
		*transfer = number ? map_get(keeper->transfers, number) : NULL;
}

static void keep_progress(struct archive archive, struct link_transfer *transfer)
{
	archive_number(archive, "granted", &transfer->granted);
	archive_number(archive, "finished", &transfer->finished);
	archive_numbers(archive, "source", transfer->source.words, 2);
}

static void keep_list(const struct keeper *keeper, struct archive archive, const char *name,
		      struct list *list)
{
	if (!archive_is_loading(archive)) {
		list_for_each(transfer, list, struct link_transfer, node) {
			struct archive item = archive_append(archive, name);

			archive_number(item, "transfer", &transfer->number);
			keep_progress(item, transfer);
		}
		return;
	}
	archive_for_each(item, archive, name)
	{
		struct link_transfer *transfer = NULL;

		keep_transfer(keeper, item, &transfer);
		if (!transfer)
			continue;
		keep_progress(item, transfer);
		list_append(list, &transfer->node);
	}
}

/* Items are in the order of their places. */
static struct archive next_item(struct archive archive, const char *list, size_t *index)
{
	return archive_is_loading(archive) ? archive_item(archive, list, (*index)++)
					   : archive_append(archive, list);
}

static void keep_chunk(const struct keeper *keeper, struct archive archive,
		       struct link_chunk *chunk)
{
	keep_transfer(keeper, archive, &chunk->transfer);
	archive_number(archive, "offset", &chunk->offset);
	archive_number(archive, "bytes", &chunk->bytes);
	if (archive_is_loading(archive) && chunk->transfer)
		chunk->transfer->chunks++;
}

static void keep_tags(struct archive archive, struct link_chunk *chunks)
{
	uint32_t tags[LINK_PLACES];

	for (size_t i = 0; i < LINK_PLACES; i++)
		tags[i] = chunks[i].tag;
	archive_numbers(archive, "tags", tags, LINK_PLACES);
	for (size_t i = 0; i < LINK_PLACES; i++)
		chunks[i].tag = tags[i];
}

/* A chunk loses its transfer in loading if its site's segment was spoilt meanwhile. */
static void keep_receiver(const struct keeper *keeper, struct archive archive)
{
	struct link_receiver *receiver = &keeper->link->receiver;
	size_t item = 0;

	archive_number(archive, "open", &receiver->open);
	archive_number(archive, "owes_ack", &receiver->owes_ack);
	archive_number(archive, "owes_revoke", &receiver->owes_revoke);
	keep_tags(archive, receiver->chunks);
	keep_list(keeper, archive, "wanting", &receiver->wanting);
	keep_list(keeper, archive, "granted", &receiver->granted);
	for_each_bit(index, receiver->open) {
		keep_chunk(keeper, next_item(archive, "chunks", &item), &receiver->chunks[index]);
		if (!archive_is_loading(archive))
			continue;
		receiver->open_bytes += receiver->chunks[index].bytes;
		if (!receiver->chunks[index].transfer)
			receiver->owes_revoke |= BIT(index);
	}
}

static void keep_granted(const struct keeper *keeper, struct archive archive, uint64_t index)
{
	struct link *link = keeper->link;
	struct link_sender *sender = &link->sender;
	struct link_chunk *chunk = &sender->chunks[index];

	keep_chunk(keeper, archive, chunk);
	archive_number(archive, "epoch", &chunk->epoch);
	archive_number(archive, "rail", &chunk->rail);
	archive_number(archive, "has_places", &chunk->has_places);
	archive_number(archive, "arrival", &sender->arrival[index]);
	if (chunk->has_places)
		archive_bytes(archive, "places", sender->places[index], sizeof(sender->places[0]));
	if (!archive_is_loading(archive))
		return;
	if (sender->written & BIT(index)) {
		link->paths[chunk->rail % MAX_RAILS].outbound.in_flight += chunk->bytes;
		sender->revoked |= chunk->transfer ? 0 : BIT(index);
	} else if (!chunk->transfer) {
		sender_revoked(link, chunk->tag);
	}
}

static void keep_sender(const struct keeper *keeper, struct archive archive)
{
	struct link_sender *sender = &keeper->link->sender;
	size_t item = 0;

	archive_number(archive, "waiting", &sender->waiting);
	archive_number(archive, "written", &sender->written);
	archive_number(archive, "owes_decline", &sender->owes_decline);
	archive_number(archive, "revoked", &sender->revoked);
	archive_number(archive, "repeats", &sender->repeats);
	archive_number(archive, "owes_under_way", &sender->owes_under_way);
	archive_number(archive, "arrivals", &sender->arrivals);
	keep_tags(archive, sender->chunks);
	keep_list(keeper, archive, "sources", &sender->sources);
	for_each_bit(index, sender->waiting | sender->written)
		keep_granted(keeper, next_item(archive, "chunks", &item), index);
}

void link_keep(struct link *link, struct archive archive, const struct map *transfers)
{
	const struct keeper keeper = { link, transfers };
	size_t item = 0;

	assert(link_is_fenced(link));
	archive_number(archive, "owes_fenced", &link->owes_fenced);
	archive_numbers(archive, "pushed", link->pusher.source.words, 2);
	archive_number(archive, "push_may_be_held", &link->pusher.may_be_held);
	keep_channel(archive_enter(archive, "channel"), &link->channel);
	for_each_path(path, link, link->rails)
		keep_path(next_item(archive, "paths", &item), path);
	keep_receiver(&keeper, archive_enter(archive, "receiver"));
	keep_sender(&keeper, archive_enter(archive, "sender"));
	if (archive_is_loading(archive))
		link->is_suspended = true;
}

void link_resume(struct link *link)
{
	struct link_receiver *receiver = &link->receiver;

	for_each_bit(index, link->is_suspended ? receiver->open : 0)
		if (receiver->chunks[index].transfer && receiver->chunks[index].transfer->memory)
			receiver->owes_moved |= BIT(index);
	link->is_suspended = false;
	link_wake(link);
}
