/* Enlisting, using, losing and dismissing a relay. Every result is checked by its rank. */
#include <stdio.h>
#include <string.h>

#include "tests/relays/quad.h"

/* The whole answer to a request on the status socket. */
static const char *answer_of(int node, const char *line)
{
	static char text[64 * KIB];
	FILE *stream = fdopen(request_send(node, line), "r");

	CHECK(stream);
	text[fread(text, 1, sizeof(text) - 1, stream)] = '\0';
	fclose(stream);
	return text;
}

static void await_reason(const char *words)
{
	AWAIT_WITHIN(SETTLE_MS, strstr(status_text(0, RELAY_FIELD("reason")), words));
	CHECK_EQUAL(status_number(0, RELAY_FIELD("available")), 0);
}

/* ---- Results ---- */

/* A slow machine may have missed the relay at the join, or have taken it for silent since. */
static void await_relay(const struct rank *self)
{
	AWAIT_WITHIN(SETTLE_MS, status_number(self->node, RELAY_FIELD("available")) == 1);
	rank_sync(self);
}

/* With an argument, each waits for the relay. */
static void every_flow(struct rank *self)
{
	static const struct trial trials[] = {
		{ .kind = ALLREDUCE, .type = RAIL_F32, .op = RAIL_MAX, .memory = SHARED },
		{ .kind = ALLREDUCE, .type = RAIL_I32, .op = RAIL_AVG, .in_place = true },
		{ .kind = ALLREDUCE, .type = RAIL_F32, .op = RAIL_SUM, .exact = true },
		{ .kind = REDUCE, .type = RAIL_I32, .op = RAIL_PROD, .root = 1, .memory = MIXED },
		{ .kind = BROADCAST, .type = RAIL_I32, .root = 2, .memory = PRIVATE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		struct trial trial = trials[i];

		trial.count = LARGE_BYTES / 8 + 3;
		trial.seed = i;
		if (self->argument)
			await_relay(self);
		trial_run(trial, self);
	}
	exchange(self, LARGE_BYTES + 5, MIXED, 7);
	exchange(self, 64, SHARED, 8);
}

static void results_are_right_through_a_relay(const struct scenario *scenario)
{
	quad_start("0123");
	job_wait(job_start(&(struct scenario){
		.placement = scenario->placement, .main = every_flow, .argument = true }));
	for (int node = 0; node <= RELAY; node++)
		quad_await_refund(node);
	CHECK(quad_forwarded(RELAY) > (int64_t)LARGE_BYTES);
	CHECK(status_number(RELAY, "relaying.reduced_bytes") > 0);
}

static void status_tells_who_relays(const struct scenario *scenario)
{
	struct job *job;
	int64_t forwarded;

	quad_start("0123");
	job = worker_start(scenario->placement);
	worker_await_relay(job);
	CHECK_WORDS(status_text(1, RELAY_FIELD("node")), "node-3");
	CHECK(status_number(1, COMM_FIELD("wiring.packed_collectives")) > 0);
	CHECK_EQUAL(status_number(RELAY, "relaying.serving"), 1);
	CHECK_EQUAL(status_number(RELAY, "communicators.#"), 0);
	CHECK_WORDS(status_text(RELAY, "relaying.communicators." COMM_NAME ".nodes.2"), "node-2");
	CHECK_EQUAL(status_number(RELAY, "relaying.communicators." COMM_NAME ".buffer_bytes"),
		    status_number(RELAY, "budgets.relay_memory.used"));
	CHECK(strstr(answer_of(RELAY, "metrics"), "\nrailyard_relay_communicators 1\n"));
	CHECK(strstr(answer_of(0, "metrics"), "relay=\"node-3\"}"));
	forwarded = quad_forwarded(RELAY);
	worker_stop(job);
	quad_await_refund(RELAY);
	CHECK(quad_forwarded(RELAY) >= forwarded);
	CHECK(strstr(answer_of(RELAY, "metrics"),
		     text_of("\nrailyard_relay_forwarded_bytes_total %lld\n",
			     (long long)quad_forwarded(RELAY))));
}

static void shrink_and_use(struct rank *self)
{
	const int excluded = RELAY;
	rail_comm *whole = self->comm;

	if (self->rank != RELAY) {
		CHECK_OK(rail_comm_shrink(
			whole, &excluded, 1, 0,
			&(rail_comm_options){ .size = sizeof(rail_comm_options), .name = "shrunk" },
			&self->comm));
		AWAIT_WITHIN(SETTLE_MS,
			     status_number(self->node,
					   "communicators.shrunk.wiring.relays.0.available") == 1);
		CHECK_OK(rail_barrier(self->comm, NULL, NULL));
		trial_run((struct trial){ .kind = ALLREDUCE,
					  .type = RAIL_I32,
					  .op = RAIL_SUM,
					  .count = LARGE_BYTES / 4 },
			  &(struct rank){ self->job, self->rank, RELAY, self->node, RELAY, 0,
					  self->client, self->comm });
		CHECK_OK(rail_comm_destroy(self->comm));
		self->comm = whole;
	}
	rank_sync(self);
}

static void a_node_that_is_shrunk_away_relays(const struct scenario *scenario)
{
	quad_start("0123");
	job_wait(job_start(
		&(struct scenario){ .placement = scenario->placement, .main = shrink_and_use }));
	quad_await_refund(RELAY);
	CHECK(quad_forwarded(RELAY) > 0);
}

/* ---- Refusals ---- */

static void link_relay_no_is_obeyed(const struct scenario *scenario)
{
	quad_start("0123");
	for (int node = scenario->argument; node <= RELAY; node++)
		request_grant(node, "set link.relay=no");
	job_wait(job_start(
		&(struct scenario){ .placement = scenario->placement, .main = every_flow }));
	for (int node = scenario->argument; node <= RELAY; node++)
		CHECK_EQUAL(quad_forwarded(node), 0);
	CHECK_EQUAL(status_number(RELAY, "links.#"), 0);
}

static void a_relay_resigns_and_returns(const struct scenario *scenario)
{
	static const char *const requests[][3] = {
		{ "set link.relay=no", "link.relay", "set link.relay=yes" },
		{ "drain", "draining", "drain cancel" },
	};
	struct job *job;

	quad_start("0123");
	job = worker_start(scenario->placement);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		int64_t forwarded;

		worker_await_relay(job);
		worker_begin_step(job);
		request_grant(RELAY, requests[i][0]);
		worker_await_step(job);
		quad_await_refund(RELAY);
		await_reason(requests[i][1]);
		forwarded = quad_forwarded(RELAY);
		worker_step(job);
		CHECK_EQUAL(quad_forwarded(RELAY), forwarded);
		request_grant(RELAY, requests[i][2]);
	}
	worker_await_relay(job);
	CHECK_WORDS(answer_of(1, "events recent"), "relay_lost", "relay_enlisted");
	worker_stop(job);
}

