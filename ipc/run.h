/*
 * Runs a plan's node-local steps. Ranks and the daemon use the same code: each has a `struct run`
 * of its own, and they meet on a board in the segment. No call blocks, and each does at most one
 * round of one phase.
 */
#pragma once

#include "ipc/site.h"

/* One of the plan's members. */
struct run_party {
	struct buffer_ref input, output;
	char *input_at, *output_at; /* NULL until bound, and for another member's private memory */
	struct run_marks *marks;
	uint64_t scalar;
	uint32_t member; /* in the site */
};

struct run {
	const struct plan *plan; /* NULL while there is nothing to run */
	struct run_board *board;
	uint32_t ticket;
	char *scratch;
	/* This participant's parties with steps of their own still to do. Until there are none
	 * the run cannot end; after that the board may pass to another run at any moment. */
	uint64_t owed[PHASES];
	/* Its party, if it has one, and that party's marks: others' polling takes those lines away.
	 */
	uint64_t mine;
	uint32_t own_rounds[PHASES];
	uint64_t members; /* those of the site that take part */
	bool bound;
	bool unclaimable;	  /* this participant cannot reach the buffers */
	uint32_t through[PHASES]; /* rounds that are known to have passed each phase */
	struct run_party *parties;
};

void run_board_reset(struct run_board *board, uint32_t ticket);
void run_marks_reset(struct run_marks *marks);

/* The caller has filled in the parties. `mine` has the one, if any, whose private memory it can
 * touch, and which has yet to do any step. */
void run_begin(struct run *run, const struct plan *plan, struct run_board *board, uint32_t ticket,
	       char *scratch, uint64_t members, uint64_t mine);
/* Reads the board. True if the run has come further. */
bool run_refresh(struct run *run);

static inline bool run_is_done(const struct run *run)
{
	return run->through[PHASE_STORE] == run->plan->rounds;
}

/* Finds the shared buffers. Fails the site if one is out of bounds, but not if its owner went. */
bool run_bind(struct site *site, struct run *run);

/* Whether a buffer that it has found lies in this mapping. */
bool run_uses(const struct run *run, const char *base, uint64_t bytes);

/* Runs a round of one phase's steps on this participant's private memory. True if it did. */
bool run_do_own(struct site *site, struct run *run);
bool run_has_claimable(const struct run *run);
/* Claims a round and runs it. Returns the bytes that it moved, plus one; zero if it got none. */
uint64_t run_claim(struct site *site, struct run *run);
/* The two halves of that, for a GPU's rounds. Both are called within a hold, which the second ends.
 * The first takes the phase's next round if it is ready and is `round`. */
bool run_take_round(struct run *run, enum phase phase, uint32_t round);
void run_finish_round(struct site *site, struct run *run, enum phase phase, uint32_t round);
/* Whether a round of the phase can be claimed, and which. */
bool run_next_round(const struct run *run, enum phase phase, uint32_t *round);
/* For the daemon: so many rounds have passed the network. */
void run_publish_network(struct site *site, struct run *run, uint32_t rounds);
/* The site's members whose own steps the run is waiting for. */
uint64_t run_laggards(const struct run *run);

/* These two need a bound run. A step is run within a hold, and yields the bytes that it moved. */
char *run_address(const struct run *run, struct ref ref, uint32_t round);
uint64_t run_step(struct site *site, const struct run *run, const struct step *step,
		  uint32_t round);
