/* The two ends of a dispatch: tokens become records, and records become rows. */
#pragma once

#include "gpu/kernels/moe/numbers.h"
#include "gpu/kernels/moe/outward.h"

RAIL_DEVICE uint32_t moe_row_bytes(const struct moe_arguments *a)
{
	return a->call.cargo == MOE_FP8 ? a->shape.hidden : a->shape.hidden * 2;
}

RAIL_DEVICE uint32_t moe_scales(const struct moe_arguments *a)
{
	return a->call.cargo == MOE_FP8 ? a->shape.hidden / MOE_SCALE_GROUP : 0;
}

RAIL_DEVICE void moe_cast(struct grid_thread self, const struct moe_arguments *a, char *record,
			  uint64_t token)
{
	const uint32_t in_group = MOE_SCALE_GROUP / 8, hidden = a->shape.hidden;
	const struct piece *bf16 = (const struct piece *)a->call.input + token * (hidden / 8);
	float *scales = (float *)(record + hidden);

	for (uint64_t group = self.thread; group < hidden / MOE_SCALE_GROUP; group += self.threads)
		scales[group] = e4m3_scale(bf16 + group * in_group, in_group);
	block_sync(self);
	for (uint64_t i = self.thread; i < hidden / 16; i += self.threads)
		((struct piece *)record)[i] = e4m3_piece(bf16 + 2 * i, scales[2 * i / in_group]);
}

/* A block for each token of this rank's chunk. */
KERNEL(moe_pack, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	struct moe_chunk chunk = moe_outward_chunk(a, a->shape.rank);
	uint32_t row_bytes = moe_row_bytes(a), scales = moe_scales(a);

	if (moe_is_idle(self, a))
		return;
	for (uint32_t slot = self.block; slot < moe_slots(a, a->shape.rank); slot += self.blocks) {
		uint64_t token = moe_first_token(a) + slot;
		char *record = moe_record(a, chunk, slot);

		if (!self.thread)
			*moe_stamp_of(a, chunk, slot) = moe_stamp(a);
		if (a->call.casts) {
			moe_cast(self, a, record, token);
			continue;
		}
		block_copy(self, record, (const char *)a->call.input + token * row_bytes,
			   row_bytes);
		for (uint32_t i = self.thread; i < scales; i += self.threads)
			((float *)(record + row_bytes))[i] =
				a->call.input_floats[token * scales + i];
	}
}

RAIL_DEVICE void moe_write_row(struct grid_thread self, const struct moe_arguments *a,
			       const char *record, struct moe_share share, uint32_t source,
			       uint32_t token)
{
	const struct moe_call *call = &a->call;
	uint32_t row_bytes = moe_row_bytes(a), scales = moe_scales(a);
	uint64_t row = share.row;

	block_copy(self, (char *)call->output + row * row_bytes, record, row_bytes);
	for (uint32_t i = self.thread; i < scales; i += self.threads)
		call->output_floats[row * scales + i] = ((const float *)(record + row_bytes))[i];
	if (!self.thread && call->row_weights)
		call->row_weights[row] = share.weight;
	if (!self.thread && call->row_origins) {
		call->row_origins[2 * row] = source;
		call->row_origins[2 * row + 1] = token;
	}
}

/* A block for each token of each rank's chunk. */
KERNEL(moe_unpack, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;

	if (moe_is_idle(self, a))
		return;
	for (uint32_t i = self.block; i < shape->ranks * shape->chunk_tokens; i += self.blocks) {
		uint32_t source = i / shape->chunk_tokens, slot = i % shape->chunk_tokens;
		struct moe_chunk chunk = moe_outward_chunk(a, source);
		uint64_t index = moe_round_index(a, source) + slot;
		uint32_t count = slot < moe_slots(a, source) ? a->routing.share_counts[index] : 0;

		if (count && !self.thread)
			moe_check_stamp(a, chunk, slot, source);
		for (uint32_t k = 0; k < count; k++)
			moe_write_row(self, a, moe_record(a, chunk, slot),
				      a->routing.shares[index * shape->top_k + k], source,
				      moe_first_token(a) + slot);
	}
}
