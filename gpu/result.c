/* Turns the driver's results into faults. */
#include "gpu/driver.h"

static int code_of(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		return -ENOMEM;
	case CUDA_ERROR_INVALID_VALUE:
	case CUDA_ERROR_INVALID_HANDLE:
	case CUDA_ERROR_INVALID_CONTEXT:
		return -EINVAL;
	case CUDA_ERROR_NOT_INITIALIZED:
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_INVALID_DEVICE:
	case CUDA_ERROR_NO_BINARY_FOR_GPU:
		return GPU_FAULT_ABSENT;
	case CUDA_ERROR_DEVICE_UNAVAILABLE:
		return -EBUSY;
	case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
		return -EEXIST;
	case CUDA_ERROR_NOT_PERMITTED:
		return -EPERM;
	case CUDA_ERROR_NOT_SUPPORTED:
	case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
		return -ENOTSUP;
	case CUDA_ERROR_ECC_UNCORRECTABLE:
	case CUDA_ERROR_NVLINK_UNCORRECTABLE:
	case CUDA_ERROR_CONTAINED:
	case CUDA_ERROR_ILLEGAL_ADDRESS:
	case CUDA_ERROR_LAUNCH_TIMEOUT:
	case CUDA_ERROR_ASSERT:
	case CUDA_ERROR_HARDWARE_STACK_ERROR:
	case CUDA_ERROR_ILLEGAL_INSTRUCTION:
	case CUDA_ERROR_MISALIGNED_ADDRESS:
	case CUDA_ERROR_INVALID_ADDRESS_SPACE:
	case CUDA_ERROR_INVALID_PC:
	case CUDA_ERROR_LAUNCH_FAILED:
	case CUDA_ERROR_TENSOR_MEMORY_LEAK:
	case CUDA_ERROR_MPS_CLIENT_TERMINATED:
	case CUDA_ERROR_EXTERNAL_DEVICE:
		return GPU_FAULT_RUINED;
	default:
		return -EIO;
	}
}

const char *gpu_result_cure(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_NOT_INITIALIZED:
		return "a process forked after CUDA started cannot use it, so spawn it instead";
	case CUDA_ERROR_STUB_LIBRARY:
		return "take the toolkit's stubs directory out of the library path";
	case CUDA_ERROR_DEVICE_UNAVAILABLE:
		return "let processes share the GPU, with 'nvidia-smi -c DEFAULT'";
	case CUDA_ERROR_NO_DEVICE:
		return "unset CUDA_VISIBLE_DEVICES, and allow /dev/nvidia* in its cgroup";
	case CUDA_ERROR_NO_BINARY_FOR_GPU:
		return "build Railyard with this GPU in -Dgpu_architectures";
	case CUDA_ERROR_INVALID_IMAGE:
		return "upgrade the NVIDIA driver, or build Railyard with an nvcc no newer than it";
	case CUDA_ERROR_SYSTEM_NOT_READY:
		return "start nvidia-fabricmanager";
	case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
		return "libcuda and the kernel's module differ; reboot, or install them as a pair";
	default:
		return code_of(result) == GPU_FAULT_RUINED
			       ? "CUDA fails in this process until it restarts"
			       : NULL;
	}
}

int gpu_check(CUresult result, const char *call, struct fault *fault)
{
	const char *meaning = NULL, *cure;

	if (result == CUDA_SUCCESS)
		return 0;
	if (!cuda.cuGetErrorString || cuda.cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
		meaning = NULL;
	fault_set(fault, code_of(result), "%s: %s (CUDA error %d)", call,
		  meaning ? meaning : "failed", result);
	cure = gpu_result_cure(result);
	if (cure)
		fault_append(fault, "; %s", cure);
	return fault->code;
}
