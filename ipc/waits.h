/*
 * What a rank is blocked in, and how long its latest collectives took it: the evidence for
 * `railctl why`. Only durations leave a process, since clocks differ.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "plan/signature.h"

#define BOARD_WAITS 8
#define LAPS_KEPT 32
/* A quicker collective leaves no lap, and so costs no store. */
#define LAP_LEAST_NS (500 * NS_PER_US)
/* A stalled collective may be a mismatch that exchanged nothing; a message may simply be early. */
#define COLLECTIVE_STALL_NS (200 * NS_PER_MS)
#define MESSAGE_STALL_NS (700 * NS_PER_MS)

enum waiter {
	WAITER_NONE,
	WAITER_FOR_ALL,
	WAITER_FOR_ANY, /* another operation's end would release it too */
};

/* Who cares about an operation. Zeroed before it is posted. */
struct attention {
	_Atomic uint32_t waiter; /* enum waiter */
	_Atomic uint32_t looks;	 /* calls that have tested it or waited for it */

	/* The watch's own. */
	bool is_relayed; /* a thread is blocked in something that waits for it */
	uint32_t looks_seen;
	uint64_t since_ns, seen_ns;
};

/* An operation that a thread is blocked in. A later collective stands for the first pending one. */
struct board_wait {
	struct signature signature;
	uint64_t sequence; /* a collective's */
	uint64_t tag;
	uint64_t waited_ns, stalled_ns; /* the second is the part since it last made progress */
	uint32_t message;		/* an entry id, or zero */
	uint32_t waiter;
};

/* One collective, from its posting to its end. */
struct lap {
	_Atomic uint64_t sequence;
	_Atomic uint64_t ended_ns;
	_Atomic uint32_t took_us;
	_Atomic uint32_t kind;
};

/* In a member's area. */
struct wait_board {
	_Atomic uint32_t serial; /* odd while `count` and `waits` are being written */
	uint32_t count;
	struct board_wait waits[BOARD_WAITS];
	struct lap laps[LAPS_KEPT]; /* by sequence */
	_Atomic uint64_t gone_ns;   /* the daemon's: when it saw the member go, by its own clock */
};

/* For the one thread that tests or waits for the operation. It needs no lock. */
static inline void attention_begin(struct attention *attention, enum waiter waiter)
{
	uint32_t looks = atomic_load_explicit(&attention->looks, memory_order_relaxed);

	atomic_store_explicit(&attention->looks, looks + 1, memory_order_relaxed);
	atomic_store_explicit(&attention->waiter, waiter, memory_order_relaxed);
}

static inline void attention_end(struct attention *attention)
{
	atomic_store_explicit(&attention->waiter, WAITER_NONE, memory_order_relaxed);
}

static inline void wait_board_add_lap(struct wait_board *board, uint64_t sequence, uint32_t kind,
				      uint64_t took_ns, uint64_t ended_ns)
{
	struct lap *lap = &board->laps[sequence % LAPS_KEPT];

	if (took_ns < LAP_LEAST_NS)
		return;
	atomic_store_explicit(&lap->took_us, (uint32_t)MIN(took_ns / NS_PER_US, UINT32_MAX),
			      memory_order_relaxed);
	atomic_store_explicit(&lap->ended_ns, ended_ns, memory_order_relaxed);
	atomic_store_explicit(&lap->kind, kind, memory_order_relaxed);
	atomic_store_explicit(&lap->sequence, sequence, memory_order_release);
}
