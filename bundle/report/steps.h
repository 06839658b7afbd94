/* Runs programs under time limits, and gathers what they say into the report. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/fault.h"

#define STEP_MOST_WORDS 16

struct step {
	char name[64]; /* also that of its log */
	const char *title;
	const char *argv[STEP_MOST_WORDS];
	uint64_t limit_ns;
	const char *skipped_because; /* NULL if it is to run */

	/* The runner's. */
	pid_t pid;
	uint64_t started_ns, deadline_ns;
	json_t *entry;
};

struct report {
	const char *folder; /* takes the logs and the results */
	json_t *json;	    /* as docs/gpu-bundle.md describes it */
	bool interrupted;
};

/* Once, before any thread starts. */
void steps_init(void);
/*
 * Runs the steps in order, `at_once` together, and appends each to the report's "steps". A step is
 * ended at its limit, or earlier to leave `reserve_ns` before `deadline_ns` for each that follows.
 */
void steps_run(struct report *report, struct step *steps, size_t count, size_t at_once,
	       uint64_t deadline_ns, uint64_t reserve_ns);
