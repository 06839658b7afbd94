/*
 * Runs a stretch of a packed plan. The end of one batch starts the next, so a stretch always has
 * work on the GPUs' queues, and running those down is all that a handover has to do.
 */
#include "proxy/engine/device/packing.h"
#include "proxy/engine/state.h"

static uint64_t planned_bytes(const struct stretch *stretch)
{
	return stretch->request.signature.count * element_bytes(stretch->request.signature.type);
}

uint64_t stretch_step_bytes(const struct stretch *stretch, const struct step *step, uint32_t round)
{
	const struct plan *plan = &stretch->plan.plan;
	uint64_t at = round * plan->window + (planned_bytes(stretch) - step->bytes);

	return at < stretch->bytes ? MIN(step_bytes(plan, step, round), stretch->bytes - at) : 0;
}

static uint32_t end_of_ref(const struct stretch *stretch, struct ref ref)
{
	return ref.place == PLACE_SCRATCH ? ref.member : stretch->request.end_of[ref.member];
}

struct spot stretch_locate(const struct stretch *stretch, struct ref ref, uint32_t round)
{
	const struct plan *plan = &stretch->plan.plan;
	uint32_t end = end_of_ref(stretch, ref);
	char *base;

	if (ref.place == PLACE_SCRATCH) {
		base = stretch->scratch[end] + round % plan->depth * plan->scratch_bytes;
	} else {
		const struct run_party *party = &stretch->owner->run->parties[ref.member];

		base = (ref.place == PLACE_INPUT ? party->input_at : party->output_at) +
		       stretch->start + round * plan->window;
	}
	return (struct spot){ base + ref.offset, stretch->gpu_of[end] };
}

static const struct operand *sources_of(const struct stretch *stretch, const struct step *step)
{
	return stretch->plan.plan.operands.items + step->operands;
}

/* A queue does one thing at a time, so each neighbour is read through another, to fill all links.
 */
uint8_t stretch_lane(const struct stretch *stretch, const struct step *step)
{
	const struct device *device = stretch->owner->hosted->engine->config.device;
	uint32_t from = step->owner, place;

	for (uint32_t i = 0; from == step->owner && i < step->sources; i++)
		from = end_of_ref(stretch, sources_of(stretch, step)[i].data);
	place = (uint32_t)__builtin_popcountll(stretch->neighbours[step->owner] & (BIT(from) - 1));
	return (uint8_t)(place % device->peering->lanes);
}

static void count_relayed(const struct stretch *stretch, const struct device_batch *batch)
{
	struct device_peering *peering = stretch->owner->hosted->engine->config.device->peering;

	for (const struct step *step = batch->steps; step < batch->steps + batch->step_count;
	     step++) {
		uint64_t bytes = stretch_step_bytes(stretch, step, batch->round);
		uint32_t gpu = stretch->gpu_of[step->owner];

		if (step->kind == STEP_REDUCE && stretch->relays & BIT(gpu))
			peering->relayed[gpu].reduced_bytes += bytes * step->sources;
		for (uint32_t i = 0; i < step->sources; i++) {
			struct ref source = sources_of(stretch, step)[i].data;
			uint32_t from = stretch->gpu_of[end_of_ref(stretch, source)];

			if (from != gpu && stretch->relays & BIT(from))
				peering->relayed[from].forwarded_bytes += bytes;
		}
	}
}

static void stage_done(struct device_batch *batch);

static void run_stages(struct stretch *stretch, uint32_t round)
{
	const struct gpu_plan *plan = &stretch->plan;
	struct stretch_round *state = &stretch->rounds[round % plan->plan.depth];

	while (state->stage < plan->stage_count) {
		const uint32_t *start = &plan->stage_start[state->stage++];

		state->batch = (struct device_batch){
			.owner = stretch->owner,
			.stretch = stretch,
			.steps = plan->plan.steps[PHASE_GATHER].items + start[0],
			.step_count = start[1] - start[0],
			.round = round,
			.phase = PHASE_GATHER,
			.done = stage_done,
		};
		if (!device_batch_start(&state->batch))
			return;
	}
	state->has_ended = true;
}

/* An operation in place cannot be redone, so it stops only where the ordinary plan can go on. */
static void cut_short(struct stretch *stretch)
{
	uint64_t window = stretch->owner->run->plan->window;
	uint64_t begun_bytes = MAX(stretch->begun, 1) * stretch->plan.plan.window;

	stretch->bytes = MIN(stretch->bytes, div_round_up(begun_bytes, window) * window);
}

static void publish(struct stretch *stretch)
{
	struct hosted *hosted = stretch->owner->hosted;
	struct run *run = stretch->owner->run;
	uint64_t bytes = MIN(stretch->ended * stretch->plan.plan.window, stretch->bytes);
	uint64_t rounds = bytes == planned_bytes(stretch)
				  ? run->plan->rounds
				  : (stretch->start + bytes) / run->plan->window;

	for (; stretch->published < rounds; stretch->published++) {
		if (!run_take_round(run, PHASE_GATHER, stretch->published)) {
			site_fail_corrupt(&hosted->site, "a round on the GPUs that a rank claimed");
			return;
		}
		hosted->daemon_chunks++;
		hosted->site.holds++;
		run_finish_round(&hosted->site, run, PHASE_GATHER, stretch->published);
	}
}

static void advance(struct stretch *stretch)
{
	const struct plan *plan = &stretch->plan.plan;
	struct hosted *hosted = stretch->owner->hosted;
	bool is_over;

	if (hosted->engine->fenced_since_ns || hosted->device.packing->recalled & stretch->relays)
		cut_short(stretch);
	for (;;) {
		if (stretch->ended < stretch->begun &&
		    stretch->rounds[stretch->ended % plan->depth].has_ended) {
			stretch->ended++;
		} else if (stretch->begun < stretch->ended + plan->depth &&
			   stretch->begun * plan->window < stretch->bytes) {
			stretch->rounds[stretch->begun % plan->depth] = (struct stretch_round){ 0 };
			run_stages(stretch, stretch->begun++);
		} else {
			break;
		}
	}
	is_over = stretch->ended == stretch->begun;
	if (is_over)
		hosted->engine->config.device->peering->packed_bytes += stretch->bytes;
	publish(stretch);
	if (is_over)
		stretch->owner = NULL;
}

static void stage_done(struct device_batch *batch)
{
	struct stretch *stretch = batch->stretch;

	count_relayed(stretch, batch);
	run_stages(stretch, batch->round);
	advance(stretch);
}

void stretch_start(struct stretch *stretch)
{
	stretch->bytes = planned_bytes(stretch);
	stretch->begun = stretch->ended = 0;
	advance(stretch);
}
