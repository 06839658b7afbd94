/*
 * The linear program of a packing: the rates of trees that are worth most together within the
 * lanes' capacities. Trees are offered one by one, and it holds only those that have a rate.
 */
#pragma once

#include "plan/packing/demand.h"

#define SIMPLEX_MAX_TREES 32

struct candidate {
	struct forest_tree tree;
	struct usage usage;
	double worth; /* of a unit of its rate */
};

/*
 * A row for each basic variable and a last one for the objective. Only the columns of the slacks
 * of full lanes are kept, of which there are as many as trees, so a pivot costs lanes * trees.
 * Variable v is the slack of lane v, or else the rate of tree v - MAX_LANES.
 */
struct simplex {
	uint32_t lanes, count;
	uint64_t work; /* about how many entries pivots have touched; the owner zeroes it */
	uint64_t held; /* which of `trees` */
	double per_bit[MAX_LANES];    /* the part of a lane that a unit of rate fills */
	double values[MAX_LANES + 1]; /* of the rows */
	uint16_t row_variable[MAX_LANES], column_variable[SIMPLEX_MAX_TREES + 1];
	uint16_t place[MAX_LANES + SIMPLEX_MAX_TREES + 1]; /* a row, or MAX_LANES + a column */
	double columns[SIMPLEX_MAX_TREES + 1][MAX_LANES + 1];
	struct candidate trees[SIMPLEX_MAX_TREES + 1];
};

/* Rates are in units of `unit_bits_per_s`, which should be near what one good tree carries. */
void simplex_begin(struct simplex *simplex, const struct demand *demand, double unit_bits_per_s);
/* What the objective would lose for each unit of rate taken from each lane. */
void simplex_prices(const struct simplex *simplex, double prices[MAX_LANES]);
/* What it would gain for each unit of rate given to the candidate; zero if next to nothing. */
double simplex_gain(const struct candidate *candidate, const double prices[MAX_LANES]);
/* Takes in a candidate with a gain, unless that would make for more than `most` trees. */
bool simplex_offer(struct simplex *simplex, const struct candidate *candidate, uint32_t most);
/* Gives up the tree that looks cheapest to lose, and makes the best of the rest. */
bool simplex_evict(struct simplex *simplex);

static inline double simplex_worth(const struct simplex *simplex)
{
	return simplex->values[simplex->lanes];
}

/* Of a tree that is held. */
static inline double simplex_rate(const struct simplex *simplex, uint64_t tree)
{
	return simplex->values[simplex->place[MAX_LANES + tree]];
}
