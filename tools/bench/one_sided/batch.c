#include "tools/bench/one_sided/batch.h"

#include <stdlib.h>
#include <string.h>

#include "tools/bench/pattern.h"

#define SLICES 8191

struct choice {
	rail_moe_origin origin;
	uint32_t index, expert;
};

static uint64_t key_of(rail_moe_origin origin, uint64_t round, uint64_t salt)
{
	return pattern_noise(pattern_noise((uint64_t)origin.rank << 32 | origin.token, round),
			     salt);
}

static float from_bf16(uint16_t value)
{
	uint32_t bits = (uint32_t)value << 16;
	float result;

	memcpy(&result, &bits, sizeof(result));
	return result;
}

static uint16_t exactly_bf16(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return (uint16_t)(bits >> 16);
}

/* Touched, so that no timed call meets a fresh page. */
static void *room_for(uint64_t count, size_t each)
{
	size_t bytes = round_up(count * each + 1, CACHE_LINE);
	void *memory = aligned_alloc(CACHE_LINE, bytes);

	if (memory)
		explicit_bzero(memory, bytes);
	return memory;
}

int batch_init(struct batch *batch, const struct trial_settings *settings, uint32_t rank,
	       uint32_t ranks)
{
	uint64_t tokens = settings->tokens, hidden = settings->hidden;

	*batch = (struct batch){
		.settings = settings,
		.rank = rank,
		.ranks = ranks,
		.local_experts = (uint32_t)settings->experts / ranks,
		.token_bytes = settings->is_fp8 ? hidden : hidden * sizeof(uint16_t),
		.token_scales = settings->is_fp8 ? hidden / RAIL_MOE_SCALE_GROUP : 0,
	};
	batch->experts = room_for(tokens * settings->top_k, sizeof(*batch->experts));
	batch->weights = room_for(tokens * settings->top_k, sizeof(*batch->weights));
	batch->scales = room_for(tokens * batch->token_scales, sizeof(*batch->scales));
	batch->tokens = room_for(tokens, batch->token_bytes);
	batch->combined = room_for(tokens * hidden, sizeof(*batch->combined));
	batch->counts = room_for(batch->local_experts, sizeof(*batch->counts));
	batch->offsets = room_for(batch->local_experts + 1, sizeof(*batch->offsets));
	batch->token_stock = room_for(batch->token_bytes + SLICES, 1);
	batch->answer_stock = room_for(hidden + SLICES, sizeof(*batch->answer_stock));
	batch->sums = room_for(hidden, sizeof(*batch->sums));
	batch->next_rows = room_for(batch->local_experts, sizeof(*batch->next_rows));
	if (!batch->experts || !batch->weights || !batch->scales || !batch->tokens ||
	    !batch->combined || !batch->counts || !batch->offsets || !batch->token_stock ||
	    !batch->answer_stock || !batch->sums || !batch->next_rows)
		return -ENOMEM;
	/* Ordinary numbers as fp8 and as bf16, since unchecked rounds combine what was dispatched.
	 */
	for (uint64_t at = 0; at < batch->token_bytes + SLICES; at++)
		batch->token_stock[at] = (char)(0x30 + pattern_noise(0, at) % 0x20);
	for (uint64_t at = 0; at < hidden + SLICES; at++)
		batch->answer_stock[at] = exactly_bf16((float)(pattern_noise(1, at) % 8) - 3);
	return 0;
}

static void free_rows(struct batch *batch)
{
	free(batch->rows);
	free(batch->row_scales);
	free(batch->row_weights);
	free(batch->row_origins);
}

int batch_make_room(struct batch *batch)
{
	uint64_t rows = batch_rows(batch);

	if (batch->rows && rows <= batch->row_room)
		return 0;
	free_rows(batch);
	batch->row_room = rows += rows / 8;
	batch->rows = room_for(rows * batch->settings->hidden, sizeof(uint16_t));
	batch->row_scales = room_for(rows * batch->token_scales, sizeof(*batch->row_scales));
	batch->row_weights = room_for(rows, sizeof(*batch->row_weights));
	batch->row_origins = room_for(rows, sizeof(*batch->row_origins));
	return batch->rows && batch->row_scales && batch->row_weights && batch->row_origins
		       ? 0
		       : -ENOMEM;
}

void batch_release(struct batch *batch)
{
	free_rows(batch);
	free(batch->experts);
	free(batch->weights);
	free(batch->scales);
	free(batch->tokens);
	free(batch->combined);
	free(batch->counts);
	free(batch->offsets);
	free(batch->token_stock);
	free(batch->answer_stock);
	free(batch->sums);
	free(batch->next_rows);
}

static void choose(const struct batch *batch, rail_moe_origin origin, int64_t *experts)
{
	const struct trial_settings *settings = batch->settings;
	uint64_t chosen = 0;

	if (settings->is_hot)
		experts[chosen++] = 0;
	for (uint64_t draw = 0; chosen < settings->top_k; draw++) {
		uint64_t earlier = 0;

		experts[chosen] =
			(int64_t)(key_of(origin, batch->choice_round, draw) % settings->experts);
		while (experts[earlier] != experts[chosen])
			earlier++;
		chosen += earlier == chosen;
	}
}

static float weight_of(const struct batch *batch, struct choice choice)
{
	return key_of(choice.origin, ~batch->choice_round, choice.index) % 2 ? 1.0F : 0.5F;
}

