/* Chains and graphs on real daemons. Cases are chosen as in tests/system. */
#include "gpu/driver.h"
#include "tests/after/cases.h"

static rail_comm *split(const struct rank *self, int color, const char *name)
{
	rail_comm_options options = { .size = sizeof(options), .name = name };
	rail_comm *comm;

	CHECK_OK(rail_comm_split(self->comm, color, 0, &options, &comm));
	return comm;
}

rail_comm *duplicate(const struct rank *self, const char *name)
{
	return split(self, 0, name);
}

rail_comm *solo(const struct rank *self, const char *name)
{
	return split(self, self->rank, name);
}

uint32_t *words_new(const struct rank *self, uint64_t count, uint32_t value)
{
	uint32_t *words;

	CHECK_OK(rail_mem_alloc(self->client, count * sizeof(*words), RAIL_MEM_HOST,
				(void **)&words));
	for (uint64_t i = 0; i < count; i++)
		words[i] = value;
	return words;
}

void words_check(const uint32_t *words, uint64_t count, uint32_t value)
{
	for (uint64_t i = 0; i < count; i++)
		CHECK_EQUAL(words[i], value);
}

static void start_if_cuda_is_built(const struct scenario *scenario)
{
	if (!gpu_is_built())
		scenario_skip("built without CUDA");
	job_start(scenario);
}

#define ON_GPU .drive = start_if_cuda_is_built
#define TWO_THREADS .node.setting = "engine.threads=2"

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(chain_goes_on_while_its_rank_is_stopped, TWO_THREADS),
	PAIR_HERE_AND_ACROSS(groups_wait_on_private_memory, TWO_THREADS),
	PAIR_HERE_AND_ACROSS(waiting_messages_keep_their_place),
	SCENARIO(failure_reaches_dependents, "01"),
	SCENARIO(dependencies_are_checked, "0"),
	SCENARIO(why_follows_a_dependency, "01", .environment = "RAIL_JOB=train"),
	PAIR_HERE_AND_ACROSS(launch_goes_on_while_its_rank_is_stopped, TWO_THREADS),
	SCENARIO(launch_survives_an_upgrade, "01", TWO_THREADS),
	SCENARIO(launch_fails, "01", WITH(RANK_DIES)),
	SCENARIO(launch_fails, "01", WITH(RANK_IS_LATE)),
	SCENARIO(launch_fails, "01", WITH(COMPUTE_FAILS)),
	SCENARIO(launch_fails, "00", WITH(GRAPH_IS_FREED)),
	SCENARIO(launch_fails, "00", WITH(CLIENT_DETACHES)),
	SCENARIO(programs_are_checked, "0"),
	SCENARIO(long_lanes_wait_their_turn, "01"),
	SCENARIO(host_work_waits_on_a_stream, "00", ON_GPU),
	PAIR_HERE_AND_ACROSS(streams_wait_on_requests, ON_GPU),
	SCENARIO(waiting_streams_are_released, "0", ON_GPU),
	PAIR_HERE_AND_ACROSS(launch_works_on_gpu_memory, ON_GPU),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
