#include "libclient/device/parts.h"

#include "libclient/order.h"

static int share(struct rail_comm *comm, const struct allocation *allocation, const char *at,
		 struct buffer_ref *ref)
{
	if (!allocation)
		return 0;
	*ref = (struct buffer_ref){
		.offset = (uint64_t)(at - allocation->base),
		.handle = allocation->handle,
		.access = BUFFER_SHARED,
		.memory_kind = allocation->is_on_device ? MEMORY_DEVICE : MEMORY_HOST,
	};
	return mappings_expose(comm, allocation);
}

static const struct allocation *holder(const struct stream_call *call, const struct side *side,
				       const struct allocation *staged)
{
	if (call->route == ROUTE_PINNED)
		return NULL;
	if (side->is_staged)
		return staged;
	return side == &call->input && call->input_is_overwritten ? NULL : side->allocation;
}

static char *place_of(const struct stream_call *call, const struct side *side, uint32_t slice)
{
	if (!side->bytes || side->is_staged)
		return side->at;
	return side->at +
	       slice * call->slice_count * element_bytes(call->descriptor.signature.type);
}

static int describe_slice(struct stream_call *call, uint32_t slice, struct operation *operation,
			  const struct allocation *staged)
{
	struct descriptor *descriptor = &operation->descriptor;
	uint64_t output_bytes = call->output.bytes;
	bool is_message = descriptor->signature.kind >= OP_SEND;
	int r;

	operation->input = place_of(call, &call->input, slice);
	operation->output = place_of(call, &call->output, slice);
	operation->input_bytes = call->input.bytes;
	operation->table = call->table ? call->table + call->ranks : NULL;
	if (call->slices) {
		descriptor->signature.count = stream_call_slice(call, slice);
		operation->input_bytes = MIN(call->input.bytes, descriptor_bytes(descriptor));
		output_bytes = MIN(output_bytes, descriptor_bytes(descriptor));
	}
	operation->small = call->route != ROUTE_DEVICE && !is_message &&
			   collective_is_small(call->comm, operation->input_bytes, output_bytes);
	if (operation->small || (is_message && descriptor_bytes(descriptor) <= MESSAGE_EAGER_BYTES))
		return 0;
	r = share(call->comm, holder(call, &call->input, staged), operation->input,
		  &descriptor->input);
	if (r >= 0)
		r = share(call->comm, holder(call, &call->output, staged), operation->output,
			  &descriptor->output);
	if (stream_call_may_be_eager(call))
		operation->output = call->pinned + call->extra_offset + MESSAGE_EAGER_BYTES;
	return r;
}

int parts_describe(struct stream_call *call, const struct allocation *staged)
{
	bool meets = parts_stages(call);
	int r = 0;

	comm_lock(call->comm);
	for (uint32_t i = 0; i < call->part_count && r >= 0; i++) {
		struct rail_request *part = &call->parts[i];

		part->comm = call->comm;
		part->done = true;
		part->report = call->report;
		part->operation.descriptor = call->descriptor;
		part->operation.timeout_ns = call->timeout_ns;
		if (meets && !i)
			part->operation.descriptor.signature.is_meeting = part->operation.small =
				true;
		else
			r = describe_slice(call, i - meets, &part->operation, staged);
	}
	comm_unlock(call->comm);
	return r;
}

void parts_hold(struct stream_call *call, enum hold hold)
{
	comm_lock(call->comm);
	for (uint32_t i = 0; i < call->part_count; i++) {
		struct rail_request *part = &call->parts[i];

		part->done = false;
		part->operation.loan = call->route == ROUTE_FOLD ? LOAN_ASKED : LOAN_NONE;
		/* A stream that waits is, to `railctl why`, a thread that does. */
		attention_begin(&part->operation.attention, WAITER_FOR_ALL);
		order_hold(part, hold);
	}
	comm_unlock(call->comm);
}

static void make_ready(struct stream_call *call, struct rail_request *part)
{
	struct operation *operation = &part->operation;

	if (call->device_scalar && call->route != ROUTE_FOLD)
		memcpy(&operation->descriptor.scalar, call->pinned + call->extra_offset,
		       element_bytes(call->descriptor.signature.type));
	if (stream_call_may_be_eager(call))
		memcpy(operation->output, call->pinned + call->extra_offset, MESSAGE_EAGER_BYTES);
	/* Posting an eager send rewrites this, and a replay may be out of credit. */
	if (operation->descriptor.input.access == BUFFER_INLINE)
		operation->descriptor.input = (struct buffer_ref){ 0 };
	timing_begin(operation, timing_sample(&call->comm->sampler,
					      MAX(call->input.bytes, call->output.bytes)));
	part->hold = HOLD_READY;
}

bool parts_reach(struct stream_call *call, uint32_t stage)
{
	uint32_t step = stage - call->first_stage;
	struct operation *first = &call->parts->operation;

	if (stage > 1 && (stage < call->first_stage || step > parts_stages(call)))
		return false;
	comm_lock(call->comm);
	for (uint32_t i = 0; i < call->part_count && stage == 1; i++)
		call->parts[i].hold = HOLD_BEGUN;
	if (step == 0)
		make_ready(call, call->parts);
	if (step < call->slices)
		make_ready(call, &call->parts[1 + step]);
	if (step == 1 && first->loan == LOAN_GRANTED)
		first->loan = LOAN_FILLED;
	if (step == 2 && first->loan == LOAN_MET)
		first->loan = LOAN_RETURNED;
	comm_unlock(call->comm);
	return step == 0 || step < call->slices;
}

static bool has_succeeded(const struct rail_request *part)
{
	return part->done && !part->operation.result;
}

/* A failure opens nothing by itself: the call first ends for good. */
bool parts_allow(const struct stream_call *call, uint32_t stage, bool is_last)
{
	uint32_t step = stage - call->first_stage;

	if (!parts_stages(call))
		return !is_last || has_succeeded(call->parts);
	if (step >= parts_stages(call))
		return true;
	if (call->slices)
		return has_succeeded(&call->parts[1 + step]);
	return call->parts->operation.loan == (step ? LOAN_MET : LOAN_GRANTED);
}

/*
 * What a stream does is fixed before the message is known. So it XORs the head of the buffer with
 * the change that an eager message made to a copy of it, which is none if the daemon did the work.
 */
static void leave_change_of_head(const struct stream_call *call)
{
	const char *before = call->pinned + call->extra_offset;
	char *after = call->parts->operation.output;

	fold_run(&(struct fold){
		.type = ELEMENT_U8,
		.op = REDUCE_XOR,
		.source_count = 2,
		.target_count = 1,
		.sources = (struct fold_source[]){ { .data = before }, { .data = after } },
		.targets = (void *[]){ after },
		.count = MESSAGE_EAGER_BYTES,
	});
}

void parts_open(struct stream_call *call, uint32_t stage, bool is_last)
{
	if (call->route == ROUTE_FOLD && stage == call->first_stage && !call->device_scalar)
		memcpy(call->pinned + call->rank * FOLD_SLOT_BYTES + FOLD_INPUT_BYTES,
		       &call->descriptor.scalar, sizeof(call->descriptor.scalar));
	if (is_last && stream_call_may_be_eager(call))
		leave_change_of_head(call);
}

bool parts_have_ended(const struct stream_call *call)
{
	for (uint32_t i = call->part_count; i--;)
		if (!call->parts[i].done)
			return false;
	return true;
}

bool parts_have_succeeded(const struct stream_call *call)
{
	return has_succeeded(&call->parts[call->part_count - 1]);
}
