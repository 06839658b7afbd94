/* How railctl trace ends, drops and refuses, against real daemons and ranks. */
#include <railyard/graph.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libclient/comm.h"
#include "tests/system/harness/namespace.h"
#include "tests/trace/files.h"
#include "tests/trace/subject.h"

/* ---- Drops ---- */

/* Together more than the rings, the daemon's buffers and the socket hold. */
#define FLOOD 250000L
#define FLOOD_REQUESTS 100L

static void flood(struct rank *self)
{
	rail_comm *alone = split(self->comm, self->rank, 0, "alone");
	rail_request *request;

	for (long i = 0; i < FLOOD; i++)
		CHECK_OK(rail_barrier(alone, NULL, NULL));
	for (long i = 0; i < FLOOD_REQUESTS; i++) {
		CHECK_OK(rail_barrier(alone, NULL, &request));
		CHECK_OK(rail_wait(request));
	}
	CHECK_OK(rail_comm_destroy(alone));
}

static void stopped_reader_costs_counted_drops(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, flood);
	struct tool *tracer = tracer_start(OF_JOB("--format=none"));
	int64_t dropped;

	process_freeze(&tracer->process);
	let_work(job);
	process_thaw(&tracer->process);
	dropped = tool_number(tracer_interrupt(tracer), "dropped.operations");
	stage_reach(job, UNTRACED);
	CHECK(dropped > 0 && dropped < 2 * FLOOD);
	check_ending(tracer, "signal", 2 * (1 + FLOOD + FLOOD_REQUESTS) - dropped);
	CHECK(tool_number(tracer, "dropped.waits") <= 2 * FLOOD_REQUESTS);
}

/* ---- Endings ---- */

static float input[9], output[9];

static int nap(UNUSED void *context)
{
	sleep_ms(COMPUTE_MS);
	return 0;
}

/* Rank 0 computes and then sends, and rank 1 computes on what it receives. */
static rail_graph *compile_stage(struct rank *self)
{
	rail_node compute = *RAIL_NODE(RAIL_NODE_HOST, .callback = nap);
	rail_node message = *RAIL_NODE(self->rank ? RAIL_NODE_RECV : RAIL_NODE_SEND, .send = input,
				       .recv = output, .count = 9, .type = RAIL_F32,
				       .peer = !self->rank, .tag = 4);
	rail_node *second = self->rank ? &compute : &message;
	rail_graph *graph;
	int first;

	CHECK_OK(rail_graph_create(self->comm, NULL, &graph));
	first = rail_graph_add(graph, self->rank ? &message : &compute);
	second->after = &first;
	second->after_count = 1;
	CHECK(first >= 0 && rail_graph_add(graph, second) >= 0);
	CHECK(rail_graph_add(graph, RAIL_NODE(RAIL_NODE_BARRIER)) >= 0);
	CHECK_OK(rail_graph_compile(graph));
	return graph;
}

static void work_and_leave(struct rank *self)
{
	rail_graph *graph = compile_stage(self);

	pause_at(self, READY);
	for (int launch = 0; launch < 3; launch++) {
		CHECK_OK(rail_graph_launch(graph));
		CHECK_EQUAL(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT), 1);
	}
	barriers(self);
	CHECK_OK(rail_graph_destroy(graph));
}

static void check_graph_nodes(int rank)
{
	struct rank_file *file = rank_file_read(rank);
	const struct file_node *message =
		rank_file_find(file, rank ? CHAKRA_RECV : CHAKRA_SEND, CHAKRA_COMM_TAG, 4, 0);
	const struct file_node *compute = message;

	CHECK_EQUAL(message->node.values[CHAKRA_COMM_SIZE], 9 * sizeof(float));
	CHECK_EQUAL(message->node.values[CHAKRA_COMM_DST], 1);
	while (compute->node.duration_us < COMPUTE_MS * 1000 * 9 / 10) {
		compute += rank ? 1 : -1;
		CHECK(compute->node.id);
	}
	CHECK(rank ? compute->ancestors[message->node.id] : message->ancestors[compute->node.id]);
	free(file);
}

static void ends_with_job(const struct scenario *scenario)
{
	struct job *job = start_ready(scenario, work_and_leave);
	struct tool *tracer = tracer_start(OF_JOB("--format=both"));
	json_t *timeline;

	stage_reach(job, TRACED);
	check_ending(tool_finish(tracer, 0), "job", 100 + 2L * 3 * 2);
	CHECK_EQUAL(tool_number(tracer, "whole"), 100 + 2L * 3 * 2);
	timeline = timeline_read();
	CHECK_EQUAL(timeline_count(timeline, "X", "graph launch"), 2 * 3);
	json_decref(timeline);
	check_graph_nodes(0);
	check_graph_nodes(1);
	tool_finish(tool_start_as(geteuid(), WORDS("replay", "--check", "trace")), 0);
}

