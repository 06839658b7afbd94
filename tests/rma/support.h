/* A rank's domain with one window, as most of these tests want it. */
#pragma once

#include <railyard/rma.h>

#include "tests/system/harness/trial.h"

#define SLOTS_USED "budgets.signals.used"
#define OPTIONS(...) (&(rail_rma_options){ .size = sizeof(rail_rma_options), __VA_ARGS__ })
/* Two rails, since the kernel routes all of 127/8 to loopback. */
#define TWO_RAILS .node.listen = { "127.0.0.1:0", "127.0.0.2:0" }

struct domain {
	rail_client *client;
	rail_rma *rma;
	rail_window window;
	char *memory; /* zeroed */
};

struct domain domain_open(const struct rank *self, const rail_rma_options *options, size_t bytes);
void domain_close(const struct domain *domain);
/* Once every rank has come here. */
void domain_close_together(const struct rank *self, const struct domain *domain);
rail_dev domain_arm(const struct domain *domain);

static inline rail_place place_at(const struct domain *domain, uint64_t offset)
{
	return rail_at(domain->window, offset);
}

static inline rail_peer next_rank(const struct rank *self)
{
	return rail_in_world((uint32_t)((self->rank + 1) % self->size));
}

static inline uint32_t previous_rank(const struct rank *self)
{
	return (uint32_t)((self->rank + self->size - 1) % self->size);
}

uint64_t signal_of(const struct domain *domain, uint32_t context, uint32_t signal);
