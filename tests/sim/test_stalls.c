/* What status and a diagnosis say of an operation that waits. Rank 0 is on n0, and rank 1 on n1. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proxy/engine/diagnosis.h"
#include "tests/sim/ranks.h"

#define MBIT UINT64_C(1000000)
#define LOOK_NS (100 * NS_PER_MS)
#define SMALL_WORDS KIB
#define LARGE_WORDS (256 * KIB)

static struct sim *sim;
static struct sim_comm *comm;
static struct meter meters[2]; /* by node */

static void begin(void)
{
	sim = sim_new(1, 2, 2);
	comm = sim_pair_new(sim, 0, 1, 0);
	for (uint32_t rank = 0; rank < 2; rank++) {
		meters[rank] = (struct meter){ .tenant = "lab" };
		sim_set_terms(comm, rank,
			      &(struct share_terms){ 1, 100, 100, "job", &meters[rank], false });
	}
}

static void end(void)
{
	meter_set_cap(&meters[0], 0);
	meter_set_cap(&meters[1], 0);
	sim_free(sim);
}

/* As another job of the tenant would leave it. */
static void run_into_debt(uint32_t node, enum share_resource direction)
{
	meter_set_cap(&meters[node], MBIT);
	meters[node].paid_until_ns[direction] = sim->now_ns + 60 * NS_PER_S;
}

/* An all-reduce, or else this rank's half of a message from rank 0. */
static struct sim_operation *post(uint32_t rank, bool is_message, uint64_t words)
{
	struct sim_rank *self = &comm->ranks[rank];
	struct sim_buffer *buffer = sim_buffer_new(self, words, rank);
	struct descriptor sum = { .signature = { .kind = OP_ALLREDUCE, .count = words } };

	if (is_message)
		return sim_post_message(self, rank ? OP_RECV : OP_SEND, !rank, 0, buffer);
	return sim_post(self, sum, buffer, buffer);
}

static const struct site_report *report_of(uint32_t node)
{
	static struct site_report site;
	struct engine_report report = { 0 };

	assert_int_equal(
		sim_apply(sim, node,
			  &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report }),
		0);
	site = report.sites[0];
	free(report.sites);
	free(report.links);
	return &site;
}

static const struct engine_diagnosis *diagnosis_of(uint32_t node)
{
	static struct engine_diagnosis diagnosis;
	struct engine_command command = { .kind = ENGINE_DIAGNOSE,
					  .site = comm->id | node,
					  .diagnosis = &diagnosis };

	assert_int_equal(sim_apply(sim, node, &command), 0);
	return &diagnosis;
}

static void expect_words(const struct fault *fault, const char *words)
{
	sim_check(sim, strstr(fault->text, words), "\"%s\" lacks \"%s\"", fault->text, words);
}

/* The library looks at a rank's operations before each watch; a simulated rank only if woken. */
static void run_looking_for(uint64_t duration_ns)
{
	for (uint64_t ns = 0; ns < duration_ns; ns += LOOK_NS) {
		comm->ranks[0].awake = comm->ranks[1].awake = true;
		sim_run_for(sim, LOOK_NS);
	}
}

static void a_reason_goes_once_the_operation_advances(UNUSED void **state)
{
	for (int is_message = 0; is_message < 2; is_message++) {
		const struct sim_operation *early;

		begin();
		memory_net_shape(sim->net, 0, 1000, 20 * NS_PER_US);
		early = post(1, is_message, LARGE_WORDS);
		sim_run_for(sim, 3500 * NS_PER_MS);
		expect_words(&report_of(1)->stall, "has not posted");
		post(0, is_message, LARGE_WORDS);
		run_looking_for(500 * NS_PER_MS);
		assert_false(early->ended);
		assert_string_equal(report_of(1)->stall.text, "");

		memory_net_stall(sim->net, true);
		run_looking_for(1100 * NS_PER_MS);
		expect_words(&report_of(1)->stall, "carries no data");
		end();
	}
}

static void only_a_blocked_thread_is_stalled(UNUSED void **state)
{
	for (int is_message = 0; is_message < 2; is_message++) {
		struct sim_operation *pending;

		begin();
		pending = post(1, is_message, SMALL_WORDS);
		sim_run_for(sim, NS_PER_S);
		expect_words(&report_of(1)->stall, "has not posted");
		assert_false(report_of(1)->is_stalled);
		attention_begin(&pending->operation.attention, WAITER_FOR_ALL);
		sim_run_for(sim, NS_PER_S);
		assert_true(report_of(1)->is_stalled);
		end();
	}
}