static void ends_with_upgrade(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, barriers);
	struct tool *tracer = tracer_start(OF_JOB("--format=both"));

	let_work(job);
	tool_finish(tool_start_as(geteuid(), WORDS("upgrade", "--dir", node_dir(0))), 0);
	check_ending(tool_finish(tracer, 0), "daemon", 100);
	CHECK_EQUAL(tool_number(tracer, "whole"), 100);
	check_ending(tool_finish(tracer_start(OF_JOB("-f", "-d", "0.01")), 0), "duration", 0);
	stage_reach(job, UNTRACED);
}

static void outlasts_another_node(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, barriers);
	struct tool *tracer = tracer_start(OF_JOB("--format=chakra"));

	tool_finish(tool_start_as(geteuid(), WORDS("upgrade", "--dir", node_dir(1))), 0);
	let_work(job);
	check_ending(tracer_interrupt(tracer), "signal", 50);
	stage_reach(job, UNTRACED);
	CHECK_WORDS(tracer->said, "node node-1 is not traced in full");
	CHECK_EQUAL(tool_number(tracer, "cut.collectives"), 50);
}

static void ends_at_size(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, barriers);
	struct tool *tracer = tracer_start(OF_JOB("--max-size=1K"));

	let_work(job);
	CHECK(strstr(tool_finish(tracer, 0)->printed, "\"ended_by\":\"size\""));
	CHECK(tool_number(tracer, "operations") > 0);
	CHECK(tool_number(tracer, "operations") * sizeof(struct trace_record) <= KIB);
	stage_reach(job, UNTRACED);
}

static void check_is_traced(struct rank *self)
{
	CHECK(is_traced(self->comm));
}

static void ends_with_tool(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, check_is_traced);
	struct tool *tracer = tracer_start(OF_JOB("--format=none"));

	let_work(job);
	CHECK_WORDS(tracer_refusal(geteuid(), OF_JOB("-f")), "being traced already");
	process_kill(&tracer->process);
	stage_reach(job, UNTRACED);
}

/* ---- Bad input ---- */

/* Records that are nearly right get further than noise would. */
static void spoil_ring(struct rank *self)
{
	struct recorder *recorder = &self->comm->recorder;
	unsigned seed = 1;

	for (int i = 0; i < 2000; i++) {
		struct trace_record *record = &recorder->ring->records[recorder->head++];
		uint8_t *bytes = (uint8_t *)record;

		for (size_t at = 0; at < sizeof(*record); at++)
			bytes[at] = (uint8_t)(rand_r(&seed) % 64 ? 0 : rand_r(&seed));
		record->began += (uint64_t)i;
		record->kind = (uint8_t)(rand_r(&seed) % (TRACE_AFTER + 2));
	}
	atomic_store(&recorder->ring->head, self->rank == 2 ? UINT64_MAX / 3 : recorder->head);
}

static void spoilt_rings_harm_nobody(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, spoil_ring);
	struct tool *tracer = tracer_start(OF_JOB("--group-deps"));
	json_t *timeline;

	let_work(job);
	CHECK(tool_number(tracer_interrupt(tracer), "malformed") > 0);
	stage_reach(job, UNTRACED);
	timeline = json_load_file(cluster_path("trace.json"), 0, NULL);
	CHECK(timeline_count(timeline, "X", NULL) > 0);
	json_decref(timeline);
}

static void stand_by(struct rank *self)
{
	pause_at(self, READY);
}

static void mistakes_are_explained(const struct scenario *scenario)
{
	struct job *job = start_ready(scenario, stand_by);
	const char *said = tracer_refusal(geteuid(), WORDS("nosuch"));

	CHECK_WORDS(said, "no job 'nosuch'", "choose among", "\"job\"");
	CHECK(!strchr(said, '\x1b'));
	CHECK_WORDS(tracer_refusal(geteuid(), OF_JOB("-o", "absent/trace")), "cannot write in");
	CHECK_EQUAL(file_write(cluster_path("trace.7.et"), "precious"), 0);
	CHECK_WORDS(tracer_refusal(geteuid(), OF_JOB("-d", "0.01")), "trace.7.et exists",
		    "--force");
	CHECK_EQUAL(paths_matching(cluster_path("trace.*")), 1);
	tool_finish(tracer_start(OF_JOB("-d", "0.01", "--force")), 0);
	CHECK_EQUAL(paths_matching(cluster_path("trace.7.et")), 0);
	CHECK_EQUAL(paths_matching(cluster_path("trace.*")), 2);
	CHECK_WORDS(
		tool_finish(tool_start_as(geteuid(), WORDS("trace", "-d", "soon", "x")), 2)->said,
		"takes seconds");
	stage_reach(job, TRACED);
}

