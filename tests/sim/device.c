#include "tests/sim/device.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/cluster.h"

/* Set in the address that a kernel needs for host memory. */
#define TRANSLATED_BIT BIT(54)

struct range {
	struct list node;
	const char *base;
	uint64_t bytes;
};

/* A mark, a copy or a fold. */
struct gpu_step {
	struct list node;
	uint32_t ticket;
	bool is_copy;
	uint64_t bytes;
	struct fold fold;
	struct fold_source sources[SIM_MAX_RANKS];
	uint64_t factors[SIM_MAX_RANKS];
	void *targets[SIM_MAX_RANKS + 1];
};

static struct sim_device *self_of(struct device *device)
{
	return CONTAINER_OF(device, struct sim_device, device);
}

static bool covers(const void *base, uint64_t bytes, const char *at, uint64_t length)
{
	uint64_t offset = (uintptr_t)at - (uintptr_t)base;

	return offset < bytes && length <= bytes - offset;
}

static void add_range(struct list *list, const char *base, uint64_t bytes)
{
	struct range *range = malloc(sizeof(*range));

	assert_non_null(range);
	*range = (struct range){ .base = base, .bytes = bytes };
	list_append(list, &range->node);
}

static const struct sim_buffer *buffer_at(struct sim *sim, const char *at, uint64_t bytes)
{
	list_for_each(buffer, &sim->buffers, struct sim_buffer, node)
		if (buffer->is_device && covers(buffer->words, buffer->bytes, at, bytes))
			return buffer;
	sim_check(sim, false, "device memory is used out of bounds");
	abort();
}

static struct sim_device *device_of(const struct sim_buffer *buffer)
{
	return &buffer->owner->comm->sim->nodes[buffer->owner->node].device;
}

static void check_flushed(struct sim_device *self, const char *at, uint64_t bytes)
{
	list_for_each(range, &self->unflushed, struct range, node)
		sim_check(self->sim,
			  self->allows_stale_reads || (!covers(range->base, range->bytes, at, 1) &&
						       !covers(at, bytes, range->base, 1)),
			  "what a NIC wrote is used before a flush");
}

static bool is_pinned(const struct sim_device *self, const char *at, uint64_t bytes)
{
	list_for_each(range, &self->pinned, struct range, node)
		if (covers(range->base, range->bytes, at, bytes))
			return true;
	return false;
}

/* The true address of an operand, as the step runs. */
static char *reach(struct sim_device *self, uint32_t gpu, const struct gpu_step *step,
		   const void *address)
{
	uintptr_t number = (uintptr_t)address;
	char *at = (char *)(number & ~(MEMORY_DEVICE_BIT | TRANSLATED_BIT)); /* NOLINT(*-to-ptr) */
	const struct sim_buffer *buffer;

	if (!(number & MEMORY_DEVICE_BIT)) {
		sim_check(self->sim,
			  is_pinned(self, at, step->bytes) &&
				  step->is_copy == !(number & TRANSLATED_BIT),
			  "a GPU is given host memory that it cannot reach");
		return at;
	}
	buffer = buffer_at(self->sim, at, step->bytes);
	sim_check(self->sim,
		  buffer->is_region && device_of(buffer) == self &&
			  (!self->has_no_peer_access || buffer->gpu == gpu),
		  "a GPU touches device memory that has been released, or is not in its reach");
	check_flushed(self, at, step->bytes);
	return at;
}

static void execute(struct sim_device *self, uint32_t gpu, struct gpu_step *step)
{
	for (uint32_t i = 0; i < step->fold.source_count; i++)
		step->sources[i].data = reach(self, gpu, step, step->sources[i].data);
	for (uint32_t i = 0; i < step->fold.target_count; i++)
		step->targets[i] = reach(self, gpu, step, step->targets[i]);
	if (step->is_copy)
		memcpy(step->targets[0], step->sources[0].data, step->bytes);
	else if (step->bytes)
		fold_run(&step->fold);
}

static void time_first(struct sim_device *self, struct sim_queue *queue, uint64_t from_ns)
{
	const struct gpu_step *step = list_first(&queue->steps, struct gpu_step, node);

	if (step)
		queue->due_ns =
			from_ns + (self->ns_per_kib ? step->bytes * self->ns_per_kib / KIB
						    : sim_below(self->sim, 100 * NS_PER_US));
}

static bool is_moving(const struct sim_device *self, uint32_t gpu, const struct sim_queue *queue)
{
	return !list_empty(&queue->steps) && !self->is_ruined && !(self->stuck_gpus & BIT(gpu));
}

static void advance_queue(struct sim_device *self, uint32_t gpu, struct sim_queue *queue)
{
	list_for_each_safe(step, &queue->steps, struct gpu_step, node) {
		if (!is_moving(self, gpu, queue) || queue->due_ns > self->sim->now_ns)
			return;
		execute(self, gpu, step);
		queue->reached = step->bytes ? queue->reached : step->ticket;
		list_remove(&step->node);
		time_first(self, queue, queue->due_ns);
		free(step);
	}
}

void sim_device_advance(struct sim_device *self)
{
	for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++)
		for (uint32_t lane = 0; lane < DEVICE_LANES; lane++)
			advance_queue(self, gpu, &self->queues[gpu][lane]);
}

uint64_t sim_device_deadline(const struct sim_device *self)
{
	uint64_t deadline_ns = NEVER;

	for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++)
		for (uint32_t lane = 0; lane < DEVICE_LANES; lane++)
			if (is_moving(self, gpu, &self->queues[gpu][lane]))
				deadline_ns = MIN(deadline_ns, self->queues[gpu][lane].due_ns);
	return deadline_ns;
}

