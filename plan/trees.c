/* Reduce and broadcast along a tree of sites. A site's position is its distance from the root's. */
#include "plan/algorithms.h"

struct tree {
	enum tree_shape shape;
	uint32_t sites, root_site;
};

static struct tree tree_of(const struct builder *b, enum tree_shape shape)
{
	return (struct tree){ shape, b->sites, b->topology->site_of[b->request->signature.root] };
}

static uint32_t position_of(struct tree tree, uint32_t site)
{
	return (site + tree.sites - tree.root_site) % tree.sites;
}

static struct route route_to(struct tree tree, uint32_t position)
{
	return (struct route){ .peer = (position + tree.root_site) % tree.sites };
}

static uint32_t parent_of(struct tree tree, uint32_t position)
{
	return tree.shape == TREE_CHAIN ? position - 1 : position & (position - 1);
}

/* A subtree is a run of positions, from its top to here. Its children's runs follow each other. */
static uint32_t subtree_end(struct tree tree, uint32_t position)
{
	if (tree.shape == TREE_CHAIN || !position)
		return tree.sites;
	return MIN(position + (position & -position), tree.sites);
}

static uint32_t subtree_ranks(const struct builder *b, struct tree tree, uint32_t position)
{
	uint32_t ranks = 0;

	for (uint32_t at = position; at < subtree_end(tree, position); at++)
		ranks += topology_site_size(b->topology, route_to(tree, at).peer);
	return ranks;
}

void plan_reduce_by_tree(struct builder *b, enum tree_shape shape)
{
	struct tree tree = tree_of(b, shape);
	uint32_t position = position_of(tree, b->site), end = subtree_end(tree, position);
	uint64_t bytes = b->block_bytes;

	if (position && position + 1 == end) {
		builder_send(b, route_to(tree, parent_of(tree, position)),
			     builder_site_partial(b, 0, bytes), bytes);
		return;
	}
	builder_push_members(b, 0, bytes);
	for (uint32_t child = position + 1; child < end; child = subtree_end(tree, child))
		builder_push(b, (struct operand){ .data = builder_receive(b, route_to(tree, child),
									  bytes, NOWHERE),
						  .weight = subtree_ranks(b, tree, child) });
	if (!position) {
		builder_fold_last(b, bytes,
				  (struct destination){ .members = builder_member_bit(
								b, b->request->signature.root) });
		return;
	}
	builder_wait(b, STEP_WAIT);
	builder_send(b, route_to(tree, parent_of(tree, position)),
		     builder_fold(b, PHASE_NETWORK, bytes, NOWHERE), bytes);
}

/* The last child has the largest subtree, so it is served first. */
static void send_to_children(struct builder *b, struct tree tree, uint32_t position,
			     struct ref value)
{
	uint32_t children[32], count = 0;

	for (uint32_t child = position + 1; child < subtree_end(tree, position);
	     child = subtree_end(tree, child))
		children[count++] = child;
	while (count)
		builder_send(b, route_to(tree, children[--count]), value, b->block_bytes);
}

void plan_broadcast_by_tree(struct builder *b, enum tree_shape shape)
{
	struct tree tree = tree_of(b, shape);
	uint32_t position = position_of(tree, b->site);
	struct destination everyone = { .members = b->everyone };
	struct ref value;

	if (position) {
		value = builder_receive(b, route_to(tree, parent_of(tree, position)),
					b->block_bytes, everyone);
		builder_wait(b, STEP_WAIT);
	} else {
		value = builder_deliver_input(b, b->topology->local_of[b->request->signature.root],
					      0, b->block_bytes, everyone, b->sites > 1);
	}
	send_to_children(b, tree, position, value);
}
