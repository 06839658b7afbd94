/* The reasoning alone, over facts that are made up: tables, and seeded graphs against a model. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "daemon/why/answer.h"
#include "daemon/why/judge.h"
#include "tests/link/random.h"

#include <cmocka.h>

#define NODE UINT64_C(0x1000000000)
#define FIRST_PID 100
#define LONG_NS (31 * NS_PER_S)
#define SEEDS 3000
#define MOST_PROCESSES 7

static const struct job_name job = { 1000, "train" };
static const struct thresholds thresholds = { 30 * NS_PER_S, 5 * NS_PER_MS };
static struct facts facts = { .most_bytes = 64 * MIB };
static struct {
	enum health health;
	enum verdict verdict;
	uint32_t culprit_count, pids[CULPRITS_KEPT];
	char sentence[SENTENCE_BYTES];
} found;
static uint32_t size;

/* Communicators 1, 2 and 3, each of all the processes in order, and each 4811 collectives in. */
static void begin(uint32_t processes)
{
	static const char *const names[] = { "tp0", "dp0", "pp0" };

	facts_clear(&facts);
	size = processes;
	*(struct node_fact *)facts_add(&facts, FACT_NODE) =
		(struct node_fact){ .node = NODE, .name = "b" };
	for (uint32_t i = 0; i < size; i++)
		*(struct process_fact *)facts_add(&facts, FACT_PROCESS) =
			(struct process_fact){ NODE + FIRST_PID + i, NODE, FIRST_PID + i, false,
					       job };
	for (uint64_t id = 1; id <= ARRAY_SIZE(names); id++) {
		struct site_fact *site = facts_add(&facts, FACT_SITE);

		*site = (struct site_fact){
			.communicator = id, .node = NODE, .size = size, .job = job
		};
		text_copy(site->name, sizeof(site->name), names[id - 1]);
		for (uint32_t i = 0; i < size; i++)
			*(struct rank_fact *)facts_add(&facts, FACT_RANK) = (struct rank_fact){
				id, NODE + FIRST_PID + i, NODE,
				i,  FIRST_PID + i,	  { .posted = 4811, .done = 4811 }
			};
	}
}

static struct standing *standing(uint64_t communicator, uint32_t rank)
{
	return &((struct rank_fact *)facts.tables[FACT_RANK]
			 .items)[(communicator - 1) * size + rank]
			.standing;
}

static struct blockage *block(uint64_t communicator, uint32_t rank, uint8_t kind, int peer)
{
	struct wait_fact *wait = facts_add(&facts, FACT_WAIT);

	*wait = (struct wait_fact){
		communicator,
		rank,
		{ .waited_ns = LONG_NS, .stalled_ns = LONG_NS, .kind = kind, .peer = peer }
	};
	if (kind < OP_SEND)
		wait->blockage.sequence = standing(communicator, rank)->posted = 4812;
	return &wait->blockage;
}

static void decide(void)
{
	struct picture picture;
	struct finding finding;

	assert_int_equal(picture_draw(&picture, &facts), 0);
	picture_focus(&picture, &job);
	assert_int_equal(judge(&picture, &thresholds, &finding), 0);
	picture_clear(&picture);
	found.health = finding.health;
	found.verdict = finding.verdict;
	found.culprit_count = finding.culprit_count;
	for (uint32_t i = 0; i < finding.culprit_count; i++)
		found.pids[i] = finding.culprits[i].pid;
	memcpy(found.sentence, finding.sentence, sizeof(found.sentence));
}

static void expect(enum health health, enum verdict verdict, const char *words)
{
	decide();
	if (found.health != health || found.verdict != verdict || !strstr(found.sentence, words))
		fail_msg("%s, %s: %s", health_name(found.health), verdict_name(found.verdict),
			 found.sentence);
}

