/* Jobs, whose ranks are forked processes, and the scenarios that a test program is a table of. */
#pragma once

#include "tests/system/harness/check.h"
#include "tests/system/harness/node.h"

#define MAX_JOB_RANKS 16
#define MAX_STAGES 8
#define COMM_NAME "under-test"
/* For status_number() and status_text(). */
#define COMM_FIELD(field) "communicators." COMM_NAME "." field

struct rank;

struct scenario {
	const char *title;
	/* A digit for each rank, the number of its node: "0101" interleaves two nodes. */
	const char *placement;
	/* Runs in each rank, attached and joined. What it leaves non-NULL is then closed. */
	void (*main)(struct rank *self);
	/* Runs in each rank before it attaches. */
	void (*prepare)(struct rank *self);
	/* Runs in the test process, in place of job_start(). */
	void (*drive)(const struct scenario *scenario);
	bool unjoined; /* `main` makes its own communicators */
	struct node_spec node;
	const char *environment; /* NAME=VALUE, for the ranks */
	const char *variant;	 /* tells apart scenarios that differ only in `argument` */
	int argument;
	unsigned limit_s; /* when the watchdog calls it a hang; default 30 */
};

/* Shared by the job's ranks and the test process. */
struct job {
	struct scenario scenario;
	int index; /* among the case's jobs */
	int size;
	rail_id id;
	struct process ranks[MAX_JOB_RANKS];
	_Atomic uint64_t notes[MAX_JOB_RANKS]; /* whatever ranks need to tell each other */
	_Atomic uint64_t death_ms;

	_Atomic uint32_t changes; /* the futex for the two arrays below */
	_Atomic uint32_t stages[MAX_STAGES];
	_Atomic uint32_t syncs[MAX_JOB_RANKS];
};

struct rank {
	struct job *job;
	int rank, size, node;
	int nodes; /* that the job spans */
	int argument;
	rail_client *client;
	rail_comm *comm;
};

#define SCENARIO(function, where, ...)                                                    \
	{                                                                                 \
		.title = #function, .main = (function), .placement = (where), __VA_ARGS__ \
	}
#define HERE_AND_ACROSS(function, ...) \
	SCENARIO(function, "0000", __VA_ARGS__), SCENARIO(function, "0101", __VA_ARGS__)
#define PAIR_HERE_AND_ACROSS(function, ...) \
	SCENARIO(function, "00", __VA_ARGS__), SCENARIO(function, "01", __VA_ARGS__)
#define DRIVEN(function, where, ...)                                                       \
	{                                                                                  \
		.title = #function, .drive = (function), .placement = (where), __VA_ARGS__ \
	}
#define WITH(value) .argument = (value), .variant = #value
#define DAEMON_PROGRESS .environment = "RAIL_PROGRESS=daemon"

/*
 * Runs each scenario as a cmocka case in a cluster of its own. Arguments select cases by shell
 * pattern or by title, and --list names them. The exit status is 77 if one was skipped.
 */
int scenarios_run(int argc, char **argv, const struct scenario *scenarios, size_t count);
_Noreturn void scenario_skip(const char *format, ...) PRINTF_LIKE(1, 2);

void jobs_begin_case(void);
/* Waits for all of the case's jobs. */
void jobs_finish(void);

/* Starts the ranks, and those of their nodes that are not running. */
struct job *job_start(const struct scenario *scenario);
void job_wait(const struct job *job);
/* Waits for the job, and runs it again in the same memory. */
void job_restart(struct job *job);
int job_node(const struct job *job, int rank);
/* Returns once the rank is dead. From then on rank_sync() goes on without it. */
void job_kill(struct job *job, int rank);

/* Stages step processes without librail, and waiting for one costs a rank no CPU time. */
void stage_reach(struct job *job, int stage);
void stage_await(struct job *job, int stage, int arrivals);
/* A barrier of the living ranks. */
void rank_sync(const struct rank *self);

/* Puts a new id, made by `creator`, in job->id. All living ranks call it. */
void rank_share_id(const struct rank *self, int creator);
/* Joins job->id, as COMM_NAME. A `timeout_ms` of zero is the default. */
int rank_join_as(const struct rank *self, int rank, int size, uint64_t timeout_ms,
		 rail_comm **comm);
/* A new communicator of all ranks. */
rail_comm *rank_join(const struct rank *self);
void rank_setenv(const char *name, const char *value);
