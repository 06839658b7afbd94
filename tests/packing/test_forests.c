/* Wirings whose best forests are known, pins, and wirings that are not valid. */
#include <errno.h>
#include <string.h>

#include "tests/base/harness.h"
#include "tests/packing/optimum.h"

#define UNIT ((uint64_t)100000000)
#define NO NO_PARENT

static const struct flow allreduce = { .kind = FLOW_ALLREDUCE };

static void add_link(struct wiring *wiring, uint32_t a, uint32_t b, uint64_t bits_per_s)
{
	wiring->links[wiring->link_count++] = (struct wiring_link){ { a, b }, bits_per_s };
}

static struct wiring unlinked(uint32_t members, uint32_t ends)
{
	struct wiring wiring = { .members = members, .ends = ends };

	for (uint32_t member = 0; member < members; member++)
		wiring.ranks[member] = 1;
	return wiring;
}

static struct wiring quad(uint32_t members)
{
	struct wiring wiring = unlinked(members, 4);

	add_link(&wiring, 0, 1, UNIT);
	add_link(&wiring, 0, 2, UNIT);
	add_link(&wiring, 1, 3, UNIT);
	add_link(&wiring, 0, 3, 2 * UNIT);
	add_link(&wiring, 1, 2, 2 * UNIT);
	add_link(&wiring, 2, 3, 2 * UNIT);
	return wiring;
}

static struct wiring complete(uint32_t members, uint32_t ends)
{
	struct wiring wiring = unlinked(members, ends);

	for (uint32_t a = 0; a < ends; a++)
		for (uint32_t b = 0; b < a; b++)
			add_link(&wiring, a, b, UNIT);
	return wiring;
}

static void add_pin(struct wiring *wiring, uint32_t share, uint32_t root, const uint8_t parents[4])
{
	struct wiring_pin *pin = &wiring->pins[wiring->pin_count++];

	*pin = (struct wiring_pin){ .share = share, .root = root };
	memset(pin->parent, NO_PARENT, sizeof(pin->parent));
	memcpy(pin->parent, parents, 4);
}

static struct forest pack(const struct wiring *wiring, struct flow flow)
{
	struct forest forest;

	assert_true(wiring_is_valid(wiring));
	assert_int_equal(forest_pack(wiring, &flow, &forest), 0);
	for (uint32_t i = 0; i < forest.count; i++)
		assert_true(serves_flow(wiring, &flow, &forest.trees[i]));
	return forest;
}

/* Whole shares cost a little. */
static void assert_rate(const struct forest *forest, uint64_t bits_per_s)
{
	assert_in_range(forest->bits_per_s, bits_per_s - bits_per_s / 500, bits_per_s);
}

static void the_quad_gains_from_a_relay(UNUSED void **state)
{
	struct wiring three = quad(3), four = quad(4);
	struct forest alone = pack(&three, (struct flow){ .unavailable = BIT(3) });
	struct forest zeros = pack(&four, allreduce), relayed = pack(&three, allreduce);

	assert_rate(&alone, 2 * UNIT);
	assert_rate(&zeros, 3 * UNIT);
	assert_rate(&relayed, 7 * UNIT / 2);
	assert_int_equal(alone.relays | zeros.relays, 0);
	assert_int_equal(relayed.relays, BIT(3));
	assert_true(forest_is_worthwhile(&three, &allreduce, &relayed));
	for (uint32_t i = 0; i < relayed.count; i++)
		assert_in_range(forest_tree_depth(&relayed.trees[i]), 1, 2);
	for (uint32_t kind = FLOW_REDUCE; kind <= FLOW_SEND; kind++) {
		relayed = pack(&three, (struct flow){ .kind = kind, .target = 1 });
		assert_rate(&relayed, 4 * UNIT);
	}
}

