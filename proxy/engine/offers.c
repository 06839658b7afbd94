/*
 * The offers that sites exchange in a collective. One that comes before its receive is armed is
 * stored against the communicator's own credits.
 */
#include <stdlib.h>

#include "proxy/engine/state.h"

/* Whatever is owed, a sender whose offers have all been taken has room for the largest. */
#define CREDITS_WORTH_A_FRAME (144 * KIB)
_Static_assert(OFFER_CREDITS >= CREDITS_WORTH_A_FRAME + LINK_MESSAGE_BYTES, "credits");

static uint32_t offer_cost(uint64_t payload_bytes)
{
	return (uint32_t)(sizeof(struct offer_frame) + round_up(payload_bytes, 8));
}

static enum transfer_state send_offer(struct network *network, struct transfer *transfer)
{
	struct hosted *hosted = network->hosted;
	struct peer_site *peer = &hosted->peers[transfer->step->peer];
	bool eager = transfer->on_link.bytes <= MIN(hosted->site.tuning.eager_bytes, 32 * KIB);
	uint32_t payload_bytes = eager ? (uint32_t)transfer->on_link.bytes : 0;
	uint32_t source = eager ? OFFER_IS_EAGER : (uint32_t)(transfer - network->transfers);
	struct offer_frame *offer;

	if (peer->credits < offer_cost(payload_bytes) ||
	    (!eager && !network_can_offer(transfer, source, true)))
		return TRANSFER_ARMED;
	offer = peer_reserve_data(hosted, peer, FRAME_OFFER, sizeof(*offer), payload_bytes);
	if (!offer)
		return TRANSFER_ARMED;
	offer->sequence = hosted->head.sequence;
	offer->signature = network->run->plan->signature;
	offer->stream_bytes = transfer->step->bytes;
	offer->round = transfer->round;
	offer->tag = transfer->step->tag;
	offer->source = source;
	offer->payload_bytes = payload_bytes;
	if (payload_bytes)
		memcpy(offer->payload, transfer->on_link.data, payload_bytes);
	peer_commit(peer, sizeof(*offer) + payload_bytes);
	peer->credits -= offer_cost(payload_bytes);
	return eager ? TRANSFER_DONE : TRANSFER_MOVING;
}

static void fail_mismatch(struct hosted *hosted, const struct peer_site *peer, uint64_t sequence,
			  const struct signature *theirs, const struct signature *ours)
{
	struct site *site = &hosted->site;

	collective_fail_mismatch(site, sequence, ours, site_rank(site, 0), theirs,
				 topology_rank(site->topology, peer_index(hosted, peer), 0));
}

/* Nothing comes for an operation that has ended, unless its sender took it for another one. */
static void reject_late(struct hosted *hosted, const struct peer_site *peer, uint64_t sequence,
			const struct signature *theirs)
{
	const struct signature *ours = &hosted->history[sequence % HISTORY_DEPTH];
	struct site *site = &hosted->site;
	struct fault fault;

	if (hosted->head.sequence - sequence < HISTORY_DEPTH && !signature_equal(ours, theirs)) {
		fail_mismatch(hosted, peer, sequence, theirs, ours);
		return;
	}
	site_describe_collective(site, &fault, FAULT_MISMATCH, theirs->kind, sequence);
	fault_append(&fault, " does not match: rank %u sent data after rank %u had finished",
		     topology_rank(site->topology, peer_index(hosted, peer), 0),
		     site_rank(site, 0));
	site_fail(site, &fault);
}

bool offers_agree(struct hosted *hosted, const struct peer_site *peer, uint64_t sequence,
		  const struct signature *theirs)
{
	const struct plan *plan = hosted->head.run.plan;

	if (sequence < hosted->head.sequence)
		reject_late(hosted, peer, sequence, theirs);
	else if (!signature_equal(theirs, &plan->signature))
		fail_mismatch(hosted, peer, sequence, theirs, &plan->signature);
	else
		return true;
	return false;
}

static bool fits(const struct transfer *transfer, const struct offer_frame *offer)
{
	if (!transfer || transfer->state != TRANSFER_ARMED)
		return false;
	return offer->source == OFFER_IS_EAGER ? offer->payload_bytes == transfer->on_link.bytes
					       : transfer->on_link.bytes != 0;
}

