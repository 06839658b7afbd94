/*
 * Whatever becomes of a relay, and whenever, the members' results are exact and everything is given
 * back (sim_free() checks that). What does fail is named.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proxy/engine/relays/parts.h"
#include "tests/sim/ranks.h"
#include "tests/sim/wiring.h"

#define UNIT UINT64_C(100000000)
#define RELAY 3
#define WAVES 3
#define COLLECTIVES 3
#define LARGE_WORDS 200000

static uint32_t strikes_left, mends_left, upgrades_left, last_enlisted;
static uint64_t generations;

static void heal(struct sim *sim)
{
	for (uint32_t node = 0; node < sim->node_count; node++)
		if (!sim->nodes[node].dead)
			sim_silence(sim, node, false);
	for (uint32_t node = 0; node < sim->node_count; node++)
		if (sim->nodes[node].dead)
			sim_silence(sim, node, true);
}

static uint32_t draw_relay(const struct sim_comm *comm)
{
	return comm->sites +
	       (uint32_t)sim_below(comm->sim, comm->wiring->wiring.ends - comm->sites);
}

static void strike(struct sim_comm *comm, uint32_t end)
{
	struct sim *sim = comm->sim;
	uint32_t node = sim_node_of(comm, end), other = (uint32_t)sim_below(sim, sim->node_count);

	switch (sim_below(sim, 6)) {
	case 0:
		sim_relay_kill(sim, node);
		break;
	case 1:
		sim_silence(sim, node, true);
		break;
	case 2:
		sim_cut_off(sim, node, other, true);
		break;
	case 3:
		sim_cut_off(sim, other, node, true);
		break;
	case 4:
		sim_node_upgrade(sim, node);
		break;
	default:
		sim_resign(comm, end);
	}
}

static bool is_taken(const struct sim_comm *comm, uint32_t node)
{
	for (uint32_t end = 0; end < comm->wiring->wiring.ends; end++)
		if (comm->nodes[end].node == sim_node_id(node))
			return true;
	return comm->sim->nodes[node].dead;
}

static void tell_the_rest(struct sim_comm *comm)
{
	for_each_bit(member, comm->wiring->untold)
		sim_tell_found(comm, (uint32_t)member, last_enlisted);
	comm->wiring->untold = 0;
}

static void enlist_again(struct sim_comm *comm, uint32_t end)
{
	uint32_t node = comm->nodes[end].node ? sim_node_of(comm, end) : end;
	uint32_t spare = comm->sim->node_count - 1;

	if (comm->sim->nodes[node].dead && is_taken(comm, spare))
		return;
	tell_the_rest(comm);
	comm->wiring->untold = (uint32_t)sim_below(comm->sim, BIT(comm->sites));
	last_enlisted = end;
	sim_enlist(comm, end, comm->sim->nodes[node].dead ? spare : node);
}

static void meddle(struct sim *sim)
{
	struct sim_comm *comm = &sim->comms[0];
	uint32_t end = draw_relay(comm);
	bool is_enlisted = comm->wiring->enlisted & BIT(end);

	if (strikes_left && is_enlisted && !sim_below(sim, 150)) {
		strikes_left--;
		strike(comm, end);
	} else if (mends_left && !is_enlisted && !sim_below(sim, 100)) {
		mends_left--;
		enlist_again(comm, end);
	} else if (comm->wiring->untold && !sim_below(sim, 100)) {
		tell_the_rest(comm);
	} else if (upgrades_left && !sim_below(sim, 200)) {
		upgrades_left--;
		sim_node_upgrade(sim, (uint32_t)sim_below(sim, comm->sites));
	}
}

static void run_wave(struct sim_comm *comm)
{
	struct sim_collective work[COLLECTIVES];
	struct sim_group group = { .comm = comm };
	struct sim *sim = comm->sim;

	for (size_t i = 0; i < COLLECTIVES; i++) {
		work[i] = sim_below(sim, 4) ? collective_draw_packed(comm) : collective_draw(comm);
		collective_post_all(&work[i]);
	}
	for (uint64_t left = sim_below(sim, 4); left; left--) {
		uint32_t from = (uint32_t)sim_below(sim, comm->size);

		group_add(&group, from, (uint32_t)sim_below(sim, comm->size), 40000);
	}
	group_post(&group);
	sim_run(sim);
	for (size_t i = 0; i < COLLECTIVES; i++)
		collective_check_all(&work[i]);
	group_check(&group);
}

static void any_loss(uint64_t seed)
{
	struct sim_comm *comm = sim_draw_wired_comm(seed, 1 + seed % 2, 1);
	struct sim *sim = comm->sim;

	for (int wave = 0; wave < WAVES; wave++) {
		strikes_left = mends_left = 2;
		upgrades_left = seed % 3 ? 0 : 4;
		sim->meddle = meddle;
		run_wave(comm);
		sim->meddle = NULL;
		tell_the_rest(comm);
		if (sim_below(sim, 2))
			heal(sim);
		sim_run_for(sim, sim_below(sim, 2) * 3 * NS_PER_S);
	}
	generations += sim_report(comm, 0).wiring.generation;
	heal(sim);
	sim_free(sim);
}

static void no_loss_of_a_relay_loses_data(UNUSED void **state)
{
	sim_for_seeds(40, any_loss);
	assert_true(generations > 0);
}

/* ---- The quad ---- */

