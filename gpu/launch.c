#include "gpu/launch.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/images.h"

struct kernel {
	const char *name; /* the driver's, for as long as the module is loaded */
	CUfunction function;
	size_t argument_bytes;
};

/* Never changes once a GPU points to it. */
struct gpu_kernels {
	struct kernel *sorted;
	size_t count, module_count;
	CUmodule modules[];
};

static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct kernel *)left)->name, ((const struct kernel *)right)->name);
}

/* Left to its first launch, loading could wait behind a kernel that is waiting for this one. */
static int load_function(CUfunction function, struct kernel *kernel, struct fault *fault)
{
	size_t offset;
	int code = CUDA_CALL(fault, cuFuncLoad, function);

	kernel->function = function;
	if (code == 0)
		code = CUDA_CALL(fault, cuFuncGetName, &kernel->name, function);
	if (code == 0)
		code = CUDA_CALL(fault, cuFuncGetParamInfo, function, 0, &offset,
				 &kernel->argument_bytes);
	return code;
}

static int load_functions(struct gpu_kernels *kernels, CUmodule module, unsigned count,
			  struct fault *fault)
{
	struct kernel *grown =
		reallocarray(kernels->sorted, kernels->count + count, sizeof(*grown));
	CUfunction *functions;
	int code;

	if (!grown)
		return fault_set(fault, -ENOMEM, "out of memory");
	kernels->sorted = grown;
	functions = calloc(count, sizeof(CUfunction));
	if (!functions)
		return fault_set(fault, -ENOMEM, "out of memory");
	code = CUDA_CALL(fault, cuModuleEnumerateFunctions, functions, count, module);
	for (unsigned i = 0; i < count && code == 0; i++)
		code = load_function(functions[i], &grown[kernels->count++], fault);
	free(functions);
	if (code == 0)
		qsort(grown, kernels->count, sizeof(*grown), compare_names);
	return code;
}

static int load_image(struct gpu_kernels *kernels, const struct gpu_image *image,
		      struct fault *fault)
{
	CUmodule module = NULL;
	unsigned count = 0;
	int code = CUDA_CALL(fault, cuModuleLoadData, &module, image->start);

	if (code < 0)
		return code;
	kernels->modules[kernels->module_count++] = module;
	code = CUDA_CALL(fault, cuModuleGetFunctionCount, &count, module);
	return code < 0 || !count ? code : load_functions(kernels, module, count, fault);
}

static void free_kernels(const struct gpu *gpu, struct gpu_kernels *kernels)
{
	for (size_t i = 0; i < kernels->module_count; i++)
		GPU_RELEASE(gpu, cuModuleUnload, kernels->modules[i]);
	free(kernels->sorted);
	free(kernels);
}

static int load_images(struct gpu *gpu, struct fault *fault)
{
	struct gpu_kernels *kernels;
	size_t count = 0;

	while (gpu_images[count].name)
		count++;
	kernels = calloc(1, sizeof(*kernels) + count * sizeof(CUmodule));
	if (!kernels)
		return fault_set(fault, -ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++) {
		int code = load_image(kernels, &gpu_images[i], fault);

		if (code < 0) {
			fault_append(fault, " (loading the %s kernels on GPU %d, an sm_%d)",
				     gpu_images[i].name, gpu->info.ordinal, gpu->info.architecture);
			free_kernels(gpu, kernels);
			return code;
		}
	}
	gpu->kernels = kernels;
	return 0;
}

int gpu_kernels_load(struct gpu *gpu, struct fault *fault)
{
	struct gpu_scope scope = { 0 };
	int code;

	if (gpu->kernels)
		return 0;
	code = gpu_enter(gpu, &scope, fault);
	if (code < 0)
		return code;
	pthread_mutex_lock(&load_lock);
	if (!gpu->kernels)
		code = load_images(gpu, fault);
	pthread_mutex_unlock(&load_lock);
	gpu_leave(&scope);
	return code;
}

void gpu_kernels_unload(struct gpu *gpu)
{
	if (gpu->kernels)
		free_kernels(gpu, gpu->kernels);
	gpu->kernels = NULL;
}

static const struct kernel *find_kernel(const struct gpu_kernels *kernels, const char *name)
{
	struct kernel key = { .name = name };

	if (!kernels->count)
		return NULL;
	return bsearch(&key, kernels->sorted, kernels->count, sizeof(key), compare_names);
}

int gpu_launch(struct gpu *gpu, CUstream stream, const char *name, struct gpu_grid grid,
	       const void *arguments, size_t argument_bytes, struct fault *fault)
{
	void *parameters[] = { (void *)arguments };
	const struct kernel *kernel;
	int code = gpu_kernels_load(gpu, fault);

	if (code < 0)
		return code;
	kernel = find_kernel(gpu->kernels, name);
	if (!kernel)
		return fault_set(fault, -ENOENT, "there is no kernel named %s", name);
	if (kernel->argument_bytes != argument_bytes)
		return fault_set(fault, -EINVAL,
				 "the kernel %s takes %zu bytes of arguments, not %zu", name,
				 kernel->argument_bytes, argument_bytes);
	return GPU_CALL(gpu, fault, cuLaunchKernel, kernel->function, grid.blocks, 1, 1,
			grid.threads, 1, 1, 0, stream, parameters, NULL);
}
