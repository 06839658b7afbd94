/* What must not grow with the nodes, as counts; and that failures are still named where it is so.
 */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/membership/gathering.h"
#include "tests/daemon/reload.h"
#include "tests/daemon/testing.h"
#include "tests/scale/cluster.h"

#define NODES 40
#define QPS 256
#define LONG_NS (60 * NS_PER_S)

/* NOLINTBEGIN(bugprone-macro-parentheses): `rank` is declared here. */
#define for_each_rank(rank, cluster)                                                          \
	for (struct rank *rank = (cluster)->ranks; rank < (cluster)->ranks + (cluster)->size; \
	     rank++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void await_admission(struct cluster *cluster)
{
	cluster_run(cluster);
	for_each_rank(rank, cluster) assert_string_equal(rank->fault.text, "");
}

static struct cluster *joined(uint32_t nodes, uint32_t ranks_per_node, uint32_t qps)
{
	struct cluster *cluster = cluster_new(nodes, ranks_per_node, qps);

	ranks_apply(cluster, LONG_NS);
	await_admission(cluster);
	ranks_allocate(cluster, 256 * KIB, 256 * KIB);
	cluster_run_for(10 * NS_PER_MS);
	return cluster;
}

static void a_join_costs_no_node_more_than_a_few_rosters(UNUSED void **state)
{
	const uint32_t nodes = 150, neighbours = ROSTER_FAN + 4;
	struct cluster *cluster = joined(nodes, 2, QPS);
	/* For each node, the gathering one also has three handshakes and a verdict. */
	uint64_t most_bytes = 2 * roster_message_bytes(nodes, 2 * nodes) * ROSTER_FAN;

	assert_in_range(cluster->nodes[0].counts[COUNT_CONTROL_BYTES], 1,
			most_bytes + 4 * KIB * nodes);
	assert_in_range(cluster->nodes[0].heap_bytes, 1, 12 * KIB * nodes);
	for (struct node *node = cluster->nodes + 1; node < cluster->nodes + nodes; node++) {
		assert_in_range(node->counts[COUNT_CONTROL_BYTES], 1, most_bytes);
		assert_in_range(node->sockets, 3, 2 * neighbours + 1);
		assert_in_range(node->heap_bytes, 1, 256 * KIB + nodes * KIB);
	}
	cluster_clear_counts(cluster);
	cluster_run_for(NS_PER_S);
	assert_int_equal(cluster_most(cluster, COUNT_LETTERS), 2);
	cluster_free(cluster);
}

/* ---- A node on the roster's way ---- */

static struct node *attendee_at(struct cluster *cluster, uint32_t index)
{
	const struct gathering *gathering =
		CONTAINER_OF(cluster->nodes[0].membership.gatherings.next, struct gathering, node);

	return &cluster->nodes[gathering->attendees[index].card.rails[0].bytes[3]];
}

/* Returns just as the roster has left the gathering daemon. */
static struct cluster *gathered(uint64_t timeout_ns)
{
	struct cluster *cluster = cluster_new(NODES, 1, QPS);

	ranks_apply(cluster, timeout_ns);
	while (!cluster->nodes[0].key)
		assert_true(timeline_step(NEVER));
	return cluster;
}

static void check_refusals(struct cluster *cluster, const struct node *culprit, int code,
			   const char *symptom)
{
	char text[FAULT_TEXT_BYTES];

	snprintf(text, sizeof(text), "the daemon on node %s %s", culprit->peers.card.name, symptom);
	cluster_run(cluster);
	cluster_run_for(NS_PER_S);
	for_each_rank(rank, cluster)
	{
		if (rank->node == culprit)
			continue;
		assert_fault(&rank->fault, code, text);
		assert_int_equal(rank->node->key, 0);
	}
	cluster_free(cluster);
}

static void one_that_dies_is_named(UNUSED void **state)
{
	struct cluster *cluster = gathered(LONG_NS);
	struct node *culprit = attendee_at(cluster, 1);

	node_kill(culprit);
	check_refusals(cluster, culprit, FAULT_DAEMON_LOST, "is gone");
}

static void one_that_is_silent_is_named(UNUSED void **state)
{
	struct cluster *cluster = gathered(100 * NS_PER_MS);
	struct node *culprit = attendee_at(cluster, ROSTER_FAN);

	node_silence(culprit);
	check_refusals(cluster, culprit, FAULT_LINK, "does not answer");
}

static const struct node *isolated;

/* It and the gathering node hear only each other. */
static bool isolates(const struct node *from, const struct node *to)
{
	return (from == isolated && to->index) || (to == isolated && from->index);
}

/* The gathering daemon's ranks are prepared, and are carried over as they are. */
static void hand_membership_over(struct membership *membership)
{
	struct archive_file file;

	membership_keep(membership, archive_file_new(&file));
	gatherings_free(membership);
	membership->deadline_ns = NEVER;
	membership_keep(membership, reload(&file));
	assert_string_equal(file.fault.text, "");
	archive_file_free(&file);
}

static void one_that_cannot_pass_it_on_is_gone_round_even_after_a_handover(UNUSED void **state)
{
	struct cluster *cluster = gathered(LONG_NS);

	isolated = attendee_at(cluster, 2);
	cluster->is_cut = isolates;
	cluster_run_for(ROSTER_DETOUR_NS / 2);
	assert_int_equal(cluster->pending, NODES);
	hand_membership_over(&cluster->nodes[0].membership);
	await_admission(cluster);
	cluster_free(cluster);
}

/* ---- Collectives ---- */

static uint32_t most_qps(const struct cluster *cluster)
{
	uint32_t most = 0;

	for (uint32_t i = 0; i < cluster->node_count; i++)
		most = MAX(most, cluster->nodes[i].most_qps);
	return most;
}

/* Once its links are up. Receipts count too. */
static uint64_t frames_of(struct cluster *cluster, enum operation_kind kind, uint64_t bytes)
{
	ranks_run(cluster, kind, bytes);
	cluster_run_for(10 * NS_PER_MS);
	cluster_clear_counts(cluster);
	ranks_run(cluster, kind, bytes);
	cluster_run_for(10 * NS_PER_MS);
	return cluster_most(cluster, COUNT_FRAMES);
}

static void collectives_use_few_links_and_frames(UNUSED void **state)
{
	const uint64_t nodes = 66, hops = 7, columns = 22;
	struct cluster *cluster = joined(nodes, 2, QPS);

	assert_in_range(frames_of(cluster, OP_BARRIER, 0), hops, 2 * hops);
	assert_in_range(frames_of(cluster, OP_ALLREDUCE, 8), hops, 2 * hops);
	assert_in_range(frames_of(cluster, OP_BROADCAST, 8), hops, 2 * hops);
	assert_in_range(most_qps(cluster), hops, 2 * hops);
	assert_in_range(frames_of(cluster, OP_ALLREDUCE, 256 * KIB), 2 * columns, 4 * columns);
	assert_in_range(cluster_most(cluster, COUNT_LINK_BYTES), 480 * KIB, 530 * KIB);
	assert_in_range(frames_of(cluster, OP_ALLGATHER, KIB), nodes - 1, 2 * nodes);
	assert_in_range(frames_of(cluster, OP_REDUCE_SCATTER, KIB), nodes - 1, 2 * nodes);
	assert_in_range(most_qps(cluster), columns, columns + 2 * hops);
	cluster_free(cluster);
}

static void links_take_turns_when_qps_are_short(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 3, 8);

	ranks_run(cluster, OP_ALLTOALL, 8);
	assert_int_equal(most_qps(cluster), 8);
	/* A bundle to each node, and what it takes to start a connection. */
	assert_in_range(cluster_most(cluster, COUNT_FRAMES), NODES - 1, 9 * (NODES - 1));
	assert_in_range(cluster_most(cluster, COUNT_QPS_MADE), NODES - 1, 2 * NODES);
	cluster_free(cluster);
}

