/*
 * Finds a cheap tree, given a price for each lane. The cheapest is a Steiner tree, which is hard
 * to find, so this is a heuristic; it is exact for a send and for an exact reduce.
 */
#pragma once

#include "plan/packing/demand.h"

/* What is taken off a tree's worth of one, so that among equals the simplest wins. */
double tree_handicap(const struct demand *demand, const struct usage *usage);

/* With a `variation` other than zero it takes chances, other ones for each, to find other trees. */
struct forest_tree tree_grow(const struct demand *demand, const double *prices, uint32_t root,
			     uint32_t variation);
