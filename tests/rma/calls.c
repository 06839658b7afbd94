/* Every call of rma.h doing what it says. */
#include <string.h>

#include "tests/rma/support.h"

#define ROOM (2 * MIB)

static const uint64_t lengths[] = { 0, 1, 63, 4 * KIB, 32 * KIB, 32 * KIB + 1, MIB + 5 };

static void puts_and_gets(struct rank *self)
{
	struct domain domain =
		domain_open(self, OPTIONS(.signals = 1, .counters = 1, .barriers = 1), 3 * ROOM);
	uint64_t previous = previous_rank(self);
	rail_rma *rma = domain.rma;

	for (uint64_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		uint64_t bytes = lengths[i], own = i * 100 + (uint64_t)self->rank;

		check_context("%lu bytes", bytes);
		pattern_fill(domain.memory + i, bytes, own);
		CHECK_OK(rail_put(rma, 0, next_rank(self), place_at(&domain, ROOM + 3),
				  place_at(&domain, i), bytes, rail_counted(rail_weak(0, 1), 0)));
		CHECK_OK(rail_counter_wait(rma, 0, 0, 2 * i + 1, 64));
		poison(domain.memory + i, bytes);
		CHECK_OK(rail_get(rma, 0, next_rank(self), place_at(&domain, 2 * ROOM),
				  place_at(&domain, ROOM + 3), bytes,
				  rail_counted(rail_quiet(), 0)));
		CHECK_OK(rail_counter_wait(rma, 0, 0, 2 * i + 2, 64));
		pattern_check(domain.memory + 2 * ROOM, bytes, own);
		CHECK_OK(rail_signal_wait(rma, 0, 0, i + 1, 64));
		pattern_check(domain.memory + ROOM + 3, bytes, i * 100 + previous);
		CHECK(!domain.memory[ROOM + 2] && !domain.memory[ROOM + 3 + bytes]);
		CHECK_OK(rail_team_barrier(rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_COUNTING));
	}
	domain_close_together(self, &domain);
}

static void values_land_whole(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1), 64);
	const uint64_t value = 0x1122334455667788, *words = (uint64_t *)domain.memory;

	for (uint32_t i = 0; i < 4; i++)
		CHECK_OK(rail_put_value(domain.rma, 0, next_rank(self), place_at(&domain, 8UL * i),
					value, 1U << i, i == 3 ? rail_strong(0, 1) : rail_quiet()));
	CHECK_OK(rail_value_wait(domain.rma, &words[2], (uint32_t)value, 32, previous_rank(self)));
	CHECK_OK(rail_value_wait(domain.rma, &words[3], value, 64, RAIL_ANYONE));
	CHECK_OK(rail_signal_wait(domain.rma, 0, 0, 1, 64));
	for (uint32_t i = 0; i < 4; i++)
		CHECK_EQUAL(words[i], value & low_bits(8U << i));
	domain_close_together(self, &domain);
}

static void a_strong_signal_covers_earlier_puts(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.contexts = 2, .signals = 2), 2 * ROOM);

	pattern_fill(domain.memory, ROOM, (uint64_t)self->rank);
	for (uint64_t at = 0; at < ROOM; at += ROOM / 8)
		CHECK_OK(rail_put(domain.rma, 1, next_rank(self), place_at(&domain, ROOM + at),
				  place_at(&domain, at), ROOM / 8, rail_quiet()));
	CHECK_OK(rail_signal(domain.rma, 1, next_rank(self), rail_strong(1, 5)));
	CHECK_OK(rail_signal_wait(domain.rma, 1, 1, 5, 64));
	pattern_check(domain.memory + ROOM, ROOM, previous_rank(self));
	CHECK(!signal_of(&domain, 0, 0) && !signal_of(&domain, 0, 1) && !signal_of(&domain, 1, 0));
	CHECK_OK(rail_flush(domain.rma, 1));
	domain_close_together(self, &domain);
}

