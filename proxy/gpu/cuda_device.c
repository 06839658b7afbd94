#include "proxy/gpu/cuda_device.h"

#include <stdlib.h>

#include "gpu/fold.h"
#include "gpu/stream.h"

static struct cuda_device *cuda_device_of(struct device *device)
{
	return CONTAINER_OF(device, struct cuda_device, device);
}

static struct gpu_station *station_of(struct device *device, uint32_t gpu)
{
	return &cuda_device_of(device)->set->stations[gpu];
}

static struct gpu_queue *queue_of(struct device *device, struct device_queue_id id)
{
	uint32_t index = cuda_device_of(device)->thread * device->peering->lanes + id.lane;

	return &station_of(device, id.gpu)->queues[index];
}

static int note(struct device *device, int result, struct fault *fault)
{
	return gpu_set_note(cuda_device_of(device)->set, result, fault);
}

static void count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static int queue_copy(struct device *device, struct device_queue_id id, void *to, const void *from,
		      uint64_t bytes, struct fault *fault)
{
	struct gpu_station *station = station_of(device, id.gpu);
	int r = gpu_set_check(cuda_device_of(device)->set, fault);

	if (r < 0)
		return r;
	count(&station->copies, 1);
	count(&station->copied_bytes, bytes);
	r = gpu_copy(station->gpu, queue_of(device, id)->stream, to, from, bytes, fault);
	return note(device, r, fault);
}

static int take_sources(struct cuda_device *self, const struct fold *fold, struct fault *fault)
{
	if (fold->source_count > self->source_capacity) {
		free(self->sources);
		self->sources = calloc(fold->source_count, sizeof(*self->sources));
		self->source_capacity = self->sources ? fold->source_count : 0;
		if (!self->sources)
			return fault_set(fault, -ENOMEM, "the daemon is out of memory");
	}
	for (uint32_t i = 0; i < fold->source_count; i++)
		self->sources[i] = (struct gpu_fold_source){ .data = fold->sources[i].data,
							     .factor = fold->sources[i].factor,
							     .weight = fold->sources[i].weight };
	return 0;
}

static int run_fold(struct device *device, struct device_queue_id id, const struct fold *fold,
		    struct fault *fault)
{
	const struct gpu_queue *queue = queue_of(device, id);
	struct gpu_fold on_gpu = {
		.type = fold->type,
		.op = fold->op,
		.source_count = fold->source_count,
		.target_count = MIN(fold->target_count, GPU_FOLD_MAX_TARGETS),
		.sources = cuda_device_of(device)->sources,
		.targets = fold->targets,
		.count = fold->count,
		.carry = queue->carry,
	};

	return note(device,
		    gpu_fold_run(station_of(device, id.gpu)->gpu, queue->stream, &on_gpu, fault),
		    fault);
}

static int queue_fold(struct device *device, struct device_queue_id id, const struct fold *fold,
		      struct fault *fault)
{
	uint64_t bytes = fold->count * element_bytes(fold->type);
	struct gpu_station *station = station_of(device, id.gpu);
	int r = gpu_set_check(cuda_device_of(device)->set, fault);

	if (r == 0)
		r = take_sources(cuda_device_of(device), fold, fault);
	if (r < 0)
		return r;
	count(&station->kernels, 1);
	count(&station->reduced_bytes, bytes * fold->source_count);
	r = run_fold(device, id, fold, fault);
	/* The fullest site, with a bounce, has one target more than a kernel takes. */
	for (uint32_t i = GPU_FOLD_MAX_TARGETS; r == 0 && i < fold->target_count; i++)
		r = queue_copy(device, id, fold->targets[i], fold->targets[0], bytes, fault);
	return r;
}

static int translate(struct device *device, uint32_t gpu, char **address, struct fault *fault)
{
	void *on_gpu = NULL;
	int r = gpu_host_address(station_of(device, gpu)->gpu, *address, &on_gpu, fault);

	if (r == 0)
		*address = on_gpu;
	return note(device, r, fault);
}

static int mark(struct device *device, struct device_queue_id id, uint32_t ticket,
		struct fault *fault)
{
	const struct gpu_queue *queue = queue_of(device, id);

	return note(device,
		    gpu_write32(station_of(device, id.gpu)->gpu, queue->stream, queue->word_on_gpu,
				ticket, fault),
		    fault);
}

/* Pairs with the fence before the stream's write: what the queue wrote to host memory shows. */
static uint32_t reached(struct device *device, struct device_queue_id id)
{
	return atomic_load_explicit(queue_of(device, id)->word, memory_order_acquire);
}

/* A stream that reports an error runs no more, whatever the code. A GPU that has fallen off its bus
 * may give CUDA_ERROR_UNKNOWN. */
static int check(struct device *device, struct device_queue_id id, struct fault *fault)
{
	int r = gpu_stream_poll(station_of(device, id.gpu)->gpu, queue_of(device, id)->stream,
				fault);

	return r < 0 ? note(device, GPU_FAULT_RUINED, fault) : r;
}

static int flush(struct device *device, uint32_t gpu, struct fault *fault)
{
	struct gpu_station *station = station_of(device, gpu);

	count(&station->flushes, 1);
	return note(device, gpu_flush_rdma(station->gpu, true, fault), fault);
}

void cuda_device_init(struct cuda_device *cuda_device, struct gpu_set *set, uint32_t thread)
{
	static const struct device_ops ops = {
		.copy = queue_copy,
		.fold = queue_fold,
		.translate = translate,
		.mark = mark,
		.reached = reached,
		.check = check,
		.flush = flush,
	};

	*cuda_device = (struct cuda_device){ .device = { &ops, &set->peering },
					     .set = set,
					     .thread = thread };
}

void cuda_device_destroy(struct cuda_device *cuda_device)
{
	free(cuda_device->sources);
}
