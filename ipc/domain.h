/* A one-sided domain's shared area, and the checks that the library and the daemon both make. */
#pragma once

#include "base/fault.h"
#include "ipc/team.h"

#define DEFAULT_RING_ENTRIES 1024

/* How the library names a domain, or one of its windows, to the daemon. */
struct domain_spec {
	/* The same on every rank, and above that of each domain that this rank has had before on
	 * the communicator. A transfer carries it, so a late one cannot reach a newer domain. */
	uint32_t generation;
	rail_shape shape;
	rail_window window;
	uint32_t reserved;
	uint64_t offset;
};

int shape_check(const rail_shape *shape, struct fault *fault);

/* What the domain takes of the ledger. */
static inline uint64_t shape_slots(const rail_shape *shape)
{
	return (uint64_t)shape->contexts * rail_shape_slots(shape);
}

/* The area, and then the state of host threads. */
uint64_t domain_area_bytes(const rail_shape *shape, const struct topology *topology);
/* The view of a zeroed area of that size, but for the timeout and the owner. It writes nothing. */
rail_dev domain_view(const rail_shape *shape, const struct topology *topology, uint32_t rank,
		     void *area);
/* Fills in the ranks of the teams. */
void domain_format(const rail_dev *view, const struct topology *topology);

static inline uint32_t window_index(rail_window window)
{
	return window % RAIL_MAX_WINDOWS;
}

static inline bool range_fits(uint64_t offset, uint64_t bytes, uint64_t room)
{
	return offset <= room && bytes <= room - offset;
}

#define NOTIFY_SIGNAL (RAIL_NOTIFY_WEAK | RAIL_NOTIFY_STRONG)

static inline bool notify_is_good(const rail_shape *shape, rail_notify notify)
{
	return !(notify.flags & ~(NOTIFY_SIGNAL | RAIL_NOTIFY_COUNTER)) &&
	       (!(notify.flags & NOTIFY_SIGNAL) || notify.signal < shape->signals) &&
	       (!(notify.flags & RAIL_NOTIFY_COUNTER) || notify.counter < shape->counters);
}

/* "put", "get" and so on. */
const char *entry_name(uint32_t kind);
/* All but its peer and its windows. The text says only what is wrong. */
int entry_check(const rail_shape *shape, const struct rail_entry *entry, struct fault *fault);
/* These two set -EINVAL, with such a text. */
int entry_refuse_peer(const rail_dev *view, rail_peer peer, struct fault *fault);
int entry_refuse_range(uint64_t offset, uint64_t bytes, uint64_t room, uint32_t rank,
		       struct fault *fault);

/* Appends what is wrong with a wait that was refused. */
void wait_append_refusal(struct fault *fault, const rail_shape *shape,
			 const struct rail_wait *wait);
/* Appends "signal 3 of context 0 to reach 10 (it is at 7)" and the like. */
void wait_append_goal(struct fault *fault, const struct rail_wait *wait);
