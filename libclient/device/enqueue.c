/*
 * Puts a batch's copies, gates and kernels on its streams, from the calling thread. The tender has
 * the batch by now, and its communicators may go at any moment, so nothing here looks at them.
 */
#include <stdlib.h>

#include "gpu/fold.h"
#include "libclient/device/batch.h"
#include "libclient/device/parts.h"
#include "libclient/device/tender.h"

/* Gathers writes and waits that follow each other. After a failure it does nothing. */
struct writer {
	struct gpu *gpu;
	CUstream stream;
	const struct gate *gate;
	struct gpu_word_step steps[GPU_MOST_WORD_STEPS];
	unsigned step_count;
	bool has_written;
	int result;
	struct fault *fault;
};

/* True if all is well. */
static bool flush(struct writer *writer)
{
	if (writer->result >= 0 && writer->step_count)
		writer->result = gpu_words(writer->gpu, writer->stream, writer->steps,
					   writer->step_count, writer->fault);
	writer->step_count = 0;
	return writer->result >= 0;
}

static void word(struct writer *writer, enum gpu_word_action action, size_t offset, uint32_t value)
{
	if (writer->step_count == ARRAY_SIZE(writer->steps))
		flush(writer);
	writer->steps[writer->step_count++] = (struct gpu_word_step){
		.action = action, .address = writer->gate->device_address + offset, .value = value
	};
}

static void copy(struct writer *writer, void *to, const void *from, uint64_t bytes)
{
	if (bytes && flush(writer))
		writer->result =
			gpu_copy(writer->gpu, writer->stream, to, from, bytes, writer->fault);
}

/*
 * Between the caller's memory, of that kind, and pinned staging. The driver makes the calling
 * thread wait for a copy within host memory, even pinned, so a kernel does that one.
 */
static void copy_pinned(struct writer *writer, void *to, void *from, uint64_t bytes,
			enum gpu_pointer_kind kind)
{
	if (kind != GPU_POINTER_PINNED) {
		copy(writer, to, from, bytes);
		return;
	}
	if (!bytes || !flush(writer))
		return;
	writer->result = gpu_host_address(writer->gpu, to, &to, writer->fault);
	if (writer->result >= 0)
		writer->result = gpu_host_address(writer->gpu, from, &from, writer->fault);
	if (writer->result >= 0)
		writer->result = gpu_fold_copy(writer->gpu, writer->stream, &to, 1, from, bytes,
					       writer->fault);
}

static void copy_scalar(struct writer *writer, void *to, const struct stream_call *call)
{
	copy_pinned(writer, to, (void *)call->device_scalar,
		    element_bytes(call->descriptor.signature.type), call->scalar_kind);
}

static void fold(struct writer *writer, const struct gpu_fold *work)
{
	if (flush(writer))
		writer->result = gpu_fold_run(writer->gpu, writer->stream, work, writer->fault);
}

/* Where a run of bytes lies in the caller's buffer and in the staging. */
struct piece {
	uint64_t own, staged, bytes;
};

static void move(struct writer *writer, const struct stream_call *call, const struct side *side,
		 struct piece piece, bool inward)
{
	char *own = side->buffer + piece.own, *staged = side->at + piece.staged;
	char *to = inward ? staged : own, *from = inward ? own : staged;

	if (call->route == ROUTE_PINNED)
		copy_pinned(writer, to, from, piece.bytes, side->kind);
	else
		copy(writer, to, from, piece.bytes);
}

/* The gaps between blocks are the caller's. Blocks that touch go as one. */
static void move_blocks(struct writer *writer, const struct stream_call *call, bool sent)
{
	const struct side *side = sent ? &call->input : &call->output;
	uint64_t size = element_bytes(call->descriptor.signature.type);
	struct piece piece = { 0 };

	for (uint32_t rank = 0; rank < call->ranks; rank++) {
		const struct block_row *row = &call->table[rank];
		uint64_t own = (sent ? row->send_offset : row->recv_offset) * size;
		uint64_t bytes = (sent ? row->send_count : row->recv_count) * size;

		if (bytes && own != piece.own + piece.bytes) {
			move(writer, call, side, piece, sent);
			piece = (struct piece){ own, piece.staged + piece.bytes, 0 };
		}
		piece.bytes += bytes;
	}
	move(writer, call, side, piece, sent);
}

