/* A matched message that is too large to be eager: its slots, and its run. */
#pragma once

#include "ipc/entry_list.h"
#include "ipc/run.h"

/* Returns the slot plus one, or zero if all of the member's are busy. */
uint8_t slot_acquire(struct site *site, uint32_t member);
/* Has every receiver with waiting pairs try them again. */
void slot_announce_change(struct site *site);

/* Changes whenever a pair on this site moves, and means nothing else. */
uint64_t pair_activity(const struct site *site);

/* Puts the pair on a slot that it holds and marks its entries on this site as running. */
void pair_start(struct site *site, uint32_t member, uint32_t slot, const struct pair *pair);

/* A participant's side of a running pair. Zeroed is idle. */
struct pair_run {
	struct run run;
	struct run_party parties[2];
	struct plan plan;
	struct pair pair;
	uint32_t member, slot;
	uint64_t plan_key;
};

/*
 * Begins the run of the pair that a slot holds; false if it holds none. A member passes the end
 * that it is (MESSAGE_SENDER or MESSAGE_RECEIVER) and its buffer, the daemon zero and NULL.
 */
bool pair_run_open(struct pair_run *run, struct site *site, uint32_t member, uint32_t slot,
		   uint64_t mine, void *buffer);
/* Whether the slot still holds this run's pair. */
bool pair_run_is_current(const struct pair_run *run, const struct site *site);
/* For whoever sees the run done. The first ends the entries and frees the slots. */
void pair_run_finish(struct pair_run *run, struct site *site);
