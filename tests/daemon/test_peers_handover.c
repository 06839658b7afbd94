/*
 * Two nodes whose peer tables are saved, destroyed and loaded at random moments. A stand-in for
 * each engine asks for its link once after every break, as the real one does, so a request that a
 * handover drops leaves the link down for good.
 */
#include <stdlib.h>
#include <unistd.h>

#include "daemon/io/system.h"
#include "daemon/peers/keep.h"
#include "daemon/rails/claims.h"
#include "tests/daemon/pair.h"
#include "tests/daemon/reload.h"
#include "tests/link/random.h"

#define ROUNDS 30

static struct engine {
	bool has_traffic, has_asked;
	unsigned ups, downs, timeouts; /* as journalled */
	struct fabric_conn *attached, *interrupted;
	struct rails rails;
	struct nic nic;
	struct worker *worker;
} engines[2];

static bool over_fabric;
static uint64_t random_state;

static struct engine *engine_of(const struct node *node)
{
	return &engines[node - nodes];
}

static struct node *other_than(const struct node *node)
{
	return node == near ? far : near;
}

static bool one_in(uint64_t count)
{
	return !random_below(&random_state, count);
}

/* ---- A fabric that carries nothing ---- */

static int create_conn(UNUSED struct fabric *fabric, struct fabric_conn **conn,
		       UNUSED struct fabric_offer *mine, UNUSED struct fault *fault)
{
	*conn = calloc(1, sizeof(**conn));
	if (!*conn)
		abort();
	return 0;
}

static int connect_conn(UNUSED struct fabric_conn *conn, UNUSED const struct fabric_offer *theirs,
			UNUSED struct fault *fault)
{
	return 0;
}

static void destroy_conn(struct fabric_conn *conn)
{
	free(conn);
}

static const struct fabric_ops ops = { .create = create_conn,
				       .connect = connect_conn,
				       .destroy = destroy_conn };
static struct fabric fabric = { .ops = &ops, .qp_cost = 1 };
static const struct rail_card verbs = { TRANSPORT_VERBS, .provider = "roce" }, only_tcp;

/* ---- The engines ---- */

static int on_attach(void *context, const struct engine_command *command, int read_fd,
		     UNUSED int write_fd)
{
	struct node *node = context;

	assert_true(command->epoch > node->link_epoch);
	descriptor_close(&node->link_fd);
	node->link_epoch = command->epoch;
	node->link_fd = read_fd;
	if (command->conn)
		engine_of(node)->attached = CONTAINER_OF(command->conn, struct fabric_conn, conn);
	engine_of(node)->has_asked = false;
	return 0;
}

static void on_adopt(UNUSED void *node, UNUSED uint32_t rail, UNUSED struct fabric_conn *conn)
{
}

static void release_interrupted(struct engine *engine)
{
	struct fabric_conn *conn = engine->interrupted;

	engine->interrupted = NULL;
	if (conn)
		peers_conn_released(conn->token);
}

/* A NIC with one QP has no second connection to interrupt meanwhile. */
static void on_interrupt(void *node, UNUSED uint32_t rail, struct fabric_conn *conn)
{
	struct engine *engine = engine_of(node);

	assert_null(engine->interrupted);
	engine->interrupted = conn;
	engine->attached = NULL;
}

static void on_link_changed(void *node, bool is_up, const struct fault *sentence)
{
	/* A machine that stalls can make a dial run out. */
	engine_of(node)->timeouts += strstr(sentence->text, strerror(ETIMEDOUT)) != NULL;
	engine_of(node)->ups += is_up;
	engine_of(node)->downs += !is_up;
}

static bool has_link(const struct node *node)
{
	return node->link_fd >= 0 || engine_of(node)->attached;
}

static void run_engine(struct node *node)
{
	struct engine *engine = engine_of(node);
	char byte;

	worker_collect(engine->worker);
	release_interrupted(engine);
	if (node->link_fd >= 0 && (read(node->link_fd, &byte, 1) == 0 || errno != EAGAIN))
		descriptor_close(&node->link_fd);
	if (engine->has_traffic && !engine->has_asked && !has_link(node)) {
		engine->has_asked = true;
		peers_want_link(&node->peers, other_than(node)->peers.card.node, 0,
				node->link_epoch);
	}
}

/* For run_until(). */
static bool run_engines(void)
{
	run_engine(near);
	run_engine(far);
	return true;
}

