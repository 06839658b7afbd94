/* A rank's GPU and a domain with one window, for the stand-in driver or a real one. */
#pragma once

#include "tests/cuda/support.h"
#include "tests/gpu/on_stand_in.h"
#include "tests/gpu_rma/kernels.h"
#include "tests/rma/support.h"

#define LAUNCH(post, kernel, rounds) post_launch(post, kernel, #kernel, rounds)

enum poster {
	HOST_THREADS,
	KERNELS,
};

/* Its window is a struct circuit, or longer. */
struct post {
	const struct rank *self;
	struct gpu *gpu;
	CUstream stream;
	struct domain domain;
	struct outcome *outcome;
	struct test_arguments arguments;
	CUmodule module;
	bool is_armed;
};

/* Ranks take the GPUs in turn, and two at most. */
struct gpu *use_gpu(const struct rank *self);

/* A domain for KERNELS is armed. */
struct post post_open(const struct rank *self, enum poster poster, rail_mem_kind kind,
		      size_t bytes);
/* Once its stream is idle. */
void post_close(struct post *post);
void post_launch(struct post *post, host_kernel *kernel, const char *name, uint32_t rounds);
/* Waits for the stream, checks the data that its kernels saw, and returns their error. */
int post_finish(struct post *post);

/* pattern_fill() and pattern_check() on a window of either kind. */
void window_fill(const struct post *post, uint64_t offset, size_t bytes, uint64_t seed);
void window_check(const struct post *post, uint64_t offset, size_t bytes, uint64_t seed);
