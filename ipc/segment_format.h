/* What the daemon's control plane needs in order to create a site's segment. */
#pragma once

#include "plan/topology.h"
#include "plan/tuning.h"

#define LAYOUT_VERSION 6

/* Nearly all of it is address space: a page costs memory only once an operation has used it. */
uint64_t segment_bytes(const struct topology *topology, uint32_t site, const struct tuning *tuning);
/* Prepares zeroed memory of that size. */
void segment_format(void *memory, const struct topology *topology, uint32_t site,
		    const struct tuning *tuning, const char *name);
