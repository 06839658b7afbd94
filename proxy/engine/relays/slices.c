/*
 * The network phase of a packed collective, at a member or a relay: its forest, and its offers.
 *
 * They need no credits. Slices are always fetched, so nobody finishes a round alone, and a peer has
 * at most one pipeline of offers outstanding. Those of an earlier generation are dropped.
 */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

#define PIPELINES_KEPT 4
#define INDEX_BITS 28
#define LEAST_PATIENCE_NS NS_PER_S
#define PIPELINES_OF_PATIENCE 2

/* A grant that was made for another collective or generation finds no source. */
static uint64_t source_stamp(const struct hosted *hosted)
{
	return SOURCE_IS_SLICE | (uint64_t)(uint16_t)hosted->wired->ruling.generation << 44 |
	       (uint64_t)(uint16_t)hosted->head.sequence << INDEX_BITS;
}

struct transfer *slices_find_source(struct hosted *hosted, uint64_t source)
{
	struct network *network = &hosted->network;
	uint64_t index = source ^ source_stamp(hosted);

	return network->moving && index < network->capacity ? &network->transfers[index] : NULL;
}

static bool is_fetched(const struct transfer *transfer)
{
	const struct plan *plan = transfer->network->run->plan;
	uint64_t bytes = transfer->on_link.bytes;

	return bytes &&
	       plan_piece_is_bulk(plan, plan->operands.items[transfer->step->operands].data, bytes,
				  0);
}

/* A relay may have come back without RDMA since the collective chose its route. */
static bool is_in_reach(const struct transfer *transfer)
{
	struct hosted *hosted = transfer->network->hosted;
	const struct peer_site *peer = &hosted->peers[transfer->step->peer];

	if (transfer->gpu == ON_HOST || peer->place.is_all_rdma)
		return true;
	wired_distrust(hosted, transfer->step->peer,
		       &(struct fault){ -EOPNOTSUPP, "its link cannot reach device memory" });
	return false;
}

static enum transfer_state send_offer(struct network *network, struct transfer *transfer)
{
	struct hosted *hosted = network->hosted;
	const struct wired *wired = hosted->wired;
	uint32_t to = transfer->step->peer;
	bool fetched = is_fetched(transfer);
	struct slice_frame *offer;

	if (hosted->peers[to].lost || !is_in_reach(transfer) ||
	    (fetched && !network_can_move(transfer)))
		return TRANSFER_ARMED;
	offer = wired_reserve(hosted, to, FRAME_SLICE, sizeof(*offer));
	if (!offer)
		return TRANSFER_ARMED;
	*offer = (struct slice_frame){
		.frame = offer->frame,
		.sequence = hosted->head.sequence,
		.signature = network->run->plan->signature,
		.generation = wired->ruling.generation,
		.unavailable = wired->ruling.unavailable,
		.first_round = wired->slices.first_round,
		.round = transfer->round,
		.tag = transfer->step->tag,
		.bytes = (uint32_t)transfer->on_link.bytes,
	};
	if (fetched)
		offer->data = source_stamp(hosted) | (uint64_t)(transfer - network->transfers);
	else if (offer->bytes)
		memcpy(&offer->data, transfer->on_link.data,
		       MIN(offer->bytes, sizeof(offer->data)));
	peer_commit(&hosted->peers[to], sizeof(*offer));
	return fetched ? TRANSFER_MOVING : TRANSFER_DONE;
}

/* Where a relay is between ranks that disagree, nothing moves, and an inquiry names them. */
static bool is_for_head(struct hosted *hosted, const struct slice_frame *offer)
{
	if (!hosted_is_relay(hosted) && !end_is_relay(hosted, offer->frame.from))
		return offers_agree(hosted, &hosted->peers[offer->frame.from], offer->sequence,
				    &offer->signature);
	return offer->sequence == hosted->head.sequence &&
	       signature_equal(&offer->signature, &hosted->head.run.plan->signature);
}

static bool fits(const struct transfer *transfer, const struct slice_frame *offer)
{
	return transfer && transfer->state == TRANSFER_ARMED &&
	       transfer->on_link.bytes == offer->bytes &&
	       (is_fetched(transfer) || offer->bytes <= sizeof(offer->data));
}

/* False if the offer must be kept for later. */
static bool consume(struct hosted *hosted, const struct slice_frame *offer)
{
	const struct wired *wired = hosted->wired;
	const struct plan *plan = hosted->head.run.plan;
	struct transfer *transfer = NULL;
	int index;

	if (offer->generation < wired->ruling.generation)
		return true;
	if (offer->generation > wired->ruling.generation || wired->slices.is_switching ||
	    offer->sequence >= hosted->head.sequence + (plan != NULL))
		return false;
	if (!is_for_head(hosted, offer) || !plan)
		return true;
	index = plan->is_packed ? plan_find_receive(plan, offer->frame.from, offer->tag) : -ENOENT;
	if (index >= 0 && offer->round >= hosted->network.armed && offer->round < plan->rounds)
		return false;
	if (index >= 0)
		transfer = network_transfer(&hosted->network, offer->round, (uint32_t)index);
	if (!fits(transfer, offer))
		hosted_fail_protocol(hosted, &hosted->peers[offer->frame.from],
				     "an offer that no receive fits");
	else if (is_in_reach(transfer))
		network_accept(transfer, is_fetched(transfer) ? NULL : &offer->data, offer->data);
	return true;
}

