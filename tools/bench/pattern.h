/*
 * What ranks put in their buffers, and what must come out. Values depend on rank and position, and
 * are chosen so that a reduction has one right answer however it is grouped and wherever it
 * rounds. The arithmetic here shares nothing with the product's.
 */
#pragma once

#include <railyard/rail.h>

#include "base/util.h"

/* A reduction's values repeat after this many elements: a prime, so no chunk size hides in it. */
#define PATTERN_PERIOD 8191
/* As a source: the reduction over all ranks. */
#define PATTERN_REDUCED (-1)

struct pattern {
	/* Set by the caller. */
	rail_type type;
	rail_op op;
	bool reduces; /* otherwise data only moves, and elements are any bits at all */
	bool exact;
	int rank, ranks;
	uint64_t round; /* a new round changes every value, so that stale data shows */

	/* Set by pattern_prepare(). */
	unsigned char scalar[8]; /* this rank's factor in a pre-multiplied sum */
	uint64_t own[PATTERN_PERIOD], reduced[PATTERN_PERIOD];
};

/* `count` elements, which stand for those from `first` on in the input of `source`. */
struct stretch {
	void *data;
	uint64_t count;
	int source;
	uint64_t first;
};

/* Bits that change with either argument. */
uint64_t pattern_noise(uint64_t stream, uint64_t position);

void pattern_prepare(struct pattern *pattern);
void pattern_fill(const struct pattern *pattern, struct stretch stretch);
/* Makes every element wrong. */
void pattern_spoil(const struct pattern *pattern, struct stretch stretch);
uint64_t pattern_count_wrong(const struct pattern *pattern, struct stretch stretch);
