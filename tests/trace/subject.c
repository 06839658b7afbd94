#include "tests/trace/subject.h"

#include <string.h>

#include "libclient/comm.h"

/* What the ranks do while they are traced. */
static void (*work)(struct rank *self);

void name_job(UNUSED struct rank *self)
{
	rank_setenv("RAIL_JOB", JOB);
}

void pause_at(struct rank *self, enum stage reached)
{
	stage_reach(self->job, (int)reached);
	stage_await(self->job, (int)reached + 1, 1);
}

bool is_traced(const rail_comm *comm)
{
	return atomic_load(&comm->member.site.header->traced) != 0;
}

static void work_while_traced(struct rank *self)
{
	CHECK(!is_traced(self->comm));
	pause_at(self, READY);
	work(self);
	pause_at(self, WORKED);
	AWAIT(!is_traced(self->comm));
	CHECK_OK(rail_barrier(self->comm, NULL, NULL));
}

struct job *start_ready(const struct scenario *scenario, void (*main)(struct rank *self))
{
	struct scenario running = *scenario;
	struct job *job;

	running.main = main;
	job = job_start(&running);
	stage_await(job, READY, job->size);
	return job;
}

struct job *start_worker(const struct scenario *scenario, void (*task)(struct rank *self))
{
	work = task;
	return start_ready(scenario, work_while_traced);
}

void let_work(struct job *job)
{
	stage_reach(job, TRACED);
	stage_await(job, WORKED, job->size);
}

void barriers(struct rank *self)
{
	for (int i = 0; i < 50; i++)
		CHECK_OK(rail_barrier(self->comm, NULL, NULL));
}

void check_ending(const struct tool *tracer, const char *ending, int64_t operations)
{
	CHECK_THAT(strstr(tracer->printed, text_of("\"ended_by\":\"%s\"", ending)), "%s",
		   tracer->printed);
	CHECK_EQUAL(tool_number(tracer, "operations"), operations);
}

rail_comm *split(rail_comm *parent, int color, int key, const char *name)
{
	rail_comm_options options = { .size = sizeof(options), .name = name };
	rail_comm *child = NULL;

	CHECK_OK(rail_comm_split(parent, color, key, &options, &child));
	return child;
}
