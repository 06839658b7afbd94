/*
 * Pinned host memory that stands for a registered range of GPU memory, byte for byte. librail moves
 * it without a copy. Connections that register the same range share one, as NCCL shares its buffers
 * for sends and receives. Any thread may call.
 */
#pragma once

#include <railyard/rail.h>

#include "base/list.h"
#include "gpu/device.h"

#define MAX_MIRROR_BYTES GIB

struct mirror {
	struct list node;
	struct gpu *gpu;
	char *device, *host;
	size_t bytes, capacity;
	rail_client *client;
	unsigned users;
};

/* Whether to tell NCCL that GPU memory works. It starts nothing that NCCL has not. */
bool mirrors_are_possible(void);

/* Leaves `mirror` NULL if the memory is the host's after all. */
int mirror_get(rail_client *client, void *data, size_t bytes, struct mirror **mirror,
	       struct fault *fault);
/* Takes NULL. */
void mirror_put(struct mirror *mirror);

/*
 * Unpinning may wait for the GPU's kernels, which may be waiting for this plugin. So a mirror that
 * has no user is kept for reuse, until the last of the plugin's contexts has ended.
 */
void mirrors_hold(void);
void mirrors_release(void);
