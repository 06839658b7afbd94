/* The graph and its indexes. The maps hold an index plus one, since they take no null. */
#include "topology/cabling.h"

#include <ctype.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "topology/indexes.h"

void cabling_clear(struct cabling *cabling)
{
	free(cabling->ends);
	free(cabling->links);
	free(cabling->trees);
	map_clear(&cabling->end_by_name);
	map_clear(&cabling->link_by_ends);
	*cabling = (struct cabling){ 0 };
}

uint64_t cabling_hash(const char *name, uint64_t number)
{
	uint64_t key[crypto_shorthash_KEYBYTES / sizeof(uint64_t)] = { number }, hash;
	uint8_t lower[NAME_BYTES] = { 0 };
	size_t length = 0;

	for (; length < sizeof(lower) && name[length]; length++)
		lower[length] = (uint8_t)tolower((unsigned char)name[length]);
	crypto_shorthash((uint8_t *)&hash, lower, length, (const uint8_t *)key);
	return hash;
}

uint32_t cabling_index_get(const struct map *map, uint64_t key)
{
	return (uint32_t)(uintptr_t)map_get(map, key) - 1;
}

int cabling_index_put(struct map *map, uint64_t key, uint32_t index)
{
	return map_put(map, key,
		       (void *)((uintptr_t)index + 1)); /* NOLINT(performance-no-int-to-ptr) */
}

/* The key that the end has, or would get. */
static uint64_t key_of_end(const struct cabling *cabling, const char *node, uint32_t gpu)
{
	for (uint64_t key = cabling_hash(node, gpu);; key++) {
		uint32_t end = cabling_index_get(&cabling->end_by_name, key);

		if (end == NOT_IN_CABLING ||
		    (cabling->ends[end].gpu == gpu && !strcasecmp(cabling->ends[end].node, node)))
			return key;
	}
}

static uint64_t key_of_link(uint32_t end, uint32_t other)
{
	return (uint64_t)MIN(end, other) << 32 | MAX(end, other);
}

uint32_t cabling_find_end(const struct cabling *cabling, const char *node, uint32_t gpu)
{
	return cabling_index_get(&cabling->end_by_name, key_of_end(cabling, node, gpu));
}

uint32_t cabling_find_link(const struct cabling *cabling, uint32_t end, uint32_t other)
{
	return cabling_index_get(&cabling->link_by_ends, key_of_link(end, other));
}

/* An array's capacity is its count, rounded up to a power of two. NULL leaves it as it was. */
static void *with_room(void *array, uint32_t count, size_t each)
{
	return count & (count - 1) ? array : reallocarray(array, MAX(2 * (size_t)count, 1), each);
}

int cabling_add_end(struct cabling *cabling, const char *node, uint32_t gpu)
{
	uint32_t index = cabling_find_end(cabling, node, gpu);
	struct cabling_end *ends;

	if (index != NOT_IN_CABLING)
		return (int)index;
	index = cabling->end_count;
	if (index == CABLING_MAX_ENDS)
		return -E2BIG;
	ends = with_room(cabling->ends, index, sizeof(*ends));
	if (!ends)
		return -ENOMEM;
	cabling->ends = ends;
	ends[index] = (struct cabling_end){ .gpu = gpu, .first_link = NOT_IN_CABLING };
	text_copy(ends[index].node, NAME_BYTES, node);
	if (cabling_index_put(&cabling->end_by_name, key_of_end(cabling, node, gpu), index) < 0)
		return -ENOMEM;
	return (int)cabling->end_count++;
}

int cabling_add_link(struct cabling *cabling, const struct cabling_link *link)
{
	uint32_t index = cabling->link_count, one = link->ends[0], other = link->ends[1];
	struct cabling_link *links;

	if (one == other || MAX(one, other) >= cabling->end_count || !link->bits_per_s)
		return -EINVAL;
	if (cabling_find_link(cabling, one, other) != NOT_IN_CABLING)
		return -EEXIST;
	if (index == CABLING_MAX_LINKS)
		return -E2BIG;
	links = with_room(cabling->links, index, sizeof(*links));
	if (!links)
		return -ENOMEM;
	cabling->links = links;
	if (cabling_index_put(&cabling->link_by_ends, key_of_link(one, other), index) < 0)
		return -ENOMEM;
	links[index] = *link;
	for (unsigned side = 0; side < 2; side++) {
		struct cabling_end *end = &cabling->ends[link->ends[side]];

		links[index].next[side] = end->first_link;
		end->first_link = index;
	}
	return (int)cabling->link_count++;
}

int cabling_add_tree(struct cabling *cabling, const struct cabling_tree *tree)
{
	struct cabling_tree *trees;

	if (cabling->tree_count == CABLING_MAX_TREES)
		return -E2BIG;
	trees = with_room(cabling->trees, cabling->tree_count, sizeof(*trees));
	if (!trees)
		return -ENOMEM;
	cabling->trees = trees;
	trees[cabling->tree_count] = *tree;
	return (int)cabling->tree_count++;
}

int cabling_tree_ends(const struct cabling *cabling, const struct cabling_tree *tree,
		      uint32_t ends[WIRING_MAX_ENDS], uint32_t *culprit)
{
	uint64_t left = low_bits(tree->link_count), before = 0;
	uint32_t count = 1;

	ends[0] = cabling->links[tree->links[0]].ends[0];
	while (left && left != before) {
		before = left;
		for_each_bit(i, before) {
			const uint32_t *pair = cabling->links[tree->links[i]].ends;
			bool has_first = index_among(ends, count, pair[0]) < count;
			bool has_second = index_among(ends, count, pair[1]) < count;

			*culprit = (uint32_t)i;
			if (has_first && has_second)
				return -ELOOP;
			if (!has_first && !has_second)
				continue;
			ends[count++] = pair[has_first];
			left &= ~BIT(i);
		}
	}
	return left ? -ENOLINK : (int)count;
}

bool cabling_tree_has_leaf(const struct cabling *cabling, const struct cabling_tree *tree,
			   uint32_t end)
{
	uint32_t links = 0;

	for (uint32_t i = 0; i < tree->link_count; i++)
		links += index_among(cabling->links[tree->links[i]].ends, 2, end) < 2;
	return links == 1;
}

const char *cabling_end_text(const struct cabling *cabling, uint32_t end, char text[END_TEXT_BYTES])
{
	const struct cabling_end *at = &cabling->ends[end];

	if (at->gpu == WHOLE_NODE)
		snprintf(text, END_TEXT_BYTES, "%s", at->node);
	else
		snprintf(text, END_TEXT_BYTES, "%s gpu%u", at->node, at->gpu);
	return text;
}
