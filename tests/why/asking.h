/* Runs the real `railctl why` against the case's daemons. */
#pragma once

#include <jansson.h>

#include "tests/system/harness/job.h"

#define JOB "train"
#define NAMED .environment = "RAIL_JOB=" JOB
/* Each verdict is awaited, so a slow machine only takes longer to show it. */
#define VERDICT_MS 20000L

enum {
	HEALTHY,
	DEGRADED,
	STUCK,
	CANNOT_TELL,
};

struct reply {
	int status;
	char text[65536]; /* standard output and error */
};

/* After the defaults, a threshold of 0.2 s and ample patience, which `arguments` may override. */
struct reply ask(int node, const char *const *arguments);
/* The same, as another user. */
struct reply ask_as(uid_t uid, int node, const char *const *arguments);

/* Another of railctl's commands, with no flags. */
struct reply inspect(int node, const char *command);

/* Awaits the verdict on JOB, with this exit status and a sentence that has each of the words. */
void expect_on(int node, const char *option, int status, const char *verdict,
	       const char *const *words);
/* On every node of the job. */
void expect(const struct job *job, int status, const char *verdict, const char *const *words);

/* "rank 5 (node node-1, pid 4242)", for the job's process that is `rank` in some communicator. */
const char *named(const struct job *job, int process, int rank);
void kill_all(struct job *job);
