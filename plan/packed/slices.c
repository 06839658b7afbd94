#include "plan/packed/slices.h"

bool forest_is_whole(const struct forest *forest)
{
	uint64_t shares = 0;

	if (forest->count > FOREST_MAX_TREES)
		return false;
	for (uint32_t i = 0; i < forest->count; i++) {
		if (forest->trees[i].root >= WIRING_MAX_ENDS)
			return false;
		shares += forest->trees[i].share;
	}
	return shares == FOREST_WHOLE;
}

/* Marks the way from an end to the root. False if there is none. */
static bool climb(struct sliced_tree *tree, uint32_t start)
{
	for (uint32_t end = start; end < WIRING_MAX_ENDS && !(tree->below[end] & BIT(start));
	     end = tree->parent[end]) {
		tree->below[end] |= 1U << start;
		if (end == tree->root)
			return true;
	}
	return false;
}

/* Where the slices of the first `trees` end, to the nearest unit. */
static uint64_t boundary(const struct forest *forest, uint32_t trees, uint64_t window,
			 uint64_t unit)
{
	uint64_t shares = 0;

	for (uint32_t i = 0; i < trees; i++)
		shares += forest->trees[i].share;
	return (window / unit * shares + FOREST_WHOLE / 2) / FOREST_WHOLE * unit;
}

bool forest_slice(const struct forest *forest, uint32_t number, uint32_t wanted, uint64_t window,
		  uint64_t unit, struct sliced_tree *tree)
{
	uint64_t offset = boundary(forest, number, window, unit);

	*tree = (struct sliced_tree){
		.number = number,
		.root = forest->trees[number].root,
		.offset = offset,
		.width = boundary(forest, number + 1, window, unit) - offset,
		.parent = forest->trees[number].parent,
	};
	for_each_bit(end, wanted)
		if (!climb(tree, (uint32_t)end))
			return false;
	return true;
}

uint32_t sliced_children(const struct sliced_tree *tree, uint32_t end)
{
	uint32_t children = 0;

	for (uint32_t child = 0; child < WIRING_MAX_ENDS; child++)
		if (tree->below[child] && child != tree->root && tree->parent[child] == end)
			children |= 1U << child;
	return children;
}

uint32_t sliced_order(const struct sliced_tree *tree, uint8_t order[WIRING_MAX_ENDS])
{
	uint32_t count = 1;

	order[0] = (uint8_t)tree->root;
	for (uint32_t i = 0; i < count; i++)
		for_each_bit(child, sliced_children(tree, order[i]))
			order[count++] = (uint8_t)child;
	return count;
}
