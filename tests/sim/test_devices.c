/* Operations on device memory, with GPUs that are late, stuck or broken, and daemons that change.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/ranks.h"
#include "tests/sim/workload.h"

#define COLLECTIVES 10
#define LARGE_WORDS 100000
#define EAGER_WORDS (MESSAGE_EAGER_BYTES / sizeof(uint32_t))

static uint32_t cuts_left, upgrades_left;
static uint64_t flushes, upgrades_amid_work;

static void meddle(struct sim *sim)
{
	uint32_t node = (uint32_t)sim_below(sim, sim->node_count);

	if (cuts_left && !sim_below(sim, 60))
		cuts_left -= memory_net_cut(sim->net, MEMORY_CUT_ANY);
	if (upgrades_left && !sim_below(sim, 60)) {
		upgrades_amid_work += sim_device_deadline(&sim->nodes[node].device) != NEVER;
		upgrades_left--;
		sim_node_upgrade(sim, node);
	}
}

static struct sim *cluster(uint64_t seed, uint32_t nodes, bool has_rdma, uint32_t disturbances)
{
	struct sim *sim = sim_new(seed, nodes, 2);

	if (has_rdma)
		sim_require_pins(sim);
	cuts_left = upgrades_left = disturbances;
	sim->meddle = meddle;
	return sim;
}

/* `sites` has a bit for each whose ranks use GPUs. */
static struct sim_comm *put_on_gpus(struct sim_comm *comm, uint64_t sites)
{
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		comm->ranks[rank].on_device = sites & BIT(comm->site_of[rank]);
		comm->ranks[rank].gpu = (uint8_t)(comm->ranks[rank].member.site.self % SIM_GPUS);
	}
	return comm;
}

static struct sim_comm *gpu_comm_new(struct sim *sim, uint32_t size)
{
	return put_on_gpus(sim_comm_new(sim, size, true), UINT64_MAX);
}

static struct sim_collective start_sum(struct sim_comm *comm)
{
	struct sim_collective sum = { .comm = comm,
				      .signature = { .kind = OP_ALLREDUCE, .count = LARGE_WORDS } };

	collective_post_all(&sum);
	return sum;
}

static void sum_up(struct sim_comm *comm)
{
	struct sim_collective sum = start_sum(comm);

	sim_run(comm->sim);
	collective_check_all(&sum);
}

static void expect_failure(const struct sim_operation *posted, int code, const char *words)
{
	const struct fault *failure = &posted->rank->member.failure;

	sim_check(posted->rank->comm->sim,
		  posted->operation.result == code && strstr(failure->text, words),
		  "rank %u ended with %d (%s), not %d (%s)", posted->rank->member.rank,
		  posted->operation.result, failure->text, code, words);
}

static void expect_all_failed(const struct sim_collective *collective, int code, const char *words)
{
	sim_run(collective->comm->sim);
	for (uint32_t rank = 0; rank < collective->comm->size; rank++)
		if (!collective->comm->ranks[rank].stopped)
			expect_failure(collective->posted[rank], code, words);
}

static void run_until_gpu_works(struct sim *sim, uint32_t node)
{
	for (int steps = 0; sim_device_deadline(&sim->nodes[node].device) == NEVER; steps++) {
		sim_check(sim, steps < 10000, "node %u's GPUs are never used", node);
		sim_run_steps(sim, 1);
	}
}

static struct site_report report_of(struct sim *sim, uint32_t node)
{
	struct engine_report report = { 0 };
	struct site_report first;

