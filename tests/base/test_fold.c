/* One fold unit, named by the argument, against the scalar reference and against known values. */
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fold/unit.h"
#include "tests/base/harness.h"
#include "tests/base/reference.h"

#define EXIT_SKIPPED 77
#define MOST_SOURCES 16384
#define MOST_TARGETS 65
#define ARENA_BYTES (8 * MIB)
#define GUARD 0xa5

#define FOR_TYPES(type) for (enum element_type type = 0; (type) < ELEMENT_TYPES; (type)++)
#define FOR_FLOATS(type) \
	for (enum element_type type = ELEMENT_F16; (type) < ELEMENT_TYPES; (type)++)
#define FOR_OPS(op, type) \
	for (enum reduction op = 0; (op) < REDUCTIONS && reduction_applies(op, type); (op)++)

#ifdef __x86_64__
#include <xmmintrin.h>

/* Stands in for AVX-512 where the CPU has none: see meson.build. */
extern const struct fold_unit fold_unit_wide;
#endif

static uint64_t seed = 1;

/* A trial's buffers lie in one arena, between guard bytes, and the whole arena is compared. */
static _Alignas(CACHE_LINE) unsigned char arena[ARENA_BYTES];
static unsigned char before[ARENA_BYTES], expected[ARENA_BYTES];
static size_t arena_used;
static struct fold_source sources[MOST_SOURCES];
static void *targets[MOST_TARGETS];

static uint32_t random_below(uint32_t limit)
{
	return (uint32_t)(random_next(&seed) % limit);
}

static void *take_buffer(size_t bytes, size_t misalignment)
{
	size_t start = round_up(arena_used, CACHE_LINE) + misalignment;
	size_t end = start + bytes + CACHE_LINE;

	assert_true(end <= ARENA_BYTES);
	memset(arena + arena_used, GUARD, end - arena_used);
	arena_used = end;
	return arena + start;
}

static void put_bits(enum element_type type, const void *data, size_t index, uint64_t bits)
{
	memcpy((char *)data + index * element_bytes(type), &bits, element_bytes(type));
}

static uint64_t get_bits(enum element_type type, const void *data, size_t index)
{
	uint64_t bits = 0;

	memcpy(&bits, (const char *)data + index * element_bytes(type), element_bytes(type));
	return bits;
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

/* A fold with plain sources and targets, whose elements are left for the caller to fill. */
static struct fold blank_fold(enum element_type type, enum reduction op, uint32_t source_count,
			      uint32_t target_count, size_t count)
{
	size_t bytes = count * element_bytes(type);

	arena_used = 0;
	for (uint32_t i = 0; i < source_count; i++)
		sources[i] =
			(struct fold_source){ take_buffer(bytes, random_misalignment()), NULL, 1 };
	for (uint32_t i = 0; i < target_count; i++)
		targets[i] = take_buffer(bytes, random_misalignment());
	return (struct fold){
		type, op, source_count, target_count, sources, targets, count, false
	};
}

static struct fold random_fold(enum element_type type, enum reduction op, uint32_t source_count,
			       uint32_t target_count, size_t count)
{
	struct fold fold = blank_fold(type, op, source_count, target_count, count);
	bool tame = source_count > 16 || random_below(2), weighted = random_below(2);

	for (uint32_t i = 0; i < source_count; i++) {
		for (size_t at = 0; at < count; at++)
			put_bits(type, sources[i].data, at, random_bits(type, tame));
		if (op == REDUCE_PREMUL_SUM && random_below(4)) {
			sources[i].factor = take_buffer(element_bytes(type), random_below(8));
			put_bits(type, sources[i].factor, 0, random_bits(type, tame));
		}
		if (op == REDUCE_AVG && element_is_float(type) && weighted)
			sources[i].weight += random_below(64);
		if (i < target_count && random_below(2))
			targets[target_count - 1 - i] = (void *)sources[i].data;
	}
	fold.streaming = random_below(2);
	return fold;
}

static void check_run(const struct fold *fold, void (*run)(const struct fold *))
{
	size_t at = 0;

	memcpy(before, arena, arena_used);
	reference_fold(fold);
	memcpy(expected, arena, arena_used);
	memcpy(arena, before, arena_used);
	run(fold);
	if (memcmp(arena, expected, arena_used) == 0)
		return;
	while (arena[at] == expected[at])
		at++;
	fail_msg("%s %s of %zu elements, %u sources, %u targets: byte %td from the first target is "
		 "%#x, not %#x",
		 element_name(fold->type), reduction_name(fold->op), fold->count,
		 fold->source_count, fold->target_count, arena + at - (unsigned char *)targets[0],
		 arena[at], expected[at]);
}

static void check(struct fold fold)
{
	check_run(&fold, fold_run);
}

static void test_every_length_and_alignment(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (size_t count = 0; count * element_bytes(type) <= 330; count++)
			check(random_fold(type, op, 1 + random_below(5), 1 + random_below(3),
					  count));
		for (uint32_t source_count = 1; source_count <= 9; source_count++)
			check(random_fold(type, op, source_count, 1 + random_below(8), 1001));
	}
}

