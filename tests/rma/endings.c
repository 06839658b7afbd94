/* Every wait ends, with the reason; and whatever way a job goes, its slots come back. */
#include <railyard/device.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/rma/support.h"

#define SHAPE OPTIONS(.signals = 1, .barriers = 1, .ring_entries = 8)
#define BYTES MIB
#define TIMEOUT_MS 300
#define NEVER_REACHED 0

/* Rank 0 waits as a kernel does, and the others as the host does. */
static int await_signal(const struct rank *self, const struct domain *domain)
{
	rail_dev dev;
	int r;

	if (self->rank)
		return rail_signal_wait(domain->rma, 0, 0, 1, 64);
	dev = (rail_dev){ .size = sizeof(dev) };
	r = rail_rma_arm(domain->rma, &dev);
	if (r < 0)
		return r;
	CHECK(rail_dev_signal_wait(&dev, 0, 0, 1, 64) < 0);
	return rail_rma_disarm(domain->rma);
}

static void a_barrier_names_the_absent_rank(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);
	rail_dev dev = domain_arm(&domain);

	if (self->rank != 2)
		CHECK_EQUAL(rail_dev_barrier_arrive(&dev, 0, 0, RAIL_TEAM_WORLD, self->argument),
			    0);
	rank_sync(self);
	if (self->rank == 0) {
		/* Once the others' arrivals are surely here. */
		CHECK_OK(rail_signal_wait(domain.rma, 0, 0, 2, 64));
		dev.timeout_ns = 50 * NS_PER_MS;
		CHECK_EQUAL(rail_dev_barrier_wait(&dev, 0, 0), RAIL_ERR_TIMEOUT);
	} else {
		if (self->rank != 2)
			CHECK_OK(rail_signal(domain.rma, 0, rail_in_world(0), rail_strong(0, 1)));
		CHECK_ERROR(rail_signal_wait(domain.rma, 0, 0, 1, 64), RAIL_ERR_TIMEOUT,
			    "barrier 0");
	}
	CHECK_ERROR(rail_rma_disarm(domain.rma), RAIL_ERR_TIMEOUT, "barrier 0", "rank 2");
	CHECK_EQUAL(text_ranks(rail_last_error()) & ~BIT(0), BIT(2));
	domain_close_together(self, &domain);
}

/* Creating a domain has to fit in the communicator's timeout too, so a slow try is made again. */
static struct domain open_impatient(struct rank *self)
{
	for (uint64_t timeout_ms = TIMEOUT_MS;; timeout_ms *= 2) {
		struct domain domain = { .client = self->client };
		bool is_open = true;
		void *memory;

		rank_share_id(self, 0);
		self->comm = NULL;
		self->job->notes[self->rank] =
			rank_join_as(self, self->rank, self->size, timeout_ms, &self->comm) == 0 &&
			rail_rma_create(self->comm, SHAPE, &domain.rma) == 0;
		rank_sync(self);
		for (int rank = 0; rank < self->size; rank++)
			is_open = is_open && self->job->notes[rank];
		if (is_open) {
			CHECK_OK(rail_mem_alloc(self->client, 8, RAIL_MEM_HOST, &memory));
			domain.memory = memory;
			return domain;
		}
		if (domain.rma)
			CHECK_OK(rail_rma_destroy(domain.rma));
		if (self->comm)
			CHECK_OK(rail_comm_destroy(self->comm));
	}
}

static void a_host_wait_names_the_absent_rank(struct rank *self)
{
	struct domain domain = open_impatient(self);

	if (self->rank == 0)
		CHECK_ERROR(rail_value_wait(domain.rma, domain.memory, 1, 64, 1), RAIL_ERR_TIMEOUT,
			    "rank 1", COMM_NAME);
	rank_sync(self);
	AWAIT(rail_rma_check(domain.rma) == RAIL_ERR_TIMEOUT);
	domain_close_together(self, &domain);
}

