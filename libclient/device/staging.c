#include "libclient/device/staging.h"

#include <stdlib.h>

#define LEAST_PINNED_BYTES (256 * KIB)
#define LEAST_DEVICE_BYTES (2 * MIB)
#define DOUBLING_BYTES (32 * MIB)

struct block {
	struct list node;
	struct resource *memory;
	enum staging_kind kind;
	uint64_t bytes;
	struct line line; /* of its latest user */
};

void staging_init(struct staging *staging)
{
	pthread_mutex_init(&staging->lock, NULL);
	list_init(&staging->blocks);
}

static void drop(struct block *block)
{
	list_remove(&block->node);
	resource_put(block->memory);
	free(block);
}

void staging_clear(struct staging *staging)
{
	list_for_each_safe(block, &staging->blocks, struct block, node)
		drop(block);
}

static bool is_available(const struct block *block, const struct line *line, enum staging_kind kind)
{
	return block->kind == kind && block->line.device == line->device &&
	       (kind == STAGING_SCRATCH || block->memory->references == 1 ||
		line_equal(&block->line, line));
}

/* If none is large enough, a larger one is about to take the place of those that are not. */
static struct resource *reuse(struct staging *staging, const struct line *line,
			      enum staging_kind kind, uint64_t bytes)
{
	struct block *best = NULL;

	list_for_each(block, &staging->blocks, struct block, node)
		if (is_available(block, line, kind) && block->bytes >= bytes &&
		    (!best || block->bytes < best->bytes))
			best = block;
	if (best) {
		best->line = *line;
		return resource_get(best->memory);
	}
	list_for_each_safe(block, &staging->blocks, struct block, node)
		if (is_available(block, line, kind))
			drop(block);
	return NULL;
}

/* Sizes that creep upward cause few allocations. */
static uint64_t with_headroom(uint64_t bytes, uint64_t least)
{
	while (least < MIN(bytes, DOUBLING_BYTES))
		least *= 2;
	return round_up(bytes, least);
}

static int allocate(struct block *block, struct rail_comm *comm, uint64_t bytes)
{
	struct device *device = block->line.device;
	struct device_memory *on_device = NULL;
	struct pinned_memory *pinned = NULL;
	int r;

	if (block->kind == STAGING_DEVICE) {
		block->bytes = with_headroom(bytes, LEAST_DEVICE_BYTES);
		r = device_memory_new(comm->client, device, block->bytes, &on_device);
		if (r == -ENOMEM)
			fault_append(error_slot(),
				     " of staging; buffers from rail_mem_alloc() need none");
		block->memory = on_device ? &on_device->resource : NULL;
		return r;
	}
	if (block->kind == STAGING_PINNED) {
		block->bytes = with_headroom(bytes, LEAST_PINNED_BYTES);
		r = pinned_memory_new(device, block->bytes, &pinned);
	} else {
		block->bytes = bytes;
		r = pinned_memory_alias(device, comm->member.site.scratch, bytes, &pinned);
	}
	block->memory = pinned ? &pinned->resource : NULL;
	return r;
}

int staging_take(struct staging *staging, struct rail_comm *comm, const struct line *line,
		 enum staging_kind kind, uint64_t bytes, struct resource **memory)
{
	struct block *block;
	int r;

	pthread_mutex_lock(&staging->lock);
	*memory = reuse(staging, line, kind, bytes);
	pthread_mutex_unlock(&staging->lock);
	if (*memory)
		return 0;
	block = malloc(sizeof(*block));
	if (!block)
		return error_from_errno(ENOMEM, "allocate staging memory");
	*block = (struct block){ .kind = kind, .line = *line };
	r = allocate(block, comm, bytes);
	if (!block->memory) {
		free(block);
		return r;
	}
	*memory = resource_get(block->memory);
	pthread_mutex_lock(&staging->lock);
	list_append(&staging->blocks, &block->node);
	pthread_mutex_unlock(&staging->lock);
	return 0;
}
