/* The checks have teeth: each fault, planted in a plan that passed them, is caught for its cause.
 */
#include "tests/plan/inspect.h"
#include "tests/plan/interpreter.h"

#define RUNS 32
#define SHORT_COUNT 8
#define LONG_COUNT 400

/* Eight ranks on four sites. Odd ranks have private buffers. */
static void begin(struct scenario *s, enum operation_kind kind, enum reduction op, uint64_t count)
{
	scenario_begin(s, 1, kind, 8, PLACEMENT_BLOCKS, 2);
	s->signature.op = op;
	s->signature.count = count;
	s->tuning.network_window = s->tuning.short_bytes = CACHE_LINE;
	for (uint32_t rank = 1; rank < 8; rank += 2)
		s->postings[rank].private_input = s->postings[rank].private_output = true;
}

static bool runs_well(struct scenario *s)
{
	uint64_t digest;

	for (unsigned run = 0; run < RUNS; run++)
		if (!interpret(s, &digest))
			return false;
	return true;
}

static void plan_well(struct scenario *s)
{
	if (!scenario_plan(s) || !inspect_all(s) || !runs_well(s))
		scenario_end(s);
}

static struct step *find(struct scenario *s, uint32_t site, enum phase phase, enum step_kind kind)
{
	struct step_list *steps = &s->plans[site].steps[phase];

	for (uint32_t i = 0; i < steps->count; i++)
		if (steps->items[i].kind == kind)
			return &steps->items[i];
	fail_msg("site %u has no such step to spoil", site);
	abort();
}

static struct operand *operands(struct scenario *s, uint32_t site, const struct step *step)
{
	return s->plans[site].operands.items + step->operands;
}

/* Leaves a copy of no bytes, so that the other steps keep their numbers. */
static void drop(struct step *step)
{
	*step = (struct step){ .kind = STEP_COPY, .sources = 1, .targets = 1 };
}

static void expect_caught(struct scenario *s, bool (*check)(struct scenario *), const char *cause)
{
	assert_false(check(s));
	if (!strstr(s->fault.text, cause))
		fail_msg("caught as \"%s\", not \"%s\"", s->fault.text, cause);
	s->fault.code = 0;
}

static void test_dropped_wait(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLREDUCE, REDUCE_SUM, LONG_COUNT);
	plan_well(&s);
	drop(find(&s, 1, PHASE_NETWORK, STEP_WAIT));
	expect_caught(&s, runs_well, "unset or stale");
	scenario_end(&s);
}

static void test_dropped_wait_in_a_barrier(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_BARRIER, REDUCE_SUM, 0);
	plan_well(&s);
	drop(find(&s, 1, PHASE_NETWORK, STEP_WAIT));
	expect_caught(&s, runs_well, "leaves a barrier");
	scenario_end(&s);
}

static void test_overwritten_send(UNUSED void **state)
{
	struct scenario s;

	scenario_begin(&s, 1, OP_ALLREDUCE, 2, PLACEMENT_BLOCKS, 1);
	s.signature.count = SHORT_COUNT;
	s.postings[0].in_place = true;
	plan_well(&s);
	find(&s, 0, PHASE_NETWORK, STEP_WAIT_ALL)->kind = STEP_WAIT;
	expect_caught(&s, runs_well, "a send may still be reading");
	scenario_end(&s);
}

static void test_dropped_send(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLREDUCE, REDUCE_SUM, LONG_COUNT);
	plan_well(&s);
	drop(find(&s, 2, PHASE_NETWORK, STEP_SEND));
	expect_caught(&s, inspect_all, "has no send");
	expect_caught(&s, runs_well, "a cycle");
	scenario_end(&s);
}

/* Every send still has its receive, but two partners each wait for the other to send first. */
static void test_cycle(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLREDUCE, REDUCE_SUM, SHORT_COUNT);
	plan_well(&s);
	for (uint32_t site = 0; site < 2; site++) {
		struct step *send = find(&s, site, PHASE_NETWORK, STEP_SEND), moved = *send;
		struct step *fold = find(&s, site, PHASE_NETWORK, STEP_REDUCE);

		drop(send);
		*fold = moved;
	}
	assert_true(inspect_all(&s));
	expect_caught(&s, runs_well, "a cycle");
	scenario_end(&s);
}

static void test_shifted_offset(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLTOALL, REDUCE_SUM, LONG_COUNT);
	plan_well(&s);
	operands(&s, 0, find(&s, 0, PHASE_NETWORK, STEP_SEND))->data.offset += sizeof(float);
	assert_true(inspect_all(&s));
	expect_caught(&s, runs_well, "wrong index");
	scenario_end(&s);
}

static void test_wrong_weight(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLREDUCE, REDUCE_AVG, SHORT_COUNT);
	plan_well(&s);
	operands(&s, 3, find(&s, 3, PHASE_NETWORK, STEP_REDUCE))->weight = 1;
	expect_caught(&s, runs_well, "wrong weight");
	scenario_end(&s);
}

static void test_wrong_factor(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLREDUCE, REDUCE_PREMUL_SUM, LONG_COUNT);
	plan_well(&s);
	operands(&s, 0, find(&s, 0, PHASE_GATHER, STEP_REDUCE))->factor.member = 1;
	expect_caught(&s, runs_well, "wrong factor");
	scenario_end(&s);
}

static void test_swapped_operands(UNUSED void **state)
{
	for (uint8_t exact = 0; exact < 2; exact++) {
		struct operand *sources, first;
		struct scenario s;

		begin(&s, OP_ALLREDUCE, REDUCE_SUM, SHORT_COUNT);
		s.signature.exact = exact;
		plan_well(&s);
		sources = operands(&s, 0, find(&s, 0, PHASE_NETWORK, STEP_REDUCE));
		first = sources[0];
		sources[0] = sources[1];
		sources[1] = first;
		expect_caught(&s, runs_well, exact ? "rank order" : "differs from that of rank 0");
		scenario_end(&s);
	}
}

static void test_trespass(UNUSED void **state)
{
	struct scenario s;

	begin(&s, OP_ALLGATHER, REDUCE_SUM, LONG_COUNT);
	plan_well(&s);
	find(&s, 0, PHASE_STORE, STEP_COPY)->owner = 0;
	expect_caught(&s, inspect_all, "private memory");
	scenario_end(&s);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_dropped_wait),
		cmocka_unit_test(test_dropped_wait_in_a_barrier),
		cmocka_unit_test(test_overwritten_send),
		cmocka_unit_test(test_dropped_send),
		cmocka_unit_test(test_cycle),
		cmocka_unit_test(test_shifted_offset),
		cmocka_unit_test(test_wrong_weight),
		cmocka_unit_test(test_wrong_factor),
		cmocka_unit_test(test_swapped_operands),
		cmocka_unit_test(test_trespass),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
