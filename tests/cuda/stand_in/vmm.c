/* Device memory, which is memfds, and the virtual memory management calls. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu/memory.h"
#include "tests/cuda/stand_in/memory.h"

#define TRAILER_MAGIC UINT64_C(0x6e692d646e617473)
#define JUNK_BYTES 4096

/* Follows the memory in its memfd, for importers. */
struct trailer {
	uint64_t magic;
	int32_t device_number, is_rdma_capable;
};

static uint64_t used_bytes[MOST_DEVICES];

static struct allocation *allocation_adopt(int fd, int ordinal, uint64_t bytes)
{
	struct allocation *allocation = allocate(sizeof(*allocation));

	*allocation = (struct allocation){
		.fd = fd, .ordinal = ordinal, .bytes = bytes, .references = 1
	};
	control->allocations++;
	return allocation;
}

CUresult allocation_create(int ordinal, uint64_t bytes, struct allocation **allocation)
{
	char junk[JUNK_BYTES];
	int fd;

	if (bytes > machine.memory_bytes - used_bytes[ordinal] || control->full_gpus & BIT(ordinal))
		return CUDA_ERROR_OUT_OF_MEMORY;
	fd = memfd_create("cuda-stand-in", MFD_CLOEXEC);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	/* Nothing promises that new device memory is zero. */
	memset(junk, 0xcd, sizeof(junk));
	if (ftruncate(fd, (off_t)bytes) < 0 || pwrite(fd, junk, sizeof(junk), 0) < 0) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	used_bytes[ordinal] += bytes;
	*allocation = allocation_adopt(fd, ordinal, bytes);
	return CUDA_SUCCESS;
}

void allocation_release(struct allocation *allocation)
{
	if (--allocation->references)
		return;
	if (!allocation->is_imported)
		used_bytes[allocation->ordinal] -= allocation->bytes;
	close(allocation->fd);
	free(allocation);
	control->allocations--;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
	ENTER(IN_CONTEXT | STICKY);
	*total_bytes = machine.memory_bytes;
	*free_bytes = machine.memory_bytes - used_bytes[current_context()->ordinal];
	return CUDA_SUCCESS;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
	if (!machine.has_vmm || (properties->requestedHandleTypes && !machine.has_posix))
		return CUDA_ERROR_NOT_SUPPORTED;
	if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    (properties->allocFlags.gpuDirectRDMACapable && !machine.has_rdma))
		return CUDA_ERROR_INVALID_VALUE;
	return ordinal_check(properties->location.id);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
				       UNUSED CUmemAllocationGranularity_flags option)
{
	ENTER(0);
	TRY(check_properties(properties));
	*bytes = GRANULE;
	return CUDA_SUCCESS;
}

static CUmemGenericAllocationHandle give_handle(struct allocation *allocation)
{
	handle_add(allocation, HANDLE_ALLOCATION);
	return gpu_address(allocation);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	struct allocation *allocation;

	ENTER(ALLOCATES);
	TRY(check_properties(properties));
	if (!bytes || bytes % GRANULE || flags)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(allocation_create(properties->location.id, bytes, &allocation));
	allocation->is_shareable = properties->requestedHandleTypes;
	allocation->is_rdma_capable = properties->allocFlags.gpuDirectRDMACapable;
	*handle = give_handle(allocation);
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(gpu_pointer(handle), HANDLE_ALLOCATION));
	handle_remove(gpu_pointer(handle));
	allocation_release(gpu_pointer(handle));
	return CUDA_SUCCESS;
}

