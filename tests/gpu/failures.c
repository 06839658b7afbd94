/* Whatever happens to a communicator, its streams go on; and an upgrade does not disturb them. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/support.h"

#define TIMEOUT_MS 200

enum stage {
	STAGE_QUEUED,
	STAGE_UPGRADED,
};

enum blow {
	ABORT,
	DEATH,
	LOST_DAEMON,
	ABANDON,
	DETACH,
};

/* One operation that the stream has reached, and behind a hold some that it has not. */
struct backlog {
	struct app_hold *hold;
	rail_request *reached, *unreached, *on_host;
	uint32_t word;
};

static void queue_backlog(struct rig *rig, struct backlog *backlog)
{
	rail_comm *comm = rig->self->comm;
	uint32_t *words = rig_take(rig, ZERO_COPY, MANY * sizeof(*words));

	CHECK_OK(queue_sum(comm, rig->stream, words, MANY, 0, &backlog->reached));
	backlog->hold = app_hold(rig->stream);
	CHECK_OK(queue_sum(comm, rig->stream, words, FEW, 0, &backlog->unreached));
	CHECK_OK(rail_allreduce(comm, &backlog->word, &backlog->word, 1, RAIL_U32, RAIL_SUM, NULL,
				&backlog->on_host));
	CHECK_OK(rail_recv(comm, words, MANY, RAIL_U32, 1, 0, &rig->options, NULL));
}

static void check_backlog_fails(const struct rig *rig, struct backlog *backlog, int code,
				const char *word)
{
	CHECK_ERROR(rail_wait(backlog->reached), code, word);
	app_await_held(backlog->hold);
	CHECK_ERROR(rail_wait(backlog->unreached), code, word);
	CHECK_ERROR(rail_wait(backlog->on_host), code, word);
	app_release(backlog->hold);
	app_stream_finish(rig->stream);
}

static void strike_from_outside(struct rank *self)
{
	if (self->argument == ABORT)
		CHECK_OK(rail_comm_abort(self->comm));
	else if (self->argument == LOST_DAEMON)
		process_kill(node_process(0));
	else
		AWAIT_WITHIN(10 * PROMPT_MS, rail_comm_check(self->comm) < 0);
}

/* Rank 1 never posts. */
static void a_blow_releases_every_stream(struct rank *self)
{
	static const struct {
		int code;
		const char *word;
	} errors[] = { [ABORT] = { RAIL_ERR_ABORTED, "rank 1" },
		       [DEATH] = { RAIL_ERR_RANK_DEAD, "rank 1" },
		       [LOST_DAEMON] = { RAIL_ERR_DAEMON_LOST, "daemon" },
		       [ABANDON] = { RAIL_ERR_ABORTED, "rank 0" },
		       [DETACH] = { RAIL_ERR_ABORTED, "rank 0" } };
	struct rig rig = rig_open(self);
	struct backlog backlog = { 0 };

	rig_warm_up(&rig, self->comm);
	if (self->rank) {
		stage_await(self->job, STAGE_QUEUED, 1);
		strike_from_outside(self);
		rig_close(&rig);
		return;
	}
	queue_backlog(&rig, &backlog);
	AWAIT(status_number(0, COMM_FIELD("operations.#")) > 0);
	stage_reach(self->job, STAGE_QUEUED);
	if (self->argument == DEATH)
		job_kill(self->job, 1);
	if (self->argument >= ABANDON) {
		CHECK_OK(self->argument == ABANDON ? rail_comm_abandon(self->comm)
						   : rail_detach(self->client));
		self->comm = NULL;
		self->client = self->argument == DETACH ? NULL : self->client;
	}
	check_backlog_fails(&rig, &backlog, errors[self->argument].code,
			    errors[self->argument].word);
	rig_close(&rig);
}

static void a_death_fails_what_no_stream_has_reached(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_request *request;
	struct app_hold *hold;

	rig_warm_up(&rig, self->comm);
	if (self->rank)
		stage_await(self->job, STAGE_QUEUED, 1);
	hold = app_hold(rig.stream);
	CHECK_OK(rail_barrier(self->comm, &rig.options, &request));
	job_kill(self->job, 1);
	CHECK_ERROR(rail_wait(request), RAIL_ERR_RANK_DEAD, "barrier 5", "rank 1");
	app_release(hold);
	rig_close(&rig);
}

static CUstream stream_at_exit;

