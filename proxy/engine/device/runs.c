/* Gets a run on device memory what it needs, and claims its rounds for the GPUs. */
#include <stdlib.h>

#include "proxy/engine/device/packing.h"
#include "proxy/engine/state.h"

void device_run_begin(struct device_run *on_device, struct hosted *hosted, struct run *run)
{
	on_device->hosted = hosted;
	on_device->run = run;
	on_device->is_bound = on_device->is_prepared = on_device->is_unpacked = false;
	on_device->route = ROUTE_NONE;
}

void device_run_destroy(struct device_run *on_device)
{
	free(on_device->claims);
}

static bool find_home(struct device_run *on_device, uint32_t member,
		      const struct buffer_ref *buffer, uint64_t extent, uint8_t *gpu)
{
	const struct region *region = extent && buffer_is_on_device(buffer)
					      ? regions_lookup(on_device->hosted, member, buffer)
					      : NULL;

	if (!region)
		return false;
	*gpu = region->home.gpu;
	on_device->gpus |= BIT(*gpu);
	return true;
}

static void find_homes(struct device_run *on_device)
{
	const struct run *run = on_device->run;

	on_device->gpus = on_device->turn_count = 0;
	for_each_bit(index, run->plan->members) {
		const struct run_party *party = &run->parties[index];
		uint8_t *input = &on_device->input_gpu[index];
		uint8_t *output = &on_device->output_gpu[index];
		bool reads = find_home(on_device, party->member, &party->input,
				       run->plan->input_extent[index], input);
		bool writes = find_home(on_device, party->member, &party->output,
					run->plan->output_extent[index], output);

		if (reads || writes)
			on_device->turns[on_device->turn_count++] = writes ? *output : *input;
	}
}

static bool is_in_reach(struct device_run *on_device, const struct region *region)
{
	struct hosted *hosted = on_device->hosted;
	uint64_t outsiders = on_device->gpus & ~region->home.reach;

	if (!outsiders)
		return true;
	site_fail_as(&hosted->site, -EOPNOTSUPP,
		     "on node %s, GPU %d has no peer access to GPU %u, and one operation has "
		     "buffers on both; see 'nvidia-smi topo -p2p r', or use host memory",
		     hosted->peers[hosted->site.index].place.name, __builtin_ctzll(outsiders),
		     region->home.gpu);
	return false;
}

bool device_run_visit_regions(struct device_run *on_device,
			      bool (*visit)(struct device_run *, const struct region *))
{
	const struct run *run = on_device->run;
	bool all = true;

	for_each_bit(index, run->plan->members) {
		const struct run_party *party = &run->parties[index];
		const char *addresses[] = { party->input_at, party->output_at };
		const struct buffer_ref *buffers[] = { &party->input, &party->output };

		for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
			const struct region *region;

			if (!addresses[i] || !buffer_is_on_device(buffers[i]))
				continue;
			region = regions_lookup(on_device->hosted, party->member, buffers[i]);
			if (!region) /* withdrawn, and kept for this run */
				region = regions_holding(on_device->hosted, addresses[i]);
			all &= visit(on_device, region);
		}
	}
	return all;
}

bool device_run_bind(struct device_run *on_device)
{
	struct run *run = on_device->run;

	if (on_device->is_bound)
		return true;
	/* An earlier attempt may have bound regions that have been withdrawn since. */
	run->bound = false;
	for_each_bit(index, run->plan->members)
		run->parties[index].input_at = run->parties[index].output_at = NULL;
	if (!run_bind(&on_device->hosted->site, run))
		return false;
	find_homes(on_device);
	on_device->is_bound = device_run_visit_regions(on_device, is_in_reach);
	return on_device->is_bound;
}

bool device_run_prepare(struct device_run *on_device)
{
	const struct run *run = on_device->run;
	uint64_t scratch_bytes =
		run->plan->scratch_bytes * MIN(run->plan->depth, run->plan->rounds);

	if (on_device->is_prepared)
		return true;
	if (!device_run_bind(on_device))
		return false;
	/* Both are asked for at once. */
	on_device->is_prepared =
		!on_device->gpus || !scratch_bytes ||
		pins_cover_for_gpus(on_device->hosted, run->scratch, scratch_bytes);
	if (on_device->route == ROUTE_NONE)
		on_device->is_prepared &= device_run_choose_route(on_device);
	return on_device->is_prepared;
}

/* The work's own hold is ended by its queue. */
static void finish_claim(struct device_batch *batch)
{
	struct site *site = &batch->owner->hosted->site;

	site->holds++;
	run_finish_round(site, batch->owner->run, batch->phase, batch->round);
}

static bool claim_round(struct device_run *on_device, enum phase phase)
{
	struct run *run = on_device->run;
	struct device_batch *batch;
	uint32_t round;

	if (!run_next_round(run, phase, &round))
		return false;
	batch = &on_device->claims[(phase == PHASE_SPREAD) * PLAN_MAX_DEPTH +
				   round % PLAN_MAX_DEPTH];
	if (batch->parts || !run_take_round(run, phase, round))
		return false;
	*batch = (struct device_batch){
		.owner = on_device,
		.steps = run->plan->steps[phase].items,
		.step_count = run->plan->steps[phase].count,
		.round = round,
		.phase = phase,
		.done = finish_claim,
	};
	on_device->hosted->daemon_chunks++;
	if (device_batch_start(batch))
		finish_claim(batch);
	return true;
}

/* True if it began a stretch. A run that is busy, and not yet unpacked, is in the middle of one. */
static bool claim_stretch(struct device_run *on_device)
{
	enum packing_choice choice = on_device->busy ? PACKING_WAITS : packing_begin(on_device);

	on_device->is_unpacked = choice == PACKING_DECLINED;
	return choice == PACKING_READY;
}

bool device_run_claim(struct device_run *on_device)
{
	struct site *site = &on_device->hosted->site;
	uint32_t claimed = 0;

	if (!run_has_claimable(on_device->run))
		return false;
	if (!on_device->claims)
		on_device->claims = calloc((size_t)2 * PLAN_MAX_DEPTH, sizeof(*on_device->claims));
	if (!on_device->claims)
		site_fail_as(site, -ENOMEM, "the daemon is out of memory");
	if (!on_device->claims || !site_hold(site))
		return false;
	if (!on_device->is_unpacked)
		claimed = claim_stretch(on_device);
	while (on_device->is_unpacked && claimed < PLAN_MAX_DEPTH &&
	       (claim_round(on_device, PHASE_SPREAD) || claim_round(on_device, PHASE_GATHER)))
		claimed++;
	site_release(site);
	return claimed;
}
