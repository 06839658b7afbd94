/* Ranks and daemons that die, leave or abort, and what the survivors can do next. */
#include <pthread.h>

#include "tests/system/harness/trial.h"

#define VICTIM 1

enum stage {
	WORKING,
	HEARD,
	OVER,
};

enum work {
	POSTING,
	STAGING,
	SHARING,
};

static void check_heard_promptly(const struct rank *self)
{
	CHECK(self->job->death_ms && now_ms() - self->job->death_ms < PROMPT_MS);
}

static void regroup(const struct rank *self)
{
	rail_comm *comm = NULL;

	rank_share_id(self, 0);
	CHECK_OK(rank_join_as(self, self->rank - (self->rank > VICTIM), self->size - 1, 0, &comm));
	check_comm_works(self, comm);
	CHECK_OK(rail_comm_destroy(comm));
}

static void killed_while_joining(struct rank *self)
{
	rail_comm *comm = NULL;

	rank_share_id(self, 0);
	if (self->rank == 3) {
		AWAIT(status_number(0, "joins.0.joined") == 3);
		job_kill(self->job, VICTIM);
	} else {
		CHECK_ERROR(rank_join_as(self, self->rank, self->size, 0, &comm),
			    RAIL_ERR_RANK_DEAD, "rank 1");
		check_heard_promptly(self);
		CHECK(!comm);
	}
	regroup(self);
}

static void killed_while_working(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, self->argument == SHARING ? SHARED : PRIVATE,
				     self->argument == POSTING ? 2 : 2 * MIB);
	int r;

	for (int round = 0; (r = trial_post(&sum, NULL)) == 0; round++)
		if (round == 2)
			stage_reach(self->job, WORKING);
	/* The buffers are ours again, at once. */
	poison(sum.recv, sum.buffers[1].bytes);
	CHECK_ERROR(r, RAIL_ERR_RANK_DEAD, "all-reduce", COMM_NAME, "rank 1");
	check_heard_promptly(self);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_RANK_DEAD, "rank 1");
	regroup(self);
	sleep_ms(50);
	CHECK_THAT(is_poison(sum.recv, sum.buffers[1].bytes), "a write after the request failed");
	trial_free(&sum);
}

static void bystander(struct rank *self)
{
	for (int over = 0; !over;) {
		check_comm_works(self, self->comm);
		stage_reach(self->job, WORKING);
		over = self->job->stages[OVER] != 0;
		CHECK_OK(rail_allreduce(self->comm, &over, &over, 1, RAIL_I32, RAIL_MIN, NULL,
					NULL));
	}
}

static void kill_beside_another_job(const struct scenario *scenario)
{
	struct job *other = job_start(
		&(struct scenario){ .main = bystander, .placement = scenario->placement + 2 });
	struct job *job = job_start(scenario);

	stage_await(other, WORKING, other->size);
	stage_await(job, WORKING, job->size);
	job_kill(job, VICTIM);
	job_wait(job);
	stage_reach(other, OVER);
}

static void death_shows_without_an_operation(struct rank *self)
{
	rank_sync(self);
	if (self->rank == VICTIM)
		stage_await(self->job, OVER, 1);
	if (self->rank == 0)
		job_kill(self->job, VICTIM);
	AWAIT(rail_comm_check(self->comm) != 0);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_RANK_DEAD, "rank 1");
	rank_sync(self);
}

static void killed_with_messages_pending(struct rank *self)
{
	struct buffer buffer = buffer_new(self, MIXED, MIB);
	rail_request *request = NULL;

	if (self->rank == VICTIM) {
		rank_sync(self);
		stage_await(self->job, OVER, 1);
	}
	if (self->rank == 0)
		CHECK_OK(rail_send(self->comm, buffer.data, MIB, RAIL_U8, VICTIM, 0, NULL,
				   &request));
	else
		CHECK_OK(rail_recv(self->comm, buffer.data, MIB, RAIL_U8, VICTIM, 0, NULL,
				   &request));
	rank_sync(self);
	if (self->rank == 0)
		job_kill(self->job, VICTIM);
	CHECK_ERROR(rail_wait(request), RAIL_ERR_RANK_DEAD, COMM_NAME, "rank 1");
	check_heard_promptly(self);
	buffer_free(&buffer);
	regroup(self);
}

static void needed_rank_has_left(struct rank *self)
{
	if (self->rank == VICTIM)
		return;
	CHECK_ERROR(rail_barrier(self->comm, NULL, NULL), RAIL_ERR_RANK_DEAD,
		    "barrier 1 on communicator " COMM_NAME, "rank 1");
}

static void *abort_soon(void *comm)
{
	sleep_ms(100);
	CHECK_OK(rail_comm_abort(comm));
	return NULL;
}

