/*
 * What a member records while its job is traced. Most operations never pass through the daemon, so
 * each member has a ring at the end of the segment, which stays untouched until then. The member
 * writes under its communicator's lock, and the daemon's control thread reads. Nothing acts on it.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "plan/signature.h"

#define TRACE_RING_RECORDS 65536
#define TRACE_RING_ALIGNMENT (64 * KIB) /* the largest page: records are given back by the page */
#define TRACE_ROWS_PER_RECORD 2

/* Kinds below OP_KINDS are operations. */
enum trace_kind {
	TRACE_LAUNCH = 32, /* a graph's work on this communicator; `number` counts the launches */
	TRACE_WAIT,	   /* a thread waited for, and collected, the operation `mark` */
	TRACE_ROWS,	   /* follows an operation with a table: the rows from rank `peer` on */
	TRACE_AFTER, /* follows those: it was to start after `mark` at the site with key `number` */
	TRACE_COMPUTE, /* a graph's compute node, which lasted `ended` less `began` */
};

enum trace_flag {
	TRACE_FAILED = 1,
	TRACE_EXACT = 2,
	TRACE_IN_GRAPH = 4, /* a node of the launch `mark`; its times only give its place in that */
};

/* No two of a member's operations begin at the same tick, so `began` also names one: its *mark*. */
struct trace_record {
	union {
		struct {
			uint64_t began, ended; /* in ticks */
			uint64_t count;	       /* for a receive, what arrived */
			uint64_t number;       /* a collective's sequence, or a message's tag */
		};
		struct trace_row {
			uint64_t sent, received;
		} rows[TRACE_ROWS_PER_RECORD];
	};
	uint64_t mark; /* of a receive's send, or zero if that was not traced */
	uint32_t peer; /* or the root; for a receive, the source that it matched */
	uint8_t kind, type, op, flags;
};

_Static_assert(sizeof(struct trace_record) == 48, "layout");

static inline bool trace_kind_follows(uint8_t kind)
{
	return kind == TRACE_ROWS || kind == TRACE_AFTER;
}

/* Whether its loss counts among the dropped operations. */
static inline bool trace_kind_is_operation(uint8_t kind)
{
	return kind != TRACE_WAIT && !trace_kind_follows(kind);
}

/* All counters only grow. An operation and what follows it are written or dropped together. */
struct trace_ring {
	struct trace_record records[TRACE_RING_RECORDS];
	_Alignas(CACHE_LINE) _Atomic uint64_t head;
	_Atomic uint64_t dropped_operations, dropped_waits;
	_Alignas(CACHE_LINE) _Atomic uint64_t tail; /* the daemon's */
};

#define TRACE_RING_BYTES round_up(sizeof(struct trace_ring), TRACE_RING_ALIGNMENT)

static inline struct trace_ring *trace_ring_of(void *segment, uint64_t segment_bytes,
					       uint32_t members, uint32_t member)
{
	return (void *)((char *)segment + segment_bytes - (members - member) * TRACE_RING_BYTES);
}

/* The node's cycle counter, read without a fence. It is the same in every time namespace. */
static inline uint64_t trace_ticks(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#else
	return clock_now_ns();
#endif
}
