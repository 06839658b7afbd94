/* A call that is work on a stream: where its buffers are, and by which route its data goes. */
#pragma once

#include "libclient/after.h"
#include "libclient/device/loader.h"
#include "libclient/device/staging.h"
#include "libclient/request.h"

/* The largest input that the ranks' own streams reduce, and a rank's room in the site's scratch. */
#define FOLD_INPUT_BYTES (64 * KIB)
#define FOLD_SLOT_BYTES (FOLD_INPUT_BYTES + 256)

/* Ranks of a site whose buffers are all on GPUs choose alike, from what they must agree on. */
enum route {
	ROUTE_HOST,   /* host memory, which the stream only orders */
	ROUTE_PINNED, /* the stream copies to and from pinned memory, for an operation on the host
		       */
	ROUTE_DEVICE, /* the daemon works on the caller's memory, or on the stream's copy of it */
	ROUTE_FOLD,   /* the stream copies its input to the scratch, and reduces everyone's */
};

struct side {
	char *buffer;
	uint64_t bytes; /* how far it reaches; zero if it is not used */
	enum gpu_pointer_kind kind;
	struct allocation *allocation;
	bool is_staged;
	uint64_t staged_offset; /* in the call's room */
	char *at; /* what the operation works on: `buffer`, or its place in the staging */
};

struct stream_call {
	struct stream_call *next; /* in its batch */
	struct rail_comm *comm;	  /* NULL once it has ended for good; the tender's from then on */
	struct rail_request *ticket;
	struct device *device;
	CUstream stream;
	bool blocks_caller; /* without a request */
	bool is_using;	    /* its allocations cannot be freed */
	bool is_underway;   /* it counts in its communicator's stream_calls */

	struct descriptor descriptor; /* but for the buffers */
	uint32_t rank, ranks;
	struct side input, output;
	bool input_is_overwritten;
	struct block_row *table; /* the caller's rows, and then those of what is posted */
	const void *device_scalar;
	enum gpu_pointer_kind scalar_kind;
	rail_received *report;
	uint64_t timeout_ns;
	bool has_after; /* it was given some, even if all have ended */
	struct awaited awaited;

	enum route route;
	uint32_t slices; /* zero for a call that runs whole */
	uint64_t slice_count;
	uint64_t room[STAGING_KINDS];
	struct resource *staging[STAGING_KINDS];
	char *pinned, *pinned_on_device; /* its room there, or the scratch */
	uint64_t extra_offset; /* in `pinned`: a scalar, or the heads of a short receive */

	struct batch *batch;
	uint32_t first_stage;
	uint32_t part_count; /* what it posts: one operation, or a meeting and its slices */
	struct rail_request *parts;
};

/* Whether a receive that the daemon is to do may get an eager message, which the library copies. */
static inline bool stream_call_may_be_eager(const struct stream_call *call)
{
	return call->route == ROUTE_DEVICE && call->descriptor.flags & DESCRIPTOR_ALLOW_SHORT;
}

/* In elements. */
static inline uint64_t stream_call_slice(const struct stream_call *call, uint32_t slice)
{
	return MIN(call->slice_count, call->descriptor.signature.count - slice * call->slice_count);
}

static inline bool call_may_use_gpu(const struct call *call)
{
	return call->flags & (RAIL_ON_STREAM | RAIL_SCALAR_ON_DEVICE) || driver_is_loaded();
}

/* As request_submit(), which gets a call that turns out to need no stream. */
int stream_call_submit(struct rail_comm *comm, const struct call *call, rail_request **request);
/* Lets rail_mem_free() have its allocations. Those on a GPU stay until the call is freed. */
void stream_call_stop_using(struct stream_call *call);
/* Makes no call to the driver. */
void stream_call_free(struct stream_call *call);
