/* Test data and the results that it must give, computed with none of the product's code. */
#pragma once

#include <railyard/rail.h>

#include "base/util.h"

#define TYPES (RAIL_F8E5M2 + 1)
#define OPS (RAIL_XOR + 1)
/* A prime, so that no chunk or shard that is out of place lands on a copy of itself. */
#define PERIOD 1021
/* In place of a rank: the reduction over all of them. */
#define ALL_RANKS (-1)

/* Each rank's input is a sequence of elements, drawn from the seed, that repeats every PERIOD. */
struct inputs {
	uint64_t seed;
	rail_type type;
	rail_op op;
	int ranks;
	int nodes;
	/* With it floats use all their bits. Without, no order of summing them needs rounding. */
	bool exact;
};

uint64_t hash_of(uint64_t a, uint64_t b);

size_t type_bytes(rail_type type);
bool type_is_float(rail_type type);
bool op_applies(rail_op op, rail_type type);
/* Rounds to nearest, ties to even. Finite values must be in range. */
void float_store(rail_type type, void *element, double value);
double float_load(rail_type type, const void *element);

void inputs_fill(const struct inputs *inputs, int rank, void *data, uint64_t count);
/* The rank's factor for RAIL_PREMUL_SUM. */
void inputs_scalar(const struct inputs *inputs, int rank, void *element);
/* Checks that `data` holds the elements from `first` on of a rank's input, or of ALL_RANKS. */
void inputs_check(const struct inputs *inputs, int rank, uint64_t first, const void *data,
		  uint64_t count);

/* Bytes that depend on the seed and the position, and never repeat. */
void pattern_fill(void *data, size_t bytes, uint64_t seed);
void pattern_check(const void *data, size_t bytes, uint64_t seed);
bool pattern_matches(const void *data, size_t bytes, uint64_t seed);
