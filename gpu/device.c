#include "gpu/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/launch.h"
#include "gpu/memory.h"

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu open_gpus[GPU_MOST_DEVICES];

int gpu_count(struct fault *fault)
{
	int count = 0, code = gpu_driver_start(fault);

	if (code == 0)
		code = CUDA_CALL(fault, cuDeviceGetCount, &count);
	if (code < 0)
		return code;
	if (count == 0)
		return gpu_check(CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount", fault);
	return MIN(count, GPU_MOST_DEVICES);
}

static int device_at(int ordinal, CUdevice *device, struct fault *fault)
{
	int count = gpu_count(fault);

	if (count < 0)
		return count;
	if (ordinal < 0 || ordinal >= count)
		return fault_set(fault, GPU_FAULT_ABSENT,
				 "there is no GPU %d: this process sees %d, numbered from 0",
				 ordinal, count);
	return CUDA_CALL(fault, cuDeviceGet, device, ordinal);
}

/* What the driver does not know of, the device lacks. */
static int attribute(CUdevice device, CUdevice_attribute which)
{
	int value = 0;

	return cuda.cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
}

static void read_capabilities(CUdevice device, struct gpu_info *info)
{
#define ATTRIBUTE(name) attribute(device, CU_DEVICE_ATTRIBUTE_##name)
	info->architecture =
		ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR) * 10 + ATTRIBUTE(COMPUTE_CAPABILITY_MINOR);
	info->multiprocessors = ATTRIBUTE(MULTIPROCESSOR_COUNT);
	info->rdma_ordering = ATTRIBUTE(GPU_DIRECT_RDMA_WRITES_ORDERING);
	info->is_exclusive = ATTRIBUTE(COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT;
	info->has_vmm = ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
	info->has_posix_handles = ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
	info->has_dmabuf = ATTRIBUTE(DMA_BUF_SUPPORTED);
	info->has_rdma = ATTRIBUTE(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
	info->has_host_flush = ATTRIBUTE(GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
			       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
	info->has_64_bit_words = ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS);
	info->has_host_atomics = ATTRIBUTE(HOST_NATIVE_ATOMIC_SUPPORTED);
#undef ATTRIBUTE
}

/* The driver writes capitals, and sometimes a domain of eight digits. */
static int read_pci_address(CUdevice device, struct gpu_info *info, struct fault *fault)
{
	char text[32] = "", *at = text;
	unsigned parts[4];
	int code = CUDA_CALL(fault, cuDeviceGetPCIBusId, text, sizeof(text) - 1, device);

	if (code < 0)
		return code;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		parts[i] = (unsigned)strtoul(at, &at, 16);
		at += *at != '\0';
	}
	snprintf(info->pci_address, sizeof(info->pci_address), "%04x:%02x:%02x.%x",
		 parts[0] & 0xfffff, parts[1] & 0xff, parts[2] & 0x1f, parts[3] & 7);
	return 0;
}

static int read_sizes(CUdevice device, struct gpu_info *info, struct fault *fault)
{
	CUmemAllocationProp properties = gpu_memory_properties(info);
	int code = CUDA_CALL(fault, cuDeviceTotalMem, &info->memory_bytes, device);

	if (code < 0 || !info->has_vmm)
		return code;
	return CUDA_CALL(fault, cuMemGetAllocationGranularity, &info->granule_bytes, &properties,
			 CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static int read_uuid(CUdevice device, struct gpu_uuid *uuid, struct fault *fault)
{
	CUuuid found = { 0 };
	int code = CUDA_CALL(fault, cuDeviceGetUuid, &found, device);

	memcpy(uuid->bytes, found.bytes, sizeof(uuid->bytes));
	return code;
}

int gpu_describe(int ordinal, struct gpu_info *info, struct fault *fault)
{
	struct gpu_info found = { .ordinal = ordinal };
	CUdevice device = 0;
	int code = device_at(ordinal, &device, fault);

	if (code < 0)
		return code;
	read_capabilities(device, &found);
	code = read_uuid(device, &found.uuid, fault);
	if (code == 0)
		code = CUDA_CALL(fault, cuDeviceGetName, found.name, sizeof(found.name) - 1,
				 device);
	if (code == 0)
		code = read_pci_address(device, &found, fault);
	if (code == 0)
		code = read_sizes(device, &found, fault);
	if (code == 0)
		*info = found;
	return code;
}

int gpu_current(struct fault *fault)
{
	CUcontext context = NULL;
	CUdevice current = 0, device;
	int count = gpu_count(fault);
	int code = count < 0 ? count : CUDA_CALL(fault, cuCtxGetCurrent, &context);

	if (code < 0 || !context)
		return code;
	code = CUDA_CALL(fault, cuCtxGetDevice, &current);
	if (code < 0)
		return code;
	for (int ordinal = 0; ordinal < count; ordinal++)
		if (cuda.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS && device == current)
			return ordinal;
	return fault_set(fault, GPU_FAULT_ABSENT, "the current GPU is not among the first %d",
			 count);
}

bool gpu_can_reach(int from_ordinal, int to_ordinal)
{
	struct fault ignored;
	CUdevice from = 0, to = 0;
	int can = 0;

	if (device_at(from_ordinal, &from, &ignored) < 0 ||
	    device_at(to_ordinal, &to, &ignored) < 0)
		return false;
	return from == to || (cuda.cuDeviceCanAccessPeer(&can, from, to) == CUDA_SUCCESS && can);
}

const char *gpu_uuid_text(const struct gpu_uuid *uuid, char text[GPU_UUID_TEXT_BYTES])
{
	const uint64_t dashes = BIT(0) | BIT(4) | BIT(6) | BIT(8) | BIT(10);
	char *at = stpcpy(text, "GPU");

	for (size_t i = 0; i < sizeof(uuid->bytes); i++)
		at += sprintf(at, "%s%02x", dashes & BIT(i) ? "-" : "", uuid->bytes[i]);
	return text;
}

static CUstreamCaptureMode swap_capture_mode(CUstreamCaptureMode mode)
{
	cuda.cuThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

static int retain_context(struct gpu *gpu, int ordinal, struct fault *fault)
{
	CUstreamCaptureMode mode;
	int code = gpu_describe(ordinal, &gpu->info, fault);

	if (code < 0)
		return code;
	mode = swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
	code = CUDA_CALL(fault, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);
	swap_capture_mode(mode);
	return code;
}

int gpu_open(int ordinal, struct gpu **gpu, struct fault *fault)
{
	CUdevice device = 0;
	struct gpu *opened;
	int code = device_at(ordinal, &device, fault);

	if (code < 0)
		return code;
	opened = &open_gpus[ordinal];
	pthread_mutex_lock(&open_lock);
	if (!opened->users) {
		opened->device = device;
		code = retain_context(opened, ordinal, fault);
	}
	if (code == 0) {
		opened->users++;
		*gpu = opened;
	}
	pthread_mutex_unlock(&open_lock);
	return code;
}

void gpu_close(struct gpu *gpu)
{
	if (!gpu)
		return;
	pthread_mutex_lock(&open_lock);
	if (--gpu->users == 0) {
		CUstreamCaptureMode mode = swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);

		gpu_kernels_unload(gpu);
		cuda.cuDevicePrimaryCtxRelease(gpu->device);
		swap_capture_mode(mode);
	}
	pthread_mutex_unlock(&open_lock);
}

int gpu_enter(const struct gpu *gpu, struct gpu_scope *scope, struct fault *fault)
{
	int code = CUDA_CALL(fault, cuCtxPushCurrent, gpu->context);

	if (code == 0)
		scope->capture_mode = swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
	return code;
}

void gpu_leave(struct gpu_scope *scope)
{
	CUcontext popped;

	swap_capture_mode(scope->capture_mode);
	cuda.cuCtxPopCurrent(&popped);
}
