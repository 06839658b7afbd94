#include "libclient/recorder.h"

#include <stdlib.h>

#include "base/spin.h"

static bool is_traced(const struct rail_comm *comm)
{
	const struct site *site = &comm->member.site;

	return atomic_load_explicit(&site->header->traced, memory_order_relaxed) >> site->self & 1;
}

static struct trace_record *record_at(const struct recorder *recorder, uint64_t ahead)
{
	return &recorder->ring->records[(recorder->head + ahead) % TRACE_RING_RECORDS];
}

/* The daemon's line is read only when the room that was last seen has run out. */
static inline bool has_room(struct recorder *recorder, uint64_t records)
{
	if (recorder->head + records <= recorder->limit)
		return true;
	/* Pairs with the daemon's release of `tail`: it has copied what lies before. */
	recorder->limit = atomic_load_explicit(&recorder->ring->tail, memory_order_acquire) +
			  TRACE_RING_RECORDS;
	return recorder->head + records <= recorder->limit;
}

static void publish(struct recorder *recorder, uint64_t records)
{
	recorder->head += records;
	atomic_store_explicit(&recorder->ring->head, recorder->head, memory_order_release);
}

static uint64_t take_mark(struct recorder *recorder)
{
	uint64_t ticks = trace_ticks();

	recorder->last_mark = MAX(ticks, recorder->last_mark + 1);
	return recorder->last_mark;
}

static void begin(struct rail_request *request, uint64_t mark)
{
	request->recording = RECORDING_OPERATION;
	atomic_store_explicit(&request->trace_mark, mark, memory_order_relaxed);
	atomic_store_explicit(&request->awaited_ticks, 0, memory_order_relaxed);
}

int recorder_post(struct rail_request *request, struct fault *fault)
{
	struct operation *operation = &request->operation;
	struct descriptor *descriptor = &operation->descriptor;
	struct rail_comm *comm = request->comm;
	struct recorder *recorder = &comm->recorder;
	int r;

	/* A meeting that borrows nothing only opens a call in slices, which show by themselves. */
	if (!is_traced(comm) || (descriptor->signature.is_meeting && !operation->loan))
		return member_post(&comm->member, operation, fault);
	if (descriptor->signature.kind >= OP_SEND) {
		begin(request, take_mark(recorder));
		if (descriptor->signature.kind == OP_SEND)
			descriptor->trace_mark = recorder->last_mark;
		else
			cpu_prefetch_to_write(record_at(recorder, 3));
		return member_post(&comm->member, operation, fault);
	}
	/* A collective never ends within the call, so this is done while the others hear of it. */
	r = member_post(&comm->member, operation, fault);
	if (r < 0)
		return r;
	cpu_prefetch_to_write(record_at(recorder, 2));
	begin(request, take_mark(recorder));
	return 0;
}

static void write_rows(struct recorder *recorder, uint64_t ahead, const struct block_row *table,
		       uint32_t ranks)
{
	for (uint32_t rank = 0; rank < ranks; rank++) {
		struct trace_record *record =
			record_at(recorder, ahead + rank / TRACE_ROWS_PER_RECORD);

		if (rank % TRACE_ROWS_PER_RECORD == 0)
			*record = (struct trace_record){ .kind = TRACE_ROWS, .peer = rank };
		record->rows[rank % TRACE_ROWS_PER_RECORD] =
			(struct trace_row){ table[rank].send_count, table[rank].recv_count };
	}
}

static inline void describe(const struct rail_request *request, struct trace_record *record)
{
	const struct operation *operation = &request->operation;
	struct signature signature = operation->descriptor.signature;

	record->ended = trace_ticks();
	record->began = atomic_load_explicit(&request->trace_mark, memory_order_relaxed);
	record->count = signature.count;
	record->number = operation->sequence;
	record->mark = 0;
	record->peer = signature.root;
	record->kind = signature.kind;
	record->type = signature.type;
	record->op = signature.op;
	record->flags = signature.exact ? TRACE_EXACT : 0;
	if (signature.kind >= OP_SEND) {
		record->number = operation->descriptor.tag;
		record->peer = (uint32_t)operation->descriptor.peer;
	}
	if (operation->result) {
		record->flags |= TRACE_FAILED;
	} else if (signature.kind == OP_RECV) {
		record->count = operation->received_count;
		record->peer = operation->source;
		record->mark = operation->matched_mark;
	}
}

