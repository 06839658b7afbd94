/*
 * A random one-sided program for a simulated cluster. Each transfer has its own bytes, its own two
 * bits of a signal and its own counter, so a rank can tell just what has been applied, and how
 * often.
 */
#pragma once

#include "tests/sim/domains.h"

#define MOST_RANKS 6
#define MOST_CONTEXTS 3
#define MOVES 160
#define FIELDS 32 /* of a signal */
#define OVERWRITTEN 0xee
#define EVERY_RANK UINT32_MAX

/* A transfer of one rank's, or a barrier of all. */
struct move {
	enum rail_entry_kind kind;
	uint32_t from, to, context, flags; /* a get goes "to" the rank that it reads */
	uint64_t bytes, local, remote;
	const unsigned char *data;
	const struct move *reads; /* a get of what this put wrote */
	bool is_read;
	rail_team team;
	rail_barrier_kind barrier;

	uint64_t posted, completed; /* ticks; zero until then */
	bool has_landed, is_consumed, is_signalled;
};

struct player {
	struct sim_domain domain;
	uint64_t bytes;
	uint32_t next;
	bool has_arrived;
	struct {
		uint64_t mark, tick;
	} flushes[MOST_CONTEXTS];
};

struct game {
	struct sim *sim;
	uint32_t ranks, contexts, move_count, cuts_left, upgrades_left;
	uint64_t longest_bytes;
	bool has_gpus;
	bool is_struck;	      /* the communicator may fail */
	uint64_t overtakings; /* of data, by weak signals that followed it */
	uint64_t tick;
	struct player players[MOST_RANKS];
	struct move moves[MOVES];
};

extern struct game game;

/* Makes the domains and the moves. The game ends with a release barrier on each context. */
void game_deal(struct sim_comm *comm, uint32_t move_count, uint64_t longest_bytes);
/* The longest game, in a cluster of its own. */
void game_set_up(uint64_t seed, bool has_gpus);
/* Checks the rules, and has each rank play on. Returns whether all is done. */
bool game_take_turns(void);
/* Once late writes have had their chance. */
void game_check_finished(void);

static inline bool is_overwritten(const void *memory, uint64_t bytes)
{
	const unsigned char *data = memory;

	return !bytes || (*data == OVERWRITTEN && memcmp(data, data + 1, bytes - 1) == 0);
}

static inline uint32_t below(uint64_t limit)
{
	return (uint32_t)sim_below(game.sim, limit);
}

static inline uint32_t number_of(const struct move *move)
{
	return (uint32_t)(move - game.moves);
}

static inline unsigned char *local_of(const struct move *move)
{
	return game.players[move->from].domain.memory + move->local;
}

static inline unsigned char *remote_of(const struct move *move)
{
	return game.players[move->to].domain.memory + move->remote;
}
