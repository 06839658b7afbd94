/* A rank's GPU, and the system harness's trials moved onto it. Also for a real driver. */
#pragma once

#include "tests/cuda/support.h"
#include "tests/gpu/on_stand_in.h"
#include "tests/system/harness/trial.h"

/* Counts of 32-bit words: one that the streams fold on one node, and one that is the daemon's. */
#define FEW 1000
#define MANY 40001

enum place {
	ZERO_COPY,  /* from rail_mem_alloc() */
	FOREIGN,    /* a slice of a cudaMalloc() */
	EXPANDABLE, /* across the seam of two VMM handles */
	MANAGED,
	GPU_PLACES,
	PINNED = GPU_PLACES,
	PAGEABLE,
	PLACES,
};

/* Buffers are cut from one allocation of each place, since freeing one waits for every stream. */
struct rig {
	struct rank *self;
	struct gpu *gpu;
	CUstream stream;
	rail_options options; /* on that stream */
	size_t arena_bytes;   /* may be raised before any is taken */
	char *arenas[PLACES];
	size_t used[PLACES];
};

int gpus_present(void);

/* Ranks take the GPUs in pairs, so that most jobs both share one and span two. */
struct rig rig_open(struct rank *self);
struct rig rig_open_on(struct rank *self, int ordinal);
void rig_close(struct rig *rig);
void *rig_take(struct rig *rig, enum place place, size_t bytes);
/* Takes back every buffer. */
void rig_reset(struct rig *rig);
rail_options on_stream(CUstream stream);
/* Does the set-up of first use, which a real driver may not finish while a stream is held. */
void rig_warm_up(struct rig *rig, rail_comm *comm);

/* Word i of these is first + i * step, as app_fill() writes. */
uint32_t *rig_words(struct rig *rig, enum place place, size_t count, uint32_t first, uint32_t step);
void check_words_on_gpu(const uint32_t *words, size_t count, uint32_t first, uint32_t step);
/* Fills with seed + rank + i on the stream, and sums in place. */
int queue_sum(rail_comm *comm, CUstream stream, uint32_t *words, size_t count, uint32_t seed,
	      rail_request **request);
void check_sum(int ranks, const uint32_t *words, size_t count, uint32_t seed);

/* A trial whose buffers, guards and all, have been copied to other places. */
struct twin {
	struct trial trial;
	char *copies[2];
	char *send, *recv;
	void *scalar; /* on the GPU, or NULL */
};

void twin_prepare(struct twin *twin, struct rig *rig, enum place first, enum place second);
int twin_post(const struct twin *twin, rail_options options, rail_request **request);
/* The operation has ended: copies back, checks and frees. */
void twin_finish(struct twin *twin);
