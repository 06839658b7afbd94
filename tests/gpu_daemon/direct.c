/* GPUDirect between real daemons, whose NICs are mapping_nic.c. */
#include "tests/gpu/support.h"
#include "tests/handover/support.h"

#define LARGE 300001 /* words: several rounds, and a short one at the end */
#define ROUTE COMM_FIELD("gpu_route")

static void run_collective(struct rig *rig, enum collective kind)
{
	struct twin twin = { .trial = { .kind = kind,
					.type = RAIL_BF16,
					.op = RAIL_SUM,
					.count = 20001,
					.root = 1,
					.seed = kind } };

	twin_prepare(&twin, rig, ZERO_COPY, ZERO_COPY);
	CHECK_OK(twin_post(&twin, rig->options, NULL));
	app_stream_finish(rig->stream);
	CHECK_OK(rail_comm_check(rig->self->comm));
	twin_finish(&twin);
}

static void sum(struct rig *rig, uint32_t *words, uint32_t seed)
{
	CHECK_OK(queue_sum(rig->self->comm, rig->stream, words, LARGE, seed, NULL));
	app_stream_finish(rig->stream);
	CHECK_OK(rail_comm_check(rig->self->comm));
	check_sum(rig->self->size, words, LARGE, seed);
}

static void check_routes(const struct rank *self, const char *why_second_is_staged)
{
	CHECK_WORDS(status_text(0, ROUTE), "direct");
	CHECK(status_number(0, "gpu.devices.0.flushes") > 0);
	CHECK_WORDS(status_text(1, ROUTE), why_second_is_staged ? "staged" : "direct");
	if (why_second_is_staged) {
		CHECK_WORDS(status_text(1, COMM_FIELD("why_staged")), why_second_is_staged);
		CHECK_EQUAL(status_number(1, "gpu.devices.0.flushes"), 0);
	}
	rank_sync(self);
}

static void work_beside_a_staged_site(struct rank *self)
{
	struct rig rig = rig_open(self);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++)
		run_collective(&rig, kind);
	sum(&rig, rig_take(&rig, ZERO_COPY, LARGE * sizeof(uint32_t)), 1);
	rank_sync(self);
	check_routes(self, "link.gpu_direct");
	rig_close(&rig);
}

static void await_all_given_back(struct job *job)
{
	job_wait(job);
	for (int node = 0; node < 2; node++) {
		struct stand_in_control *driver = stand_in_control(node_process(node)->pid);

		AWAIT(status_number(node, "budgets.gpu_memory.used") == 0);
		/* What is left is the daemon's own, one of each for each GPU. */
		AWAIT(driver->mappings == 2 && driver->registrations == 2);
	}
}

static void each_site_chooses_for_itself(const struct scenario *scenario)
{
	if (!HAS_LIBFABRIC)
		scenario_skip("this build has no libfabric");
	node_start(1, &(struct node_spec){ .setting = "link.gpu_direct=no" });
	await_all_given_back(job_start(scenario));
}

static void sum_until_stopped(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, ZERO_COPY, LARGE * sizeof(uint32_t));
	uint32_t stop = 0;

	for (uint32_t seed = 0; !stop; seed++) {
		sum(&rig, words, seed);
		self->job->notes[self->rank]++;
		stop = self->job->stages[STAGE_STOP];
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_U32, RAIL_MAX, NULL,
					NULL));
	}
	check_routes(self, NULL);
	rig_close(&rig);
}

static void await_a_sum(const struct job *job)
{
	uint64_t before = job->notes[0];

	while (job->notes[0] < before + 2)
		watchdog_nap();
}

static void upgrades_keep_scratch_and_registrations(const struct scenario *scenario)
{
	struct job *job;

	if (!HAS_LIBFABRIC)
		scenario_skip("this build has no libfabric");
	job = job_start(scenario);
	await_a_sum(job);
	for (int node = 0; node < 2; node++) {
		int64_t charged = status_number(node, "budgets.gpu_memory.used");

		upgrade(node, "");
		await_a_sum(job);
		CHECK_EQUAL(status_number(node, "budgets.gpu_memory.used"), charged);
	}
	stage_reach(job, STAGE_STOP);
	await_all_given_back(job);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		DRIVEN(each_site_chooses_for_itself, "0101", .main = work_beside_a_staged_site,
		       .limit_s = 120),
		DRIVEN(upgrades_keep_scratch_and_registrations, "0101", .main = sum_until_stopped,
		       .limit_s = 120),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
