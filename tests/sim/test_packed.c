/* Packed collectives and split sends on communicators whose relays stay, and their rates. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/sim/wiring.h"

#define UNIT UINT64_C(100000000)
#define QUAD_WORDS (4 * MIB)
#define MEMBERS_ALONE 2 /* units: the most that their own links allow, for every flow here */
#define COLLECTIVES 6

static uint32_t cuts_left, upgrades_left;

static void disturb_members(struct sim *sim)
{
	if (cuts_left && !sim_below(sim, 150))
		cuts_left -= memory_net_cut(sim->net, MEMORY_CUT_ANY);
	if (upgrades_left && !sim_below(sim, 150)) {
		upgrades_left--;
		sim_node_upgrade(sim, (uint32_t)sim_below(sim, sim->comms[0].sites));
	}
}

static struct sim_comm *draw_comm(uint64_t seed, uint32_t slots)
{
	struct sim_comm *comm = sim_draw_wired_comm(seed, slots, 0);

	cuts_left = upgrades_left = seed % 2 ? 6 : 0;
	comm->sim->meddle = disturb_members;
	return comm;
}

static void mixed_collectives(uint64_t seed)
{
	struct sim_comm *comm = draw_comm(seed, 2);
	struct sim_collective work[COLLECTIVES];
	struct sim *sim = comm->sim;
	uint64_t packed = 0;

	for (size_t i = 0; i < COLLECTIVES; i++) {
		bool is_packed = sim_below(sim, 3);

		work[i] = is_packed ? collective_draw_packed(comm) : collective_draw(comm);
		packed += is_packed;
	}
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		for (size_t i = 0; i < COLLECTIVES; i++)
			collective_post(&work[i], rank);
		sim_run_steps(sim, sim_below(sim, 40));
	}
	sim_run(sim);
	for (size_t i = 0; i < COLLECTIVES; i++)
		collective_check_all(&work[i]);
	sim_check(sim, sim_report(comm, 0).wiring.packed_collectives >= packed,
		  "too few were packed");
	sim_check(sim, !comm->wiring->drops, "%s", sim_report(comm, 0).wiring.last_drop.text);
	sim_free(sim);
}

static void collectives_are_exact_on_any_wiring(UNUSED void **state)
{
	sim_for_seeds(40, mixed_collectives);
}

static uint64_t bytes_detoured;

static void group_of_sends(uint64_t seed)
{
	struct sim_comm *comm = draw_comm(seed, 1 + seed % 3 / 2);
	struct sim_collective beside = collective_draw_packed(comm);
	struct sim_group group = { .comm = comm };
	struct sim *sim = comm->sim;

	for (uint64_t left = 1 + sim_below(sim, 12); left; left--) {
		uint32_t from = (uint32_t)sim_below(sim, comm->size);
		uint32_t to = (uint32_t)sim_below(sim, comm->size);

		group_add(&group, from, to, sim_below(sim, 4) ? 16000 + sim_below(sim, 40000) : 0);
	}
	collective_post_all(&beside);
	group_post(&group);
	sim_run(sim);
	group_check(&group);
	collective_check_all(&beside);
	for (uint32_t site = 0; site < comm->sites; site++)
		bytes_detoured += sim_report(comm, site).wiring.bytes_detoured;
	sim_free(sim);
}

static void any_group_of_split_sends_completes(UNUSED void **state)
{
	sim_for_seeds(40, group_of_sends);
	assert_true(bytes_detoured > 0);
}

/* Rank 0 sends its sum on, and the daemons start each step. */
static void chain_of_operations(uint64_t seed)
{
	struct sim_comm *comm = draw_comm(seed, 2);
	struct sim_collective sum = { .comm = comm,
				      .signature = { .kind = OP_ALLREDUCE, .count = 50000 },
				      .in_place = true };
	struct descriptor send = { .peer = 1,
				   .signature = { .kind = OP_SEND, .count = sum.signature.count } };
	struct sim_operation *receive;
	struct sim_buffer *sent = NULL;

	for (uint32_t rank = 0; rank < comm->size; rank++) {
		struct sim_buffer *buffer;

		comm->ranks[rank].is_passive = true;
		buffer = sim_buffer_new(&comm->ranks[rank], sum.signature.count, rank);
		sent = rank ? sent : buffer;
		sum.posted[rank] = sim_post_after(&comm->ranks[rank],
						  (struct descriptor){ .signature = sum.signature },
						  buffer, buffer, NULL, 0);
	}
	sim_post_after(&comm->ranks[0], send, sent, NULL, &sum.posted[0], 1);
	receive = sim_post_message(&comm->ranks[1], OP_RECV, 0, 0,
				   sim_buffer_new(&comm->ranks[1], sum.signature.count, 0));
	sim_run(comm->sim);
	collective_check_all(&sum);
	sim_check_succeeded(receive);
	sim_check(comm->sim,
		  !memcmp(receive->output->words, sum.posted[0]->output->words,
			  receive->output->bytes),
		  "the send began before the sum was committed");
	sim_free(comm->sim);
}

