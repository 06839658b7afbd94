/*
 * Moves one piece of a send along its path. The request travels from the receiver to the sender,
 * and the data comes back, fetched by each end from the one before it. Any end may give a piece up
 * at any time: the sender keeps the round until the receiver has all of it.
 */
#include "proxy/engine/relays/parts.h"

static bool is_receiver(const struct hop *hop)
{
	return !hop->piece.at;
}

static bool is_sender(const struct hop *hop)
{
	return hop->piece.at + 1 == hop->piece.ends;
}

/* The neighbour that the data comes from, and the one that it goes to; or NO_SITE. */
static uint32_t upstream(const struct hop *hop)
{
	return is_sender(hop) ? NO_SITE : hop->piece.path[hop->piece.at + 1];
}

static uint32_t downstream(const struct hop *hop)
{
	return is_receiver(hop) ? NO_SITE : hop->piece.path[hop->piece.at - 1];
}

static void stir(struct hop *hop, enum hop_stage stage)
{
	hop->stage = stage;
	if (!list_linked(&hop->in_stirred))
		list_append(&hop->hosted->wired->detours.stirred, &hop->in_stirred);
	hosted_heat(hop->hosted);
}

bool hop_begin(struct hosted *hosted, struct hop *hop)
{
	struct detours *detours = &hosted->wired->detours;

	if (map_put(&detours->by_ticket, hop->piece.ticket, hop) < 0) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return false;
	}
	hop->hosted = hosted;
	hop->refuser = hosted->site.index;
	hosted->site.holds++;
	list_append(&detours->hops, &hop->in_hops);
	detours->next_due_ns = MIN(detours->next_due_ns, hop->due_ns);
	stir(hop, is_sender(hop) ? HOP_OFFERING : HOP_ASKING);
	return true;
}

static void end(struct hop *hop, bool is_whole)
{
	struct hosted *hosted = hop->hosted;

	map_remove(&hosted->wired->detours.by_ticket, hop->piece.ticket);
	list_remove(&hop->in_hops);
	list_remove(&hop->in_stirred);
	hop->stage = HOP_IDLE;
	hop->ended(hop, is_whole);
	site_release(&hosted->site);
	hosted_heat(hosted);
}

/* The ends count a message's rounds whole. */
static bool is_passing_through(const struct hop *hop)
{
	return !is_sender(hop) && !is_receiver(hop);
}

static void link_done(struct link_transfer *on_link, int result)
{
	struct hop *hop = CONTAINER_OF(on_link, struct hop, on_link);
	bool has_fetched = hop->stage == HOP_FETCHING;

	if (result == 0 && is_passing_through(hop))
		terms_count_relayed(hop->hosted, has_fetched ? SHARE_RECEIVE : SHARE_SEND,
				    on_link->bytes);
	if (result == 0 && has_fetched && !is_receiver(hop))
		stir(hop, HOP_OFFERING);
	else
		end(hop, result == 0);
}

/* If a link is too full to take the word, the neighbour's patience runs out instead. */
void hop_abandon(struct hop *hop)
{
	struct hosted *hosted = hop->hosted;
	enum hop_stage stage = hop->stage;
	uint32_t from = upstream(hop), to = downstream(hop);

	if (stage == HOP_ENDING || stage == HOP_IDLE)
		return;
	if (stage > HOP_ASKING && stage <= HOP_FETCHING)
		wired_say(hosted, from, FRAME_PIECE_DROPPED, hop->piece.ticket);
	if (to != NO_SITE)
		wired_say(hosted, to, FRAME_PIECE_REFUSED,
			  refusal(hop->piece.ticket, hop->refuser));
	hop->stage = HOP_ENDING;
	if (stage == HOP_FETCHING || stage == HOP_OFFERED)
		link_cancel(hosted->peers[stage == HOP_FETCHING ? from : to].link->link,
			    &hop->on_link);
	else
		end(hop, false);
}

/* Whether the link to that end can move the piece now. If not, the site is heated later. */
static bool prepare(struct hop *hop, struct peer_site *peer, enum share_resource direction)
{
	struct hosted *hosted = hop->hosted;

	hop->on_link = (struct link_transfer){ .data = hop->data,
					       .bytes = hop->piece.bytes,
					       .stake = &peer->stake,
					       .done = link_done };
	return peer_link(hosted, peer) &&
	       (!peer->place.needs_pins || pins_cover(hosted, &hop->on_link)) &&
	       (!is_passing_through(hop) ||
		terms_cap_allows(hosted, peer, direction, hop->piece.bytes));
}

