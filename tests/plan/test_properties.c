/*
 * For every collective, rank count and placement, the steps of all sites together move exactly the
 * right data and have no cycle. `test_plan_properties SEED [CASES]` runs other cases, or repeats
 * the one that a failure named.
 */
#include "tests/plan/inspect.h"
#include "tests/plan/interpreter.h"

#define EVERY_COUNT_UP_TO 33
#define RANK_COUNTS (EVERY_COUNT_UP_TO + ARRAY_SIZE(larger_counts))
#define COLLECTIVES OP_SEND
#define COMBINATIONS (RANK_COUNTS * COLLECTIVES * PLACEMENTS)

static const uint32_t larger_counts[] = { 48, 64, 67 };
static uint64_t first_seed, case_count = COMBINATIONS;

static void check(struct scenario *s, unsigned runs)
{
	bool good = scenario_plan(s) && inspect_all(s);
	uint64_t digest = 0, first = 0;

	for (unsigned run = 0; good && run < runs; run++) {
		good = interpret(s, &digest);
		first = run ? first : digest;
		if (good && digest != first)
			good = scenario_fail(s, "the result depends on the order of the steps");
	}
	scenario_end(s);
}

/* Consecutive seeds go through every kind, placement and rank count. */
static void check_seed(uint64_t seed)
{
	uint64_t random = ~seed, counted = seed / COLLECTIVES / PLACEMENTS % RANK_COUNTS;
	uint32_t ranks = counted < EVERY_COUNT_UP_TO ? (uint32_t)counted + 1
						     : larger_counts[counted - EVERY_COUNT_UP_TO];
	uint32_t widest = MIN(ranks, SITE_MAX_RANKS);
	const uint32_t widths[] = { 1, 2, 3, 8, widest, 1 + random_below(&random, widest) };
	struct scenario s;

	scenario_begin(&s, seed, seed % COLLECTIVES, ranks, seed / COLLECTIVES % PLACEMENTS,
		       widths[random_below(&random, ARRAY_SIZE(widths))]);
	scenario_draw(&s);
	check(&s, ranks <= 8 ? 4 : 1);
}

static void test_every_collective(UNUSED void **state)
{
	for (uint64_t i = 0; i < case_count; i++)
		check_seed(first_seed + i);
}

/* Reductions have the most algorithms and options, and few ranks leave room for many rounds. */
static void test_reductions(UNUSED void **state)
{
	static const uint8_t kinds[] = { OP_ALLREDUCE, OP_REDUCE, OP_REDUCE_SCATTER };

	for (uint64_t seed = first_seed; seed < first_seed + div_round_up(case_count, 2); seed++) {
		uint64_t random = ~seed;
		uint32_t ranks = 2 + (uint32_t)random_below(&random, 12);
		struct scenario s;

		scenario_begin(&s, seed, kinds[seed % 3], ranks, seed % PLACEMENTS,
			       1 + (uint32_t)random_below(&random, 3));
		scenario_draw(&s);
		check(&s, 2);
	}
}

/* A full site uses the last bit of every mask, alone and beside another site. */
static void test_full_site(UNUSED void **state)
{
	for (uint64_t seed = first_seed; seed < first_seed + 2 * (uint64_t)COLLECTIVES; seed++) {
		struct scenario s;

		scenario_begin(&s, seed, seed / 2 % COLLECTIVES, SITE_MAX_RANKS + seed % 2 * 2,
			       PLACEMENT_BLOCKS, SITE_MAX_RANKS);
		scenario_draw(&s);
		check(&s, 1);
	}
}

/* Past 32 sites: tiers and bundles, with rows that are even and uneven, on hosts and devices. */
static void test_many_sites(UNUSED void **state)
{
	static const uint8_t kinds[] = { OP_ALLREDUCE, OP_ALLGATHER, OP_ALLREDUCE, OP_ALLTOALL,
					 OP_REDUCE_SCATTER };

	for (uint64_t seed = first_seed; seed < first_seed + div_round_up(case_count, 30); seed++) {
		uint64_t random = ~seed;
		enum operation_kind kind = kinds[seed % ARRAY_SIZE(kinds)];
		uint32_t width = 1 + (uint32_t)random_below(&random, 3);
		uint32_t sites = 33 + (uint32_t)random_below(&random, 128 / width - 32);
		struct scenario s;

		scenario_begin(&s, seed, kind, sites * width, seed % PLACEMENTS, width);
		scenario_draw(&s);
		s.signature.exact = false;
		if (kind == OP_ALLREDUCE)
			s.signature.count += random_below(&random, 600);
		if (random_below(&random, 2))
			scenario_draw_devices(&s);
		check(&s, 1);
	}
}

