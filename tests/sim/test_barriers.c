/* Both barriers on whole engines, with a rank on each node. --largest runs them on 256. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include <cmocka.h>

#include "tests/sim/domains.h"

#define LARGE_BYTES (4 * KIB)

static struct sim *sim;
static struct sim_domain domains[SIM_ROOM];

/* A context for each kind, whose only slot is its barrier. */
static void begin(uint64_t seed, uint32_t nodes, uint64_t window_bytes)
{
	rail_shape shape = { .contexts = 2, .barriers = 1, .ring_entries = 8 };
	struct sim_comm *comm;

	sim = sim_new(seed, nodes, 1);
	/* A step costs as much as there are links. */
	sim->longest_step_ns *= 1 + nodes / 8;
	comm = sim_comm_new(sim, nodes, true);
	for (uint32_t rank = 0; rank < nodes; rank++)
		sim_domain_open(&domains[rank], &comm->ranks[rank], 1, shape, window_bytes);
}

static void arrive(uint32_t rank, rail_barrier_kind kind)
{
	assert_int_equal(
		rail_dev_barrier_arrive(&domains[rank].dev, kind, 0, RAIL_TEAM_WORLD, kind), 0);
}

static bool is_through(uint32_t rank, rail_barrier_kind kind)
{
	return sim_is_over(&domains[rank], rail_dev_barrier_wait(&domains[rank].dev, kind, 0));
}

/* From the start of the window, to the bytes that follow. */
static void put(uint32_t from, uint32_t to, rail_barrier_kind kind, uint64_t bytes, int mark)
{
	memset(domains[from].memory, mark, bytes);
	assert_int_equal(rail_dev_put(&domains[from].dev, kind, rail_in_world(to), sim_at(bytes),
				      sim_at(0), bytes, rail_quiet()),
			 0);
}

static bool has_come(uint32_t rank, uint64_t bytes, int mark)
{
	const unsigned char *data = domains[rank].memory + bytes;

	return *data == mark && memcmp(data, data + 1, bytes - 1) == 0;
}

/* Checks each rank's data at the step in which it is let through. */
static bool are_all_through(rail_barrier_kind kind, int mark)
{
	bool all = true;

	for (uint32_t rank = 0; rank < sim->node_count; rank++) {
		if (!is_through(rank, kind))
			all = false;
		else if (kind == RAIL_BARRIER_RELEASE)
			sim_check(sim, has_come(rank, LARGE_BYTES, mark), "rank %u has no data",
				  rank);
	}
	return all;
}

/* One rank is late. Each puts to the next just before it arrives. */
static void run_round(rail_barrier_kind kind, int mark)
{
	uint32_t nodes = sim->node_count, late = (uint32_t)sim_below(sim, nodes);

	for (uint32_t turn = 1; turn <= nodes; turn++) {
		uint32_t rank = (late + turn) % nodes;

		if (rank == late) {
			sim_run_for(sim, 2 * NS_PER_MS);
			for (uint32_t other = 0; other < nodes; other++)
				assert_true(other == late || !is_through(other, kind));
		}
		if (kind == RAIL_BARRIER_RELEASE)
			put(rank, (rank + 1) % nodes, kind, LARGE_BYTES, mark);
		arrive(rank, kind);
	}
	SIM_RUN_UNTIL(sim, are_all_through(kind, mark));
}

static void one_slot_serves(void **state)
{
	uint32_t nodes = *(uint32_t *)*state;

	begin(nodes, nodes, 2 * LARGE_BYTES);
	assert_int_equal(rail_shape_slots(&domains[0].dev.shape), 1);
	for (int round = 1; round <= (nodes < SIM_ROOM ? 4 : 1); round++) {
		run_round(RAIL_BARRIER_COUNTING, round);
		run_round(RAIL_BARRIER_RELEASE, round);
	}
	sim_free(sim);
}

enum {
	READER,
	LATE,
	HASTY,
};