static void try_flush_keeps_to_its_mark(struct rank *self)
{
	struct domain domain = domain_open(self, NULL, ROOM);
	rail_place start = place_at(&domain, 0);
	uint64_t early = 0, late = 0;

	if (self->rank == 0) {
		CHECK_EQUAL(rail_try_flush(domain.rma, 0, NULL), 1);
		CHECK_OK(
			rail_put(domain.rma, 0, next_rank(self), start, start, ROOM, rail_quiet()));
		AWAIT(rail_try_flush(domain.rma, 0, &early) == 1);
		process_freeze(node_process(0));
		CHECK_OK(
			rail_put(domain.rma, 0, next_rank(self), start, start, ROOM, rail_quiet()));
		CHECK_EQUAL(rail_try_flush(domain.rma, 0, &early), 1);
		CHECK_EQUAL(rail_try_flush(domain.rma, 0, &late), 0);
		CHECK_EQUAL(rail_try_flush(domain.rma, 0, NULL), 0);
		process_thaw(node_process(0));
		CHECK_OK(rail_flush(domain.rma, 0));
		CHECK_EQUAL(rail_try_flush(domain.rma, 0, &late), 1);
	}
	domain_close_together(self, &domain);
}

static void shadows_and_resets(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1, .counters = 1), 8);
	rail_rma *rma = domain.rma;
	uint64_t value = 0;

	CHECK_OK(rail_signal(rma, 0, next_rank(self), rail_counted(rail_weak(0, 7), 0)));
	CHECK_OK(rail_shadow_add(rma, 0, 0, 1, NULL));
	CHECK_OK(rail_shadow_add(rma, 0, 0, 2, &value));
	CHECK_EQUAL(value, 3);
	CHECK_OK(rail_shadow_wait(rma, 0, 0, 64));
	CHECK_OK(rail_shadow_follow(rma, 0, 0, 1, 64, &value));
	CHECK_EQUAL(value, 4);
	CHECK_OK(rail_counter_wait(rma, 0, 0, 1, 64));

	CHECK_OK(rail_signal_reset(rma, 0, 0, 100));
	CHECK_OK(rail_counter_reset(rma, 0, 0, 50));
	CHECK_EQUAL(signal_of(&domain, 0, 0), 100);
	rank_sync(self);
	CHECK_OK(rail_signal(rma, 0, next_rank(self), rail_counted(rail_weak(0, 2), 0)));
	CHECK_OK(rail_shadow_follow(rma, 0, 0, 1, 64, &value));
	CHECK_EQUAL(value, 2);
	CHECK_OK(rail_flush(rma, 0));
	CHECK_OK(rail_counter_read(rma, 0, 0, &value));
	CHECK_EQUAL(value, 51);
	domain_close_together(self, &domain);
}

/* Straight from the definitions in rma_types.h. Returns the size. */
static int list_team(const struct rank *self, rail_team team, int *members)
{
	int places[MAX_JOB_RANKS], counts[MAX_NODES] = { 0 }, size = 0;

	for (int rank = 0; rank < self->size; rank++) {
		places[rank] = counts[job_node(self->job, rank)]++;
		members[rank] = rank;
	}
	if (team == RAIL_TEAM_WORLD)
		return self->size;
	for (int node = 0; node < self->nodes; node++)
		for (int rank = 0; rank < self->size; rank++)
			if (job_node(self->job, rank) == node &&
			    (team == RAIL_TEAM_NODE ? node == self->node
						    : places[rank] == places[self->rank]))
				members[size++] = rank;
	return size;
}

