/*
 * A sealed memfd for each attached client. The daemon creates it. The client maps it, and so do
 * the ranks that share a segment with the client, in order to wake it.
 */
#pragma once

#include <stdatomic.h>

#include "ipc/tie_layout.h"

#define MAX_ALLOCATIONS 4096

/* Names an allocation within its client: generation * MAX_ALLOCATIONS + index, and never zero. */
static inline uint32_t handle_index(uint32_t handle)
{
	return handle % MAX_ALLOCATIONS;
}

#define CALL_LOG_DEPTH 32

/* The keys of the sites for which the client has lately rung its doorbell. */
struct call_log {
	_Atomic uint64_t count;
	_Atomic uint64_t sites[CALL_LOG_DEPTH];
};

/* Before ringing, by one thread at a time. */
void call_log_write(struct call_log *log, uint64_t site);
/* Copies the calls since `*seen`, which it advances. Zero if there are none, or some are lost. */
uint32_t call_log_read(const struct call_log *log, uint64_t *seen, uint64_t sites[CALL_LOG_DEPTH]);

struct client_page {
	_Atomic uint32_t bell; /* the futex that all of the client's threads sleep on */
	_Atomic uint32_t sleepers;
	/* The daemon raises this, and rings, when an allocation that the client mapped is freed. */
	_Atomic uint32_t unmap_epoch;
	/* The daemon has taken this client over, and holds no lifeline of it yet. */
	_Atomic uint32_t wants_lifeline;
	/* Nonzero during a handover: for so long a closed lifeline is not the daemon's death. It is
	 * no time, since the client's clock may be another namespace's. The next daemon clears it,
	 * after it has set `wants_lifeline`. */
	_Atomic uint64_t handover_patience_ns;
	_Atomic uint32_t handovers; /* raised before the patience is set */
	/* By index, the handles of the client's allocations. The daemon writes them. */
	_Alignas(CACHE_LINE) _Atomic uint32_t live[MAX_ALLOCATIONS];
	struct mark_board marks;
	_Alignas(CACHE_LINE) struct call_log calls;
};

/* A client's threads sleep in two classes, so that work for one does not wake the other. */
enum sleeper {
	SLEEPER_WAITER = 1,
	SLEEPER_HELPER = 2,
};

/* Wakes the sleepers in the mask `whom`. Never blocks. */
void client_page_wake(struct client_page *page, uint32_t whom);
/* Sleeps until `deadline_ns`, unless the bell has rung since it read as `seen`. */
void client_page_sleep(struct client_page *page, enum sleeper as, uint32_t seen,
		       uint64_t deadline_ns);

static inline void client_page_ring(struct client_page *page)
{
	client_page_wake(page, SLEEPER_WAITER | SLEEPER_HELPER);
}