static void direct_rates_follow_the_ordinary_plans(UNUSED void **state)
{
	static const struct {
		struct flow flow;
		uint64_t bits_per_s;
	} cases[] = {
		{ { .kind = FLOW_ALLREDUCE }, 3 * UNIT / 2 },
		{ { .kind = FLOW_ALLREDUCE, .exact = true }, 3 * UNIT / 5 },
		{ { .kind = FLOW_REDUCE, .root = 1 }, UNIT },
		{ { .kind = FLOW_REDUCE, .root = 1, .exact = true }, UNIT / 2 },
		{ { .kind = FLOW_REDUCE, .root = 0, .exact = true }, UNIT / 4 },
		{ { .kind = FLOW_SEND, .root = 2, .target = 1 }, 2 * UNIT },
	};
	struct wiring wiring = quad(3), line = unlinked(3, 3);
	struct flow broadcast = { .kind = FLOW_BROADCAST };
	struct forest forest;

	wiring.ranks[2] = 4;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(pack(&wiring, cases[i].flow).direct_bits_per_s,
				 cases[i].bits_per_s);
	add_link(&line, 0, 1, UNIT);
	add_link(&line, 1, 2, UNIT);
	forest = pack(&line, broadcast);
	assert_int_equal(forest.direct_bits_per_s, UNIT);
	assert_false(forest_is_worthwhile(&line, &broadcast, &forest));
	broadcast.root = 1;
	forest = pack(&line, broadcast);
	assert_int_equal(forest.direct_bits_per_s, 0);
	assert_true(forest_is_worthwhile(&line, &broadcast, &forest));
}

static void nothing_is_worthwhile_on_a_uniform_wiring(UNUSED void **state)
{
	struct wiring wiring = complete(4, 6);

	for (uint32_t i = 0; i < 8; i++) {
		struct flow flow = { .kind = i / 2, .target = 1, .exact = i % 2 };
		struct forest forest = pack(&wiring, flow);

		assert_false(forest_is_worthwhile(&wiring, &flow, &forest));
	}
	wiring.links[3].bits_per_s++;
	assert_false(wiring_is_uniform(&wiring));
}

static void a_relay_that_gains_little_is_left_alone(UNUSED void **state)
{
	struct wiring wiring = complete(3, 3);

	wiring.ends++;
	add_link(&wiring, 0, 3, UNIT / 30);
	add_link(&wiring, 1, 3, UNIT / 30);
	assert_int_equal(pack(&wiring, allreduce).relays, 0);
	wiring.links[3].bits_per_s = wiring.links[4].bits_per_s = UNIT;
	assert_int_equal(pack(&wiring, allreduce).relays, BIT(3));
}

static void roots_are_central_and_take_turns(UNUSED void **state)
{
	struct wiring ring = unlinked(7, 7);
	struct forest forest;
	uint64_t roots = 0;

	for (uint32_t end = 0; end < 7; end++)
		add_link(&ring, end, (end + 1) % 7, UNIT);
	forest = pack(&ring, allreduce);
	assert_rate(&forest, 7 * UNIT / 6);
	for (uint32_t i = 0; i < forest.count; i++) {
		assert_int_equal(forest_tree_depth(&forest.trees[i]), 3);
		roots |= BIT(forest.trees[i].root);
	}
	assert_int_equal(roots, low_bits(7));
}

static void pins_override_the_packing(UNUSED void **state)
{
	struct wiring wiring = quad(3);
	struct flow flow = allreduce;
	struct forest forest;

	add_pin(&wiring, 1, 0, (uint8_t[]){ NO, 0, 1, 2 }); /* the relay is a leaf */
	add_pin(&wiring, 3, 3, (uint8_t[]){ 3, 2, 3, NO }); /* and here the root */
	add_pin(&wiring, 9, 0, (uint8_t[]){ NO, 0, NO, NO });
	forest = pack(&wiring, flow);
	assert_int_equal(forest.count, 2);
	assert_int_equal(forest.trees[0].share, FOREST_WHOLE / 4 * 3);
	assert_memory_equal(forest.trees[0].parent, ((uint8_t[]){ 3, 2, NO, 2 }), 4);
	assert_memory_equal(forest.trees[1].parent, ((uint8_t[]){ NO, 0, 1, NO }), 4);
	assert_rate(&forest, 2 * UNIT);

	flow.unavailable = BIT(3);
	forest = pack(&wiring, flow);
	assert_int_equal(forest.count, 1);
	assert_true(forest.bits_per_s < forest.direct_bits_per_s);
	assert_true(forest_is_worthwhile(&wiring, &flow, &forest));

	forest = pack(&wiring, (struct flow){ .kind = FLOW_SEND, .root = 1, .target = 0 });
	assert_int_equal(forest.count, 2);
	assert_in_range(forest.trees[0].share, FOREST_WHOLE * 10 / 13, FOREST_WHOLE * 10 / 13 + 1);
}

