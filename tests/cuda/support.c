#include "tests/cuda/support.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/images.h"
#include "tests/cuda/app_kernels.h"

#define PATIENCE_NS (60 * NS_PER_S)
#define MOST_HOLDS 4096
#define SKIPPED 77

#define MUST(function, ...) must(cuda.function(__VA_ARGS__), #function)

extern const struct gpu_image app_images[];

/* For each GPU in use. */
static struct own_kernels {
	CUfunction busy, fill;
} own_kernels[GPU_MOST_DEVICES];

static char own_folder[] = "/tmp/cuda-stand-in.XXXXXX";
static pid_t folder_owner;

static _Noreturn void die(const char *cause)
{
	fprintf(stderr, "CUDA test support: %s\n", cause);
	abort();
}

static void must(CUresult result, const char *call)
{
	struct fault fault;

	if (gpu_check(result, call, &fault) < 0)
		die(fault.text);
}

static void nap_until(uint64_t deadline_ns, const char *complaint)
{
	if (clock_now_ns() > deadline_ns)
		die(complaint);
	usleep(200);
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *position)
{
	return remove(path);
}

static void remove_folder(void)
{
	if (getpid() == folder_owner)
		nftw(own_folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

void stand_in_require(void)
{
	if (!gpu_is_built()) {
		puts("skipped: built without CUDA");
		exit(SKIPPED);
	}
	if (getenv("CUDA_STAND_IN_DIR"))
		return;
	if (!mkdtemp(own_folder))
		die("cannot make a folder in /tmp");
	folder_owner = getpid();
	atexit(remove_folder);
	setenv("CUDA_STAND_IN_DIR", own_folder, true);
}

static void *find_in_driver(const char *name)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	return library ? dlsym(library, name) : NULL;
}

bool stand_in_is_present(void)
{
	return find_in_driver("cuStandInControl");
}

static void *stand_in_symbol(const char *name)
{
	void *symbol = find_in_driver(name);

	if (!symbol)
		die("libcuda.so.1 is not the stand-in; give the test `env: cuda_environment`");
	return symbol;
}

struct stand_in_control *stand_in_control(pid_t pid)
{
	const char *folder = getenv("CUDA_STAND_IN_DIR");
	char path[PATH_MAX];
	void *control;
	int fd;

	if (!pid)
		return ((__typeof__(&cuStandInControl))stand_in_symbol("cuStandInControl"))();
	if (!folder)
		die("call stand_in_require() first");
	snprintf(path, sizeof(path), "%s/%d", folder, pid);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0 || ftruncate(fd, sizeof(struct stand_in_control)) < 0)
		die("that process has not called the driver");
	control = mmap(NULL, sizeof(struct stand_in_control), PROT_READ | PROT_WRITE, MAP_SHARED,
		       fd, 0);
	close(fd);
	if (control == MAP_FAILED)
		die("cannot map a control block");
	return control;
}

void stand_in_fail(pid_t pid, const char *function, uint64_t nth, CUresult result, bool persists)
{
	struct stand_in_control *control = stand_in_control(pid);

	control->fail_countdown = 0;
	snprintf(control->fail_function, sizeof(control->fail_function), "%s", function);
	control->fail_result = result;
	control->fail_persists = persists;
	control->fail_countdown = nth;
}

static CUfunction add_kernel(host_kernel *kernel, size_t argument_bytes)
{
	__typeof__(&cuStandInAddKernel) add =
		(__typeof__(add))stand_in_symbol("cuStandInAddKernel");
	CUfunction function;

	must(add(&function, kernel, argument_bytes), "cuStandInAddKernel");
	return function;
}

static void load_own_kernels(struct own_kernels *kernels)
{
	CUmodule module;

	if (stand_in_is_present()) {
		kernels->busy = add_kernel(app_busy_kernel, sizeof(struct busy_arguments));
		kernels->fill = add_kernel(app_fill_kernel, sizeof(struct fill_arguments));
		return;
	}
	MUST(cuModuleLoadData, &module, app_images[0].start);
	MUST(cuModuleGetFunction, &kernels->busy, module, "app_busy_kernel");
	MUST(cuModuleGetFunction, &kernels->fill, module, "app_fill_kernel");
	MUST(cuFuncLoad, kernels->busy);
	MUST(cuFuncLoad, kernels->fill);
}

struct gpu *app_use_gpu(int ordinal)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct fault fault;
	struct gpu *gpu;

	if (gpu_open(ordinal, &gpu, &fault) < 0)
		die(fault.text);
	MUST(cuCtxSetCurrent, gpu->context);
	pthread_mutex_lock(&lock);
	if (!own_kernels[gpu->device].fill)
		load_own_kernels(&own_kernels[gpu->device]);
	pthread_mutex_unlock(&lock);
	return gpu;
}

void *app_alloc(size_t bytes)
{
	CUdeviceptr address;

	MUST(cuMemAlloc, &address, bytes);
	return gpu_pointer(address);
}

