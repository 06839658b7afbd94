#include "libclient/request.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/cpu.h"
#include "libclient/after.h"
#include "libclient/immediate.h"
#include "libclient/order.h"
#include "libclient/recorder.h"
#include "libclient/wait.h"

/* A larger output would not have stayed in its rank's cache. */
#define CACHED_OUTPUT_BYTES (8 * MIB)
/* With a larger buffer, scratch would begin to push it out of that cache. */
#define STAGED_BYTES (256 * KIB)

struct rail_request finished_request = { .done = true };

static void release_allocations(struct rail_request *request)
{
	for (size_t i = 0; i < ARRAY_SIZE(request->allocations); i++) {
		if (request->allocations[i])
			atomic_fetch_sub(&request->allocations[i]->users, 1);
		request->allocations[i] = NULL;
	}
}

static void make_spare(struct rail_request *request)
{
	release_allocations(request);
	if (request->operation.tie.book)
		tie_end(NULL, &request->operation);
	request->is_spare = true;
	request->next = request->comm->spare_requests;
	request->comm->spare_requests = request;
}

void request_retire_and_unlock(struct rail_request *request)
{
	make_spare(request);
	comm_unref_and_unlock(request->comm);
}

void request_free_spares(struct rail_comm *comm)
{
	while (comm->spare_requests) {
		struct rail_request *request = comm->spare_requests;

		comm->spare_requests = request->next;
		free(request->table);
		free(request->trace_afters);
		free(request);
	}
}

/* Keeps the buffer's allocation, if it has one, from being freed; with `ref`, also shares it. */
static int use_buffer(struct rail_comm *comm, const void *buffer, uint64_t bytes,
		      struct allocation **allocation, struct buffer_ref *ref)
{
	int r = bytes ? memory_use(comm->client, buffer, bytes, allocation) : 0;

	if (!*allocation || !ref)
		return r;
	*ref = allocation_ref(*allocation, buffer);
	return mappings_expose(comm, *allocation);
}

/*
 * Where each rank's result is different, or is mostly the others' inputs, a rank that waits does
 * best to write its own: half as many cache lines change cores. It does so by calling its output
 * private.
 */
static bool writes_own_output(const struct rail_comm *comm, const struct call *call)
{
	enum operation_kind kind = call->descriptor.signature.kind;

	return (kind == OP_ALLGATHER || kind == OP_ALLGATHERV || kind == OP_REDUCE_SCATTER ||
		kind == OP_ALLTOALL || kind == OP_ALLTOALLV) &&
	       call->output_bytes <= CACHED_OUTPUT_BYTES && comm->client->claims &&
	       site_is_alone(&comm->member.site);
}

/*
 * A line of a shared buffer changes cores twice: to the rank that works on it, and back. A line of
 * scratch does so once. So two ranks that wait on cores of their own may gain by staging.
 */
static bool prefers_staging(const struct rail_comm *comm, const struct call *call)
{
	const struct member *member = &comm->member;
	bool is_message = call->descriptor.signature.kind >= OP_SEND;

	if (!cpu_moves_lines_slowly() || !comm->client->claims || call->blocks ||
	    descriptor_bytes(&call->descriptor) > STAGED_BYTES || (!is_message && comm->size != 2))
		return false;
	return member_awaited_for(member, is_message ? call->descriptor.peer : ANY_SOURCE) ==
	       AWAITED_ELSEWHERE;
}

/* With `is_attended`, its caller does nothing but wait for it. */
static int use_buffers(struct rail_request *request, const struct call *call, bool may_share,
		       bool is_attended)
{
	struct descriptor *descriptor = &request->operation.descriptor;
	bool share = may_share && !(is_attended && prefers_staging(request->comm, call));
	bool keep_output = is_attended && writes_own_output(request->comm, call);
	int r = use_buffer(request->comm, call->input, call->input_bytes, &request->allocations[0],
			   share && !call->input_is_overwritten ? &descriptor->input : NULL);

	return r < 0 ? r
		     : use_buffer(request->comm, call->output, call->output_bytes,
				  &request->allocations[1],
				  share && !keep_output ? &descriptor->output : NULL);
}

/* An empty block is nowhere, whatever its offset says. */
static uint64_t place_block(struct blocks blocks, uint32_t rank, uint64_t *packed, uint64_t *offset)
{
	uint64_t count = blocks.counts ? blocks.counts[rank] : 0;

	*offset = !count ? 0 : blocks.offsets ? blocks.offsets[rank] : *packed;
	*packed += count;
	return count;
}

