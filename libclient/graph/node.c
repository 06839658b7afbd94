/* Checks the arguments of one node, and finds out where its buffers are. */
#include <inttypes.h>
#include <stdlib.h>

#include "libclient/graph/graph.h"
#include "libclient/operations.h"

#define SAME(kind) _Static_assert((int)RAIL_NODE_##kind == (int)OP_##kind, #kind)
SAME(BARRIER);
SAME(ALLREDUCE);
SAME(REDUCE);
SAME(BROADCAST);
SAME(ALLGATHER);
SAME(ALLGATHERV);
SAME(REDUCE_SCATTER);
SAME(ALLTOALL);
SAME(ALLTOALLV);
SAME(GATHER);
SAME(SCATTER);
SAME(SEND);
SAME(RECV);

#define refuse(...) error_set(RAIL_ERR_ARGUMENT, __VA_ARGS__)

/* Returns the buffer's GRAPH_ flags. The blocks of a v form may begin anywhere after `data`. */
static int locate(struct rail_client *client, struct graph_buffer *buffer)
{
	struct gpu_pointer_info info = { GPU_POINTER_HOST, ON_THE_HOST };
	struct allocation *allocation = NULL;
	int r;

	buffer->gpu = ON_THE_HOST;
	if (!buffer->bytes)
		return 0;
	r = memory_use(client, buffer->data, buffer->bytes, &allocation);
	if (allocation)
		atomic_fetch_sub(&allocation->users, 1);
	if (r >= 0)
		r = gpu_classify(buffer->data + buffer->bytes - 1, &info, error_slot());
	if (r < 0)
		return r;
	if (info.kind == GPU_POINTER_DEVICE || info.kind == GPU_POINTER_MANAGED)
		buffer->gpu = MAX(info.ordinal, 0);
	return (buffer->gpu == ON_THE_HOST ? GRAPH_ON_HOST : GRAPH_ON_DEVICE) |
	       (allocation ? 0 : GRAPH_OUT_OF_REACH);
}

/* Makes them the arguments of an all-reduce in place, on a buffer as long as they all are. */
static int join_pieces(struct rail_client *client, const rail_node *given, struct arguments *args,
		       struct own_node *own)
{
	uint64_t size = rail_type_size(given->type);

	if (args->kind != OP_ALLREDUCE || !given->pieces)
		return refuse("pieces are for an all-reduce, and come as an array");
	own->pieces = calloc(given->piece_count, sizeof(*own->pieces));
	if (!own->pieces)
		return error_from_errno(ENOMEM, "copy the pieces");
	args->count = 0;
	own->input.gpu = ON_THE_HOST;
	for (size_t i = 0; i < given->piece_count; i++) {
		rail_piece piece = given->pieces[i];
		struct graph_buffer buffer = { piece.data, piece.count * size, ON_THE_HOST };

		if (piece.count > MAX_BUFFER_BYTES - args->count || (piece.count && !piece.data))
			return refuse("piece %zu is NULL, or its count of %" PRIu64
				      " overflows the limit of 1 TiB",
				      i, piece.count);
		if (!piece.count)
			continue;
		if (locate(client, &buffer) < 0)
			return error_slot()->code;
		if (args->count && buffer.gpu != own->input.gpu)
			return refuse("piece %zu is not where the others are; keep them all on the "
				      "host, or on one GPU",
				      i);
		own->input.gpu = buffer.gpu;
		own->pieces[own->piece_count++] = piece;
		args->send = args->recv = piece.data;
		args->count += piece.count;
	}
	return 0;
}

static struct arguments arguments_of(const rail_node *given, const struct block_sides *blocks)
{
	enum operation_kind kind = (enum operation_kind)given->kind;
	struct arguments args = { .kind = kind };

	if (kind == OP_BARRIER)
		return args;
	args.type = given->type;
	args.send = kind == OP_RECV ? NULL : given->send;
	args.recv = kind == OP_SEND ? NULL : given->recv;
	if (operation_has_table(kind))
		args.blocks = blocks;
	else
		args.count = given->count;
	if (operation_reduces(kind))
		args.op = given->op;
	if (kind == OP_REDUCE || kind == OP_BROADCAST || kind == OP_GATHER || kind == OP_SCATTER)
		args.root = given->root;
	if (kind >= OP_SEND) {
		args.peer = given->peer;
		args.tag = given->tag;
	}
	return args;
}

