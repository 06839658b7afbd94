/* Which node each rank is on, and which CPUs each node and rank may use. */
#pragma once

#include <sched.h>

#include "base/fault.h"
#include "tools/run/launch.h"

struct seat {
	uint32_t node, local_rank, local_size;
};

struct seat placement_seat(const struct launch *launch, uint32_t rank);

/* CPUs by socket and then by core, so that a run of them shares as much hardware as it can. */
struct cpu_list {
	uint32_t count;
	uint16_t cpus[CPU_SETSIZE];
};

int placement_allowed_cpus(struct cpu_list *allowed, struct fault *fault);
cpu_set_t placement_node_cpus(const struct cpu_list *allowed, uint32_t nodes, uint32_t node);
cpu_set_t placement_rank_cpus(const struct cpu_list *allowed, uint32_t nodes, struct seat seat);
