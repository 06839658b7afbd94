/* Upgrades, from the test process, and a job to run under them. */
#pragma once

#include <jansson.h>

#include "tests/handover/orders.h"
#include "tests/system/harness/trial.h"

enum stage {
	STAGE_READY, /* in traffic_until_stopped(), reached as each round ends */
	STAGE_GO,
	STAGE_DONE,
	STAGE_STOP,
};

extern const char raild_next[];

/* A request on status.sock, and its answer, which the caller releases. */
int request_send(int node, const char *line);
json_t *request_finish(int request);
/* NULL if it was granted, and otherwise as text_of() returns it. */
const char *refusal_of(const json_t *answer);
/* A request that must be granted. */
void request_grant(int node, const char *line);

/* An empty `program` is the one that is running. Returns the daemon's own measure of the pause. */
uint64_t upgrade(int node, const char *program);
uint64_t upgrade_finish(int request);
/* Returns the reason, as text_of() does. */
const char *upgrade_refused(int node, const char *program);
void give_order(int node, const char *order);

/* Returns once the old daemon has gone, and raild-next has stopped short of taking over. */
int upgrade_stall(int node, const char *order);
void upgrade_go_on(int node, int request);

/* Checked collectives and messages of every size and memory. Rank 0 keeps the longest step, in
 * nanoseconds, in its note. */
void traffic_until_stopped(struct rank *self);
void traffic_await_progress(struct job *job);
void traffic_stop(struct job *job);
/* Each rank sends to the next. */
void exchange(const struct rank *self, size_t bytes, enum memory memory, uint64_t seed);
