#include "tests/moe/batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/system/harness/reference.h"

#define MAX_HIDDEN 7168
#define STARTS 65521
#define PADDING UINT32_MAX
#define AS_TOKEN RAIL_MOE_MAX_TOP_K

/* Every vector is a stretch of this, so that a gigabyte of them costs nothing to make. */
static uint16_t noise[STARTS + MAX_HIDDEN];

static void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	CHECK(memory);
	return memory;
}

static uint64_t draw(const struct batch *batch, uint64_t purpose, struct choice choice)
{
	return hash_of(hash_of(batch->seed, purpose),
		       (uint64_t)choice.rank << 40 | (uint64_t)choice.token << 8 | choice.k);
}

/* A token's elements, or with a real `k` what the expert of that choice makes of it. */
static const uint16_t *vector_of(const struct batch *batch, uint64_t pass, struct choice choice)
{
	return noise + draw(batch, 100 + pass, choice) % STARTS;
}

static float weight_of(const struct batch *batch, struct choice choice)
{
	return (float)(draw(batch, 1, choice) % 100003) / 70001 - 0.25f;
}

static float value_of(const struct batch *batch, uint64_t pass, struct choice choice)
{
	return (float)(draw(batch, 2, choice) % 100003 + pass + 1);
}

static float from_bf16(uint16_t bits)
{
	uint32_t wide = (uint32_t)bits << 16;
	float value;

	memcpy(&value, &wide, sizeof(value));
	return value;
}

/* For finite values. */
static uint16_t to_bf16(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return (uint16_t)((bits >> 16) + ((bits & 0xffff) + (bits >> 16 & 1) > 0x8000));
}

void reference_cast(const uint16_t *bf16, uint32_t count, uint8_t *e4m3, float *scales)
{
	for (uint32_t first = 0; first < count; first += RAIL_MOE_SCALE_GROUP, scales++) {
		float largest = 0x1p-100f;

		for (uint32_t i = first; i < first + RAIL_MOE_SCALE_GROUP; i++)
			largest = fmaxf(largest, fabsf(from_bf16(bf16[i])));
		*scales = largest / 448;
		for (uint32_t i = first; i < first + RAIL_MOE_SCALE_GROUP; i++)
			float_store(RAIL_F8E4M3, &e4m3[i], from_bf16(bf16[i]) / *scales);
	}
}

struct layer layer_open(const struct rank *self, rail_moe_options options)
{
	struct layer layer = { .self = self, .options = options };

	CHECK(options.hidden <= MAX_HIDDEN);
	/* Either sign, and magnitudes from 2^-8 to 2^8. */
	for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
		noise[i] = (uint16_t)((hash_of(7, i) & 0x87ff) + (119 << 7));
	layer.options.size = sizeof(options);
	CHECK_OK(rail_moe_create(self->comm, &layer.options, &layer.moe));
	return layer;
}

void layer_close(struct layer *layer)
{
	CHECK_OK(rail_moe_destroy(layer->moe));
	layer->moe = NULL;
}

struct batch batch_even(const struct layer *layer, uint64_t seed, uint32_t tokens)
{
	struct batch batch = { .layer = layer, .seed = seed };

	for (int rank = 0; rank < layer->self->size; rank++)
		batch.tokens[rank] = tokens;
	return batch;
}

struct batch batch_ragged(const struct layer *layer, uint64_t seed)
{
	struct batch batch = { .layer = layer,
			       .seed = seed,
			       .choosing = seed % 2 ? SPARSE : DISTINCT };
	uint32_t most = layer->options.max_tokens;

	for (int rank = 0; rank < layer->self->size; rank++) {
		uint64_t luck = hash_of(seed, (uint64_t)rank);

		batch.tokens[rank] = luck % 4 < 2 ? luck % 4 * most : luck / 4 % most;
	}
	return batch;
}

static uint32_t local_experts(const struct batch *batch)
{
	return batch->layer->options.experts / (uint32_t)batch->layer->self->size;
}

static int64_t expert_of(const struct batch *batch, struct choice choice)
{
	return batch->experts[choice.rank][choice.token * batch->layer->options.top_k + choice.k];
}

/* -1 for an unused choice. */
static int host_of(const struct batch *batch, struct choice choice)
{
	int64_t expert = expert_of(batch, choice);

	return expert < 0 ? -1 : (int)(expert / local_experts(batch));
}

