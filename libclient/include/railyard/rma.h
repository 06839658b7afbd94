/*
 * One-sided puts, gets, signals and barriers, from host threads. Kernels have the same calls in
 * device.h. Results, threads, fork and options are as in rail.h.
 *
 *	rail_rma_create(comm, &(rail_rma_options){ sizeof(rail_rma_options), .signals = 1 }, &rma);
 *	rail_window_create(rma, memory, bytes, &window);
 *	rail_put(rma, 0, rail_in_world(1), rail_at(window, 0), rail_at(window, 0), bytes,
 *		 rail_weak(0, 1));
 *	rail_signal_wait(rma, 0, 0, 1, 64);	// on rank 1
 *
 * A domain (rail_rma) has windows of memory and numbered contexts. A context is a queue of
 * transfers with its own signals, counters and barriers; a transfer on context 2 names a signal of
 * its peer's context 2.
 *
 * The memory model, for host threads and kernels alike:
 *
 * 1. Posting releases: a transfer sees what its thread wrote, or synchronised with, before the
 *    call. Transfers are "earlier" and "later" by the order of their calls; among threads that do
 *    not synchronise, that order is not known.
 * 2. Transfers land in any order, and a put's bytes in any order. A value lands in one store.
 * 3. Reading or waiting for a signal, a counter or a value acquires.
 * 4. A weak signal covers its own put: whoever sees it sees that data. A strong signal also covers
 *    every earlier put, value and signal from that rank to that peer on that context.
 * 5. A put is complete when its source may be written again, and a get when its data is here. A
 *    counter tells that of the transfers that name it, and a flush of all earlier ones on the
 *    context. Neither says that a put has landed, but what is posted afterwards to that peer on
 *    that context lands after it, and a get reads it.
 * 6. A counting barrier orders no data. After a release barrier, every member's earlier puts and
 *    signals to this rank on that context are visible, its earlier gets there are complete, and so
 *    are this rank's own transfers.
 * 7. Nothing else is ordered: not two contexts, two peers, or transfers and collectives.
 *
 * Windows in device memory keep this model. A transfer is not work on a stream: the host posts one
 * once the kernels that use its memory have ended, and launches its readers after the signal.
 *
 * Every wait ends. One that sees no change for the communicator's timeout fails the communicator,
 * and so does any rank's death, or a wait for a signal or a value once every other rank has left. A
 * bad argument is refused with nothing posted.
 */
#ifndef RAILYARD_RMA_H
#define RAILYARD_RMA_H

#include <railyard/rail.h>
#include <railyard/rma_types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A transfer met a window or a domain that its peer had destroyed. It fails the communicator. */
#define RAIL_ERR_STALE (-ESTALE)

typedef struct rail_rma rail_rma;

/*
 * Kernels on the CUDA device of the ordinal `device` use the domain. Host threads may then flush it
 * and wait for values, but cannot post or use its slots. Each rank chooses for itself.
 */
#define RAIL_ON_GPU 1u

/* Each signal, counter and barrier is one slot of the node's `budget.signals`, and starts at 0. */
typedef struct rail_rma_options {
	size_t size;
	uint32_t contexts;		      /* default 1 */
	uint32_t signals, counters, barriers; /* of each context; default none */
	uint32_t ring_entries;		      /* of each context: a power of two; default 1024 */
	uint32_t flags;			      /* RAIL_ON_GPU */
	int device;
} rail_rma_options;

/* ---- Domains and windows ----
 *
 * Creating either is a collective of the communicator, and succeeds on all ranks or on none.
 * Destroying is not: it flushes this rank's transfers, and peers' later ones are refused with
 * RAIL_ERR_STALE. So end each context with a release barrier, unless signals tell that all has
 * come.
 */

RAIL_API int rail_rma_create(rail_comm *comm, const rail_rma_options *options, rail_rma **rma);
/* Destroys its windows too. After the communicator is destroyed, this is the only call left. If it
 * is armed for a GPU, that ends its kernels' waits, and waits for all of the GPU's work. */
RAIL_API int rail_rma_destroy(rail_rma *rma);
/* Zero, or the error that has failed the communicator. */
RAIL_API int rail_rma_check(rail_rma *rma);

/* The memory lies in one allocation of rail_mem_alloc(), of either kind, at a multiple of 8. Ranks
 * may give different kinds and lengths, and NULL for none. */
RAIL_API int rail_window_create(rail_rma *rma, void *memory, uint64_t bytes, rail_window *window);
RAIL_API int rail_window_destroy(rail_rma *rma, rail_window window);

