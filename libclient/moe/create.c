/* Making and destroying dispatchers and routings. */
#include <inttypes.h>
#include <stdlib.h>

#include "libclient/moe/on_gpu.h"
#include "libclient/rma/domain.h"

#define CREATING "set up dispatch and combine"
#define DEFAULT_CHUNK_TOKENS 128
/* Of all ranks together. With the limits below, it keeps rows and choices within 32 bits. */
#define MAX_CHOICES BIT(30)

static const struct setting {
	const char *name;
	size_t offset;
	uint32_t least, most;
} settings[] = {
#define SETTING(field, least, most)                                    \
	{                                                              \
#field, offsetof(rail_moe_options, field), least, most \
	}
	SETTING(experts, 1, 65536),
	SETTING(top_k, 1, RAIL_MOE_MAX_TOP_K),
	SETTING(hidden, 8, 1 << 20),
	SETTING(max_tokens, 1, 1 << 20),
	SETTING(gate, RAIL_MOE_GATE_SIGNAL, RAIL_MOE_GATE_FLAG),
	SETTING(expert_alignment, 1, 4096),
	SETTING(chunk_tokens, 1, 1 << 20),
};

static uint32_t value_of(const rail_moe_options *options, const struct setting *setting)
{
	return *(const uint32_t *)((const char *)options + setting->offset);
}

static int read_options(rail_moe_options *options, const rail_moe_options *given, uint32_t ranks)
{
	int r;

	if (!given)
		return error_null("options");
	r = options_read(options, sizeof(*options), given, "rail_moe_options");
	if (r < 0)
		return r;
	options->expert_alignment = MAX(options->expert_alignment, 1);
	options->chunk_tokens =
		MIN(options->chunk_tokens ? options->chunk_tokens : DEFAULT_CHUNK_TOKENS,
		    options->max_tokens);
	for (const struct setting *setting = settings; setting < settings + ARRAY_SIZE(settings);
	     setting++) {
		uint32_t value = value_of(options, setting);

		if (value < setting->least || value > setting->most)
			return error_set(RAIL_ERR_ARGUMENT,
					 "rail_moe_options.%s is %u, and must be from %u to %u",
					 setting->name, value, setting->least, setting->most);
	}
	if (options->experts % ranks)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%u experts cannot be shared evenly by %u ranks; round experts up",
				 options->experts, ranks);
	if (options->hidden % 8)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rail_moe_options.hidden is %u, and must be a multiple of 8",
				 options->hidden);
	if ((uint64_t)ranks * options->max_tokens * options->top_k > MAX_CHOICES)
		return error_set(RAIL_ERR_LIMIT,
				 "ranks x max_tokens x top_k may be %" PRIu64
				 " at most; lower max_tokens",
				 MAX_CHOICES);
	return 0;
}

static int allocate(struct rail_moe *moe, const rail_moe_options *options)
{
	const struct topology *topology = moe->comm->member.site.topology;
	struct moe_arguments *common = &moe->common;
	struct device *device = NULL;
	uint64_t bytes;
	void *window;
	int r = rma_read_device(options->flags, options->device, "rail_moe_options", &device);

	if (r < 0)
		return r;
	moe_lay_out(common, options, topology, (uint32_t)rail_comm_rank(moe->comm));
	bytes = moe_window_bytes(&common->layout);
	r = device ? rail_mem_alloc_on_device(moe->comm->client, bytes, options->device, &window)
		   : rail_mem_alloc(moe->comm->client, bytes, RAIL_MEM_HOST, &window);
	if (r < 0) {
		if (r != RAIL_ERR_NO_GPU)
			fault_append(error_slot(), "; a lower chunk_tokens needs less");
		return r;
	}
	common->window_memory = window;
	if (device)
		return moe_gpu_allocate(moe, device);
	moe->memory = calloc(1, moe_place_common(common, NULL));
	if (!moe->memory)
		return error_from_errno(ENOMEM, "allocate routing tables");
	moe_place_common(common, moe->memory);
	moe_start(common, topology);
	return 0;
}

static int compare(const rail_moe_options *own, const rail_moe_options *first)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (value_of(own, &settings[i]) != value_of(first, &settings[i]))
			return error_set(RAIL_ERR_MISMATCH,
					 "its rail_moe_options.%s is %u, but rank 0's is %u",
					 settings[i].name, value_of(own, &settings[i]),
					 value_of(first, &settings[i]));
	return 0;
}

static int open_domain(struct rail_moe *moe, const rail_moe_options *own)
{
	struct moe_arguments *common = &moe->common;
	rail_rma_options options = {
		.size = sizeof(options),
		.signals = common->shape.ranks +
			   (common->shape.uses_flags ? 0 : moe_gates(&common->shape)),
		.flags = own->flags,
		.device = own->device,
	};
	int r = rail_rma_create(moe->comm, &options, &moe->rma);

	if (r < 0)
		return r;
	moe->launcher = (struct moe_launcher){ moe_launch_here, moe->rma };
	r = rail_window_create(moe->rma, common->window_memory, moe_window_bytes(&common->layout),
			       &common->window);
	return r < 0 ? r : agree_on_result(moe->comm, moe->gpu ? moe_gpu_start(moe) : 0, CREATING);
}

