/* Hands each rank its program. */
#pragma once

#include <railyard/rail.h>

#include "tools/replay/traces.h"

/* Collective. Rank 0 gives up the programs of `traces`, which the other ranks do not look at.
 * Release `own` after a failure too. */
int deal_programs(rail_comm *world, struct traces *traces, struct program *own,
		  struct fault *fault);
