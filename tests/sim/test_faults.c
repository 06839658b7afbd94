/*
 * A fault in one communicator ends its operations by name, touches no buffer afterwards, gives
 * everything back (sim_free() checks both), and leaves the communicator beside it unharmed.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/sim/workload.h"

#define SEEDS 20
#define LARGE_WORDS 100000

struct scene {
	struct sim *sim;
	struct sim_comm *comm;
	struct sim_collective work, bystander;
	struct sim_rank *culprit;
	char culprit_name[16];
};

static uint32_t upgrades_left;

static void upgrade_sometimes(struct sim *sim)
{
	if (upgrades_left && !sim_below(sim, 25)) {
		upgrades_left--;
		sim_node_upgrade(sim, (uint32_t)sim_below(sim, sim->node_count));
	}
}

/* In some scenes daemons are upgraded meanwhile, which changes no outcome. */
static struct scene set_scene(uint64_t seed, uint32_t nodes)
{
	struct scene scene = { .sim = sim_new(seed, nodes, 2) };

	upgrades_left = seed % 5 < 2 ? 12 : 0;
	scene.sim->meddle = upgrade_sometimes;
	scene.comm = sim_comm_new(scene.sim, nodes + 1 + (uint32_t)sim_below(scene.sim, 4), true);
	scene.culprit = &scene.comm->ranks[sim_below(scene.sim, scene.comm->size)];
	snprintf(scene.culprit_name, sizeof(scene.culprit_name), "rank %u",
		 scene.culprit->member.rank);
	scene.work = (struct sim_collective){
		.comm = scene.comm,
		.signature = { .kind = OP_ALLREDUCE, .count = LARGE_WORDS },
	};
	scene.bystander = scene.work;
	scene.bystander.comm = sim_comm_new(scene.sim, nodes + 1, true);
	return scene;
}

static void expect_failure(const struct scene *scene, const struct sim_operation *posted, int code,
			   const char *words)
{
	const struct fault *failure = &posted->rank->member.failure;

	sim_check(scene->sim, posted->operation.result == code && strstr(failure->text, words),
		  "rank %u ended with %d (%s), not %d (%s)", posted->rank->member.rank,
		  posted->operation.result, failure->text, code, words);
}

/* The operation may have been done before the fault struck; a barrier after it cannot be. */
static void expect_all_fail(struct scene *scene, int code, const char *words)
{
	struct sim_operation *barriers[SIM_MAX_RANKS] = { 0 };

	for (uint32_t rank = 0; rank < scene->comm->size; rank++)
		if (!scene->comm->ranks[rank].stopped)
			barriers[rank] = sim_post(&scene->comm->ranks[rank],
						  (struct descriptor){ 0 }, NULL, NULL);
	sim_run(scene->sim);
	for (uint32_t rank = 0; rank < scene->comm->size; rank++) {
		const struct sim_operation *work = scene->work.posted[rank];

		if (barriers[rank])
			expect_failure(scene, barriers[rank], code, words);
		if (barriers[rank] && work && !work->operation.result)
			collective_check(&scene->work, rank);
	}
}

static void start_both(struct scene *scene)
{
	collective_post_all(&scene->work);
	collective_post_all(&scene->bystander);
	sim_run_steps(scene->sim, sim_below(scene->sim, 150));
}

static void end_scene(struct scene *scene)
{
	sim_run(scene->sim);
	collective_check_all(&scene->bystander);
	sim_free(scene->sim);
}

static void death(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 4);
	uint64_t struck_ns;

	start_both(&scene);
	sim_rank_exit(scene.culprit, false);
	struck_ns = scene.sim->now_ns;
	expect_all_fail(&scene, FAULT_RANK_DEAD, scene.culprit_name);
	assert_true(scene.sim->now_ns - struck_ns < NS_PER_S);
	end_scene(&scene);
}

