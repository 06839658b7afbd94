/* bench moe: dispatch and combine, timed apart. With both gates, the two take turns. */
#include <stdlib.h>

#include "base/clock.h"
#include "tools/bench/one_sided/batch.h"
#include "tools/bench/one_sided/trial.h"

enum round_trait {
	ROUND_TIMED = 1,
	ROUND_CHECKED = 2,
	/* Ranks meet before each call, so that its time holds no wait for the one before. */
	ROUND_APART = 4,
};

struct gate {
	rail_moe *moe; /* NULL unless it is to be timed */
	rail_moe_routing *routing;
	bool is_routed;
	struct tally combines;
};

struct moe_trial {
	struct trial *trial;
	struct batch batch;
	struct gate gates[GATES];
	struct tally dispatches;
	uint64_t rounds;
};

static int lack_memory(struct trial *trial)
{
	return trial_explain(trial, -ENOMEM, "out of memory; lower --tokens or --hidden");
}

static int open_gate(struct trial *trial, struct gate *gate, rail_moe_gate kind)
{
	const struct trial_settings *settings = &trial->settings->trial;
	const rail_moe_options options = { .size = sizeof(options),
					   .experts = (uint32_t)settings->experts,
					   .top_k = (uint32_t)settings->top_k,
					   .hidden = (uint32_t)settings->hidden,
					   .max_tokens = (uint32_t)settings->tokens,
					   .gate = kind };
	int r = rail_moe_create(trial->comm, &options, &gate->moe);

	return r < 0 ? r : rail_moe_routing_create(gate->moe, &gate->routing);
}

static int route(struct moe_trial *run, struct gate *gate, uint64_t *took_ns)
{
	struct batch *batch = &run->batch;
	const rail_moe_route_args args = { .size = sizeof(args),
					   .tokens = (uint32_t)batch->settings->tokens,
					   .experts = batch->experts,
					   .weights = batch->weights,
					   .counts = batch->counts,
					   .offsets = batch->offsets };
	uint64_t start_ns = clock_now_ns();
	int r = rail_moe_route(gate->routing, &args);

	*took_ns = batch->settings->is_cached ? 0 : clock_now_ns() - start_ns;
	gate->is_routed = true;
	return r >= 0 && batch_make_room(batch) < 0 ? lack_memory(run->trial) : r;
}

static int dispatch(const struct batch *batch, struct gate *gate)
{
	bool is_fp8 = batch->settings->is_fp8;
	const rail_moe_dispatch_args args = { .size = sizeof(args),
					      .format = is_fp8 ? RAIL_MOE_FP8 : RAIL_MOE_BF16,
					      .tokens = batch->tokens,
					      .token_scales = is_fp8 ? batch->scales : NULL,
					      .rows = batch->rows,
					      .row_scales = is_fp8 ? batch->row_scales : NULL,
					      .row_weights = batch->row_weights,
					      .row_origins = batch->row_origins };

	return rail_moe_dispatch(gate->routing, &args);
}

static int combine(const struct batch *batch, struct gate *gate)
{
	const rail_moe_combine_args args = { .size = sizeof(args),
					     .rows = batch->rows,
					     .tokens = batch->combined };

	return rail_moe_combine(gate->routing, &args);
}

static void count_call(struct tally *tally, uint64_t took_ns, uint64_t rows, uint64_t row_bytes)
{
	tally_sample(tally, took_ns);
	tally->elapsed_ns += took_ns;
	tally->messages += rows;
	tally->bytes += rows * row_bytes;
}

static uint64_t dispatched_bytes(const struct batch *batch)
{
	return batch->token_bytes + batch->token_scales * sizeof(float);
}

static uint64_t combined_bytes(const struct batch *batch)
{
	return batch->settings->hidden * sizeof(uint16_t);
}

static int meet(const struct moe_trial *run, unsigned traits)
{
	return traits & ROUND_APART ? rail_barrier(run->trial->comm, NULL, NULL) : 0;
}

