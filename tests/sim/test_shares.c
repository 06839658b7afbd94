/*
 * Who gets the wire and the thread, on whole engines and a simulated clock. Node 0 has one wire of
 * 2 Gbit/s each way, which all of its links on rail 0 share. Rail 1 is a tenth as fast.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/domains.h"
#include "tests/sim/ranks.h"

#define BYTES_PER_MS UINT64_C(250000)
#define MBIT UINT64_C(1000000)
#define SLOW_RAIL 1
#define WARM_UP_MS UINT64_C(250)
#define SPAN_MS UINT64_C(300)
#define MAX_DEPTH 16

struct job {
	struct share_terms terms;
	struct meter meters[2]; /* of its senders, and of its receivers */
	uint64_t per_ms;
};

/* Messages from rank 0 to rank 1, so many at a time. */
struct stream {
	struct sim_comm *comm;
	struct sim_buffer *from, *to;
	struct sim_operation *receives[MAX_DEPTH];
	uint64_t posted_ns[MAX_DEPTH], longest_ns;
	uint32_t depth;
};

/* Puts from rank 0 to rank 1, or gets by rank 1, as fast as the ring takes them. */
struct flood {
	struct sim_domain ends[2];
	uint64_t bytes;
	bool gets;
};

static struct sim *sim;
static struct job heavy, light;
static struct stream streams[SIM_MAX_COMMS];
static struct flood floods[SIM_MAX_COMMS];
static uint32_t stream_count, flood_count;

static void refill(struct stream *stream, uint32_t at)
{
	struct sim_rank *ranks = stream->comm->ranks;

	if (stream->receives[at] && !stream->receives[at]->ended)
		return;
	if (stream->receives[at]) {
		sim_check_succeeded(stream->receives[at]);
		stream->longest_ns = MAX(stream->longest_ns, sim->now_ns - stream->posted_ns[at]);
	}
	stream->posted_ns[at] = sim->now_ns;
	stream->receives[at] = sim_post_message(&ranks[1], OP_RECV, 0, 0, stream->to);
	sim_post_message(&ranks[0], OP_SEND, 1, 0, stream->from);
}

static void fill_ring(const struct flood *flood)
{
	const struct sim_domain *poster = &flood->ends[flood->gets];

	while (sim_domain_has_room(poster, 0))
		assert_int_equal((flood->gets ? rail_dev_get : rail_dev_put)(
					 &poster->dev, 0, rail_in_world(!flood->gets), sim_at(0),
					 sim_at(0), flood->bytes, rail_quiet()),
				 0);
}

static void keep_streams_going(UNUSED struct sim *running)
{
	for (uint32_t i = 0; i < flood_count; i++)
		fill_ring(&floods[i]);
	for (struct stream *stream = streams; stream < streams + stream_count; stream++)
		for (uint32_t at = 0; at < stream->depth; at++)
			refill(stream, at);
}

static void set_terms(const struct stream *stream, struct job *job)
{
	for (uint32_t rank = 0; rank < 2; rank++) {
		struct share_terms terms = job->terms;

		terms.meter = job->terms.meter ? job->terms.meter + rank : &job->meters[rank];
		sim_set_terms(stream->comm, rank, &terms);
	}
}

static struct stream *add_on(struct job *job, uint32_t from, uint32_t to, uint32_t rail,
			     uint64_t bytes, uint32_t depth)
{
	struct stream *stream = &streams[stream_count++];

	*stream = (struct stream){ .comm = sim_pair_new(sim, from, to, rail), .depth = depth };
	stream->from = sim_buffer_new(&stream->comm->ranks[0], bytes / 4, stream_count);
	stream->to = sim_buffer_new(&stream->comm->ranks[1], bytes / 4, 0);
	set_terms(stream, job);
	return stream;
}

static struct stream *add_bulk(struct job *job, uint32_t from, uint32_t to)
{
	return add_on(job, from, to, 0, MIB, 2);
}

static struct flood *add_flood(struct job *job, uint32_t from, uint32_t to, uint64_t bytes)
{
	struct sim_comm *comm = add_on(job, from, to, 0, 0, 0)->comm;
	struct flood *flood = &floods[flood_count++];

	*flood = (struct flood){ .bytes = bytes };
	for (uint32_t rank = 0; rank < 2; rank++)
		sim_domain_open(&flood->ends[rank], &comm->ranks[rank], 1,
				(rail_shape){ .contexts = 1, .ring_entries = 64 }, bytes);
	return flood;
}

