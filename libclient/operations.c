/* The operations' entry points. They check arguments and describe the call; nothing else. */
#include "libclient/operations.h"

#include <inttypes.h>

#include "gpu/readable.h"
#include "libclient/after.h"
#include "libclient/device/call.h"

#define KNOWN_FLAGS                                                                                \
	(RAIL_EXACT | RAIL_ALLOW_SHORT | RAIL_ON_STREAM | RAIL_SCALAR_ON_DEVICE | RAIL_IN_SLICES | \
	 RAIL_AWAITED)

/* The bytes of a buffer that an operation touches lie between these offsets. */
struct span {
	uint64_t begin, end;
};

#define refuse(kind, format, ...) \
	error_set(RAIL_ERR_ARGUMENT, "%s: " format, operation_name(kind), ##__VA_ARGS__)

static int read_options(const struct rail_comm *comm, const struct arguments *args,
			const rail_options *given, struct call *call)
{
	struct descriptor *descriptor = &call->descriptor;
	rail_options options = { 0 };
	int r = given ? options_read(&options, sizeof(options), given, "rail_options") : 0;

	if (r < 0)
		return r;
	if (options.flags & ~KNOWN_FLAGS)
		return refuse(args->kind, "rail_options.flags is %#x, which has an unknown flag",
			      options.flags);
	if (options.flags & RAIL_IN_SLICES && !(options.flags & RAIL_ON_STREAM))
		return refuse(args->kind, "RAIL_IN_SLICES needs RAIL_ON_STREAM");
	call->flags = options.flags;
	call->stream = options.flags & RAIL_ON_STREAM ? options.stream : NULL;
	call->device_scalar = NULL;
	call->after = options.after;
	call->after_count = options.after_count;
	call->chain = NULL;
	call->wait_ns = options.wait_ns;
	call->timeout_ns = options.timeout_ns;
	if (operation_reduces(args->kind))
		descriptor->signature.exact = comm->exact || options.flags & RAIL_EXACT;
	if (args->kind == OP_RECV) {
		descriptor->flags = options.flags & RAIL_ALLOW_SHORT ? DESCRIPTOR_ALLOW_SHORT : 0;
		call->report = options.received;
	}
	if (args->op != RAIL_PREMUL_SUM)
		return 0;
	if (!options.scalar)
		return refuse(args->kind, "RAIL_PREMUL_SUM needs rail_options.scalar");
	if (options.flags & RAIL_SCALAR_ON_DEVICE)
		call->device_scalar = options.scalar;
	else if (call_may_use_gpu(call) && !cpu_can_read(options.scalar))
		return refuse(args->kind, "the host cannot read rail_options.scalar; if it is on a "
					  "GPU, set RAIL_SCALAR_ON_DEVICE");
	else
		memcpy(&descriptor->scalar, options.scalar, rail_type_size(args->type));
	return 0;
}

static int check_peer(const struct rail_comm *comm, const struct arguments *args)
{
	if ((uint32_t)args->peer < comm->size ||
	    (args->peer == RAIL_ANY_SOURCE && args->kind == OP_RECV))
		return 0;
	return refuse(args->kind, "peer %d is not a rank; use 0 to %u", args->peer, comm->size - 1);
}

static int span_of_blocks(const struct rail_comm *comm, const struct arguments *args,
			  struct blocks blocks, struct span *span)
{
	uint64_t size = rail_type_size(args->type), most = MAX_BUFFER_BYTES / size, packed = 0;

	if (!blocks.counts)
		return refuse(args->kind, "the counts are NULL; give one for each rank");
	*span = (struct span){ UINT64_MAX, 0 };
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		uint64_t count = blocks.counts[rank];
		uint64_t offset = blocks.offsets ? blocks.offsets[rank] : packed;

		if (!count)
			continue;
		if (count > most || offset > most - count)
			return refuse(args->kind,
				      "count %" PRIu64 " at offset %" PRIu64
				      " for rank %u overflows the limit of 1 TiB for a buffer",
				      count, offset, rank);
		packed += count;
		span->begin = MIN(span->begin, offset * size);
		span->end = MAX(span->end, (offset + count) * size);
	}
	span->begin = MIN(span->begin, span->end);
	return 0;
}

static uint64_t offset_of_block(struct blocks blocks, uint32_t rank)
{
	uint64_t packed = 0;

	if (blocks.offsets)
		return blocks.offsets[rank];
	while (rank)
		packed += blocks.counts[--rank];
	return packed;
}

