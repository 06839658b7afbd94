/* Launches the kernels of gpu/kernels/, whose fat binaries are embedded in the program. */
#pragma once

#include "gpu/device.h"

struct gpu_grid {
	uint32_t blocks, threads;
};

/*
 * Loads every kernel whole, once for the GPU. Loading may wait for the context's running work, so
 * call it before anything is queued that waits for a kernel of ours.
 */
int gpu_kernels_load(struct gpu *gpu, struct fault *fault);

/* `name` and the struct at `arguments` are those of a KERNEL(). It loads the kernels if need be. */
int gpu_launch(struct gpu *gpu, CUstream stream, const char *name, struct gpu_grid grid,
	       const void *arguments, size_t argument_bytes, struct fault *fault);

/* For gpu_close(). */
void gpu_kernels_unload(struct gpu *gpu);
