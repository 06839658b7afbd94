/* Makes a forest of pins or of the trees that the search finds: whole shares, roots and rates. */
#include "plan/packing/forest.h"

#include <errno.h>
#include <string.h>

#include "plan/packing/search.h"
#include "plan/packing/tree.h"

/* The gains, in percent, that make up for more hops and for depending on others. */
#define PACKING_GAIN 10
#define RELAYING_GAIN 3

static bool beats(uint64_t bits_per_s, uint64_t other, uint32_t percent)
{
	return bits_per_s * 100 >= other * (100 + percent);
}

/* Of the members from which the tree is shallowest, the one that is root for the least so far. */
static void centre(struct forest_tree *tree, uint64_t members, const uint32_t *rooted)
{
	uint64_t best = 0, least = UINT64_MAX;

	for_each_bit(member, members) {
		uint64_t cost;

		tree_reroot(tree, (uint32_t)member);
		cost = (uint64_t)forest_tree_depth(tree) << 32 | rooted[member];
		if (cost < least) {
			least = cost;
			best = member;
		}
	}
	tree_reroot(tree, (uint32_t)best);
}

static void spread_roots(const struct demand *demand, struct forest *forest)
{
	uint32_t rooted[WIRING_MAX_ENDS] = { 0 };

	for (uint32_t i = 0; i < forest->count; i++) {
		centre(&forest->trees[i], demand->roots, rooted);
		rooted[forest->trees[i].root] += forest->trees[i].share;
	}
}

/* Returns whether the pin serves the demand. */
static bool fit_pin(const struct wiring *wiring, const struct demand *demand,
		    const struct wiring_pin *pin, struct forest_tree *tree)
{
	static const uint32_t none_rooted[WIRING_MAX_ENDS];

	*tree = tree_seed(pin->root);
	memcpy(tree->parent, pin->parent, wiring->ends);
	if (demand->needed & ~tree_ends(tree))
		return false;
	if (!(demand->roots & BIT(tree->root))) {
		tree_reroot(tree, (uint32_t)__builtin_ctzll(demand->roots));
		tree_prune(tree, demand->needed);
		centre(tree, demand->roots, none_rooted);
	}
	tree_prune(tree, demand->needed);
	return !(tree_ends(tree) & ~demand->usable);
}

/* Pins that come to the same tree become one. Returns whether any serves. */
static bool pack_pins(const struct wiring *wiring, const struct demand *demand,
		      struct packing *packing)
{
	_Static_assert(WIRING_MAX_PINS <= FOREST_MAX_TREES, "every pin may become a tree");

	packing->count = 0;
	for (uint32_t i = 0; i < wiring->pin_count; i++) {
		struct forest_tree tree;
		uint32_t at = 0;

		if (!fit_pin(wiring, demand, &wiring->pins[i], &tree))
			continue;
		while (at < packing->count && memcmp(&packing->trees[at], &tree, sizeof(tree)) != 0)
			at++;
		if (at == packing->count) {
			packing->trees[packing->count++] = tree;
			packing->rates[at] = 0;
		}
		packing->rates[at] += wiring->pins[i].share;
	}
	return packing->count;
}

/* The rate at which the first of a tree's lanes is full, if the tree had `more` of a share. */
static uint64_t rate_allowed(const struct demand *demand, const struct usage *usage,
			     const uint64_t *loads, uint64_t more)
{
	uint64_t rate = UINT64_MAX;

	for (uint32_t i = 0; i < usage->count; i++) {
		struct lane_use use = usage->uses[i];
		uint64_t load = loads[use.lane] + more * use.bits;

		if (load)
			rate = MIN(rate, demand->bits_per_s[use.lane] * FOREST_WHOLE / load);
	}
	return rate;
}

static void add_share(struct forest_tree *tree, const struct usage *usage, uint64_t *loads,
		      uint32_t share)
{
	tree->share += share;
	for (uint32_t i = 0; i < usage->count; i++)
		loads[usage->uses[i].lane] += (uint64_t)share * usage->uses[i].bits;
}

/* Rounds shares down, and gives what is left over to the trees where it costs the least rate. */
static uint64_t deal_shares(const struct demand *demand, struct packing *packing)
{
	struct usage usages[FOREST_MAX_TREES];
	uint64_t loads[MAX_LANES] = { 0 }, rate = UINT64_MAX;
	uint32_t left = FOREST_WHOLE;
	double total = 0;

	for (uint32_t i = 0; i < packing->count; i++)
		total += packing->rates[i];
	for (uint32_t i = 0; i < packing->count; i++) {
		demand_usage(demand, &packing->trees[i], &usages[i]);
		add_share(&packing->trees[i], &usages[i], loads,
			  MIN((uint32_t)(packing->rates[i] / total * FOREST_WHOLE), left));
		left -= packing->trees[i].share;
	}
	for (; left && packing->count; left--) {
		uint64_t most = 0;
		uint32_t best = 0;

		for (uint32_t i = 0; i < packing->count; i++) {
			uint64_t allowed = rate_allowed(demand, &usages[i], loads, 1);

			if (allowed > most) {
				most = allowed;
				best = i;
			}
		}
		add_share(&packing->trees[best], &usages[best], loads, 1);
	}
	for (uint32_t i = 0; i < packing->count; i++)
		rate = MIN(rate, rate_allowed(demand, &usages[i], loads, 0));
	return rate;
}