/* Grants cannot be revoked over a stalled network, so the links must be fenced. */
static void abort_while_stalled(uint64_t seed)
{
	struct scene scene = set_scene(seed, 2 + seed % 3);

	start_both(&scene);
	memory_net_stall(scene.sim->net, seed % 2);
	site_fail_as(&scene.culprit->member.site, FAULT_ABORTED, "%s aborted", scene.culprit_name);
	sim_run_for(scene.sim, 450 * NS_PER_MS);
	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		assert_true(scene.work.posted[rank]->ended);
	memory_net_stall(scene.sim->net, false);
	expect_all_fail(&scene, FAULT_ABORTED, scene.culprit_name);
	end_scene(&scene);
}

static void absence(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 4);

	collective_post_all(&scene.bystander);
	sim_rank_stop(scene.culprit);
	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		if (rank != scene.culprit->member.rank)
			collective_post(&scene.work, rank);
	expect_all_fail(&scene, FAULT_TIMEOUT, scene.culprit_name);
	expect_failure(&scene, scene.work.posted[!scene.culprit->member.rank], FAULT_TIMEOUT,
		       "all-reduce 1 on communicator c0");
	end_scene(&scene);
}

/* It ends one collective by itself, and stops before it rings its daemon for the next. */
static void stop_after_posting(uint64_t seed)
{
	struct scene scene = { .sim = sim_new(seed, 2, 2) };
	struct sim_comm *comm = sim_comm_new(scene.sim, 2, true);
	struct sim_collective sum = { .comm = comm,
				      .signature = { .kind = OP_ALLREDUCE, .count = 4000 } };
	struct sim_collective first = { .comm = comm,
					.signature = { .kind = OP_BROADCAST, .count = 4000 } };
	struct sim_operation *barrier;

	collective_post_all(&first);
	collective_post_all(&sum);
	comm->ranks[1].stopped = true;
	sim_run_for(scene.sim, 10 * NS_PER_MS);
	comm->ranks[1].stopped = false;
	while (!first.posted[1]->ended)
		sim_run_steps(scene.sim, 1);
	sim_rank_stop(&comm->ranks[1]);
	barrier = sim_post(&comm->ranks[0], (struct descriptor){ 0 }, NULL, NULL);
	sim_run(scene.sim);
	expect_failure(&scene, barrier, FAULT_TIMEOUT, "rank 1");
	sim_free(scene.sim);
}

static void stalled_link(uint64_t seed)
{
	struct scene scene = set_scene(seed, 2 + seed % 3);

	collective_post_all(&scene.work);
	sim_run_steps(scene.sim, sim_below(scene.sim, 20));
	memory_net_stall(scene.sim->net, true);
	expect_all_fail(&scene, FAULT_LINK, "link to node n");
	sim_free(scene.sim);
}

/* Rank 3 is late for the barrier only because it is waiting for the other node. */
static void absent_behind_a_dead_link(uint64_t seed)
{
	struct scene scene = { .sim = sim_new(seed, 2, 2) };
	struct sim_rank *ranks = sim_comm_new(scene.sim, 4, true)->ranks;
	struct sim_operation *barrier;

	memory_net_stall(scene.sim->net, true);
	scene.sim->drops_notices = true;
	barrier = sim_post(&ranks[1], (struct descriptor){ 0 }, NULL, NULL);
	sim_run_for(scene.sim, NS_PER_S);
	sim_post_message(&ranks[3], OP_RECV, 0, 0, sim_buffer_new(&ranks[3], 1, 0));
	sim_run(scene.sim);
	expect_failure(&scene, barrier, FAULT_LINK, "link to node n0");
	expect_failure(&scene, barrier, FAULT_LINK, "rank 3");
	sim_free(scene.sim);
}

