/* Stream capture, replay, and what a graph keeps alive. */
#include "tests/cuda/isolation.h"

static void count_call(void *counter)
{
	++*(_Atomic int *)counter;
}

static void link_streams(const struct gpu *gpu, CUstream first, CUstream then)
{
	CUevent event;

	assert_ok(gpu_event_create(gpu, &event, &last));
	assert_ok(gpu_event_record(gpu, first, event, &last));
	assert_ok(gpu_stream_follow(gpu, then, event, &last));
	gpu_event_destroy(gpu, event);
}

static void a_replay_repeats_what_was_captured(void)
{
	struct gpu *gpu = app_use_gpu(0);
	uint32_t *alias, *host = pinned_page(gpu, &alias), *device = app_alloc(8);
	CUstream stream = app_stream();
	struct gpu_capture capture;
	_Atomic int calls = 0;
	CUgraphExec graph;

	assert_int_equal(gpu_capture_query(gpu, stream, &capture, &last), 0);
	app_capture_begin(stream);
	assert_int_equal(gpu_capture_query(gpu, stream, &capture, &last), 1);
	assert_ok(gpu_await32(gpu, stream, GPU_WORD_AWAIT_AT_LEAST, alias, 1, &last));
	app_fill(stream, device, 2, 7, 1);
	app_copy(stream, host + 1, device + 1, 4);
	assert_int_equal(cuda.cuLaunchHostFunc(stream, count_call, (void *)&calls), CUDA_SUCCESS);
	graph = app_capture_end(stream);
	assert_true(app_stream_is_idle(stream));

	app_replay(graph, stream);
	assert_false(app_stream_is_idle(stream));
	rail_store32(host, 1);
	/* The awaited value is frozen, so later replays pass at once. */
	for (int round = 1; round <= 3; round++) {
		app_stream_finish(stream);
		assert_int_equal(calls, round);
		assert_int_equal(host[1], 8);
		host[1] = 0;
		app_replay(graph, stream);
	}
	app_stream_finish(stream);
}

static void branches_run_side_by_side(void)
{
	struct gpu *gpu = app_use_gpu(0);
	uint32_t *alias, *host = pinned_page(gpu, &alias);
	CUstream stream = app_stream(), branch = app_stream();
	struct app_hold *hold;
	CUgraphExec graph;

	app_capture_begin(stream);
	link_streams(gpu, stream, branch);
	hold = app_hold(branch);
	assert_ok(gpu_write32(gpu, stream, alias, 1, &last));
	link_streams(gpu, branch, stream);
	assert_ok(gpu_write32(gpu, stream, alias, 2, &last));
	graph = app_capture_end(stream);

	app_replay(graph, stream);
	app_await_held(hold);
	await_true(rail_load32(host));
	assert_int_equal(rail_load32(host), 1);
	assert_true(app_stream_is_idle(branch));
	app_release(hold);
	app_stream_finish(stream);
	assert_int_equal(host[0], 2);
}

static void assert_capture_ends(CUstream stream, CUresult expected)
{
	CUgraph graph;

	assert_int_equal(cuda.cuStreamEndCapture(stream, &graph), expected);
	assert_null(graph);
}

static void mistakes_break_a_capture(void)
{
	struct gpu *gpu = app_use_gpu(0);
	CUstream stream = app_stream(), other = app_stream();
	void *device = app_alloc(4);
	struct gpu_capture capture;
	CUdeviceptr address;
	CUevent outside;

	app_capture_begin(stream);
	assert_int_equal(cuda.cuMemAlloc(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	assert_fault(gpu_capture_query(gpu, stream, &capture, &last), -EINVAL, "end the capture");
	assert_fault(gpu_fill(gpu, stream, device, 0, 4, &last), -EIO, "INVALIDATED");
	assert_capture_ends(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	app_capture_begin(stream);
	assert_fault(gpu_stream_poll(gpu, stream, &last), -EIO, "UNSUPPORTED");
	assert_capture_ends(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	app_capture_begin(stream);
	link_streams(gpu, stream, other);
	assert_ok(gpu_fill(gpu, other, device, 0, 4, &last));
	assert_capture_ends(stream, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);

	assert_ok(gpu_event_create(gpu, &outside, &last));
	assert_ok(gpu_event_record(gpu, other, outside, &last));
	app_capture_begin(stream);
	assert_fault(gpu_stream_follow(gpu, stream, outside, &last), -EIO, "ISOLATION");
	assert_capture_ends(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	app_capture_begin(CU_STREAM_PER_THREAD);
	assert_fault(gpu_fill(gpu, NULL, device, 0, 4, &last), -EIO, "IMPLICIT");
	assert_capture_ends(CU_STREAM_PER_THREAD, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void our_own_set_up_spares_a_capture(void)
{
	struct gpu *gpu = app_use_gpu(0);
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
	CUstream stream = app_stream(), own;
	struct gpu_memory memory;
	uint32_t *alias;

	app_capture_begin(stream);
	assert_ok(gpu_stream_check(gpu, stream, &last));
	assert_fault(gpu_stream_id(gpu, stream, &(uint64_t){ 0 }, &last), -EBUSY, "captured");
	assert_ok(gpu_kernels_load(gpu, &last));
	assert_ok(gpu_memory_create(gpu, 1, &memory, &last));
	gpu_host_unregister(gpu, pinned_page(gpu, &alias));
	assert_ok(gpu_stream_create(gpu, &own, &last));
	assert_ok(gpu_stream_finish(gpu, own, &last));
	gpu_memory_free(&memory);
	app_graph_destroy(app_capture_end(stream));
	assert_int_equal(cuda.cuThreadExchangeStreamCaptureMode(&mode), CUDA_SUCCESS);
	assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void an_attachment_outlives_the_last_launch(void)
{
	static _Atomic int releases, unwanted;
	struct gpu *gpu = app_use_gpu(0);
	CUstream stream = app_stream();
	struct gpu_capture capture;
	struct app_hold *hold;
	CUgraphExec graph;

	app_capture_begin(stream);
	assert_int_equal(gpu_capture_query(gpu, stream, &capture, &last), 1);
	stand_in_fail(0, "cuGraphRetainUserObject", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
	assert_fault(gpu_graph_attach(gpu, capture.graph, count_call, (void *)&unwanted, &last),
		     -ENOMEM, "");
	assert_ok(gpu_graph_attach(gpu, capture.graph, count_call, (void *)&releases, &last));
	hold = app_hold(stream);
	graph = app_capture_end(stream);
	app_replay(graph, stream);
	app_graph_destroy(graph);
	app_await_held(hold);
	assert_int_equal(releases, 0);
	app_release(hold);
	await_true(releases == 1);
	assert_int_equal(unwanted, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(a_replay_repeats_what_was_captured),
		ISOLATED(branches_run_side_by_side),
		ISOLATED(mistakes_break_a_capture),
		ISOLATED(our_own_set_up_spares_a_capture),
		ISOLATED(an_attachment_outlives_the_last_launch),
	};

	stand_in_require();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
