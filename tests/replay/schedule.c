/* Loading and scheduling, on a made-up clock and a network in which nothing ends unmatched. */
#include "tools/replay/schedule.h"

#include <malloc.h>

#include "base/clock.h"
#include "tests/replay/support.h"

#define RANKS 3
#define MOST_NODES 1400
#define MOST_PARENTS 2

/* A node. The nodes of one operation have one id, and are the same size. */
struct draft {
	struct chakra_node node;
	uint64_t parents[MOST_PARENTS];
};

struct player {
	struct draft drafts[MOST_NODES]; /* by step */
	uint32_t draft_count;
	bool ended[MOST_NODES]; /* by id, for transfers that others wait for */
	struct schedule *schedule;
	const struct transfer *posted[SCHEDULE_WINDOW + 1]; /* oldest first */
	uint32_t in_flight;
};

static struct player players[RANKS];
static struct traces traces;

static void load(uint32_t ranks)
{
	struct fault fault;

	traces =
		(struct traces){ .prefix = trace_prefix, .ranks = ranks, .most_buffer_bytes = MIB };
	if (traces_load(&traces, &fault) < 0)
		fail_msg("%s", fault.text);
}

static struct chakra_node allreduce(uint64_t id)
{
	struct chakra_node node = { .id = id, .type = CHAKRA_COLLECTIVE };

	chakra_set(&node, CHAKRA_COMM_TYPE, CHAKRA_ALL_REDUCE);
	chakra_set(&node, CHAKRA_COMM_SIZE, 8);
	return node;
}

static void exposed_time_is_what_compute_does_not_hide(UNUSED void **state)
{
	struct chakra_node on_gpu = { .type = CHAKRA_COMPUTE, .duration_us = 10 }, on_cpu = on_gpu;
	struct chakra_node first = allreduce(3), second = allreduce(4);
	struct chakra_writer *writer = trace_begin(0, false);
	const struct transfer *transfer;
	struct schedule *schedule;
	const struct tally *tally;

	on_cpu.id = 2;
	chakra_set(&on_cpu, CHAKRA_IS_CPU_OP, true);
	for (; on_gpu.id < 2; on_gpu.id++)
		trace_add(writer, &on_gpu);
	first.data_deps = (struct chakra_list){ &on_cpu.id, 1 };
	trace_add(writer, &on_cpu);
	trace_add(writer, &first);
	trace_add(writer, &second);
	trace_end(writer);
	load(1);

	schedule = schedule_new(traces.programs, 2);
	assert_null(schedule_take(schedule));
	assert_int_equal(schedule_deadline(schedule), 20000);
	schedule_advance(schedule, 25000);
	assert_int_equal(schedule_deadline(schedule), 40000);
	transfer = schedule_take(schedule);
	assert_int_equal(transfer->step, 3);
	assert_null(schedule_take(schedule));
	schedule_advance(schedule, 47000);
	schedule_end_transfer(schedule, transfer);
	assert_int_equal(schedule_take(schedule)->step, 4);

	tally = schedule_tally(schedule);
	assert_int_equal(tally->total_ns, 47000);
	assert_int_equal(tally->compute_ns, 40000);
	assert_int_equal(tally->communication_ns, 22000);
	assert_int_equal(tally->exposed_ns, 7000);
	assert_int_equal(tally->kinds[TRANSFER_ALLREDUCE].time_ns, 22000);
	schedule_free(schedule);
	traces_release(&traces);
}

static void add_draft(struct player *player, struct chakra_node node, bool is_wide, uint64_t *seed)
{
	struct draft *draft = &player->drafts[player->draft_count];

	draft->node = node;
	for (unsigned i = 0; player->draft_count && i < MOST_PARENTS; i++)
		if (random_next(seed) % (is_wide ? 16 : 2) == 0)
			draft->parents[draft->node.data_deps.count++] =
				player->drafts[random_next(seed) % player->draft_count].node.id;
	player->draft_count++;
}

