/*
 * One source for a kernel, which nvcc builds for GPUs and the C compiler for host threads. It is
 * written in what C and C++ have in common, works for any grid, and takes one struct by value.
 * That struct has no padding: the tests' stand-in driver could take its bytes for part of a
 *pointer.
 *
 *	KERNEL(scale, struct scale_arguments)
 *	{
 *		for (uint64_t i = grid_index(self); i < arguments->count; i += grid_size(self))
 *			arguments->data[i] *= 2;
 *	}
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#include <railyard/device_port.h>

struct grid_thread {
	uint32_t block, blocks;
	uint32_t thread, threads; /* within the block */
#ifndef __CUDACC__
	bool (*any)(void *block_state, bool mine); /* block_any(); NULL in a block of one thread */
	void *block_state;
#endif
};

/* What a thread moves at a time. Neighbouring threads take neighbouring pieces. */
struct __attribute__((aligned(16), may_alias)) piece {
	uint32_t words[4];
};

#ifdef __CUDACC__

#define KERNEL(name, type)                                                                   \
	static __device__ void name##_body(grid_thread self, const type *arguments);         \
	extern "C" __global__ void name(const __grid_constant__ type arguments)              \
	{                                                                                    \
		name##_body({ blockIdx.x, gridDim.x, threadIdx.x, blockDim.x }, &arguments); \
	}                                                                                    \
	static __device__ void name##_body(grid_thread self, const type *arguments)

/* A barrier of the block, which also tells every thread whether any of them said yes. */
RAIL_DEVICE bool block_any(grid_thread, bool mine)
{
	return __syncthreads_or(mine);
}

RAIL_DEVICE uint32_t lowest_bit(uint64_t mask)
{
	return __ffsll(mask) - 1;
}

#else

typedef void host_kernel(struct grid_thread self, const void *arguments);

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type. */
#define KERNEL(name, type)                                                       \
	static void name##_body(struct grid_thread self, const type *arguments); \
	host_kernel name;                                                        \
	void name(struct grid_thread self, const void *arguments)                \
	{                                                                        \
		name##_body(self, arguments);                                    \
	}                                                                        \
	static void name##_body(struct grid_thread self, const type *arguments)
/* NOLINTEND(bugprone-macro-parentheses) */

RAIL_DEVICE bool block_any(struct grid_thread self, bool mine)
{
	return self.any ? self.any(self.block_state, mine) : mine;
}

RAIL_DEVICE uint32_t lowest_bit(uint64_t mask)
{
	return (uint32_t)__builtin_ctzll(mask);
}

#endif

RAIL_DEVICE void block_sync(struct grid_thread self)
{
	block_any(self, false);
}

RAIL_DEVICE uint64_t grid_index(struct grid_thread self)
{
	return (uint64_t)self.block * self.threads + self.thread;
}

RAIL_DEVICE uint64_t grid_size(struct grid_thread self)
{
	return (uint64_t)self.blocks * self.threads;
}

/* Each thread of the block copies its share of `bytes`, which are whole pieces. */
RAIL_DEVICE void block_copy(struct grid_thread self, void *to, const void *from, uint32_t bytes)
{
#ifndef __CUDACC__
	if (self.threads == 1) {
		memcpy(to, from, bytes);
		return;
	}
#endif
	for (uint32_t i = self.thread; i < bytes / sizeof(struct piece); i += self.threads)
		((struct piece *)to)[i] = ((const struct piece *)from)[i];
}
