/* A job to trace, which moves in step with the test. */
#pragma once

#include "tests/trace/tracer.h"

#define JOB "-a \"job\" \\ %s caf\xc3\xa9\x1b[2J"
#define JOB_AS_TEXT "-a \"job\" \\ %s caf\xc3\xa9?[2J"
#define COMPUTE_MS 3L
#define IN_JOB .prepare = name_job
#define OF_JOB(...) WORDS(__VA_ARGS__, "--", JOB)

enum stage {
	READY,
	TRACED,
	WORKED,
	UNTRACED,
};

void name_job(struct rank *self);
/* Reaches a stage, and waits until the test has reached the next. */
void pause_at(struct rank *self, enum stage reached);
bool is_traced(const rail_comm *comm);

/* Both return once every rank is READY. A worker does its task after let_work(). */
struct job *start_ready(const struct scenario *scenario, void (*main)(struct rank *self));
struct job *start_worker(const struct scenario *scenario, void (*task)(struct rank *self));
void let_work(struct job *job);

void barriers(struct rank *self);
void check_ending(const struct tool *tracer, const char *ending, int64_t operations);
rail_comm *split(rail_comm *parent, int color, int key, const char *name);
