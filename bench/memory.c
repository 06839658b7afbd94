/*
 * The reads and writes that an all-reduce on one node cannot avoid, and nothing else: threads of
 * one process sum every rank's input into every rank's output, on huge pages where there are any.
 *
 *	memory cached|streaming|prefetching RANKS THREADS SECONDS BYTES...
 *
 * The first word says how it stores; the last kind streams too. The output is that of loop.c.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/util.h"

#ifdef __x86_64__
#include <immintrin.h>
#define WIDE __attribute__((target("avx")))
#define STREAM(to, value) _mm256_stream_ps((float *)(to), value)
#define HAS_WIDE __builtin_cpu_supports("avx")
#else
#define WIDE
#define STREAM(to, value) (*(to) = (value))
#define HAS_WIDE true
#endif

#define MAX_RANKS 8
#define LEAST_PASSES 4
#define HUGE_PAGE (2 * MIB)
#define PREFETCH_VECTORS 32

typedef float vector __attribute__((vector_size(32)));

static bool streams, prefetches;
static size_t ranks, threads, vectors, passes;
static vector *inputs[MAX_RANKS], *outputs[MAX_RANKS];
static cpu_set_t allowed;

static _Noreturn void fail(const char *reason)
{
	fprintf(stderr, "memory: %s\n", reason);
	exit(EXIT_FAILURE);
}

/* A whole cache line at a time, so that no streaming store leaves one half written. */
WIDE static void sum(size_t first, size_t end)
{
	for (size_t i = first; i < end; i += 2) {
		vector low = { 0 }, high = { 0 };

		for (size_t rank = 0; rank < ranks; rank++) {
			if (prefetches)
				__builtin_prefetch(&inputs[rank][i + PREFETCH_VECTORS]);
			low += inputs[rank][i];
			high += inputs[rank][i + 1];
		}
		for (size_t rank = 0; rank < ranks; rank++) {
			vector *line = &outputs[rank][i];

			if (streams) {
				STREAM(line, low);
				STREAM(line + 1, high);
			} else {
				line[0] = low;
				line[1] = high;
			}
		}
	}
}

static void bind_to(size_t index)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	for (size_t cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && seen++ == index)
			CPU_SET(cpu, &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static void *work(void *argument)
{
	size_t index = *(size_t *)argument, lines = vectors / 2;

	bind_to(index);
	for (size_t pass = 0; pass < passes; pass++)
		sum(lines * index / threads * 2, lines * (index + 1) / threads * 2);
	return NULL;
}

static double seconds_per_pass(size_t count)
{
	uint64_t began_ns = clock_now_ns();
	pthread_t workers[MAX_RANKS];
	size_t indexes[MAX_RANKS], started;

	passes = count;
	for (started = 0; started < threads; started++) {
		indexes[started] = started;
		if (pthread_create(&workers[started], NULL, work, &indexes[started]))
			fail("cannot start a thread");
	}
	while (started--)
		pthread_join(workers[started], NULL);
	return (double)(clock_now_ns() - began_ns) / NS_PER_S / (double)count;
}

static vector *allocate(size_t bytes)
{
	size_t room = round_up(bytes + PREFETCH_VECTORS * sizeof(vector), HUGE_PAGE);
	void *memory;

	if (posix_memalign(&memory, HUGE_PAGE, room))
		fail("out of memory");
	madvise(memory, room, MADV_HUGEPAGE);
	return memory;
}

static double measure_us(size_t bytes, double budget_s)
{
	size_t words = round_up(bytes, CACHE_LINE) / sizeof(float), wrong = 0;
	double pass_s;

	vectors = words * sizeof(float) / sizeof(vector);
	for (size_t rank = 0; rank < ranks; rank++) {
		inputs[rank] = allocate(bytes);
		outputs[rank] = allocate(bytes);
		for (size_t i = 0; i < words; i++)
			((float *)inputs[rank])[i] = (float)(int)(i & 0xfff);
	}
	seconds_per_pass(1);
	pass_s = seconds_per_pass((size_t)(budget_s / seconds_per_pass(1)) + LEAST_PASSES);
	for (size_t rank = 0; rank < ranks; rank++) {
		for (size_t i = 0; i < words; i++)
			wrong += ((float *)outputs[rank])[i] != (float)(int)((i & 0xfff) * ranks);
		free(inputs[rank]);
		free(outputs[rank]);
	}
	if (wrong)
		fail("the sums have wrong values");
	return pass_s * 1e6;
}

int main(int argc, char **argv)
{
	if (argc < 6)
		fail("expected cached|streaming|prefetching RANKS THREADS SECONDS BYTES...");
	streams = strcmp(argv[1], "cached") != 0;
	prefetches = strcmp(argv[1], "prefetching") == 0;
	ranks = strtoul(argv[2], NULL, 10);
	threads = strtoul(argv[3], NULL, 10);
	if (threads < 1 || threads > ranks || ranks > MAX_RANKS)
		fail("there are up to 8 ranks, and from one thread to one for each");
	if (!HAS_WIDE)
		fail("this needs a CPU with AVX");
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int i = 5; i < argc; i++) {
		printf("%s %.4f\n", argv[i],
		       measure_us(strtoul(argv[i], NULL, 10), strtod(argv[4], NULL)));
		fflush(stdout);
	}
	return EXIT_SUCCESS;
}