static void test_messages(UNUSED void **state)
{
	static const uint64_t sizes[] = { 0, 1, 63, 64, 65, 127, 128, 129, 511, 512, 513, 3001 };

	for (uint64_t seed = 0; seed < 8 * ARRAY_SIZE(sizes); seed++) {
		struct scenario s;

		scenario_begin(&s, seed, OP_SEND, 2, seed % 2 ? PLACEMENT_RANDOM : PLACEMENT_BLOCKS,
			       2 - seed % 2);
		s.postings[0].private_input = seed & 2;
		s.postings[1].private_output = seed & 4;
		s.signature.count = sizes[seed / 8];
		s.tuning.local_window = 64;
		s.tuning.network_window = 128;
		check(&s, 4);
	}
}

/* Sites differ in where their memory is, and in whether their NICs reach it. */
static void test_device_memory(UNUSED void **state)
{
	for (uint64_t seed = first_seed; seed < first_seed + div_round_up(case_count, 2); seed++) {
		uint64_t random = ~seed;
		bool is_full = seed % 97 == 1;
		uint32_t ranks =
			is_full ? SITE_MAX_RANKS + 2 : 1 + (uint32_t)random_below(&random, 12);
		struct scenario s;

		scenario_begin(&s, seed, seed % COLLECTIVES, ranks,
			       is_full ? PLACEMENT_BLOCKS : seed / COLLECTIVES % PLACEMENTS,
			       is_full ? SITE_MAX_RANKS : 1 + (uint32_t)random_below(&random, 5));
		scenario_draw(&s);
		scenario_draw_devices(&s);
		check(&s, is_full ? 1 : 2);
	}
}

static void test_device_messages(UNUSED void **state)
{
	static const uint64_t sizes[] = { 1, 64, 65, 129, 513, 2049, 11000 };

	for (uint64_t seed = 0; seed < 32 * ARRAY_SIZE(sizes); seed++) {
		struct scenario s;

		scenario_begin(&s, seed, OP_SEND, 2, PLACEMENT_BLOCKS, 2 - seed % 2);
		for (uint32_t end = 0; end < 2; end++) {
			struct posting *posting = &s.postings[end];

			posting->on_device = seed & (2 << end);
			posting->is_direct = posting->on_device && seed & 8;
			posting->private_input = posting->private_output =
				!posting->on_device && seed & 16;
		}
		s.signature.count = sizes[seed / 32];
		s.tuning.local_window = 64;
		s.tuning.network_window = 128;
		check(&s, 2);
	}
}

/* The plan cache rebuilds a plan in the storage of any other. */
static void test_rebuilding(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < (uint64_t)COLLECTIVES * COLLECTIVES; seed++) {
		struct scenario before, s;
		struct plan *unused;

		scenario_begin(&before, ~seed, seed / COLLECTIVES, 9, PLACEMENT_BLOCKS, 2);
		scenario_draw(&before);
		if (seed % 3 == 0)
			scenario_draw_devices(&before);
		scenario_plan(&before);
		scenario_begin(&s, seed, seed % COLLECTIVES, 9, PLACEMENT_BLOCKS, 2);
		scenario_draw(&s);
		if (seed % 2)
			scenario_draw_devices(&s);
		unused = s.plans;
		s.plans = before.plans;
		before.plans = unused;
		scenario_end(&before);
		check(&s, 1);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_collective), cmocka_unit_test(test_reductions),
		cmocka_unit_test(test_full_site),	 cmocka_unit_test(test_messages),
		cmocka_unit_test(test_device_memory),	 cmocka_unit_test(test_device_messages),
		cmocka_unit_test(test_rebuilding),	 cmocka_unit_test(test_many_sites),
	};

	if (argc > 1) {
		first_seed = strtoull(argv[1], NULL, 0);
		case_count = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