static void use_team(const struct rank *self, const struct domain *domain, rail_team team)
{
	int members[MAX_JOB_RANKS], size = list_team(self, team, members);
	int own = rail_team_index(domain->rma, team);
	const uint64_t bytes = 40 * KIB;

	CHECK_EQUAL(rail_team_size(domain->rma, team), size);
	CHECK(own >= 0 && own < size && members[own] == self->rank);
	for (int i = 0; i < size; i++)
		CHECK_EQUAL(rail_team_world_rank(domain->rma, rail_in_team(team, i)), members[i]);
	for (uint64_t round = team * 10UL; round < team * 10UL + 4; round++) {
		pattern_fill(domain->memory, bytes, round * 100 + self->rank);
		for (int i = 0; i < size; i++)
			CHECK_OK(rail_put(domain->rma, 0, rail_in_team(team, i),
					  place_at(domain, (1 + own) * bytes), place_at(domain, 0),
					  bytes, rail_quiet()));
		CHECK_OK(rail_team_barrier(domain->rma, 0, team, team, RAIL_BARRIER_RELEASE));
		poison(domain->memory, bytes);
		for (int i = 0; i < size; i++)
			pattern_check(domain->memory + (1 + i) * bytes, bytes,
				      round * 100 + members[i]);
		self->job->notes[self->rank] = round + 1;
		CHECK_OK(rail_team_barrier(domain->rma, 0, RAIL_TEAMS + team, team,
					   RAIL_BARRIER_COUNTING));
		for (int i = 0; i < size; i++)
			CHECK(self->job->notes[members[i]] > round);
	}
}

static void teams_and_barriers(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.barriers = 2 * RAIL_TEAMS), MIB);

	for (rail_team team = 0; team < RAIL_TEAMS; team++) {
		use_team(self, &domain, team);
		rank_sync(self);
	}
	domain_close(&domain);
}

static void windows_differ_and_come_and_go(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.barriers = 1), 4 * KIB);
	rail_window window, last = domain.window;

	for (uint64_t round = 1; round <= RAIL_MAX_WINDOWS + 2; round++) {
		uint64_t *word = (uint64_t *)domain.memory + round;

		CHECK_OK(rail_window_create(domain.rma, self->rank ? word : NULL,
					    self->rank ? 8 : 0, &window));
		CHECK(window && window != last && window != domain.window);
		if (self->rank == 0)
			CHECK_OK(rail_put_value(domain.rma, 0, rail_in_world(1), rail_at(window, 0),
						round, 8, rail_quiet()));
		CHECK_OK(
			rail_team_barrier(domain.rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
		CHECK_EQUAL(*word, self->rank == 1 ? round : 0);
		CHECK_OK(rail_window_destroy(domain.rma, window));
		last = window;
	}
	domain_close(&domain);
}

static void domains_and_collectives_keep_apart(struct rank *self)
{
	struct domain domains[3];

	for (uint64_t i = 0; i < ARRAY_SIZE(domains); i++) {
		domains[i] = domain_open(self, OPTIONS(.signals = 1), 8);
		CHECK_OK(rail_signal(domains[i].rma, 0, next_rank(self), rail_weak(0, i + 1)));
	}
	for (uint64_t i = 0; i < ARRAY_SIZE(domains); i++) {
		check_comm_works(self, self->comm);
		CHECK_OK(rail_signal_wait(domains[i].rma, 0, 0, 1, 64));
		CHECK_EQUAL(signal_of(&domains[i], 0, 0), i + 1);
		CHECK_OK(rail_rma_check(domains[i].rma));
		domain_close(&domains[i]);
	}
}

static const struct scenario scenarios[] = {
	SCENARIO(puts_and_gets, "0"),
	SCENARIO(puts_and_gets, "001"),
	SCENARIO(values_land_whole, "001"),
	SCENARIO(a_strong_signal_covers_earlier_puts, "001", TWO_RAILS),
	PAIR_HERE_AND_ACROSS(try_flush_keeps_to_its_mark),
	SCENARIO(shadows_and_resets, "001"),
	SCENARIO(teams_and_barriers, "000"),
	SCENARIO(teams_and_barriers, "010021"),
	PAIR_HERE_AND_ACROSS(windows_differ_and_come_and_go),
	SCENARIO(domains_and_collectives_keep_apart, "001"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
