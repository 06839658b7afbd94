/* What a link promises, over the transport that the argument names. */
#include <errno.h>

#include "base/clock.h"
#include "proxy/link/wire.h"
#include "tests/link/random.h"
#include "tests/link/rig.h"
#include "tests/link/testing.h"

static enum medium medium;
static struct rig *rig;
static struct side *a, *b;

static int set_up(UNUSED void **state)
{
	rig = rig_new(medium, 1, 0);
	a = &rig->sides[0];
	b = &rig->sides[1];
	return 0;
}

static int tear_down(UNUSED void **state)
{
	rig_free(rig);
	return 0;
}

static void finish(void)
{
	rig_finish(rig);
	assert_sound(rig);
}

static void connect_sides(void)
{
	rig_send(a, 1, 16);
	rig_send(b, 1, 16);
	finish();
}

static void test_an_idle_link_wants_nothing(UNUSED void **state)
{
	assert_false(link_progress(a->link, 1));
	assert_int_equal(a->wanted_calls, 0);
	assert_string_equal(rig_stats(a).transport, "none");
	connect_sides();
	RIG_UNTIL(rig, link_deadline(a->link) == NEVER && link_deadline(b->link) == NEVER);
	assert_sound(rig);
}

static void test_traffic_asks_once_for_a_connection(UNUSED void **state)
{
	rig->offline = true;
	for (int i = 0; i < 10; i++) {
		rig_send(a, 1, 100);
		rig_step(rig);
	}
	assert_int_equal(a->wanted_calls, 1);
	assert_int_equal(b->wanted_calls, 0);
	rig->offline = false;
	finish();
	assert_true(rig_stats(a).up);
	assert_int_equal(rig_stats(a).epoch, 1);
}

static void test_messages_of_every_length_push_back(UNUSED void **state)
{
	rig_send(a, 300, LINK_MESSAGE_BYTES);
	rig_send(b, 5000, 40);
	finish();
	assert_true(a->writable_calls > 0 && b->writable_calls > 0);
	assert_int_equal(rig_stats(a).bytes_sent, rig_stats(b).bytes_received);
	assert_int_equal(rig_stats(a).bytes_resent, 0);
}

static void test_transfers_of_every_length(UNUSED void **state)
{
	const uint64_t lengths[] = {
		1, 7, 8, 513, 8191, 64 * KIB + 1, 512 * KIB, rig_scaled(9 * MIB) + 3
	};

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		rig_transfer(a, lengths[i], NULL);
		rig_transfer(b, lengths[i], NULL);
	}
	for (int i = 0; i < 3 * LINK_PLACES; i++)
		rig_transfer(a, 1 + random_below(&rig->random, 3000), NULL);
	finish();
	for (uint32_t i = 0; i < rig->flow_count; i++)
		assert_true(!rig->flows[i].source_result && !rig->flows[i].receive_result);
	assert_int_equal(rig->epoch, 1);
}

static void test_full_rings_do_not_starve_transfers(UNUSED void **state)
{
	struct flow *there = rig_transfer(a, rig_scaled(2 * MIB), NULL),
		    *back = rig_transfer(b, rig_scaled(2 * MIB), NULL);

	while (there->source_result || back->source_result) {
		if (!a->refused)
			rig_send(a, LINK_RING_SLOTS, 600);
		if (!b->refused)
			rig_send(b, LINK_RING_SLOTS, 20);
		assert_true(MIN(a->messages_taken, b->messages_taken) < 100 * LINK_RING_SLOTS);
		rig_step(rig);
		assert_sound(rig);
	}
	finish();
}

static void test_a_link_to_itself(UNUSED void **state)
{
	rig_loop(rig);
	rig_send(a, 200, LINK_MESSAGE_BYTES);
	rig_transfer(a, rig_scaled(3 * MIB) + 1, NULL);
	RIG_UNTIL(rig, a->messages_taken > 5);
	assert_true(rig_cut(rig, MEMORY_CUT_ANY));
	finish();
	assert_int_equal(rig->flows[0].receive_result, 0);
}

