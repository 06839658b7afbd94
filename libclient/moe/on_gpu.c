#include "libclient/moe/on_gpu.h"

#include <stdlib.h>

#include "gpu/launch.h"
#include "libclient/rma/domain.h"

#define WARP 32
#define WIDE_BLOCK 256
/* As many wide blocks as fill a multiprocessor. Longer grids would only queue. */
#define BLOCKS_PER_MULTIPROCESSOR 8

#define KERNEL_NAME(name) #name,

static struct gpu_grid blocks_for(uint64_t items, uint64_t threads)
{
	return (struct gpu_grid){ (uint32_t)MIN(items, UINT32_MAX),
				  (uint32_t)CLAMP(round_up(threads, WARP), WARP, WIDE_BLOCK) };
}

static struct gpu_grid threads_for(uint64_t items)
{
	return blocks_for(div_round_up(items, WIDE_BLOCK), items);
}

/* What each kernel's comment asks for. No blocks means that the job's shape leaves it no work. */
static struct gpu_grid grid_for(enum moe_kernel kernel, const struct moe_arguments *arguments)
{
	const struct moe_shape *shape = &arguments->shape;
	uint64_t chunk = shape->chunk_tokens, pieces = shape->hidden / 8;
	uint64_t tokens = MIN(arguments->call.tokens, shape->max_tokens);

	switch (kernel) {
	case KERNEL_moe_tally:
		return blocks_for(moe_tiles((uint32_t)tokens),
				  (uint64_t)MOE_TILE_TOKENS * shape->top_k);
	case KERNEL_moe_count:
	case KERNEL_moe_total:
		return threads_for(shape->experts);
	case KERNEL_moe_tabulate:
		return threads_for(tokens * shape->top_k);
	case KERNEL_moe_judge:
		return blocks_for(1, shape->ranks);
	case KERNEL_moe_plan:
		return threads_for((uint64_t)shape->ranks * shape->max_tokens);
	case KERNEL_moe_send:
		return blocks_for(shape->nodes + shape->members - 2, chunk);
	case KERNEL_moe_forward:
	case KERNEL_moe_send_home:
		return blocks_for(shape->seats - 1, chunk);
	case KERNEL_moe_hand_in:
		return blocks_for(shape->members - 1, chunk);
	case KERNEL_moe_await_sources:
		return threads_for(shape->ranks > 1 ? shape->ranks : 0);
	case KERNEL_moe_await_members:
		return threads_for(shape->members - 1);
	case KERNEL_moe_await_gateways:
		return threads_for(shape->nodes > 1 ? shape->nodes : 0);
	case KERNEL_moe_pack:
	case KERNEL_moe_gather:
		return blocks_for(chunk, pieces);
	case KERNEL_moe_unpack:
	case KERNEL_moe_weigh:
		return blocks_for(shape->ranks * chunk, pieces);
	case KERNEL_moe_reduce:
		return blocks_for((shape->seats - 1) * chunk, pieces);
	default:
		return threads_for(1);
	}
}

