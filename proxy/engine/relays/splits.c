/*
 * The receiver's side of a send over several paths. It cuts each round into a piece for each path,
 * and asks the sender itself for any piece that is refused, lost or late.
 *
 * A round is split only once the sender has offered it and the receiver has armed it, so no other
 * end's buffer ever waits for a rank, and the pair needs nothing but its two slots.
 */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

#define MOST_SPLITS 64 /* at once; further rounds come whole */
#define LEAST_PATIENCE_NS (250 * NS_PER_MS)
#define PIPELINES_OF_PATIENCE 4
#define AVOIDED_NS (250 * NS_PER_MS)
#define TICKET_BITS 48

struct split {
	struct list node;
	struct transfer *whole;
	uint64_t source;
	uint32_t missing, under_way; /* pieces, a bit each */
	bool is_abandoned;
	struct part {
		struct hop hop;
		struct split *split;
	} parts[FOREST_MAX_TREES];
};

static struct detours *detours_of(const struct split *split)
{
	return &split->whole->network->hosted->wired->detours;
}

static void end_split(struct split *split)
{
	struct detours *detours = detours_of(split);

	list_remove(&split->node);
	list_append(&detours->spare_splits, &split->node);
	detours->split_count--;
	if (split->is_abandoned)
		split->whole->state = TRANSFER_ARMED;
	else
		network_complete(split->whole);
	network_give_back(split->whole);
}

static void part_ended(struct hop *hop, bool is_whole)
{
	struct part *part = CONTAINER_OF(hop, struct part, hop);
	struct split *split = part->split;
	uint32_t bit = end_bit((uint64_t)(part - split->parts));

	split->under_way &= ~bit;
	if (is_whole)
		split->missing &= ~bit;
	if (is_whole && hop->piece.ends > 2)
		hop->hosted->wired->counts.bytes_detoured += hop->piece.bytes;
	if (split->is_abandoned && !split->under_way)
		end_split(split);
}

static void ask_for(struct hosted *hosted, struct split *split, uint64_t index, uint64_t due_ns)
{
	struct hop *hop = &split->parts[index].hop;

	hop->piece.ticket = (uint64_t)hosted->site.index << TICKET_BITS |
			    (++hosted->wired->detours.tickets & low_bits(TICKET_BITS));
	hop->due_ns = hop->piece.ends > 2 ? due_ns : NEVER;
	if (hop_begin(hosted, hop))
		split->under_way |= end_bit(index);
}

static void cut(struct split *split, const struct forest *forest)
{
	const struct transfer *whole = split->whole;
	uint64_t bytes = whole->on_link.bytes, shares = 0, offset = 0;

	for (uint32_t i = 0; i < forest->count; i++) {
		const struct forest_tree *tree = &forest->trees[i];
		struct piece piece = { .source = split->source, .offset = (uint32_t)offset };

		shares += tree->share;
		offset = MIN(round_up(div_round_up(bytes * shares, FOREST_WHOLE), CACHE_LINE),
			     bytes);
		piece.bytes = (uint32_t)offset - piece.offset;
		for (uint32_t end = whole->network->hosted->site.index; end != NO_PARENT;
		     end = tree->parent[end])
			piece.path[piece.ends++] = (uint8_t)end;
		split->parts[i] = (struct part){
			.hop = { .piece = piece,
				 .data = whole->on_link.data + piece.offset,
				 .stage = HOP_IDLE,
				 .ended = part_ended },
			.split = split,
		};
		split->missing |= piece.bytes ? end_bit(i) : 0;
	}
}

static uint32_t unusable_ends(const struct transfer *whole)
{
	const struct hosted *hosted = whole->network->hosted;
	const struct wired *wired = hosted->wired;
	uint32_t ends = wired->ruling.unavailable | wired->gone;

	for (uint32_t end = 0; end < hosted->ends; end++) {
		const struct peer_site *peer = &hosted->peers[end];

		if (peer->lost || end_has_departed(hosted, end) ||
		    wired->detours.shunned[end].until_ns > hosted->engine->now_ns ||
		    (whole->gpu != ON_HOST && wired->neighbours & end_bit(end) &&
		     !peer->place.is_all_rdma))
			ends |= end_bit(end);
	}
	return ends & ~end_bit(hosted->site.index) & ~end_bit(whole->step->peer);
}

