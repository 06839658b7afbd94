/* The calls that queue copies, fills, waits and writes of words, and host functions. */
#include "tests/cuda/stand_in/memory.h"
#include "tests/cuda/stand_in/queue.h"

#define MOST_BATCH 255

static enum memory_kind kind_at(CUstream stream, CUdeviceptr address, uint64_t bytes, bool is_write)
{
	return reach_range(stream->context->ordinal, address, bytes, is_write).kind;
}

/* With pageable memory, or from host to host, the real driver may wait for the stream, so this one
 * does. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
	struct work copy = { .kind = WORK_COPY, .to = to, .from = from, .bytes = bytes };
	enum memory_kind target, source;

	ENTER(QUEUES);
	TRY(stream_resolve(&stream));
	if (!bytes)
		return CUDA_SUCCESS;
	target = kind_at(stream, to, bytes, true);
	source = kind_at(stream, from, bytes, false);
	if (target == MEMORY_BAD || source == MEMORY_BAD ||
	    (to != from && to < from + bytes && from < to + bytes))
		return CUDA_ERROR_INVALID_VALUE;
	copy.touches_pageable = target == MEMORY_PAGEABLE || source == MEMORY_PAGEABLE;
	TRY(stream_submit(stream, &copy, NULL));
	if ((!copy.touches_pageable && (target != MEMORY_PINNED || source != MEMORY_PINNED)) ||
	    stream->capture)
		return CUDA_SUCCESS;
	control->synchronizations++;
	return place_await(stream_end(stream));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
	struct work fill = { .kind = WORK_FILL, .to = to, .bytes = bytes, .value = value };

	ENTER(QUEUES);
	TRY(stream_resolve(&stream));
	if (!bytes)
		return CUDA_SUCCESS;
	if (kind_at(stream, to, bytes, true) <= MEMORY_PAGEABLE)
		return CUDA_ERROR_INVALID_VALUE;
	return stream_submit(stream, &fill, NULL);
}

static CUresult decode_word_work(CUstream stream, const CUstreamBatchMemOpParams *step,
				 struct work *work)
{
	CUstreamBatchMemOpType type = step->operation;
	bool is_write =
		type == CU_STREAM_MEM_OP_WRITE_VALUE_32 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
	bool is_wide =
		type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
	enum memory_kind kind;

	*work = (struct work){
		.kind = is_write ? WORK_WRITE : WORK_WAIT,
		.to = step->waitValue.address,
		.bytes = is_wide ? 8 : 4,
		.value = is_wide ? step->waitValue.value64 : step->waitValue.value,
		.condition = step->waitValue.flags,
	};
	if ((!is_write && !is_wide && type != CU_STREAM_MEM_OP_WAIT_VALUE_32) ||
	    (is_wide && !machine.has_64_bit) || (work->condition & CU_STREAM_WAIT_VALUE_FLUSH))
		return CUDA_ERROR_NOT_SUPPORTED;
	kind = kind_at(stream, work->to, work->bytes, is_write);
	if (work->to % work->bytes || work->condition > CU_STREAM_WAIT_VALUE_NOR ||
	    (kind != MEMORY_DEVICE && kind != MEMORY_PINNED))
		return CUDA_ERROR_INVALID_VALUE;
	/* Pinned memory goes by its device address here. */
	if (work->to - region_at(work->to)->start >= region_at(work->to)->bytes)
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

static CUresult submit_words(CUstream stream, const CUstreamBatchMemOpParams *steps, unsigned count)
{
	struct work work;

	TRY(stream_resolve(&stream));
	for (unsigned i = 0; i < count; i++)
		TRY(decode_word_work(stream, &steps[i], &work));
	for (unsigned i = 0; i < count; i++) {
		decode_word_work(stream, &steps[i], &work);
		TRY(stream_submit(stream, &work, NULL));
	}
	return CUDA_SUCCESS;
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, CUstreamBatchMemOpParams *steps,
			       unsigned flags)
{
	ENTER(QUEUES);
	if (!count || count > MOST_BATCH || flags)
		return CUDA_ERROR_INVALID_VALUE;
	return submit_words(stream, steps, count);
}

#define WORD_CALL(name, type, field, action)                                           \
	CUresult name(CUstream stream, CUdeviceptr address, type word, unsigned flags) \
	{                                                                              \
		CUstreamBatchMemOpParams step = {                                      \
			.waitValue = { .operation = (action),                          \
				       .address = address,                             \
				       .field = word,                                  \
				       .flags = flags },                               \
		};                                                                     \
                                                                                       \
		ENTER(QUEUES);                                                         \
		return submit_words(stream, &step, 1);                                 \
	}

WORD_CALL(cuStreamWaitValue32_v2, uint32_t, value, CU_STREAM_MEM_OP_WAIT_VALUE_32)
WORD_CALL(cuStreamWaitValue64_v2, uint64_t, value64, CU_STREAM_MEM_OP_WAIT_VALUE_64)
WORD_CALL(cuStreamWriteValue32_v2, uint32_t, value, CU_STREAM_MEM_OP_WRITE_VALUE_32)
WORD_CALL(cuStreamWriteValue64_v2, uint64_t, value64, CU_STREAM_MEM_OP_WRITE_VALUE_64)

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
	struct work work = { .kind = WORK_HOST_CALL, .function = function, .data = data };

	ENTER(QUEUES);
	TRY(stream_resolve(&stream));
	return function ? stream_submit(stream, &work, NULL) : CUDA_ERROR_INVALID_VALUE;
}
