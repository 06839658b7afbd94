/* Runs railctl from the test process, in the case's directory. */
#pragma once

#include <jansson.h>

#include "tests/system/harness/job.h"

struct tool {
	struct process process;
	char said[4096]; /* on standard error, when it was last looked at */
	char printed[16384];
};

struct tool *tool_start_as(uid_t uid, const char *const *arguments);
/* Waits for it to exit with `status`. */
struct tool *tool_finish(struct tool *tool, int status);
/* A number in what it printed, by keys between dots. */
int64_t tool_number(const struct tool *tool, const char *path);

/* `railctl trace --json` on node 0. The first returns once every node is recording. */
struct tool *tracer_start(const char *const *arguments);
struct tool *tracer_interrupt(struct tool *tracer);
const char *tracer_refusal(uid_t uid, const char *const *arguments);
