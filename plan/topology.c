#include "plan/topology.h"

#include <errno.h>
#include <stdlib.h>

static int index_sites(struct topology *topology, const uint32_t *site_of)
{
	uint32_t *sizes = topology->site_start + 1;

	for (uint32_t rank = 0; rank < topology->ranks; rank++) {
		uint32_t site = site_of[rank];

		if (site >= topology->ranks || sizes[site] == SITE_MAX_RANKS)
			return -EINVAL;
		topology->site_of[rank] = site;
		topology->local_of[rank] = sizes[site]++;
		topology->sites = MAX(topology->sites, site + 1);
		topology->widest_site = MAX(topology->widest_site, sizes[site]);
	}
	for (uint32_t site = 0; site < topology->sites; site++) {
		if (!sizes[site])
			return -EINVAL;
		sizes[site] += topology->site_start[site];
	}
	for (uint32_t rank = 0; rank < topology->ranks; rank++)
		topology->by_site[topology->site_start[topology->site_of[rank]] +
				  topology->local_of[rank]] = rank;
	return 0;
}

int topology_new(uint32_t ranks, const uint32_t *site_of, struct topology **out)
{
	struct topology *topology;
	int r;

	if (!ranks || ranks > COMM_MAX_RANKS)
		return -EINVAL;
	topology = calloc(1, sizeof(*topology) + (4 * (size_t)ranks + 1) * sizeof(uint32_t));
	if (!topology)
		return -ENOMEM;
	topology->ranks = ranks;
	topology->site_of = (uint32_t *)(topology + 1);
	topology->local_of = topology->site_of + ranks;
	topology->by_site = topology->local_of + ranks;
	topology->site_start = topology->by_site + ranks;
	r = index_sites(topology, site_of);
	if (r < 0) {
		free(topology);
		return r;
	}
	*out = topology;
	return 0;
}

void topology_free(struct topology *topology)
{
	free(topology);
}
