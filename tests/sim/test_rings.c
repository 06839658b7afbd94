/* How the daemon takes a domain's rings: what it leaves alone, when it looks, and when it stops. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/domains.h"

#define WINDOW_BYTES (128 * KIB)

static const rail_shape shape = { .contexts = 2, .signals = 1, .ring_entries = 8 };
static struct sim *sim;
static struct sim_comm *comm;
static struct sim_domain sender, receiver;

static int begin(void **state)
{
	sim = sim_new(1, 2, 1);
	comm = sim_pair_new(sim, 0, *(uint32_t *)*state, 0);
	sim_domain_open(&sender, &comm->ranks[0], 1, shape, WINDOW_BYTES);
	sim_domain_open(&receiver, &comm->ranks[1], 1, shape, WINDOW_BYTES);
	memset(sender.memory, 'x', WINDOW_BYTES);
	return 0;
}

static int end(UNUSED void **state)
{
	sim_free(sim);
	return 0;
}

static void put(uint32_t context, uint64_t bytes)
{
	assert_int_equal(rail_dev_put(&sender.dev, context, rail_in_world(1), sim_at(0), sim_at(0),
				      bytes, rail_weak(0, 1)),
			 0);
}

static void a_half_written_entry_holds_back_only_its_ring(UNUSED void **state)
{
	uint64_t ticket = rail_fetch_add(&rail_cursor_of(&sender.dev, 0)->reserved, 1);
	struct rail_entry *entry = rail_entry_of(&sender.dev, 0, ticket);

	entry->kind = RAIL_ENTRY_PUT;
	entry->bytes = UINT64_MAX;
	assert_int_equal(rail_dev_signal(&sender.dev, 0, rail_in_world(1), rail_strong(0, 1)), 0);
	put(1, 8);
	sim_run_for(sim, 100 * NS_PER_MS);
	assert_int_equal(sim_signal(&receiver, 1, 0), 1);
	assert_int_equal(sim_signal(&receiver, 0, 0), 0);
	assert_int_equal(rail_dev_try_flush(&sender.dev, 0, NULL), 0);
	SIM_RUN_UNTIL(sim, sim->nodes[0].due_ns > sim->now_ns + NS_PER_MS / 2);

	*entry = rail_entry_for(RAIL_ENTRY_PUT, rail_in_world(1), sim_at(0), sim_at(0),
				WINDOW_BYTES, rail_quiet());
	entry->turn = ticket + 1;
	sim_domain_ring(&sender);
	SIM_RUN_UNTIL(sim, sim_signal(&receiver, 0, 0));
	assert_memory_equal(receiver.memory, sender.memory, WINDOW_BYTES);
	SIM_RUN_UNTIL(sim, rail_dev_try_flush(&sender.dev, 0, NULL) == 1);
}

/* The daemon reads an entry again for each piece, and a client may have changed it by then. */
static void a_rewritten_entry_keeps_to_its_checks(UNUSED void **state)
{
	struct rail_entry *entry = rail_entry_of(&sender.dev, 0, 1);
	uint64_t *last = (uint64_t *)(receiver.memory + WINDOW_BYTES) - 1;

	/* The first leaves three bytes of a turn for the second. */
	put(0, 32 * KIB - 3);
	put(0, WINDOW_BYTES);
	SIM_RUN_UNTIL(sim, sim_signal(&receiver, 0, 0));
	entry->kind = RAIL_ENTRY_VALUE;
	entry->bytes = 8;
	entry->local_offset = UINT64_MAX;
	entry->remote_offset = WINDOW_BYTES - 8;
	SIM_RUN_UNTIL(sim, sim_signal(&receiver, 0, 0) == 2);
	assert_int_equal(*last, UINT64_MAX);
}

static void a_bad_range_ends_a_run_of_like_puts(UNUSED void **state)
{
	for (int i = 0; i < 5; i++)
		put(0, 8);
	rail_entry_of(&sender.dev, 0, 3)->remote_offset = WINDOW_BYTES - 7;
	SIM_RUN_UNTIL(sim, rail_dev_error(&receiver.dev) == -EINVAL);
	assert_int_equal(sim_signal(&receiver, 0, 0), 3);
	assert_int_equal(receiver.memory[WINDOW_BYTES - 1], 0);
}

static void an_armed_ring_needs_no_doorbell(UNUSED void **state)
{
	put(0, 8);
	sim_domain_arm(&sender);
	for (uint64_t count = 2; count < 12; count++) {
		sim_run_for(sim, BIT(count) * NS_PER_MS / 4);
		put(0, 8);
		sim_run_for(sim, 3 * NS_PER_MS);
		assert_int_equal(sim_signal(&receiver, 0, 0), count);
	}
	rail_head_of(&sender.dev)->armed = 0;
	sim_run_for(sim, 100 * NS_PER_MS);
	assert_true(sim->nodes[0].due_ns == NEVER);
}

/* A host thread that has gone to sleep would otherwise go on only at its next watch. */
static void whatever_can_end_a_wait_wakes_the_waiter(UNUSED void **state)
{
	const struct rail_entry entries[] = {
		rail_entry_for(RAIL_ENTRY_VALUE, rail_in_world(1), sim_at(0), sim_at(1), 8,
			       rail_quiet()),
		rail_entry_for(RAIL_ENTRY_SIGNAL, rail_in_world(1), sim_at(0), sim_at(0), 0,
			       rail_weak(0, 1)),
		rail_entry_for(RAIL_ENTRY_PUT, rail_in_world(1), sim_at(0), sim_at(0), WINDOW_BYTES,
			       rail_weak(0, 1)),
	};

	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		uint32_t *sleeping = &rail_head_of(&receiver.dev)->sleeping;

		*sleeping = 1;
		assert_int_equal(rail_dev_post(&sender.dev, 0, entries[i]), 0);
		while (rail_dev_try_flush(&sender.dev, 0, NULL) != 1) {
			rail_head_of(&sender.dev)->sleeping = 1;
			SIM_RUN_UNTIL(sim, !rail_head_of(&sender.dev)->sleeping);
		}
		SIM_RUN_UNTIL(sim, !*sleeping);
	}
}