static struct sim_comm *comm_on(struct wiring wiring)
{
	struct sim *sim = sim_new(1, 6, 2);

	sim->tuning.network_window = 64 * KIB;
	sim->longest_step_ns = 200 * NS_PER_US;
	sim_lay_wires(sim, &wiring);
	return sim_wired_comm_new(sim,
				  &(struct sim_wiring){ .wiring = wiring, .packs_early = true });
}

static struct sim_collective sum_on(struct sim_comm *comm)
{
	return (struct sim_collective){ .comm = comm,
					.signature = { .kind = OP_ALLREDUCE, .count = LARGE_WORDS },
					.in_place = true };
}

static struct sim_collective start_sum(struct sim_comm *comm)
{
	struct sim_collective sum = sum_on(comm);

	collective_post_all(&sum);
	sim_run_for(comm->sim, 8 * NS_PER_MS);
	return sum;
}

static void finish(const struct sim_collective *sum)
{
	sim_run(sum->comm->sim);
	collective_check_all(sum);
}

static void expect_words(const struct sim *sim, const struct fault *fault, const char *words)
{
	sim_check(sim, fault->code && strstr(fault->text, words), "'%s' lacks '%s'", fault->text,
		  words);
}

static void expect_relays(struct sim_comm *comm, uint64_t relays)
{
	struct sim_collective sum = start_sum(comm);

	finish(&sum);
	for (uint32_t site = 0; site < comm->sites; site++)
		assert_int_equal(sim_report(comm, site).wiring.relays_used, relays);
}

static void a_silent_relay_is_named_dropped_and_taken_up_again(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum = start_sum(comm);
	struct sim *sim = comm->sim;
	struct site_report report;

	sim_silence(sim, RELAY, true);
	sim_run_for(sim, 600 * NS_PER_MS);
	report = sim_report(comm, 1);
	expect_words(sim, &report.stall, "relayed by node n3");
	finish(&sum);
	report = sim_report(comm, 0);
	expect_words(sim, &report.wiring.last_drop, "node n3 was dropped: it does not answer");
	sim_run_for(sim, 5 * NS_PER_S);
	expect_relays(comm, 0);
	assert_int_equal(sim_report(comm, 2).wiring.generation, 1);
	sim_silence(sim, RELAY, false);
	sim_run_for(sim, NS_PER_S);
	expect_relays(comm, BIT(RELAY));
	sim_free(sim);
}

static void only_the_relay_that_is_cut_off_is_dropped(UNUSED void **state)
{
	struct wiring wiring = sim_quad(3, UNIT);
	struct sim_collective sum;
	struct sim_comm *comm;

	wiring.ends++;
	for (uint32_t member = 0; member < wiring.members; member++)
		wiring.links[wiring.link_count++] = (struct wiring_link){ { member, 4 }, UNIT };
	comm = comm_on(wiring);
	expect_relays(comm, BIT(RELAY) | BIT(4));
	sum = start_sum(comm);
	sim_cut_off(comm->sim, 4, 2, true);
	finish(&sum);
	expect_relays(comm, BIT(RELAY));
	sim_free(comm->sim);
}

