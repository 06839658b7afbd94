/* Bad options and choices, ranks that disagree, and ranks that die or stay away. */
#include <railyard/device.h>

#include "libclient/moe/moe.h"
#include "tests/moe/batch.h"

#define VICTIM 3

enum stage {
	WORKING,
	DONE,
};

enum call {
	ROUTE,
	DISPATCH,
	COMBINE,
	COMBINE_BY_FLAG,
};

static const rail_moe_options small = { sizeof(small), .experts = 12,	 .top_k = 3,
					.hidden = 128, .max_tokens = 20, .chunk_tokens = 8 };

static void bad_options_fail_every_rank(struct rank *self)
{
	rail_moe_options options = small;
	rail_moe *moe = NULL;
	struct layer layer;

	CHECK_ERROR(rail_moe_create(self->comm, NULL, &moe), RAIL_ERR_ARGUMENT, "options");
	options.experts = 13;
	CHECK_ERROR(rail_moe_create(self->comm, &options, &moe), RAIL_ERR_ARGUMENT, "13 experts",
		    "4 ranks");
	options = small;
	options.hidden = 100;
	CHECK_ERROR(rail_moe_create(self->comm, &options, &moe), RAIL_ERR_ARGUMENT, "hidden",
		    "multiple of 8");
	options = small;
	options.top_k = self->rank == 2 ? RAIL_MOE_MAX_TOP_K + 1 : 3;
	CHECK_ERROR(rail_moe_create(self->comm, &options, &moe), RAIL_ERR_ARGUMENT,
		    self->rank == 2 ? "top_k is 33" : "rank 2");
	options = small;
	options.gate = self->rank == 1;
	CHECK_ERROR(rail_moe_create(self->comm, &options, &moe), RAIL_ERR_MISMATCH, "gate",
		    "rank 1");
	options = small;
	options.hidden = options.max_tokens = options.chunk_tokens = 1 << 20;
	CHECK_ERROR(rail_moe_create(self->comm, &options, &moe), RAIL_ERR_ARGUMENT, "chunk_tokens");
	CHECK(!moe);
	layer = layer_open(self, small);
	batch_run(batch_even(&layer, 1, 20), RAIL_MOE_BF16);
	layer_close(&layer);
}

static int interrupt(UNUSED void *context)
{
	return 1;
}

static void an_interrupt_ends_a_creation(struct rank *self)
{
	rail_moe *moe = NULL;

	rank_sync(self);
	if (self->rank == 1) {
		rail_rma_on_wait(interrupt, NULL);
		CHECK_ERROR(rail_moe_create(self->comm, &small, &moe), RAIL_ERR_ABORTED, "rank 1");
	}
	rank_sync(self);
}

static void bad_choices_fail_every_rank(struct rank *self)
{
	static const int64_t bad_experts[] = { 12, -2, (int64_t)1 << 32, INT64_MIN };
	struct layer layer = layer_open(self, small);
	struct batch batch = batch_even(&layer, 1, 21);
	int64_t *choice, good;

	batch.tokens[0] = batch.tokens[1] = batch.tokens[3] = 20;
	batch_prepare(&batch);
	CHECK_ERROR(batch_route(&batch, 0), RAIL_ERR_LIMIT, "rank 2", "21 tokens",
		    "max_tokens is 20");
	batch_free(&batch);

	batch = batch_even(&layer, 2, 20);
	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	choice = &batch.experts[1][17 * small.top_k + 2];
	good = *choice;
	for (size_t i = 0; i < ARRAY_SIZE(bad_experts); i++) {
		*choice = bad_experts[i];
		CHECK_ERROR(batch_route(&batch, 0), RAIL_ERR_ARGUMENT, "token 17 of rank 1",
			    text_of("expert %lld", (long long)*choice), "0 to 11");
		CHECK_ERROR(batch_dispatch(&batch, RAIL_MOE_BF16, 0), RAIL_ERR_ARGUMENT, "empty");
	}
	*choice = good;
	CHECK_OK(batch_route(&batch, 0));
	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, 0));
	batch_free(&batch);
	layer_close(&layer);
}

static void hot_expert_overflows(struct rank *self)
{
	rail_moe_options options = small;
	struct layer layer;
	struct batch batch;

	options.expert_alignment = 32;
	layer = layer_open(self, options);
	batch = batch_even(&layer, 1, 20);
	batch.choosing = HOT;
	batch_prepare(&batch);
	CHECK_ERROR(batch_route(&batch, 95), RAIL_ERR_LIMIT, "rank 3", "96 rows", "capacity is 95");
	CHECK_ERROR(batch_combine(&batch, 0, 0), RAIL_ERR_ARGUMENT, "empty");
	CHECK_OK(batch_route(&batch, self->rank == 3 ? 96 : 1));
	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, 0));
	CHECK_OK(batch_combine(&batch, 0, 0));
	batch_free(&batch);
	layer_close(&layer);
}

