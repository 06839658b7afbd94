#include "tests/packing/optimum.h"

#include <stdlib.h>
#include <string.h>

#include "tests/base/harness.h"

#define MAX_ARCS (OPTIMUM_MAX_ENDS * (OPTIMUM_MAX_ENDS - 1))
#define MAX_TREES 8192
#define TOLERANCE 1e-7

/* A column for every tree, and a row for each direction of every link. */
struct program {
	uint32_t arcs, trees;
	double capacities[MAX_ARCS];
	double loads[MAX_TREES][MAX_ARCS];
};

/* The textbook's revised simplex method. The variable of a slack is MAX_TREES + its arc. */
struct basis {
	uint32_t variables[MAX_ARCS];
	double inverse[MAX_ARCS][MAX_ARCS], values[MAX_ARCS], prices[MAX_ARCS];
};

uint64_t ends_to_reach(const struct wiring *wiring, const struct flow *flow)
{
	return flow->kind == FLOW_SEND ? BIT(flow->root) | BIT(flow->target)
				       : low_bits(wiring->members);
}

bool serves_flow(const struct wiring *wiring, const struct flow *flow,
		 const struct forest_tree *tree)
{
	uint64_t needed = ends_to_reach(wiring, flow), on_the_way = 0;

	if (tree->root >= wiring->members || tree->parent[tree->root] != NO_PARENT ||
	    (flow->kind != FLOW_ALLREDUCE && tree->root != flow->root))
		return false;
	for_each_bit(start, needed) {
		uint32_t hops = 0;

		for (uint32_t end = (uint32_t)start; end != tree->root; end = tree->parent[end]) {
			if (++hops > wiring->ends || !wiring_rate(wiring, end, tree->parent[end]))
				return false;
			on_the_way |= BIT(end);
		}
	}
	for (uint32_t end = 0; end < WIRING_MAX_ENDS; end++)
		if (tree->parent[end] != NO_PARENT && !(on_the_way & BIT(end)))
			return false;
	return !(on_the_way & ~needed & flow->unavailable);
}

void add_tree_loads(const struct wiring *wiring, const struct flow *flow,
		    const struct forest_tree *tree, double rate, arc_loads loads)
{
	bool reduces = flow->kind == FLOW_ALLREDUCE || flow->kind == FLOW_REDUCE;

	for (uint32_t end = 0; end < wiring->ends; end++) {
		if (tree->parent[end] == NO_PARENT)
			continue;
		if (flow->kind != FLOW_REDUCE)
			loads[tree->parent[end]][end] += rate;
		if (reduces && !flow->exact)
			loads[end][tree->parent[end]] += rate;
		if (reduces && flow->exact && end < wiring->members)
			for (uint32_t at = end; at != tree->root; at = tree->parent[at])
				loads[at][tree->parent[at]] += rate * wiring->ranks[end];
	}
}

static void add_column(struct program *program, const struct wiring *wiring,
		       const struct flow *flow, const struct forest_tree *tree)
{
	static arc_loads loads;

	assert_true(program->trees < MAX_TREES);
	add_tree_loads(wiring, flow, tree, 1, loads);
	for (uint32_t arc = 0; arc < program->arcs; arc++) {
		const uint32_t *ends = wiring->links[arc / 2].ends;
		double *load = &loads[ends[arc % 2]][ends[1 - arc % 2]];

		program->loads[program->trees][arc] = *load;
		*load = 0;
	}
	program->trees++;
}

/* Counts through every choice of a neighbour, or none, for each end. Returns false at the end. */
static bool next_parents(const struct wiring *wiring, struct forest_tree *tree)
{
	for (uint32_t end = 0; end < wiring->ends; end++) {
		if (end == tree->root)
			continue;
		while (++tree->parent[end] < wiring->ends)
			if (wiring_rate(wiring, end, tree->parent[end]))
				return true;
		tree->parent[end] = NO_PARENT;
	}
	return false;
}

static void enumerate(struct program *program, const struct wiring *wiring, const struct flow *flow)
{
	/* Only in exact mode does an all-reduce's root bear on its loads. */
	uint64_t roots = flow->kind != FLOW_ALLREDUCE ? BIT(flow->root)
			 : flow->exact		      ? low_bits(wiring->members)
						      : BIT(0);

	for_each_bit(root, roots) {
		struct forest_tree tree = { .root = (uint32_t)root };

		memset(tree.parent, NO_PARENT, sizeof(tree.parent));
		while (next_parents(wiring, &tree))
			if (serves_flow(wiring, flow, &tree))
				add_column(program, wiring, flow, &tree);
	}
}