static void an_upgraded_relay_costs_no_wait(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum = start_sum(comm);
	uint64_t began_ns = comm->sim->now_ns;
	struct site_report report;

	sim_node_upgrade(comm->sim, RELAY);
	finish(&sum);
	assert_true(comm->sim->now_ns - began_ns < NS_PER_S / 2);
	report = sim_report(comm, 2);
	expect_words(comm->sim, &report.wiring.last_drop, "upgraded");
	sim_enlist(comm, RELAY, RELAY);
	sim_run_for(comm->sim, 50 * NS_PER_MS);
	expect_relays(comm, BIT(RELAY));
	sim_free(comm->sim);
}

/* The control plane's word is slower than the engines' roll call. Member 2 has no link to it. */
static void late_word_of_a_return_costs_no_relay(UNUSED void **state)
{
	for (uint32_t late = 1; late < 3; late++) {
		struct wiring wiring = sim_quad(3, UNIT);
		struct sim_comm *comm;

		wiring.link_count--;
		comm = comm_on(wiring);
		expect_relays(comm, BIT(RELAY));
		sim_resign(comm, RELAY);
		expect_relays(comm, 0);
		comm->wiring->untold = BIT(late);
		sim_enlist(comm, RELAY, RELAY);
		sim_run_for(comm->sim, 50 * NS_PER_MS);
		sim_tell_found(comm, late, RELAY);
		expect_relays(comm, BIT(RELAY));
		assert_int_equal(sim_report(comm, 0).wiring.generation, 2);
		sim_free(comm->sim);
	}
}

static void a_relay_that_is_enlisted_again_starts_with_short_pauses(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum;

	for (int i = 0; i < 4; i++) {
		sim_resign(comm, RELAY);
		sim_run_for(comm->sim, 50 * NS_PER_MS);
		sim_enlist(comm, RELAY, RELAY);
		sim_run_for(comm->sim, 50 * NS_PER_MS);
	}
	sum = start_sum(comm);
	sim_silence(comm->sim, RELAY, true);
	finish(&sum);
	sim_silence(comm->sim, RELAY, false);
	sim_run_for(comm->sim, 3 * NS_PER_S);
	expect_relays(comm, BIT(RELAY));
	sim_free(comm->sim);
}

static void a_silent_relay_is_dropped_within_a_short_timeout(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum;

	comm->ranks[1].member.timeout_ns = 900 * NS_PER_MS;
	sum = start_sum(comm);
	sim_silence(comm->sim, RELAY, true);
	finish(&sum);
	heal(comm->sim);
	sim_free(comm->sim);
}

static void a_rate_cap_costs_no_relay(UNUSED void **state)
{
	static struct meter meter = { .bits_per_s = 2000000 };
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum;

	sim_set_terms(
		comm, 1,
		&(struct share_terms){
			.tenant_weight = 1, .job_weight = 1, .job = "capped", .meter = &meter });
	sum = start_sum(comm);
	finish(&sum);
	assert_int_equal(sim_report(comm, 0).wiring.generation, 0);
	sim_free(comm->sim);
}

static void a_send_goes_round_a_busy_relay(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_group own = { .comm = sim_pair_new(comm->sim, RELAY, 1, 0) };
	struct sim_group send = { .comm = comm };
	struct sim *sim = comm->sim;
	uint64_t forwarded;

	group_add(&own, 0, 1, 2 * MIB);
	group_post(&own);
	group_add(&send, 0, 1, 2 * MIB);
	group_post(&send);
	while (!send.messages[0].receive->ended)
		sim_run_for(sim, 10 * NS_PER_MS);
	assert_false(own.messages[0].receive->ended);
	/* An idle one would have carried half. */
	forwarded = sim_report(comm, RELAY).wiring.relayed.bytes_forwarded;
	assert_true(forwarded < send.messages[0].send->input->bytes / 8);
	sim_run(sim);
	group_check(&own);
	group_check(&send);
	sim_free(sim);
}