static int describe_buffers(struct rail_client *client, const struct call *call,
			    struct graph_node *declared, struct own_node *own)
{
	int input, output;

	own->input =
		(struct graph_buffer){ (char *)call->input, call->input_bytes, own->input.gpu };
	own->output = (struct graph_buffer){ call->output, call->output_bytes, own->input.gpu };
	if (own->piece_count) {
		declared->input = declared->output =
			GRAPH_OUT_OF_REACH |
			(own->input.gpu == ON_THE_HOST ? GRAPH_ON_HOST : GRAPH_ON_DEVICE);
		return 0;
	}
	input = locate(client, &own->input);
	output = input < 0 ? input : locate(client, &own->output);
	if (output < 0)
		return output;
	if (input & output & GRAPH_ON_DEVICE && own->input.gpu != own->output.gpu)
		return refuse("the buffers are on GPUs %d and %d; keep both on one", own->input.gpu,
			      own->output.gpu);
	declared->input = (uint8_t)(input | (call->input_is_overwritten ? GRAPH_OUT_OF_REACH : 0));
	declared->output = (uint8_t)output;
	return 0;
}

static int describe_operation(const struct rail_comm *comm, const rail_node *given,
			      struct graph_node *declared, struct own_node *own)
{
	struct block_sides blocks = { .received = { given->recv_counts, given->recv_offsets } };
	rail_options options = { .size = sizeof(options),
				 .flags = given->flags,
				 .scalar = given->scalar };
	struct arguments args = arguments_of(given, &blocks);
	struct call call;
	int r = 0;

	if (given->flags & ~RAIL_EXACT)
		return refuse("rail_node.flags is %#x; only RAIL_EXACT applies", given->flags);
	if (args.kind == OP_RECV && args.peer == RAIL_ANY_SOURCE)
		return refuse("a graph matches its messages beforehand, so name the source");
	if (args.kind == OP_ALLTOALLV)
		blocks.sent = (struct blocks){ given->send_counts, given->send_offsets };
	if (given->piece_count)
		r = join_pieces(comm->client, given, &args, own);
	if (r >= 0)
		r = operation_describe(comm, &args, &options, &call);
	if (r < 0)
		return r;
	own->descriptor = call.descriptor;
	declared->signature = call.descriptor.signature;
	declared->peer = (uint32_t)args.peer;
	declared->tag = args.tag;
	if (args.blocks) {
		own->table = calloc(comm->size, sizeof(*own->table));
		if (!own->table)
			return error_from_errno(ENOMEM, "copy the counts");
		table_fill(own->table, comm->size, &blocks);
	}
	return describe_buffers(comm->client, &call, declared, own);
}

static int describe_stream(CUstream stream, struct own_node *own)
{
	int r;

	if (stream == CU_STREAM_PER_THREAD)
		return refuse("a graph has threads of its own, so the per-thread stream would not "
			      "be the caller's; create a stream");
	r = gpu_stream_ordinal(stream, error_slot());
	if (r >= 0)
		r = device_open(r, &own->device);
	if (r >= 0)
		r = gpu_stream_check(own->device->gpu, stream, error_slot());
	own->stream = stream;
	return r < 0 ? r : gpu_event_create(own->device->gpu, &own->event, error_slot());
}

int node_describe(const struct rail_comm *comm, const rail_node *given, struct graph_node *declared,
		  struct own_node *own)
{
	if (given->name && strnlen(given->name, NAME_BYTES) == NAME_BYTES)
		return refuse("a node's name is longer than %d bytes", NAME_BYTES - 1);
	text_copy(declared->name, sizeof(declared->name), given->name ? given->name : "");
	if ((unsigned)given->kind < OP_KINDS)
		return describe_operation(comm, given, declared, own);
	if (given->kind != RAIL_NODE_HOST && given->kind != RAIL_NODE_STREAM)
		return refuse("the kind %d is not a rail_node_kind", (int)given->kind);
	declared->comm = GRAPH_NONE;
	declared->is_on_stream = given->kind == RAIL_NODE_STREAM;
	own->callback = given->callback;
	own->context = given->context;
	return declared->is_on_stream ? describe_stream(given->stream, own) : 0;
}

void node_free(struct own_node *own)
{
	if (own->device)
		gpu_event_destroy(own->device->gpu, own->event);
	free(own->table);
	free(own->pieces);
}
