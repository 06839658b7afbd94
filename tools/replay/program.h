/*
 * One rank's trace, ready to run. Plain arrays that refer to each other by index, since rank 0
 * prepares every rank's program and sends it over.
 */
#pragma once

#include "base/fault.h"
#include "base/text.h"

#define NO_INDEX UINT32_MAX

enum step_kind {
	STEP_NOTHING, /* only passes its dependencies on */
	STEP_ON_CPU,
	STEP_ON_GPU,
	STEP_TRANSFER,
};

/* A node. Steps are in the file's order. */
struct step {
	uint64_t duration_us;
	uint32_t kind, transfer;
	uint32_t parents;
	uint32_t children_end; /* in the program's children; they start where the last step's end */
};

enum transfer_kind {
	TRANSFER_ALLREDUCE,
	TRANSFER_REDUCE,
	TRANSFER_REDUCE_SCATTER,
	TRANSFER_BROADCAST,
	TRANSFER_ALLGATHER,
	TRANSFER_ALLGATHERV,
	TRANSFER_ALLTOALL,
	TRANSFER_ALLTOALLV,
	TRANSFER_GATHER,
	TRANSFER_SCATTER,
	TRANSFER_BARRIER,
	TRANSFER_SEND,
	TRANSFER_RECV,
	TRANSFER_KINDS,
};

extern const char *const transfer_names[TRANSFER_KINDS];

/* A collective, a send or a receive. */
struct transfer {
	uint64_t bytes; /* as the trace has them */
	uint64_t count; /* the call's argument */
	uint64_t tag;
	uint32_t step;
	uint32_t seat;	/* until seating_finish(), the index of the group's name */
	uint32_t peer;	/* or root; a rank of the group, but a peer only once it is fitted */
	uint32_t lists; /* in the program's counts: those received, then any sent */
	uint32_t list_length;
	/* Its place among the program's transfers, in one order that suits all ranks. */
	uint32_t turn;
	/* The next collective of its group, or message of its peer, tag and direction. */
	uint32_t successor;
	uint8_t kind, type, op;
	bool exact : 1, has_type : 1, has_predecessor : 1;
	bool is_buffered : 1; /* it only sends, and its dependents do not wait for it to end */
};

/* A rank's place in a group. */
struct seat {
	uint32_t group, position, size;
	uint32_t
		round; /* groups of one round have no rank in common, so one split makes them all */
	char name[NAME_BYTES];
};

struct program_sizes {
	uint32_t steps, children, transfers, counts, seats;
	uint32_t rounds; /* the same on every rank */
	uint64_t input_bytes, output_bytes;
};

/* Zeroed is empty. */
struct program {
	struct program_sizes sizes;
	struct step *steps;
	uint32_t *children;
	struct transfer *transfers;
	uint64_t *counts;
	struct seat *seats; /* by rising round */
};

void program_release(struct program *program);

static inline uint32_t program_children_begin(const struct program *program, uint32_t step)
{
	return step ? program->steps[step - 1].children_end : 0;
}

static inline bool transfer_is_message(const struct transfer *transfer)
{
	return transfer->kind >= TRANSFER_SEND;
}

static inline bool transfer_reduces(const struct transfer *transfer)
{
	return transfer->kind <= TRANSFER_REDUCE_SCATTER;
}

static inline bool transfer_has_root(const struct transfer *transfer)
{
	return transfer->kind == TRANSFER_REDUCE || transfer->kind == TRANSFER_BROADCAST ||
	       transfer->kind == TRANSFER_GATHER || transfer->kind == TRANSFER_SCATTER;
}

/* Adds an unset item to an array that only this has grown. NULL when memory has run out. */
#define ARRAY_APPEND(array, count) \
	((__typeof__(array))array_append(&(array), &(count), sizeof(__typeof__(*(array)))))
void *array_append(void *array_pointer, uint32_t *count, size_t item_bytes);

static inline int out_of_memory(struct fault *fault)
{
	fault_set(fault, -ENOMEM, "out of memory");
	return -ENOMEM;
}
