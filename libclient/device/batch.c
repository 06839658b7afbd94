#include "libclient/device/batch.h"

#include <stdlib.h>

#include "libclient/device/parts.h"
#include "libclient/device/tender.h"

/*
 * One thread at a time queues on a line, so that the order there is the communicators', and so that
 * two batches never interleave in its staging. Queueing can block, so other lines do not wait.
 */
static struct {
	pthread_mutex_t lock;
	pthread_cond_t released;
	struct list batches;
} claims = { PTHREAD_MUTEX_INITIALIZER,
	     PTHREAD_COND_INITIALIZER,
	     { &claims.batches, &claims.batches } };

static bool any_is_claimed(const struct batch *batch)
{
	for (; batch; batch = batch->next)
		list_for_each(other, &claims.batches, struct batch, in_claims)
			if (line_equal(&other->line, &batch->line))
				return true;
	return false;
}

static void claim_lines(struct batch *batch)
{
	pthread_mutex_lock(&claims.lock);
	while (any_is_claimed(batch))
		pthread_cond_wait(&claims.released, &claims.lock);
	for (; batch; batch = batch->next)
		list_append(&claims.batches, &batch->in_claims);
	pthread_mutex_unlock(&claims.lock);
}

static void release_line(struct batch *batch)
{
	pthread_mutex_lock(&claims.lock);
	list_remove(&batch->in_claims);
	pthread_cond_broadcast(&claims.released);
	pthread_mutex_unlock(&claims.lock);
}

void batch_free(struct batch *batch)
{
	while (batch->calls) {
		struct stream_call *call = batch->calls;

		batch->calls = call->next;
		stream_call_free(call);
	}
	if (batch->gate)
		gate_give_back(batch->line.device, batch->gate);
	if (batch->mark)
		resource_put(&batch->mark->resource);
	free(batch);
}

/* Some drivers refuse a stream's id during a capture. Within one its handle does as well. */
static int find_line(const struct stream_call *call, struct line *line, CUgraph *graph)
{
	struct gpu_capture capture = { 0 };
	int r = gpu_capture_query(call->device->gpu, call->stream, &capture, error_slot());

	*line = (struct line){ call->device, (uintptr_t)call->stream, capture.id, r > 0 };
	*graph = capture.graph;
	return r ? r : gpu_stream_id(call->device->gpu, call->stream, &line->stream, error_slot());
}

static int add_call(struct batch **link, struct stream_call *call, bool yields_request)
{
	struct line line;
	CUgraph graph;
	int r = find_line(call, &line, &graph);

	if (r < 0)
		return r;
	if (line.is_captured && yields_request)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%s: a captured operation yields no request; pass NULL",
				 operation_name(call->descriptor.signature.kind));
	if (line.is_captured && call->has_after)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%s: a captured operation cannot have rail_options.after, since a "
				 "replay cannot wait on a request; order it with the stream",
				 operation_name(call->descriptor.signature.kind));
	while (*link &&
	       ((*link)->line.device != line.device || (*link)->line.capture != line.capture ||
		(*link)->line.is_captured != line.is_captured))
		link = &(*link)->next;
	if (!*link) {
		*link = malloc(sizeof(**link));
		if (!*link)
			return error_from_errno(ENOMEM, "make a request");
		**link = (struct batch){ .line = line,
					 .stream = call->stream,
					 .graph = graph,
					 .calls_end = &(*link)->calls,
					 .stages = 1 };
	}
	call->batch = *link;
	call->batch->needs_admission |= call->awaited.chain != 0;
	*call->batch->calls_end = call;
	call->batch->calls_end = &call->next;
	return tender_adopt(call->comm, call->device);
}

/* What one communicator's calls in a batch share. */
struct share {
	struct resource *memory[STAGING_KINDS];
	uint64_t used[STAGING_KINDS];
	uint32_t stages;
	bool ends_in_fold;
};

