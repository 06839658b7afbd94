/* Loading the driver, finding GPUs, and contexts. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "gpu/driver.h"
#include "tests/cuda/isolation.h"

static void run_again(const char *role)
{
	execl("/proc/self/exe", "test_devices", role, NULL);
	fail();
}

static void without_a_driver(void)
{
	assert_fault(gpu_count(&last), GPU_FAULT_ABSENT, "there is no CUDA driver");
}

/* An empty file ends the search, where a missing one might lead on to a real driver. */
static void a_missing_driver_is_named(void)
{
	const char *folder = getenv("CUDA_STAND_IN_DIR");
	char path[PATH_MAX];
	FILE *empty;

	folder = folder ? folder : "";
	snprintf(path, sizeof(path), "%s/libcuda.so.1", folder);
	empty = fopen(path, "we");
	assert_true(empty && fclose(empty) == 0);
	setenv("LD_LIBRARY_PATH", folder, true);
	run_again("without a driver");
}

static void an_old_driver_is_refused_but_examined(void)
{
	struct gpu_driver_report report;

	setenv("CUDA_STAND_IN_VERSION", "12020", true);
	assert_fault(gpu_count(&last), GPU_FAULT_ABSENT, "CUDA 12.2; upgrade it to one for 12.4");
	assert_true(gpu_driver_examine(&report));
	assert_int_equal(report.version, 12020);
	assert_int_equal(report.devices, 2);
}

static void having_no_gpu_is_explained(void)
{
	setenv("CUDA_VISIBLE_DEVICES", "", true);
	assert_fault(gpu_count(&last), GPU_FAULT_ABSENT, "CUDA_VISIBLE_DEVICES");
}

static void a_failure_can_be_planned_in_the_environment(void)
{
	setenv("CUDA_STAND_IN_FAIL", "cuInit:2+:802", true);
	assert_int_equal(gpu_count(&last), 2);
	for (int i = 0; i < 2; i++)
		assert_fault(gpu_count(&last), GPU_FAULT_ABSENT, "start nvidia-fabricmanager");
}

static void a_uuid_outlasts_renumbering(void)
{
	char text[GPU_UUID_TEXT_BYTES];
	struct gpu_info info;
	struct gpu *gpu;

	setenv("CUDA_STAND_IN_DEVICES", "4", true);
	setenv("CUDA_VISIBLE_DEVICES", "3,GPU-a1010203,9,0", true);
	assert_int_equal(gpu_count(&last), 2);
	assert_ok(gpu_describe(1, &info, &last));
	assert_string_equal(gpu_uuid_text(&info.uuid, text),
			    "GPU-a1010203-0405-0607-0809-0a0b0c0d0e0f");
	assert_string_equal(info.pci_address, "0000:11:00.0");
	assert_ok(gpu_describe(0, &info, &last));
	assert_int_equal(info.uuid.bytes[0], 0xa3);
	assert_fault(gpu_open(2, &gpu, &last), GPU_FAULT_ABSENT, "no GPU 2");
	assert_int_equal(stand_in_control(0)->contexts, 0);
}

static void what_a_gpu_lacks_is_refused_by_name(void)
{
	struct gpu_memory memory;
	struct gpu *gpu;

	setenv("CUDA_STAND_IN_LACKS", "posix,dmabuf,flush,peer", true);
	setenv("CUDA_STAND_IN_ORDERING", "100", true);
	gpu = app_use_gpu(0);
	assert_true(gpu->info.has_vmm && gpu->info.has_64_bit_words);
	assert_fault(gpu_memory_create(gpu, 1, &memory, &last), -ENOTSUP, "POSIX handles");
	assert_fault(gpu_export_dmabuf(gpu, app_alloc(4096), 4096, &last), -ENOTSUP, "dma-buf");
	assert_ok(gpu_flush_rdma(gpu, false, &last));
	assert_fault(gpu_flush_rdma(gpu, true, &last), -ENOTSUP, "flush");
	assert_true(gpu_can_reach(1, 1));
	assert_false(gpu_can_reach(0, 1));
}

