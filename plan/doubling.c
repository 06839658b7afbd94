/* Algorithms that double their reach with each hop, for small operations over many sites. */
#include "plan/algorithms.h"

enum {
	TAG_FOLD_IN = 32,
	TAG_RESULT
};

/*
 * Doubling needs a power of two of players. The first 2 * extra sites pair up: the odd one of each
 * pair hands its part to the even one and sits out. A player thus stands for consecutive sites.
 */
struct players {
	uint32_t count, extra;
};

static uint32_t first_site(struct players players, uint32_t player)
{
	return player + MIN(player, players.extra);
}

static uint32_t ranks_of_players(const struct builder *b, struct players players, uint32_t first,
				 uint32_t count)
{
	return b->topology->site_start[first_site(players, first + count)] -
	       b->topology->site_start[first_site(players, first)];
}

/* Both partners fold the same values in the same order, and so get the same bits. */
static struct ref combine(struct builder *b, struct operand lower, struct operand upper,
			  uint64_t bytes, struct destination to)
{
	if (!bytes)
		return lower.data;
	builder_push(b, lower);
	builder_push(b, upper);
	return builder_fold(b, PHASE_NETWORK, bytes, to);
}

/* A player's part with its mate's. Its own inputs have not left the site, so stay unrounded. */
static struct ref fold_in(struct builder *b, struct route mate, uint64_t bytes)
{
	struct operand theirs = { .data = builder_receive(b, mate, bytes, NOWHERE),
				  .weight = topology_site_size(b->topology, mate.peer) };

	builder_wait(b, STEP_WAIT);
	if (!bytes)
		return theirs.data;
	builder_push_members(b, 0, bytes);
	builder_push(b, theirs);
	return builder_fold(b, PHASE_NETWORK, bytes, NOWHERE);
}

/* Reduces the first `bytes` of every input to `to`, and returns where the result can be read. */
static struct ref reduce_everywhere(struct builder *b, uint64_t bytes, struct destination to)
{
	uint32_t count = 1U << (31 - __builtin_clz(b->sites));
	struct players players = { count, b->sites - count };
	bool paired = b->site < 2 * players.extra;
	uint32_t player = paired ? b->site / 2 : b->site - players.extra;
	struct route mate = { .peer = b->site ^ 1, .tag = TAG_FOLD_IN };
	struct operand mine = { 0 };

	if (paired && b->site % 2) {
		builder_send(b, mate, builder_site_partial(b, 0, bytes), bytes);
		mate.tag = TAG_RESULT;
		return builder_receive(b, mate, bytes, to);
	}
	mine.data = paired ? fold_in(b, mate, bytes) : builder_site_partial(b, 0, bytes);
	for (uint32_t span = 1, hop = 0; span < count; span *= 2, hop++) {
		struct route partner = { .peer = first_site(players, player ^ span), .tag = hop };
		struct destination result = span * 2 == count ? to : NOWHERE;
		struct operand theirs = { .weight = ranks_of_players(
						  b, players, (player ^ span) & -span, span) };

		mine.weight = ranks_of_players(b, players, player & -span, span);
		builder_send(b, partner, mine.data, bytes);
		theirs.data = builder_receive(b, partner, bytes, NOWHERE);
		/* In place, the last fold overwrites an input that may still be on its way out. */
		builder_wait(b, result.members ? STEP_WAIT_ALL : STEP_WAIT);
		mine.data = player & span ? combine(b, theirs, mine, bytes, result)
					  : combine(b, mine, theirs, bytes, result);
	}
	if (paired) {
		mate.tag = TAG_RESULT;
		builder_send(b, mate, mine.data, bytes);
	}
	return mine.data;
}

void plan_allreduce_by_doubling(struct builder *b)
{
	reduce_everywhere(b, b->block_bytes, (struct destination){ .members = b->everyone });
}

/* The fold comes after the network, so that ranks with private outputs do it for their copy. */
void plan_allreduce_by_swap(struct builder *b)
{
	struct route partner = { .peer = b->site ^ 1 };
	struct operand parts[2];

	for (uint32_t site = 0; site < 2; site++)
		parts[site] = (struct operand){ .weight = topology_site_size(b->topology, site) };
	parts[b->site].data = builder_site_partial(b, 0, b->block_bytes);
	builder_send(b, partner, parts[b->site].data, b->block_bytes);
	parts[partner.peer].data = builder_receive_operand(b, partner, 0, b->block_bytes);
	builder_push(b, parts[0]);
	builder_push(b, parts[1]);
	builder_fold_last(b, b->block_bytes, (struct destination){ .members = b->everyone });
}

void plan_reduce_scatter_by_doubling(struct builder *b)
{
	struct ref all = reduce_everywhere(b, b->topology->ranks * b->block_bytes, NOWHERE);

	for (uint32_t member = 0; member < b->members; member++)
		builder_deliver(b, ref_at(all, builder_rank(b, member) * b->block_bytes),
				b->block_bytes, (struct destination){ .members = BIT(member) });
}

/* The blocks of `count` sites from this one on, going round. */
static uint64_t bytes_of_sites(const struct builder *b, uint32_t count)
{
	const uint32_t *start = b->topology->site_start;
	uint32_t end = b->site + count;
	uint32_t ranks = end <= b->sites ? start[end] : b->topology->ranks + start[end - b->sites];

	return (ranks - start[b->site]) * b->block_bytes;
}

static uint32_t rank_from_here(const struct builder *b, uint32_t index)
{
	const struct topology *topology = b->topology;

	return topology->by_site[(topology->site_start[b->site] + index) % topology->ranks];
}

void plan_allgather_by_doubling(struct builder *b)
{
	const struct topology *topology = b->topology;
	uint64_t block = b->block_bytes;
	struct ref pack = builder_scratch(b, topology->ranks * block);

	for (uint32_t member = 0; member < b->members; member++)
		builder_copy(b, PHASE_GATHER, builder_input(b, member, 0, block),
			     ref_at(pack, member * block), block);
	for (uint32_t have = 1; have < b->sites; have *= 2) {
		uint32_t more = MIN(have, b->sites - have);
		uint64_t held = bytes_of_sites(b, have);

		builder_send(b, (struct route){ .peer = builder_site_before(b, have), .tag = have },
			     pack, bytes_of_sites(b, more));
		builder_receive_at(
			b, (struct route){ .peer = builder_site_after(b, have), .tag = have },
			ref_at(pack, held), bytes_of_sites(b, have + more) - held);
		builder_wait(b, STEP_WAIT);
	}
	for (uint32_t i = 0, run; i < topology->ranks; i += run) {
		uint32_t rank = rank_from_here(b, i);

		for (run = 1;
		     i + run < topology->ranks && rank_from_here(b, i + run) == rank + run;)
			run++;
		builder_deliver(b, ref_at(pack, i * block), run * block,
				(struct destination){ .members = b->everyone, .block = rank });
	}
}