static void bad_arguments_post_nothing(struct rank *self)
{
	static _Alignas(16) char memory[32];
	rail_moe_options options = small;
	rail_moe_route_args route = { sizeof(route), .tokens = 1 };
	rail_moe_dispatch_args out = { sizeof(out), .tokens = memory };
	rail_moe_combine_args back = { sizeof(back), .flags = 2, .rows = memory, .tokens = memory };
	struct layer layer;
	struct batch batch;

	options.hidden = 72;
	layer = layer_open(self, options);
	batch = batch_even(&layer, 1, 20);
	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	if (self->rank == 0) {
		CHECK_ERROR(rail_moe_route(NULL, &route), RAIL_ERR_ARGUMENT, "routing");
		CHECK_ERROR(rail_moe_route(batch.routing, NULL), RAIL_ERR_ARGUMENT, "args");
		CHECK_ERROR(rail_moe_route(batch.routing, &route), RAIL_ERR_ARGUMENT, "experts");
		CHECK_ERROR(rail_moe_dispatch(batch.routing, &out), RAIL_ERR_ARGUMENT, "rows");
		out.rows = memory + 8;
		CHECK_ERROR(rail_moe_dispatch(batch.routing, &out), RAIL_ERR_ARGUMENT, "rows",
			    "16 bytes");
		out.rows = memory;
		out.format = 3;
		CHECK_ERROR(rail_moe_dispatch(batch.routing, &out), RAIL_ERR_ARGUMENT, "format 3");
		out.format = RAIL_MOE_BF16_TO_FP8;
		CHECK_ERROR(rail_moe_dispatch(batch.routing, &out), RAIL_ERR_ARGUMENT, "72", "128");
		CHECK_ERROR(rail_moe_combine(batch.routing, &back), RAIL_ERR_ARGUMENT, "flags");
	}
	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, 0));
	CHECK_OK(batch_combine(&batch, 0, 0));
	batch_free(&batch);
	layer_close(&layer);
}

static void close_failed(const struct rank *self, struct layer *layer)
{
	rank_sync(self);
	layer_close(layer);
}

static void ranks_disagree(struct rank *self)
{
	struct layer layer = layer_open(self, small);
	struct batch batches[2] = { batch_even(&layer, 1, 20), batch_even(&layer, 2, 20) };
	int r;

	for (int i = 0; i < 2; i++) {
		batch_prepare(&batches[i]);
		CHECK_OK(batch_route(&batches[i], 0));
	}
	rank_sync(self);
	if (self->argument == ROUTE)
		r = batch_dispatch(&batches[self->rank], RAIL_MOE_BF16, 0);
	else if (self->argument == DISPATCH)
		r = batch_dispatch(&batches[0], self->rank ? RAIL_MOE_FP8 : RAIL_MOE_BF16, 0);
	else
		r = batch_combine(&batches[0], self->rank ? RAIL_MOE_UNWEIGHTED : 0, 0);
	CHECK_ERROR(r, RAIL_ERR_MISMATCH, "rank 0", "rank 1", "different call");
	CHECK_EQUAL(batch_route(&batches[0], 0), r);
	for (int i = 0; i < 2; i++)
		batch_free(&batches[i]);
	close_failed(self, &layer);
}

static int make_call(struct batch *batch, enum call call)
{
	if (call == ROUTE)
		return batch_route(batch, 0);
	return call == DISPATCH ? batch_dispatch(batch, RAIL_MOE_BF16, 0)
				: batch_combine(batch, 0, 0);
}

/* The absent rank is rank 1's gateway, and rank 2 waits for rank 1's tokens to come through it. */
static void a_rank_stays_away(struct rank *self)
{
	/* A flag's flush comes first, and must not time out on a busy machine. */
	uint64_t timeout_ms = self->argument == COMBINE_BY_FLAG ? 1500 : 100;
	rail_moe_options options = small;
	struct layer layer;
	struct batch batch;

	options.gate = self->argument == COMBINE_BY_FLAG;
	layer = layer_open(self, options);
	batch = batch_even(&layer, 1, 20);
	batch_prepare(&batch);
	CHECK_OK(batch_route(&batch, 0));
	rank_sync(self);
	/* One rank is impatient, so that who is named does not hang on who runs when. In a combine
	 * that is the victim's neighbour, and else its gateway on the other node. */
	if (self->rank == (self->argument >= COMBINE ? 2 : 1))
		CHECK_OK(rail_comm_set_timeout(self->comm, timeout_ms * NS_PER_MS));
	if (self->rank != VICTIM)
		CHECK_ERROR(make_call(&batch, self->argument), RAIL_ERR_TIMEOUT, "rank 3");
	batch_free(&batch);
	close_failed(self, &layer);
}