static void plant(const struct demand *demand, struct packing *packing, struct forest *forest)
{
	*forest = (struct forest){ .bits_per_s = deal_shares(demand, packing) };
	for (uint32_t i = 0; i < packing->count; i++) {
		const struct forest_tree *tree = &packing->trees[i];
		uint32_t at = forest->count;

		if (!tree->share)
			continue;
		for (; at && forest->trees[at - 1].share < tree->share; at--)
			forest->trees[at] = forest->trees[at - 1];
		forest->trees[at] = *tree;
		forest->count++;
		forest->relays |= (uint32_t)(tree_ends(tree) & ~demand->needed);
	}
}

static void pack_freely(const struct demand *demand, struct forest *forest)
{
	struct packing packing;

	packing_search(demand, &packing);
	plant(demand, &packing, forest);
	/* In exact mode the loads depend on the root, so the search has chosen it. */
	if (!demand->is_exact)
		spread_roots(demand, forest);
}

static void shed_relays(const struct wiring *wiring, const struct flow *flow, struct forest *forest)
{
	struct flow unaided = *flow;
	struct demand demand;
	struct forest alone;

	unaided.unavailable = UINT32_MAX;
	if (!forest->relays || !demand_init(&demand, wiring, &unaided))
		return;
	pack_freely(&demand, &alone);
	if (!beats(forest->bits_per_s, alone.bits_per_s, RELAYING_GAIN))
		*forest = alone;
}

/* Each member owns a shard, gets the others' operands for it, and sends them the result. */
static uint64_t rate_by_shards(const struct wiring *wiring, const struct demand *demand)
{
	uint64_t rate = UINT64_MAX;

	for (uint32_t from = 0; from < wiring->members; from++)
		for_each_bit(to, demand->needed & ~BIT(from))
			rate = MIN(rate, (demand->neighbours[from] & BIT(to)
						  ? demand->bits_per_s[demand->lane[from][to]]
						  : 0) *
						 wiring->members / (demand->operands[from] + 1));
	return rate;
}

/* Of plan/shards.c and plan/trees.c, for a large operation. */
static uint64_t direct_rate(const struct wiring *wiring, const struct flow *flow,
			    const struct demand *demand)
{
	uint64_t rate = UINT64_MAX;

	if (flow->kind == FLOW_SEND)
		return wiring_rate(wiring, flow->root, flow->target);
	if (flow->kind == FLOW_ALLREDUCE)
		return rate_by_shards(wiring, demand);
	for_each_bit(member, demand->needed & ~BIT(flow->root)) {
		uint32_t before = (uint32_t)(member ? member : wiring->members) - 1;

		/* Straight to the root, or along the chain that starts there. */
		rate = MIN(rate, wiring_rate(wiring, (uint32_t)member,
					     demand->is_exact ? flow->root : before) /
					 demand->operands[member]);
	}
	return rate;
}

static bool flow_is_valid(const struct wiring *wiring, const struct flow *flow)
{
	return wiring->members && flow->kind <= FLOW_SEND &&
	       (flow->kind == FLOW_ALLREDUCE || flow->root < wiring->members) &&
	       (flow->kind != FLOW_SEND || flow->target < wiring->members);
}

int forest_pack(const struct wiring *wiring, const struct flow *flow, struct forest *forest)
{
	struct packing pins;
	struct demand demand;

	if (!flow_is_valid(wiring, flow))
		return -EINVAL;
	if (!demand_init(&demand, wiring, flow))
		return -ENETUNREACH;
	if (__builtin_popcountll(demand.needed) == 1) {
		*forest = (struct forest){
			.count = 1,
			.trees = { tree_seed((uint32_t)__builtin_ctzll(demand.needed)) },
		};
		forest->trees[0].share = FOREST_WHOLE;
		return 0;
	}
	if (pack_pins(wiring, &demand, &pins)) {
		plant(&demand, &pins, forest);
	} else {
		pack_freely(&demand, forest);
		shed_relays(wiring, flow, forest);
	}
	forest->direct_bits_per_s = direct_rate(wiring, flow, &demand);
	return 0;
}

bool forest_is_pinned(const struct wiring *wiring, const struct flow *flow)
{
	struct packing pins;
	struct demand demand;

	return wiring->pin_count && flow_is_valid(wiring, flow) &&
	       demand_init(&demand, wiring, flow) && pack_pins(wiring, &demand, &pins);
}

bool forest_is_worthwhile(const struct wiring *wiring, const struct flow *flow,
			  const struct forest *forest)
{
	if (!forest->bits_per_s || wiring_is_uniform(wiring))
		return false;
	return beats(forest->bits_per_s, forest->direct_bits_per_s, PACKING_GAIN) ||
	       forest_is_pinned(wiring, flow);
}

uint64_t forest_load(const struct wiring *wiring, const struct flow *flow,
		     const struct forest *forest, uint32_t from, uint32_t to)
{
	struct demand demand;
	uint64_t load = 0;

	if (!demand_init(&demand, wiring, flow) || !(demand.neighbours[from] & BIT(to)))
		return 0;
	for (uint32_t i = 0; i < forest->count; i++) {
		struct usage usage;

		demand_usage(&demand, &forest->trees[i], &usage);
		for (uint32_t j = 0; j < usage.count; j++)
			if (usage.uses[j].lane == demand.lane[from][to])
				load += (uint64_t)forest->trees[i].share * usage.uses[j].bits;
	}
	return load;
}