void *app_alloc_managed(size_t bytes)
{
	CUdeviceptr address;

	MUST(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
	return gpu_pointer(address);
}

void app_free(void *device)
{
	MUST(cuMemFree, gpu_address(device));
}

static uint64_t segment_bytes(CUmemAllocationProp *properties)
{
	size_t bytes;

	*properties = (CUmemAllocationProp){ .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					     .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
	MUST(cuCtxGetDevice, &properties->location.id);
	MUST(cuMemGetAllocationGranularity, &bytes, properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
	return bytes;
}

void *app_alloc_expandable(size_t bytes)
{
	CUmemAllocationProp properties;
	uint64_t segment = segment_bytes(&properties);
	CUmemAccessDesc grant = { properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUdeviceptr address;

	bytes = round_up(bytes, segment);
	MUST(cuMemAddressReserve, &address, bytes, 0, 0, 0);
	for (uint64_t at = 0; at < bytes; at += segment) {
		CUmemGenericAllocationHandle handle;

		MUST(cuMemCreate, &handle, segment, &properties, 0);
		MUST(cuMemMap, address + at, segment, 0, handle, 0);
		MUST(cuMemRelease, handle);
	}
	MUST(cuMemSetAccess, address, bytes, &grant, 1);
	return gpu_pointer(address);
}

void app_free_expandable(void *device, size_t bytes)
{
	CUmemAllocationProp properties;

	bytes = round_up(bytes, segment_bytes(&properties));
	MUST(cuMemUnmap, gpu_address(device), bytes);
	MUST(cuMemAddressFree, gpu_address(device), bytes);
}

static void copy_now(void *to, const void *from, size_t bytes)
{
	CUstream stream = app_stream();

	app_copy(stream, to, from, bytes);
	app_stream_finish(stream);
	app_stream_destroy(stream);
}

void app_upload(void *device, const void *host, size_t bytes)
{
	copy_now(device, host, bytes);
}

void app_download(void *host, const void *device, size_t bytes)
{
	copy_now(host, device, bytes);
}

CUstream app_stream(void)
{
	CUstream stream;

	MUST(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
	return stream;
}

void app_stream_destroy(CUstream stream)
{
	MUST(cuStreamDestroy, stream);
}

bool app_stream_is_idle(CUstream stream)
{
	CUresult result = cuda.cuStreamQuery(stream);

	if (result == CUDA_ERROR_NOT_READY)
		return false;
	must(result, "cuStreamQuery");
	return true;
}

void app_stream_finish(CUstream stream)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	while (!app_stream_is_idle(stream))
		nap_until(deadline_ns, "a stream is stuck");
}

void app_copy(CUstream stream, void *to, const void *from, size_t bytes)
{
	MUST(cuMemcpyAsync, gpu_address(to), gpu_address(from), bytes, stream);
}

static void launch(CUstream stream, CUfunction function, struct gpu_grid grid,
		   const void *arguments)
{
	void *parameters[] = { (void *)arguments };

	MUST(cuLaunchKernel, function, grid.blocks, 1, 1, grid.threads, 1, 1, 0, stream, parameters,
	     NULL);
}

void app_launch(CUstream stream, host_kernel *kernel, struct gpu_grid grid, const void *arguments,
		size_t argument_bytes)
{
	launch(stream, add_kernel(kernel, argument_bytes), grid, arguments);
}

static const struct own_kernels *current_kernels(void)
{
	CUdevice device;

	MUST(cuCtxGetDevice, &device);
	return &own_kernels[device];
}

/* Holds are never freed, since unpinning would wait for every stream. */
static struct app_hold *new_hold(struct app_hold **on_device)
{
	static _Thread_local struct app_hold *holds;
	static _Thread_local unsigned used = MOST_HOLDS;
	CUdeviceptr address;

	if (used == MOST_HOLDS) {
		CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

		MUST(cuThreadExchangeStreamCaptureMode, &mode);
		MUST(cuMemHostAlloc, (void **)&holds, MOST_HOLDS * sizeof(*holds),
		     CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
		MUST(cuThreadExchangeStreamCaptureMode, &mode);
		used = 0;
	}
	holds[used] = (struct app_hold){ 0 };
	MUST(cuMemHostGetDevicePointer, &address, &holds[used], 0);
	*on_device = gpu_pointer(address);
	return &holds[used++];
}

struct app_hold *app_hold(CUstream stream)
{
	struct app_hold *on_device, *hold = new_hold(&on_device);

	MUST(cuStreamWriteValue32, stream, gpu_address(&on_device->is_reached), true, 0);
	MUST(cuStreamWaitValue32, stream, gpu_address(&on_device->is_released), true,
	     CU_STREAM_WAIT_VALUE_EQ);
	return hold;
}

struct app_hold *app_busy(CUstream stream)
{
	struct busy_arguments arguments;
	struct app_hold *hold = new_hold(&arguments.hold);

	launch(stream, current_kernels()->busy, (struct gpu_grid){ 1, 1 }, &arguments);
	return hold;
}

void app_await_held(const struct app_hold *hold)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	while (!rail_load32(&hold->is_reached))
		nap_until(deadline_ns, "a stream never came to its hold");
}

void app_release(struct app_hold *hold)
{
	rail_store32(&hold->is_released, true);
}

void app_fill(CUstream stream, uint32_t *device, size_t count, uint32_t first, uint32_t step)
{
	struct fill_arguments arguments = { device, count, first, step };

	launch(stream, current_kernels()->fill, (struct gpu_grid){ 1, 256 }, &arguments);
}

void app_capture_begin(CUstream stream)
{
	MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUgraphExec app_capture_end(CUstream stream)
{
	CUgraphExec executable;
	CUgraph graph;

	MUST(cuStreamEndCapture, stream, &graph);
	MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
	MUST(cuGraphDestroy, graph);
	return executable;
}

void app_replay(CUgraphExec graph, CUstream stream)
{
	MUST(cuGraphLaunch, graph, stream);
}

void app_graph_destroy(CUgraphExec graph)
{
	MUST(cuGraphExecDestroy, graph);
}
