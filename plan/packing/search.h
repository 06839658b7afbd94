/* Looks for the few trees that together carry most. */
#pragma once

#include "plan/packing/demand.h"

/* The trees have no shares yet: their rates are in any one unit. */
struct packing {
	uint32_t count;
	double rates[FOREST_MAX_TREES];
	struct forest_tree trees[FOREST_MAX_TREES];
};

/* The demand needs two ends or more, and its links join them. Finds one tree at least. */
void packing_search(const struct demand *demand, struct packing *packing);
