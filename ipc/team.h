/* The teams of one-sided calls, as one rank sees them. */
#pragma once

#include <railyard/rma_types.h>

#include "plan/topology.h"

const char *team_name(uint32_t team);
uint32_t team_size(const struct topology *topology, uint32_t rank, rail_team team);
uint32_t team_index(const struct topology *topology, uint32_t rank, rail_team team);
/* RAIL_ANYONE if there is no such team or member. */
uint32_t team_world_rank(const struct topology *topology, uint32_t rank, rail_peer peer);
/* Those of a site's members that are in the team, a bit each. */
uint64_t team_members_at(const struct topology *topology, uint32_t rank, rail_team team,
			 uint32_t site);
