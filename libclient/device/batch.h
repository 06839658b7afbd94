/*
 * A batch is what one call or group puts on one GPU, or in one capture: its calls share a gate, on
 * the first of their streams, which the others join. The calling thread prepares it and queues it;
 * in between it passes to the tender, which frees it.
 */
#pragma once

#include "libclient/device/call.h"

/* Recorded after a captured batch, for the later ones that must follow it. */
struct batch_mark {
	struct resource resource;
	struct device *device;
	CUevent event;
};

struct batch {
	struct batch *next; /* of its group */
	struct list in_claims;
	struct line line;
	CUstream stream;
	CUgraph graph;
	struct stream_call *calls, **calls_end;
	struct gate *gate;
	uint32_t stages;
	bool needs_admission; /* a call of it waits on requests */
	struct batch_mark *mark;
	_Atomic bool is_gone; /* no stream will come to its gate any more */

	/* The tender's. */
	struct list node;
	uint32_t reached, live_calls;
	bool is_queued;	 /* its caller has finished with it */
	bool is_running; /* a stream is between its first stage and its end */
	bool is_counted; /* as a shut gate */
};

/* Gathers the chain's calls on streams, if any, and gives them all that they need. On failure they
 * are still their tickets'. */
int batches_prepare(struct rail_request *first, bool yields_request, struct batch **batches);
/* The tender has them. Returns the first failure, which has failed its batch's communicators. */
int batches_enqueue(struct batch *batches);
/* With its calls. Makes no call to the driver. */
void batch_free(struct batch *batch);

/* enqueue.c: puts the batch's work on its streams. */
int batch_enqueue(struct batch *batch, struct fault *fault);
