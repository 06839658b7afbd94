/* Requests: from a checked call to a posted operation, and from its end to the caller. */
#pragma once

#include "libclient/comm.h"

/* The counts and offsets of one side of an operation with a table. No offsets packs the blocks. */
struct blocks {
	const uint64_t *counts, *offsets;
};

struct block_sides {
	struct blocks sent, received;
};

/* A call whose arguments have been checked. */
struct call {
	struct descriptor descriptor; /* but for the buffers */
	const void *input;
	void *output;
	uint64_t input_bytes, output_bytes; /* how far the buffers reach */
	bool input_is_overwritten;	    /* by other data than it holds */
	const struct block_sides *blocks;   /* for an operation with a table */
	rail_received *report;
	uint64_t wait_ns, timeout_ns;
	uint32_t flags; /* rail_options' */
	void *stream;
	const void *device_scalar;
	rail_request *const *after;
	size_t after_count;
	uint32_t *chain; /* its edges, until a request takes them; NULL without `after` */
};

/* Why a request is held. See order.h. */
enum hold {
	HOLD_UNREACHED, /* its stream has not come to its batch */
	HOLD_BEGUN,	/* it has, but not to this part of it */
	HOLD_READY,	/* only other requests are in its way */
};

/* What a trace is still to be told of a request. See recorder.h. */
enum recording {
	RECORDING_NOTHING,
	RECORDING_OPERATION,
	RECORDING_WAIT,
};

/* One operation, or a group: a chain of them, whose first stands for all. */
struct rail_request {
	struct operation operation;
	struct rail_comm *comm;	   /* NULL for an empty group */
	struct rail_request *next; /* in the group, or among the spares */
	_Atomic bool done;
	bool announces; /* on the client's descriptor */
	bool tallied;
	bool is_spare;	   /* catches most uses of a handle that has been collected */
	uint8_t recording; /* enum recording */
	_Atomic uint64_t trace_mark, awaited_ticks;
	struct trace_record *trace_afters; /* kept with the request, as the table is */
	uint32_t trace_after_count;
	rail_received *report;
	struct allocation *allocations[2];
	struct block_row *table; /* allocated on first use, and kept with the request */
	struct list in_held;
	enum hold hold;
	/* A ticket is never posted, but stands for a call on a stream: this, until that has ended.
	 */
	bool is_ticket;
	struct stream_call *stream_call;
};

/* The largest output that a rank with an inline input fills in by itself. */
#define SMALL_OUTPUT_BYTES (64 * KIB)

/* Whether a collective on host memory rides in the ring. */
static inline bool collective_is_small(const struct rail_comm *comm, uint64_t input_bytes,
				       uint64_t output_bytes)
{
	return comm->client->claims && input_bytes <= comm->small_bytes &&
	       output_bytes <= SMALL_OUTPUT_BYTES;
}

/* A row for each rank. */
void table_fill(struct block_row *table, uint32_t ranks, const struct block_sides *blocks);

/* Posts the call, and waits for it if `request` is NULL; or adds it to the open group. */
int request_submit(struct rail_comm *comm, const struct call *call, rail_request **request);

/* These need the communicator's lock. */
int request_prepare(struct rail_comm *comm, const struct call *call, bool is_blocking,
		    struct rail_request **request);
int request_prepare_ticket(struct rail_comm *comm, const struct call *call,
			   struct rail_request **ticket);
/* Gives it to the member, as member_post() does. */
int request_post(struct rail_request *request, struct fault *fault);
/* Ends a request that was never posted, with the failure of its communicator. */
void request_fail(struct rail_request *request);
/* Gives back a request that has ended or was never posted, and drops the lock. */
void request_retire_and_unlock(struct rail_request *request);
void request_ended(struct member *member, struct operation *operation);

/* For a whole chain: tells `railctl why` that a thread is looking at it, and then no longer. */
void request_begin_attention(struct rail_request *request, enum waiter waiter);
void request_end_attention(struct rail_request *request);

/* For a whole chain. Collecting frees it and returns its first failure. */
bool request_is_done(void *request);
int request_collect(struct rail_request *request);

void request_free_spares(struct rail_comm *comm);
/* What an empty group yields. */
extern struct rail_request finished_request;

/* group.c */
bool group_is_open(void);
int group_add(struct rail_comm *comm, const struct call *call, rail_request **request);
/* For a call on a stream: adds it to the open group, or makes it a group of one. */
int group_submit_on_stream(struct rail_comm *comm, const struct call *call,
			   struct stream_call *stream_call, rail_request **request);
/* Notes that a call was refused, if a group is open. Returns `result`. */
int group_note(int result);