static void the_budget_bounds_relaying(const struct scenario *scenario)
{
	struct job *first, *second;
	int64_t one;

	quad_start("0123");
	first = worker_start(scenario->placement);
	worker_await_relay(first);
	one = status_number(RELAY, "budgets.relay_memory.used");
	request_grant(RELAY, text_of("set budget.relay_memory=%lld", (long long)one + 1));
	second = worker_start(scenario->placement);
	worker_step(second);
	AWAIT_WITHIN(SETTLE_MS, status_number(RELAY, "relaying.refusals") > 0);
	CHECK_WORDS(answer_of(RELAY, "events recent"), "budget.relay_memory", COMM_NAME " (id");
	CHECK_EQUAL(status_number(RELAY, "budgets.relay_memory.used"), one);
	AWAIT_WITHIN(SETTLE_MS, strstr(status_text(0, "communicators.1.wiring.relays.0.reason"),
				       "budget.relay_memory"));
	worker_stop(first);
	worker_await_relay(second);
	worker_stop(second);
	quad_await_refund(RELAY);
}

/* ---- Losses ---- */

enum loss {
	KILLED,
	STOPPED,
};

/* The relay is stopped first, so that the operation is sure to be waiting for it. */
static void an_operation_outlives_its_relay(const struct scenario *scenario)
{
	struct job *job;

	quad_start("0123");
	job = worker_start(scenario->placement);
	worker_await_relay(job);
	process_freeze(node_process(RELAY));
	worker_begin_step(job);
	if (scenario->argument == KILLED) {
		AWAIT_WITHIN(SETTLE_MS, status_number(0, COMM_FIELD("operations.0.rounds")) > 0 ||
						status_number(0, RELAY_FIELD("available")) == 0);
		process_kill(node_process(RELAY));
	}
	worker_await_step(job);
	CHECK_EQUAL(status_number(0, RELAY_FIELD("available")), 0);
	if (scenario->argument == KILLED)
		quad_start_node(RELAY);
	else
		process_thaw(node_process(RELAY));
	worker_await_relay(job);
	worker_stop(job);
	quad_await_refund(RELAY);
}

