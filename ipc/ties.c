#include "ipc/member_internal.h"
#include "ipc/tie_book.h"

#define ATTENDED_FOR_NS (250 * NS_PER_MS) /* two watches, which need not be in step */

static uint32_t slot_of(const struct member *member, const struct operation *operation)
{
	return (uint32_t)(operation->tie.shown - member->area->ties);
}

static void write_label(const struct member *member, const struct operation *operation,
			bool has_sequence)
{
	struct mark *mark = mark_of(&operation->tie.book->page->marks, operation->tie.ticket);
	struct fault label;

	if (has_sequence || operation_is_message(operation))
		member_describe(member, operation, 0, &label);
	else
		fault_set(&label, 0, "a queued %s on communicator %s",
			  operation_name(operation->descriptor.signature.kind), member->site.name);
	text_copy(mark->label, sizeof(mark->label), label.text);
}

/* ---- Posting ---- */

static void enlist(struct member *member, struct operation *operation)
{
	if (list_empty(&member->tied))
		atomic_fetch_or(&member->site.header->followed, BIT(member->site.self));
	list_append(&member->tied, &operation->tie.node);
	member->book = operation->tie.book;
}

static void fail_for_cause(struct member *member, const struct operation *operation)
{
	struct tie_book *book = operation->tie.book;
	struct fault cause, fault;
	uint64_t ticket = book_find_failure(book, operation->tie.chain, &cause);

	if (!ticket)
		return;
	member_describe(member, operation, cause.code, &fault);
	book_append_cause(book, ticket, &cause, member->rank, &fault);
	site_fail(&member->site, &fault);
}

void tie_post(struct member *member, struct operation *operation)
{
	struct operation_tie *tie = &operation->tie;

	enlist(member, operation);
	tie->is_blocked = tie->chain;
	tie->is_held = tie->chain && operation_is_message(operation);
	member->held_messages += tie->is_held;
	if (tie->ticket)
		write_label(member, operation, true);
	if (tie->chain && atomic_load(&tie->book->failures))
		fail_for_cause(member, operation);
}

void tie_show(struct member *member, struct operation *operation)
{
	uint32_t slot = operation->entry ? message_index(operation->entry)
					 : tie_slot_of_collective(operation->sequence);
	struct tie *shown = &member->area->ties[slot];

	/* The daemon never runs it, so it cannot tell when the member has its result. */
	if (operation->small)
		return;
	operation->tie.shown = shown;
	shown->sequence = operation->sequence;
	shown->buffer = operation->tie.buffer;
	shown->is_eager = operation->tie.is_eager;
	atomic_store(&shown->phase, operation->tie.chain ? TIE_WAITING : TIE_STARTED);
	atomic_store(&shown->ticket, operation->tie.ticket);
	member->last_tie += 1 + (member->last_tie == UINT32_MAX);
	atomic_store(&shown->serial, member->last_tie);
	atomic_fetch_or(&member->area->tied[slot / 64], BIT(slot % 64));
	site_ring_daemon(&member->site);
}

void tie_begin(struct tie_book *book, struct operation *operation)
{
	if (!operation->tie.book)
		operation->tie = (struct operation_tie){ .book = book };
}

static bool must_precede(const struct descriptor *earlier, const struct descriptor *later)
{
	return earlier->signature.kind == later->signature.kind && earlier->tag == later->tag &&
	       (earlier->peer == later->peer || earlier->peer == ANY_SOURCE ||
		later->peer == ANY_SOURCE);
}

int tie_keep_order(struct member *member, struct operation *operation, struct fault *fault)
{
	for (struct list *at = member->tied.prev; at != &member->tied; at = at->prev) {
		const struct operation *earlier = CONTAINER_OF(at, struct operation, tie.node);
		const struct tie *shown = earlier->tie.shown;
		uint64_t target;

		if (!earlier->tie.is_held ||
		    !must_precede(&earlier->descriptor, &operation->descriptor) ||
		    atomic_load(&shown->phase) == TIE_STARTED)
			continue;
		tie_begin(member->book, operation);
		target = EDGE_IS_ORDER | ((uint64_t)atomic_load(&shown->serial) * EDGE_ORDER_SLOTS +
					  slot_of(member, earlier));
		if (book_add_edge(member->book, target, &operation->tie.chain, fault) < 0)
			return fault->code;
		/* It stands behind all that this one would. */
		if (earlier->descriptor.peer == operation->descriptor.peer)
			break;
	}
	return 0;
}

int tie_await_failed(struct tie_book *book, const struct member *member,
		     const struct operation *operation, uint32_t *chain, struct fault *fault)
{
	struct operation named = { .descriptor = operation->descriptor,
				   .sequence = operation->sequence,
				   .tie.book = book };
	int r = book_take_mark(book, &named.tie.ticket, fault);

	if (r < 0)
		return r;
	write_label(member, &named, true);
	book_fail_mark(book, named.tie.ticket, &member->failure);
	r = book_add_edge(book, named.tie.ticket, chain, fault);
	book_drop_mark(book, named.tie.ticket);
	return r;
}

