/* Who goes next, and how much may be under way. */
#include "base/clock.h"
#include "proxy/link/window.h"
#include "tests/link/rig.h"
#include "tests/link/testing.h"

#define GBIT UINT64_C(1000000000)

static struct share *job(struct share *tree, uint32_t tenant, const char *name, uint32_t weight)
{
	struct share_terms terms = { tenant, 1, weight, name, NULL, false };
	struct share *share = NULL;

	assert_int_equal(share_get(tree, 0, &terms, &share), 0);
	return share;
}

static void compete(struct share **shares, size_t count, unsigned turns, unsigned *served)
{
	for (size_t i = 0; i < count; i++)
		served[i] = 0;
	while (turns--) {
		size_t best = 0;

		for (size_t i = 1; i < count; i++)
			if (share_precedes(shares[i], shares[best], SHARE_SEND))
				best = i;
		share_charge(shares[best], SHARE_SEND, 64 * KIB);
		served[best]++;
	}
}

static void test_weights_divide_a_tenants_share(UNUSED void **state)
{
	struct share *tree;
	struct share *shares[3];
	unsigned served[3];

	assert_int_equal(share_tree_new(&tree), 0);
	shares[0] = job(tree, 1, "heavy", 300);
	shares[1] = job(tree, 1, "light", 100);
	shares[2] = job(tree, 2, "heavy", 1);
	compete(shares, 3, 800, served);
	assert_in_range(served[0], 298, 302);
	assert_in_range(served[1], 98, 102);
	assert_in_range(served[2], 399, 401);

	assert_ptr_equal(job(tree, 1, "heavy", 100), shares[0]);
	share_put(shares[0]);
	compete(shares, 2, 200, served);
	assert_in_range(served[0], 98, 102);
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++)
		share_put(shares[i]);
	share_tree_free(tree);
}

static void test_idle_time_earns_bounded_credit(UNUSED void **state)
{
	for (uint32_t other_tenant = 1; other_tenant <= 2; other_tenant++) {
		struct share *tree;
		struct share *shares[2];
		unsigned served[2];

		assert_int_equal(share_tree_new(&tree), 0);
		shares[0] = job(tree, 1, "busy", 1);
		shares[1] = job(tree, other_tenant, "idle", 1);
		compete(shares, 1, 1000, served);
		assert_true(share_precedes(shares[1], shares[0], SHARE_SEND));
		assert_false(share_precedes(shares[1], shares[0], SHARE_PROXY));
		compete(shares, 2, SHARE_CREDIT_BYTES / (64 * KIB), served);
		assert_int_equal(served[0], 0);
		compete(shares, 2, 100, served);
		assert_in_range(served[1], 49, 51);
		share_tree_free(tree);
	}
}

static void test_a_background_tenant_gets_what_is_left(UNUSED void **state)
{
	struct share_terms terms = { 2, 10000, 1, "relayed", NULL, true };
	struct share *tree, *shares[2];
	unsigned served[2];

	assert_int_equal(share_tree_new(&tree), 0);
	assert_int_equal(share_get(tree, 0, &terms, &shares[0]), 0);
	compete(shares, 1, 1000, served);
	shares[1] = job(tree, 1, "own", 1);
	compete(shares, 2, 650, served);
	assert_in_range(served[0], 9, 11);

	/* A pause earns it next to nothing. */
	compete(shares + 1, 1, 1000, served);
	compete(shares, 2, 65, served);
	assert_in_range(served[0], 1, 4);
	share_tree_free(tree);
}

static void test_a_link_serves_three_to_one(UNUSED void **state)
{
	struct rig *rig = rig_new(MEDIUM_MEMORY, 1, 2 * GBIT);
	struct link_stake *light = rig_job(rig, "light", 1);
	struct side *sender = &rig->sides[0];
	uint64_t light_bytes = 0;
	struct flow *heavy;

	/* Neither coming first nor having more transfers helps. */
	for (int i = 0; i < 8; i++)
		rig_transfer(sender, MIB, light);
	heavy = rig_transfer(sender, 12 * MIB, rig_job(rig, "heavy", 3));
	RIG_UNTIL(rig, !heavy->receive_result);
	for (int i = 0; i < 8; i++)
		light_bytes += rig->flows[i].receive.finished;
	assert_in_range(light_bytes, 4 * MIB * 95 / 100, 4 * MIB * 105 / 100);
	rig_finish(rig);
	assert_sound(rig);
	rig_free(rig);
}

static void test_unacknowledged_bytes_stay_within_the_window(UNUSED void **state)
{
	struct rig *rig = rig_new(MEDIUM_MEMORY, 2, 2 * GBIT);
	struct flow *flow = rig_transfer(&rig->sides[0], 8 * MIB, NULL);
	uint64_t most = 0;

	for (int i = 0; i < RIG_MAX_STEPS && flow->source_result == PENDING; i++) {
		rig_step(rig);
		most = MAX(most, rig_stats(&rig->sides[0]).bytes_unacknowledged);
	}
	/* 250 bytes a microsecond for 400 us and a round trip of up to as much, and a last chunk.
	 */
	assert_in_range(most, 100000, 200000 + 64 * KIB);
	assert_int_equal(flow->source_result, 0);
	rig_free(rig);
}

static void deliver(struct window *window, uint64_t bytes_per_ms, unsigned ms, uint64_t *now_ns)
{
	window->in_flight = 1;
	for (window_update(window, 0, *now_ns); ms; ms--) {
		window->delivered += bytes_per_ms;
		window_update(window, 0, *now_ns += NS_PER_MS);
	}
	window->in_flight = 0;
	window_update(window, 0, *now_ns);
}

static void test_the_window_follows_the_measured_rate(UNUSED void **state)
{
	struct window window;
	uint64_t now_ns = 0;

	window_init(&window, 0);
	deliver(&window, 625000, 2000, &now_ns);
	assert_int_equal(window.bytes, 250000);
	deliver(&window, 5000000, 2, &now_ns);
	assert_int_equal(window.bytes, 2000000);

	/* Neither an idle hour nor some time slices without the CPU collapse it. */
	now_ns += 3600 * NS_PER_S;
	deliver(&window, 10000, 40, &now_ns);
	assert_in_range(window.bytes, 1700000, 2000000);
}

static void test_a_window_is_wider_only_while_one_communicator_uses_it(UNUSED void **state)
{
	struct gate_seat seat = { 0 };
	struct link_gates gates;
	uint64_t now_ns = 0;

	link_gates_init(&gates);
	gate_join(&seat, &gates.outbound, 0);
	deliver(&gates.outbound.window, 25000, 2000, &now_ns);
	link_gates_count(&gates, 1);
	gate_settle(&seat, false, 0, now_ns);
	assert_int_equal(gates.outbound.window.bytes, 256 * KIB);
	link_gates_count(&gates, 1);
	gate_settle(&seat, false, 0, now_ns);
	assert_int_equal(gates.outbound.window.bytes, 128 * KIB);
	link_gates_count(&gates, -1);
	gate_settle(&seat, false, 0, now_ns);
	assert_int_equal(gates.outbound.window.bytes, 256 * KIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_weights_divide_a_tenants_share),
		cmocka_unit_test(test_idle_time_earns_bounded_credit),
		cmocka_unit_test(test_a_background_tenant_gets_what_is_left),
		cmocka_unit_test(test_a_link_serves_three_to_one),
		cmocka_unit_test(test_unacknowledged_bytes_stay_within_the_window),
		cmocka_unit_test(test_the_window_follows_the_measured_rate),
		cmocka_unit_test(test_a_window_is_wider_only_while_one_communicator_uses_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
