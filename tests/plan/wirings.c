#include "tests/plan/wirings.h"

#include "plan/packed/packed.h"
#include "plan/packing/tree.h"

static void add_link(uint64_t *random, struct wiring *wiring, uint32_t end, uint32_t other)
{
	if (end != other && !wiring_rate(wiring, end, other) &&
	    wiring->link_count < WIRING_MAX_LINKS)
		wiring->links[wiring->link_count++] =
			(struct wiring_link){ { end, other },
					      (1 + random_below(random, 4)) * 100000000 };
}

void draw_wiring(uint64_t *random, uint32_t members, uint32_t relays, struct wiring *wiring)
{
	uint32_t ends = members + relays, first = (uint32_t)random_below(random, ends);

	*wiring = (struct wiring){ .members = members, .ends = ends };
	for (uint32_t i = 1; i < ends; i++)
		add_link(random, wiring, (first + i) % ends,
			 (first + (uint32_t)random_below(random, i)) % ends);
	for (uint64_t more = random_below(random, 3 * (uint64_t)ends); more; more--) {
		uint32_t end = (uint32_t)random_below(random, ends);

		add_link(random, wiring, end, (uint32_t)random_below(random, ends));
	}
}

/* It spans the wiring, so some relays may be leaves. One that is bushy needs the most scratch. */
static struct forest_tree draw_tree(uint64_t *random, const struct wiring *wiring, uint32_t root)
{
	struct forest_tree tree = tree_seed(root);
	bool is_bushy = random_below(random, 2);

	for (uint32_t end = 0; is_bushy && end < wiring->ends; end++)
		if (end != root && wiring_rate(wiring, root, end))
			tree.parent[end] = (uint8_t)root;
	for (uint64_t have = tree_ends(&tree); have != low_bits(wiring->ends);) {
		const uint32_t *ends = wiring->links[random_below(random, wiring->link_count)].ends;
		bool side = have & BIT(ends[1]);

		if (have & BIT(ends[side]) && !(have & BIT(ends[!side]))) {
			tree.parent[ends[!side]] = (uint8_t)ends[side];
			have |= BIT(ends[!side]);
		}
	}
	return tree;
}

static void draw_trees(uint64_t *random, const struct wiring *wiring, const struct flow *flow,
		       struct forest *forest)
{
	uint32_t left = FOREST_WHOLE;

	*forest = (struct forest){ .count = 1 + (uint32_t)random_below(random, FOREST_MAX_TREES) };
	for (uint32_t i = 0; i < forest->count; i++) {
		struct forest_tree *tree = &forest->trees[i];
		uint32_t after = forest->count - 1 - i;

		*tree = draw_tree(random, wiring,
				  flow->kind == FLOW_ALLREDUCE
					  ? (uint32_t)random_below(random, wiring->members)
					  : flow->root);
		tree->share = after ? 1 + (uint32_t)random_below(random, left / (after + 1)) : left;
		left -= tree->share;
	}
}

void draw_forest(uint64_t *random, const struct wiring *wiring, struct flow flow,
		 struct forest *forest)
{
	if (!random_below(random, 3)) {
		draw_trees(random, wiring, &flow, forest);
		return;
	}
	if (random_below(random, 2))
		flow.unavailable = (uint32_t)(random_next(random) & ~low_bits(wiring->members));
	if (forest_pack(wiring, &flow, forest) < 0)
		forest->count = 0;
}

void draw_arithmetic(struct scenario *s)
{
	struct signature *signature = &s->signature;
	struct fault ignored;

	if (signature->kind == OP_SEND)
		return;
	if (signature->kind != OP_ALLREDUCE)
		signature->root = (uint32_t)random_below(&s->random, s->topology->ranks);
	do {
		signature->type = (uint8_t)random_below(&s->random, ELEMENT_TYPES);
		if (operation_reduces(signature->kind)) {
			signature->op = (uint8_t)random_below(&s->random, REDUCTIONS);
			signature->exact = !random_below(&s->random, 3);
		}
	} while (signature_check(signature, s->topology->ranks, &ignored) < 0);
}

void scenario_draw_wiring(struct scenario *s, uint32_t relays)
{
	struct packed_tuning *packed = &s->tuning.packed;
	uint32_t sites = s->topology->sites;

	draw_wiring(&s->random, sites, relays, &s->wiring);
	for (uint32_t site = 0; site < sites; site++)
		s->wiring.ranks[site] = topology_site_size(s->topology, site);
	s->relays = relays;
	free(s->plans);
	s->plans = calloc(WIRING_MAX_ENDS, sizeof(*s->plans));
	s->switch_forest = scenario_switch_forest;

	*packed = (struct packed_tuning){
		.depth = (uint8_t)(1 + random_below(&s->random, 8)),
		.fan_in = packed_fan_in(&s->wiring),
		.least_window = CACHE_LINE * (1 + (uint32_t)random_below(&s->random, 12)),
		.commits = relays != 0,
	};
	memset(packed->from_log2, 1, sizeof(packed->from_log2));
}

bool scenario_switch_forest(struct scenario *s)
{
	struct flow flow = packed_flow(s->topology, &s->signature);

	draw_forest(&s->random, &s->wiring, flow, &s->forest);
	if (!s->forest.count)
		forest_chain(&flow, s->topology->sites, &s->forest);
	for (uint32_t end = 0; end < scenario_ends(s); end++) {
		int r = plan_take_forest(&s->plans[end], s->topology, end, &s->forest, 1);

		if (r < 0)
			return scenario_fail(s, "site %u refuses a forest: %s", end, strerror(-r));
	}
	return true;
}
