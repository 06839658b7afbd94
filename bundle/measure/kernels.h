/* The arguments of the kernels in kernels.c. Built as C and as CUDA. */
#pragma once

#include <railyard/rma_types.h>

#define MEASURE_KERNELS(X)                \
	X(increment, increment_arguments) \
	X(compute, compute_arguments)     \
	X(watch_turns, turns_arguments)   \
	X(ping, ping_arguments)

struct increment_arguments {
	uint32_t *words;
	uint64_t count;
};

struct compute_arguments {
	uint32_t *started;    /* pinned */
	const uint32_t *stop; /* pinned */
	uint32_t *relay;      /* in device memory, so that one thread alone polls the host */
	uint64_t limit_ns;
};

#define MOST_TURNS 256

/* Times for which a kernel ran, each with the time for which it was then kept off the GPU. */
struct turns {
	uint32_t count;
	uint32_t on_ns[MOST_TURNS], off_ns[MOST_TURNS];
};

struct turns_arguments {
	struct turns *turns;
	uint64_t watch_ns;
};

struct ping_outcome {
	uint64_t elapsed_ns;
	int32_t error;
};

/* Signal 0 has `seen` adds so far. One side serves; a rank that is its own peer does. */
struct ping_arguments {
	rail_dev dev;
	uint32_t peer, serves;
	uint64_t seen, rounds;
	struct ping_outcome *outcome;
};
