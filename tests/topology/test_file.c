/* The topology file: what it can say, how people write it, and what is refused. */
#include <stdlib.h>

#include "tests/topology/support.h"
#include "topology/gpus.h"
#include "topology/json.h"

#define LINK_A "[link a]\nends = n0 10.0.1.1, n1 10.0.1.2\nrate = 100mbit\n"
#define ENDS(text) "[link a]\nends = " text "\nrate = 1gbit\n"
/* Twelve lines. */
#define TRIANGLE_AND_ONE                                            \
	LINK_A                                                      \
	"[link b]\nends = n1 10.0.2.1, n2 10.0.2.2\nrate = 1gbit\n" \
	"[link c]\nends = n2 10.0.3.1, n0 10.0.3.2\nrate = 1gbit\n" \
	"[link d]\nends = n3 10.0.4.1, n4 10.0.4.2\nrate = 1gbit\n"

static const char everything[] =
	"[tree t]\nlinks = a, b\nshare = 3\nroot = n2\nmembers = n0, n2\n" LINK_A
	"[link b]\nrate = 2.5 Gbit/s\nends = n1 [fd00::1]:7500, n2 fd00::2\n"
	"[node n2]\naddress = 192.168.0.3:7600\n"
	"[link all]\nends = * gpu0, * gpu1\nrate = 200gbit\n"
	"[link more]\nends = * gpu1, * gpu2\nrate = 200gbit\n"
	"[link own]\nends = n0 gpu1, n0 gpu0\nrate = 400gbit\n"
	"[tree gpus]\nlinks = all, more\nroot = * gpu2\n";

static void assert_address(const struct address *address, const char *expected)
{
	char text[ADDRESS_TEXT_BYTES];

	assert_string_equal(address_format(address, text), expected);
}

static void assert_has_everything(void)
{
	const struct cabling_link *link =
		&cabling.links[cabling_find_link(&cabling, node(2), node(1))];
	const struct cabling_tree *tree = &cabling.trees[0];

	assert_int_equal(cabling.link_count, 5);
	assert_int_equal(link->bits_per_s, 2500000000);
	assert_address(&link->addresses[0], "[fd00::1]:7500");
	assert_address(&link->addresses[1], "[fd00::2]:7477");
	assert_address(&cabling.ends[node(2)].address, "192.168.0.3:7600");
	assert_int_equal(cabling.tree_count, 2);
	assert_true(tree->share == 3 && tree->root == node(2) && tree->link_count == 2);
	assert_true(tree->member_count == 2 && tree->members[1] == node(2));
	assert_int_equal(cabling.trees[1].share, 1);
}

static void reads_every_kind_of_section_and_carries_it_through_json(UNUSED void **state)
{
	json_t *object = json_object();

	assert_int_equal(read_topology(everything), 0);
	assert_has_everything();
	assert_int_equal(cabling_to_json(&cabling, object), 0);
	cabling_clear(&cabling);
	assert_int_equal(cabling_from_json(&cabling, object, &fault), 0);
	assert_has_everything();

	cabling_clear(&cabling);
	json_array_clear(json_object_get(object, "links"));
	assert_int_equal(cabling_from_json(&cabling, object, &fault), -EPROTO);
	assert_int_equal(cabling.end_count, 0);
	json_decref(object);
}

static void reads_a_link_however_it_is_typed(UNUSED void **state)
{
	static const char *const texts[] = {
		"\xef\xbb\xbf[link a]\r\nends = n0 10.0.1.1, n1 10.0.1.2\r\nrate = 100mbit\r\n",
		"# a\n\n  [ LINK\tA ] ; b\n\tENDS=N0\t10.0.1.1 ,N1   10.0.1.2 # c\n Rate:100 MBit",
		"[link \"a\"]\nends = \"n0 10.0.1.1, n1 10.0.1.2\"\nrate = '0.1gbit'\n",
		"[link.a]\nends = \"n0 10.0.1.1\", \"n1 10.0.1.2:7477\"\nrate = 100mbit/s\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		if (read_topology(texts[i]) < 0)
			fail_msg("%s", fault.text);
		assert_int_equal(cabling_find_link(&cabling, node(0), node(1)), 0);
		assert_int_equal(cabling.links[0].bits_per_s, 100000000);
		assert_address(&cabling.links[0].addresses[1], "10.0.1.2:7477");
	}
}

