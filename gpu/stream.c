#include "gpu/stream.h"

#include <assert.h>
#include <stdlib.h>

#include "gpu/memory.h"

int gpu_stream_create(const struct gpu *gpu, CUstream *stream, struct fault *fault)
{
	int least = 0, greatest = 0;
	int code = GPU_CALL(gpu, fault, cuCtxGetStreamPriorityRange, &least, &greatest);

	if (code < 0)
		return code;
	return GPU_CALL(gpu, fault, cuStreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING,
			greatest);
}

void gpu_stream_destroy(const struct gpu *gpu, CUstream stream)
{
	if (stream)
		GPU_RELEASE(gpu, cuStreamDestroy, stream);
}

int gpu_stream_ordinal(CUstream stream, struct fault *fault)
{
	CUcontext context = NULL;
	int code;

	if (gpu_stream_is_default(stream))
		return gpu_current(fault);
	code = gpu_driver_start(fault);
	if (code == 0)
		code = CUDA_CALL(fault, cuStreamGetCtx, stream, &context);
	if (code == 0)
		code = CUDA_CALL(fault, cuCtxPushCurrent, context);
	if (code < 0)
		return code;
	code = gpu_current(fault);
	cuda.cuCtxPopCurrent(&context);
	return code;
}

/* Its caller's own work is on the default stream of the current context, which may be another. */
static int check_default_stream(const struct gpu *gpu, struct fault *fault)
{
	CUcontext context = NULL;
	CUdevice device = 0;

	if (cuda.cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context || context == gpu->context ||
	    cuda.cuCtxGetDevice(&device) != CUDA_SUCCESS || device != gpu->device)
		return 0;
	return fault_set(fault, -EINVAL,
			 "the default stream is of a context other than GPU %d's primary one; make "
			 "that one current, as cudaSetDevice() does",
			 gpu->info.ordinal);
}

int gpu_stream_check(const struct gpu *gpu, CUstream stream, struct fault *fault)
{
	CUcontext context = NULL;
	int code, ordinal;

	if (gpu_stream_is_default(stream))
		return check_default_stream(gpu, fault);
	code = GPU_CALL(gpu, fault, cuStreamGetCtx, stream, &context);
	if (code < 0 || context == gpu->context)
		return code;
	ordinal = gpu_stream_ordinal(stream, fault);
	if (ordinal < 0)
		return ordinal;
	if (ordinal != gpu->info.ordinal)
		return fault_set(fault, -EINVAL, "the stream is on GPU %d; pass one on GPU %d",
				 ordinal, gpu->info.ordinal);
	return fault_set(
		fault, -EINVAL,
		"the stream is of a context other than GPU %d's primary one; pass one that "
		"the CUDA runtime made",
		ordinal);
}

int gpu_stream_id(const struct gpu *gpu, CUstream stream, uint64_t *id, struct fault *fault)
{
	unsigned long long found = 0;
	struct gpu_capture capture;
	int code = gpu_capture_query(gpu, stream, &capture, fault);

	/* cuda.h does not say so, but asking would break the capture. */
	if (code > 0)
		return fault_set(fault, -EBUSY, "a stream has no id while it is being captured");
	if (code == 0)
		code = GPU_CALL(gpu, fault, cuStreamGetId, stream, &found);
	if (code == 0)
		*id = found;
	return code;
}

/* Leaves the scope. */
static int poll_outcome(struct gpu_scope *scope, CUresult result, const char *call,
			struct fault *fault)
{
	gpu_leave(scope);
	if (result == CUDA_ERROR_NOT_READY)
		return 0;
	return result == CUDA_SUCCESS ? 1 : gpu_check(result, call, fault);
}

int gpu_stream_poll(const struct gpu *gpu, CUstream stream, struct fault *fault)
{
	struct gpu_scope scope = { 0 };
	int code = gpu_enter(gpu, &scope, fault);

	return code < 0 ? code
			: poll_outcome(&scope, cuda.cuStreamQuery(stream), "cuStreamQuery", fault);
}

int gpu_stream_finish(const struct gpu *gpu, CUstream stream, struct fault *fault)
{
	return GPU_CALL(gpu, fault, cuStreamSynchronize, stream);
}

int gpu_event_create(const struct gpu *gpu, CUevent *event, struct fault *fault)
{
	return GPU_CALL(gpu, fault, cuEventCreate, event, CU_EVENT_DISABLE_TIMING);
}

void gpu_event_destroy(const struct gpu *gpu, CUevent event)
{
	if (event)
		GPU_RELEASE(gpu, cuEventDestroy, event);
}

int gpu_event_record(const struct gpu *gpu, CUstream stream, CUevent event, struct fault *fault)
{
	return GPU_CALL(gpu, fault, cuEventRecord, event, stream);
}

int gpu_event_poll(const struct gpu *gpu, CUevent event, struct fault *fault)
{
	struct gpu_scope scope = { 0 };
	int code = gpu_enter(gpu, &scope, fault);

	return code < 0 ? code
			: poll_outcome(&scope, cuda.cuEventQuery(event), "cuEventQuery", fault);
}

int gpu_event_finish(const struct gpu *gpu, CUevent event, struct fault *fault)
{
	return GPU_CALL(gpu, fault, cuEventSynchronize, event);
}

