/* Joins on a simulated cluster, one behaviour at a time. */
#include "daemon/membership/protocol.h"
#include "tests/daemon/cluster.h"
#include "tests/daemon/testing.h"

#define MINUTE_NS (60 * NS_PER_S)

static int set_up(void **state)
{
	*state = cluster_new(1);
	return 0;
}

static int tear_down(void **state)
{
	cluster_free(*state);
	return 0;
}

static struct application by_id(uint32_t rank, uint32_t size)
{
	return (struct application){
		.key = { 1 }, .rank = rank, .size = size, .pid = 500 + rank, .by_id = true
	};
}

/* Joins, and lets everything that follows happen, in no time. */
static struct sim_rank *join_as(struct cluster *cluster, unsigned node,
				struct application application, uint64_t timeout_ns)
{
	struct sim_rank *rank = cluster_join(cluster, node, &application, timeout_ns);

	cluster_run(cluster, 0);
	return rank;
}

static struct sim_rank *join(struct cluster *cluster, unsigned node, uint32_t rank, uint32_t size)
{
	return join_as(cluster, node, by_id(rank, size), MINUTE_NS);
}

static void ranks_agree_on_name_tuning_and_rail(void **state)
{
	struct application first = by_id(1, 3), zero = by_id(0, 3);
	struct cluster *cluster = *state;

	text_copy(first.name, NAME_BYTES, "not rank 0's");
	text_copy(zero.name, NAME_BYTES, "grads");
	join_as(cluster, 1, first, NEVER);
	join_as(cluster, 3, zero, NEVER);
	assert_int_equal(cluster->ranks[0].state, RANK_JOINING);
	join(cluster, 2, 2, 3);
	for (size_t i = 0; i < 3; i++) {
		const struct roster *roster = &cluster->ranks[i].roster;

		assert_int_equal(cluster->ranks[i].state, RANK_ADMITTED);
		assert_int_equal(roster->communicator, cluster->ranks[0].roster.communicator);
		assert_string_equal(roster->name, "grads");
		assert_int_equal(roster->tuning.slots, 5);
		assert_int_equal(roster->rail, 0);
	}
	assert_false(membership_busy(&cluster->nodes[0].membership));
}

static void a_key_serves_again_and_communicators_spread_over_rails(void **state)
{
	struct cluster *cluster = *state;
	uint64_t rails = 0, previous = 0;

	for (int round = 0; round < 40; round++) {
		const struct sim_rank *rank = join(cluster, 0, 0, 2);

		join(cluster, 1, 1, 2);
		assert_int_equal(rank->state, RANK_ADMITTED);
		assert_int_not_equal(rank->roster.communicator, previous);
		assert_memory_equal(rank->roster.name, "comm-", 5);
		previous = rank->roster.communicator;
		rails |= BIT(rank->roster.rail);
	}
	assert_int_equal(rails, low_bits(3));
}

static void sites_go_by_node_and_uid_and_split_when_full(void **state)
{
	const uint32_t size = SITE_MAX_RANKS + 5;
	struct cluster *cluster = *state;

	for (uint32_t rank = size; rank--;) {
		struct application application = by_id(rank, size);

		application.uid = rank == 2;
		join_as(cluster, rank == 1 || rank == size - 1 ? 0 : 2, application, NEVER);
	}
	for (uint32_t rank = 0; rank < size; rank++) {
		const struct sim_rank *joined = &cluster->ranks[size - 1 - rank];
		uint32_t site = rank < SITE_MAX_RANKS + 2 ? 0 : 3;

		if (rank == 1 || rank == 2 || rank == size - 1)
			site = rank == 2 ? 2 : 1;
		assert_int_equal(joined->state, RANK_ADMITTED);
		assert_int_equal(joined->site, site);
	}
}

