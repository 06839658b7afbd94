/*
 * The one timing loop, linked against each library in turn; compare.py launches it.
 *
 *	loop allreduce|pingpong library|malloc SECONDS BYTES...
 *
 * A call's time includes rewriting its input and reading its output, one word in each cache line
 * of the first MiB, as a real job does. Without that, buffers would sit unchanged in every rank's
 * cache and shared memory would look several times faster than it is. Every word that is read is
 * checked, and so is the whole output once the clock has stopped.
 *
 * Rank 0 prints a line for each size: bytes, then microseconds per all-reduce or one-way trip.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "bench/library.h"

#define TOUCHED_WORDS (MIB / sizeof(float))
#define LINE_WORDS (CACHE_LINE / sizeof(float))
#define WARM_UP_SHARE 0.2
#define LEAST_CALLS 4

struct loop {
	bool is_pingpong;
	int rank, ranks;
	float *input, *output;
	size_t count;
	unsigned call; /* changes every value, so that a stale one shows */
	size_t wrong;
};

/* Small whole numbers, so that sums are exact. A rank's word is this plus its rank. */
static int base_of(unsigned call, size_t word)
{
	return (int)((call + word + (word >> 12)) & 0xfff);
}

static void write_input(const struct loop *loop, size_t end, size_t stride)
{
	for (size_t i = 0; i < end; i += stride)
		loop->input[i] = (float)(base_of(loop->call, i) + loop->rank);
}

static void read_output(struct loop *loop, size_t end, size_t stride)
{
	int terms = loop->is_pingpong ? 1 : loop->ranks;
	int rank_sum = loop->is_pingpong ? 1 - loop->rank : loop->ranks * (loop->ranks - 1) / 2;
	size_t wrong = 0;

	for (size_t i = 0; i < end; i += stride)
		wrong += loop->output[i] != (float)(base_of(loop->call, i) * terms + rank_sum);
	loop->wrong += wrong;
}

static void call_once(struct loop *loop, size_t end, size_t stride)
{
	/* In a ping-pong the reply is written after the message is read, as a real one is. */
	bool replies = loop->is_pingpong && loop->rank == 1;

	loop->call++;
	if (replies) {
		library_receive(loop->output, loop->count, 0);
		read_output(loop, end, stride);
		write_input(loop, end, stride);
		library_send(loop->input, loop->count, 0);
		return;
	}
	write_input(loop, end, stride);
	if (loop->is_pingpong) {
		library_send(loop->input, loop->count, 1);
		library_receive(loop->output, loop->count, 1);
	} else {
		library_sum(loop->input, loop->output, loop->count);
	}
	read_output(loop, end, stride);
}

/* Returns the slowest rank's seconds, so all ranks take the same decisions from it. */
static double time_calls(struct loop *loop, uint64_t calls)
{
	uint64_t start_ns;

	library_max(0);
	start_ns = clock_now_ns();
	for (uint64_t i = 0; i < calls; i++)
		call_once(loop, MIN(loop->count, TOUCHED_WORDS), LINE_WORDS);
	return library_max((double)(clock_now_ns() - start_ns) / NS_PER_S);
}

/* Batches double until one is a fair share of the time, so a wrong guess cannot run long. */
static double seconds_per_call(struct loop *loop, double budget_s, uint64_t least_calls)
{
	uint64_t calls = 0, batch = least_calls;
	double spent_s = 0;

	do {
		double batch_s = time_calls(loop, batch);

		spent_s += batch_s;
		calls += batch;
		if (batch_s < budget_s / 8)
			batch *= 2;
	} while (spent_s < budget_s);
	return spent_s / (double)calls;
}

static double measure_us(struct loop *loop, double budget_s)
{
	double call_s;

	call_once(loop, loop->count, 1);
	call_s = seconds_per_call(loop, budget_s * WARM_UP_SHARE, 1);
	call_s = seconds_per_call(loop, budget_s, (uint64_t)(budget_s / 8 / call_s) + LEAST_CALLS);
	call_once(loop, loop->count, 1);
	return call_s * 1e6 / (loop->is_pingpong ? 2 : 1);
}

static _Noreturn void fail(const char *reason)
{
	fprintf(stderr, "loop: %s\n", reason);
	exit(EXIT_FAILURE);
}

static size_t parse_bytes(const char *text)
{
	char *end;
	size_t bytes = strtoul(text, &end, 10);

	if (*end || !bytes || bytes % sizeof(float) || bytes / sizeof(float) > INT_MAX)
		fail("a size is a positive multiple of 4 bytes, under 8 GiB");
	return bytes;
}

static float *allocate(size_t bytes, bool from_malloc)
{
	void *memory;

	if (!from_malloc)
		return library_allocate(bytes);
	if (posix_memalign(&memory, (size_t)getpagesize(), bytes) != 0)
		fail("out of memory");
	return memory;
}

static bool is_either(const char *text, const char *one, const char *other)
{
	return strcmp(text, one) == 0 || strcmp(text, other) == 0;
}

int main(int argc, char **argv)
{
	double budget_s = argc > 4 ? strtod(argv[3], NULL) : 0;
	size_t most_bytes = sizeof(float);
	struct loop loop = { 0 };
	bool from_malloc;

	if (!(budget_s > 0) || !is_either(argv[1], "allreduce", "pingpong") ||
	    !is_either(argv[2], "library", "malloc"))
		fail("expected allreduce|pingpong library|malloc SECONDS BYTES...");
	loop.is_pingpong = strcmp(argv[1], "pingpong") == 0;
	from_malloc = strcmp(argv[2], "malloc") == 0;
	for (int i = 4; i < argc; i++)
		most_bytes = MAX(most_bytes, parse_bytes(argv[i]));

	library_start(&loop.rank, &loop.ranks);
	if (loop.is_pingpong && loop.ranks != 2)
		fail("pingpong takes two ranks");
	loop.input = allocate(most_bytes, from_malloc);
	loop.output = allocate(most_bytes, from_malloc);
	for (int i = 4; i < argc; i++) {
		size_t bytes = parse_bytes(argv[i]);
		double time_us;

		loop.count = bytes / sizeof(float);
		time_us = measure_us(&loop, budget_s);
		if (loop.wrong)
			fail("the library gave wrong values");
		if (loop.rank == 0)
			printf("%zu %.4f\n", bytes, time_us);
	}
	if (from_malloc) {
		free(loop.input);
		free(loop.output);
	}
	library_stop();
	return EXIT_SUCCESS;
}
