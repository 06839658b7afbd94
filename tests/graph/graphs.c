/* Graphs on real daemons. Cases are chosen as in tests/system. */
#include <stdlib.h>
#include <string.h>

#include "tests/graph/cases.h"

#define MESSAGE(word, to) .send = (word), .recv = (word), .count = 1, .type = RAIL_U32, .peer = (to)

static void every_collective_on_any_memory(struct rank *self)
{
	static struct trial trials[COLLECTIVES * MEMORIES * 2];
	rail_graph *graph = graph_new(self, 0);

	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		trials[i] = (struct trial){ .kind = i % COLLECTIVES,
					    .memory = i / COLLECTIVES % MEMORIES,
					    .in_place = i >= ARRAY_SIZE(trials) / 2,
					    .type = RAIL_I32,
					    .count = i % 3 ? 100 : 9001,
					    .root = (int)i % self->size,
					    .seed = i };
		trial_prepare(&trials[i], self);
		add_trial(graph, &trials[i], trials[i].send, trials[i].recv);
	}
	CHECK_OK(rail_graph_compile(graph));
	graph_run(graph);
	CHECK_OK(rail_graph_destroy(graph));
	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		trial_check(&trials[i]);
		trial_free(&trials[i]);
	}
}

static void refusals_name_nodes_and_ranks(struct rank *self)
{
	uint32_t words[2] = { (uint32_t)self->rank + 5 };
	rail_graph *graph = graph_new(self, 0);
	int peer = 1 - self->rank, got;

	CHECK_ERROR(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_SEND, MESSAGE(words, 2))),
		    RAIL_ERR_ARGUMENT, "peer 2");
	CHECK_ERROR(
		rail_graph_add(graph, RAIL_NODE(RAIL_NODE_RECV, MESSAGE(words, RAIL_ANY_SOURCE))),
		RAIL_ERR_ARGUMENT, "source");
	CHECK_ERROR(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST, AFTER(0))), RAIL_ERR_ARGUMENT,
		    "no node 0");
	CHECK_ERROR(rail_graph_launch(graph), RAIL_ERR_ARGUMENT, "compile");
	ADD(graph, RAIL_NODE_SEND, MESSAGE(words, peer), .name = "out");
	CHECK_ERROR(rail_graph_compile(graph), RAIL_ERR_MISMATCH, "send \"out\" on rank 0",
		    "no matching receive on rank 1");
	ADD(graph, RAIL_NODE_RECV, MESSAGE(&words[1], peer));
	CHECK_OK(rail_graph_compile(graph));
	CHECK_ERROR(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_HOST)), RAIL_ERR_ARGUMENT,
		    "compiled");
	CHECK_ERROR(rail_graph_wait(graph, 0, 0), RAIL_ERR_ARGUMENT, "launched");
	graph_run(graph);
	CHECK_EQUAL(words[1], peer + 5);
	CHECK_OK(rail_graph_destroy(graph));

	graph = graph_new(self, 0);
	got = ADD(graph, RAIL_NODE_RECV, MESSAGE(words, peer), .name = "in");
	ADD(graph, RAIL_NODE_SEND, MESSAGE(words, peer), .name = "out", AFTER(got));
	CHECK_ERROR(
		rail_graph_compile(graph), RAIL_ERR_CYCLE,
		"receive \"in\" on rank 0 needs its match send \"out\" on rank 1, which depends on "
		"receive \"in\" on rank 1");
	CHECK_OK(rail_graph_destroy(graph));

	graph = graph_new(self, 0);
	ADD(graph, RAIL_NODE_ALLGATHERV, .send = words, .recv = &got, .name = "sizes",
	    .recv_counts = (const uint64_t[]){ 1, 1 + (uint64_t)self->rank });
	CHECK_ERROR(rail_graph_compile(graph), RAIL_ERR_MISMATCH, "\"sizes\" on rank 1",
		    "sends 2 elements", "expects 1");
	CHECK_OK(rail_graph_destroy(graph));
	check_comm_works(self, self->comm);
}

