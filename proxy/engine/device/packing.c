/* Decides whether a run is split among trees of GPUs, and gets it the plan and the scratch. */
#include "proxy/engine/device/packing.h"

#include "proxy/engine/state.h"

/* A choice in the making. */
struct attempt {
	struct device_run *on_device;
	struct gpu_request request;
	uint32_t first_round;
	struct chart *chart;
	uint32_t unavailable; /* ends */
};

static bool is_send(const struct device_run *on_device)
{
	return on_device->run->plan->signature.kind == OP_SEND;
}

/* Whether each round is one window of the buffers, and wholly the GPUs' work. */
static bool has_plain_rounds(const struct plan *plan)
{
	uint64_t bytes = plan->signature.count * element_bytes(plan->signature.type);

	for (enum phase phase = 0; phase < PHASES; phase++)
		if ((plan->steps[phase].count != 0) != (phase == PHASE_GATHER))
			return false;
	return !plan->scratch_bytes && plan->rounds == div_round_up(bytes, plan->window);
}

/* Other transfers would want the links of any detour. */
static bool has_links_to_itself(const struct hosted *hosted)
{
	int slots = 0;

	for (uint32_t member = 0; member < hosted->site.member_count; member++)
		slots +=
			__builtin_popcountll(atomic_load(&hosted->site.members[member].slots_busy));
	return slots <= 2 && list_empty(&hosted->device.works);
}

/* The one GPU that has all of a party's buffers, or ON_HOST. */
static int gpu_of_party(const struct device_run *on_device, uint32_t index)
{
	const struct run_party *party = &on_device->run->parties[index];
	bool reads = on_device->run->plan->input_extent[index];
	bool writes = on_device->run->plan->output_extent[index];
	uint8_t input = on_device->input_gpu[index], output = on_device->output_gpu[index];

	if (!(on_device->run->plan->members & BIT(index)) || (!reads && !writes) ||
	    (reads && !buffer_is_on_device(&party->input)) ||
	    (writes && !buffer_is_on_device(&party->output)) ||
	    (reads && writes && input != output))
		return ON_HOST;
	return reads ? input : output;
}

/* Of the rounds that are left. False if they cannot be packed. */
static bool make_request(struct attempt *attempt)
{
	const struct device_run *on_device = attempt->on_device;
	const struct site *site = &on_device->hosted->site;
	const struct plan *plan = on_device->run->plan;
	struct gpu_request *request = &attempt->request;

	if (!has_plain_rounds(plan) || __builtin_popcountll(on_device->gpus) < 2)
		return false;
	request->signature = plan->signature;
	request->signature.count -=
		attempt->first_round * plan->window / element_bytes(plan->signature.type);
	request->members = is_send(on_device) ? 2 : site->member_count;
	request->scratch_bytes = GPU_PACKING_BYTES;
	for (uint32_t member = 0; member < request->members; member++) {
		int gpu = gpu_of_party(on_device, member);

		if (gpu == ON_HOST)
			return false;
		request->end_of[member] =
			(uint8_t)__builtin_popcountll(on_device->gpus & (BIT(gpu) - 1));
	}
	return gpu_operation_may_pack(&site->tuning, &request->signature);
}

static bool requests_are_equal(const struct gpu_request *one, const struct gpu_request *other)
{
	return signature_equal(&one->signature, &other->signature) &&
	       one->members == other->members && !memcmp(one->end_of, other->end_of, one->members);
}

static bool forests_are_equal(const struct forest *one, const struct forest *other)
{
	return one->count == other->count &&
	       !memcmp(one->trees, other->trees, one->count * sizeof(*one->trees));
}

static bool make_plan(const struct attempt *attempt, const struct forest *forest)
{
	struct hosted *hosted = attempt->on_device->hosted;
	struct stretch *stretch = &hosted->device.packing->stretch;

	if (requests_are_equal(&stretch->request, &attempt->request) &&
	    forests_are_equal(&stretch->forest, forest))
		return true;
	stretch->forest.count = 0;
	if (plan_on_gpus(&stretch->plan, &hosted->site.tuning, &attempt->request, forest) < 0)
		return false;
	stretch->request = attempt->request;
	stretch->forest = *forest;
	return true;
}

/* Only what the ordinary plan names has been checked against the regions. */
static bool stays_in_bounds(const struct plan *packed, const struct plan *ordinary, uint64_t start)
{
	for_each_bit(member, packed->members) {
		uint64_t input = packed->input_extent[member];
		uint64_t output = packed->output_extent[member];

		if ((input && start + input > ordinary->input_extent[member]) ||
		    (output && start + output > ordinary->output_extent[member]))
			return false;
	}
	return true;
}

/* Where a member's own GPU has none, the operation is not packed. */
static enum packing_choice find_own_scratch(struct device_run *on_device, uint32_t gpu, char **base)
{
	struct hosted *hosted = on_device->hosted;
	const struct region *scratch = hosted->device.scratch[gpu];

	if (!scratch)
		return device_ask_for_scratch(hosted, gpu) ? PACKING_WAITS : PACKING_DECLINED;
	*base = scratch->base;
	return scratch->bytes >= GPU_PACKING_BYTES ? PACKING_READY : PACKING_DECLINED;
}

