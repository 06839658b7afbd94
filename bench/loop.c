/*
 * The one timing loop, linked against each library in turn; compare.py launches it.
 *
 *	loop [WORD]... SECONDS [[WORD]... BYTES]...
 *
 * Each size is timed for that many seconds, under the latest word of each kind:
 *
 *	allreduce, allgather, reducescatter, alltoall, broadcast, reduce, gather, scatter, pingpong
 *	f32, bf16, f16
 *	library, malloc		whose memory
 *	native, nccl		which of the library's faces
 *	idle=N			beside that many idle communicators; it cannot fall
 *
 * A call's time includes rewriting its input and reading its output, one word in each cache line
 * of the first MiB, as a real job does. Without that, buffers would sit unchanged in every rank's
 * cache and shared memory would look several times faster than it is. Every word that is read is
 * checked, and so is the whole output once the clock has stopped.
 *
 * Jobs that run at once share an empty file, $BENCH_GATE, and know their number, $BENCH_JOBS.
 *
 * Rank 0 prints a line for each size: bytes, then microseconds per call or one-way trip.
 */
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "bench/trial.h"

#define WARM_UP_SHARE 0.2
#define LEAST_CALLS 4
#define MAX_FACES 2

enum memory {
	FROM_LIBRARY,
	FROM_MALLOC,
	MEMORIES
};

static const char *const operation_names[] = {
	[ALLREDUCE] = "allreduce", [ALLGATHER] = "allgather", [REDUCE_SCATTER] = "reducescatter",
	[ALLTOALL] = "alltoall",   [BROADCAST] = "broadcast", [REDUCE] = "reduce",
	[GATHER] = "gather",	   [SCATTER] = "scatter",     [SEND] = "pingpong",
};
static const char *const element_names[] = { "f32", "bf16", "f16" };
static const char *const memory_names[] = { "library", "malloc" };

struct choice {
	int face, operation, element, memory;
	unsigned idle;
	size_t bytes;
};

/* A face is started, and its buffers are allocated, when they are first needed. */
struct face {
	int rank, ranks;
	void *input[MEMORIES], *output[MEMORIES];
};

void fail(const char *reason)
{
	fprintf(stderr, "loop: %s\n", reason);
	exit(EXIT_FAILURE);
}

/* Returns the slowest rank's seconds, so all ranks take the same decisions from it. */
static double time_calls(struct trial *trial, uint64_t calls)
{
	uint64_t start_ns;

	trial->library->max(0);
	start_ns = clock_now_ns();
	trial_repeat(trial, calls);
	return trial->library->max((double)(clock_now_ns() - start_ns) / NS_PER_S);
}

/* Batches double until one is a fair share of the time, so a wrong guess cannot run long. */
static double seconds_per_call(struct trial *trial, double budget_s, uint64_t least_calls)
{
	uint64_t calls = 0, batch = least_calls;
	double spent_s = 0;

	do {
		double batch_s = time_calls(trial, batch);

		spent_s += batch_s;
		calls += batch;
		if (batch_s < budget_s / 8)
			batch *= 2;
	} while (spent_s < budget_s);
	return spent_s / (double)calls;
}

/* Keeps calling until every job has come this far, so that none is timed on a quieter machine. */
static void meet_other_jobs(struct trial *trial)
{
	const char *path = getenv("BENCH_GATE"), *jobs = getenv("BENCH_JOBS");
	static off_t arrivals;
	int gate;

	if (!path || !jobs)
		return;
	arrivals += strtol(jobs, NULL, 10);
	gate = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (gate < 0 || (trial->rank == 0 && write(gate, "", 1) != 1))
		fail("cannot write to $BENCH_GATE");
	while (trial->library->max(lseek(gate, 0, SEEK_END) < arrivals) > 0)
		trial_repeat(trial, 1);
	close(gate);
}

static double measure_us(struct trial *trial, double budget_s)
{
	double call_s;

	trial_prepare(trial);
	trial_check(trial);
	call_s = seconds_per_call(trial, budget_s * WARM_UP_SHARE, 1);
	meet_other_jobs(trial);
	call_s = seconds_per_call(trial, budget_s, (uint64_t)(budget_s / 8 / call_s) + LEAST_CALLS);
	meet_other_jobs(trial);
	trial_check(trial);
	if (trial->library->max((double)trial->wrong) > 0)
		fail("the library gave wrong values");
	return call_s * 1e6 / (trial->operation == SEND ? 2 : 1);
}

