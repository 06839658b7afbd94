/* One operation at one size, called again and again with changing values, which are checked. */
#pragma once

#include <stdint.h>

#include "bench/library.h"

/* Sums of more ranks' values would not be exact in bfloat16. */
#define MAX_NARROW_RANKS 7

struct trial {
	const struct library *library;
	int rank, ranks;
	enum operation operation; /* SEND stands for a ping-pong */
	enum element element;
	void *input, *output;
	size_t bytes; /* of the larger buffer */

	size_t count, input_blocks, output_blocks, touched;
	unsigned calls; /* changes every value, so that a stale one shows */
	int root;	/* moves on in each call, so that no rank can run ahead */
	size_t wrong;
};

/* The caller has set the fields up to `bytes`. Each buffer has room for that, and a word a rank. */
void trial_prepare(struct trial *trial);
/* Each call rewrites its input and checks its output, one word a cache line for 1 MiB in all. */
void trial_repeat(struct trial *trial, uint64_t calls);
/* One call, with every word written and checked. */
void trial_check(struct trial *trial);
