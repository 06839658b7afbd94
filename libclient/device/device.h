/*
 * The GPUs that the process has used, and their gates. Neither is ever given back: a graph may
 * outlive every client, and releasing either can wait for all of a context's work.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/memory.h"
#include "gpu/stream.h"

/* Passes every wait of every stage. */
#define GATE_WIDE_OPEN 0x40000000U

/*
 * Where a stream and the tender meet, in pinned memory. Each word has one writer. At each stage,
 * counted from 1, the stream writes `reached` and waits for `opened`; one past the last says that
 * it is through. A graph replays those same values, so it first waits for `is_reset`. A batch
 * that waits on requests first waits for `is_admitted`, before it touches any buffer.
 */
struct gate {
	_Alignas(CACHE_LINE) _Atomic uint32_t reached;
	_Alignas(CACHE_LINE) _Atomic uint32_t opened;
	_Atomic uint32_t is_reset, is_admitted;
	char *device_address;
	struct gate *next_free;
};

struct device {
	struct gpu *gpu;
	CUstream stream; /* the library's own, which never waits at a gate */
	_Atomic bool is_ruined;
	struct fault ruin; /* whole once `is_ruined` */
	pthread_mutex_t gate_lock;
	struct gate *free_gates;
};

/* The first call for a GPU makes its context and loads the kernels. */
int device_open(int ordinal, struct device **device);
/* NULL if it has not been opened. */
struct device *device_at(int ordinal);
/* Asks the driver about each GPU. True if one has faulted since the last call. */
bool devices_probe(void);

/* A gate that is shut. */
int gate_take(struct device *device, struct gate **gate);
/* No stream will touch it again. This makes no call to the driver. */
void gate_give_back(struct device *device, struct gate *gate);

/* Zeroed, pinned host memory that children do not inherit. */
int pinned_map(const struct device *device, uint64_t bytes, void **host, void **device_address);
