/*
 * Random messages and transfers both ways, with cuts, stalls and cancels, over the transport that
 * the argument names. The rig holds the links to their promises. LINK_SEEDS sets how many to try.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/link/wire.h"
#include "tests/link/random.h"
#include "tests/link/rig.h"
#include "tests/link/testing.h"

#define ACTIONS 120
#define SPARE_SEEDS 200

struct tally {
	uint64_t epochs, resent, arrived, cancelled;
};

static enum medium medium;

static uint64_t pick(struct rig *rig, uint64_t limit)
{
	return random_below(&rig->random, limit);
}

static void cancel_recent_flow(struct rig *rig)
{
	struct flow *flow = &rig->flows[rig->flow_count - 1 - pick(rig, MIN(rig->flow_count, 3))];

	if (pick(rig, 2))
		rig_cancel_receive(flow);
	else
		rig_cancel_source(flow);
}

static void stall(struct rig *rig, bool stalled)
{
	if (rig->net)
		memory_net_stall(rig->net, stalled);
}

/* By the time of the fetch, any part of the push may have come. */
static void offer_then_fetch(struct rig *rig, struct side *side)
{
	struct flow *flow = rig_offer(side, 1 + pick(rig, LINK_PUSH_BYTES >> pick(rig, 4)));

	for (uint64_t steps = pick(rig, 60); steps; steps--)
		rig_step(rig);
	rig_fetch(flow);
}

static void act(struct rig *rig)
{
	struct side *side = &rig->sides[rig->loops ? 0 : pick(rig, 2)];
	uint64_t choice = pick(rig, 100);

	if (choice < 3)
		rig_send(side, 1200, 16);
	else if (choice < 25)
		rig_send(side, 1 + (uint32_t)pick(rig, 12), LINK_MESSAGE_BYTES >> pick(rig, 10));
	else if (choice < 35)
		offer_then_fetch(rig, side);
	else if (choice < 55 || !rig->flow_count)
		rig_transfer(side, 1 + pick(rig, rig_scaled(600 * KIB) >> pick(rig, 8)), NULL);
	else if (choice < 72)
		cancel_recent_flow(rig);
	else if (choice < 78)
		rig_cut(rig, (enum memory_cut)pick(rig, 3));
	else if (choice < 80)
		rig->dial = true;
	else if (choice < 84)
		rig_skip(rig, LINK_CANCEL_NS);
	else if (choice < 92)
		stall(rig, !pick(rig, 4));
	else
		side->frozen = !pick(rig, 4);
}

/* Only a cancel may end a transfer early; the other end then waits to be cancelled too. */
static void cancel_partners(struct rig *rig)
{
	for (struct flow *flow = rig->flows; flow < rig->flows + rig->flow_count; flow++) {
		if (!flow->source.cancelled && !flow->receive.cancelled)
			continue;
		rig_cancel_source(flow);
		rig_cancel_receive(flow);
	}
}

static const char *run_seed(uint64_t seed, bool fenced, struct tally *tally)
{
	static const uint64_t rates[] = { 0, 500000000, 5000000000 };
	struct rig *rig = rig_new(medium, seed, rates[seed % ARRAY_SIZE(rates)]);
	const char *violation;

	if (seed % 8 == 7)
		rig_loop(rig);
	if (!fenced)
		memory_net_remove_fences(rig->net);
	for (int i = 0; i < ACTIONS; i++) {
		act(rig);
		for (uint64_t steps =
			     pick(rig, (rig->net || rig->fabrics ? 400 : 60) >> pick(rig, 5));
		     steps; steps--)
			rig_step(rig);
	}
	stall(rig, false);
	rig->sides[0].frozen = rig->sides[1].frozen = false;
	cancel_partners(rig);
	rig_finish(rig);

	tally->epochs += rig->epoch;
	tally->resent += rig_stats(&rig->sides[0]).bytes_resent;
	for (uint32_t i = 0; i < rig->flow_count; i++) {
		tally->arrived += rig->flows[i].receive_result == 0;
		tally->cancelled += rig->flows[i].receive_result == -ECANCELED;
	}
	violation = rig->violation;
	rig_free(rig);
	return violation;
}

static bool covers_every_case(const struct tally *tally, uint64_t seeds)
{
	return tally->epochs > 2 * seeds && tally->arrived && tally->cancelled && tally->resent;
}

/* Over a real transport, whether a cut catches anything in flight depends on timing. */
static void test_links_keep_their_promises(UNUSED void **state)
{
	const char *setting = getenv("LINK_SEEDS");
	uint64_t seeds = medium == MEDIUM_MEMORY ? 150 : 30;
	struct tally tally = { 0 };

	if (setting)
		seeds = strtoull(setting, NULL, 10);
	for (uint64_t seed = 0;
	     seed < seeds || (seed < seeds + SPARE_SEEDS && !covers_every_case(&tally, seeds));
	     seed++) {
		const char *violation = run_seed(seed, true, &tally);

		if (violation)
			fail_msg("seed %lu: %s", seed, violation);
	}
	print_message("%lu connections, %lu transfers arrived, %lu cancelled, %lu bytes resent\n",
		      tally.epochs, tally.arrived, tally.cancelled, tally.resent);
	assert_true(covers_every_case(&tally, seeds));
}

static void test_a_missing_fence_is_caught(UNUSED void **state)
{
	const char *violation = NULL;
	struct tally tally = { 0 };

	for (uint64_t seed = 0; seed < 150 && !violation; seed++)
		violation = run_seed(seed, false, &tally);
	assert_non_null(violation);
	assert_string_equal(violation, "a write landed after `done`");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest everywhere[] = { cmocka_unit_test(test_links_keep_their_promises) };
	const struct CMUnitTest simulated[] = { cmocka_unit_test(test_a_missing_fence_is_caught) };
	int status = rig_choose_medium(argc, argv, &medium);

	if (!status)
		status = cmocka_run_group_tests(everywhere, NULL, NULL);
	if (!status && medium == MEDIUM_MEMORY)
		status = cmocka_run_group_tests(simulated, NULL, NULL);
	return status;
}
