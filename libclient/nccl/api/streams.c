#include "libclient/nccl/api/streams.h"

#include "gpu/fold.h"
#include "gpu/launch.h"
#include "gpu/stream.h"
#include "libclient/nccl/api/cuda.h"

struct whereabouts {
	struct gpu_pointer_info send, recv, scalar;
};

static ncclResult_t locate(const struct call *call, struct whereabouts *of)
{
	return cuda_classify(call->function, call->count ? call->send : NULL, &of->send)
		       ?: cuda_classify(call->function, call->count ? call->recv : NULL, &of->recv)
		       ?: cuda_classify(call->function, call->factor.place, &of->scalar);
}

/* A build without CUDA has no queue, and can still serve what the CPU can reach. */
static bool asks_for_a_stream(const struct gpu_pointer_info *memory)
{
	return memory->kind == GPU_POINTER_DEVICE ||
	       (memory->kind != GPU_POINTER_HOST && gpu_is_built());
}

/* An empty call has no memory to tell by, and must not block a program that expects a queue. */
static bool is_gpu_work(const struct call *call, const struct whereabouts *of)
{
	return call->stream || asks_for_a_stream(&of->send) || asks_for_a_stream(&of->recv) ||
	       asks_for_a_stream(&of->scalar) || (!call->count && cuda_is_in_use());
}

/* A default stream is not that of the thread's device, since one thread may drive several. */
static int choose_device(const struct call *call, const struct whereabouts *of, struct fault *fault)
{
	if (!gpu_stream_is_default(call->stream))
		return gpu_stream_ordinal(call->stream, fault);
	if (of->recv.kind == GPU_POINTER_DEVICE)
		return of->recv.ordinal;
	return of->send.kind == GPU_POINTER_DEVICE ? of->send.ordinal : call->comm->device;
}

/* Loading a kernel may wait for the GPU's work, so it must come before this call is part of it. */
static ncclResult_t prepare_division(struct call *call, enum gpu_pointer_kind output)
{
	struct fault fault;
	int code = 0;

	if (output == GPU_POINTER_HOST)
		return report(ncclInvalidArgument, call->function,
			      "an integer average on a stream is divided by the GPU, which cannot "
			      "reach the receive buffer; use GPU or pinned memory");
	call->recv_for_kernels = call->recv;
	if (output == GPU_POINTER_PINNED)
		code = gpu_host_address(call->gpu, call->recv, &call->recv_for_kernels, &fault);
	if (code == 0)
		code = gpu_kernels_load(call->gpu, &fault);
	return cuda_report(call->function, code, &fault);
}

ncclResult_t streams_place(struct call *call)
{
	struct gpu_capture capture = { 0 };
	struct whereabouts of;
	struct fault fault;
	ncclResult_t result;
	int ordinal, code;

	/* The CPU divides a host average, so that one must not rest on a late answer. */
	if (!call->stream && !cuda_is_loaded() && !call_averages_integers(call))
		return ncclSuccess;
	if ((result = locate(call, &of)) || !is_gpu_work(call, &of))
		return result;
	ordinal = choose_device(call, &of, &fault);
	if ((result = cuda_report(call->function, ordinal, &fault)) ||
	    (result = cuda_open(call->function, ordinal, &call->gpu)))
		return result;
	/* librail will be called in the primary context, and so cannot tell. */
	code = gpu_stream_is_default(call->stream)
		       ? gpu_stream_check(call->gpu, call->stream, &fault)
		       : 0;
	if (code == 0)
		code = gpu_capture_query(call->gpu, call->stream, &capture, &fault);
	if (code < 0)
		return cuda_report(call->function, code, &fault);
	call->is_captured = code;
	call->capture = capture.id;
	call->scalar_is_on_device = of.scalar.kind != GPU_POINTER_HOST;
	return call_leaves_a_sum(call) ? prepare_division(call, of.recv.kind) : ncclSuccess;
}

static bool needs_a_look(const struct call *calls, const struct call *call)
{
	return call->gpu && (call == calls || call[-1].comm != call->comm ||
			     call[-1].gpu != call->gpu || call[-1].stream != call->stream);
}

ncclResult_t streams_follow_last(const struct call *calls, size_t count)
{
	struct fault fault;
	int code = 0;

	for (const struct call *call = calls; call < calls + count && code == 0; call++) {
		const struct stream_mark *mark = &call->comm->marks[call->is_captured];

		if (!needs_a_look(calls, call) || !mark->event || mark->capture != call->capture)
			continue;
		if (mark->stream != call->stream || mark->gpu != call->gpu ||
		    call->stream == CU_STREAM_PER_THREAD)
			code = gpu_stream_follow(call->gpu, call->stream, mark->event, &fault);
	}
	return cuda_report(calls->function, code, &fault);
}

static int mark_last(const struct call *call, struct fault *fault)
{
	struct stream_mark *mark = &call->comm->marks[call->is_captured];
	CUevent event = mark->gpu == call->gpu ? mark->event : NULL;

	if (!event) {
		int code = gpu_event_create(call->gpu, &event, fault);

		if (code < 0)
			return code;
		gpu_event_destroy(mark->gpu, mark->event);
	}
	*mark = (struct stream_mark){ call->gpu, event, call->stream, call->capture };
	return gpu_event_record(call->gpu, call->stream, event, fault);
}

ncclResult_t streams_mark_last(const struct call *calls, size_t count)
{
	struct fault fault;
	int code = 0;

	for (const struct call *call = calls; call < calls + count && code == 0; call++)
		if (needs_a_look(calls, call))
			code = mark_last(call, &fault);
	return cuda_report(calls->function, code, &fault);
}

static ncclResult_t follow(const struct call *call, cudaStream_t later, cudaStream_t earlier)
{
	CUevent event = NULL;
	struct fault fault;
	int code = gpu_event_create(call->gpu, &event, &fault);

	if (code == 0)
		code = gpu_event_record(call->gpu, earlier, event, &fault);
	if (code == 0)
		code = gpu_stream_follow(call->gpu, later, event, &fault);
	gpu_event_destroy(call->gpu, event);
	return cuda_report(call->function, code, &fault);
}

ncclResult_t streams_divide(const struct call *call, const struct call *group, size_t count)
{
	const struct gpu_fold fold = {
		.type = (enum element_type)call->type,
		.op = REDUCE_AVG,
		.source_count = 1,
		.target_count = 1,
		.sources = &(struct gpu_fold_source){ .data = call->recv_for_kernels, .weight = 1 },
		.targets = &call->recv_for_kernels,
		.count = call->count,
		.divisor = (uint32_t)call->comm->size,
	};
	struct fault fault;
	int code = gpu_fold_run(call->gpu, call->stream, &fold, &fault);
	ncclResult_t result = cuda_report(call->function, code, &fault);

	for (const struct call *other = group; other < group + count && !result; other++)
		if (other->comm == call->comm && other->gpu == call->gpu &&
		    other->stream != call->stream)
			result = follow(call, other->stream, call->stream);
	return result;
}