RAIL_API int rail_team_size(const rail_rma *rma, rail_team team);
/* This rank's index in the team. */
RAIL_API int rail_team_index(const rail_rma *rma, rail_team team);
RAIL_API int rail_team_world_rank(const rail_rma *rma, rail_peer peer);

/*
 * Fills in `dev`, whose size the caller has set, for those who use device.h: kernels with
 * RAIL_ON_GPU, and otherwise host threads. They cannot wake the daemon, so it polls their rings
 * until each arm has had its disarm.
 */
RAIL_API int rail_rma_arm(rail_rma *rma, rail_dev *dev);
/* Once those kernels have ended. Returns what rail_rma_check() does. */
RAIL_API int rail_rma_disarm(rail_rma *rma);

/* ---- Transfers. A call returns once it is posted, and waits while the ring is full. ---- */

/* `to` is in the peer's window and `from` in this rank's. */
RAIL_API int rail_put(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to,
		      rail_place from, uint64_t bytes, rail_notify notify);
/* The low 1, 2, 4 or 8 bytes of `value`, to an offset that is a multiple of that. */
RAIL_API int rail_put_value(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to,
			    uint64_t value, uint32_t bytes, rail_notify notify);
/* `to` is in this rank's window and `from` in the peer's. It takes a counter, but no signal. */
RAIL_API int rail_get(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to,
		      rail_place from, uint64_t bytes, rail_notify notify);
/* Adds to a peer's signal, with no data. */
RAIL_API int rail_signal(rail_rma *rma, uint32_t context, rail_peer peer, rail_notify notify);

RAIL_API int rail_flush(rail_rma *rma, uint32_t context);
/* 1 if a flush would return at once, and 0 if not. `mark` may be NULL. If it points to zero, the
 * call notes there what has been posted so far, and later calls with it ask about that alone. */
RAIL_API int rail_try_flush(rail_rma *rma, uint32_t context, uint64_t *mark);

/* ---- Signals, counters and values. Waits compare as rail_reached() does. ---- */

RAIL_API int rail_signal_read(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t *value);
RAIL_API int rail_signal_wait(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t least,
			      uint32_t bits);
/* `from` is the world rank whose add is awaited, which may be this one, or RAIL_ANYONE. A timeout
 * names it, and its leaving ends the wait. */
RAIL_API int rail_signal_wait_from(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t least,
				   uint32_t bits, uint32_t from);
/* Makes the signal and its shadow read `value`. No add or wait may be under way. */
RAIL_API int rail_signal_reset(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t value);

/* A signal's shadow is this rank's own tally of what it expects. `shadow` may be NULL. */
RAIL_API int rail_shadow_add(rail_rma *rma, uint32_t context, uint32_t signal, uint64_t add,
			     uint64_t *shadow);
/* Waits for the signal to reach its shadow. */
RAIL_API int rail_shadow_wait(rail_rma *rma, uint32_t context, uint32_t signal, uint32_t bits);
/* Waits for the signal to be `least_gain` past its shadow, and then moves the shadow up to it, by
 * `gain`, which may be NULL. One thread at a time. */
RAIL_API int rail_shadow_follow(rail_rma *rma, uint32_t context, uint32_t signal,
				uint64_t least_gain, uint32_t bits, uint64_t *gain);

RAIL_API int rail_counter_read(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t *value);
RAIL_API int rail_counter_wait(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t least,
			       uint32_t bits);
RAIL_API int rail_counter_reset(rail_rma *rma, uint32_t context, uint32_t counter, uint64_t value);

/* Waits on a word of a host window that peers put values in: of 4 bytes if `bits` is at most 32,
 * and else of 8. `from` is as for rail_signal_wait_from(). */
RAIL_API int rail_value_wait(rail_rma *rma, const void *word, uint64_t least, uint32_t bits,
			     uint32_t from);

/* ---- Barriers ----
 *
 * One thread of each member calls it. A barrier keeps the team and the kind of its first use, and
 * takes one slot whatever the team's size.
 */

RAIL_API int rail_team_barrier(rail_rma *rma, uint32_t context, uint32_t barrier, rail_team team,
			       rail_barrier_kind kind);

/* ---- Interrupting ---- */

/*
 * While the calling thread waits in any of these calls, `hook` is called about every 50 ms. If it
 * returns nonzero, the communicator is aborted. NULL removes it. This is for language runtimes that
 * handle Ctrl-C themselves.
 */
RAIL_API void rail_rma_on_wait(int (*hook)(void *context), void *context);

#ifdef __cplusplus
}
#endif

#endif
