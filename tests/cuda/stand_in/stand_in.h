/*
 * The stand-in for libcuda.so.1: its machine, its contexts and what every call does first. One lock
 * guards all state. A call holds it throughout, except while it waits.
 */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "gpu/cuda_abi.h"
#include "gpu/cuda_functions.h"

#pragma GCC visibility push(default)
#include "tests/cuda/control.h"
#define X(name, suffix, ...) CUresult name##suffix(__VA_ARGS__);
CUDA_FUNCTIONS(X)
#undef X
#pragma GCC visibility pop

#define MOST_DEVICES 8

/* Read by cuInit(), and constant afterwards. control.h describes the settings. */
struct machine {
	int visible_count;
	int visible[MOST_DEVICES]; /* for each ordinal, the GPU's number on the machine */
	uint64_t memory_bytes;
	int ordering;
	uint64_t delay_seed;
	uint32_t most_blocks, most_threads;
	bool has_one_queue, loads_wait;
	bool has_vmm, has_posix, has_dmabuf, has_rdma, has_flush, has_64_bit, has_peers;
};

struct CUctx_st {
	int ordinal;
	unsigned retains;
	struct list streams; /* those that live or still have work */
	CUstream legacy;
	struct queue *only_queue;
};

extern struct machine machine;
extern struct stand_in_control *control;
extern pthread_mutex_t state_lock;
/* As on a GPU, one fault ends all work in the process. */
extern _Atomic CUresult sticky_error;
extern _Thread_local bool is_in_callback;

enum call_trait {
	BEFORE_INIT = 1,
	IN_CONTEXT = 2, /* needs a current context */
	STICKY = 4,	/* reports an earlier fault */
	UNSAFE = 8,	/* forbidden during a capture, unless the thread is relaxed */
	ACQUIRING = 16, /* fails when "*" is to */
	QUEUES = IN_CONTEXT | STICKY | ACQUIRING,
	ALLOCATES = QUEUES | UNSAFE,
};

struct call {
	CUresult refusal;
};

struct call call_begin(const char *symbol, unsigned traits);
void call_end(struct call *call);

/* Opens a driver function: returns if the call is refused, and else holds the lock to its end. */
#define ENTER(traits)                                                                       \
	__attribute__((cleanup(call_end))) struct call call = call_begin(__func__, traits); \
	if (call.refusal)                                                                   \
	return call.refusal

/* Returns from the calling function unless the expression succeeds. */
#define TRY(expression)                        \
	do {                                   \
		CUresult tried = (expression); \
		if (tried)                     \
			return tried;          \
	} while (0)

enum handle_kind {
	HANDLE_STREAM = 1,
	HANDLE_EVENT,
	HANDLE_GRAPH,
	HANDLE_EXECUTABLE,
	HANDLE_USER_OBJECT,
	HANDLE_MODULE,
	HANDLE_FUNCTION,
	HANDLE_ALLOCATION,
};

/* The objects that callers may name. */
void handle_add(const void *object, enum handle_kind kind);
void handle_remove(const void *object);
CUresult handle_check(const void *object, enum handle_kind kind);

uint64_t setting(const char *name, uint64_t otherwise);
/* Opens a file of CUDA_STAND_IN_DIR, or returns -1. */
int open_shared_file(const char *name);
/* Takes one from a counter unless it is zero. True for the call that takes the last. */
bool count_down(_Atomic uint64_t *counter);
/* Zeroed. Aborts when there is no memory. */
void *allocate(size_t bytes);
/* With every signal blocked but those of a bad access, as a driver's own threads are. */
pthread_t start_thread(void *(*run)(void *), void *argument);
void sleep_ns(uint64_t ns);

CUresult machine_start(void);
CUresult ordinal_check(int ordinal);
/* NULL if there is none. */
CUcontext current_context(void);