static int go_out(struct moe_trial *run, struct gate *gate, unsigned traits)
{
	struct batch *batch = &run->batch;
	uint64_t routing_ns = 0, start_ns;
	int r = meet(run, traits);

	if (r >= 0 && !(batch->settings->is_cached && gate->is_routed))
		r = route(run, gate, &routing_ns);
	start_ns = clock_now_ns();
	if (r >= 0)
		r = dispatch(batch, gate);
	if (r >= 0 && (traits & ROUND_TIMED))
		count_call(&run->dispatches, routing_ns + clock_now_ns() - start_ns,
			   batch_rows(batch), dispatched_bytes(batch));
	if (r >= 0 && (traits & ROUND_CHECKED))
		run->dispatches.wrong += batch_check_rows(batch);
	return r;
}

static int come_back(struct moe_trial *run, struct gate *gate, unsigned traits)
{
	struct batch *batch = &run->batch;
	int r = meet(run, traits);
	uint64_t start_ns = clock_now_ns();

	if (r >= 0)
		r = combine(batch, gate);
	if (r >= 0 && (traits & ROUND_TIMED))
		count_call(&gate->combines, clock_now_ns() - start_ns, batch_rows(batch),
			   combined_bytes(batch));
	if (r >= 0 && (traits & ROUND_CHECKED))
		gate->combines.wrong += batch_check_combined(batch);
	return r;
}

/* Both gates get the round's routing, and each goes first in every other round. */
static int play_round(struct moe_trial *run, unsigned traits)
{
	int r = 0;

	if (!run->batch.settings->is_cached)
		batch_choose(&run->batch);
	run->rounds++;
	for (uint64_t turn = 0; turn < GATES && r >= 0; turn++) {
		struct gate *gate = &run->gates[(run->rounds + turn) % GATES];

		if (!gate->moe)
			continue;
		if (traits & ROUND_CHECKED)
			batch_fill(&run->batch);
		r = go_out(run, gate, traits);
		if (r >= 0)
			r = come_back(run, gate, traits);
	}
	return r;
}

static int play(struct moe_trial *run, uint64_t rounds, unsigned traits)
{
	int r = 0;

	while (rounds-- && r >= 0)
		r = play_round(run, traits);
	return r;
}

static int press(void *run, uint64_t rounds)
{
	return play(run, rounds, ROUND_TIMED | ROUND_CHECKED);
}

static int measure_rounds(struct moe_trial *run)
{
	const struct settings *settings = run->trial->settings;
	int r;

	batch_choose(&run->batch);
	batch_fill(&run->batch);
	r = play(run, settings->warmups, 0);
	if (r >= 0 && settings->trial.pressure_s)
		return trial_press(run->trial, press, run);
	if (r >= 0)
		r = play(run, settings->iterations, ROUND_TIMED | ROUND_APART);
	return r < 0 ? r : play(run, settings->checks, ROUND_CHECKED | ROUND_APART);
}

static int perform(struct moe_trial *run)
{
	static const char *const names[] = { "combine-counting", "combine-flag" };
	static const rail_moe_gate kinds[] = { RAIL_MOE_GATE_SIGNAL, RAIL_MOE_GATE_FLAG };
	struct trial *trial = run->trial;
	const struct trial_settings *settings = &trial->settings->trial;
	int r = 0;

	for (unsigned gate = 0; gate < GATES && r >= 0; gate++)
		if (settings->gate == gate || settings->gate == GATES)
			r = open_gate(trial, &run->gates[gate], kinds[gate]);
	if (r >= 0 && batch_init(&run->batch, settings, trial->rank, trial->ranks) < 0)
		return lack_memory(trial);
	if (r >= 0)
		r = measure_rounds(run);
	if (r >= 0)
		r = trial_report(trial, "dispatch", dispatched_bytes(&run->batch),
				 &run->dispatches);
	for (unsigned gate = 0; gate < GATES && r >= 0; gate++)
		if (run->gates[gate].moe)
			r = trial_report(trial, names[gate], combined_bytes(&run->batch),
					 &run->gates[gate].combines);
	return r;
}

int moe_trial(struct trial *trial)
{
	struct moe_trial *run = calloc(1, sizeof(*run));
	int r;

	if (!run)
		return lack_memory(trial);
	run->trial = trial;
	r = trial_explain(trial, perform(run), NULL);
	for (unsigned gate = 0; gate < GATES; gate++)
		rail_moe_destroy(run->gates[gate].moe);
	batch_release(&run->batch);
	free(run);
	return r;
}
