/* The parent of a launch's daemons and ranks: starts them, watches them and ends them. */
#pragma once

#include <signal.h>

#include "base/fault.h"
#include "tools/run/launch.h"

struct outcome {
	int exit_status;
	struct fault cause;	/* why the job failed */
	struct fault aftermath; /* ranks that failed by themselves after that */
};

struct supervision {
	const struct launch *launch;
	const char *dir;  /* the temporary directory, or the running daemon's */
	pid_t rank_group; /* the process group that a terminal knows as this job */
	sigset_t signals; /* blocked by the caller: SIGCHLD, and those that interrupt the job */
};

/* Returns once every descendant has gone. The caller is a subreaper. */
void supervisor_run(const struct supervision *supervision, struct outcome *outcome);
