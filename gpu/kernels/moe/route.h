/*
 * Makes a routing. Each rank numbers its choices of each expert and sends everyone that table, so a
 * choice's row is its expert's first, plus the lower ranks' counts, plus its ordinal. Nothing here
 * is atomic, and so the order of rows is the same in every run. All ranks judge the same tables,
 * and so refuse a routing together.
 */
#pragma once

#include "gpu/kernels/moe/outward.h"

RAIL_DEVICE uint32_t *moe_table_counts(const struct moe_arguments *a, uint32_t source)
{
	return (uint32_t *)(moe_table(a, source) + 1);
}

RAIL_DEVICE struct moe_choice *moe_table_choices(const struct moe_arguments *a, uint32_t source)
{
	return (struct moe_choice *)(moe_table_counts(a, source) + a->shape.experts);
}

RAIL_DEVICE bool moe_is_expert(const struct moe_arguments *a, int64_t expert)
{
	return (uint64_t)expert < a->shape.experts;
}

RAIL_DEVICE const struct moe_place *moe_home_of(const struct moe_arguments *a, uint32_t expert)
{
	return &a->places[expert / a->shape.local_experts];
}

RAIL_DEVICE void moe_note_takers(const struct moe_arguments *a, uint32_t token)
{
	const struct moe_shape *shape = &a->shape;
	const int64_t *experts = a->call.experts + (uint64_t)token * shape->top_k;
	uint64_t *takers = a->routing.own_takers + token;

	for (uint32_t node = 0; node < shape->nodes; node++)
		takers[(uint64_t)node * shape->max_tokens] = 0;
	for (uint32_t k = 0; k < shape->top_k; k++)
		if (moe_is_expert(a, experts[k])) {
			const struct moe_place *home = moe_home_of(a, (uint32_t)experts[k]);

			takers[(uint64_t)home->node * shape->max_tokens] |= moe_bit(home->member);
		}
}

RAIL_DEVICE bool moe_is_bad(const struct moe_arguments *a, int64_t expert)
{
	return expert != -1 && !moe_is_expert(a, expert);
}

RAIL_DEVICE uint32_t moe_first_bad(const struct moe_arguments *a, uint32_t first, uint32_t end)
{
	while (first < end && !moe_is_bad(a, a->call.experts[first]))
		first++;
	return first < end ? first : MOE_NONE;
}

/* Counting in memory would make a GPU's thread wait for each choice in turn. So there every choice
 * looks through its tile for itself, and an expert's last one leaves the tally. */
RAIL_DEVICE void moe_number(struct grid_thread self, const struct moe_arguments *a, uint32_t *tally,
			    uint32_t choice, uint32_t first, uint32_t end)
{
	int64_t expert = a->call.experts[choice];
	uint32_t before = 0, all = 0;

	if (!moe_is_expert(a, expert))
		return;
	if (self.threads == 1) {
		a->scratch.ordinals[choice] = tally[expert]++;
		return;
	}
	for (uint32_t i = first; i < end; i++) {
		bool is_same = a->call.experts[i] == expert;

		before += is_same && i < choice;
		all += is_same;
	}
	a->scratch.ordinals[choice] = before;
	if (before + 1 == all)
		tally[expert] = all;
}

/* A block for each tile of this rank's tokens. */
KERNEL(moe_tally, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	uint32_t tokens = moe_listed(a, a->call.tokens), top_k = a->shape.top_k;

	if (moe_is_idle(self, a))
		return;
	for (uint32_t tile = self.block; tile < moe_tiles(tokens); tile += self.blocks) {
		uint32_t *tally = a->scratch.tallies + (uint64_t)tile * a->shape.experts;
		uint32_t first = tile * MOE_TILE_TOKENS;
		uint32_t end = tokens - first < MOE_TILE_TOKENS ? tokens : first + MOE_TILE_TOKENS;
		bool has_bad = false;

		for (uint32_t expert = self.thread; expert < a->shape.experts;
		     expert += self.threads)
			tally[expert] = 0;
		for (uint32_t token = first + self.thread; token < end; token += self.threads)
			moe_note_takers(a, token);
		block_sync(self);
		for (uint32_t i = first * top_k + self.thread; i < end * top_k; i += self.threads) {
			moe_number(self, a, tally, i, first * top_k, end * top_k);
			has_bad |= moe_is_bad(a, a->call.experts[i]);
		}
		has_bad = block_any(self, has_bad);
		if (!self.thread)
			a->scratch.bad_choices[tile] =
				has_bad ? moe_first_bad(a, first * top_k, end * top_k) : MOE_NONE;
	}
}

