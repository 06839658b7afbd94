/* Dispatch and combine on a GPU, against the reference of tests/moe. */
#include "tests/gpu_rma/support.h"
#include "tests/moe/batch.h"

#define ARENA_BYTES (4 * MIB)
#define MOST_MIRRORS 8
#define HIDDEN 256
#define TOKENS 20 /* more than a tile */
#define TOP_K 3

/* The batches' host arrays are mirrored on the GPU, at the same places in every call of a kind. */
static struct {
	CUstream stream;
	char *arena;
	size_t count;
	struct {
		void *host, *device;
		size_t bytes;
	} mirrors[MOST_MIRRORS];
	bool uses_graphs;
	CUgraphExec graphs[3];
} rig;

enum call {
	ROUTE,
	DISPATCH,
	COMBINE,
};

static void *mirror(const void *host, size_t bytes)
{
	char *device = rig.arena + rig.count * (ARENA_BYTES / MOST_MIRRORS);

	CHECK(bytes <= ARENA_BYTES / MOST_MIRRORS && rig.count < MOST_MIRRORS);
	rig.mirrors[rig.count].host = (void *)host;
	rig.mirrors[rig.count].device = device;
	rig.mirrors[rig.count++].bytes = host ? bytes : 0;
	if (host && bytes)
		app_upload(device, host, bytes);
	return device;
}

static int make_call(const struct batch *batch, enum call call, const void *args)
{
	if (call == ROUTE)
		return rail_moe_route(batch->routing, args);
	return call == DISPATCH ? rail_moe_dispatch(batch->routing, args)
				: rail_moe_combine(batch->routing, args);
}

/* The stream is held meanwhile, so a call that waited for it would hang. */
static int queue(const struct batch *batch, enum call call, const void *args)
{
	struct app_hold *hold = app_hold(rig.stream);
	int r = make_call(batch, call, args);

	app_release(hold);
	return r;
}

static int replay(const struct batch *batch, enum call call, const void *args)
{
	if (!rig.graphs[call]) {
		app_capture_begin(rig.stream);
		CHECK_OK(make_call(batch, call, args));
		rig.graphs[call] = app_capture_end(rig.stream);
	}
	app_replay(rig.graphs[call], rig.stream);
	return 0;
}

static int run(const struct batch *batch, enum call call, const void *args)
{
	int r = rig.uses_graphs ? replay(batch, call, args) : queue(batch, call, args);

	app_stream_finish(rig.stream);
	for (size_t i = 0; i < rig.count; i++)
		if (rig.mirrors[i].bytes)
			app_download(rig.mirrors[i].host, rig.mirrors[i].device,
				     rig.mirrors[i].bytes);
	rig.count = 0;
	return r < 0 ? r : rail_moe_check(batch->layer->moe);
}

static int route(const struct batch *batch, rail_moe_route_args args)
{
	size_t locals = batch->layer->options.experts / (size_t)batch->layer->self->size;
	size_t choices = (size_t)args.tokens * TOP_K;

	args.experts = mirror(args.experts, choices * sizeof(int64_t));
	args.weights = mirror(args.weights, choices * sizeof(float));
	args.counts = mirror(args.counts, locals * sizeof(uint32_t));
	args.offsets = mirror(args.offsets, (locals + 1) * sizeof(uint32_t));
	args.stream = rig.stream;
	return run(batch, ROUTE, &args);
}

static int dispatch(const struct batch *batch, rail_moe_dispatch_args args)
{
	size_t scale_bytes = HIDDEN / RAIL_MOE_SCALE_GROUP * sizeof(float);
	size_t tokens = batch->own_tokens, rows = batch->rows;
	bool is_fp8 = args.format == RAIL_MOE_FP8;

	args.tokens = mirror(args.tokens, tokens * HIDDEN * (is_fp8 ? 1 : 2));
	args.token_scales = mirror(args.token_scales, is_fp8 ? tokens * scale_bytes : 0);
	args.rows = mirror(args.rows, rows * HIDDEN * 2);
	args.row_scales = mirror(args.row_scales, rows * scale_bytes);
	args.row_weights = mirror(args.row_weights, rows * sizeof(float));
	args.row_origins = mirror(args.row_origins, rows * sizeof(rail_moe_origin));
	args.stream = rig.stream;
	return run(batch, DISPATCH, &args);
}

static int combine(const struct batch *batch, rail_moe_combine_args args)
{
	size_t tokens = batch->own_tokens, rows = batch->rows;

	args.rows = mirror(args.rows, rows * HIDDEN * 2);
	args.tokens = mirror(args.tokens, tokens * HIDDEN * 2);
	args.row_values = mirror(args.row_values, rows * sizeof(float));
	args.choice_values = mirror(args.choice_values, tokens * TOP_K * sizeof(float));
	args.stream = rig.stream;
	return run(batch, COMBINE, &args);
}

static struct layer open_layer(const struct rank *self, uint32_t gate, bool is_on_gpu)
{
	static const struct calls calls = { route, dispatch, combine };
	int ordinal = use_gpu(self)->info.ordinal;
	struct layer layer =
		layer_open(self, (rail_moe_options){ .experts = 2 * (uint32_t)self->size,
						     .top_k = TOP_K,
						     .hidden = HIDDEN,
						     .max_tokens = TOKENS,
						     .gate = gate,
						     .expert_alignment = 2,
						     .chunk_tokens = 12,
						     .flags = is_on_gpu ? RAIL_ON_GPU : 0,
						     .device = is_on_gpu ? ordinal : 0 });

