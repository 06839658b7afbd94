/* Device memory within and between processes, and pinned host memory. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "gpu/readable.h"
#include "tests/cuda/isolation.h"

#define INHERITED_FD 100

static void assert_holds_nothing(void)
{
	const struct stand_in_control *held = stand_in_control(0);

	assert_int_equal(held->allocations + held->mappings + held->reservations, 0);
	assert_int_equal(held->registrations + held->streams + held->events, 0);
}

static void memory_is_granular_and_beyond_the_cpu(void)
{
	struct gpu *gpu = app_use_gpu(0);
	struct gpu_memory memory;

	assert_ok(gpu_memory_create(gpu, 2 * MIB + 1, &memory, &last));
	assert_int_equal(memory.bytes, 4 * MIB);
	assert_false(cpu_can_read(memory.address));
	assert_true(cpu_can_read(&memory));
	assert_int_not_equal(word_at(memory.address), 0);
	gpu_memory_free(&memory);
	gpu_memory_free(&memory);
	assert_fault(gpu_memory_create(gpu, 0, &memory, &last), -EINVAL, "0 bytes");
	assert_fault(gpu_memory_create(gpu, UINT64_MAX, &memory, &last), -ENOMEM, "cannot hold");
	assert_fault(gpu_memory_create(gpu, 5 * GIB, &memory, &last), -ENOMEM,
		     "no room for 5120 MiB");
	assert_holds_nothing();
}

/* Runs after exec, with the GPUs renumbered and the exporter's mapping gone. */
static void import_inherited_memory(void)
{
	struct gpu *gpu = app_use_gpu(0);
	struct gpu_memory memory;

	assert_fault(gpu_memory_import(gpu, INHERITED_FD, 4 * MIB, &memory, &last), -EINVAL,
		     "cuMemMap");
	assert_fault(gpu_memory_import(gpu, INHERITED_FD, 100, &memory, &last), -EINVAL, "whole");
	assert_fault(gpu_memory_import(gpu, memfd_create("", 0), 2 * MIB, &memory, &last), -EINVAL,
		     "cuMemImport");
	assert_holds_nothing();
	assert_ok(gpu_memory_import(gpu, INHERITED_FD, 2 * MIB, &memory, &last));
	assert_int_equal(memory.owner, 1);
	assert_int_equal(word_at(memory.address), 41);
	app_upload(memory.address, &(uint32_t){ 42 }, 4);
}

static void become_importer(void)
{
	setenv("CUDA_VISIBLE_DEVICES", "1,0", true);
	execl("/proc/self/exe", "test_memory", "import", NULL);
	fail();
}

static void another_process_shares_exported_memory(void)
{
	struct gpu *gpu = app_use_gpu(0);
	struct gpu_memory memory;
	int fd;

	assert_ok(gpu_memory_create(gpu, 1, &memory, &last));
	app_upload(memory.address, &(uint32_t){ 41 }, 4);
	fd = assert_ok(gpu_memory_export(&memory, &last));
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	assert_int_equal(dup2(fd, INHERITED_FD), INHERITED_FD);
	gpu_memory_free(&memory);
	assert_int_equal(finish_child(start_child(become_importer)), 0);
	assert_ok(gpu_memory_import(gpu, fd, 2 * MIB, &memory, &last));
	assert_int_equal(word_at(memory.address), 42);
}

static void each_gpu_needs_its_own_grant(void)
{
	struct gpu *owner = app_use_gpu(0), *other = app_use_gpu(1);
	struct gpu_memory memory;

	assert_ok(gpu_memory_create(owner, 1, &memory, &last));
	assert_fault(gpu_fill(other, NULL, memory.address, 7, 4, &last), -EINVAL,
		     "cuMemsetD8Async");
	assert_ok(gpu_memory_grant(&memory, BIT(1), &last));
	assert_ok(gpu_fill(other, NULL, memory.address, 7, 4, &last));
	app_stream_finish(NULL);
	app_use_gpu(0);
	assert_int_equal(word_at(memory.address), 0x07070707);
	assert_fault(gpu_memory_grant(&memory, BIT(5), &last), -ENOTSUP,
		     "GPU 5 has no peer access");
}

