/* What a slow wait makes of ranks that leave, of its own suspension, and of progress. */
#include <railyard/device.h>
#include <signal.h>
#include <unistd.h>

#include "tests/rma/support.h"

#define SHAPE OPTIONS(.signals = 1)

enum waiter {
	HOST,
	KERNEL,
};

static int await_from(const struct rank *self, const struct domain *domain, uint64_t least,
		      uint32_t from)
{
	rail_dev dev;
	int r;

	if (self->argument == HOST)
		return rail_signal_wait_from(domain->rma, 0, 0, least, 64, from);
	dev = domain_arm(domain);
	r = rail_dev_signal_wait_from(&dev, 0, 0, least, 64, from);
	CHECK_EQUAL(rail_rma_disarm(domain->rma), r);
	return r;
}

static void signal_and_leave(struct rank *self, const struct domain *domain)
{
	CHECK_OK(rail_signal(domain->rma, 0, rail_in_world(0), rail_weak(0, 1)));
	domain_close(domain);
	CHECK_OK(rail_comm_destroy(self->comm));
	self->comm = NULL;
}

static void a_wait_ends_when_its_rank_leaves(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);

	if (self->rank == 2) {
		signal_and_leave(self, &domain);
		rank_sync(self);
		return;
	}
	if (self->rank == 0) {
		CHECK_OK(await_from(self, &domain, 1, 2));
		CHECK_ERROR(await_from(self, &domain, 2, 2), RAIL_ERR_RANK_DEAD, "signal 0",
			    "rank 2 has left");
	}
	domain_close_together(self, &domain);
}

/* Rank 1 stays until the wait is slow, which is when departures count. */
static void a_wait_ends_when_all_others_leave(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);

	if (self->rank == 1)
		sleep_ms(RAIL_STALL_NS / NS_PER_MS * 3 / 2);
	if (self->rank) {
		signal_and_leave(self, &domain);
		return;
	}
	CHECK_OK(await_from(self, &domain, 2, RAIL_ANYONE));
	CHECK_ERROR(await_from(self, &domain, 3, RAIL_ANYONE), RAIL_ERR_RANK_DEAD, "signal 0",
		    "every other rank has left");
	domain_close(&domain);
}

static void progress_ends_a_stall(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);
	const uint64_t goal = BIT(40);

	if (self->rank == 0) {
		CHECK_OK(await_from(self, &domain, goal, 1));
	} else {
		AWAIT(status_number(0, COMM_FIELD("stalled")));
		AWAIT(rail_signal(domain.rma, 0, rail_in_world(0), rail_weak(0, 1)) == 0 &&
		      !status_number(0, COMM_FIELD("stalled")));
		CHECK_OK(rail_signal(domain.rma, 0, rail_in_world(0), rail_weak(0, goal)));
	}
	domain_close_together(self, &domain);
}

#define SUSPENSION_NS (RAIL_SUSPENDED_NS + 200 * NS_PER_MS)
#define ALARM_US 10000

static uint64_t alarms;

/* The first holds the waiting thread up, as a stop does. */
static void on_alarm(UNUSED int number)
{
	if (alarms++)
		return;
	nanosleep(&(struct timespec){ .tv_nsec = SUSPENSION_NS }, NULL);
	ualarm(ALARM_US, 0);
}

static void a_suspension_is_no_timeout(struct rank *self)
{
	struct domain domain = domain_open(self, SHAPE, 8);
	rail_dev dev = domain_arm(&domain);

	dev.timeout_ns = SUSPENSION_NS;
	CHECK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL) == 0);
	ualarm(ALARM_US, 0);
	CHECK_EQUAL(rail_dev_value_wait(&dev, &alarms, 2, 64, 0), 0);
	domain_close(&domain);
}

static const struct scenario scenarios[] = {
	SCENARIO(a_wait_ends_when_its_rank_leaves, "000", WITH(HOST)),
	SCENARIO(a_wait_ends_when_its_rank_leaves, "001", WITH(KERNEL)),
	SCENARIO(a_wait_ends_when_all_others_leave, "001", WITH(HOST)),
	SCENARIO(a_wait_ends_when_all_others_leave, "010", WITH(KERNEL)),
	SCENARIO(progress_ends_a_stall, "00", WITH(HOST)),
	SCENARIO(progress_ends_a_stall, "00", WITH(KERNEL)),
	SCENARIO(a_suspension_is_no_timeout, "0"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
