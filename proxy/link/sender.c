/*
 * The sending end of bulk transfers: it keeps the peer's grants, and writes or declines each.
 * Owning proxy thread only. Whether a written chunk landed is known only from its ACK, or from
 * word of its connection's fence with no ACK before it; until then it is neither written again nor
 * declined.
 */
#include <errno.h>

#include "proxy/link/state.h"

static bool is_next_part(const struct link_transfer *transfer, const struct link_grant *grant)
{
	return !transfer->cancelled && grant->offset == transfer->granted &&
	       grant->bytes <= transfer->bytes - transfer->granted;
}

static void keep_places(const struct link *link, const struct transport_place *granted,
			struct transport_place *by_rail)
{
	for_each_bit(rail, link->rails)
		by_rail[rail] = *granted++;
}

int sender_granted(struct link *link, const struct link_grant *grant, size_t bytes)
{
	struct link_sender *sender = &link->sender;
	unsigned index = grant->tag % LINK_PLACES;
	struct link_chunk *chunk = &sender->chunks[index];
	struct link_transfer *transfer;

	if ((sender->waiting | sender->written | sender->owes_decline) & BIT(index) ||
	    !grant->bytes || grant->bytes > TRANSPORT_CHUNK_BYTES ||
	    (bytes != sizeof(*grant) && bytes != link->placed_grant_bytes))
		return -EPROTO;
	*chunk = (struct link_chunk){
		.offset = grant->offset,
		.bytes = grant->bytes,
		.tag = grant->tag,
	};
	link->pusher.awaits_answer = false;
	transfer = link->host.source(link->host.context, &grant->source);
	/* A receive that does not fit its source is one job's trouble, not the link's. */
	if (!transfer || !is_next_part(transfer, grant)) {
		sender->owes_decline |= BIT(index);
		return 0;
	}
	if (!list_linked(&transfer->node))
		list_append(&sender->sources, &transfer->node);
	transfer->granted += grant->bytes;
	transfer->chunks++;
	chunk->transfer = transfer;
	chunk->has_places = bytes > sizeof(*grant);
	if (chunk->has_places)
		keep_places(link, grant->places, sender->places[index]);
	sender->arrival[index] = sender->arrivals++;
	sender->waiting |= BIT(index);
	return 0;
}

int sender_moved(struct link *link, const struct link_grant *grant, size_t bytes)
{
	struct link_sender *sender = &link->sender;
	unsigned index = grant->tag % LINK_PLACES;

	if (bytes != link->placed_grant_bytes)
		return -EPROTO;
	/* Otherwise it has crossed our DECLINE. */
	if ((sender->waiting | sender->written) & BIT(index) &&
	    sender->chunks[index].tag == grant->tag)
		keep_places(link, grant->places, sender->places[index]);
	return 0;
}

static void decline(struct link_sender *sender, uint64_t index)
{
	sender->waiting &= ~BIT(index);
	sender->repeats &= ~BIT(index);
	sender->owes_decline |= BIT(index);
	link_release(&sender->chunks[index]);
}

static void clear_written(struct link *link, uint64_t index)
{
	struct link_sender *sender = &link->sender;
	const struct link_chunk *chunk = &sender->chunks[index];

	sender->written &= ~BIT(index);
	sender->revoked &= ~BIT(index);
	sender->cancelled &= ~BIT(index);
	sender->owes_under_way &= ~BIT(index);
	link->paths[chunk->rail].outbound.in_flight -= chunk->bytes;
}

int sender_acked(struct link *link, uint32_t tag)
{
	struct link_sender *sender = &link->sender;
	unsigned index = tag % LINK_PLACES;
	struct link_chunk *chunk = &sender->chunks[index];

	if (!(sender->written & BIT(index)) || chunk->tag != tag)
		return -EPROTO;
	clear_written(link, index);
	gate_pass(&sender->seat, chunk->ticket, chunk->bytes);
	link->paths[chunk->rail].outbound.delivered += chunk->bytes;
	link->paths[chunk->rail].pace.bytes += chunk->bytes;
	link->watch.proven |= rail_bit(chunk->rail);
	if (chunk->transfer)
		chunk->transfer->finished += chunk->bytes;
	link_release(chunk);
	return 0;
}