static int64_t choose(const struct batch *batch, struct choice choice, const int64_t *earlier)
{
	const rail_moe_options *options = &batch->layer->options;
	uint64_t luck = draw(batch, 0, choice);

	if (batch->choosing == HOT)
		return choice.k == choice.token % options->top_k ? (int64_t)options->experts - 1
								 : -1;
	if (batch->choosing == SPARSE)
		return luck % 3 && choice.token % 5 != 2 ? (int64_t)(luck / 3 % options->experts)
							 : -1;
	for (;; luck = hash_of(luck, 1)) {
		int64_t expert = (int64_t)(luck % options->experts);
		uint32_t k = 0;

		while (k < choice.k && earlier[k] != expert)
			k++;
		if (k == choice.k)
			return expert;
	}
}

/* Lists an expert's rows, if there is room yet, and returns their number. */
static uint32_t list_rows(const struct batch *batch, int64_t expert, struct choice *rows)
{
	uint32_t top_k = batch->layer->options.top_k, count = 0;

	for (uint32_t rank = 0; rank < (uint32_t)batch->layer->self->size; rank++)
		for (uint32_t i = 0; i < batch->tokens[rank] * top_k; i++)
			if (batch->experts[rank][i] == expert) {
				if (rows)
					rows[count] = (struct choice){ rank, i / top_k, i % top_k };
				count++;
			}
	return count;
}

void batch_prepare(struct batch *batch)
{
	const struct rank *self = batch->layer->self;
	const rail_moe_options *options = &batch->layer->options;
	uint32_t top_k = options->top_k, locals = local_experts(batch);
	int64_t first_expert = (int64_t)self->rank * locals;

	batch->own_tokens = batch->tokens[self->rank];
	batch->weights = zeroed((size_t)batch->own_tokens * top_k, sizeof(float));
	for (uint32_t rank = 0; rank < (uint32_t)self->size; rank++) {
		int64_t *experts = zeroed((size_t)batch->tokens[rank] * top_k, sizeof(int64_t));

		batch->experts[rank] = experts;
		for (uint32_t i = 0; i < batch->tokens[rank] * top_k; i++) {
			struct choice choice = { rank, i / top_k, i % top_k };

			experts[i] = choose(batch, choice, experts + i - choice.k);
			if (rank == (uint32_t)self->rank)
				batch->weights[i] = weight_of(batch, choice);
		}
	}
	batch->counts = zeroed(locals, sizeof(uint32_t));
	batch->offsets = zeroed(locals + 1, sizeof(uint32_t));
	for (uint32_t i = 0; i < locals; i++) {
		batch->counts[i] = list_rows(batch, first_expert + i, NULL);
		batch->offsets[i + 1] =
			batch->offsets[i] +
			round_up(batch->counts[i], MAX(options->expert_alignment, 1));
	}
	batch->rows = batch->offsets[locals];
	batch->sources = zeroed(batch->rows, sizeof(struct choice));
	memset(batch->sources, 0xff, batch->rows * sizeof(struct choice));
	for (uint32_t i = 0; i < locals; i++)
		list_rows(batch, first_expert + i, batch->sources + batch->offsets[i]);
	batch->row_memory = buffer_new(self, PRIVATE, (size_t)batch->rows * options->hidden * 2);
	if (!batch->routing)
		CHECK_OK(rail_moe_routing_create(batch->layer->moe, &batch->routing));
}

void batch_free(struct batch *batch)
{
	CHECK_OK(rail_moe_routing_destroy(batch->routing));
	for (int rank = 0; rank < MAX_JOB_RANKS; rank++)
		free(batch->experts[rank]);
	free(batch->weights);
	free(batch->counts);
	free(batch->offsets);
	free(batch->sources);
	buffer_free(&batch->row_memory);
}

static struct buffer array(const struct batch *batch, size_t count, size_t size)
{
	return buffer_new(batch->layer->self, PRIVATE, count * size);
}

