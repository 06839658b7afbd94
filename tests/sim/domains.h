/* One-sided domains of simulated ranks, who make device.h's calls. A wait that would block returns
 * -EAGAIN instead, so a rank checks for room before it posts. */
#pragma once

#include "tests/sim/cluster.h"

#define RAIL_DEV_AWAIT(dev, word, base, wait) (rail_dev_error(dev) ? rail_dev_error(dev) : -EAGAIN)
#define RAIL_DEV_REFUSE rail_dev_complain
#define RAIL_DEV_POSTED(dev) sim_domain_ring((dev)->owner)

struct sim_domain;

/* As the library does, unless the domain is armed. */
void sim_domain_ring(struct sim_domain *domain);

#include <railyard/device.h>

#define SIM_WINDOW RAIL_MAX_WINDOWS

struct sim_domain {
	struct sim_rank *rank;
	rail_dev dev;
	uint32_t generation;
	unsigned char *memory; /* of its one window, SIM_WINDOW */
};

/* The window is zeroed, and on the rank's GPU if the rank is. */
void sim_domain_open(struct sim_domain *domain, struct sim_rank *rank, uint32_t generation,
		     rail_shape shape, uint64_t window_bytes);
int sim_domain_close(const struct sim_domain *domain);
/* From now on it posts as a kernel does, with no doorbell. */
void sim_domain_arm(struct sim_domain *domain);
bool sim_domain_has_room(const struct sim_domain *domain, uint32_t context);
uint64_t sim_signal(const struct sim_domain *domain, uint32_t context, uint32_t signal);
uint64_t sim_counter(const struct sim_domain *domain, uint32_t context, uint32_t counter);
/* Whether a wait is over, given its result. An error fails the test. */
bool sim_is_over(const struct sim_domain *domain, int result);

static inline rail_place sim_at(uint64_t offset)
{
	return rail_at(SIM_WINDOW, offset);
}

#define SIM_RUN_UNTIL(sim, condition)                                          \
	for (uint64_t limit_ns = (sim)->now_ns + SIM_TIMEOUT_NS; !(condition); \
	     sim_run_steps(sim, 1))                                            \
	sim_check(sim, (sim)->now_ns < limit_ns, "%s stayed false", #condition)