static void tenants_of_one_uid_have_sites_of_their_own(void **state)
{
	static const uint32_t tenants[] = { 7, 9, 7, 8, 9 }, sites[] = { 0, 1, 0, 2, 1 };
	struct cluster *cluster = *state;

	for (uint32_t rank = 0; rank < ARRAY_SIZE(tenants); rank++) {
		struct application application = by_id(rank, ARRAY_SIZE(tenants));

		application.tenant = tenants[rank];
		join_as(cluster, 1, application, NEVER);
	}
	for (uint32_t rank = 0; rank < ARRAY_SIZE(tenants); rank++) {
		assert_int_equal(cluster->ranks[rank].state, RANK_ADMITTED);
		assert_int_equal(cluster->ranks[rank].site, sites[rank]);
	}
}

static void a_second_claimant_is_refused_alone(void **state)
{
	struct cluster *cluster = *state;
	struct application again = by_id(1, 2);
	const struct sim_rank *holder = join(cluster, 2, 1, 2);

	assert_fault(&join(cluster, 1, 1, 2)->fault, -EEXIST,
		     "rank 1 is claimed twice: pid 501 on node n2");
	cluster_kill(cluster_join(cluster, 2, &again, NEVER));
	cluster_run(cluster, 0);
	join(cluster, 0, 0, 2);
	assert_int_equal(holder->state, RANK_ADMITTED);
}

static void sizes_that_differ_fail_everyone_once(void **state)
{
	struct cluster *cluster = *state;

	join(cluster, 0, 0, 3);
	join(cluster, 1, 1, 4);
	join(cluster, 2, 2, 3);
	for (size_t i = 0; i < 3; i++)
		assert_fault(&cluster->ranks[i].fault, FAULT_MISMATCH,
			     "rank 0 gave 3, and rank 1 gave 4");
	join(cluster, 1, 1, 2);
	assert_int_equal(join(cluster, 0, 0, 2)->state, RANK_ADMITTED);
}

static void the_earliest_timeout_lists_the_absent(void **state)
{
	struct cluster *cluster = *state;
	const struct sim_rank *patient = join_as(cluster, 1, by_id(0, 5), NEVER);

	join(cluster, 1, 1, 5);
	join_as(cluster, 2, by_id(3, 5), NS_PER_S);
	cluster_run(cluster, NS_PER_S - 1);
	assert_int_equal(patient->state, RANK_JOINING);
	cluster_run(cluster, 1);
	for (size_t i = 0; i < 3; i++)
		assert_fault(&cluster->ranks[i].fault, FAULT_TIMEOUT, "ranks 2, 4 never joined");
}

static void a_silent_gatherer_meets_the_backstop(void **state)
{
	struct cluster *cluster = *state;
	const struct sim_rank *patient = join_as(cluster, 2, by_id(0, 3), NEVER), *hasty;

	cluster->nodes[0].frozen = true;
	hasty = join_as(cluster, 1, by_id(1, 3), NS_PER_S);
	cluster_run(cluster, NS_PER_S + BACKSTOP_GRACE_NS);
	assert_fault(&hasty->fault, FAULT_LINK, "node n0");
	cluster->nodes[0].frozen = false;
	cluster_run(cluster, 0);
	assert_fault(&patient->fault, FAULT_LINK, "rank 1");
}

static void a_node_that_never_gets_ready_is_named(void **state)
{
	struct cluster *cluster = *state;
	const struct sim_rank *rank;

	join(cluster, 2, 0, 2);
	cluster->nodes[2].frozen = true;
	rank = join(cluster, 1, 1, 2);
	cluster_run(cluster, MINUTE_NS);
	assert_fault(&rank->fault, FAULT_LINK, "node n2");
	assert_true(rank->discarded);
}

static void a_death_reaches_late_arrivals_by_id_for_a_while(void **state)
{
	struct cluster *cluster = *state;
	const struct sim_rank *early = join(cluster, 1, 0, 4);

	cluster_kill(join(cluster, 2, 1, 4));
	cluster_run(cluster, 0);
	assert_fault(&early->fault, FAULT_RANK_DEAD, "rank 1 (pid 501 on node n2)");
	assert_fault(&join(cluster, 3, 2, 4)->fault, FAULT_RANK_DEAD, "rank 1");
	cluster_run(cluster, MINUTE_NS);
	assert_int_equal(join(cluster, 3, 3, 4)->state, RANK_JOINING);
}

