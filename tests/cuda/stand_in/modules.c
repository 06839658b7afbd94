/* Modules and launches. An image is not looked into: every module has every built-in kernel. */
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/stand_in/built_in.h"
#include "tests/cuda/stand_in/queue.h"

#define FAT_BINARY_MAGIC 0xba55ed50
#define MOST_KERNELS 64
#define MOST_ARGUMENT_BYTES 32764
#define MOST_BLOCK_THREADS 1024

struct CUfunc_st {
	const char *name;
	host_kernel *kernel;
	size_t argument_bytes;
	CUcontext context;
	bool is_loaded;
};

struct CUmod_st {
	struct list link;
	unsigned count;
	struct CUfunc_st functions[MOST_KERNELS];
};

static struct CUmod_st built_in, added;
static struct list modules = { &modules, &modules };

static CUfunction add_function(CUmodule module, struct CUfunc_st function)
{
	if (module->count == MOST_KERNELS)
		abort();
	module->functions[module->count] = function;
	return &module->functions[module->count++];
}

void add_built_in_kernel(const char *name, host_kernel *kernel, size_t argument_bytes)
{
	add_function(&built_in, (struct CUfunc_st){ name, kernel, argument_bytes, NULL, false });
}

CUresult cuStandInAddKernel(CUfunction *function, host_kernel *kernel, size_t argument_bytes)
{
	ENTER(IN_CONTEXT);
	for (unsigned i = 0; i < added.count; i++) {
		*function = &added.functions[i];
		if ((*function)->kernel == kernel && (*function)->context == current_context())
			return CUDA_SUCCESS;
	}
	*function = add_function(&added, (struct CUfunc_st){ "added", kernel, argument_bytes,
							     current_context(), true });
	handle_add(*function, HANDLE_FUNCTION);
	return CUDA_SUCCESS;
}

static CUresult wait_as_loading_may(void)
{
	return machine.loads_wait ? context_drain(current_context()) : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *loaded, const void *image)
{
	CUmodule module;

	ENTER(ALLOCATES);
	if ((uintptr_t)image % 8 || *(const uint32_t *)image != FAT_BINARY_MAGIC)
		return CUDA_ERROR_INVALID_IMAGE;
	TRY(wait_as_loading_may());
	module = allocate(sizeof(*module));
	*module = built_in;
	for (unsigned i = 0; i < module->count; i++) {
		module->functions[i].context = current_context();
		handle_add(&module->functions[i], HANDLE_FUNCTION);
	}
	list_append(&modules, &module->link);
	handle_add(module, HANDLE_MODULE);
	control->module_loads++;
	*loaded = module;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	ENTER(IN_CONTEXT | UNSAFE);
	context_drain(current_context());
	TRY(handle_check(module, HANDLE_MODULE));
	for (unsigned i = 0; i < module->count; i++)
		handle_remove(&module->functions[i]);
	handle_remove(module);
	list_remove(&module->link);
	free(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	ENTER(IN_CONTEXT | STICKY);
	TRY(handle_check(module, HANDLE_MODULE));
	for (unsigned i = 0; i < module->count; i++) {
		if (!strcmp(module->functions[i].name, name)) {
			*function = &module->functions[i];
			(*function)->is_loaded = true;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(module, HANDLE_MODULE));
	*count = module->count;
	return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned most, CUmodule module)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(module, HANDLE_MODULE));
	for (unsigned i = 0; i < MIN(most, module->count); i++)
		functions[i] = &module->functions[i];
	return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(function, HANDLE_FUNCTION));
	*name = function->name;
	return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(function, HANDLE_FUNCTION));
	if (index)
		return CUDA_ERROR_INVALID_VALUE;
	*offset = 0;
	if (bytes)
		*bytes = function->argument_bytes;
	return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function)
{
	ENTER(ALLOCATES);
	TRY(handle_check(function, HANDLE_FUNCTION));
	function->is_loaded = true;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
			unsigned threads, unsigned threads_y, unsigned threads_z,
			unsigned shared_bytes, CUstream stream, void **parameters, void **extra)
{
	struct work launch = {
		.kind = WORK_KERNEL,
		.blocks = MIN(blocks, machine.most_blocks),
		.threads = MIN(threads, machine.most_threads),
	};

	ENTER(QUEUES);
	TRY(handle_check(function, HANDLE_FUNCTION));
	TRY(stream_resolve(&stream));
	if (function->context != stream->context || function->context != current_context())
		return CUDA_ERROR_INVALID_HANDLE;
	if (!blocks || blocks > INT32_MAX || !threads || threads > MOST_BLOCK_THREADS ||
	    !parameters || function->argument_bytes > MOST_ARGUMENT_BYTES)
		return CUDA_ERROR_INVALID_VALUE;
	if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || shared_bytes ||
	    extra)
		return CUDA_ERROR_NOT_SUPPORTED;
	launch.kernel = function->kernel;
	launch.is_fold = function->name && !strncmp(function->name, "fold_", strlen("fold_"));
	launch.argument_bytes = function->argument_bytes;
	if (!function->is_loaded) {
		function->is_loaded = true;
		control->lazy_loads++;
		TRY(wait_as_loading_may());
	}
	return stream_submit(stream, &launch, parameters[0]);
}
