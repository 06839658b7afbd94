/* The machine's GPUs, their primary contexts, and each thread's stack of current contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/stand_in/memory.h"
#include "tests/cuda/stand_in/queue.h"

#define MOST_NESTING 16
/* The first byte of a UUID is this plus the GPU's number. */
#define UUID_BASE 0xa0

struct machine machine;

static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext context_stack[MOST_NESTING];
static _Thread_local unsigned context_depth;

/* Returns -1 for what names no GPU. */
static int parse_device(const char *text)
{
	char *end, first_byte[3] = "";
	long number;

	if (!strncmp(text, "GPU-", 4)) {
		strncat(first_byte, text + 4, 2);
		return (int)strtol(first_byte, NULL, 16) - UUID_BASE;
	}
	number = strtol(text, &end, 10);
	return end == text ? -1 : (int)number;
}

static void find_visible_devices(int count)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	uint64_t seen = 0;

	machine.visible_count = 0;
	if (!list)
		list = "0,1,2,3,4,5,6,7";
	while (*list) {
		int number = parse_device(list);

		/* The list ends at the first bad entry, and one named twice spoils it. */
		if (number < 0 || number >= count)
			return;
		if (seen & BIT(number)) {
			machine.visible_count = 0;
			return;
		}
		seen |= BIT(number);
		machine.visible[machine.visible_count++] = number;
		list += strcspn(list, ",");
		list += *list == ',';
	}
}

static bool has(const char *feature)
{
	const char *lacks = getenv("CUDA_STAND_IN_LACKS");

	return !lacks || !strstr(lacks, feature);
}

CUresult machine_start(void)
{
	machine = (struct machine){
		.memory_bytes = setting("CUDA_STAND_IN_MEMORY_MIB", 4096) * MIB,
		.ordering = (int)setting("CUDA_STAND_IN_ORDERING", 0),
		.delay_seed = setting("CUDA_STAND_IN_DELAY_SEED", 0),
		.most_blocks = CLAMP(setting("CUDA_STAND_IN_BLOCKS", 2), 1, MOST_BLOCKS),
		.most_threads = CLAMP(setting("CUDA_STAND_IN_THREADS", 2), 1, MOST_THREADS),
		.has_one_queue = setting("CUDA_STAND_IN_ONE_QUEUE", 0),
		.loads_wait = setting("CUDA_STAND_IN_LOADS_WAIT", 0),
		.has_vmm = has("vmm"),
		.has_posix = has("posix"),
		.has_dmabuf = has("dmabuf"),
		.has_rdma = has("rdma"),
		.has_flush = has("flush"),
		.has_64_bit = has("64bit"),
		.has_peers = has("peer"),
	};
	find_visible_devices((int)MIN(setting("CUDA_STAND_IN_DEVICES", 2), MOST_DEVICES));
	if (!machine.visible_count)
		return CUDA_ERROR_NO_DEVICE;
	for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++) {
		contexts[ordinal].ordinal = ordinal;
		list_init(&contexts[ordinal].streams);
	}
	turns_start();
	return arena_start();
}

CUresult ordinal_check(int ordinal)
{
	return ordinal >= 0 && ordinal < machine.visible_count ? CUDA_SUCCESS
							       : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(0);
	*count = machine.visible_count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(0);
	TRY(ordinal_check(ordinal));
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	snprintf(name, (size_t)size, "CUDA stand-in");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	for (size_t i = 0; i < sizeof(uuid->bytes); i++)
		uuid->bytes[i] = (char)(i ? i : (size_t)UUID_BASE + machine.visible[device]);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	snprintf(text, (size_t)size, "00000000:%d1:00.0", machine.visible[device]);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	*bytes = machine.memory_bytes;
	return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
		return 4;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return 9;
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return machine.has_vmm;
	case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
		return machine.has_posix;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		return machine.has_rdma;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		return machine.has_flush ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST : 0;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		return machine.ordering;
	case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
		return machine.has_64_bit;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		return machine.has_dmabuf;
	default:
		return 0;
	}
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	*value = attribute_value(attribute);
	return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	ENTER(0);
	TRY(ordinal_check(device));
	TRY(ordinal_check(peer));
	*can = machine.has_peers && device != peer;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER(STICKY | ACQUIRING);
	TRY(ordinal_check(device));
	*context = &contexts[device];
	control->contexts += contexts[device].retains++ == 0;
	return CUDA_SUCCESS;
}

/* What the context still holds stays counted, so that a test sees the leak. */
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	ENTER(0);
	TRY(ordinal_check(device));
	if (!contexts[device].retains)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (--contexts[device].retains == 0) {
		control->contexts--;
		context_drain(&contexts[device]);
	}
	return CUDA_SUCCESS;
}

CUcontext current_context(void)
{
	return context_depth ? context_stack[context_depth - 1] : NULL;
}

static CUresult push_context(CUcontext context)
{
	if (!context || context_depth == MOST_NESTING)
		return CUDA_ERROR_INVALID_VALUE;
	context_stack[context_depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	ENTER(0);
	return push_context(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	ENTER(0);
	if (!context_depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (context)
		*context = current_context();
	context_depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(0);
	context_depth -= context_depth > 0;
	return context ? push_context(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(0);
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER(IN_CONTEXT);
	*device = current_context()->ordinal;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER(IN_CONTEXT | STICKY);
	TRY(capture_forbid_in(current_context(), false));
	return context_drain(current_context());
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	ENTER(IN_CONTEXT);
	*least = 0;
	*greatest = -5;
	return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(UNUSED CUflushGPUDirectRDMAWritesTarget target,
				    UNUSED CUflushGPUDirectRDMAWritesScope scope)
{
	ENTER(QUEUES);
	if (!machine.has_flush)
		return CUDA_ERROR_NOT_SUPPORTED;
	control->flushes++;
	return CUDA_SUCCESS;
}
