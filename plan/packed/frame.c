/* All of a packed plan that no forest changes: the ranks' phases, and what they leave in scratch.
 */
#include "plan/algorithms.h"
#include "plan/packed/shape.h"

static void begin(struct builder *b, const struct tuning *tuning)
{
	struct packed_shape shape = packed_shape(b->topology, tuning, &b->request->signature);

	builder_begin(b, shape.window);
	b->plan->is_packed = true;
	b->plan->depth = shape.depth;
	b->plan->frame = (struct packed_frame){ .bytes = b->block_bytes };
}

/* Takes the pending operands as the site's values. Only those that may be sent as they are need a
 * way out of device memory. */
static void keep_values(struct builder *b, bool may_be_sent)
{
	struct plan *plan = b->plan;
	uint32_t count = plan->pending.count;

	for (uint32_t i = 0; i < count && !b->error; i++) {
		struct operand value = plan->pending.items[i];

		if (may_be_sent)
			value.data = builder_sendable(b, value.data, b->block_bytes);
		builder_push(b, value);
	}
	plan->frame.first_value = plan->operands.count;
	plan->frame.value_count = count;
	builder_keep_pending(b, b->block_bytes);
}

static int finish(struct builder *b, const struct tuning *tuning)
{
	const struct signature *signature = &b->request->signature;
	struct plan *plan = b->plan;
	struct packed_frame *frame = &plan->frame;
	int r;

	frame->strands_at = plan->scratch_bytes;
	frame->factors_at =
		frame->strands_at +
		plan->window * packed_strand_windows(b->topology, tuning, signature, b->members);
	plan->scratch_bytes = frame->factors_at + packed_factor_room(b->topology, signature);
	plan->computes_in_scratch |= plan->scratch_bytes > frame->strands_at;
	frame->operand_count = plan->operands.count;
	frame->home_count = plan->homes.count;
	frame->bounce_count = plan->bounce_count;
	/* Ranks wait for the daemon only if the network phase has a step. */
	builder_wait(b, STEP_WAIT)->bytes = b->block_bytes;
	r = builder_finish(b);
	plan->strand_count = 0;
	return r;
}

/*
 * Whether the site's inputs can be reduced ahead of the strands, by whoever claims the round. That
 * would round a narrow float, which the site may do only in the trees of which it is a leaf.
 */
static bool folds_ahead(const struct builder *b)
{
	const struct signature *signature = &b->request->signature;

	return !signature_needs_raw_operands(signature) && !packed_partials_round(signature) &&
	       (b->members > 1 || signature->op == REDUCE_PREMUL_SUM);
}

static void frame_reduction(struct builder *b, const struct tuning *tuning)
{
	const struct signature *signature = &b->request->signature;
	struct destination to = { .members = signature->kind == OP_REDUCE
						     ? builder_member_bit(b, signature->root)
						     : b->everyone };
	uint64_t still_read = 0;

	if (folds_ahead(b)) {
		builder_push(b,
			     (struct operand){ .data = builder_site_partial(b, 0, b->block_bytes),
					       .weight = b->members });
	} else {
		builder_push_members(b, 0, b->block_bytes);
		still_read = ~b->request->private_inputs;
	}
	keep_values(b, signature_needs_raw_operands(signature) ||
			       (b->members == 1 && signature->op != REDUCE_PREMUL_SUM));
	/* Any output may be its member's input, which a round that is redone reads again. */
	if (to.members)
		b->plan->frame.result = builder_landing(b, b->block_bytes, to,
							tuning->packed.commits ? still_read : 0);
}

static void frame_broadcast(struct builder *b)
{
	uint32_t root = b->request->signature.root;
	struct destination everyone = { .members = b->everyone };
	struct ref value;

	if (!builder_member_bit(b, root)) {
		b->plan->frame.result = builder_landing(b, b->block_bytes, everyone, 0);
		return;
	}
	value = builder_deliver_input(b, b->topology->local_of[root], 0, b->block_bytes, everyone,
				      true);
	builder_push(b, (struct operand){ .data = value });
	keep_values(b, true);
}

int plan_packed_collective(struct builder *b, const struct tuning *tuning)
{
	begin(b, tuning);
	if (b->request->signature.kind == OP_BROADCAST)
		frame_broadcast(b);
	else
		frame_reduction(b, tuning);
	return finish(b, tuning);
}

int plan_relay(struct plan *plan, const struct topology *topology, const struct tuning *tuning,
	       const struct signature *signature)
{
	struct plan_request request = { .signature = *signature };
	struct builder b = { .plan = plan, .topology = topology, .request = &request };

	if (signature->kind == OP_SEND || !operation_is_packed(tuning, signature))
		return -EINVAL;
	b.block_bytes = signature->count * element_bytes(signature->type);
	begin(&b, tuning);
	return finish(&b, tuning);
}
