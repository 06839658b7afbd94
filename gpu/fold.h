/*
 * base/fold.h on a GPU: reductions and copies with many inputs and outputs, in one pass over device
 * memory, with exactly the CPU's bits. The kernels never wait, and allocate nothing.
 */
#pragma once

#include "base/fold.h"
#include "gpu/device.h"

#define GPU_FOLD_MAX_SOURCES 16384U
#define GPU_FOLD_MAX_TARGETS 64U
/* More sources than this take several launches, and memory for what they hand on. */
#define GPU_FOLD_PLAIN_SOURCES 64U
#define GPU_FOLD_CARRY_BYTES MIB

/* As struct fold_source. */
struct gpu_fold_source {
	const void *data;
	const void *factor;
	uint32_t weight;
	/* The kernel reads `factor` when it runs. Otherwise it is a host address, read by the call.
	 */
	bool factor_on_device;
};

/*
 * As struct fold, whose rules hold. The two arrays are the host's, and are done with when the call
 * returns. The addresses in them are any that the GPU's kernels can reach: its own memory, a peer's
 * that has been granted, or the device address of pinned memory. They need no alignment, but full
 * speed needs them all equal modulo 16.
 */
struct gpu_fold {
	enum element_type type;
	enum reduction op;
	uint32_t source_count, target_count; /* each at least 1 */
	const struct gpu_fold_source *sources;
	void *const *targets;
	size_t count; /* elements; none launches nothing */
	/* Only past GPU_FOLD_PLAIN_SOURCES: GPU_FOLD_CARRY_BYTES of device memory that no other
	 * stream is using. */
	void *carry;
	/* What an integer average divides by, as if the sources that it lacks were zeros: from
	 * source_count, which zero stands for, to GPU_FOLD_MAX_SOURCES. */
	uint32_t divisor;
	/* Leaves room for other kernels, at a cost in bandwidth. Zero sets no limit. */
	uint32_t most_blocks;
};

/* Queues the fold on `stream`, which may be being captured. See gpu_kernels_load(). */
int gpu_fold_run(struct gpu *gpu, CUstream stream, const struct gpu_fold *fold,
		 struct fault *fault);

/* Copies `source` to each target that is not `source` itself, with one kernel. Unlike gpu_copy()
 * it reads the source once, and needs the context's turn on the multiprocessors. */
int gpu_fold_copy(struct gpu *gpu, CUstream stream, void *const *targets, uint32_t target_count,
		  const void *source, size_t bytes, struct fault *fault);
