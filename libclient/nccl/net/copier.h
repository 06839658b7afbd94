/*
 * One connection's copies between GPU memory and its mirror, which end in order.
 *
 * NCCL's kernels hold the multiprocessors while they wait for these. So a copy is always to or from
 * pinned memory, which takes a copy engine and no kernel; its stream is non-blocking and never
 * waits; and after copier_open() nothing is created.
 */
#pragma once

#include "gpu/device.h"

enum copy_direction {
	COPY_TO_GPU,
	COPY_FROM_GPU,
};

/* Zeroed is closed. */
struct copier {
	struct gpu *gpu;
	CUstream stream; /* shared by the process's connections of this GPU and direction */
	CUevent event;
	uint64_t issued, recorded, ended; /* copies; the event follows those recorded */
};

/* Does nothing if it is open on that GPU. */
int copier_open(struct copier *copier, int ordinal, enum copy_direction direction,
		struct fault *fault);
/* Waits for the copies. */
void copier_finish(struct copier *copier);
void copier_close(struct copier *copier);

/* The copy has ended once copier->ended has reached what copier->issued is after this call. */
int copier_start(struct copier *copier, void *to, const void *from, size_t bytes,
		 struct fault *fault);
/* Updates copier->ended. Never waits. */
int copier_poll(struct copier *copier, struct fault *fault);
