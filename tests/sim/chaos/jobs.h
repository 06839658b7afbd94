/*
 * Random jobs. Each joins, runs a program and leaves, every rank at its own pace. A job may end
 * with an error only if it has an excuse for that one: a fault that struck it, or a budget on its
 * nodes.
 */
#pragma once

#include "tests/sim/chaos/daemons.h"
#include "tests/sim/wiring.h"

#define MOST_JOBS 4
#define MOST_CALLS 12 /* more than a ring holds */
#define MOST_JOB_RANKS 12

enum job_kind {
	JOB_CALLS,     /* collectives and messages */
	JOB_WIRED,     /* the same with relays; it is given its communicator */
	JOB_ONE_SIDED, /* plays the game */
};

/* A collective, or else one of the job's messages. All ranks take the calls in one order. */
struct call {
	struct sim_collective collective;
	bool is_message;
	uint32_t message;
};

enum process_state {
	PROCESS_UNBORN,
	PROCESS_JOINS,
	PROCESS_RUNS,
	PROCESS_GONE,
};

struct process {
	struct job *job;
	struct sim_rank *rank;
	uint32_t index, uid;
	enum process_state state;
	uint64_t due_ns;	  /* of its next move */
	uint64_t paused_until_ns; /* or zero */
	uint32_t next_call;
	bool waits; /* for all that it has posted */
	bool has_failed;
	uint32_t pending_count;
	struct request {
		struct sim_operation *operation;
		const struct call *call;
	} pending[2 * MOST_CALLS];
};

struct job {
	enum job_kind kind;
	struct sim_comm *comm;
	uint32_t nodes; /* those with its ranks, a bit each */
	uint32_t gatherer;
	bool has_gpus, is_by_id;
	struct process processes[MOST_JOB_RANKS];

	uint32_t call_count;
	uint32_t longest_words; /* of a rank's buffer in a collective */
	bool is_hasty;		/* its ranks post all their calls before they wait */
	struct call calls[MOST_CALLS];
	struct sim_group messages;
	/* A rank that posts this in place of one of the calls. */
	struct {
		const struct call *instead_of;
		uint32_t rank;
		struct call call;
	} odd;

	enum {
		GAME_AWAITED,
		GAME_ON,
		GAME_WON,
		GAME_LOST
	} game;
	uint64_t turn_ns, patience_ns;

	int excuses[8];
	uint32_t excuse_count;
	bool has_failed;
};

struct jobs {
	uint32_t count;
	struct job all[MOST_JOBS];
	uint64_t moves; /* rises whenever a rank gets anywhere */
};

extern struct jobs jobs;

#define for_each_job(each) \
	for (struct job * (each) = jobs.all; (each) < jobs.all + jobs.count; (each)++)
#define for_each_process(each, of)                      \
	for (struct process * (each) = (of)->processes; \
	     (each) < (of)->processes + (of)->comm->size; (each)++)

static inline struct sim_daemon *daemon_of(const struct process *process)
{
	return &daemons.all[process->rank->node];
}

/* programs.c */
void jobs_draw(struct sim *sim, bool may_err);

/* jobs.c */
void job_excuse(struct job *job, int code);
/* The test fails unless the job has an excuse. */
void process_fail(struct process *process, const struct fault *fault);
void process_exit(struct process *process, bool cleanly);
/* Whether a join, a request or a one-sided call of its own is under way. */
bool process_is_busy(const struct process *process);
void jobs_step(void);
uint64_t jobs_due(void);
bool jobs_are_gone(void);
/* Once late writes have had their chance. */
void jobs_check_ended(void);

/* calls.c */
void calls_step(struct process *process);
void calls_check_untouched(struct sim *sim);

/* one_sided.c */
void one_sided_step(struct job *job);
void one_sided_check_ended(const struct job *job);
