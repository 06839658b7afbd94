/* Plans that are too large to run, under the default tuning; what plans cost; and bad tables. */
#include <inttypes.h>

#include "tests/plan/inspect.h"

struct shape {
	uint32_t ranks, width;
};

static uint32_t log2_up(uint32_t value)
{
	return value > 1 ? 32 - __builtin_clz(value - 1) : 0;
}

/* Sets the counts so that the longest buffer has `bytes`, or just under. */
static void set_size(struct scenario *s, uint64_t bytes)
{
	enum operation_kind kind = s->signature.kind;
	uint32_t ranks = s->topology->ranks;
	struct block_counts blocks = operation_blocks(kind, ranks, true);
	uint64_t count = bytes / element_bytes(s->signature.type);

	if (!operation_has_table(kind)) {
		s->signature.count = count / MAX(MAX(blocks.input, blocks.output), 1);
		return;
	}
	count /= ranks;
	s->rows = calloc(ranks, sizeof(*s->rows));
	for (uint32_t rank = 0; rank < ranks; rank++) {
		s->rows[rank] = (struct block_row){ count, rank * count, count, rank * count };
		s->postings[rank].table = s->rows;
	}
}

static void make_private(struct scenario *s)
{
	for (uint32_t rank = 0; rank < s->topology->ranks; rank++)
		s->postings[rank].private_input = s->postings[rank].private_output = true;
}

/* Among many sites, only the first and the last are planned. */
static void inspect_and_end(struct scenario *s)
{
	uint32_t sites = s->topology->sites;

	if (sites <= 8 && scenario_plan(s))
		inspect_all(s);
	for (uint32_t site = 0; sites > 8 && site < sites; site += sites - 1)
		if (scenario_plan_site(s, site) < 0)
			(void)scenario_fail(s, "site %u has no plan", site);
		else
			inspect_site(s, site);
	scenario_end(s);
}

/* Private buffers, and exact pre-multiplied sums, take the most scratch. */
static void inspect_every_kind(struct shape shape, uint64_t bytes, bool private)
{
	for (enum operation_kind kind = OP_ALLREDUCE; kind < OP_SEND; kind++) {
		for (int exact = 0; exact <= operation_reduces(kind); exact++) {
			struct scenario s;

			scenario_begin(&s, bytes, kind, shape.ranks, PLACEMENT_BLOCKS, shape.width);
			s.signature.type = ELEMENT_F8E4M3;
			s.signature.op = operation_reduces(kind) ? REDUCE_PREMUL_SUM : 0;
			s.signature.exact = (uint8_t)exact;
			set_size(&s, bytes);
			if (private)
				make_private(&s);
			inspect_and_end(&s);
		}
	}
}

static void test_any_size(UNUSED void **state)
{
	static const struct shape shapes[] = { { 1, 1 },  { 2, 1 },   { 8, 8 },	  { 7, 2 },
					       { 33, 1 }, { 64, 64 }, { 257, 64 } };
	uint64_t edge = tuning_default(1).short_bytes;
	const uint64_t sizes[] = { edge, edge + 1, MIB, 2 * GIB + 17, MAX_BUFFER_BYTES };

	for (size_t shape = 0; shape < ARRAY_SIZE(shapes); shape++)
		for (size_t size = 0; size < ARRAY_SIZE(sizes); size++)
			for (int private = shapes[shape].width == 64; private < 2; private ++)
				inspect_every_kind(shapes[shape], sizes[size], private);
}

static void test_many_sites(UNUSED void **state)
{
	struct shape shape = { 1024 * 8, 8 };

	inspect_every_kind(shape, tuning_default(1).short_bytes, true);
	inspect_every_kind(shape, MAX_BUFFER_BYTES, true);
}

static void test_long_messages(UNUSED void **state)
{
	for (uint64_t form = 0; form < 16; form++) {
		struct scenario s;

		scenario_begin(&s, form, OP_SEND, 2, PLACEMENT_BLOCKS, 1 + form % 2);
		s.postings[0].private_input = form & 2;
		s.postings[1].private_output = form & 4;
		s.signature.count = form & 8 ? MAX_BUFFER_BYTES : 2 * GIB + 17;
		inspect_and_end(&s);
	}
}