/*
 * LATE puts a byte and then arrives, but all that it sends to READER is slow. HASTY gets through
 * and arrives at the next round. Returns whether READER then gets through without the byte.
 */
static bool hasty_peer_stands_in(uint64_t seed, rail_barrier_kind kind)
{
	bool is_fooled;

	begin(seed, 3, 8);
	for (uint32_t rank = 0; rank < 3; rank++)
		arrive(rank, kind);
	SIM_RUN_UNTIL(sim, is_through(READER, kind) && is_through(LATE, kind) &&
				   is_through(HASTY, kind));

	memory_net_deafen(sim->nodes[READER].conns[LATE], true);
	put(LATE, READER, kind, 1, 'x');
	for (uint32_t rank = 0; rank < 3; rank++)
		arrive(rank, kind);
	SIM_RUN_UNTIL(sim, is_through(HASTY, kind));
	sim_run_for(sim, 10 * NS_PER_MS);
	assert_false(is_through(READER, kind));

	arrive(HASTY, kind);
	sim_run_for(sim, 10 * NS_PER_MS);
	assert_false(has_come(READER, 1, 'x'));
	is_fooled = is_through(READER, kind);

	memory_net_deafen(sim->nodes[READER].conns[LATE], false);
	SIM_RUN_UNTIL(sim, is_through(READER, kind));
	assert_true(is_fooled || has_come(READER, 1, 'x'));
	sim_free(sim);
	return is_fooled;
}

static void compare_kinds(uint64_t seed)
{
	assert_true(hasty_peer_stands_in(seed, RAIL_BARRIER_COUNTING));
	assert_false(hasty_peer_stands_in(seed, RAIL_BARRIER_RELEASE));
}

static void only_a_release_barrier_makes_writes_visible(UNUSED void **state)
{
	sim_for_seeds(5, compare_kinds);
}

/* Rank 0's arrival has reached rank 1, and waits for a full link to rank 2. */
static void an_upgrade_repeats_no_arrival(UNUSED void **state)
{
	const uint64_t *arrivals[3];

	begin(1, 3, 8);
	for (uint32_t rank = 0; rank < 3; rank++)
		arrivals[rank] = rail_slots_of(&domains[rank].dev, RAIL_BARRIER_COUNTING);
	put(0, 2, RAIL_BARRIER_RELEASE, 1, 'x');
	SIM_RUN_UNTIL(sim, has_come(2, 1, 'x'));
	memory_net_deafen(sim->nodes[2].conns[0], true);
	for (; sim_domain_has_room(&domains[0], RAIL_BARRIER_RELEASE); sim_run_steps(sim, 3))
		put(0, 2, RAIL_BARRIER_RELEASE, 1, 'x');
	arrive(0, RAIL_BARRIER_COUNTING);
	sim_run_for(sim, 5 * NS_PER_MS);
	assert_true(*arrivals[0] == 0 && *arrivals[1] == 1);

	memory_net_deafen(sim->nodes[2].conns[0], false);
	sim_node_upgrade(sim, 0);
	sim_run_for(sim, 100 * NS_PER_MS);
	for (uint32_t rank = 0; rank < 3; rank++)
		assert_int_equal(*arrivals[rank], 1);
	sim_free(sim);
}

#define AT_NODES(count)                                                                      \
	{                                                                                    \
		"one_slot_serves_" #count "_nodes", one_slot_serves, NULL, NULL, &(uint32_t) \
		{                                                                            \
			count                                                                \
		}                                                                            \
	}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		AT_NODES(2),
		AT_NODES(22),
		AT_NODES(23),
		AT_NODES(32),
		cmocka_unit_test(only_a_release_barrier_makes_writes_visible),
		cmocka_unit_test(an_upgrade_repeats_no_arrival),
	};
	const struct CMUnitTest largest[] = { AT_NODES(256) };

	/* Most of a link's memory is never touched, and there are 65,280 ends. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	if (argc > 1 && !strcmp(argv[1], "--largest"))
		return cmocka_run_group_tests(largest, NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