int tie_await(struct member *member, struct operation *operation, uint32_t *chain,
	      struct fault *fault)
{
	struct tie_book *book = operation->tie.book;
	struct operation_tie *tie = &operation->tie;
	bool is_posted = list_linked(&operation->node);

	if (tie->ticket)
		return book_add_edge(book, tie->ticket, chain, fault);
	if (book_take_mark(book, &tie->ticket, fault) < 0)
		return fault->code;
	write_label(member, operation, is_posted);
	if (is_posted && !list_linked(&tie->node))
		enlist(member, operation);
	if (tie->shown) {
		atomic_store(&tie->shown->ticket, tie->ticket);
		site_ring_daemon(&member->site);
	} else if (is_posted && (operation->entry || operation->sequence <= member->published)) {
		tie_show(member, operation);
	}
	return book_add_edge(book, tie->ticket, chain, fault);
}

/* ---- Waiting ---- */

bool tie_has_started(struct member *member, struct operation *operation)
{
	struct tie *shown = operation->tie.shown;
	uint32_t phase = atomic_load(&shown->phase);

	if (phase == TIE_WANTS_PAYLOAD) {
		memcpy(message_payload(&member->site, operation->entry, &operation->descriptor),
		       operation->input, descriptor_bytes(&operation->descriptor));
		atomic_store(&shown->phase, TIE_HAS_PAYLOAD);
		site_ring_daemon(&member->site);
	}
	if (phase != TIE_STARTED)
		return false;
	operation->tie.is_held = operation->tie.is_blocked = false;
	member->held_messages--;
	return true;
}

static bool has_unmet_edge(const struct member *member, const struct operation *operation)
{
	for_each_edge(edge, member->book, operation->tie.chain)
		if (!edge_is_met(&member->book->page->marks, member->area, edge))
			return true;
	return false;
}

void ties_check_failures(struct member *member)
{
	uint32_t failures = atomic_load(&member->book->failures);

	if (failures == member->failures_seen)
		return;
	member->failures_seen = failures;
	list_for_each(operation, &member->tied, struct operation, tie.node)
		if (!site_failed(&member->site))
			fail_for_cause(member, operation);
}

/* It goes by the edges and not by the daemon, so that a daemon that is stopped is a stall. */
void ties_watch(struct member *member, uint64_t now_ns)
{
	list_for_each(operation, &member->tied, struct operation, tie.node) {
		struct operation_tie *tie = &operation->tie;
		uint64_t attended_ns = member->book->marks[tie->ticket % MAX_MARKS].attended_ns;

		tie->is_blocked = tie->is_blocked && has_unmet_edge(member, operation);
		operation->attention.is_relayed =
			tie->ticket && attended_ns && now_ns < attended_ns + ATTENDED_FOR_NS;
	}
}

void tie_relay_attention(const struct operation *operation, uint64_t now_ns)
{
	struct tie_book *book = operation->tie.book;

	for_each_edge(edge, book, operation->tie.chain)
		if (!(edge_target(edge) & EDGE_IS_ORDER))
			book->marks[edge_target(edge) % MAX_MARKS].attended_ns = now_ns;
}

/* ---- Ending ---- */

static void withdraw(struct member *member, struct operation *operation)
{
	struct operation_tie *tie = &operation->tie;

	if (tie->shown) {
		uint32_t slot = slot_of(member, operation);

		atomic_store(&tie->shown->serial, 0);
		atomic_fetch_and(&member->area->tied[slot / 64], ~BIT(slot % 64));
	}
	member->held_messages -= tie->is_held;
	list_remove(&tie->node);
	if (list_empty(&member->tied))
		atomic_fetch_and(&member->site.header->followed, ~BIT(member->site.self));
}

static void end_mark(struct member *member, const struct operation *operation)
{
	struct tie_book *book = operation->tie.book;

	if (operation->result < 0)
		book_fail_mark(book, operation->tie.ticket, &member->failure);
	else if (mark_clear(&book->page->marks, operation->tie.ticket) &&
		 marks_take_waiting_threads(&book->page->marks))
		member->site.host->ring_daemon(&member->site);
}

void tie_end(struct member *member, struct operation *operation)
{
	struct operation_tie *tie = &operation->tie;

	if (member && list_linked(&tie->node))
		withdraw(member, operation);
	if (member && tie->ticket)
		end_mark(member, operation);
	if (tie->ticket)
		book_drop_mark(tie->book, tie->ticket);
	tie_drop_chain(tie->book, tie->chain);
	tie->book = NULL;
}
