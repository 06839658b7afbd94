/* Random work for a simulated communicator, and what its results must be. */
#pragma once

#include "tests/sim/cluster.h"

struct sim_collective {
	struct sim_comm *comm;
	struct signature signature;
	uint32_t salt;
	bool in_place;
	uint64_t longest_block; /* of a kind with a table; the salt gives each block's count */
	struct sim_operation *posted[SIM_MAX_RANKS];
};

/* Any kind without a table, at a size on either side of the switches. */
struct sim_collective collective_draw(struct sim_comm *comm);
void collective_post(struct sim_collective *collective, uint32_t rank);
void collective_post_all(struct sim_collective *collective);
void collective_check(const struct sim_collective *collective, uint32_t rank);
void collective_check_all(const struct sim_collective *collective);

#define GROUP_MAX_MESSAGES 256

struct sim_message {
	uint32_t from, to;
	uint64_t tag, words;
	bool is_from_any; /* its receive names no source, so its tag must be its own */
	struct sim_operation *send, *receive;
};

struct sim_group {
	struct sim_comm *comm;
	uint32_t count;
	struct sim_message messages[GROUP_MAX_MESSAGES];
};

/* `words` of zero draws a size above the eager limit. */
void group_add(struct sim_group *group, uint32_t from, uint32_t to, uint64_t words);
/* OP_SEND or OP_RECV. Ends between the same two ranks must be posted in order. */
void group_post_end(struct sim_group *group, uint32_t index, enum operation_kind kind);
void group_check_received(const struct sim_group *group, uint32_t index);
/* Ranks post all their ends at once, in a random order and at random times. */
void group_post(struct sim_group *group);
/* A faulty scheduler in front of the engine: each rank runs the head of its send queue together
 * with the head of its receive queue, and moves on when both are done. */
void group_run_from_separate_queues(struct sim_group *group);
bool group_timed_out(const struct sim_group *group);
void group_check(const struct sim_group *group);