/* False if the offer must be kept for later. */
static bool consume(struct hosted *hosted, struct peer_site *peer, const struct offer_frame *offer)
{
	const struct plan *plan = hosted->head.run.plan;
	const struct step *step;
	struct transfer *transfer;
	int index;

	if (offer->sequence >= hosted->head.sequence + (plan != NULL))
		return false;
	if (!offers_agree(hosted, peer, offer->sequence, &offer->signature))
		return true;
	index = plan->is_packed ? -ENOENT
				: plan_find_receive(plan, peer_index(hosted, peer), offer->tag);
	step = index < 0 ? NULL : &plan->steps[PHASE_NETWORK].items[index];
	if (step && step->bytes != offer->stream_bytes) {
		collective_fail_counts(&hosted->site, offer->sequence, &plan->signature,
				       &(struct count_conflict){ step->from_rank, step->from_rank,
								 step->to_rank, offer->stream_bytes,
								 step->bytes });
		return true;
	}
	if (step && offer->round >= hosted->network.armed)
		return false;
	transfer = network_transfer(&hosted->network, offer->round, (uint32_t)index);
	if (fits(transfer, offer))
		network_accept(transfer, offer->source == OFFER_IS_EAGER ? offer->payload : NULL,
			       offer->source);
	else
		hosted_fail_protocol(hosted, peer, "an offer that no receive fits");
	return true;
}

static void refund(struct hosted *hosted, struct peer_site *peer, const struct offer_frame *offer)
{
	peer->credits_owed += offer_cost(offer->payload_bytes);
	peer->credits_urgent = peer->credits_owed >= CREDITS_WORTH_A_FRAME;
	if (peer->credits_urgent && !list_linked(&peer->in_owing))
		list_append(&hosted->owing, &peer->in_owing);
}

static void store(struct hosted *hosted, struct peer_site *peer, const struct offer_frame *offer,
		  size_t bytes)
{
	if (!peer->stored)
		peer->stored = malloc(OFFER_CREDITS);
	if (!peer->stored) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return;
	}
	if (peer->stored_bytes + offer_cost(offer->payload_bytes) > OFFER_CREDITS) {
		hosted_fail_protocol(hosted, peer, "more offers than it had credit for");
		return;
	}
	memcpy(peer->stored + peer->stored_bytes, offer, bytes);
	peer->stored_bytes += offer_cost(offer->payload_bytes);
	if (!list_linked(&peer->in_storing))
		list_append(&hosted->storing, &peer->in_storing);
}

void offers_take(struct hosted *hosted, struct peer_site *peer, const struct offer_frame *offer,
		 size_t bytes)
{
	if (bytes < sizeof(*offer) || bytes - sizeof(*offer) != offer->payload_bytes) {
		hosted_fail_protocol(hosted, peer, "an offer of the wrong length");
		return;
	}
	terms_take_eager(hosted, peer, offer->payload_bytes);
	if (consume(hosted, peer, offer))
		refund(hosted, peer, offer);
	else
		store(hosted, peer, offer, bytes);
}

static void consume_stored(struct hosted *hosted, struct peer_site *peer)
{
	uint32_t kept = 0;

	for (uint32_t at = 0, cost; at < peer->stored_bytes; at += cost) {
		const struct offer_frame *offer = (const struct offer_frame *)(peer->stored + at);

		cost = offer_cost(offer->payload_bytes);
		if (consume(hosted, peer, offer)) {
			refund(hosted, peer, offer);
			continue;
		}
		if (kept != at)
			memmove(peer->stored + kept, offer, cost);
		kept += cost;
	}
	peer->stored_bytes = kept;
	if (!kept)
		list_remove(&peer->in_storing);
}

void offers_take_stored(struct hosted *hosted)
{
	list_for_each_safe(peer, &hosted->storing, struct peer_site, in_storing)
		consume_stored(hosted, peer);
}

static void collect_offers(struct network *network, bool newly_armed)
{
	if (newly_armed)
		offers_take_stored(network->hosted);
}

const struct network_channel offers_channel = { send_offer, collect_offers };

struct link_transfer *offers_find_source(struct hosted *hosted, uint64_t source)
{
	struct network *network = &hosted->network;

	return network->moving && source < network->capacity
		       ? network_source(&network->transfers[source])
		       : NULL;
}
