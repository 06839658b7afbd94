#include "libclient/after.h"

#include "ipc/tie_book.h"

_Static_assert(RAIL_MAX_AWAITED == MAX_MARKS, "rail.h states the limit");
_Static_assert(RAIL_MAX_DEPENDENCIES == MAX_EDGES, "rail.h states the limit");

static int check_awaited(const struct rail_comm *comm, const struct rail_request *request,
			 size_t index)
{
	if (request && request->is_spare)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rail_options.after[%zu] has been collected already; set such an "
				 "entry to NULL",
				 index);
	for (; request && request->comm; request = request->next)
		if (request->comm->client != comm->client)
			return error_set(
				RAIL_ERR_ARGUMENT,
				"rail_options.after[%zu] belongs to another client; wait for "
				"it before this call",
				index);
	return 0;
}

/* A small receive was posted as private, and the daemon must now be able to finish it. */
static int share_receive(struct rail_request *request)
{
	const struct allocation *allocation = request->allocations[1];
	struct operation *operation = &request->operation;
	int r;

	if (operation->descriptor.signature.kind != OP_RECV || !allocation || operation->tie.shown)
		return 0;
	r = mappings_expose(request->comm, allocation);
	if (r >= 0)
		operation->tie.buffer = allocation_ref(allocation, operation->output);
	return r;
}

/* With its communicator's lock. */
static int await_one(struct rail_request *request, uint32_t *chain)
{
	struct tie_book *book = &request->comm->client->ties;
	struct member *member = &request->comm->member;
	struct operation *operation = &request->operation;
	int r;

	if (atomic_load(&request->done))
		return operation->result < 0
			       ? tie_await_failed(book, member, operation, chain, error_slot())
			       : 0;
	tie_begin(book, operation);
	r = share_receive(request);
	return r < 0 ? r : tie_await(member, operation, chain, error_slot());
}

int after_gather(struct rail_comm *comm, const struct call *call)
{
	int r = 0;

	if (!call->after)
		return error_null("rail_options.after");
	for (size_t i = 0; r >= 0 && i < call->after_count; i++)
		r = check_awaited(comm, call->after[i], i);
	for (size_t i = 0; r >= 0 && i < call->after_count; i++) {
		for (struct rail_request *each = call->after[i]; r >= 0 && each && each->comm;
		     each = each->next) {
			comm_lock(each->comm);
			r = await_one(each, call->chain);
			comm_unlock(each->comm);
		}
	}
	return r;
}

void after_adopt(struct rail_request *request, const struct call *call)
{
	struct operation *operation = &request->operation;
	const struct descriptor *descriptor = &operation->descriptor;

	tie_begin(&request->comm->client->ties, operation);
	operation->tie.chain = *call->chain;
	operation->tie.buffer =
		descriptor->signature.kind == OP_SEND ? descriptor->input : descriptor->output;
	*call->chain = 0;
}

static void pass_on_failure(struct rail_comm *comm, enum operation_kind kind, uint32_t chain)
{
	struct tie_book *book = &comm->client->ties;
	struct member *member = &comm->member;
	struct fault cause, fault;
	uint64_t ticket = book_find_failure(book, chain, &cause);

	if (!ticket)
		return;
	fault_set(&fault, cause.code, "a queued %s on communicator %s", operation_name(kind),
		  member->site.name);
	book_append_cause(book, ticket, &cause, member->rank, &fault);
	site_fail(&member->site, &fault);
}

bool after_poll(struct rail_comm *comm, enum operation_kind kind, struct awaited *awaited)
{
	struct tie_book *book = &comm->client->ties;
	uint32_t failures = atomic_load(&book->failures);

	if (failures != awaited->failures_seen)
		pass_on_failure(comm, kind, awaited->chain);
	awaited->failures_seen = failures;
	/* An edge keeps its mark from being used again, and a mark that has failed stays set. */
	for_each_edge(edge, book, awaited->chain)
		if (atomic_load(&mark_of(&book->page->marks, edge_target(edge))->ticket))
			return false;
	after_drop(comm, awaited);
	return true;
}

void after_drop(struct rail_comm *comm, struct awaited *awaited)
{
	if (awaited->chain)
		tie_drop_chain(&comm->client->ties, awaited->chain);
	awaited->chain = 0;
}
