/* The order of work on streams, and between them. */
#include "tests/cuda/isolation.h"

static void work_waits_for_its_stream_alone(void)
{
	struct gpu *gpu = app_use_gpu(0);
	uint32_t *alias, *host = pinned_page(gpu, &alias), *device = app_alloc(16);
	const struct stand_in_control *control = stand_in_control(0);
	CUstream held = app_stream(), other = app_stream();
	struct app_hold *hold = app_hold(held);
	CUevent filled;

	assert_ok(gpu_event_create(gpu, &filled, &last));
	app_fill(held, device, 4, 10, 1);
	assert_ok(gpu_event_record(gpu, held, filled, &last));
	assert_ok(gpu_write32(gpu, other, alias + 8, 1, &last));
	assert_ok(gpu_stream_follow(gpu, other, filled, &last));
	assert_ok(gpu_copy(gpu, other, host, device, 16, &last));
	await_true(rail_load32(host + 8));
	assert_int_equal(gpu_event_poll(gpu, filled, &last), 0);
	assert_int_equal(gpu_stream_poll(gpu, other, &last), 0);
	assert_int_equal(control->launches + control->copies + control->synchronizations, 0);

	gpu_event_destroy(gpu, filled);
	gpu_stream_destroy(gpu, held);
	app_release(hold);
	assert_ok(gpu_stream_finish(gpu, other, &last));
	assert_int_equal(gpu_stream_poll(gpu, other, &last), 1);
	assert_int_equal(host[3], 13);
	assert_int_equal(control->copied_bytes, 16);
	assert_int_equal(control->synchronizations, 1);
}

static void random_delays_change_no_order(void)
{
	setenv("CUDA_STAND_IN_DELAY_SEED", "7", true);
	work_waits_for_its_stream_alone();
}

/* The stream must stop at the wait while the word is `blocking`, and pass it at `passing`. */
static void check_wait(struct gpu *gpu, struct gpu_word_step wait, uint64_t blocking,
		       uint64_t passing)
{
	uint32_t *alias, *host = pinned_page(gpu, &alias);
	struct gpu_word_step steps[] = {
		{ GPU_WORD_WRITE, wait.is_64_bit, alias, blocking },
		{ GPU_WORD_WRITE, false, alias + 2, 1 },
		{ wait.action, wait.is_64_bit, alias, wait.value },
		{ GPU_WORD_WRITE, false, alias + 2, 2 },
	};

	assert_ok(gpu_words(gpu, NULL, steps, ARRAY_SIZE(steps), &last));
	await_true(rail_load32(host + 2));
	usleep(2000);
	assert_int_equal(rail_load32(host + 2), 1);
	rail_store64((uint64_t *)host, passing);
	await_true(rail_load32(host + 2) == 2);
}

static void waits_compare_as_documented(void)
{
	struct gpu *gpu = app_use_gpu(0);

	check_wait(gpu, (struct gpu_word_step){ GPU_WORD_AWAIT_EQUAL, false, NULL, 5 }, 6, 5);
	check_wait(gpu, (struct gpu_word_step){ GPU_WORD_AWAIT_AT_LEAST, false, NULL, 1 },
		   UINT32_MAX, 2);
	check_wait(gpu, (struct gpu_word_step){ GPU_WORD_AWAIT_AT_LEAST, true, NULL, BIT(40) }, 1,
		   BIT(41));
	check_wait(gpu, (struct gpu_word_step){ GPU_WORD_AWAIT_ANY_BIT, false, NULL, 6 }, 9, 4);
}

static void the_legacy_stream_orders_blocking_streams_only(void)
{
	struct gpu *gpu = app_use_gpu(0);
	uint32_t *alias, *host = pinned_page(gpu, &alias);
	struct app_hold *hold = app_hold(CU_STREAM_PER_THREAD);
	uint64_t legacy_id, null_id, own_id;
	CUstream blocking;

	assert_int_equal(cuda.cuStreamCreateWithPriority(&blocking, CU_STREAM_DEFAULT, 0), 0);
	assert_ok(gpu_write32(gpu, NULL, alias, 1, &last));
	assert_ok(gpu_write32(gpu, blocking, alias, 2, &last));
	assert_ok(gpu_write32(gpu, app_stream(), alias + 1, 1, &last));
	await_true(rail_load32(host + 1));
	assert_false(app_stream_is_idle(CU_STREAM_LEGACY));
	assert_int_equal(rail_load32(host), 0);
	app_release(hold);
	app_stream_finish(NULL);
	assert_int_equal(host[0], 2);

	assert_ok(gpu_stream_id(gpu, NULL, &null_id, &last));
	assert_ok(gpu_stream_id(gpu, CU_STREAM_LEGACY, &legacy_id, &last));
	assert_ok(gpu_stream_id(gpu, CU_STREAM_PER_THREAD, &own_id, &last));
	assert_true(null_id == legacy_id && own_id != legacy_id);
}

static void in_one_queue_a_wait_blocks_other_streams(void)
{
	struct app_hold *hold;
	CUstream other;

	setenv("CUDA_STAND_IN_ONE_QUEUE", "1", true);
	app_use_gpu(0);
	other = app_stream();
	hold = app_hold(app_stream());
	app_fill(other, app_alloc(4), 1, 0, 0);
	app_await_held(hold);
	usleep(2000);
	assert_false(app_stream_is_idle(other));
	app_release(hold);
	app_stream_finish(other);
}

static void try_the_driver(void *result)
{
	*(CUresult *)result = cuda.cuStreamQuery(NULL);
}

static void a_host_function_may_not_call_the_driver(void)
{
	CUresult result = CUDA_SUCCESS;

	app_use_gpu(0);
	assert_int_equal(cuda.cuLaunchHostFunc(NULL, try_the_driver, &result), CUDA_SUCCESS);
	app_stream_finish(NULL);
	assert_int_equal(result, CUDA_ERROR_NOT_PERMITTED);
}

static void events_keep_time_only_if_asked(void)
{
	struct gpu *gpu = app_use_gpu(0);
	CUevent timed[2], untimed;
	float milliseconds = -1;

	assert_ok(gpu_event_create(gpu, &untimed, &last));
	assert_ok(gpu_event_record(gpu, NULL, untimed, &last));
	for (int i = 0; i < 2; i++) {
		assert_int_equal(cuda.cuEventCreate(&timed[i], CU_EVENT_DEFAULT), CUDA_SUCCESS);
		assert_ok(gpu_event_record(gpu, NULL, timed[i], &last));
		assert_ok(gpu_event_finish(gpu, timed[i], &last));
		usleep(2000);
	}
	assert_int_equal(cuda.cuEventElapsedTime(&milliseconds, timed[0], timed[1]), CUDA_SUCCESS);
	assert_true(milliseconds >= 1);
	assert_int_equal(cuda.cuEventElapsedTime(&milliseconds, untimed, timed[1]),
			 CUDA_ERROR_INVALID_HANDLE);
	assert_fault(gpu_event_record(app_use_gpu(1), NULL, untimed, &last), -EINVAL,
		     "cuEventRecord");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(work_waits_for_its_stream_alone),
		ISOLATED(random_delays_change_no_order),
		ISOLATED(waits_compare_as_documented),
		ISOLATED(the_legacy_stream_orders_blocking_streams_only),
		ISOLATED(in_one_queue_a_wait_blocks_other_streams),
		ISOLATED(a_host_function_may_not_call_the_driver),
		ISOLATED(events_keep_time_only_if_asked),
	};

	stand_in_require();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
