/* Jobs that misbehave beside one that checks its results. Only the offenders may suffer. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/hostile/offender.h"
#include "tests/system/harness/trial.h"

#define PATIENCE_MS 60000
#define SEEDS 6

enum {
	STAGE_WORKING,
	STAGE_ENOUGH,
};

enum {
	BYTES,
	SMALL_VALUES,
	GARBAGE,
	UNREAD_COMPLETIONS,
	UNREAD_ANSWERS,
	DOORBELL,
	AREAS,
	ENTRIES,
	DOMAIN_REQUESTS,
};

static const struct offence offences[] = {
	[BYTES] = { scribble_bytes, .acts = 100, .pause_us = 100, .collects = true },
	[SMALL_VALUES] = { scribble_words, .acts = 200, .pause_us = 50, .collects = true },
	[GARBAGE] = { post_garbage, .acts = 30, .pause_us = 500 },
	[UNREAD_COMPLETIONS] = { do_nothing, .pause_us = 100000 },
	[UNREAD_ANSWERS] = { flood_control_socket, .pause_us = 100, .collects = true },
	[DOORBELL] = { ring_doorbell, .collects = true },
	[AREAS] = { scribble_on_area, .acts = 100, .pause_us = 50, .has_domain = true },
	[ENTRIES] = { post_wild_entries, .acts = 100, .pause_us = 50, .has_domain = true },
	[DOMAIN_REQUESTS] = { send_domain_requests, .acts = 40, .pause_us = 100,
			      .has_domain = true },
};

static void pass_messages(const struct rank *self, uint64_t round)
{
	int next = (self->rank + 1) % self->size,
	    before = (self->rank + self->size - 1) % self->size;
	size_t bytes = round % 2 ? 100 : 100 * KIB;
	struct buffer sent = buffer_of(self, round / 2 % 2, bytes, round + self->rank);
	struct buffer received = buffer_new(self, PRIVATE, bytes);
	rail_request *request;

	CHECK_OK(rail_recv(self->comm, received.data, bytes, RAIL_U8, before, 0, NULL, &request));
	CHECK_OK(rail_send(self->comm, sent.data, bytes, RAIL_U8, next, 0, NULL, NULL));
	CHECK_OK(rail_wait(request));
	pattern_check(received.data, bytes, round + before);
	buffer_free(&sent);
	buffer_free(&received);
}

/* Each rank's note is the number of rounds that it has finished. */
static void victim(struct rank *self)
{
	int32_t enough = 0;

	stage_reach(self->job, STAGE_WORKING);
	for (uint64_t round = 0; !enough; round++) {
		trial_run((struct trial){ .kind = round % COLLECTIVES,
					  .type = RAIL_I32,
					  .op = RAIL_SUM,
					  .count = round / COLLECTIVES % 2 ? 100 : 20000,
					  .memory = round % MEMORIES,
					  .seed = round },
			  self);
		pass_messages(self, round);
		self->job->notes[self->rank]++;
		enough = (int32_t)self->job->stages[STAGE_ENOUGH];
		CHECK_OK(rail_allreduce(self->comm, &enough, &enough, 1, RAIL_I32, RAIL_MAX, NULL,
					NULL));
	}
}

static void await_rounds(struct job *victims, uint64_t rounds)
{
	uint64_t goal = victims->notes[0] + rounds;

	AWAIT_WITHIN(PATIENCE_MS, victims->notes[0] >= goal);
}

/* Status reads the offender's segment too, and must answer whatever is there. */
static void await_end(const struct job *offenders, int nodes)
{
	for (int rank = 0; rank < offenders->size; rank++)
		AWAIT_WITHIN(PATIENCE_MS, status_number(rank % nodes, "version") > 0 &&
						  offenders->ranks[rank].ended);
}

static void check_recovery(int node)
{
	pid_t daemon = node_process(node)->pid;

	node_await_empty(node);
	CHECK_EQUAL(status_number(node, "budgets.signals.used"), 0);
	AWAIT_WITHIN(PATIENCE_MS, process_memfd_bytes(daemon) == 0);
	AWAIT_WITHIN(PATIENCE_MS, process_rests(daemon));
}

static void only_the_offender_suffers(const struct scenario *scenario)
{
	const struct offence *offence = &offences[scenario->argument];
	const char *chosen = getenv("HOSTILE_SEED");
	uint64_t first = chosen ? strtoull(chosen, NULL, 10) * SEEDS : 0;
	int nodes = scenario->placement[1] == '1' ? 2 : 1;
	struct job *victims = job_start(
		&(struct scenario){ .main = victim, .placement = nodes == 2 ? "01" : "00" });

	stage_await(victims, STAGE_WORKING, victims->size);
	for (uint64_t seed = first; seed < first + (offence->acts ? SEEDS : 1); seed++) {
		struct job *offenders;

		check_context("seed %" PRIu64, seed);
		offenders = offender_start(offence, scenario->placement, seed);
		await_rounds(victims, offence->acts ? 1 : 2 * COLLECTIVES);
		for (int rank = 0; !offence->acts && rank < offenders->size; rank++)
			if (!offenders->ranks[rank].ended)
				job_kill(offenders, rank);
		await_end(offenders, nodes);
		for (int node = 0; node < nodes; node++) {
			AWAIT_WITHIN(PATIENCE_MS,
				     status_number(node, "budgets.communicators.used") == 1);
			AWAIT_WITHIN(PATIENCE_MS,
				     status_number(node, "budgets.clients.used") == 2 / nodes);
		}
	}
	await_rounds(victims, COLLECTIVES);
	/* The victim shares the link, so the offender must not even have made it start over. */
	for (int node = 0; nodes > 1 && node < nodes; node++)
		CHECK_THAT(!*status_text(node, "links.0.trouble"), "the link broke: %s",
			   status_text(node, "links.0.trouble"));
	stage_reach(victims, STAGE_ENOUGH);
	job_wait(victims);
	for (int node = 0; node < nodes; node++)
		check_recovery(node);
}

#define OFFENCE(where, which)                                                            \
	DRIVEN(only_the_offender_suffers, where, .argument = (which), .variant = #which, \
	       .limit_s = 120)
#define ON_ONE_NODE_AND_TWO(which) OFFENCE("00", which), OFFENCE("010", which)

static const struct scenario scenarios[] = {
	ON_ONE_NODE_AND_TWO(BYTES),
	ON_ONE_NODE_AND_TWO(SMALL_VALUES),
	ON_ONE_NODE_AND_TWO(GARBAGE),
	ON_ONE_NODE_AND_TWO(UNREAD_COMPLETIONS),
	ON_ONE_NODE_AND_TWO(UNREAD_ANSWERS),
	ON_ONE_NODE_AND_TWO(DOORBELL),
	OFFENCE("010", AREAS),
	OFFENCE("010", ENTRIES),
	OFFENCE("010", DOMAIN_REQUESTS),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
