/* Windows on GPUs: closing, upgrades and faults under copies, and bounce memory running out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/sim/domains.h"

#define CONTEXTS 4
#define LANE_BYTES (2 * MIB) /* together, more than any pool */
#define PART_BYTES (CONTEXTS * LANE_BYTES)

static const rail_shape shape = { .contexts = CONTEXTS, .signals = 1, .ring_entries = 16 };
static struct sim *sim;
static struct sim_domain ends[2];
static bool has_rdma;

static void begin(uint64_t seed, uint32_t far_node, uint64_t window_bytes)
{
	struct sim_comm *comm;

	sim = sim_new(seed, 2, 1);
	sim->tuning = tuning_default(1);
	if (has_rdma)
		sim_require_pins(sim);
	comm = sim_pair_new(sim, 0, far_node, 0);
	for (uint8_t rank = 0; rank < 2; rank++) {
		comm->ranks[rank].on_device = true;
		comm->ranks[rank].gpu = rank;
		sim_domain_open(&ends[rank], &comm->ranks[rank], 1, shape, window_bytes);
	}
}

static void put(uint64_t offset, uint64_t bytes)
{
	assert_int_equal(rail_dev_put(&ends[0].dev, 0, rail_in_world(1), sim_at(offset),
				      sim_at(offset), bytes, rail_weak(0, 1)),
			 0);
}

static void copies_overlap_and_signals_wait(UNUSED void **state)
{
	for (uint32_t node = 0; node < 2; node++) {
		struct sim_device *device;

		begin(1, node, KIB);
		device = &sim->nodes[node].device;
		device->stuck_gpus = UINT64_MAX;
		memset(ends[0].memory, 'x', KIB);
		for (uint64_t i = 0; i < 8; i++)
			put(i * 128, 128);
		SIM_RUN_UNTIL(sim, device->copies == 8);
		sim_run_for(sim, 10 * NS_PER_MS);
		assert_int_equal(sim_signal(&ends[1], 0, 0), 0);
		assert_int_equal(sim_domain_close(&ends[1]), -EBUSY);
		device->stuck_gpus = 0;
		SIM_RUN_UNTIL(sim, sim_signal(&ends[1], 0, 0) == 8);
		assert_memory_equal(ends[1].memory, ends[0].memory, KIB);
		assert_int_equal(sim_domain_close(&ends[1]), 0);
		sim_free(sim);
	}
}

static void what_a_nic_wrote_is_flushed_before_its_signal(UNUSED void **state)
{
	const struct sim_device *target;

	has_rdma = true;
	begin(1, 1, MIB);
	has_rdma = false;
	target = &sim->nodes[1].device;
	memset(ends[0].memory, 'x', MIB);
	put(0, MIB);
	SIM_RUN_UNTIL(sim, sim_signal(&ends[1], 0, 0));
	assert_true(target->flushes && list_empty(&target->unflushed));
	assert_int_equal(sim->nodes[0].device.copies + target->copies, 0);
	assert_true(!memcmp(ends[1].memory, ends[0].memory, MIB));
	sim_free(sim);
}

/* The rank sees it before the daemon does, and may then write over it and go. */
static void land_a_value(uint64_t seed)
{
	uint64_t *word;
	int r;

	begin(seed, seed % 2, 8);
	word = (uint64_t *)ends[1].memory;
	assert_int_equal(rail_dev_put_value(&ends[0].dev, 0, rail_in_world(1), sim_at(0), 7, 8,
					    rail_quiet()),
			 0);
	SIM_RUN_UNTIL(sim, *word == 7);
	*word = 0;
	if (seed & 2)
		sim_node_upgrade(sim, seed % 2);
	SIM_RUN_UNTIL(sim, (r = sim_domain_close(&ends[1])) != -EBUSY);
	assert_int_equal(r, 0);
	sim_run_for(sim, 10 * NS_PER_MS);
	assert_int_equal(*word, 0);
	assert_int_equal(rail_dev_flush(&ends[0].dev, 0), 0);
	assert_int_equal(rail_dev_error(&ends[0].dev), 0);
	sim_free(sim);
}

static void a_value_lands_once(UNUSED void **state)
{
	sim_for_seeds(16, land_a_value);
}