static bool ask(struct hop *hop)
{
	struct piece_frame *frame =
		wired_reserve(hop->hosted, upstream(hop), FRAME_PIECE_WANTED, sizeof(*frame));

	if (!frame)
		return false;
	frame->piece = hop->piece;
	frame->piece.at++;
	peer_commit(&hop->hosted->peers[upstream(hop)], sizeof(*frame));
	hop->stage = HOP_ASKED;
	return true;
}

static bool fetch(struct hop *hop)
{
	struct hosted *hosted = hop->hosted;
	struct peer_site *peer = &hosted->peers[upstream(hop)];
	struct link_source_id source = { { peer_key(hosted, upstream(hop)),
					   SOURCE_IS_PIECE | hop->piece.ticket } };

	if (!prepare(hop, peer, SHARE_RECEIVE))
		return false;
	if (is_passing_through(hop))
		terms_pay_cap(hosted, peer, SHARE_RECEIVE, hop->piece.bytes);
	hop->stage = HOP_FETCHING;
	link_receive(peer->link->link, &hop->on_link, &source);
	return true;
}

static bool offer(struct hop *hop)
{
	struct hosted *hosted = hop->hosted;
	struct peer_site *peer = &hosted->peers[downstream(hop)];

	if (!prepare(hop, peer, SHARE_SEND) ||
	    !wired_say(hosted, downstream(hop), FRAME_PIECE_READY, hop->piece.ticket))
		return false;
	if (is_passing_through(hop))
		terms_pay_cap(hosted, peer, SHARE_SEND, hop->piece.bytes);
	hop->stage = HOP_OFFERED;
	return true;
}

static bool advance(struct hop *hop)
{
	switch (hop->stage) {
	case HOP_ASKING:
		return ask(hop);
	case HOP_READY:
		return fetch(hop);
	case HOP_OFFERING:
		return offer(hop);
	default:
		return true;
	}
}

static void expire(struct hosted *hosted)
{
	struct detours *detours = &hosted->wired->detours;

	detours->next_due_ns = NEVER;
	list_for_each_safe(hop, &detours->hops, struct hop, in_hops) {
		if (hop->due_ns > hosted->engine->now_ns) {
			detours->next_due_ns = MIN(detours->next_due_ns, hop->due_ns);
			continue;
		}
		for (uint32_t at = 1; is_receiver(hop) && at + 1 < hop->piece.ends; at++)
			splits_shun(hosted, hop->piece.path[at]);
		hop->due_ns = NEVER;
		hop_abandon(hop);
	}
}

bool hops_progress(struct hosted *hosted)
{
	struct detours *detours = &hosted->wired->detours;
	bool moved = false;

	if (list_empty(&detours->hops))
		return false;
	if (detours->next_due_ns <= hosted->engine->now_ns)
		expire(hosted);
	wired_wake_by(hosted, detours->next_due_ns);
	list_for_each_safe(hop, &detours->stirred, struct hop, in_stirred) {
		if (!advance(hop))
			continue;
		list_remove(&hop->in_stirred);
		moved = true;
	}
	return moved;
}

void hops_abandon_through(struct hosted *hosted, uint32_t ends)
{
	list_for_each_safe(hop, &hosted->wired->detours.hops, struct hop, in_hops) {
		uint32_t path = 0;

		for (uint32_t at = 0; at < hop->piece.ends; at++)
			path |= end_bit(hop->piece.path[at]);
		if (path & ends)
			hop_abandon(hop);
	}
}

static void take_refusal(struct hop *hop, uint64_t refuser)
{
	if (refuser < hop->hosted->ends)
		hop->refuser = (uint32_t)refuser;
	if (is_receiver(hop))
		splits_avoid(hop->hosted, hop->refuser);
	hop_abandon(hop);
}

/* Word of a piece that has ended here has crossed this end's own. */
void hops_take_word(struct hosted *hosted, uint32_t from, uint32_t kind, uint64_t word)
{
	struct hop *hop =
		map_get(&hosted->wired->detours.by_ticket, word & low_bits(REFUSER_SHIFT));

	if (!hop || from != (kind == FRAME_PIECE_DROPPED ? downstream(hop) : upstream(hop)))
		return;
	if (kind == FRAME_PIECE_DROPPED)
		hop_abandon(hop);
	else if (kind == FRAME_PIECE_READY && hop->stage == HOP_ASKED)
		stir(hop, HOP_READY);
	else if (kind == FRAME_PIECE_REFUSED && hop->stage <= HOP_FETCHING)
		take_refusal(hop, word >> REFUSER_SHIFT);
}

struct link_transfer *hops_find_source(struct hosted *hosted, const struct engine_link *link,
				       uint64_t ticket)
{
	struct hop *hop = map_get(&hosted->wired->detours.by_ticket, ticket);

	return hop && hop->stage == HOP_OFFERED && hosted->peers[downstream(hop)].link == link
		       ? &hop->on_link
		       : NULL;
}
