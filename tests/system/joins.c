/* Joins and splits in two parts: polled, many at once, and given up. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/system/harness/trial.h"

#define LOCAL_RANKS 3

static const rail_comm_options named = { .size = sizeof(named), .name = COMM_NAME };

static void poll_all(rail_join **joins, rail_comm **comms, int count)
{
	for (int pending = count, i = 0; pending; i = (i + 1) % count) {
		int r = joins[i] ? rail_join_wait_for(joins[i], 0, &comms[i]) : 0;

		CHECK_OK(MIN(r, 0));
		joins[i] = r ? NULL : joins[i];
		pending -= r;
	}
}

static void one_thread_joins_and_splits_as_several_ranks(struct rank *self)
{
	rail_comm *comms[LOCAL_RANKS], *children[LOCAL_RANKS];
	int sums[LOCAL_RANKS], size = LOCAL_RANKS * self->size;
	rail_join *joins[LOCAL_RANKS];

	rank_share_id(self, 0);
	for (int i = 0; i < LOCAL_RANKS; i++)
		CHECK_OK(rail_comm_join_begin(self->client, &self->job->id,
					      self->rank * LOCAL_RANKS + i, size, NULL, &joins[i]));
	poll_all(joins, comms, LOCAL_RANKS);
	for (int i = 0; i < LOCAL_RANKS; i++)
		CHECK_OK(rail_comm_split_begin(comms[i], i - 1, -self->rank, NULL, &joins[i]));
	poll_all(joins, children, LOCAL_RANKS);
	CHECK(!children[0]);
	CHECK_OK(rail_group_begin());
	for (int i = 1; i < LOCAL_RANKS; i++) {
		CHECK_EQUAL(rail_comm_rank(children[i]), self->size - 1 - self->rank);
		sums[i] = rail_comm_rank(comms[i]);
		CHECK_OK(rail_allreduce(children[i], &sums[i], &sums[i], 1, RAIL_I32, RAIL_SUM,
					NULL, NULL));
	}
	CHECK_OK(rail_group_end(NULL));
	for (int i = 1; i < LOCAL_RANKS; i++)
		CHECK_EQUAL(sums[i], LOCAL_RANKS + 2 * i);
}

static void cancelling_tells_the_waiting_and_the_late(struct rank *self)
{
	rail_comm *comm = NULL;
	rail_join *join;

	rank_share_id(self, 0);
	if (self->rank == 1) {
		CHECK_OK(rail_comm_join_begin(self->client, &self->job->id, 1, 3, &named, &join));
		AWAIT(status_number(0, "joins." COMM_NAME ".joined") == 2);
		CHECK_EQUAL(rail_join_wait_for(join, NS_PER_MS, &comm), 0);
		CHECK_OK(rail_join_cancel(join));
	} else {
		if (self->rank == 2)
			stage_await(self->job, 0, 1);
		CHECK_ERROR(rank_join_as(self, self->rank, 3, 0, &comm), RAIL_ERR_ABORTED,
			    "rank 1 gave up");
		stage_reach(self->job, 0);
	}
	check_comm_works(self, rank_join(self));
}

static void cancelling_too_late_aborts_the_communicator(struct rank *self)
{
	rail_comm *comm;
	rail_join *join;

	rank_share_id(self, 0);
	if (self->rank == 0) {
		CHECK_OK(rail_comm_join_begin(self->client, &self->job->id, 0, 2, NULL, &join));
		stage_await(self->job, 0, 1);
		CHECK_OK(rail_join_cancel(join));
	} else {
		CHECK_OK(rank_join_as(self, 1, 2, 0, &comm));
		stage_reach(self->job, 0);
		CHECK_ERROR(rail_barrier(comm, NULL, NULL), RAIL_ERR_ABORTED, "rank 0");
		CHECK_OK(rail_comm_destroy(comm));
	}
	AWAIT(status_number(self->node, "budgets.communicators.used") == 0);
}

/* Whichever step of the join the withdrawal meets, the other rank hears and nothing is kept. */
static void cancelling_races_with_the_verdict(struct rank *self)
{
	for (uint64_t delay_us = 0; delay_us < 1000; delay_us += 10) {
		rail_comm *comm = NULL;
		rail_join *join;
		int r;

		rank_share_id(self, 0);
		CHECK_OK(rail_comm_join_begin(self->client, &self->job->id, self->rank, 2, NULL,
					      &join));
		r = rail_join_wait_for(join, self->rank ? RAIL_NO_TIMEOUT : delay_us * NS_PER_US,
				       &comm);
		if (!r)
			CHECK_OK(rail_join_cancel(join));
		if (self->rank && comm)
			r = rail_barrier(comm, NULL, NULL);
		CHECK(!self->rank || r == RAIL_ERR_ABORTED || r == RAIL_ERR_RANK_DEAD);
		if (comm)
			CHECK_OK(rail_comm_destroy(comm));
	}
	AWAIT(status_number(self->node, "budgets.communicators.used") == 0);
}