static void test_most_sources_and_targets(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		check(random_fold(type, op, 67, MOST_TARGETS, 301));
		check(random_fold(type, op, MOST_SOURCES, MOST_TARGETS, 3));
	}
}

static void test_every_pair_of_edges(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		struct fold fold = blank_fold(type, op, 2, 1, (size_t)EDGES * EDGES);

		for (unsigned at = 0; at < fold.count; at++) {
			put_bits(type, sources[0].data, at, edge_bits(type, at / EDGES));
			put_bits(type, sources[1].data, at, edge_bits(type, at % EDGES));
		}
		check(fold);
		fold.source_count = 1;
		check(fold);
	}
}

/* Each 16-bit pattern alone and with a random partner; each pair of 8-bit patterns. */
static void test_every_small_pattern(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		if (element_bytes(type) > 2)
			continue;

		struct fold fold = blank_fold(type, op, 2, 1, 1 << 16);

		for (size_t at = 0; at < fold.count; at++) {
			put_bits(type, sources[0].data, at, at);
			put_bits(type, sources[1].data, at,
				 element_bytes(type) == 1 ? at >> 8 : random_next(&seed));
		}
		check(fold);
		fold.source_count = 1;
		check(fold);
	}
}

/* The point halfway between each pair of neighbours, and the points just either side of it. */
static void test_every_rounding_boundary(void **state UNUSED)
{
	static const double nudges[] = { 0, 0x1p-12, -0x1p-12, 0x1p-6, -0x1p-6 };

	FOR_FLOATS(type)
	{
		if (element_bytes(type) > 2)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(nudges); i++) {
			struct fold fold = blank_fold(type, REDUCE_PREMUL_SUM, 3, 1,
						      BIT(8 * element_bytes(type)));
			uint64_t half = reference_encode(type, 0.5);
			uint64_t nudge = reference_encode(type, nudges[i]);

			for (size_t at = 0; at < fold.count; at++) {
				double step =
					reference_decode(type, at + 1) - reference_decode(type, at);

				put_bits(type, sources[0].data, at, at);
				put_bits(type, sources[1].data, at, reference_encode(type, step));
			}
			sources[1].factor = &half;
			sources[2] = (struct fold_source){ sources[1].data, &nudge, 1 };
			check(fold);
		}
	}
}

/* Folds one value from each source, at a length that takes both blocks and a tail. */
static uint64_t fold_values(enum element_type type, enum reduction op, const double *values,
			    uint32_t source_count)
{
	struct fold fold = blank_fold(type, op, source_count, 1, 263);

	for (uint32_t i = 0; i < source_count; i++)
		for (size_t at = 0; at < fold.count; at++)
			put_bits(type, sources[i].data, at, reference_encode(type, values[i]));
	fold_run(&fold);
	for (size_t at = 1; at < fold.count; at++)
		assert_int_equal(get_bits(type, targets[0], at), get_bits(type, targets[0], 0));
	return get_bits(type, targets[0], 0);
}