/* ---- Stalls and losses ---- */

static void post_barrier_from(struct cluster *cluster, uint32_t first_rank)
{
	for (uint32_t rank = first_rank; rank < cluster->size; rank++)
		rank_post(&cluster->ranks[rank], OP_BARRIER, 0);
}

static struct fault stall_at(struct node *node)
{
	struct engine_report report = { 0 };
	struct fault stall;

	node_command(node, &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
	stall = report.sites[0].stall;
	free(report.sites);
	free(report.links);
	return stall;
}

static void few_sites_ask_about_a_late_rank_and_all_know(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 1, QPS);

	for_each_rank(rank, cluster) rank->member.timeout_ns = 3 * NS_PER_S;
	post_barrier_from(cluster, 1);
	cluster_run_for(2 * NS_PER_S);
	/* Four inquiries, each of a query, an answer and a finding for every site. */
	assert_in_range(cluster_total(cluster, COUNT_NOTICES), NODES, 4 * 3 * NODES);
	for (uint32_t i = 1; i < NODES; i++) {
		struct fault stall = stall_at(&cluster->nodes[i]);

		assert_fault(&stall, FAULT_TIMEOUT, "for rank 0 (node n0");
	}
	cluster_run(cluster);
	for (uint32_t i = 1; i < NODES; i++)
		assert_fault(&cluster->ranks[i].member.failure, FAULT_TIMEOUT,
			     "for rank 0 (node n0");
	cluster_free(cluster);
}