/* As the CUDA runtime's own hook may. */
static void finish_stream(void)
{
	app_stream_finish(stream_at_exit);
}

static void exit_releases_the_stream(struct rank *self)
{
	struct rig rig = rig_open(self);

	stream_at_exit = rig.stream;
	if (self->rank)
		atexit(finish_stream);
	rig_warm_up(&rig, self->comm);
	if (self->rank) {
		CHECK_OK(rail_barrier(self->comm, &rig.options, NULL));
		exit(EXIT_SUCCESS);
	}
	AWAIT(rail_comm_check(self->comm) < 0);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_RANK_DEAD, "rank 1");
	rig_close(&rig);
}

static void destroy_waits_for_the_stream(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));

	CHECK_OK(queue_sum(self->comm, rig.stream, words, FEW, 1, NULL));
	CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, 2, NULL));
	CHECK_OK(rail_comm_destroy(self->comm));
	self->comm = NULL;
	check_sum(self->size, words, MANY, 2);
	rig_close(&rig);
}

/* The argument is rank 1's count. */
static void mismatches_name_both_counts(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *input = rig_words(&rig, FOREIGN, MANY, 1, 0);

	CHECK_OK(rail_allreduce(self->comm, input, input,
				self->rank ? (uint64_t)self->argument : FEW, RAIL_U32, RAIL_SUM,
				&rig.options, NULL));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_MISMATCH, "all-reduce 1", "1000",
		    text_of("%d", self->argument));
	CHECK_ERROR(rail_barrier(self->comm, &rig.options, NULL), RAIL_ERR_MISMATCH,
		    "all-reduce 1");
	rig_close(&rig);
}

static void a_node_that_mixes_memory_is_told(struct rank *self)
{
	struct rig rig = rig_open(self);
	void *words = rig_take(&rig, self->rank ? FOREIGN : PINNED, FEW * sizeof(uint32_t));

	CHECK_ERROR(rail_allreduce(self->comm, words, words, FEW, RAIL_U32, RAIL_SUM, NULL, NULL),
		    RAIL_ERR_MISMATCH, "rank 0", "rank 1", "memory");
	rig_close(&rig);
}

static void a_stream_that_never_arrives_is_named(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));
	struct app_hold *hold;
	rail_request *request;

	rig_warm_up(&rig, self->comm);
	rig.options.timeout_ns = TIMEOUT_MS * NS_PER_MS;
	hold = app_hold(rig.stream);
	CHECK_OK(rail_allreduce(self->comm, words, words, (uint64_t)self->argument, RAIL_U32,
				RAIL_SUM, &rig.options, &request));
	rank_sync(self);
	if (!self->rank)
		app_release(hold);
	CHECK_ERROR(rail_wait(request), RAIL_ERR_TIMEOUT, "all-reduce 5", "rank 1");
	app_release(hold);
	rig_close(&rig);
}

static void a_stopped_daemon_is_named(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));
	rail_request *request;

	rig_warm_up(&rig, self->comm);
	process_freeze(node_process(0));
	CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, 0, &request));
	CHECK_OK(rail_request_set_timeout(request, NS_PER_MS));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_wait(request), RAIL_ERR_DAEMON_LOST, "stopped");
	process_thaw(node_process(0));
	rig_close(&rig);
}

static void a_fault_fails_the_communicator(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));
	struct app_hold *hold;
	rail_request *request;

	rig_warm_up(&rig, self->comm);
	if (self->rank) {
		stand_in_control(0)->fault_result = (CUresult)self->argument;
		stand_in_control(0)->fault_countdown = 1;
	}
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, 0, &request));
	rank_sync(self);
	app_release(hold);
	CHECK_ERROR(rail_wait(request), RAIL_ERR_GPU, "rank 1");
	if (!self->rank)
		rig_close(&rig);
}

