/*
 * What the tests of the CPU's folds and of the GPU's share. A trial's buffers lie in one arena,
 * between guard bytes, and the whole arena is compared with what the scalar reference leaves there.
 */
#pragma once

#include "base/fold.h"

#define MOST_SOURCES 16384
#define MOST_TARGETS 65
#define ARENA_BYTES (8 * MIB)

#define FOR_TYPES(type) for (enum element_type type = 0; (type) < ELEMENT_TYPES; (type)++)
#define FOR_FLOATS(type) \
	for (enum element_type type = ELEMENT_F16; (type) < ELEMENT_TYPES; (type)++)
#define FOR_OPS(op, type) \
	for (enum reduction op = 0; (op) < REDUCTIONS && reduction_applies(op, type); (op)++)

extern unsigned char trial_arena[ARENA_BYTES];
extern size_t trial_arena_used;
extern struct fold_source trial_sources[MOST_SOURCES];
extern void *trial_targets[MOST_TARGETS];
/* What check() and the tests below try. */
extern void (*trial_subject)(const struct fold *);

uint32_t random_below(uint32_t limit);
void put_bits(enum element_type type, const void *data, size_t index, uint64_t bits);

/* More of the arena, starting so far past a cache line. */
void *take_buffer(size_t bytes, size_t misalignment);
/* Starts a trial with plain sources and targets, whose elements are left for the caller to fill. */
struct fold blank_fold(enum element_type type, enum reduction op, uint32_t source_count,
		       uint32_t target_count, size_t count);
/* Starts one with any values, factors and weights, and with some targets in place. */
struct fold random_fold(enum element_type type, enum reduction op, uint32_t source_count,
			uint32_t target_count, size_t count);

void check_run(const struct fold *fold, void (*run)(const struct fold *));
void check(struct fold fold);

void test_every_pair_of_edges(void **state);
void test_every_small_pattern(void **state);
void test_every_rounding_boundary(void **state);
void test_averages_do_not_overflow(void **state);