/* Every rank only waits to receive, so no offer shows it. */
static void ranks_that_disagree_in_silence_are_found(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 1, QPS);

	for_each_rank(rank, cluster) rank_post(rank, rank->number ? OP_BROADCAST : OP_GATHER, 8);
	cluster_run(cluster);
	for_each_rank(rank, cluster)
		assert_fault(&rank->member.failure, FAULT_MISMATCH, "does not match");
	cluster_free(cluster);
}

/* The inquiry of the site that goes first gets no answer from it, and takes its whole time. */
static void a_timeout_names_a_silent_node(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 1, QPS);

	for_each_rank(rank, cluster) rank->member.timeout_ns = NS_PER_S;
	post_barrier_from(cluster, 0);
	node_silence(&cluster->nodes[0]);
	cluster_run(cluster);
	for (uint32_t i = 1; i < NODES; i++)
		assert_fault(&cluster->ranks[i].member.failure, FAULT_LINK,
			     "node n0 (rank 0), whose daemon does not answer");
	cluster_free(cluster);
}

/* Few nodes have a connection to those that go. A shrink needs the fates. */
static void check_loss(void (*lose)(struct node *node), uint64_t within_ns, int code,
		       enum fate fate)
{
	const uint32_t first_lost = NODES - 6, end = NODES - 1;
	struct cluster *cluster = joined(NODES, 1, QPS);

	for (uint32_t i = first_lost; i < end; i++)
		lose(&cluster->nodes[i]);
	cluster_run_for(within_ns);
	for_each_rank(rank, cluster)
	{
		struct fault fault;

		if (!rank->is_member)
			continue;
		member_check(&rank->member, &fault);
		assert_fault(&fault, code, "has lost rank 3");
		for (uint32_t i = 0; i < NODES; i++)
			assert_int_equal(rank->member.site.departures[i].fate,
					 i >= first_lost && i < end ? fate : FATE_UNKNOWN);
	}
	cluster_free(cluster);
}

static void every_node_learns_which_daemons_died(UNUSED void **state)
{
	check_loss(node_kill, 50 * NS_PER_MS, FAULT_DAEMON_LOST, FATE_DAEMON_LOST);
}

static void every_node_learns_which_hosts_vanished(UNUSED void **state)
{
	check_loss(node_silence, 2 * LINK_TIMEOUT_NS + NS_PER_S, FAULT_LINK, FATE_UNREACHABLE);
}

/* ---- Departures ---- */

/* Of all nodes, the gathering one's included. */
static uint32_t mean_sockets(const struct cluster *cluster)
{
	uint32_t sockets = 0;

	for (uint32_t i = 0; i < cluster->node_count; i++)
		sockets += cluster->nodes[i].sockets;
	return sockets / cluster->node_count;
}

/* Every rank that stays knows of just those that have gone, and empty sites have been released. */
static void check_departures(struct cluster *cluster, bool has_failed)
{
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		bool is_inhabited = false;

		for (uint32_t i = 0; i < cluster->ranks_per_node; i++)
			is_inhabited |= node->ranks[i].is_member;
		assert_int_equal(node->key != 0, is_inhabited);
	}
	for_each_rank(rank, cluster)
	{
		if (rank->is_member)
			assert_int_equal(site_failed(&rank->member.site), has_failed);
		for (uint32_t i = 0; rank->is_member && i < cluster->size; i++) {
			const struct departure *departure = &rank->member.site.departures[i];

			assert_int_equal(departure->fate != FATE_UNKNOWN,
					 !cluster->ranks[i].is_member);
			if (!has_failed)
				assert_int_equal(departure->kind, cluster->ranks[i].is_member
									  ? RANK_PRESENT
									  : RANK_LEFT);
		}
	}
}