/* Operations are invented in an order that works, so the traces must be accepted. */
static void invent(uint32_t operations, bool is_wide, uint64_t *seed)
{
	memset(players, 0, sizeof(players));
	for (uint64_t id = 0; id < operations; id++) {
		uint32_t from = random_next(seed) % RANKS, kind = random_next(seed) % 6;
		uint32_t to = (from + 1 + random_next(seed) % (RANKS - 1)) % RANKS;
		struct chakra_node node = allreduce(id);

		chakra_set(&node, CHAKRA_COMM_SIZE, 4 * id);
		if (kind == 0) {
			node.type = CHAKRA_COMPUTE;
			node.duration_us = random_next(seed) % 9;
			add_draft(&players[from], node, is_wide, seed);
		} else if (kind == 1) {
			node.group = to ? NULL : "other";
			for (uint32_t rank = 0; rank < RANKS; rank++)
				add_draft(&players[rank], node, is_wide, seed);
		} else {
			chakra_set(&node, CHAKRA_COMM_SRC, from);
			chakra_set(&node, CHAKRA_COMM_DST, to);
			chakra_set(&node, CHAKRA_COMM_TAG, is_wide ? id : id % 2);
			node.type = CHAKRA_SEND;
			add_draft(&players[from], node, is_wide, seed);
			node.type = CHAKRA_RECV;
			add_draft(&players[to], node, is_wide, seed);
		}
	}
}

/* Wide traces keep their collectives in order, since loading looks only so far ahead. */
static void write_shuffled(uint32_t rank, bool is_wide, uint64_t *seed)
{
	struct chakra_writer *writer = trace_begin(rank, false);
	struct player *player = &players[rank];

	for (uint32_t i = 0; i < player->draft_count; i++) {
		struct draft *draft = &player->drafts[i], kept = *draft;
		struct draft *other = draft + random_next(seed) % (player->draft_count - i);

		if (!is_wide || (draft->node.type != CHAKRA_COLLECTIVE &&
				 other->node.type != CHAKRA_COLLECTIVE)) {
			*draft = *other;
			*other = kept;
		}
		draft->node.data_deps.items = draft->parents;
		trace_add(writer, &draft->node);
	}
	trace_end(writer);
}

static bool is_compute(const struct player *player, uint64_t id)
{
	for (uint32_t i = 0; i < player->draft_count; i++)
		if (player->drafts[i].node.id == id)
			return player->drafts[i].node.type == CHAKRA_COMPUTE;
	return false;
}

static void post_all(struct player *player, uint64_t now_ns)
{
	const struct transfer *transfer;

	schedule_advance(player->schedule, now_ns);
	while ((transfer = schedule_take(player->schedule))) {
		struct chakra_list parents = player->drafts[transfer->step].node.data_deps;

		for (size_t i = 0; i < parents.count; i++)
			assert_true(player->ended[parents.items[i]] ||
				    is_compute(player, parents.items[i]));
		assert_true(player->in_flight < ARRAY_SIZE(player->posted));
		player->posted[player->in_flight++] = transfer;
	}
}

/* Where the rank's oldest pending counterpart of `own` is, or NO_INDEX. */
static uint32_t find_posted(uint32_t rank, const struct transfer *own, uint32_t own_rank)
{
	for (uint32_t i = 0; i < players[rank].in_flight; i++) {
		const struct transfer *other = players[rank].posted[i];

		if (other->seat != own->seat || other->tag != own->tag)
			continue;
		if (own->kind != TRANSFER_SEND ? other->kind == own->kind
		    : rank == own_rank ? other->kind == TRANSFER_SEND && other->peer == own->peer
				       : other->kind == TRANSFER_RECV && other->peer == own_rank)
			return i;
	}
	return NO_INDEX;
}

static bool try_to_end(uint32_t own_rank, const struct transfer *own)
{
	uint64_t ranks =
		own->kind == TRANSFER_SEND ? BIT(own_rank) | BIT(own->peer) : low_bits(RANKS);
	uint32_t slots[RANKS];

	for_each_bit(rank, ranks) {
		slots[rank] = find_posted(rank, own, own_rank);
		if (slots[rank] == NO_INDEX)
			return false;
	}
	own = players[own_rank].posted[slots[own_rank]];
	for_each_bit(rank, ranks) {
		struct player *player = &players[rank];
		const struct transfer *transfer = player->posted[slots[rank]];

		assert_int_equal(transfer->count, own->count);
		player->ended[player->drafts[transfer->step].node.id] = true;
		schedule_end_transfer(player->schedule, transfer);
		player->in_flight--;
		for (uint32_t i = slots[rank]; i < player->in_flight; i++)
			player->posted[i] = player->posted[i + 1];
	}
	return true;
}

static bool end_one(uint64_t *seed)
{
	uint64_t start = random_next(seed) >> 1;

	for (uint32_t i = 0; i < RANKS; i++) {
		uint32_t rank = (start + i) % RANKS, count = players[rank].in_flight;

		for (uint32_t j = 0; j < count; j++) {
			const struct transfer *own = players[rank].posted[(start + j) % count];

			if (own->kind != TRANSFER_RECV && try_to_end(rank, own))
				return true;
		}
	}
	return false;
}

