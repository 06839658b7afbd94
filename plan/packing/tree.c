#include "plan/packing/tree.h"

#include <string.h>

struct forest_tree tree_seed(uint32_t root)
{
	struct forest_tree tree = { .root = root };

	memset(tree.parent, NO_PARENT, sizeof(tree.parent));
	return tree;
}

uint64_t tree_ends(const struct forest_tree *tree)
{
	uint64_t ends = BIT(tree->root);

	for (uint32_t end = 0; end < WIRING_MAX_ENDS; end++)
		if (tree->parent[end] != NO_PARENT)
			ends |= BIT(end);
	return ends;
}

uint32_t tree_order(const struct forest_tree *tree, uint8_t order[WIRING_MAX_ENDS])
{
	uint32_t children[WIRING_MAX_ENDS] = { 0 }, count = 0;

	for (uint32_t end = 0; end < WIRING_MAX_ENDS; end++)
		if (tree->parent[end] != NO_PARENT)
			children[tree->parent[end]] |= (uint32_t)BIT(end);
	order[count++] = (uint8_t)tree->root;
	for (uint32_t i = 0; i < count; i++)
		for_each_bit(child, children[order[i]])
			order[count++] = (uint8_t)child;
	return count;
}

void tree_reroot(struct forest_tree *tree, uint32_t root)
{
	uint8_t below = NO_PARENT;

	for (uint8_t end = (uint8_t)root; end != NO_PARENT;) {
		uint8_t above = tree->parent[end];

		tree->parent[end] = below;
		below = end;
		end = above;
	}
	tree->root = root;
}

void tree_prune(struct forest_tree *tree, uint64_t needed)
{
	uint64_t ends = tree_ends(tree), kept = BIT(tree->root);

	for_each_bit(leaf, needed & ends)
		for (uint64_t end = leaf; !(kept & BIT(end)); end = tree->parent[end])
			kept |= BIT(end);
	for_each_bit(end, ends & ~kept)
		tree->parent[end] = NO_PARENT;
}

uint32_t forest_tree_depth(const struct forest_tree *tree)
{
	uint8_t order[WIRING_MAX_ENDS];
	uint32_t depth = 0;

	/* The order is breadth first, so it ends with one of the deepest. */
	for (uint32_t end = order[tree_order(tree, order) - 1]; end != tree->root;
	     end = tree->parent[end])
		depth++;
	return depth;
}