	sim_apply(sim, node, &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
	first = report.sites[0];
	free(report.sites);
	free(report.links);
	return first;
}

static void mixed_work(uint64_t seed)
{
	struct sim *sim = cluster(seed, 1 + seed % 4, seed / 4 % 3, seed % 5 < 3 ? 10 : 0);
	struct sim_collective collectives[COLLECTIVES];
	struct sim_comm *comm = sim_comm_new(sim, 1 + (uint32_t)sim_below(sim, 9), false);
	static struct sim_group group;

	for (uint32_t node = 0; node < sim->node_count; node++) {
		sim->nodes[node].device.refuses_dmabufs = !sim_below(sim, 6);
		sim->nodes[node].device.refuses_scratch = !sim_below(sim, 6);
	}
	put_on_gpus(comm, sim_below(sim, 2) ? UINT64_MAX : sim_below(sim, UINT64_MAX) | 1);
	for (int i = 0; i < COLLECTIVES; i++) {
		collectives[i] = collective_draw(comm);
		collective_post_all(&collectives[i]);
	}
	/* The two ends of a message may differ even within a site. */
	group = (struct sim_group){ .comm = comm };
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		comm->ranks[rank].on_device = sim_below(sim, 3);
		group_add(&group, rank, (uint32_t)sim_below(sim, comm->size),
			  sim_below(sim, 8) ? 0 : 10 * EAGER_WORDS + 3);
	}
	group_post(&group);
	sim_run(sim);
	for (int i = 0; i < COLLECTIVES; i++)
		collective_check_all(&collectives[i]);
	group_check(&group);
	for (uint32_t node = 0; node < sim->node_count; node++)
		flushes += sim->nodes[node].device.flushes;
	sim_free(sim);
}

static void results_are_exact_through_cuts_and_upgrades(UNUSED void **state)
{
	sim_for_seeds(60, mixed_work);
	assert_true(getenv("RAIL_TEST_SEED") || (flushes && upgrades_amid_work));
}

static void one_site_spreads_its_reductions_over_its_gpus(UNUSED void **state)
{
	struct sim *sim = cluster(1, 1, false, 0);
	const struct sim_device *device = &sim->nodes[0].device;

	sum_up(gpu_comm_new(sim, SIM_GPUS));
	for (uint32_t gpu = 0; gpu < SIM_GPUS; gpu++)
		assert_int_equal(device->folds[gpu], 1);
	assert_int_equal(device->copies, 0);
	assert_true(list_empty(&device->pinned));
	sim_free(sim);
}

static void each_site_chooses_its_route_and_says_why(UNUSED void **state)
{
	struct sim *sim = cluster(1, 3, true, 0);

	sim->nodes[1].device.refuses_dmabufs = true;
	sim->nodes[2].device.refuses_scratch = true;
	sum_up(gpu_comm_new(sim, 6));
	assert_int_equal(report_of(sim, 0).device_route, ROUTE_DIRECT);
	assert_true(sim->nodes[0].device.flushes && !sim->nodes[1].device.flushes);
	assert_int_equal(report_of(sim, 1).device_route, ROUTE_STAGED);
	assert_string_equal(report_of(sim, 1).why_staged, "the NIC takes no dma-buf");
	assert_string_equal(report_of(sim, 2).why_staged, "the GPU is full");
	sim_free(sim);
}

static void send_from_gpu(struct sim_comm *comm, uint8_t gpu)
{
	static struct sim_group group;

	group = (struct sim_group){ .comm = comm };
	comm->ranks[0].gpu = gpu;
	group_add(&group, 0, 1, 64 * (comm->sim->tuning.network_window / sizeof(uint32_t)));
	group_post(&group);
	sim_run(comm->sim);
	group_check(&group);
}

static void a_gpu_keeps_to_its_rail_while_that_works(UNUSED void **state)
{
	struct sim *sim = cluster(1, 2, true, 0);
	struct sim_comm *comm;
	uint64_t before[2];

	sim->rails = 0x3;
	sim->near_rails[0] = 0x1;
	sim->near_rails[1] = 0x2;
	comm = gpu_comm_new(sim, 2);
	send_from_gpu(comm, 2); /* which is near neither, and brings both up */
	for (uint8_t gpu = 0; gpu < 2; gpu++) {
		before[0] = sim_bytes_received(sim, 0);
		before[1] = sim_bytes_received(sim, 1);
		send_from_gpu(comm, gpu);
		/* The link's own messages may take either, and come to less than one chunk. */
		assert_true(sim_bytes_received(sim, gpu) >
			    before[gpu] + sim->tuning.network_window);
		assert_true(sim_bytes_received(sim, !gpu) <
			    before[!gpu] + sim->tuning.network_window);
	}
	memory_net_black_hole(sim->net, 1, 3);
	send_from_gpu(comm, 1);
	sim_free(sim);
}

