/* Chains and graphs in the simulated cluster, where a lost wake-up shows as a timeout. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/after/script.h"
#include "tests/sim/ranks.h"
#include "tests/sim/workload.h"

#define SEEDS 18

static void post_all(void)
{
	for (uint32_t i = 0, first = below(script.ranks); i < script.ranks; i++)
		script_post((first + i) % script.ranks);
}

static void launch_all(void)
{
	for (uint32_t i = 0, first = below(script.ranks); i < script.ranks; i++) {
		script_launch((first + i) % script.ranks);
		sim_run_steps(script.sim, below(20));
	}
}

static void stop_rank(uint32_t rank)
{
	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++) {
		script.sim->pending -= script.comms[comm]->ranks[rank].member.launched != NULL;
		sim_rank_stop(&script.comms[comm]->ranks[rank]);
	}
}

static void run_graph_out(void)
{
	uint64_t limit_ns = script.sim->now_ns + NS_PER_S;

	while (!script_has_computed()) {
		sim_check(script.sim, script.sim->now_ns < limit_ns, "a launch never ended");
		sim_run_steps(script.sim, 10);
	}
	sim_run(script.sim);
}

static void expect_fault(const struct fault *fault, int code, const char *words)
{
	sim_check(script.sim, fault->code == code && strstr(fault->text, words),
		  "it ended with %d (%s), not %d (%s)", fault->code, fault->text, code, words);
}

static void chains(uint64_t seed)
{
	script_begin(seed, SCRIPT_MOVES, 0);
	post_all();
	sim_run(script.sim);
	for (const struct actor *actor = script.actors; actor < script.actors + script.ranks;
	     actor++)
		for (uint32_t i = 0; i < actor->part_count; i++)
			sim_check_succeeded(actor->parts[i].posted);
	script_predict();
	script_check();
	script_end();
}

/* There are too few moves to fill a ring. */
static void chains_of_stopped_ranks(uint64_t seed)
{
	script_begin(seed, RING_DEPTH, SCRIPT_SHARED);
	for (uint32_t rank = 0; rank < script.ranks; rank++) {
		script_post(rank);
		stop_rank(rank);
	}
	sim_run_for(script.sim, NS_PER_S);
	script_predict();
	script_check();
	script_end();
}

static struct sim_operation *post_barrier(uint32_t comm, uint32_t rank, struct sim_operation *after)
{
	return sim_post_after(&script.comms[comm]->ranks[rank], (struct descriptor){ 0 }, NULL,
			      NULL, &after, after != NULL);
}

static void failure_down_a_chain(uint64_t seed)
{
	struct sim_operation *last = NULL, *bystander;

	script_begin(seed, 0, 0);
	bystander = post_barrier(2, 1, NULL);
	for (uint32_t comm = 0; comm < SCRIPT_COMMS; comm++) {
		last = post_barrier(comm, 0, last);
		if (!comm)
			site_fail_as(&script.comms[0]->ranks[1].member.site, FAULT_ABORTED,
				     "enough");
		sim_run_steps(script.sim, below(2) * UINT64_C(50));
	}
	sim_run(script.sim);
	expect_fault(&last->rank->member.failure, FAULT_ABORTED,
		     "barrier 1 on communicator c2 was to start on rank 0 after barrier 1 on "
		     "communicator c1, which failed: communicator c0: enough");
	expect_fault(&bystander->rank->member.failure, FAULT_ABORTED, "enough");
	script_end();
}

static void timeout_from_the_release(uint64_t seed)
{
	struct sim_operation *first, *second;

	script_begin(seed, 0, 0);
	script.upgrades_left = 0;
	first = post_barrier(0, 0, NULL);
	second = post_barrier(1, 0, first);
	second->operation.timeout_ns = NS_PER_S;
	sim_run_for(script.sim, 3 * NS_PER_S);
	for (uint32_t rank = 1; rank < script.ranks; rank++)
		post_barrier(0, rank, NULL);
	sim_run_for(script.sim, NS_PER_S * 9 / 10);
	assert_false(second->ended);
	sim_run_for(script.sim, NS_PER_S);
	expect_fault(&second->rank->member.failure, FAULT_TIMEOUT, "not posted it");
	script_end();
}

static void timeout_behind_a_dependency(uint64_t seed)
{
	struct sim_operation *first;

	script_begin(seed, 0, 0);
	first = post_barrier(0, 0, NULL);
	first->operation.timeout_ns = 2 * SIM_TIMEOUT_NS;
	post_barrier(1, 0, first);
	for (uint32_t rank = 1; rank < script.ranks; rank++)
		post_barrier(1, rank, NULL);
	sim_run(script.sim);
	expect_fault(&script.comms[1]->ranks[1].member.failure, FAULT_TIMEOUT,
		     "has not started it; its barrier 1 waits for barrier 1 on communicator c0");
	script_end();
}