static void a_stalled_link_fills_the_ring_and_loses_nothing(UNUSED void **state)
{
	static const uint64_t lengths[] = { 8, 2 * KIB, 4 * KIB };
	uint64_t posted = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		memory_net_stall(sim->net, true);
		while (sim_domain_has_room(&sender, 0)) {
			for (; sim_domain_has_room(&sender, 0); posted++)
				put(0, lengths[i]);
			sim_run_steps(sim, 20);
			assert_true(posted < 10000);
		}
		assert_int_equal(rail_dev_try_flush(&sender.dev, 0, NULL), 0);
		memory_net_stall(sim->net, false);
		SIM_RUN_UNTIL(sim, rail_dev_try_flush(&sender.dev, 0, NULL) == 1 &&
					   sim_signal(&receiver, 0, 0) == posted);
	}
}

static void a_late_write_misses_the_next_domain(UNUSED void **state)
{
	struct sim_domain next;

	memory_net_stall(sim->net, true);
	put(0, 8);
	sim_run_for(sim, NS_PER_MS);
	assert_int_equal(sim_domain_close(&receiver), 0);
	sim_domain_open(&next, &comm->ranks[1], 2, shape, WINDOW_BYTES);
	memory_net_stall(sim->net, false);
	SIM_RUN_UNTIL(sim, rail_dev_error(&sender.dev));
	assert_int_equal(rail_dev_error(&sender.dev), -ESTALE);
	assert_int_equal(sim_signal(&receiver, 0, 0) | sim_signal(&next, 0, 0), 0);
	assert_int_equal(receiver.memory[0] | next.memory[0], 0);
}

/* Gives up on a wait while a put is under way. */
static void expect_verdict(enum rail_wait_kind kind, bool is_stalled, int code, const char *words)
{
	struct rail_wait wait = rail_wait_of(kind, 0, 0, 1, 64);
	struct fault fault;

	memory_net_stall(sim->net, true);
	put(0, WINDOW_BYTES);
	wait.waited_ns = NS_PER_S;
	sim_run_for(sim, is_stalled ? wait.waited_ns : NS_PER_MS);
	rail_dev_complain(&sender.dev, wait);
	sim_domain_ring(&sender);
	SIM_RUN_UNTIL(sim, site_failed(&comm->ranks[0].member.site));
	assert_int_equal(site_failure(&comm->ranks[0].member.site, &fault), code);
	assert_non_null(strstr(fault.text, words));
}

static void a_timeout_blames_a_stuck_link(UNUSED void **state)
{
	expect_verdict(RAIL_WAIT_SIGNAL, true, FAULT_LINK, "link to node n1");
}

static void a_timeout_does_not_blame_a_fresh_put(UNUSED void **state)
{
	expect_verdict(RAIL_WAIT_SIGNAL, false, FAULT_TIMEOUT, "rank 1 has been silent");
}

static void a_slow_flush_does_not_blame_the_link(UNUSED void **state)
{
	expect_verdict(RAIL_WAIT_FLUSH, false, FAULT_TIMEOUT, "rank 1 is still moving");
}

static void a_timeout_names_a_put_that_is_arriving(UNUSED void **state)
{
	struct rail_wait wait = rail_wait_of(RAIL_WAIT_SIGNAL, 0, 0, 2, 64);
	struct fault fault;

	put(0, WINDOW_BYTES);
	SIM_RUN_UNTIL(sim, sim_signal(&receiver, 0, 0));
	wait.waited_ns = 10 * NS_PER_S;
	rail_dev_complain(&receiver.dev, wait);
	sim_domain_ring(&receiver);
	SIM_RUN_UNTIL(sim, site_failed(&comm->ranks[1].member.site));
	assert_int_equal(site_failure(&comm->ranks[1].member.site, &fault), FAULT_TIMEOUT);
	assert_non_null(strstr(fault.text, "from rank 0 are still arriving"));
}

#define HERE(name)                                           \
	{                                                    \
#name " here", name, begin, end, &(uint32_t) \
		{                                            \
			0                                    \
		}                                            \
	}
#define ACROSS(name)                                           \
	{                                                      \
#name " across", name, begin, end, &(uint32_t) \
		{                                              \
			1                                      \
		}                                              \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HERE(a_half_written_entry_holds_back_only_its_ring),
		HERE(a_bad_range_ends_a_run_of_like_puts),
		ACROSS(a_half_written_entry_holds_back_only_its_ring),
		ACROSS(a_bad_range_ends_a_run_of_like_puts),
		HERE(a_rewritten_entry_keeps_to_its_checks),
		HERE(an_armed_ring_needs_no_doorbell),
		ACROSS(an_armed_ring_needs_no_doorbell),
		HERE(whatever_can_end_a_wait_wakes_the_waiter),
		ACROSS(whatever_can_end_a_wait_wakes_the_waiter),
		ACROSS(a_stalled_link_fills_the_ring_and_loses_nothing),
		ACROSS(a_late_write_misses_the_next_domain),
		ACROSS(a_timeout_blames_a_stuck_link),
		ACROSS(a_timeout_does_not_blame_a_fresh_put),
		ACROSS(a_slow_flush_does_not_blame_the_link),
		ACROSS(a_timeout_names_a_put_that_is_arriving),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
