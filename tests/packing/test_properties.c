/* Forests over random wirings. PACKING_ROUNDS multiplies the number of them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fault.h"
#include "base/thread_time.h"
#include "tests/base/harness.h"
#include "tests/packing/optimum.h"

struct trial {
	uint64_t seed, random;
	struct wiring wiring;
	struct flow flow;
	struct forest forest;
	uint64_t packing_ns;
};

#define expect(trial, condition)                                                         \
	do {                                                                             \
		if (!(condition))                                                        \
			fail_msg("seed %" PRIu64 ": not %s", (trial)->seed, #condition); \
	} while (0)

static uint64_t trials(uint64_t usual)
{
	const char *rounds = getenv("PACKING_ROUNDS");

	return usual * (rounds ? strtoull(rounds, NULL, 10) : 1);
}

static uint32_t below(struct trial *t, uint32_t bound)
{
	return (uint32_t)(random_next(&t->random) % bound);
}

/* Many ties, none, or rates that are up to a million times apart. */
static uint64_t draw_rate(struct trial *t, uint32_t style)
{
	if (style < 2)
		return (1 + below(t, 3)) * (uint64_t)100000000;
	if (style == 2)
		return 100000000 + below(t, 2000000000);
	return (uint64_t)1000000 << below(t, 21);
}

static void draw(struct trial *t, uint64_t seed, uint32_t least_ends, uint32_t most_ends)
{
	struct wiring *wiring = &t->wiring;
	uint32_t style, tries;

	*t = (struct trial){ .seed = seed, .random = seed };
	wiring->ends = least_ends + below(t, most_ends - least_ends + 1);
	wiring->members = 2 + below(t, wiring->ends - 1);
	style = below(t, 4);
	tries = wiring->ends + below(t, 2 * wiring->ends * MIN(wiring->ends, 6));
	for (; tries && wiring->link_count < WIRING_MAX_LINKS; tries--) {
		uint32_t a = below(t, wiring->ends), b = below(t, wiring->ends);

		if (a != b && !wiring_rate(wiring, a, b))
			wiring->links[wiring->link_count++] =
				(struct wiring_link){ { a, b }, draw_rate(t, style) };
	}
	for (uint32_t member = 0, most = 1 + below(t, 8); member < wiring->members; member++)
		wiring->ranks[member] = 1 + below(t, most);
	t->flow.kind = below(t, FLOW_SEND + 1);
	t->flow.root = below(t, wiring->members);
	t->flow.target = (t->flow.root + 1 + below(t, wiring->members - 1)) % wiring->members;
	t->flow.exact = below(t, 2);
	t->flow.unavailable = below(t, 3) ? 0 : (uint32_t)BIT(below(t, wiring->ends));
	expect(t, wiring_is_valid(wiring));
}

static void check_trees(const struct trial *t)
{
	const struct forest *forest = &t->forest;
	uint64_t shares = 0, used = 0;

	expect(t, forest->count >= 1 && forest->count <= FOREST_MAX_TREES);
	for (uint32_t i = 0; i < forest->count; i++) {
		const struct forest_tree *tree = &forest->trees[i];

		expect(t, tree->share && (!i || tree->share <= tree[-1].share));
		expect(t, serves_flow(&t->wiring, &t->flow, tree));
		shares += tree->share;
		for (uint32_t end = 0; end < WIRING_MAX_ENDS; end++)
			used |= tree->parent[end] == NO_PARENT ? 0 : BIT(end);
	}
	expect(t, shares == FOREST_WHOLE);
	expect(t, forest->relays == (used & ~ends_to_reach(&t->wiring, &t->flow)));
}

