/*
 * The outward trip of tables and tokens. A source's data lies at the same offset on every rank, and
 * signal s counts the steps in which source s's has come, from s itself or from its gateway.
 */
#pragma once

#include "gpu/kernels/moe/step.h"

RAIL_DEVICE uint64_t moe_table_offset(const struct moe_arguments *a, uint32_t source)
{
	return moe_stage(a) + source * a->layout.table_bytes;
}

RAIL_DEVICE struct moe_table_head *moe_table(const struct moe_arguments *a, uint32_t source)
{
	return (struct moe_table_head *)(a->window_memory + moe_table_offset(a, source));
}

/* A rank with too many tokens sends only their number. */
RAIL_DEVICE uint32_t moe_listed(const struct moe_arguments *a, uint32_t tokens)
{
	return tokens <= a->shape.max_tokens ? tokens : 0;
}

/* It starts at one place in both formats, so a rank that uses the wrong one spoils only its own. */
RAIL_DEVICE struct moe_chunk moe_outward_chunk(const struct moe_arguments *a, uint32_t source)
{
	struct moe_chunk chunk = moe_chunk_at(a, 0, source, a->layout.bf16_record);

	if (a->call.cargo == MOE_FP8)
		chunk.record_bytes = a->layout.fp8_record;
	return chunk;
}

/* The block gives a peer what `members` take of a source's data. Returns whether that failed. */
RAIL_DEVICE bool moe_pass(struct grid_thread self, const struct moe_arguments *a, uint32_t source,
			  rail_peer peer, const uint64_t *takers, uint64_t members)
{
	rail_notify arrival = rail_strong(source, 1);
	int r = 0;

	if (a->call.cargo == MOE_TABLES) {
		rail_place table = rail_at(a->window, moe_table_offset(a, source));
		uint32_t tokens = moe_listed(a, moe_table(a, source)->tokens);

		if (!self.thread)
			r = rail_dev_put(&a->dev, 0, peer, table, table,
					 moe_table_bytes(&a->shape, tokens), arrival);
	} else {
		struct moe_chunk chunk = moe_outward_chunk(a, source);

		if (block_any(self, moe_put_records(self, a, peer, chunk, chunk,
						    moe_slots(a, source), takers, members)))
			return true;
		if (!self.thread)
			r = rail_dev_signal(&a->dev, 0, peer, arrival);
	}
	return block_any(self, moe_failed(a, r));
}

RAIL_DEVICE bool moe_pass_to_member(struct grid_thread self, const struct moe_arguments *a,
				    uint32_t source, uint32_t other)
{
	uint32_t member = moe_skipping(other, a->shape.member);

	return moe_pass(self, a, source, rail_in_team(RAIL_TEAM_NODE, member),
			moe_takers(a, source), moe_bit(member));
}

/* The wait is for the last hop's sender: a source may have left before its gateway forwards. */
RAIL_DEVICE bool moe_source_failed(const struct moe_arguments *a, const rail_dev *dev,
				   uint32_t source)
{
	const struct moe_place *place = &a->places[source];
	uint32_t sender =
		place->gateway == a->shape.member
			? source
			: rail_dev_world_rank(dev, rail_in_team(RAIL_TEAM_NODE, place->gateway));

	return moe_failed(a, rail_dev_signal_wait_from(dev, 0, source,
						       a->state->outward_steps + a->round + 1, 64,
						       sender));
}

/* A block for each peer. Other nodes come first, and each node starts with a different one. */
KERNEL(moe_send, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;
	uint32_t far = shape->nodes - 1;
	bool failed = moe_is_idle(self, a);

	for (uint32_t i = self.block; !failed && i < far + shape->members - 1; i += self.blocks) {
		uint32_t node = (shape->node + 1 + i) % shape->nodes;

		failed = i < far ? moe_pass(self, a, shape->rank, rail_in_world(a->gateways[node]),
					    moe_own_takers(a, node), MOE_ANY_MEMBER)
				 : moe_pass_to_member(self, a, shape->rank, i - far);
	}
}

/* A block for each rank of another node that this one serves. */
KERNEL(moe_forward, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	bool failed = moe_is_idle(self, a);

	for (uint32_t seat = 1 + self.block; !failed && seat < a->shape.seats;
	     seat += self.blocks) {
		uint32_t source = a->served[seat];

		failed = block_any(self, !self.thread && moe_source_failed(a, &a->dev, source));
		for (uint32_t other = 0; !failed && other < a->shape.members - 1; other++)
			failed = moe_pass_to_member(self, a, source, other);
	}
}

KERNEL(moe_await_sources, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	rail_dev patient = moe_patient(&a->dev);
	bool failed = moe_is_idle(self, a);

	for (uint32_t source = grid_index(self); !failed && source < a->shape.ranks;
	     source += grid_size(self))
		if (source != a->shape.rank)
			failed = moe_source_failed(
				a, a->places[source].node == a->shape.node ? &a->dev : &patient,
				source);
}