static void move_side(struct writer *writer, const struct stream_call *call,
		      const struct side *side, uint32_t slice, bool inward)
{
	const struct signature *signature = &call->descriptor.signature;
	uint64_t size = element_bytes(signature->type);
	struct piece piece = { .bytes = side->bytes };

	if (!side->is_staged)
		return;
	if (call->slices)
		piece = (struct piece){ slice * call->slice_count * size, 0,
					stream_call_slice(call, slice) * size };
	if (signature->kind == OP_ALLTOALLV || (signature->kind == OP_ALLGATHERV && !inward))
		move_blocks(writer, call, inward);
	else
		move(writer, call, side, piece, inward);
}

static void load(struct writer *writer, const struct stream_call *call, uint32_t slice)
{
	move_side(writer, call, &call->input, slice, true);
	if (call->device_scalar && !slice)
		copy_scalar(writer, call->pinned + call->extra_offset, call);
	/* What a short message leaves untouched is copied back as it was. */
	if (call->descriptor.flags & DESCRIPTOR_ALLOW_SHORT)
		move_side(writer, call, &call->output, 0, true);
	if (stream_call_may_be_eager(call))
		copy(writer, call->pinned + call->extra_offset, call->output.at,
		     MESSAGE_EAGER_BYTES);
}

static void apply_change_of_head(struct writer *writer, const struct stream_call *call)
{
	const struct gpu_fold_source sources[] = {
		{ .data = call->output.at },
		{ .data = call->pinned_on_device + call->extra_offset + MESSAGE_EAGER_BYTES },
	};

	fold(writer, &(struct gpu_fold){ .type = ELEMENT_U8,
					 .op = REDUCE_XOR,
					 .source_count = ARRAY_SIZE(sources),
					 .target_count = 1,
					 .sources = sources,
					 .targets = (void *[]){ call->output.at },
					 .count = MESSAGE_EAGER_BYTES });
}

static void store(struct writer *writer, const struct stream_call *call, uint32_t slice)
{
	if (stream_call_may_be_eager(call))
		apply_change_of_head(writer, call);
	if (call->descriptor.signature.kind != OP_BROADCAST || !call->input.bytes ||
	    call->input.buffer != call->output.buffer)
		move_side(writer, call, &call->output, slice, false);
}

static void fill_slot(struct writer *writer, const struct stream_call *call)
{
	char *slot = call->pinned + call->rank * FOLD_SLOT_BYTES;

	copy_pinned(writer, slot, call->input.buffer, call->input.bytes, call->input.kind);
	if (call->device_scalar)
		copy_scalar(writer, slot + FOLD_INPUT_BYTES, call);
}

static void fold_slots(struct writer *writer, const struct stream_call *call)
{
	const struct signature *signature = &call->descriptor.signature;
	uint64_t block = signature->kind == OP_REDUCE_SCATTER ? call->rank * call->output.bytes : 0;
	struct gpu_fold_source sources[SITE_MAX_RANKS];
	void *target = call->output.buffer;

	if (!call->output.bytes)
		return;
	if (call->output.kind == GPU_POINTER_PINNED && writer->result >= 0)
		writer->result = gpu_host_address(writer->gpu, target, &target, writer->fault);
	for (uint32_t rank = 0; rank < call->ranks; rank++) {
		const char *slot = call->pinned_on_device + rank * FOLD_SLOT_BYTES;

		sources[rank] = (struct gpu_fold_source){
			.data = slot + block,
			.factor =
				signature->op == REDUCE_PREMUL_SUM ? slot + FOLD_INPUT_BYTES : NULL,
			.weight = 1,
			.factor_on_device = true,
		};
	}
	fold(writer, &(struct gpu_fold){ .type = signature->type,
					 .op = signature->op,
					 .source_count = call->ranks,
					 .target_count = 1,
					 .sources = sources,
					 .targets = &target,
					 .count = signature->count });
}

/* The call's work between the opening of a stage, or the start, and the next. */
static void write_work(struct writer *writer, const struct stream_call *call, uint32_t opened)
{
	uint32_t step = opened - call->first_stage;

	if (call->route == ROUTE_FOLD) {
		if (step == 0)
			fill_slot(writer, call);
		else if (step == 1)
			fold_slots(writer, call);
	} else if (call->slices) {
		if (step < call->slices)
			store(writer, call, step);
		if (step + 1 < call->slices)
			load(writer, call, step + 1);
	} else if (!opened) {
		load(writer, call, 0);
	} else if (opened == call->batch->stages) {
		store(writer, call, 0);
	}
}