static int begin(UNUSED void **state)
{
	sim = sim_new(1, 4, 8);
	sim->tuning = tuning_default(8);
	sim->tuning.network_window = 128 * KIB; /* for finer counts */
	sim->meddle = keep_streams_going;
	memory_net_shape(sim->net, 0, BYTES_PER_MS, 20 * NS_PER_US);
	memory_net_shape(sim->net, SLOW_RAIL, BYTES_PER_MS / 10, 20 * NS_PER_US);
	heavy = (struct job){ .terms = { 1, 100, 300, "heavy", NULL, false } };
	light = (struct job){ .terms = { 1, 100, 100, "light", NULL, false } };
	stream_count = flood_count = 0;
	return 0;
}

static int end(UNUSED void **state)
{
	sim->meddle = NULL;
	sim_run(sim);
	for (struct stream *stream = streams; stream < streams + stream_count; stream++)
		assert_memory_equal(stream->from->words, stream->to->words, stream->to->bytes);
	sim_free(sim);
	return 0;
}

static uint64_t served(const struct job *job)
{
	return job->meters[1].served[SHARE_RECEIVE] + job->meters[1].served[SHARE_PROXY];
}

static void measure_for(uint64_t warm_up_ms, uint64_t span_ms)
{
	uint64_t heavy_before, light_before;

	sim_run_for(sim, warm_up_ms * NS_PER_MS);
	heavy_before = served(&heavy);
	light_before = served(&light);
	for (uint32_t i = 0; i < stream_count; i++)
		streams[i].longest_ns = 0;
	sim_run_for(sim, span_ms * NS_PER_MS);
	heavy.per_ms = (served(&heavy) - heavy_before) / span_ms;
	light.per_ms = (served(&light) - light_before) / span_ms;
}

static void measure(void)
{
	measure_for(WARM_UP_MS, SPAN_MS);
}

#define assert_near(value, expected, percent)                        \
	assert_in_range(value, (expected) * (100 - (percent)) / 100, \
			(expected) * (100 + (percent)) / 100)

static void expect_three_to_one(void)
{
	measure();
	assert_near(heavy.per_ms, 3 * light.per_ms, 10);
	assert_near(heavy.per_ms + light.per_ms, BYTES_PER_MS, 8);
}

static void test_more_communicators_get_no_more(UNUSED void **state)
{
	add_bulk(&heavy, 1, 0);
	for (int i = 0; i < 8; i++)
		add_bulk(&light, 1, 0);
	expect_three_to_one();
}

static void test_the_gaps_between_operations_are_made_up(UNUSED void **state)
{
	add_on(&heavy, 1, 0, 0, MIB, 1);
	add_bulk(&light, 1, 0);
	expect_three_to_one();
}

static void test_a_receiver_shares_its_wire_among_senders(UNUSED void **state)
{
	add_bulk(&heavy, 1, 0);
	for (uint32_t node = 1; node <= 3; node++)
		add_bulk(&light, node, 0);
	expect_three_to_one();
}

static void test_a_sender_shares_its_wire_among_receivers(UNUSED void **state)
{
	add_bulk(&heavy, 0, 1);
	add_bulk(&light, 0, 2);
	add_bulk(&light, 0, 3);
	expect_three_to_one();
}

static void test_a_slow_sender_leaves_the_wire_to_others(UNUSED void **state)
{
	add_on(&heavy, 1, 0, SLOW_RAIL, MIB, 2);
	add_bulk(&light, 2, 0);
	measure_for(2 * WARM_UP_MS, SPAN_MS);
	assert_near(heavy.per_ms, BYTES_PER_MS / 10, 10);
	assert_near(light.per_ms, BYTES_PER_MS, 12);
}

static void test_a_dead_link_leaves_the_wire_to_others(UNUSED void **state)
{
	add_on(&heavy, 1, 0, SLOW_RAIL, MIB, 2);
	add_bulk(&light, 2, 0);
	sim_run_for(sim, WARM_UP_MS * NS_PER_MS);
	memory_net_black_hole(sim->net, SLOW_RAIL, 3);
	measure();
	memory_net_black_hole(sim->net, SLOW_RAIL, 0);
	assert_int_equal(heavy.per_ms, 0);
	assert_near(light.per_ms, BYTES_PER_MS, 12);
}

