/* A rank that forks with an operation pending, as a data loader's parent does. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/harness/trial.h"

enum child {
	EXITS,
	CALLS,
	LINGERS,
	LINGERS_UNANNOUNCED, /* made by a bare system call, so no fork handler runs */
};

enum stage {
	FORKED,
	HEARD,
	OUTLIVED,
};

static void use_inherited_handles(struct rank *self, const struct trial *sum, rail_request *request,
				  void *shared)
{
	unsigned char resident;
	void *memory;
	rail_id id;

	CHECK_ERROR(trial_post(sum, NULL), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_send(self->comm, &id, 1, RAIL_U8, 1, 0, NULL, NULL), RAIL_ERR_FORKED,
		    "parent");
	CHECK_ERROR(rail_test(request), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_wait(request), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_id_create(self->client, &id), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_mem_alloc(self->client, 1, RAIL_MEM_HOST, &memory), RAIL_ERR_FORKED,
		    "parent");
	CHECK_ERROR(rail_mem_free(self->client, shared), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_comm_abort(self->comm), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_comm_destroy(self->comm), RAIL_ERR_FORKED, "parent");
	CHECK_ERROR(rail_detach(self->client), RAIL_ERR_FORKED, "parent");
	CHECK(mincore(shared, 1, &resident) < 0 && errno == ENOMEM);

	CHECK_OK(rail_attach(NULL, &self->client));
	CHECK_OK(rail_id_create(self->client, &id));
	CHECK_OK(rail_comm_join(self->client, &id, 0, 1, NULL, &self->comm));
	check_comm_works(self, self->comm);
	CHECK_OK(rail_detach(self->client));
}

static void parent_is_unaffected(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, PRIVATE, MIB);
	struct trial shared = trial_sum(self, NULL, SHARED, MIB);
	rail_request *requests[2];

	/* Rank 3 holds both operations open until the children have gone. */
	if (self->rank == 3)
		stage_await(self->job, FORKED, 3);
	CHECK_OK(trial_post(&sum, &requests[0]));
	CHECK_OK(trial_post(&shared, &requests[1]));
	if (self->rank != 3) {
		pid_t child = fork();
		int status;

		if (child == 0) {
			process_die_with_parent();
			process_skip_leak_check();
			if (self->argument == CALLS)
				use_inherited_handles(self, &sum, requests[0],
						      shared.buffers[0].block);
			exit(EXIT_SUCCESS);
		}
		CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
		stage_reach(self->job, FORKED);
	}
	trial_finish(&sum, requests[0]);
	trial_finish(&shared, requests[1]);
	check_comm_works(self, self->comm);
}

static _Noreturn void fork_and_await_death(struct rank *self)
{
	pid_t child =
		self->argument == LINGERS ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (child == 0) {
		/* Nothing else would end an orphan if the case failed. */
		alarm(30);
		stage_await(self->job, HEARD, self->size - 1);
		stage_reach(self->job, OUTLIVED);
		_exit(EXIT_SUCCESS);
	}
	CHECK(child > 0);
	stage_reach(self->job, FORKED);
	for (;;)
		pause();
}

static void child_does_not_hide_its_parents_death(struct rank *self)
{
	struct trial sum = trial_sum(self, NULL, PRIVATE, MIB);
	rail_request *request;
	int r;

	if (self->rank == 1) {
		CHECK_OK(trial_post(&sum, &request));
		fork_and_await_death(self);
	}
	if (self->rank == 0) {
		stage_await(self->job, FORKED, 1);
		job_kill(self->job, 1);
	}
	r = trial_post(&sum, NULL);
	CHECK_ERROR(r, RAIL_ERR_RANK_DEAD, "rank 1");
	CHECK(now_ms() - self->job->death_ms < PROMPT_MS);
	stage_reach(self->job, HEARD);
	stage_await(self->job, OUTLIVED, 1);
	trial_free(&sum);
}

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(parent_is_unaffected, WITH(EXITS)),
	HERE_AND_ACROSS(parent_is_unaffected, WITH(CALLS)),
	HERE_AND_ACROSS(child_does_not_hide_its_parents_death, WITH(LINGERS)),
	HERE_AND_ACROSS(child_does_not_hide_its_parents_death, WITH(LINGERS_UNANNOUNCED)),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
