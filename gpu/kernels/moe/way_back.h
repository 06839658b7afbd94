/* The two hops of a combine, each behind a gate: members to gateways, and gateways to sources. */
#pragma once

#include "gpu/kernels/moe/step.h"

RAIL_DEVICE struct moe_chunk moe_weighed(const struct moe_arguments *a, uint32_t source)
{
	return moe_chunk_at(a, a->layout.weighed, source, a->layout.partial_record);
}

/* Where a member's partial sums for a source are, on that source's gateway. */
RAIL_DEVICE struct moe_chunk moe_handed_in(const struct moe_arguments *a, uint32_t source,
					   uint32_t member)
{
	const struct moe_place *place = &a->places[source];

	if (member == place->gateway)
		return moe_weighed(a, source);
	return moe_chunk_at(a, a->layout.handed_in,
			    place->seat * (a->shape.members - 1) +
				    moe_among_others(member, place->gateway),
			    a->layout.partial_record);
}

RAIL_DEVICE struct moe_chunk moe_reduced(const struct moe_arguments *a, uint32_t seat)
{
	return moe_chunk_at(a, a->layout.reduced, seat - 1, a->layout.sum_record);
}

/* Where a node's sums are, on a source of node `home`. */
RAIL_DEVICE struct moe_chunk moe_came_home(const struct moe_arguments *a, uint32_t node,
					   uint32_t home)
{
	return moe_chunk_at(a, a->layout.came_home, moe_among_others(node, home),
			    a->layout.sum_record);
}

RAIL_DEVICE uint64_t moe_iteration(const struct moe_arguments *a)
{
	return a->state->back_steps + a->round + 1;
}

RAIL_DEVICE uint32_t moe_flag(const struct moe_arguments *a)
{
	return MOE_FIRST_FLAG + (uint32_t)moe_iteration(a);
}

/* Between a block's puts and its gates. Returns whether any of its threads has failed. A flag
 * covers nothing by itself, but lands after what was flushed, the flag before it included. */
RAIL_DEVICE bool moe_drain(struct grid_thread self, const struct moe_arguments *a, bool failed)
{
	failed = block_any(self, failed);
	if (failed || !a->shape.uses_flags)
		return failed;
	return block_any(self, !self.thread && moe_failed(a, rail_dev_flush(&a->dev, 0)));
}

RAIL_DEVICE bool moe_open_gate(const struct moe_arguments *a, rail_peer peer, uint32_t gate)
{
	rail_place flag = rail_at(a->window, gate * sizeof(uint32_t));

	return moe_failed(a, a->shape.uses_flags
				     ? rail_dev_put_value(&a->dev, 0, peer, flag, moe_flag(a),
							  sizeof(uint32_t), rail_quiet())
				     : rail_dev_signal(&a->dev, 0, peer,
						       rail_strong(a->shape.ranks + gate, 1)));
}

RAIL_DEVICE bool moe_await_gate(const struct moe_arguments *a, const rail_dev *dev, uint32_t gate,
				uint32_t rank)
{
	const uint32_t *flag = (const uint32_t *)a->window_memory + gate;

	return moe_failed(a, a->shape.uses_flags
				     ? rail_dev_value_wait(dev, flag, moe_flag(a), 32, rank)
				     : rail_dev_signal_wait_from(dev, 0, a->shape.ranks + gate,
								 moe_iteration(a), 64, rank));
}

RAIL_DEVICE rail_peer moe_other_member(const struct moe_arguments *a, uint32_t other)
{
	return rail_in_team(RAIL_TEAM_NODE, moe_skipping(other, a->shape.member));
}

/* A block for each other member of the node. */
KERNEL(moe_hand_in, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	uint32_t others = a->shape.members - 1, own = a->shape.member;
	bool failed = false;

	if (self.block >= others || moe_is_idle(self, a))
		return;
	for (uint32_t other = self.block; other < others; other += self.blocks) {
		rail_peer peer = moe_other_member(a, other);

		for (uint32_t source = 0; !failed && source < a->shape.ranks; source++)
			if (a->places[source].gateway == peer.index)
				failed = moe_put_records(
					self, a, peer, moe_handed_in(a, source, own),
					moe_weighed(a, source), moe_slots(a, source),
					moe_takers(a, source), moe_bit(own));
	}
	failed = moe_drain(self, a, failed);
	for (uint32_t other = self.block; !failed && !self.thread && other < others;
	     other += self.blocks)
		failed = moe_open_gate(a, moe_other_member(a, other), own);
}

KERNEL(moe_await_members, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	bool failed = moe_is_idle(self, a);

	for (uint32_t other = grid_index(self); !failed && other < a->shape.members - 1;
	     other += grid_size(self)) {
		rail_peer peer = moe_other_member(a, other);

		failed = moe_await_gate(a, &a->dev, peer.index, rail_dev_world_rank(&a->dev, peer));
	}
}

/* A block for each rank of another node that this one serves. */
KERNEL(moe_send_home, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	const struct moe_shape *shape = &a->shape;
	bool failed = false;

	if (1 + self.block >= shape->seats || moe_is_idle(self, a))
		return;
	for (uint32_t seat = 1 + self.block; !failed && seat < shape->seats; seat += self.blocks) {
		uint32_t source = a->served[seat];

		failed = moe_put_records(self, a, rail_in_world(source),
					 moe_came_home(a, shape->node, a->places[source].node),
					 moe_reduced(a, seat), moe_slots(a, source),
					 moe_takers(a, source), MOE_ANY_MEMBER);
	}
	failed = moe_drain(self, a, failed);
	for (uint32_t seat = 1 + self.block; !failed && !self.thread && seat < shape->seats;
	     seat += self.blocks)
		failed = moe_open_gate(a, rail_in_world(a->served[seat]),
				       shape->widest_node + shape->node);
}

KERNEL(moe_await_gateways, struct moe_arguments)
{
	const struct moe_arguments *a = arguments;
	rail_dev patient = moe_patient(&a->dev);
	bool failed = moe_is_idle(self, a);

	for (uint32_t node = grid_index(self); !failed && node < a->shape.nodes;
	     node += grid_size(self))
		if (node != a->shape.node)
			failed = moe_await_gate(a, &patient, a->shape.widest_node + node,
						a->gateways[node]);
}