/* Returns the most that a rank had in flight. */
static uint32_t play(uint64_t *seed)
{
	uint32_t most_in_flight = 0;
	bool is_busy = true;

	for (uint32_t rank = 0; rank < RANKS; rank++) {
		const struct program *program = &traces.programs[rank];
		struct player *player = &players[rank];

		player->schedule = schedule_new(program, 1);
		for (uint32_t i = 0; i < program->sizes.transfers; i++)
			player->ended[player->drafts[program->transfers[i].step].node.id] =
				program->transfers[i].is_buffered;
	}
	for (uint64_t now_ns = 0; is_busy; now_ns += NS_PER_US) {
		is_busy = false;
		for (struct player *player = players; player < players + RANKS; player++) {
			post_all(player, now_ns);
			most_in_flight = MAX(most_in_flight, player->in_flight);
			is_busy |= schedule_deadline(player->schedule) != NEVER;
		}
		is_busy |= end_one(seed);
	}
	for (uint32_t rank = 0; rank < RANKS; rank++) {
		uint64_t ended = 0;

		for (unsigned kind = 0; kind < TRANSFER_KINDS; kind++)
			ended += schedule_tally(players[rank].schedule)->kinds[kind].count;
		assert_int_equal(ended, traces.programs[rank].sizes.transfers);
		schedule_free(players[rank].schedule);
	}
	return most_in_flight;
}

static void shuffled_traces_run_to_their_end(UNUSED void **state)
{
	for (uint64_t round = 0; round < 150; round++) {
		bool is_wide = round < 3;
		uint64_t seed = round;
		uint32_t most_in_flight;

		invent(is_wide ? MOST_NODES : 1 + round / 2, is_wide, &seed);
		for (uint32_t rank = 0; rank < RANKS; rank++)
			write_shuffled(rank, is_wide, &seed);
		load(RANKS);
		most_in_flight = play(&seed);
		assert_true(!is_wide || most_in_flight >= SCHEDULE_WINDOW);
		traces_release(&traces);
	}
}

/* The last node comes first. It depends on a chain of the others, or on each of them. */
static void write_long(uint64_t nodes, bool is_chain)
{
	struct chakra_writer *writer = trace_begin(0, false);
	uint64_t *ids = calloc(nodes, sizeof(*ids));

	assert_non_null(ids);
	for (uint64_t i = 0; i < nodes; i++)
		ids[i] = i;
	for (uint64_t id = nodes; id--;) {
		struct chakra_node node = { .id = id, .type = CHAKRA_COMPUTE, .duration_us = 1 };

		if (id % 8 == 0)
			node = allreduce(id);
		if (!is_chain && id == nodes - 1)
			node.data_deps = (struct chakra_list){ ids, id };
		else if (id)
			node.data_deps = (struct chakra_list){ is_chain ? &ids[id - 1] : ids, 1 };
		trace_add(writer, &node);
	}
	trace_end(writer);
	free(ids);
}

static size_t allocated_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

/* Long enough that recursion would overflow the stack, and quadratic work would never end. */
static void long_traces_take_little_memory_for_each_node(UNUSED void **state)
{
	const uint64_t nodes = 250000;

	for (int is_chain = 0; is_chain < 2; is_chain++) {
		size_t before = allocated_bytes();
		const struct transfer *transfer;
		struct schedule *schedule;
		uint64_t now_ns = 0;

		write_long(nodes, is_chain);
		load(1);
		schedule = schedule_new(traces.programs, 1);
		assert_true(allocated_bytes() <= before + 64 * nodes);
		do {
			schedule_advance(schedule, now_ns);
			while ((transfer = schedule_take(schedule)))
				schedule_end_transfer(schedule, transfer);
			now_ns = schedule_deadline(schedule);
		} while (now_ns != NEVER);
		assert_int_equal(schedule_tally(schedule)->total_ns, nodes / 8 * 7 * NS_PER_US);
		assert_int_equal(schedule_tally(schedule)->kinds[TRANSFER_ALLREDUCE].count,
				 nodes / 8);
		schedule_free(schedule);
		traces_release(&traces);
	}
}

int test_schedule(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exposed_time_is_what_compute_does_not_hide),
		cmocka_unit_test(shuffled_traces_run_to_their_end),
		cmocka_unit_test(long_traces_take_little_memory_for_each_node),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