static void test_a_faster_link_beside_it_flattens_no_weights(UNUSED void **state)
{
	static struct job third = { .terms = { 1, 100, 1, "third", NULL, false } };

	add_on(&heavy, 1, 0, SLOW_RAIL, MIB, 2);
	add_on(&light, 1, 0, SLOW_RAIL, MIB, 2);
	add_bulk(&third, 2, 0);
	measure_for(2 * SPAN_MS, 2 * SPAN_MS);
	assert_near(heavy.per_ms, 3 * light.per_ms, 10);
}

static void test_small_pieces_get_no_more(UNUSED void **state)
{
	add_bulk(&heavy, 1, 0);
	for (int i = 0; i < 4; i++)
		add_on(&light, 1, 0, 0, 16 * KIB, MAX_DEPTH);
	expect_three_to_one();
}

static void test_small_pieces_share_by_weight(UNUSED void **state)
{
	add_on(&heavy, 1, 0, 0, 32 * KIB, MAX_DEPTH);
	for (int i = 0; i < 4; i++)
		add_on(&light, 1, 0, 0, 32 * KIB, MAX_DEPTH);
	expect_three_to_one();
}

static void test_a_short_message_waits_for_one_window(UNUSED void **state)
{
	const struct stream *ping = add_on(&light, 1, 0, 0, KIB, 1);

	sim_run_for(sim, 30 * NS_PER_MS);
	for (uint32_t node = 1; node <= 3; node++)
		add_bulk(&heavy, node, 0);
	measure();
	/* Three links' own windows would be 1.6 ms. */
	assert_in_range(ping->longest_ns, 1, NS_PER_MS);
	assert_near(heavy.per_ms, BYTES_PER_MS, 8);
}

static void test_a_jobs_weight_adds_nothing_to_its_tenants(UNUSED void **state)
{
	heavy.terms = (struct share_terms){ 1, 30, 1, "same", NULL, false };
	light.terms = (struct share_terms){ 2, 10, 10000, "same", NULL, false };
	add_bulk(&heavy, 1, 0);
	add_bulk(&light, 1, 0);
	expect_three_to_one();

	heavy.terms.tenant_weight = 10;
	set_terms(&streams[0], &heavy);
	measure();
	assert_near(heavy.per_ms, light.per_ms, 5);
}

static void test_a_cap_at_either_end_leaves_the_rest_to_others(UNUSED void **state)
{
	light.terms.tenant = 2;
	add_bulk(&heavy, 1, 0);
	add_bulk(&light, 1, 0);
	for (int side = 0; side < 2; side++) {
		heavy.meters[side].bits_per_s = 200 * MBIT;
		measure();
		heavy.meters[side].bits_per_s = 0;
		assert_near(heavy.per_ms, BYTES_PER_MS / 10, 5);
		assert_near(light.per_ms, BYTES_PER_MS * 9 / 10, 5);
	}
	measure();
	assert_near(heavy.per_ms, BYTES_PER_MS / 2, 8);
}

static void test_a_cap_holds_small_pieces_too(UNUSED void **state)
{
	add_on(&heavy, 1, 0, 0, 4 * KIB, MAX_DEPTH);
	for (int side = 0; side < 2; side++) {
		heavy.meters[side].bits_per_s = 200 * MBIT;
		/* A receiver lets a whole arena of credit through at a time. */
		measure_for(WARM_UP_MS, 5 * SPAN_MS);
		heavy.meters[side].bits_per_s = 0;
		assert_near(heavy.per_ms, BYTES_PER_MS / 10, 3);
	}
}

static void test_a_receivers_cap_holds_small_collectives(UNUSED void **state)
{
	const struct stream *stream = add_on(&heavy, 1, 0, 0, 16 * KIB, 0);
	struct descriptor sum = { .signature = { .kind = OP_ALLREDUCE, .count = 4 * KIB } };
	struct sim_rank *ranks = stream->comm->ranks;
	uint64_t began_ns = sim->now_ns;

	heavy.meters[1].bits_per_s = 80 * MBIT;
	for (int call = 0; call < 400; call++) {
		sim_post(&ranks[0], sum, stream->from, stream->from);
		sim_post(&ranks[1], sum, stream->to, stream->to);
		sim_run(sim);
	}
	assert_near(heavy.meters[1].served[SHARE_RECEIVE] * NS_PER_MS / (sim->now_ns - began_ns),
		    10000, 8);
}

