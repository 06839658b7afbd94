/*
 * The kernels as a GPU runs them: on the polling build of device.h, in grids of several blocks and
 * threads, and replayed from a record of their launches as from a CUDA graph.
 */
#include "gpu/kernels/moe/kernels.h"
#include "libclient/moe/moe.h"
#include "tests/grid/grid.h"
#include "tests/moe/batch.h"

#define KERNEL_ADDRESS(name) name,
#define MAX_LAUNCHES 64

enum stage {
	WORKING
};

static host_kernel *const kernels[] = { MOE_KERNELS(KERNEL_ADDRESS) };

/* Sizes that divide nothing, and more blocks than can run at once. */
static const struct grid grids[] = {
	{ .blocks = 3, .threads = 3, .resident = 1 },
	{ .blocks = 5, .threads = 2, .resident = 2 },
	{ .blocks = 1, .threads = 5, .resident = 1 },
};

struct device {
	rail_dev dev;
	struct grid grid;
	bool is_capturing;
	size_t captured;
	struct launch {
		enum moe_kernel kernel;
		struct moe_arguments arguments;
	} graph[MAX_LAUNCHES];
};

static void launch(void *context, enum moe_kernel kernel, const struct moe_arguments *arguments)
{
	struct device *device = context;
	struct launch own = { kernel, *arguments };

	own.arguments.dev = device->dev;
	if (device->is_capturing) {
		CHECK(device->captured < MAX_LAUNCHES);
		device->graph[device->captured++] = own;
	}
	grid_run(device->grid, kernels[kernel], &own.arguments);
}

static struct layer layer_on_device(const struct rank *self, struct device *device)
{
	struct layer layer =
		layer_open(self, (rail_moe_options){ .experts = 2 * (uint32_t)self->size,
						     .top_k = 4,
						     .hidden = 256,
						     .max_tokens = 19,
						     .chunk_tokens = 10,
						     .gate = (uint32_t)self->argument });

	device->dev.size = sizeof(device->dev);
	device->grid = grids[(size_t)self->rank % ARRAY_SIZE(grids)];
	CHECK_OK(rail_rma_arm(layer.moe->rma, &device->dev));
	layer.moe->launcher = (struct moe_launcher){ launch, device };
	return layer;
}

static void any_grid_will_do(struct rank *self)
{
	static struct device device;
	struct layer layer = layer_on_device(self, &device);

	for (size_t i = 0; i < ARRAY_SIZE(grids); i++) {
		device.grid = grids[(i + (size_t)self->rank) % ARRAY_SIZE(grids)];
		batch_run(i ? batch_ragged(&layer, i) : batch_even(&layer, i, 19),
			  RAIL_MOE_BF16_TO_FP8 - i);
	}
	CHECK_OK(rail_rma_disarm(layer.moe->rma));
	layer_close(&layer);
}

/* The experts change nothing, so a token with two choices comes back doubled. Each replay finds new
 * tokens and choices in the same arrays. */
static void a_graph_replays(struct rank *self)
{
	enum {
		TOKENS = 19,
		HIDDEN = 256,
		BF16_ONE = 0x3f80,
		DOUBLED = 0x80
	};
	static _Alignas(16) uint16_t tokens[TOKENS][HIDDEN], sums[TOKENS][HIDDEN];
	static _Alignas(16) uint16_t rows[MAX_JOB_RANKS * TOKENS * 2][HIDDEN];
	static int64_t experts[TOKENS][4];
	static struct device device = { .is_capturing = true };
	struct layer layer = layer_on_device(self, &device);
	rail_moe_route_args route = { sizeof(route), .tokens = TOKENS, .experts = experts[0] };
	rail_moe_dispatch_args out = { sizeof(out), .tokens = tokens, .rows = rows };
	rail_moe_combine_args back = { sizeof(back), .rows = rows, .tokens = sums };
	rail_moe_routing *routing = NULL;

	CHECK_OK(rail_moe_routing_create(layer.moe, &routing));
	for (int replay = 0; replay < 4; replay++) {
		for (int token = 0; token < TOKENS; token++) {
			for (int k = 0; k < 4; k++)
				experts[token][k] = (k + replay) % 2
							    ? -1
							    : (token * replay + k + self->rank) %
								      (2 * self->size);
			for (int i = 0; i < HIDDEN; i++)
				tokens[token][i] = (uint16_t)(BF16_ONE + i + 7 * token +
							      301 * replay + 1009 * self->rank);
		}
		for (size_t i = 0; i < device.captured; i++)
			grid_run(device.grid, kernels[device.graph[i].kernel],
				 &device.graph[i].arguments);
		if (!replay) {
			CHECK_OK(rail_moe_route(routing, &route));
			CHECK_OK(rail_moe_dispatch(routing, &out));
			CHECK_OK(rail_moe_combine(routing, &back));
		}
		for (int token = 0; token < TOKENS; token++)
			for (int i = 0; i < HIDDEN; i++)
				CHECK_EQUAL(sums[token][i], tokens[token][i] + DOUBLED);
	}
	CHECK_OK(rail_rma_disarm(layer.moe->rma));
	layer_close(&layer);
}

/* Every thread of every block must come out. */
static void a_death_ends_the_kernels(struct rank *self)
{
	static struct device device;
	struct layer layer = layer_on_device(self, &device);
	struct batch batch = batch_even(&layer, 1, 19);

	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	stage_reach(self->job, WORKING);
	if (self->rank == 1)
		stage_await(self->job, WORKING, self->size + 1);
	CHECK_ERROR(batch_dispatch(&batch, RAIL_MOE_BF16, 0), RAIL_ERR_RANK_DEAD, "rank 1");
	CHECK_ERROR(rail_rma_disarm(layer.moe->rma), RAIL_ERR_RANK_DEAD, "rank 1");
	batch_free(&batch);
	layer_close(&layer);
}

static void kill_rank_1(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, WORKING, job->size);
	job_kill(job, 1);
}

/* Rank 1's first choice claims a row far beyond those that it counted. */
static void forge_ordinal(void *context, enum moe_kernel kernel, const struct moe_arguments *a)
{
	if (kernel == KERNEL_moe_send)
		*moe_table_choices(a, 1) = (struct moe_choice){ .expert = 0, .ordinal = MOE_NONE };
	launch(context, kernel, a);
}

static void a_bad_table_is_caught(struct rank *self)
{
	static struct device device;
	struct layer layer = layer_on_device(self, &device);
	struct batch batch = batch_even(&layer, 1, 19);
	int r;

	if (self->rank == 1)
		layer.moe->launcher.launch = forge_ordinal;
	batch_prepare(&batch);
	r = batch_route(&batch, 0);
	/* Rank 1 has no use for the forged row, and may be done before rank 0 sees it. */
	if (self->rank == 1)
		AWAIT((r = rail_rma_check(layer.moe->rma)) < 0);
	CHECK_ERROR(r, RAIL_ERR_MISMATCH, "rank 1", "counts");
	batch_free(&batch);
	layer_close(&layer);
}

static const struct scenario scenarios[] = {
	SCENARIO(any_grid_will_do, "00011", WITH(RAIL_MOE_GATE_SIGNAL)),
	SCENARIO(any_grid_will_do, "0120", WITH(RAIL_MOE_GATE_FLAG)),
	SCENARIO(a_graph_replays, "001", WITH(RAIL_MOE_GATE_SIGNAL)),
	SCENARIO(a_graph_replays, "001", WITH(RAIL_MOE_GATE_FLAG)),
	SCENARIO(a_death_ends_the_kernels, "001", .drive = kill_rank_1),
	SCENARIO(a_bad_table_is_caught, "01"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