static void absent_rank_is_named(UNUSED void **state)
{
	begin(6);
	for (uint32_t rank = 0; rank < 4; rank++)
		block(1, rank, OP_ALLREDUCE, 0);
	expect(HEALTH_STUCK, VERDICT_ABSENT,
	       "for ranks 4, 5, of which rank 4 (node b, pid 104) last");
	block(1, 4, OP_ALLREDUCE, 0);
	decide();
	assert_string_equal(found.sentence, "all-reduce 4812 on communicator tp0 has waited 31 s "
					    "for rank 5 (node b, pid 105), which last posted 4811");
}

static void any_source_needs_only_one_way_out(UNUSED void **state)
{
	begin(3);
	block(1, 0, OP_RECV, ANY_SOURCE);
	block(1, 1, OP_RECV, 0);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "any of ranks 1, 2, of which rank 2");
	block(2, 2, OP_RECV, 1);
	expect(HEALTH_STUCK, VERDICT_CYCLE, "in a cycle");
}

static void wait_for_any_needs_only_one_way_out(UNUSED void **state)
{
	begin(3);
	block(1, 0, OP_RECV, 1)->is_one_of_many = true;
	block(1, 0, OP_RECV, 2)->is_one_of_many = true;
	block(1, 1, OP_RECV, 0);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "rank 2 (node b, pid 102), which has not posted");
}

static void broadcast_waits_for_its_root_alone(UNUSED void **state)
{
	begin(3);
	block(1, 0, OP_BROADCAST, 2);
	block(2, 1, OP_RECV, 0);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "for rank 2 (node b, pid 102), which last");
}

static void slow_chain_does_not_hide_a_stuck_one(UNUSED void **state)
{
	struct blockage *transfer;

	begin(5);
	block(1, 0, OP_RECV, 1)->stalled_ns += NS_PER_S;
	transfer = block(1, 1, OP_RECV, 2);
	transfer->is_matched = true;
	transfer->stalled_ns = 0;
	expect(HEALTH_HEALTHY, VERDICT_MOVING, "under way");
	block(1, 3, OP_SEND, 4);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "matching receive");
}

static void everyone_present(UNUSED void **state)
{
	struct link_fact *link;

	begin(2);
	block(1, 0, OP_ALLREDUCE, 0);
	block(1, 1, OP_ALLREDUCE, 0);
	expect(HEALTH_STUCK, VERDICT_STALLED, "every rank present");
	((struct site_fact *)facts.tables[FACT_SITE].items)->is_throttled = true;
	expect(HEALTH_DEGRADED, VERDICT_RATE_CAPPED, "rate cap on node b");
	((struct process_fact *)facts.tables[FACT_PROCESS].items)[1].is_stopped = true;
	expect(HEALTH_STUCK, VERDICT_STOPPED, "pid 101), which is stopped");

	link = facts_add(&facts, FACT_LINK);
	*link = (struct link_fact){ 1, NODE, NODE, .cause = { FAULT_LINK, "no route" } };
	expect(HEALTH_STUCK, VERDICT_LINK_DOWN, "which is down: no route");
	*link = (struct link_fact){
		1, NODE, NODE, LONG_NS, .is_over_budget = true, .cause = { FAULT_LIMIT, "QPs" }
	};
	expect(HEALTH_STUCK, VERDICT_OVER_BUDGET, "over budget: QPs");
	link->queued_ns = NS_PER_MS;
	expect(HEALTH_STUCK, VERDICT_STOPPED, "stopped");
}

