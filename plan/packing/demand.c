#include "plan/packing/demand.h"

#include "plan/packing/tree.h"

static uint64_t reachable(const struct wiring *wiring, uint64_t from, uint64_t allowed)
{
	for (uint64_t before = 0; before != from;) {
		before = from;
		for (uint32_t i = 0; i < wiring->link_count; i++) {
			uint64_t both =
				BIT(wiring->links[i].ends[0]) | BIT(wiring->links[i].ends[1]);

			if (both & from)
				from |= both & allowed;
		}
	}
	return from;
}

static void add_link(struct demand *demand, const struct wiring_link *link, bool is_one_lane)
{
	for (uint32_t side = 0; side < 2; side++) {
		uint32_t from = link->ends[side], to = link->ends[!side];

		if (!side || !is_one_lane)
			demand->bits_per_s[demand->lanes++] = link->bits_per_s;
		demand->lane[from][to] = (uint8_t)(demand->lanes - 1);
		demand->neighbours[from] |= (uint32_t)BIT(to);
	}
}

bool demand_init(struct demand *demand, const struct wiring *wiring, const struct flow *flow)
{
	bool is_allreduce = flow->kind == FLOW_ALLREDUCE;
	bool reduces = is_allreduce || flow->kind == FLOW_REDUCE;
	bool is_symmetric = is_allreduce && !flow->exact;

	*demand = (struct demand){
		.needed = flow->kind == FLOW_SEND ? BIT(flow->root) | BIT(flow->target)
						  : low_bits(wiring->members),
		.roots = is_allreduce ? low_bits(wiring->members) : BIT(flow->root),
		.goes_up = reduces,
		.goes_down = flow->kind != FLOW_REDUCE && !is_symmetric,
		.is_exact = reduces && flow->exact,
	};
	demand->usable = reachable(wiring, BIT(is_allreduce ? 0 : flow->root),
				   demand->needed | ~(uint64_t)flow->unavailable);
	for_each_bit(end, demand->needed) {
		demand->operands[end] = demand->is_exact ? wiring->ranks[end] : 1;
		demand->all_operands += demand->operands[end];
	}
	for (uint32_t i = 0; i < wiring->link_count; i++) {
		const struct wiring_link *link = &wiring->links[i];

		if (demand->usable & BIT(link->ends[0]) && demand->usable & BIT(link->ends[1]))
			add_link(demand, link, is_symmetric);
	}
	return !(demand->needed & ~demand->usable);
}

void demand_usage(const struct demand *demand, const struct forest_tree *tree, struct usage *usage)
{
	uint32_t below[WIRING_MAX_ENDS] = { 0 };
	uint8_t order[WIRING_MAX_ENDS];

	usage->count = usage->relays = usage->operand_hops = 0;
	for (uint32_t i = tree_order(tree, order) - 1; i > 0; i--) {
		uint32_t end = order[i], parent = tree->parent[end];

		below[end] += demand->operands[end];
		below[parent] += below[end];
		usage->operand_hops += below[end];
		usage->relays += !demand->operands[end];
		if (demand->goes_up)
			usage->uses[usage->count++] =
				(struct lane_use){ demand->lane[end][parent],
						   demand->is_exact ? below[end] : 1 };
		if (demand->goes_down)
			usage->uses[usage->count++] =
				(struct lane_use){ demand->lane[parent][end], 1 };
	}
}
