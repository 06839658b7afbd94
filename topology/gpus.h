/* The links between one node's GPUs: those of the file, and then those that were discovered. */
#pragma once

#include "topology/cabling.h"

/* GPUs have the numbers that status shows. */
struct gpu_link {
	uint32_t gpus[2];
	uint64_t bits_per_s; /* each way */
};

/*
 * Adds `node`'s GPUs to `to`, which is not `file`. Two of them are linked as the file says of that
 * node, or else of EVERY_NODE, or else as `discovered` says. Trees come along with their links.
 */
int cabling_add_gpus(struct cabling *to, const struct cabling *file, const char *node,
		     const struct gpu_link *discovered, uint32_t discovered_count);
