/*
 * Device addresses lie in an arena that nothing can touch. Each GPU has a view of the arena at a
 * fixed distance, in which a memfd is mapped wherever that GPU has been granted access.
 */
#pragma once

#include "tests/cuda/stand_in/stand_in.h"

#define GRANULE (2 * MIB)

enum region_kind {
	REGION_RESERVED,       /* cuMemAddressReserve() */
	REGION_ALLOCATED,      /* cuMemAlloc() */
	REGION_REGISTERED,     /* cuMemHostRegister() */
	REGION_HOST_ALLOCATED, /* cuMemHostAlloc() */
	REGION_MANAGED,
};

struct region {
	struct list link;
	enum region_kind kind;
	CUdeviceptr start; /* in the arena */
	uint64_t bytes, id;
	char *host; /* for the kinds that the CPU can touch */
	int ordinal;
	bool is_portable;
};

struct allocation {
	int fd, ordinal;
	uint64_t bytes;
	unsigned references; /* its handle and its mappings */
	bool is_shareable, is_rdma_capable, is_imported;
};

struct mapping {
	struct list link;
	CUdeviceptr start;
	struct allocation *allocation;
	CUmemAccess_flags access[MOST_DEVICES];
};

CUresult arena_start(void);
uint64_t page_bytes(void);

/* Returns NULL when the arena is full. The region starts `offset` past an aligned address. */
struct region *region_add(enum region_kind kind, uint64_t bytes, uint64_t alignment,
			  uint64_t offset);
void region_remove(struct region *region);
/* By its device address or its host address. */
struct region *region_at(CUdeviceptr address);
bool host_range_is_known(const char *host, uint64_t bytes);

CUresult allocation_create(int ordinal, uint64_t bytes, struct allocation **allocation);
void allocation_release(struct allocation *allocation);

struct mapping *mapping_add(CUdeviceptr start, struct allocation *allocation);
void mapping_grant(struct mapping *mapping, int ordinal, CUmemAccess_flags access);
void mapping_remove(struct mapping *mapping);
/* The first that overlaps the range. */
struct mapping *mapping_in(CUdeviceptr start, uint64_t bytes);

enum memory_kind {
	MEMORY_BAD, /* unmapped, not granted, or running past its allocation */
	MEMORY_PAGEABLE,
	MEMORY_PINNED,
	MEMORY_MANAGED,
	MEMORY_DEVICE,
};

struct reach {
	enum memory_kind kind;
	char *bytes; /* where the stand-in itself can touch them */
};

/* What a GPU's copy engine finds at a range. */
struct reach reach_range(int ordinal, CUdeviceptr address, uint64_t bytes, bool is_write);
/* What a word of a kernel's arguments must become for the kernel's host build. */
uint64_t translate_argument(int ordinal, uint64_t word);
