/* The GPUs that the daemon uses: their contexts, and each proxy thread's queues on them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/memory.h"
#include "proxy/device.h"

struct gpu_queue {
	CUstream stream;
	void *word_on_gpu;
	_Atomic uint32_t *word; /* the last ticket that it has passed; only the GPU writes it */
	void *carry;
};

struct gpu_station {
	struct gpu_info info;
	struct gpu *gpu;      /* NULL unless it is in use */
	struct fault trouble; /* why not */
	bool is_chosen;
	uint64_t reach;		  /* the GPUs in use that can be granted its memory */
	struct gpu_queue *queues; /* by thread and lane */
	struct gpu_memory carries;
	void *words;
	size_t words_bytes;
	bool words_are_pinned;
	_Atomic uint64_t copies, copied_bytes, kernels, reduced_bytes, flushes;
};

/* Until `is_open`, only gpu_set_open() touches it. From then on only the atomics change. */
struct gpu_set {
	uint32_t threads;
	struct device_peering peering;
	_Atomic bool is_open;
	struct fault absence; /* why no GPU is in use; code zero if one is */
	uint32_t count;
	struct gpu_station stations[DEVICE_MOST_GPUS];

	pthread_mutex_t ruin_lock;
	_Atomic bool is_ruined;
	struct fault ruin; /* whole once `is_ruined` */
	bool is_abandoned; /* a GPU is still at work, so nothing may be freed */
};

typedef bool gpu_chooser(const struct gpu_info *info, const void *context);

void gpu_set_init(struct gpu_set *set, uint32_t threads);
/* Starts the driver, and makes the contexts, kernels and queues of the GPUs chosen. It blocks. */
void gpu_set_open(struct gpu_set *set, bool has_peer_links, gpu_chooser *is_chosen,
		  const void *context);
/* In place of that. */
void gpu_set_forgo(struct gpu_set *set, const struct fault *why);
/* Once the proxy threads have stopped: waits a while for their work, or else abandons the set. */
void gpu_set_settle(struct gpu_set *set);
void gpu_set_close(struct gpu_set *set);

/*
 * Any thread passes the result of each CUDA call through here. A fault that ruins the process is
 * kept, and reworded with its cure. Returns the result.
 */
int gpu_set_note(struct gpu_set *set, int result, struct fault *fault);
/* Zero if the set is open, has a GPU and has not been ruined. */
int gpu_set_check(const struct gpu_set *set, struct fault *fault);

/* Pin and unpin host memory for every GPU. They block. */
int gpu_set_pin(struct gpu_set *set, void *memory, uint64_t bytes, struct fault *fault);
void gpu_set_unpin(struct gpu_set *set, void *memory);
