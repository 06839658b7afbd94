/* What a site owes before gossip may carry its ranks' departures, and before it may go itself. */
#include "base/clock.h"
#include "proxy/engine/state.h"

void farewell_announce(struct hosted *hosted, uint32_t member)
{
	struct gossip *gossip = &hosted->gossip;

	for (uint32_t site = 0; site < hosted->ends; site++) {
		struct peer_site *peer = &hosted->peers[site];

		if (site == hosted->site.index ||
		    (!peer->envelopes_sent && !peer->rma.orders_taken))
			continue;
		peer->gossip.unconfirmed |= BIT(member);
		departures_tell(hosted, site, member);
	}
	if (!gossip->withheld)
		gossip->withheld_ns = hosted->engine->now_ns;
	gossip->withheld |= BIT(member);
	gossip_stir(hosted);
}

void farewell_take_confirmation(struct hosted *hosted, uint32_t from, uint32_t member)
{
	if (member >= hosted->site.member_count)
		return;
	hosted->peers[from].gossip.unconfirmed &= ~BIT(member);
	gossip_stir(hosted);
}

/* Gossip has no counts, so it must not reach a site ahead of the notice that has them. */
void farewell_release_withheld(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;
	uint64_t unconfirmed = 0, due_ns = gossip->withheld_ns + GOSSIP_PATIENCE_NS;
	uint32_t self = hosted->site.index;

	for (uint32_t site = 0; gossip->withheld && site < hosted->ends; site++)
		if (gossip_is_inhabited(hosted, site))
			unconfirmed |= hosted->peers[site].gossip.unconfirmed;
	for_each_bit(member, gossip->withheld & ~unconfirmed)
		gossip_note(hosted, self, BIT(member),
			    hosted->peers[self].gossip.dead & BIT(member), true);
	gossip->withheld &= unconfirmed;
	if (!gossip->withheld)
		return;
	if (hosted->engine->now_ns < due_ns) {
		gossip_wake_at(hosted, due_ns);
		return;
	}
	for_each_bit(member, gossip->withheld)
		for (uint32_t site = 0; site < hosted->ends; site++)
			departures_tell(hosted, site, (uint32_t)member);
	gossip->withheld = 0;
}

/* Asks the nearest `width` sites with ranks. True if there are no others. */
static bool ask_side(struct hosted *hosted, uint32_t side, uint64_t width)
{
	for (uint32_t distance = 1; distance < hosted->ends; distance++) {
		uint32_t site = gossip_site_at(hosted, side, distance);
		struct gossip_peer *peer = &hosted->peers[site].gossip;

		if (!gossip_is_inhabited(hosted, site))
			continue;
		if (!width--)
			return false;
		if (!(peer->asked & BIT(side)))
			gossip_tell_everything(hosted, site, BIT(side));
		peer->asked |= BIT(side);
	}
	return true;
}

/*
 * Only a site that still has ranks takes over, so what is known of a gap in the ring ends up at
 * both of its edges. One that is asked may have gone or be silent: each wait asks four times as
 * many, until all have been told directly.
 */
bool farewell_hand_on(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;
	uint64_t now_ns = hosted->engine->now_ns, waits;

	if (!gossip->farewell_ns)
		gossip->farewell_ns = now_ns;
	waits = (now_ns - MIN(gossip->farewell_ns, now_ns)) / GOSSIP_PATIENCE_NS;
	for (uint32_t side = 0; side < RING_SIDES; side++)
		if (!(gossip->relieved & BIT(side)) &&
		    ask_side(hosted, side, BIT(2 * MIN(waits, 16))))
			return true;
	if (gossip->relieved == low_bits(RING_SIDES))
		return true;
	gossip_wake_at(hosted, gossip->farewell_ns + (waits + 1) * GOSSIP_PATIENCE_NS);
	return false;
}