/* sim_free() checks that nothing is written after an error, and that all is given back. */
static void death_or_abort(uint64_t seed)
{
	struct sim *sim = cluster(seed, 1 + seed % 3, seed % 2, seed % 5 < 2 ? 6 : 0);
	struct sim_comm *comm = gpu_comm_new(sim, sim->node_count + 2);
	struct sim_collective bystander = start_sum(gpu_comm_new(sim, sim->node_count + 1));
	struct sim_rank *culprit = &comm->ranks[sim_below(sim, comm->size)];
	struct sim_collective last;

	start_sum(comm);
	sim_run_steps(sim, sim_below(sim, 150));
	if (seed % 4 < 2)
		sim_rank_exit(culprit, false);
	else
		site_fail_as(&culprit->member.site, FAULT_ABORTED, "a rank aborted");
	last = (struct sim_collective){ .comm = comm };
	for (uint32_t rank = 0; rank < comm->size; rank++)
		if (!comm->ranks[rank].stopped)
			collective_post(&last, rank);
	expect_all_failed(&last, culprit->gone ? FAULT_RANK_DEAD : FAULT_ABORTED,
			  culprit->gone ? "died" : "aborted");
	collective_check_all(&bystander);
	sim_free(sim);
}

static void a_death_or_an_abort_waits_for_the_gpu_and_spares_others(UNUSED void **state)
{
	sim_for_seeds(24, death_or_abort);
}

static void withdrawal(uint64_t seed)
{
	struct sim *sim = cluster(seed, 1 + seed % 2, seed % 4 > 1, 0);
	struct sim_collective sum = start_sum(gpu_comm_new(sim, 4));

	run_until_gpu_works(sim, 0);
	sim_buffer_command(sum.posted[0]->input, ENGINE_WITHDRAW);
	sim_buffer_command(sum.posted[0]->output, ENGINE_WITHDRAW);
	sim_run(sim);
	collective_check_all(&sum);
	sim_run_for(sim, 10 * NS_PER_MS);
	assert_false(sum.posted[0]->input->is_region || sum.posted[0]->output->is_region);
	sim_free(sim);
}

static void memory_that_is_freed_in_flight_stays_until_the_end(UNUSED void **state)
{
	sim_for_seeds(4, withdrawal);
}

static void ruin(uint64_t seed)
{
	struct sim *sim = cluster(seed, 1 + seed % 3, seed % 2, 0);
	struct sim_collective doomed = start_sum(gpu_comm_new(sim, sim->node_count + 1));
	struct sim_collective on_host = start_sum(sim_comm_new(sim, sim->node_count + 1, true));
	struct sim_comm *idle = gpu_comm_new(sim, sim->node_count + 1);

	run_until_gpu_works(sim, 0);
	sim->nodes[0].device.is_ruined = true;
	expect_all_failed(&doomed, FAULT_DEVICE, "the daemon of node n0 failed on its GPU");
	collective_check_all(&on_host);
	doomed = start_sum(gpu_comm_new(sim, sim->node_count + 1));
	expect_all_failed(&doomed, FAULT_DEVICE, "an illegal address");
	sim_node_upgrade(sim, 0);
	sum_up(idle);
	sim_free(sim);
}

static void a_fault_fails_device_work_alone_until_an_upgrade(UNUSED void **state)
{
	sim_for_seeds(6, ruin);
}

static void refusal(uint64_t seed)
{
	struct sim *sim = cluster(seed, 2, seed % 2, 0);
	struct sim_comm *comm = gpu_comm_new(sim, 4);
	struct sim_collective sum = start_sum(comm);

	sim->nodes[0].device.calls_to_refusal = 1 + (uint32_t)(seed / 2 % 16);
	expect_all_failed(&sum, FAULT_DEVICE, "a call was refused");
	sum_up(gpu_comm_new(sim, 4));
	sim_free(sim);
}

static void any_call_may_fail_and_costs_one_communicator(UNUSED void **state)
{
	sim_for_seeds(30, refusal);
}