struct late_gateway {
	struct rank *self;
	struct moe_launcher own;
	int after; /* so many ranks are done */
};

/* It then dawdles for long enough that a wait for a rank that has left would end. */
static void forward_late(void *context, enum moe_kernel kernel,
			 const struct moe_arguments *arguments)
{
	const struct late_gateway *late = context;

	if (kernel == KERNEL_moe_forward) {
		stage_await(late->self->job, DONE, late->after);
		sleep_ms(RAIL_STALL_NS / NS_PER_MS * 2);
	}
	late->own.launch(late->own.context, kernel, arguments);
}

enum lateness {
	SOURCE_LEAVES = 1,
	MEMBER_GIVES_UP,
};

/* Rank 1 sends its own table, and is late to pass rank 0's on to rank 2. */
static void a_gateway_is_late(struct rank *self)
{
	struct layer layer = layer_open(self, small);
	struct late_gateway late = { self, layer.moe->launcher, self->argument };
	struct batch batch = batch_even(&layer, 1, 20);
	int r;

	batch_prepare(&batch);
	rank_sync(self);
	if (self->rank == 1)
		layer.moe->launcher = (struct moe_launcher){ forward_late, &late };
	if (self->rank == 2 && self->argument == MEMBER_GIVES_UP)
		CHECK_OK(rail_comm_set_timeout(self->comm, 100 * NS_PER_MS));
	r = batch_route(&batch, 0);
	if (self->argument == SOURCE_LEAVES)
		CHECK_OK(r);
	else if (self->rank == 2)
		CHECK_ERROR(r, RAIL_ERR_TIMEOUT, "rank 1 has not sent it");
	batch_free(&batch);
	layer_close(&layer);
	CHECK_OK(rail_comm_destroy(self->comm));
	self->comm = NULL;
	stage_reach(self->job, DONE);
}

static void a_rank_is_killed(struct rank *self)
{
	rail_moe_options options = small;
	struct layer layer;
	struct batch batch;
	int r = 0;

	options.gate = (uint32_t)self->argument;
	layer = layer_open(self, options);
	batch = batch_even(&layer, 1, 20);
	batch_prepare(&batch);
	for (int call = 0; r == 0; call++) {
		r = make_call(&batch, call % 3);
		if (call == 3)
			stage_reach(self->job, WORKING);
	}
	CHECK_ERROR(r, RAIL_ERR_RANK_DEAD, "rank 3");
	CHECK_ERROR(batch_route(&batch, 0), RAIL_ERR_RANK_DEAD, "rank 3");
	batch_free(&batch);
	close_failed(self, &layer);
}

static void kill_at_work(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, WORKING, job->size);
	job_kill(job, VICTIM);
}

static const struct scenario scenarios[] = {
	SCENARIO(bad_options_fail_every_rank, "0011"),
	SCENARIO(an_interrupt_ends_a_creation, "01"),
	SCENARIO(bad_choices_fail_every_rank, "0011"),
	SCENARIO(hot_expert_overflows, "0011"),
	SCENARIO(bad_arguments_post_nothing, "00"),
	SCENARIO(ranks_disagree, "01", WITH(ROUTE)),
	SCENARIO(ranks_disagree, "00", WITH(DISPATCH)),
	SCENARIO(ranks_disagree, "01", WITH(COMBINE)),
	SCENARIO(a_rank_stays_away, "0011", WITH(ROUTE)),
	SCENARIO(a_rank_stays_away, "0011", WITH(DISPATCH)),
	SCENARIO(a_rank_stays_away, "0011", WITH(COMBINE)),
	SCENARIO(a_rank_stays_away, "0011", WITH(COMBINE_BY_FLAG)),
	SCENARIO(a_gateway_is_late, "011", WITH(SOURCE_LEAVES)),
	SCENARIO(a_gateway_is_late, "011", WITH(MEMBER_GIVES_UP)),
	SCENARIO(a_rank_is_killed, "0000", .drive = kill_at_work, WITH(RAIL_MOE_GATE_SIGNAL)),
	SCENARIO(a_rank_is_killed, "0011", .drive = kill_at_work, WITH(RAIL_MOE_GATE_FLAG)),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