#define FOLDED(type, op, ...)                                               \
	fold_values(ELEMENT_##type, REDUCE_##op, (double[]){ __VA_ARGS__ }, \
		    ARRAY_SIZE(((double[]){ __VA_ARGS__ })))

static void test_known_values(void **state UNUSED)
{
	assert_int_equal(FOLDED(BF16, SUM, 256, 1, 1), 0x4381); /* 258 */
	assert_int_equal(FOLDED(BF16, SUM, 1, 256, 1), 0x4381);
	assert_int_equal(FOLDED(BF16, SUM, 1, 1, 256), 0x4381);
	assert_int_equal(FOLDED(F16, AVG, 60000, 60000, 60000), 0x7b53); /* 60000 */
	assert_int_equal(FOLDED(F16, SUM, 60000, 60000), 0x7c00);
	assert_int_equal(FOLDED(F8E4M3, SUM, 448, 448), 0x7e);
	assert_int_equal(FOLDED(F8E5M2, SUM, -57344, -57344), 0xfb);
	assert_int_equal(FOLDED(F8E5M2, SUM, INFINITY, 1), 0x7c);
	assert_int_equal(FOLDED(F32, SUM, 0x1p24, 1, 1), 0x4b800000); /* from the left */
	assert_int_equal(FOLDED(F32, SUM, INFINITY, -INFINITY), 0x7fc00000);
	assert_int_equal(FOLDED(F32, SUM, -0.0, -0.0), 0x80000000);
	assert_int_equal(FOLDED(F32, MIN, 0.0, -0.0), 0x80000000);
	assert_int_equal(FOLDED(F32, MAX, -0.0, 0.0), 0);
}

static void test_nan_on_each_source(void **state UNUSED)
{
	FOR_FLOATS(type) FOR_OPS(op, type)
	{
		for (unsigned holder = 0; holder < 4; holder++) {
			double values[] = { 1, -INFINITY, 0, INFINITY };

			values[holder] = NAN;
			assert_int_equal(fold_values(type, op, values, ARRAY_SIZE(values)),
					 reference_encode(type, NAN));
		}
	}
}

/* The sums lie at the ends of the type's range, and leave every kind of remainder. */
static void test_averages_do_not_overflow(void **state UNUSED)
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

					put_bits(type, sources[i].data, at,
						 moved[at / 3] ? near : end);
				}
			}
			check(fold);
			for (size_t at = 0; at < fold.count; at++)
				assert_true(isfinite(element_load(
					type, (char *)targets[0] + at * element_bytes(type))));
		}
	}
}

#ifdef __x86_64__
/* Rounds up, flushes subnormals going in and out, and traps every exception. */
#define HOSTILE_MODE 0xc040

static uint64_t swap_mode(uint64_t mode)
{
	unsigned old = _mm_getcsr();

	_mm_setcsr((unsigned)mode);
	return old;
}
#else
/* Rounds up, flushes subnormals, and reads fp16 in Arm's other format. */
#define HOSTILE_MODE 0x5400000

static uint64_t swap_mode(uint64_t mode)
{
	uint64_t old;

	__asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
	return old;
}
#endif

static void run_in_hostile_mode(const struct fold *fold)
{
	uint64_t usual = swap_mode(HOSTILE_MODE);

	fold_run(fold);
	assert_int_equal(swap_mode(usual), HOSTILE_MODE);
}

static void test_hostile_mode_is_ignored_and_restored(void **state UNUSED)
{
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (unsigned round = 0; round < 8; round++) {
			struct fold fold = random_fold(type, op, 2 + round % 2, 1, 500);

			check_run(&fold, run_in_hostile_mode);
		}
	}
}

