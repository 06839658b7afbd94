/* Forests over the GPUs of one node, run on symbolic memory in a random order that gpus.h allows.
 */
#include "plan/packed/gpus.h"
#include "tests/plan/memory.h"
#include "tests/plan/wirings.h"

#define CASES 500
#define MOST_ELEMENTS 2500

struct node {
	struct scenario s;
	struct gpu_request request;
	struct gpu_plan plan;
	struct flow flow;
};

static uint64_t draw(struct node *n, uint64_t bound)
{
	return random_below(&n->s.random, bound);
}

static void draw_node(struct node *n, uint64_t seed)
{
	static const uint8_t kinds[] = { OP_ALLREDUCE, OP_ALLREDUCE, OP_REDUCE, OP_BROADCAST,
					 OP_SEND };
	uint64_t random = ~seed;
	uint8_t kind = kinds[seed % ARRAY_SIZE(kinds)];
	uint32_t gpus = kind == OP_SEND ? 2 : 2 + (uint32_t)random_below(&random, 4);
	uint32_t ranks = kind == OP_SEND ? 2 : gpus + (uint32_t)random_below(&random, 3);
	struct scenario *s = &n->s;

	scenario_begin(s, seed, kind, ranks, PLACEMENT_BLOCKS, ranks);
	draw_arithmetic(s);
	draw_wiring(&s->random, gpus, (uint32_t)draw(n, 4), &s->wiring);
	s->signature.count = 1 + draw(n, MOST_ELEMENTS);
	s->tuning.local_window = CACHE_LINE * (1 + (uint32_t)draw(n, 8));
	n->request = (struct gpu_request){ .signature = s->signature,
					   .members = ranks,
					   .scratch_bytes = 2 * KIB << draw(n, 6) };
	for (uint32_t rank = 0; rank < ranks; rank++) {
		n->request.end_of[rank] = (uint8_t)(rank < gpus ? gpus - 1 - rank : draw(n, gpus));
		s->wiring.ranks[n->request.end_of[rank]]++;
		s->postings[rank].in_place = draw(n, 2);
	}
	n->flow = gpu_flow(&n->request);
	do
		draw_forest(&s->random, &s->wiring, n->flow, &s->forest);
	while (!s->forest.count);
	s->spans_gpus = true;
}

static uint32_t end_having(const struct node *n, struct ref ref)
{
	return ref.place == PLACE_SCRATCH ? ref.member : n->request.end_of[ref.member];
}

/* Adds what the step moves to `crossing`, by the end that it is read from. */
static bool inspect_step(struct node *n, const struct step *step, uint64_t *crossing)
{
	const struct plan *plan = &n->plan.plan;

	if (!(n->plan.ends & BIT(step->owner)))
		return scenario_fail(&n->s, "end %u is not declared", step->owner);
	for (uint32_t i = 0; i < step->sources + step->targets; i++) {
		struct ref ref = plan->operands.items[step->operands + i].data;
		uint32_t end = end_having(n, ref);

		if (ref.place == PLACE_SCRATCH && (!(n->plan.scratch_ends & BIT(end)) ||
						   ref.offset + step->width > plan->scratch_bytes))
			return scenario_fail(&n->s, "end %u has no such scratch", end);
		if (end == step->owner)
			continue;
		if (i >= step->sources || !wiring_rate(&n->s.wiring, end, step->owner))
			return scenario_fail(&n->s, "end %u cannot reach end %u so", step->owner,
					     end);
		crossing[end] += step->width;
	}
	return true;
}

/* Each slice is within one unit of its share, for every operand that crosses. */
static bool inspect(struct node *n)
{
	const struct plan *plan = &n->plan.plan;
	const struct step_list *steps = &plan->steps[PHASE_GATHER];
	uint64_t crossing[WIRING_MAX_ENDS][WIRING_MAX_ENDS] = { 0 };
	uint64_t slack = (uint64_t)256 * n->s.forest.count * n->request.members;

	if (plan->scratch_bytes * MIN(plan->depth, plan->rounds) > n->request.scratch_bytes)
		return scenario_fail(&n->s, "the scratch is overrun");
	for (uint32_t i = 0; i < steps->count; i++)
		if (!inspect_step(n, &steps->items[i], crossing[steps->items[i].owner]))
			return false;
	for (uint32_t to = 0; n->s.forest.bits_per_s && to < n->s.wiring.ends; to++) {
		for (uint32_t from = 0; from < n->s.wiring.ends; from++) {
			uint64_t due = forest_load(&n->s.wiring, &n->flow, &n->s.forest, from, to) *
				       plan->window / FOREST_WHOLE;

			if (crossing[to][from] > due + slack || crossing[to][from] + slack < due)
				return scenario_fail(
					&n->s, "the link from %u to %u is off its share", from, to);
		}
	}
	return true;
}