static void cancelling_a_split_aborts_its_parent(struct rank *self)
{
	rail_join *join;

	if (self->rank == 0) {
		CHECK_OK(rail_comm_split_begin(self->comm, 0, 0, NULL, &join));
		CHECK_OK(rail_join_cancel(join));
	}
	AWAIT(rail_comm_check(self->comm) == RAIL_ERR_ABORTED);
}

static void a_death_in_mid_split_fails_it(struct rank *self)
{
	rail_comm *child;
	rail_join *join;

	if (self->rank == 1) {
		CHECK_OK(rail_comm_split_begin(self->comm, 0, 0, NULL, &join));
		AWAIT(status_number(0, "joins.0.joined") == 1);
		_exit(EXIT_SUCCESS);
	}
	CHECK_ERROR(rail_comm_split(self->comm, 0, 0, NULL, &child), RAIL_ERR_RANK_DEAD, "rank 1");
}

static void poll_until_joined(rail_join *join, int joined)
{
	rail_comm *none;

	AWAIT(rail_join_wait_for(join, 0, &none) == 0 &&
	      status_number(0, "joins.0.joined") == joined);
}

enum reaction {
	WAITS,
	CANCELS,
	EXITS,
};

/* Rank 2 gives its color and never applies. Rank 1 hears only of what rank 0 then does. */
static void a_split_that_is_given_up_names_the_dead(struct rank *self)
{
	rail_comm *child;
	rail_join *join;

	CHECK_OK(rail_comm_split_begin(self->comm, 0, 0, NULL, &join));
	if (self->rank == 2) {
		stage_await(self->job, 0, 2);
		_exit(EXIT_SUCCESS);
	}
	poll_until_joined(join, 2);
	stage_reach(self->job, 0);
	AWAIT(rail_comm_check(self->comm) < 0);
	if (self->rank == 1)
		AWAIT(status_number(0, "joins.#") == 0);
	if (self->rank == 0 && self->argument == EXITS)
		_exit(EXIT_SUCCESS);
	if (self->rank == 0 && self->argument == CANCELS)
		CHECK_OK(rail_join_cancel(join));
	else
		CHECK_ERROR(rail_join_wait_for(join, RAIL_NO_TIMEOUT, &child), RAIL_ERR_RANK_DEAD,
			    "rank 2");
}

/* The keys turn the order round, so rank 2 would be the child's rank 0. */
static void a_split_names_ranks_as_the_parent_does(struct rank *self)
{
	rail_comm *child;
	rail_join *join;

	CHECK_OK(rail_comm_split_begin(self->comm, 0, -self->rank, NULL, &join));
	if (self->rank == 2) {
		poll_until_joined(join, 1);
		CHECK_OK(rail_join_cancel(join));
	}
	rank_sync(self);
	if (self->rank != 2)
		CHECK_ERROR(rail_join_wait_for(join, RAIL_NO_TIMEOUT, &child), RAIL_ERR_ABORTED,
			    "rank 2 gave up");
	rank_sync(self);
}

/* Rank 1 applies late, and has no parent left to tell it that rank 2's node is lost. */
static void a_late_rank_is_told_why_a_split_was_given_up(struct rank *self)
{
	rail_comm *child;
	rail_join *join;

	CHECK_OK(rail_comm_split_begin(self->comm, 0, 0, NULL, &join));
	CHECK_EQUAL(rail_comm_drain(self->comm, RAIL_NO_TIMEOUT), 1);
	rank_sync(self);
	if (self->rank == 2) {
		process_kill(node_process(1));
		_exit(EXIT_SUCCESS);
	}
	if (self->rank == 1) {
		AWAIT(rail_comm_check(self->comm) < 0);
		CHECK_OK(rail_comm_destroy(self->comm));
		self->comm = NULL;
		stage_await(self->job, 0, 1);
	}
	CHECK_ERROR(rail_join_wait_for(join, RAIL_NO_TIMEOUT, &child), RAIL_ERR_DAEMON_LOST,
		    "node-1");
	stage_reach(self->job, 0);
}