/* The send has started ahead of its match, and so has a transfer that waits. */
static void nobody_sends(uint64_t seed)
{
	struct scene scene = { .sim = sim_new(seed, 2, 2) };
	struct sim_rank *ranks = sim_comm_new(scene.sim, 4, true)->ranks;
	struct sim_operation *receive;

	receive = sim_post_message(&ranks[0], OP_RECV, ANY_SOURCE, 0,
				   sim_buffer_new(&ranks[0], 1, 0));
	sim_run_for(scene.sim, 2 * NS_PER_S);
	sim_post_message(&ranks[2], OP_SEND, 1, 0, sim_buffer_new(&ranks[2], LARGE_WORDS, 0));
	sim_run(scene.sim);
	expect_failure(&scene, receive, FAULT_TIMEOUT, "no rank has posted a matching send");
	sim_free(scene.sim);
}

/* As Ctrl-Z does to a whole job. The rank that was about to post then does. */
static void suspension(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 3);

	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		if (rank != scene.culprit->member.rank)
			collective_post(&scene.work, rank);
	sim_run_for(scene.sim, NS_PER_S);
	scene.sim->now_ns += 3 * SIM_TIMEOUT_NS;
	sim_run_for(scene.sim, 200 * NS_PER_MS);
	collective_post(&scene.work, scene.culprit->member.rank);
	sim_run(scene.sim);
	collective_check_all(&scene.work);
	sim_free(scene.sim);
}

static void lowered_timeout(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 3);
	struct sim_rank *waiter = &scene.comm->ranks[!scene.culprit->member.rank];

	sim_rank_stop(scene.culprit);
	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		if (rank != scene.culprit->member.rank)
			collective_post(&scene.work, rank);
	sim_run_for(scene.sim, 4 * NS_PER_S);
	waiter->member.timeout_ns = NS_PER_S;
	expect_all_fail(&scene, FAULT_TIMEOUT, scene.culprit_name);
	sim_free(scene.sim);
}

/* Threads read the clock before they take the lock, so a member may see time run backward. */
static void a_holder_is_awaited_whatever_the_clock(UNUSED void **state)
{
	struct sim *sim = sim_new(1, 1, 2);
	struct sim_rank *ranks = sim_comm_new(sim, 2, true)->ranks;
	struct sim_operation *receive;
	struct sim_buffer *buffer;

	do
		buffer = sim_buffer_new(&ranks[0], LARGE_WORDS, 0);
	while (!buffer->handle);
	receive = sim_post_message(&ranks[0], OP_RECV, 1, 0, buffer);
	assert_true(site_hold(&ranks[1].member.site));
	site_fail_as(&ranks[0].member.site, FAULT_ABORTED, "aborted");
	member_watch(&ranks[0].member, sim->now_ns);
	member_watch(&ranks[0].member, sim->now_ns - 1);
	assert_false(receive->ended);
	site_release(&ranks[1].member.site);
	member_watch(&ranks[0].member, sim->now_ns);
	assert_true(receive->ended);
	assert_null(strstr(ranks[0].member.failure.text, "holds"));
	sim_free(sim);
}

static void lost_daemon(uint64_t seed)
{
	struct scene scene = set_scene(seed, 2 + seed % 3);

	collective_post_all(&scene.work);
	sim_run_steps(scene.sim, sim_below(scene.sim, 150));
	sim_node_kill(scene.sim, scene.culprit->node);
	expect_all_fail(&scene, FAULT_DAEMON_LOST, "daemon of node n");
	sim_free(scene.sim);
}

/* Its rank has finished and left, which is heard over the control connection. */
static void daemon_lost_with_a_part(uint64_t seed)
{
	struct scene scene = { .sim = sim_new(seed, 2, 2) };
	struct sim_comm *comm = sim_comm_new(scene.sim, 2, true);
	struct sim_collective sum = { .comm = comm,
				      .signature = { .kind = OP_REDUCE, .count = 4 } };
	uint64_t posted_ns;

	memory_net_stall(scene.sim->net, true);
	collective_post(&sum, 1);
	sim_run(scene.sim);
	sim_rank_exit(&comm->ranks[1], true);
	sim_run_for(scene.sim, NS_PER_MS);
	sim_node_kill(scene.sim, 1);
	posted_ns = scene.sim->now_ns;
	collective_post(&sum, 0);
	sim_run(scene.sim);
	expect_failure(&scene, sum.posted[0], FAULT_DAEMON_LOST, "node n1");
	assert_true(scene.sim->now_ns - posted_ns < NS_PER_S);
	sim_free(scene.sim);
}

