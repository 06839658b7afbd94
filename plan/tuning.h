/* What every site of a communicator must agree on. Joining fixes it for the communicator's life. */
#pragma once

#include <stdint.h>

/* Raised whenever the same operation and topology would give other steps on the wire. */
#define PLANNER_VERSION 3
#define MAX_SLOTS 32

/* What may be packed over a wiring. Exact ones include integer averages. */
enum packed_kind {
	PACKED_ALLREDUCE,
	PACKED_EXACT_ALLREDUCE,
	PACKED_REDUCE,
	PACKED_EXACT_REDUCE,
	PACKED_BROADCAST,
	PACKED_SEND,
	PACKED_KINDS,
};

/* All that ranks know of a wiring. Zeroed, nothing is packed. Plain data without padding. */
struct packed_tuning {
	uint8_t from_log2[PACKED_KINDS]; /* of the least size that is packed; zero for none */
	uint8_t depth;			 /* rounds in flight */
	uint8_t fan_in;			 /* the most children that an end can have in a tree */
	uint32_t least_window;		 /* whose slices are worth their overhead */
	/* A collective's round can be redone until the daemon publishes it: its network phase
	 * overwrites nothing that it reads. */
	uint32_t commits;
};

struct tuning {
	uint32_t planner_version;
	uint32_t slots;		 /* engine.slots: the least among the members' daemons */
	uint32_t local_window;	 /* most bytes of one stream in a round, within a site */
	uint32_t network_window; /* and between sites */
	uint32_t short_bytes;	 /* up to here, plans count hops rather than bytes */
	uint32_t eager_bytes;	 /* up to here, a piece travels with its offer */
	struct packed_tuning packed;
};

struct tuning tuning_default(uint32_t slots);

/* A longer piece never travels with its offer, and is never part of a plan that counts hops. */
static inline uint32_t tuning_longest_short_piece(const struct tuning *tuning)
{
	return tuning->short_bytes > tuning->eager_bytes ? tuning->short_bytes
							 : tuning->eager_bytes;
}