static bool same_blocks(const struct rail_comm *comm, struct blocks a, struct blocks b)
{
	uint64_t packed = 0;

	for (uint32_t rank = 0; rank < comm->size; packed += a.counts[rank++])
		if (a.counts[rank] != b.counts[rank] ||
		    (a.counts[rank] && (a.offsets ? a.offsets[rank] : packed) !=
					       (b.offsets ? b.offsets[rank] : packed)))
			return false;
	return true;
}

static bool is_in_place(const struct rail_comm *comm, const struct arguments *args)
{
	uint64_t size = rail_type_size(args->type), own = comm->member.rank * args->count * size;
	uintptr_t send = (uintptr_t)args->send, recv = (uintptr_t)args->recv;

	switch (args->kind) {
	case OP_ALLGATHER:
	case OP_GATHER:
		return send == recv + own;
	case OP_ALLGATHERV:
		return send ==
		       recv + offset_of_block(args->blocks->received, comm->member.rank) * size;
	case OP_REDUCE_SCATTER:
	case OP_SCATTER:
		return recv == send + own;
	case OP_ALLTOALLV:
		return send == recv &&
		       same_blocks(comm, args->blocks->sent, args->blocks->received);
	default:
		return send == recv;
	}
}

static int measure(const struct rail_comm *comm, const struct arguments *args, struct span *input,
		   struct span *output)
{
	uint64_t size = element_bytes((enum element_type)args->type);
	struct block_counts blocks =
		operation_blocks(args->kind, comm->size, (uint32_t)args->root == comm->member.rank);

	*input = (struct span){ 0, blocks.input * args->count * size };
	*output = (struct span){ 0, blocks.output * args->count * size };
	if (!args->blocks)
		return 0;
	if (span_of_blocks(comm, args, args->blocks->received, output) < 0)
		return RAIL_ERR_ARGUMENT;
	if (args->kind == OP_ALLTOALLV)
		return span_of_blocks(comm, args, args->blocks->sent, input);
	input->end = args->blocks->received.counts[comm->member.rank] * size;
	return 0;
}

static int read_buffers(const struct rail_comm *comm, const struct arguments *args,
			struct call *call)
{
	uintptr_t send = (uintptr_t)args->send, recv = (uintptr_t)args->recv;
	struct span input, output;
	int r = measure(comm, args, &input, &output);

	if (r < 0)
		return r;
	if ((input.end && !send) || (output.end && !recv))
		return refuse(args->kind, "the %s buffer is NULL, but the count is not zero",
			      input.end && !send ? "send" : "receive");
	if (input.end && output.end && send + input.begin < recv + output.end &&
	    recv + output.begin < send + input.end) {
		if (!is_in_place(comm, args))
			return refuse(args->kind, "the send and receive buffers overlap; keep them "
						  "apart, or use the in-place form in rail.h");
		call->input_is_overwritten =
			args->kind == OP_ALLTOALL || args->kind == OP_ALLTOALLV;
	}
	call->input = args->send;
	call->output = args->recv;
	call->input_bytes = input.end;
	call->output_bytes = output.end;
	return 0;
}

static OUT_OF_LINE int refuse_signature(const struct rail_comm *comm,
					const struct signature *signature)
{
	struct fault fault;

	signature_check(signature, comm->size, &fault);
	return error_from(&fault);
}

static int describe(const struct rail_comm *comm, const struct arguments *args,
		    const rail_options *options, struct call *call)
{
	struct descriptor *descriptor = &call->descriptor;
	int r = comm_check(comm);

	if (r < 0)
		return r;
	call->blocks = args->blocks;
	call->report = NULL;
	call->input_is_overwritten = false;
	*descriptor = (struct descriptor){ .tag = args->tag, .peer = args->peer };
	descriptor->signature = (struct signature){
		.count = args->count,
		.root = (uint32_t)args->root,
		.kind = args->kind,
		.type = (uint8_t)MIN((unsigned)args->type, ELEMENT_TYPES),
		.op = (uint8_t)MIN((unsigned)args->op, REDUCTIONS),
	};
	if (signature_flaw(&descriptor->signature, comm->size))
		return refuse_signature(comm, &descriptor->signature);
	r = check_peer(comm, args);
	if (r >= 0)
		r = read_options(comm, args, options, call);
	return r < 0 ? r : read_buffers(comm, args, call);
}

FLATTEN int operation_describe(const struct rail_comm *comm, const struct arguments *args,
			       const rail_options *options, struct call *call)
{
	return describe(comm, args, options, call);
}

static inline int route(rail_comm *comm, const struct call *call, rail_request **request)
{
	return call_may_use_gpu(call) ? stream_call_submit(comm, call, request)
				      : request_submit(comm, call, request);
}

