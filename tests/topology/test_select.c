/* Which ends, links and pins a communicator's wiring gets. The argument is the example quad. */
#include <stdlib.h>

#include "plan/packing/forest.h"
#include "tests/link/random.h"
#include "tests/topology/support.h"
#include "topology/select.h"

#define MBIT UINT64_C(1000000)
#define SELECT(...)                                     \
	select_nodes((const unsigned[]){ __VA_ARGS__ }, \
		     sizeof((unsigned[]){ __VA_ARGS__ }) / sizeof(unsigned))

static char *quad;
static struct wiring wiring;
static uint32_t ends[WIRING_MAX_ENDS], unwilling = NOT_IN_CABLING;

static bool is_willing(UNUSED void *context, uint32_t end)
{
	return end != unwilling;
}

static int select_nodes(const unsigned *numbers, uint32_t count)
{
	uint32_t members[WIRING_MAX_ENDS + 1];
	struct wiring_request request = { count, members, .may_relay = is_willing };
	int r;

	for (uint32_t i = 0; i < count; i++)
		members[i] = node(numbers[i]);
	r = cabling_select(&cabling, &request, &wiring, ends, &fault);
	assert_true(wiring_is_valid(&wiring));
	unwilling = NOT_IN_CABLING;
	return r;
}

static bool has(unsigned number)
{
	for (uint32_t i = 0; i < wiring.ends; i++)
		if (ends[i] == node(number))
			return true;
	return false;
}

static uint64_t allreduce_mbit(void)
{
	struct forest forest;

	assert_int_equal(forest_pack(&wiring, &(struct flow){ .kind = FLOW_ALLREDUCE }, &forest),
			 0);
	return (forest.bits_per_s + 5 * MBIT) / (10 * MBIT) * 10;
}

static FILE *begin(void)
{
	FILE *file = fopen("t", "we");

	assert_non_null(file);
	return file;
}

static void finish(FILE *file)
{
	fclose(file);
	cabling_clear(&cabling);
	if (cabling_read(&cabling, "t", &fault) < 0)
		fail_msg("%s", fault.text);
}

static void the_quad_lends_its_fourth_node(UNUSED void **state)
{
	assert_int_equal(cabling_read(&cabling, quad, &fault), 0);
	assert_int_equal(SELECT(2, 0, 1), 0);
	assert_true(wiring.members == 3 && wiring.ends == 4 && ends[0] == node(2) &&
		    ends[3] == node(3));
	assert_int_equal(allreduce_mbit(), 350);
	unwilling = node(3);
	assert_int_equal(SELECT(2, 0, 1), 0);
	assert_int_equal(allreduce_mbit(), 200);
	assert_int_equal(SELECT(0, 9), -ENOENT);
	assert_int_equal(SELECT(0, 1, 0), -EINVAL);
}

static void pins_apply_to_the_members_that_they_span(UNUSED void **state)
{
	FILE *file = begin();

	fputs(read_text(quad), file);
	fputs("[tree star]\nlinks = n0-n3, n1-n3, n2-n3\nshare = 3\nroot = n3\n"
	      "[tree path]\nlinks = n0-n1, n1-n2\nroot = n2\nmembers = n0, n1, n2\n",
	      file);
	finish(file);
	assert_int_equal(SELECT(0, 1, 2), 0);
	assert_int_equal(wiring.pin_count, 2);
	assert_true(wiring.pins[0].share == 3 && wiring.pins[0].root == 0 &&
		    wiring.pins[1].root == 2);
	assert_memory_equal(wiring.pins[0].parent, ((uint8_t[]){ NO_PARENT, 3, 3, 0 }), 4);
	assert_memory_equal(wiring.pins[1].parent, ((uint8_t[]){ 1, 2, NO_PARENT, NO_PARENT }), 4);
	unwilling = node(3);
	assert_int_equal(SELECT(0, 1, 2), 0);
	assert_true(wiring.pin_count == 1 && wiring.ends == 3);
	assert_int_equal(SELECT(0, 2), 0);
	assert_int_equal(wiring.pin_count, 0);
}

