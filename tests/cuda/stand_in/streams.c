/* The calls on streams and events. */
#include <stdlib.h>

#include "tests/cuda/stand_in/queue.h"

CUresult stream_resolve(CUstream *stream)
{
	static _Thread_local CUstream per_thread[MOST_DEVICES];
	CUcontext context = current_context();
	CUstream *home;

	if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD)
		return handle_check(*stream, HANDLE_STREAM);
	if (!context)
		return CUDA_ERROR_INVALID_CONTEXT;
	home = *stream == CU_STREAM_PER_THREAD ? &per_thread[context->ordinal] : &context->legacy;
	if (!*home)
		*home = stream_create(context, true);
	*stream = *home;
	return CUDA_SUCCESS;
}

static CUresult order_with_legacy(CUstream stream)
{
	CUcontext context = stream->context;

	if (stream != context->legacy) {
		if (stream->is_blocking && context->legacy)
			stream_follow(stream, stream_end(context->legacy));
		return CUDA_SUCCESS;
	}
	TRY(capture_forbid_in(context, true));
	list_for_each(other, &context->streams, struct CUstream_st, link)
		if (other->is_blocking)
			stream_follow(stream, stream_end(other));
	return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct work *work, const void *arguments)
{
	if (stream->capture)
		return capture_add(stream, work, arguments);
	TRY(order_with_legacy(stream));
	stream_append(stream, work, arguments);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, UNUSED int priority)
{
	ENTER(QUEUES);
	if (flags & ~CU_STREAM_NON_BLOCKING)
		return CUDA_ERROR_INVALID_VALUE;
	*stream = stream_create(current_context(), !flags);
	handle_add(*stream, HANDLE_STREAM);
	control->streams++;
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(stream, HANDLE_STREAM));
	handle_remove(stream);
	stream_destroy(stream);
	control->streams--;
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	ENTER(IN_CONTEXT | STICKY | UNSAFE);
	TRY(stream_resolve(&stream));
	if (stream->capture)
		return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	if (stream != stream->context->legacy)
		return place_is_reached(stream_end(stream)) ? sticky_error : CUDA_ERROR_NOT_READY;
	TRY(capture_forbid_in(stream->context, true));
	list_for_each(other, &stream->context->streams, struct CUstream_st, link)
		if (other->is_blocking && !place_is_reached(stream_end(other)))
			return CUDA_ERROR_NOT_READY;
	return sticky_error;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	ENTER(IN_CONTEXT | STICKY | UNSAFE);
	TRY(stream_resolve(&stream));
	if (stream->capture)
		return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	if (stream == stream->context->legacy)
		TRY(order_with_legacy(stream));
	control->synchronizations++;
	return place_await(stream_end(stream));
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
	ENTER(0);
	TRY(stream_resolve(&stream));
	*context = stream->context;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
	ENTER(0);
	TRY(stream_resolve(&stream));
	if (stream->capture)
		return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	*id = stream->id;
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	ENTER(QUEUES);
	*event = allocate(sizeof(**event));
	(*event)->context = current_context();
	(*event)->references = 1;
	(*event)->keeps_time = !(flags & CU_EVENT_DISABLE_TIMING);
	handle_add(*event, HANDLE_EVENT);
	control->events++;
	return CUDA_SUCCESS;
}

void event_release(CUevent event)
{
	if (--event->references == 0)
		free(event);
}

CUresult cuEventDestroy_v2(CUevent event)
{
	ENTER(IN_CONTEXT);
	TRY(handle_check(event, HANDLE_EVENT));
	handle_remove(event);
	event_release(event);
	control->events--;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER(QUEUES);
	TRY(handle_check(event, HANDLE_EVENT));
	TRY(stream_resolve(&stream));
	if (event->context != stream->context)
		return CUDA_ERROR_INVALID_HANDLE;
	if (stream->capture)
		return capture_record(stream, &event->captured);
	TRY(stream_submit(stream, &(struct work){ .kind = WORK_MARK, .event = event }, NULL));
	event->references++;
	event->place = stream_end(stream);
	event->captured.capture_id = 0;
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
	ENTER(QUEUES);
	TRY(handle_check(event, HANDLE_EVENT));
	TRY(stream_resolve(&stream));
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (event->captured.capture_id)
		return capture_follow(stream, &event->captured);
	if (!event->place.stream)
		return CUDA_SUCCESS;
	if (stream->capture)
		return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
	return stream_submit(stream,
			     &(struct work){ .kind = WORK_FOLLOW, .followed = event->place }, NULL);
}

static CUresult event_state(CUevent event)
{
	TRY(handle_check(event, HANDLE_EVENT));
	if (event->captured.capture_id)
		return CUDA_ERROR_CAPTURED_EVENT;
	return place_is_reached(event->place) ? sticky_error : CUDA_ERROR_NOT_READY;
}

CUresult cuEventQuery(CUevent event)
{
	ENTER(IN_CONTEXT | STICKY | UNSAFE);
	return event_state(event);
}

CUresult cuEventSynchronize(CUevent event)
{
	CUresult state;

	ENTER(IN_CONTEXT | STICKY | UNSAFE);
	control->synchronizations++;
	state = event_state(event);
	return state == CUDA_ERROR_NOT_READY ? place_await(event->place) : state;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	ENTER(IN_CONTEXT | STICKY);
	TRY(event_state(start));
	TRY(event_state(end));
	if (!start->keeps_time || !end->keeps_time || !start->place.stream || !end->place.stream)
		return CUDA_ERROR_INVALID_HANDLE;
	*milliseconds = (float)(int64_t)(end->reached_ns - start->reached_ns) / 1e6F;
	return CUDA_SUCCESS;
}
