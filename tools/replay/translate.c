#include "tools/replay/translate.h"

#include <inttypes.h>

#include "base/element.h"

/* What a buffer of librail may span. It also keeps every product and sum here from overflowing. */
#define MOST_BYTES (1024 * GIB)
#define MOST_DURATION_US (UINT64_C(24) * 3600 * 1000000)

static const uint8_t collective_kinds[CHAKRA_COLLECTIVES] = {
	[CHAKRA_ALL_REDUCE] = TRANSFER_ALLREDUCE,
	[CHAKRA_REDUCE] = TRANSFER_REDUCE,
	[CHAKRA_ALL_GATHER] = TRANSFER_ALLGATHER,
	[CHAKRA_GATHER] = TRANSFER_GATHER,
	[CHAKRA_SCATTER] = TRANSFER_SCATTER,
	[CHAKRA_BROADCAST] = TRANSFER_BROADCAST,
	[CHAKRA_ALL_TO_ALL] = TRANSFER_ALLTOALL,
	[CHAKRA_REDUCE_SCATTER] = TRANSFER_REDUCE_SCATTER,
	[CHAKRA_REDUCE_SCATTER_BLOCK] = TRANSFER_REDUCE_SCATTER,
	[CHAKRA_BARRIER] = TRANSFER_BARRIER,
};

static uint64_t peer_of(const struct chakra_node *node)
{
	return chakra_get(node, node->type == CHAKRA_SEND ? CHAKRA_COMM_DST : CHAKRA_COMM_SRC,
			  UINT64_MAX);
}

/* SKIP_REASONS if there is none. */
static enum skip_reason reason_to_skip(const struct chakra_node *node)
{
	switch (node->type) {
	case CHAKRA_METADATA:
	case CHAKRA_COMPUTE:
		return SKIP_REASONS;
	case CHAKRA_MEM_LOAD:
	case CHAKRA_MEM_STORE:
		return SKIP_MEMORY;
	case CHAKRA_SEND:
	case CHAKRA_RECV:
		if (peer_of(node) > INT32_MAX)
			return SKIP_NO_PEER;
		break;
	case CHAKRA_COLLECTIVE:
		if (!chakra_has(node, CHAKRA_COMM_TYPE))
			return SKIP_NO_COMM_TYPE;
		if (node->values[CHAKRA_COMM_TYPE] >= CHAKRA_COLLECTIVES)
			return SKIP_UNKNOWN_COMM_TYPE;
		if (node->values[CHAKRA_COMM_TYPE] == CHAKRA_BARRIER)
			return SKIP_REASONS;
		break;
	default:
		return SKIP_UNKNOWN_NODE_TYPE;
	}
	return chakra_has(node, CHAKRA_COMM_SIZE) ? SKIP_REASONS : SKIP_NO_COMM_SIZE;
}

static enum transfer_kind kind_of(const struct chakra_node *node)
{
	enum transfer_kind kind;

	if (node->type != CHAKRA_COLLECTIVE)
		return node->type == CHAKRA_SEND ? TRANSFER_SEND : TRANSFER_RECV;
	kind = collective_kinds[node->values[CHAKRA_COMM_TYPE]];
	if (kind == TRANSFER_ALLGATHER && node->recv_counts.count)
		return TRANSFER_ALLGATHERV;
	if (kind == TRANSFER_ALLTOALL && (node->recv_counts.count || node->send_counts.count))
		return TRANSFER_ALLTOALLV;
	return kind;
}

static int out_of_range(const char *attribute, uint64_t value, uint64_t most, struct fault *fault)
{
	return fault_set(fault, -EINVAL, "has %s %" PRId64 ", which is not from 0 to %" PRIu64,
			 attribute, (int64_t)value, most);
}

static int take_arguments(const struct chakra_node *node, struct transfer *transfer,
			  struct fault *fault)
{
	uint64_t type = chakra_get(node, CHAKRA_RAIL_TYPE, ELEMENT_U8);
	uint64_t op = transfer_reduces(transfer) ? chakra_get(node, CHAKRA_RAIL_OP, REDUCE_SUM) : 0;
	uint64_t root = transfer_has_root(transfer) ? chakra_get(node, CHAKRA_RAIL_ROOT, 0) : 0;

	transfer->bytes = node->values[CHAKRA_COMM_SIZE];
	if (transfer->bytes > MOST_BYTES)
		return out_of_range("comm_size", transfer->bytes, MOST_BYTES, fault);
	if (type >= ELEMENT_TYPES)
		return out_of_range("rail_type", type, ELEMENT_TYPES - 1, fault);
	if (op >= REDUCTIONS)
		return out_of_range("rail_op", op, REDUCTIONS - 1, fault);
	if (root > INT32_MAX)
		return out_of_range("rail_root", root, INT32_MAX, fault);
	if (!reduction_applies(op, type))
		return fault_set(fault, -EINVAL, "reduces %s by '%s', which is for integers",
				 element_name(type), reduction_name(op));
	transfer->type = (uint8_t)type;
	transfer->has_type = chakra_has(node, CHAKRA_RAIL_TYPE);
	transfer->op = (uint8_t)op;
	transfer->exact = transfer_reduces(transfer) && chakra_get(node, CHAKRA_RAIL_EXACT, 0);
	transfer->peer = (uint32_t)(transfer_is_message(transfer) ? peer_of(node) : root);
	transfer->tag = transfer_is_message(transfer) ? chakra_get(node, CHAKRA_COMM_TAG, 0) : 0;
	return 0;
}