static void a_stuck_gpu_is_named_and_does_not_stop_an_upgrade(UNUSED void **state)
{
	struct sim *sim = cluster(1, 2, false, 0);
	struct sim_comm *idle = gpu_comm_new(sim, 4);
	struct sim_collective sum = start_sum(gpu_comm_new(sim, 4));

	sim->nodes[1].device.stuck_gpus = BIT(1);
	expect_all_failed(&sum, FAULT_TIMEOUT, "for GPU 1 of node n1, which does not finish");
	sum = start_sum(gpu_comm_new(sim, 4));
	sim_run_for(sim, 10 * NS_PER_MS);
	sim_node_upgrade(sim, 1);
	sim->nodes[1].device.stuck_gpus = 0;
	expect_all_failed(&sum, FAULT_DEVICE, "had not ended when the daemon was replaced");
	sum_up(idle);
	sim_free(sim);
}

static void gpus_that_cannot_reach_each_other_are_named(UNUSED void **state)
{
	struct sim *sim = cluster(1, 1, false, 0);
	struct sim_comm *on_one = gpu_comm_new(sim, 2);
	struct sim_collective sum;

	sim->nodes[0].device.has_no_peer_access = true;
	sum = start_sum(gpu_comm_new(sim, 2));
	expect_all_failed(&sum, -EOPNOTSUPP, "has no peer access to GPU");
	on_one->ranks[1].gpu = 0;
	sum_up(on_one);
	sim_free(sim);
}

static void kinds_that_differ_within_a_site_are_a_mismatch(UNUSED void **state)
{
	struct sim *sim = cluster(1, 1, false, 0);
	struct sim_comm *comm = gpu_comm_new(sim, 3);
	struct sim_collective sum;

	comm->ranks[2].on_device = false;
	sum = start_sum(comm);
	expect_all_failed(&sum, FAULT_MISMATCH, "rank 0 gave device memory but rank 2 host memory");
	sim_free(sim);
}

