/*
 * Times what arithmetic hides of an all-reduce, with the arguments and the output of loop.c:
 *
 *	hiding SECONDS [transfer|exposed BYTES]...
 *
 * "transfer" is the all-reduce alone. For "exposed" a rank posts it, does a fixed amount of
 * arithmetic that takes as long when nothing else runs, and waits; the figure is the time beyond
 * that of the arithmetic alone. So CPU time that the daemon takes from the rank counts as exposed.
 */
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "bench/job.h"

#define FIRST_GUESS 1000000
#define CALIBRATIONS 2
#define LEAST_REPEATS 2

struct step {
	struct job job;
	uint32_t *words, salt;
	size_t count;
};

static void compute(uint64_t iterations)
{
	uint64_t state = iterations;

	for (uint64_t i = 0; i < iterations; i++) {
		state = state * 6364136223846793005 + 1;
		__asm__ volatile("" : "+r"(state));
	}
}

/* The slowest rank's seconds. */
static double time_step(struct step *step, bool transfers, uint64_t iterations)
{
	size_t count = transfers ? step->count : 0;
	uint32_t salt = ++step->salt;
	rail_request *request = NULL;
	uint64_t began_ns;
	double seconds;

	for (size_t i = 0; i < count; i++)
		step->words[i] = salt + (uint32_t)i;
	job_max(&step->job, 0);
	began_ns = clock_now_ns();
	if (transfers)
		check(rail_allreduce(step->job.comm, step->words, step->words, count, RAIL_U32,
				     RAIL_SUM, NULL, &request));
	compute(iterations);
	if (transfers)
		check(rail_wait(request));
	seconds = job_max(&step->job, (double)(clock_now_ns() - began_ns) / NS_PER_S);
	for (size_t i = 0; i < count; i++) {
		if (step->words[i] != (salt + (uint32_t)i) * (uint32_t)step->job.ranks) {
			fputs("hiding: the library gave wrong values\n", stderr);
			exit(EXIT_FAILURE);
		}
	}
	return seconds;
}

static double transfer_seconds(struct step *step, double budget_s)
{
	double spent_s = 0;
	int repeats = 0;

	time_step(step, true, 0);
	for (; spent_s < budget_s || repeats < LEAST_REPEATS; repeats++)
		spent_s += time_step(step, true, 0);
	return spent_s / repeats;
}

static double exposed_seconds(struct step *step, double transfer_s, double budget_s)
{
	double both_s = 0, alone_s = 0;
	uint64_t iterations = FIRST_GUESS;
	int repeats = 0;

	for (int i = 0; i < CALIBRATIONS; i++)
		iterations = 1 + (uint64_t)((double)iterations * transfer_s /
					    time_step(step, false, iterations));
	for (; both_s < budget_s || repeats < LEAST_REPEATS; repeats++) {
		alone_s += time_step(step, false, iterations);
		both_s += time_step(step, true, iterations);
	}
	/* Arithmetic that came out longer than the transfer earns nothing by it. */
	return (both_s - MIN(alone_s, transfer_s * repeats)) / repeats;
}

int main(int argc, char **argv)
{
	double budget_s = argc > 2 && argc % 2 == 0 ? strtod(argv[1], NULL) : 0, transfer_s = 0;
	struct step step = { 0 };

	if (!(budget_s > 0)) {
		fputs("Usage: hiding SECONDS [transfer|exposed BYTES]...\n", stderr);
		return EXIT_FAILURE;
	}
	job_start(&step.job);
	for (int i = 2; i < argc; i += 2) {
		size_t count = MAX(strtoul(argv[i + 1], NULL, 10) / sizeof(*step.words), 1);
		double seconds;

		if (count != step.count) {
			check(rail_mem_free(step.job.client, step.words));
			check(rail_mem_alloc(step.job.client, count * sizeof(*step.words),
					     RAIL_MEM_HOST, (void **)&step.words));
			step.count = count;
			transfer_s = transfer_seconds(&step, budget_s);
		}
		seconds = strcmp(argv[i], "exposed") == 0
				  ? exposed_seconds(&step, transfer_s, budget_s)
				  : transfer_s;
		if (step.job.rank == 0)
			printf("%s %.4f\n", argv[i + 1], seconds * 1e6);
		fflush(stdout);
	}
	job_stop(&step.job);
	return EXIT_SUCCESS;
}