static uint64_t plans_made(void)
{
	uint64_t sum = 0;

	for (uint32_t node = 0; node < script.sim->node_count; node++) {
		struct engine_report report = { 0 };

		sim_apply(script.sim, node,
			  &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
		for (size_t i = 0; i < report.site_count; i++)
			sum += report.sites[i].plans_made;
		free(report.sites);
		free(report.links);
	}
	return sum;
}

static void graphs(uint64_t seed)
{
	script_begin(seed, SCRIPT_MOVES, SCRIPT_SHARED | SCRIPT_GRAPH);
	script_install();
	for (int launch = 0; launch < 3; launch++) {
		bool is_planned = launch && !script.upgrades_left;
		uint64_t before = plans_made();

		launch_all();
		/* The last launch needs nothing of the ranks but their compute nodes. */
		for (uint32_t rank = 0; launch == 2 && rank < script.ranks; rank++)
			stop_rank(rank);
		run_graph_out();
		script_predict();
		script_check();
		sim_check(script.sim,
			  !is_planned || script.sim->nodes[0].generation ||
				  script.sim->nodes[1].generation ||
				  script.sim->nodes[2].generation ||
				  (before && plans_made() == before),
			  "a launch made plans again");
	}
	script_end();
}

/* Rank 0 is in every sum, so the others cannot do without it. */
static void graph_without_a_rank(uint64_t seed)
{
	bool dies = seed % 2;
	uint64_t struck_ns;

	script_begin(seed, SCRIPT_MOVES, SCRIPT_SHARED | SCRIPT_GRAPH);
	script_install();
	for (uint32_t rank = 1; rank < script.ranks; rank++)
		script_launch(rank);
	sim_run_steps(script.sim, below(100));
	struck_ns = script.sim->now_ns;
	for (uint32_t comm = 0; dies && comm < SCRIPT_COMMS; comm++)
		sim_rank_exit(&script.comms[comm]->ranks[0], false);
	sim_run(script.sim);
	assert_true(!dies || script.sim->now_ns < struck_ns + NS_PER_S);
	for (uint32_t rank = 1; rank < script.ranks; rank++)
		expect_fault(&script.actors[rank].failure, dies ? FAULT_RANK_DEAD : FAULT_TIMEOUT,
			     dies ? "rank 0 died" : " for rank");
	script_end();
}

/* A barrier that nobody joins is posted at the launch, and compute ends now and then beside it. */
static void graph_that_outlasts_its_timeout(uint64_t seed)
{
	static const struct move transfer = { .kind = MOVE_SUM }, work = { .kind = MOVE_COMPUTE };
	struct actor *actor = script.actors;

	script_begin(seed, 0, SCRIPT_SHARED | SCRIPT_GRAPH);
	actor->skips_compute = true;
	for (actor->part_count = 0; actor->part_count < 5; actor->part_count++)
		actor->parts[actor->part_count].move = actor->part_count ? &work : &transfer;
	script_install();
	script_launch(0);
	for (uint32_t node = 1; node < actor->part_count; node++) {
		sim_run_for(script.sim, SIM_TIMEOUT_NS / 2);
		sim_check(script.sim, !actor->failure.code, "%s", actor->failure.text);
		actor->program->done[node] = actor->program->launched;
	}
	sim_run(script.sim);
	expect_fault(&actor->failure, FAULT_TIMEOUT, "not posted it");
	script_end();
}

static void graph_with_a_stopped_daemon(uint64_t seed)
{
	script_begin(seed, SCRIPT_MOVES, SCRIPT_SHARED | SCRIPT_GRAPH);
	script_install();
	script.sim->nodes[script.comms[0]->ranks[0].node].dead = true;
	script_launch(0);
	sim_run(script.sim);
	expect_fault(&script.actors[0].failure, FAULT_DAEMON_LOST, "raild may be stopped");
	script_end();
}

static void change_word(void *start, size_t bytes)
{
	uint32_t *word = (uint32_t *)start + below(bytes / sizeof(*word));
	uint32_t values[] = { 0, below(64), *word + 1, *word ^ 1U << below(32), UINT32_MAX };

	*word = values[below(ARRAY_SIZE(values))];
}

static void scribble(void)
{
	uint32_t rank = below(script.ranks);
	struct sim_rank *own = &script.comms[below(SCRIPT_COMMS)]->ranks[rank];
	struct mark_board *marks = &own->client->page.marks;
	struct member_area *area = own->member.area;
	struct actor *actor = &script.actors[rank];
	const struct {
		void *start;
		size_t bytes;
	} spans[] = {
		{ area->ties, 8 * sizeof(struct tie) },
		{ area->ties + MAILBOX_ENTRIES, RING_DEPTH * sizeof(struct tie) },
		{ (void *)area->tied, sizeof(area->tied) },
		{ own->member.site.mailboxes[rank].entries, 4 * sizeof(struct message_entry) },
		{ marks->marks, 2 * sizeof(struct mark) },
		{ (void *)&area->has_lane, CACHE_LINE },
		{ &area->lane_cursor, sizeof(area->lane_cursor) },
		{ (void *)(area->lane_steps + LANE_EAGER_ENTRIES), 4 * sizeof(uint32_t) },
		{ (void *)&area->collectives_done, CACHE_LINE + 32 },
		{ actor->program ? (void *)actor->program : (void *)marks->edges,
		  actor->program ? actor->program_bytes : 64 * sizeof(uint64_t) },
	};
	uint32_t which = below(2) ? below(ARRAY_SIZE(spans)) : ARRAY_SIZE(spans) - 1;

	change_word(spans[which].start, spans[which].bytes);
	own->member.site.header->failed_by = 0;
	own->member.site.header->daemon_rung = 1;
	own->member.site.host->ring_daemon(&own->member.site);
}

static void scribbler(uint64_t seed)
{
	bool is_graph = seed % 2;
	struct sim_collective bystander = { .signature = { .kind = OP_ALLREDUCE, .count = 20000 } };

	script_begin(seed, SCRIPT_MOVES, SCRIPT_SHARED | (is_graph ? SCRIPT_GRAPH : 0));
	bystander.comm = sim_comm_new(script.sim, 3, true);
	if (is_graph)
		script_install();
	(is_graph ? launch_all : post_all)();
	/* Ranks trust their memory, so only the daemons go on. */
	for (uint32_t rank = 0; rank < script.ranks; rank++) {
		stop_rank(rank);
		script.actors[rank].skips_compute = true;
	}
	collective_post_all(&bystander);
	for (int act = 0; act < 200; act++) {
		scribble();
		sim_run_steps(script.sim, 1);
	}
	plans_made(); /* status reads it all too */
	sim_run(script.sim);
	sim_run_for(script.sim, 100 * NS_PER_MS);
	for (uint32_t node = 0; node < script.sim->node_count; node++)
		sim_check(script.sim, script.sim->nodes[node].due_ns > script.sim->now_ns,
			  "node %u never rests", node);
	collective_check_all(&bystander);
	list_for_each(posted, &script.sim->operations, struct sim_operation, node)
		posted->operation.tie.book = NULL;
	script_end();
}

#define SEEDED(name, scenario, seeds)           \
	static void name(UNUSED void **state)   \
	{                                       \
		sim_for_seeds(seeds, scenario); \
	}

SEEDED(chains_give_the_right_values, chains, SEEDS)
SEEDED(chains_need_no_rank, chains_of_stopped_ranks, SEEDS)
SEEDED(a_failure_reaches_every_dependent, failure_down_a_chain, 6)
SEEDED(a_timeout_starts_at_the_release, timeout_from_the_release, 3)
SEEDED(a_timeout_names_the_dependency, timeout_behind_a_dependency, 3)
SEEDED(graphs_give_the_right_values, graphs, SEEDS)
SEEDED(a_graph_names_a_missing_rank, graph_without_a_rank, 6)
SEEDED(a_graph_times_out_only_when_it_stands_still, graph_that_outlasts_its_timeout, 2)
SEEDED(a_graph_names_a_stopped_daemon, graph_with_a_stopped_daemon, 1)
SEEDED(a_scribbler_harms_only_its_own_job, scribbler, SEEDS)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(chains_give_the_right_values),
		cmocka_unit_test(chains_need_no_rank),
		cmocka_unit_test(a_failure_reaches_every_dependent),
		cmocka_unit_test(a_timeout_starts_at_the_release),
		cmocka_unit_test(a_timeout_names_the_dependency),
		cmocka_unit_test(graphs_give_the_right_values),
		cmocka_unit_test(a_graph_names_a_missing_rank),
		cmocka_unit_test(a_graph_times_out_only_when_it_stands_still),
		cmocka_unit_test(a_graph_names_a_stopped_daemon),
		cmocka_unit_test(a_scribbler_harms_only_its_own_job),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