static int take_list(struct program *program, struct chakra_list list, struct fault *fault)
{
	for (size_t i = 0; i < list.count; i++) {
		uint64_t *count = ARRAY_APPEND(program->counts, program->sizes.counts);

		if (!count)
			return out_of_memory(fault);
		*count = list.items[i];
		if (*count > MOST_BYTES)
			return out_of_range("a count of", *count, MOST_BYTES, fault);
	}
	return 0;
}

static int take_lists(const struct chakra_node *node, struct program *program,
		      struct transfer *transfer, struct fault *fault)
{
	int r;

	transfer->lists = program->sizes.counts;
	transfer->list_length = (uint32_t)node->recv_counts.count;
	r = take_list(program, node->recv_counts, fault);
	if (r < 0 || transfer->kind == TRANSFER_ALLGATHERV)
		return r;
	if (node->send_counts.count != node->recv_counts.count)
		return fault_set(fault, -EINVAL,
				 "has %zu rail_send_counts but %zu rail_recv_counts",
				 node->send_counts.count, node->recv_counts.count);
	return take_list(program, node->send_counts, fault);
}

static int add_transfer(const struct chakra_node *node, struct program *program,
			struct seating *seating, struct fault *fault)
{
	int r = seating_name(seating, node->group, fault);
	struct transfer *transfer;

	if (r < 0)
		return r;
	transfer = ARRAY_APPEND(program->transfers, program->sizes.transfers);
	if (!transfer)
		return out_of_memory(fault);
	*transfer = (struct transfer){ .kind = (uint8_t)kind_of(node),
				       .step = program->sizes.steps - 1,
				       .seat = (uint32_t)r,
				       .successor = NO_INDEX };
	r = transfer->kind == TRANSFER_BARRIER ? 0 : take_arguments(node, transfer, fault);
	if (r >= 0 &&
	    (transfer->kind == TRANSFER_ALLGATHERV || transfer->kind == TRANSFER_ALLTOALLV))
		r = take_lists(node, program, transfer, fault);
	return r;
}

int translate_node(const struct chakra_node *node, struct program *program, struct seating *seating,
		   struct census *census, struct fault *fault)
{
	struct step *step = ARRAY_APPEND(program->steps, program->sizes.steps);
	enum skip_reason reason = reason_to_skip(node);

	if (!step)
		return out_of_memory(fault);
	*step = (struct step){ .kind = STEP_NOTHING };
	if (reason != SKIP_REASONS) {
		census->skipped[reason]++;
	} else if (node->type == CHAKRA_COMPUTE) {
		if (node->duration_us > MOST_DURATION_US)
			return out_of_range("duration_micros", node->duration_us, MOST_DURATION_US,
					    fault);
		step->duration_us = node->duration_us;
		if (step->duration_us)
			step->kind =
				chakra_get(node, CHAKRA_IS_CPU_OP, 0) ? STEP_ON_CPU : STEP_ON_GPU;
	} else if (node->type != CHAKRA_METADATA) {
		step->kind = STEP_TRANSFER;
		step->transfer = program->sizes.transfers;
		return add_transfer(node, program, seating, fault);
	}
	return 0;
}

/* Blocks of `count` elements in each buffer. */
struct shape {
	uint64_t input, output;
};

static struct shape shape_of(const struct transfer *transfer, uint32_t size)
{
	switch (transfer->kind) {
	case TRANSFER_ALLGATHER:
	case TRANSFER_GATHER:
		return (struct shape){ 1, size };
	case TRANSFER_REDUCE_SCATTER:
	case TRANSFER_SCATTER:
		return (struct shape){ size, 1 };
	case TRANSFER_ALLTOALL:
		return (struct shape){ size, size };
	default:
		return (struct shape){ 1, 1 };
	}
}

static uint64_t sum(const uint64_t *counts, uint32_t length)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < length; i++)
		total += counts[i];
	return total;
}

int translate_fit(struct program *program, struct transfer *transfer, uint64_t most_buffer_bytes,
		  struct fault *fault)
{
	const struct seat *seat = &program->seats[transfer->seat];
	struct shape shape = shape_of(transfer, seat->size);
	uint64_t input, output;

	if (transfer_has_root(transfer) && transfer->peer >= seat->size)
		return out_of_range("rail_root", transfer->peer, seat->size - 1, fault);
	if (transfer->list_length && transfer->list_length != seat->size)
		return fault_set(fault, -EINVAL, "has counts for %u ranks, but group '%s' has %u",
				 transfer->list_length, seat->name, seat->size);
	if (transfer->list_length) {
		const uint64_t *received = program->counts + transfer->lists;

		output = sum(received, seat->size);
		input = transfer->kind == TRANSFER_ALLTOALLV
				? sum(received + seat->size, seat->size)
				: received[seat->position];
	} else {
		if (!transfer->has_type && reduction_applies(transfer->op, ELEMENT_F32) &&
		    transfer->bytes % (shape.input * sizeof(float)) == 0)
			transfer->type = ELEMENT_F32;
		transfer->count =
			div_round_up(transfer->bytes, shape.input * element_bytes(transfer->type));
		input = transfer->kind == TRANSFER_RECV ? 0 : transfer->count * shape.input;
		output = transfer->kind == TRANSFER_SEND ? 0 : transfer->count * shape.output;
	}
	input *= element_bytes(transfer->type);
	output *= element_bytes(transfer->type);
	if (MAX(input, output) > most_buffer_bytes)
		return fault_set(fault, FAULT_LIMIT,
				 "needs a buffer of %" PRIu64 " bytes, and the limit is %" PRIu64
				 "; raise --max-buffer",
				 MAX(input, output), most_buffer_bytes);
	program->sizes.input_bytes = MAX(program->sizes.input_bytes, input);
	program->sizes.output_bytes = MAX(program->sizes.output_bytes, output);
	return 0;
}
