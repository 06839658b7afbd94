/* The forests of a site's wiring, packed on first use. Every end comes to the same ones. */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

#define LONGEST_NS (60 * NS_PER_S)

uint32_t wiring_neighbours(const struct wiring *wiring, uint32_t end)
{
	uint32_t neighbours = 0;

	for (uint32_t other = 0; other < wiring->ends; other++)
		neighbours |= other != end && wiring_rate(wiring, end, other) ? end_bit(other) : 0;
	return neighbours;
}

uint64_t forest_time_ns(const struct forest *forest, uint64_t bytes)
{
	return forest->bits_per_s ? MIN(bytes * 8 * NS_PER_S / forest->bits_per_s, LONGEST_NS) : 0;
}

static void pack(const struct wiring *wiring, const struct flow *flow, struct known_forest *known)
{
	bool is_joined = forest_pack(wiring, flow, &known->forest) == 0;

	known->flow = *flow;
	known->is_worthwhile = is_joined && forest_is_worthwhile(wiring, flow, &known->forest);
	/* Members that no links join any more use the connections that small operations do. */
	if (!is_joined)
		forest_chain(flow, wiring->members, &known->forest);
}

static bool serves(const struct known_forest *known, const struct flow *flow)
{
	return !memcmp(&known->flow, flow, sizeof(*flow));
}

const struct known_forest *forests_find(struct hosted *hosted, const struct flow *flow)
{
	struct known_forest **forests = hosted->wired->forests, *found;
	size_t at = 0;

	while (at < FORESTS_KEPT - 1 && forests[at] && !serves(forests[at], flow))
		at++;
	found = forests[at] ? forests[at] : malloc(sizeof(*found));
	if (!found) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return NULL;
	}
	if (!forests[at] || !serves(found, flow))
		pack(&hosted->wired->wiring, flow, found);
	for (; at; at--)
		forests[at] = forests[at - 1];
	forests[0] = found;
	return found;
}