#define CALL(name, batch, args)                                           \
	((batch)->layer->calls ? (batch)->layer->calls->name(batch, args) \
			       : rail_moe_##name((batch)->routing, &(args)))

int batch_route(struct batch *batch, uint32_t capacity)
{
	struct buffer counts = array(batch, local_experts(batch), sizeof(uint32_t));
	struct buffer offsets = array(batch, local_experts(batch) + 1, sizeof(uint32_t));
	rail_moe_route_args args = {
		.size = sizeof(args),
		.tokens = batch->own_tokens,
		.capacity = capacity,
		.experts = batch->own_tokens ? batch->experts[batch->layer->self->rank] : NULL,
		.weights = batch->weights,
		.counts = (uint32_t *)counts.data,
		.offsets = (uint32_t *)offsets.data,
	};
	int r = CALL(route, batch, args);

	CHECK(r < 0 || !memcmp(counts.data, batch->counts, counts.bytes));
	CHECK(r < 0 || !memcmp(offsets.data, batch->offsets, offsets.bytes));
	buffer_free(&counts);
	buffer_free(&offsets);
	return r;
}

/* A token in some format. Ready-made fp8 is any bytes, since it only travels. */
struct token {
	const void *elements, *scales;
	size_t bytes, scale_bytes;
};

static struct token token_of(const struct batch *batch, rail_moe_format format, uint64_t pass,
			     uint32_t rank, uint32_t token)
{
	static uint8_t cast[MAX_HIDDEN];
	static float scales[MAX_HIDDEN / RAIL_MOE_SCALE_GROUP];
	const uint16_t *vector = vector_of(batch, pass, (struct choice){ rank, token, AS_TOKEN });
	size_t hidden = batch->layer->options.hidden;
	size_t scale_bytes = hidden / RAIL_MOE_SCALE_GROUP * sizeof(float);

	if (format == RAIL_MOE_BF16)
		return (struct token){ vector, vector, hidden * 2, 0 };
	if (format == RAIL_MOE_FP8)
		return (struct token){ vector, vector + hidden / 2, hidden, scale_bytes };
	reference_cast(vector, (uint32_t)hidden, cast, scales);
	return (struct token){ cast, scales, hidden, scale_bytes };
}

static void check_rows(const struct batch *batch, const rail_moe_dispatch_args *args, uint64_t pass)
{
	struct token token = token_of(batch, args->format, pass, 0, 0);

	for (size_t row = 0; row < batch->rows; row++) {
		const char *elements = (const char *)args->rows + row * token.bytes;
		const char *scales = (const char *)args->row_scales + row * token.scale_bytes;
		struct choice source = batch->sources[row];

		if (source.rank == PADDING) {
			CHECK(is_poison(elements, token.bytes) &&
			      is_poison(scales, token.scale_bytes));
			continue;
		}
		token = token_of(batch, args->format, pass, source.rank, source.token);
		CHECK_THAT(!memcmp(elements, token.elements, token.bytes) &&
				   !memcmp(scales, token.scales, token.scale_bytes),
			   "row %zu is not token %u of rank %u", row, source.token, source.rank);
		CHECK(args->row_weights[row] == weight_of(batch, source));
		CHECK_EQUAL(args->row_origins[row].rank, source.rank);
		CHECK_EQUAL(args->row_origins[row].token, source.token);
	}
}

int batch_dispatch(struct batch *batch, rail_moe_format format, uint64_t pass)
{
	rail_moe_format given = format == RAIL_MOE_FP8 ? format : RAIL_MOE_BF16;
	struct token token = token_of(batch, given, pass, 0, 0);
	size_t groups = batch->layer->options.hidden / RAIL_MOE_SCALE_GROUP;
	struct buffer tokens = array(batch, batch->own_tokens, token.bytes);
	struct buffer token_scales = array(batch, batch->own_tokens, token.scale_bytes);
	struct buffer row_scales = array(batch, batch->rows * groups, sizeof(float));
	struct buffer weights = array(batch, batch->rows, sizeof(float));
	struct buffer origins = array(batch, batch->rows, sizeof(rail_moe_origin));
	rail_moe_dispatch_args args = {
		.size = sizeof(args),
		.format = format,
		.tokens = batch->own_tokens ? tokens.data : NULL,
		.token_scales = (float *)token_scales.data,
		.rows = batch->rows ? batch->row_memory.data : NULL,
		.row_scales = (float *)row_scales.data,
		.row_weights = (float *)weights.data,
		.row_origins = (rail_moe_origin *)origins.data,
	};
	int r;

	for (uint32_t i = 0; i < batch->own_tokens; i++) {
		token = token_of(batch, given, pass, (uint32_t)batch->layer->self->rank, i);
		memcpy(tokens.data + i * token.bytes, token.elements, token.bytes);
		memcpy(token_scales.data + i * token.scale_bytes, token.scales, token.scale_bytes);
	}
	if (batch->layer->options.expert_alignment)
		poison(batch->row_memory.data, batch->row_memory.bytes);
	r = CALL(dispatch, batch, args);
	if (r == 0)
		check_rows(batch, &args, pass);
	buffer_free(&tokens);
	buffer_free(&token_scales);
	buffer_free(&row_scales);
	buffer_free(&weights);
	buffer_free(&origins);
	return r;
}

/* What the ranks of one node make of a token of this rank. */
static void sum_on_node(const struct batch *batch, uint32_t flags, uint64_t pass, uint32_t token,
			int node, float *restrict sum)
{
	const struct rank *self = batch->layer->self;
	uint32_t hidden = batch->layer->options.hidden;
	static float of_rank[MAX_HIDDEN];

	memset(sum, 0, hidden * sizeof(float));
	for (int rank = 0; rank < self->size; rank++) {
		struct choice choice = { (uint32_t)self->rank, token, 0 };

		if (job_node(self->job, rank) != node)
			continue;
		memset(of_rank, 0, hidden * sizeof(float));
		for (; choice.k < batch->layer->options.top_k; choice.k++) {
			float weight = flags & RAIL_MOE_UNWEIGHTED ? 1 : weight_of(batch, choice);
			const uint16_t *row = vector_of(batch, pass, choice);

			if (host_of(batch, choice) != rank)
				continue;
			for (size_t i = 0; i < hidden; i++)
				of_rank[i] += weight * from_bf16(row[i]);
		}
		for (size_t i = 0; i < hidden; i++)
			sum[i] += of_rank[i];
	}
}

static void check_token(const struct batch *batch, const rail_moe_combine_args *args, uint64_t pass,
			uint32_t token)
{
	const struct rank *self = batch->layer->self;
	size_t hidden = batch->layer->options.hidden, top_k = batch->layer->options.top_k;
	static float sum[MAX_HIDDEN], of_node[MAX_HIDDEN];
	static uint16_t expected[MAX_HIDDEN];

	sum_on_node(batch, args->flags, pass, token, self->node, sum);
	for (int node = 0; node < self->nodes; node++) {
		if (node == self->node)
			continue;
		sum_on_node(batch, args->flags, pass, token, node, of_node);
		for (size_t i = 0; i < hidden; i++)
			sum[i] += from_bf16(to_bf16(of_node[i]));
	}
	for (size_t i = 0; i < hidden; i++)
		expected[i] = to_bf16(sum[i]);
	CHECK_THAT(!memcmp((uint16_t *)args->tokens + token * hidden, expected, hidden * 2),
		   "token %u has the wrong sum", token);
	for (struct choice choice = { (uint32_t)self->rank, token, 0 }; choice.k < top_k;
	     choice.k++)
		CHECK(args->choice_values[token * top_k + choice.k] ==
		      (expert_of(batch, choice) < 0 ? 0 : value_of(batch, pass, choice)));
}

int batch_combine(struct batch *batch, uint32_t flags, uint64_t pass)
{
	size_t row_bytes = (size_t)batch->layer->options.hidden * 2;
	struct buffer tokens = array(batch, batch->own_tokens, row_bytes);
	struct buffer row_values = array(batch, batch->rows, sizeof(float));
	struct buffer choice_values =
		array(batch, batch->own_tokens, batch->layer->options.top_k * sizeof(float));
	rail_moe_combine_args args = {
		.size = sizeof(args),
		.flags = flags,
		.rows = batch->rows ? batch->row_memory.data : NULL,
		.tokens = tokens.data,
		.row_values = (float *)row_values.data,
		.choice_values = (float *)choice_values.data,
	};
	int r;

	for (size_t row = 0; row < batch->rows; row++)
		if (batch->sources[row].rank != PADDING) {
			memcpy(batch->row_memory.data + row * row_bytes,
			       vector_of(batch, pass, batch->sources[row]), row_bytes);
			((float *)row_values.data)[row] =
				value_of(batch, pass, batch->sources[row]);
		}
	r = CALL(combine, batch, args);
	for (uint32_t token = 0; r == 0 && token < batch->own_tokens; token++)
		check_token(batch, &args, pass, token);
	buffer_free(&tokens);
	buffer_free(&row_values);
	buffer_free(&choice_values);
	return r;
}

void batch_run(struct batch batch, rail_moe_format format)
{
	check_context("seed %llu, format %d", (unsigned long long)batch.seed, format);
	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, batch.choosing == SPARSE ? batch.rows : 0));
	CHECK_OK(batch_dispatch(&batch, format, 0));
	CHECK_OK(batch_combine(&batch, 0, 0));
	batch_free(&batch);
}

uint64_t batch_crossings(const struct batch *batch, int from, int to)
{
	const struct job *job = batch->layer->self->job;
	uint64_t count = 0;

	for (int rank = 0; rank < job->size; rank++)
		for (uint32_t token = 0; job_node(job, rank) == from && token < batch->tokens[rank];
		     token++) {
			struct choice choice = { (uint32_t)rank, token, 0 };
			bool crosses = false;

			for (; choice.k < batch->layer->options.top_k; choice.k++)
				crosses |= host_of(batch, choice) >= 0 &&
					   job_node(job, host_of(batch, choice)) == to;
			count += crosses;
		}
	return count;
}
