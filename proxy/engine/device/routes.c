/*
 * Whether NICs reach a site's device memory directly, or it is staged in pinned host memory. The
 * other sites cannot tell, so each chooses alone, and afresh for each operation.
 */
#include "proxy/engine/state.h"

static enum device_access staged(struct hosted *hosted, const char *why)
{
	hosted->device.route = ROUTE_STAGED;
	text_copy(hosted->device.why_staged, sizeof(hosted->device.why_staged), why);
	return ACCESS_STAGED;
}

static enum device_access link_access(struct hosted *hosted, const struct peer_site *peer)
{
	return peer->place.is_all_rdma
		       ? ACCESS_DIRECT
		       : staged(hosted, "a link that it uses has a rail without RDMA");
}

static enum device_access region_access(struct hosted *hosted, const struct region *region)
{
	const char *refusal;

	if (region->home.why_not_direct)
		return staged(hosted, region->home.why_not_direct);
	if (pins_try_region(hosted, region, &refusal))
		return ACCESS_DIRECT;
	return refusal ? staged(hosted, refusal) : ACCESS_UNKNOWN;
}

enum device_access device_nic_access(struct hosted *hosted, const struct peer_site *peer,
				     const struct region *region)
{
	enum device_access access = link_access(hosted, peer);

	if (access == ACCESS_DIRECT)
		access = region_access(hosted, region);
	if (access == ACCESS_DIRECT)
		hosted->device.route = ROUTE_DIRECT;
	return access;
}

static bool settle(struct device_run *on_device, enum device_access access)
{
	if (access == ACCESS_STAGED)
		on_device->route = ROUTE_STAGED;
	return access == ACCESS_DIRECT;
}

static bool nics_reach(struct device_run *on_device, const struct region *region)
{
	return on_device->route == ROUTE_NONE &&
	       settle(on_device, region_access(on_device->hosted, region));
}

bool device_ask_for_scratch(struct hosted *hosted, uint32_t gpu)
{
	struct device_site *device = &hosted->device;
	uint64_t bytes = MAX(plan_collective_scratch(hosted->site.topology), GPU_PACKING_BYTES);

	if (device->scratch_refusal.code)
		return false;
	if (!(device->scratch_asked & BIT(gpu)))
		engine_emit(hosted->engine,
			    &(struct engine_event){ .kind = ENGINE_EVENT_SCRATCH_WANTED,
						    .site = hosted->key,
						    .scratch = { gpu, bytes } });
	device->scratch_asked |= BIT(gpu);
	return true;
}

static bool nics_reach_scratch(struct device_run *on_device, uint32_t gpu)
{
	struct hosted *hosted = on_device->hosted;
	struct device_site *device = &hosted->device;
	const struct region *scratch = device->scratch[gpu];

	if (scratch && on_device->gpus & ~scratch->home.reach)
		return settle(on_device, staged(hosted, "a GPU cannot reach another's scratch"));
	if (scratch)
		return nics_reach(on_device, scratch);
	if (!device_ask_for_scratch(hosted, gpu))
		settle(on_device, staged(hosted, device->scratch_refusal.text));
	return false;
}

static uint64_t scratch_gpus(const struct device_run *on_device)
{
	const struct plan *plan = on_device->run->plan;
	uint64_t gpus = 0;

	for (uint32_t turn = 0; turn < MIN(on_device->turn_count, plan->rounds); turn++)
		gpus |= BIT(on_device->turns[turn]);
	return plan->computes_in_scratch ? gpus : 0;
}

bool device_run_has_scratch(const struct device_run *on_device)
{
	for_each_bit(gpu, scratch_gpus(on_device)) {
		const struct region *scratch = on_device->hosted->device.scratch[gpu];

		if (!scratch || on_device->gpus & ~scratch->home.reach)
			return false;
	}
	return true;
}

/* Whether anything is moved in bulk. It settles the route if a link rules the direct one out. */
static bool survey_links(struct device_run *on_device)
{
	const struct plan *plan = on_device->run->plan;
	const struct step_list *steps = &plan->steps[PHASE_NETWORK];
	struct hosted *hosted = on_device->hosted;
	bool has_bulk = false;

	for (uint32_t at = 0; at < steps->count; at++) {
		const struct step *step = &steps->items[at];

		if ((step->kind != STEP_SEND && step->kind != STEP_RECV) ||
		    !plan_piece_is_bulk(plan, plan->operands.items[step->operands].data,
					step_bytes(plan, step, 0),
					tuning_longest_short_piece(&hosted->site.tuning)))
			continue;
		has_bulk = true;
		if (!settle(on_device, link_access(hosted, &hosted->peers[step->peer])))
			break;
	}
	/* Its forest may change, and its route may not. */
	for_each_bit(end, plan->is_packed ? wired_possible_peers(hosted) : 0)
		settle(on_device, link_access(hosted, &hosted->peers[end]));
	return has_bulk;
}

bool device_run_choose_route(struct device_run *on_device)
{
	bool is_direct;

	if (!on_device->gpus || !on_device->run->plan->steps[PHASE_NETWORK].count ||
	    !survey_links(on_device))
		on_device->route = ROUTE_STAGED;
	is_direct =
		on_device->route == ROUTE_NONE && device_run_visit_regions(on_device, nics_reach);
	for_each_bit(gpu, is_direct ? scratch_gpus(on_device) : 0)
		is_direct &= nics_reach_scratch(on_device, (uint32_t)gpu);
	if (is_direct)
		on_device->route = on_device->hosted->device.route = ROUTE_DIRECT;
	return on_device->route != ROUTE_NONE;
}

int device_take_scratch_refusal(struct hosted *hosted, const struct engine_command *command)
{
	hosted->device.scratch_refusal = *command->fault;
	hosted_heat(hosted);
	return 0;
}

void device_note_landing(struct hosted *hosted, uint32_t gpu)
{
	hosted->device.unflushed |= BIT(gpu);
}

bool device_flush(struct hosted *hosted)
{
	struct device *device = hosted->engine->config.device;
	struct fault fault;

	for_each_bit(gpu, hosted->device.unflushed) {
		hosted->device.unflushed &= ~BIT(gpu);
		if (device->ops->flush(device, (uint32_t)gpu, &fault) < 0) {
			device_fail(hosted, (uint32_t)gpu, &fault);
			return false;
		}
	}
	return true;
}