static void a_message_on_its_way_is_no_cycle(UNUSED void **state)
{
	/* Rank 0's send to rank 1 has tag 0 on communicator 1. A rank that does not wait for its
	 * half waits for another message from the other. */
	static const struct {
		uint64_t communicator, tag;
		int source;
		bool sender_waits, receiver_waits, fits;
	} receives[] = {
		{ 1, 0, 0, true, true, true },	{ 1, 0, ANY_SOURCE, true, true, true },
		{ 1, 0, 0, false, true, true }, { 1, 0, ANY_SOURCE, false, true, true },
		{ 1, 0, 0, true, false, true }, { 1, 0, 0, false, false, false },
		{ 1, 7, 0, true, true, false }, { 2, 0, 0, true, true, false },
		{ 1, 0, 1, true, true, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(receives); i++) {
		struct blockage *receive;

		begin(2);
		block(1, 0, OP_SEND, 1)->is_unawaited = !receives[i].sender_waits;
		receive = block(receives[i].communicator, 1, OP_RECV, receives[i].source);
		receive->tag = receives[i].tag;
		receive->is_unawaited = !receives[i].receiver_waits;
		if (!receives[i].sender_waits)
			block(3, 0, OP_RECV, 1);
		if (!receives[i].receiver_waits)
			block(3, 1, OP_RECV, 0);
		if (!receives[i].fits) {
			expect(HEALTH_STUCK, VERDICT_CYCLE, "blocked on");
			continue;
		}
		expect(HEALTH_STUCK, VERDICT_STALLED, "every rank present");
		((struct site_fact *)facts.tables[FACT_SITE].items)->is_throttled = true;
		expect(HEALTH_DEGRADED, VERDICT_RATE_CAPPED, "rate cap on node b");
	}
}

static void a_cap_on_a_third_node_holds_no_message(UNUSED void **state)
{
	begin(2);
	block(1, 0, OP_RECV, 1)->is_matched = true;
	*(struct site_fact *)facts_add(&facts, FACT_SITE) = (struct site_fact){
		.communicator = 1, .node = 2 * NODE, .size = size, .is_throttled = true
	};
	expect(HEALTH_STUCK, VERDICT_STALLED, "every rank present");
}

static struct domain_fact *await_signal(uint32_t rank, uint32_t suspect)
{
	struct domain_fact *domain = facts_add(&facts, FACT_DOMAIN);

	*domain = (struct domain_fact){
		.communicator = 1, .rank = rank, .waited_ns = LONG_NS, .awaited = suspect
	};
	fault_set(&domain->stall, FAULT_TIMEOUT, "signal %u", 7 + rank);
	return domain;
}

static void one_sided_waits_are_followed(UNUSED void **state)
{
	begin(4);
	await_signal(0, 2);
	expect(HEALTH_STUCK, VERDICT_ABSENT,
	       "rank 2 (node b, pid 102), which has nothing under way (signal 7)");
	block(2, 2, OP_RECV, 3);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "rank 3 (node b, pid 103), which has not posted");

	/* Ranks that suspect each other are in a cycle only if nobody else could signal. */
	begin(3);
	await_signal(0, 1);
	await_signal(1, 0);
	expect(HEALTH_STUCK, VERDICT_ABSENT, "rank 2 (node b, pid 102)");
	assert_int_equal(found.pids[0], FIRST_PID + 2);
	block(2, 2, OP_RECV, 0);
	expect(HEALTH_STUCK, VERDICT_CYCLE, "a one-sided call by rank 1 on communicator tp0");

	begin(2);
	await_signal(0, 1);
	await_signal(1, 0)->is_busy = true;
	expect(HEALTH_STUCK, VERDICT_STALLED, "has waited 31 s (signal 7)");
}

static void first_death_and_its_cause(UNUSED void **state)
{
	begin(3);
	*standing(1, 0) = (struct standing){ .departure = RANK_DIED, .gone_ns = NS_PER_S };
	*standing(2, 2) = (struct standing){ .departure = RANK_DIED, .gone_ns = 2 * NS_PER_S };
	expect(HEALTH_FAILED, VERDICT_DEAD, "pid 102) of communicator dp0 abandoned it");
	facts.tables[FACT_PROCESS].count--;
	expect(HEALTH_FAILED, VERDICT_DEAD, "rank 2 (node b, pid 102) of communicator dp0 died");
	((struct site_fact *)facts.tables[FACT_SITE].items)[2].failure =
		(struct fault){ FAULT_MISMATCH, "differs" };
	expect(HEALTH_FAILED, VERDICT_MISMATCHED, "differs");
}

