#include "gpu/memory.h"

#include <fcntl.h>

#include "gpu/readable.h"

#define MOST_BYTES BIT(48)

CUmemAllocationProp gpu_memory_properties(const struct gpu_info *info)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = info->has_posix_handles
						? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
						: CU_MEM_HANDLE_TYPE_NONE,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, info->ordinal },
		.allocFlags.gpuDirectRDMACapable = info->has_rdma,
	};
}

static int check_request(const struct gpu *gpu, uint64_t bytes, struct fault *fault)
{
	if (!gpu->info.has_vmm || !gpu->info.has_posix_handles)
		return fault_set(fault, -ENOTSUP,
				 "GPU %d (%s) cannot share memory between processes: it lacks %s",
				 gpu->info.ordinal, gpu->info.name,
				 gpu->info.has_vmm ? "POSIX handles" : "virtual memory management");
	if (bytes == 0 || bytes > MOST_BYTES)
		return fault_set(fault, bytes ? -ENOMEM : -EINVAL,
				 "a GPU cannot hold an allocation of %llu bytes",
				 (unsigned long long)bytes);
	return 0;
}

static int map_at(struct gpu_memory *memory, CUdeviceptr address, struct fault *fault)
{
	int code = CUDA_CALL(fault, cuMemMap, address, memory->bytes, 0, memory->handle, 0);

	if (code < 0)
		return code;
	memory->address = gpu_pointer(address);
	code = gpu_memory_grant(memory, BIT(memory->gpu->info.ordinal), fault);
	if (code < 0)
		cuda.cuMemUnmap(address, memory->bytes);
	return code;
}

/* Inside the GPU's scope. Takes over the handle, which a failure releases. */
static int map(struct gpu_memory *memory, struct fault *fault)
{
	CUdeviceptr address = 0;
	int code = CUDA_CALL(fault, cuMemAddressReserve, &address, memory->bytes,
			     memory->gpu->info.granule_bytes, 0, 0);

	if (code == 0) {
		code = map_at(memory, address, fault);
		if (code < 0)
			cuda.cuMemAddressFree(address, memory->bytes);
	}
	if (code < 0)
		cuda.cuMemRelease(memory->handle);
	return code;
}

int gpu_memory_create(const struct gpu *gpu, uint64_t bytes, struct gpu_memory *memory,
		      struct fault *fault)
{
	CUmemAllocationProp properties = gpu_memory_properties(&gpu->info);
	struct gpu_memory made = { .gpu = gpu, .owner = gpu->info.ordinal };
	struct gpu_scope scope = { 0 };
	int code = check_request(gpu, bytes, fault);

	if (code == 0)
		code = gpu_enter(gpu, &scope, fault);
	if (code < 0)
		return code;
	made.bytes = round_up(bytes, gpu->info.granule_bytes);
	code = CUDA_CALL(fault, cuMemCreate, &made.handle, made.bytes, &properties, 0);
	if (code == 0)
		code = map(&made, fault);
	gpu_leave(&scope);
	if (code == 0)
		*memory = made;
	else if (code == -ENOMEM)
		fault_append(fault, "; GPU %d has no room for %llu MiB", made.owner,
			     (unsigned long long)div_round_up(made.bytes, MIB));
	return code;
}

static int close_on_exec(int fd)
{
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	return fd;
}

int gpu_memory_export(const struct gpu_memory *memory, struct fault *fault)
{
	int fd = -1;
	int code = GPU_CALL(memory->gpu, fault, cuMemExportToShareableHandle, &fd, memory->handle,
			    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);

	return code < 0 ? code : close_on_exec(fd);
}

