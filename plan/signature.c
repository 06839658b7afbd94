#include "plan/signature.h"

#include <inttypes.h>

const char *operation_name(enum operation_kind kind)
{
	static const char *const names[OP_KINDS] = {
		[OP_BARRIER] = "barrier",
		[OP_ALLREDUCE] = "all-reduce",
		[OP_REDUCE] = "reduce",
		[OP_BROADCAST] = "broadcast",
		[OP_ALLGATHER] = "all-gather",
		[OP_ALLGATHERV] = "all-gather-v",
		[OP_REDUCE_SCATTER] = "reduce-scatter",
		[OP_ALLTOALL] = "all-to-all",
		[OP_ALLTOALLV] = "all-to-all-v",
		[OP_GATHER] = "gather",
		[OP_SCATTER] = "scatter",
		[OP_SEND] = "send",
		[OP_RECV] = "receive",
	};

	return (unsigned)kind < OP_KINDS ? names[kind] : "unknown";
}

int signature_check(const struct signature *signature, uint32_t ranks, struct fault *fault)
{
	const char *name = operation_name(signature->kind);

	switch (signature_flaw(signature, ranks)) {
	case FLAW_KIND:
		return fault_set(fault, -EINVAL, "operation kind %u is unknown", signature->kind);
	case FLAW_TYPE:
		return fault_set(fault, -EINVAL, "%s: the type is not a rail_type", name);
	case FLAW_REDUCTION:
		return fault_set(fault, -EINVAL, "%s: the reduction is not a rail_op", name);
	case FLAW_BITWISE:
		return fault_set(fault, -EINVAL,
				 "%s: reduction %s is bitwise and needs an integer type, not %s",
				 name, reduction_name(signature->op),
				 element_name(signature->type));
	case FLAW_ROOT:
		return fault_set(fault, -EINVAL, "%s: root %d is not a rank; use 0 to %u", name,
				 (int32_t)signature->root, ranks - 1);
	case FLAW_COUNT:
		return fault_set(fault, -EINVAL,
				 "%s: count %" PRIu64
				 " of %s overflows the limit of 1 TiB for a buffer",
				 name, signature->count, element_name(signature->type));
	case FLAW_NONE:
		break;
	}
	return 0;
}

static void append_names(struct fault *fault, const char *field, const char *a, uint32_t rank_a,
			 const char *b, uint32_t rank_b)
{
	fault_append(fault, "%s is %s on rank %u but %s on rank %u", field, a, rank_a, b, rank_b);
}

static void append_numbers(struct fault *fault, const char *field, uint64_t a, uint32_t rank_a,
			   uint64_t b, uint32_t rank_b)
{
	fault_append(fault, "%s is %" PRIu64 " on rank %u but %" PRIu64 " on rank %u", field, a,
		     rank_a, b, rank_b);
}

void signature_append_difference(struct fault *fault, const struct signature *a, uint32_t rank_a,
				 const struct signature *b, uint32_t rank_b)
{
	if (a->kind != b->kind)
		append_names(fault, "kind", operation_name(a->kind), rank_a,
			     operation_name(b->kind), rank_b);
	else if (a->type != b->type)
		append_names(fault, "type", element_name(a->type), rank_a, element_name(b->type),
			     rank_b);
	else if (a->op != b->op)
		append_names(fault, "reduction", reduction_name(a->op), rank_a,
			     reduction_name(b->op), rank_b);
	else if (a->root != b->root)
		append_numbers(fault, "root", a->root, rank_a, b->root, rank_b);
	else if (a->exact != b->exact)
		append_names(fault, "exact mode", a->exact ? "on" : "off", rank_a,
			     b->exact ? "on" : "off", rank_b);
	else if (a->count != b->count)
		append_numbers(fault, "count", a->count, rank_a, b->count, rank_b);
	else
		fault_append(
			fault,
			"rank %u runs it on its own stream or in slices, but rank %u does not; "
			"give both the same kind of memory, flags and RAIL_PROGRESS",
			a->is_meeting ? rank_a : rank_b, a->is_meeting ? rank_b : rank_a);
}