static void a_late_rank_costs_no_relay(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim_collective sum = sum_on(comm);

	collective_post(&sum, 0);
	collective_post(&sum, 2);
	sim_run_for(comm->sim, 3 * NS_PER_S);
	collective_post(&sum, 1);
	finish(&sum);
	assert_int_equal(sim_report(comm, 0).wiring.generation, 0);
	sim_free(comm->sim);
}

static void a_relay_whose_own_jobs_are_busy_steps_aside(UNUSED void **state)
{
	struct sim_comm *comm = comm_on(sim_quad(3, UNIT));
	struct sim *sim = comm->sim;
	struct sim_group own[3] = { 0 };
	struct sim_collective sum;
	struct site_report report;

	for (uint32_t member = 0; member < ARRAY_SIZE(own); member++) {
		own[member].comm = sim_pair_new(sim, RELAY, member, 0);
		group_add(&own[member], 0, 1, member == 1 ? 3 * MIB : 10000);
		group_post(&own[member]);
	}
	sum = start_sum(comm);
	sim_run_for(sim, 850 * NS_PER_MS);
	collective_check_all(&sum);
	assert_false(own[1].messages[0].send->ended);
	report = sim_report(comm, 0);
	expect_words(sim, &report.wiring.last_drop, "its own jobs");
	sim_run(sim);
	group_check(&own[1]);
	sim_run_for(sim, 2 * NS_PER_S);
	expect_relays(comm, BIT(RELAY));
	sim_free(sim);
}

static void members_that_only_the_relay_joined_fail_by_its_name(UNUSED void **state)
{
	struct sim_comm *comm =
		comm_on((struct wiring){ .members = 2,
					 .ends = 3,
					 .link_count = 2,
					 .ranks = { 1, 1 },
					 .links = { { { 0, 2 }, UNIT }, { { 1, 2 }, UNIT } } });
	struct sim_collective sum = start_sum(comm);

	sim_cut_off(comm->sim, 0, 1, true);
	sim_relay_kill(comm->sim, 2);
	sim_run(comm->sim);
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		assert_int_equal(sum.posted[rank]->operation.result, FAULT_LINK);
		expect_words(comm->sim, &comm->ranks[rank].member.failure, "the relay on node n2");
	}
	sim_free(comm->sim);
}

/* ---- Communicators that fail ---- */

static void expect_all_fail(struct sim_comm *comm, int code)
{
	for (uint32_t rank = 0; rank < comm->size; rank++)
		if (!comm->ranks[rank].stopped)
			sim_post(&comm->ranks[rank], (struct descriptor){ 0 }, NULL, NULL);
	sim_run(comm->sim);
	for (uint32_t rank = 0; rank < comm->size; rank++)
		sim_check(comm->sim,
			  comm->ranks[rank].stopped ||
				  comm->ranks[rank].member.failure.code == code,
			  "rank %u: %s", rank, comm->ranks[rank].member.failure.text);
	sim_run_for(comm->sim, NS_PER_S);
	sim_check(comm->sim, !comm->wiring->enlisted, "a relay outlived its communicator");
}

static void death(uint64_t seed)
{
	struct sim_comm *comm = sim_draw_wired_comm(seed, 2, 1);
	struct sim_collective work = collective_draw_packed(comm);
	struct sim_group group = { .comm = comm };
	struct sim *sim = comm->sim;
	struct sim_rank *victim = &comm->ranks[sim_below(sim, comm->size)];

	collective_post_all(&work);
	group_add(&group, 0, 1, 60000);
	group_post(&group);
	sim_run_steps(sim, sim_below(sim, 300));
	if (seed % 2)
		sim_rank_exit(victim, false);
	else
		sim_node_kill(sim, victim->node);
	expect_all_fail(comm, seed % 2 ? FAULT_RANK_DEAD : FAULT_DAEMON_LOST);
	sim_free(sim);
}

static void relays_end_with_a_communicator_that_loses_a_member(UNUSED void **state)
{
	sim_for_seeds(20, death);
}

