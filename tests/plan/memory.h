/*
 * Symbolic memory. An element holds no number but an expression over the ranks' inputs, so one run
 * stands for all data. Expects plans that have passed inspect_site(). False leaves a fault.
 */
#pragma once

#include "tests/plan/scenario.h"

#define MEMORY_MAX_RANKS 128

struct memory;
struct cell;

/* A step in one round on one site. */
struct turn {
	uint32_t site, round;
	const struct step *step;
};

struct memory *memory_new(struct scenario *s);
void memory_free(struct memory *memory);

/* A round inherits scratch from an earlier one, none of which it may read. */
void memory_admit_round(struct memory *memory, uint32_t site, uint32_t round);
/* Runs a copy or a reduction. */
bool memory_compute(struct memory *memory, struct turn turn);
/* Starts a send: copies its elements to `*copy`, which the caller frees, or if `copy` is NULL lends
 * them, so that nothing may change them until they land. */
bool memory_offer(struct memory *memory, struct turn send, struct cell **copy);
bool memory_land(struct memory *memory, struct turn send, const struct cell *copy,
		 struct turn receive);
/* Ends every loan. */
void memory_cancel_sends(struct memory *memory);
/* Checks every output. Equal digests mean equal bits, whatever the data. */
bool memory_verify(struct memory *memory, uint64_t *digest);