static void equip(struct node *node, const struct rail_card *offer)
{
	struct engine *engine = engine_of(node);

	assert_int_equal(worker_new("worker", &engine->worker), 0);
	node->peers.card.offers[0] = *offer;
	node->peers.rails = &engine->rails;
	node->peers.worker = engine->worker;
	node->peers.link_changed = on_link_changed;
}

/* Tells the peer nothing, as with an exec. */
static void vanish(struct node *node)
{
	struct engine *engine = engine_of(node);

	descriptor_close(&node->link_fd);
	peers_stop(&node->peers);
	release_interrupted(engine);
	worker_free(engine->worker);
	engine->worker = NULL;
	engine->has_asked = false;
	assert_int_equal(engine->nic.qps.used, 0);
}

static struct archive save(struct node *node, struct archive_file *file)
{
	struct archive archive = archive_file_new(file);

	peers_keep_listeners(&node->peers, archive_enter(archive, "identity"));
	peers_keep_records(&node->peers, archive);
	if (node->seeker.search)
		seeker_keep(&node->seeker, &node->peers, NEVER, on_found,
			    archive_enter(archive, "search"));
	archive = reload(file);
	vanish(node);
	return archive;
}

static struct fault load(struct node *node, struct archive archive, const struct rail_card *offer)
{
	struct fault fault;

	peers_keep_listeners(&node->peers, archive_enter(archive, "identity"));
	start(node, 0);
	equip(node, offer);
	peers_keep_records(&node->peers, archive);
	if (archive_exists(archive_enter(archive, "search")))
		seeker_keep(&node->seeker, &node->peers, NEVER, on_found,
			    archive_enter(archive, "search"));
	fault = archive.file->fault;
	archive_file_free(archive.file);
	return fault;
}

static void hand_over(struct node *node, unsigned turns_away)
{
	struct archive_file file;
	struct archive archive = save(node, &file);

	for (unsigned i = 0; i < turns_away; i++) {
		turn();
		run_engine(other_than(node));
	}
	assert_int_equal(load(node, archive, over_fabric ? &verbs : &only_tcp).code, 0);
}

static int set_up_engines(void **state)
{
	set_up(state);
	over_fabric = *state;
	random_state = 1;
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		struct engine *engine = &engines[i];
		struct node *node = &nodes[i];

		*engine = (struct engine){ .rails.all[0] = { .fabric = &fabric,
							     .nic = &engine->nic } };
		budget_init(&engine->nic.qps, "queue pairs", "budget.qps", 1);
		claims_init(&engine->nic, &node->loop);
		node->host.attach_link = on_attach;
		node->host.adopt_conn = on_adopt;
		node->host.interrupt_conn = on_interrupt;
		node->peers.host = node->host;
		equip(node, over_fabric ? &verbs : &only_tcp);
	}
	return 0;
}

static int tear_down_engines(void **state)
{
	vanish(near);
	vanish(far);
	return tear_down(state);
}

/* ---- The cases ---- */

static bool mail_is_settled(void)
{
	return outbox_empty(&record(near, far)->outbox) && outbox_empty(&record(far, near)->outbox);
}

static void letters_arrive_once_and_in_order(UNUSED void **state)
{
	const uint64_t total = 200;

	introduce();
	for (uint64_t number = 0; number < total; number++) {
		send_letter(near, far, number, number % 100 == 50 ? 6 * MIB / 8 : 1 + number);
		send_letter(far, near, number, number % 3);
		while (!one_in(3))
			turn();
		for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
			if (one_in(6))
				hand_over(&nodes[i], one_in(2) ? 0 : 3);
	}
	run_until(mail_is_settled());
	assert_int_equal(near->letters, total);
	assert_int_equal(far->letters, total);
	assert_int_equal(near->loss.code | far->loss.code, 0);
}

static void letters_to_the_node_itself_are_kept(UNUSED void **state)
{
	send_letter(near, near, 0, 2);
	send_letter(near, near, 1, 2);
	hand_over(near, 0);
	assert_int_equal(near->letters, 0);
	run_until(near->letters == 2);
}

static bool link_is_whole(void)
{
	return has_link(near) && has_link(far) && near->link_epoch == far->link_epoch;
}

