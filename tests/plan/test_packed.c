/*
 * Packed plans on random wirings, with the packer's forests and with arbitrary ones.
 * `test_plan_packed SEED [CASES]` runs other cases, or repeats the one that a failure named.
 */
#include "plan/packed/packed.h"
#include "tests/plan/inspect.h"
#include "tests/plan/interpreter.h"
#include "tests/plan/wirings.h"

#define MOST_ELEMENTS 1500
#define MBIT UINT64_C(1000000)

static uint64_t first_seed, case_count = 600;

static void draw_case(struct scenario *s, uint64_t seed)
{
	static const uint8_t kinds[] = { OP_ALLREDUCE, OP_ALLREDUCE, OP_REDUCE, OP_BROADCAST };
	uint64_t random = ~seed, size;
	uint32_t width = 1 + (uint32_t)random_below(&random, 3);
	uint32_t ranks = width + 1 + (uint32_t)random_below(&random, 4 * (uint64_t)width);

	scenario_begin(s, seed, kinds[seed % 4], ranks, seed / 4 % PLACEMENTS, width);
	scenario_draw_wiring(s, (uint32_t)random_below(&random, 4));
	draw_arithmetic(s);
	size = element_bytes(s->signature.type);
	s->signature.count =
		2 + random_below(&random,
				 MIN(s->tuning.packed.least_window / size * 14, MOST_ELEMENTS));
	scenario_draw_buffers(s);
	if (!random_below(&random, 3))
		scenario_draw_devices(s);
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash ^= value;
	return random_next(&hash);
}

static uint64_t mix_ref(uint64_t hash, const struct plan *plan, struct ref ref)
{
	if (ref.place == PLACE_BOUNCE) {
		hash = mix(hash, plan_bounce_scratch(plan, ref).offset);
		ref = plan_bounce_home(plan, ref, 1);
	}
	return mix(mix(mix(hash, ref.offset), ref.place), ref.member);
}

/* All that a rank reads of a plan. */
static uint64_t rank_view(const struct plan *plan)
{
	const uint64_t words[] = { plan->window,
				   plan->rounds,
				   plan->depth,
				   plan->owners[PHASE_LOAD],
				   plan->owners[PHASE_STORE],
				   plan->scratch_bytes,
				   plan->members,
				   plan->streaming,
				   !plan->steps[PHASE_NETWORK].count };
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = mix(hash, words[i]);
	for_each_bit(member, plan->members)
		hash = mix(mix(hash, plan->input_extent[member]), plan->output_extent[member]);
	for (enum phase phase = 0; phase < PHASES; phase++) {
		for (uint32_t i = 0; phase != PHASE_NETWORK && i < plan->steps[phase].count; i++) {
			const struct step *step = &plan->steps[phase].items[i];

			hash = mix(mix(mix(hash, (uintptr_t)step), step->bytes), step->width);
			for (uint32_t j = 0; j < step->sources + step->targets; j++)
				hash = mix_ref(hash, plan,
					       plan->operands.items[step->operands + j].data);
		}
	}
	return hash;
}

static uint64_t members_view(const struct scenario *s)
{
	uint64_t hash = 0;

	for (uint32_t site = 0; site < s->topology->sites; site++)
		hash = mix(hash, rank_view(&s->plans[site]));
	return hash;
}

static bool take_first_forest(struct scenario *s)
{
	uint64_t without = members_view(s);

	return scenario_switch_forest(s) && inspect_all(s) &&
	       (members_view(s) == without || scenario_fail(s, "a forest changes what ranks see"));
}

static void test_results(UNUSED void **state)
{
	for (uint64_t seed = first_seed; seed < first_seed + case_count; seed++) {
		uint64_t digest = 0, again = 0;
		struct scenario s;

		draw_case(&s, seed);
		if (scenario_plan(&s) && take_first_forest(&s) && interpret(&s, &digest) &&
		    interpret(&s, &again) && digest != again)
			(void)scenario_fail(&s, "the result depends on the order of the steps");
		if (!s.fault.code && s.signature.exact) {
			s.tuning.packed = (struct packed_tuning){ 0 };
			for (; s.relays; s.relays--)
				plan_clear(&s.plans[scenario_ends(&s) - 1]);
			if (scenario_plan(&s) && interpret(&s, &again) && digest != again)
				(void)scenario_fail(&s, "packing changes an exact result");
		}
		scenario_end(&s);
	}
}

