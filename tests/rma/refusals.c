/* Bad arguments, the ledger, and transfers that come too late. */
#include <railyard/device.h>
#include <stdlib.h>

#include "tests/rma/support.h"

#define BYTES (256 * KIB)
#define SHAPE OPTIONS(.contexts = 2, .signals = 4, .counters = 2, .barriers = 1)
#define REFUSED(call, ...) CHECK_ERROR(call, RAIL_ERR_ARGUMENT, __VA_ARGS__)

static void refuse_bad_ids(const struct domain *domain)
{
	rail_place start = place_at(domain, 0);
	rail_peer peer = rail_in_world(1);
	rail_rma *rma = domain->rma;
	uint64_t value;

	/* Signal 4 lies where counter 0 does, and signal 6 where the barrier does. */
	REFUSED(rail_signal(rma, 0, peer, rail_weak(4, 1)), "signal 4", "0 to 3");
	REFUSED(rail_put(rma, 0, peer, start, start, 8, rail_strong(6, 1)), "signal 6");
	REFUSED(rail_put(rma, 0, peer, start, start, 8, rail_counted(rail_quiet(), 2)),
		"counter 2");
	REFUSED(rail_put(rma, 2, peer, start, start, 8, rail_quiet()), "context 2");
	REFUSED(rail_signal_wait(rma, 0, 6, 1, 64), "signal 6");
	REFUSED(rail_signal_wait(rma, 0, 0, 1, 65), "65 bits");
	REFUSED(rail_signal_wait_from(rma, 0, 0, 1, 64, 2), "rank 2");
	REFUSED(rail_value_wait(rma, domain->memory, 1, 64, 2), "rank 2");
	REFUSED(rail_signal_read(rma, 0, UINT32_MAX, &value), "signal");
	REFUSED(rail_signal_reset(rma, 0, 4, 0), "signal 4");
	REFUSED(rail_shadow_add(rma, 0, 4, 1, NULL), "signal 4");
	REFUSED(rail_shadow_wait(rma, 2, 0, 64), "context 2");
	REFUSED(rail_shadow_follow(rma, 0, 0, 1, 0, NULL), "0 bits");
	REFUSED(rail_counter_wait(rma, 0, 2, 1, 64), "counter 2");
	REFUSED(rail_counter_read(rma, 0, 2, &value), "counter 2");
	REFUSED(rail_counter_reset(rma, 0, 2, 0), "counter 2");
	REFUSED(rail_flush(rma, 2), "context 2");
	REFUSED(rail_try_flush(rma, 2, NULL), "context 2");
	REFUSED(rail_team_barrier(rma, 0, 1, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE), "barrier 1");
}

static void refuse_bad_transfers(const struct domain *domain)
{
	rail_place start = place_at(domain, 0), end = place_at(domain, BYTES - 7);
	rail_peer peer = rail_in_world(1);
	rail_rma *rma = domain->rma;

	REFUSED(rail_signal(rma, 0, rail_in_world(2), rail_weak(0, 1)), "peer 2");
	REFUSED(rail_signal(rma, 0, rail_in_team(RAIL_TEAMS, 0), rail_weak(0, 1)), "team");
	REFUSED(rail_team_size(rma, RAIL_TEAMS), "team");
	REFUSED(rail_team_world_rank(rma, rail_in_world(2)), "peer 2");
	REFUSED(rail_signal(rma, 0, peer, rail_quiet()), "no signal");
	REFUSED(rail_get(rma, 0, peer, start, start, 8, rail_weak(0, 1)), "counter");
	REFUSED(rail_put(rma, 0, peer, end, start, 8, rail_quiet()), "window", "rank 1");
	REFUSED(rail_put(rma, 0, peer, start, end, 8, rail_quiet()), "window");
	REFUSED(rail_get(rma, 0, peer, start, place_at(domain, UINT64_MAX), 2, rail_quiet()),
		"window");
	REFUSED(rail_put(rma, 0, peer, rail_at(0, 0), start, 8, rail_quiet()), "window");
	REFUSED(rail_put_value(rma, 0, peer, start, 1, 3, rail_quiet()), "3 bytes");
	REFUSED(rail_put_value(rma, 0, peer, place_at(domain, 4), 1, 8, rail_quiet()), "offset 4");
	REFUSED(rail_team_barrier(rma, 0, 0, RAIL_TEAMS, RAIL_BARRIER_RELEASE), "team");
	REFUSED(rail_team_barrier(rma, 0, 0, RAIL_TEAM_WORLD, 2), "kind");
	REFUSED(rail_window_destroy(rma, domain->window + 1), "window");
}