static void launch(void *context, enum moe_kernel kernel, const struct moe_arguments *arguments)
{
	static const char *const names[] = { MOE_KERNELS(KERNEL_NAME) };
	struct moe_gpu *own = context;
	struct gpu *gpu = own->device->gpu;
	struct gpu_grid grid = grid_for(kernel, arguments);
	struct moe_arguments whole = *arguments;

	if (own->result < 0 || !grid.blocks)
		return;
	whole.dev = own->dev;
	grid.blocks =
		MIN(grid.blocks, (uint32_t)gpu->info.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
	own->result = gpu_launch(gpu, own->stream, names[kernel], grid, &whole, sizeof(whole),
				 error_slot());
}

/* They are worked out in host memory of the same layout. */
static int upload_tables(const struct rail_moe *moe)
{
	const struct moe_arguments *common = &moe->common;
	size_t bytes = (size_t)((char *)common->scratch.tallies - (char *)common->state);
	struct moe_arguments draft = *common;
	char *memory = calloc(1, common->layout.first_stage + moe_place_common(&draft, NULL));
	int r;

	if (!memory)
		return error_from_errno(ENOMEM, "allocate routing tables");
	draft.window_memory = memory;
	moe_place_common(&draft, memory + common->layout.first_stage);
	moe_start(&draft, moe->comm->member.site.topology);
	r = rma_upload(moe->gpu->device, common->window_memory, memory, common->layout.first_stage);
	if (r >= 0)
		r = rma_upload(moe->gpu->device, common->state, draft.state, bytes);
	free(memory);
	return r;
}

int moe_gpu_allocate(struct rail_moe *moe, struct device *device)
{
	struct moe_arguments *common = &moe->common;
	struct moe_gpu *gpu = calloc(1, sizeof(*gpu));
	int r;

	if (!gpu)
		return error_from_errno(ENOMEM, "allocate routing tables");
	gpu->device = device;
	moe->gpu = gpu;
	r = gpu_memory_create(device->gpu, moe_place_common(common, NULL), &gpu->tables,
			      error_slot());
	if (r >= 0)
		r = pinned_memory_new(device, sizeof(struct moe_report), &gpu->report);
	if (r >= 0)
		r = gpu_event_create(device->gpu, &gpu->latest_call, error_slot());
	if (r < 0)
		return r;
	moe_place_common(common, gpu->tables.address);
	common->report = (struct moe_report *)gpu->report->device_address;
	return upload_tables(moe);
}

/* So that the other ranks need not wait for this one's next call to hear of it. */
static void watch(void *context)
{
	const struct rail_moe *moe = context;

	moe_raise_trouble(moe,
			  __atomic_load_n(&moe_gpu_report(moe->gpu)->trouble, __ATOMIC_ACQUIRE));
}

int moe_gpu_start(struct rail_moe *moe)
{
	struct moe_gpu *gpu = moe->gpu;
	int r;

	moe->launcher = (struct moe_launcher){ launch, gpu };
	comm_lock(moe->comm);
	moe->rma->gpu->watch = watch;
	moe->rma->gpu->watch_context = moe;
	comm_unlock(moe->comm);
	gpu->dev.size = sizeof(gpu->dev);
	r = rail_rma_arm(moe->rma, &gpu->dev);
	gpu->is_armed = r >= 0;
	return r;
}

void moe_gpu_stop(struct rail_moe *moe)
{
	if (!moe->gpu || !moe->gpu->is_armed)
		return;
	rma_await_kernels(moe->gpu->device);
	if (!moe->rma->closed)
		rail_rma_disarm(moe->rma);
}

void moe_gpu_free(struct rail_moe *moe)
{
	struct moe_gpu *gpu = moe->gpu;

	if (!gpu)
		return;
	gpu_event_destroy(gpu->device->gpu, gpu->latest_call);
	gpu_memory_free(&gpu->tables);
	if (gpu->report)
		resource_put(&gpu->report->resource);
	keeper_sweep();
	free(gpu);
}

/* A head of zeros has no rounds, should a dispatch run before a route that was only captured. */
int moe_gpu_allocate_routing(struct rail_moe_routing *routing)
{
	static const struct moe_routing_head empty;
	const struct moe_shape *shape = &routing->moe->common.shape;
	const struct device *device = routing->moe->gpu->device;
	int r = gpu_memory_create(device->gpu, moe_place_routing(&routing->arrays, shape, NULL),
				  &routing->on_gpu, error_slot());

	if (r < 0)
		return r;
	moe_place_routing(&routing->arrays, shape, routing->on_gpu.address);
	return rma_upload(device, routing->arrays.head, &empty, sizeof(empty));
}

/* Calls share their state, so each follows the last even on another stream. */
int moe_gpu_begin_call(struct rail_moe *moe, void *stream)
{
	struct moe_gpu *own = moe->gpu;
	const struct gpu *gpu = own->device->gpu;
	struct gpu_capture capture;
	int r = gpu_stream_check(gpu, stream, error_slot());

	if (r >= 0)
		r = gpu_capture_query(gpu, stream, &capture, error_slot());
	if (r < 0)
		return r;
	own->stream = stream;
	own->is_captured = r;
	own->result = 0;
	comm_lock(moe->comm);
	own->dev.timeout_ns = moe->comm->member.timeout_ns;
	comm_unlock(moe->comm);
	if (own->is_captured)
		return 0;
	/* A daemon that has long been idle would look only once in a millisecond. */
	site_ring_daemon(&moe->comm->member.site);
	return gpu_stream_follow(gpu, stream, own->latest_call, error_slot());
}

int moe_gpu_end_call(struct rail_moe *moe)
{
	struct moe_gpu *own = moe->gpu;
	struct site *site = &moe->comm->member.site;

	if (own->result >= 0 && !own->is_captured)
		own->result = gpu_event_record(own->device->gpu, own->stream, own->latest_call,
					       error_slot());
	if (own->result >= 0)
		return 0;
	site_fail_as(site, RAIL_ERR_GPU, "rank %u could not launch its expert kernels: %s",
		     moe->comm->member.rank, error_slot()->text);
	return site_failure(site, error_slot());
}