static OUT_OF_LINE int route_after(rail_comm *comm, struct call call, rail_request **request)
{
	uint32_t chain = 0;
	int r;

	call.chain = &chain;
	r = after_gather(comm, &call);
	if (r >= 0)
		r = route(comm, &call, request);
	if (chain)
		tie_drop_chain(&comm->client->ties, chain);
	return r;
}

static int submit(rail_comm *comm, const struct arguments *args, const rail_options *options,
		  rail_request **request)
{
	struct call call;
	int r = describe(comm, args, options, &call);

	if (r >= 0)
		r = call.after_count ? route_after(comm, call, request)
				     : route(comm, &call, request);
	return r < 0 ? group_note(r) : 0;
}

/* Each entry point has its own copy of the checks, in which those of other kinds fall away. */
#define SUBMIT(...) submit(comm, &(struct arguments){ __VA_ARGS__ }, options, request)

FLATTEN int rail_send(rail_comm *comm, const void *data, uint64_t count, rail_type type, int peer,
		      uint64_t tag, const rail_options *options, rail_request **request)
{
	return SUBMIT(OP_SEND, data, NULL, count, type, .peer = peer, .tag = tag);
}

FLATTEN int rail_recv(rail_comm *comm, void *data, uint64_t count, rail_type type, int peer,
		      uint64_t tag, const rail_options *options, rail_request **request)
{
	return SUBMIT(OP_RECV, NULL, data, count, type, .peer = peer, .tag = tag);
}

FLATTEN int rail_allreduce(rail_comm *comm, const void *send, void *recv, uint64_t count,
			   rail_type type, rail_op op, const rail_options *options,
			   rail_request **request)
{
	return SUBMIT(OP_ALLREDUCE, send, recv, count, type, .op = op);
}

FLATTEN int rail_reduce(rail_comm *comm, const void *send, void *recv, uint64_t count,
			rail_type type, rail_op op, int root, const rail_options *options,
			rail_request **request)
{
	return SUBMIT(OP_REDUCE, send, recv, count, type, .op = op, .root = root);
}

FLATTEN int rail_broadcast(rail_comm *comm, const void *send, void *recv, uint64_t count,
			   rail_type type, int root, const rail_options *options,
			   rail_request **request)
{
	return SUBMIT(OP_BROADCAST, send, recv, count, type, .root = root);
}

FLATTEN int rail_allgather(rail_comm *comm, const void *send, void *recv, uint64_t count,
			   rail_type type, const rail_options *options, rail_request **request)
{
	return SUBMIT(OP_ALLGATHER, send, recv, count, .type = type);
}

FLATTEN int rail_reduce_scatter(rail_comm *comm, const void *send, void *recv, uint64_t count,
				rail_type type, rail_op op, const rail_options *options,
				rail_request **request)
{
	return SUBMIT(OP_REDUCE_SCATTER, send, recv, count, type, .op = op);
}

FLATTEN int rail_gather(rail_comm *comm, const void *send, void *recv, uint64_t count,
			rail_type type, int root, const rail_options *options,
			rail_request **request)
{
	return SUBMIT(OP_GATHER, send, recv, count, type, .root = root);
}

FLATTEN int rail_scatter(rail_comm *comm, const void *send, void *recv, uint64_t count,
			 rail_type type, int root, const rail_options *options,
			 rail_request **request)
{
	return SUBMIT(OP_SCATTER, send, recv, count, type, .root = root);
}

FLATTEN int rail_alltoall(rail_comm *comm, const void *send, void *recv, uint64_t count,
			  rail_type type, const rail_options *options, rail_request **request)
{
	return SUBMIT(OP_ALLTOALL, send, recv, count, .type = type);
}

FLATTEN int rail_allgatherv(rail_comm *comm, const void *send, void *recv, const uint64_t *counts,
			    const uint64_t *offsets, rail_type type, const rail_options *options,
			    rail_request **request)
{
	struct block_sides blocks = { .received = { counts, offsets } };

	return SUBMIT(OP_ALLGATHERV, send, recv, .type = type, .blocks = &blocks);
}

FLATTEN int rail_alltoallv(rail_comm *comm, const void *send, const uint64_t *send_counts,
			   const uint64_t *send_offsets, void *recv, const uint64_t *recv_counts,
			   const uint64_t *recv_offsets, rail_type type,
			   const rail_options *options, rail_request **request)
{
	struct block_sides blocks = { { send_counts, send_offsets },
				      { recv_counts, recv_offsets } };

	return SUBMIT(OP_ALLTOALLV, send, recv, .type = type, .blocks = &blocks);
}

FLATTEN int rail_barrier(rail_comm *comm, const rail_options *options, rail_request **request)
{
	return SUBMIT(.kind = OP_BARRIER);
}
