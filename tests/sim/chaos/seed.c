/* One seed: draws a cluster, runs its jobs under faults, and audits what is left. */
#include "tests/sim/chaos/seed.h"

#include <inttypes.h>

#include "tests/link/random.h"
#include "tests/sim/chaos/jobs.h"
#include "tests/sim/chaos/strikes.h"
#include "tests/sim/chaos/tally.h"

/* A job may wait out a join's timeout or an operation's, and outages besides. */
#define LONGEST_STANDSTILL_NS (3 * SIM_TIMEOUT_NS)
/* Tombstones last the longest. */
#define LONGEST_SETTLING_NS (120 * NS_PER_S)

static const struct limits ample = { .qps = 16, .pinned_bytes = 1024 * MIB, .communicators = 64 };

static struct limits draw_limits(struct sim *sim, uint64_t scarce)
{
	struct limits limits = ample;

	if (scarce < 4 && sim_below(sim, 3))
		limits.qps = 1 + sim_below(sim, 3);
	else if (scarce == 4 && sim_below(sim, 2))
		limits.pinned_bytes = 128 * KIB << sim_below(sim, 6);
	else if (scarce == 5 && sim_below(sim, 2))
		limits.communicators = 1 + sim_below(sim, 3);
	return limits;
}

static void set_up(struct sim *sim)
{
	struct equipment equipment = { 0 };
	uint64_t scarce = sim_below(sim, 10);
	struct limits limits[MOST_NODES];

	equipment.rails = sim_below(sim, 2) ? 1 : 1 + (uint32_t)sim_below(sim, MOST_RAILS);
	equipment.has_fabric = sim_below(sim, 3);
	equipment.rails_share_nic = sim_below(sim, 2);
	equipment.longest_delay_ns = 20 * NS_PER_US << sim_below(sim, 6);
	sim->longest_step_ns = 20 * NS_PER_US << sim_below(sim, 4);
	for (uint32_t rail = 0; rail < equipment.rails; rail++)
		if (!sim_below(sim, 3))
			memory_net_shape(sim->net, rail, MIB >> sim_below(sim, 4),
					 (10 + 150 * rail) * NS_PER_US);
	for (uint32_t node = 0; node < sim->node_count; node++) {
		limits[node] = draw_limits(sim, scarce);
		sim->nodes[node].device.refuses_dmabufs = !sim_below(sim, 5);
		sim->nodes[node].device.refuses_scratch = !sim_below(sim, 5);
	}
	daemons_start(sim, &equipment, limits);
	jobs_draw(sim, !sim_below(sim, 6));
	/* Too few QPs may slow a job, but excuse nothing. */
	for_each_job(job)
		for_each_bit(node, job->kind == JOB_WIRED ? 0 : job->nodes)
			if (limits[node].communicators < ample.communicators ||
			    (limits[node].pinned_bytes < ample.pinned_bytes &&
			     equipment.has_fabric))
				job_excuse(job, FAULT_LIMIT);
	strikes_draw();
}

/* Returns false if nothing will ever happen again. */
static bool step(struct sim *sim)
{
	uint64_t due_ns, other_ns;

	strikes_step();
	sim_advance_network(sim);
	daemons_step();
	sim_advance_devices(sim);
	sim_step_ranks(sim);
	jobs_step();
	sim_step_engines(sim);
	due_ns = daemons_due();
	other_ns = jobs_due();
	due_ns = MIN(due_ns, other_ns);
	other_ns = strikes_due();
	return sim_pass_time(sim, MIN(due_ns, other_ns));
}

static void check_moving(struct sim *sim, bool is_moving)
{
	for_each_job(job)
		for_each_process(process, job)
			sim_check(sim,
				  is_moving || process->state == PROCESS_GONE ||
					  process->paused_until_ns,
				  "rank %u of %s waits for ever", process->index, job->comm->name);
}

static void run_jobs(struct sim *sim)
{
	uint64_t moves = 0, moved_ns = sim->now_ns;

	while (!jobs_are_gone()) {
		if (!step(sim) || sim->now_ns - moved_ns > LONGEST_STANDSTILL_NS)
			check_moving(sim, jobs.moves != moves);
		if (jobs.moves != moves)
			moved_ns = sim->now_ns;
		moves = jobs.moves;
	}
}

static void settle(struct sim *sim)
{
	for (uint64_t limit_ns = sim->now_ns + LONGEST_SETTLING_NS; step(sim);)
		sim_check(sim, sim->now_ns < limit_ns, "the cluster has no jobs, and never rests");
}

uint64_t seed_run(uint64_t seed)
{
	uint64_t random = seed, digest;
	uint32_t nodes = 1 + (uint32_t)random_below(&random, MOST_NODES);
	struct sim *sim;

	nodes += nodes == 1 && random_below(&random, 2);
	sim = sim_new(seed, nodes, 1 + (uint32_t)random_below(&random, 3));
	sim->random = random_next(&random);
	set_up(sim);
	run_jobs(sim);
	strikes_cease();
	settle(sim);
	jobs_check_ended();
	daemons_check_idle();
	tally_add(TALLY_BYTES_RESENT, sim_bytes_resent(sim));
	/* An idle link keeps its connections for as long as they last. */
	for (uint32_t rail = 0; rail < MOST_RAILS; rail++)
		memory_net_cut_rail(sim->net, rail);
	settle(sim);
	daemons_check_disconnected();
	digest = sim->random ^ sim->now_ns;
	daemons_stop();
	sim_free(sim);
	tally_add(TALLY_SEEDS, 1);
	return digest;
}
