/* Any group of sends and receives completes with one slot; and faulty schedulers hang on them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/workload.h"

#define SEEDS 100
#define FAULTY_SEEDS 30

static enum {
	PRODUCTION,
	SEPARATE_QUEUES,
	SENDS_TAKE_SLOTS_FIRST, /* inside the engine: no order is common to sends and receives */
} scheduler;
static uint32_t hangs;

bool __real_pair_starts_at_sender(uint32_t sender, uint32_t receiver);
bool __wrap_pair_starts_at_sender(uint32_t sender, uint32_t receiver);
bool __wrap_pair_starts_at_sender(uint32_t sender, uint32_t receiver)
{
	return scheduler == SENDS_TAKE_SLOTS_FIRST ||
	       __real_pair_starts_at_sender(sender, receiver);
}

static struct sim_comm *draw_comm(uint64_t seed, uint32_t least)
{
	struct sim *sim = sim_new(seed, 1 + seed % SIM_MAX_NODES, 1);
	uint32_t size = least + (uint32_t)sim_below(sim, SIM_MAX_RANKS - least + 1);

	return sim_comm_new(sim, seed % 8 ? size : SIM_MAX_RANKS, sim_below(sim, 2));
}

static void run_group(struct sim_group *group)
{
	if (scheduler == SEPARATE_QUEUES)
		group_run_from_separate_queues(group);
	else
		group_post(group);
	sim_run(group->comm->sim);
	hangs += group_timed_out(group);
	if (scheduler == PRODUCTION)
		group_check(group);
	assert_true(group->comm->sim->most_slots_busy <= 1);
	sim_free(group->comm->sim);
}

static void add_ring(struct sim_group *group)
{
	for (uint32_t rank = 0; rank < group->comm->size; rank++)
		group_add(group, rank, (rank + 1) % group->comm->size, 0);
}

static void random_group(uint64_t seed)
{
	struct sim_group group = { .comm = draw_comm(seed, 1) };
	struct sim *sim = group.comm->sim;
	uint64_t size = group.comm->size;
	bool sparse = sim_below(sim, 2);

	for (uint64_t left = 1 + sim_below(sim, sparse ? size : 5 * size); left; left--) {
		uint32_t from = (uint32_t)sim_below(sim, size);

		group_add(&group, from, (uint32_t)sim_below(sim, size), 0);
	}
	run_group(&group);
}

static void unpaired_sends_then_ring(uint64_t seed)
{
	struct sim_group group = { .comm = draw_comm(seed, 10) };
	uint32_t size = group.comm->size, hub = (uint32_t)sim_below(group.comm->sim, size);

	for (uint64_t left = 8 + sim_below(group.comm->sim, size - 9); left; left--)
		group_add(&group, hub, (uint32_t)((hub + left) % size), 0);
	add_ring(&group);
	run_group(&group);
}

static void self_send_then_ring(uint64_t seed)
{
	struct sim_group group = { .comm = draw_comm(seed, 2) };
	uint32_t rank = (uint32_t)sim_below(group.comm->sim, group.comm->size);

	group_add(&group, rank, rank, 0);
	add_ring(&group);
	run_group(&group);
}

static void random_groups_complete(UNUSED void **state)
{
	sim_for_seeds(SEEDS, random_group);
}

static void unpaired_sends_ahead_of_a_ring_complete(UNUSED void **state)
{
	sim_for_seeds(SEEDS, unpaired_sends_then_ring);
}

static void a_send_to_itself_ahead_of_a_ring_completes(UNUSED void **state)
{
	sim_for_seeds(SEEDS, self_send_then_ring);
}

static void expect_hangs(const char *shape, void (*test)(uint64_t seed))
{
	hangs = 0;
	for (uint64_t seed = 1; seed <= FAULTY_SEEDS; seed++)
		test(seed);
	print_message("%s: %u of %d hang\n", shape, hangs, FAULTY_SEEDS);
	assert_true(hangs > 0);
}

static void separate_queues_are_caught(UNUSED void **state)
{
	scheduler = SEPARATE_QUEUES;
	expect_hangs("random groups", random_group);
	expect_hangs("unpaired sends and a ring", unpaired_sends_then_ring);
	expect_hangs("a send to itself and a ring", self_send_then_ring);
}

static void slots_without_a_common_order_are_caught(UNUSED void **state)
{
	scheduler = SENDS_TAKE_SLOTS_FIRST;
	expect_hangs("random groups", random_group);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_groups_complete),
		cmocka_unit_test(unpaired_sends_ahead_of_a_ring_complete),
		cmocka_unit_test(a_send_to_itself_ahead_of_a_ring_completes),
		cmocka_unit_test(separate_queues_are_caught),
		cmocka_unit_test(slots_without_a_common_order_are_caught),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