static void dependent_operations_wait_for_the_commit(UNUSED void **state)
{
	sim_for_seeds(10, chain_of_operations);
}

/* ---- The quad, on shaped wires and with the windows of real life. The clock is simulated. ---- */

static struct sim_comm *quad_new(uint32_t members, uint32_t unavailable)
{
	struct sim *sim = sim_new(1, 4, 2);
	struct sim_wiring wiring = { .wiring = sim_quad(members, UNIT),
				     .unavailable = unavailable };

	sim->tuning = tuning_default(2);
	sim->longest_step_ns = 100 * NS_PER_US;
	sim_lay_wires(sim, &wiring.wiring);
	return sim_wired_comm_new(sim, &wiring);
}

static double units_since(const struct sim *sim, uint64_t began_ns, const char *what)
{
	double units =
		(double)(QUAD_WORDS * 32 * NS_PER_S) / (double)(sim->now_ns - began_ns) / UNIT;

	print_message("%s: %.2f units\n", what, units);
	return units;
}

static double collective_units(struct sim_comm *comm, enum operation_kind kind, const char *what)
{
	struct sim_collective work = { .comm = comm,
				       .signature = { .kind = kind, .count = QUAD_WORDS },
				       .in_place = true };
	uint64_t began_ns = comm->sim->now_ns;

	collective_post_all(&work);
	sim_run(comm->sim);
	collective_check_all(&work);
	return units_since(comm->sim, began_ns, what);
}

static void a_relay_fills_the_quads_links(UNUSED void **state)
{
	struct sim_comm *comm = quad_new(3, 0);
	struct wiring_report relay;

	assert_true(collective_units(comm, OP_ALLREDUCE, "all-reduce, of 3.5") > MEMBERS_ALONE);
	sim_run_for(comm->sim, 10 * NS_PER_MS);
	relay = sim_report(comm, 3).wiring;
	assert_true(relay.is_relay);
	assert_true(relay.relayed.bytes_forwarded > QUAD_WORDS * sizeof(uint32_t));
	assert_true(relay.relayed.bytes_reduced > 0);
	assert_int_equal(sim_report(comm, 1).wiring.relays_used, BIT(3));
	assert_true(collective_units(comm, OP_BROADCAST, "broadcast, of 4") > MEMBERS_ALONE);
	assert_true(collective_units(comm, OP_REDUCE, "reduce, of 4") > MEMBERS_ALONE);
	sim_free(comm->sim);

	comm = quad_new(3, BIT(3));
	assert_true(collective_units(comm, OP_ALLREDUCE, "without the relay, of 2") <
		    MEMBERS_ALONE);
	sim_free(comm->sim);
}

static void a_send_takes_every_path(UNUSED void **state)
{
	struct sim_comm *comm = quad_new(3, 0);
	struct sim_group group = { .comm = comm };
	uint64_t began_ns = comm->sim->now_ns, forwarded;

	group_add(&group, 0, 1, QUAD_WORDS);
	group_post(&group);
	sim_run(comm->sim);
	group_check(&group);
	assert_true(units_since(comm->sim, began_ns, "send, of 4") > MEMBERS_ALONE);
	sim_run_for(comm->sim, 10 * NS_PER_MS);
	forwarded = sim_report(comm, 2).wiring.relayed.bytes_forwarded;
	assert_true(forwarded > 0);
	forwarded += sim_report(comm, 3).wiring.relayed.bytes_forwarded;
	assert_true(forwarded >= sim_report(comm, 1).wiring.bytes_detoured);
	sim_free(comm->sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(collectives_are_exact_on_any_wiring),
		cmocka_unit_test(any_group_of_split_sends_completes),
		cmocka_unit_test(dependent_operations_wait_for_the_commit),
		cmocka_unit_test(a_relay_fills_the_quads_links),
		cmocka_unit_test(a_send_takes_every_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