/* Guard bytes show a stray write; only an unmapped neighbour shows a stray read. */
static void test_reads_stay_inside_the_buffer(void **state UNUSED)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	assert_int_equal(mprotect(pages + page, page, PROT_READ), 0);
	FOR_TYPES(type) FOR_OPS(op, type)
	{
		for (size_t count = 0; count * element_bytes(type) <= 330; count++) {
			struct fold fold = blank_fold(type, op, 2, 1, count);

			sources[0].data = pages + page;
			sources[1].data = pages + 2 * page - count * element_bytes(type);
			sources[1].factor = pages + 2 * page - element_bytes(type);
			check(fold);
		}
	}
	munmap(pages, 3 * page);
}

static void run_as_copy(const struct fold *fold)
{
	fold_copy(fold->targets, fold->target_count, fold->sources[0].data, fold->count,
		  fold->streaming);
}

static void test_copies(void **state UNUSED)
{
	for (size_t bytes = 0; bytes < 200 * KIB; bytes += bytes < 400 ? 1 : bytes / 8) {
		struct fold fold =
			random_fold(ELEMENT_U8, REDUCE_OR, 1, 1 + random_below(5), bytes);

		check_run(&fold, run_as_copy);
	}
}

static void test_a_copy_does_not_write_its_source(void **state UNUSED)
{
	static const char read_only[1000] = "read only";
	void *const itself[] = { (void *)read_only, arena };

	fold_copy(itself, 2, read_only, sizeof(read_only), false);
	fold_copy(itself, 2, read_only, sizeof(read_only), true);
	assert_string_equal((char *)arena, "read only");
}

static const struct fold_unit *unit_named(const char *name)
{
	const struct fold_unit *const units[] = {
		&fold_unit_portable,
#ifdef __x86_64__
		&fold_unit_avx2,
		&fold_unit_avx512,
#endif
#ifdef WITH_WIDE_UNIT
		&fold_unit_wide,
#endif
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (strcmp(units[i]->name, name) == 0)
			return units[i];
	return NULL;
}

static const char *chosen_at_start;

static void test_the_widest_usable_unit_is_chosen(void **state UNUSED)
{
	static const char *const widest_first[] = { "avx512", "avx2", "portable" };

	for (size_t i = 0; i < ARRAY_SIZE(widest_first); i++) {
		const struct fold_unit *unit = unit_named(widest_first[i]);

		if (unit && fold_unit_usable(unit)) {
			assert_string_equal(chosen_at_start, widest_first[i]);
			return;
		}
	}
	fail();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_widest_usable_unit_is_chosen),
		cmocka_unit_test(test_known_values),
		cmocka_unit_test(test_every_length_and_alignment),
		cmocka_unit_test(test_most_sources_and_targets),
		cmocka_unit_test(test_every_pair_of_edges),
		cmocka_unit_test(test_every_small_pattern),
		cmocka_unit_test(test_every_rounding_boundary),
		cmocka_unit_test(test_nan_on_each_source),
		cmocka_unit_test(test_averages_do_not_overflow),
		cmocka_unit_test(test_hostile_mode_is_ignored_and_restored),
		cmocka_unit_test(test_reads_stay_inside_the_buffer),
		cmocka_unit_test(test_copies),
		cmocka_unit_test(test_a_copy_does_not_write_its_source),
	};
	const struct fold_unit *unit = argc == 2 ? unit_named(argv[1]) : NULL;

	if (!unit) {
		fprintf(stderr, "usage: %s portable|avx2|avx512|wide\n", argv[0]);
		return EXIT_FAILURE;
	}
	if (!fold_unit_usable(unit)) {
		printf("skipped: this CPU cannot run the %s unit\n", unit->name);
		return EXIT_SKIPPED;
	}
	chosen_at_start = fold_unit_name();
	fold_unit_use(unit);
	return cmocka_run_group_tests_name(unit->name, tests, NULL, NULL) ? EXIT_FAILURE
									  : EXIT_SUCCESS;
}
