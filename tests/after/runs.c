/* The runner of compiled graphs, with programs that are written by hand. */
#include "tests/after/cases.h"
#include "tests/handover/support.h"

/* More shapes than a communicator's own cache of plans holds, and more than its ring. */
#define SUMS 20
#define SPAN (LARGE + SUMS)

enum {
	PREPARE,
	FIRST_SUM,
	SUM_ALONE = FIRST_SUM + SUMS,
	SEND,
	RECEIVE,
	NODES,
};

struct pipeline {
	struct runner *runner;
	rail_comm *comms[2];
	uint32_t *words, *received;
};

struct runner_node node_of(int comm, enum operation_kind kind, uint64_t count,
			   const uint32_t *input, uint32_t *output)
{
	return (struct runner_node){
		.comm = comm,
		.descriptor.signature = { .kind = kind, .type = RAIL_U32, .count = count },
		.input = input,
		.output = output,
		.input_bytes = input ? count * sizeof(*input) : 0,
		.output_bytes = output ? count * sizeof(*output) : 0,
	};
}

/* Each node waits for the one before. Rank 0 sends first, and rank 1 receives first. */
static struct pipeline pipeline_new(const struct rank *self)
{
	struct pipeline made = { .comms = { duplicate(self, "graph"), solo(self, "alone") },
				 .words = words_new(self, SPAN, 0),
				 .received = words_new(self, LARGE, 0) };
	struct runner_node nodes[NODES] = { [PREPARE].comm = RUNNER_COMPUTE };
	uint32_t numbers[NODES];

	for (uint32_t i = 0; i < SUMS; i++)
		nodes[FIRST_SUM + i] = node_of(0, OP_ALLREDUCE, LARGE + i, made.words, made.words);
	nodes[SUM_ALONE] = node_of(1, OP_ALLREDUCE, LARGE, made.words, made.words);
	nodes[self->rank ? RECEIVE : SEND] = node_of(0, OP_SEND, LARGE, made.words, NULL);
	nodes[self->rank ? SEND : RECEIVE] = node_of(0, OP_RECV, LARGE, NULL, made.received);
	nodes[SEND].descriptor.peer = nodes[RECEIVE].descriptor.peer = 1 - self->rank;
	for (uint32_t i = 1; i < NODES; i++) {
		numbers[i] = i - 1;
		nodes[i].after = &numbers[i];
		nodes[i].after_count = 1;
	}
	CHECK_OK(runner_new(self->client,
			    &(struct runner_program){ made.comms, 2, nodes, NODES, false },
			    &made.runner));
	return made;
}

static void prepare(const struct pipeline *pipeline, uint32_t value)
{
	CHECK_EQUAL(runner_wait_until_ready(pipeline->runner, PREPARE, RAIL_NO_TIMEOUT), 1);
	for (uint32_t i = 0; i < SPAN; i++)
		pipeline->words[i] = value;
	runner_mark_done(pipeline->runner, PREPARE);
}

static void finish(const struct pipeline *pipeline, uint32_t value)
{
	CHECK_THAT(runner_wait(pipeline->runner, RUNNER_LAUNCH, RAIL_NO_TIMEOUT) == 1, "%s",
		   rail_last_error());
	words_check(pipeline->received, LARGE, value << SUMS);
}

void launch_goes_on_while_its_rank_is_stopped(struct rank *self)
{
	struct pipeline pipeline = pipeline_new(self);
	int64_t plans = 0;

	for (uint32_t launch = 1; launch <= 3; launch++) {
		CHECK_OK(runner_launch(pipeline.runner));
		CHECK_ERROR(runner_launch(pipeline.runner), -EBUSY, "last launch");
		CHECK_EQUAL(runner_wait(pipeline.runner, FIRST_SUM, 0), 0);
		if (self->rank == 1) {
			stage_await(self->job, STAGE_POSTED, (int)launch);
			process_freeze(&self->job->ranks[0]);
		}
		prepare(&pipeline, launch);
		if (self->rank == 0)
			stage_reach(self->job, STAGE_POSTED);
		finish(&pipeline, launch);
		if (self->rank == 1)
			process_thaw(&self->job->ranks[0]);
		if (launch == 1)
			plans = status_number(self->node, "communicators.graph.plans_made");
	}
	CHECK(plans > SUMS);
	CHECK_EQUAL(status_number(self->node, "communicators.graph.plans_made"), plans);
	CHECK_ERROR(rail_mem_free(self->client, pipeline.words), -EBUSY, "pending");
	runner_free(pipeline.runner);
	CHECK_OK(rail_mem_free(self->client, pipeline.words));
}

/* Once with an operation posted that waits for the other rank, and once in the thick of it. */
void launch_survives_an_upgrade(struct rank *self)
{
	struct pipeline pipeline = pipeline_new(self);

	CHECK_OK(runner_launch(pipeline.runner));
	if (self->rank == 1)
		stage_await(self->job, STAGE_RELEASED, 1);
	prepare(&pipeline, 5);
	if (self->rank == 0) {
		AWAIT(status_number(0, "communicators.graph.operations.#") == 1);
		upgrade(0, "");
		stage_reach(self->job, STAGE_RELEASED);
		upgrade(1, "");
	}
	finish(&pipeline, 5);
	rank_sync(self);
	runner_free(pipeline.runner);
}

