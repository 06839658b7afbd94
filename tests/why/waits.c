/* Jobs that wait, on real daemons: those that are stuck, those that are slow, and those that are
 * well. */
#include <railyard/rma.h>
#include <stdlib.h>

#include "tests/why/ranks.h"

#define LONG_TRANSFER_BYTES (256 * MIB)

static void last_rank_skips_the_third_sum(struct rank *self)
{
	CHECK_OK(sum(self->comm));
	CHECK_OK(sum(self->comm));
	stage_reach(self->job, READY);
	if (self->rank == self->size - 1)
		stage_await(self->job, GO, 1);
	CHECK_OK(sum(self->comm));
	linger(self);
}

static void absent(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);
	int last = job->size - 1;
	struct reply reply;

	expect(job, STUCK, "absent",
	       WORDS("all-reduce 3 on communicator " COMM_NAME " has waited ",
		     text_of(" for %s, which last posted 2", named(job, last, last))));
	reply = ask(0, WORDS(NULL));
	CHECK_WORDS(reply.text, JOB ": stuck", named(job, last, last));
	expect_on(0, "--after=3600", HEALTHY, "waiting", WORDS(named(job, last, last), "3600 s"));
	AWAIT(*status_text(0, COMM_FIELD("stall")));
	CHECK_WORDS(status_text(0, COMM_FIELD("stall")), named(job, last, last), "last posted 2");

	process_freeze(&job->ranks[last]);
	expect(job, STUCK, "absent", WORDS("last posted 2 and is stopped"));
	process_thaw(&job->ranks[last]);
	stage_reach(job, GO);
	expect(job, HEALTHY, "running", WORDS(text_of("%d processes", job->size)));
	stage_reach(job, OVER);
	job_wait(job);
	expect(job, HEALTHY, "finished", WORDS("no failure"));
	CHECK_WORDS(ask(0, WORDS(NULL)).text, "no job");
}

/* Rank 0 waits for a signal that rank 1 sends after a barrier, which rank 2 is late for. */
static void signal_after_a_barrier(struct rank *self)
{
	const rail_rma_options options = {
		.size = sizeof(options), .contexts = 2, .signals = 3, .barriers = 1
	};
	rail_rma *rma;

	CHECK_OK(rail_rma_create(self->comm, &options, &rma));
	if (self->rank == 2)
		CHECK_OK(rail_signal(rma, 0, rail_in_world(0), rail_weak(1, 1)));
	if (self->rank == 0)
		CHECK_OK(rail_signal_wait(rma, 0, 1, 1, 64));
	stage_reach(self->job, READY);
	if (self->rank == 2)
		stage_await(self->job, GO, 1);
	if (self->rank == 0)
		CHECK_OK(rail_signal_wait(rma, 0, 2, 1, 64));
	else
		CHECK_OK(rail_team_barrier(rma, 0, 0, RAIL_TEAM_NODE, RAIL_BARRIER_COUNTING));
	if (self->rank == 1)
		CHECK_OK(rail_signal(rma, 0, rail_in_world(0), rail_weak(2, 1)));
	linger(self);
	CHECK_OK(rail_rma_destroy(rma));
}

static void one_sided_wait_shows_everywhere(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, STUCK, "absent",
	       WORDS("a one-sided call by rank 1", "barrier 0",
		     text_of("%s, which has nothing under way", named(job, 2, 2))));
	AWAIT(*status_text(0, COMM_FIELD("stall")));
	CHECK_WORDS(status_text(0, COMM_FIELD("stall")), "rank 0 has waited", "signal 2");
	CHECK_EQUAL(status_number(0, COMM_FIELD("domains.0.awaited")), 1);
	CHECK_EQUAL(status_number(0, "budgets.signals.used"), 8);
	CHECK_EQUAL(status_number(1, "jobs.0.one_sided_taken"), 2);
	CHECK_WORDS(inspect(0, "status").text, "STALLED", "of rank 0: contexts 2, slots 8",
		    "for rank 1");
	CHECK_WORDS(inspect(0, "top").text, "STALL");
	AWAIT(strstr(inspect(0, "metrics").text, "railyard_domain_wait_seconds{tenant="));
	stage_reach(job, GO);
	expect(job, HEALTHY, "running", WORDS("nothing is stalled"));
	stage_reach(job, OVER);
}