static void stragglers(UNUSED void **state)
{
	static const struct {
		uint32_t late_ranks, late_laps, late_us, period_us;
		bool takes_turns;
		const char *words;
	} cases[] = {
		{ 1, 32, 20000, 50000, false, "pid 100) of communicator tp0 is a straggler" },
		{ 1, 22, 20000, 50000, false, "22 of the last 32 collectives, by 20 ms" },
		{ 2, 32, 20000, 50000, false, "and so is rank 1" },
		{ 1, 21, 20000, 50000, false, NULL },
		{ 1, 32, 4000, 5000, false, NULL },
		{ 1, 32, 20000, 1000000, false, NULL },
		{ 1, 32, 20000, 50000, true, NULL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		begin(4);
		for (uint32_t rank = 0; rank < size; rank++) {
			standing(1, rank)->period_us = cases[i].period_us;
			for (uint32_t lap = 0; lap < cases[i].late_laps; lap++)
				if ((rank + (cases[i].takes_turns ? lap : 0)) % size >=
				    cases[i].late_ranks)
					standing(1, rank)->took_us[lap] = cases[i].late_us;
		}
		if (cases[i].words)
			expect(HEALTH_DEGRADED, VERDICT_STRAGGLER, cases[i].words);
		else
			expect(HEALTH_HEALTHY, VERDICT_RUNNING, "4 processes");
	}
}

static void largest_pipeline_and_ring(UNUSED void **state)
{
	begin(COMM_MAX_RANKS);
	for (uint32_t rank = 0; rank + 1 < size; rank++)
		block(1, rank, OP_RECV, (int)rank + 1);
	expect(HEALTH_STUCK, VERDICT_ABSENT,
	       "rank 16383 (node b, pid 16483), which has not posted");
	block(1, size - 1, OP_RECV, 0);
	expect(HEALTH_STUCK, VERDICT_CYCLE, "16384 ranks");
}

/* Each process computes, receives or reduces. Returns whom each needs, a bit each. */
static void draw_graph(uint64_t *seed, uint64_t *needs)
{
	uint64_t reducing[4] = { 0 }, choices[MOST_PROCESSES];

	begin(2 + (uint32_t)random_below(seed, MOST_PROCESSES - 1));
	for (uint32_t rank = 0; rank < size; rank++) {
		uint64_t peer = random_below(seed, size);

		choices[rank] = random_below(seed, 6);
		needs[rank] = 0;
		if (choices[rank] >= 1 && choices[rank] <= 3) {
			block(choices[rank], rank, OP_ALLREDUCE, 0);
			reducing[choices[rank]] |= BIT(rank);
		} else if (choices[rank] == 4) {
			block(1, rank, OP_RECV, (int)peer);
			needs[rank] = BIT(peer);
		}
	}
	for (uint32_t rank = 0; rank < size; rank++)
		if (choices[rank] >= 1 && choices[rank] <= 3)
			needs[rank] = low_bits(size) & ~reducing[choices[rank]];
}

static void blame_agrees_with_reachability(UNUSED void **state)
{
	uint32_t seen[VERDICT_UNKNOWN + 1] = { 0 };

	for (uint64_t first = 0; first < SEEDS; first++) {
		uint64_t seed = first, needs[MOST_PROCESSES], reach[MOST_PROCESSES], needed = 0,
			 cyclic = 0;

		draw_graph(&seed, needs);
		memcpy(reach, needs, size * sizeof(*needs));
		for (uint32_t via = 0; via < size; via++)
			for (uint32_t from = 0; from < size; from++)
				reach[from] |= reach[from] & BIT(via) ? reach[via] : 0;
		for (uint32_t rank = 0; rank < size; rank++) {
			needed |= needs[rank];
			cyclic |= reach[rank] & BIT(rank);
		}
		decide();
		seen[found.verdict]++;
		if ((found.verdict == VERDICT_CYCLE) != (cyclic != 0) ||
		    (found.verdict == VERDICT_ABSENT) != (needed && !cyclic))
			fail_msg("seed %zu: %s", (size_t)first, found.sentence);
		for (uint32_t i = 0; i < found.culprit_count; i++) {
			uint32_t rank = found.pids[i] - FIRST_PID;
			uint32_t next = found.pids[(i + 1) % found.culprit_count] - FIRST_PID;

			if (cyclic ? !(needs[rank] & BIT(next))
				   : needs[rank] || !(needed & BIT(rank)))
				fail_msg("seed %zu blames rank %u: %s", (size_t)first, rank,
					 found.sentence);
		}
	}
	assert_true(seen[VERDICT_CYCLE] && seen[VERDICT_ABSENT] && seen[VERDICT_RUNNING]);
}

/* Another daemon's facts may be wrong in any way, and still only yield a sentence of plain text. */
static void damaged_facts_are_judged_or_refused(UNUSED void **state)
{
	for (uint64_t first = 0; first < SEEDS; first++) {
		uint64_t seed = first, needs[MOST_PROCESSES];
		unsigned char *message;
		size_t bytes;

		draw_graph(&seed, needs);
		message = facts_encode(&facts, 0, &bytes);
		facts_clear(&facts);
		assert_int_equal(facts_decode(&facts, message, bytes - 1), -EPROTO);
		for (int i = 0; i < 40; i++)
			message[random_below(&seed, bytes)] = (unsigned char)random_next(&seed);
		if (facts_decode(&facts, message, bytes) < 0)
			assert_int_equal(facts.bytes, 0);
		free(message);
		decide();
		assert_true(found.sentence[0]);
		for (const char *c = found.sentence; *c; c++)
			assert_true((unsigned char)*c >= ' ');
	}
}

static void too_many_facts_are_not_health(UNUSED void **state)
{
	begin(2);
	while (facts_add(&facts, FACT_GATHERING))
		;
	expect(HEALTH_UNKNOWN, VERDICT_UNKNOWN, "more to this job");
}

static void questions(UNUSED void **state)
{
	static const char *const bad[] = { "--after=",	"--after=-1",	    "--after=1s",
					   "--after=0", "--patience=60001", "--job" };
	struct question question;
	struct fault fault;

	assert_int_equal(question_parse("--after=250  -- --my job", &question, &fault), 0);
	assert_string_equal(question.job, "--my job");
	assert_int_equal(question.thresholds.after_ns, 250 * NS_PER_MS);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(question_parse(bad[i], &question, &fault), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(absent_rank_is_named),
		cmocka_unit_test(any_source_needs_only_one_way_out),
		cmocka_unit_test(wait_for_any_needs_only_one_way_out),
		cmocka_unit_test(broadcast_waits_for_its_root_alone),
		cmocka_unit_test(slow_chain_does_not_hide_a_stuck_one),
		cmocka_unit_test(everyone_present),
		cmocka_unit_test(a_message_on_its_way_is_no_cycle),
		cmocka_unit_test(a_cap_on_a_third_node_holds_no_message),
		cmocka_unit_test(one_sided_waits_are_followed),
		cmocka_unit_test(first_death_and_its_cause),
		cmocka_unit_test(stragglers),
		cmocka_unit_test(largest_pipeline_and_ring),
		cmocka_unit_test(blame_agrees_with_reachability),
		cmocka_unit_test(damaged_facts_are_judged_or_refused),
		cmocka_unit_test(too_many_facts_are_not_health),
		cmocka_unit_test(questions),
	};
	int failed = cmocka_run_group_tests(tests, NULL, NULL);

	facts_clear(&facts);
	return failed;
}
