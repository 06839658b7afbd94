#include "ipc/team.h"

const char *team_name(uint32_t team)
{
	static const char *const names[RAIL_TEAMS] = { "world", "node", "rail" };

	return team < RAIL_TEAMS ? names[team] : "unknown";
}

static bool is_even(const struct topology *topology)
{
	return topology->ranks == topology->sites * topology->widest_site;
}

/* How many of the first `sites` sites have a member on the rail of `rank`. */
static uint32_t rail_members(const struct topology *topology, uint32_t rank, uint32_t sites)
{
	uint32_t count = 0;

	if (is_even(topology))
		return sites;
	for (uint32_t site = 0; site < sites; site++)
		count += topology_site_size(topology, site) > topology->local_of[rank];
	return count;
}

uint32_t team_size(const struct topology *topology, uint32_t rank, rail_team team)
{
	if (team == RAIL_TEAM_RAIL)
		return rail_members(topology, rank, topology->sites);
	return team == RAIL_TEAM_NODE ? topology_site_size(topology, topology->site_of[rank])
				      : topology->ranks;
}

uint32_t team_index(const struct topology *topology, uint32_t rank, rail_team team)
{
	if (team == RAIL_TEAM_RAIL)
		return rail_members(topology, rank, topology->site_of[rank]);
	return team == RAIL_TEAM_NODE ? topology->local_of[rank] : rank;
}

static uint32_t rail_world_rank(const struct topology *topology, uint32_t local, uint32_t index)
{
	if (is_even(topology))
		return index < topology->sites ? topology_rank(topology, index, local)
					       : RAIL_ANYONE;
	for (uint32_t site = 0; site < topology->sites; site++)
		if (topology_site_size(topology, site) > local && !index--)
			return topology_rank(topology, site, local);
	return RAIL_ANYONE;
}

uint32_t team_world_rank(const struct topology *topology, uint32_t rank, rail_peer peer)
{
	uint32_t site = topology->site_of[rank];

	if (peer.team == RAIL_TEAM_WORLD && peer.index < topology->ranks)
		return peer.index;
	if (peer.team == RAIL_TEAM_NODE && peer.index < topology_site_size(topology, site))
		return topology_rank(topology, site, peer.index);
	if (peer.team == RAIL_TEAM_RAIL)
		return rail_world_rank(topology, topology->local_of[rank], peer.index);
	return RAIL_ANYONE;
}

uint64_t team_members_at(const struct topology *topology, uint32_t rank, rail_team team,
			 uint32_t site)
{
	uint64_t all = low_bits(topology_site_size(topology, site));

	if (team == RAIL_TEAM_RAIL)
		return all & BIT(topology->local_of[rank]);
	return team == RAIL_TEAM_WORLD || site == topology->site_of[rank] ? all : 0;
}