/* The last rank's node has met the others, in an earlier communicator. */
static void last_rank_skips_the_join(struct rank *self)
{
	rail_comm *comm;

	rank_share_id(self, 0);
	stage_reach(self->job, READY);
	if (self->rank == self->size - 1)
		stage_await(self->job, GO, 1);
	CHECK_OK(rank_join_as(self, self->rank, self->size, 0, &comm));
	CHECK_OK(rail_comm_destroy(comm));
}

static void absent_at_the_join(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);
	const char *const *words =
		WORDS("the join of communicator " COMM_NAME, "rank 2, which has not joined");

	expect_on(0, NULL, STUCK, "absent", words);
	expect_on(1, NULL, STUCK, "absent", words);
	if (scenario->unjoined)
		expect_on(2, NULL, CANNOT_TELL, "unknown", WORDS("joined no communicator"));
	else
		expect(job, STUCK, "absent",
		       WORDS(text_of("pid %d on node node-2", job->ranks[2].pid)));
	stage_reach(job, GO);
}

/* Nodes in a row, each of which knows only its neighbours. */
static void wait_for_the_next(struct rank *self)
{
	rail_comm *comms[] = { join_some(self, "tp", "01"), join_some(self, "dp", "12"),
			       join_some(self, "pp", "23"), NULL };

	stage_reach(self->job, READY);
	if (comms[self->rank])
		sum(comms[self->rank]);
	linger(self);
}

static void chain_leads_to_the_root_cause(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, STUCK, "absent",
	       WORDS("all-reduce 1 on communicator pp",
		     text_of("%s, which has posted nothing", named(job, 3, 1))));
	kill_all(job);
}

static void sum_in_opposite_orders(struct rank *self)
{
	rail_comm *tp = join_some(self, "tp", "01"), *dp = join_some(self, "dp", "01");

	stage_reach(self->job, READY);
	sum(self->rank ? dp : tp);
	linger(self);
}

static void cycle_of_collectives(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, STUCK, "cycle",
	       WORDS("2 ranks", "all-reduce 1 on communicator tp",
		     "all-reduce 1 on communicator dp", named(job, 0, 0), named(job, 1, 1)));
	kill_all(job);
}

/* By turns in each way that a thread can wait. */
static void receive_from_the_next(struct rank *self)
{
	int from = (self->rank + 1) % self->size;
	rail_request *request;

	stage_reach(self->job, READY);
	if (self->rank == 0) {
		receive(self->comm, from, 7);
	} else {
		CHECK_OK(rail_recv(self->comm, NULL, 0, RAIL_U8, from, 7, NULL, &request));
		while (rail_wait_for(request, self->rank == 1 ? RAIL_NO_TIMEOUT : 20 * NS_PER_MS) ==
		       0)
			;
	}
	linger(self);
}

static void cycle_of_receives(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, STUCK, "cycle",
	       WORDS(text_of("%d ranks", job->size), "a receive by rank 0 with tag 7",
		     named(job, 0, 0), named(job, job->size - 1, job->size - 1)));
	kill_all(job);
}

static void post_and_compute(struct rank *self)
{
	rail_request *requests[2] = { NULL };
	int other = 1 - self->rank;

	CHECK_OK(rail_recv(self->comm, NULL, 0, RAIL_U8, other, 0, NULL, &requests[0]));
	stage_reach(self->job, READY);
	linger(self);
	CHECK_OK(rail_send(self->comm, NULL, 0, RAIL_U8, other, 0, NULL, &requests[1]));
	CHECK_OK(rail_wait(requests[0]));
	CHECK_OK(rail_wait(requests[1]));
}

