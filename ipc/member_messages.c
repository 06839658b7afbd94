/* A member's sends and receives. */
#include <stdlib.h>

#include "base/copy.h"
#include "ipc/match.h"
#include "ipc/member_internal.h"

/* Of the next eager payload, so much is fetched ahead. More would hold up the sender for long. */
#define PREPARED_BYTES (8 * KIB)

static inline void prefetch_lines(const void *start, const char *end)
{
	for (const char *line = start; line < end; line += CACHE_LINE)
		cpu_prefetch_to_write(line);
}

static inline void prefetch_entry(const struct message_entry *entry, uint64_t bytes)
{
	prefetch_lines(entry, entry->payload + (bytes <= MESSAGE_INLINE_BYTES ? bytes : 0));
}

static bool is_send(const struct operation *operation)
{
	return operation->descriptor.signature.kind == OP_SEND;
}

static void count_pending(struct member *member, const struct operation *operation, int change)
{
	uint32_t *count = is_send(operation) ? &member->sends : &member->receives;

	*count += (uint32_t)change;
	atomic_store_explicit(is_send(operation) ? &member->area->sends_pending
						 : &member->area->receives_pending,
			      *count, memory_order_relaxed);
}

static void count_done(struct member *member)
{
	_Atomic uint64_t *done = &member->area->messages_done;

	atomic_store_explicit(done, atomic_load_explicit(done, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

static void end_message(struct member *member, struct operation *operation)
{
	count_done(member);
	member_end(member, operation, 0);
}

int member_check_room(const struct member *member, uint32_t sends, uint32_t receives,
		      struct fault *fault)
{
	sends += member->sends;
	receives += member->receives;
	if (sends <= MEMBER_MAX_MESSAGES && receives <= MEMBER_MAX_MESSAGES)
		return 0;
	return fault_set(
		fault, FAULT_LIMIT,
		"rank %u would have %u %s pending on communicator %s, and the limit is %d; "
		"wait for some of them first",
		member->rank, MAX(sends, receives), sends > receives ? "sends" : "receives",
		member->site.name, MEMBER_MAX_MESSAGES);
}

/* It has its entry, and its credit if it is eager, but the daemon hands it over. */
static void hold(struct member *member, struct operation *operation, struct message_entry *entry,
		 bool eager)
{
	entry->descriptor.dependency = operation->tie.chain;
	atomic_store(&entry->state, MESSAGE_WAITING);
	operation->tie.is_eager = eager;
	member->mailbox.promised += eager;
}

static void add_pending(struct member *member, struct operation *operation)
{
	list_append(&member->messages, &operation->node);
	count_pending(member, operation, 1);
	if (operation->tie.book) {
		tie_post(member, operation);
		tie_show(member, operation);
	}
}

static inline struct message_entry *begin_entry(struct member *member, uint32_t id,
						const struct descriptor *descriptor,
						uint64_t began_ns)
{
	struct message_entry *entry = message_at(&member->site, id);

	entry->descriptor = *descriptor;
	underway_begin(&member->area->messages_underway[message_index(id)], began_ns);
	atomic_store_explicit(&entry->early, 0, memory_order_relaxed);
	return entry;
}

static inline void send_eagerly(struct member *member, uint32_t id,
				const struct descriptor *descriptor, const void *input)
{
	struct site *site = &member->site;
	struct message_entry *entry = message_at(site, id);
	/* The descriptor may be the entry's, whose lines the receiver is about to take. */
	uint32_t peer = (uint32_t)descriptor->peer;

	copy_bytes(message_payload(site, id, descriptor), input, descriptor_bytes(descriptor));
	entry->following = mailbox_next_index(&member->mailbox);
	atomic_store_explicit(&entry->state, MESSAGE_POSTED, memory_order_relaxed);
	message_hand_over(site, peer, id);
	mailbox_linger(member, id);
	/* A receive of this member's own may be waiting for it, with nobody polling. */
	if (peer == member->rank)
		site_wake(site, BIT(site->self));
}

/* A receiver last read these lines, and the next send is likely to be like this one. */
static void prepare_next_send(struct member *member, uint64_t bytes)
{
	const struct mailbox *own = &member->site.mailboxes[member->rank];
	uint64_t offset;

	prefetch_entry(&own->entries[mailbox_next_index(&member->mailbox) % MAILBOX_ENTRIES],
		       bytes);
	if (bytes > MESSAGE_INLINE_BYTES && mailbox_find_cells(&member->mailbox, bytes, &offset))
		prefetch_lines(own->arena + offset,
			       own->arena + offset + MIN(bytes, PREPARED_BYTES));
}

FLATTEN bool member_send_now(struct member *member, const struct descriptor *descriptor,
			     const void *input, uint64_t began_ns)
{
	uint64_t bytes = descriptor_bytes(descriptor), offset;
	uint32_t peer = (uint32_t)descriptor->peer, id;
	struct site *site = &member->site;
	bool is_local = site_has_rank(site, peer);
	struct message_entry *entry;

	if (bytes > MESSAGE_EAGER_BYTES || member->sends == MEMBER_MAX_MESSAGES ||
	    member->held_messages || atomic_load(&site->header->departures) ||
	    !mailbox_take_cells(member, bytes, &offset))
		return false;
	id = mailbox_take_entry(member);
	/* The lines that it needs travel together, and not in turn. */
	if (is_local)
		prefetch_entry(message_at(site, id), bytes);
	if (is_local && bytes <= MESSAGE_INLINE_BYTES)
		cpu_prefetch_to_write(&site->members[site->topology->local_of[peer]].match.inbox);
	entry = begin_entry(member, id, descriptor, began_ns);
	entry->descriptor.input = (struct buffer_ref){ .offset = offset, .access = BUFFER_INLINE };
	send_eagerly(member, id, &entry->descriptor, input);
	if (is_local)
		prepare_next_send(member, bytes);
	count_done(member);
	return true;
}

int member_post_message(struct member *member, struct operation *operation, struct fault *fault)
{
	struct descriptor *descriptor = &operation->descriptor;
	uint64_t bytes = descriptor_bytes(descriptor), offset = 0;
	struct site *site = &member->site;
	bool sending = is_send(operation), eager;
	struct message_entry *entry;

	if (member_check_room(member, sending, !sending, fault) < 0 ||
	    (member->held_messages && tie_keep_order(member, operation, fault) < 0))
		return fault->code;
	if (sending && atomic_load(&site->header->departures) &&
	    atomic_load(&site->departures[descriptor->peer].kind) != RANK_PRESENT) {
		member_fail_gone(member, operation, (uint32_t)descriptor->peer);
		return site_failure(site, fault);
	}
	eager = sending && bytes <= MESSAGE_EAGER_BYTES &&
		mailbox_take_cells(member, bytes, &offset);
	/* Out of credit, even an empty send waits for its receive; it still has nothing to move. */
	if (eager || (sending && !bytes))
		descriptor->input =
			(struct buffer_ref){ .offset = offset, .access = BUFFER_INLINE };

	operation->entry = mailbox_take_entry(member);
	entry = begin_entry(member, operation->entry, descriptor, operation->began_ns);
	if (operation->tie.book && operation->tie.chain) {
		hold(member, operation, entry, eager);
		add_pending(member, operation);
		return 0;
	}
	if (eager) {
		send_eagerly(member, operation->entry, descriptor, operation->input);
		end_message(member, operation);
		return 0;
	}
	atomic_store_explicit(&entry->state, MESSAGE_POSTED, memory_order_relaxed);
	message_hand_over(site, sending ? (uint32_t)descriptor->peer : member->rank,
			  operation->entry);
	add_pending(member, operation);
	return 0;
}

void member_forget_message(struct member *member, struct operation *operation)
{
	struct pair_run *run = operation->run;

	count_pending(member, operation, -1);
	operation->run = NULL;
	if (run && member->idle_runs < ARRAY_SIZE(member->runs)) {
		member->runs[member->idle_runs++] = run;
	} else if (run) {
		plan_clear(&run->plan);
		free(run);
	}
}

static void complete(struct member *member, struct operation *operation,
		     struct message_entry *entry)
{
	if (!is_send(operation)) {
		operation->source = message_rank(entry->partner);
		operation->received_count = entry->matched_count;
		operation->matched_mark = entry->matched_mark;
	}
	atomic_store_explicit(&entry->state, MESSAGE_FREE, memory_order_relaxed);
	mailbox_free_entry(member, operation->entry);
	member_forget_message(member, operation);
	end_message(member, operation);
}

/* Copies the payload of the eager send `id`, which is then the sender's again. */
static inline bool copy_eager(struct site *site, uint32_t id, const struct descriptor *receive,
			      void *output)
{
	struct message_entry *send = message_at(site, id);
	const char *payload = send ? message_payload(site, id, &send->descriptor) : NULL;
	uint64_t bytes;

	if (!payload)
		return false;
	bytes = MIN(descriptor_bytes(&send->descriptor), descriptor_bytes(receive));
	copy_bytes(output, payload, bytes);
	message_acknowledge(site, id, bytes);
	return true;
}

/* Not while polling, which would take the lines from a sender that has yet to write them. */
static inline void prefetch_expected(struct member *member, const struct descriptor *receive)
{
	struct site *site = &member->site;
	uint32_t id = member->expected;

	if (id && (receive->peer == ANY_SOURCE || (uint32_t)receive->peer == message_rank(id)))
		prefetch_entry(message_at(site, id), descriptor_bytes(receive));
	cpu_prefetch_to_write(&member->area->match.inbox);
}

bool member_receive_now(struct member *member, const struct descriptor *descriptor, void *output,
			struct receipt *receipt)
{
	struct site *site = &member->site;
	const struct message_entry *send;
	int64_t id = 0;

	if (match_has_news(site, receipt->last_seen)) {
		prefetch_expected(member, descriptor);
		id = match_take_eager(site, descriptor, &receipt->last_seen);
	}
	receipt->needs_posting = id != 0;
	if (id <= 0)
		return false;
	receipt->source = message_rank((uint32_t)id);
	send = message_at(site, (uint32_t)id);
	receipt->count = send->descriptor.signature.count;
	member->expected = site_has_rank(site, receipt->source)
				   ? message_id(receipt->source, send->following % MAILBOX_ENTRIES)
				   : 0;
	if (!copy_eager(site, (uint32_t)id, descriptor, output))
		return false;
	count_done(member);
	return true;
}

static bool open_run(struct member *member, struct operation *operation,
		     const struct message_entry *entry)
{
	struct pair_run *run =
		member->idle_runs ? member->runs[--member->idle_runs] : calloc(1, sizeof(*run));
	bool sending = is_send(operation);

	if (!run) {
		site_fail_as(&member->site, -ENOMEM, "out of memory for a transfer");
		return false;
	}
	/* The slot may not show the pair yet, or may have passed to another pair already. */
	if (pair_run_open(run, &member->site, entry->board / MAX_SLOTS, entry->board % MAX_SLOTS,
			  BIT(sending ? MESSAGE_SENDER : MESSAGE_RECEIVER),
			  sending ? (void *)operation->input : operation->output) &&
	    (sending ? run->pair.send : run->pair.receive) == operation->entry) {
		operation->run = run;
		return true;
	}
	member->runs[member->idle_runs++] = run;
	return false;
}

static bool advance_running(struct member *member, struct operation *operation,
			    const struct message_entry *entry, bool claim)
{
	bool moved = !operation->run;

	if (!operation->run && !open_run(member, operation, entry))
		return false;
	if (!pair_run_is_current(operation->run, &member->site))
		return false;
	moved |= member_advance_run(member, &operation->run->run, claim);
	if (run_is_done(&operation->run->run))
		pair_run_finish(operation->run, &member->site);
	else if (moved)
		underway_advance(member_underway(member, operation), &operation->run->run);
	return moved;
}

/* False while the message is the daemon's to deal with, and if it has ended here. */
static bool pass_tie(struct member *member, struct operation *operation, bool *moved)
{
	if (operation->tie.is_held && !tie_has_started(member, operation))
		return false;
	if (!operation->tie.is_eager)
		return true;
	member->mailbox.promised--;
	mailbox_linger(member, operation->entry);
	member_forget_message(member, operation);
	end_message(member, operation);
	*moved = true;
	return false;
}

static bool is_copied_by_daemon(const struct operation *operation)
{
	return operation->tie.book && operation->tie.shown &&
	       operation->tie.buffer.access == BUFFER_SHARED;
}

bool member_progress_messages(struct member *member, bool claim)
{
	struct site *site = &member->site;
	bool moved = member->receives && !site_failed(site) && match_is_due(site, site->self) &&
		     match_run(site, site->self);

	list_for_each_safe(operation, &member->messages, struct operation, node) {
		struct message_entry *entry =
			&site->mailboxes[member->rank].entries[message_index(operation->entry)];
		uint32_t state;

		if (operation->tie.book && !pass_tie(member, operation, &moved))
			continue;
		state = atomic_load(&entry->state);
		if (state == MESSAGE_RUNNING && advance_running(member, operation, entry, claim)) {
			moved = true;
			operation->stalled_since_ns = 0;
			state = atomic_load(&entry->state);
		}
		if (state == MESSAGE_DONE ||
		    (state == MESSAGE_ARRIVED && !is_copied_by_daemon(operation) &&
		     copy_eager(site, entry->partner, &operation->descriptor, operation->output))) {
			complete(member, operation, entry);
			moved = true;
		}
	}
	return moved;
}
