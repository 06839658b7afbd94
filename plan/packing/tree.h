/* The shape of one tree, whatever flows over it. Sets of ends have a bit for each. */
#pragma once

#include "plan/packing/forest.h"

/* A tree of the root alone, with no share. */
struct forest_tree tree_seed(uint32_t root);
uint64_t tree_ends(const struct forest_tree *tree);
/* Lists the tree's ends, each after its parent, and returns their number. */
uint32_t tree_order(const struct forest_tree *tree, uint8_t order[WIRING_MAX_ENDS]);
/* `root` is one of its ends. */
void tree_reroot(struct forest_tree *tree, uint32_t root);
/* Cuts off every branch that leads to none of `needed`. */
void tree_prune(struct forest_tree *tree, uint64_t needed);