static void receives_that_nobody_waits_for_are_healthy(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	/* By then they have been pending for well over the threshold. */
	AWAIT_WITHIN(VERDICT_MS, *status_text(0, COMM_FIELD("stall")));
	CHECK_EQUAL(status_number(0, "jobs.0.stalled"), 0);
	for (int node = 0; node < 2; node++) {
		struct reply reply = ask(node, WORDS(JOB));

		CHECK_WORDS(reply.text, JOB ": healthy", "nothing is stalled");
		CHECK_EQUAL(reply.status, HEALTHY);
	}
	stage_reach(job, OVER);
}

static void relay_a_long_transfer(struct rank *self)
{
	void *data;

	CHECK_OK(rail_mem_alloc(self->client, LONG_TRANSFER_BYTES, RAIL_MEM_HOST, &data));
	stage_reach(self->job, READY);
	if (self->rank == 0)
		rail_send(self->comm, data, LONG_TRANSFER_BYTES, RAIL_U8, 1, 0, NULL, NULL);
	else
		rail_recv(self->comm, data, LONG_TRANSFER_BYTES, RAIL_U8, self->rank - 1, 0, NULL,
			  NULL);
	linger(self);
}

static void wait_behind_a_moving_transfer_is_healthy(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	AWAIT_WITHIN(VERDICT_MS, *status_text(2, COMM_FIELD("stall")));
	for (int node = 0; node < 3; node++)
		expect_on(node, "--after=0.5", HEALTHY, "moving",
			  WORDS("a receive by rank 2", "under way"));
	kill_all(job);
}

static void rate_cap_is_slow_and_not_stuck(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, DEGRADED, "rate_capped", WORDS("rate cap"));
	kill_all(job);
}

/* The last process dawdles before each sum on `tp`, which makes its partner late for `dp` too. */
static void dawdle(struct rank *self)
{
	rail_comm *tp = join_some(self, "tp", "12"), *dp = join_some(self, "dp", "01");
	int r = 0;

	stage_reach(self->job, READY);
	while (r == 0) {
		if (self->rank == 2)
			sleep_ms(30);
		r = tp ? sum(tp) : 0;
		r = dp && r == 0 ? sum(dp) : r;
	}
	linger(self);
}

static void straggler(const struct scenario *scenario)
{
	struct job *job = start_until_ready(scenario);

	expect(job, DEGRADED, "straggler",
	       WORDS(text_of("%s of communicator tp is a straggler", named(job, 2, 1))));
	expect_on(0, "--margin=3600", HEALTHY, "running", WORDS(NULL));
	kill_all(job);
}

static const struct scenario scenarios[] = {
	DRIVEN(absent, "00", .main = last_rank_skips_the_third_sum, NAMED),
	DRIVEN(absent, "0102", .main = last_rank_skips_the_third_sum, NAMED),
	DRIVEN(one_sided_wait_shows_everywhere, "011", .main = signal_after_a_barrier, NAMED),
	DRIVEN(absent_at_the_join, "012", .main = last_rank_skips_the_join, NAMED, .unjoined = true,
	       .variant = "first"),
	DRIVEN(absent_at_the_join, "012", .main = last_rank_skips_the_join, NAMED,
	       .variant = "second"),
	DRIVEN(chain_leads_to_the_root_cause, "0123", .main = wait_for_the_next, NAMED,
	       .unjoined = true),
	DRIVEN(cycle_of_collectives, "01", .main = sum_in_opposite_orders, NAMED),
	DRIVEN(cycle_of_receives, "00", .main = receive_from_the_next, NAMED),
	DRIVEN(cycle_of_receives, "012", .main = receive_from_the_next, NAMED),
	DRIVEN(receives_that_nobody_waits_for_are_healthy, "01", .main = post_and_compute, NAMED),
	DRIVEN(wait_behind_a_moving_transfer_is_healthy, "012", .main = relay_a_long_transfer,
	       NAMED, .node.setting = "tenant.default.rate=80mbit"),
	DRIVEN(rate_cap_is_slow_and_not_stuck, "01", .main = relay_a_long_transfer, NAMED,
	       .node.setting = "tenant.default.rate=1mbit"),
	DRIVEN(straggler, "000", .main = dawdle, NAMED, .unjoined = true),
	DRIVEN(straggler, "012", .main = dawdle, NAMED, .unjoined = true),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
