/* What railctl trace records of real daemons and ranks, and that it replays. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/trace/files.h"
#include "tests/trace/subject.h"

#define ODD_NAME "\"},{\\ %n \xff\n"
#define ODD_NAME_AS_TEXT "\"},{\\ %n ??"

/* ---- A recorded job replays ---- */

#define STEPS 3L
#define LARGE 20000L /* floats: past the limits for inline and eager data */
#define STAGE_TAG ((uint64_t)1 << 40)

static float input[4 * LARGE], output[4 * LARGE];

static void train(struct rank *self, rail_comm *replicas, int step)
{
	rail_options loosely = { .size = sizeof(loosely), .flags = RAIL_ALLOW_SHORT };
	uint64_t count = step ? LARGE : 10;
	rail_request *gradients;

	if (self->rank)
		CHECK_OK(rail_recv(self->comm, output, LARGE, RAIL_F32, RAIL_ANY_SOURCE, STAGE_TAG,
				   &loosely, NULL));
	if (self->rank + 1 < self->size)
		CHECK_OK(rail_send(self->comm, input, count, RAIL_F32, self->rank + 1, STAGE_TAG,
				   NULL, NULL));
	CHECK_OK(rail_allreduce(replicas, input, output, LARGE, RAIL_F32, RAIL_MAX, NULL,
				&gradients));
	sleep_ms(COMPUTE_MS);
	CHECK_OK(rail_wait(gradients));
	CHECK_OK(rail_reduce_scatter(self->comm, input, output, 5, RAIL_F32, RAIL_SUM, NULL, NULL));
}

static void finish_training(struct rank *self)
{
	uint64_t sent[] = { 1, 2, 3, 4 }, own = sent[self->rank],
		 received[] = { own, own, own, own };
	rail_comm *late = split(self->comm, self->rank / 2, 0, "late");
	rail_request *requests[3];
	rail_options after = { .size = sizeof(after), .after = requests, .after_count = 1 };

	CHECK_OK(rail_alltoallv(self->comm, input, sent, NULL, output, received, NULL, RAIL_F32,
				NULL, NULL));
	CHECK_OK(rail_broadcast(late, input, output, 7, RAIL_F32, 1, NULL, &requests[0]));
	CHECK_OK(rail_barrier(late, NULL, &requests[1]));
	CHECK_OK(rail_allreduce(self->comm, input, output + 8, 9, RAIL_F32, RAIL_MIN, &after,
				&requests[2]));
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		CHECK_OK(rail_wait(requests[i]));
	CHECK_OK(rail_comm_destroy(late));
}

/* A collective and a message straddle each end of the trace; the first shares the pipeline's tag.
 */
static void pipeline(struct rank *self)
{
	rail_comm *replicas = split(self->comm, self->rank % 2, -self->rank, ODD_NAME);
	rail_request *barrier = NULL;

	if (self->rank == 0) {
		CHECK_OK(rail_send(self->comm, input, 3, RAIL_F32, 1, STAGE_TAG, NULL, NULL));
		CHECK_OK(rail_barrier(self->comm, NULL, &barrier));
	}
	pause_at(self, READY);
	if (self->rank == 1)
		CHECK_OK(rail_recv(self->comm, output, 3, RAIL_F32, 0, STAGE_TAG, NULL, NULL));
	CHECK_OK(barrier ? rail_wait(barrier) : rail_barrier(self->comm, NULL, NULL));
	for (int step = 0; step < STEPS; step++)
		train(self, replicas, step);
	finish_training(self);
	if (self->rank == 2)
		CHECK_OK(rail_send(self->comm, input, 1, RAIL_F32, 3, 0, NULL, NULL));
	if (self->rank == 0)
		CHECK_OK(rail_barrier(self->comm, NULL, &barrier));
	pause_at(self, WORKED);
	if (self->rank == 3)
		CHECK_OK(rail_recv(self->comm, output, 1, RAIL_F32, 2, 0, NULL, NULL));
	CHECK_OK(barrier ? rail_wait(barrier) : rail_barrier(self->comm, NULL, NULL));
	CHECK_OK(rail_comm_destroy(replicas));
}

