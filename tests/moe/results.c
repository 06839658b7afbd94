/* Dispatch and combine against the reference, over placements, formats and orders of calls. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/kernels/moe/arguments.h"
#include "tests/moe/batch.h"
#include "tests/system/harness/reference.h"

#define SIGNAL RAIL_MOE_GATE_SIGNAL
#define FLAG RAIL_MOE_GATE_FLAG

static rail_moe_options small_layer(const struct rank *self)
{
	return (rail_moe_options){ .experts = 3 * (uint32_t)self->size,
				   .top_k = 3,
				   .hidden = 256,
				   .max_tokens = 37,
				   .gate = (uint32_t)self->argument };
}

/* One round and several, with no barrier anywhere. */
static void ragged_batches(struct rank *self)
{
	for (uint64_t chunked = 0; chunked < 2; chunked++) {
		rail_moe_options options = small_layer(self);
		struct layer layer;

		options.chunk_tokens = chunked * 7;
		options.expert_alignment = chunked * 6;
		layer = layer_open(self, options);
		for (uint64_t seed = 0; seed < 6; seed++)
			batch_run(batch_ragged(&layer, 10 * chunked + seed), seed % 3);
		layer_close(&layer);
	}
}

static void extreme_shapes(struct rank *self)
{
	rail_moe_options least = {
		.experts = (uint32_t)self->size, .top_k = 1, .hidden = 8, .max_tokens = 1
	};
	rail_moe_options widest = {
		.experts = 64, .top_k = RAIL_MOE_MAX_TOP_K, .hidden = 7168, .max_tokens = 2
	};
	struct layer narrow = layer_open(self, least), wide = layer_open(self, widest);

	batch_run(batch_even(&narrow, 1, 1), RAIL_MOE_BF16);
	batch_run(batch_even(&wide, 2, 2), RAIL_MOE_BF16_TO_FP8);
	batch_run(batch_even(&narrow, 3, 1), RAIL_MOE_BF16);
	layer_close(&narrow);
	layer_close(&wide);
}

static void ranks_with_no_tokens(struct rank *self)
{
	struct layer layer = layer_open(self, small_layer(self));

	batch_run(batch_even(&layer, 1, 0), RAIL_MOE_BF16);
	for (int only = 0; only < self->size; only++) {
		struct batch batch = batch_even(&layer, 2, 0);

		batch.tokens[only] = 5;
		batch_run(batch, RAIL_MOE_FP8);
	}
	layer_close(&layer);
}

/* With no tokens anywhere a call waits for nobody, so the others may be long gone. */
static void the_last_to_finish_is_alone(struct rank *self)
{
	struct layer layer = layer_open(self, small_layer(self));
	struct batch batch = batch_even(&layer, 1, 0);

	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	if (self->rank == 0)
		stage_await(self->job, 0, self->size - 1);
	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, 0));
	CHECK_OK(batch_combine(&batch, 0, 0));
	batch_free(&batch);
	/* Out of order, as a garbage collector might have it. */
	CHECK_OK(rail_comm_destroy(self->comm));
	CHECK_OK(rail_detach(self->client));
	self->comm = NULL;
	self->client = NULL;
	layer_close(&layer);
	stage_reach(self->job, 0);
}

static void one_hot_expert(struct rank *self)
{
	rail_moe_options options = { .experts = (uint32_t)self->size,
				     .top_k = 8,
				     .hidden = 7168,
				     .max_tokens = 128,
				     .gate = FLAG };
	struct layer layer = layer_open(self, options);
	struct batch batch = batch_even(&layer, 1, 128);

	batch.choosing = HOT;
	CHECK_EQUAL(rail_moe_max_rows(layer.moe), 128 * self->size);
	batch_run(batch, RAIL_MOE_BF16);
	layer_close(&layer);
}

/* Forward through three layers and back through them, twice, on the routings of the first time. */
static void routings_are_reused(struct rank *self)
{
	rail_moe_options options = small_layer(self);
	struct batch batches[3];
	struct layer layer;

	options.chunk_tokens = 16;
	layer = layer_open(self, options);
	for (uint64_t pass = 0; pass < 4; pass += 2) {
		for (int i = 0; i < 3; i++) {
			if (!pass) {
				batches[i] = batch_ragged(&layer, 2 * (uint64_t)i);
				batch_prepare(&batches[i]);
				CHECK_OK(batch_route(&batches[i], 0));
			}
			CHECK_OK(batch_dispatch(&batches[i], RAIL_MOE_FP8, pass));
			CHECK_OK(batch_combine(&batches[i], 0, pass));
		}
		for (int i = 2; i >= 0; i--) {
			CHECK_OK(batch_dispatch(&batches[i], RAIL_MOE_BF16, pass + 1));
			CHECK_OK(batch_combine(&batches[i], RAIL_MOE_UNWEIGHTED, pass + 1));
		}
	}
	for (int i = 0; i < 3; i++)
		batch_free(&batches[i]);
	layer_close(&layer);
}

/* Only rank 0 has tokens and only the last has rows, and all but rank 0 lag in turn. Runs of one
 * call give a fast rank its best chance to overwrite what a slow one has yet to read. */