static void a_descriptor_that_is_wrong_fails_only_its_site(UNUSED void **state)
{
	static const struct {
		bool is_device;
		uint8_t claimed_kind;
		uint64_t offset;
	} cases[] = { { true, MEMORY_HOST, 0 },
		      { false, MEMORY_DEVICE, 0 },
		      { true, MEMORY_DEVICE, 4 },
		      { true, MEMORY_DEVICE, UINT64_MAX - 3 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sim *sim = cluster(i, 1, false, 0);
		struct sim_comm *comm = put_on_gpus(sim_pair_new(sim, 0, 0, 0), cases[i].is_device);
		struct sim_collective sum = start_sum(comm);

		for (uint32_t rank = 0; rank < comm->size; rank++) {
			struct descriptor *posted =
				&site_ring_entry(&comm->ranks[rank].member.site, rank, 1)
					 ->descriptor;

			posted->input.memory_kind = posted->output.memory_kind =
				cases[i].claimed_kind;
			posted->output.offset = cases[i].offset;
		}
		expect_all_failed(&sum, -EFAULT, "cannot reach a buffer that rank 0 posted");
		sum_up(gpu_comm_new(sim, 2));
		sim_free(sim);
	}
}

static void scribble(struct sim *sim, void *memory, size_t bytes)
{
	uint32_t *words = memory;

	words[sim_below(sim, bytes / sizeof(*words))] =
		(uint32_t)sim_below(sim, sim_below(sim, 4) ? 6 : UINT32_MAX);
}

/* Only words that say something, so that most writes matter. */
static void scribble_on_run(struct sim *sim, struct site *site)
{
	struct member_area *area = &site->members[sim_below(sim, site->member_count)];
	struct ring_entry *entry = &area->ring[1];
	struct slot *slot = &area->slots[0];
	struct run_board *board = sim_below(sim, 2) ? &entry->board : &slot->board;
	const struct {
		void *at;
		size_t bytes;
	} places[] = {
		{ &board->gather.cursor, sizeof(uint32_t) },
		{ &board->spread.cursor, sizeof(uint32_t) },
		{ board->gather.done, 4 * sizeof(uint32_t) },
		{ board->spread.done, 4 * sizeof(uint32_t) },
		{ &board->network_rounds, sizeof(uint32_t) },
		{ &entry->descriptor, sizeof(entry->descriptor) },
		{ &slot->ticket, sizeof(uint32_t) },
		{ &slot->pair, sizeof(slot->pair) },
		{ &area->collectives_done, sizeof(uint32_t) },
	};
	size_t chosen = sim_below(sim, ARRAY_SIZE(places));

	scribble(sim, places[chosen].at, places[chosen].bytes);
}

/* The simulated GPUs check every address. The ranks are stopped, since they trust each other. */
static void stray_writes(uint64_t seed)
{
	struct sim *sim = cluster(seed, 1 + seed % 2, seed % 4 > 1, 0);
	struct sim_comm *comm = gpu_comm_new(sim, 4);
	struct sim_collective bystander = start_sum(gpu_comm_new(sim, 3));
	static struct sim_group group;

	group = (struct sim_group){ .comm = comm };
	group_add(&group, 0, 2, LARGE_WORDS);
	group_add(&group, 2, 1, LARGE_WORDS);
	group_post(&group);
	start_sum(comm);
	sim_run_steps(sim, sim_below(sim, 60));
	for (uint32_t rank = 0; rank < comm->size; rank++)
		sim_rank_stop(&comm->ranks[rank]);
	sim->nodes[0].device.allows_stale_reads = sim->nodes[1].device.allows_stale_reads = true;
	for (int i = 0; i < 60; i++) {
		scribble_on_run(sim, &comm->ranks[0].member.site);
		site_ring_daemon(&comm->ranks[0].member.site);
		sim_run_steps(sim, sim_below(sim, 4));
	}
	sim_run(sim);
	collective_check_all(&bystander);
	sim_free(sim);
}

static void stray_writes_in_the_segment_lead_no_gpu_astray(UNUSED void **state)
{
	sim_for_seeds(30, stray_writes);
}

static struct sim_comm *pair_on_one_gpu(struct sim *sim, const char *job)
{
	struct sim_comm *comm = put_on_gpus(sim_pair_new(sim, 0, 0, 0), 1);

	comm->ranks[1].gpu = 0;
	sim_set_terms(comm, 0,
		      &(struct share_terms){ .tenant_weight = 100, .job_weight = 100, .job = job });
	return comm;
}

/* In the order of arrival, the modest job would end last. */
static void a_job_with_many_communicators_cannot_fill_the_queue(UNUSED void **state)
{
	struct sim *sim = cluster(1, 1, false, 0);
	struct sim_collective modest;
	uint32_t greedy_pending;

	sim->nodes[0].device.ns_per_kib = 10 * NS_PER_US;
	for (int i = 0; i < SIM_MAX_COMMS - 1; i++) {
		struct sim_collective flood = {
			.comm = pair_on_one_gpu(sim, "greedy"),
			.signature = { .kind = OP_ALLREDUCE, .count = 4 * (uint64_t)LARGE_WORDS },
		};

		collective_post_all(&flood);
	}
	sim_run_for(sim, NS_PER_MS);
	greedy_pending = sim->pending;
	modest = start_sum(pair_on_one_gpu(sim, "modest"));
	while (!modest.posted[0]->ended || !modest.posted[1]->ended)
		sim_run_steps(sim, 1);
	collective_check_all(&modest);
	assert_true(sim->pending > greedy_pending / 2);
	sim_run(sim);
	sim_free(sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_are_exact_through_cuts_and_upgrades),
		cmocka_unit_test(one_site_spreads_its_reductions_over_its_gpus),
		cmocka_unit_test(each_site_chooses_its_route_and_says_why),
		cmocka_unit_test(a_gpu_keeps_to_its_rail_while_that_works),
		cmocka_unit_test(a_death_or_an_abort_waits_for_the_gpu_and_spares_others),
		cmocka_unit_test(memory_that_is_freed_in_flight_stays_until_the_end),
		cmocka_unit_test(a_fault_fails_device_work_alone_until_an_upgrade),
		cmocka_unit_test(any_call_may_fail_and_costs_one_communicator),
		cmocka_unit_test(a_stuck_gpu_is_named_and_does_not_stop_an_upgrade),
		cmocka_unit_test(gpus_that_cannot_reach_each_other_are_named),
		cmocka_unit_test(kinds_that_differ_within_a_site_are_a_mismatch),
		cmocka_unit_test(a_descriptor_that_is_wrong_fails_only_its_site),
		cmocka_unit_test(stray_writes_in_the_segment_lead_no_gpu_astray),
		cmocka_unit_test(a_job_with_many_communicators_cannot_fill_the_queue),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