static void check_replayed(const struct tool *replay, const char *kind, int64_t count,
			   int64_t bytes)
{
	json_t *report = json_loads(replay->printed, 0, NULL), *line;
	bool is_found = false;
	size_t i;

	json_array_foreach(json_object_get(report, "operations"), i, line) {
		json_int_t its_count, its_bytes;
		const char *its_kind;

		is_found |= !json_unpack(line, "{ss sI sI}", "kind", &its_kind, "count", &its_count,
					 "bytes", &its_bytes) &&
			    !strcmp(its_kind, kind) && its_count == count && its_bytes == bytes;
	}
	CHECK_THAT(is_found, "not %ld of %s, with %ld bytes: %s", (long)count, kind, (long)bytes,
		   replay->printed);
	json_decref(report);
}

static void check_replay(void)
{
	const struct tool *replay = tool_finish(
		tool_start_as(geteuid(), WORDS("run", "-n", "4", "--nodes", "2", "--", RAILCTL_PATH,
					       "replay", "--json", "trace")),
		0);
	int64_t piped = 3 * (10 + (STEPS - 1) * LARGE) * 4;

	check_replayed(replay, "send", 3 * STEPS, piped);
	check_replayed(replay, "recv", 3 * STEPS, piped);
	check_replayed(replay, "allreduce", 4 * STEPS + 4, 4 * (STEPS * LARGE + 9) * 4);
	check_replayed(replay, "reduce_scatter", 4 * STEPS, 4 * STEPS * (4L * 5 * 4));
	check_replayed(replay, "alltoallv", 4, 4L * 10 * 4);
	check_replayed(replay, "broadcast", 4, 4L * 7 * 4);
	check_replayed(replay, "barrier", 4, 0);
	/* The split's ballots. */
	check_replayed(replay, "allgather", 4, 4 * (sizeof(rail_id) + 8));
}

static void check_overlap(const struct rank_file *file, int step)
{
	const struct file_node *gradients =
		rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_RAIL_OP, RAIL_MAX, step);
	const struct file_node *next = rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_COMM_TYPE,
						      CHAKRA_REDUCE_SCATTER, step);
	const struct file_node *compute = gradients + 1;

	CHECK(compute->node.type == CHAKRA_COMPUTE);
	CHECK(compute->node.duration_us >= COMPUTE_MS * 1000 * 9 / 10);
	CHECK(!compute->ancestors[gradients->node.id]);
	CHECK(next->ancestors[gradients->node.id] && next->ancestors[compute->node.id]);
	CHECK(!strcmp(file->groups[gradients->group].description, ODD_NAME_AS_TEXT));
}

static void check_stage(const struct rank_file *file, int rank, int step)
{
	const struct file_node *receive =
		rank_file_find(file, CHAKRA_RECV, CHAKRA_COMM_TAG, STAGE_TAG, step);
	const struct file_node *send =
		rank_file_find(file, CHAKRA_SEND, CHAKRA_COMM_DST, (uint64_t)rank + 1, step);

	CHECK_EQUAL(receive->node.values[CHAKRA_COMM_SRC], rank - 1);
	CHECK_EQUAL(receive->node.values[CHAKRA_COMM_SIZE], (step ? LARGE : 10) * 4);
	CHECK(send->ancestors[receive->node.id]);
}

/* Returns the pg_name of the rank's replicas. */
static int check_rank_file(int rank, bool has_group_deps)
{
	struct rank_file *file = rank_file_read(rank);
	const struct file_node *broadcast =
		rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_RAIL_ROOT, 1, 0);
	const struct file_node *barrier =
		rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_COMM_TYPE, CHAKRA_BARRIER, 0);
	const struct file_node *dependent =
		rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_RAIL_OP, RAIL_MIN, 0);
	int replicas = rank_file_find(file, CHAKRA_COLLECTIVE, CHAKRA_RAIL_OP, RAIL_MAX, 0)->group;

	CHECK(!strcmp(file->groups[1].ranks, "0 1 2 3 "));
	CHECK(!strcmp(file->groups[replicas].ranks, rank % 2 ? "3 1 " : "2 0 "));
	CHECK(!strcmp(file->groups[broadcast->group].ranks, rank / 2 ? "2 3 " : "0 1 "));
	CHECK(barrier > broadcast && barrier->ancestors[broadcast->node.id] == has_group_deps);
	CHECK(dependent->parents[broadcast->node.id] && !dependent->ancestors[barrier->node.id]);
	for (int step = 0; step < STEPS; step++) {
		check_overlap(file, step);
		if (rank == 1 || rank == 2)
			check_stage(file, rank, step);
	}
	free(file);
	return replicas;
}

