/* The daemon when its GPUs fail it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/support.h"
#include "tests/handover/support.h"

#define DAEMONS_OWN 2 /* mappings: one for each GPU */

static struct stand_in_control *daemons_driver(void)
{
	return stand_in_control(node_process(0)->pid);
}

/* Returns the communicator's error. */
static int sum(struct rig *rig, rail_comm *comm, uint32_t *words)
{
	int r = queue_sum(comm, rig->stream, words, MANY, 7, NULL);

	app_stream_finish(rig->stream);
	r = r < 0 ? r : rail_comm_check(comm);
	if (r == 0)
		check_sum(rig->self->size, words, MANY, 7);
	return r;
}

static void await_upgrade(const struct rank *self)
{
	stage_reach(self->job, STAGE_READY);
	stage_await(self->job, STAGE_GO, 1);
}

static void upgrade_once(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	stage_await(job, STAGE_READY, job->size);
	upgrade(0, "");
	stage_reach(job, STAGE_GO);
}

static void a_fault_fails_device_work_until_an_upgrade(struct rank *self)
{
	struct rig rig = rig_open_on(self, self->rank);
	uint32_t *words = rig_take(&rig, ZERO_COPY, MANY * sizeof(*words));
	rail_comm *doomed = rank_join(self), *later = rank_join(self);
	void *memory;

	CHECK_OK(sum(&rig, self->comm, words));
	rank_sync(self);
	if (self->rank == 0)
		daemons_driver()->fault_countdown = 1;
	rank_sync(self);
	CHECK_ERROR(sum(&rig, doomed, words), RAIL_ERR_GPU, "node-0", "railctl upgrade");
	CHECK_ERROR(sum(&rig, later, words), RAIL_ERR_GPU, "railctl upgrade");
	CHECK_ERROR(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &memory), RAIL_ERR_GPU,
		    "railctl upgrade");
	CHECK_WORDS(status_text(0, "gpu.devices.1.state"), "failed");
	check_comm_works(self, self->comm);

	await_upgrade(self);
	CHECK_WORDS(status_text(0, "gpu.state"), "ready");
	CHECK_OK(sum(&rig, self->comm, words));
	CHECK_OK(rail_comm_destroy(doomed));
	CHECK_OK(rail_comm_destroy(later));
	rig_close(&rig);
}

static void any_error_of_a_stream_is_a_fault(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, ZERO_COPY, MANY * sizeof(*words));

	daemons_driver()->fault_result = CUDA_ERROR_UNKNOWN;
	daemons_driver()->fault_countdown = 1;
	rank_sync(self);
	CHECK_ERROR(sum(&rig, self->comm, words), RAIL_ERR_GPU, "CUDA error 999");
	AWAIT(!strcmp(status_text(0, "gpu.state"), "failed"));
	rig_close(&rig);
}

static void fail_second_import(void)
{
	setenv("CUDA_STAND_IN_FAIL", "cuMemImportFromShareableHandle:2", 1);
}

static void memory_that_an_upgrade_loses_costs_only_its_users(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *other = rank_join(self);
	void *kept, *lost;

	CHECK_OK(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &kept));
	CHECK(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &lost) < 0);
	CHECK_OK(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &lost));
	CHECK_OK(sum(&rig, other, lost));
	await_upgrade(self);
	CHECK_ERROR(sum(&rig, other, lost), RAIL_ERR_GPU, "rank 0", "upgrade");
	CHECK_OK(sum(&rig, self->comm, kept));
	CHECK_OK(rail_comm_destroy(other));
	CHECK_OK(rail_mem_free(self->client, lost));
	CHECK_OK(rail_mem_free(self->client, kept));
	AWAIT(status_number(0, "budgets.gpu_memory.used") == 0);
	rig_close(&rig);
}

static void sum_after_an_upgrade(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, ZERO_COPY, MANY * sizeof(*words));

	await_upgrade(self);
	CHECK_OK(sum(&rig, self->comm, words));
	rig_close(&rig);
}

static void a_successor_without_cuda_is_refused(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);
	char program[PATH_MAX];
	int fd;

	snprintf(program, sizeof(program), "%s/raild-blind", node_dir(0));
	fd = open(program, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
	CHECK(dprintf(fd, "#!/bin/sh\nCUDA_VISIBLE_DEVICES= exec /proc/%d/exe \"$@\"\n",
		      node_process(0)->pid) > 0);
	close(fd);
	stage_await(job, STAGE_READY, job->size);
	CHECK_WORDS(upgrade_refused(0, program), "would lose their device memory");
	stage_reach(job, STAGE_GO);
	job_wait(job);
	CHECK(unlink(program) == 0);
}