static void a_stopped_daemon_ends_a_flush(struct rank *self)
{
	struct domain domain = open_impatient(self);

	process_freeze(node_process(0));
	CHECK_OK(rail_signal(domain.rma, 0, rail_in_world(0), rail_weak(0, 1)));
	CHECK_ERROR(rail_flush(domain.rma, 0), RAIL_ERR_DAEMON_LOST, "flush", "daemon");
	process_thaw(node_process(0));
	domain_close(&domain);
}

static void flood(const struct domain *domain, rail_peer peer)
{
	for (int i = 0; i < 8; i++)
		CHECK_OK(rail_put(domain->rma, 0, peer, place_at(domain, 0), place_at(domain, 0),
				  BYTES, rail_quiet()));
}

static void a_dead_rank_is_named(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);

	flood(&domain, next_rank(self));
	rank_sync(self);
	if (self->rank == 1)
		stage_await(self->job, NEVER_REACHED, 1);
	if (self->rank == 2)
		job_kill(self->job, 1);
	CHECK_ERROR(await_signal(self, &domain), RAIL_ERR_RANK_DEAD, "rank 1");
	CHECK_ERROR(rail_signal(domain.rma, 0, next_rank(self), rail_weak(0, 1)),
		    RAIL_ERR_RANK_DEAD, "rank 1");
	domain_close_together(self, &domain);
	AWAIT(status_number(self->node, SLOTS_USED) == 0);
}

static int interrupt_at_second_call(void *calls)
{
	return ++*(int *)calls == 2;
}

static void an_interrupt_aborts_every_wait(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);
	int calls = 0;

	flood(&domain, next_rank(self));
	rank_sync(self);
	if (self->rank == 1)
		rail_rma_on_wait(interrupt_at_second_call, &calls);
	CHECK_ERROR(await_signal(self, &domain), RAIL_ERR_ABORTED, "rank 1");
	rail_rma_on_wait(NULL, NULL);
	CHECK_EQUAL(calls, self->rank == 1 ? 2 : 0);
	domain_close_together(self, &domain);
}

static void an_interrupt_ends_a_creation(struct rank *self)
{
	rail_rma *rma = NULL;
	int calls = 0;

	rank_sync(self);
	if (self->rank == 0) {
		rail_rma_on_wait(interrupt_at_second_call, &calls);
		CHECK_ERROR(rail_rma_create(self->comm, SHAPE, &rma), RAIL_ERR_ABORTED, "rank 0");
	}
	rank_sync(self);
}

static void an_abort_ends_every_wait(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);

	rank_sync(self);
	if (self->rank == 1)
		CHECK_OK(rail_comm_abort(self->comm));
	CHECK_ERROR(await_signal(self, &domain), RAIL_ERR_ABORTED, "rank 1");
	domain_close_together(self, &domain);
}

static void a_killed_daemon_ends_every_wait(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);
	rail_dev dev = domain_arm(&domain);

	flood(&domain, next_rank(self));
	rank_sync(self);
	if (self->rank == 1)
		process_kill(node_process(0));
	if (self->rank == 0)
		CHECK_EQUAL(rail_dev_signal_wait(&dev, 0, 0, 1, 64), RAIL_ERR_DAEMON_LOST);
	CHECK_ERROR(rail_signal_wait(domain.rma, 0, 0, 1, 64), RAIL_ERR_DAEMON_LOST, "daemon");
	CHECK_ERROR(rail_rma_disarm(domain.rma), RAIL_ERR_DAEMON_LOST, "daemon");
	domain_close_together(self, &domain);
}