static void the_dead_ranks_successor_starts_a_new_attempt(void **state)
{
	struct cluster *cluster = *state;

	cluster_kill(join(cluster, 2, 1, 2));
	join(cluster, 2, 1, 2);
	assert_int_equal(join(cluster, 0, 0, 2)->state, RANK_ADMITTED);
}

static void a_launch_does_not_inherit_a_death(void **state)
{
	struct application zero = { .rank = 0, .size = 2 }, one = { .rank = 1, .size = 2 };
	struct cluster *cluster = *state;

	cluster_kill(join_as(cluster, 1, one, NEVER));
	cluster_run(cluster, 0);
	assert_int_equal(join_as(cluster, 2, zero, NEVER)->state, RANK_JOINING);
}

static void a_death_between_roster_and_verdict_is_heard(void **state)
{
	struct cluster *cluster = *state;
	struct sim_rank *victim = join(cluster, 1, 0, 3), *slow = join(cluster, 2, 1, 3);

	cluster->nodes[2].frozen = true;
	join(cluster, 0, 2, 3);
	assert_int_not_equal(victim->roster.communicator, 0);
	cluster_kill(victim);
	cluster_run(cluster, 0);
	cluster->nodes[2].frozen = false;
	cluster_run(cluster, 0);
	assert_fault(&slow->fault, FAULT_RANK_DEAD, "rank 0");
	assert_true(slow->discarded);
}

/* Told any sooner, the victim's site would pass the news to a site that does not exist yet. */
static void a_death_that_the_verdict_overtakes_waits_for_every_site(void **state)
{
	struct cluster *cluster = *state;
	struct sim_rank *victim = join(cluster, 1, 0, 2), *slow;

	cluster->nodes[2].frozen = true;
	slow = join(cluster, 2, 1, 2);
	cluster_kill(victim);
	assert_int_equal(slow->roster.communicator, 0);
	assert_false(victim->finished);

	cluster->nodes[1].delayed = true;
	cluster->nodes[2].frozen = false;
	cluster_run(cluster, 0);
	assert_int_equal(slow->state, RANK_ADMITTED);
	assert_true(victim->finished && !victim->discarded);
}

static void one_refusal_undoes_every_node(void **state)
{
	struct cluster *cluster = *state;

	cluster->nodes[2].full = true;
	for (unsigned i = 0; i < 3; i++)
		join(cluster, i, i, 3);
	for (unsigned i = 0; i < 3; i++) {
		assert_fault(&cluster->ranks[i].fault, FAULT_LIMIT,
			     "node n2 refused the communicator: raise budget.communicators");
		assert_int_equal(cluster->ranks[i].discarded, i != 2);
	}
}

static void a_lost_node_is_named_with_its_ranks(void **state)
{
	struct cluster *cluster = *state;

	join(cluster, 1, 0, 4);
	join(cluster, 3, 1, 4);
	join(cluster, 3, 2, 4);
	cluster_cut(cluster, 3);
	cluster_run(cluster, 0);
	assert_fault(&cluster->ranks[0].fault, FAULT_DAEMON_LOST,
		     "ranks 1, 2: the daemon on node n3");
	assert_fault(&cluster->ranks[1].fault, FAULT_DAEMON_LOST, "node n0");
}

