/*
 * A domain for a GPU's kernels. They reach the area in pinned host memory, which they only load and
 * store. What they read-modify-write is a copy of the posters' state, in the GPU's own memory.
 */
#include "libclient/rma/on_gpu.h"

#include <stdlib.h>

#include "libclient/rma/domain.h"

int rma_read_device(uint32_t flags, int ordinal, const char *type, struct device **device)
{
	if (flags & ~RAIL_ON_GPU)
		return error_set(RAIL_ERR_ARGUMENT, "%s.flags are %#x; the only one is RAIL_ON_GPU",
				 type, flags);
	if (!flags && ordinal)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%s.device is %d, which needs the flag RAIL_ON_GPU", type,
				 ordinal);
	return flags ? device_open(ordinal, device) : 0;
}

int rma_upload(const struct device *device, void *to, const void *from, uint64_t bytes)
{
	int r = gpu_copy(device->gpu, device->stream, to, from, bytes, error_slot());

	return r < 0 ? r : gpu_stream_finish(device->gpu, device->stream, error_slot());
}

void rma_await_kernels(const struct device *device)
{
	struct gpu_scope scope = { 0 };
	struct fault ignored;

	if (gpu_enter(device->gpu, &scope, &ignored) < 0)
		return;
	cuda.cuCtxSynchronize();
	gpu_leave(&scope);
}

int rma_gpu_open(struct rail_rma *rma, struct device *device, uint64_t area_bytes)
{
	uint64_t offset = (uint64_t)(rma->view.state - rma->view.area);
	struct rma_gpu *gpu = calloc(1, sizeof(*gpu));
	int r;

	if (!gpu)
		return error_from_errno(ENOMEM, "create a one-sided domain");
	gpu->device = device;
	rma->gpu = gpu;
	r = pinned_memory_alias(device, rma->view.area, area_bytes, &gpu->area);
	if (r >= 0)
		r = gpu_memory_create(device->gpu, area_bytes - offset, &gpu->state, error_slot());
	return r < 0 ? r
		     : rma_upload(device, gpu->state.address, gpu->area->host + offset,
				  area_bytes - offset);
}

void rma_gpu_free(struct rma_gpu *gpu)
{
	if (!gpu)
		return;
	if (gpu->may_have_kernels)
		rma_await_kernels(gpu->device);
	gpu_memory_free(&gpu->state);
	if (gpu->area)
		resource_put(&gpu->area->resource);
	keeper_sweep();
	free(gpu);
}

rail_dev rma_kernel_view(const struct rail_rma *rma)
{
	rail_dev view = rma->view;

	if (rma->gpu) {
		view.area = rma->gpu->area->device_address;
		view.state = rma->gpu->state.address;
	}
	return view;
}

/* The ring shows as much as the GPU's counter would, even after a fault and at exit. */
void rma_count_posts(const struct rail_rma *rma, uint32_t context)
{
	const rail_dev *view = &rma->view;
	uint64_t posted = 0, *reserved, known;

	if (!rma->gpu || context >= view->shape.contexts)
		return;
	for (uint32_t i = 0; i < view->shape.ring_entries; i++) {
		uint64_t turn =
			__atomic_load_n(&rail_entry_of(view, context, i)->turn, __ATOMIC_ACQUIRE);

		posted = MAX(posted, turn);
	}
	/* An entry that is being written over shows no turn, but has been taken. */
	known = __atomic_load_n(&rail_progress_of(view, context)->taken, __ATOMIC_ACQUIRE);
	posted = MAX(posted, known);
	reserved = &rail_cursor_of(view, context)->reserved;
	known = __atomic_load_n(reserved, __ATOMIC_RELAXED);
	while (known < posted && !__atomic_compare_exchange_n(reserved, &known, posted, true,
							      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		;
}

int rma_refuse_host_call(const struct rail_rma *rma)
{
	return error_set(
		RAIL_ERR_ARGUMENT,
		"the domain's tickets, bases and shadows are on GPU %d, so only its kernels "
		"can make this call; use device.h, or a domain without RAIL_ON_GPU",
		rma->gpu->device->gpu->info.ordinal);
}

void rma_watch_gpu(struct rail_rma *rma)
{
	const struct rma_gpu *gpu = rma->gpu;

	if (gpu->device->is_ruined)
		site_fail_as(&rma->comm->member.site, RAIL_ERR_GPU, "rank %u failed on its GPU: %s",
			     rma->comm->member.rank, gpu->device->ruin.text);
	else if (gpu->watch)
		gpu->watch(gpu->watch_context);
}
