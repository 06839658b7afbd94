/*
 * Decides what one rank does next, and keeps its times. Pure: the caller posts the transfers, and
 * says when they end and what time it is.
 */
#pragma once

#include "tools/replay/program.h"

/* Transfers in flight. The rank's earliest unfinished one may go beyond this, so the bound cannot
 * deadlock: the earliest of all ranks' is the earliest on every rank that it involves. */
#define SCHEDULE_WINDOW 256

struct tally {
	uint64_t total_ns, compute_ns;
	uint64_t communication_ns; /* with a transfer in flight */
	uint64_t exposed_ns;	   /* of that, with nothing computing */
	struct kind_tally {
		uint64_t count, bytes;
		uint64_t time_ns; /* with one of this kind in flight */
	} kinds[TRANSFER_KINDS];
};

/* Its clock starts at zero. `program` must outlast it. NULL when memory has run out. */
struct schedule *schedule_new(const struct program *program, double compute_scale);
void schedule_free(struct schedule *schedule);

/* Moves the clock on, ending compute on the way. Each starts when it could have, so a caller that
 * wakes late does not stretch a chain of them. */
void schedule_advance(struct schedule *schedule, uint64_t now_ns);
/* A transfer to post now, or NULL. */
const struct transfer *schedule_take(struct schedule *schedule);
void schedule_end_transfer(struct schedule *schedule, const struct transfer *transfer);
/* When compute next ends, or NEVER. */
uint64_t schedule_deadline(const struct schedule *schedule);
const struct tally *schedule_tally(const struct schedule *schedule);
