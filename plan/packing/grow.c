#include "plan/packing/grow.h"

#include <float.h>

#include "plan/packing/tree.h"

#define RELAY_HANDICAP 0.002 /* for each relay */
#define HOP_HANDICAP 0.0005  /* for each hop of the mean way to the root */
#define LEAST_SAVING 1e-9
#define MOST_MOVES 12

struct growth {
	const struct demand *demand;
	const double *prices;
	double hop_price;
	uint64_t random; /* zero if no chances are taken */
	struct forest_tree tree;
	uint64_t ends;			 /* of the tree */
	double to_root[WIRING_MAX_ENDS]; /* an operand's price from each of those */
};

/* The cheapest known way into the tree from each end outside it. */
struct frontier {
	uint64_t open;
	double price[WIRING_MAX_ENDS];
	uint8_t via[WIRING_MAX_ENDS];
};

double tree_handicap(const struct demand *demand, const struct usage *usage)
{
	return RELAY_HANDICAP * usage->relays +
	       HOP_HANDICAP * usage->operand_hops / demand->all_operands;
}

/* Of hanging `end` from `parent`, however much is below it. */
static inline double link_price(const struct growth *g, uint64_t end, uint64_t parent)
{
	const struct demand *demand = g->demand;
	double price = demand->operands[end] ? 0 : RELAY_HANDICAP;

	if (demand->goes_down)
		price += g->prices[demand->lane[parent][end]];
	if (demand->goes_up && !demand->is_exact)
		price += g->prices[demand->lane[end][parent]];
	return price;
}

/* What each operand at or below `end` adds to that. */
static inline double operand_price(const struct growth *g, uint64_t end, uint64_t parent)
{
	return g->hop_price + (g->demand->is_exact ? g->prices[g->demand->lane[end][parent]] : 0);
}

static uint32_t draw(struct growth *g)
{
	g->random = g->random * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(g->random >> 32);
}

static void reach_out(struct growth *g, struct frontier *frontier, uint64_t from)
{
	const struct demand *demand = g->demand;
	double operands = (double)demand->all_operands / __builtin_popcountll(demand->needed);
	double so_far = g->ends & BIT(from) ? operands * g->to_root[from] : frontier->price[from];

	for_each_bit(end, demand->neighbours[from] & ~g->ends) {
		double step = link_price(g, end, from) + operands * operand_price(g, end, from);

		if (g->random)
			step *= 0.25 + (draw(g) >> 24) / 128.0;
		if (so_far + step < frontier->price[end]) {
			frontier->price[end] = so_far + step;
			frontier->via[end] = (uint8_t)from;
			frontier->open |= BIT(end);
		}
	}
}

static void attach(struct growth *g, struct frontier *frontier, uint64_t leaf)
{
	uint8_t path[WIRING_MAX_ENDS];
	uint32_t length = 0;

	for (uint64_t end = leaf; !(g->ends & BIT(end)); end = frontier->via[end])
		path[length++] = (uint8_t)end;
	for (uint32_t i = length; i-- > 0;) {
		uint8_t end = path[i], parent = frontier->via[end];

		g->tree.parent[end] = parent;
		g->to_root[end] = g->to_root[parent] + operand_price(g, end, parent);
		g->ends |= BIT(end);
	}
	frontier->open &= ~g->ends;
	for (uint32_t i = 0; i < length; i++)
		reach_out(g, frontier, path[i]);
}

/* Joins the nearest of `wanted` by its cheapest path, again and again. */
static void join_all(struct growth *g, uint64_t wanted)
{
	struct frontier frontier = { 0 };

	for_each_bit(end, g->demand->usable)
		frontier.price[end] = DBL_MAX;
	reach_out(g, &frontier, g->tree.root);
	while (wanted & ~g->ends && frontier.open) {
		uint64_t nearest = (uint64_t)__builtin_ctzll(frontier.open);

		for_each_bit(end, frontier.open)
			if (frontier.price[end] < frontier.price[nearest])
				nearest = end;
		frontier.open &= ~BIT(nearest);
		if (wanted & BIT(nearest))
			attach(g, &frontier, nearest);
		else
			reach_out(g, &frontier, nearest);
	}
}

struct subtrees {
	uint64_t ends[WIRING_MAX_ENDS];
	uint32_t operands[WIRING_MAX_ENDS];
};

static void survey(struct growth *g, struct subtrees *subtrees)
{
	uint8_t order[WIRING_MAX_ENDS];
	uint32_t count = tree_order(&g->tree, order);

	for (uint32_t i = 0; i < count; i++) {
		uint8_t end = order[i], parent = g->tree.parent[end];

		subtrees->ends[end] = BIT(end);
		subtrees->operands[end] = g->demand->operands[end];
		if (i)
			g->to_root[end] = g->to_root[parent] + operand_price(g, end, parent);
	}
	for (uint32_t i = count - 1; i > 0; i--) {
		uint8_t end = order[i], parent = g->tree.parent[end];

		subtrees->ends[parent] |= subtrees->ends[end];
		subtrees->operands[parent] += subtrees->operands[end];
	}
	g->ends = subtrees->ends[g->tree.root];
}

/* Hangs `end`, with all below it, from the parent where it costs least. Returns if that is new. */
static bool rehang(struct growth *g, const struct subtrees *subtrees, uint64_t end)
{
	uint64_t parent = g->tree.parent[end], others = g->ends & ~subtrees->ends[end], top = end;
	double operands = subtrees->operands[end],
	       least = operands * g->to_root[end] - LEAST_SAVING;

	/* The relays that serve this subtree alone would go with it. */
	for (;; top = g->tree.parent[top]) {
		uint64_t above = g->tree.parent[top];

		least += link_price(g, top, above);
		if (subtrees->operands[above] != subtrees->operands[end])
			break;
		others &= ~BIT(above);
	}
	for_each_bit(other, g->demand->neighbours[end] & others) {
		double price = link_price(g, end, other) +
			       operands * (operand_price(g, end, other) + g->to_root[other]);

		if (price < least) {
			least = price;
			g->tree.parent[end] = (uint8_t)other;
		}
	}
	return g->tree.parent[end] != parent;
}

static void improve(struct growth *g)
{
	struct subtrees subtrees;
	uint32_t moves = 0, before;

	survey(g, &subtrees);
	do {
		before = moves;
		for_each_bit(end, g->ends & ~BIT(g->tree.root)) {
			if (!(g->ends & BIT(end)) || !rehang(g, &subtrees, end))
				continue;
			tree_prune(&g->tree, g->demand->needed);
			if (++moves == MOST_MOVES)
				return;
			survey(g, &subtrees);
		}
	} while (moves != before);
}

struct forest_tree tree_grow(const struct demand *demand, const double *prices, uint32_t root,
			     uint32_t variation)
{
	struct growth g = {
		.demand = demand,
		.prices = prices,
		.hop_price = HOP_HANDICAP / demand->all_operands,
		.random = variation * 0x9e3779b97f4a7c15U,
		.tree = tree_seed(root),
		.ends = BIT(root),
	};

	/* A relay that pays only as a fork is on no cheapest path, so some are taken on trial. */
	join_all(&g, demand->needed | (variation ? draw(&g) & demand->usable : 0));
	tree_prune(&g.tree, demand->needed);
	improve(&g);
	return g.tree;
}
