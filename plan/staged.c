/*
 * Reductions on a lone site whose buffers are all private. Only its owner can read a buffer, so
 * each part of the result is folded by a member that then need not stage its own operand.
 */
#include "plan/algorithms.h"

/* Bytes that one member folds, from the same place in every input. */
struct part {
	uint32_t owner;
	uint64_t offset, bytes;
};

/* Returns the scratch that one of the operands takes. */
static struct ref push_operands(struct builder *b, struct part part)
{
	struct ref staged = { 0 };

	for (uint32_t member = 0; member < b->members; member++) {
		struct operand raw = member == part.owner
					     ? builder_own_raw(b, member, part.offset)
					     : builder_raw(b, member, part.offset, part.bytes);

		if (member != part.owner)
			staged = raw.data;
		builder_push(b, raw);
	}
	return staged;
}

/* The result goes back in the cache lines that an operand came in, which the fold has just taken.
 */
void plan_allreduce_by_owners(struct builder *b)
{
	uint64_t even = plan_shard_bytes(b->block_bytes, b->members);

	for (uint32_t owner = 0; owner < b->members && owner * even < b->block_bytes; owner++) {
		struct part part = { owner, owner * even,
				     MIN(even, b->block_bytes - owner * even) };
		struct destination to = { .members = BIT(owner), .offset = part.offset };

		to.over = push_operands(b, part);
		builder_fold_by_owner(b, part.bytes, to);
		to.members = b->everyone & ~BIT(owner);
		builder_deliver(b, to.over, part.bytes, to);
	}
}

static void fold_for(struct builder *b, uint32_t owner, uint64_t offset)
{
	push_operands(b, (struct part){ owner, offset, b->block_bytes });
	builder_fold_last(b, b->block_bytes, (struct destination){ .members = BIT(owner) });
}

void plan_reduce_scatter_by_owners(struct builder *b)
{
	for (uint32_t owner = 0; owner < b->members; owner++)
		fold_for(b, owner, owner * b->block_bytes);
}

void plan_reduce_by_owner(struct builder *b)
{
	fold_for(b, b->request->signature.root, 0);
}