static const char *token_of(const struct batch *batch, rail_moe_origin origin)
{
	return batch->token_stock + key_of(origin, batch->value_round, UINT64_MAX) % SLICES;
}

static float scale_of(const struct batch *batch, rail_moe_origin origin, uint64_t group)
{
	return (float)(1 + key_of(origin, batch->value_round, ~group) % SLICES);
}

static const uint16_t *answer_of(const struct batch *batch, struct choice choice)
{
	return batch->answer_stock +
	       key_of(choice.origin, batch->value_round, choice.expert) % SLICES;
}

void batch_choose(struct batch *batch)
{
	uint64_t top_k = batch->settings->top_k;
	struct choice choice = { .origin.rank = batch->rank };

	batch->choice_round++;
	for (; choice.origin.token < batch->settings->tokens; choice.origin.token++) {
		choose(batch, choice.origin, batch->experts + choice.origin.token * top_k);
		for (choice.index = 0; choice.index < top_k; choice.index++)
			batch->weights[choice.origin.token * top_k + choice.index] =
				weight_of(batch, choice);
	}
}

void batch_fill(struct batch *batch)
{
	rail_moe_origin origin = { .rank = batch->rank };

	batch->value_round++;
	for (; origin.token < batch->settings->tokens; origin.token++) {
		memcpy(batch->tokens + origin.token * batch->token_bytes, token_of(batch, origin),
		       batch->token_bytes);
		for (uint64_t group = 0; group < batch->token_scales; group++)
			batch->scales[origin.token * batch->token_scales + group] =
				scale_of(batch, origin, group);
	}
}

/* These return whether the row is wrong. */
typedef bool row_visit(struct batch *batch, uint64_t row, struct choice choice);

static bool compare_row(struct batch *batch, uint64_t row, struct choice choice)
{
	for (uint64_t group = 0; group < batch->token_scales; group++)
		if (batch->row_scales[row * batch->token_scales + group] !=
		    scale_of(batch, choice.origin, group))
			return true;
	return batch->row_origins[row].rank != choice.origin.rank ||
	       batch->row_origins[row].token != choice.origin.token ||
	       batch->row_weights[row] != weight_of(batch, choice) ||
	       memcmp(batch->rows + row * batch->token_bytes, token_of(batch, choice.origin),
		      batch->token_bytes) != 0;
}

static bool answer_row(struct batch *batch, uint64_t row, struct choice choice)
{
	size_t bytes = batch->settings->hidden * sizeof(uint16_t);

	memcpy(batch->rows + row * bytes, answer_of(batch, choice), bytes);
	return false;
}

static uint64_t visit_token(struct batch *batch, rail_moe_origin origin, row_visit *visit)
{
	int64_t experts[RAIL_MOE_MAX_TOP_K] = { 0 };
	uint64_t wrong = 0;

	choose(batch, origin, experts);
	for (uint32_t index = 0; index < batch->settings->top_k; index++) {
		struct choice choice = { origin, index, (uint32_t)experts[index] };
		uint32_t row;

		if (choice.expert / batch->local_experts != batch->rank)
			continue;
		row = batch->next_rows[choice.expert % batch->local_experts]++;
		wrong += row >= batch_rows(batch) || visit(batch, row, choice);
	}
	return wrong;
}

static uint64_t visit_rows(struct batch *batch, row_visit *visit)
{
	uint64_t wrong = 0;

	memcpy(batch->next_rows, batch->offsets, batch->local_experts * sizeof(uint32_t));
	for (uint32_t rank = 0; rank < batch->ranks; rank++)
		for (uint32_t token = 0; token < batch->settings->tokens; token++)
			wrong += visit_token(batch, (rail_moe_origin){ rank, token }, visit);
	return wrong;
}

uint64_t batch_check_rows(struct batch *batch)
{
	uint64_t wrong = visit_rows(batch, compare_row);

	for (uint32_t expert = 0; expert < batch->local_experts; expert++)
		wrong += batch->next_rows[expert] != batch->offsets[expert + 1] ||
			 batch->next_rows[expert] - batch->offsets[expert] != batch->counts[expert];
	visit_rows(batch, answer_row);
	return wrong;
}

static bool is_token_wrong(struct batch *batch, uint32_t token)
{
	const uint64_t hidden = batch->settings->hidden, top_k = batch->settings->top_k;
	const uint16_t *combined = batch->combined + token * hidden;
	float *sums = batch->sums;
	bool is_wrong = false;

	memset(sums, 0, hidden * sizeof(*sums));
	for (uint32_t index = 0; index < top_k; index++) {
		struct choice choice = { { batch->rank, token },
					 index,
					 (uint32_t)batch->experts[token * top_k + index] };
		const uint16_t *answer = answer_of(batch, choice);
		float weight = weight_of(batch, choice);

		for (uint64_t at = 0; at < hidden; at++)
			sums[at] += weight * from_bf16(answer[at]);
	}
	for (uint64_t at = 0; at < hidden; at++)
		is_wrong |= from_bf16(combined[at]) != sums[at];
	return is_wrong;
}

uint64_t batch_check_combined(struct batch *batch)
{
	uint64_t wrong = 0;

	for (uint32_t token = 0; token < batch->settings->tokens; token++)
		wrong += is_token_wrong(batch, token);
	return wrong;
}