RAIL_DEVICE void moe_write_head(const struct moe_arguments *a, uint32_t tiles)
{
	struct moe_table_head *head = moe_table(a, a->shape.rank);
	uint32_t bad = MOE_NONE;

	for (uint32_t tile = 0; tile < tiles; tile++)
		bad = a->scratch.bad_choices[tile] < bad ? a->scratch.bad_choices[tile] : bad;
	head->stamp = moe_stamp(a);
	head->bad_expert = bad == MOE_NONE ? 0 : a->call.experts[bad];
	head->bad_token = bad == MOE_NONE ? bad : bad / a->shape.top_k;
	head->tokens = a->call.tokens;
	head->capacity = a->call.capacity;
}

/* A thread for each expert turns the tiles' tallies into those of all earlier tiles. */
KERNEL(moe_count, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	uint32_t tiles = moe_tiles(moe_listed(a, a->call.tokens)), experts = a->shape.experts;
	uint32_t *counts = moe_table_counts(a, a->shape.rank);

	if (moe_is_idle(self, a))
		return;
	for (uint64_t expert = grid_index(self); expert < experts; expert += grid_size(self)) {
		uint32_t count = 0;

		for (uint64_t tile = 0; tile < tiles; tile++) {
			uint32_t *tally = &a->scratch.tallies[tile * experts + expert];
			uint32_t in_tile = *tally;

			*tally = count;
			count += in_tile;
		}
		counts[expert] = count;
	}
	if (!grid_index(self))
		moe_write_head(a, tiles);
}

/* A thread for each choice. */
KERNEL(moe_tabulate, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	uint32_t count = moe_listed(a, a->call.tokens) * a->shape.top_k;
	struct moe_choice *choices = moe_table_choices(a, a->shape.rank);

	if (moe_is_idle(self, a))
		return;
	for (uint64_t i = grid_index(self); i < count; i += grid_size(self)) {
		uint64_t tile = (uint32_t)i / (MOE_TILE_TOKENS * a->shape.top_k);
		struct moe_choice choice = { MOE_NONE, 0,
					     a->call.weights ? a->call.weights[i] : 1 };
		int64_t expert = a->call.experts[i];

		if (moe_is_expert(a, expert)) {
			choice.expert = (uint32_t)expert;
			choice.ordinal =
				a->scratch.tallies[tile * a->shape.experts + choice.expert] +
				a->scratch.ordinals[i];
		}
		choices[i] = choice;
	}
}

/* A thread for each expert, once all tables have come. */
KERNEL(moe_total, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;

	if (moe_is_idle(self, a))
		return;
	for (uint64_t expert = grid_index(self); expert < shape->experts;
	     expert += grid_size(self)) {
		uint32_t local = (uint32_t)expert - shape->rank * shape->local_experts;
		uint64_t total = 0;

		for (uint32_t source = 0; source < shape->ranks; source++) {
			if (local < shape->local_experts)
				a->scratch.earlier[source * shape->local_experts + local] =
					(uint32_t)total;
			total += moe_table_counts(a, source)[expert];
		}
		a->scratch.totals[expert] = total;
	}
}

RAIL_DEVICE struct moe_verdict moe_verdict_of(enum moe_refusal refusal, uint32_t rank,
					      int64_t value, uint32_t bound)
{
	struct moe_verdict verdict = { (uint32_t)refusal, rank, value, bound };

	return verdict;
}

RAIL_DEVICE void moe_judge_rank(const struct moe_arguments *a, uint32_t rank)
{
	const struct moe_shape *shape = &a->shape;
	struct moe_table_head head = *moe_table(a, rank);
	struct moe_verdict *verdict = &a->scratch.verdicts[rank];
	uint64_t rows = 0;

	if (head.stamp != moe_stamp(a))
		moe_stop(a, MOE_OTHER_CALL, rank);
	for (uint32_t local = 0; local < shape->local_experts; local++)
		rows += moe_padded(shape, a->scratch.totals[rank * shape->local_experts + local]);
	a->routing.tokens[rank] = moe_listed(a, head.tokens);
	if (head.tokens > shape->max_tokens)
		*verdict =
			moe_verdict_of(MOE_TOO_MANY_TOKENS, rank, head.tokens, shape->max_tokens);
	else if (head.bad_token != MOE_NONE)
		*verdict =
			moe_verdict_of(MOE_NO_SUCH_EXPERT, rank, head.bad_expert, head.bad_token);
	else if (rows > head.capacity)
		*verdict = moe_verdict_of(MOE_TOO_MANY_ROWS, rank, (int64_t)rows, head.capacity);
	else
		verdict->refusal = 0;
}

