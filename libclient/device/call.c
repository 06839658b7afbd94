#include "libclient/device/call.h"

#include <stdlib.h>

#include "gpu/readable.h"
#include "gpu/stream.h"

#define STAGING_ALIGNMENT 256
#define MOST_SLICES 1024
#define SLICE_UNIT 256 /* elements, which keeps every slice as aligned as the first */

#define refuse(call, format, ...)                   \
	error_set(RAIL_ERR_ARGUMENT, "%s: " format, \
		  operation_name((call)->descriptor.signature.kind), ##__VA_ARGS__)

static bool is_on_gpu(enum gpu_pointer_kind kind)
{
	return kind == GPU_POINTER_DEVICE || kind == GPU_POINTER_MANAGED;
}

/* The blocks of a v form may begin anywhere after its pointer, so its last byte is asked about. */
static int locate(const struct call *call, const char *buffer, uint64_t bytes,
		  struct gpu_pointer_info *info)
{
	*info = (struct gpu_pointer_info){ GPU_POINTER_HOST, -1 };
	return bytes ? gpu_classify(buffer + (call->blocks ? bytes - 1 : 0), info, error_slot())
		     : 0;
}

static int choose_device(const struct call *call, const struct gpu_pointer_info places[2],
			 struct device **device)
{
	int ordinal = -1, r;

	for (int i = 0; i < 2 && gpu_stream_is_default(call->stream); i++)
		if (places[i].kind == GPU_POINTER_DEVICE)
			ordinal = places[i].ordinal;
	if (ordinal < 0)
		ordinal = gpu_stream_ordinal(call->stream, error_slot());
	if (ordinal < 0)
		return ordinal;
	for (int i = 0; i < 2; i++)
		if (places[i].kind == GPU_POINTER_DEVICE && places[i].ordinal != ordinal)
			return refuse(call,
				      "the %s buffer is on GPU %d, but the stream on GPU %d; keep "
				      "both buffers and the stream on one",
				      i ? "receive" : "send", places[i].ordinal, ordinal);
	r = device_open(ordinal, device);
	return r < 0 ? r : gpu_stream_check((*device)->gpu, call->stream, error_slot());
}

/* A stream cannot copy pageable memory in its turn without making the caller wait. */
static int check_mixture(const struct stream_call *call)
{
	const struct side *host = is_on_gpu(call->input.kind) ? &call->output : &call->input;

	if (call->route == ROUTE_HOST || !host->bytes || host->kind != GPU_POINTER_HOST)
		return 0;
	return refuse(
		call,
		"the %s buffer is in pageable host memory, but the other on a GPU; pin it, or "
		"move it there",
		host == &call->input ? "send" : "receive");
}

/* To the driver, memory that cudaFree() has had is the host's. The tender would crash on it. */
static int check_mapped(const struct stream_call *call, const struct side *side)
{
	if (!side->bytes || side->kind != GPU_POINTER_HOST ||
	    cpu_can_read(side->buffer + side->bytes - 1))
		return 0;
	return refuse(
		call,
		"the %s buffer at %p is neither on a GPU nor in host memory; check the count, "
		"and that it has not been freed",
		side == &call->input ? "send" : "receive", side->buffer);
}

static int locate_scalar(struct stream_call *call)
{
	struct gpu_pointer_info info = { GPU_POINTER_HOST, -1 };
	int r = call->device_scalar ? gpu_classify(call->device_scalar, &info, error_slot()) : 0;

	call->scalar_kind = info.kind;
	return r;
}

static enum route choose_route(const struct stream_call *call)
{
	const struct signature *signature = &call->descriptor.signature;
	struct block_counts blocks = operation_blocks(signature->kind, call->ranks, true);
	uint64_t widest = MAX(blocks.input, blocks.output) * descriptor_bytes(&call->descriptor);
	const struct rail_comm *comm = call->comm;

	if (!is_on_gpu(call->input.kind) && !is_on_gpu(call->output.kind))
		return ROUTE_HOST;
	if (signature->kind >= OP_SEND)
		return widest <= MESSAGE_EAGER_BYTES ? ROUTE_PINNED : ROUTE_DEVICE;
	if (!comm->client->claims || operation_has_table(signature->kind))
		return ROUTE_DEVICE;
	if (operation_reduces(signature->kind) && site_is_alone(&comm->member.site) &&
	    call->ranks > 1 && widest <= FOLD_INPUT_BYTES)
		return ROUTE_FOLD;
	return widest <= MESSAGE_EAGER_BYTES ? ROUTE_PINNED : ROUTE_DEVICE;
}

static bool is_flat(enum operation_kind kind)
{
	return kind == OP_ALLREDUCE || kind == OP_REDUCE || kind == OP_BROADCAST;
}

/* A rank on another node may be using host memory, and would not cut, unless the caller says. */
static void cut(struct stream_call *call, uint32_t flags)
{
	const struct signature *signature = &call->descriptor.signature;
	uint64_t slices =
		div_round_up(descriptor_bytes(&call->descriptor), call->comm->client->slice_bytes);

	call->slice_count = signature->count;
	if (!is_flat(signature->kind) || slices < 2 ||
	    !(flags & RAIL_IN_SLICES ||
	      (call->route == ROUTE_DEVICE && site_is_alone(&call->comm->member.site))))
		return;
	call->slice_count =
		round_up(div_round_up(signature->count, MIN(slices, MOST_SLICES)), SLICE_UNIT);
	call->slices = (uint32_t)div_round_up(signature->count, call->slice_count);
}

static int use_side(struct stream_call *call, struct side *side)
{
	int r = side->bytes ? memory_use(call->comm->client, side->buffer, side->bytes,
					 &side->allocation)
			    : 0;

	if (r >= 0 && !side->allocation)
		r = check_mapped(call, side);
	if (side->allocation && side->allocation->is_on_device)
		resource_get(&device_memory_of(side->allocation)->resource);
	side->is_staged = side->bytes && (call->route == ROUTE_PINNED ||
					  (call->route == ROUTE_DEVICE &&
					   !(side->allocation && side->allocation->is_on_device)));
	return r;
}

/* Staged blocks are packed. Returns the elements that the side then holds. */
static uint64_t pack_rows(struct stream_call *call, bool sent)
{
	uint64_t packed = 0;

	for (uint32_t rank = 0; rank < call->ranks; rank++) {
		struct block_row *row = &call->table[call->ranks + rank];
		uint64_t count = sent ? row->send_count : row->recv_count;

		*(sent ? &row->send_offset : &row->recv_offset) = count ? packed : 0;
		packed += count;
	}
	return packed;
}

static uint64_t staged_bytes(struct stream_call *call, const struct side *side)
{
	const struct signature *signature = &call->descriptor.signature;
	bool sent = side == &call->input;

	if (!side->is_staged)
		return 0;
	if (signature->kind == OP_ALLTOALLV || (signature->kind == OP_ALLGATHERV && !sent))
		return pack_rows(call, sent) * element_bytes(signature->type);
	return call->slices ? call->slice_count * element_bytes(signature->type) : side->bytes;
}

/* Two staged sides share their room wherever the operation has an in-place form that is free. */
static void lay_out(struct stream_call *call)
{
	uint64_t input = staged_bytes(call, &call->input),
		 output = staged_bytes(call, &call->output);
	enum operation_kind kind = call->descriptor.signature.kind;
	uint64_t room = MAX(input, output), extra = 0;

	if (kind == OP_ALLTOALL || operation_has_table(kind)) {
		call->output.staged_offset = round_up(input, STAGING_ALIGNMENT);
		room = call->output.staged_offset + output;
	} else if (input && input < output) {
		call->input.staged_offset = call->rank * input;
	} else if (output && output < input) {
		call->output.staged_offset = call->rank * output;
	}
	call->room[call->route == ROUTE_PINNED ? STAGING_PINNED : STAGING_DEVICE] =
		round_up(room, STAGING_ALIGNMENT);
	if (call->route == ROUTE_FOLD)
		call->room[STAGING_SCRATCH] = call->ranks * FOLD_SLOT_BYTES;
	else if (call->device_scalar)
		extra = STAGING_ALIGNMENT;
	else if (stream_call_may_be_eager(call))
		extra = 2 * MESSAGE_EAGER_BYTES;
	call->extra_offset = call->room[STAGING_PINNED];
	call->room[STAGING_PINNED] += extra;
}

static int copy_table(struct stream_call *call, const struct block_sides *blocks)
{
	call->table = calloc(2 * (size_t)call->ranks, sizeof(*call->table));
	if (!call->table)
		return error_from_errno(ENOMEM, "copy the counts");
	table_fill(call->table, call->ranks, blocks);
	table_fill(call->table + call->ranks, call->ranks, blocks);
	return 0;
}

static int plan(struct stream_call *call, const struct call *given)
{
	int r;

	call->route = choose_route(call);
	cut(call, given->flags);
	r = use_side(call, &call->input);
	if (r >= 0)
		r = use_side(call, &call->output);
	if (r >= 0)
		r = check_mixture(call);
	if (r >= 0)
		r = locate_scalar(call);
	if (r >= 0 && given->blocks)
		r = copy_table(call, given->blocks);
	if (r < 0)
		return r;
	call->input_is_overwritten = given->input_is_overwritten;
	call->input.is_staged |= call->input_is_overwritten && call->route == ROUTE_DEVICE;
	lay_out(call);
	call->part_count = 1 + call->slices;
	call->parts = calloc(call->part_count, sizeof(*call->parts));
	return call->parts ? 0 : error_from_errno(ENOMEM, "make a request");
}

static int submit_located(struct rail_comm *comm, const struct call *given,
			  const struct gpu_pointer_info places[2], rail_request **request)
{
	struct device *device = NULL;
	struct stream_call *call;
	int r = choose_device(given, places, &device);

	if (r < 0)
		return r;
	call = malloc(sizeof(*call));
	if (!call)
		return error_from_errno(ENOMEM, "make a request");
	*call = (struct stream_call){
		.comm = comm,
		.device = device,
		.stream = given->stream,
		.blocks_caller = !(given->flags & RAIL_ON_STREAM),
		.is_using = true,
		.descriptor = given->descriptor,
		.rank = comm->member.rank,
		.ranks = comm->size,
		.input = { (char *)given->input, given->input_bytes, .kind = places[0].kind },
		.output = { given->output, given->output_bytes, .kind = places[1].kind },
		.device_scalar = given->device_scalar,
		.report = given->report,
		.timeout_ns = given->timeout_ns,
		.has_after = given->chain != NULL,
	};
	if (given->chain) {
		call->awaited.chain = *given->chain;
		*given->chain = 0;
	}
	r = plan(call, given);
	if (r >= 0)
		return group_submit_on_stream(comm, given, call, request);
	stream_call_free(call);
	return r;
}

/* A fault of the GPU fails the communicator too. `result` is the latest error's. */
static int note_fault(struct rail_comm *comm, int result)
{
	if (result == RAIL_ERR_GPU)
		site_fail_as(&comm->member.site, result, "the GPU of rank %u failed: %s",
			     comm->member.rank, error_slot()->text);
	return result;
}

int stream_call_submit(struct rail_comm *comm, const struct call *call, rail_request **request)
{
	struct gpu_pointer_info places[2];
	int r = locate(call, call->input, call->input_bytes, &places[0]);

	if (call->input == call->output && call->input_bytes == call->output_bytes)
		places[1] = places[0];
	else if (r >= 0)
		r = locate(call, call->output, call->output_bytes, &places[1]);
	if (r < 0)
		return note_fault(comm, r);
	if (!(call->flags & RAIL_ON_STREAM) && !call->device_scalar && !is_on_gpu(places[0].kind) &&
	    !is_on_gpu(places[1].kind))
		return request_submit(comm, call, request);
	return note_fault(comm, submit_located(comm, call, places, request));
}

void stream_call_stop_using(struct stream_call *call)
{
	struct side *sides[] = { &call->input, &call->output };

	for (size_t i = 0; i < ARRAY_SIZE(sides) && call->is_using; i++) {
		struct allocation *allocation = sides[i]->allocation;

		if (!allocation)
			continue;
		if (!allocation->is_on_device)
			sides[i]->allocation = NULL;
		atomic_fetch_sub(&allocation->users, 1);
	}
	call->is_using = false;
}

void stream_call_free(struct stream_call *call)
{
	stream_call_stop_using(call);
	after_drop(call->comm, &call->awaited);
	if (call->input.allocation)
		resource_put(&device_memory_of(call->input.allocation)->resource);
	if (call->output.allocation)
		resource_put(&device_memory_of(call->output.allocation)->resource);
	for (size_t kind = 0; kind < STAGING_KINDS; kind++)
		resource_put(call->staging[kind]);
	free(call->table);
	free(call->parts);
	free(call);
}