static void *allocate(const struct library *library, size_t bytes, enum memory kind)
{
	void *memory;

	if (kind == FROM_LIBRARY)
		return library->allocate(bytes);
	if (posix_memalign(&memory, (size_t)getpagesize(), bytes) != 0)
		fail("out of memory");
	return memory;
}

static void time_choice(const struct choice *choice, struct face *face, size_t most_bytes,
			double budget_s)
{
	const struct library *library = libraries[choice->face];
	struct trial trial;
	double time_us;

	if (!face->ranks)
		library->start(&face->rank, &face->ranks);
	if (!face->input[choice->memory]) {
		size_t bytes = MAX(most_bytes, (size_t)face->ranks * sizeof(float));

		face->input[choice->memory] = allocate(library, bytes, choice->memory);
		face->output[choice->memory] = allocate(library, bytes, choice->memory);
	}
	if (library->keep_idle)
		library->keep_idle(choice->idle);
	else if (choice->idle)
		fail("this library cannot keep idle communicators");
	trial = (struct trial){ .library = library,
				.rank = face->rank,
				.ranks = face->ranks,
				.operation = choice->operation,
				.element = choice->element,
				.input = face->input[choice->memory],
				.output = face->output[choice->memory],
				.bytes = choice->bytes };
	time_us = measure_us(&trial, budget_s);
	if (face->rank == 0)
		printf("%zu %.4f\n", choice->bytes, time_us);
	fflush(stdout);
}

static size_t parse_bytes(const char *text)
{
	char *end;
	size_t bytes = strtoul(text, &end, 10);

	if (*end || !bytes || bytes % sizeof(float) || bytes / sizeof(float) > INT_MAX)
		fail("a size is a positive multiple of 4 bytes, under 8 GiB");
	return bytes;
}

static bool find(const char *word, const char *const *names, size_t count, int *index)
{
	for (size_t i = 0; i < count; i++) {
		if (strcmp(word, names[i]) == 0) {
			*index = (int)i;
			return true;
		}
	}
	return false;
}

static void parse_word(const char *word, struct choice *choice)
{
	for (int face = 0; face < MAX_FACES && libraries[face]; face++) {
		if (strcmp(word, libraries[face]->name) == 0) {
			choice->face = face;
			return;
		}
	}
	if (strncmp(word, "idle=", strlen("idle=")) == 0)
		choice->idle = (unsigned)strtoul(word + strlen("idle="), NULL, 10);
	else if (!find(word, operation_names, ARRAY_SIZE(operation_names), &choice->operation) &&
		 !find(word, element_names, ARRAY_SIZE(element_names), &choice->element) &&
		 !find(word, memory_names, ARRAY_SIZE(memory_names), &choice->memory))
		fail("an unknown word; the top of bench/loop.c lists them");
}

int main(int argc, char **argv)
{
	struct choice *choices = calloc((size_t)argc, sizeof(*choices)), choice = { 0 };
	static struct face faces[MAX_FACES];
	size_t count = 0, most_bytes = 0;
	double budget_s = -1;

	if (!choices)
		fail("out of memory");
	for (int i = 1; i < argc; i++) {
		if (!isdigit((unsigned char)argv[i][0])) {
			parse_word(argv[i], &choice);
		} else if (budget_s < 0) {
			budget_s = strtod(argv[i], NULL);
		} else {
			choice.bytes = parse_bytes(argv[i]);
			most_bytes = MAX(most_bytes, choice.bytes);
			choices[count++] = choice;
		}
	}
	if (!(budget_s > 0) || !count)
		fail("expected [WORD]... SECONDS [[WORD]... BYTES]...");
	for (size_t i = 0; i < count; i++)
		time_choice(&choices[i], &faces[choices[i].face], most_bytes, budget_s);
	for (int i = 0; i < MAX_FACES; i++) {
		if (faces[i].ranks)
			libraries[i]->stop();
		free(faces[i].input[FROM_MALLOC]);
		free(faces[i].output[FROM_MALLOC]);
	}
	free(choices);
	return EXIT_SUCCESS;
}
