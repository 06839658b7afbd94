/* The cases that run between real processes. */
#pragma once

#include "libclient/graph/runner.h"
#include "tests/system/harness/buffer.h"

/* Past the eager limit, and too large to ride in a ring. */
#define LARGE 20000
#define SMALL 4

enum {
	STAGE_POSTED,
	STAGE_RELEASED,
};

/* A communicator of all ranks. */
rail_comm *duplicate(const struct rank *self, const char *name);
/* A communicator of this rank alone, which may be on another proxy thread than one across nodes. */
rail_comm *solo(const struct rank *self, const char *name);
uint32_t *words_new(const struct rank *self, uint64_t count, uint32_t value);
void words_check(const uint32_t *words, uint64_t count, uint32_t value);

/* chains.c */
void chain_goes_on_while_its_rank_is_stopped(struct rank *self);
void groups_wait_on_private_memory(struct rank *self);
void waiting_messages_keep_their_place(struct rank *self);
void failure_reaches_dependents(struct rank *self);
void dependencies_are_checked(struct rank *self);
void why_follows_a_dependency(struct rank *self);

/* streams.c */
void host_work_waits_on_a_stream(struct rank *self);
void streams_wait_on_requests(struct rank *self);
void waiting_streams_are_released(struct rank *self);
void launch_works_on_gpu_memory(struct rank *self);

/* runs.c */
struct runner_node node_of(int comm, enum operation_kind kind, uint64_t count,
			   const uint32_t *input, uint32_t *output);
void long_lanes_wait_their_turn(struct rank *self);
void launch_goes_on_while_its_rank_is_stopped(struct rank *self);
void launch_survives_an_upgrade(struct rank *self);
void launch_fails(struct rank *self);
void programs_are_checked(struct rank *self);

enum launch_failure {
	RANK_DIES,
	RANK_IS_LATE,
	COMPUTE_FAILS,
	GRAPH_IS_FREED,
	CLIENT_DETACHES,
};
