/* Launching kernels, their faults, and how processes share a GPU. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "gpu/fold.h"
#include "tests/cuda/isolation.h"

struct swap_arguments {
	uint32_t *end; /* of a word for each thread */
};

/* Each thread takes the number of its neighbour in the block. */
KERNEL(swap_numbers, struct swap_arguments)
{
	uint32_t *words = arguments->end - grid_size(self) + (uint64_t)self.block * self.threads;
	uint32_t taken;

	words[self.thread] = (uint32_t)grid_index(self);
	block_sync(self);
	taken = words[(self.thread + 1) % self.threads];
	block_sync(self);
	words[self.thread] = taken;
}

static void launch_swap(CUstream stream, uint32_t *end)
{
	struct swap_arguments arguments = { end };

	app_launch(stream, swap_numbers, (struct gpu_grid){ 100, 256 }, &arguments,
		   sizeof(arguments));
}

static void a_grid_reaches_every_kind_of_memory(void)
{
	static const uint32_t expected[] = { 1, 0, 3, 2 };
	struct gpu *gpu = app_use_gpu(0);
	uint32_t *ends[] = { (uint32_t *)app_alloc(16) + 4, (uint32_t *)app_alloc_managed(16) + 4,
			     NULL };
	uint32_t found[4];

	pinned_page(gpu, &ends[2]);
	ends[2] += 1024;
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		launch_swap(NULL, ends[i]);
		app_stream_finish(NULL);
		app_download(found, ends[i] - 4, sizeof(found));
		assert_memory_equal(found, expected, sizeof(found));
	}
}

static void embedded_kernels_load_once_and_eagerly(void)
{
	struct gpu *gpu = app_use_gpu(0);
	const struct stand_in_control *control = stand_in_control(0);
	uint32_t *from = app_alloc(4096), *to = app_alloc(4096);
	struct gpu_grid grid = { 1, 1 };
	uint64_t loads;

	assert_ok(gpu_kernels_load(gpu, &last));
	loads = control->module_loads;
	app_fill(NULL, from, 1024, 0, 3);
	assert_ok(gpu_fold_copy(gpu, NULL, (void *[]){ to }, 1, from, 4096, &last));
	app_stream_finish(NULL);
	assert_int_equal(word_at(to + 1023), 3069);
	assert_int_equal(control->module_loads, loads);
	assert_int_equal(control->lazy_loads, 0);
	assert_fault(gpu_launch(gpu, NULL, "unheard_of", grid, &grid, 8, &last), -ENOENT,
		     "unheard_of");
	assert_fault(gpu_launch(gpu, NULL, "fold_f32", grid, &grid, 8, &last), -EINVAL, "not 8");
}

static void a_gpu_that_the_build_left_out_is_named(void)
{
	struct gpu *gpu = app_use_gpu(0);

	stand_in_fail(0, "cuModuleLoadData", 1, CUDA_ERROR_NO_BINARY_FOR_GPU, false);
	assert_fault(gpu_kernels_load(gpu, &last), GPU_FAULT_ABSENT, "gpu_architectures");
	assert_non_null(strstr(last.text, "sm_90"));
	assert_ok(gpu_kernels_load(gpu, &last));
}

/* A fault ends other streams' waits and kernels too, and nothing later runs. */
static void check_that_it_ruins(struct gpu *gpu, uint32_t *end)
{
	uint32_t *alias, *host = pinned_page(gpu, &alias);
	CUstream stream = app_stream();
	struct app_hold *start = app_hold(stream);

	app_await_held(app_hold(app_stream()));
	app_await_held(app_busy(app_stream()));
	launch_swap(stream, end);
	assert_ok(gpu_write32(gpu, stream, alias, 1, &last));
	app_release(start);
	assert_fault(gpu_stream_finish(gpu, stream, &last), GPU_FAULT_RUINED, "until it restarts");
	assert_fault(gpu_write32(gpu, NULL, alias, 1, &last), GPU_FAULT_RUINED, "error 700");
	gpu_host_unregister(gpu, host);
	assert_int_equal(host[0], 0);
}

static void running_off_a_mapping_is_a_fault(void)
{
	struct gpu *gpu = app_use_gpu(0);

	check_that_it_ruins(gpu, (uint32_t *)app_alloc(4096) + 1025);
}

static void another_gpus_memory_is_a_fault(void)
{
	uint32_t *theirs;

	app_use_gpu(1);
	theirs = app_alloc(16);
	check_that_it_ruins(app_use_gpu(0), theirs + 4);
}

static void pageable_memory_is_a_fault(void)
{
	uint32_t pageable[8];

	check_that_it_ruins(app_use_gpu(0), pageable + 4);
}

static void a_fault_can_be_planned(void)
{
	struct gpu *gpu;

	setenv("CUDA_STAND_IN_FAULT_AT_KERNEL", "2", true);
	gpu = app_use_gpu(0);
	check_that_it_ruins(gpu, (uint32_t *)app_alloc(16) + 4);
}

static void touch_device_memory(void)
{
	uint32_t *device;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	app_use_gpu(0);
	device = app_alloc(4);
	word_at(device);
	rail_store32(device, 1);
}

static void the_cpus_own_fault_still_kills(void)
{
	int status = finish_child(start_child(touch_device_memory));

	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static int ready[2];

static void spin_until_killed(void)
{
	app_use_gpu(0);
	app_await_held(app_busy(NULL));
	assert_int_equal(write(ready[1], "", 1), 1);
	pause();
}

static void fill_and_check(uint32_t *device, uint32_t value)
{
	app_fill(NULL, device, 1, value, 0);
	app_stream_finish(NULL);
	assert_int_equal(word_at(device), value);
}

static void processes_take_turns_on_a_gpu(void)
{
	const struct stand_in_control *spinner_control;
	uint64_t deadline_ns = clock_now_ns() + 60 * NS_PER_S;
	uint32_t *device;
	pid_t spinner;
	char byte;

	assert_int_equal(pipe(ready), 0);
	spinner = start_child(spin_until_killed);
	close(ready[1]);
	assert_int_equal(read(ready[0], &byte, 1), 1);
	spinner_control = stand_in_control(spinner);
	app_use_gpu(1);
	fill_and_check(app_alloc(4), 1);
	assert_int_equal(spinner_control->preemptions, 0);

	app_use_gpu(0);
	device = app_alloc(4);
	for (uint32_t value = 2; !spinner_control->preemptions; value++) {
		assert_true(clock_now_ns() < deadline_ns);
		fill_and_check(device, value);
	}
	kill(spinner, SIGKILL);
	finish_child(spinner);
	fill_and_check(device, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(a_grid_reaches_every_kind_of_memory),
		ISOLATED(embedded_kernels_load_once_and_eagerly),
		ISOLATED(a_gpu_that_the_build_left_out_is_named),
		ISOLATED(running_off_a_mapping_is_a_fault),
		ISOLATED(another_gpus_memory_is_a_fault),
		ISOLATED(pageable_memory_is_a_fault),
		ISOLATED(a_fault_can_be_planned),
		ISOLATED(the_cpus_own_fault_still_kills),
		ISOLATED(processes_take_turns_on_a_gpu),
	};

	stand_in_require();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
