/*
 * A site with no ranks. It learns each collective from the first offer that reaches it, and runs
 * its part of the network phase in the daemon's own buffer. It keeps nothing that members need.
 */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

uint64_t engine_relay_bytes(const struct topology *topology)
{
	return DETOUR_BUFFER_BYTES + plan_collective_scratch(topology);
}

int relay_open(struct hosted *hosted, const struct site_spec *spec, struct topology *topology)
{
	struct relay *relay = aligned_alloc(_Alignof(struct relay), sizeof(*relay));
	struct site *site = &hosted->site;

	*site = (struct site){
		.header = relay ? &relay->header : NULL,
		.scratch = (char *)spec->relay_buffer + DETOUR_BUFFER_BYTES,
		.topology = topology,
		.tuning = spec->tuning,
		.index = spec->key & SITE_INDEX_MASK,
		.self = SITE_DAEMON,
		.fold_sources = calloc(topology->ranks, sizeof(*site->fold_sources)),
	};
	text_copy(site->name, sizeof(site->name), spec->name);
	if (relay)
		memset(relay, 0, sizeof(*relay));
	return relay && site->fold_sources ? 0 : -ENOMEM;
}

bool relay_takes(enum engine_command_kind kind)
{
	return kind == ENGINE_DISCARD_SITE || kind == ENGINE_PINNED || kind == ENGINE_SET_TERMS ||
	       kind == ENGINE_NOTICE || kind == ENGINE_RESIGN || kind == ENGINE_RELAY_LOST ||
	       kind == ENGINE_RELAY_FOUND;
}

void relay_resign(struct hosted *hosted, const struct fault *cause)
{
	if (hosted->closing)
		return;
	site_fail(&hosted->site, cause);
	hosted_has_failed(hosted);
}

static bool is_possible(const struct hosted *hosted, const struct slice_frame *offer)
{
	const struct signature *signature = &offer->signature;
	struct fault ignored;

	return offer->sequence && signature->kind < OP_SEND &&
	       signature_check(signature, hosted->site.topology->ranks, &ignored) == 0 &&
	       operation_is_packed(&hosted->site.tuning, signature);
}

/*
 * Members go on to the next collective only once the last is committed, so all that is left of
 * that one here is to see its acknowledgements.
 */
bool relay_follow(struct hosted *hosted, const struct slice_frame *offer)
{
	struct wired *wired = hosted->wired;
	bool is_new_generation = offer->generation > wired->ruling.generation;

	if (!is_new_generation && (offer->generation < wired->ruling.generation ||
				   offer->sequence <= hosted->head.sequence))
		return offer->sequence;
	if (!is_possible(hosted, offer))
		return false;
	wired->counts.packed_collectives += offer->sequence != wired->relay->last_sequence;
	wired->relay->last_sequence = offer->sequence;
	wired->ruling.generation = offer->generation;
	wired->ruling.unavailable = offer->unavailable;
	wired->relay->signature = offer->signature;
	hosted->head.sequence = offer->sequence;
	slices_switch(hosted, offer->first_round, is_new_generation);
	return true;
}

/* A relay that the new forests leave out gets no offer, and would wait for its slices for good. */
void relay_take_ping(struct hosted *hosted, uint32_t from, uint64_t word)
{
	struct wired *wired = hosted->wired;
	uint32_t generation = (uint32_t)(word >> 32);

	wired->relay->rolls[from] = (uint32_t)word;
	wired->relay->unanswered |= end_bit(from);
	if (generation <= wired->ruling.generation)
		return;
	wired->ruling.generation = generation;
	hosted->head.sequence = 0;
	slices_switch(hosted, 0, true);
	wired->slices.is_switching = false;
}

static int make_plan(struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	struct relay *relay = wired->relay;
	struct plan *plan = &relay->plan;
	int r = signature_equal(&plan->signature, &relay->signature)
			? 0
			: plan_relay(plan, hosted->site.topology, &hosted->site.tuning,
				     &relay->signature);

	if (r < 0)
		return r;
	return wired->slices.first_round < plan->rounds &&
			       plan->scratch_bytes * plan->depth <=
				       wired->buffer.bytes - DETOUR_BUFFER_BYTES
		       ? 0
		       : -ERANGE;
}

bool relay_plan(struct hosted *hosted)
{
	struct relay *relay = hosted->wired->relay;
	uint32_t first_round = hosted->wired->slices.first_round;
	struct run *run = &hosted->head.run;
	int r = make_plan(hosted);

	if (r < 0) {
		site_fail_as(&hosted->site, r, "cannot relay a %s: %s",
			     operation_name(relay->signature.kind), strerrordesc_np(-r));
		return false;
	}
	run_board_reset(&relay->board, 0);
	run_begin(run, &relay->plan, &relay->board, 0, hosted->site.scratch, 0, 0);
	for (enum phase phase = 0; phase < PHASES; phase++)
		run->through[phase] = first_round;
	device_run_begin(&hosted->head_on_device, hosted, run);
	return true;
}

bool relay_progress(struct hosted *hosted)
{
	struct relay *relay = hosted->wired->relay;

	for_each_bit(member, relay->unanswered)
		if (wired_say(hosted, (uint32_t)member, FRAME_PONG, relay->rolls[member]))
			relay->unanswered &= ~end_bit(member);
	load_watch_relay(hosted);
	return hosted->network.run &&
	       hosted_run(hosted, &hosted->head.run, &hosted->network, &hosted->head_on_device);
}