static void for_each_peer(const struct rank *self, void (*act)(struct process *process))
{
	for (int rank = 1; rank < self->size; rank++)
		act(&self->job->ranks[rank]);
	for (int node = 1; node < self->nodes; node++)
		act(node_process(node));
}

static void abort_needs_no_peer(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, MIXED, MIB);

	check_comm_works(self, self->comm);
	rank_sync(self);
	if (self->rank == 0) {
		uint64_t start_ms = now_ms();
		pthread_t thread;

		for_each_peer(self, process_freeze);
		CHECK_EQUAL(pthread_create(&thread, NULL, abort_soon, self->comm), 0);
		CHECK_ERROR(trial_post(&sum, NULL), RAIL_ERR_ABORTED, COMM_NAME, "rank 0");
		CHECK_EQUAL(pthread_join(thread, NULL), 0);
		poison(sum.recv, sum.buffers[1].bytes);
		CHECK_OK(rail_comm_destroy(self->comm));
		self->comm = NULL;
		CHECK(now_ms() - start_ms < PROMPT_MS);
		for_each_peer(self, process_thaw);
	}
	rank_sync(self);
	if (self->rank != 0)
		CHECK_ERROR(trial_post(&sum, NULL), RAIL_ERR_ABORTED, COMM_NAME, "rank 0");
	check_comm_works(self, rank_join(self));
	CHECK(self->rank != 0 || is_poison(sum.recv, sum.buffers[1].bytes));
	trial_free(&sum);
}

static void daemon_is_killed(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, MIXED, self->argument == POSTING ? 2 : MIB);
	int lost = job_node(self->job, VICTIM), r;

	/* Ranks of one node can go on without their daemon, until they notice. */
	for (int round = 0; (r = trial_post(&sum, NULL)) == 0; round++) {
		if (round == 2)
			stage_reach(self->job, WORKING);
		CHECK(!self->job->death_ms || now_ms() - self->job->death_ms < PROMPT_MS);
	}
	CHECK_ERROR(r, RAIL_ERR_DAEMON_LOST, "daemon", self->node == lost ? NULL : "node-1");
	check_heard_promptly(self);
	CHECK_ERROR(rail_barrier(self->comm, NULL, NULL), RAIL_ERR_DAEMON_LOST, "daemon");
	trial_free(&sum);
	CHECK_OK(rail_comm_destroy(self->comm));
	self->comm = NULL;
	stage_reach(self->job, HEARD);

	stage_await(self->job, OVER, 1);
	if (self->node == lost) {
		CHECK_OK(rail_detach(self->client));
		CHECK_OK(rail_attach(NULL, &self->client));
	}
	check_comm_works(self, rank_join(self));
}

static void kill_and_restart_a_daemon(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);
	int node = job_node(job, VICTIM);

	stage_await(job, WORKING, job->size);
	job->death_ms = now_ms();
	process_kill(node_process(node));
	stage_await(job, HEARD, job->size);
	node_start(node, &scenario->node);
	stage_reach(job, OVER);
}

static void daemon_is_killed_under_sleeping_ranks(struct rank *self)
{
	int value;

	rank_sync(self);
	if (self->rank == VICTIM) {
		sleep_ms(200);
		self->job->death_ms = now_ms();
		process_kill(node_process(self->node));
	}
	CHECK_ERROR(rail_recv(self->comm, &value, 1, RAIL_I32, VICTIM, 0, NULL, NULL),
		    RAIL_ERR_DAEMON_LOST, "daemon");
	check_heard_promptly(self);
}

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(killed_while_joining, .unjoined = true),
	HERE_AND_ACROSS(killed_while_working, .drive = kill_beside_another_job, WITH(POSTING)),
	HERE_AND_ACROSS(killed_while_working, .drive = kill_beside_another_job, WITH(STAGING)),
	HERE_AND_ACROSS(killed_while_working, .drive = kill_beside_another_job, WITH(SHARING)),
	SCENARIO(killed_while_working, "0000", .drive = kill_beside_another_job, WITH(SHARING),
		 DAEMON_PROGRESS),
	SCENARIO(killed_while_working, "0120", .drive = kill_beside_another_job, WITH(SHARING)),
	HERE_AND_ACROSS(death_shows_without_an_operation),
	HERE_AND_ACROSS(killed_with_messages_pending),
	HERE_AND_ACROSS(needed_rank_has_left),
	HERE_AND_ACROSS(abort_needs_no_peer),
	HERE_AND_ACROSS(daemon_is_killed, .drive = kill_and_restart_a_daemon, WITH(POSTING)),
	HERE_AND_ACROSS(daemon_is_killed, .drive = kill_and_restart_a_daemon, WITH(SHARING)),
	HERE_AND_ACROSS(daemon_is_killed_under_sleeping_ranks),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
