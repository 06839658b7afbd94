/* Letters, links and searches between two nodes, and how each learns that the other is lost. */
#include <unistd.h>

#include "tests/daemon/pair.h"
#include "tests/link/random.h"

static void letters_arrive_once_and_in_order_through_cuts(UNUSED void **state)
{
	const uint64_t total = 300;
	uint64_t random = 1, cuts = 0;

	introduce();
	for (uint64_t number = 0; number < total; number++) {
		const struct watch *ends[] = { &record(near, far)->outbox.watch,
					       &record(far, near)->inbox.watch };
		const struct watch *end = ends[random_below(&random, 2)];

		send_letter(near, far, number, number % 100 == 50 ? 6 * MIB / 8 : 1 + number);
		if (random_below(&random, 2))
			turn();
		if (!random_below(&random, 5) && watch_active(end))
			cuts += shutdown(end->fd, SHUT_RDWR) == 0;
	}
	run_until(outbox_empty(&record(near, far)->outbox));
	assert_int_equal(far->letters, total);
	assert_true(cuts > 0);
	assert_int_equal(near->loss.code | far->loss.code, 0);
}

static void a_stopped_daemon_is_gone(UNUSED void **state)
{
	struct meeting_place place = place_of(far, true);

	introduce();
	peers_stop(&far->peers);
	run_until(near->loss.code);
	assert_fault(&near->loss, FAULT_DAEMON_LOST, "node n1");
	seek(place);
	run_until(near->search_fault.code);
	assert_fault(&near->search_fault, FAULT_DAEMON_LOST, "made this id");
}

static void a_restart_is_not_taken_for_a_flap(UNUSED void **state)
{
	uint16_t port = far->peers.card.rails[0].port;

	introduce();
	peers_stop(&far->peers);
	start(far, port);
	run_until(near->loss.code);
	assert_fault(&near->loss, FAULT_DAEMON_LOST, "another daemon");
	assert_null(record(far, near));
}

static void a_silent_peer_is_lost_and_learns_of_it(UNUSED void **state)
{
	introduce();
	near->config.peer_timeout_ns = 20 * NS_PER_MS;
	far->frozen = true;
	peers_ping(&near->peers, far->peers.card.node);
	run_until(near->loss.code);
	assert_fault(&near->loss, FAULT_LINK, "node n1");

	near->config.peer_timeout_ns = far->config.peer_timeout_ns;
	far->frozen = false;
	run_until(far->loss.code);
	assert_fault(&far->loss, FAULT_LINK, "node n0");
	introduce();
	send_letter(near, far, 0, 1);
	run_until(far->letters == 1);
}

static void a_hopeless_link_is_lost_at_both_ends_and_starts_afresh(UNUSED void **state)
{
	introduce();
	peers_give_up(&near->peers, near->peers.card.node, 0);
	assert_int_equal(near->loss.code, 0);
	peers_give_up(&near->peers, far->peers.card.node, 0);
	assert_fault(&near->loss, FAULT_LINK, "check that rail");
	run_until(far->loss.code);
	assert_fault(&far->loss, FAULT_LINK, "node n0");
	introduce();
	peers_want_link(&near->peers, far->peers.card.node, 0, 0);
	run_until(near->link_epoch == 1 && far->link_epoch == 1);
}

static void a_new_session_replaces_the_old(UNUSED void **state)
{
	introduce();
	send_letter(near, far, 0, 1);
	run_until(far->letters == 1);
	peer_free(record(near, far));
	assert_non_null(peer_get(&near->peers, &far->peers.card));
	send_letter(near, far, 1, 1);
	run_until(far->letters == 2);
	assert_fault(&far->loss, FAULT_LINK, "node n0");
	assert_int_equal(near->loss.code, 0);
}

static void either_end_gets_a_link_with_no_byte_lost(UNUSED void **state)
{
	introduce();
	for (uint32_t epoch = 1; epoch <= 3; epoch++) {
		if (epoch & 1)
			peers_want_link(&near->peers, far->peers.card.node, 0, epoch - 1);
		if (epoch & 2)
			peers_want_link(&far->peers, near->peers.card.node, 0, epoch - 1);
		run_until(near->link_epoch >= epoch && far->link_epoch >= epoch);
		for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
			uint32_t word = 0;

			run_until(read(nodes[i].link_fd, &word, sizeof(word)) > 0);
			assert_int_equal(word, epoch);
		}
	}
}

static void another_key_fails_at_once_and_is_counted(UNUSED void **state)
{
	far->config.key[0] = 1;
	seek(place_of(far, false));
	run_until(near->search_fault.code);
	assert_fault(&near->search_fault, FAULT_LINK, "different cluster key");
	assert_int_equal(near->ledger.auth_failures, 1);
	assert_int_equal(far->ledger.auth_failures, 1);
	assert_null(record(far, near));
}

static void a_daemon_known_by_address_may_start_later(UNUSED void **state)
{
	struct meeting_place place = place_of(far, false);

	peers_stop(&far->peers);
	seek(place);
	for (int i = 0; i < 20; i++)
		turn();
	start(far, place.addresses[0].port);
	run_until(near->found);
	assert_int_equal(near->found, far->peers.card.node);
}

static void a_vacant_default_port_of_this_host_means_here(UNUSED void **state)
{
	struct meeting_place place = place_of(far, false);

	peers_stop(&far->peers);
	place.addresses[0].port_given = false;
	seek(place);
	run_until(near->found);
	assert_int_equal(near->found, near->peers.card.node);
}

static void a_daemon_that_does_not_listen_refuses_at_once(UNUSED void **state)
{
	peers_stop(&near->peers);
	near->config.listen_mode = LISTEN_NONE;
	start(near, 0);
	seek(place_of(far, false));
	assert_fault(&near->search_fault, FAULT_LINK, "RAIL_KEY_FILE");
}

static int call_far(void)
{
	struct sockaddr_storage address;
	socklen_t length = address_to_socket(&far->peers.card.rails[0], &address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(connect(fd, (struct sockaddr *)&address, length), 0);
	return fd;
}

static void strays_are_dropped_and_keep_nobody_out(UNUSED void **state)
{
	static const char junk[sizeof(struct hello)] = "GET / HTTP/1.1\r\n";
	int fds[4];

	far->peers.lobby.capacity = 2;
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = call_far();
	assert_int_equal(write(fds[0], junk, sizeof(junk)), sizeof(junk));
	introduce();
	run_until(far->ledger.strays == ARRAY_SIZE(fds));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close(fds[i]);
}

#define PEERS_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEERS_TEST(letters_arrive_once_and_in_order_through_cuts),
		PEERS_TEST(a_stopped_daemon_is_gone),
		PEERS_TEST(a_restart_is_not_taken_for_a_flap),
		PEERS_TEST(a_silent_peer_is_lost_and_learns_of_it),
		PEERS_TEST(a_hopeless_link_is_lost_at_both_ends_and_starts_afresh),
		PEERS_TEST(a_new_session_replaces_the_old),
		PEERS_TEST(either_end_gets_a_link_with_no_byte_lost),
		PEERS_TEST(another_key_fails_at_once_and_is_counted),
		PEERS_TEST(a_daemon_known_by_address_may_start_later),
		PEERS_TEST(a_vacant_default_port_of_this_host_means_here),
		PEERS_TEST(a_daemon_that_does_not_listen_refuses_at_once),
		PEERS_TEST(strays_are_dropped_and_keep_nobody_out),
	};

	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