/* What a rank has flushed arrives, though it leaves at once. */
static void a_last_put_outlives_its_sender(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);
	rail_place start = place_at(&domain, 0);

	if (self->rank == 0) {
		pattern_fill(domain.memory, BYTES, 1);
		CHECK_OK(rail_put(domain.rma, 0, next_rank(self), start, start, BYTES,
				  rail_quiet()));
		CHECK_OK(rail_signal(domain.rma, 0, next_rank(self), rail_strong(0, 1)));
	} else {
		CHECK_OK(rail_signal_wait(domain.rma, 0, 0, 1, 64));
		pattern_check(domain.memory, BYTES, 1);
	}
	domain_close(&domain);
}

enum leaving {
	EXITS,
	DETACHES,
	DESTROYS_THE_COMMUNICATOR,
};

static void leave_the_domain_open(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, BYTES);

	domain_arm(&domain);
	flood(&domain, next_rank(self));
	rank_sync(self);
	if (self->argument == EXITS)
		_exit(0);
	if (self->argument == DESTROYS_THE_COMMUNICATOR) {
		CHECK_OK(rail_comm_destroy(self->comm));
		CHECK(rail_rma_check(domain.rma) < 0);
		domain_close(&domain);
	}
	if (self->argument == DETACHES) {
		CHECK_OK(rail_detach(self->client));
		CHECK_OK(rail_rma_destroy(domain.rma));
		self->client = NULL;
	}
	self->comm = NULL;
}

static void slots_come_back(const struct scenario *scenario)
{
	job_wait(job_start(scenario));
	for (int node = 0; node < 2; node++) {
		AWAIT(status_number(node, SLOTS_USED) == 0);
		AWAIT(process_memfd_bytes(node_process(node)->pid) == 0);
	}
}

static void a_child_inherits_no_domain(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);
	pid_t child = fork();
	uint64_t value;
	int status;

	if (child == 0) {
		process_die_with_parent();
		CHECK_ERROR(rail_signal(domain.rma, 0, next_rank(self), rail_weak(0, 1)),
			    RAIL_ERR_FORKED, "parent");
		CHECK_ERROR(rail_signal_read(domain.rma, 0, 0, &value), RAIL_ERR_FORKED, "parent");
		CHECK_ERROR(rail_flush(domain.rma, 0), RAIL_ERR_FORKED, "parent");
		CHECK_ERROR(rail_rma_disarm(domain.rma), RAIL_ERR_FORKED, "parent");
		CHECK_ERROR(rail_rma_destroy(domain.rma), RAIL_ERR_FORKED, "parent");
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	CHECK_OK(rail_team_barrier(domain.rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
	CHECK_EQUAL(signal_of(&domain, 0, 0), 0);
	domain_close(&domain);
}

#define LEFT_OPEN(how)                                                                   \
	DRIVEN(slots_come_back, "001", .main = leave_the_domain_open, .argument = (how), \
	       .variant = #how)

static const struct scenario scenarios[] = {
	SCENARIO(a_barrier_names_the_absent_rank, "0000", WITH(RAIL_BARRIER_RELEASE)),
	SCENARIO(a_barrier_names_the_absent_rank, "0112", WITH(RAIL_BARRIER_RELEASE)),
	SCENARIO(a_barrier_names_the_absent_rank, "0112", WITH(RAIL_BARRIER_COUNTING)),
	SCENARIO(a_host_wait_names_the_absent_rank, "01", .unjoined = true),
	SCENARIO(a_stopped_daemon_ends_a_flush, "0", .unjoined = true),
	HERE_AND_ACROSS(a_dead_rank_is_named),
	SCENARIO(an_interrupt_aborts_every_wait, "001"),
	SCENARIO(an_interrupt_ends_a_creation, "01"),
	SCENARIO(an_abort_ends_every_wait, "001"),
	SCENARIO(a_killed_daemon_ends_every_wait, "001"),
	PAIR_HERE_AND_ACROSS(a_last_put_outlives_its_sender),
	LEFT_OPEN(EXITS),
	LEFT_OPEN(DETACHES),
	LEFT_OPEN(DESTROYS_THE_COMMUNICATOR),
	SCENARIO(a_child_inherits_no_domain, "01"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