static void the_end_of_a_job_builds_no_mesh(UNUSED void **state)
{
	struct cluster *cluster = joined(150, 2, QPS);

	cluster_clear_counts(cluster);
	rank_leave(&cluster->ranks[77]);
	cluster_run_for(2 * NS_PER_S);
	check_departures(cluster, false);
	for_each_rank(rank, cluster) if (rank->is_member) rank_leave(rank);
	cluster_run_for(NS_PER_S);
	check_departures(cluster, false);
	assert_in_range(cluster_most(cluster, COUNT_NOTICES), 8, 100);
	assert_in_range(mean_sockets(cluster), 16, 60);
	cluster_free(cluster);
}

static void nor_does_a_death_that_fails_everyone(UNUSED void **state)
{
	struct cluster *cluster = joined(100, 1, QPS);

	ranks_run(cluster, OP_BARRIER, 0);
	cluster_clear_counts(cluster);
	post_barrier_from(cluster, 1);
	rank_die(&cluster->ranks[0]);
	cluster_run_for(2 * NS_PER_S);
	for (uint32_t i = 1; i < cluster->size; i++)
		assert_fault(&cluster->ranks[i].member.failure, FAULT_RANK_DEAD, "rank 0");
	check_departures(cluster, true);
	assert_in_range(cluster_most(cluster, COUNT_NOTICES), 8, 40);
	assert_in_range(mean_sockets(cluster), 16, 60);
	cluster_free(cluster);
}

static void hand_engine_over(struct node *node)
{
	struct engine_command keep = { .kind = ENGINE_KEEP };
	struct archive_file file;

	keep.archive = archive_file_new(&file);
	assert_int_equal(node_command(node, &keep), 0);
	node_replace_engine(node);
	keep.archive = reload(&file);
	assert_int_equal(node_command(node, &keep), 0);
	archive_file_free(&file);
}

/* A site whose release is on its way to the control thread has nothing to hand over. */
static bool has_site(struct node *node)
{
	return node->key && list_empty(&node->engine_events);
}

static void leave_at_random(unsigned seed)
{
	struct cluster *cluster = joined(NODES, 2, QPS);
	uint64_t longest_gap_ns = NS_PER_US << rand_r(&seed) % 15;
	bool has_failed = false;

	for (uint32_t wave = 0; wave < 3; wave++) {
		uint32_t leavers = (uint32_t)rand_r(&seed) % (2 * cluster->size), at = 0;
		bool is_in_order = rand_r(&seed) % 2;

		for (uint32_t i = 0; i < leavers; i++) {
			struct node *node = &cluster->nodes[rand_r(&seed) % NODES];
			struct rank *rank;

			at = is_in_order && i ? at + 1 : (uint32_t)rand_r(&seed);
			rank = &cluster->ranks[at % cluster->size];
			if (!rank->is_member || rank->number % 37 == 5)
				continue;
			if (rand_r(&seed) % 200 == 0) {
				site_fail_as(&rank->member.site, FAULT_ABORTED, "aborted");
				has_failed = true;
			}
			rank_leave(rank);
			cluster_run_for((uint64_t)rand_r(&seed) % longest_gap_ns);
			if (rand_r(&seed) % 4 == 0 && has_site(node))
				hand_engine_over(node);
		}
		cluster_run_for(NS_PER_S);
		check_departures(cluster, has_failed);
		for (struct node *node = cluster->nodes; node < cluster->nodes + NODES; node++)
			if (!node->key && !node->control.is_halted && rand_r(&seed) % 2)
				node_kill(node);
	}
	cluster_free(cluster);
}

static void those_that_stay_hear_of_all_through_gaps_and_handovers(UNUSED void **state)
{
	const char *seeds = getenv("RAIL_TEST_SEEDS");

	for (unsigned seed = 1; seed <= (seeds ? strtoul(seeds, NULL, 10) : 6); seed++)
		leave_at_random(seed);
}

static bool parts_sender_from_root(const struct node *from, const struct node *to)
{
	return (from == isolated && !to->index) || (to == isolated && !from->index);
}