/* Any two different operations, which may choose plans that exchange nothing. */
static void mismatch(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 5);
	struct sim_collective odd;

	scene.work = collective_draw(scene.comm);
	do
		odd = collective_draw(scene.comm);
	while (signature_equal(&odd.signature, &scene.work.signature));
	if (seed % 2 && scene.work.signature.kind != OP_BARRIER) {
		odd = scene.work;
		odd.signature.count = odd.signature.count * sim_below(scene.sim, 20) + 1;
		odd.signature.count += odd.signature.count == scene.work.signature.count;
	}
	collective_post_all(&scene.bystander);
	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		collective_post(rank == scene.culprit->member.rank ? &odd : &scene.work, rank);
	expect_all_fail(&scene, FAULT_MISMATCH, scene.culprit_name);
	assert_true(scene.sim->now_ns < NS_PER_S + SIM_TIMEOUT_NS / 2);
	end_scene(&scene);
}

static void exit_after_sending(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 3);
	uint32_t sender = scene.culprit->member.rank;
	struct sim_rank *receiver = &scene.comm->ranks[(sender + 1) % scene.comm->size];
	uint64_t words = seed % 4 ? 100 : LARGE_WORDS;
	struct sim_operation *send, *receive;

	send = sim_post_message(scene.culprit, OP_SEND, (int)receiver->member.rank, 0,
				sim_buffer_new(scene.culprit, words, 1));
	if (send->ended) {
		sim_rank_exit(scene.culprit, sim_below(scene.sim, 2));
		sim_run_for(scene.sim, sim_below(scene.sim, 2) * NS_PER_S);
	}
	receive = sim_post_message(receiver, OP_RECV, (int)sender, 0,
				   sim_buffer_new(receiver, words, 2));
	while (!send->ended)
		sim_run_steps(scene.sim, 1);
	sim_rank_exit(scene.culprit, true);
	sim_run(scene.sim);
	sim_check_succeeded(receive);
	assert_int_equal(receive->output->words[words - 1], sim_word(1, words - 1));

	receive =
		sim_post_message(receiver, OP_RECV, (int)sender, 0, sim_buffer_new(receiver, 1, 2));
	sim_run(scene.sim);
	expect_failure(&scene, receive, FAULT_RANK_DEAD, scene.culprit_name);
	sim_free(scene.sim);
}

/* Small values and flipped bits get past more checks than random words do. */
static void scribble_on(struct sim *sim, void *memory, size_t bytes)
{
	uint32_t *word = (uint32_t *)memory + sim_below(sim, bytes / sizeof(*word));

	switch (sim_below(sim, 3)) {
	case 0:
		*word = (uint32_t)sim_below(sim, 8);
		break;
	case 1:
		*word ^= 1U << sim_below(sim, 32);
		break;
	default:
		*word = (uint32_t)sim_below(sim, UINT32_MAX);
	}
}

static void scribble(struct sim *sim)
{
	struct scene *scene = sim->context;
	struct sim_rank *rank = &scene->comm->ranks[sim_below(sim, scene->comm->size)];
	struct site *site = &rank->member.site;
	struct member_area *area = rank->member.area;
	struct ring_entry *entry = &area->ring[1 + sim_below(sim, 2)];

	scribble_on(sim, entry, offsetof(struct ring_entry, payload));
	scribble_on(sim, &entry->descriptor, sizeof(entry->descriptor));
	scribble_on(sim, area->slots, 2 * sizeof(struct slot));
	scribble_on(sim, site->mailboxes[sim_below(sim, scene->comm->size)].entries,
		    3 * sizeof(struct message_entry));
	if (!sim_below(sim, 4)) {
		scribble_on(sim, area, offsetof(struct member_area, ring));
		scribble_on(sim, site->header, offsetof(struct segment_header, daemon));
	}
	site->header->failed_by = 0;
	site->header->daemon_rung = 1;
	site->host->ring_daemon(site);
}

