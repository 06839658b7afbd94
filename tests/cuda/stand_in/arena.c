/* Keeps the arena's regions and mappings, and says what a GPU finds at an address. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/memory.h"
#include "gpu/readable.h"
#include "tests/cuda/stand_in/memory.h"

#define ARENA_BYTES (64 * GIB)
#define UNUSABLE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
/* Heaps, libraries and stacks lie above this, and a sanitizer's shadow below. */
#define LOWEST_HOST_POINTER (UINT64_C(0x55) << 40)

static CUdeviceptr arena;
static struct list regions = { &regions, &regions }; /* by address */
static struct list mappings = { &mappings, &mappings };

CUresult arena_start(void)
{
	void *start =
		mmap(NULL, ARENA_BYTES * (1 + machine.visible_count), PROT_NONE, UNUSABLE, -1, 0);

	arena = gpu_address(start);
	return start == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

uint64_t page_bytes(void)
{
	return (uint64_t)sysconf(_SC_PAGESIZE);
}

static bool is_in_arena(CUdeviceptr address)
{
	return address - arena < ARENA_BYTES;
}

static char *view_of(int ordinal, CUdeviceptr address)
{
	return gpu_pointer(address + ARENA_BYTES * (1 + ordinal));
}

/* The lowest gap serves, so that addresses come back as a real driver's do. */
struct region *region_add(enum region_kind kind, uint64_t bytes, uint64_t alignment,
			  uint64_t offset)
{
	static uint64_t last_id;
	CUdeviceptr start = round_up(arena + GRANULE, alignment) + offset;
	struct list *before = &regions;
	struct region *region;

	if (bytes > ARENA_BYTES)
		return NULL;
	list_for_each(other, &regions, struct region, link) {
		/* A gap around each makes an overrun fault, and a pointer to its end unambiguous.
		 */
		if (start + bytes + GRANULE <= other->start) {
			before = &other->link;
			break;
		}
		start = round_up(other->start + other->bytes + GRANULE, alignment) + offset;
	}
	if (!is_in_arena(start + bytes))
		return NULL;
	region = allocate(sizeof(*region));
	*region = (struct region){
		.kind = kind,
		.start = start,
		.bytes = bytes,
		.id = ++last_id,
		.ordinal = current_context()->ordinal,
	};
	list_append(before, &region->link);
	return region;
}

void region_remove(struct region *region)
{
	list_remove(&region->link);
	free(region);
}

struct region *region_at(CUdeviceptr address)
{
	list_for_each(region, &regions, struct region, link)
		if (address - region->start < region->bytes ||
		    (region->host && address - gpu_address(region->host) < region->bytes))
			return region;
	return NULL;
}

bool host_range_is_known(const char *host, uint64_t bytes)
{
	list_for_each(region, &regions, struct region, link)
		if (region->host && gpu_address(host) < gpu_address(region->host) + region->bytes &&
		    gpu_address(region->host) < gpu_address(host) + bytes)
			return true;
	return false;
}

struct mapping *mapping_add(CUdeviceptr start, struct allocation *allocation)
{
	struct mapping *mapping = allocate(sizeof(*mapping));

	mapping->start = start;
	mapping->allocation = allocation;
	allocation->references++;
	list_append(&mappings, &mapping->link);
	control->mappings++;
	return mapping;
}

void mapping_grant(struct mapping *mapping, int ordinal, CUmemAccess_flags access)
{
	char *view = view_of(ordinal, mapping->start);
	uint64_t bytes = mapping->allocation->bytes;
	int protection =
		PROT_READ | (access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_WRITE : 0);
	void *mapped;

	if (mapping->access[ordinal] == access)
		return;
	if (access)
		mapped = mmap(view, bytes, protection, MAP_SHARED | MAP_FIXED,
			      mapping->allocation->fd, 0);
	else
		mapped = mmap(view, bytes, PROT_NONE, UNUSABLE | MAP_FIXED, -1, 0);
	if (mapped != view)
		abort();
	if (access)
		madvise(view, bytes, MADV_DONTFORK);
	mapping->access[ordinal] = access;
}

void mapping_remove(struct mapping *mapping)
{
	for (int ordinal = 0; ordinal < machine.visible_count; ordinal++)
		mapping_grant(mapping, ordinal, CU_MEM_ACCESS_FLAGS_PROT_NONE);
	allocation_release(mapping->allocation);
	list_remove(&mapping->link);
	free(mapping);
	control->mappings--;
}

struct mapping *mapping_in(CUdeviceptr start, uint64_t bytes)
{
	list_for_each(mapping, &mappings, struct mapping, link)
		if (start < mapping->start + mapping->allocation->bytes &&
		    mapping->start < start + bytes)
			return mapping;
	return NULL;
}

static bool is_granted(int ordinal, CUdeviceptr address, uint64_t bytes, bool is_write)
{
	CUmemAccess_flags needed =
		is_write ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;

	for (CUdeviceptr at = address; at < address + bytes;) {
		const struct mapping *mapping = mapping_in(at, 1);

		if (!mapping || mapping->access[ordinal] < needed)
			return false;
		at = mapping->start + mapping->allocation->bytes;
	}
	return true;
}

static bool serves(const struct region *region, int ordinal)
{
	return region->is_portable || region->ordinal == ordinal;
}

struct reach reach_range(int ordinal, CUdeviceptr address, uint64_t bytes, bool is_write)
{
	const struct region *region = region_at(address);
	const struct reach bad = { MEMORY_BAD, NULL };
	uint64_t offset;

	if (!region)
		return is_in_arena(address) || !address
			       ? bad
			       : (struct reach){ MEMORY_PAGEABLE, gpu_pointer(address) };
	offset = address - (is_in_arena(address) ? region->start : gpu_address(region->host));
	if (bytes > region->bytes - offset)
		return bad;
	if (region->kind == REGION_MANAGED)
		return (struct reach){ MEMORY_MANAGED, region->host + offset };
	if (region->host)
		return (struct reach){ serves(region, ordinal) ? MEMORY_PINNED : MEMORY_PAGEABLE,
				       region->host + offset };
	/* Copies between GPUs need no peer access to what cuMemAlloc() gave. */
	if (region->kind == REGION_ALLOCATED)
		ordinal = region->ordinal;
	if (!is_granted(ordinal, address, bytes, is_write))
		return bad;
	return (struct reach){ MEMORY_DEVICE, view_of(ordinal, address) };
}

uint64_t translate_argument(int ordinal, uint64_t word)
{
	const struct region *region = region_at(word);

	if (!region)
		region = region_at(word - 1);
	if (is_in_arena(word)) {
		if (region && region->host && serves(region, ordinal))
			return gpu_address(region->host) + (word - region->start);
		return gpu_address(view_of(ordinal, word));
	}
	/* A pointer to pageable memory becomes one that faults, should the kernel follow it. */
	if (!region && word >= LOWEST_HOST_POINTER && cpu_can_read(gpu_pointer(word)))
		return arena + word % page_bytes();
	return word;
}