static uint64_t received_by(const struct stream *stream)
{
	struct engine_report report = { 0 };
	uint64_t messages = 0;

	sim_apply(sim, 0, &(struct engine_command){ .kind = ENGINE_REPORT, .report = &report });
	for (size_t i = 0; i < report.site_count; i++)
		if ((report.sites[i].key & ~SITE_INDEX_MASK) == stream->comm->id)
			messages = report.sites[i].ranks[0].messages_done;
	free(report.sites);
	free(report.links);
	return messages * stream->to->bytes;
}

static void test_weights_divide_what_a_cap_leaves(UNUSED void **state)
{
	light.terms.meter = heavy.meters;
	heavy.meters[0].bits_per_s = 800 * MBIT;
	add_on(&light, 1, 0, 0, 256 * KIB, 4);
	add_on(&heavy, 1, 0, 0, 256 * KIB, 4);
	measure();
	assert_near(heavy.per_ms, 100000, 3);
	assert_near(received_by(&streams[1]), 3 * received_by(&streams[0]), 10);
}

static void test_the_threads_time_goes_by_weight(UNUSED void **state)
{
	add_on(&heavy, 0, 0, 0, MIB, 2);
	for (int i = 0; i < 4; i++)
		add_on(&light, 0, 0, 0, MIB, 2);
	measure_for(5, 30);
	assert_true(light.per_ms > 0);
	assert_near(heavy.per_ms, 3 * light.per_ms, 10);
}

static void expect_caps_to_hold(void)
{
	for (int side = 0; side < 2; side++) {
		heavy.meters[side].bits_per_s = 200 * MBIT;
		measure();
		heavy.meters[side].bits_per_s = 0;
		assert_near(heavy.per_ms, BYTES_PER_MS / 10, 6);
	}
}

static void test_a_cap_holds_small_puts(UNUSED void **state)
{
	add_flood(&heavy, 1, 0, 4 * KIB);
	expect_caps_to_hold();
}

static void test_a_cap_holds_large_puts(UNUSED void **state)
{
	add_flood(&heavy, 1, 0, 64 * KIB);
	expect_caps_to_hold();
}

static void test_a_cap_holds_gets(UNUSED void **state)
{
	add_flood(&heavy, 1, 0, 16 * KIB)->gets = true;
	expect_caps_to_hold();
}

static void test_small_puts_get_no_more(UNUSED void **state)
{
	add_bulk(&heavy, 1, 0);
	add_flood(&light, 1, 0, 16 * KIB);
	expect_three_to_one();
}

static void test_large_puts_get_their_share(UNUSED void **state)
{
	add_flood(&heavy, 1, 0, 128 * KIB);
	add_bulk(&light, 1, 0);
	expect_three_to_one();
}

static void test_puts_share_the_threads_time(UNUSED void **state)
{
	add_on(&heavy, 0, 0, 0, MIB, 2);
	add_flood(&light, 0, 0, 64 * KIB);
	measure_for(5, 30);
	assert_true(light.per_ms > 0);
	assert_near(heavy.per_ms, 3 * light.per_ms, 10);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_more_communicators_get_no_more),
		TEST(test_the_gaps_between_operations_are_made_up),
		TEST(test_a_receiver_shares_its_wire_among_senders),
		TEST(test_a_sender_shares_its_wire_among_receivers),
		TEST(test_a_slow_sender_leaves_the_wire_to_others),
		TEST(test_a_dead_link_leaves_the_wire_to_others),
		TEST(test_a_faster_link_beside_it_flattens_no_weights),
		TEST(test_small_pieces_get_no_more),
		TEST(test_small_pieces_share_by_weight),
		TEST(test_a_short_message_waits_for_one_window),
		TEST(test_a_jobs_weight_adds_nothing_to_its_tenants),
		TEST(test_a_cap_at_either_end_leaves_the_rest_to_others),
		TEST(test_a_cap_holds_small_pieces_too),
		TEST(test_a_receivers_cap_holds_small_collectives),
		TEST(test_weights_divide_what_a_cap_leaves),
		TEST(test_the_threads_time_goes_by_weight),
		TEST(test_a_cap_holds_small_puts),
		TEST(test_a_cap_holds_large_puts),
		TEST(test_a_cap_holds_gets),
		TEST(test_small_puts_get_no_more),
		TEST(test_large_puts_get_their_share),
		TEST(test_puts_share_the_threads_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
