/*
 * One rank's tokens for bench moe, and what dispatch and combine must make of them. Choices and
 * values follow from the round, so each rank works out for itself what the others sent. Every sum
 * is exact in bf16, wherever it is rounded.
 */
#pragma once

#include <railyard/moe.h>

#include "tools/bench/one_sided/settings.h"

struct batch {
	const struct trial_settings *settings;
	uint32_t rank, ranks, local_experts;
	uint64_t token_bytes, token_scales; /* of one token, as it is dispatched */
	uint64_t choice_round, value_round;

	int64_t *experts;
	float *weights, *scales;
	char *tokens;
	uint16_t *combined;
	uint32_t *counts, *offsets;

	uint64_t row_room;
	char *rows; /* dispatch's output, and then combine's input */
	float *row_scales, *row_weights;
	rail_moe_origin *row_origins;

	/* Tokens and experts' answers are slices of these. */
	char *token_stock;
	uint16_t *answer_stock;
	float *sums;
	uint32_t *next_rows;
};

/* These two fail only for lack of memory. */
int batch_init(struct batch *batch, const struct trial_settings *settings, uint32_t rank,
	       uint32_t ranks);
/* Makes room for the rows that routing has announced in `offsets`. */
int batch_make_room(struct batch *batch);
void batch_release(struct batch *batch);

/* Each begins a round of its own. */
void batch_choose(struct batch *batch);
void batch_fill(struct batch *batch);

/* These count wrong rows and tokens. The first then replaces the rows with experts' answers. */
uint64_t batch_check_rows(struct batch *batch);
uint64_t batch_check_combined(struct batch *batch);

static inline uint32_t batch_rows(const struct batch *batch)
{
	return batch->offsets[batch->local_experts];
}
