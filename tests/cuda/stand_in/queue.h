/* Streams and their work: queued and run by a thread for each queue, or captured into a graph. */
#pragma once

#include "tests/cuda/stand_in/stand_in.h"

#define MOST_BLOCKS 16
#define MOST_THREADS 16
#define MOST_LANES 32

/* A stream's struct is never freed, so that places in it stay meaningful. */
struct CUstream_st {
	struct list link, all_link;
	CUcontext context;
	struct queue *queue;
	uint64_t id;
	uint64_t queued, done; /* counts of work */
	bool is_blocking;      /* ordered with the legacy stream */
	bool is_destroyed;
	CUgraph capture;
	unsigned lane;
};

/* Reached when `done` has come to `count`. */
struct place {
	CUstream stream;
	uint64_t count;
};

/* A point in a capture: its node, and how much of each lane's work precedes it. */
struct captured_place {
	uint64_t capture_id; /* zero for none */
	uint32_t node;
	uint32_t work_before[MOST_LANES];
};

struct CUevent_st {
	CUcontext context;
	unsigned references;
	bool keeps_time;
	uint64_t reached_ns;
	struct place place;
	struct captured_place captured;
};

enum work_kind {
	WORK_MARK,
	WORK_FOLLOW,
	WORK_COPY,
	WORK_FILL,
	WORK_WAIT,
	WORK_WRITE,
	WORK_HOST_CALL,
	WORK_KERNEL,
	WORK_END_OF_GRAPH,
};

struct work {
	struct list link;
	enum work_kind kind;
	CUstream stream;
	unsigned lane;	       /* in a graph */
	CUevent event;	       /* of a mark, if any */
	struct place followed; /* in a graph, `count` is a node's index */
	CUdeviceptr to, from;
	uint64_t bytes, value;
	unsigned condition;
	bool touches_pageable;
	CUhostFn function;
	void *data;
	CUgraph graph;
	host_kernel *kernel;
	bool is_fold;
	uint32_t blocks, threads;
	size_t argument_bytes;
	_Alignas(16) char arguments[];
};

/* queue.c */

CUstream stream_create(CUcontext context, bool is_blocking);
void stream_destroy(CUstream stream);
struct work *work_copy(const struct work *work, const void *arguments);
/* Queues a copy of the work, whatever captures are open. Returns the place after it. */
struct place stream_append(CUstream stream, const struct work *work, const void *arguments);
void stream_follow(CUstream stream, struct place place);
struct place stream_end(CUstream stream);
bool place_is_reached(struct place place);
/* These let go of the lock while they wait, and return the sticky error. */
CUresult place_await(struct place place);
CUresult context_drain(CUcontext context);

/* work.c: what a queue's thread does. It holds the lock, and lets go of it meanwhile. */
void work_run(struct work *work);

/* streams.c */

/* Resolves the default streams, and checks any other. */
CUresult stream_resolve(CUstream *stream);
/* For a resolved stream: captures the work, or queues it behind what the legacy stream implies. */
CUresult stream_submit(CUstream stream, const struct work *work, const void *arguments);
void event_release(CUevent event);

/* capture.c */

CUresult capture_add(CUstream stream, const struct work *work, const void *arguments);
CUresult capture_record(CUstream stream, struct captured_place *place);
CUresult capture_follow(CUstream stream, const struct captured_place *place);
/* These break the captures that the call conflicts with, and return its result. */
CUresult capture_break(CUgraph graph, CUresult result);
CUresult capture_check_unsafe_call(void);
CUresult capture_forbid_in(CUcontext context, bool is_legacy_use);

/* graphs.c */

/* Each stream that joins a capture is a lane. Lane 0 began it. */
struct CUgraph_st {
	struct list link; /* among open captures */
	unsigned references;
	struct list nodes, user_objects;
	uint32_t node_count;
	unsigned lane_count;
	struct lane {
		CUstream stream;
		uint32_t work_before[MOST_LANES];
	} lanes[MOST_LANES];
	uint64_t capture_id;
	CUstreamCaptureMode mode;
	pthread_t thread;
	bool is_broken;
};

void graph_release(CUgraph graph);

/* grid.c: neither holds the lock. A bad access sets the sticky error and ends them early. */

void run_guarded(void (*run)(void *argument), void *argument);
void run_grid(int ordinal, const struct work *launch);

/* turns.c: one process at a time runs kernels on a GPU. */

void turns_start(void);
void turn_take(int ordinal);
void turn_give(int ordinal);
bool turn_is_wanted(int ordinal);