/* From a random step on, so that a step that needs another of its stage is caught. */
static bool run_stage(struct node *n, struct memory *memory, uint32_t round, uint32_t stage)
{
	const struct step *steps = n->plan.plan.steps[PHASE_GATHER].items;
	uint32_t first = n->plan.stage_start[stage], count = n->plan.stage_start[stage + 1] - first;
	uint64_t start = draw(n, count);

	if (!stage)
		memory_admit_round(memory, 0, round);
	for (uint32_t i = 0; i < count; i++)
		if (!memory_compute(memory,
				    (struct turn){ 0, round, &steps[first + (start + i) % count] }))
			return false;
	return true;
}

static bool run(struct node *n)
{
	const struct plan *plan = &n->plan.plan;
	uint32_t *stages = calloc(plan->rounds, sizeof(*stages)), finished = 0;
	struct memory *memory;
	bool good = true;
	uint64_t digest;

	n->s.plans[0] = *plan;
	memory = memory_new(&n->s);
	while (good && finished < plan->rounds) {
		uint32_t round =
			finished + (uint32_t)draw(n, MIN(plan->depth, plan->rounds - finished));

		if (stages[round] < n->plan.stage_count)
			good = run_stage(n, memory, round, stages[round]++);
		finished += stages[finished] == n->plan.stage_count;
	}
	good = good && memory_verify(memory, &digest);
	n->s.plans[0] = (struct plan){ 0 };
	memory_free(memory);
	free(stages);
	return good;
}

/* One plan's storage serves them all, as in the daemon. */
static void test_results(UNUSED void **state)
{
	struct node n = { 0 };

	for (uint64_t seed = 0; seed < CASES; seed++) {
		draw_node(&n, seed);
		if (plan_on_gpus(&n.plan, &n.s.tuning, &n.request, &n.s.forest) < 0)
			(void)scenario_fail(&n.s, "there is no plan");
		else if (inspect(&n))
			run(&n);
		scenario_end(&n.s);
	}
	plan_clear(&n.plan.plan);
}

static void test_real_sizes(UNUSED void **state)
{
	struct node n = { 0 };

	for (uint64_t seed = 0; seed < CASES / 5; seed++) {
		struct plan ordinary = { .window = 8 * MIB };

		draw_node(&n, seed);
		n.s.tuning = tuning_default(1);
		n.request.scratch_bytes = 16 * MIB;
		assert_false(gpu_operation_may_pack(&n.s.tuning, &n.request.signature));
		n.request.signature.count = 8 * MIB + draw(&n, GIB);
		assert_true(gpu_operation_may_pack(&n.s.tuning, &n.request.signature));
		assert_int_equal(plan_on_gpus(&n.plan, &n.s.tuning, &n.request, &n.s.forest), 0);
		assert_true(n.plan.plan.depth > n.plan.stage_count);
		ordinary.rounds = (uint32_t)div_round_up(
			n.request.signature.count * element_bytes(n.request.signature.type),
			ordinary.window);
		assert_true(gpu_plan_covers(&n.plan, n.plan.plan.rounds - 1, &ordinary) <
			    ordinary.rounds);
		assert_int_equal(gpu_plan_covers(&n.plan, n.plan.plan.rounds, &ordinary),
				 ordinary.rounds);
		inspect(&n);

		n.request.scratch_bytes = 0;
		if (n.plan.scratch_ends && n.s.forest.count == 1)
			assert_int_equal(
				plan_on_gpus(&n.plan, &n.s.tuning, &n.request, &n.s.forest),
				-EINVAL);
		scenario_end(&n.s);
	}
	plan_clear(&n.plan.plan);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_results),
		cmocka_unit_test(test_real_sizes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