/* Rank 1 starts late, so rank 0 runs out of eager credit, and then out of entries. */
void long_lanes_wait_their_turn(struct rank *self)
{
	static struct runner_node nodes[2 * RAIL_MAX_MESSAGES];
	uint32_t *words = words_new(self, ARRAY_SIZE(nodes), 0);
	rail_comm *comm = duplicate(self, "graph");
	struct runner *runner;

	for (uint32_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		words[i] = self->rank ? 0 : i;
		nodes[i] = self->rank ? node_of(0, OP_RECV, 1, NULL, words + i)
				      : node_of(0, OP_SEND, 1, words + i, NULL);
		nodes[i].descriptor.peer = 1 - self->rank;
	}
	CHECK_OK(runner_new(self->client,
			    &(struct runner_program){ &comm, 1, nodes, ARRAY_SIZE(nodes), false },
			    &runner));
	if (self->rank)
		AWAIT(status_number(0, "communicators.graph.ranks.0.sends_pending") ==
		      RAIL_MAX_MESSAGES);
	CHECK_OK(runner_launch(runner));
	CHECK_EQUAL(runner_wait(runner, RUNNER_LAUNCH, RAIL_NO_TIMEOUT), 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(nodes); i++)
		CHECK_EQUAL(words[i], i);
	runner_free(runner);
}

static void let_down(struct rank *self, struct runner *runner)
{
	struct fault fault;

	stage_reach(self->job, STAGE_POSTED);
	if (self->argument == COMPUTE_FAILS) {
		fault_set(&fault, -EDOM, "the loss of rank 1 is not a number");
		runner_fail(runner, &fault);
	} else if (self->argument == CLIENT_DETACHES) {
		CHECK_OK(rail_detach(self->client));
		self->client = NULL;
		self->comm = NULL;
		CHECK_ERROR(runner_launch(runner), RAIL_ERR_ARGUMENT, "detached");
	} else if (self->argument != GRAPH_IS_FREED) {
		stage_await(self->job, STAGE_RELEASED, 1);
	}
	runner_free(runner);
}

void launch_fails(struct rank *self)
{
	static const struct {
		int code;
		const char *words;
	} outcomes[] = {
		[RANK_DIES] = { RAIL_ERR_RANK_DEAD, "rank 1 died" },
		[RANK_IS_LATE] = { RAIL_ERR_TIMEOUT, "at place 1 in its graph's schedule" },
		[COMPUTE_FAILS] = { -EDOM, "not a number" },
		[GRAPH_IS_FREED] = { RAIL_ERR_ABORTED, "destroyed its graph" },
		[CLIENT_DETACHES] = { RAIL_ERR_ABORTED, "detached" },
	};
	struct pipeline pipeline = pipeline_new(self);
	const char *words = outcomes[self->argument].words;
	int code = outcomes[self->argument].code;

	if (self->argument == RANK_IS_LATE)
		CHECK_OK(rail_comm_set_timeout(pipeline.comms[0], 100 * NS_PER_MS));
	CHECK_OK(runner_launch(pipeline.runner));
	rank_sync(self);
	if (self->rank == 1) {
		let_down(self, pipeline.runner);
		return;
	}
	stage_await(self->job, STAGE_POSTED, 1);
	runner_mark_done(pipeline.runner, PREPARE);
	if (self->argument == RANK_DIES)
		job_kill(self->job, 1);
	CHECK_ERROR(runner_wait(pipeline.runner, SUM_ALONE, RAIL_NO_TIMEOUT), code, words,
		    "rank 1");
	CHECK_EQUAL(runner_wait(pipeline.runner, PREPARE, 0), 1);
	CHECK_ERROR(runner_launch(pipeline.runner), code, words);
	stage_reach(self->job, STAGE_RELEASED);
	runner_free(pipeline.runner);
}

void programs_are_checked(struct rank *self)
{
	rail_comm *comm = duplicate(self, "graph");
	uint32_t *words = words_new(self, 1, 0), own = 0;
	struct runner_node node = node_of(0, OP_SEND, 1, &own, NULL);
	struct runner_program program = { &comm, 1, &node, 1, false };
	struct runner *runner;

	CHECK_ERROR(runner_new(self->client, &program, &runner), RAIL_ERR_ARGUMENT,
		    "rail_mem_alloc");
	node = node_of(0, OP_ALLTOALL, 1, words, words);
	CHECK_ERROR(runner_new(self->client, &program, &runner), RAIL_ERR_ARGUMENT, "in place");
	node = node_of(0, OP_RECV, 1, NULL, words);
	node.descriptor.peer = RAIL_ANY_SOURCE;
	CHECK_ERROR(runner_new(self->client, &program, &runner), RAIL_ERR_ARGUMENT, "not a rank");
	node = (struct runner_node){ .comm = RUNNER_COMPUTE, .after = &own, .after_count = 1 };
	CHECK_ERROR(runner_new(self->client, &program, &runner), RAIL_ERR_ARGUMENT, "not earlier");
	node.after_count = 0;
	program.comms = &self->comm;
	CHECK_ERROR(runner_new(self->client, &program, &runner), RAIL_ERR_ARGUMENT,
		    "has been used");
	CHECK_OK(rail_mem_free(self->client, words));

	program.comm_count = 0;
	CHECK_OK(runner_new(self->client, &program, &runner));
	CHECK_OK(runner_launch(runner));
	CHECK_EQUAL(runner_wait(runner, RUNNER_LAUNCH, 0), 0);
	runner_mark_done(runner, 0);
	CHECK_EQUAL(runner_wait(runner, RUNNER_LAUNCH, 0), 1);
	runner_free(runner);
}
