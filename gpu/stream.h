/*
 * Streams, events and the work that goes on them. A stream must be of the GPU's primary context;
 * NULL and CU_STREAM_LEGACY are that context's default stream, and CU_STREAM_PER_THREAD is the
 * calling thread's. Nothing here waits unless it says so.
 */
#pragma once

#include "gpu/device.h"

static inline bool gpu_stream_is_default(CUstream stream)
{
	return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/* Of the highest priority, and not ordered with the default stream. */
int gpu_stream_create(const struct gpu *gpu, CUstream *stream, struct fault *fault);
/* Takes NULL. Work on the stream still runs. */
void gpu_stream_destroy(const struct gpu *gpu, CUstream stream);
/* Fails, saying why, unless an application's stream is one that `gpu` can use. */
int gpu_stream_check(const struct gpu *gpu, CUstream stream, struct fault *fault);
/* Returns the ordinal of a stream's GPU; for a default stream, gpu_current(). */
int gpu_stream_ordinal(CUstream stream, struct fault *fault);
/* Unique for the life of the process, as a handle is not. -EBUSY while it is being captured. */
int gpu_stream_id(const struct gpu *gpu, CUstream stream, uint64_t *id, struct fault *fault);
/* Returns 1 when all its work is done, else 0. It breaks a capture of that stream. */
int gpu_stream_poll(const struct gpu *gpu, CUstream stream, struct fault *fault);
/* Waits, spinning. It breaks a capture of that stream. */
int gpu_stream_finish(const struct gpu *gpu, CUstream stream, struct fault *fault);

/* It keeps no time. */
int gpu_event_create(const struct gpu *gpu, CUevent *event, struct fault *fault);
/* Takes NULL. */
void gpu_event_destroy(const struct gpu *gpu, CUevent event);
int gpu_event_record(const struct gpu *gpu, CUstream stream, CUevent event, struct fault *fault);
/* Returns 1 when the work before its last record is done, else 0. */
int gpu_event_poll(const struct gpu *gpu, CUevent event, struct fault *fault);
int gpu_event_finish(const struct gpu *gpu, CUevent event, struct fault *fault);
/* Later work on the stream follows the event's last record. The event may be another GPU's. */
int gpu_stream_follow(const struct gpu *gpu, CUstream stream, CUevent event, struct fault *fault);

/* Between any kinds of memory that do not overlap. With unpinned host memory it may wait. */
int gpu_copy(const struct gpu *gpu, CUstream stream, void *to, const void *from, uint64_t bytes,
	     struct fault *fault);
int gpu_fill(const struct gpu *gpu, CUstream stream, void *to, uint8_t value, uint64_t bytes,
	     struct fault *fault);

enum gpu_word_action {
	GPU_WORD_WRITE, /* after all that the stream has written is visible */
	GPU_WORD_AWAIT_EQUAL,
	GPU_WORD_AWAIT_AT_LEAST, /* cyclic: the signed difference is not negative */
	GPU_WORD_AWAIT_ANY_BIT,
};

struct gpu_word_step {
	enum gpu_word_action action;
	bool is_64_bit;	     /* needs has_64_bit_words */
	const void *address; /* device memory, or the device address of pinned memory; aligned */
	uint64_t value;	     /* a graph replays the value that it captured */
};

#define GPU_MOST_WORD_STEPS 32

/* Stream memory operations, in order, as one batch. A wait has no timeout. */
int gpu_words(const struct gpu *gpu, CUstream stream, const struct gpu_word_step *steps,
	      unsigned count, struct fault *fault);
int gpu_write32(const struct gpu *gpu, CUstream stream, void *address, uint32_t value,
		struct fault *fault);
int gpu_await32(const struct gpu *gpu, CUstream stream, enum gpu_word_action action,
		const void *address, uint32_t value, struct fault *fault);

struct gpu_capture {
	uint64_t id; /* unique for the life of the process */
	CUgraph graph;
};

/* Returns 1, with `capture` filled, if the stream is being captured, else 0. */
int gpu_capture_query(const struct gpu *gpu, CUstream stream, struct gpu_capture *capture,
		      struct fault *fault);
/*
 * Has `release` called once the graph, its executable copies and their launches are all gone, on a
 * thread of the driver's where it must neither call CUDA nor block. After a failure it never is.
 */
int gpu_graph_attach(const struct gpu *gpu, CUgraph graph, CUhostFn release, void *data,
		     struct fault *fault);
