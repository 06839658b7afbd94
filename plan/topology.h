/*
 * Where a communicator's ranks are. A site is a set of ranks that share one segment: those of one
 * uid on one node, SITE_MAX_RANKS at most. Sites reach each other through their daemons.
 */
#pragma once

#include "base/util.h"

#define SITE_MAX_RANKS 64
#define COMM_MAX_RANKS 16384

struct topology {
	uint32_t ranks, sites;
	uint32_t widest_site; /* ranks in the largest site */
	uint32_t *site_of;    /* by rank */
	uint32_t *local_of;   /* by rank: its index within its site */
	uint32_t *by_site;    /* every rank, sorted by site and then by rank */
	uint32_t *site_start; /* by site, and one more: where its ranks begin in by_site */
};

/* Sites are numbered from zero with none empty; anything else is -EINVAL. */
int topology_new(uint32_t ranks, const uint32_t *site_of, struct topology **topology);
void topology_free(struct topology *topology);

static inline uint32_t topology_site_size(const struct topology *topology, uint32_t site)
{
	return topology->site_start[site + 1] - topology->site_start[site];
}

static inline uint32_t topology_rank(const struct topology *topology, uint32_t site, uint32_t local)
{
	return topology->by_site[topology->site_start[site] + local];
}