static void test_a_declined_receive_waits_to_be_cancelled(UNUSED void **state)
{
	struct flow *unknown = rig_transfer(a, rig_scaled(20 * MIB), NULL);
	struct flow *shorter = rig_transfer(a, 100, NULL);
	struct flow *good = rig_transfer(a, 100, NULL);

	unknown->hidden = true;
	shorter->source.bytes--;
	RIG_UNTIL(rig, !good->source_result);
	assert_int_equal(unknown->receive_result, PENDING);
	assert_int_equal(shorter->receive_result, PENDING);
	assert_int_equal(rig_stats(a).bytes_sent, 100);
	for (struct flow *flow = unknown; flow != good; flow++) {
		rig_cancel_source(flow);
		rig_cancel_receive(flow);
	}
	finish();
	assert_int_equal(unknown->receive_result, -ECANCELED);
	assert_int_equal(rig->epoch, 1);
}

/* The rig registers memory for NICs, and such memory is never pushed. */
static void need_pushes(void)
{
	if (rig->fabrics)
		skip();
}

/* Returns once the message that stands for the offer has arrived. */
static struct flow *offer(uint64_t bytes)
{
	struct flow *flow = rig_offer(a, bytes);

	rig_send(a, 1, 16);
	RIG_UNTIL(rig, b->messages_taken == a->messages_due);
	return flow;
}

static bool lands_unasked(struct flow *flow)
{
	bool landed;

	rig_fetch(flow);
	link_progress(b->link, rig->now_ns);
	landed = flow->receive_result == 0;
	RIG_UNTIL(rig, !flow->source_result && !flow->receive_result);
	return landed;
}

static void test_short_transfers_on_an_idle_link_need_no_grant(UNUSED void **state)
{
	const uint64_t lengths[] = { 1, 32 * KIB, 32 * KIB + 1, LINK_PUSH_BYTES };

	need_pushes();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		connect_sides();
		assert_true(lands_unasked(offer(lengths[i])));
	}
	finish();
	assert_false(lands_unasked(offer(LINK_PUSH_BYTES + 1)));
	finish();
	assert_int_equal(rig_stats(a).bytes_sent, rig_stats(b).bytes_received);
}

static void test_a_push_that_was_replaced_is_granted(UNUSED void **state)
{
	struct flow *late;

	need_pushes();
	connect_sides();
	late = offer(40 * KIB);
	assert_false(lands_unasked(offer(40 * KIB)));
	assert_true(lands_unasked(offer(40 * KIB)));
	assert_false(lands_unasked(late));
	finish();
}

static void test_a_name_that_is_used_again_brings_no_old_data(UNUSED void **state)
{
	static char other[40 * KIB];
	struct link_transfer earlier = { other, sizeof(other), rig->stakes, .done = NULL };

	need_pushes();
	connect_sides();
	assert_true(link_offer(a->link, &earlier, &(struct link_source_id){ { rig->flow_count } },
			       true));
	rig_fetch(offer(sizeof(other)));
	finish();
}

static struct flow *start_long_transfer(void)
{
	struct flow *flow = rig_transfer(a, rig_scaled(24 * MIB), NULL);

	RIG_UNTIL(rig, rig_stats(b).bytes_received >= rig_scaled(MIB));
	return flow;
}

static void test_a_live_peer_confirms_a_cancel(UNUSED void **state)
{
	struct flow *flow = start_long_transfer();

	rig_cancel_receive(flow);
	RIG_UNTIL(rig, flow->receive_result == -ECANCELED);
	rig_cancel_source(flow);
	flow = rig_transfer(b, rig_scaled(24 * MIB), NULL);
	RIG_UNTIL(rig, rig_stats(a).bytes_received >= rig_scaled(MIB));
	rig_cancel_source(flow);
	RIG_UNTIL(rig, flow->source_result == -ECANCELED);
	rig_cancel_receive(flow);
	finish();
	assert_int_equal(rig->epoch, 1);
}

static void check_fenced_in_time(struct flow *flow, const int *result, struct side *frozen)
{
	rig_step(rig);
	assert_int_equal(*result, PENDING);
	rig_skip(rig, LINK_CANCEL_NS);
	RIG_UNTIL(rig, *result == -ECANCELED);
	frozen->frozen = false;
	rig_cancel_source(flow);
	rig_cancel_receive(flow);
	rig_transfer(a, rig_scaled(10 * MIB), NULL);
	finish();
	assert_int_equal(rig->epoch, 2);
}