/* At the promised rate no link is over its capacity, and one is full. */
static void check_capacities(const struct trial *t)
{
	const struct forest *forest = &t->forest;
	arc_loads loads = { 0 };
	double fullest = 0;

	for (uint32_t i = 0; i < forest->count; i++)
		add_tree_loads(&t->wiring, &t->flow, &forest->trees[i], forest->trees[i].share,
			       loads);
	for (uint32_t arc = 0; arc < 2 * t->wiring.link_count; arc++) {
		const struct wiring_link *link = &t->wiring.links[arc / 2];
		uint32_t from = link->ends[arc % 2], to = link->ends[1 - arc % 2];

		fullest = MAX(fullest, loads[from][to] / FOREST_WHOLE * (double)forest->bits_per_s /
					       (double)link->bits_per_s);
		if (arc < 4)
			expect(t, forest_load(&t->wiring, &t->flow, forest, from, to) ==
					  (uint64_t)loads[from][to]);
	}
	expect(t, fullest <= 1 + 1e-12 && fullest > 0.999);
}

/* Returns whether there is a forest. */
static bool pack_and_check(struct trial *t)
{
	uint64_t start_ns = thread_time_ns();
	int r = forest_pack(&t->wiring, &t->flow, &t->forest);

	t->packing_ns = thread_time_ns() - start_ns;
	if (r == -ENETUNREACH)
		return false;
	expect(t, r == 0);
	check_trees(t);
	check_capacities(t);
	return true;
}

static void small_wirings_are_within_a_tenth_of_the_optimum(UNUSED void **state)
{
	uint64_t count = trials(1500), packed = 0, all_ns = 0;
	double worst = 1, sum = 0;

	for (uint64_t seed = 1; seed <= count; seed++) {
		struct trial t;
		double optimum, part;

		draw(&t, seed, seed % 8 ? 3 : OPTIMUM_MAX_ENDS, OPTIMUM_MAX_ENDS - !!(seed % 8));
		optimum = optimum_rate(&t.wiring, &t.flow);
		expect(&t, pack_and_check(&t) == (optimum > 0));
		if (optimum <= 0)
			continue;
		part = (double)t.forest.bits_per_s / optimum;
		expect(&t, part >= 0.9 && part <= 1.0001);
		/* The ordinary plans are packings too. */
		expect(&t, (double)t.forest.direct_bits_per_s <= optimum * 1.0001);
		worst = MIN(worst, part);
		sum += part;
		all_ns += t.packing_ns;
		packed++;
	}
	assert_true(packed > count / 2);
	print_message("%" PRIu64 " forests: %.2f%% of the optimum on average, %.2f%% at worst; "
		      "%.2f ms on average\n",
		      packed, 100 * sum / (double)packed, 100 * worst,
		      (double)all_ns / 1e6 / (double)packed);
}

static void large_wirings_give_valid_forests(UNUSED void **state)
{
	uint64_t count = trials(60), packed = 0, all_ns = 0, most_ns = 0;

	for (uint64_t seed = 1; seed <= count; seed++) {
		struct trial t;

		draw(&t, seed, OPTIMUM_MAX_ENDS + 1, WIRING_MAX_ENDS);
		if (!pack_and_check(&t))
			continue;
		packed++;
		all_ns += t.packing_ns;
		most_ns = MAX(most_ns, t.packing_ns);
	}
	assert_true(packed > count / 2);
	print_message("%" PRIu64 " forests: %.1f ms on average, %.1f ms at most\n", packed,
		      (double)all_ns / 1e6 / (double)packed, (double)most_ns / 1e6);
}

/*
 * Daemons derive their forests apart, so any compiler and processor must come to these. If the
 * packer is changed so that they differ, raise PLANNER_VERSION along with the digest.
 */
static void forests_are_the_same_everywhere(UNUSED void **state)
{
	uint64_t digest = 0;

	for (uint64_t seed = 1; seed <= 40; seed++) {
		struct trial t;

		draw(&t, seed, 3, WIRING_MAX_ENDS);
		memset(&t.forest, (int)seed, sizeof(t.forest));
		if (forest_pack(&t.wiring, &t.flow, &t.forest) < 0)
			continue;
		for (size_t i = 0; i < sizeof(t.forest); i++)
			digest = digest * 1099511628211U + ((const uint8_t *)&t.forest)[i];
	}
	assert_int_equal(digest, 0xcac9d00e54da5710U);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_wirings_are_within_a_tenth_of_the_optimum),
		cmocka_unit_test(large_wirings_give_valid_forests),
		cmocka_unit_test(forests_are_the_same_everywhere),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
