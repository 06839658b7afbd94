/*
 * One routing's worth of tokens, and what dispatch and combine must make of them. Every rank can
 * draw every other's data from the seed, and works out the results with none of the product's code.
 */
#pragma once

#include <railyard/moe.h>

#include "tests/system/harness/buffer.h"

enum choosing {
	DISTINCT, /* as top-k gives */
	SPARSE,	  /* with unused choices, tokens that choose nobody, and experts chosen twice */
	HOT,	  /* only the last expert */
};

struct batch;

/* In place of moe.h's, for a dispatcher that cannot use host arrays. Each waits for its result. */
struct calls {
	int (*route)(const struct batch *batch, rail_moe_route_args args);
	int (*dispatch)(const struct batch *batch, rail_moe_dispatch_args args);
	int (*combine)(const struct batch *batch, rail_moe_combine_args args);
};

struct layer {
	const struct rank *self;
	rail_moe_options options;
	rail_moe *moe;
	const struct calls *calls; /* may be NULL */
};

/* Where a row comes from. */
struct choice {
	uint32_t rank, token, k;
};

struct batch {
	/* The caller's, and the same on every rank. */
	const struct layer *layer;
	uint64_t seed;
	enum choosing choosing;
	uint32_t tokens[MAX_JOB_RANKS];

	/* batch_prepare()'s. */
	rail_moe_routing *routing;
	uint32_t own_tokens, rows;
	int64_t *experts[MAX_JOB_RANKS];
	float *weights;
	uint32_t *counts, *offsets;
	struct choice *sources; /* by row; a rank of UINT32_MAX is padding */
	struct buffer row_memory;
};

struct layer layer_open(const struct rank *self, rail_moe_options options);
void layer_close(struct layer *layer);

/* Gives each rank `tokens`. */
struct batch batch_even(const struct layer *layer, uint64_t seed, uint32_t tokens);
/* Draws each rank's number of tokens, with none and max_tokens both likely. */
struct batch batch_ragged(const struct layer *layer, uint64_t seed);
void batch_prepare(struct batch *batch);
void batch_free(struct batch *batch);

/* Each makes the call and returns its result. If that is zero, it has checked every output. */
int batch_route(struct batch *batch, uint32_t capacity);
/* `pass` selects the data. */
int batch_dispatch(struct batch *batch, rail_moe_format format, uint64_t pass);
int batch_combine(struct batch *batch, uint32_t flags, uint64_t pass);
/* Prepares, makes all three calls, and frees. */
void batch_run(struct batch batch, rail_moe_format format);

/* How many tokens of the ranks on node `from` choose an expert on node `to`. */
uint64_t batch_crossings(const struct batch *batch, int from, int to);
/* The e4m3 elements and scales that `count` elements of bf16 must become. */
void reference_cast(const uint16_t *bf16, uint32_t count, uint8_t *e4m3, float *scales);
