/* Messages that wait: for credit, for a slot, or for their receipt. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/workload.h"

/* Far more than the sender's credit: it must push back and then go on, in order. */
static void flood(uint64_t seed)
{
	struct sim *sim = sim_new(seed, 1 + seed % 2, 2);
	struct sim_comm *comm = sim_comm_new(sim, 2, true);
	struct sim_operation *receive;
	uint64_t words = seed % 3 * 300;
	uint32_t count = 1300;

	for (uint32_t i = 0; i < count; i++)
		sim_post_message(&comm->ranks[0], OP_SEND, 1, 0,
				 sim_buffer_new(&comm->ranks[0], words, i));
	assert_true(sim->pending > 0 && sim->pending < count);
	for (uint32_t i = 0; i < count; i++) {
		receive = sim_post_message(&comm->ranks[1], OP_RECV, ANY_SOURCE, 0,
					   sim_buffer_new(&comm->ranks[1], words, 0));
		while (!receive->ended)
			sim_run_steps(sim, 1);
		sim_check_succeeded(receive);
		assert_true(!words || receive->output->words[words - 1] == sim_word(i, words - 1));
	}
	sim_run(sim);
	assert_int_equal(comm->ranks[0].member.failure.code, 0);
	sim_free(sim);
}

static void a_flood_of_eager_sends(UNUSED void **state)
{
	sim_for_seeds(6, flood);
}

static void slow_down(struct sim *sim)
{
	sim->now_ns += NS_PER_MS;
}

/* Rank 1's one message is last in line for rank 0's slots, for many times the timeout. */
static void long_queue(uint64_t seed)
{
	struct sim *sim = sim_new(seed, 1 + seed % 3, 1 + seed / 3 % 2);
	struct sim_group group = { .comm = sim_comm_new(sim, 3, true) };
	uint64_t start_ns = sim->now_ns, timeout_ns = 400 * NS_PER_MS;

	for (uint32_t rank = 0; rank < 3; rank++)
		group.comm->ranks[rank].member.timeout_ns = timeout_ns;
	for (int i = 0; i < 200; i++)
		group_add(&group, 2, 0, 0);
	group_add(&group, 1, 0, 0);
	group_post(&group);
	sim->meddle = slow_down;
	sim_run(sim);
	group_check(&group);
	assert_true(sim->now_ns - start_ns > 2 * timeout_ns);
	sim_free(sim);
}

static void queueing_for_a_slot_is_no_stall(UNUSED void **state)
{
	sim_for_seeds(12, long_queue);
}

/* Out of credit, an empty send waits for its receipt, which the receiver's leaving must follow. */
static void receive_and_leave(uint64_t seed)
{
	struct sim *sim = sim_new(seed, 2, 2);
	struct sim_rank *ranks = sim_comm_new(sim, 2, true)->ranks;
	struct sim_buffer *nothing = sim_buffer_new(&ranks[0], 0, 0);
	struct sim_operation *send, *receive;

	while (sim_post_message(&ranks[0], OP_SEND, 1, 0, nothing)->ended)
		sim_run_steps(sim, 1);
	send = CONTAINER_OF(sim->operations.prev, struct sim_operation, node);
	for (uint32_t i = 0; i <= ranks[0].member.mailbox.lingering_count; i++) {
		receive =
			sim_post_message(&ranks[1], OP_RECV, 0, 0, sim_buffer_new(&ranks[1], 0, 0));
		while (!receive->ended)
			sim_run_steps(sim, 1);
	}
	sim_rank_exit(&ranks[1], true);
	sim_run(sim);
	sim_check_succeeded(send);
	sim_free(sim);
}

static void a_receipt_precedes_its_receivers_departure(UNUSED void **state)
{
	sim_for_seeds(6, receive_and_leave);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flood_of_eager_sends),
		cmocka_unit_test(queueing_for_a_slot_is_no_stall),
		cmocka_unit_test(a_receipt_precedes_its_receivers_departure),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
