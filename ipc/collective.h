/* Turns the members' ring entries for one sequence number into a run, for ranks and the daemon. */
#pragma once

#include "ipc/run.h"

#define PLAN_CACHE_SIZE 16

struct cached_plan {
	struct plan plan;
	uint64_t private_inputs, private_outputs;
	bool reusable; /* not a failed plan, nor one made from tables that are no part of its key */
	bool all_small, has_spare_output;
};

struct collective {
	uint64_t sequence; /* of the operation at the head, counted from 1 */
	uint32_t seen;	   /* members known to have posted it */
	/* Every member holds all that it needs and computes its own result: there is no board. */
	bool self_served;
	bool may_be_over; /* the daemon opens it again, and the members may not need it any more */
	struct run run;
	struct cached_plan *current;		    /* the one that was last looked up */
	struct cached_plan *cache[PLAN_CACHE_SIZE]; /* latest first; allocated on first use */
};

int collective_init(struct collective *collective, const struct site *site);
void collective_destroy(struct collective *collective);

static inline uint64_t stamp_of(uint64_t sequence, bool is_inline)
{
	return sequence * 2 + is_inline;
}

static inline bool stamp_is_inline(uint64_t stamp)
{
	return stamp % 2;
}

static inline uint64_t stamp_sequence(uint64_t stamp)
{
	return stamp / 2;
}

/*
 * Begins the run once every member has posted. A member passes its own buffers. False until then,
 * and if the members disagree, which fails the site.
 */
bool collective_open(struct collective *collective, struct site *site, const void *input,
		     void *output);
/* The plan, if it is in the cache, for a lone site whose members all give their inputs inline. */
const struct plan *collective_find_self_served(const struct collective *collective,
					       const struct signature *signature);
/* Computes this member's result of a self-served operation, from its input and the others' rings.
 */
void collective_serve_self(const struct plan *plan, struct site *site, uint64_t sequence,
			   const void *input, void *output);

/* Drops the run, if any, and turns to `sequence`. */
static inline void collective_seek(struct collective *collective, uint64_t sequence)
{
	collective->sequence = sequence;
	collective->seen = 0;
	collective->run.plan = NULL;
}

/* Fail the site with both values and both ranks. */
void collective_fail_mismatch(struct site *site, uint64_t sequence, const struct signature *a,
			      uint32_t rank_a, const struct signature *b, uint32_t rank_b);
void collective_fail_counts(struct site *site, uint64_t sequence, const struct signature *signature,
			    const struct count_conflict *conflict);
