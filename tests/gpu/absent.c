/* With no CUDA in the build, no driver or no GPU, asking for one fails and harms nothing. */
#include "tests/system/harness/trial.h"

static void asking_for_a_gpu_is_refused(struct rank *self)
{
	rail_options options = { .size = sizeof(options), .flags = RAIL_ON_STREAM };
	void *memory;

	CHECK_ERROR(rail_mem_alloc(self->client, 1, RAIL_MEM_DEVICE, &memory), RAIL_ERR_NO_GPU,
		    NULL);
	CHECK_THAT(text_has(rail_last_error(), "CUDA") || text_has(rail_last_error(), "GPU"), "%s",
		   rail_last_error());
	CHECK_ERROR(rail_mem_alloc_on_device(self->client, 1, 0, &memory), RAIL_ERR_NO_GPU, NULL);
	CHECK_ERROR(rail_barrier(self->comm, &options, NULL), RAIL_ERR_NO_GPU, NULL);
	check_comm_works(self, self->comm);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(asking_for_a_gpu_is_refused, "00", .environment = "CUDA_VISIBLE_DEVICES="),
	};

	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
