/* The round trip of a signal that a kernel posts and a kernel waits for, timed by the GPU's clock.
 */
#include <railyard/rma.h>

#include "base/clock.h"
#include "bundle/measure/job.h"

#define GOAL_US 10
#define BUDGET_US 300000
#define MOST_ROUNDS 20000
#define LEAST_ROUNDS 4

static rail_rma *rma;
static struct ping_arguments ping;
static struct ping_outcome *outcome;

static double ping_us(uint64_t rounds)
{
	ping.rounds = rounds;
	launch_ping(&ping);
	finish();
	if (outcome->error) {
		must_rail(rail_rma_disarm(rma));
		step_fail("a kernel's wait ended with error %d", outcome->error);
	}
	ping.seen += rounds + 1;
	return (double)outcome->elapsed_ns / NS_PER_US / (double)rounds;
}

/* A rank that takes no part still helps to choose the number of rounds. */
static double round_trip_us(bool takes_part)
{
	const double rounds = BUDGET_US / job_max(takes_part ? ping_us(LEAST_ROUNDS) : 0);
	const uint64_t chosen =
		quick ? LEAST_ROUNDS : (uint64_t)CLAMP(rounds, LEAST_ROUNDS, MOST_ROUNDS);

	return job_max(takes_part ? ping_us(chosen) : 0);
}

void measure_signals(void)
{
	rail_rma_options options = { sizeof(options), .signals = 1, .flags = RAIL_ON_GPU };
	const struct goal goal = { .below = GOAL_US };

	job_join();
	options.device = gpu->info.ordinal;
	must_rail(rail_rma_create(comm, &options, &rma));
	ping.dev.size = sizeof(ping.dev);
	outcome = pinned_alloc(sizeof(*outcome));
	ping.outcome = on_device(outcome);
	must_rail(rail_rma_arm(rma, &ping.dev));
	ping.dev.timeout_ns = 10 * NS_PER_S;
	ping.serves = rank == 0;
	/* At first the peer is rank 0, which is thus its own. */
	if (!two_gpus)
		report_figure(round_trip_us(rank == 0), "us", goal,
			      "from a kernel to the daemon and back");
	ping.peer = !rank;
	/* On one GPU each kernel has to wait out the other's time slice, so there is no goal. */
	report_figure(round_trip_us(true), "us", two_gpus ? goal : NO_GOAL,
		      "to the other rank's kernel and back");
	must_rail(rail_rma_disarm(rma));
	job_max(0);
	must_rail(rail_rma_destroy(rma));
	job_leave();
}