static void a_join_does_without_an_absent_relay(const struct scenario *scenario)
{
	struct job *job;

	quad_start(scenario->argument == KILLED ? "012" : "0123");
	if (scenario->argument == STOPPED)
		process_freeze(node_process(RELAY));
	job = worker_start(scenario->placement);
	worker_step(job);
	await_reason("does not answer");
	if (scenario->argument == KILLED)
		quad_start_node(RELAY);
	else
		process_thaw(node_process(RELAY));
	worker_await_relay(job);
	worker_stop(job);
}

static void a_relay_outlives_its_members(const struct scenario *scenario)
{
	struct job *job;

	quad_start("0123");
	job = worker_start(scenario->placement);
	worker_await_relay(job);
	/* With the daemons stopped first, nobody can tell the relay. */
	for (int node = 0; node < RELAY; node++)
		process_freeze(node_process(node));
	for (int node = 0; node < RELAY; node++) {
		job_kill(job, node);
		process_kill(node_process(node));
	}
	quad_await_refund(RELAY);
}

static void abort_and_stay(struct rank *self)
{
	await_relay(self);
	if (self->rank == 1)
		CHECK_OK(rail_comm_abort(self->comm));
	CHECK(rail_barrier(self->comm, NULL, NULL) < 0);
	quad_await_refund(RELAY);
	rank_sync(self);
}

static void a_failed_communicator_lets_go(const struct scenario *scenario)
{
	quad_start("0123");
	job_wait(job_start(
		&(struct scenario){ .placement = scenario->placement, .main = abort_and_stay }));
}

static void upgrades_keep_the_wiring(const struct scenario *scenario)
{
	static const int order[] = { RELAY, 0, 2 };
	struct job *job;

	quad_start("0123");
	job = worker_start(scenario->placement);
	worker_await_relay(job);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		int64_t forwarded = quad_forwarded(RELAY);

		worker_begin_step(job);
		upgrade(order[i], "");
		worker_await_step(job);
		CHECK(quad_forwarded(RELAY) >= forwarded);
		worker_await_relay(job);
	}
	worker_stop(job);
	for (int node = 0; node <= RELAY; node++)
		quad_await_refund(node);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		DRIVEN(results_are_right_through_a_relay, "012"),
		DRIVEN(results_are_right_through_a_relay, "2010"),
		DRIVEN(status_tells_who_relays, "012"),
		DRIVEN(a_node_that_is_shrunk_away_relays, "0123"),
		DRIVEN(link_relay_no_is_obeyed, "012", .argument = RELAY, .variant = "idle"),
		DRIVEN(link_relay_no_is_obeyed, "012", .argument = 0, .variant = "all"),
		DRIVEN(a_relay_resigns_and_returns, "012"),
		DRIVEN(the_budget_bounds_relaying, "012"),
		DRIVEN(an_operation_outlives_its_relay, "012", WITH(KILLED)),
		DRIVEN(an_operation_outlives_its_relay, "012", WITH(STOPPED)),
		DRIVEN(a_join_does_without_an_absent_relay, "012", WITH(KILLED)),
		DRIVEN(a_join_does_without_an_absent_relay, "012", WITH(STOPPED)),
		DRIVEN(a_graph_outlives_its_relay, "012"),
		DRIVEN(a_relay_outlives_its_members, "012"),
		DRIVEN(a_failed_communicator_lets_go, "012"),
		DRIVEN(upgrades_keep_the_wiring, "012"),
	};

	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