/* Fails each of a call's driver calls in turn, on a new communicator, until none is left. */
static void driver_errors_strand_no_stream(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));
	const struct stand_in_control *control = stand_in_control(0);
	uint64_t nth = 0;

	do {
		rail_comm *comm = rank_join(self);
		int r;

		app_fill(rig.stream, words, MANY, 0, 1);
		stand_in_fail(0, "*", ++nth, CUDA_ERROR_OUT_OF_MEMORY, false);
		r = rail_allreduce(comm, words, words, MANY, RAIL_U32, RAIL_SUM, &rig.options,
				   NULL);
		stand_in_fail(0, "*", 0, CUDA_SUCCESS, false);
		app_stream_finish(rig.stream);
		check_context("driver call %zu", (size_t)nth);
		CHECK(r == 0 || r == -ENOMEM || r == RAIL_ERR_GPU || r == RAIL_ERR_NO_GPU);
		CHECK_EQUAL(rail_comm_check(comm), r == RAIL_ERR_GPU ? r : 0);
		if (r != RAIL_ERR_GPU)
			check_sum(1, words, MANY, 0);
		CHECK_OK(rail_comm_destroy(comm));
	} while (control->failures == nth);
	CHECK(nth > 5);
	AWAIT(status_number(0, "clients.0.allocations") == 0);
	rig_close(&rig);
}

/* Rank 1's stream is held over the first upgrade. The second comes wherever the traffic is. */
static void sum_through_upgrades(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, self->rank ? FOREIGN : ZERO_COPY, MANY * sizeof(*words));
	struct app_hold *hold;
	uint32_t stop = 0;

	rig_warm_up(&rig, self->comm);
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, 7, NULL));
	stage_reach(self->job, STAGE_QUEUED);
	if (self->rank)
		stage_await(self->job, STAGE_UPGRADED, 1);
	app_release(hold);
	for (uint32_t seed = 7; !stop; seed++) {
		app_stream_finish(rig.stream);
		check_sum(self->size, words, MANY, seed);
		stop = self->job->stages[STAGE_UPGRADED] > 1;
		CHECK_OK(queue_sum(self->comm, rig.stream, words, FEW, seed, NULL));
		CHECK_OK(queue_sum(self->comm, rig.stream, words, MANY, seed + 1, NULL));
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_U32, RAIL_MAX, NULL,
					NULL));
		stage_reach(self->job, STAGE_QUEUED);
	}
	rig_close(&rig);
}

static void upgrade(int node)
{
	struct process *tool = shared_alloc(sizeof(*tool));
	const char *railctl = getenv("RAILCTL");

	CHECK_THAT(railctl, "set RAILCTL to railctl's path");
	if (process_fork(tool, "railctl upgrade")) {
		rank_setenv("RAIL_DIR", node_dir(node));
		execl(railctl, "railctl", "upgrade", NULL);
		FAIL("cannot run %s: %m", railctl);
	}
	process_wait(tool);
}

static void upgrades_go_unnoticed(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	for (int round = 1; round <= 2; round++) {
		stage_await(job, STAGE_QUEUED, round * job->size);
		upgrade(0);
		stage_reach(job, STAGE_UPGRADED);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		PAIR_HERE_AND_ACROSS(a_blow_releases_every_stream, WITH(ABORT)),
		PAIR_HERE_AND_ACROSS(a_blow_releases_every_stream, WITH(DEATH)),
		SCENARIO(a_blow_releases_every_stream, "00", WITH(LOST_DAEMON)),
		SCENARIO(a_blow_releases_every_stream, "00", WITH(ABANDON)),
		SCENARIO(a_blow_releases_every_stream, "01", WITH(DETACH)),
		SCENARIO(a_death_fails_what_no_stream_has_reached, "00"),
		SCENARIO(exit_releases_the_stream, "00"),
		SCENARIO(destroy_waits_for_the_stream, "00"),
		SCENARIO(mismatches_name_both_counts, "00", WITH(1001)),
		PAIR_HERE_AND_ACROSS(mismatches_name_both_counts, WITH(MANY)),
		SCENARIO(a_node_that_mixes_memory_is_told, "00"),
		SCENARIO(a_stream_that_never_arrives_is_named, "00", WITH(FEW)),
		SCENARIO(a_stream_that_never_arrives_is_named, "01", WITH(MANY)),
		SCENARIO(a_stopped_daemon_is_named, "0"),
		ON_STAND_IN(a_fault_fails_the_communicator, "00", WITH(CUDA_ERROR_ILLEGAL_ADDRESS)),
		ON_STAND_IN(a_fault_fails_the_communicator, "00", WITH(CUDA_ERROR_UNKNOWN)),
		ON_STAND_IN(driver_errors_strand_no_stream, "0", .unjoined = true),
		DRIVEN(upgrades_go_unnoticed, "00", .main = sum_through_upgrades),
		DRIVEN(upgrades_go_unnoticed, "01", .main = sum_through_upgrades),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