static void test_a_receive_is_fenced_from_a_frozen_peer(UNUSED void **state)
{
	struct flow *flow = start_long_transfer();

	a->frozen = true;
	rig_cancel_receive(flow);
	check_fenced_in_time(flow, &flow->receive_result, a);
}

static void test_a_source_is_fenced_from_a_frozen_peer(UNUSED void **state)
{
	struct flow *flow = start_long_transfer();
	uint64_t received = rig_stats(b).bytes_received;

	b->frozen = true;
	/* What lands from now on is never acknowledged. */
	RIG_UNTIL(rig, rig_stats(b).bytes_received > received);
	rig_cancel_source(flow);
	check_fenced_in_time(flow, &flow->source_result, b);
}

static void test_a_cut_costs_no_more_than_the_window(UNUSED void **state)
{
	struct flow *flow = start_long_transfer();

	RIG_UNTIL(rig, rig_stats(b).bytes_received >= rig_scaled(12 * MIB));
	RIG_UNTIL(rig, rig_cut(rig, MEMORY_CUT_MID_WRITE));
	finish();
	assert_int_equal(flow->receive_result, 0);
	assert_int_equal(rig->epoch, 2);
	assert_int_equal(rig_stats(b).bytes_received, flow->source.bytes);
	assert_true(rig_stats(a).bytes_resent <= rig_scaled(12 * MIB));
}

static void test_what_arrived_unacknowledged_is_not_resent(UNUSED void **state)
{
	struct flow *flow;

	connect_sides();
	flow = rig_transfer(a, 10 * KIB, NULL);
	rig_step(rig);
	b->frozen = true;
	rig_send(a, 3, 1000);
	RIG_UNTIL(rig, !flow->receive_result && b->messages_taken == a->messages_due);
	assert_true(rig_stats(a).bytes_unacknowledged > 10 * KIB);
	assert_true(rig_cut(rig, MEMORY_CUT_BEFORE_ACK));
	RIG_UNTIL(rig, !rig_stats(b).up);
	b->frozen = false;
	finish();
	assert_int_equal(rig->epoch, 2);
	assert_int_equal(rig_stats(a).bytes_resent, 0);
}

static void test_a_newer_connection_replaces_a_live_one(UNUSED void **state)
{
	struct flow *flow = start_long_transfer();

	for (uint32_t epoch = 2; epoch < 5; epoch++) {
		rig->dial = true;
		RIG_UNTIL(rig, rig_stats(a).epoch >= epoch);
	}
	finish();
	assert_int_equal(flow->receive_result, 0);
}

static void test_closing_cancels_everything(UNUSED void **state)
{
	struct flow *out = start_long_transfer(), *in = rig_transfer(b, rig_scaled(24 * MIB), NULL);

	rig_step(rig);
	rig_send(a, 100, LINK_MESSAGE_BYTES);
	rig->offline = true;
	link_close(a->link);
	RIG_UNTIL(rig, link_is_closed(a->link) && a->messages_sent == a->messages_due);
	assert_int_equal(out->source_result, -ECANCELED);
	assert_int_equal(in->receive_result, -ECANCELED);
	assert_int_equal(rig_transfer(b, 1, NULL)->receive_result, -ECANCELED);
	RIG_UNTIL(rig, !rig_stats(b).up);
	rig_check_buffers(rig);
	assert_sound(rig);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_an_idle_link_wants_nothing),
		TEST(test_traffic_asks_once_for_a_connection),
		TEST(test_messages_of_every_length_push_back),
		TEST(test_transfers_of_every_length),
		TEST(test_full_rings_do_not_starve_transfers),
		TEST(test_a_link_to_itself),
		TEST(test_a_declined_receive_waits_to_be_cancelled),
		TEST(test_short_transfers_on_an_idle_link_need_no_grant),
		TEST(test_a_push_that_was_replaced_is_granted),
		TEST(test_a_name_that_is_used_again_brings_no_old_data),
		TEST(test_a_live_peer_confirms_a_cancel),
		TEST(test_a_receive_is_fenced_from_a_frozen_peer),
		TEST(test_a_source_is_fenced_from_a_frozen_peer),
		TEST(test_a_cut_costs_no_more_than_the_window),
		TEST(test_what_arrived_unacknowledged_is_not_resent),
		TEST(test_a_newer_connection_replaces_a_live_one),
		TEST(test_closing_cancels_everything),
	};
	int status = rig_choose_medium(argc, argv, &medium);

	return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