static void refuses_mistakes_with_their_lines(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "rate = 1gbit\n", "t:1: rate comes before any heading" },
		{ "[link]\n", "t:1: a link needs a name" },
		{ "[links a]\n", "t:1: unknown section [links a]" },
		{ LINK_A "speed = 1\n", "t:4: unknown key speed; a link has ends, rate" },
		{ LINK_A "RATE = 1gbit\n", "t:4: rate is already set on line 3" },
		{ LINK_A "[link A]\n", "t:4: [link A] is already on line 1" },
		{ "\n[link z]\nends = n0 10.0.1.1, n1 10.0.1.2\n" LINK_A,
		  "t:2: [link z] has no rate" },
		{ LINK_A "[link b]\n", "t:4: [link b] has no ends" },
		{ "[link a]\nrate = 100\nends = n0 10.0.1.1, n1 10.0.1.2\n",
		  "t:2: rate = 100: expected" },
		{ ENDS("n0 10.0.1.1"), "t:2: a link has two ends" },
		{ ENDS("n0 10.0.1.1, n1 10.0.1.2, n2 10.0.1.3"), "t:2: a link has two ends" },
		{ ENDS("n0, n1"), "t:2: the end n0 needs both" },
		{ ENDS("n0 10.0.1.1/24, n1 10.0.1.2"), "prefix length" },
		{ ENDS("n0 eth0, n1 10.0.1.2"), "\"eth0\" is not an IP address" },
		{ ENDS("n0 10.0.1.256, n1 10.0.1.2"), "is not an IP address" },
		{ ENDS("n0 10.0.1.1,"), "a name is missing" },
		{ ENDS("n0 0.0.0.0, n1 10.0.1.2"), "no node can dial 0.0.0.0" },
		{ ENDS("n0 10.0.1.1, N0 10.0.1.2"), "both ends are n0" },
		{ ENDS("n0 10.0.1.1, n1 10.0.1.1"), "is given to both n0 and n1" },
		{ ENDS("n0 10.0.1.1, n1 fd00::2"), "one end is IPv4" },
		{ ENDS("n0\xc2\xa0"
		       "10.0.1.1, n1 10.0.1.2"),
		  "no-break space" },
		{ ENDS("n\x1b 10.0.1.1, n1 10.0.1.2"), "\"n?\" is not a name" },
		{ ENDS("n0 gpu0, n1 gpu0"), "n0 gpu0 and n1 gpu0 cannot be linked" },
		{ ENDS("n0 gpu0, n0 gpu64"), "gpu64 is not a GPU" },
		{ ENDS("* 10.0.1.1, n1 10.0.1.2"), "* stands only before a GPU" },
		{ LINK_A "[link b]\nends = n1 10.0.2.1, n0 10.0.2.2\nrate = 1gbit\n",
		  "t:5: n1 and n0 are already joined by [link a] on line 1; bond" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a, e\n", "t:14: there is no link \"e\"" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a, a\n", "t:14: link a is listed twice" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a, b, c\n",
		  "t:14: these links are no tree: c closes" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a, d, b\n", "nothing joins d to a" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a\nshare = 0\n",
		  "t:15: share = 0: expected" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a\nroot = n2\n",
		  "t:15: none of the tree's links reaches n2" },
		{ TRIANGLE_AND_ONE "[tree t]\nlinks = a, b\nmembers = n0, n1\n",
		  "t:15: n2 is a leaf" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (read_topology(cases[i][0]) == 0)
			fail_msg("this was accepted: %s", cases[i][0]);
		assert_contains(fault.text, cases[i][1]);
		assert_int_equal(cabling.end_count, 0);
	}
}

static void refuses_a_tree_too_many(UNUSED void **state)
{
	FILE *file = fopen("t", "we");

	assert_non_null(file);
	for (unsigned i = 0; i <= CABLING_MAX_TREES; i++)
		fprintf(file, "[tree %u]\nlinks = a\n", i);
	fclose(file);
	assert_int_equal(cabling_read(&cabling, "t", &fault), -E2BIG);
	assert_contains(fault.text, "t:8193: a topology has at most 4096 trees");
}

static uint64_t gpu_rate(const struct cabling *gpus, const char *name, uint32_t one, uint32_t other)
{
	uint32_t link = cabling_find_link(gpus, cabling_find_end(gpus, name, one),
					  cabling_find_end(gpus, name, other));

	return link == NOT_IN_CABLING ? 0 : gpus->links[link].bits_per_s / 1000000000;
}

static void a_nodes_own_gpu_links_overrule_the_common_and_the_discovered(UNUSED void **state)
{
	const struct gpu_link discovered[] = { { { 0, 1 }, 1000000000 }, { { 0, 2 }, 2000000000 } };
	struct cabling gpus = { 0 };

	assert_int_equal(read_topology(everything), 0);
	assert_int_equal(cabling_add_gpus(&gpus, &cabling, "n0", discovered, 2), 0);
	assert_int_equal(gpu_rate(&gpus, "n0", 0, 1), 400);
	assert_int_equal(gpu_rate(&gpus, "n0", 1, 2), 200);
	assert_int_equal(gpu_rate(&gpus, "n0", 0, 2), 2);
	assert_int_equal(gpus.tree_count, 1);
	assert_int_equal(gpus.trees[0].root, cabling_find_end(&gpus, "n0", 2));
	assert_int_equal(cabling_add_gpus(&gpus, &cabling, "unlisted", NULL, 0), 0);
	assert_int_equal(gpu_rate(&gpus, "unlisted", 0, 1), 200);
	cabling_clear(&gpus);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TOPOLOGY_TEST(reads_every_kind_of_section_and_carries_it_through_json),
		TOPOLOGY_TEST(reads_a_link_however_it_is_typed),
		TOPOLOGY_TEST(refuses_mistakes_with_their_lines),
		TOPOLOGY_TEST(refuses_a_tree_too_many),
		TOPOLOGY_TEST(a_nodes_own_gpu_links_overrule_the_common_and_the_discovered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