static void scribbler(uint64_t seed)
{
	struct scene scene = set_scene(seed, 1 + seed % 3);
	struct sim_group group = { .comm = scene.comm };

	for (uint32_t rank = 0; rank < scene.comm->size; rank++) {
		group_add(&group, rank, (rank + 1) % scene.comm->size, 0);
		group_add(&group, rank, (rank + 1) % scene.comm->size, 50);
	}
	group_post(&group);
	start_both(&scene);
	collective_post_all(&scene.work);
	/* Ranks trust their segment, so only the daemons go on. */
	for (uint32_t rank = 0; rank < scene.comm->size; rank++)
		sim_rank_stop(&scene.comm->ranks[rank]);
	scene.sim->context = &scene;
	scene.sim->meddle = scribble;
	sim_run_steps(scene.sim, 300);
	scene.sim->meddle = NULL;
	sim_bytes_resent(scene.sim); /* status reads the segment too */
	end_scene(&scene);
}

#define SEEDED(name, scenario)                  \
	static void name(UNUSED void **state)   \
	{                                       \
		sim_for_seeds(SEEDS, scenario); \
	}

SEEDED(a_death_is_heard_within_a_second, death)
SEEDED(abort_needs_no_peer, abort_while_stalled)
SEEDED(a_timeout_names_the_absent_rank, absence)
SEEDED(a_timeout_names_a_rank_that_stopped_after_posting, stop_after_posting)
SEEDED(a_timeout_names_the_stalled_link, stalled_link)
SEEDED(a_silent_node_is_blamed_before_an_absent_rank, absent_behind_a_dead_link)
SEEDED(no_link_is_blamed_when_nobody_sends, nobody_sends)
SEEDED(a_suspended_job_does_not_time_out, suspension)
SEEDED(a_lowered_timeout_still_gets_a_verdict, lowered_timeout)
SEEDED(a_lost_daemon_is_not_a_flap, lost_daemon)
SEEDED(a_daemon_that_dies_with_a_part_is_named, daemon_lost_with_a_part)
SEEDED(every_mismatch_is_found_before_the_timeout, mismatch)
SEEDED(a_completed_send_outlives_its_sender, exit_after_sending)
SEEDED(a_scribbler_harms_only_its_own_job, scribbler)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_death_is_heard_within_a_second),
		cmocka_unit_test(abort_needs_no_peer),
		cmocka_unit_test(a_timeout_names_the_absent_rank),
		cmocka_unit_test(a_timeout_names_a_rank_that_stopped_after_posting),
		cmocka_unit_test(a_timeout_names_the_stalled_link),
		cmocka_unit_test(a_silent_node_is_blamed_before_an_absent_rank),
		cmocka_unit_test(no_link_is_blamed_when_nobody_sends),
		cmocka_unit_test(a_suspended_job_does_not_time_out),
		cmocka_unit_test(a_lowered_timeout_still_gets_a_verdict),
		cmocka_unit_test(a_holder_is_awaited_whatever_the_clock),
		cmocka_unit_test(a_lost_daemon_is_not_a_flap),
		cmocka_unit_test(a_daemon_that_dies_with_a_part_is_named),
		cmocka_unit_test(every_mismatch_is_found_before_the_timeout),
		cmocka_unit_test(a_completed_send_outlives_its_sender),
		cmocka_unit_test(a_scribbler_harms_only_its_own_job),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
