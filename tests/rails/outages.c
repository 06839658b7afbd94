/* Networks that go silent for less than link.timeout: the job must resume, with exact results. */
#include <string.h>
#include <unistd.h>

#include "tests/rails/cables.h"
#include "tests/system/harness/trial.h"

#define FLOOD_MESSAGES 8
#define REPEATS 32
#define MOST_TRIES 30

enum stage {
	STAGE_ROUND, /* reached as sums end */
	STAGE_FROZEN,
	STAGE_STOP,
};

static void sum_until_stopped(struct rank *self)
{
	static char first[MIB];
	int stop = 0;

	for (uint64_t seed = 0; !stop; seed++) {
		struct trial sum = { ALLREDUCE, RAIL_U32, .count = MIB / 4, .memory = SHARED,
				     .seed = seed };

		trial_prepare(&sum, self);
		/* Repeated, so that most of the time data is on its way. */
		for (int again = 0; again < REPEATS; again++) {
			memset(sum.recv, 0, MIB);
			CHECK_OK(trial_post(&sum, NULL));
			if (!again)
				memcpy(first, sum.recv, MIB);
			CHECK(!memcmp(first, sum.recv, MIB));
		}
		trial_check(&sum);
		trial_free(&sum);
		if (self->rank == 0)
			stage_reach(self->job, STAGE_ROUND);
		stop = self->job->stages[STAGE_STOP] > 0;
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_I32, RAIL_MAX, NULL,
					NULL));
	}
}

static void idle_until_stopped(struct rank *self)
{
	check_comm_works(self, self->comm);
	stage_reach(self->job, STAGE_ROUND);
	stage_await(self->job, STAGE_STOP, 1);
	check_comm_works(self, self->comm);
}

static void await_progress(struct job *job)
{
	stage_await(job, STAGE_ROUND, (int)job->stages[STAGE_ROUND] + 2);
}

static void stop(struct job *job)
{
	await_progress(job);
	stage_reach(job, STAGE_STOP);
	job_wait(job);
}

static struct job *start(const struct scenario *scenario)
{
	struct job *job;

	cables_lay();
	/* Small enough for a frozen daemon's window to fill. */
	cables_set_receive_buffers("4096 32768 32768");
	cables_start_nodes(&scenario->node);
	job = job_start(scenario);
	stage_await(job, STAGE_ROUND, 2);
	return job;
}

static int64_t link_epoch(void)
{
	return status_number(0, "links.0.epoch");
}

/* TCP's own retries come after 6.3 s, which is too early, and after 12.7 s, which is too late. */
static void outage_outlasts_tcp_retries(const struct scenario *scenario)
{
	struct job *job = start(scenario);

	cable_black_hole(0, true);
	sleep_ms(8000);
	cable_black_hole(0, false);
	await_progress(job);
	CHECK(link_epoch() > 1);
	stop(job);
}

/* Node 1's kernel takes an idle job's heartbeat, so node 0 has nothing to retransmit. */
static void only_the_answers_are_lost(const struct scenario *scenario)
{
	struct job *job = start(scenario);

	process_freeze(node_process(1));
	sleep_ms(1200);
	cable_black_hole(0, true);
	process_thaw(node_process(1));
	sleep_ms(3000);
	cable_black_hole(0, false);
	sleep_ms(5000);
	stage_reach(job, STAGE_STOP);
}

static void control_leaves_a_dead_rail(const struct scenario *scenario)
{
	struct job *job = start(scenario);

	for (int tries = 0; status_number(0, COMM_FIELD("rail")) != 1; tries++) {
		CHECK(tries < MOST_TRIES);
		stop(job);
		node_await_empty(0);
		job = job_start(scenario);
		await_progress(job);
	}
	cable_black_hole(0, true);
	sleep_ms(5500);
	stop(job);
}

/* Eager sends need no grant, so they fill the window of a daemon that is already frozen. */
static void flood_the_frozen_node(struct rank *self)
{
	static uint32_t words[8 * KIB];

	check_comm_works(self, self->comm);
	stage_reach(self->job, STAGE_ROUND);
	stage_await(self->job, STAGE_FROZEN, 1);
	for (uint32_t message = 0; message < FLOOD_MESSAGES; message++) {
		if (self->rank == 0) {
			for (uint32_t i = 0; i < ARRAY_SIZE(words); i++)
				words[i] = i * FLOOD_MESSAGES + message;
			CHECK_OK(rail_send(self->comm, words, ARRAY_SIZE(words), RAIL_U32, 1, 0,
					   NULL, NULL));
			continue;
		}
		CHECK_OK(rail_recv(self->comm, words, ARRAY_SIZE(words), RAIL_U32, 0, 0, NULL,
				   NULL));
		for (uint32_t i = 0; i < ARRAY_SIZE(words); i++)
			CHECK_EQUAL(words[i], i * FLOOD_MESSAGES + message);
	}
	check_comm_works(self, self->comm);
}

/* The full window breaks the connection well before link.timeout would give the peer up. */
static void frozen_daemon_is_not_lost(const struct scenario *scenario)
{
	struct job *job = start(scenario);

	process_freeze(node_process(1));
	stage_reach(job, STAGE_FROZEN);
	while (status_number(0, "links.0.up"))
		sleep_ms(50);
	process_thaw(node_process(1));
	job_wait(job);
	CHECK(link_epoch() > 1);
}

#define OUTAGE(function, timeout, ...)                                                             \
	DRIVEN(function, "01", .main = sum_until_stopped, .node.setting = "link.timeout=" timeout, \
	       .node.listen = { __VA_ARGS__ }, .limit_s = 90)

static const struct scenario scenarios[] = {
	OUTAGE(outage_outlasts_tcp_retries, "11s", "wire0"),
	DRIVEN(only_the_answers_are_lost, "01", .main = idle_until_stopped,
	       .node.setting = "link.timeout=8s", .node.listen = { "wire0" }),
	OUTAGE(control_leaves_a_dead_rail, "4s", "wire0", "wire1"),
	DRIVEN(frozen_daemon_is_not_lost, "01", .main = flood_the_frozen_node,
	       .node.setting = "link.timeout=8s", .node.listen = { "wire0" }),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