/* A refused routing has no rounds and no rows, so whatever is launched on it does nothing. */
RAIL_DEVICE void moe_conclude(const struct moe_arguments *a)
{
	const struct moe_shape *shape = &a->shape;
	const uint64_t *totals = a->scratch.totals + (uint64_t)shape->rank * shape->local_experts;
	struct moe_routing_head *head = a->routing.head;
	uint32_t rank = 0, most_tokens = 0, rows = 0;
	bool is_refused;

	for (; rank < shape->ranks && !a->scratch.verdicts[rank].refusal; rank++)
		if (a->routing.tokens[rank] > most_tokens)
			most_tokens = a->routing.tokens[rank];
	is_refused = rank < shape->ranks;
	for (uint32_t local = 0; local < shape->local_experts; local++) {
		uint32_t count = is_refused ? 0 : (uint32_t)totals[local];

		a->scratch.first_rows[local] = rows;
		if (a->call.counts)
			a->call.counts[local] = count;
		if (a->call.offsets)
			a->call.offsets[local] = rows;
		rows += (uint32_t)moe_padded(shape, count);
	}
	if (a->call.offsets)
		a->call.offsets[shape->local_experts] = rows;
	head->verdict = a->scratch.verdicts[is_refused ? rank : 0];
	head->step = (uint32_t)moe_step(a);
	head->rounds =
		is_refused ? 0 : (most_tokens + shape->chunk_tokens - 1) / shape->chunk_tokens;
	head->rows = rows;
}

/* The first block, with a thread for each rank. */
KERNEL(moe_judge, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;

	if (self.block || moe_is_idle(self, a))
		return;
	for (uint32_t rank = self.thread; rank < a->shape.ranks; rank += self.threads)
		moe_judge_rank(a, rank);
	block_sync(self);
	if (!self.thread)
		moe_conclude(a);
}

RAIL_DEVICE void moe_plan_token(const struct moe_arguments *a, uint32_t source, uint32_t token)
{
	const struct moe_shape *shape = &a->shape;
	const struct moe_choice *choices =
		moe_table_choices(a, source) + (uint64_t)token * shape->top_k;
	uint64_t index = (uint64_t)source * shape->max_tokens + token, takers = 0;
	uint32_t count = 0;

	for (uint32_t k = 0; k < shape->top_k; k++) {
		struct moe_choice choice = choices[k];
		uint32_t local = choice.expert - shape->rank * shape->local_experts;
		const struct moe_place *home;
		struct moe_share share;
		uint64_t position;

		if (!moe_is_expert(a, choice.expert))
			continue;
		home = moe_home_of(a, choice.expert);
		if (home->node == shape->node)
			takers |= moe_bit(home->member);
		if (local >= shape->local_experts)
			continue;
		position = (uint64_t)a->scratch.earlier[source * shape->local_experts + local] +
			   choice.ordinal;
		if (position >= a->scratch.totals[choice.expert]) {
			moe_stop(a, MOE_BAD_TABLE, source);
			continue;
		}
		share.row = a->scratch.first_rows[local] + (uint32_t)position;
		share.choice = k;
		share.weight = choice.weight;
		a->routing.shares[index * shape->top_k + count++] = share;
	}
	a->routing.takers[index] = takers;
	a->routing.share_counts[index] = count;
}

/* A thread for each token of each rank. */
KERNEL(moe_plan, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	uint32_t span = a->routing.head->rounds * a->shape.chunk_tokens;

	if (moe_is_idle(self, a))
		return;
	for (uint64_t i = grid_index(self); i < (uint64_t)a->shape.ranks * span;
	     i += grid_size(self)) {
		uint32_t source = (uint32_t)i / span, token = (uint32_t)i % span;

		if (token < a->routing.tokens[source])
			moe_plan_token(a, source, token);
	}
}
