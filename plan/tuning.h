/* What every site of a communicator must agree on. Joining fixes it for the communicator's life. */
#pragma once

#include <stdint.h>

/* Raised whenever the same operation and topology would give other steps on the wire. */
#define PLANNER_VERSION 1
#define MAX_SLOTS 32

struct tuning {
	uint32_t planner_version;
	uint32_t slots;		 /* engine.slots: the least among the members' daemons */
	uint32_t local_window;	 /* most bytes of one stream in a round, within a site */
	uint32_t network_window; /* and between sites */
	uint32_t short_bytes;	 /* up to here, plans count hops rather than bytes */
	uint32_t eager_bytes;	 /* up to here, a piece travels with its offer */
};

struct tuning tuning_default(uint32_t slots);