/* Each handover catches the repair of the one before at another step. */
static void a_link_comes_back_whichever_end_has_traffic(UNUSED void **state)
{
	introduce();
	for (unsigned round = 0; round < ROUNDS; round++) {
		engines[0].has_traffic = round % 3 != 0;
		engines[1].has_traffic = round % 3 != 1;
		for (int i = 0; i < 3; i++) {
			struct node *node = &nodes[one_in(2)];

			for (uint64_t turns = random_below(&random_state, 12); turns; turns--) {
				run_engines();
				turn();
			}
			hand_over(node, one_in(2) ? 0 : 2);
			if (one_in(4))
				hand_over(other_than(node), 0);
		}
		run_until(run_engines() && link_is_whole());
	}
	assert_int_equal(near->loss.code | far->loss.code, 0);
	for (size_t i = 0; i < ARRAY_SIZE(engines); i++) {
		assert_int_equal(engines[i].downs, engines[i].timeouts);
		assert_in_range(engines[i].ups, 1, 1 + engines[i].timeouts);
	}
}

static void the_peer_gets_an_idle_queue_pair_back(UNUSED void **state)
{
	introduce();
	peers_want_link(&near->peers, far->peers.card.node, 0, 0);
	run_until(run_engines() && link_is_whole());
	hand_over(near, 0);
	run_until(run_engines() && !engine_of(far)->nic.qps.used);
}

static void a_peer_that_died_in_the_gap_is_found_out(UNUSED void **state)
{
	struct archive_file file;
	struct archive archive;

	introduce();
	archive = save(near, &file);
	vanish(far);
	assert_int_equal(load(near, archive, &only_tcp).code, 0);
	run_until(near->loss.code);
	assert_fault(&near->loss, FAULT_DAEMON_LOST, "node n1");
}

static void a_successor_that_never_comes_is_found_out(UNUSED void **state)
{
	struct archive_file file;

	introduce();
	save(near, &file);
	run_until(greeting_active(&record(far, near)->dial));
	archive_file_free(&file);
	run_until(far->loss.code);
	assert_fault(&far->loss, FAULT_DAEMON_LOST, "node n0");
}

static void a_session_that_was_given_up_is_not_used_again(UNUSED void **state)
{
	introduce();
	peer_free(record(near, far));
	hand_over(near, 0);
	assert_non_null(peer_get(&near->peers, &far->peers.card));
	send_letter(near, far, 0, 1);
	run_until(far->letters == 1);
	assert_fault(&far->loss, FAULT_LINK, "node n0");
}

static void a_search_goes_on(UNUSED void **state)
{
	far->frozen = true;
	seek(place_of(far, false));
	turn();
	hand_over(near, 0);
	hand_over(far, 0);
	far->frozen = false;
	run_until(near->found);
	assert_int_equal(near->found, far->peers.card.node);
}

static void a_fabric_that_no_longer_opens_is_refused(UNUSED void **state)
{
	struct archive_file file;
	struct fault fault = load(near, save(near, &file), &only_tcp);

	assert_fault(&fault, -ENODEV,
		     "rail 0 having verbs (roce), but the new daemon has only tcp");
}

static void a_node_that_was_only_noted_is_kept_and_not_dialled(UNUSED void **state)
{
	assert_int_equal(peers_note(&near->peers, &far->peers.card, near->peers.card.node), 0);
	hand_over(near, 0);
	assert_null(record(near, far));
	assert_non_null(peers_find_named(&near->peers, far->peers.card.name));
	send_letter(near, far, 0, 1);
	run_until(far->letters == 1);
}

#define OVER_TCP(name) cmocka_unit_test_setup_teardown(name, set_up_engines, tear_down_engines)
#define OVER_FABRIC(name)                                                         \
	{                                                                         \
#name "/fabric", name, set_up_engines, tear_down_engines, &fabric \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		OVER_TCP(letters_arrive_once_and_in_order),
		OVER_TCP(letters_to_the_node_itself_are_kept),
		OVER_TCP(a_link_comes_back_whichever_end_has_traffic),
		OVER_FABRIC(a_link_comes_back_whichever_end_has_traffic),
		OVER_FABRIC(the_peer_gets_an_idle_queue_pair_back),
		OVER_TCP(a_peer_that_died_in_the_gap_is_found_out),
		OVER_TCP(a_successor_that_never_comes_is_found_out),
		OVER_TCP(a_session_that_was_given_up_is_not_used_again),
		OVER_TCP(a_search_goes_on),
		OVER_TCP(a_node_that_was_only_noted_is_kept_and_not_dialled),
		OVER_FABRIC(a_fabric_that_no_longer_opens_is_refused),
	};

	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