static void of_many_relays_it_takes_the_widest(UNUSED void **state)
{
	FILE *file = begin();

	print_link(file, 0, 1, 10);
	for (unsigned relay = 2; relay < 200; relay++) {
		print_link(file, 0, relay, relay);
		print_link(file, 1, relay, 1000);
	}
	print_link(file, 0, 200, 100000);
	finish(file);
	assert_int_equal(SELECT(0, 1), 0);
	assert_int_equal(wiring.ends, WIRING_MAX_ENDS);
	for (unsigned relay = 170; relay < 200; relay++)
		assert_true(has(relay));
}

static void chains_of_relays_join_members_within_the_limits(UNUSED void **state)
{
	unsigned everyone[WIRING_MAX_ENDS + 1];
	FILE *file = begin();

	for (unsigned i = 0; i < 100; i++)
		print_link(file, i, i + 1, 100);
	finish(file);
	assert_int_equal(SELECT(10, 41), 0);
	assert_int_equal(allreduce_mbit(), 100);
	assert_int_equal(SELECT(10, 12), 0);
	assert_int_equal(wiring.ends, 3);
	assert_int_equal(SELECT(10, 42), -ENETUNREACH);
	assert_contains(fault.text, "n10 and n42");
	assert_int_equal(wiring.ends, 0);
	for (unsigned i = 0; i < ARRAY_SIZE(everyone); i++)
		everyone[i] = i;
	assert_int_equal(select_nodes(everyone, ARRAY_SIZE(everyone)), -E2BIG);
}

static void a_torus_of_thousands_fills_the_members_links(UNUSED void **state)
{
	const unsigned side = 64;
	FILE *file = begin();

	for (unsigned i = 0; i < side * side; i++) {
		print_link(file, i, i / side * side + (i + 1) % side, 100);
		print_link(file, i, (i + side) % (side * side), 100);
	}
	finish(file);
	assert_int_equal(SELECT(1000, 1001), 0);
	for (unsigned member = 1000; member <= 1001; member++)
		assert_true(has(member - 1) && has(member + 1) && has(member - side) &&
			    has(member + side));
	assert_true(allreduce_mbit() >= 300);
}

static void write_random_graph(uint64_t seed, bool backwards)
{
	enum {
		NODES = 48,
		PAIRS = NODES * NODES
	};
	unsigned mbit[PAIRS] = { 0 };
	FILE *file = begin();

	for (unsigned i = 0; i < PAIRS; i++)
		if (i / NODES + 1 == i % NODES ||
		    (i / NODES < i % NODES && !random_below(&seed, 6)))
			mbit[i] = 100 * (1 + (unsigned)random_below(&seed, 2));
	for (unsigned i = 0; i < PAIRS; i++) {
		unsigned pair = backwards ? PAIRS - 1 - i : i;

		if (mbit[pair])
			print_link(file, pair / NODES, pair % NODES, mbit[pair]);
	}
	finish(file);
}

static void the_order_of_the_file_does_not_matter(UNUSED void **state)
{
	for (uint64_t seed = 1; seed <= 20; seed++) {
		struct wiring first;

		write_random_graph(seed, false);
		assert_int_equal(SELECT(3, 17, 40), 0);
		assert_true(wiring.ends > 3);
		first = wiring;
		write_random_graph(seed, true);
		assert_int_equal(SELECT(3, 17, 40), 0);
		assert_memory_equal(&first, &wiring, sizeof(wiring));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TOPOLOGY_TEST(the_quad_lends_its_fourth_node),
		TOPOLOGY_TEST(pins_apply_to_the_members_that_they_span),
		TOPOLOGY_TEST(of_many_relays_it_takes_the_widest),
		TOPOLOGY_TEST(chains_of_relays_join_members_within_the_limits),
		TOPOLOGY_TEST(a_torus_of_thousands_fills_the_members_links),
		TOPOLOGY_TEST(the_order_of_the_file_does_not_matter),
	};

	quad = argc > 1 ? realpath(argv[1], NULL) : NULL;
	return quad ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_FAILURE;
}