/* NULL if the round is to come whole. */
static const struct forest *paths_for(const struct transfer *whole)
{
	struct hosted *hosted = whole->network->hosted;
	const struct known_forest *known;

	if (!operation_is_packed(&hosted->site.tuning, &whole->network->run->plan->signature) ||
	    whole->on_link.bytes <= tuning_longest_short_piece(&hosted->site.tuning) ||
	    hosted->wired->detours.split_count == MOST_SPLITS ||
	    hosted->peers[whole->step->peer].lost)
		return NULL;
	known = forests_find(hosted, &(struct flow){ .kind = FLOW_SEND,
						     .root = whole->step->peer,
						     .target = hosted->site.index,
						     .unavailable = unusable_ends(whole) });
	return known && known->is_worthwhile ? &known->forest : NULL;
}

bool wired_split(struct transfer *whole, uint64_t source)
{
	struct hosted *hosted = whole->network->hosted;
	struct detours *detours = &hosted->wired->detours;
	struct split *split = list_first(&detours->spare_splits, struct split, node);
	const struct plan *plan = whole->network->run->plan;
	const struct forest *forest = paths_for(whole);
	uint64_t due_ns;

	if (!forest || (!split && !(split = calloc(1, sizeof(*split)))))
		return false;
	list_remove(&split->node);
	list_append(&detours->spare_splits, &split->node);
	/* It stays armed, and is looked at again. */
	if (!network_can_move(whole))
		return true;
	list_remove(&split->node);
	list_append(&detours->splits, &split->node);
	detours->split_count++;
	split->whole = whole;
	split->source = source;
	split->missing = split->under_way = 0;
	split->is_abandoned = false;
	whole->state = TRANSFER_SPLIT;
	network_borrow(whole);
	terms_pay_cap(hosted, &hosted->peers[whole->step->peer], SHARE_RECEIVE,
		      whole->on_link.bytes);
	cut(split, forest);
	due_ns = hosted->engine->now_ns + LEAST_PATIENCE_NS +
		 PIPELINES_OF_PATIENCE * forest_time_ns(forest, plan->depth * plan->window);
	for_each_bit(index, split->missing)
		ask_for(hosted, split, index, due_ns);
	return true;
}

static bool advance(struct hosted *hosted, struct split *split)
{
	uint32_t sender = split->whole->step->peer, failed = split->missing & ~split->under_way;

	for_each_bit(index, failed) {
		struct piece *piece = &split->parts[index].hop.piece;

		piece->path[1] = (uint8_t)sender;
		piece->ends = 2;
		ask_for(hosted, split, index, NEVER);
	}
	if (split->missing || !wired_say(hosted, sender, FRAME_ROUND_TAKEN, split->source))
		return failed;
	end_split(split);
	return true;
}

bool splits_progress(struct hosted *hosted)
{
	bool moved = false;

	list_for_each_safe(split, &hosted->wired->detours.splits, struct split, node)
		moved |= !split->is_abandoned && advance(hosted, split);
	return moved;
}

static void abandon_parts(struct split *split)
{
	for_each_bit(index, split->under_way)
		hop_abandon(&split->parts[index].hop);
}

void splits_abandon(struct hosted *hosted, bool all)
{
	list_for_each_safe(split, &hosted->wired->detours.splits, struct split, node) {
		if (split->is_abandoned || (!all && !hosted->peers[split->whole->step->peer].lost))
			continue;
		abandon_parts(split);
		split->is_abandoned = true;
		if (!split->under_way)
			end_split(split);
	}
}

void splits_ask_again(struct hosted *hosted, uint32_t sender)
{
	list_for_each(split, &hosted->wired->detours.splits, struct split, node)
		if (!split->is_abandoned && split->whole->step->peer == sender)
			abandon_parts(split);
}

void splits_shun(struct hosted *hosted, uint32_t end)
{
	struct backoff *shunned = &hosted->wired->detours.shunned[end];

	if (shunned->until_ns <= hosted->engine->now_ns)
		backoff_strike(shunned, hosted->engine->now_ns);
}

void splits_avoid(struct hosted *hosted, uint32_t end)
{
	struct backoff *shunned = &hosted->wired->detours.shunned[end];

	shunned->until_ns = MAX(shunned->until_ns, hosted->engine->now_ns + AVOIDED_NS);
}

uint32_t splits_relays(const struct hosted *hosted)
{
	uint32_t ends = 0;

	list_for_each(hop, &hosted->wired->detours.hops, struct hop, in_hops)
		for (uint32_t at = 1; at + 1 < hop->piece.ends; at++)
			ends |= end_bit(hop->piece.path[at]);
	return ends & ~end_bit(hosted->site.index);
}

void splits_free(struct detours *detours)
{
	list_for_each_safe(split, &detours->splits, struct split, node)
		free(split);
	list_for_each_safe(split, &detours->spare_splits, struct split, node)
		free(split);
}
