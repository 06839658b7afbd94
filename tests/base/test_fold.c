/* One fold unit, named by the argument, against the scalar reference and against known values. */
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fold/unit.h"
#include "tests/base/harness.h"
#include "tests/base/reference.h"
#include "tests/base/trial.h"

#define EXIT_SKIPPED 77

#ifdef __x86_64__
#include <xmmintrin.h>

/* Stands in for AVX-512 where the CPU has none: see meson.build. */
extern const struct fold_unit fold_unit_wide;
#endif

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

/* Folds one value from each source, at a length that takes both blocks and a tail. */
static uint64_t fold_values(enum element_type type, enum reduction op, const double *values,
			    uint32_t source_count)
{
	struct fold fold = blank_fold(type, op, source_count, 1, 263);

	for (uint32_t i = 0; i < source_count; i++)
		for (size_t at = 0; at < fold.count; at++)
			put_bits(type, trial_sources[i].data, at,
				 reference_encode(type, values[i]));
	fold_run(&fold);
	for (size_t at = 1; at < fold.count; at++)
		assert_int_equal(get_bits(type, trial_targets[0], at),
				 get_bits(type, trial_targets[0], 0));
	return get_bits(type, trial_targets[0], 0);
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

			trial_sources[0].data = pages + page;
			trial_sources[1].data = pages + 2 * page - count * element_bytes(type);
			trial_sources[1].factor = pages + 2 * page - element_bytes(type);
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
	void *const itself[] = { (void *)read_only, trial_arena };

	fold_copy(itself, 2, read_only, sizeof(read_only), false);
	fold_copy(itself, 2, read_only, sizeof(read_only), true);
	assert_string_equal((char *)trial_arena, "read only");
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
	trial_subject = fold_run;
	return cmocka_run_group_tests_name(unit->name, tests, NULL, NULL) ? EXIT_FAILURE
									  : EXIT_SUCCESS;
}