static int take_share(const struct stream_call *first, struct share *share)
{
	int r = 0;

	for (enum staging_kind kind = 0; kind < STAGING_KINDS && r >= 0; kind++) {
		uint64_t bytes = 0;

		for (const struct stream_call *call = first; call; call = call->next)
			if (call->comm == first->comm && call->room[kind])
				bytes = call->room[kind] + (kind == STAGING_SCRATCH ? 0 : bytes);
		if (bytes)
			r = staging_take(tender_staging(first->comm), first->comm,
					 &first->batch->line, kind, bytes, &share->memory[kind]);
	}
	return r;
}

static void place_side(struct side *side, char *room)
{
	side->at = side->is_staged ? room + side->staged_offset : side->buffer;
}

/*
 * Each communicator's stages count from the first. Ranks whose groups name their communicators in
 * different orders therefore still meet at the same stage.
 */
static void give_stages(struct stream_call *call, struct share *share)
{
	uint32_t last;

	call->first_stage = parts_stages(call) ? share->stages + 1 : 1;
	share->stages += parts_stages(call);
	last = share->stages;
	/* A fold ends only when the stream has come to the stage after it. */
	if (parts_stages(call))
		share->ends_in_fold = call->route == ROUTE_FOLD;
	else if (share->ends_in_fold && call->descriptor.signature.kind < OP_SEND)
		last++;
	call->batch->stages = MAX(call->batch->stages, last);
}

static int place_call(struct stream_call *call, struct share *share)
{
	const struct allocation *staged = NULL;
	char *room = NULL;

	for (enum staging_kind kind = 0; kind < STAGING_KINDS; kind++) {
		uint64_t offset = kind == STAGING_SCRATCH ? 0 : share->used[kind];
		struct resource *memory = share->memory[kind];

		if (!call->room[kind] || !memory)
			continue;
		call->staging[kind] = resource_get(memory);
		share->used[kind] += call->room[kind];
		if (kind == STAGING_DEVICE) {
			staged = &CONTAINER_OF(memory, struct device_memory, resource)->allocation;
			room = staged->base + offset;
		} else {
			const struct pinned_memory *pinned =
				CONTAINER_OF(memory, struct pinned_memory, resource);

			call->pinned = pinned->host + offset;
			call->pinned_on_device = pinned->device_address + offset;
		}
	}
	place_side(&call->input, staged ? room : call->pinned);
	place_side(&call->output, staged ? room : call->pinned);
	give_stages(call, share);
	return parts_describe(call, staged);
}

static int place_calls_of_comm(struct stream_call *first)
{
	struct share share = { 0 };
	int r = take_share(first, &share);

	for (struct stream_call *call = first; call && r >= 0; call = call->next)
		if (call->comm == first->comm)
			r = place_call(call, &share);
	for (size_t kind = 0; kind < STAGING_KINDS; kind++)
		resource_put(share.memory[kind]);
	return r;
}

static int equip(struct batch *batch)
{
	int r = gate_take(batch->line.device, &batch->gate);

	for (struct stream_call *call = batch->calls; call && r >= 0; call = call->next)
		if (!call->first_stage)
			r = place_calls_of_comm(call);
	return r;
}

int batches_prepare(struct rail_request *first, bool yields_request, struct batch **out)
{
	struct batch *batches = NULL;
	int r = 0;

	for (struct rail_request *request = first; request && r >= 0; request = request->next)
		if (request->is_ticket)
			r = add_call(&batches, request->stream_call, yields_request);
	if (r >= 0 && batches)
		claim_lines(batches);
	for (struct batch *batch = batches; batch && r >= 0; batch = batch->next)
		r = equip(batch);
	while (r < 0 && batches) {
		struct batch *batch = batches;

		batches = batch->next;
		release_line(batch);
		batch->calls = NULL;
		batch_free(batch);
	}
	*out = batches;
	return r;
}

int batches_enqueue(struct batch *batch)
{
	int r = 0;

	while (batch) {
		struct batch *next = batch->next;
		struct fault fault;
		bool failed = batch_enqueue(batch, &fault) < 0;

		if (failed && r >= 0)
			r = error_set(RAIL_ERR_GPU, "a stream refused an operation: %s",
				      fault.text);
		release_line(batch);
		tender_note_queued(batch, failed ? &fault : NULL);
		batch = next;
	}
	return r;
}
