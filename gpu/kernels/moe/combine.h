/*
 * The sums of a combine: over a rank's rows, a node's members and then the nodes. Partial sums stay
 * in fp32 inside a node, as all the even elements and then all the odd ones.
 */
#pragma once

#include "gpu/kernels/moe/numbers.h"
#include "gpu/kernels/moe/way_back.h"

RAIL_DEVICE uint32_t moe_pieces(const struct moe_arguments *a)
{
	return a->shape.hidden / 8;
}

RAIL_DEVICE float *moe_partial_values(const struct moe_arguments *a, struct moe_chunk chunk,
				      uint32_t slot)
{
	return (float *)moe_record(a, chunk, slot) + a->shape.hidden;
}

RAIL_DEVICE float *moe_sum_values(const struct moe_arguments *a, struct moe_chunk chunk,
				  uint32_t slot)
{
	return (float *)moe_record(a, chunk, slot) + a->shape.hidden / 2;
}

RAIL_DEVICE void moe_weigh_token(struct grid_thread self, const struct moe_arguments *a,
				 struct moe_chunk chunk, uint32_t slot,
				 const struct moe_share *shares, uint32_t count)
{
	const struct piece *rows = (const struct piece *)a->call.input;
	struct floats *partial = (struct floats *)moe_record(a, chunk, slot);
	bool is_weighted = a->call.cargo == MOE_WEIGHTED_SUMS;
	uint64_t pieces = moe_pieces(a);

	for (uint64_t i = self.thread; i < pieces; i += self.threads) {
		struct widened sum = widened_zero();

		for (uint32_t k = 0; k < count; k++)
			widened_add(&sum, widen(rows[shares[k].row * pieces + i]),
				    is_weighted ? shares[k].weight : 1);
		partial[i] = sum.even;
		partial[pieces + i] = sum.odd;
	}
	for (uint32_t choice = self.thread; choice < a->shape.top_k; choice += self.threads) {
		float value = 0;

		for (uint32_t k = 0; a->call.input_floats && k < count; k++)
			if (shares[k].choice == choice)
				value = a->call.input_floats[shares[k].row];
		moe_partial_values(a, chunk, slot)[choice] = value;
	}
	if (!self.thread)
		*moe_stamp_of(a, chunk, slot) = moe_stamp(a);
}

/* A block for each token of each rank's chunk. */
KERNEL(moe_weigh, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;

	if (moe_is_idle(self, a))
		return;
	for (uint32_t i = self.block; i < shape->ranks * shape->chunk_tokens; i += self.blocks) {
		uint32_t source = i / shape->chunk_tokens, slot = i % shape->chunk_tokens;
		uint64_t index = moe_round_index(a, source) + slot;

		if (slot < moe_slots(a, source) && a->routing.share_counts[index])
			moe_weigh_token(self, a, moe_weighed(a, source), slot,
					a->routing.shares + index * shape->top_k,
					a->routing.share_counts[index]);
	}
}

/* The records that make up a sum, in order. A token has no more takers than choices. */
struct moe_terms {
	const char *records[MOE_MAX_TOP_K];
	uint32_t count;
};

RAIL_DEVICE void moe_add_term(struct grid_thread self, const struct moe_arguments *a,
			      struct moe_terms *terms, struct moe_chunk chunk, uint32_t slot,
			      uint32_t writer)
{
	terms->records[terms->count++] = moe_record(a, chunk, slot);
	if (!self.thread)
		moe_check_stamp(a, chunk, slot, writer);
}

RAIL_DEVICE void moe_find_partials(struct grid_thread self, const struct moe_arguments *a,
				   uint32_t source, uint32_t slot, struct moe_terms *partials)
{
	partials->count = 0;
	for (uint64_t left = moe_takers(a, source)[slot]; left; left &= left - 1) {
		uint32_t member = lowest_bit(left);

		moe_add_term(self, a, partials, moe_handed_in(a, source, member), slot,
			     rail_dev_world_rank(&a->dev, rail_in_team(RAIL_TEAM_NODE, member)));
	}
}

RAIL_DEVICE struct widened moe_sum_partials(const struct moe_terms *partials, uint64_t pieces,
					    uint64_t i)
{
	struct widened sum = widened_zero();

	for (uint32_t k = 0; k < partials->count; k++) {
		const struct floats *partial = (const struct floats *)partials->records[k];
		struct widened term = { partial[i], partial[pieces + i] };

		widened_add(&sum, term, 1);
	}
	return sum;
}

/* At most one of the terms has a value for a choice. */
RAIL_DEVICE float moe_sum_floats(const struct moe_terms *terms, uint32_t index)
{
	float sum = 0;

	for (uint32_t k = 0; k < terms->count; k++)
		sum += ((const float *)terms->records[k])[index];
	return sum;
}

/* A block for each token of each chunk of another node that this rank serves. */
KERNEL(moe_reduce, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;
	uint64_t pieces = moe_pieces(a);

	if (moe_is_idle(self, a))
		return;
	for (uint32_t at = self.block; at < (shape->seats - 1) * shape->chunk_tokens;
	     at += self.blocks) {
		uint32_t seat = 1 + at / shape->chunk_tokens, slot = at % shape->chunk_tokens;
		uint32_t source = a->served[seat];
		struct moe_chunk chunk = moe_reduced(a, seat);
		struct piece *sum = (struct piece *)moe_record(a, chunk, slot);
		struct moe_terms partials;

		if (slot >= moe_slots(a, source) || !moe_takers(a, source)[slot])
			continue;
		moe_find_partials(self, a, source, slot, &partials);
		for (uint64_t i = self.thread; i < pieces; i += self.threads)
			sum[i] = narrow(moe_sum_partials(&partials, pieces, i));
		for (uint32_t k = self.thread; k < shape->top_k; k += self.threads)
			moe_sum_values(a, chunk, slot)[k] =
				moe_sum_floats(&partials, shape->hidden + k);
		if (!self.thread)
			*moe_stamp_of(a, chunk, slot) = moe_stamp(a);
	}
}

RAIL_DEVICE void moe_gather_token(struct grid_thread self, const struct moe_arguments *a,
				  uint32_t slot)
{
	const struct moe_shape *shape = &a->shape;
	uint64_t pieces = moe_pieces(a), token = moe_first_token(a) + slot;
	struct piece *output = (struct piece *)a->call.output + token * pieces;
	struct moe_terms partials, sums;

	moe_find_partials(self, a, shape->rank, slot, &partials);
	sums.count = 0;
	for (uint32_t node = 0; node < shape->nodes; node++)
		if (node != shape->node && moe_own_takers(a, node)[slot])
			moe_add_term(self, a, &sums, moe_came_home(a, node, shape->node), slot,
				     a->gateways[node]);
	for (uint64_t i = self.thread; i < pieces; i += self.threads) {
		struct widened sum = moe_sum_partials(&partials, pieces, i);

		for (uint32_t k = 0; k < sums.count; k++)
			widened_add(&sum, widen(((const struct piece *)sums.records[k])[i]), 1);
		output[i] = narrow(sum);
	}
	for (uint32_t k = self.thread; a->call.output_floats && k < shape->top_k; k += self.threads)
		a->call.output_floats[token * shape->top_k + k] =
			moe_sum_floats(&partials, shape->hidden + k) +
			moe_sum_floats(&sums, shape->hidden / 2 + k);
}

/* A block for each token of this rank's chunk. */
KERNEL(moe_gather, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;

	if (moe_is_idle(self, a))
		return;
	for (uint32_t slot = self.block; slot < moe_slots(a, a->shape.rank); slot += self.blocks)
		moe_gather_token(self, a, slot);
}