static void allocate_until_stopped(struct rank *self)
{
	void *memory;

	while (!self->job->stages[STAGE_STOP]) {
		CHECK_OK(rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &memory));
		CHECK_OK(rail_mem_free(self->client, memory));
		self->job->notes[0]++;
	}
}

/* Some upgrades find a mapping under way, and leave its answer to the next daemon. */
static void upgrades_lose_no_registration(const struct scenario *scenario)
{
	struct job *job = job_start(scenario);

	for (int i = 0; i < 8; i++) {
		for (uint64_t before = job->notes[0]; job->notes[0] < before + 2;)
			watchdog_nap();
		upgrade(0, "");
	}
	stage_reach(job, STAGE_STOP);
	job_wait(job);
	CHECK_EQUAL(status_number(0, "budgets.gpu_memory.used"), 0);
}

static void any_call_of_a_mapping_may_fail(struct rank *self)
{
	uint64_t nth = 0, failures;
	void *memory;

	app_use_gpu(0);
	AWAIT(status_number(0, "gpu.devices.#") == 2);
	do {
		failures = daemons_driver()->failures;
		stand_in_fail(node_process(0)->pid, "*", ++nth, CUDA_ERROR_OUT_OF_MEMORY, false);
		if (rail_mem_alloc(self->client, MIB, RAIL_MEM_DEVICE, &memory) == 0)
			CHECK_OK(rail_mem_free(self->client, memory));
		else
			CHECK_WORDS(rail_last_error(), "daemon");
		AWAIT(daemons_driver()->mappings == DAEMONS_OWN &&
		      daemons_driver()->reservations == DAEMONS_OWN);
		CHECK_EQUAL(status_number(0, "budgets.gpu_memory.used"), 0);
		CHECK_EQUAL(status_number(0, "gpu.devices.0.mapped_bytes"), 0);
	} while (daemons_driver()->failures > failures);
	CHECK(nth > 3);
	stand_in_fail(node_process(0)->pid, "*", 0, CUDA_SUCCESS, false);
}

static void forbid_peer_access(void)
{
	setenv("CUDA_STAND_IN_LACKS", "peer", 1);
}

static void gpus_without_peer_access_are_named(struct rank *self)
{
	struct rig rig = rig_open_on(self, self->rank);

	CHECK_ERROR(sum(&rig, self->comm, rig_take(&rig, ZERO_COPY, MANY * sizeof(uint32_t))),
		    -EOPNOTSUPP, "GPU 0", "GPU 1", "peer access");
	CHECK_EQUAL(status_number(0, "gpu.devices.0.peers.#"), 0);
	rig_close(&rig);
}

static void fail_first_context(void)
{
	setenv("CUDA_STAND_IN_FAIL", "cuDevicePrimaryCtxRetain:1", 1);
}

static void a_gpu_that_does_not_start_leaves_the_others(struct rank *self)
{
	struct rig rig = rig_open_on(self, 1);
	void *memory;

	CHECK_ERROR(rail_mem_alloc_on_device(self->client, MIB, 0, &memory), -ENODEV,
		    "cuDevicePrimaryCtxRetain");
	CHECK_WORDS(status_text(0, "gpu.devices.0.state"), "unusable");
	CHECK_OK(sum(&rig, self->comm, rig_take(&rig, ZERO_COPY, MANY * sizeof(uint32_t))));
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_fault_fails_device_work_until_an_upgrade, "00", .drive = upgrade_once),
		SCENARIO(any_error_of_a_stream_is_a_fault, "00"),
		SCENARIO(memory_that_an_upgrade_loses_costs_only_its_users, "0",
			 .drive = upgrade_once, .node.prepare = fail_second_import),
		DRIVEN(a_successor_without_cuda_is_refused, "00", .main = sum_after_an_upgrade),
		DRIVEN(upgrades_lose_no_registration, "000", .main = allocate_until_stopped),
		SCENARIO(any_call_of_a_mapping_may_fail, "0"),
		SCENARIO(gpus_without_peer_access_are_named, "00",
			 .node.prepare = forbid_peer_access),
		SCENARIO(a_gpu_that_does_not_start_leaves_the_others, "00",
			 .node.prepare = fail_first_context),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
