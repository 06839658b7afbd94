#include "tests/gpu_rma/support.h"

#include <stdlib.h>

#include "gpu/images.h"

#define THREADS 128

extern const struct gpu_image test_images[];

struct gpu *use_gpu(const struct rank *self)
{
	struct fault fault;
	int count = gpu_count(&fault);

	CHECK_THAT(count > 0, "%s", fault.text);
	return app_use_gpu(self->rank % MIN(count, 2));
}

/* A kernel that was loaded only at its launch could wait for one that is spinning. */
static CUmodule load_kernels(void)
{
	static const char *const names[] = { "circulate", "post_only", "await_signal", "crash" };
	CUfunction function;
	CUmodule module;

	CHECK_EQUAL(cuda.cuModuleLoadData(&module, test_images[0].start), 0);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		CHECK_EQUAL(cuda.cuModuleGetFunction(&function, module, names[i]), 0);
		CHECK_EQUAL(cuda.cuFuncLoad(function), 0);
	}
	return module;
}

/* Freeing it would wait for every stream, or fail after a fault, so the process has one. */
static void pin_outcome(struct post *post)
{
	static void *memory;
	CUdeviceptr address;

	if (!memory)
		CHECK_EQUAL(cuda.cuMemHostAlloc(&memory, sizeof(struct outcome),
						CU_MEMHOSTALLOC_DEVICEMAP),
			    0);
	CHECK_EQUAL(cuda.cuMemHostGetDevicePointer(&address, memory, 0), 0);
	post->outcome = memory;
	*post->outcome = (struct outcome){ 0 };
	post->arguments.outcome = gpu_pointer(address);
}

struct post post_open(const struct rank *self, enum poster poster, rail_mem_kind kind, size_t bytes)
{
	struct post post = { .self = self, .gpu = use_gpu(self), .domain.client = self->client };
	rail_rma_options options = {
		.size = sizeof(options), .signals = 2, .counters = 1, .barriers = 2
	};
	void *memory;

	if (poster == KERNELS) {
		options.flags = RAIL_ON_GPU;
		options.device = post.gpu->info.ordinal;
		options.ring_entries = 4;
	}
	post.stream = app_stream();
	post.module = stand_in_is_present() ? NULL : load_kernels();
	pin_outcome(&post);
	CHECK_OK(rail_rma_create(self->comm, &options, &post.domain.rma));
	CHECK_OK(rail_mem_alloc(self->client, bytes, kind, &memory));
	CHECK_OK(rail_window_create(post.domain.rma, memory, bytes, &post.domain.window));
	post.domain.memory = memory;
	post.arguments.window = post.domain.window;
	post.arguments.circuit = memory;
	post.is_armed = poster == KERNELS;
	if (post.is_armed)
		post.arguments.dev = domain_arm(&post.domain);
	return post;
}

void post_close(struct post *post)
{
	if (post->is_armed)
		CHECK_OK(rail_rma_disarm(post->domain.rma));
	domain_close(&post->domain);
	app_stream_destroy(post->stream);
}

void post_launch(struct post *post, host_kernel *kernel, const char *name, uint32_t rounds)
{
	void *parameters[] = { &post->arguments };
	CUfunction function;

	post->arguments.rounds = rounds;
	if (post->module) {
		CHECK_EQUAL(cuda.cuModuleGetFunction(&function, post->module, name), 0);
		CHECK_EQUAL(cuda.cuLaunchKernel(function, 1, 1, 1, THREADS, 1, 1, 0, post->stream,
						parameters, NULL),
			    0);
	} else {
		app_launch(post->stream, kernel, (struct gpu_grid){ 1, THREADS }, &post->arguments,
			   sizeof(post->arguments));
	}
	post->arguments.first_round += rounds;
}

int post_finish(struct post *post)
{
	app_stream_finish(post->stream);
	CHECK(!post->outcome->wrong_data);
	return -(int)post->outcome->error;
}

static bool is_on_device(const void *memory)
{
	struct gpu_pointer_info info;
	struct fault fault;

	CHECK_THAT(gpu_classify(memory, &info, &fault) == 0, "%s", fault.text);
	return info.kind == GPU_POINTER_DEVICE;
}

void window_fill(const struct post *post, uint64_t offset, size_t bytes, uint64_t seed)
{
	char *place = post->domain.memory + offset,
	     *copy = is_on_device(place) ? malloc(bytes) : NULL;

	pattern_fill(copy ? copy : place, bytes, seed);
	if (copy)
		app_upload(place, copy, bytes);
	free(copy);
}

void window_check(const struct post *post, uint64_t offset, size_t bytes, uint64_t seed)
{
	char *place = post->domain.memory + offset,
	     *copy = is_on_device(place) ? malloc(bytes) : NULL;

	if (copy)
		app_download(copy, place, bytes);
	pattern_check(copy ? copy : place, bytes, seed);
	free(copy);
}
