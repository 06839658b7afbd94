/* Two peer tables that a topology file joins, in a network namespace of their own. */
#include <arpa/inet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/config_topology.h"
#include "tests/config/support.h"
#include "tests/daemon/pair.h"

#define LINK(one, other)                                                               \
	"[link " one other "]\nrate = 1gbit\nends = n" one " 127.0.1." one ", n" other \
	" 127.0.1." other "\n"

static void restart(struct node *node, const char *name, const char *topology)
{
	struct fault fault;

	peers_stop(&node->peers);
	write_text("t", topology);
	text_copy(node->config.node_name, NAME_BYTES, name);
	text_copy(node->config.transport, sizeof(node->config.transport), "auto");
	text_copy(node->config.topology_file, PATH_MAX, "t");
	assert_int_equal(config_load_topology(&node->config, &fault), 0);
	start(node, 0);
}

static void seek_named(const char *name)
{
	near->found = 0;
	near->search_fault.code = 0;
	seeker_start_named(&near->seeker, &near->peers, name, NEVER, on_found);
	run_until(near->found || near->search_fault.code);
}

static void assert_joins_the_ends(int fd)
{
	struct sockaddr_in own = { 0 }, other = { 0 };

	assert_int_equal(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }), 0);
	assert_int_equal(getpeername(fd, (struct sockaddr *)&other, &(socklen_t){ sizeof(other) }),
			 0);
	assert_string_equal(inet_ntoa(own.sin_addr), "127.0.1.1");
	assert_string_equal(inet_ntoa(other.sin_addr), "127.0.1.2");
}

static void a_stranger_is_dialled_by_name_from_end_to_end(UNUSED void **state)
{
	restart(near, "n1", LINK("1", "2"));
	restart(far, "n2", LINK("1", "2"));
	seek_named("N2");
	assert_int_equal(near->found, far->peers.card.node);
	peers_want_link(&near->peers, near->found, 0, 0);
	run_until(near->link_epoch && connected(near, far));
	assert_joins_the_ends(near->link_fd);
	assert_joins_the_ends(record(near, far)->outbox.watch.fd);
}

static void a_daemon_of_another_name_is_not_taken(UNUSED void **state)
{
	restart(near, "n1", LINK("1", "2") LINK("1", "4"));
	restart(far, "n3", "[link a]\nrate = 1gbit\nends = n1 127.0.1.1, n3 127.0.1.2\n");
	seek_named("n2");
	assert_contains(near->search_fault.text, "the daemon at 127.0.1.2:7477 is node n3");
	assert_null(record(near, far));
	seek_named("n4");
	assert_contains(near->search_fault.text, "node n1 cannot reach node n4");
	seek_named("n5");
	assert_contains(near->search_fault.text, "node n1 has no route to node n5");
}

static void files_that_disagree_are_named(UNUSED void **state)
{
	restart(near, "n1", LINK("1", "2"));
	restart(far, "n2", LINK("2", "3"));
	seek_named("n2");
	run_until(near->loss.code);
	assert_contains(near->loss.text, "nodes n1 and n2 disagree");
}

static void a_neighbour_without_the_file_is_reached_by_its_rails(UNUSED void **state)
{
	restart(near, "n1", LINK("1", "2"));
	restart(far, "n2", "");
	introduce();
	assert_false(record(near, far)->card.is_cabled || record(far, near)->card.is_cabled);
}

static bool raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_up = ioctl(fd, SIOCSIFFLAGS, &request) == 0;

	close(fd);
	return is_up;
}

static int enter(void **state)
{
	return scratch_setup(state) ? -1 : set_up(state);
}

static int leave(void **state)
{
	tear_down(state);
	config_release_topology(&near->config);
	config_release_topology(&far->config);
	return scratch_teardown(state);
}

#define NEIGHBOURS_TEST(name) cmocka_unit_test_setup_teardown(name, enter, leave)

int main(void)
{
	const struct CMUnitTest tests[] = {
		NEIGHBOURS_TEST(a_stranger_is_dialled_by_name_from_end_to_end),
		NEIGHBOURS_TEST(a_daemon_of_another_name_is_not_taken),
		NEIGHBOURS_TEST(files_that_disagree_are_named),
		NEIGHBOURS_TEST(a_neighbour_without_the_file_is_reached_by_its_rails),
	};

	if (!sandbox_enter() || !raise_loopback())
		return EXIT_SKIPPED;
	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
