/* Runs a kernel of gpu/kernel.h as a GPU would, with a host thread for each thread of a block. */
#pragma once

#include "gpu/kernel.h"

struct grid {
	uint32_t blocks, threads;
	uint32_t resident; /* blocks that run at once; the others wait for one to end */
};

/* Returns when every block has ended. The highest blocks start first, since a kernel may count on
 * no order. Aborts if a thread ends while others of its block are at a barrier. */
void grid_run(struct grid grid, host_kernel *kernel, const void *arguments);
