#include "topology/gpus.h"

#include <stdio.h>

struct merge {
	struct cabling *to;
	const struct cabling *file;
	const char *node;
};

/* An earlier word on the same two GPUs stands. */
static int add_link(const struct merge *merge, struct cabling_link link, const uint32_t gpus[2])
{
	int r;

	for (unsigned side = 0; side < 2; side++) {
		r = cabling_add_end(merge->to, merge->node, gpus[side]);
		if (r < 0)
			return r;
		link.ends[side] = (uint32_t)r;
	}
	r = cabling_add_link(merge->to, &link);
	return r < 0 && r != -EEXIST ? r : 0;
}

static int add_links_of(const struct merge *merge, const char *owner)
{
	const struct cabling *file = merge->file;

	for (uint32_t gpu = 0; gpu < CABLING_MAX_GPUS; gpu++) {
		uint32_t end = cabling_find_end(file, owner, gpu);

		if (end == NOT_IN_CABLING)
			continue;
		cabling_for_each_link(link, file, end) {
			uint32_t gpus[2] = { gpu, file->ends[link->ends[1]].gpu };
			int r = link->ends[0] == end ? add_link(merge, *link, gpus) : 0;

			if (r < 0)
				return r;
		}
	}
	return 0;
}

static uint32_t own_end(const struct merge *merge, uint32_t end_in_file)
{
	return cabling_find_end(merge->to, merge->node, merge->file->ends[end_in_file].gpu);
}

/* Returns how many there were. */
static int add_trees_of(const struct merge *merge, const char *owner)
{
	const struct cabling *file = merge->file;
	int count = 0;

	for (uint32_t index = 0; index < file->tree_count; index++) {
		const struct cabling_end *first =
			&file->ends[file->links[file->trees[index].links[0]].ends[0]];
		struct cabling_tree tree;
		int r;

		if (first->gpu == WHOLE_NODE || strcasecmp(first->node, owner) != 0)
			continue;
		tree = file->trees[index];
		for (uint32_t i = 0; i < tree.link_count; i++) {
			const uint32_t *ends = file->links[tree.links[i]].ends;

			tree.links[i] = cabling_find_link(merge->to, own_end(merge, ends[0]),
							  own_end(merge, ends[1]));
		}
		for (uint32_t i = 0; i < tree.member_count; i++)
			tree.members[i] = own_end(merge, tree.members[i]);
		if (tree.root != NOT_IN_CABLING)
			tree.root = own_end(merge, tree.root);
		r = cabling_add_tree(merge->to, &tree);
		if (r < 0)
			return r;
		count++;
	}
	return count;
}

int cabling_add_gpus(struct cabling *to, const struct cabling *file, const char *node,
		     const struct gpu_link *discovered, uint32_t discovered_count)
{
	const struct merge merge = { to, file, node };
	int r = add_links_of(&merge, node);

	if (r == 0)
		r = add_links_of(&merge, EVERY_NODE);
	for (uint32_t i = 0; r == 0 && i < discovered_count; i++) {
		const uint32_t *gpus = discovered[i].gpus;
		struct cabling_link link = { .bits_per_s = discovered[i].bits_per_s };

		snprintf(link.name, sizeof(link.name), "gpu%u-gpu%u", gpus[0], gpus[1]);
		r = add_link(&merge, link, gpus);
	}
	if (r == 0)
		r = add_trees_of(&merge, node);
	if (r == 0)
		r = add_trees_of(&merge, EVERY_NODE);
	return MIN(r, 0);
}