static void write_stages(struct writer *writer, const struct batch *batch)
{
	writer->has_written = true;
	if (batch->line.is_captured)
		word(writer, GPU_WORD_AWAIT_AT_LEAST, offsetof(struct gate, is_reset), 1);
	if (batch->needs_admission)
		word(writer, GPU_WORD_AWAIT_AT_LEAST, offsetof(struct gate, is_admitted), 1);
	for (uint32_t stage = 0; stage <= batch->stages; stage++) {
		if (stage)
			word(writer, GPU_WORD_AWAIT_AT_LEAST, offsetof(struct gate, opened), stage);
		for (const struct stream_call *call = batch->calls; call; call = call->next)
			write_work(writer, call, stage);
		word(writer, GPU_WORD_WRITE, offsetof(struct gate, reached), stage + 1);
	}
	flush(writer);
}

static void record(struct writer *writer, CUstream stream, CUevent event)
{
	if (writer->result >= 0)
		writer->result = gpu_event_record(writer->gpu, stream, event, writer->fault);
}

static void follow(struct writer *writer, CUstream stream, CUevent event)
{
	if (writer->result >= 0)
		writer->result = gpu_stream_follow(writer->gpu, stream, event, writer->fault);
}

/* A call that is on the first stream, or on that of the call before it, adds no stream. */
static const struct stream_call *next_stream(const struct batch *batch,
					     const struct stream_call *after)
{
	const struct stream_call *call = after->next;

	while (call && (call->stream == batch->stream || call->stream == after->stream))
		call = call->next;
	return call;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `call` is declared here. */
#define for_each_other_stream(call, batch)                                              \
	for (const struct stream_call *call = next_stream(batch, (batch)->calls); call; \
	     call = next_stream(batch, call))
/* NOLINTEND(bugprone-macro-parentheses) */

static void dispose_of_mark(struct resource *resource)
{
	struct batch_mark *mark = CONTAINER_OF(resource, struct batch_mark, resource);

	gpu_event_destroy(mark->device->gpu, mark->event);
	free(mark);
}

static void note_graph_gone(void *batch)
{
	((struct batch *)batch)->is_gone = true;
}

/* A graph's branches may run in any order, or in turn, so it must be told what follows what. */
static void begin_capture(struct writer *writer, struct batch *batch, CUevent *event)
{
	batch->mark = malloc(sizeof(*batch->mark));
	if (!batch->mark) {
		writer->result = fault_set(writer->fault, -ENOMEM, "out of memory");
		return;
	}
	*batch->mark = (struct batch_mark){ { 1, dispose_of_mark, .may_wait = false },
					    batch->line.device,
					    *event };
	*event = NULL;
	writer->result =
		gpu_graph_attach(writer->gpu, batch->graph, note_graph_gone, batch, writer->fault);
	writer->has_written = writer->result >= 0;
	for (const struct stream_call *call = batch->calls; call; call = call->next) {
		const struct batch *earlier = tender_find_predecessor(call);

		if (earlier && !line_equal(&earlier->line, &batch->line))
			follow(writer, batch->stream, earlier->mark->event);
	}
}

/* The tender opens the gate. It must still hear that the stream is through with what it got. */
static void give_up(const struct writer *writer, struct batch *batch)
{
	struct fault ignored;

	if (!writer->has_written)
		batch->is_gone = true;
	else if (!batch->line.is_captured)
		gpu_write32(writer->gpu, batch->stream,
			    batch->gate->device_address + offsetof(struct gate, reached),
			    batch->stages + 1, &ignored);
}

int batch_enqueue(struct batch *batch, struct fault *fault)
{
	struct writer writer = { .gpu = batch->line.device->gpu,
				 .stream = batch->stream,
				 .gate = batch->gate,
				 .fault = fault };
	CUevent own = NULL, event;

	if (batch->line.is_captured || next_stream(batch, batch->calls))
		writer.result = gpu_event_create(writer.gpu, &own, fault);
	event = own;
	if (batch->line.is_captured && writer.result >= 0)
		begin_capture(&writer, batch, &own);
	for_each_other_stream(call, batch)
	{
		record(&writer, call->stream, event);
		follow(&writer, batch->stream, event);
	}
	if (writer.result >= 0)
		write_stages(&writer, batch);
	if (event)
		record(&writer, batch->stream, event);
	for_each_other_stream(call, batch) follow(&writer, call->stream, event);
	gpu_event_destroy(writer.gpu, own);
	if (writer.result < 0)
		give_up(&writer, batch);
	return writer.result;
}
