/* A process's GPU, with a stream and the kernels of kernels.c. */
#include "bundle/measure/rig.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "gpu/images.h"
#include "tests/cuda/control.h"

#define BLOCK_THREADS 256
#define PIECE_WORDS MIB

/* So that a step which is killed cannot leave the GPU busy, whatever the driver does. */
#define COMPUTE_LIMIT_NS (60 * NS_PER_S)

/* From gpu/embed.sh. */
extern const struct gpu_image measure_images[];

#define X(name, type)     \
	host_kernel name; \
	static CUfunction name##_function;
MEASURE_KERNELS(X)
#undef X

struct gpu *gpu;
CUstream stream;

static CUstream compute_stream;
static uint32_t *compute_words, *compute_relay;
static uint32_t *piece;

static __typeof__(cuStandInAddKernel) *stand_in_loader(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return driver ? dlsym(driver, "cuStandInAddKernel") : NULL;
}

bool driver_is_stand_in(void)
{
	return stand_in_loader();
}

static void load_kernel(CUfunction *function, CUmodule module, const char *name,
			host_kernel *host_build, size_t argument_bytes)
{
	if (!module) {
		must(gpu_check(stand_in_loader()(function, host_build, argument_bytes),
			       "cuStandInAddKernel", &step_fault));
		return;
	}
	CUDA(cuModuleGetFunction, function, module, name);
	CUDA(cuFuncLoad, *function);
}

/* All that may wait for running kernels is done here, before there are any. */
void rig_open(int ordinal)
{
	CUmodule module = NULL;

	must(gpu_open(ordinal, &gpu, &step_fault));
	CUDA(cuCtxSetCurrent, gpu->context);
	if (!driver_is_stand_in())
		CUDA(cuModuleLoadData, &module, measure_images[0].start);
#define X(name, type) load_kernel(&name##_function, module, #name, name, sizeof(struct type));
	MEASURE_KERNELS(X)
#undef X
	must(gpu_stream_create(gpu, &stream, &step_fault));
	CUDA(cuStreamCreateWithPriority, &compute_stream, CU_STREAM_NON_BLOCKING, 0);
	compute_words = pinned_alloc(2 * sizeof(uint32_t));
	compute_relay = device_alloc(sizeof(uint32_t));
	piece = pinned_alloc(PIECE_WORDS * sizeof(uint32_t));
}

void *device_alloc(size_t bytes)
{
	CUdeviceptr address;

	CUDA(cuMemAlloc, &address, bytes);
	return gpu_pointer(address);
}

void *pinned_alloc(size_t bytes)
{
	void *host;

	CUDA(cuMemHostAlloc, &host, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
	return memset(host, 0, bytes);
}

void *on_device(void *pinned)
{
	void *address;

	must(gpu_host_address(gpu, pinned, &address, &step_fault));
	return address;
}

void finish(void)
{
	CUDA(cuStreamSynchronize, stream);
}

void fill_words(void *device, size_t count, uint32_t value)
{
	for (size_t i = 0; i < MIN(count, PIECE_WORDS); i++)
		piece[i] = value;
	for (size_t at = 0; at < count; at += PIECE_WORDS)
		must(gpu_copy(gpu, stream, (uint32_t *)device + at, piece,
			      MIN(count - at, PIECE_WORDS) * sizeof(uint32_t), &step_fault));
	finish();
}

bool words_are(const void *device, size_t count, uint32_t value)
{
	uint32_t differences = 0;

	for (size_t at = 0; at < count; at += PIECE_WORDS) {
		size_t words = MIN(count - at, PIECE_WORDS);

		must(gpu_copy(gpu, stream, piece, (const uint32_t *)device + at,
			      words * sizeof(uint32_t), &step_fault));
		finish();
		for (size_t i = 0; i < words; i++)
			differences |= piece[i] ^ value;
	}
	return !differences;
}

static void launch(CUfunction function, CUstream on, struct gpu_grid grid, const void *arguments)
{
	void *parameters[] = { (void *)arguments };

	CUDA(cuLaunchKernel, function, grid.blocks, 1, 1, grid.threads, 1, 1, 0, on, parameters,
	     NULL);
}

void launch_increment(void *words, uint64_t count)
{
	launch(increment_function, stream,
	       (struct gpu_grid){ (uint32_t)div_round_up(count, BLOCK_THREADS), BLOCK_THREADS },
	       &(struct increment_arguments){ words, count });
}

void launch_watch_turns(const struct turns_arguments *arguments)
{
	launch(watch_turns_function, stream, (struct gpu_grid){ 1, 1 }, arguments);
}

void launch_ping(const struct ping_arguments *arguments)
{
	launch(ping_function, stream, (struct gpu_grid){ 1, 1 }, arguments);
}

void compute_start(void)
{
	compute_words[0] = compute_words[1] = 0;
	must(gpu_fill(gpu, compute_stream, compute_relay, 0, sizeof(uint32_t), &step_fault));
	launch(compute_function, compute_stream,
	       (struct gpu_grid){ 2 * (uint32_t)gpu->info.multiprocessors, BLOCK_THREADS },
	       &(struct compute_arguments){ on_device(&compute_words[0]),
					    on_device(&compute_words[1]), compute_relay,
					    COMPUTE_LIMIT_NS });
	await_word(&compute_words[0], 1);
}

void compute_stop(void)
{
	if (must(gpu_stream_poll(gpu, compute_stream, &step_fault)))
		step_fail("the busy kernel ran out of time: something waited for it to end");
	__atomic_store_n(&compute_words[1], 1, __ATOMIC_RELEASE);
	CUDA(cuStreamSynchronize, compute_stream);
}
