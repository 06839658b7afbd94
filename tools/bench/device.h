/* The GPU that a rank benchmarks on: its stream, its memory and graphs of calls. */
#pragma once

#include "gpu/device.h"

#define GPU_BY_LOCAL_RANK UINT64_MAX

/* Zeroed is closed. Functions return zero, or an error with `fault` filled. */
struct device {
	struct gpu *gpu;
	CUstream stream;
	CUgraphExec graph;
	struct fault fault;
};

/* Makes the GPU the thread's current one. */
int device_open(struct device *device, uint64_t ordinal, int rank);
void device_close(struct device *device);

/* As cudaMalloc() and cudaFree(). */
int device_allocate(struct device *device, size_t bytes, void **memory);
void device_free(struct device *device, void *memory);

/* On the stream, and waits for it. */
int device_copy(struct device *device, void *to, const void *from, size_t bytes);
int device_finish(struct device *device);

/* What is queued between these two becomes the graph, in place of the last. */
int device_begin_capture(struct device *device);
int device_end_capture(struct device *device);
int device_launch_graph(struct device *device);
void device_drop_graph(struct device *device);
