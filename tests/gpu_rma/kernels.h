/* Kernels that make one-sided calls, as an application's would. Each runs as one block. */
#pragma once

#include <railyard/rma_types.h>

#include "gpu/kernel.h"

#define PIECES 8
#define PIECE_WORDS 10240 /* too long to travel with its order */
#define SHORT_PIECE_WORDS 25

/* The window of `circulate`. */
struct circuit {
	uint32_t outgoing[PIECES][PIECE_WORDS], incoming[PIECES][PIECE_WORDS];
	uint32_t fetched[PIECE_WORDS];
	uint64_t flag;
};

/* In pinned memory. */
struct outcome {
	uint32_t has_begun, wrong_data;
	uint32_t error; /* a positive errno */
};

struct test_arguments {
	rail_dev dev;
	rail_window window, reserved;
	struct circuit *circuit;
	struct outcome *outcome;
	uint32_t first_round, rounds;
};

#ifndef __CUDACC__
/*
 * circulate:    each round sends the next rank pieces, a flag and a signal, and gets a piece back.
 *               It needs two signals, a counter and two barriers.
 * post_only:    puts `rounds` pieces to the next rank, each with signal 0, and does not wait.
 * await_signal: waits for signal 0 to reach `rounds`.
 * crash:        makes an illegal access.
 */
host_kernel circulate, post_only, await_signal, crash;
#endif