static void a_roster_waits_for_its_canvass_even_across_a_handover(void **state)
{
	struct roster_annex annex = { tuning_default(3), "wiring", 6, 0 };
	struct cluster *cluster = *state;
	struct sim_node *gatherer = &cluster->nodes[0];
	uint64_t first;

	gatherer->canvasses = true;
	join(cluster, 1, 0, 2);
	join(cluster, 2, 1, 2);
	first = gatherer->canvassed;
	assert_int_equal(cluster->ranks[0].roster.communicator, 0);
	cluster_hand_over(cluster, 0);
	cluster_run(cluster, 1);
	assert_false(membership_canvassed(&gatherer->membership, first, &annex, cluster->now_ns));
	assert_true(membership_canvassed(&gatherer->membership, gatherer->canvassed, &annex,
					 cluster->now_ns));
	cluster_run(cluster, 0);
	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(cluster->ranks[i].state, RANK_ADMITTED);
		assert_int_equal(cluster->ranks[i].roster.tuning.slots, 3);
		assert_int_equal(cluster->ranks[i].roster.annex_bytes, annex.bytes);
	}
}

static void a_death_during_the_canvass_ends_the_join(void **state)
{
	struct cluster *cluster = *state;
	struct sim_node *gatherer = &cluster->nodes[0];

	gatherer->canvasses = true;
	join(cluster, 1, 0, 2);
	cluster_kill(join(cluster, 2, 1, 2));
	cluster_run(cluster, 0);
	assert_fault(&cluster->ranks[0].fault, FAULT_RANK_DEAD, "rank 1");
	assert_false(membership_canvassed(&gatherer->membership, gatherer->canvassed, NULL,
					  cluster->now_ns));
}

static void malformed_messages_are_rejected(void **state)
{
	struct cluster *cluster = *state;
	struct join_message outside = { MEMBERSHIP_JOIN, 1, 1, NEVER, by_id(2, 2) };
	struct roster_message cut_short = { MEMBERSHIP_ROSTER, 2,  1, 0, BIT(20),
					    { .slots = 1 },    "", 0, 0 };
	struct verdict_message overfull = { MEMBERSHIP_VERDICT, .count = VERDICT_TICKETS + 1 };
	const struct {
		const void *message;
		size_t bytes;
	} cases[] = {
		{ &outside, 0 },
		{ &outside, sizeof(outside) - 1 },
		{ &outside, sizeof(outside) },
		{ &cut_short, sizeof(cut_short) },
		{ &overfull, sizeof(overfull) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(membership_receive(&cluster->nodes[0].membership,
						    &cluster->nodes[1].card, cases[i].message,
						    cases[i].bytes, cluster->now_ns),
				 -EPROTO);
	assert_false(cluster_step(cluster));
}

#define CLUSTER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CLUSTER_TEST(ranks_agree_on_name_tuning_and_rail),
		CLUSTER_TEST(a_key_serves_again_and_communicators_spread_over_rails),
		CLUSTER_TEST(sites_go_by_node_and_uid_and_split_when_full),
		CLUSTER_TEST(tenants_of_one_uid_have_sites_of_their_own),
		CLUSTER_TEST(a_second_claimant_is_refused_alone),
		CLUSTER_TEST(sizes_that_differ_fail_everyone_once),
		CLUSTER_TEST(the_earliest_timeout_lists_the_absent),
		CLUSTER_TEST(a_silent_gatherer_meets_the_backstop),
		CLUSTER_TEST(a_node_that_never_gets_ready_is_named),
		CLUSTER_TEST(a_death_reaches_late_arrivals_by_id_for_a_while),
		CLUSTER_TEST(the_dead_ranks_successor_starts_a_new_attempt),
		CLUSTER_TEST(a_launch_does_not_inherit_a_death),
		CLUSTER_TEST(a_death_between_roster_and_verdict_is_heard),
		CLUSTER_TEST(a_death_that_the_verdict_overtakes_waits_for_every_site),
		CLUSTER_TEST(one_refusal_undoes_every_node),
		CLUSTER_TEST(a_lost_node_is_named_with_its_ranks),
		CLUSTER_TEST(a_roster_waits_for_its_canvass_even_across_a_handover),
		CLUSTER_TEST(a_death_during_the_canvass_ends_the_join),
		CLUSTER_TEST(malformed_messages_are_rejected),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
