/* What the kernels of a step share: where its records are, how they are sent, and how it fails. */
#pragma once

#include <railyard/device.h>

#include "gpu/kernel.h"
#include "gpu/kernels/moe/arguments.h"

#define MOE_ANY_MEMBER (~(uint64_t)0)

RAIL_DEVICE uint64_t moe_bit(uint32_t member)
{
	return (uint64_t)1 << member;
}

/* The index of the `other`th of all but `own`, and its inverse. */
RAIL_DEVICE uint32_t moe_skipping(uint32_t other, uint32_t own)
{
	return other + (other >= own);
}

RAIL_DEVICE uint32_t moe_among_others(uint32_t index, uint32_t own)
{
	return index - (index > own);
}

RAIL_DEVICE void moe_stop(const struct moe_arguments *a, enum moe_trouble trouble, uint32_t rank)
{
	rail_store64(&a->state->trouble, (uint64_t)rank << 32 | trouble);
}

/* Takes the result of a call to device.h. */
RAIL_DEVICE bool moe_failed(const struct moe_arguments *a, int result)
{
	if (result < 0)
		moe_stop(a, MOE_COMM_FAILED, 0);
	return result < 0;
}

/* Every kernel starts here. A block decides as one, since another may stop at any moment. Calls
 * launch the rounds of max_tokens, and those past the busiest rank's tokens do nothing. */
RAIL_DEVICE bool moe_is_idle(struct grid_thread self, const struct moe_arguments *a)
{
	if (a->call.cargo != MOE_TABLES && a->round >= a->routing.head->rounds)
		return true;
	return block_any(self, !self.thread && rail_load64(&a->state->trouble));
}

RAIL_DEVICE uint64_t moe_step(const struct moe_arguments *a)
{
	return a->state->outward_steps + a->state->back_steps + a->round;
}

/* Ranks that disagree about the call, its format or its routing expect different stamps. */
RAIL_DEVICE uint64_t moe_stamp(const struct moe_arguments *a)
{
	uint32_t routing = a->call.cargo == MOE_TABLES ? 0 : a->routing.head->step;

	return moe_step(a) << 32 | routing << 4 | a->call.cargo;
}

RAIL_DEVICE uint64_t moe_stage(const struct moe_arguments *a)
{
	return a->layout.first_stage +
	       (moe_step(a) & (a->layout.stages - 1)) * a->layout.stage_bytes;
}

/* The records of one source in one round. */
struct moe_chunk {
	uint64_t offset; /* in the window */
	uint32_t record_bytes;
};

RAIL_DEVICE struct moe_chunk moe_chunk_at(const struct moe_arguments *a, uint64_t start,
					  uint32_t index, uint32_t record_bytes)
{
	struct moe_chunk chunk = { moe_stage(a) + start +
					   (uint64_t)index * a->shape.chunk_tokens * record_bytes,
				   record_bytes };

	return chunk;
}

RAIL_DEVICE char *moe_record(const struct moe_arguments *a, struct moe_chunk chunk, uint32_t slot)
{
	return a->window_memory + chunk.offset + (uint64_t)slot * chunk.record_bytes;
}

RAIL_DEVICE uint64_t *moe_stamp_of(const struct moe_arguments *a, struct moe_chunk chunk,
				   uint32_t slot)
{
	return (uint64_t *)moe_record(a, chunk, slot + 1) - 1;
}

RAIL_DEVICE void moe_check_stamp(const struct moe_arguments *a, struct moe_chunk chunk,
				 uint32_t slot, uint32_t writer)
{
	if (*moe_stamp_of(a, chunk, slot) != moe_stamp(a))
		moe_stop(a, MOE_OTHER_CALL, writer);
}

RAIL_DEVICE uint32_t moe_first_token(const struct moe_arguments *a)
{
	return a->round * a->shape.chunk_tokens;
}

/* How many of a source's tokens are in this round. */
RAIL_DEVICE uint32_t moe_slots(const struct moe_arguments *a, uint32_t source)
{
	uint32_t tokens = a->routing.tokens[source], first = moe_first_token(a);
	uint32_t left = tokens > first ? tokens - first : 0;

	return left < a->shape.chunk_tokens ? left : a->shape.chunk_tokens;
}

/* Where this round starts in an array of [][max_tokens]. */
RAIL_DEVICE uint64_t moe_round_index(const struct moe_arguments *a, uint32_t outer)
{
	return (uint64_t)outer * a->shape.max_tokens + moe_first_token(a);
}

RAIL_DEVICE const uint64_t *moe_takers(const struct moe_arguments *a, uint32_t source)
{
	return a->routing.takers + moe_round_index(a, source);
}

RAIL_DEVICE const uint64_t *moe_own_takers(const struct moe_arguments *a, uint32_t node)
{
	return a->routing.own_takers + moe_round_index(a, node);
}

/* The block puts the records that one of `members` takes, neighbours as one put. Returns whether
 * this thread failed. */
RAIL_DEVICE bool moe_put_records(struct grid_thread self, const struct moe_arguments *a,
				 rail_peer peer, struct moe_chunk to, struct moe_chunk from,
				 uint32_t slots, const uint64_t *takers, uint64_t members)
{
	for (uint32_t slot = self.thread; slot < slots; slot += self.threads) {
		uint64_t skip = (uint64_t)slot * from.record_bytes;
		uint32_t end = slot + 1;

		if (!(takers[slot] & members) || (slot && takers[slot - 1] & members))
			continue;
		while (end < slots && takers[end] & members)
			end++;
		if (moe_failed(a,
			       rail_dev_put(&a->dev, 0, peer, rail_at(a->window, to.offset + skip),
					    rail_at(a->window, from.offset + skip),
					    (uint64_t)(end - slot) * from.record_bytes,
					    rail_quiet())))
			return true;
	}
	return false;
}

/* For a wait on a rank that may itself be waiting. The wait nearer to the absent rank then times
 * out first, and names the right one. */
RAIL_DEVICE rail_dev moe_patient(const rail_dev *dev)
{
	rail_dev patient = *dev;

	if (patient.timeout_ns < ~(uint64_t)0 / 2)
		patient.timeout_ns += patient.timeout_ns / 2;
	return patient;
}

RAIL_DEVICE void moe_tell_host(const struct moe_arguments *a)
{
	struct moe_report *report = a->report;

	if (a->state->trouble) {
		rail_store64(&report->trouble, a->state->trouble);
	} else if (a->call.cargo == MOE_TABLES && a->routing.head->verdict.refusal &&
		   !rail_load32(&report->has_verdict)) {
		report->verdict = a->routing.head->verdict;
		rail_store32(&report->has_verdict, 1);
	}
}

/* The last kernel of a call. */
KERNEL(moe_advance, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;

	if (grid_index(self))
		return;
	if (a->report)
		moe_tell_host(a);
	if (a->call.cargo == MOE_TABLES)
		a->state->outward_steps++;
	else if (a->call.cargo == MOE_BF16 || a->call.cargo == MOE_FP8)
		a->state->outward_steps += a->routing.head->rounds;
	else
		a->state->back_steps += a->routing.head->rounds;
}