static bool all_is_over(void)
{
	bool is_over = true;

	for (uint32_t i = 0; i < 2 * CONTEXTS; i++)
		is_over &= sim_is_over(&ends[i % 2], rail_dev_flush(&ends[i % 2].dev, i / 2)) &&
			   sim_signal(&ends[i % 2], i / 2, 0) == 1;
	return is_over;
}

/* A window has its rank's data, then the other's put, and then what it gets. */
static void two_daemons_never_wait_for_each_others_bounce(UNUSED void **state)
{
	begin(1, 1, 3 * PART_BYTES);
	for (uint32_t rank = 0; rank < 2; rank++)
		for (uint64_t i = 0; i < PART_BYTES; i += KIB)
			memset(ends[rank].memory + i, (int)(sim_word(rank, i) >> 24), KIB);
	for (uint32_t i = 0; i < 2 * CONTEXTS; i++) {
		const rail_dev *dev = &ends[i % 2].dev;
		rail_peer other = rail_in_world(1 - i % 2);
		uint64_t lane = i / 2 * LANE_BYTES;

		assert_int_equal(rail_dev_get(dev, i / 2, other, sim_at(2 * PART_BYTES + lane),
					      sim_at(lane), LANE_BYTES, rail_quiet()),
				 0);
		assert_int_equal(rail_dev_put(dev, i / 2, other, sim_at(PART_BYTES + lane),
					      sim_at(lane), LANE_BYTES, rail_weak(0, 1)),
				 0);
	}
	SIM_RUN_UNTIL(sim, all_is_over());
	for (uint32_t i = 0; i < 4; i++)
		assert_true(!memcmp(ends[i % 2].memory + (1 + i / 2) * PART_BYTES,
				    ends[1 - i % 2].memory, PART_BYTES));
	sim_free(sim);
}

static void a_fault_fails_the_communicator_and_signals_nothing(UNUSED void **state)
{
	for (uint32_t node = 0; node < 2; node++) {
		begin(1, node, MIB);
		sim->nodes[node].device.stuck_gpus = UINT64_MAX;
		put(0, MIB);
		SIM_RUN_UNTIL(sim, sim->nodes[node].device.copies);
		sim->nodes[node].device.is_ruined = true;
		SIM_RUN_UNTIL(sim, rail_dev_error(&ends[0].dev) == FAULT_DEVICE &&
					   rail_dev_error(&ends[1].dev) == FAULT_DEVICE);
		assert_int_equal(sim_signal(&ends[1], 0, 0), 0);
		sim_free(sim);
	}
}

static struct rail_entry draw_entry(void)
{
	enum rail_entry_kind kind = RAIL_ENTRY_PUT + sim_below(sim, 3);
	uint64_t bytes = kind == RAIL_ENTRY_VALUE ? 8 : sim_below(sim, MIB) >> sim_below(sim, 12);

	return rail_entry_for(kind, rail_in_world((uint32_t)sim_below(sim, 2)), sim_at(MIB),
			      sim_at(0), bytes, rail_quiet());
}

/* The simulated GPUs and the sanitizers catch an access out of bounds. */
static void rewrite_entries(uint64_t seed)
{
	const rail_dev *dev = &ends[0].dev;

	begin(seed, seed % 2, 2 * MIB);
	for (uint32_t i = 0; i < shape.ring_entries; i++)
		assert_int_equal(rail_dev_post(dev, 0, draw_entry()), 0);
	for (int i = 0; i < 300; i++) {
		struct rail_entry *entry =
			rail_entry_of(dev, 0, sim_below(sim, shape.ring_entries));
		uint64_t turn = entry->turn;

		*entry = draw_entry();
		entry->turn = turn;
		sim_run_steps(sim, 1);
	}
	sim_domain_ring(&ends[0]);
	SIM_RUN_UNTIL(sim, rail_dev_flush(dev, 0) != -EAGAIN);
	sim_free(sim);
}

static void entries_that_change_under_a_copy_harm_no_daemon(UNUSED void **state)
{
	sim_for_seeds(12, rewrite_entries);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_overlap_and_signals_wait),
		cmocka_unit_test(what_a_nic_wrote_is_flushed_before_its_signal),
		cmocka_unit_test(a_value_lands_once),
		cmocka_unit_test(two_daemons_never_wait_for_each_others_bounce),
		cmocka_unit_test(a_fault_fails_the_communicator_and_signals_nothing),
		cmocka_unit_test(entries_that_change_under_a_copy_harm_no_daemon),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
