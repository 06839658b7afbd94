/*
 * Turns the steps of a round into work for GPUs: plain moves for the copy engines, and reductions
 * for a kernel. The steps of one batch are independent, so each queue gets a part of its own.
 */
#include <stdlib.h>

#include "proxy/engine/device/packing.h"
#include "proxy/engine/state.h"

struct part {
	struct device_work work;
	struct device_batch *batch;
	struct list node; /* among the spare ones, or else those in use */
};

static struct spot locate_in_scratch(const struct device_run *on_device, struct ref ref,
				     uint32_t round)
{
	const struct run *run = on_device->run;
	uint8_t gpu = on_device->turns[round % on_device->turn_count];

	return (struct spot){
		on_device->hosted->device.scratch[gpu]->base +
			(run_address(run, ref, round) - run->scratch),
		gpu,
	};
}

/* A piece that may travel in its offer is always on the host, where the thread can copy it. */
struct spot device_run_locate(const struct device_run *on_device, struct ref ref, uint32_t round,
			      uint64_t bytes)
{
	const struct run *run = on_device->run;
	const struct tuning *tuning = &on_device->hosted->site.tuning;
	int gpu = ON_HOST;

	if (on_device->route == ROUTE_DIRECT &&
	    plan_piece_is_bulk(run->plan, ref, bytes, tuning_longest_short_piece(tuning))) {
		if (ref.place == PLACE_SCRATCH)
			return locate_in_scratch(on_device, ref, round);
		if (ref.place == PLACE_BOUNCE)
			ref = plan_bounce_home(run->plan, ref, round);
	}
	if (ref.place == PLACE_INPUT)
		gpu = on_device->input_gpu[ref.member];
	else if (ref.place == PLACE_OUTPUT)
		gpu = on_device->output_gpu[ref.member];
	return (struct spot){ run_address(run, ref, round), gpu };
}

/* A step, as it is in one round. */
struct placed_step {
	const struct step *step;
	const struct operand *operands;
	uint64_t bytes;
	int gpu; /* that runs it; ON_HOST if all its memory is there */
	uint8_t lane;
	uint32_t target_count;
	struct spot targets[SITE_MAX_RANKS + 1]; /* those that need writing; the first is `gpu`'s */
};

static struct spot locate(const struct device_batch *batch, struct ref ref, uint64_t bytes)
{
	return batch->stretch ? stretch_locate(batch->stretch, ref, batch->round)
			      : device_run_locate(batch->owner, ref, batch->round, bytes);
}

static struct spot source_of(const struct device_batch *batch, const struct placed_step *placed,
			     uint32_t index)
{
	return locate(batch, placed->operands[index].data, placed->bytes);
}

static void find_targets(const struct device_batch *batch, struct placed_step *placed)
{
	const struct step *step = placed->step;
	const char *already = step->kind == STEP_COPY ? source_of(batch, placed, 0).address : NULL;

	for (uint32_t i = 0; i < step->targets; i++) {
		struct ref ref = placed->operands[step->sources + i].data;
		struct spot target = locate(batch, ref, placed->bytes);
		/* A bounce that its home stands in for is among the other targets already. */
		bool is_twin = ref.place == PLACE_BOUNCE && target.gpu != ON_HOST;

		if (target.address != already && !is_twin)
			placed->targets[placed->target_count++] = target;
	}
}

/* The targets' GPUs take turns, and failing those the sources'. */
static void choose_gpu(const struct device_batch *batch, struct placed_step *placed, uint32_t turn)
{
	uint32_t on_host = placed->targets[0].gpu == ON_HOST; /* only the first can be */
	uint32_t sources = placed->step->sources;

	if (placed->target_count > on_host) {
		uint32_t chosen = on_host + turn % (placed->target_count - on_host);
		struct spot first = placed->targets[0];

		placed->targets[0] = placed->targets[chosen];
		placed->targets[chosen] = first;
		placed->gpu = placed->targets[0].gpu;
	}
	for (uint32_t i = 0; placed->gpu == ON_HOST && i < sources; i++)
		placed->gpu = source_of(batch, placed, (turn + i) % sources).gpu;
}

/* False if there is nothing to do. */
static bool place(const struct device_batch *batch, uint32_t index, struct placed_step *placed)
{
	const struct stretch *stretch = batch->stretch;
	const struct plan *plan = stretch ? &stretch->plan.plan : batch->owner->run->plan;
	const struct step *step = &batch->steps[index];

	placed->step = step;
	placed->operands = plan->operands.items + step->operands;
	placed->bytes = stretch ? stretch_step_bytes(stretch, step, batch->round)
				: step_bytes(plan, step, batch->round);
	placed->lane = batch->phase == PHASE_GATHER ? LANE_OUTBOUND : LANE_INBOUND;
	if (stretch)
		placed->lane = stretch_lane(stretch, step);
	placed->gpu = ON_HOST;
	placed->target_count = 0;
	if (placed->bytes)
		find_targets(batch, placed);
	if (placed->target_count)
		choose_gpu(batch, placed, batch->round + index);
	return placed->target_count;
}

/* The source is read once: it may be across the host's bus, or be wanted by every GPU at once. */
static int issue_copy(const struct part *part, const struct placed_step *placed,
		      struct device *device, struct fault *fault)
{
	const char *from = source_of(part->batch, placed, 0).address;
	int r = 0;