static void the_callers_context_is_untouched(void)
{
	struct gpu *gpu, *again;
	CUcontext current;
	CUdeviceptr address;
	CUstream stream;

	assert_ok(gpu_open(0, &gpu, &last));
	assert_ok(gpu_stream_create(gpu, &stream, &last));
	assert_int_equal(cuda.cuCtxGetCurrent(&current), CUDA_SUCCESS);
	assert_null(current);
	assert_int_equal(cuda.cuMemAlloc(&address, 8), CUDA_ERROR_INVALID_CONTEXT);

	app_use_gpu(1);
	assert_int_equal(gpu_stream_ordinal(stream, &last), 0);
	assert_int_equal(gpu_stream_ordinal(NULL, &last), 1);
	assert_ok(gpu_stream_check(gpu, stream, &last));
	assert_fault(gpu_stream_check(gpu, app_stream(), &last), -EINVAL, "is on GPU 1");
	gpu_stream_destroy(gpu, stream);
	assert_ok(gpu_open(0, &again, &last));
	gpu_close(gpu);
	assert_int_equal(stand_in_control(0)->contexts, 2);
	gpu_close(again);
	assert_int_equal(stand_in_control(0)->contexts, 1);
	assert_int_equal(gpu_current(&last), 1);
}

static void after_a_fork(void)
{
	struct gpu_pointer_info info;

	assert_fault(gpu_count(&last), GPU_FAULT_ABSENT, "forked");
	assert_ok(gpu_classify(&info, &info, &last));
	assert_int_equal(info.kind, GPU_POINTER_HOST);
	run_again("after exec");
}

static void a_child_has_no_gpu_until_it_execs(void)
{
	app_use_gpu(0);
	assert_int_equal(finish_child(start_child(after_a_fork)), 0);
}

static void assert_kind(const void *pointer, enum gpu_pointer_kind kind, int ordinal)
{
	struct gpu_pointer_info info;

	assert_ok(gpu_classify(pointer, &info, &last));
	assert_int_equal(info.kind, kind);
	assert_int_equal(info.ordinal, ordinal);
}

static void classifying_starts_nothing(void)
{
	int count = 0;

	assert_kind(&count, GPU_POINTER_HOST, -1);
	assert_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
	assert_true(stand_in_is_present());
	assert_kind(&count, GPU_POINTER_HOST, -1);
	assert_true(gpu_driver_is_loaded());
	assert_int_equal(cuda.cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

static void pointers_are_classified(void)
{
	struct gpu *gpu = app_use_gpu(1);
	struct gpu_pointer_info info;
	char *device = app_alloc(100);
	uint32_t *alias;

	assert_kind(NULL, GPU_POINTER_HOST, -1);
	assert_kind(&info, GPU_POINTER_HOST, -1);
	assert_kind(device + 99, GPU_POINTER_DEVICE, 1);
	assert_kind((char *)app_alloc_expandable(5 * MIB) + 3 * MIB, GPU_POINTER_DEVICE, 1);
	assert_kind(app_alloc_managed(8), GPU_POINTER_MANAGED, 1);
	assert_kind(pinned_page(gpu, &alias), GPU_POINTER_PINNED, 1);

	stand_in_fail(0, "cuPointerGetAttributes", 1, CUDA_ERROR_ILLEGAL_ADDRESS, true);
	assert_kind(&info, GPU_POINTER_HOST, -1);
	assert_fault(gpu_classify(device, &info, &last), GPU_FAULT_RUINED, "until it restarts");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(a_missing_driver_is_named),
		ISOLATED(an_old_driver_is_refused_but_examined),
		ISOLATED(having_no_gpu_is_explained),
		ISOLATED(a_failure_can_be_planned_in_the_environment),
		ISOLATED(a_uuid_outlasts_renumbering),
		ISOLATED(what_a_gpu_lacks_is_refused_by_name),
		ISOLATED(the_callers_context_is_untouched),
		ISOLATED(a_child_has_no_gpu_until_it_execs),
		ISOLATED(classifying_starts_nothing),
		ISOLATED(pointers_are_classified),
	};

	stand_in_require();
	if (argc == 1)
		return cmocka_run_group_tests(tests, NULL, NULL);
	if (!strcmp(argv[1], "after exec"))
		app_use_gpu(0);
	else
		without_a_driver();
	return 0;
}