struct traffic {
	uint64_t sends, bytes;
};

static struct traffic traffic_of(const struct plan *plan)
{
	const struct step_list *program = &plan->steps[PHASE_NETWORK];
	struct traffic traffic = { 0 };

	for (uint32_t i = 0; i < program->count; i++) {
		if (program->items[i].kind == STEP_SEND) {
			traffic.sends++;
			traffic.bytes += program->items[i].bytes;
		}
	}
	return traffic;
}

/* Sends are counted too: sending to every site at once is one hop, but suits only two or three. */
static void check_short(enum operation_kind kind, uint32_t sites, uint32_t width)
{
	uint32_t most = log2_up(sites) + 1, hops;
	struct scenario s;

	scenario_begin(&s, sites, kind, sites * width, PLACEMENT_BLOCKS, width);
	s.signature.count = kind != OP_BARRIER;
	if (scenario_plan(&s) && inspect_all(&s)) {
		hops = inspect_hops(&s);
		if (hops > most || !hops)
			(void)scenario_fail(&s, "%u hops, where %u are enough", hops, most);
		for (uint32_t site = 0; sites > 3 && site < sites; site++)
			if (traffic_of(&s.plans[site]).sends > most)
				(void)scenario_fail(&s, "site %u sends over %u times", site, most);
	}
	scenario_end(&s);
}

static void test_short_plans_take_few_hops(UNUSED void **state)
{
	static const uint8_t kinds[] = { OP_BARRIER,   OP_ALLREDUCE, OP_REDUCE,
					 OP_BROADCAST, OP_ALLGATHER, OP_REDUCE_SCATTER };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		for (uint32_t sites = 2; sites <= 33; sites++)
			check_short(kinds[i], sites, 2);
		check_short(kinds[i], 255, 1);
	}
	check_short(OP_ALLREDUCE, 1024, 1);
}

static void test_hops_of_a_chain(UNUSED void **state)
{
	struct scenario s;

	scenario_begin(&s, 0, OP_REDUCE, 9, PLACEMENT_BLOCKS, 1);
	set_size(&s, GIB);
	if (scenario_plan(&s) && inspect_all(&s))
		assert_int_equal(inspect_hops(&s), 8);
	scenario_end(&s);
}

static void test_large_allreduce_sends_the_least(UNUSED void **state)
{
	const uint64_t bytes = 64 * MIB + 12;

	for (uint64_t sites = 2; sites <= 32; sites++) {
		/* Shards are whole cache lines. */
		uint64_t most = 2 * (sites - 1) * bytes / sites + sites * CACHE_LINE, total = 0;
		struct scenario s;

		scenario_begin(&s, sites, OP_ALLREDUCE, sites * 3, PLACEMENT_INTERLEAVED, 3);
		set_size(&s, bytes);
		scenario_plan(&s);
		for (uint32_t site = 0; site < sites; site++) {
			uint64_t sent = traffic_of(&s.plans[site]).bytes;

			total += sent;
			if (sent > most)
				(void)scenario_fail(&s, "site %u sends %" PRIu64 " bytes", site,
						    sent);
		}
		scenario_end(&s);
		assert_int_equal(total, 2 * (sites - 1) * bytes);
	}
}

/* Four ranks, each with a table of its own in which every block is five floats. */
static void begin_tables(struct scenario *s, enum operation_kind kind, uint32_t width)
{
	scenario_begin(s, 0, kind, 4, PLACEMENT_BLOCKS, width);
	s->rows = calloc(16, sizeof(*s->rows));
	for (uint64_t i = 0; i < 16; i++) {
		s->rows[i] = (struct block_row){ 5, i % 4 * 8, 5, i % 4 * 8 };
		s->postings[i / 4].table = s->rows + i / 4 * 4;
	}
}

/* Within a site the planner reports it. Between sites, the receive that meets a send of another
 * length names the ranks. */
