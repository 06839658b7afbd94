/*
 * Three stages. Trees of equal shares are laid so as to level the lanes' loads, which does well
 * where FOREST_MAX_TREES is the limit. Column generation then takes the linear program on from
 * those, which reaches the optimum where it is not. Last, trees that add little are dropped.
 * Work is bounded by counts and never by time, since every machine must stop at the same place.
 */
#include "plan/packing/search.h"

#include "plan/packing/grow.h"
#include "plan/packing/simplex.h"

#define LEVELLING_PASSES 3
#define GROWTH_WORK 20000	/* the trees that one stage may grow, times the lanes */
#define MOST_PIVOT_WORK 4000000 /* past which no tree is grown */
#define SQUEEZES 4
#define PATIENCE 12	 /* variations in a row that bring nothing */
#define THINNING_TRIES 4 /* likewise, of dropping a tree */
#define SMALL_LOSS 0.01	 /* of the rate: worth neither more work nor more trees */

struct pool {
	uint32_t count;
	double worth;
	struct candidate trees[FOREST_MAX_TREES];
	double rates[FOREST_MAX_TREES];
};

struct search {
	const struct demand *demand;
	uint32_t last_root, variations;
	double unit_bits_per_s;
	double prices[MAX_LANES];
	struct simplex simplex;
};

/* Where the root is free, each tree has the next. */
static void grow(struct search *s, uint32_t variation, struct candidate *candidate)
{
	uint64_t later = s->demand->roots & ~low_bits(s->last_root + 1);

	s->last_root = (uint32_t)__builtin_ctzll(later ? later : s->demand->roots);
	candidate->tree = tree_grow(s->demand, s->prices, s->last_root, variation);
	demand_usage(s->demand, &candidate->tree, &candidate->usage);
	candidate->worth = 1 - tree_handicap(s->demand, &candidate->usage);
}

/* Steeply higher for the lanes that one more tree would leave fullest. */
static void price_by_load(struct search *s, const int64_t *loads)
{
	const struct demand *demand = s->demand;
	double fullest = 0;

	for (uint32_t lane = 0; lane < demand->lanes; lane++) {
		double per_bit = 1 / (double)demand->bits_per_s[lane];

		s->prices[lane] = (double)(loads[lane] + 1) * per_bit;
		fullest = MAX(fullest, (double)loads[lane] * per_bit);
	}
	for (uint32_t lane = 0; lane < demand->lanes; lane++) {
		double fill = s->prices[lane] / (fullest > 0 ? fullest : s->prices[0]);

		fill = CLAMP(fill, 1e-3, 1e3);
		fill *= fill;
		fill *= fill;
		s->prices[lane] = fill * fill / (double)(loads[lane] + 1);
	}
}

static void add_load(int64_t *loads, const struct usage *usage, int64_t sign)
{
	for (uint32_t i = 0; i < usage->count; i++)
		loads[usage->uses[i].lane] += sign * usage->uses[i].bits;
}

static void level(struct search *s, struct pool *pool)
{
	int64_t loads[MAX_LANES] = { 0 };

	pool->count = FOREST_MAX_TREES;
	for (uint32_t pass = 0; pass < LEVELLING_PASSES; pass++) {
		for (uint32_t i = 0; i < pool->count; i++) {
			if (pass)
				add_load(loads, &pool->trees[i].usage, -1);
			price_by_load(s, loads);
			grow(s, 0, &pool->trees[i]);
			add_load(loads, &pool->trees[i].usage, 1);
		}
	}
}

static double best_rate_alone(const struct demand *demand, const struct pool *pool)
{
	double best = 0;

	for (uint32_t i = 0; i < pool->count; i++) {
		const struct usage *usage = &pool->trees[i].usage;
		double rate = (double)WIRING_MAX_RATE;

		for (uint32_t j = 0; j < usage->count; j++)
			rate = MIN(rate, (double)demand->bits_per_s[usage->uses[j].lane] /
						 usage->uses[j].bits);
		best = MAX(best, rate);
	}
	return best;
}