/* Whatever was under way beyond the committed rounds is dropped, and done again on other trees. */
static void test_switching_forests(UNUSED void **state)
{
	for (uint64_t seed = first_seed; seed < first_seed + case_count; seed++) {
		struct scenario s;
		uint64_t digest, view;

		draw_case(&s, seed);
		s.tuning.packed.commits = 1;
		s.switches = 1 + seed % 3;
		if (scenario_plan(&s)) {
			view = members_view(&s);
			if (scenario_switch_forest(&s) && interpret(&s, &digest) &&
			    members_view(&s) != view)
				(void)scenario_fail(&s, "a switch changes what ranks see");
		}
		scenario_end(&s);
	}
}

/* The check above has teeth: without commits a result lands on the input that a redo needs. */
static void test_switching_needs_commits(UNUSED void **state)
{
	unsigned caught = 0;

	for (uint64_t seed = 0; seed < 40; seed++) {
		struct scenario s;
		uint64_t digest;

		scenario_begin(&s, seed, OP_ALLREDUCE, 3, PLACEMENT_BLOCKS, 1);
		scenario_draw_wiring(&s, 1);
		s.tuning.packed.commits = 0;
		s.signature.count = 1000;
		s.switches = 3;
		for (uint32_t rank = 0; rank < 3; rank++)
			s.postings[rank].in_place = true;
		assert_true(scenario_plan(&s) && scenario_switch_forest(&s));
		caught += !interpret(&s, &digest);
		s.fault.code = 0;
		scenario_end(&s);
	}
	assert_true(caught > 0);
}

static uint64_t bytes_sent(const struct plan *plan, uint32_t peer)
{
	const struct step_list *steps = &plan->steps[PHASE_NETWORK];
	uint64_t bytes = 0;

	for (const struct step *step = steps->items; step < steps->items + steps->count; step++)
		if (step->kind == STEP_SEND && step->peer == peer && !step->every_round)
			for (uint32_t round = 0; round < plan->rounds; round++)
				bytes += step_bytes(plan, step, round);
	return bytes;
}

static void check_loads(struct scenario *s, const struct flow *flow)
{
	double bytes = (double)(s->signature.count * element_bytes(s->signature.type));

	for (uint32_t from = 0; from < scenario_ends(s); from++) {
		for (uint32_t to = 0; to < scenario_ends(s); to++) {
			double sent = (double)bytes_sent(&s->plans[from], to) / bytes;
			double due = (double)forest_load(&s->wiring, flow, &s->forest, from, to) /
				     FOREST_WHOLE;

			if (sent > due * 1.02 + 0.01 || sent < due * 0.98 - 0.01 ||
			    (sent > 0 && !wiring_rate(&s->wiring, from, to)))
				(void)scenario_fail(
					s, "site %u sends %.3f of the data to %u, not %.3f", from,
					sent, to, due);
		}
	}
}

/* With the tuning that the join would choose, and sizes too large to interpret. */
static void test_links_carry_their_shares(UNUSED void **state)
{
	unsigned checked = 0;

	for (uint64_t seed = first_seed; seed < first_seed + div_round_up(case_count, 4); seed++) {
		struct scenario s;
		struct flow flow;

		draw_case(&s, seed);
		tuning_pack(&s.tuning, s.topology, &s.wiring);
		assert_true(packed_tuning_is_valid(&s.tuning.packed));
		s.signature.count = (2 * MIB << seed % 5) + random_below(&s.random, MIB);
		flow = packed_flow(s.topology, &s.signature);
		if (operation_is_packed(&s.tuning, &s.signature) && scenario_plan(&s)) {
			assert_int_equal(forest_pack(&s.wiring, &flow, &s.forest), 0);
			for (uint32_t end = 0; end < scenario_ends(&s); end++)
				assert_int_equal(plan_take_forest(&s.plans[end], s.topology, end,
								  &s.forest, 1),
						 0);
			if (inspect_all(&s))
				check_loads(&s, &flow);
			checked++;
		}
		scenario_end(&s);
	}
	assert_true(checked >= case_count / 8);
}

/* The fullest sites, the most ends and the longest buffers, all private. */
static void test_scratch_at_the_limits(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < 12; seed++) {
		uint32_t sites = seed % 2 ? WIRING_MAX_ENDS - 2 : 3;
		uint32_t width = seed % 4 < 2 ? SITE_MAX_RANKS : 1;
		struct scenario s;

		scenario_begin(&s, seed, OP_ALLREDUCE, sites * width, PLACEMENT_BLOCKS, width);
		scenario_draw_wiring(&s, 2);
		s.tuning.packed.depth = PLAN_MAX_DEPTH;
		s.signature.count = 16 * GIB;
		s.signature.op = seed / 4 == 2 ? REDUCE_SUM : REDUCE_PREMUL_SUM;
		s.signature.exact = seed / 4 != 0;
		for (uint32_t rank = 0; rank < s.topology->ranks; rank++)
			s.postings[rank].private_input = s.postings[rank].private_output = true;
		if (scenario_plan(&s))
			take_first_forest(&s);
		scenario_end(&s);
	}
}

