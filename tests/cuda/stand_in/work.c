/* Carries out one piece of a stream's work. Addresses are looked up only now, as a GPU does. */
#include <string.h>

#include "base/clock.h"
#include "gpu/kernels/fold_arguments.h"
#include "gpu/memory.h"
#include "tests/cuda/stand_in/memory.h"
#include "tests/cuda/stand_in/queue.h"

#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define LONGEST_NAP_NS (2 * NS_PER_MS)

struct access {
	const struct work *work;
	char *to, *from;
};

static char *reach(const struct work *work, CUdeviceptr address, bool is_write)
{
	struct reach found =
		reach_range(work->stream->context->ordinal, address, work->bytes, is_write);

	if (found.kind == MEMORY_BAD || (found.kind == MEMORY_PAGEABLE && !work->touches_pageable))
		sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
	return found.bytes;
}

static bool is_satisfied(const struct work *work, const void *word)
{
	/* In the top bits, 32 compare as 64 do. */
	unsigned shift = work->bytes == 4 ? 32 : 0;
	uint64_t seen = shift ? rail_load32(word) : rail_load64(word);

	switch (work->condition) {
	case CU_STREAM_WAIT_VALUE_GEQ:
		return (int64_t)((seen - work->value) << shift) >= 0;
	case CU_STREAM_WAIT_VALUE_EQ:
		return seen == work->value;
	case CU_STREAM_WAIT_VALUE_AND:
		return seen & work->value;
	default:
		return ~(seen | work->value) << shift;
	}
}

static void touch_memory(void *argument)
{
	const struct access *access = argument;
	const struct work *work = access->work;
	uint64_t since_ns = clock_now_ns();

	switch (work->kind) {
	case WORK_COPY:
		memmove(access->to, access->from, work->bytes);
		control->copies++;
		control->copied_bytes += work->bytes;
		break;
	case WORK_FILL:
		memset(access->to, (int)work->value, work->bytes);
		control->fills++;
		break;
	case WORK_WRITE:
		control->word_writes++;
		if (work->bytes == 4)
			rail_store32((void *)access->to, (uint32_t)work->value);
		else
			rail_store64((void *)access->to, work->value);
		break;
	default:
		while (!sticky_error && !is_satisfied(work, access->to))
			sleep_ns(MIN(SHORTEST_NAP_NS + (clock_now_ns() - since_ns) / 8,
				     LONGEST_NAP_NS));
		control->word_waits++;
	}
}

static void count_crossing(const struct work *work, CUdeviceptr address, uint64_t bytes,
			   bool is_write)
{
	const struct mapping *mapping = mapping_in(address, 1);
	int here = work->stream->context->ordinal;
	int there = mapping ? mapping->allocation->ordinal : here;

	if (there != here)
		control->peer_bytes[is_write ? here : there][is_write ? there : here] += bytes;
}

static void count_fold(const struct work *work)
{
	const struct fold_arguments *fold = (const void *)work->arguments;
	uint64_t bytes = fold->head_bytes + fold->body_bytes + fold->rest_bytes;

	for (uint32_t i = 0; i < fold->source_count; i++)
		count_crossing(work, gpu_address(fold->sources[i].data), bytes, false);
	for (uint32_t i = 0; !(fold->flags & FOLD_CARRY_OUT) && i < fold->target_count; i++)
		count_crossing(work, gpu_address(fold->targets[i]), bytes, true);
}

static void run_memory_work(const struct work *work)
{
	struct access access = { work, reach(work, work->to, work->kind != WORK_WAIT), NULL };

	if (work->kind == WORK_COPY) {
		access.from = reach(work, work->from, false);
		count_crossing(work, work->from, work->bytes, false);
		count_crossing(work, work->to, work->bytes, true);
	}
	if (sticky_error)
		return;
	pthread_mutex_unlock(&state_lock);
	run_guarded(touch_memory, &access);
	pthread_mutex_lock(&state_lock);
}

/* One at a time in the process, since the real driver may have one thread for them all. */
static void run_host_call(const struct work *work)
{
	static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

	control->host_calls++;
	pthread_mutex_unlock(&state_lock);
	pthread_mutex_lock(&one_at_a_time);
	is_in_callback = true;
	work->function(work->data);
	is_in_callback = false;
	pthread_mutex_unlock(&one_at_a_time);
	pthread_mutex_lock(&state_lock);
}

static void run_kernel(struct work *work)
{
	int ordinal = work->stream->context->ordinal;

	control->launches++;
	if (count_down(&control->fault_countdown)) {
		sticky_error =
			control->fault_result ? control->fault_result : CUDA_ERROR_ILLEGAL_ADDRESS;
		return;
	}
	if (work->is_fold)
		count_fold(work);
	for (size_t at = 0; at + sizeof(uint64_t) <= work->argument_bytes; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, work->arguments + at, sizeof(word));
		if (word >> 32)
			word = translate_argument(ordinal, word);
		memcpy(work->arguments + at, &word, sizeof(word));
	}
	pthread_mutex_unlock(&state_lock);
	run_grid(ordinal, work);
	pthread_mutex_lock(&state_lock);
}

static void await_unpaused(void)
{
	while (control->is_paused) {
		pthread_mutex_unlock(&state_lock);
		sleep_ns(LONGEST_NAP_NS);
		pthread_mutex_lock(&state_lock);
	}
}

void work_run(struct work *work)
{
	if (work->kind == WORK_COPY || work->kind == WORK_KERNEL)
		await_unpaused();
	switch (work->kind) {
	case WORK_MARK:
		if (work->event) {
			work->event->reached_ns = clock_now_ns();
			event_release(work->event);
		}
		break;
	case WORK_FOLLOW:
		place_await(work->followed);
		break;
	case WORK_END_OF_GRAPH:
		graph_release(work->graph);
		break;
	case WORK_HOST_CALL:
		if (!sticky_error)
			run_host_call(work);
		break;
	case WORK_KERNEL:
		if (!sticky_error)
			run_kernel(work);
		break;
	default:
		run_memory_work(work);
	}
}
