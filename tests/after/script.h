/*
 * A random program for a simulated cluster. Its moves pass values between a few registers on each
 * rank, over several communicators, and each waits for just those that touch its registers. So one
 * that starts early, or passes another with its tag, leaves a wrong value behind.
 */
#pragma once

#include "ipc/lane.h"
#include "ipc/program.h"
#include "tests/sim/cluster.h"

#define SCRIPT_RANKS 5
#define SCRIPT_COMMS 3
#define SCRIPT_MOVES 48
#define REGISTERS 4

enum move_kind {
	MOVE_SUM,
	MOVE_SHUFFLE, /* an all-to-all-v */
	MOVE_MESSAGE,
	MOVE_COMPUTE, /* `from` adds one to each word */
};

struct move {
	enum move_kind kind;
	uint32_t comm, from, to, source, target;
	uint64_t words, tag;
};

/* One rank's part of a move. */
struct part {
	const struct move *move;
	struct descriptor descriptor;
	bool reads, writes;
	uint32_t after[SCRIPT_MOVES], after_count;
	struct sim_operation *posted;
};

struct actor {
	struct sim_buffer *registers[SCRIPT_COMMS][REGISTERS];
	uint32_t *expected[REGISTERS];
	struct part parts[SCRIPT_MOVES];
	uint32_t part_count;

	struct program_head *program;
	uint64_t program_bytes;
	struct script_lane {
		struct lane lane;
		struct actor *actor;
	} lanes[SCRIPT_COMMS];
	struct fault failure;
	bool skips_compute;
};

struct script {
	struct sim *sim;
	struct sim_comm *comms[SCRIPT_COMMS];
	uint32_t ranks, move_count;
	uint32_t cuts_left, upgrades_left;
	struct move moves[SCRIPT_MOVES];
	struct actor actors[SCRIPT_RANKS];
};

extern struct script script;

#define SCRIPT_SHARED 1U /* no register is private */
#define SCRIPT_GRAPH 2U	 /* with the moves that only a graph has */

/* Makes the cluster, which suffers cuts and upgrades under some seeds, and draws the moves. */
void script_begin(uint64_t seed, uint32_t moves, unsigned flags);
void script_end(void);
/* Works out what one more run leaves in the registers. */
void script_predict(void);
void script_check(void);

/* As requests with dependencies. */
void script_post(uint32_t rank);
/* As a graph, whose compute nodes then run by themselves. */
void script_install(void);
void script_launch(uint32_t rank);
bool script_has_computed(void);

static inline uint32_t below(uint64_t limit)
{
	return (uint32_t)sim_below(script.sim, limit);
}