int gpu_stream_follow(const struct gpu *gpu, CUstream stream, CUevent event, struct fault *fault)
{
	return GPU_CALL(gpu, fault, cuStreamWaitEvent, stream, event, 0);
}

int gpu_copy(const struct gpu *gpu, CUstream stream, void *to, const void *from, uint64_t bytes,
	     struct fault *fault)
{
	if (!bytes)
		return 0;
	return GPU_CALL(gpu, fault, cuMemcpyAsync, gpu_address(to), gpu_address(from), bytes,
			stream);
}

int gpu_fill(const struct gpu *gpu, CUstream stream, void *to, uint8_t value, uint64_t bytes,
	     struct fault *fault)
{
	if (!bytes)
		return 0;
	return GPU_CALL(gpu, fault, cuMemsetD8Async, gpu_address(to), value, bytes, stream);
}

static CUstreamBatchMemOpParams encode_step(const struct gpu_word_step *step)
{
	static const unsigned conditions[] = {
		[GPU_WORD_AWAIT_EQUAL] = CU_STREAM_WAIT_VALUE_EQ,
		[GPU_WORD_AWAIT_AT_LEAST] = CU_STREAM_WAIT_VALUE_GEQ,
		[GPU_WORD_AWAIT_ANY_BIT] = CU_STREAM_WAIT_VALUE_AND,
	};
	CUstreamBatchMemOpParams encoded = { .pad = { 0 } };

	/* Waits and writes are laid out alike. */
	encoded.waitValue.address = gpu_address(step->address);
	if (step->is_64_bit)
		encoded.waitValue.value64 = step->value;
	else
		encoded.waitValue.value = (uint32_t)step->value;
	if (step->action == GPU_WORD_WRITE) {
		encoded.operation = step->is_64_bit ? CU_STREAM_MEM_OP_WRITE_VALUE_64
						    : CU_STREAM_MEM_OP_WRITE_VALUE_32;
		encoded.writeValue.flags = CU_STREAM_WRITE_VALUE_DEFAULT;
	} else {
		encoded.operation = step->is_64_bit ? CU_STREAM_MEM_OP_WAIT_VALUE_64
						    : CU_STREAM_MEM_OP_WAIT_VALUE_32;
		encoded.waitValue.flags = conditions[step->action];
	}
	return encoded;
}

int gpu_words(const struct gpu *gpu, CUstream stream, const struct gpu_word_step *steps,
	      unsigned count, struct fault *fault)
{
	CUstreamBatchMemOpParams batch[GPU_MOST_WORD_STEPS];

	assert(count <= GPU_MOST_WORD_STEPS);
	if (!count)
		return 0;
	for (unsigned i = 0; i < count; i++)
		batch[i] = encode_step(&steps[i]);
	return GPU_CALL(gpu, fault, cuStreamBatchMemOp, stream, count, batch, 0);
}

int gpu_write32(const struct gpu *gpu, CUstream stream, void *address, uint32_t value,
		struct fault *fault)
{
	return gpu_await32(gpu, stream, GPU_WORD_WRITE, address, value, fault);
}

int gpu_await32(const struct gpu *gpu, CUstream stream, enum gpu_word_action action,
		const void *address, uint32_t value, struct fault *fault)
{
	struct gpu_word_step step = { .action = action, .address = address, .value = value };

	return gpu_words(gpu, stream, &step, 1, fault);
}

int gpu_capture_query(const struct gpu *gpu, CUstream stream, struct gpu_capture *capture,
		      struct fault *fault)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	struct gpu_capture found = { 0 };
	int code = GPU_CALL(gpu, fault, cuStreamGetCaptureInfo, stream, &status, &found.id,
			    &found.graph, NULL, NULL, NULL);

	if (code < 0 || status == CU_STREAM_CAPTURE_STATUS_NONE)
		return code;
	if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return fault_set(
			fault, -EINVAL,
			"an earlier error has broken the stream's capture; end the capture");
	*capture = found;
	return 1;
}

/* The driver has no way to drop a user object without running its destructor. */
struct attachment {
	CUhostFn release; /* NULL if the graph never took it */
	void *data;
};

static void end_attachment(void *data)
{
	struct attachment *attachment = data;

	if (attachment->release)
		attachment->release(attachment->data);
	free(attachment);
}

int gpu_graph_attach(const struct gpu *gpu, CUgraph graph, CUhostFn release, void *data,
		     struct fault *fault)
{
	struct attachment *attachment = malloc(sizeof(*attachment));
	CUuserObject object = NULL;
	int code;

	if (!attachment)
		return fault_set(fault, -ENOMEM, "out of memory");
	*attachment = (struct attachment){ release, data };
	code = GPU_CALL(gpu, fault, cuUserObjectCreate, &object, attachment, end_attachment, 1,
			CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
	if (code < 0) {
		free(attachment);
		return code;
	}
	code = GPU_CALL(gpu, fault, cuGraphRetainUserObject, graph, object, 1,
			CU_GRAPH_USER_OBJECT_MOVE);
	if (code < 0) {
		attachment->release = NULL;
		GPU_RELEASE(gpu, cuUserObjectRelease, object, 1);
	}
	return code; /* NOLINT(clang-analyzer-unix.Malloc): the user object owns the attachment. */
}