void sender_revoked(struct link *link, uint32_t tag)
{
	struct link_sender *sender = &link->sender;
	unsigned index = tag % LINK_PLACES;

	/* Otherwise it has crossed our DECLINE. */
	if (sender->chunks[index].tag != tag)
		return;
	if (sender->waiting & BIT(index)) {
		decline(sender, index);
		return;
	}
	sender->revoked |= sender->written & BIT(index);
	if (link->is_striped)
		sender->owes_under_way |= sender->written & BIT(index);
}

void sender_reclaim(struct link_path *path)
{
	struct link_sender *sender = &path->link->sender;
	uint32_t settled_epoch = MIN(path->fenced_epoch, path->peer_fenced_epoch);

	for_each_bit(index, sender->written) {
		const struct link_chunk *chunk = &sender->chunks[index];
		bool revoked = sender->revoked & BIT(index);

		if (chunk->rail != path->rail || chunk->epoch > settled_epoch)
			continue;
		clear_written(path->link, index);
		if (revoked) {
			decline(sender, index);
		} else {
			sender->waiting |= BIT(index);
			sender->repeats |= BIT(index);
		}
	}
}

bool sender_pay(struct link *link)
{
	struct link_sender *sender = &link->sender;

	for_each_bit(index, sender->owes_decline) {
		if (!channel_post(&link->channel, LINK_DECLINE, sender->chunks[index].tag, 0))
			return false;
		sender->owes_decline &= ~BIT(index);
	}
	for_each_bit(index, sender->owes_under_way) {
		const struct link_chunk *chunk = &sender->chunks[index];

		if (!channel_post(&link->channel, LINK_UNDER_WAY, chunk->tag, chunk->rail))
			return false;
		sender->owes_under_way &= ~BIT(index);
	}
	return true;
}

static bool goes_before(const struct link_sender *sender, uint64_t a, uint64_t b, bool at_gates)
{
	const struct share *first = stake_share(sender->chunks[a].transfer->stake, at_gates);
	const struct share *second = stake_share(sender->chunks[b].transfer->stake, at_gates);

	return first == second ? sender->arrival[a] < sender->arrival[b]
			       : share_precedes(first, second, SHARE_SEND);
}

static uint32_t usable_rails(const struct link *link)
{
	return link->is_suspended ? 0 : link_prefer_moving(link, link->live) & link->writable;
}

static uint32_t roomy_rails(struct link *link)
{
	uint32_t roomy = 0;

	for_each_path(path, link, usable_rails(link))
		if (path_has_room(path))
			roomy |= rail_bit(path->rail);
	return roomy;
}

/* Which of the usable rails a chunk may take. */
static uint32_t rails_for(const struct link_chunk *chunk, uint32_t usable)
{
	const struct transport_memory *memory = chunk->transfer->memory;

	return memory && memory->near_rails & usable ? memory->near_rails & usable : usable;
}

/* The waiting chunks that may take one of `rails`. One GPU's full rail holds no other up. */
static uint64_t chunks_for(const struct link *link, uint32_t usable, uint32_t rails)
{
	uint64_t chunks = rails ? link->sender.waiting : 0;

	for_each_bit(index, rails == usable ? 0 : chunks)
		if (!(rails_for(&link->sender.chunks[index], usable) & rails))
			chunks &= ~BIT(index);
	return chunks;
}