static void consume_early(struct hosted *hosted)
{
	struct slices *slices = &hosted->wired->slices;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < slices->early_count; i++)
		if (!consume(hosted, &slices->early[i]))
			slices->early[kept++] = slices->early[i];
	slices->early_count = kept;
}

static bool make_room(struct slices *slices)
{
	uint32_t larger = MAX(2 * slices->early_capacity, 64);
	struct slice_frame *early;

	if (slices->early_count < slices->early_capacity)
		return true;
	early = reallocarray(slices->early, larger, sizeof(*early));
	if (!early)
		return false;
	slices->early = early;
	slices->early_capacity = larger;
	return true;
}

/* A peer may be a generation or two ahead. An end is blamed only if it has more than its share. */
static bool floods(const struct hosted *hosted, uint32_t end)
{
	const struct slices *slices = &hosted->wired->slices;
	uint64_t most = (uint64_t)PIPELINES_KEPT * hosted->site.tuning.packed.depth *
			FOREST_MAX_TREES * (2 * hosted->site.topology->ranks + hosted->ends);
	uint64_t count = 0;

	if (slices->early_count < most)
		return false;
	for (uint32_t i = 0; i < slices->early_count; i++)
		count += slices->early[i].frame.from == end;
	return count >= most / hosted->ends;
}

void slices_take_offer(struct hosted *hosted, const struct slice_frame *offer)
{
	struct wired *wired = hosted->wired;
	struct slices *slices = &wired->slices;
	struct peer_site *peer = &hosted->peers[offer->frame.from];

	if (wired->relay && !relay_follow(hosted, offer))
		hosted_fail_protocol(hosted, peer, "an offer for an impossible collective");
	else if (consume(hosted, offer))
		return;
	else if (floods(hosted, offer->frame.from))
		hosted_fail_protocol(hosted, peer, "more offers than a pipeline has");
	else if (!make_room(slices))
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
	else
		slices->early[slices->early_count++] = *offer;
}

static void collect_offers(struct network *network, bool newly_armed)
{
	if (newly_armed)
		consume_early(network->hosted);
}

static const struct network_channel channel = { send_offer, collect_offers };

static bool take_forest(struct hosted *hosted, struct plan *plan)
{
	struct wired *wired = hosted->wired;
	struct flow flow = packed_flow(hosted->site.topology, &plan->signature);
	const struct known_forest *known;
	uint64_t key;
	int r = 0;

	flow.unavailable = wired->ruling.unavailable & all_relays(wired);
	key = BIT(WIRING_MAX_ENDS) | flow.unavailable;
	known = forests_find(hosted, &flow);
	if (!known)
		return false;
	if (plan->forest_key != key)
		r = plan_take_forest(plan, hosted->site.topology, hosted->site.index,
				     &known->forest, key);
	if (r < 0)
		site_fail_as(&hosted->site, r, "cannot plan a %s over its trees: %s",
			     operation_name(plan->signature.kind), strerrordesc_np(-r));
	wired->slices.relays = known->forest.relays;
	wired->slices.patience_ns =
		LEAST_PATIENCE_NS +
		PIPELINES_OF_PATIENCE * forest_time_ns(&known->forest, plan->depth * plan->window);
	return r >= 0;
}

uint32_t wired_possible_peers(const struct hosted *hosted)
{
	uint32_t ends = hosted->wired->neighbours | all_members(hosted->wired);

	for_each_bit(end, ends)
		if (end == hosted->site.index || hosted->peers[end].lost)
			ends &= ~end_bit(end);
	return ends;
}

static bool begin_network(struct hosted *hosted, uint32_t committed)
{
	struct wired *wired = hosted->wired;
	struct network *network = &hosted->network;
	struct plan *plan = wired->relay ? &wired->relay->plan : &hosted->head.current->plan;

	if (!take_forest(hosted, plan) ||
	    !network_begin(network, hosted, &channel, &hosted->head_on_device, UINT32_MAX))
		return false;
	network->armed = network->finished = wired->slices.first_round;
	network->committed = committed;
	network->relayed = wired->relay ? &wired->counts.relayed : NULL;
	return true;
}

bool wired_begin_collective(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;

	/* After a handover it is opened a second time. */
	if (!hosted->head.may_be_over) {
		wired->slices.first_round = 0;
		wired->counts.packed_collectives++;
	}
	return begin_network(hosted, all_relays(wired) ? 0 : NEEDS_NO_COMMITS);
}

void slices_switch(struct hosted *hosted, uint32_t first_round, bool cancels)
{
	hosted->wired->slices.first_round = first_round;
	hosted->wired->slices.is_switching = true;
	hosted->network.is_halted = true;
	if (cancels)
		network_cancel(&hosted->network, true);
}

/* No write of the old generation can land any more when the new one begins. */
bool slices_resume(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;

	if (!wired->slices.is_switching || hosted->network.moving || hosted->head_on_device.busy)
		return false;
	if (wired->relay ? !relay_plan(hosted) || !begin_network(hosted, NEEDS_NO_COMMITS)
			 : !begin_network(hosted, hosted->network.committed))
		return false;
	wired->slices.is_switching = false;
	return true;
}