static void the_stand_in_holds_mappings_to_the_rules(void)
{
	struct gpu *gpu = app_use_gpu(0);
	CUmemAllocationProp properties = gpu_memory_properties(&gpu->info);
	CUmemGenericAllocationHandle handle;
	CUdeviceptr address;

	assert_int_equal(cuda.cuMemCreate(&handle, MIB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
	assert_int_equal(cuda.cuMemCreate(&handle, 4 * MIB, &properties, 0), CUDA_SUCCESS);
	assert_int_equal(cuda.cuMemAddressReserve(&address, 4 * MIB, 0, 0, 0), CUDA_SUCCESS);
	assert_int_equal(cuda.cuMemMap(address, 2 * MIB, 2 * MIB, handle, 0),
			 CUDA_ERROR_NOT_SUPPORTED);
	assert_int_equal(cuda.cuMemMap(address, 4 * MIB, 0, handle, 0), CUDA_SUCCESS);
	assert_int_equal(cuda.cuMemMap(address, 4 * MIB, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
	assert_int_equal(cuda.cuMemsetD8Async(address, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
	assert_int_equal(cuda.cuMemUnmap(address, 2 * MIB), CUDA_ERROR_INVALID_VALUE);
	assert_int_equal(cuda.cuMemAddressFree(address, 4 * MIB), CUDA_ERROR_INVALID_VALUE);
	assert_fault(gpu_fill(gpu, NULL, app_alloc(100), 0, 101, &last), -EINVAL, "");
}

static void a_copy_spans_expandable_segments(void)
{
	char *segments, text[8] = "";

	app_use_gpu(0);
	segments = app_alloc_expandable(3 * MIB);
	app_upload(segments + 2 * MIB - 3, "across", 7);
	app_download(text, segments + 2 * MIB - 3, 7);
	assert_string_equal(text, "across");
	app_free_expandable(segments, 3 * MIB);
	assert_holds_nothing();
}

static void a_dmabuf_reaches_the_memory(void)
{
	struct gpu *gpu = app_use_gpu(0);
	struct gpu_memory memory;
	int fd;

	assert_ok(gpu_memory_create(gpu, 1, &memory, &last));
	assert_fault(gpu_export_dmabuf(gpu, memory.address, 100, &last), -EINVAL, "");
	fd = assert_ok(gpu_export_dmabuf(gpu, memory.address, memory.bytes, &last));
	assert_int_equal(pwrite(fd, &(uint32_t){ 9 }, 4, 0), 4);
	assert_ok(gpu_flush_rdma(gpu, false, &last));
	assert_int_equal(stand_in_control(0)->flushes, 1);
	assert_int_equal(word_at(memory.address), 9);
}

static void words_need_registered_memory(void)
{
	struct gpu *gpu = app_use_gpu(0), *other = app_use_gpu(1);
	uint32_t *device, *host = pinned_page(gpu, &device), unpinned;
	void *again;

	assert_fault(gpu_host_register(gpu, host + 1, 4, &again, &last), -EEXIST,
		     "cuMemHostRegister");
	assert_fault(gpu_write32(gpu, NULL, &unpinned, 1, &last), -EINVAL, "");
	assert_fault(gpu_write32(gpu, NULL, host, 1, &last), -EINVAL, "");
	assert_fault(gpu_write32(gpu, NULL, app_alloc_managed(4), 1, &last), -EINVAL, "");
	assert_ok(gpu_host_address(other, host + 2, &again, &last));
	assert_ok(gpu_write32(other, NULL, again, 5, &last));
	app_stream_finish(NULL);
	assert_int_equal(host[2], 5);
	gpu_host_unregister(gpu, host);
	assert_fault(gpu_write32(gpu, NULL, device, 1, &last), -EINVAL, "");
}

static int acquire_and_release_everything(void)
{
	static uint32_t host[16];
	struct gpu_memory made = { 0 }, imported = { 0 };
	struct gpu *gpu = NULL;
	void *device;
	int fd = -1, code = gpu_open(0, &gpu, &last);

	if (code == 0)
		code = gpu_kernels_load(gpu, &last);
	if (code == 0)
		code = gpu_memory_create(gpu, 1, &made, &last);
	if (code == 0)
		code = fd = gpu_memory_export(&made, &last);
	if (code >= 0) {
		code = gpu_memory_import(gpu, fd, made.bytes, &imported, &last);
		close(fd);
	}
	if (code == 0)
		code = gpu_host_register(gpu, host, sizeof(host), &device, &last);
	if (code == 0)
		gpu_host_unregister(gpu, host);
	gpu_memory_free(&imported);
	gpu_memory_free(&made);
	gpu_close(gpu);
	return code;
}

static void no_failure_leaves_anything_behind(void)
{
	const struct stand_in_control *control = stand_in_control(0);

	for (uint64_t nth = 1;; nth++) {
		int code;

		stand_in_fail(0, "*", nth, CUDA_ERROR_OUT_OF_MEMORY, false);
		code = acquire_and_release_everything();
		assert_holds_nothing();
		assert_int_equal(control->contexts, 0);
		if (control->failures < nth) {
			assert_ok(code);
			assert_true(nth > 12);
			return;
		}
		assert_fault(code, -ENOMEM, "CUDA error 2");
	}
}

int main(int argc, UNUSED char **argv)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(memory_is_granular_and_beyond_the_cpu),
		ISOLATED(another_process_shares_exported_memory),
		ISOLATED(each_gpu_needs_its_own_grant),
		ISOLATED(the_stand_in_holds_mappings_to_the_rules),
		ISOLATED(a_copy_spans_expandable_segments),
		ISOLATED(a_dmabuf_reaches_the_memory),
		ISOLATED(words_need_registered_memory),
		ISOLATED(no_failure_leaves_anything_behind),
	};

	stand_in_require();
	if (argc == 1)
		return cmocka_run_group_tests(tests, NULL, NULL);
	import_inherited_memory();
	return 0;
}