/* The last of the link's own window goes by standing on the link, so that no job starves there. */
static uint64_t next_chunk(struct link *link, uint64_t chunks, uint32_t roomy, bool held_back)
{
	const struct link_sender *sender = &link->sender;
	uint64_t best = (uint64_t)__builtin_ctzll(chunks), room = 0;
	bool at_gates;

	for_each_path(path, link, held_back ? roomy : 0)
		room += path->outbound.bytes - path->outbound.in_flight;
	at_gates = room > sender->chunks[best].bytes;
	for_each_bit(index, chunks & ~BIT(best))
		if (goes_before(sender, index, best, at_gates))
			best = index;
	return best;
}

const struct share *sender_candidate(struct link *link, bool now)
{
	uint32_t roomy = roomy_rails(link), usable = usable_rails(link);
	uint64_t chunks = chunks_for(link, usable, now ? roomy : usable);

	if (!chunks)
		return NULL;
	return link->sender.chunks[next_chunk(link, chunks, roomy, true)].transfer->stake->at_gates;
}

static bool write_chunk(struct link_path *path, uint64_t index)
{
	static const struct transport_place nowhere;
	struct link_sender *sender = &path->link->sender;
	struct link_chunk *chunk = &sender->chunks[index];
	const struct link_transfer *transfer = chunk->transfer;
	struct transport_conn *conn = path->lane.conn;

	if (conn->ops->write(conn, transfer->data + chunk->offset, chunk->bytes,
			     transfer->memory ? transfer->memory->rails[path->rail].local : NULL,
			     chunk->has_places ? &sender->places[index][path->rail] : &nowhere,
			     chunk->tag) < 0)
		return false;
	if (sender->repeats & BIT(index))
		path->bytes_rewritten += chunk->bytes;
	else
		path->bytes_written += chunk->bytes;
	sender->waiting &= ~BIT(index);
	sender->repeats &= ~BIT(index);
	sender->written |= BIT(index);
	chunk->rail = (uint8_t)path->rail;
	chunk->epoch = path->conn_epoch;
	path->outbound.in_flight += chunk->bytes;
	share_charge(transfer->stake->on_link, SHARE_SEND, chunk->bytes);
	chunk->ticket = gate_issue(&sender->seat, transfer->stake->at_gates, chunk->bytes);
	return true;
}

/* The scheduler picks the chunk and only then its path, so shares hold across rails. */
uint32_t sender_write(struct link *link, uint64_t enough_bytes, uint64_t now_ns)
{
	struct link_sender *sender = &link->sender;
	uint32_t rails = usable_rails(link), roomy = roomy_rails(link), used = 0;
	bool held_back = gate_approach(&sender->seat);
	uint64_t total = 0, chunks;

	while ((chunks = chunks_for(link, rails, roomy))) {
		uint64_t index = next_chunk(link, chunks, roomy, held_back);
		uint32_t allowed = rails_for(&sender->chunks[index], rails);
		struct link_path *path = link->is_striped
						 ? stripe_pick(link, &sender->chunks[index],
							       allowed, roomy & allowed, now_ns)
						 : link_first_path(link, roomy);
		bool wrote;

		link->unfinished = path && total >= enough_bytes;
		if (!path || link->unfinished ||
		    !gate_admits(&sender->seat, sender->chunks[index].transfer->stake->at_gates))
			break;
		wrote = write_chunk(path, index);
		if (wrote) {
			used |= rail_bit(path->rail);
			total += sender->chunks[index].bytes;
		}
		if (!wrote || !path_has_room(path))
			roomy &= ~rail_bit(path->rail);
	}
	return used;
}

void sender_cancel(struct link *link, struct link_transfer *transfer)
{
	struct link_sender *sender = &link->sender;

	for_each_bit(index, sender->waiting | sender->written) {
		struct link_chunk *chunk = &sender->chunks[index];

		if (chunk->transfer != transfer)
			continue;
		if (sender->waiting & BIT(index)) {
			decline(sender, index);
			continue;
		}
		sender->revoked |= BIT(index);
		if (chunk->epoch > link->paths[chunk->rail].fenced_epoch)
			link_hold(chunk, &sender->cancelled, rail_bit(chunk->rail));
		else
			link_release(chunk);
	}
}