	for (uint32_t i = 0; r == 0 && i < placed->target_count; i++) {
		r = device->ops->copy(device, part->work.queue, placed->targets[i].address, from,
				      placed->bytes, fault);
		from = placed->targets[0].address;
	}
	return r;
}

static int kernel_address(struct device *device, int gpu, struct spot *spot, struct fault *fault)
{
	if (spot->gpu != ON_HOST)
		return 0;
	return device->ops->translate(device, (uint32_t)gpu, &spot->address, fault);
}

static int issue_fold(const struct part *part, struct placed_step *placed, struct device *device,
		      struct fault *fault)
{
	const struct device_batch *batch = part->batch;
	const struct run *run = batch->owner->run;
	const struct signature *signature = &run->plan->signature;
	struct fold_source *sources = batch->owner->hosted->site.fold_sources;
	void *targets[ARRAY_SIZE(placed->targets)];

	for (uint32_t i = 0; i < placed->step->sources; i++) {
		struct spot source = source_of(batch, placed, i);

		if (kernel_address(device, placed->gpu, &source, fault) < 0)
			return fault->code;
		sources[i] = (struct fold_source){
			source.address,
			run_address(run, placed->operands[i].factor, batch->round),
			placed->operands[i].weight,
		};
	}
	for (uint32_t i = 0; i < placed->target_count; i++) {
		if (kernel_address(device, placed->gpu, &placed->targets[i], fault) < 0)
			return fault->code;
		targets[i] = placed->targets[i].address;
	}
	return device->ops->fold(device, part->work.queue,
				 &(struct fold){
					 .type = signature->type,
					 .op = signature->op,
					 .source_count = placed->step->sources,
					 .target_count = placed->target_count,
					 .sources = sources,
					 .targets = targets,
					 .count = placed->bytes / element_bytes(signature->type),
				 },
				 fault);
}

static int issue_part(struct device_work *work, struct device *device, struct fault *fault)
{
	const struct part *part = CONTAINER_OF(work, struct part, work);
	struct placed_step placed;
	int r = 0;

	for (uint32_t i = 0; r == 0 && i < part->batch->step_count; i++) {
		if (!place(part->batch, i, &placed) || placed.gpu != work->queue.gpu ||
		    placed.lane != work->queue.lane)
			continue;
		r = placed.step->kind == STEP_COPY ? issue_copy(part, &placed, device, fault)
						   : issue_fold(part, &placed, device, fault);
	}
	return r;
}

static void part_done(struct device_work *work, bool ran)
{
	struct part *part = CONTAINER_OF(work, struct part, work);
	struct device_batch *batch = part->batch;

	list_remove(&part->node);
	list_append(&work->hosted->engine->devices.spare_parts, &part->node);
	batch->is_spoilt |= !ran;
	if (--batch->parts)
		return;
	batch->owner->busy--;
	if (!batch->is_spoilt)
		batch->done(batch);
}

static void submit_part(struct device_batch *batch, struct device_queue_id queue, uint64_t bytes,
			uint32_t calls)
{
	struct hosted *hosted = batch->owner->hosted;
	struct device_queues *queues = &hosted->engine->devices;
	struct part *part = list_first(&queues->spare_parts, struct part, node);

	if (!part && !(part = calloc(1, sizeof(*part)))) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		batch->is_spoilt = true;
		return;
	}
	list_remove(&part->node);
	list_append(&queues->busy_parts, &part->node);
	part->batch = batch;
	part->work = (struct device_work){
		.queue = queue,
		.bytes = bytes,
		.calls = calls,
		.is_relayed = batch->stretch && batch->stretch->relays & BIT(queue.gpu),
		.issue = issue_part,
		.done = part_done,
	};
	batch->parts++;
	device_submit(hosted, &part->work);
}

bool device_batch_start(struct device_batch *batch)
{
	struct hosted *hosted = batch->owner->hosted;
	struct load {
		uint64_t bytes;
		uint32_t calls;
	} loads[DEVICE_MOST_GPUS][DEVICE_MOST_LANES], *load;
	uint64_t gpus = 0;
	struct placed_step placed;

	batch->is_spoilt = false;
	for (uint32_t i = 0; i < batch->step_count; i++) {
		if (!place(batch, i, &placed))
			continue;
		if (placed.gpu == ON_HOST) {
			terms_charge_work(hosted, run_step(&hosted->site, batch->owner->run,
							   placed.step, batch->round));
			continue;
		}
		if (!(gpus & BIT(placed.gpu)))
			memset(loads[placed.gpu], 0, sizeof(loads[placed.gpu]));
		gpus |= BIT(placed.gpu);
		load = &loads[placed.gpu][placed.lane];
		load->bytes += placed.bytes * (placed.step->sources + placed.target_count);
		load->calls += placed.step->kind == STEP_COPY ? placed.target_count : 1;
	}
	for_each_bit(gpu, gpus)
		for (uint8_t lane = 0; lane < DEVICE_MOST_LANES; lane++)
			if (loads[gpu][lane].calls)
				submit_part(batch, (struct device_queue_id){ (uint8_t)gpu, lane },
					    loads[gpu][lane].bytes, loads[gpu][lane].calls);
	batch->owner->busy += batch->parts != 0;
	return !gpus;
}

void device_parts_free(struct device_queues *queues)
{
	list_for_each_safe(part, &queues->spare_parts, struct part, node)
		free(part);
	list_for_each_safe(part, &queues->busy_parts, struct part, node)
		free(part);
}
