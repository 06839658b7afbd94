/*
 * How tests steer and watch the stand-in for libcuda.so.1. A process reads these as it starts it:
 *
 * CUDA_VISIBLE_DEVICES           as the real driver does: ordinals or UUIDs
 * CUDA_STAND_IN_DEVICES          how many GPUs the machine has, up to 8 (2)
 * CUDA_STAND_IN_MEMORY_MIB       how much one process can allocate on each (4096)
 * CUDA_STAND_IN_LACKS            any of vmm,posix,dmabuf,rdma,flush,64bit,peer
 * CUDA_STAND_IN_NVLINKS          what NVML finds: 01,01,0s,0- is two links from GPU 0 to GPU 1, one
 *                                to a switch and one that is down. Each carries 20 GB/s (none)
 * CUDA_STAND_IN_ORDERING         of GPUDirect writes: 0, 100 or 200 (0)
 * CUDA_STAND_IN_VERSION          of the driver (13000)
 * CUDA_STAND_IN_DELAY_SEED       if not 0, streams pause at random, for up to 2 ms, before work
 * CUDA_STAND_IN_ONE_QUEUE        if 1, a context's streams share a queue, which any wait blocks
 * CUDA_STAND_IN_LOADS_WAIT       if 1, loading a module waits for all of the context's work
 * CUDA_STAND_IN_BLOCKS, _THREADS the most that a launch really gets (2 and 2)
 * CUDA_STAND_IN_FAIL             FUNCTION:N[+][:RESULT] fails the Nth call, with + all later ones
 * CUDA_STAND_IN_FAULT_AT_KERNEL  the Nth kernel to run makes an illegal access
 * CUDA_STAND_IN_DIR              a folder. Processes with the same one take turns to run kernels on
 *                                a GPU, and each keeps its control block there, named by its pid
 *
 * The GPU numbered N on the machine is at PCI address 0000:N1:00.0. The stand-in shows nothing of a
 * GPU's speed or memory ordering, and kernels reach only the pointers in their arguments.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "gpu/cuda_abi.h"
#include "gpu/kernel.h"

struct stand_in_control {
	/* Work that has run. */
	_Atomic uint64_t copies, copied_bytes, fills, launches, word_waits, word_writes, host_calls;
	/* What copies and folds have moved from one GPU to another, by their ordinals. */
	_Atomic uint64_t peer_bytes[8][8];
	/* Calls. A synchronization is any call that would wait for a stream, idle or not. */
	_Atomic uint64_t calls, synchronizations, graph_launches, flushes, dmabuf_exports;
	_Atomic uint64_t module_loads, lazy_loads;
	/* Times that a running kernel was stopped for another process's. */
	_Atomic uint64_t preemptions;
	/* What the process holds now. */
	_Atomic uint64_t contexts, allocations, mappings, reservations, registrations, streams,
		events;

	/* Counts down at each call of `fail_function`; the call that takes it to zero fails. */
	_Atomic uint64_t fail_countdown;
	char fail_function[64]; /* with no _v2; "*" is any that acquires or queues something */
	CUresult fail_result;
	_Atomic bool fail_persists;
	_Atomic uint64_t failures; /* injected so far */
	/* Counts down likewise at each kernel that starts. */
	_Atomic uint64_t fault_countdown;
	CUresult fault_result;	    /* zero for an illegal address */
	_Atomic bool is_paused;	    /* no copy or kernel starts */
	_Atomic uint64_t full_gpus; /* those that have no memory left, a bit for each ordinal */
};

/* The stand-in exports these beside the driver's functions. */
struct stand_in_control *cuStandInControl(void);
/* Makes a test's own kernel one that cuLaunchKernel() takes in the current context. */
CUresult cuStandInAddKernel(CUfunction *function, host_kernel *kernel, size_t argument_bytes);