/* Three GPUs of a DGX-1 quad, and the fourth as a relay. */
static const struct wiring quad = {
	.members = 3,
	.ends = 4,
	.link_count = 6,
	.ranks = { 1, 1, 1 },
	.links = { { { 0, 1 }, 100 * MBIT },
		   { { 0, 2 }, 100 * MBIT },
		   { { 1, 3 }, 100 * MBIT },
		   { { 0, 3 }, 200 * MBIT },
		   { { 1, 2 }, 200 * MBIT },
		   { { 2, 3 }, 200 * MBIT } },
};

static bool packs(struct scenario *s, uint64_t bytes)
{
	s->signature.count = bytes / sizeof(float);
	assert_int_equal(scenario_plan_site(s, 0), 0);
	assert_int_equal(s->plans[0].is_packed, operation_is_packed(&s->tuning, &s->signature));
	return s->plans[0].is_packed;
}

static void test_what_is_packed(UNUSED void **state)
{
	struct wiring wiring = quad;
	struct scenario s;

	scenario_begin(&s, 0, OP_ALLREDUCE, 3, PLACEMENT_BLOCKS, 1);
	tuning_pack(&s.tuning, s.topology, &wiring);
	assert_true(s.tuning.packed.commits);
	assert_true(packs(&s, 2 * MIB));
	assert_false(packs(&s, 128 * KIB));
	s.signature.kind = OP_REDUCE_SCATTER;
	assert_false(packs(&s, 2 * MIB));
	s.signature.kind = OP_ALLREDUCE;

	/* On faster links the hops take longer to pay for. */
	for (uint32_t i = 0; i < wiring.link_count; i++)
		wiring.links[i].bits_per_s *= 100;
	tuning_pack(&s.tuning, s.topology, &wiring);
	assert_false(packs(&s, 2 * MIB));
	assert_true(packs(&s, 64 * MIB));

	wiring = (struct wiring){ .members = 3, .ends = 3, .link_count = 3, .ranks = { 1, 1, 1 } };
	for (uint32_t i = 0; i < 3; i++)
		wiring.links[i] = (struct wiring_link){ { i, (i + 1) % 3 }, 100 * MBIT };
	tuning_pack(&s.tuning, s.topology, &wiring);
	assert_false(tuning_packs(&s.tuning));
	assert_false(packs(&s, GIB));
	scenario_end(&s);
}

static void expect_refused(struct scenario *s, const struct forest *forest)
{
	assert_int_equal(plan_take_forest(&s->plans[0], s->topology, 0, &s->forest, 7), 0);
	assert_int_equal(s->plans[0].forest_key, 7);
	assert_int_equal(plan_take_forest(&s->plans[0], s->topology, 0, forest, 8), -EINVAL);
	assert_int_equal(s->plans[0].forest_key, 0);
	assert_int_equal(s->plans[0].strand_count, 0);
}

static void test_bad_forests(UNUSED void **state)
{
	struct flow flow = { .kind = FLOW_REDUCE };
	struct forest bad;
	struct scenario s;

	scenario_begin(&s, 0, OP_REDUCE, 4, PLACEMENT_BLOCKS, 1);
	scenario_draw_wiring(&s, 0);
	s.tuning.packed.fan_in = 2;
	s.signature.count = MIB;
	assert_true(scenario_plan(&s));
	forest_chain(&flow, 4, &s.forest);

	bad = s.forest;
	bad.trees[0].share--;
	expect_refused(&s, &bad);
	bad = s.forest;
	bad.trees[0].parent[3] = NO_PARENT;
	expect_refused(&s, &bad);
	bad = s.forest;
	bad.trees[0].parent[1] = 3;
	expect_refused(&s, &bad);
	bad = s.forest;
	bad.trees[0].parent[2] = bad.trees[0].parent[3] = 0; /* more than the scratch holds */
	expect_refused(&s, &bad);
	flow.root = 1;
	forest_chain(&flow, 4, &bad);
	expect_refused(&s, &bad);
	scenario_end(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_results),
		cmocka_unit_test(test_switching_forests),
		cmocka_unit_test(test_switching_needs_commits),
		cmocka_unit_test(test_links_carry_their_shares),
		cmocka_unit_test(test_scratch_at_the_limits),
		cmocka_unit_test(test_what_is_packed),
		cmocka_unit_test(test_bad_forests),
	};

	if (argc > 1) {
		first_seed = strtoull(argv[1], NULL, 0);
		case_count = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
