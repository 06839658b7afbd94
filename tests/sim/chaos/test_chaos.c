/*
 * Random jobs under random faults; docs/testing.md describes it. The seeds run in a child, so that
 * one is named however it ends: by a check, a signal, a sanitizer or an endless loop.
 */
#include <inttypes.h>
#include <malloc.h>
#include <setjmp.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/log.h"
#include "tests/sim/chaos/seed.h"
#include "tests/sim/chaos/tally.h"
#include "tests/sim/cluster.h"

#ifdef __SANITIZE_ADDRESS__
#define QUICK_SEEDS 100
#else
#define QUICK_SEEDS 1000
#endif
#define REPEATED_ONE_IN 50
#define CPU_SECONDS_PER_SEED 10
#define MOST_FAILURES 20
#define TELLING_SEEDS 1000 /* in so many, everything happens */

static struct progress {
	uint64_t seed, end;
	struct tally tally;
} * progress;

static bool on_log(UNUSED enum log_level level, UNUSED const struct log_subject *subject,
		   const char *line)
{
	tell("log: %s", line);
	if (strstr(line, "malformed"))
		fail_msg("a daemon logged: %s", line);
	return true;
}

static void run_again(uint64_t seed, uint64_t digest)
{
	struct tally counted = *tally;

	if (seed_run(seed) != digest)
		fail_msg("the seed does not repeat itself");
	*tally = counted;
}

static void invariants_hold_under_faults(UNUSED void **state)
{
	for (; progress->seed < progress->end; progress->seed++) {
		uint64_t digest;

		setitimer(ITIMER_VIRTUAL,
			  &(struct itimerval){ .it_value.tv_sec = CPU_SECONDS_PER_SEED }, NULL);
		digest = seed_run(progress->seed);
		if (progress->seed % REPEATED_ONE_IN == 0)
			run_again(progress->seed, digest);
	}
}

static int run_seeds(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(invariants_hold_under_faults) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}

static bool child_passes(void)
{
	pid_t child;
	int status;

	fflush(stdout);
	child = fork();
	if (child == 0)
		exit(run_seeds());
	if (child < 0 || waitpid(child, &status, 0) < 0)
		abort();
	if (WIFSIGNALED(status))
		fprintf(stderr, "ended by a signal: %s\n", strsignal(WTERMSIG(status)));
	return status == 0;
}

int main(void)
{
	uint64_t count, failures = 0;
	bool is_whole;

	progress = mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	if (progress == MAP_FAILED || sodium_init() < 0)
		abort();
	count = sim_choose_seeds(QUICK_SEEDS, &progress->seed);
	progress->end = progress->seed + count;
	tally = &progress->tally;
	log_divert(on_log);
	/* Fresh pages would cost more than all the rest. */
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * MIB);
	tells_story = count == 1;
	if (tells_story)
		return run_seeds();
	while (progress->seed < progress->end && failures < MOST_FAILURES && !child_passes()) {
		failures++;
		if (progress->seed < progress->end)
			fprintf(stderr, "RAIL_TEST_SEED=%" PRIu64 " repeats this failure\n",
				progress->seed++);
	}
	is_whole = tally_print() || count < TELLING_SEEDS;
	printf("\n%" PRIu64 " seeds failed\n", failures);
	if (!is_whole)
		fprintf(stderr,
			"something above never happened, so these seeds prove too little\n");
	return failures || !is_whole;
}