static void mismatch(uint64_t seed)
{
	struct sim_comm *comm = sim_draw_wired_comm(seed, 2, seed % 2);
	struct sim_collective work = collective_draw_packed(comm), odd = work;
	struct sim *sim = comm->sim;
	uint64_t odd_site = sim_below(sim, comm->sites);

	if (seed % 3 == 0)
		odd.signature.count = 1 + sim_below(sim, 3000);
	else if (seed % 3 == 1 || work.signature.kind == OP_ALLREDUCE)
		odd.signature.count += 1 + sim_below(sim, 3000);
	else
		odd.signature.root = (odd.signature.root + 1) % comm->size;
	for (uint32_t rank = 0; rank < comm->size; rank++)
		collective_post(comm->site_of[rank] == odd_site ? &odd : &work, rank);
	expect_all_fail(comm, FAULT_MISMATCH);
	sim_free(sim);
}

static void mismatches_are_found_through_relays(UNUSED void **state)
{
	sim_for_seeds(24, mismatch);
}

/* ---- Nonsense ---- */

/* Mostly small numbers, which get further than others. */
static void feed_nonsense(struct sim_comm *comm, uint32_t from, uint32_t to)
{
	static const size_t sizes[] = { sizeof(struct slice_frame),  sizeof(struct headway_frame),
					sizeof(struct ruling_frame), sizeof(struct piece_frame),
					sizeof(struct word_frame),   sizeof(struct frame) };
	struct sim *sim = comm->sim;
	struct sim_node *node = &sim->nodes[sim_node_of(comm, to)];
	struct hosted *hosted = map_get(&node->engine->sites_by_key, comm->id | to);
	size_t bytes = sizes[sim_below(sim, ARRAY_SIZE(sizes))];
	uint32_t *words;

	if (!hosted || hosted->failure.code || hosted->closing)
		return;
	words = malloc(bytes);
	assert_non_null(words);
	for (size_t i = 0; i < bytes / sizeof(*words); i++)
		words[i] = (uint32_t)sim_below(sim, sim_below(sim, 8) ? 2 : UINT32_MAX);
	*(struct frame *)words =
		(struct frame){ .from = (uint16_t)from,
				.kind = (uint16_t)sim_below(sim, FRAME_PIECES_FORGOTTEN + 2) };
	wired_take_frame(hosted, &hosted->peers[from], (struct frame *)words, bytes);
	hosted_heat(hosted);
	node->due_ns = 0;
	free(words);
}

static void babble(struct sim *sim)
{
	struct sim_comm *comm = &sim->comms[0];
	uint32_t from = draw_relay(comm), to = (uint32_t)sim_below(sim, comm->wiring->wiring.ends);

	if (strikes_left && from != to && comm->nodes[to].node && !sim_below(sim, 20)) {
		strikes_left--;
		feed_nonsense(comm, from, to);
	}
}

static void nonsense(uint64_t seed)
{
	struct sim_comm *comm = sim_draw_wired_comm(seed, 2, 1);

	strikes_left = 30;
	comm->sim->meddle = babble;
	run_wave(comm);
	sim_free(comm->sim);
}

static void a_relay_that_talks_nonsense_fails_nobody(UNUSED void **state)
{
	sim_for_seeds(15, nonsense);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_loss_of_a_relay_loses_data),
		cmocka_unit_test(a_silent_relay_is_named_dropped_and_taken_up_again),
		cmocka_unit_test(only_the_relay_that_is_cut_off_is_dropped),
		cmocka_unit_test(an_upgraded_relay_costs_no_wait),
		cmocka_unit_test(late_word_of_a_return_costs_no_relay),
		cmocka_unit_test(a_relay_that_is_enlisted_again_starts_with_short_pauses),
		cmocka_unit_test(a_silent_relay_is_dropped_within_a_short_timeout),
		cmocka_unit_test(a_rate_cap_costs_no_relay),
		cmocka_unit_test(a_send_goes_round_a_busy_relay),
		cmocka_unit_test(a_late_rank_costs_no_relay),
		cmocka_unit_test(a_relay_whose_own_jobs_are_busy_steps_aside),
		cmocka_unit_test(members_that_only_the_relay_joined_fail_by_its_name),
		cmocka_unit_test(relays_end_with_a_communicator_that_loses_a_member),
		cmocka_unit_test(mismatches_are_found_through_relays),
		cmocka_unit_test(a_relay_that_talks_nonsense_fails_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