/* More than may be under way, which is a cycle only if the other rank holds them all up. */
static void room_is_part_of_the_order(struct rank *self)
{
	for (int count = RAIL_MAX_MESSAGES - 1; count <= RAIL_MAX_MESSAGES; count++) {
		static uint32_t words[RAIL_MAX_MESSAGES + 1];
		rail_node_kind kind = self->rank ? RAIL_NODE_SEND : RAIL_NODE_RECV;
		rail_graph *graph = graph_new(self, 0);

		/* Rank 0 adds the message with tag 1 last, and rank 1 waits for it first. */
		for (int i = 0; i <= count; i++) {
			ADD(graph, kind, MESSAGE(&words[i], !self->rank),
			    .tag = i == (self->rank ? 0 : count) ? 1 : 0);
			if (self->rank && i)
				CHECK_OK(rail_graph_depend(graph, i, 0));
		}
		if (count == RAIL_MAX_MESSAGES) {
			CHECK_ERROR(rail_graph_compile(graph), RAIL_ERR_CYCLE,
				    "too many under way");
		} else {
			CHECK_OK(rail_graph_compile(graph));
			graph_run(graph);
		}
		CHECK_OK(rail_graph_destroy(graph));
	}
}

static void check_printed(const rail_graph *graph, rail_graph_format format, const char *expected)
{
	char *text = NULL;

	CHECK_OK(rail_graph_print(graph, format, 0, &text));
	CHECK_THAT(strstr(text, expected), "the schedule is:\n%s", text);
	free(text);
}

/* The sum is added after the compute, and ends while that is still running only with overlap. */
static void transfers_pass_compute_unless_told_not_to(struct rank *self)
{
	rail_graph *graph = graph_new(self, (uint32_t)self->argument);
	uint32_t first = 1, second[2] = { 2, 3 };
	rail_piece pieces[] = { { &first, 1 }, { NULL, 0 }, { second, 2 } };
	int work = ADD(graph, RAIL_NODE_HOST, .name = "a\"\\N&lt;\n\033");
	int sum = ADD(graph, RAIL_NODE_ALLREDUCE, .type = RAIL_U32, .pieces = pieces,
		      .piece_count = 3);

	CHECK_OK(rail_graph_compile(graph));
	check_printed(graph, RAIL_GRAPH_TEXT,
		      self->argument
			      ? "    0  compute \"a\"\\N&lt;??\"\n"
				"    2  all-reduce #1 of 3 uint32 on under-test, staged; after 0\n"
			      : "    1  all-reduce #1 of 3 uint32 on under-test, staged\n"
				"    3  compute \"a\"\\N&lt;??\"\n");
	check_printed(graph, RAIL_GRAPH_DOT, "compute \\\"a\\\"\\\\N&amp;lt;??\\\"\"];\n");
	CHECK_OK(rail_graph_launch(graph));
	CHECK_EQUAL(rail_graph_begin_node(graph, work, RAIL_NO_TIMEOUT), 1);
	CHECK_EQUAL(rail_graph_wait(graph, sum, self->argument ? 20 * NS_PER_MS : RAIL_NO_TIMEOUT),
		    !self->argument);
	CHECK_ERROR(rail_graph_launch(graph), -EBUSY, "wait");
	CHECK_OK(rail_graph_end_node(graph, work));
	CHECK_EQUAL(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT), 1);
	CHECK(first == 2 && second[0] == 4 && second[1] == 6);
	CHECK_OK(rail_graph_destroy(graph));
}

enum ending {
	CALLBACK_FAILS,
	GRAPH_IS_DESTROYED,
	RANK_DIES
};

static int fail_with_io_error(UNUSED void *context)
{
	return -EIO;
}

static int must_not_run(UNUSED void *context)
{
	FAIL("a node ran after its dependency had failed");
}