static void routing_free(struct rail_moe_routing *routing)
{
	list_remove(&routing->in_moe);
	gpu_memory_free(&routing->on_gpu);
	free(routing->memory);
	free(routing);
}

/* Until the domain goes, it keeps even a detached client in memory. */
static void moe_free(struct rail_moe *moe)
{
	rail_client *client = moe->comm->client;
	bool is_attached = !client->is_detached;

	moe_gpu_stop(moe);
	if (moe->rma)
		rail_rma_destroy(moe->rma);
	if (is_attached)
		rail_mem_free(client, moe->common.window_memory);
	list_for_each_safe(routing, &moe->routings, struct rail_moe_routing, in_moe)
		routing_free(routing);
	list_for_each_safe(routing, &moe->spare_routings, struct rail_moe_routing, in_moe)
		routing_free(routing);
	moe_gpu_free(moe);
	free(moe->memory);
	free(moe);
}

/* Every rank makes the same collective calls, whatever has gone wrong for it. */
static int set_up(struct rail_moe *moe, const rail_moe_options *given)
{
	rail_moe_options options = { 0 }, first;
	rail_request *request = NULL;
	int own_result = read_options(&options, given, moe->comm->size), r;

	first = options;
	r = rma_finish(moe->comm,
		       rail_broadcast(moe->comm, &first, &first, sizeof(first), RAIL_U8, 0, NULL,
				      rma_request(&request)),
		       &request);
	if (r < 0)
		return r;
	if (own_result >= 0)
		own_result = compare(&options, &first);
	if (own_result >= 0)
		own_result = allocate(moe, &options);
	r = agree_on_result(moe->comm, own_result, CREATING);
	return r < 0 ? r : open_domain(moe, &options);
}

int rail_moe_create(rail_comm *comm, const rail_moe_options *options, rail_moe **result)
{
	struct rail_moe *moe;
	struct fault failure;
	int r = comm_check(comm);

	if (r < 0 || (r = agree_check_caller(CREATING)) < 0)
		return r;
	if (!result)
		return error_null("moe");
	moe = calloc(1, sizeof(*moe));
	if (!moe)
		return error_from_errno(ENOMEM, CREATING);
	moe->generation = comm->generation;
	moe->comm = comm;
	list_init(&moe->routings);
	list_init(&moe->spare_routings);
	if (set_up(moe, options) >= 0) {
		*result = moe;
		return 0;
	}
	failure = *error_slot();
	moe_free(moe);
	return error_from(&failure);
}

int moe_check(const struct rail_moe *moe)
{
	if (!moe)
		return error_null("moe");
	return moe->generation == process_generation ? 0 : error_forked();
}

int rail_moe_destroy(rail_moe *moe)
{
	int r = moe ? moe_check(moe) : 0;

	if (moe && r >= 0)
		moe_free(moe);
	return r;
}

uint64_t rail_moe_max_rows(const rail_moe *moe)
{
	const struct moe_shape *shape;
	uint64_t tokens, rows;

	if (!moe)
		return 0;
	shape = &moe->common.shape;
	tokens = (uint64_t)shape->ranks * shape->max_tokens;
	rows = tokens * MIN(shape->top_k, shape->local_experts);
	return MIN(rows + (uint64_t)shape->local_experts * (shape->alignment - 1),
		   shape->local_experts * moe_padded(shape, tokens));
}

static int allocate_routing(struct rail_moe_routing *routing)
{
	const struct moe_shape *shape = &routing->moe->common.shape;

	if (routing->moe->gpu)
		return moe_gpu_allocate_routing(routing);
	routing->memory = calloc(1, moe_place_routing(&routing->arrays, shape, NULL));
	if (!routing->memory)
		return error_from_errno(ENOMEM, "allocate a routing");
	moe_place_routing(&routing->arrays, shape, routing->memory);
	return 0;
}

static int add_spare_routing(struct rail_moe *moe)
{
	struct rail_moe_routing *routing = calloc(1, sizeof(*routing));
	int r;

	if (!routing)
		return error_from_errno(ENOMEM, "allocate a routing");
	routing->moe = moe;
	list_append(&moe->spare_routings, &routing->in_moe);
	r = allocate_routing(routing);
	if (r < 0)
		routing_free(routing);
	return r;
}

int rail_moe_routing_create(rail_moe *moe, rail_moe_routing **result)
{
	struct rail_moe_routing *routing;
	int r = moe_check(moe);

	if (r < 0)
		return r;
	if (!result)
		return error_null("routing");
	r = list_empty(&moe->spare_routings) ? add_spare_routing(moe) : 0;
	if (r < 0)
		return r;
	routing = CONTAINER_OF(moe->spare_routings.next, struct rail_moe_routing, in_moe);
	routing->is_made = false;
	list_remove(&routing->in_moe);
	list_append(&moe->routings, &routing->in_moe);
	*result = routing;
	return 0;
}

int rail_moe_routing_destroy(rail_moe_routing *routing)
{
	int r = routing ? moe_check(routing->moe) : 0;

	if (!routing || r < 0)
		return r;
	if (routing->moe->gpu) {
		list_remove(&routing->in_moe);
		list_append(&routing->moe->spare_routings, &routing->in_moe);
	} else {
		routing_free(routing);
	}
	return 0;
}
