/* One collective with its buffers, its inputs and the check of its result. */
#pragma once

#include "tests/system/harness/buffer.h"
#include "tests/system/harness/reference.h"

enum collective {
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER,
	BROADCAST,
	ALLGATHER,
	ALLGATHERV,
	GATHER,
	SCATTER,
	ALLTOALL,
	ALLTOALLV,
	COLLECTIVES,
};

static inline bool collective_reduces(enum collective kind)
{
	return kind <= REDUCE_SCATTER;
}

static inline bool collective_has_root(enum collective kind)
{
	return kind == REDUCE || kind == BROADCAST || kind == GATHER || kind == SCATTER;
}

/* Where each rank's block lies in a buffer, in elements. */
struct blocks {
	uint64_t counts[MAX_JOB_RANKS], offsets[MAX_JOB_RANKS];
	uint64_t extent;
};

struct trial {
	/* The caller's, and the same on every rank. */
	enum collective kind;
	rail_type type;
	rail_op op;
	uint64_t count; /* the v forms vary it from block to block, and leave some empty */
	int root;
	enum memory memory;
	bool in_place;
	bool skewed; /* at odd addresses */
	bool exact;
	uint64_t seed;
	rail_comm *comm;   /* default: the rank's */
	struct pool *pool; /* may be NULL */

	/* trial_prepare()'s. */
	int rank;
	struct inputs inputs;
	struct blocks sent, received;
	struct buffer buffers[2];
	char *send, *recv;
};

void trial_prepare(struct trial *trial, const struct rank *self);
int trial_post(const struct trial *trial, rail_request **request);
/* The same call on copies of its buffers. */
int trial_post_on(const struct trial *trial, const void *send, void *recv,
		  const rail_options *options, rail_request **request);
/* Checks the result, and that nothing else was written. */
void trial_check(const struct trial *trial);
void trial_free(struct trial *trial);
/* All four, blocking. */
void trial_run(struct trial trial, const struct rank *self);

/* A prepared sum of `count` 32-bit integers. */
struct trial trial_sum(const struct rank *self, rail_comm *comm, enum memory memory,
		       uint64_t count);
/* Waits for the request, checks and frees. */
void trial_finish(struct trial *trial, rail_request *request);
/* Two checked all-reduces, one small and one large, whose data is the job's own. */
void check_comm_works(const struct rank *self, rail_comm *comm);
/* A scenario's main that does just that. */
void sums_are_right(struct rank *self);