static CUresult give_descriptor(const struct allocation *allocation, int *fd)
{
	*fd = dup(allocation->fd);
	return *fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	const struct allocation *allocation = gpu_pointer(handle);
	struct trailer trailer = { .magic = TRAILER_MAGIC };

	ENTER(QUEUES);
	TRY(handle_check(allocation, HANDLE_ALLOCATION));
	/* An importer has to pass on the descriptor that it was given. */
	if (!allocation->is_shareable || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
		return CUDA_ERROR_INVALID_VALUE;
	trailer.device_number = machine.visible[allocation->ordinal];
	trailer.is_rdma_capable = allocation->is_rdma_capable;
	if (pwrite(allocation->fd, &trailer, sizeof(trailer), (off_t)allocation->bytes) < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return give_descriptor(allocation, fd);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
					CUmemAllocationHandleType type)
{
	int fd = (int)gpu_address(descriptor), ordinal = 0;
	struct trailer trailer = { 0 };
	struct allocation *allocation;
	struct stat status;

	ENTER(ALLOCATES);
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat(fd, &status) < 0 ||
	    status.st_size % GRANULE != sizeof(trailer) ||
	    pread(fd, &trailer, sizeof(trailer), status.st_size - (off_t)sizeof(trailer)) < 0 ||
	    trailer.magic != TRAILER_MAGIC)
		return CUDA_ERROR_INVALID_VALUE;
	while (ordinal < machine.visible_count && machine.visible[ordinal] != trailer.device_number)
		ordinal++;
	TRY(ordinal_check(ordinal));
	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	allocation = allocation_adopt(fd, ordinal, (uint64_t)status.st_size - sizeof(trailer));
	allocation->is_imported = true;
	allocation->is_rdma_capable = trailer.is_rdma_capable;
	*handle = give_handle(allocation);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
						CUmemGenericAllocationHandle handle)
{
	const struct allocation *allocation = gpu_pointer(handle);

	ENTER(IN_CONTEXT);
	TRY(handle_check(allocation, HANDLE_ALLOCATION));
	*properties = (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = allocation->is_shareable,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, allocation->ordinal },
		.allocFlags.gpuDirectRDMACapable = allocation->is_rdma_capable,
	};
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment,
			     UNUSED CUdeviceptr hint, unsigned long long flags)
{
	struct region *region;

	ENTER(QUEUES);
	if (!bytes || bytes % GRANULE || alignment & (alignment - 1) || flags)
		return CUDA_ERROR_INVALID_VALUE;
	region = region_add(REGION_RESERVED, bytes, MAX(alignment, GRANULE), 0);
	if (!region)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*address = region->start;
	control->reservations++;
	return CUDA_SUCCESS;
}

/* The one that holds the whole range. */
static struct region *reservation_of(CUdeviceptr address, uint64_t bytes)
{
	struct region *region = region_at(address);

	if (!region || region->kind != REGION_RESERVED || !bytes ||
	    bytes > region->start + region->bytes - address)
		return NULL;
	return region;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
	struct region *region;

	ENTER(IN_CONTEXT);
	region = reservation_of(address, bytes);
	if (!region || region->bytes != bytes || mapping_in(address, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	region_remove(region);
	control->reservations--;
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct allocation *allocation = gpu_pointer(handle);

	ENTER(ALLOCATES);
	TRY(handle_check(allocation, HANDLE_ALLOCATION));
	if (!reservation_of(address, bytes) || address % GRANULE || bytes % GRANULE || flags ||
	    bytes > allocation->bytes || mapping_in(address, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || bytes < allocation->bytes)
		return CUDA_ERROR_NOT_SUPPORTED;
	mapping_add(address, allocation);
	return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(CUdeviceptr address, uint64_t bytes)
{
	CUdeviceptr at = address;

	if (!reservation_of(address, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	while (at < address + bytes) {
		const struct mapping *mapping = mapping_in(at, 1);

		if (!mapping || mapping->start != at)
			return CUDA_ERROR_INVALID_VALUE;
		at += mapping->allocation->bytes;
	}
	return at == address + bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* It waits for nothing, so work that still uses the range faults. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
	ENTER(IN_CONTEXT | UNSAFE);
	TRY(check_whole_mappings(address, bytes));
	for (struct mapping *mapping; (mapping = mapping_in(address, bytes));)
		mapping_remove(mapping);
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *grants,
			size_t count)
{
	ENTER(ALLOCATES);
	TRY(check_whole_mappings(address, bytes));
	for (CUdeviceptr at = address; at < address + bytes;) {
		struct mapping *mapping = mapping_in(at, 1);

		for (size_t i = 0; i < count; i++) {
			int ordinal = grants[i].location.id;

			TRY(ordinal_check(ordinal));
			if (grants[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE)
				return CUDA_ERROR_INVALID_VALUE;
			if (ordinal != mapping->allocation->ordinal && !machine.has_peers)
				return CUDA_ERROR_INVALID_DEVICE;
			mapping_grant(mapping, ordinal, grants[i].flags);
		}
		at += mapping->allocation->bytes;
	}
	return CUDA_SUCCESS;
}

/* The dma-buf is the memfd, so the range has to begin where its allocation does. */
CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr address, size_t bytes,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	const struct mapping *mapping;

	ENTER(QUEUES);
	if (!machine.has_dmabuf)
		return CUDA_ERROR_NOT_SUPPORTED;
	mapping = mapping_in(address, 1);
	if (!mapping || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags || !bytes ||
	    (address | bytes) % page_bytes() || !mapping->allocation->is_rdma_capable)
		return CUDA_ERROR_INVALID_VALUE;
	if (mapping->start != address || bytes > mapping->allocation->bytes)
		return CUDA_ERROR_NOT_SUPPORTED;
	control->dmabuf_exports++;
	return give_descriptor(mapping->allocation, fd);
}