static void the_host_refuses_and_goes_on(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);

	refuse_bad_ids(&domain);
	refuse_bad_transfers(&domain);
	CHECK_ERROR(rail_mem_free(self->client, domain.memory), -EBUSY, "window");
	CHECK_OK(rail_team_barrier(domain.rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
	CHECK_EQUAL(signal_of(&domain, 0, 0), 0);
	domain_close(&domain);
}

static void a_barrier_keeps_its_kind(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);

	CHECK_ERROR(
		rail_team_barrier(domain.rma, 0, 0, RAIL_TEAM_WORLD, (rail_barrier_kind)self->rank),
		RAIL_ERR_MISMATCH, "barrier 0", "release", "counting");
	domain_close_together(self, &domain);
}

/* Returns what the error must say. */
static const char *misuse(const rail_dev *dev, const struct domain *domain, int which)
{
	rail_place start = place_at(domain, 0), end = place_at(domain, BYTES - 7);
	rail_peer peer = rail_in_world(1);

	switch (which) {
	case 0:
		rail_dev_put(dev, 0, peer, start, start, 8, rail_weak(6, 1));
		return "signal 6";
	case 1:
		CHECK_EQUAL(rail_dev_signal_wait(dev, 0, 4, 1, 64), RAIL_ERR_ARGUMENT);
		return "signal 4";
	case 2:
		CHECK_EQUAL(rail_dev_signal(dev, 2, peer, rail_weak(0, 1)), RAIL_ERR_ARGUMENT);
		return "context 2";
	case 3:
		rail_dev_signal(dev, 0, rail_in_world(2), rail_weak(0, 1));
		return "peer 2";
	case 4:
		rail_dev_put(dev, 0, peer, end, start, 8, rail_weak(0, 1));
		return "past the end";
	case 5:
		rail_dev_put(dev, 0, peer, place_at(domain, 8), start, BYTES, rail_weak(0, 1));
		return "past the end";
	case 6:
		rail_dev_get(dev, 0, peer, start, end, 8, rail_quiet());
		return "past the end";
	default:
		CHECK_EQUAL(rail_dev_barrier(dev, 0, 1, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE),
			    RAIL_ERR_ARGUMENT);
		return "barrier 1";
	}
}

/* The timeout is far longer than the watchdog's patience. */
static void a_kernels_mistake_ends_every_wait(struct rank *self)
{
	for (int which = 0; which < 8; which++) {
		struct domain domain;
		const char *words = NULL;
		rail_dev dev;

		check_context("misuse %d", which);
		self->comm = rank_join(self);
		domain = domain_open(self, SHAPE, BYTES);
		dev = domain_arm(&domain);
		poison(domain.memory, self->rank ? 0 : BYTES);
		rank_sync(self);
		if (self->rank == 0)
			words = misuse(&dev, &domain, which);
		CHECK_EQUAL(rail_dev_signal_wait(&dev, 0, 0, 1, 64), RAIL_ERR_ARGUMENT);
		REFUSED(rail_rma_disarm(domain.rma), "rank 0", words);
		CHECK(self->rank == 0 || !(domain.memory[8] | domain.memory[BYTES - 1]));
		domain_close_together(self, &domain);
		CHECK_OK(rail_comm_destroy(self->comm));
		self->comm = NULL;
	}
}

static void creation_fails_on_all_ranks_or_none(struct rank *self)
{
	struct domain domain;
	rail_window window;
	rail_rma *rma = NULL;
	uint64_t private;

	REFUSED(rail_rma_create(self->comm, OPTIONS(.ring_entries = 12), &rma), "power of two");
	REFUSED(rail_rma_create(self->comm, OPTIONS(.contexts = self->rank ? 65 : 1), &rma),
		"contexts");
	CHECK_ERROR(rail_rma_create(self->comm, OPTIONS(.signals = 1 + self->rank), &rma),
		    RAIL_ERR_MISMATCH, "signals");
	CHECK(!rma);
	domain = domain_open(self, NULL, 64);
	REFUSED(rail_window_create(domain.rma, self->rank ? (char *)&private : domain.memory, 8,
				   &window),
		"rail_mem_alloc");
	REFUSED(rail_window_create(domain.rma, domain.memory + self->rank, 8, &window),
		"multiple of 8");
	for (int i = 1; i < RAIL_MAX_WINDOWS; i++)
		CHECK_OK(rail_window_create(domain.rma, domain.memory, 64, &window));
	CHECK_ERROR(rail_window_create(domain.rma, domain.memory, 64, &window), RAIL_ERR_LIMIT,
		    "64");
	CHECK(rail_mem_free(self->client, domain.memory) < 0);
	check_comm_works(self, self->comm);
	domain_close(&domain);
}

