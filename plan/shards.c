/* Reductions in which each part of the result has an owner, to whom the other sites send. */
#include "plan/algorithms.h"

/* The same bytes of every rank's input. Its number is unique among one owner's shards. */
struct shard {
	uint32_t number;
	uint64_t offset, bytes;
};

/* A site's partial result takes the place of its first member's operand. */
static uint32_t operand_tag(struct shard shard, uint32_t member, bool is_factor)
{
	return (shard.number * SITE_MAX_RANKS + member) * 2 + is_factor;
}

#define TAG_RESULT (2 * SITE_MAX_RANKS * SITE_MAX_RANKS)

static uint64_t factor_bytes(const struct builder *b)
{
	const struct signature *signature = &b->request->signature;

	return signature->op == REDUCE_PREMUL_SUM ? element_bytes(signature->type) : 0;
}

static void send_to_owner(struct builder *b, uint32_t owner, struct shard shard, bool exact)
{
	struct route route = { .peer = owner, .tag = operand_tag(shard, 0, false) };

	if (!shard.bytes)
		return;
	if (!exact) {
		builder_send(b, route, builder_site_partial(b, shard.offset, shard.bytes),
			     shard.bytes);
		return;
	}
	for (uint32_t member = 0; member < b->members; member++) {
		struct operand raw = builder_raw(b, member, shard.offset, shard.bytes);

		route.tag = operand_tag(shard, member, false);
		builder_send(b, route, raw.data, shard.bytes);
		route.tag = operand_tag(shard, member, true);
		if (factor_bytes(b))
			builder_send(b, route, raw.factor, factor_bytes(b))->every_round = true;
	}
}

static struct operand receive_raw(struct builder *b, uint32_t rank, struct shard shard)
{
	uint32_t member = b->topology->local_of[rank];
	struct route route = { .peer = b->topology->site_of[rank],
			       .tag = operand_tag(shard, member, false) };
	struct operand raw = { .data = builder_receive(b, route, shard.bytes, NOWHERE),
			       .weight = 1 };

	if (factor_bytes(b)) {
		route.tag = operand_tag(shard, member, true);
		raw.factor = builder_scratch(b, factor_bytes(b));
		builder_receive_at(b, route, raw.factor, factor_bytes(b))->every_round = true;
	}
	return raw;
}

/* Pushes all of a shard's operands. This site's are raw: they have not left it, so stay unrounded.
 */
static void collect(struct builder *b, struct shard shard, bool exact)
{
	const struct topology *topology = b->topology;

	for (uint32_t rank = 0; exact && rank < topology->ranks; rank++)
		builder_push(b, builder_member_bit(b, rank)
					? builder_raw(b, topology->local_of[rank], shard.offset,
						      shard.bytes)
					: receive_raw(b, rank, shard));
	for (uint32_t site = 0; !exact && site < b->sites; site++) {
		struct route route = { .peer = site, .tag = operand_tag(shard, 0, false) };
		struct operand partial = { .weight = topology_site_size(topology, site) };

		if (site == b->site) {
			builder_push_members(b, shard.offset, shard.bytes);
			continue;
		}
		partial.data =
			site == builder_site_after(b, 1)
				? builder_receive_operand(b, route, shard.offset, shard.bytes)
				: builder_receive(b, route, shard.bytes, NOWHERE);
		builder_push(b, partial);
	}
}

uint64_t plan_shard_bytes(uint64_t bytes, uint32_t sites)
{
	return round_up(div_round_up(bytes, sites), CACHE_LINE);
}

static struct shard shard_of_site(const struct builder *b, uint32_t site)
{
	uint64_t even = plan_shard_bytes(b->block_bytes, b->sites);
	uint64_t offset = MIN(site * even, b->block_bytes);

	return (struct shard){ .offset = offset, .bytes = MIN(even, b->block_bytes - offset) };
}

/*
 * A shard's result comes from the owner to whom one of the first `sends` steps gave its operand.
 * It may overwrite that operand, in place or in scratch, because the owner has received it by then.
 */
static void receive_results(struct builder *b, uint32_t sends)
{
	for (uint32_t i = 0; i < sends && !b->error; i++) {
		struct step send = b->plan->steps[PHASE_NETWORK].items[i];
		struct shard theirs = shard_of_site(b, send.peer);

		if (send.tag == operand_tag(theirs, 0, false))
			builder_receive(
				b, (struct route){ .peer = send.peer, .tag = TAG_RESULT },
				theirs.bytes,
				(struct destination){
					.members = b->everyone,
					.offset = theirs.offset,
					.over = b->plan->operands.items[send.operands].data });
	}
}

void plan_allreduce_by_shards(struct builder *b, bool exact)
{
	struct shard mine = shard_of_site(b, b->site);
	struct destination everyone = { .members = b->everyone, .offset = mine.offset };
	uint32_t sends;

	for (uint32_t distance = 1; distance < b->sites; distance++) {
		uint32_t owner = builder_site_after(b, distance);

		send_to_owner(b, owner, shard_of_site(b, owner), exact);
	}
	sends = b->plan->steps[PHASE_NETWORK].count;
	if (mine.bytes)
		collect(b, mine, exact);
	if (b->plan->pending.count)
		everyone.over = b->plan->pending.items[0].data;
	if (b->sites == 1) {
		builder_fold_last(b, mine.bytes, everyone);
	} else if (mine.bytes) {
		struct route route = { .tag = TAG_RESULT };
		struct ref result;

		builder_wait(b, STEP_WAIT);
		result = builder_fold(b, PHASE_NETWORK, mine.bytes, everyone);
		for (uint32_t distance = 1; distance < b->sites; distance++) {
			route.peer = builder_site_after(b, distance);
			builder_send(b, route, result, mine.bytes);
		}
	}
	receive_results(b, sends);
}

static struct shard shard_of_rank(const struct builder *b, uint32_t site, uint32_t member)
{
	return (struct shard){ member, topology_rank(b->topology, site, member) * b->block_bytes,
			       b->block_bytes };
}

void plan_reduce_scatter_by_shards(struct builder *b, bool exact)
{
	for (uint32_t distance = 1; distance < b->sites; distance++) {
		uint32_t owner = builder_site_after(b, distance);

		for (uint32_t member = 0; member < topology_site_size(b->topology, owner); member++)
			send_to_owner(b, owner, shard_of_rank(b, owner, member), exact);
	}
	for (uint32_t member = 0; member < b->members; member++) {
		collect(b, shard_of_rank(b, b->site, member), exact);
		builder_fold_last(b, b->block_bytes,
				  (struct destination){ .members = BIT(member) });
	}
}

void plan_reduce_at_root(struct builder *b, bool exact)
{
	uint32_t root = b->request->signature.root;
	struct destination to = { .members = builder_member_bit(b, root) };
	struct shard all = { .bytes = b->block_bytes };

	if (to.members) {
		collect(b, all, exact);
		builder_fold_last(b, all.bytes, to);
	} else {
		send_to_owner(b, b->topology->site_of[root], all, exact);
	}
}
