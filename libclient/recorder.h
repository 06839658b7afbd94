/*
 * Records a member's operations for `railctl trace` (ipc/trace_ring.h). While that is off, each
 * hook is one branch. All but recorder_note_waiter() need the communicator's lock.
 */
#pragma once

#include "libclient/request.h"

/* As member_post(), while recorder_is_on(). */
int recorder_post(struct rail_request *request, struct fault *fault);
void recorder_write_operation(struct rail_request *request);
void recorder_write_wait(const struct rail_request *request);

static inline bool recorder_is_on(const struct rail_comm *comm)
{
	return __builtin_expect(
		atomic_load_explicit(&comm->member.site.header->traced, memory_order_relaxed) != 0,
		false);
}

static inline void recorder_note_end(struct rail_request *request)
{
	if (__builtin_expect(request->recording == RECORDING_OPERATION, false))
		recorder_write_operation(request);
}

/* Waiting in several spells is one wait, unless another request could have ended each of them. */
static inline void recorder_note_waiter(struct rail_request *request, enum waiter waiter)
{
	if (waiter == WAITER_NONE ||
	    !atomic_load_explicit(&request->trace_mark, memory_order_relaxed))
		return;
	if (waiter == WAITER_FOR_ANY ||
	    !atomic_load_explicit(&request->awaited_ticks, memory_order_relaxed))
		atomic_store_explicit(&request->awaited_ticks, trace_ticks(), memory_order_relaxed);
}

static inline void recorder_note_collection(const struct rail_request *request)
{
	if (__builtin_expect(request->recording == RECORDING_WAIT, false))
		recorder_write_wait(request);
}

/* For a call with `after`. Without memory, the trace lacks some of these edges. */
void recorder_note_afters(struct rail_request *request, const struct call *call);

/* For graphs. False if tracing is off, or without room: that drops `operations`, or else a wait. */
bool recorder_reserve(struct rail_comm *comm, uint64_t records, uint64_t operations);
/* These fill what is reserved, and the daemon sees none of it until it is published. */
void recorder_put(struct rail_comm *comm, struct trace_record record);
void recorder_put_rows(struct rail_comm *comm, const struct block_row *table);
void recorder_publish(struct rail_comm *comm);