	rig.stream = app_stream();
	rig.arena = app_alloc(ARENA_BYTES);
	layer.calls = is_on_gpu ? &calls : NULL;
	return layer;
}

static void results_match_the_reference(struct rank *self)
{
	struct layer layer = open_layer(self, (uint32_t)self->argument, true);
	struct batch ragged = batch_ragged(&layer, 2);

	batch_run(batch_even(&layer, 1, TOKENS), RAIL_MOE_BF16_TO_FP8);
	ragged.choosing = SPARSE;
	ragged.tokens[1] = 0;
	batch_run(ragged, self->argument ? RAIL_MOE_FP8 : RAIL_MOE_BF16);
	layer_close(&layer);
}

/* Each replay has other choices and data. Rank 2 runs on the host. */
static void graphs_replay(struct rank *self)
{
	struct layer layer = open_layer(self, RAIL_MOE_GATE_SIGNAL, self->rank != 2);
	rail_moe_routing *routing = NULL;

	rig.uses_graphs = true;
	CHECK_OK(rail_moe_routing_create(layer.moe, &routing));
	for (uint64_t seed = 0; seed < 3; seed++) {
		struct batch batch = batch_even(&layer, seed, TOKENS);

		batch.routing = routing;
		batch_prepare(&batch);
		CHECK_OK(batch_route(&batch, 0));
		CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, seed));
		CHECK_OK(batch_combine(&batch, 0, seed));
		batch.routing = NULL;
		batch_free(&batch);
	}
	layer_close(&layer);
}

static void refuse_arrays(const struct batch *batch)
{
	rail_moe_route_args args = { sizeof(args), .tokens = 1, .experts = batch->experts[0] };
	rail_moe_dispatch_args rowless = { sizeof(rowless), .tokens = rig.arena };

	CHECK_ERROR(rail_moe_route(batch->routing, &args), RAIL_ERR_ARGUMENT, "experts", "GPU");
	CHECK_ERROR(rail_moe_dispatch(batch->routing, &rowless), RAIL_ERR_ARGUMENT, "rows");
}

/* A refused route harms nothing, and a disagreement reaches a rank that makes no further call. */
static void errors_surface_later(struct rank *self)
{
	struct layer layer = open_layer(self, RAIL_MOE_GATE_SIGNAL, true);
	struct batch batch = batch_even(&layer, 1, TOKENS);
	rail_moe_dispatch_args args = { sizeof(args),
					.format = self->rank ? RAIL_MOE_BF16_TO_FP8 : 0 };
	int64_t expert, *choice;

	batch_prepare(&batch);
	choice = batch.experts[1] + (size_t)17 * TOP_K;
	expert = *choice;
	*choice = 99;
	CHECK_ERROR(batch_route(&batch, 0), RAIL_ERR_ARGUMENT, "token 17", "rank 1", "expert 99");
	CHECK_OK(rail_moe_check(layer.moe));
	*choice = expert;
	CHECK_ERROR(batch_route(&batch, self->rank ? 0 : 2), RAIL_ERR_LIMIT, "rank 0", "capacity");
	CHECK_OK(batch_route(&batch, 0));
	refuse_arrays(&batch);

	args.tokens = rig.arena;
	args.row_scales = (float *)(rig.arena + MIB);
	args.rows = rig.arena + 2 * MIB;
	args.stream = rig.stream;
	rank_sync(self);
	CHECK_OK(rail_moe_dispatch(batch.routing, &args));
	AWAIT(rail_comm_check(self->comm) == RAIL_ERR_MISMATCH);
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_moe_check(layer.moe), RAIL_ERR_MISMATCH, "different call");
	batch_free(&batch);
	layer_close(&layer);
}

static void a_failure_releases_the_stream(struct rank *self)
{
	struct layer layer = open_layer(self, RAIL_MOE_GATE_SIGNAL, true);
	rail_moe_route_args args = { sizeof(args), .stream = rig.stream };
	int code = self->argument;
	rail_moe_routing *routing = NULL;

	CHECK_OK(rail_moe_routing_create(layer.moe, &routing));
	if (self->rank == 0)
		CHECK_OK(rail_moe_route(routing, &args));
	rank_sync(self);
	if (self->rank == 1 && code == RAIL_ERR_ABORTED)
		CHECK_OK(rail_comm_abort(self->comm));
	if (self->rank == 1 && code == RAIL_ERR_GPU) {
		stand_in_fail(0, "cuLaunchKernel", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
		CHECK_ERROR(rail_moe_route(routing, &args), code, "launch");
	}
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_moe_check(layer.moe), code, "rank 1");
	layer_close(&layer);
}

static const struct scenario scenarios[] = {
	SCENARIO(results_match_the_reference, "0101", WITH(RAIL_MOE_GATE_SIGNAL)),
	SCENARIO(results_match_the_reference, "001", WITH(RAIL_MOE_GATE_FLAG)),
	SCENARIO(graphs_replay, "010"),
	SCENARIO(errors_surface_later, "00"),
	SCENARIO(a_failure_releases_the_stream, "01", WITH(RAIL_ERR_ABORTED)),
	ON_STAND_IN(a_failure_releases_the_stream, "00", WITH(RAIL_ERR_GPU)),
};

int main(int argc, char **argv)
{
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