void table_fill(struct block_row *table, uint32_t ranks, const struct block_sides *blocks)
{
	uint64_t sent = 0, received = 0;

	for (uint32_t rank = 0; rank < ranks; rank++) {
		struct block_row *row = &table[rank];

		row->send_count = place_block(blocks->sent, rank, &sent, &row->send_offset);
		row->recv_count = place_block(blocks->received, rank, &received, &row->recv_offset);
	}
}

static int copy_table(struct rail_request *request, const struct block_sides *blocks)
{
	if (!request->table)
		request->table = calloc(request->comm->size, sizeof(*request->table));
	if (!request->table)
		return error_from_errno(ENOMEM, "copy the counts");
	table_fill(request->table, request->comm->size, blocks);
	request->operation.table = request->table;
	return 0;
}

static inline struct rail_request *take_request(struct rail_comm *comm)
{
	struct rail_request *request = comm->spare_requests;

	if (request)
		comm->spare_requests = request->next;
	else
		request = calloc(1, sizeof(*request));
	if (!request)
		return NULL;
	request->comm = comm;
	request->next = NULL;
	atomic_store_explicit(&request->done, false, memory_order_relaxed);
	request->announces = request->tallied = request->is_spare = request->is_ticket = false;
	request->recording = RECORDING_NOTHING;
	request->trace_after_count = 0;
	atomic_store_explicit(&request->trace_mark, 0, memory_order_relaxed);
	return request;
}

int request_prepare_ticket(struct rail_comm *comm, const struct call *call,
			   struct rail_request **out)
{
	struct rail_request *ticket = take_request(comm);

	if (!ticket)
		return error_from_errno(ENOMEM, "make a request");
	ticket->operation = (struct operation){ .descriptor = call->descriptor };
	ticket->report = NULL;
	ticket->is_ticket = true;
	comm->references++;
	*out = ticket;
	return 0;
}

static struct sample sample_of(struct rail_comm *comm, const struct call *call)
{
	return timing_sample(&comm->sampler, MAX(call->input_bytes, call->output_bytes));
}

static int prepare(struct rail_comm *comm, const struct call *call, bool is_blocking,
		   struct sample sample, struct rail_request **out)
{
	struct rail_request *request = take_request(comm);
	bool is_message = call->descriptor.signature.kind >= OP_SEND, share;
	bool waits = call->chain && *call->chain;
	/* The daemon is to start or finish it, so it must reach the buffers, however small. */
	bool is_chained = call->chain || call->flags & RAIL_AWAITED;
	struct operation *operation;
	int r = 0;

	if (!request)
		return error_from_errno(ENOMEM, "make a request");
	request->report = call->report;
	operation = &request->operation;
	operation->descriptor = call->descriptor;
	operation->input = call->input;
	operation->output = call->output;
	operation->input_bytes = call->input_bytes;
	operation->table = NULL;
	operation->timeout_ns = call->timeout_ns;
	operation->small = !is_message && !is_chained &&
			   collective_is_small(comm, call->input_bytes, call->output_bytes);
	share = is_message && !is_chained
			? call->input_bytes + call->output_bytes > MESSAGE_EAGER_BYTES
			: !operation->small;
	/* A blocking call that copies through the segment anyway has no need to look them up. */
	if (share || !is_blocking)
		r = use_buffers(request, call, share, is_blocking && !is_chained);
	if (r >= 0 && call->blocks)
		r = copy_table(request, call->blocks);
	if (r < 0) {
		make_spare(request);
		return r;
	}
	if (waits)
		after_adopt(request, call);
	if (call->chain)
		recorder_note_afters(request, call);
	timing_begin(operation, sample);
	comm->references++;
	*out = request;
	return 0;
}

int request_prepare(struct rail_comm *comm, const struct call *call, bool is_blocking,
		    struct rail_request **out)
{
	return prepare(comm, call, is_blocking, sample_of(comm, call), out);
}

int request_post(struct rail_request *request, struct fault *fault)
{
	return recorder_is_on(request->comm)
		       ? recorder_post(request, fault)
		       : member_post(&request->comm->member, &request->operation, fault);
}

static int post_in_order(struct rail_request *request)
{
	struct fault fault;

	if (order_defers(request))
		return 0;
	return request_post(request, &fault) < 0 ? error_from(&fault) : 0;
}

