/*
 * A node's own jobs go first, and what is relayed gets what they leave. When that is next to
 * nothing, the members are better off without this end, and are told so.
 */
#include "proxy/engine/relays/parts.h"

#define RELAY_SPELL_NS (250 * NS_PER_MS)
#define PIECE_SPELL_NS (100 * NS_PER_MS)
#define STALE_NS NS_PER_S /* so long a spell says little about its end */

/* Bytes over one spell. */
struct weighing {
	uint64_t own;		/* that the node's own jobs moved */
	uint64_t thinnest, all; /* that its links in the wiring carry, one way */
};

/* Ends the spell and begins the next. */
static struct weighing weigh(const struct hosted *hosted, struct load *load)
{
	const struct engine *engine = hosted->engine;
	const struct wired *wired = hosted->wired;
	uint64_t spell_ns = engine->now_ns - load->since_ns;
	struct weighing weighing = { .own = engine->own_bytes - load->own_bytes,
				     .thinnest = UINT64_MAX };

	if (!load->since_ns || spell_ns > STALE_NS)
		weighing.own = spell_ns = 0;
	for_each_bit(end, wired->neighbours) {
		uint64_t bytes = wiring_rate(&wired->wiring, hosted->site.index, (uint32_t)end) /
				 8000 * (spell_ns / NS_PER_MS);

		weighing.thinnest = MIN(weighing.thinnest, bytes);
		weighing.all += bytes;
	}
	*load = (struct load){ engine->now_ns, engine->own_bytes };
	return weighing;
}

static bool fills_half_a_link(struct weighing weighing)
{
	return weighing.own > weighing.thinnest / 2;
}

bool load_is_heavy(struct hosted *hosted)
{
	struct detours *detours = &hosted->wired->detours;

	if (hosted->engine->now_ns >= detours->load.since_ns + PIECE_SPELL_NS)
		detours->is_busy = fills_half_a_link(weigh(hosted, &detours->load));
	return detours->is_busy || hosted_is_throttled(hosted);
}

/* Whether a link, and not a late rank, is what some slice waits for. */
static bool waits_for_a_link(struct network *network)
{
	for (uint32_t round = network->finished; round < network->armed; round++) {
		const struct transfer *slice;

		for (uint32_t i = 0; (slice = network_transfer(network, round, i)); i++)
			if (slice->state == TRANSFER_MOVING &&
			    (slice->step->kind == STEP_RECV || slice->on_link.granted))
				return true;
	}
	return false;
}

/* Only a spell in which there was always something to move counts. */
void load_watch_relay(struct hosted *hosted)
{
	struct relay *relay = hosted->wired->relay;
	uint64_t relayed =
		hosted->served[SHARE_SEND] + hosted->served[SHARE_RECEIVE] - relay->relayed_bytes;
	struct weighing weighing;

	if (!hosted->network.moving)
		relay->load.since_ns = 0;
	if (!hosted->network.moving ||
	    hosted->engine->now_ns < relay->load.since_ns + RELAY_SPELL_NS)
		return;
	weighing = weigh(hosted, &relay->load);
	relay->relayed_bytes += relayed;
	if (fills_half_a_link(weighing) && relayed < weighing.own / 2 &&
	    relayed < weighing.all / 8 && waits_for_a_link(&hosted->network))
		for_each_bit(member, all_members(hosted->wired))
			hosted_notify(hosted, (uint32_t)member,
				      &(struct notice){ .kind = NOTICE_BUSY });
}