/* All are asked for at once. */
static enum packing_choice find_scratch(const struct attempt *attempt)
{
	struct hosted *hosted = attempt->on_device->hosted;
	struct gpu_packing *packing = hosted->device.packing;
	const struct gpu_wiring *map = &attempt->chart->map;
	struct stretch *stretch = &packing->stretch;
	enum packing_choice choice = PACKING_READY;

	stretch->relays = 0;
	for_each_bit(end, stretch->plan.scratch_ends) {
		uint32_t gpu = map->gpu_of[end];
		enum packing_choice found;

		if (end < map->wiring.members) {
			found = find_own_scratch(attempt->on_device, gpu, &stretch->scratch[end]);
		} else {
			found = packing_borrow(hosted, gpu) ? PACKING_READY : PACKING_WAITS;
			stretch->scratch[end] = packing->loans[gpu].buffer;
			stretch->relays |= BIT(gpu);
		}
		if (found == PACKING_DECLINED)
			return found;
		if (found == PACKING_WAITS)
			choice = found;
	}
	return choice;
}

static bool note_reach(struct device_run *on_device, const struct region *region)
{
	on_device->hosted->device.packing->reach[region->home.gpu] &= region->home.reach;
	return true;
}

/* The ends of links over which some memory of the plan's could not be read. */
static uint32_t ends_out_of_reach(const struct attempt *attempt)
{
	struct device_site *device = &attempt->on_device->hosted->device;
	struct gpu_packing *packing = device->packing;
	const struct gpu_wiring *map = &attempt->chart->map;
	const struct gpu_plan *plan = &packing->stretch.plan;
	uint32_t ends = 0;

	memset(packing->reach, 0xff, sizeof(packing->reach));
	device_run_visit_regions(attempt->on_device, note_reach);
	for_each_bit(end, plan->scratch_ends) {
		uint32_t gpu = map->gpu_of[end];

		packing->reach[gpu] &= end < map->wiring.members ? device->scratch[gpu]->home.reach
								 : packing->loans[gpu].reach;
	}
	for_each_bit(end, plan->ends)
		for_each_bit(other, packing->stretch.neighbours[end])
			if (!(packing->reach[map->gpu_of[other]] & BIT(map->gpu_of[end])))
				ends |= (uint32_t)(BIT(end) | BIT(other));
	return ends;
}

static void note_ends(struct stretch *stretch, const struct gpu_wiring *map)
{
	const struct forest *forest = &stretch->forest;

	memcpy(stretch->gpu_of, map->gpu_of, sizeof(stretch->gpu_of));
	memset(stretch->neighbours, 0, sizeof(stretch->neighbours));
	for (uint32_t i = 0; i < forest->count; i++) {
		for (uint32_t end = 0; end < map->wiring.ends; end++) {
			uint8_t parent = forest->trees[i].parent[end];

			if (parent == NO_PARENT)
				continue;
			stretch->neighbours[end] |= 1U << parent;
			stretch->neighbours[parent] |= 1U << end;
		}
	}
}

/* Each pass but the last finds another relay that is of no use. */
static enum packing_choice prepare(struct attempt *attempt)
{
	const struct device_run *on_device = attempt->on_device;
	struct stretch *stretch = &on_device->hosted->device.packing->stretch;
	const struct gpu_wiring *map = &attempt->chart->map;
	uint32_t useless;

	stretch->start = attempt->first_round * on_device->run->plan->window;
	do {
		const struct forest *forest =
			chart_forest(attempt->chart, &attempt->request, attempt->unavailable);
		enum packing_choice choice;

		if (!forest || !make_plan(attempt, forest) ||
		    !stays_in_bounds(&stretch->plan.plan, on_device->run->plan, stretch->start))
			return PACKING_DECLINED;
		choice = find_scratch(attempt);
		if (choice != PACKING_READY)
			return choice;
		note_ends(stretch, map);
		useless = ends_out_of_reach(attempt);
		if (!useless)
			return PACKING_READY;
		useless &= ~(uint32_t)low_bits(map->wiring.members) & ~attempt->unavailable;
		attempt->unavailable |= useless;
	} while (useless);
	return PACKING_DECLINED;
}

enum packing_choice packing_begin(struct device_run *on_device)
{
	struct attempt attempt = { .on_device = on_device };
	struct hosted *hosted = on_device->hosted;
	const struct device_peering *peering = hosted->engine->config.device->peering;
	struct gpu_packing *packing;
	enum packing_choice choice;

	if (!peering || !atomic_load(&peering->is_uneven) ||
	    !run_next_round(on_device->run, PHASE_GATHER, &attempt.first_round) ||
	    !make_request(&attempt) || (is_send(on_device) && !has_links_to_itself(hosted)) ||
	    !(packing = packing_open(hosted)))
		return PACKING_DECLINED;
	/* It waits for a send's stretch, so that its bits do not depend on what runs beside it. */
	if (packing->stretch.owner)
		return PACKING_WAITS;
	choice = packing_find_chart(hosted, on_device->gpus, &attempt.chart);
	if (choice != PACKING_READY)
		return choice;
	for (uint32_t end = attempt.chart->map.wiring.members; end < attempt.chart->map.wiring.ends;
	     end++)
		if ((packing->refused | packing->recalled) & BIT(attempt.chart->map.gpu_of[end]))
			attempt.unavailable |= 1U << end;
	choice = prepare(&attempt);
	if (choice == PACKING_READY) {
		packing->stretch.owner = on_device;
		packing->stretch.published = attempt.first_round;
		stretch_start(&packing->stretch);
	}
	return choice;
}
