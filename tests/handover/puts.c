/* Domains and what their daemons do meanwhile: upgrades, and a fabric that counts QPs. */
#include <railyard/device.h>
#include <stdlib.h>
#include <string.h>

#include "tests/handover/support.h"
#include "tests/rma/support.h"

#define PIECES 8
#define PIECE (64 * KIB)
#define HALF (PIECES * PIECE)
#define QPS_USED "nics.0.qps.used"

static uint64_t piece_bytes(uint64_t piece)
{
	return piece % 2 ? PIECE : 100;
}

/* Posted as by a kernel, so a daemon that forgets to poll hangs the job. */
static void run_round(const struct rank *self, const struct domain *domain, const rail_dev *dev,
		      uint32_t context, uint64_t round)
{
	for (uint64_t i = 0; i < PIECES; i++) {
		pattern_fill(domain->memory + i * PIECE, piece_bytes(i),
			     hash_of(round, i) + self->rank);
		CHECK_EQUAL(rail_dev_put(dev, context, next_rank(self),
					 place_at(domain, HALF + i * PIECE),
					 place_at(domain, i * PIECE), piece_bytes(i),
					 rail_weak(0, 1)),
			    0);
	}
	CHECK_OK(rail_shadow_add(domain->rma, context, 0, PIECES, NULL));
	CHECK_EQUAL(rail_dev_shadow_wait(dev, context, 0, 64), 0);
	for (uint64_t i = 0; i < PIECES; i++)
		pattern_check(domain->memory + HALF + i * PIECE, piece_bytes(i),
			      hash_of(round, i) + previous_rank(self));
	CHECK_OK(rail_flush(domain->rma, context));
	CHECK_OK(rail_get(domain->rma, context, next_rank(self), place_at(domain, 0),
			  place_at(domain, HALF + PIECE), PIECE, rail_quiet()));
	CHECK_OK(rail_team_barrier(domain->rma, context, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
	pattern_check(domain->memory, PIECE, hash_of(round, 1) + self->rank);
	CHECK_OK(
		rail_team_barrier(domain->rma, context, 1, RAIL_TEAM_WORLD, RAIL_BARRIER_COUNTING));
}

static void put_until_stopped(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1, .barriers = 2), 2 * HALF);
	rail_dev dev = domain_arm(&domain);
	uint64_t rounds = 0;

	/* Rank 0's note is the last round, once that is known. */
	while (!self->job->notes[0] || rounds < self->job->notes[0]) {
		if (self->rank == 0 && !self->job->notes[0] && self->job->stages[STAGE_STOP])
			self->job->notes[0] = rounds + 1;
		run_round(self, &domain, &dev, 0, rounds++);
		stage_reach(self->job, STAGE_READY);
	}
	CHECK_EQUAL(signal_of(&domain, 0, 0), rounds * PIECES);
	CHECK_OK(rail_rma_disarm(domain.rma));
	domain_close_together(self, &domain);
	AWAIT(status_number(self->node, SLOTS_USED) == 0);
}

static void await_rounds(struct job *job)
{
	stage_await(job, STAGE_READY, (int)job->stages[STAGE_READY] + 2 * job->size);
}

static void upgrades_lose_no_put(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	for (int i = 0; i < scenario->argument; i++) {
		await_rounds(job);
		upgrade(i % 2, "");
		CHECK_EQUAL(status_number(i % 2, SLOTS_USED), i % 2 ? 3 : 6);
	}
	await_rounds(job);
	stage_reach(job, STAGE_STOP);
}

static void signals_add_no_qp(struct rank *self)
{
	struct domain domain;
	rail_dev dev;

	check_comm_works(self, self->comm);
	CHECK_EQUAL(status_number(self->node, QPS_USED), 1);
	domain = domain_open(self, OPTIONS(.contexts = 11, .signals = 64, .barriers = 2), 2 * HALF);
	dev = domain_arm(&domain);
	for (uint32_t context = 0; context < 11; context++) {
		for (uint32_t signal = 1; signal < 64; signal++)
			CHECK_OK(rail_signal(domain.rma, context, next_rank(self),
					     rail_weak(signal, 1)));
		run_round(self, &domain, &dev, context, context);
		for (uint32_t signal = 1; signal < 64; signal++)
			CHECK_EQUAL(signal_of(&domain, context, signal), 1);
	}
	CHECK_EQUAL(status_number(self->node, SLOTS_USED), 11 * (64 + 2));
	CHECK_EQUAL(status_number(self->node, QPS_USED), 1);
	CHECK_OK(rail_rma_disarm(domain.rma));
	domain_close_together(self, &domain);
}

/* The provider is libfabric's own TCP, which moves only registered memory, as a NIC does. */
static void use_a_fabric(void)
{
	CHECK_EQUAL(setenv("FI_PROVIDER", "tcp", 1), 0);
}

static void on_a_fabric(const struct scenario *scenario)
{
	if (!HAS_LIBFABRIC)
		scenario_skip("raild was built without libfabric's headers");
	if (scenario->main == put_until_stopped)
		upgrades_lose_no_put(scenario);
	else
		job_start(scenario);
}

#define ON_A_FABRIC \
	.drive = on_a_fabric, .node.prepare = use_a_fabric, .node.setting = "link.transport=ofi"

static const struct scenario scenarios[] = {
	DRIVEN(upgrades_lose_no_put, "001", .main = put_until_stopped, TWO_RAILS, .argument = 6),
	SCENARIO(put_until_stopped, "001", ON_A_FABRIC, .argument = 2),
	SCENARIO(signals_add_no_qp, "01", ON_A_FABRIC),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
