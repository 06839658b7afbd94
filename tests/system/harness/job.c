/* A rank's life from fork to exit, and the shared words that step it. */
#include "tests/system/harness/job.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/futex.h>

#define MAX_JOBS 64

static struct job *jobs[MAX_JOBS];
static int job_count;

void jobs_begin_case(void)
{
	job_count = 0;
}

void jobs_finish(void)
{
	for (int i = 0; i < job_count; i++)
		job_wait(jobs[i]);
}

static void announce_change(struct job *job)
{
	job->changes++;
	syscall(SYS_futex, &job->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void await_change(struct job *job, uint32_t seen)
{
	if (process_is_test())
		watchdog_nap();
	else
		syscall(SYS_futex, &job->changes, FUTEX_WAIT, seen, NULL, NULL, 0);
}

void stage_reach(struct job *job, int stage)
{
	job->stages[stage]++;
	announce_change(job);
}

void stage_await(struct job *job, int stage, int arrivals)
{
	for (uint32_t seen = job->changes; job->stages[stage] < (uint32_t)arrivals;
	     seen = job->changes)
		await_change(job, seen);
}

void rank_sync(const struct rank *self)
{
	struct job *job = self->job;
	uint32_t turn = ++job->syncs[self->rank];

	announce_change(job);
	for (int rank = 0; rank < job->size; rank++)
		for (uint32_t seen = job->changes;
		     job->syncs[rank] < turn && !job->ranks[rank].doomed; seen = job->changes)
			await_change(job, seen);
	/* The caller may now freeze or kill the last to arrive before that one has woken the rest.
	 */
	announce_change(job);
}

void job_kill(struct job *job, int rank)
{
	job->ranks[rank].doomed = true;
	announce_change(job);
	job->death_ms = now_ms();
	process_kill(&job->ranks[rank]);
}

int job_node(const struct job *job, int rank)
{
	return job->scenario.placement[rank] - '0';
}

void rank_share_id(const struct rank *self, int creator)
{
	rank_sync(self);
	if (self->rank == creator)
		CHECK_OK(rail_id_create(self->client, &self->job->id));
	rank_sync(self);
}

int rank_join_as(const struct rank *self, int rank, int size, uint64_t timeout_ms, rail_comm **comm)
{
	rail_comm_options options = { .size = sizeof(options),
				      .name = COMM_NAME,
				      .timeout_ns = timeout_ms * NS_PER_MS };

	return rail_comm_join(self->client, &self->job->id, rank, size, &options, comm);
}

rail_comm *rank_join(const struct rank *self)
{
	rail_comm *comm = NULL;

	rank_share_id(self, 0);
	CHECK_OK(rank_join_as(self, self->rank, self->size, 0, &comm));
	return comm;
}

void rank_setenv(const char *name, const char *value)
{
	CHECK_EQUAL(setenv(name, value, 1), 0);
}

static _Noreturn void run_rank(struct job *job, int rank)
{
	const struct scenario *scenario = &job->scenario;
	struct rank self = { .job = job,
			     .rank = rank,
			     .size = job->size,
			     .node = job_node(job, rank),
			     .argument = scenario->argument };

	for (int node = 0; node < MAX_NODES; node++)
		self.nodes += strchr(scenario->placement, '0' + node) != NULL;
	rank_setenv("RAIL_DIR", node_dir(self.node));
	if (scenario->environment)
		putenv((char *)scenario->environment);
	if (scenario->prepare)
		scenario->prepare(&self);
	CHECK_OK(rail_attach(NULL, &self.client));
	if (!scenario->unjoined)
		self.comm = rank_join(&self);

	scenario->main(&self);

	check_context("leaving");
	if (self.comm)
		CHECK_OK(rail_comm_destroy(self.comm));
	if (self.client)
		CHECK_OK(rail_detach(self.client));
	exit(EXIT_SUCCESS);
}

static void fork_ranks(struct job *job)
{
	for (int rank = 0; rank < job->size; rank++)
		if (process_fork(&job->ranks[rank], text_of("job %d rank %d", job->index, rank)))
			run_rank(job, rank);
}

struct job *job_start(const struct scenario *scenario)
{
	struct job *job = shared_alloc(sizeof(*job));

	job->scenario = *scenario;
	job->index = job_count;
	job->size = (int)strlen(scenario->placement);
	CHECK(job_count < MAX_JOBS && job->size <= MAX_JOB_RANKS);
	jobs[job_count++] = job;
	for (int rank = 0; rank < job->size; rank++)
		if (!node_is_running(job_node(job, rank)))
			node_start(job_node(job, rank), &scenario->node);
	fork_ranks(job);
	return job;
}

void job_restart(struct job *job)
{
	job_wait(job);
	for (int rank = 0; rank < job->size; rank++)
		process_forget(&job->ranks[rank]);
	*job = (struct job){ .scenario = job->scenario, .index = job->index, .size = job->size };
	fork_ranks(job);
}

void job_wait(const struct job *job)
{
	for (int rank = 0; rank < job->size; rank++)
		process_wait(&job->ranks[rank]);
}
