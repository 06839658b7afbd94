/*
 * GPUs and their primary contexts. An ordinal means something only inside one process, since
 * CUDA_VISIBLE_DEVICES renumbers them: between processes a GPU goes by its UUID.
 */
#pragma once

#include "gpu/driver.h"

#define GPU_MOST_DEVICES 64
#define GPU_UUID_TEXT_BYTES 41

struct gpu_uuid {
	uint8_t bytes[16];
};

/* Who sees a NIC's completed writes into a GPU's memory with no flush. */
enum gpu_rdma_ordering {
	GPU_RDMA_UNORDERED = 0,
	GPU_RDMA_ORDERED_FOR_OWNER = 100,
	GPU_RDMA_ORDERED_FOR_ALL = 200,
};

struct gpu_info {
	int ordinal;
	struct gpu_uuid uuid;
	char name[64];
	char pci_address[16]; /* as in /sys/bus/pci/devices: "0000:3b:00.0" */
	uint64_t memory_bytes;
	uint64_t granule_bytes; /* the unit of gpu_memory; zero without has_vmm */
	int architecture;	/* 90 for sm_90 */
	int multiprocessors;
	enum gpu_rdma_ordering rdma_ordering;
	bool is_exclusive; /* its compute mode forbids a second process's context */
	bool has_vmm;
	bool has_posix_handles;
	bool has_dmabuf;
	bool has_rdma;	       /* NICs can reach its VMM memory */
	bool has_host_flush;   /* gpu_flush_rdma() */
	bool has_64_bit_words; /* stream waits and writes of 64 bits */
	bool has_host_atomics;
};

/* One for each open GPU, shared by all who opened it. Read-only outside gpu/. */
struct gpu {
	struct gpu_info info;
	CUdevice device;
	CUcontext context;
	struct gpu_kernels *_Atomic kernels;
	unsigned users;
};

/* These start the driver if need be, and make no context. */

/* Returns how many GPUs the process sees. None is a fault. */
int gpu_count(struct fault *fault);
int gpu_describe(int ordinal, struct gpu_info *info, struct fault *fault);
/* Returns the ordinal of the calling thread's current context, or 0 if it has none. */
int gpu_current(struct fault *fault);
/* Whether kernels and copies on one GPU can be granted another's memory. True of itself. */
bool gpu_can_reach(int from_ordinal, int to_ordinal);
/* As nvidia-smi -L shows it. Returns `text`. */
const char *gpu_uuid_text(const struct gpu_uuid *uuid, char text[GPU_UUID_TEXT_BYTES]);

/* Retains the primary context, the one that the CUDA runtime uses. Making it is slow. */
int gpu_open(int ordinal, struct gpu **gpu, struct fault *fault);
/* Takes NULL. The last close may wait for all of the context's work. */
void gpu_close(struct gpu *gpu);

struct gpu_scope {
	CUstreamCaptureMode capture_mode;
};

/*
 * Makes the GPU's context current and the thread's capture mode relaxed, so that allocating or
 * querying does not break a capture that the application has open. gpu_leave() restores both.
 * Every function in gpu/ that takes a GPU does this by itself; scopes nest.
 */
int gpu_enter(const struct gpu *gpu, struct gpu_scope *scope, struct fault *fault);
void gpu_leave(struct gpu_scope *scope);

/* CUDA_CALL() inside a scope. */
#define GPU_CALL(gpu, fault, function, ...)                                  \
	({                                                                   \
		struct gpu_scope call_scope = { 0 };                         \
		int call_code = gpu_enter(gpu, &call_scope, fault);          \
		if (call_code == 0) {                                        \
			call_code = CUDA_CALL(fault, function, __VA_ARGS__); \
			gpu_leave(&call_scope);                              \
		}                                                            \
		call_code;                                                   \
	})

/* For releasing things, where nothing can be done about a failure. */
#define GPU_RELEASE(gpu, function, ...)                                     \
	do {                                                                \
		struct fault release_fault;                                 \
		(void)GPU_CALL(gpu, &release_fault, function, __VA_ARGS__); \
	} while (0)
