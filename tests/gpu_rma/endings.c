/* Kernels in flight meet aborts, deaths, faults and upgrades. */
#include "tests/gpu_rma/support.h"
#include "tests/handover/support.h"

#define FOR_EVER UINT32_MAX

enum blow {
	ABORT,
	ABORT_WITH_THE_DAEMON_STOPPED,
	KILL_A_RANK,
	KILL_THE_DAEMON,
	FAIL_A_COPY,
};

static struct post open_and_launch(struct rank *self, bool circulates)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, sizeof(struct circuit));

	if (circulates)
		LAUNCH(&post, circulate, FOR_EVER);
	else
		LAUNCH(&post, await_signal, 1);
	AWAIT(__atomic_load_n(&post.outcome->has_begun, __ATOMIC_ACQUIRE));
	rank_sync(self);
	return post;
}

static void strike(struct rank *self)
{
	struct process *daemon = node_process(self->node);

	if (self->argument == ABORT_WITH_THE_DAEMON_STOPPED)
		process_freeze(daemon);
	if (self->argument == KILL_A_RANK)
		job_kill(self->job, 1);
	else if (self->argument == KILL_THE_DAEMON)
		process_kill(daemon);
	else if (self->argument == FAIL_A_COPY)
		stand_in_fail(daemon->pid, "cuMemcpyAsync", 3, CUDA_ERROR_OUT_OF_MEMORY, false);
	else
		CHECK_OK(rail_comm_abort(self->comm));
}

/* Nobody calls the library between the blow and the kernel's end. */
static void kernels_are_released(struct rank *self)
{
	static const int codes[] = { RAIL_ERR_ABORTED, RAIL_ERR_ABORTED, RAIL_ERR_RANK_DEAD,
				     RAIL_ERR_DAEMON_LOST, RAIL_ERR_GPU };
	struct post post = open_and_launch(self, true);

	if (self->rank == 0)
		strike(self);
	CHECK_EQUAL(post_finish(&post), codes[self->argument]);
	rank_sync(self);
	if (self->rank == 0 && self->argument == ABORT_WITH_THE_DAEMON_STOPPED)
		process_thaw(node_process(self->node));
	CHECK_EQUAL(rail_rma_disarm(post.domain.rma), codes[self->argument]);
	post.is_armed = false;
	post_close(&post);
}

static void destroying_ends_a_kernel(struct rank *self)
{
	struct post post = open_and_launch(self, false);

	/* Rank 1 leaves last, or that could be what ends rank 0's wait. */
	if (self->rank) {
		rank_sync(self);
		CHECK_OK(rail_comm_destroy(self->comm));
		self->comm = NULL;
	}
	CHECK_OK(rail_rma_destroy(post.domain.rma));
	CHECK(app_stream_is_idle(post.stream));
	CHECK_EQUAL(post_finish(&post), RAIL_ERR_ABORTED);
	CHECK_OK(rail_mem_free(self->client, post.domain.memory));
	if (self->rank == 0)
		rank_sync(self);
	rank_sync(self);
}

/* Only the ring tells the library that rank 0's kernel has posted. */
static void leaving_with_a_kernels_puts_unsent_aborts(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, sizeof(struct circuit));
	struct process *daemon = node_process(self->node);

	rank_sync(self);
	if (self->rank == 0) {
		process_freeze(daemon);
		LAUNCH(&post, post_only, 1);
		CHECK_EQUAL(post_finish(&post), 0);
		CHECK_OK(rail_comm_abandon(self->comm));
		self->comm = NULL;
	} else {
		AWAIT_WITHIN(4 * PROMPT_MS, rail_comm_check(self->comm) == RAIL_ERR_ABORTED);
		process_thaw(daemon);
	}
	domain_close(&post.domain);
}

static void a_kernel_times_out(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, 8);

	rank_sync(self);
	if (self->rank == 0)
		post.arguments.dev.timeout_ns = 20 * NS_PER_MS;
	LAUNCH(&post, await_signal, 1);
	CHECK_EQUAL(post_finish(&post), RAIL_ERR_TIMEOUT);
	CHECK_ERROR(rail_rma_disarm(post.domain.rma), RAIL_ERR_TIMEOUT, "rank 0", "signal 0",
		    "rank 1");
	post.is_armed = false;
	post_close(&post);
}

static void a_fault_in_one_rank_releases_the_others(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, 8);

	rank_sync(self);
	if (self->rank) {
		LAUNCH(&post, await_signal, 1);
		CHECK_EQUAL(post_finish(&post), RAIL_ERR_GPU);
	} else {
		LAUNCH(&post, crash, 0);
	}
	rank_sync(self);
	CHECK_ERROR(rail_rma_disarm(post.domain.rma), RAIL_ERR_GPU, "rank 0");
	domain_close(&post.domain);
}

/* Rank 0's note is the last launch, once that is known. Ranks are never a whole launch apart. */
static void circulate_until_stopped(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, sizeof(struct circuit));
	_Atomic uint64_t *last = &self->job->notes[0];

	for (uint64_t launches = 0; !*last || launches < *last; launches++) {
		if (self->rank == 0 && !*last && self->job->stages[STAGE_STOP])
			*last = launches + 1;
		LAUNCH(&post, circulate, 2);
		CHECK_EQUAL(post_finish(&post), 0);
		stage_reach(self->job, STAGE_READY);
	}
	rank_sync(self);
	post_close(&post);
}

static void upgrades_lose_nothing(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	for (int i = 0; i <= scenario->argument; i++) {
		stage_await(job, STAGE_READY, (int)job->stages[STAGE_READY] + job->size);
		if (i < scenario->argument)
			upgrade(i % 2, "");
	}
	stage_reach(job, STAGE_STOP);
}

static const struct scenario scenarios[] = {
	SCENARIO(kernels_are_released, "001", WITH(ABORT)),
	SCENARIO(kernels_are_released, "00", WITH(ABORT_WITH_THE_DAEMON_STOPPED)),
	SCENARIO(kernels_are_released, "001", WITH(KILL_A_RANK)),
	SCENARIO(kernels_are_released, "00", WITH(KILL_THE_DAEMON)),
	ON_STAND_IN(kernels_are_released, "01", WITH(FAIL_A_COPY)),
	SCENARIO(destroying_ends_a_kernel, "00"),
	SCENARIO(leaving_with_a_kernels_puts_unsent_aborts, "00"),
	SCENARIO(a_kernel_times_out, "01"),
	ON_STAND_IN(a_fault_in_one_rank_releases_the_others, "01"),
	DRIVEN(upgrades_lose_nothing, "001", .main = circulate_until_stopped, .argument = 3,
	       .limit_s = 120),
};

int main(int argc, char **argv)
{
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