static double dot(const double *a, const double *b, uint32_t count)
{
	double sum = 0;

	for (uint32_t i = 0; i < count; i++)
		sum += a[i] * b[i];
	return sum;
}

/* The variable that gains most, or UINT32_MAX if the prices are feasible for the dual. */
static uint32_t entering(const struct program *program, struct basis *basis)
{
	uint32_t best = UINT32_MAX;
	double most = TOLERANCE;

	for (uint32_t arc = 0; arc < program->arcs; arc++) {
		basis->prices[arc] = 0;
		for (uint32_t row = 0; row < program->arcs; row++)
			if (basis->variables[row] < MAX_TREES)
				basis->prices[arc] += basis->inverse[row][arc];
		if (basis->prices[arc] < -TOLERANCE)
			return MAX_TREES + arc;
	}
	for (uint32_t tree = 0; tree < program->trees; tree++) {
		double gain = 1 - dot(basis->prices, program->loads[tree], program->arcs);

		if (gain > most) {
			most = gain;
			best = tree;
		}
	}
	return best;
}

static void exchange(const struct program *program, struct basis *basis, uint32_t variable)
{
	uint32_t arcs = program->arcs, out = 0;
	double column[MAX_ARCS] = { 0 }, step = 1e300;

	for (uint32_t row = 0; row < arcs; row++) {
		column[row] = variable < MAX_TREES
				      ? dot(basis->inverse[row], program->loads[variable], arcs)
				      : basis->inverse[row][variable - MAX_TREES];
		if (column[row] > TOLERANCE && basis->values[row] / column[row] < step) {
			step = basis->values[row] / column[row];
			out = row;
		}
	}
	for (uint32_t arc = 0; arc < arcs; arc++)
		basis->inverse[out][arc] /= column[out];
	for (uint32_t row = 0; row < arcs; row++) {
		basis->values[row] = row == out ? step : basis->values[row] - step * column[row];
		for (uint32_t arc = 0; row != out && arc < arcs; arc++)
			basis->inverse[row][arc] -= column[row] * basis->inverse[out][arc];
	}
	basis->variables[out] = variable;
}

/* The rates fit the links, and add up to the bound that the prices put on any others. */
static double proven_rate(const struct program *program, const struct basis *basis)
{
	double rate = 0, bound = dot(basis->prices, program->capacities, program->arcs);
	double loads[MAX_ARCS] = { 0 };

	for (uint32_t row = 0; row < program->arcs; row++) {
		if (basis->variables[row] >= MAX_TREES || basis->values[row] <= 0)
			continue;
		rate += basis->values[row];
		for (uint32_t arc = 0; arc < program->arcs; arc++)
			loads[arc] +=
				basis->values[row] * program->loads[basis->variables[row]][arc];
	}
	for (uint32_t arc = 0; arc < program->arcs; arc++)
		assert_true(loads[arc] <= program->capacities[arc] * 1.0001);
	assert_true(rate >= bound * 0.9999);
	return rate;
}

double optimum_rate(const struct wiring *wiring, const struct flow *flow)
{
	static struct program program;
	struct basis basis = { 0 };
	uint64_t seed = 1;

	assert_true(wiring->ends <= OPTIMUM_MAX_ENDS);
	program.arcs = 2 * wiring->link_count;
	program.trees = 0;
	enumerate(&program, wiring, flow);
	for (uint32_t arc = 0; arc < program.arcs; arc++) {
		const struct wiring_link *link = &wiring->links[arc / 2];

		program.capacities[arc] = (double)link->bits_per_s;
		/* A millionth at most, against cycling. */
		basis.values[arc] = program.capacities[arc] *
				    (1 + 1e-12 * (double)(random_next(&seed) % 1000000));
		basis.variables[arc] = MAX_TREES + arc;
		basis.inverse[arc][arc] = 1;
	}
	for (uint32_t variable, pivots = 0;
	     (variable = entering(&program, &basis)) != UINT32_MAX;) {
		assert_true(++pivots < 10000);
		exchange(&program, &basis, variable);
	}
	return proven_rate(&program, &basis);
}
