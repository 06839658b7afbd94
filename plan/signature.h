/* What the ranks of an operation must agree on. It is compared before any data is used. */
#pragma once

#include <string.h>

#include "base/element.h"
#include "base/fault.h"

/* The most that one buffer of an operation may span. */
#define MAX_BUFFER_BYTES ((uint64_t)1 << 40)

enum operation_kind {
	OP_BARRIER,
	OP_ALLREDUCE,
	OP_REDUCE,
	OP_BROADCAST,
	OP_ALLGATHER,
	OP_ALLGATHERV,
	OP_REDUCE_SCATTER,
	OP_ALLTOALL,
	OP_ALLTOALLV,
	OP_GATHER,
	OP_SCATTER,
	OP_SEND,
	OP_RECV,
	OP_KINDS,
};

/* Fields that the kind does not use are zero. Operations with a table of counts have no count. */
struct signature {
	uint64_t count;
	uint32_t root;
	uint8_t kind, type, op;
	uint8_t exact : 4;
	/* It only compares arguments; the ranks move the data by other means. */
	uint8_t is_meeting : 4;
};

/* One row for each rank in the table of an all-gather-v or all-to-all-v, in elements. */
struct block_row {
	uint64_t send_count, send_offset;
	uint64_t recv_count, recv_offset;
};

static inline bool signature_equal(const struct signature *a, const struct signature *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool operation_has_table(enum operation_kind kind)
{
	return kind == OP_ALLGATHERV || kind == OP_ALLTOALLV;
}

static inline bool operation_reduces(enum operation_kind kind)
{
	return kind == OP_ALLREDUCE || kind == OP_REDUCE || kind == OP_REDUCE_SCATTER;
}

/* How many blocks of `count` elements a rank reads and writes. Zero for operations with a table. */
struct block_counts {
	uint32_t input, output;
};

static inline struct block_counts operation_blocks(enum operation_kind kind, uint32_t ranks,
						   bool is_root)
{
	switch (kind) {
	case OP_ALLREDUCE:
		return (struct block_counts){ 1, 1 };
	case OP_REDUCE:
		return (struct block_counts){ 1, is_root };
	case OP_BROADCAST:
		return (struct block_counts){ is_root, 1 };
	case OP_ALLGATHER:
		return (struct block_counts){ 1, ranks };
	case OP_REDUCE_SCATTER:
		return (struct block_counts){ ranks, 1 };
	case OP_ALLTOALL:
		return (struct block_counts){ ranks, ranks };
	case OP_GATHER:
		return (struct block_counts){ 1, is_root ? ranks : 0 };
	case OP_SCATTER:
		return (struct block_counts){ is_root ? ranks : 0, 1 };
	case OP_SEND:
		return (struct block_counts){ 1, 0 };
	case OP_RECV:
		return (struct block_counts){ 0, 1 };
	default:
		return (struct block_counts){ 0, 0 };
	}
}

/* "all-reduce", "send", ...; "unknown" out of range. */
const char *operation_name(enum operation_kind kind);

enum signature_flaw {
	FLAW_NONE,
	FLAW_KIND,
	FLAW_TYPE,
	FLAW_REDUCTION,
	FLAW_BITWISE,
	FLAW_ROOT,
	FLAW_COUNT,
};

static inline enum signature_flaw signature_flaw(const struct signature *signature, uint32_t ranks)
{
	struct block_counts blocks = operation_blocks(signature->kind, ranks, true);
	uint64_t widest = MAX(MAX(blocks.input, blocks.output), 1);

	if (signature->kind >= OP_KINDS)
		return FLAW_KIND;
	if (signature->type >= ELEMENT_TYPES)
		return FLAW_TYPE;
	if (signature->op >= REDUCTIONS)
		return FLAW_REDUCTION;
	if (!reduction_applies(signature->op, signature->type))
		return FLAW_BITWISE;
	if (signature->root >= ranks)
		return FLAW_ROOT;
	if (signature->count > MAX_BUFFER_BYTES ||
	    signature->count * element_bytes(signature->type) * widest > MAX_BUFFER_BYTES)
		return FLAW_COUNT;
	return FLAW_NONE;
}

/* Zero if every field is in range, or -EINVAL with the cause in `fault`. */
int signature_check(const struct signature *signature, uint32_t ranks, struct fault *fault);
/* Appends, for two that differ: "count is 4 on rank 0 but 5 on rank 3". */
void signature_append_difference(struct fault *fault, const struct signature *a, uint32_t rank_a,
				 const struct signature *b, uint32_t rank_b);
