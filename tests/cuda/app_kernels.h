/* The kernels behind app_busy() and app_fill(). */
#pragma once

#include "gpu/kernel.h"

/* In pinned memory. */
struct app_hold {
	uint32_t is_reached, is_released;
};

struct busy_arguments {
	struct app_hold *hold;
};

struct fill_arguments {
	uint32_t *words;
	uint64_t count, first, step;
};

#ifndef __CUDACC__
host_kernel app_busy_kernel, app_fill_kernel;
#endif
