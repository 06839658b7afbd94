/* Stream capture: turns work into a graph's nodes, and enforces what is forbidden meanwhile. */
#include <string.h>

#include "tests/cuda/stand_in/queue.h"

static struct list captures = { &captures, &captures };
static _Thread_local CUstreamCaptureMode thread_mode;

CUresult capture_break(CUgraph graph, CUresult result)
{
	graph->is_broken = true;
	return result;
}

CUresult capture_check_unsafe_call(void)
{
	CUresult result = CUDA_SUCCESS;

	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return result;
	list_for_each(graph, &captures, struct CUgraph_st, link)
		if (pthread_equal(graph->thread, pthread_self())
			    ? graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED
			    : graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
				      thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
			result = capture_break(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return result;
}

static CUgraph capture_in(CUcontext context, bool of_blocking_stream)
{
	list_for_each(stream, &context->streams, struct CUstream_st, link)
		if (stream->capture && (stream->is_blocking || !of_blocking_stream))
			return stream->capture;
	return NULL;
}

CUresult capture_forbid_in(CUcontext context, bool is_legacy_use)
{
	CUgraph graph = capture_in(context, is_legacy_use);

	if (!graph)
		return CUDA_SUCCESS;
	return capture_break(graph, is_legacy_use ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
						  : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_add(CUstream stream, const struct work *work, const void *arguments)
{
	CUgraph graph = stream->capture;
	struct work *node;

	if (graph->is_broken)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	node = work_copy(work, arguments);
	node->lane = stream->lane;
	list_append(&graph->nodes, &node->link);
	graph->node_count++;
	if (work->kind != WORK_MARK && work->kind != WORK_FOLLOW)
		graph->lanes[node->lane].work_before[node->lane]++;
	return CUDA_SUCCESS;
}

CUresult capture_record(CUstream stream, struct captured_place *place)
{
	CUgraph graph = stream->capture;

	TRY(capture_add(stream, &(struct work){ .kind = WORK_MARK }, NULL));
	place->capture_id = graph->capture_id;
	place->node = graph->node_count - 1;
	memcpy(place->work_before, graph->lanes[stream->lane].work_before,
	       sizeof(place->work_before));
	return CUDA_SUCCESS;
}

static CUresult join_capture(CUstream stream, CUgraph graph)
{
	if (stream == stream->context->legacy || graph->lane_count == MOST_LANES)
		return capture_break(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	stream->capture = graph;
	stream->lane = graph->lane_count++;
	graph->lanes[stream->lane].stream = stream;
	return CUDA_SUCCESS;
}

CUresult capture_follow(CUstream stream, const struct captured_place *place)
{
	list_for_each(graph, &captures, struct CUgraph_st, link) {
		uint32_t *work_before;

		if (graph->capture_id != place->capture_id)
			continue;
		if (!stream->capture)
			TRY(join_capture(stream, graph));
		if (stream->capture != graph)
			return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
		work_before = graph->lanes[stream->lane].work_before;
		for (unsigned lane = 0; lane < MOST_LANES; lane++)
			work_before[lane] = MAX(work_before[lane], place->work_before[lane]);
		return capture_add(
			stream,
			&(struct work){ .kind = WORK_FOLLOW, .followed.count = place->node }, NULL);
	}
	/* The event was last recorded in a capture that has ended. */
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode previous = thread_mode;

	ENTER(0);
	thread_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	static uint64_t last_id;
	CUgraph graph;

	ENTER(QUEUES);
	TRY(stream_resolve(&stream));
	if (stream == stream->context->legacy)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (stream->capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	graph = allocate(sizeof(*graph));
	graph->references = 1;
	graph->capture_id = ++last_id;
	graph->mode = mode;
	graph->thread = pthread_self();
	list_init(&graph->nodes);
	list_init(&graph->user_objects);
	list_append(&captures, &graph->link);
	handle_add(graph, HANDLE_GRAPH);
	return join_capture(stream, graph);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *finished)
{
	CUresult result = CUDA_SUCCESS;
	CUgraph graph;

	ENTER(IN_CONTEXT);
	TRY(stream_resolve(&stream));
	graph = stream->capture;
	*finished = NULL;
	if (!graph)
		return CUDA_ERROR_ILLEGAL_STATE;
	if (stream->lane)
		return capture_break(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
	if (graph->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
	    !pthread_equal(graph->thread, pthread_self()))
		return capture_break(graph, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
	for (unsigned lane = 0; lane < graph->lane_count; lane++) {
		graph->lanes[lane].stream->capture = NULL;
		if (graph->lanes[0].work_before[lane] != graph->lanes[lane].work_before[lane])
			result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
	}
	list_remove(&graph->link);
	if (graph->is_broken)
		result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	if (result) {
		handle_remove(graph);
		graph_release(graph);
	} else {
		*finished = graph;
	}
	return result;
}

static CUresult read_status(CUstream *stream, CUstreamCaptureStatus *status)
{
	CUgraph graph;

	TRY(stream_resolve(stream));
	if (*stream == (*stream)->context->legacy && capture_in((*stream)->context, true))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	graph = (*stream)->capture;
	if (!graph)
		*status = CU_STREAM_CAPTURE_STATUS_NONE;
	else
		*status = graph->is_broken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
					   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	ENTER(IN_CONTEXT);
	return read_status(&stream, status);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
				   CUgraph *graph, const CUgraphNode **dependencies,
				   const CUgraphEdgeData **edges, size_t *dependency_count)
{
	ENTER(IN_CONTEXT);
	if (dependencies || edges || dependency_count)
		return CUDA_ERROR_NOT_SUPPORTED;
	TRY(read_status(&stream, status));
	if (id && stream->capture)
		*id = stream->capture->capture_id;
	if (graph)
		*graph = stream->capture;
	return CUDA_SUCCESS;
}
