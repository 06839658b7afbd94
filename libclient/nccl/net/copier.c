#include "libclient/nccl/net/copier.h"

#include <stdatomic.h>

#include "gpu/stream.h"

/* Few, since the more streams there are, the likelier one shares a hardware queue with NCCL's. Each
 * holds its GPU open, for the life of the process. */
static _Atomic CUstream streams[GPU_MOST_DEVICES][2];

static int get_stream(int ordinal, enum copy_direction direction, CUstream *stream,
		      struct fault *fault)
{
	CUstream known = streams[ordinal][direction];
	struct gpu *gpu = NULL;
	int code;

	*stream = known;
	if (known)
		return 0;
	code = gpu_open(ordinal, &gpu, fault);
	if (code == 0)
		code = gpu_stream_create(gpu, stream, fault);
	if (code == 0) {
		if (atomic_compare_exchange_strong(&streams[ordinal][direction], &known, *stream))
			return 0;
		gpu_stream_destroy(gpu, *stream);
		*stream = known;
	}
	gpu_close(gpu);
	return code;
}

int copier_open(struct copier *copier, int ordinal, enum copy_direction direction,
		struct fault *fault)
{
	struct gpu *gpu = NULL;
	int code;

	if (copier->gpu && copier->gpu->info.ordinal != ordinal)
		return fault_set(fault, -EINVAL,
				 "it is on GPU %d, and this connection's other memory on GPU %d",
				 ordinal, copier->gpu->info.ordinal);
	if (copier->gpu)
		return 0;
	code = gpu_open(ordinal, &gpu, fault);
	if (code == 0)
		code = get_stream(ordinal, direction, &copier->stream, fault);
	if (code == 0)
		code = gpu_event_create(gpu, &copier->event, fault);
	if (code == 0)
		copier->gpu = gpu;
	else
		gpu_close(gpu);
	return code;
}

/* If the wait fails, the GPU has, and it copies no more. */
void copier_finish(struct copier *copier)
{
	struct fault ignored;

	if (copier->ended != copier->issued)
		gpu_stream_finish(copier->gpu, copier->stream, &ignored);
	copier->ended = copier->recorded = copier->issued;
}

void copier_close(struct copier *copier)
{
	if (!copier->gpu)
		return;
	gpu_event_destroy(copier->gpu, copier->event);
	gpu_close(copier->gpu);
	*copier = (struct copier){ 0 };
}

int copier_start(struct copier *copier, void *to, const void *from, size_t bytes,
		 struct fault *fault)
{
	int code = gpu_copy(copier->gpu, copier->stream, to, from, bytes, fault);

	copier->issued += code == 0;
	return code;
}

int copier_poll(struct copier *copier, struct fault *fault)
{
	int code;

	if (copier->ended != copier->recorded) {
		code = gpu_event_poll(copier->gpu, copier->event, fault);
		if (code <= 0)
			return code;
		copier->ended = copier->recorded;
	}
	if (copier->recorded == copier->issued)
		return 0;
	code = gpu_event_record(copier->gpu, copier->stream, copier->event, fault);
	if (code == 0)
		copier->recorded = copier->issued;
	return code;
}