static void check_conflict(enum operation_kind kind, uint32_t width, uint32_t from, uint32_t to,
			   uint64_t expected)
{
	struct scenario s;
	uint32_t here = to / width, there = from / width;
	const struct step_list *program;
	bool named = false;

	begin_tables(&s, kind, width);
	s.postings[to].table[from].recv_count = expected;
	if (here == there) {
		assert_int_equal(scenario_plan_site(&s, here), FAULT_MISMATCH);
		assert_int_equal(s.conflict.sender, from);
		assert_int_equal(s.conflict.rank, from);
		assert_int_equal(s.conflict.other_rank, to);
		assert_int_equal(s.conflict.bytes, 5 * sizeof(float));
		assert_int_equal(s.conflict.other_bytes, expected * sizeof(float));
		scenario_end(&s);
		return;
	}
	assert_true(scenario_plan(&s));
	program = &s.plans[there].steps[PHASE_NETWORK];
	for (uint32_t i = 0; i < program->count; i++) {
		const struct step *send = &program->items[i], *receive;
		int index = plan_find_receive(&s.plans[here], there, send->tag);

		if (send->kind != STEP_SEND || send->peer != here)
			continue;
		assert_true(index >= 0);
		receive = &s.plans[here].steps[PHASE_NETWORK].items[index];
		named |= receive->bytes != send->bytes && receive->from_rank == from &&
			 receive->to_rank == to;
	}
	assert_true(named);
	scenario_end(&s);
}

static void test_count_conflicts(UNUSED void **state)
{
	static const uint64_t counts[] = { 0, 4, 6 };

	for (uint32_t pair = 0; pair < 16; pair++) {
		uint32_t from = pair / 4, to = pair % 4;

		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			for (uint32_t width = 1; width <= 4; width *= 2) {
				check_conflict(OP_ALLTOALLV, width, from, to, counts[i]);
				if (from != to && (width == 1 || from / width == to / width))
					check_conflict(OP_ALLGATHERV, width, from, to, counts[i]);
			}
		}
	}
}

static void test_neighbours_disagree_about_a_remote_block(UNUSED void **state)
{
	struct scenario s;

	begin_tables(&s, OP_ALLGATHERV, 2);
	s.postings[1].table[3].recv_count = 4;
	assert_int_equal(scenario_plan_site(&s, 0), FAULT_MISMATCH);
	assert_int_equal(s.conflict.sender, 3);
	assert_int_equal(s.conflict.rank, 0);
	assert_int_equal(s.conflict.other_rank, 1);
	assert_int_equal(s.conflict.bytes, 5 * sizeof(float));
	assert_int_equal(s.conflict.other_bytes, 4 * sizeof(float));
	scenario_end(&s);
}

static void test_too_many_rounds(UNUSED void **state)
{
	struct scenario s;

	scenario_begin(&s, 1, OP_REDUCE, COMM_MAX_RANKS, PLACEMENT_BLOCKS, 1);
	s.signature.exact = true;
	set_size(&s, MAX_BUFFER_BYTES);
	assert_int_equal(scenario_plan_site(&s, 0), FAULT_LIMIT);
	set_size(&s, MAX_BUFFER_BYTES / 4);
	assert_int_equal(scenario_plan_site(&s, 0), 0);
	scenario_end(&s);
}

static void test_table_out_of_range(UNUSED void **state)
{
	for (size_t field = 0; field < 4; field++) {
		struct scenario s;
		struct block_row *row;

		begin_tables(&s, OP_ALLTOALLV, 2);
		row = &s.postings[1].table[2];
		*(uint64_t *[]){ &row->send_count, &row->send_offset, &row->recv_count,
				 &row->recv_offset }[field] = BIT(62);
		assert_int_equal(scenario_plan_site(&s, 0), -EINVAL);
		scenario_end(&s);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_any_size),
		cmocka_unit_test(test_many_sites),
		cmocka_unit_test(test_long_messages),
		cmocka_unit_test(test_short_plans_take_few_hops),
		cmocka_unit_test(test_hops_of_a_chain),
		cmocka_unit_test(test_large_allreduce_sends_the_least),
		cmocka_unit_test(test_count_conflicts),
		cmocka_unit_test(test_neighbours_disagree_about_a_remote_block),
		cmocka_unit_test(test_too_many_rounds),
		cmocka_unit_test(test_table_out_of_range),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