/* Node 0 has two ranks, and so needs twice the slots. */
static void the_ledger_refuses_and_refunds(struct rank *self)
{
	struct domain domain;
	rail_rma *rma = NULL;

	CHECK_ERROR(rail_rma_create(self->comm, OPTIONS(.contexts = 2, .signals = 30), &rma),
		    RAIL_ERR_LIMIT, "budget.signals");
	AWAIT(status_number(self->node, SLOTS_USED) == 0);
	rank_sync(self);
	domain = domain_open(
		self, OPTIONS(.contexts = 2, .signals = 20, .counters = 4, .barriers = 1), 8);
	CHECK_EQUAL(status_number(self->node, SLOTS_USED), self->node ? 50 : 100);
	domain_close_together(self, &domain);
	AWAIT(status_number(self->node, SLOTS_USED) == 0);
}

enum stage {
	POSTED,
	FREED,
	TAKEN,
	REFUSED_LATE,
};

/* Rank 0's put waits in its stopped daemon while rank 1 gives up its slot. */
static void write_late(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1), BYTES);
	rail_place start = place_at(&domain, 0);

	rank_sync(self);
	if (self->rank == 0) {
		poison(domain.memory, BYTES);
		process_freeze(node_process(0));
		CHECK_OK(rail_put(domain.rma, 0, rail_in_world(1), start, start,
				  (uint64_t)self->argument, rail_weak(0, 1)));
		stage_reach(self->job, POSTED);
		stage_await(self->job, TAKEN, 1);
		process_thaw(node_process(0));
		CHECK_ERROR(rail_signal_wait(domain.rma, 0, 0, 1, 64), RAIL_ERR_STALE, "rank 1",
			    "destroyed");
		stage_reach(self->job, REFUSED_LATE);
		domain_close(&domain);
		return;
	}
	stage_await(self->job, POSTED, 1);
	CHECK_OK(rail_rma_destroy(domain.rma));
	stage_reach(self->job, FREED);
	stage_await(self->job, REFUSED_LATE, 1);
	CHECK_EQUAL(domain.memory[0], 0);
}

static struct job *first_job;

static void inherit_the_slot(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1), BYTES);

	CHECK_EQUAL(status_number(self->node, "budgets.signals.limit"), 1);
	stage_reach(first_job, TAKEN);
	stage_await(first_job, REFUSED_LATE, 1);
	CHECK_EQUAL(signal_of(&domain, 0, 0) | (uint64_t)domain.memory[0], 0);
	CHECK_OK(rail_signal(domain.rma, 0, rail_in_world(0), rail_weak(0, 5)));
	CHECK_OK(rail_signal_wait(domain.rma, 0, 0, 1, 64));
	CHECK_EQUAL(signal_of(&domain, 0, 0), 5);
	domain_close(&domain);
}

static void a_late_write_misses_the_slots_next_owner(const struct scenario *scenario)
{
	first_job = job_start(scenario);
	stage_await(first_job, FREED, 1);
	job_start(&(struct scenario){ .main = inherit_the_slot, .placement = "1" });
}

static void a_destroyed_window_is_stale(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1), BYTES);
	rail_place start = place_at(&domain, 0);

	if (self->rank == 1)
		CHECK_OK(rail_window_destroy(domain.rma, domain.window));
	rank_sync(self);
	if (self->rank == 0) {
		poison(domain.memory, BYTES);
		CHECK_OK(rail_put(domain.rma, 0, rail_in_world(1), start, start, 8,
				  rail_weak(0, 1)));
	}
	CHECK_ERROR(rail_signal_wait(domain.rma, 0, 0, 1, 64), RAIL_ERR_STALE, "rank 0", "rank 1");
	CHECK(self->rank == 0 || !domain.memory[0]);
	domain_close_together(self, &domain);
}

#define LATE_WRITE(bytes)                                                          \
	DRIVEN(a_late_write_misses_the_slots_next_owner, "01", .main = write_late, \
	       .node.setting = "budget.signals=1", WITH(bytes))

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(the_host_refuses_and_goes_on),
	PAIR_HERE_AND_ACROSS(a_kernels_mistake_ends_every_wait, .unjoined = true),
	PAIR_HERE_AND_ACROSS(a_barrier_keeps_its_kind),
	SCENARIO(creation_fails_on_all_ranks_or_none, "01"),
	SCENARIO(the_ledger_refuses_and_refunds, "001", .node.setting = "budget.signals=100"),
	LATE_WRITE(64),
	LATE_WRITE(BYTES),
	PAIR_HERE_AND_ACROSS(a_destroyed_window_is_stale),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
