/* Address text and interfaces, on made-up hosts: each test has a network namespace of its own. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "base/address.h"
#include "tests/config/support.h"

static const char *ip_program;
static struct fault fault;

static void ip(const char *commands)
{
	write_text("commands", commands);
	assert_int_equal(run_program(LIST(ip_program, "-batch", "commands")), 0);
}

static int setup(void **state)
{
	if (scratch_setup(state) < 0 || unshare(CLONE_NEWNET) < 0)
		return -1;
	write_text("hosts", "127.0.0.1 localhost\n127.0.1.1 myself\n10.1.0.1 front\n"
			    "10.9.0.1 twice\n10.9.0.1 twice\nfd09::1 twice\nfe80::1 scoped\n");
	ip("link set lo up\n");
	return mount("hosts", "/etc/hosts", NULL, MS_BIND, NULL);
}

static int teardown(void **state)
{
	return umount("/etc/hosts") | scratch_teardown(state);
}

static void add_busy_host(void)
{
	ip("link add docker0 type bridge\n"
	   "link add eth0 type veth peer name port0\n"
	   "link add eth1 type veth peer name port1\n"
	   "link set port0 master docker0\n"
	   "addr add 172.17.0.1/16 dev docker0\n"
	   "addr add 169.254.3.3/16 dev eth0\n"
	   "addr add 10.1.0.1/24 dev eth0\n"
	   "addr add fd01::1/64 dev eth0 nodad\n"
	   "addr add 10.2.0.1/24 dev eth1\n"
	   "addr add 10.3.0.1/24 dev port1\n"
	   "link set port0 addrgenmode none\n"
	   "link set eth0 up\nlink set port0 up\nlink set port1 up\nlink set docker0 up\n");
}

static const char *shown(const struct address *address)
{
	static char text[ADDRESS_TEXT_BYTES];

	return address_format(address, text);
}

static const char *local(const char *text)
{
	struct address address;

	return address_resolve_local(text, &address, &fault) < 0 ? fault.text : shown(&address);
}

static void reads_every_form(UNUSED void **state)
{
	static const struct {
		const char *text, *expected;
		bool port_given;
	} cases[] = {
		{ "10.0.0.1", "10.0.0.1:7477", false },
		{ "10.0.0.1:0", "10.0.0.1:0", true },
		{ "10.0.0.1:65535", "10.0.0.1:65535", true },
		{ "fd00::1:80", "[fd00::1:80]:7477", false },
		{ "[fd00::1]", "[fd00::1]:7477", false },
		{ "[FD00::1]:80", "[fd00::1]:80", true },
		{ "::ffff:10.0.0.1", "10.0.0.1:7477", false },
		{ "localhost:9", "127.0.0.1:9", true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sockaddr_storage socket;
		struct address address, again;

		assert_int_equal(address_resolve(cases[i].text, &address, 1, &fault), 1);
		assert_string_equal(shown(&address), cases[i].expected);
		assert_int_equal(address.port_given, cases[i].port_given);
		assert_true(address_to_socket(&address, &socket) > 0);
		again = address_from_socket((struct sockaddr *)&socket);
		assert_string_equal(shown(&again), cases[i].expected);
	}
}

static void refuses_bad_text(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "", "not an address" },	 { ":80", "not an address" },
		{ "[::1", "not an address" },	 { "[::1]80", "not an address" },
		{ "tcp://a", "not an address" }, { "10.0.0.1/24", "not an address" },
		{ "10.0.0.1:", "0 to 65535" },	 { "10.0.0.1:65536", "0 to 65535" },
		{ "10.0.0.1:-1", "0 to 65535" }, { "10.0.0.1:http", "0 to 65535" },
		{ "7477", "not an IPv4" },	 { "10.1", "not an IPv4" },
		{ "10.0.0.256", "not an IPv4" }, { "fd00:::1", "not an IPv4" },
		{ "fe80::1", "link-local" },	 { "[fe80::1%lo]:80", "link-local" },
		{ "scoped", "link-local" },	 { "absent", "cannot look up \"absent\"" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct address address;

		assert_true(address_resolve(cases[i][0], &address, 1, &fault) < 0);
		assert_contains(fault.text, cases[i][1]);
	}
}

static void a_name_gives_each_address_once(UNUSED void **state)
{
	struct address addresses[4];

	assert_int_equal(address_resolve("twice", addresses, 4, &fault), 2);
	assert_int_not_equal(addresses[0].version, addresses[1].version);
	assert_int_equal(address_resolve("twice", addresses, 1, &fault), 1);
}

static void listens_where_asked(UNUSED void **state)
{
	add_busy_host();
	assert_string_equal(local("eth0"), "10.1.0.1:7477");
	assert_string_equal(local("docker0:5"), "172.17.0.1:5");
	assert_string_equal(local("front:0"), "10.1.0.1:0");
	assert_string_equal(local("fd01::1"), "[fd01::1]:7477");
	assert_string_equal(local("lo"), "127.0.0.1:7477");
	assert_string_equal(local("localhost"), "127.0.0.1:7477");
	assert_string_equal(local("127.0.0.9"), "127.0.0.9:7477");
	assert_string_equal(local("0.0.0.0"), "0.0.0.0:7477");
	assert_string_equal(local("[::]:1"), "[::]:1");
}

static void says_why_it_cannot_listen(UNUSED void **state)
{
	add_busy_host();
	assert_contains(local("eht0"), "\"eht0\" is neither an interface");
	assert_contains(fault.text, "eth0 (10.1.0.1)");
	assert_contains(fault.text, "eth1 (down)");
	assert_contains(local("eth1"), "interface eth1 is down");
	assert_contains(local("10.2.0.1"), "interface eth1, which is down");
	assert_contains(local("port1"), "no carrier");
	assert_contains(local("port0"), "interface port0 has no address");
	assert_contains(local("10.7.7.7"), "not an address of this host");
	assert_contains(local("myself"), "stands for a loopback address");
	ip("addr add fe80::5/64 dev port0 nodad\n");
	assert_contains(local("port0"), "link-local IPv6");
}

static void lists_bridges_last(UNUSED void **state)
{
	struct address addresses[8];

	assert_int_equal(address_list_external(addresses, 8), 0);
	add_busy_host();
	assert_int_equal(address_list_external(addresses, 1), 1);
	assert_int_equal(address_list_external(addresses, 8), 3);
	assert_string_equal(shown(&addresses[0]), "10.1.0.1:0");
	assert_string_equal(shown(&addresses[1]), "[fd01::1]:0");
	assert_string_equal(shown(&addresses[2]), "172.17.0.1:0");
	assert_true(address_is_own(&addresses[1]));
	addresses[1].bytes[15]++;
	assert_false(address_is_own(&addresses[1]));
}

static void works_with_ipv6_alone(UNUSED void **state)
{
	struct address addresses[8];

	ip("addr del 127.0.0.1/8 dev lo\n"
	   "link add eth0 type veth peer name port0\n"
	   "addr add fe80::9/64 dev eth0 nodad\naddr add fd09::2/64 dev eth0 nodad\n"
	   "link set eth0 up\nlink set port0 up\n");
	assert_string_equal(local("eth0"), "[fd09::2]:7477");
	assert_string_equal(local("lo"), "[::1]:7477");
	assert_int_equal(address_list_external(addresses, 8), 1);
	assert_int_equal(address_resolve("twice", addresses, 1, &fault), 1);
	assert_string_equal(shown(&addresses[0]), "[fd09::1]:7477");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(reads_every_form),
		TEST(refuses_bad_text),
		TEST(a_name_gives_each_address_once),
		TEST(listens_where_asked),
		TEST(says_why_it_cannot_listen),
		TEST(lists_bridges_last),
		TEST(works_with_ipv6_alone),
	};

	if (argc < 2) {
		print_message("skipped: needs the path of iproute2's ip\n");
		return EXIT_SKIPPED;
	}
	ip_program = argv[1];
	return sandbox_enter() ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_SKIPPED;
}