static void a_cap_is_named_at_either_end(UNUSED void **state)
{
	static const struct {
		bool is_message;
		uint64_t words;
		uint32_t node;
		enum share_resource direction;
		const char *text;
	} cases[] = {
		{ false, LARGE_WORDS, 0, SHARE_SEND, "sends on node n0" },
		{ false, LARGE_WORDS, 0, SHARE_RECEIVE, "receives on node n0" },
		{ false, LARGE_WORDS, 1, SHARE_SEND, "sends on node n1" },
		{ false, LARGE_WORDS, 1, SHARE_RECEIVE, "receives on node n1" },
		{ false, 1, 0, SHARE_SEND, "sends on node n0" },
		{ true, LARGE_WORDS, 0, SHARE_SEND, "sends on node n0" },
		{ true, LARGE_WORDS, 1, SHARE_RECEIVE, "receives on node n1" },
		{ true, SMALL_WORDS, 0, SHARE_SEND, "sends on node n0" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct sim_operation *held;

		begin();
		run_into_debt(cases[i].node, cases[i].direction);
		post(0, cases[i].is_message, cases[i].words);
		held = post(1, cases[i].is_message, cases[i].words);
		sim_run_for(sim, 2 * NS_PER_S);
		expect_words(&report_of(1)->stall, cases[i].text);
		assert_true(diagnosis_of(cases[i].node)->is_throttled);
		sim_run(sim);
		assert_int_equal(held->operation.result, FAULT_TIMEOUT);
		expect_words(&held->rank->member.failure,
			     "rate cap of 1 Mbit/s on what tenant lab");
		expect_words(&held->rank->member.failure, "raise tenant.lab.rate");
		end();
	}
}

static void a_siblings_debt_does_not_hide_a_dead_link(UNUSED void **state)
{
	begin();
	post(0, false, LARGE_WORDS);
	post(1, false, LARGE_WORDS);
	sim_run_steps(sim, 20);
	memory_net_stall(sim->net, true);
	sim_run_for(sim, 100 * NS_PER_MS);
	run_into_debt(0, SHARE_SEND);
	sim_run_for(sim, NS_PER_S);
	assert_false(diagnosis_of(0)->is_throttled);
	expect_words(&report_of(0)->stall, "carries no data");
	end();
}

static void a_send_is_shown_until_it_is_received(UNUSED void **state)
{
	const struct rank_diagnosis *sender;

	begin();
	run_into_debt(0, SHARE_SEND);
	assert_true(post(0, true, SMALL_WORDS)->ended);
	post(1, true, SMALL_WORDS);
	sim_run_for(sim, NS_PER_S);
	sender = &diagnosis_of(0)->ranks[0];
	assert_int_equal(sender->blockage_count, 1);
	assert_true(sender->blockages[0].is_unawaited);
	assert_int_equal(sender->blockages[0].kind, OP_SEND);
	assert_int_equal(sender->blockages[0].peer, 1);
	meter_set_cap(&meters[0], 0);
	sim_run_for(sim, NS_PER_S);
	assert_int_equal(diagnosis_of(0)->ranks[0].blockage_count, 0);
	end();
}

static void only_a_new_cap_forgives_the_debt(UNUSED void **state)
{
	const struct sim_operation *held;

	begin();
	run_into_debt(0, SHARE_SEND);
	run_into_debt(0, SHARE_RECEIVE);
	held = post(0, false, LARGE_WORDS);
	post(1, false, LARGE_WORDS);
	meter_set_cap(&meters[0], MBIT);
	sim_run_for(sim, NS_PER_S);
	assert_int_equal(meters[0].served[SHARE_SEND], 0);
	meter_set_cap(&meters[0], 1000 * MBIT);
	sim_run_for(sim, NS_PER_S);
	sim_check_succeeded(held);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reason_goes_once_the_operation_advances),
		cmocka_unit_test(only_a_blocked_thread_is_stalled),
		cmocka_unit_test(a_cap_is_named_at_either_end),
		cmocka_unit_test(a_siblings_debt_does_not_hide_a_dead_link),
		cmocka_unit_test(a_send_is_shown_until_it_is_received),
		cmocka_unit_test(only_a_new_cap_forgives_the_debt),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