/* Out of line, so that the usual operation saves no registers for it. */
static __attribute__((noinline)) void write_in_general(struct rail_request *request)
{
	const struct block_row *table = request->operation.table;
	struct rail_comm *comm = request->comm;
	struct recorder *recorder = &comm->recorder;
	uint64_t rows = table ? div_round_up(comm->size, TRACE_ROWS_PER_RECORD) : 0;
	uint64_t records = 1 + rows + request->trace_after_count;

	request->recording = RECORDING_NOTHING;
	if (!is_traced(comm))
		return;
	if (!has_room(recorder, records)) {
		counter_add(&recorder->ring->dropped_operations, 1);
		return;
	}
	describe(request, record_at(recorder, 0));
	if (table)
		write_rows(recorder, 1, table, comm->size);
	for (uint32_t i = 0; i < request->trace_after_count; i++)
		*record_at(recorder, 1 + rows + i) = request->trace_afters[i];
	publish(recorder, records);
	request->recording = RECORDING_WAIT;
}

void recorder_write_operation(struct rail_request *request)
{
	struct recorder *recorder = &request->comm->recorder;

	if (request->operation.table || request->trace_after_count ||
	    recorder->head >= recorder->limit || !is_traced(request->comm)) {
		write_in_general(request);
		return;
	}
	describe(request, record_at(recorder, 0));
	publish(recorder, 1);
	request->recording = RECORDING_WAIT;
}

void recorder_write_wait(const struct rail_request *request)
{
	uint64_t awaited = atomic_load_explicit(&request->awaited_ticks, memory_order_relaxed), now;
	struct recorder *recorder = &request->comm->recorder;

	/* A request may be collected after its communicator, and so the segment, has gone. */
	if (request->comm->closed || !is_traced(request->comm))
		return;
	if (!has_room(recorder, 1)) {
		counter_add(&recorder->ring->dropped_waits, 1);
		return;
	}
	now = trace_ticks();
	*record_at(recorder, 0) = (struct trace_record){
		.kind = TRACE_WAIT,
		.began = awaited ? awaited : now,
		.ended = now,
		.mark = atomic_load_explicit(&request->trace_mark, memory_order_relaxed),
	};
	publish(recorder, 1);
}

static void note_after(struct rail_request *request, const struct rail_request *earlier)
{
	uint64_t mark = atomic_load_explicit(&earlier->trace_mark, memory_order_relaxed);
	uint32_t count = request->trace_after_count;
	struct trace_record *afters = request->trace_afters;

	if (!mark || count == RAIL_MAX_DEPENDENCIES)
		return;
	/* The room doubles whenever the count reaches a power of two. */
	if (!(count & (count - 1)))
		afters = reallocarray(afters, MAX(2 * (size_t)count, 1), sizeof(*afters));
	if (!afters)
		return;
	afters[request->trace_after_count++] = (struct trace_record){
		.kind = TRACE_AFTER, .mark = mark, .number = earlier->comm->site_key
	};
	request->trace_afters = afters;
}

void recorder_note_afters(struct rail_request *request, const struct call *call)
{
	for (size_t i = 0; is_traced(request->comm) && i < call->after_count; i++)
		for (const struct rail_request *each = call->after[i]; each && each->comm;
		     each = each->next)
			note_after(request, each);
}

bool recorder_reserve(struct rail_comm *comm, uint64_t records, uint64_t operations)
{
	struct recorder *recorder = &comm->recorder;

	if (comm->closed || !is_traced(comm))
		return false;
	if (has_room(recorder, records))
		return true;
	if (operations)
		counter_add(&recorder->ring->dropped_operations, operations);
	else
		counter_add(&recorder->ring->dropped_waits, 1);
	return false;
}

void recorder_put(struct rail_comm *comm, struct trace_record record)
{
	*record_at(&comm->recorder, 0) = record;
	comm->recorder.head++;
}

void recorder_put_rows(struct rail_comm *comm, const struct block_row *table)
{
	write_rows(&comm->recorder, 0, table, comm->size);
	comm->recorder.head += div_round_up(comm->size, TRACE_ROWS_PER_RECORD);
}

void recorder_publish(struct rail_comm *comm)
{
	publish(&comm->recorder, 0);
}
