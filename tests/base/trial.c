/* Made-up folds, and their comparison with the scalar reference. */
#include "tests/base/trial.h"

#include <math.h>

#include "tests/base/harness.h"
#include "tests/base/reference.h"

#define GUARD 0xa5

static uint64_t seed = 1;

_Alignas(CACHE_LINE) unsigned char trial_arena[ARENA_BYTES];
static unsigned char before[ARENA_BYTES], expected[ARENA_BYTES];
size_t trial_arena_used;
struct fold_source trial_sources[MOST_SOURCES];
void *trial_targets[MOST_TARGETS];
void (*trial_subject)(const struct fold *);

uint32_t random_below(uint32_t limit)
{
	return (uint32_t)(random_next(&seed) % limit);
}

void *take_buffer(size_t bytes, size_t misalignment)
{
	size_t start = round_up(trial_arena_used, CACHE_LINE) + misalignment;
	size_t end = start + bytes + CACHE_LINE;

	assert_true(end <= ARENA_BYTES);
	memset(trial_arena + trial_arena_used, GUARD, end - trial_arena_used);
	trial_arena_used = end;
	return trial_arena + start;
}

void put_bits(enum element_type type, const void *data, size_t index, uint64_t bits)
{
	memcpy((char *)data + index * element_bytes(type), &bits, element_bytes(type));
}

static uint64_t largest_bits(enum element_type type)
{
	return reference_encode(type, INFINITY) - (type != ELEMENT_F8E4M3);
}

/* Zeroes, subnormals, the largest values, infinities, NaNs of both kinds; the ends of integers. */
#define EDGES 16
static uint64_t edge_bits(enum element_type type, unsigned which)
{
	uint64_t sign = BIT(8 * element_bytes(type) - 1);
	uint64_t top = element_is_float(type) ? largest_bits(type) : sign - 4;
	uint64_t one = element_is_float(type) ? reference_encode(type, 1) : 2;
	const uint64_t edges[EDGES / 2] = { 0, 1, 3, one, top, top + 1, top + 2, sign - 1 };

	return edges[which / 2] ^ (which % 2 ? sign : 0);
}

/* Tame values are near one, so that long sums and products stay finite and every term counts. */
static uint64_t random_bits(enum element_type type, bool tame)
{
	if (tame && element_is_float(type))
		return reference_encode(type, exp2(random_below(1U << 30) * 0x1p-31 - 0.25) *
						      (random_below(2) ? 1 : -1));
	if (tame)
		return random_next(&seed) | 1;
	return random_below(4) ? random_next(&seed) : edge_bits(type, random_below(EDGES));
}

static size_t random_misalignment(void)
{
	return random_below(2) ? 0 : random_below(CACHE_LINE);
}

struct fold blank_fold(enum element_type type, enum reduction op, uint32_t source_count,
		       uint32_t target_count, size_t count)
{
	size_t bytes = count * element_bytes(type);

	trial_arena_used = 0;
	for (uint32_t i = 0; i < source_count; i++)
		trial_sources[i] =
			(struct fold_source){ take_buffer(bytes, random_misalignment()), NULL, 1 };
	for (uint32_t i = 0; i < target_count; i++)
		trial_targets[i] = take_buffer(bytes, random_misalignment());
	return (struct fold){ type,	     op,    source_count, target_count, trial_sources,
			      trial_targets, count, false };
}

struct fold random_fold(enum element_type type, enum reduction op, uint32_t source_count,
			uint32_t target_count, size_t count)
{
	struct fold fold = blank_fold(type, op, source_count, target_count, count);
	bool tame = source_count > 16 || random_below(2), weighted = random_below(2);

	for (uint32_t i = 0; i < source_count; i++) {
		for (size_t at = 0; at < count; at++)
			put_bits(type, trial_sources[i].data, at, random_bits(type, tame));
		if (op == REDUCE_PREMUL_SUM && random_below(4)) {
			trial_sources[i].factor = take_buffer(element_bytes(type), random_below(8));
			put_bits(type, trial_sources[i].factor, 0, random_bits(type, tame));
		}
		if (op == REDUCE_AVG && element_is_float(type) && weighted)
			trial_sources[i].weight += random_below(64);
		if (i < target_count && random_below(2))
			trial_targets[target_count - 1 - i] = (void *)trial_sources[i].data;
	}
	fold.streaming = random_below(2);
	return fold;
}

