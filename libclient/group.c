/* Groups: a thread's calls, collected and then posted together. */
#include "libclient/device/progress.h"
#include "libclient/device/tender.h"
#include "libclient/order.h"
#include "libclient/wait.h"

static _Thread_local struct group {
	uint32_t generation; /* a child of fork inherits no group */
	uint32_t depth;
	struct rail_request *first, *last;
	struct fault refusal;
} group;

/* Thread-local storage is slow to reach from a shared library; most programs never need to. */
static _Atomic bool ever_opened;

bool group_is_open(void)
{
	return atomic_load_explicit(&ever_opened, memory_order_relaxed) && group.depth &&
	       group.generation == process_generation;
}

int group_note(int result)
{
	if (result < 0 && group_is_open() && !group.refusal.code)
		group.refusal = *error_slot();
	return result;
}

static int refuse_request(void)
{
	return error_set(RAIL_ERR_ARGUMENT, "within a group the request must be NULL; "
					    "rail_group_end() yields one for all");
}

static void append(struct rail_request *request)
{
	*(group.first ? &group.last->next : &group.first) = request;
	group.last = request;
}

int group_add(struct rail_comm *comm, const struct call *call, rail_request **out)
{
	struct rail_request *request = NULL;
	int r;

	if (out)
		return refuse_request();
	comm_lock(comm);
	r = request_prepare(comm, call, false, &request);
	comm_unlock(comm);
	if (r >= 0)
		append(request);
	return r;
}

int group_submit_on_stream(struct rail_comm *comm, const struct call *call,
			   struct stream_call *stream_call, rail_request **out)
{
	struct rail_request *ticket = NULL;
	int r;

	comm_lock(comm);
	r = out && group_is_open() ? refuse_request() : request_prepare_ticket(comm, call, &ticket);
	comm_unlock(comm);
	if (!ticket) {
		stream_call_free(stream_call);
		return r;
	}
	ticket->stream_call = stream_call;
	rail_group_begin();
	append(ticket);
	return rail_group_end(out);
}

int rail_group_begin(void)
{
	if (!group_is_open()) {
		if (!ever_opened)
			ever_opened = true;
		group.generation = process_generation;
		group.depth = 0;
		group.first = NULL;
		group.refusal.code = 0;
	}
	group.depth++;
	return 0;
}

/* Checks the part of the group that is on the communicator of `first`. */
static int check_comm(struct rail_request *first)
{
	struct rail_comm *comm = first->comm;
	uint32_t sends = 0, receives = 0;
	int r;

	for (struct rail_request *request = first; request; request = request->next) {
		if (request->comm != comm)
			continue;
		request->tallied = true;
		sends += request->operation.descriptor.signature.kind == OP_SEND;
		receives += request->operation.descriptor.signature.kind == OP_RECV;
	}
	comm_lock(comm);
	if (comm->closed)
		r = error_set(RAIL_ERR_ARGUMENT, "a communicator of the group has been destroyed");
	else if (site_failed(&comm->member.site))
		r = site_failure(&comm->member.site, error_slot());
	else
		r = member_check_room(&comm->member, sends, receives, error_slot());
	comm_unlock(comm);
	return r < 0 ? r : helper_start(comm->client);
}

static void discard(struct rail_request *request)
{
	while (request) {
		struct rail_request *next = request->next;

		if (request->is_ticket)
			stream_call_free(request->stream_call);
		comm_lock(request->comm);
		request_retire_and_unlock(request);
		request = next;
	}
}

static void post(struct rail_request *request)
{
	comm_lock(request->comm);
	if (!order_defers(request))
		order_post(request);
	wait_hand_over(request->comm);
	timing_note_pending(&request->comm->member, &request->operation);
	comm_unlock(request->comm);
}

/* Returns the requests that are left to wait for: nobody waits for a stream without asking to. */
static struct rail_request *post_all(struct rail_request *first, bool yields_request,
				     struct attendance *attendance)
{
	for (struct rail_request **link = &first, *request; (request = *link);) {
		request->announces = yields_request;
		if (!request->is_ticket) {
			/* Attending while posting keeps the helper out until all of it is there. */
			attendance_add(attendance, request->comm);
			post(request);
		} else if (yields_request || request->stream_call->blocks_caller) {
			progress_add_call(request->stream_call, request);
		} else {
			progress_add_call(request->stream_call, NULL);
			*link = request->next;
			comm_lock(request->comm);
			request_retire_and_unlock(request);
			continue;
		}
		link = &request->next;
	}
	return first ? first : &finished_request;
}

/* A stream that refuses its work fails the communicators, and so whatever is waited for. */
static int post_with_streams(struct rail_request **first, struct batch *batches,
			     bool yields_request, struct attendance *attendance)
{
	int r;

	tender_lock();
	for (struct batch *batch = batches; batch; batch = batch->next)
		tender_add_batch(batch);
	*first = post_all(*first, yields_request, attendance);
	tender_unlock();
	/* Queueing may block, and a thread that attends must not. */
	attendance_end(attendance);
	r = batches_enqueue(batches);
	for (struct rail_request *request = *first; request && request->comm && !yields_request;
	     request = request->next)
		attendance_add(attendance, request->comm);
	return r;
}

int rail_group_end(rail_request **out)
{
	struct attendance attendance = { 0 };
	struct rail_request *first = group.first;
	struct batch *batches = NULL;
	int r = 0, collected;

	if (!group_is_open())
		return error_set(RAIL_ERR_ARGUMENT, "rail_group_end() without rail_group_begin()");
	if (--group.depth) {
		if (out)
			*out = &finished_request;
		return 0;
	}
	if (group.refusal.code)
		r = error_from(&group.refusal);
	for (struct rail_request *request = first; request && r >= 0; request = request->next)
		r = request->tallied ? 0 : check_comm(request);
	if (r >= 0)
		r = batches_prepare(first, out != NULL, &batches);
	if (r < 0) {
		discard(first);
		return r;
	}
	if (batches)
		r = post_with_streams(&first, batches, out != NULL, &attendance);
	else
		first = post_all(first, out != NULL, &attendance);
	if (!out) {
		request_begin_attention(first, WAITER_FOR_ALL);
		attendance_wait(&attendance, request_is_done, first, NEVER);
	}
	attendance_end(&attendance);
	if (out) {
		*out = first;
		return 0;
	}
	collected = request_collect(first);
	return collected < 0 ? collected : r;
}