static void recorded_job_replays(const struct scenario *scenario)
{
	struct job *job = start_ready(scenario, pipeline);
	struct tool *tracer = tracer_start(OF_JOB(scenario->argument ? "--group-deps" : "--force"));
	int64_t whole = (3 + 3 + 4 + 4) * STEPS + 5L * 4;
	int replicas[4];
	json_t *timeline;

	let_work(job);
	check_ending(tracer_interrupt(tracer), "signal", whole + 3 + 2);
	stage_reach(job, UNTRACED);
	CHECK_EQUAL(tool_number(tracer, "whole"), whole);
	CHECK_EQUAL(tool_number(tracer, "cut.collectives"), 3);
	CHECK_EQUAL(tool_number(tracer, "cut.messages"), 2);
	CHECK_EQUAL(tool_number(tracer, "dropped.operations"), 0);
	CHECK(strstr(tracer->said, "?[2J") && !strchr(tracer->said, '\x1b'));
	for (int rank = 0; rank < 4; rank++)
		replicas[rank] = check_rank_file(rank, scenario->argument);
	CHECK(replicas[0] == replicas[2] && replicas[1] == replicas[3] &&
	      replicas[0] != replicas[1]);

	timeline = timeline_read();
	CHECK_EQUAL(timeline_count(timeline, "X", NULL) - timeline_count(timeline, "X", "wait"),
		    whole + 5);
	CHECK(timeline_count(timeline, "s", NULL) > 0);
	CHECK_EQUAL(timeline_count(timeline, "f", NULL), timeline_count(timeline, "s", NULL));
	CHECK(timeline_has_thread(timeline,
				  text_of("%s (group %d)", ODD_NAME_AS_TEXT, replicas[0])));
	CHECK(!strcmp(
		json_string_value(json_object_get(json_object_get(timeline, "otherData"), "job")),
		JOB_AS_TEXT));
	json_decref(timeline);
	if (scenario->argument)
		check_replay();
}

/* ---- A job that never pauses, on nodes of which the first and last share no communicator ---- */

static void bounce(rail_comm *comm, int32_t *is_over)
{
	int other = !rail_comm_rank(comm);

	CHECK_OK(rail_send(comm, input, 1, RAIL_F32, other, 0, NULL, NULL));
	CHECK_OK(rail_allreduce(comm, is_over, is_over, 1, RAIL_I32, RAIL_MAX, NULL, NULL));
	CHECK_OK(rail_recv(comm, output, 1, RAIL_F32, other, 0, NULL, NULL));
}

static void chain(struct rank *self)
{
	rail_comm *links[2] = { 0 };

	for (int link = 0; link < 2; link++) {
		rank_share_id(self, link);
		if (self->rank == link || self->rank == link + 1)
			CHECK_OK(rank_join_as(self, self->rank - link, 2, 0, &links[link]));
	}
	stage_reach(self->job, READY);
	for (int32_t is_over = 0; !is_over; self->job->notes[self->rank]++) {
		is_over = self->rank == 0 && self->job->stages[UNTRACED];
		for (int link = 0; link < 2; link++)
			if (links[link])
				bounce(links[link], &is_over);
	}
	for (int link = 0; link < 2; link++)
		if (links[link])
			CHECK_OK(rail_comm_destroy(links[link]));
}

static void busy_job_is_cut_whole(const struct scenario *scenario)
{
	struct job *job = start_ready(scenario, chain);
	struct tool *tracer = tracer_start(OF_JOB("--format=chakra", "--gzip"));
	uint64_t turns = job->notes[2];

	AWAIT_WITHIN(4 * PROMPT_MS, job->notes[2] > turns + 10);
	tracer_interrupt(tracer);
	stage_reach(job, UNTRACED);
	CHECK_EQUAL(tool_number(tracer, "ranks"), 3);
	CHECK(tool_number(tracer, "whole") >= 5L * 12);
	CHECK_EQUAL(paths_matching(cluster_path("trace.*")), 3);
	tool_finish(tool_start_as(geteuid(), WORDS("replay", "--check", "trace")), 0);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		DRIVEN(recorded_job_replays, "0011", IN_JOB, WITH(true)),
		DRIVEN(recorded_job_replays, "0000", IN_JOB, WITH(false)),
		DRIVEN(busy_job_is_cut_whole, "012", IN_JOB, .unjoined = true),
	};

	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
