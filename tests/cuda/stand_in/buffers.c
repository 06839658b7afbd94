/* Plain, managed and pinned buffers, and what a pointer is. Freeing any of them synchronizes. */
#include <sys/mman.h>

#include "gpu/memory.h"
#include "gpu/readable.h"
#include "tests/cuda/stand_in/memory.h"
#include "tests/cuda/stand_in/queue.h"

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
	struct allocation *allocation;
	struct region *region;

	ENTER(ALLOCATES);
	if (!bytes)
		return CUDA_ERROR_INVALID_VALUE;
	if (bytes > machine.memory_bytes)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TRY(allocation_create(current_context()->ordinal, round_up(bytes, page_bytes()),
			      &allocation));
	allocation->is_rdma_capable = machine.has_rdma;
	region = region_add(REGION_ALLOCATED, bytes, page_bytes(), 0);
	if (region) {
		mapping_grant(mapping_add(region->start, allocation), region->ordinal,
			      CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
		*address = region->start;
	}
	allocation_release(allocation);
	return region ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult add_host_region(enum region_kind kind, void *host, uint64_t bytes, bool is_portable)
{
	struct region *region =
		region_add(kind, bytes, page_bytes(), gpu_address(host) % page_bytes());

	if (!region)
		return CUDA_ERROR_OUT_OF_MEMORY;
	region->host = host;
	region->is_portable = is_portable;
	control->registrations++;
	return CUDA_SUCCESS;
}

static CUresult allocate_on_host(enum region_kind kind, void **host, uint64_t bytes,
				 bool is_portable)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CUresult result;

	if (memory == MAP_FAILED)
		return bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
	result = add_host_region(kind, memory, bytes, is_portable);
	if (result)
		munmap(memory, bytes);
	else
		*host = memory;
	return result;
}

/* `kinds` has a BIT() for each that the call frees. */
static CUresult free_buffer(CUdeviceptr address, uint64_t kinds, CUresult if_unknown)
{
	struct region *region;

	context_drain(current_context());
	region = region_at(address);
	if (!region || !(kinds & BIT(region->kind)) ||
	    address != (region->host ? gpu_address(region->host) : region->start))
		return if_unknown;
	if (!region->host)
		mapping_remove(mapping_in(address, 1));
	else
		control->registrations--;
	if (region->host && region->kind != REGION_REGISTERED)
		munmap(region->host, region->bytes);
	region_remove(region);
	return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, UNUSED unsigned flags)
{
	void *host;

	ENTER(ALLOCATES);
	TRY(allocate_on_host(REGION_MANAGED, &host, bytes, true));
	*address = gpu_address(host);
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	ENTER(IN_CONTEXT | UNSAFE);
	return free_buffer(address, BIT(REGION_ALLOCATED) | BIT(REGION_MANAGED),
			   CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostAlloc(void **host, size_t bytes, UNUSED unsigned flags)
{
	ENTER(ALLOCATES);
	return allocate_on_host(REGION_HOST_ALLOCATED, host, bytes, true);
}

CUresult cuMemFreeHost(void *host)
{
	ENTER(IN_CONTEXT | UNSAFE);
	return free_buffer(gpu_address(host), BIT(REGION_HOST_ALLOCATED), CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags)
{
	ENTER(ALLOCATES);
	if (!bytes || !cpu_can_read(host) || !cpu_can_read((char *)host + bytes - 1))
		return CUDA_ERROR_INVALID_VALUE;
	if (host_range_is_known(host, bytes))
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	return add_host_region(REGION_REGISTERED, host, bytes, flags & CU_MEMHOSTREGISTER_PORTABLE);
}

CUresult cuMemHostUnregister(void *host)
{
	ENTER(IN_CONTEXT | UNSAFE);
	return free_buffer(gpu_address(host), BIT(REGION_REGISTERED),
			   CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

static CUdeviceptr device_address_in(const struct region *region, CUdeviceptr address)
{
	uint64_t offset = address - gpu_address(region->host);

	if (!region->host || region->kind == REGION_MANAGED || offset >= region->bytes)
		return address;
	return region->start + offset;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags)
{
	ENTER(QUEUES);
	if (flags || !host_range_is_known(host, 1) ||
	    reach_range(current_context()->ordinal, gpu_address(host), 1, false).kind !=
		    MEMORY_PINNED)
		return CUDA_ERROR_INVALID_VALUE;
	*address = device_address_in(region_at(gpu_address(host)), gpu_address(host));
	return CUDA_SUCCESS;
}

struct pointer_facts {
	unsigned type;
	bool is_managed;
	int ordinal;
	CUdeviceptr device_address, start;
	uint64_t id, bytes;
};

static struct pointer_facts facts_of(CUdeviceptr address)
{
	const struct region *region = region_at(address);
	const struct mapping *mapping = mapping_in(address, 1);

	if (!region || (!region->host && !mapping))
		return (struct pointer_facts){ .ordinal = -2 };
	return (struct pointer_facts){
		.type = mapping || region->kind == REGION_MANAGED ? CU_MEMORYTYPE_DEVICE
								  : CU_MEMORYTYPE_HOST,
		.is_managed = region->kind == REGION_MANAGED,
		.ordinal = mapping ? mapping->allocation->ordinal : region->ordinal,
		.device_address = device_address_in(region, address),
		.start = region->host ? gpu_address(region->host) : region->start,
		.id = region->id,
		.bytes = region->bytes,
	};
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
				CUdeviceptr address)
{
	struct pointer_facts facts;

	ENTER(0);
	facts = facts_of(address);
	for (unsigned i = 0; i < count; i++) {
		switch (asked[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)answers[i] = facts.type;
			break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED:
			*(unsigned *)answers[i] = facts.is_managed;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
			*(int *)answers[i] = facts.ordinal;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
			*(CUdeviceptr *)answers[i] = facts.device_address;
			break;
		case CU_POINTER_ATTRIBUTE_BUFFER_ID:
			*(unsigned long long *)answers[i] = facts.id;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
			*(CUdeviceptr *)answers[i] = facts.start;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
			*(size_t *)answers[i] = facts.bytes;
			break;
		default:
			return CUDA_ERROR_INVALID_VALUE;
		}
	}
	return CUDA_SUCCESS;
}
