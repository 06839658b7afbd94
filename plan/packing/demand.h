/* A flow over a wiring as a packing problem: which ends a tree must join, and what it then uses. */
#pragma once

#include "plan/packing/forest.h"

/*
 * A lane is a capacity that trees compete for: one direction of a link, or the whole link where
 * every tree loads both directions alike.
 */
#define MAX_LANES ((size_t)2 * WIRING_MAX_LINKS)

struct demand {
	uint64_t needed, usable; /* ends; the usable include the needed */
	uint64_t roots;		 /* the ends that a tree may have for its root */
	bool goes_up, goes_down, is_exact;
	uint32_t operands[WIRING_MAX_ENDS]; /* that start at an end; zero unless it is needed */
	uint32_t all_operands;
	uint32_t neighbours[WIRING_MAX_ENDS];
	uint32_t lanes;
	uint8_t lane[WIRING_MAX_ENDS][WIRING_MAX_ENDS]; /* from, to */
	uint64_t bits_per_s[MAX_LANES];
};

/* What a tree takes of the lanes for each bit of its share. No lane is listed twice. */
struct usage {
	uint32_t count;
	uint32_t relays, operand_hops;
	struct lane_use {
		uint32_t lane, bits;
	} uses[2 * WIRING_MAX_ENDS];
};

/* Ends that are cut off from the flow's root are not usable. Returns whether all needed are. */
bool demand_init(struct demand *demand, const struct wiring *wiring, const struct flow *flow);
void demand_usage(const struct demand *demand, const struct forest_tree *tree, struct usage *usage);