static void a_rank_runs_ahead(struct rank *self)
{
	enum {
		CALLS = 48
	};
	struct layer layer = layer_open(self, small_layer(self));
	struct batch batch = batch_even(&layer, 1, 0);

	_Static_assert(MOE_FIRST_FLAG + CALLS / 4 < CALLS, "the flags wrap during this test");
	batch.choosing = HOT;
	batch.tokens[0] = layer.options.max_tokens;
	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	for (int call = 0; call < CALLS; call++) {
		if (self->rank && call % self->size == self->rank)
			sleep_ms(2);
		CHECK_OK(call / 6 % 2 ? batch_combine(&batch, 0, (uint64_t)call)
				      : batch_dispatch(&batch, RAIL_MOE_BF16, (uint64_t)call));
	}
	batch_free(&batch);
	layer_close(&layer);
}

enum {
	GROUP = RAIL_MOE_SCALE_GROUP,
	ALL_BF16 = 65536
};

/* One token of one expert, with no weights and no optional outputs. */
static rail_moe_routing *route_to_self(const struct rank *self, uint32_t hidden, rail_moe **moe)
{
	rail_moe_options options = { sizeof(options), .experts = 1, .top_k = 1, .hidden = hidden,
				     .max_tokens = 1 };
	rail_moe_route_args args = { sizeof(args), .tokens = 1, .experts = &(int64_t){ 0 } };
	rail_moe_routing *routing = NULL;

	CHECK_OK(rail_moe_create(self->comm, &options, moe));
	CHECK_OK(rail_moe_routing_create(*moe, &routing));
	CHECK_OK(rail_moe_route(routing, &args));
	return routing;
}

/* Every bf16 up to 448 at a scale of one, which meets each tie and subnormal of e4m3; then groups
 * of zeros, of the least and the greatest magnitudes, and with a NaN. */
static void casts_round_to_nearest(struct rank *self)
{
	enum {
		BF16_448 = 0x43e0,
		ZEROS = 280,
		TINY,
		HUGE,
		WITH_NAN,
		GROUPS
	};
	static _Alignas(16) uint16_t token[GROUPS][GROUP];
	static _Alignas(16) uint8_t row[GROUPS][GROUP], expected[GROUPS][GROUP];
	static float scales[GROUPS], expected_scales[GROUPS];
	rail_moe_dispatch_args args = { sizeof(args), RAIL_MOE_BF16_TO_FP8, .tokens = token,
					.rows = row, .row_scales = scales };
	rail_moe *moe = NULL;
	uint32_t next = 0;

	for (int group = 0; group < ZEROS; group++)
		for (int i = 0; i < GROUP; i++)
			if (i == group % GROUP || next > 2 * BF16_448) {
				token[group][i] = BF16_448;
			} else {
				token[group][i] = (uint16_t)(next / 2 | next % 2 << 15);
				next++;
			}
	CHECK(next > 2 * BF16_448);
	for (int i = 0; i < GROUP; i++) {
		token[TINY][i] = (uint16_t)i;
		token[HUGE][i] = (uint16_t)(0xff7f - 11 * i);
	}
	token[WITH_NAN][77] = 0xffc1;
	CHECK_OK(rail_moe_dispatch(route_to_self(self, GROUPS * GROUP, &moe), &args));
	reference_cast((uint16_t *)token, WITH_NAN * GROUP, (uint8_t *)expected, expected_scales);
	for (int group = 0; group < WITH_NAN; group++)
		CHECK_THAT(scales[group] == expected_scales[group] &&
				   !memcmp(row[group], expected[group], GROUP),
			   "group %d is wrong", group);
	CHECK(isnan(scales[WITH_NAN]) && isnan(float_load(RAIL_F8E4M3, &row[WITH_NAN][77])));
	CHECK_OK(rail_moe_destroy(moe));
}

static void every_bf16_comes_back(struct rank *self)
{
	static _Alignas(16) uint16_t row[ALL_BF16], token[ALL_BF16];
	rail_moe_combine_args args = { sizeof(args), .rows = row, .tokens = token };
	rail_moe *moe = NULL;

	for (int i = 0; i < ALL_BF16; i++)
		row[i] = (uint16_t)i;
	CHECK_OK(rail_moe_combine(route_to_self(self, ALL_BF16, &moe), &args));
	for (int i = 0; i < ALL_BF16; i++) {
		double given = float_load(RAIL_BF16, &row[i]),
		       got = float_load(RAIL_BF16, &token[i]);

		CHECK_THAT(isnan(given) ? isnan(got) : given == got, "%#x became %#x", i, token[i]);
	}
	CHECK_OK(rail_moe_destroy(moe));
}

static const struct scenario scenarios[] = {
	SCENARIO(ragged_batches, "0", WITH(FLAG)),
	SCENARIO(ragged_batches, "000", WITH(SIGNAL)),
	SCENARIO(ragged_batches, "0101", WITH(FLAG)),
	SCENARIO(ragged_batches, "012", WITH(SIGNAL)),
	SCENARIO(ragged_batches, "010202", WITH(SIGNAL)),
	SCENARIO(ragged_batches, "011121", WITH(FLAG)),
	SCENARIO(extreme_shapes, "0001"),
	SCENARIO(ranks_with_no_tokens, "0011"),
	SCENARIO(the_last_to_finish_is_alone, "001"),
	SCENARIO(one_hot_expert, "0011"),
	SCENARIO(routings_are_reused, "0101", WITH(SIGNAL)),
	SCENARIO(a_rank_runs_ahead, "0011", WITH(SIGNAL)),
	SCENARIO(a_rank_runs_ahead, "0011", WITH(FLAG)),
	SCENARIO(casts_round_to_nearest, "0"),
	SCENARIO(every_bf16_comes_back, "0"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
