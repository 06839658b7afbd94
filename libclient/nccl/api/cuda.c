#include "libclient/nccl/api/cuda.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "libclient/nccl/api/report.h"

/* Looks once in a tick: loading CUDA and allocating with it takes many. */
bool cuda_is_loaded(void)
{
	static _Atomic uint64_t absent_at_ns;
	static _Atomic bool found;
	struct timespec now;
	uint64_t now_ns;

	if (found)
		return true;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	now_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
	if (now_ns == absent_at_ns)
		return false;
	if (gpu_driver_is_loaded())
		found = true;
	else
		absent_at_ns = now_ns;
	return found;
}

bool cuda_is_in_use(void)
{
	static _Atomic bool in_use;
	CUcontext context = NULL;

	if (!in_use && gpu_is_built() && gpu_driver_is_loaded() && cuda.cuCtxGetCurrent &&
	    cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context)
		in_use = true;
	return in_use;
}

int cuda_current_device(void)
{
	struct fault ignored;
	int ordinal = cuda_is_in_use() ? gpu_current(&ignored) : 0;

	return MAX(ordinal, 0);
}

ncclResult_t cuda_check_device(const char *function, int ordinal)
{
	struct fault ignored;
	int count = cuda_is_in_use() ? gpu_count(&ignored) : 0;

	if (count <= 0 || (ordinal >= 0 && ordinal < count))
		return ncclSuccess;
	return report(ncclInvalidArgument, function,
		      "there is no GPU %d: this process sees %d, numbered from 0", ordinal, count);
}

ncclResult_t cuda_report(const char *function, int code, const struct fault *fault)
{
	if (code >= 0)
		return ncclSuccess;
	return report(code == -EINVAL ? ncclInvalidArgument : ncclUnhandledCudaError, function,
		      "%s", fault->text);
}

ncclResult_t cuda_classify(const char *function, const void *memory, struct gpu_pointer_info *info)
{
	struct fault fault;

	return cuda_report(function, gpu_classify(memory, info, &fault), &fault);
}

ncclResult_t cuda_open(const char *function, int ordinal, struct gpu **gpu)
{
	static struct gpu *_Atomic opened[GPU_MOST_DEVICES];
	struct fault fault;
	int code;

	*gpu = (unsigned)ordinal < GPU_MOST_DEVICES ? opened[ordinal] : NULL;
	if (*gpu)
		return ncclSuccess;
	code = gpu_open(ordinal, gpu, &fault);
	if (code == 0)
		opened[ordinal] = *gpu;
	return cuda_report(function, code, &fault);
}
