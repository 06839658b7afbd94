/*
 * A rank's part of a compiled graph, as the daemon sees it. The *program* is an allocation of the
 * rank's. Its *steps* on one communicator are a *lane*, and there the daemon posts and finishes
 * operations in the member's place. Like a tie, a lane has no state but this memory.
 */
#pragma once

#include <stdatomic.h>

#include "ipc/descriptor.h"

/* The mailbox's first entries serve eager sends, each with its own part of the arena. */
#define LANE_EAGER_ENTRIES 32

/* A program begins so. Edges (nodes' numbers), steps and tables follow. */
struct program_head {
	_Atomic uint64_t launched; /* raising it is the whole of a launch */
	_Alignas(
		CACHE_LINE) _Atomic uint64_t done[]; /* by node: the last launch that finished it */
};

struct lane_step {
	struct descriptor descriptor;
	uint64_t table;	      /* its offset in the program, if the operation has one */
	uint64_t input_bytes; /* for status */
	uint32_t node;
	uint32_t first_edge, edge_count;
	uint32_t is_awaited_elsewhere; /* by a step of another lane */
};

struct lane_spec {
	uint64_t bytes;	       /* of the program */
	uint64_t edges, steps; /* offsets in it */
	uint32_t handle;
	uint32_t node_count, edge_count, step_count;
	uint32_t is_never_eager, reserved;
};

/* How far the daemon has come. */
struct lane_cursor {
	_Atomic uint64_t launch;	  /* the one that the rest is about */
	_Atomic uint64_t finished_launch; /* the last whose steps have all ended */
	_Atomic uint32_t started;
	uint32_t edges_met;	      /* of the next step */
	_Atomic uint32_t entries_end; /* no message under way has this entry, or a later one */
};