/* Node 1 is slow to get ready, and meanwhile rank 2, which has no color, fails the parent. */
static void a_split_that_all_have_joined_outlives_its_parent(struct rank *self)
{
	rail_comm *child;
	rail_join *join;

	CHECK_OK(rail_comm_split_begin(self->comm, self->rank == 2 ? RAIL_NO_COLOR : 0, 0, NULL,
				       &join));
	if (self->rank == 2) {
		stage_await(self->job, 1, 1);
		_exit(EXIT_SUCCESS);
	}
	if (self->rank == 1) {
		poll_until_joined(join, 1);
		stage_reach(self->job, 0);
	} else {
		stage_await(self->job, 0, 1);
		AWAIT(rail_comm_drain(self->comm, 0) == 1);
		process_freeze(node_process(1));
		poll_until_joined(join, 2);
		stage_reach(self->job, 1);
		CHECK_EQUAL(rail_join_wait_for(join, 2500 * NS_PER_MS, &child), 0);
		process_thaw(node_process(1));
	}
	CHECK_EQUAL(rail_join_wait_for(join, RAIL_NO_TIMEOUT, &child), 1);
	CHECK_OK(rail_barrier(child, NULL, NULL));
	CHECK_OK(rail_comm_destroy(child));
}

/* Each node has room for one communicator, and hears of a different one first. */
static void half_admitted_jobs_do_not_wait_for_each_other(struct rank *self)
{
	rail_join *joins[2];
	rail_comm *comms[2];
	rail_id ids[2];
	int admitted = 0;

	for (int i = 0; i < 2; i++) {
		rank_share_id(self, i);
		ids[i] = self->job->id;
		rank_sync(self);
	}
	for (int turn = 0; turn < 2; turn++) {
		CHECK_OK(rail_comm_join_begin(self->client, &ids[turn ^ self->rank], self->rank, 2,
					      NULL, &joins[turn]));
		rank_sync(self);
	}
	for (int i = 0; i < 2; i++) {
		int r = rail_join_wait_for(joins[i], RAIL_NO_TIMEOUT, &comms[admitted]);

		if (r < 0)
			CHECK_ERROR(r, RAIL_ERR_LIMIT, "budget.communicators");
		admitted += r > 0;
	}
	CHECK(admitted < 2);
	rank_sync(self);
	if (admitted)
		CHECK_OK(rail_comm_destroy(comms[0]));
	AWAIT(status_number(self->node, "budgets.communicators.used") == 0);
}

static void joins_under_way_are_limited(struct rank *self)
{
	rail_join *joins[RAIL_MAX_JOINS + 1];
	rail_comm *comms[RAIL_MAX_JOINS];

	for (int i = 0; i <= RAIL_MAX_JOINS; i++) {
		rail_id id;
		int r;

		CHECK_OK(rail_id_create(self->client, &id));
		r = rail_comm_join_begin(self->client, &id, 0, 1, NULL, &joins[i]);
		if (i < RAIL_MAX_JOINS)
			CHECK_OK(r);
		else
			CHECK_ERROR(r, RAIL_ERR_LIMIT, "256 joins");
	}
	AWAIT(status_number(0, "budgets.communicators.used") == RAIL_MAX_JOINS);
	poll_all(joins, comms, RAIL_MAX_JOINS);
	check_comm_works(self, rank_join(self));
}

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(one_thread_joins_and_splits_as_several_ranks, .unjoined = true),
	SCENARIO(cancelling_tells_the_waiting_and_the_late, "000", .unjoined = true),
	SCENARIO(cancelling_tells_the_waiting_and_the_late, "012", .unjoined = true),
	PAIR_HERE_AND_ACROSS(cancelling_too_late_aborts_the_communicator, .unjoined = true),
	PAIR_HERE_AND_ACROSS(cancelling_races_with_the_verdict, .unjoined = true),
	PAIR_HERE_AND_ACROSS(cancelling_a_split_aborts_its_parent),
	PAIR_HERE_AND_ACROSS(a_death_in_mid_split_fails_it),
	SCENARIO(a_split_that_is_given_up_names_the_dead, "011", WITH(WAITS)),
	SCENARIO(a_split_that_is_given_up_names_the_dead, "011", WITH(CANCELS)),
	SCENARIO(a_split_that_is_given_up_names_the_dead, "011", WITH(EXITS)),
	SCENARIO(a_split_names_ranks_as_the_parent_does, "000"),
	SCENARIO(a_late_rank_is_told_why_a_split_was_given_up, "001"),
	SCENARIO(a_split_that_all_have_joined_outlives_its_parent, "010"),
	SCENARIO(half_admitted_jobs_do_not_wait_for_each_other, "01", .unjoined = true,
		 .node.setting = "budget.communicators=1"),
	SCENARIO(joins_under_way_are_limited, "0", .unjoined = true),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
