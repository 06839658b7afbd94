/*
 * Dependencies between a client's operations, as the daemon sees them.
 *
 * An operation that others wait on has a *mark* in its client's page, which whoever sees it end
 * clears. One that waits has a chain of *edges* there, each naming a mark; its descriptor's
 * `dependency` is the first edge that is not known to be met. Either kind has a *tie* in its
 * member's area, which asks the daemon to look after it. The daemon keeps nothing privately, so a
 * chain needs no more than this memory to survive an upgrade.
 */
#pragma once

#include <stdatomic.h>

#include "ipc/descriptor.h"

#define MAX_MARKS 2048
#define MAX_EDGES 16384
#define MARK_LABEL_BYTES 120
#define AWAITS_BYTES 192 /* "its all-reduce 3 waits for " and a label */

/* A ticket names one use of a mark: a serial times MAX_MARKS, plus the mark's index. */
struct mark {
	_Atomic uint64_t ticket; /* zero once the operation has ended well */
	char label[MARK_LABEL_BYTES];
};

/* In place of a ticket: an earlier message of the same member, which must start first. */
#define EDGE_IS_ORDER BIT(47)
#define EDGE_ORDER_SLOTS 4096

struct mark_board {
	/* A bit for each proxy thread that has found a mark set. It sets the bit and looks once
	 * more; whoever clears a mark then takes the bits, and rings those threads. */
	_Alignas(CACHE_LINE) _Atomic uint64_t waiting_threads;
	_Alignas(CACHE_LINE) struct mark marks[MAX_MARKS];
	_Atomic uint64_t edges[MAX_EDGES]; /* target << 16 | the next edge, counted from one */
};

enum tie_phase {
	TIE_STARTED,
	TIE_WAITING,
	TIE_WANTS_PAYLOAD, /* an eager send is due, and only its rank can read the data */
	TIE_HAS_PAYLOAD,
};

struct tie {
	_Atomic uint32_t serial; /* stored last; zero while unused */
	_Atomic uint32_t phase;
	_Atomic uint64_t ticket;  /* of its own mark, or zero */
	uint64_t sequence;	  /* a collective's */
	struct buffer_ref buffer; /* a message's; if shared, the daemon copies an eager payload */
	uint32_t is_eager, reserved; /* a send that ends as it starts */
};

static inline uint64_t edge_target(uint64_t edge)
{
	return edge >> 16;
}

static inline uint32_t edge_next(uint64_t edge)
{
	return (uint16_t)edge;
}

/* Any number is safe. */
static inline _Atomic uint64_t *edge_at(struct mark_board *board, uint64_t number)
{
	return &board->edges[(number - 1) % MAX_EDGES];
}

static inline struct mark *mark_of(struct mark_board *board, uint64_t ticket)
{
	return &board->marks[ticket % MAX_MARKS];
}

/* False if somebody else had. */
static inline bool mark_clear(struct mark_board *board, uint64_t ticket)
{
	return atomic_compare_exchange_strong(&mark_of(board, ticket)->ticket, &ticket, 0);
}

static inline uint64_t marks_take_waiting_threads(struct mark_board *board)
{
	return atomic_load(&board->waiting_threads) ? atomic_exchange(&board->waiting_threads, 0)
						    : 0;
}