static void name_job_of_rank_1(struct rank *self)
{
	rank_setenv("RAIL_JOB", self->rank == 1 ? JOB : "other");
}

static void absent_ranks_keep_their_numbers(const struct scenario *scenario)
{
	struct job *job = start_ready(scenario, stand_by);
	json_t *timeline;
	char *text;

	CHECK_EQUAL(tool_number(tracer_interrupt(tracer_start(OF_JOB("-f"))), "ranks"), 3);
	stage_reach(job, TRACED);
	timeline = timeline_read();
	text = json_dumps(timeline, 0);
	CHECK(strstr(text, "rank 1 (") && !strstr(text, "rank 0 ("));
	free(text);
	json_decref(timeline);
}

/* It is ended as by a terminal that closes. */
static void full_disk_spares_earlier_trace(const struct scenario *scenario)
{
	struct job *job = start_worker(scenario, barriers);
	struct tool *tracer;

	signal(SIGHUP, SIG_DFL);
	tracer = tracer_start(OF_JOB("-f"));
	CHECK_EQUAL(file_write(cluster_path("trace.7.et"), "precious"), 0);
	CHECK_EQUAL(prlimit(tracer->process.pid, RLIMIT_FSIZE, &(struct rlimit){ KIB, KIB }, NULL),
		    0);
	let_work(job);
	CHECK_EQUAL(kill(tracer->process.pid, SIGHUP), 0);
	CHECK_WORDS(tool_finish(tracer, 1)->said, "cannot write trace.0.et");
	stage_reach(job, UNTRACED);
	CHECK_EQUAL(paths_matching(cluster_path("trace.7.et")), 1);
	CHECK_EQUAL(paths_matching(cluster_path("trace.*")), 1);
}

static void become_nobody(struct rank *self)
{
	name_job(self);
	CHECK_EQUAL(user_become(UNPRIVILEGED_UID), 0);
}

static int try_becoming_nobody(void)
{
	return user_become(UNPRIVILEGED_UID);
}

static void only_owner_or_operator(const struct scenario *scenario)
{
	struct scenario namesake = *scenario;
	struct job *jobs[2];
	struct tool *own;

	if (geteuid() != 0 || !works_in_child(try_becoming_nobody))
		scenario_skip("it needs root, to be another user");
	jobs[0] = start_ready(scenario, stand_by);
	CHECK_WORDS(tracer_refusal(UNPRIVILEGED_UID, OF_JOB("--format=none")), "that you may trace",
		    "nor any other");
	namesake.prepare = become_nobody;
	jobs[1] = start_ready(&namesake, stand_by);
	CHECK_WORDS(tracer_refusal(0, OF_JOB("-f")), "--uid", "uid 0", "uid 65534");
	tracer_interrupt(tracer_start(OF_JOB("--uid=65534")));
	own = tool_start_as(UNPRIVILEGED_UID, OF_JOB("trace", "--dir", node_dir(0), "--timeout=20",
						     "--format=none", "-d0.01"));
	CHECK_WORDS(tool_finish(own, 0)->printed, "0 operations of 1 rank");
	stage_reach(jobs[0], TRACED);
	stage_reach(jobs[1], TRACED);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		DRIVEN(stopped_reader_costs_counted_drops, "01", IN_JOB),
		DRIVEN(ends_with_job, "01", IN_JOB),
		DRIVEN(ends_with_upgrade, "00", IN_JOB),
		DRIVEN(outlasts_another_node, "01", IN_JOB),
		DRIVEN(ends_at_size, "00", IN_JOB),
		DRIVEN(ends_with_tool, "01", IN_JOB),
		DRIVEN(spoilt_rings_harm_nobody, "000", IN_JOB),
		DRIVEN(mistakes_are_explained, "0", IN_JOB),
		DRIVEN(absent_ranks_keep_their_numbers, "000", .prepare = name_job_of_rank_1),
		DRIVEN(full_disk_spares_earlier_trace, "0", IN_JOB),
		DRIVEN(only_owner_or_operator, "0", IN_JOB),
	};

	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
