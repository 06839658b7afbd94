/* Weighted trees packed over a wiring. Pure: every machine derives the same forest. */
#pragma once

#include "plan/packing/wiring.h"

#define FOREST_MAX_TREES 16
#define FOREST_WHOLE 4096 /* the shares add up to this */

enum flow_kind {
	FLOW_ALLREDUCE, /* up each tree to its root, which is a member, and down again */
	FLOW_REDUCE,	/* up to `root` */
	FLOW_BROADCAST, /* down from `root` */
	FLOW_SEND,	/* from `root` to `target`; the trees are paths, which any end may be on */
};

struct flow {
	uint32_t kind, root, target;
	/* Nothing is reduced on the way up: a link carries an operand for each rank below it. */
	uint32_t exact;
	uint32_t unavailable; /* ends that must not relay, a bit each */
};

/* Every leaf is one that the flow has to reach. */
struct forest_tree {
	uint32_t share; /* of the data; not zero */
	uint32_t root;
	uint8_t parent[WIRING_MAX_ENDS];
};

struct forest {
	uint32_t count;
	uint32_t relays;	    /* ends that only help, a bit each */
	uint64_t bits_per_s;	    /* of the operation's data, as the fullest link allows */
	uint64_t direct_bits_per_s; /* the same for the ordinary plan; zero if it lacks a link */
	struct forest_tree trees[FOREST_MAX_TREES];
};

/*
 * The wiring must be valid. -ENETUNREACH if the links do not join all that the flow has to reach,
 * -EINVAL if its root or target is no member. The largest share comes first. A flow with only one
 * end to reach has one tree, of that end, and no rate. The work is bounded; nothing is allocated.
 */
int forest_pack(const struct wiring *wiring, const struct flow *flow, struct forest *forest);
/* Whether the flow is to use its forest: it is pinned, or clearly beats the ordinary plan. */
bool forest_is_worthwhile(const struct wiring *wiring, const struct flow *flow,
			  const struct forest *forest);
/* Whether some pin can serve the flow, so that its forest is of pins alone. */
bool forest_is_pinned(const struct wiring *wiring, const struct flow *flow);
/* What crosses from one end to another for FOREST_WHOLE of the operation's data. */
uint64_t forest_load(const struct wiring *wiring, const struct flow *flow,
		     const struct forest *forest, uint32_t from, uint32_t to);
/* The most hops from its root to a leaf. */
uint32_t forest_tree_depth(const struct forest_tree *tree);
