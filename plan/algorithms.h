/* The algorithms that plan.c chooses among. Each serves any number of sites, one included. */
#pragma once

#include "plan/builder.h"

/* Sites arranged under the root's. A binomial tree has the fewest hops; a chain sends each byte
 * once per site, and pays when there are enough rounds to fill it. */
enum tree_shape {
	TREE_BINOMIAL,
	TREE_CHAIN,
};

/* Recursive doubling: log2(sites) hops, each with the whole buffer. With no bytes, a barrier. */
void plan_allreduce_by_doubling(struct builder *b);
void plan_reduce_scatter_by_doubling(struct builder *b);
/* Two sites swap their partial results: as many bytes as by shards, in one hop. */
void plan_allreduce_by_swap(struct builder *b);
/* Each site owns a shard, and every other site sends it its part: each byte crosses once on the
 * way in, and once on the way out. Exact mode sends raw operands and folds them in rank order. */
void plan_allreduce_by_shards(struct builder *b, bool exact);
void plan_reduce_scatter_by_shards(struct builder *b, bool exact);
void plan_reduce_at_root(struct builder *b, bool exact);
uint64_t plan_shard_bytes(uint64_t bytes, uint32_t sites);

/* Past this many sites, these three go through rows of sites, and need only a few dozen links. */
#define PLAN_DIRECT_SITES 32
void plan_allreduce_by_tiers(struct builder *b);
void plan_reduce_scatter_by_tiers(struct builder *b, const struct tuning *tuning);
void plan_allgather_by_tiers(struct builder *b, const struct tuning *tuning);
/* How many shards such an all-reduce has. */
uint32_t plan_tier_columns(uint32_t sites);

/* For a lone site whose buffers are all private. They fold in rank order, so they are exact. */
void plan_allreduce_by_owners(struct builder *b);
void plan_reduce_scatter_by_owners(struct builder *b);
void plan_reduce_by_owner(struct builder *b);

void plan_reduce_by_tree(struct builder *b, enum tree_shape shape);
void plan_broadcast_by_tree(struct builder *b, enum tree_shape shape);

/* Bruck's algorithm: log2(sites) hops, for results that fit one round. */
void plan_allgather_by_doubling(struct builder *b);
void plan_allgather_directly(struct builder *b);
void plan_alltoall(struct builder *b);
/* All the blocks from one site to another are one piece, in one round. */
void plan_alltoall_by_bundles(struct builder *b);
void plan_gather(struct builder *b);
void plan_scatter(struct builder *b);

/* The whole plan, but for its network phase, of an operation that is packed (packed/packed.h). */
int plan_packed_collective(struct builder *b, const struct tuning *tuning);
