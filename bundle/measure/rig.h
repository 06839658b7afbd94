/* A process's GPU, with a stream and the kernels of kernels.c, as an application would have them.
 */
#pragma once

#include "bundle/measure/kernels.h"
#include "bundle/measure/step.h"
#include "gpu/launch.h"
#include "gpu/memory.h"
#include "gpu/stream.h"

extern struct gpu *gpu;
extern CUstream stream;

#define CUDA(function, ...) must(CUDA_CALL(&step_fault, function, __VA_ARGS__))

/* Makes the GPU's context the thread's current one, for good. */
void rig_open(int ordinal);
/* Whether the driver, which must have been started, is the tests' stand-in. */
bool driver_is_stand_in(void);

/* As cudaMalloc(). */
void *device_alloc(size_t bytes);
/* Zeroed. */
void *pinned_alloc(size_t bytes);
/* The address by which kernels and stream waits know pinned memory. */
void *on_device(void *pinned);
void finish(void);
/* These wait for the stream. */
void fill_words(void *device, size_t count, uint32_t value);
bool words_are(const void *device, size_t count, uint32_t value);

void launch_increment(void *words, uint64_t count);
void launch_watch_turns(const struct turns_arguments *arguments);
void launch_ping(const struct ping_arguments *arguments);

/* A kernel on another stream that computes on every multiprocessor, and leaves room on each. */
void compute_start(void);
/* Fails if the kernel has not been running all along. */
void compute_stop(void);