void check_run(const struct fold *fold, void (*run)(const struct fold *))
{
	size_t at = 0;

	memcpy(before, trial_arena, trial_arena_used);
	reference_fold(fold);
	memcpy(expected, trial_arena, trial_arena_used);
	memcpy(trial_arena, before, trial_arena_used);
	run(fold);
	if (memcmp(trial_arena, expected, trial_arena_used) == 0)
		return;
	while (trial_arena[at] == expected[at])
		at++;
	fail_msg("%s %s of %zu elements, %u sources, %u targets: byte %td from the first target is "
		 "%#x, not %#x",
		 element_name(fold->type), reduction_name(fold->op), fold->count,
		 fold->source_count, fold->target_count,
		 trial_arena + at - (unsigned char *)trial_targets[0], trial_arena[at],
		 expected[at]);
}

void check(struct fold fold)
{
	check_run(&fold, trial_subject);
}

void test_every_pair_of_edges(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		struct fold fold = blank_fold(type, op, 2, 1, (size_t)EDGES * EDGES);

		for (unsigned at = 0; at < fold.count; at++) {
			put_bits(type, trial_sources[0].data, at, edge_bits(type, at / EDGES));
			put_bits(type, trial_sources[1].data, at, edge_bits(type, at % EDGES));
		}
		check(fold);
		fold.source_count = 1;
		check(fold);
	}
}

/* Each 16-bit pattern alone and with a random partner; each pair of 8-bit patterns. */
void test_every_small_pattern(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		if (element_bytes(type) > 2)
			continue;

		struct fold fold = blank_fold(type, op, 2, 1, 1 << 16);

		for (size_t at = 0; at < fold.count; at++) {
			put_bits(type, trial_sources[0].data, at, at);
			put_bits(type, trial_sources[1].data, at,
				 element_bytes(type) == 1 ? at >> 8 : random_next(&seed));
		}
		check(fold);
		fold.source_count = 1;
		check(fold);
	}
}

/* The point halfway between each pair of neighbours, and the points just either side of it. */
void test_every_rounding_boundary(void **state UNUSED)
{
	static const double nudges[] = { 0, 0x1p-12, -0x1p-12, 0x1p-6, -0x1p-6 };

	FOR_FLOATS(type)
	{
		if (element_bytes(type) > 2)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(nudges); i++) {
			struct fold fold = blank_fold(type, REDUCE_PREMUL_SUM, 3, 1,
						      BIT(8 * element_bytes(type)));
			char *factors = take_buffer(2 * sizeof(uint16_t), 0);

			for (size_t at = 0; at < fold.count; at++) {
				double step =
					reference_decode(type, at + 1) - reference_decode(type, at);

				put_bits(type, trial_sources[0].data, at, at);
				put_bits(type, trial_sources[1].data, at,
					 reference_encode(type, step));
			}
			put_bits(type, factors, 0, reference_encode(type, 0.5));
			put_bits(type, factors, 1, reference_encode(type, nudges[i]));
			trial_sources[1].factor = factors;
			trial_sources[2] = (struct fold_source){ trial_sources[1].data,
								 factors + element_bytes(type), 1 };
			check(fold);
		}
	}
}

/* The sums lie at the ends of the type's range, and leave every kind of remainder. */
void test_averages_do_not_overflow(void **state UNUSED)
{
	static const uint32_t counts[] = { 2, 3, 7, 8, 1000, MOST_SOURCES - 1, MOST_SOURCES };

	FOR_TYPES(type)
	{
		uint64_t sign = BIT(8 * element_bytes(type) - 1);
		uint64_t top = element_is_float(type) ? largest_bits(type) : sign - 1;
		const uint64_t ends[] = { top, top | sign, element_is_float(type) ? top : sign };

		for (size_t c = 0; c < ARRAY_SIZE(counts); c++) {
			struct fold fold = blank_fold(type, REDUCE_AVG, counts[c], 1, 12);

			for (uint32_t i = 0; i < counts[c]; i++) {
				const bool moved[] = { false, i == 0, i % 2, i > 0 };

				for (size_t at = 0; at < fold.count; at++) {
					uint64_t end = ends[at % 3],
						 near = end == sign ? end + 1 : end - 1;

					put_bits(type, trial_sources[i].data, at,
						 moved[at / 3] ? near : end);
				}
			}
			check(fold);
			for (size_t at = 0; at < fold.count; at++)
				assert_true(isfinite(reference_decode(
					type, get_bits(type, trial_targets[0], at))));
		}
	}
}