static int admit(struct sim_device *self, struct fault *fault)
{
	if (self->is_ruined)
		return fault_set(fault, FAULT_DEVICE, "an illegal address");
	if (self->calls_to_refusal && !--self->calls_to_refusal)
		return fault_set(fault, -ENOMEM, "a call was refused");
	return 0;
}

/* NULL if the call fails. */
static struct gpu_step *enqueue(struct device *device, struct device_queue_id id, uint64_t bytes,
				struct fault *fault)
{
	struct sim_device *self = self_of(device);
	struct sim_queue *queue = &self->queues[id.gpu][id.lane];
	struct gpu_step *step;

	if (admit(self, fault) < 0)
		return NULL;
	step = calloc(1, sizeof(*step));
	assert_non_null(step);
	step->bytes = bytes;
	list_append(&queue->steps, &step->node);
	if (queue->steps.next == &step->node)
		time_first(self, queue, self->sim->now_ns);
	return step;
}

static int queue_copy(struct device *device, struct device_queue_id id, void *to, const void *from,
		      uint64_t bytes, struct fault *fault)
{
	struct gpu_step *step = enqueue(device, id, bytes, fault);

	if (!step)
		return fault->code;
	assert_true(bytes && to != from);
	step->is_copy = true;
	step->fold.source_count = step->fold.target_count = 1;
	step->sources[0].data = from;
	step->targets[0] = to;
	self_of(device)->copies++;
	return 0;
}

static int queue_fold(struct device *device, struct device_queue_id id, const struct fold *fold,
		      struct fault *fault)
{
	struct gpu_step *step = enqueue(device, id, fold->count * element_bytes(fold->type), fault);

	if (!step)
		return fault->code;
	step->fold = *fold;
	step->fold.sources =
		memcpy(step->sources, fold->sources, fold->source_count * sizeof(*fold->sources));
	step->fold.targets =
		memcpy(step->targets, fold->targets, fold->target_count * sizeof(*fold->targets));
	for (uint32_t i = 0; i < fold->source_count; i++)
		if (fold->sources[i].factor)
			step->sources[i].factor = memcpy(&step->factors[i], fold->sources[i].factor,
							 element_bytes(fold->type));
	self_of(device)->folds[id.gpu]++;
	return 0;
}

static int translate(struct device *device, UNUSED uint32_t gpu, char **address,
		     struct fault *fault)
{
	*address = (char *)((uintptr_t)*address | TRANSLATED_BIT); /* NOLINT(*-no-int-to-ptr) */
	return admit(self_of(device), fault);
}

static int mark(struct device *device, struct device_queue_id id, uint32_t ticket,
		struct fault *fault)
{
	struct gpu_step *step = enqueue(device, id, 0, fault);

	if (!step)
		return fault->code;
	step->ticket = ticket;
	return 0;
}

static uint32_t reached(struct device *device, struct device_queue_id id)
{
	return self_of(device)->queues[id.gpu][id.lane].reached;
}

static int check(struct device *device, struct device_queue_id id, struct fault *fault)
{
	if (self_of(device)->is_ruined)
		return admit(self_of(device), fault);
	return list_empty(&self_of(device)->queues[id.gpu][id.lane].steps);
}

static int flush(struct device *device, uint32_t gpu, struct fault *fault)
{
	struct sim_device *self = self_of(device);

	if (admit(self, fault) < 0)
		return fault->code;
	self->flushes++;
	list_for_each_safe(range, &self->unflushed, struct range, node) {
		if (buffer_at(self->sim, range->base, range->bytes)->gpu == gpu) {
			list_remove(&range->node);
			free(range);
		}
	}
	return 0;
}

static void free_ranges(struct list *ranges)
{
	list_for_each_safe(range, ranges, struct range, node)
		free(range);
	list_init(ranges);
}

static void clear_context(struct sim_device *self)
{
	free_ranges(&self->pinned);
	for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++) {
		for (uint32_t lane = 0; lane < DEVICE_LANES; lane++) {
			struct sim_queue *queue = &self->queues[gpu][lane];

			list_for_each_safe(step, &queue->steps, struct gpu_step, node)
				free(step);
			list_init(&queue->steps);
			queue->reached = 0;
		}
	}
}

void sim_device_start(struct sim_device *self, struct sim *sim)
{
	static const struct device_ops ops = { queue_copy, queue_fold, translate, mark,
					       reached,	   check,      flush };

	if (!self->sim) {
		list_init(&self->pinned);
		list_init(&self->unflushed);
		for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++)
			for (uint32_t lane = 0; lane < DEVICE_LANES; lane++)
				list_init(&self->queues[gpu][lane].steps);
	}
	self->device.ops = &ops;
	self->sim = sim;
	self->is_ruined = false;
	clear_context(self);
}

void sim_device_stop(struct sim_device *self)
{
	clear_context(self);
	free_ranges(&self->unflushed);
}

void sim_device_pin(struct sim_device *self, const char *base, uint64_t bytes)
{
	add_range(&self->pinned, base, bytes);
}

void sim_device_note_landing(void *sim, const char *at, size_t bytes)
{
	add_range(&device_of(buffer_at(sim, at, bytes))->unflushed, at, bytes);
}

void sim_device_check_flushed(const struct sim_buffer *buffer)
{
	check_flushed(device_of(buffer), (const char *)buffer->words, buffer->bytes);
}