static void a_departure_does_not_overtake_a_send(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 1, QPS);
	const struct departure *at_root = cluster->ranks[0].member.site.departures;

	isolated = &cluster->nodes[22];
	cluster->is_cut = parts_sender_from_root;
	for (uint32_t sender = 21; sender <= 22; sender++) {
		rank_post(&cluster->ranks[sender], OP_SEND, 0);
		cluster_run_for(10 * NS_PER_US);
		rank_leave(&cluster->ranks[sender]);
	}
	cluster_run_for(NS_PER_S);
	assert_int_equal(at_root[21].kind, RANK_LEFT);
	assert_int_equal(at_root[22].kind, RANK_PRESENT);
	assert_int_equal(at_root[22].fate, FATE_LEFT);
	for_each_rank(rank, cluster) if (rank->is_member && rank->number)
		assert_int_equal(rank->member.site.departures[22].kind, RANK_LEFT);
	cluster_free(cluster);
}

static const uint32_t silent[] = { 4, 16, 19, 21, 24, 36 }; /* all of node 20's neighbours */

static struct cluster *with_node_20_shut_in(void)
{
	struct cluster *cluster = joined(NODES, 1, QPS);

	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		node_silence(&cluster->nodes[silent[i]]);
	return cluster;
}

static void the_finder_of_a_loss_tells_a_node_that_no_neighbour_can(UNUSED void **state)
{
	struct cluster *cluster = with_node_20_shut_in();
	struct fault fault = { 0 };

	node_kill(&cluster->nodes[10]);
	cluster_run_for(50 * NS_PER_MS);
	member_check(&cluster->ranks[20].member, &fault);
	assert_fault(&fault, FAULT_DAEMON_LOST, "has lost rank 10");
	cluster_free(cluster);
}

/* The ring of watchers then has a gap to get across. */
static void word_gets_past_silent_nodes_which_are_then_named(UNUSED void **state)
{
	struct cluster *cluster = with_node_20_shut_in();

	rank_leave(&cluster->ranks[20]);
	cluster_run_for(NS_PER_S);
	assert_int_equal(cluster->nodes[20].key, 0);
	for_each_rank(rank, cluster) if (rank->is_member)
		assert_int_equal(rank->member.site.departures[20].kind, RANK_LEFT);
	cluster_run_for(2 * LINK_TIMEOUT_NS);
	for_each_rank(rank, cluster) for (size_t i = 0; rank->is_member && i < ARRAY_SIZE(silent);
					  i++)
		assert_int_equal(rank->member.site.departures[silent[i]].fate, FATE_UNREACHABLE);
	cluster_free(cluster);
}

static void a_node_between_gaps_is_still_watched_after_a_handover(UNUSED void **state)
{
	struct cluster *cluster = joined(NODES, 1, QPS);
	struct fault fault;

	for_each_rank(rank, cluster) if (rank->number != 7 && rank->number != 30) rank_leave(rank);
	cluster_run_for(NS_PER_S);
	check_departures(cluster, false);
	hand_engine_over(&cluster->nodes[7]);
	cluster_run_for(NS_PER_S);
	node_silence(&cluster->nodes[30]);
	cluster_run_for(LINK_TIMEOUT_NS + 2 * NS_PER_S);
	member_check(&cluster->ranks[7].member, &fault);
	assert_fault(&fault, FAULT_LINK, "has lost rank 30");
	cluster_free(cluster);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_join_costs_no_node_more_than_a_few_rosters),
		cmocka_unit_test(one_that_dies_is_named),
		cmocka_unit_test(one_that_is_silent_is_named),
		cmocka_unit_test(one_that_cannot_pass_it_on_is_gone_round_even_after_a_handover),
		cmocka_unit_test(collectives_use_few_links_and_frames),
		cmocka_unit_test(links_take_turns_when_qps_are_short),
		cmocka_unit_test(few_sites_ask_about_a_late_rank_and_all_know),
		cmocka_unit_test(ranks_that_disagree_in_silence_are_found),
		cmocka_unit_test(a_timeout_names_a_silent_node),
		cmocka_unit_test(every_node_learns_which_daemons_died),
		cmocka_unit_test(every_node_learns_which_hosts_vanished),
		cmocka_unit_test(the_end_of_a_job_builds_no_mesh),
		cmocka_unit_test(nor_does_a_death_that_fails_everyone),
		cmocka_unit_test(those_that_stay_hear_of_all_through_gaps_and_handovers),
		cmocka_unit_test(a_departure_does_not_overtake_a_send),
		cmocka_unit_test(the_finder_of_a_loss_tells_a_node_that_no_neighbour_can),
		cmocka_unit_test(word_gets_past_silent_nodes_which_are_then_named),
		cmocka_unit_test(a_node_between_gaps_is_still_watched_after_a_handover),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