/* With the lock. Most small operations end in the first polls, without it being dropped. */
static int post_and_wait(struct rail_comm *comm, struct rail_request *request, uint64_t wait_ns,
			 bool is_shown)
{
	int r = 0;

	wait_enter(comm);
	if (is_shown)
		member_adopt(&comm->member, &request->operation);
	else
		r = post_in_order(request);
	if (r >= 0)
		wait_briefly(comm, &request->done);
	if (r >= 0 && !atomic_load_explicit(&request->done, memory_order_relaxed)) {
		struct attendance attendance = { .count = 1, .comms = { comm } };

		timing_note_pending(&comm->member, &request->operation);
		comm_unlock(comm);
		request_begin_attention(request, WAITER_FOR_ALL);
		attendance_wait(&attendance, request_is_done, request,
				wait_ns == NEVER ? NEVER : clock_after(clock_now_ns(), wait_ns));
		attendance_end(&attendance);
		request_end_attention(request);
		comm_lock(comm);
	} else {
		wait_leave(comm);
	}
	return r;
}

static int post_and_leave(struct rail_comm *comm, struct rail_request *request)
{
	int r = post_in_order(request);

	if (r < 0)
		return r;
	wait_hand_over(comm);
	timing_note_pending(&comm->member, &request->operation);
	return r;
}

/* With the lock. */
static int result_of(const struct rail_request *request)
{
	return request->operation.result < 0 ? error_from(&request->comm->member.failure) : 0;
}

/* With the lock, which it drops. */
static int submit(struct rail_comm *comm, const struct call *call, struct sample sample,
		  bool is_shown, rail_request **out)
{
	uint64_t wait_ns = out ? call->wait_ns : NEVER;
	struct rail_request *request = NULL;
	int r = prepare(comm, call, !out, sample, &request);

	if (r < 0) {
		comm_unlock(comm);
		return r;
	}
	request->announces = out != NULL;
	r = wait_ns ? post_and_wait(comm, request, wait_ns, is_shown)
		    : post_and_leave(comm, request);
	if (r >= 0 && out) {
		comm_unlock(comm);
		*out = request;
		return 0;
	}
	r = r < 0 ? r : result_of(request);
	request_retire_and_unlock(request);
	return r;
}

int request_submit(struct rail_comm *comm, const struct call *call, rail_request **out)
{
	enum immediacy outcome;
	struct sample sample;
	int r;

	if (group_is_open())
		return group_add(comm, call, out);
	r = out ? helper_start(comm->client) : 0;
	if (r < 0)
		return r;
	comm_lock(comm);
	sample = sample_of(comm, call);
	outcome = out ? IMMEDIATE_NOT_BEGUN : immediate_try(comm, call, sample);
	if (outcome != IMMEDIATE_DONE)
		return submit(comm, call, sample, outcome == IMMEDIATE_SHOWN, out);
	comm_unlock(comm);
	return 0;
}

void request_ended(struct member *member, struct operation *operation)
{
	struct rail_request *request = CONTAINER_OF(operation, struct rail_request, operation);
	struct rail_client *client = CONTAINER_OF(member, struct rail_comm, member)->client;

	release_allocations(request);
	if (operation->tie.book)
		tie_end(member, operation);
	timing_end(member, operation);
	recorder_note_end(request);
	if (request->report && !operation->result)
		*request->report =
			(rail_received){ (int)operation->source, operation->received_count };
	/* Its collector needs the lock that the caller holds, so the request stays this one. */
	atomic_store(&request->done, true);
	if (atomic_load(&client->waiters_asleep))
		client_page_wake(client->page, SLEEPER_WAITER);
	if (request->announces && client->completion_fd >= 0)
		eventfd_write(client->completion_fd, 1);
}

void request_fail(struct rail_request *request)
{
	struct member *member = &request->comm->member;

	if (!member->failure.code)
		site_failure(&member->site, &member->failure);
	request->operation.result = member->failure.code;
	request_ended(member, &request->operation);
}

void request_begin_attention(struct rail_request *request, enum waiter waiter)
{
	for (; request; request = request->next) {
		if (atomic_load(&request->done))
			continue;
		attention_begin(&request->operation.attention, waiter);
		recorder_note_waiter(request, waiter);
	}
}

void request_end_attention(struct rail_request *request)
{
	for (; request && request->comm; request = request->next)
		attention_end(&request->operation.attention);
}

bool request_is_done(void *context)
{
	for (const struct rail_request *request = context; request; request = request->next)
		if (!atomic_load(&request->done))
			return false;
	return true;
}

int request_collect(struct rail_request *request)
{
	int r = 0;

	while (request && request->comm) {
		struct rail_request *next = request->next;

		comm_lock(request->comm);
		r = r < 0 ? r : result_of(request);
		recorder_note_collection(request);
		request_retire_and_unlock(request);
		request = next;
	}
	return r;
}