/* Solves the program anew, for the pool's trees less those in `without`. */
static void solve(struct search *s, const struct pool *pool, uint64_t without)
{
	simplex_begin(&s->simplex, s->demand, s->unit_bits_per_s);
	for (uint32_t offers = 0; offers < 3 * FOREST_MAX_TREES; offers++) {
		const struct candidate *best = NULL;
		double most = 0;

		simplex_prices(&s->simplex, s->prices);
		for_each_bit(i, low_bits(pool->count) & ~without) {
			double gain = simplex_gain(&pool->trees[i], s->prices);

			if (gain > most) {
				most = gain;
				best = &pool->trees[i];
			}
		}
		if (!best || !simplex_offer(&s->simplex, best, FOREST_MAX_TREES))
			return;
	}
}

/* Offers trees until none gains or the work is done. */
static void generate(struct search *s, uint32_t most_trees, uint32_t growths)
{
	uint32_t roots = (uint32_t)__builtin_popcountll(s->demand->roots), failures = 0;

	for (; growths && s->simplex.work < MOST_PIVOT_WORK && failures < roots + PATIENCE;
	     growths--) {
		struct candidate candidate;

		simplex_prices(&s->simplex, s->prices);
		grow(s, failures < roots ? 0 : ++s->variations, &candidate);
		if (simplex_gain(&candidate, s->prices) > 0 &&
		    simplex_offer(&s->simplex, &candidate, most_trees))
			failures = 0;
		else
			failures++;
	}
}

/* The trees of the program's solution, the slowest first. */
static void harvest(const struct simplex *simplex, struct pool *pool)
{
	pool->count = 0;
	pool->worth = simplex_worth(simplex);
	for (uint64_t left = simplex->held; left;) {
		uint64_t slowest = (uint64_t)__builtin_ctzll(left);

		for_each_bit(i, left)
			if (simplex_rate(simplex, i) < simplex_rate(simplex, slowest))
				slowest = i;
		left &= ~BIT(slowest);
		if (left && simplex_rate(simplex, slowest) * FOREST_WHOLE < simplex_worth(simplex))
			continue;
		pool->rates[pool->count] = simplex_rate(simplex, slowest);
		pool->trees[pool->count++] = simplex->trees[slowest];
	}
}

static void keep_if_better(const struct simplex *simplex, struct pool *pool)
{
	if (simplex->held && simplex_worth(simplex) > pool->worth)
		harvest(simplex, pool);
}

/* Returns whether the program still has a solution that can be trusted. */
static bool squeeze(struct search *s, uint32_t growths_each)
{
	while (s->simplex.count > FOREST_MAX_TREES) {
		if (!simplex_evict(&s->simplex))
			return false;
		generate(s, MAX(s->simplex.count, FOREST_MAX_TREES), growths_each);
	}
	return true;
}

/* Goes past the limit on trees, since that gets out of dead ends, and then back under it. */
static void optimise(struct search *s, struct pool *pool)
{
	uint32_t growths = GROWTH_WORK / (s->demand->lanes + 32);
	double unlimited;

	generate(s, SIMPLEX_MAX_TREES, growths);
	unlimited = simplex_worth(&s->simplex);
	for (uint32_t i = 1; squeeze(s, growths / 32); i++) {
		keep_if_better(&s->simplex, pool);
		if (i == SQUEEZES || pool->worth >= unlimited * (1 - SMALL_LOSS))
			return;
		generate(s, FOREST_MAX_TREES + 4, growths / 4);
	}
}

static void thin(struct search *s, struct pool *pool)
{
	double enough = pool->worth * (1 - SMALL_LOSS);

	for (uint32_t i = 0; i < MIN(pool->count, THINNING_TRIES) && pool->count > 1;) {
		solve(s, pool, BIT(i));
		if (simplex_worth(&s->simplex) >= enough && s->simplex.held)
			harvest(&s->simplex, pool);
		else
			i++;
	}
}

void packing_search(const struct demand *demand, struct packing *packing)
{
	struct search s = { .demand = demand, .last_root = WIRING_MAX_ENDS };
	struct pool pool = { 0 };

	level(&s, &pool);
	s.unit_bits_per_s = best_rate_alone(demand, &pool);
	solve(&s, &pool, 0);
	/* One tree stands in, should rates be so far apart that rounding defeats the program. */
	pool.count = 1;
	keep_if_better(&s.simplex, &pool);
	optimise(&s, &pool);
	thin(&s, &pool);
	packing->count = pool.count;
	for (uint32_t i = 0; i < pool.count; i++) {
		packing->trees[i] = pool.trees[i].tree;
		packing->rates[i] = pool.rates[i] > 0 ? pool.rates[i] : 1;
	}
}