/* A chain from rank 0 to rank 2, each link on another communicator. */
static void failure_reaches_every_rank(struct rank *self)
{
	static const int codes[] = { -EIO, RAIL_ERR_ABORTED, RAIL_ERR_RANK_DEAD };
	static const char *const causes[] = { "compute \"load\" failed on rank 0", "mid-launch",
					      "rank 0" };
	rail_graph *graph = graph_new(self, 0);
	rail_comm *tail = NULL;
	uint32_t word = 0;
	int last;

	CHECK_OK(rail_comm_split(self->comm, self->rank ? 0 : RAIL_NO_COLOR, 0, NULL, &tail));
	if (self->rank)
		last = ADD(graph, RAIL_NODE_RECV, MESSAGE(&word, 0),
			   .comm = self->rank == 2 ? tail : NULL);
	else
		last = ADD(graph, RAIL_NODE_HOST, .name = "load",
			   .callback =
				   self->argument == CALLBACK_FAILS ? fail_with_io_error : NULL);
	last = ADD(graph, RAIL_NODE_HOST, .callback = must_not_run, AFTER(last));
	if (self->rank < 2)
		last = ADD(graph, RAIL_NODE_SEND, MESSAGE(&word, 1), .comm = tail, AFTER(last));
	CHECK_OK(rail_graph_compile(graph));
	if (self->rank)
		CHECK_OK(rail_graph_launch(graph));
	rank_sync(self);
	if (!self->rank)
		CHECK_OK(rail_graph_launch(graph));
	if (self->argument == RANK_DIES && self->rank == 1)
		job_kill(self->job, 0);
	if (self->rank || self->argument != GRAPH_IS_DESTROYED) {
		CHECK_ERROR(rail_graph_wait(graph, last, RAIL_NO_TIMEOUT), codes[self->argument],
			    causes[self->argument]);
		CHECK_ERROR(rail_graph_launch(graph), codes[self->argument],
			    causes[self->argument]);
	}
	CHECK_OK(rail_graph_destroy(graph));
	if (self->argument != RANK_DIES)
		check_comm_works(self, self->comm);
}

/* Rank 0 has no node on the communicator, so its twin calls rank 2 rank 1. */
static void errors_give_the_graphs_ranks(struct rank *self)
{
	rail_graph *graph = graph_new(self, 0);
	rail_comm *tail = NULL;
	uint32_t word = 0;

	CHECK_OK(rail_comm_split(self->comm, self->rank ? 0 : RAIL_NO_COLOR, 0, NULL, &tail));
	if (self->rank == 1)
		ADD(graph, RAIL_NODE_RECV, MESSAGE(&word, 1), .comm = tail);
	if (self->rank == 2)
		ADD(graph, RAIL_NODE_SEND, MESSAGE(&word, 0), .comm = tail);
	CHECK_OK(rail_graph_compile(graph));
	rank_sync(self);
	if (self->rank == 1) {
		CHECK_OK(rail_graph_launch(graph));
		job_kill(self->job, 2);
		CHECK_ERROR(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT),
			    RAIL_ERR_RANK_DEAD, "its rank 1 is rank 2");
	}
	rank_sync(self);
	CHECK_OK(rail_graph_destroy(graph));
}

/* No transfer is under way that could bring the failure to rank 1. */
static void failure_reaches_a_rank_with_only_compute_left(struct rank *self)
{
	rail_graph *graph = graph_new(self, 0);
	int met = ADD(graph, RAIL_NODE_BARRIER);
	int work = ADD(graph, RAIL_NODE_HOST, AFTER(met));

	CHECK_OK(rail_graph_compile(graph));
	CHECK_OK(rail_graph_launch(graph));
	CHECK_EQUAL(rail_graph_wait(graph, met, RAIL_NO_TIMEOUT), 1);
	CHECK_EQUAL(rail_graph_wait(graph, RAIL_GRAPH_ALL, 0), 0);
	rank_sync(self);
	if (!self->rank)
		CHECK_OK(rail_graph_fail(graph, RAIL_GRAPH_ALL, -EIO, "enough"));
	CHECK_ERROR(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT), -EIO, "enough");
	CHECK_ERROR(rail_graph_begin_node(graph, work, RAIL_NO_TIMEOUT), -EIO, "enough");
	CHECK_OK(rail_graph_destroy(graph));
}

static const struct scenario scenarios[] = {
	DRIVEN(compiler_agrees_with_the_model, ""),
	SCENARIO(random_graphs_run_or_are_refused, "0010", .limit_s = 120),
	SCENARIO(every_collective_on_any_memory, "010"),
	SCENARIO(refusals_name_nodes_and_ranks, "01"),
	SCENARIO(room_is_part_of_the_order, "00"),
	SCENARIO(transfers_pass_compute_unless_told_not_to, "01", WITH(0)),
	SCENARIO(transfers_pass_compute_unless_told_not_to, "00", WITH(RAIL_GRAPH_NO_OVERLAP)),
	SCENARIO(errors_give_the_graphs_ranks, "011"),
	SCENARIO(failure_reaches_every_rank, "011", WITH(CALLBACK_FAILS)),
	SCENARIO(failure_reaches_every_rank, "001", WITH(GRAPH_IS_DESTROYED)),
	SCENARIO(failure_reaches_every_rank, "010", WITH(RANK_DIES)),
	SCENARIO(failure_reaches_a_rank_with_only_compute_left, "01"),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
