/* What one line of the report is made from: times, traffic and wrong values. */
#pragma once

#include <railyard/rail.h>

#include "base/util.h"

/* Each power of two has this many buckets, so a percentile is within 0.4%. */
#define TALLY_STEP_BITS 7
#define TALLY_MOST_BITS 40
#define TALLY_BUCKETS ((TALLY_MOST_BITS - TALLY_STEP_BITS + 1) << TALLY_STEP_BITS)

struct tally {
	uint64_t elapsed_ns; /* in which the messages went; the longest, once merged */

	/* The rest add up. */
	uint64_t messages, bytes, wrong;
	uint64_t samples, sampled_ns;
	uint64_t buckets[TALLY_BUCKETS];
};

void tally_sample(struct tally *tally, uint64_t ns);
void tally_merge(struct tally *sum, const struct tally *part);
/* Collective: merges every rank's. */
int tally_share(struct tally *tally, rail_comm *comm);
/* By nearest rank. Zero if there are no samples. */
double tally_percentile_us(const struct tally *tally, unsigned percent);