static int import_handle(struct gpu_memory *memory, int fd, struct fault *fault)
{
	CUmemAllocationProp properties = { 0 };
	/* The descriptor itself goes in the pointer's place. */
	int code =
		CUDA_CALL(fault, cuMemImportFromShareableHandle, &memory->handle,
			  gpu_pointer((CUdeviceptr)fd), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

	if (code < 0)
		return code;
	code = CUDA_CALL(fault, cuMemGetAllocationPropertiesFromHandle, &properties,
			 memory->handle);
	if (code == 0 && (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
			  (unsigned)properties.location.id >= GPU_MOST_DEVICES))
		code = fault_set(fault, -EINVAL,
				 "the shared memory is on no GPU that this process sees");
	if (code < 0)
		cuda.cuMemRelease(memory->handle);
	memory->owner = properties.location.id;
	return code;
}

int gpu_memory_import(const struct gpu *gpu, int fd, uint64_t bytes, struct gpu_memory *memory,
		      struct fault *fault)
{
	struct gpu_memory made = { .gpu = gpu, .bytes = bytes };
	struct gpu_scope scope = { 0 };
	int code = check_request(gpu, bytes, fault);

	if (code == 0 && bytes % gpu->info.granule_bytes)
		code = fault_set(fault, -EINVAL, "%llu bytes is not a whole GPU allocation",
				 (unsigned long long)bytes);
	if (code == 0)
		code = gpu_enter(gpu, &scope, fault);
	if (code < 0)
		return code;
	code = import_handle(&made, fd, fault);
	if (code == 0)
		code = map(&made, fault);
	gpu_leave(&scope);
	if (code == 0)
		*memory = made;
	return code;
}

int gpu_memory_grant(const struct gpu_memory *memory, uint64_t ordinals, struct fault *fault)
{
	CUmemAccessDesc grants[GPU_MOST_DEVICES];
	size_t count = 0;
	int code;

	for_each_bit(ordinal, ordinals)
		grants[count++] = (CUmemAccessDesc){ { CU_MEM_LOCATION_TYPE_DEVICE, (int)ordinal },
						     CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	if (!count)
		return 0;
	code = GPU_CALL(memory->gpu, fault, cuMemSetAccess, gpu_address(memory->address),
			memory->bytes, grants, count);
	if (code == 0 || code == GPU_FAULT_RUINED)
		return code;
	for_each_bit(ordinal, ordinals)
		if (!gpu_can_reach((int)ordinal, memory->owner))
			return fault_set(
				fault, -ENOTSUP,
				"GPU %d has no peer access to GPU %d; see 'nvidia-smi topo -p2p r'",
				(int)ordinal, memory->owner);
	return code;
}

void gpu_memory_free(struct gpu_memory *memory)
{
	if (!memory->address)
		return;
	GPU_RELEASE(memory->gpu, cuMemUnmap, gpu_address(memory->address), memory->bytes);
	GPU_RELEASE(memory->gpu, cuMemRelease, memory->handle);
	GPU_RELEASE(memory->gpu, cuMemAddressFree, gpu_address(memory->address), memory->bytes);
	*memory = (struct gpu_memory){ 0 };
}

int gpu_export_dmabuf(const struct gpu *gpu, const void *address, uint64_t bytes,
		      struct fault *fault)
{
	int fd = -1, code;

	if (!gpu->info.has_dmabuf)
		return fault_set(fault, -ENOTSUP,
				 "GPU %d cannot export a dma-buf, which takes NVIDIA's open kernel "
				 "modules and Linux 5.12",
				 gpu->info.ordinal);
	code = GPU_CALL(gpu, fault, cuMemGetHandleForAddressRange, &fd, gpu_address(address), bytes,
			CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	return code < 0 ? code : close_on_exec(fd);
}

int gpu_flush_rdma(const struct gpu *gpu, bool for_all_gpus, struct fault *fault)
{
	CUflushGPUDirectRDMAWritesScope scope =
		for_all_gpus ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
			     : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;

	if ((int)gpu->info.rdma_ordering >= (int)scope)
		return 0;
	if (!gpu->info.has_host_flush)
		return fault_set(fault, -ENOTSUP,
				 "GPU %d can neither order nor flush a NIC's writes",
				 gpu->info.ordinal);
	return GPU_CALL(gpu, fault, cuFlushGPUDirectRDMAWrites,
			CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, scope);
}

int gpu_host_register(const struct gpu *gpu, void *host, uint64_t bytes, void **device_address,
		      struct fault *fault)
{
	int code = GPU_CALL(gpu, fault, cuMemHostRegister, host, bytes,
			    CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);

	if (code < 0)
		return code;
	code = gpu_host_address(gpu, host, device_address, fault);
	if (code < 0)
		gpu_host_unregister(gpu, host);
	return code;
}

int gpu_host_address(const struct gpu *gpu, void *host, void **device_address, struct fault *fault)
{
	CUdeviceptr address = 0;
	int code = GPU_CALL(gpu, fault, cuMemHostGetDevicePointer, &address, host, 0);

	if (code == 0)
		*device_address = gpu_pointer(address);
	return code;
}

void gpu_host_unregister(const struct gpu *gpu, void *host)
{
	GPU_RELEASE(gpu, cuMemHostUnregister, host);
}

int gpu_classify(const void *pointer, struct gpu_pointer_info *info, struct fault *fault)
{
	CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_IS_MANAGED,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL };
	unsigned type = 0, is_managed = 0;
	int ordinal = -1;
	void *answers[] = { &type, &is_managed, &ordinal };
	CUresult result = CUDA_ERROR_NOT_INITIALIZED;

	if (pointer && gpu_driver_is_loaded() && cuda.cuPointerGetAttributes)
		result = cuda.cuPointerGetAttributes(ARRAY_SIZE(asked), asked, answers,
						     gpu_address(pointer));
	/* Work on host memory goes on after the application has ruined its context. */
	if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_INITIALIZED &&
	    !cpu_can_read(pointer))
		return gpu_check(result, "cuPointerGetAttributes", fault);
	if (result != CUDA_SUCCESS || (!type && !is_managed))
		*info = (struct gpu_pointer_info){ GPU_POINTER_HOST, -1 };
	else if (is_managed)
		*info = (struct gpu_pointer_info){ GPU_POINTER_MANAGED, ordinal };
	else if (type == CU_MEMORYTYPE_HOST)
		*info = (struct gpu_pointer_info){ GPU_POINTER_PINNED, ordinal };
	else
		*info = (struct gpu_pointer_info){ GPU_POINTER_DEVICE, ordinal };
	return 0;
}
