/* Runs one rank's program for real, through librail. */
#pragma once

#include <railyard/rail.h>

#include "tools/replay/schedule.h"

/* Collective over `world`. Makes the groups and buffers, and starts with the other ranks. What it
 * makes lasts until the client detaches, so that nobody leaves a group that others still need. */
int play_program(rail_client *client, rail_comm *world, const struct program *program,
		 double compute_scale, struct tally *tally, struct fault *fault);

/* Passes on the result of a call to the library, keeping its error. */
static inline int from_library(int result, struct fault *fault)
{
	return result < 0 ? fault_set(fault, result, "%s", rail_last_error()) : result;
}
