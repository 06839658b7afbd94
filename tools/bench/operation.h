/* The operations that can be timed: how each lays out its buffers, and how it is called. */
#pragma once

#include "tools/bench/pattern.h"

/* Elements of the output, from `offset` on, that come from `first` on in the input of `source`. */
struct block {
	uint64_t offset, count;
	int source;
	uint64_t first;
};

/* One rank's part in one call. Counts and offsets are in elements. */
struct call {
	/* Set by the caller. The three arrays have room for every rank. */
	rail_comm *comm;
	int rank, ranks, root;
	rail_type type;
	rail_op op;
	rail_options options;
	const rail_options *plain_options; /* for calls that do not reduce; may be NULL */
	uint64_t *counts, *offsets;
	struct block *blocks;

	/* Set by operation_lay_out(). */
	uint64_t count; /* the call's argument; for the v forms, the mean block */
	uint64_t total; /* what bandwidth is reckoned by */
	uint64_t send_count, recv_count;
	uint64_t send_at, recv_at; /* where each buffer starts when they are in place */
	int block_count;

	/* Set by the caller, after that. */
	char *send, *recv;
};

enum operation_trait {
	TRAIT_REDUCES = 1,
	TRAIT_ROOTED = 2,
	TRAIT_IN_PLACE = 4,
	TRAIT_NO_DATA = 8,
	/* Pairs of ranks take turns, so calls always block, and half of one is reported. */
	TRAIT_ROUND_TRIP = 16,
	/* RAIL_IN_SLICES applies. */
	TRAIT_SLICES = 32,
};

struct operation {
	const char *name;
	unsigned traits;
	/* busbw / algbw is this times (ranks - 1) / ranks; zero for a ratio of one. */
	unsigned bus_passes;
	/* NULL for those that one_sided/ times. */
	void (*lay_out)(struct call *call, uint64_t elements);
	int (*post)(const struct call *call, rail_request **request);
};

/* Ends with an entry that has no name. */
extern const struct operation operations[];

/* Ignores case, '-' and '_'. Returns NULL for an unknown name. */
const struct operation *operation_find(const char *name);
/* Neither buffer gets more than `elements`. */
void operation_lay_out(const struct operation *operation, struct call *call, uint64_t elements);
double operation_bus_factor(const struct operation *operation, int ranks);
