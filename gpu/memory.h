/* Memory that GPUs reach. A device address is a `void *` that the CPU must never follow. */
#pragma once

#include "gpu/device.h"

static inline CUdeviceptr gpu_address(const void *pointer)
{
	return (uintptr_t)pointer;
}

static inline void *gpu_pointer(CUdeviceptr address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* One VMM allocation, mapped whole. Zeroed is empty. Its GPU stays open while it lives. */
struct gpu_memory {
	void *address;
	uint64_t bytes;	       /* a multiple of the granule */
	const struct gpu *gpu; /* that made or imported it */
	int owner;	       /* the ordinal of the GPU that it lies on */
	CUmemGenericAllocationHandle handle;
};

/* What gpu_memory_create() asks the driver for. */
CUmemAllocationProp gpu_memory_properties(const struct gpu_info *info);
/* At least `bytes`, not cleared, shareable, and granted to `gpu`. */
int gpu_memory_create(const struct gpu *gpu, uint64_t bytes, struct gpu_memory *memory,
		      struct fault *fault);
/* Returns a close-on-exec descriptor, which keeps the memory alive until it is closed. */
int gpu_memory_export(const struct gpu_memory *memory, struct fault *fault);
/*
 * Maps another process's memory and grants it to `gpu`, which need not be its owner. `bytes` is the
 * exporter's memory->bytes; the driver refuses more than there is. The caller keeps `fd`.
 */
int gpu_memory_import(const struct gpu *gpu, int fd, uint64_t bytes, struct gpu_memory *memory,
		      struct fault *fault);
/* Lets further GPUs read and write it: a BIT() for each ordinal. It may wait for running work. */
int gpu_memory_grant(const struct gpu_memory *memory, uint64_t ordinals, struct fault *fault);
/* Work that uses the memory must have finished: the driver does not promise to wait for it. */
void gpu_memory_free(struct gpu_memory *memory);

/* Returns a close-on-exec dma-buf whose offset 0 is `address`. Both are multiples of a page. */
int gpu_export_dmabuf(const struct gpu *gpu, const void *address, uint64_t bytes,
		      struct fault *fault);
/*
 * Makes the writes that NICs have completed into this GPU's memory visible to its own work, or to
 * every GPU's. It does nothing where the GPU orders them itself, and is -ENOTSUP where it can
 * neither order nor flush.
 */
int gpu_flush_rdma(const struct gpu *gpu, bool for_all_gpus, struct fault *fault);

/*
 * Pins writable host memory for every GPU, until it is unregistered or `gpu` closes. Kernels and
 * stream waits and writes take `*device_address`; copies take either. Ranges must not overlap.
 */
int gpu_host_register(const struct gpu *gpu, void *host, uint64_t bytes, void **device_address,
		      struct fault *fault);
/* The address, for this GPU, of any byte of pinned memory. */
int gpu_host_address(const struct gpu *gpu, void *host, void **device_address, struct fault *fault);
/* Call before unmapping. It may wait for ALL work of the context, so release every gate first. */
void gpu_host_unregister(const struct gpu *gpu, void *host);

enum gpu_pointer_kind {
	GPU_POINTER_HOST,
	GPU_POINTER_PINNED,
	GPU_POINTER_MANAGED,
	GPU_POINTER_DEVICE,
};

struct gpu_pointer_info {
	enum gpu_pointer_kind kind;
	int ordinal; /* -1 for GPU_POINTER_HOST */
};

/*
 * Never loads or initialises the driver: until the process has, all memory is the host's. It fails
 * only when the driver does and the CPU cannot read the address either.
 */
int gpu_classify(const void *pointer, struct gpu_pointer_info *info, struct fault *fault);
