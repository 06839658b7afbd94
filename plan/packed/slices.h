/* One tree of a forest, checked and pruned, with its slice of every window. */
#pragma once

#include "plan/packing/forest.h"

struct sliced_tree {
	uint32_t number, root;
	uint64_t offset, width; /* within a window; a share too small for a slice has no width */
	const uint8_t *parent;
	/* By end: the wanted ends in its subtree, itself included. Zero if the tree does not need
	 * it. */
	uint32_t below[WIRING_MAX_ENDS];
};

/* Whether it has trees, and their shares make a whole. */
bool forest_is_whole(const struct forest *forest);
/* Of a whole forest; the window is a multiple of `unit`. False if a wanted end is not in it. */
bool forest_slice(const struct forest *forest, uint32_t number, uint32_t wanted, uint64_t window,
		  uint64_t unit, struct sliced_tree *tree);
uint32_t sliced_children(const struct sliced_tree *tree, uint32_t end);
/* Lists the ends that it needs, each after its parent, and returns their number. */
uint32_t sliced_order(const struct sliced_tree *tree, uint8_t order[WIRING_MAX_ENDS]);