static void with_no_pin_left_the_packing_returns(UNUSED void **state)
{
	struct wiring wiring = quad(3);
	struct flow flow = { .unavailable = BIT(3) };
	struct forest forest;

	add_pin(&wiring, 1, 0, (uint8_t[]){ NO, 3, 3, 0 });
	assert_true(forest_is_pinned(&wiring, &allreduce));
	assert_false(forest_is_pinned(&wiring, &flow));
	forest = pack(&wiring, flow);
	assert_rate(&forest, 2 * UNIT);
}

static void odd_flows(UNUSED void **state)
{
	struct wiring wiring = unlinked(2, 3), lone = complete(1, 3);
	struct forest forest = pack(&lone, allreduce);

	assert_int_equal(forest.trees[0].share, FOREST_WHOLE);
	assert_false(forest_is_worthwhile(&lone, &allreduce, &forest));
	add_link(&wiring, 0, 2, WIRING_MAX_RATE);
	add_link(&wiring, 1, 2, WIRING_MAX_RATE);
	assert_int_equal(pack(&wiring, allreduce).bits_per_s, WIRING_MAX_RATE);
	assert_int_equal(forest_pack(&wiring, &(struct flow){ .unavailable = BIT(2) }, &forest),
			 -ENETUNREACH);
	assert_int_equal(
		forest_pack(&wiring, &(struct flow){ .kind = FLOW_SEND, .target = 2 }, &forest),
		-EINVAL);
	add_link(&wiring, 0, 1, 1);
	assert_rate((struct forest[]){ pack(&wiring, allreduce) }, WIRING_MAX_RATE);
}

#define assert_spoilt_by(change)                   \
	do {                                       \
		struct wiring w = good;            \
		(change);                          \
		assert_false(wiring_is_valid(&w)); \
	} while (0)

static void bad_wirings_are_not_valid(UNUSED void **state)
{
	struct wiring good = quad(3);

	assert_true(wiring_is_valid(&(struct wiring){ 0 }));
	add_pin(&good, 1, 0, (uint8_t[]){ NO, 3, 3, 0 });
	assert_true(wiring_is_valid(&good));
	assert_spoilt_by(w.ends = WIRING_MAX_ENDS + 1);
	assert_spoilt_by(w.members = 5);
	assert_spoilt_by(w.members = 0);
	assert_spoilt_by(w.link_count = WIRING_MAX_LINKS + 1);
	assert_spoilt_by(w.pin_count = WIRING_MAX_PINS + 1);
	assert_spoilt_by(w.ranks[1] = 0);
	assert_spoilt_by(w.links[0].ends[1] = 0);
	assert_spoilt_by(w.links[0].ends[1] = 4);
	assert_spoilt_by(w.links[0].bits_per_s = 0);
	assert_spoilt_by(w.links[0].bits_per_s = WIRING_MAX_RATE + 1);
	assert_spoilt_by(add_link(&w, 1, 0, UNIT));
	assert_spoilt_by(w.link_count--); /* which the pin uses */
	assert_spoilt_by(w.pins[0].share = 0);
	assert_spoilt_by(w.pins[0].root = 200);
	assert_spoilt_by(w.pins[0].parent[0] = 1);
	assert_spoilt_by(w.pins[0].parent[1] = 200);
	assert_spoilt_by(w.pins[0].parent[3] = 1);
	assert_spoilt_by(w.pins[0].parent[3] = NO_PARENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_quad_gains_from_a_relay),
		cmocka_unit_test(direct_rates_follow_the_ordinary_plans),
		cmocka_unit_test(nothing_is_worthwhile_on_a_uniform_wiring),
		cmocka_unit_test(a_relay_that_gains_little_is_left_alone),
		cmocka_unit_test(roots_are_central_and_take_turns),
		cmocka_unit_test(pins_override_the_packing),
		cmocka_unit_test(with_no_pin_left_the_packing_returns),
		cmocka_unit_test(odd_flows),
		cmocka_unit_test(bad_wirings_are_not_valid),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
