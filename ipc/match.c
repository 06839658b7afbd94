#include "ipc/match.h"

#include <inttypes.h>

#include "base/spin.h"
#include "ipc/pair.h"
#include "plan/pair_order.h"

/* Entries looked at in one call, after which the rest wait: the daemon has other jobs to serve. */
#define WALK_BUDGET 16384

struct posted {
	uint32_t id;
	struct message_entry *entry;
	struct descriptor descriptor;
};

static bool take(struct site *site, uint32_t id, struct posted *posted)
{
	posted->id = id;
	posted->entry = message_at(site, id);
	return posted->entry && message_read(site, posted->entry, &posted->descriptor);
}

static bool has_room_for(const struct descriptor *receive, const struct signature *sent)
{
	const struct signature *room = &receive->signature;

	return sent->type == room->type &&
	       (sent->count == room->count ||
		(receive->flags & DESCRIPTOR_ALLOW_SHORT && sent->count < room->count));
}

static bool arguments_agree(struct site *site, const struct posted *send,
			    const struct posted *receive)
{
	struct signature sent = send->descriptor.signature, room = receive->descriptor.signature;
	struct fault fault;

	if (has_room_for(&receive->descriptor, &sent))
		return true;
	site_describe_message(site, &fault, FAULT_MISMATCH, message_rank(send->id),
			      &send->descriptor);
	fault_append(&fault, " does not match its receive: ");
	room.kind = sent.kind;
	signature_append_difference(&fault, &sent, message_rank(send->id), &room,
				    message_rank(receive->id));
	if (sent.type == room.type && sent.count < room.count)
		fault_append(&fault, "; a shorter message needs RAIL_ALLOW_SHORT");
	site_fail(site, &fault);
	return false;
}

/* Whether the sender is on another site and waits for a word before it takes its slot. */
static bool awaits_word(const struct site *site, const struct posted *send)
{
	return !site_has_rank(site, message_rank(send->id)) && !atomic_load(&send->entry->early);
}

/* The mirror of a remote send goes to the daemon, which tells its sender to go ahead. */
static void tell_sender(struct site *site, uint32_t send_id)
{
	inbox_push(site, &site->header->daemon_inbox, send_id);
	site_ring_daemon(site);
}

static void pair_up(struct site *site, uint32_t member, const struct posted *send,
		    const struct posted *receive)
{
	uint32_t sender = message_rank(send->id);

	if (!arguments_agree(site, send, receive))
		return;
	receive->entry->partner = send->id;
	receive->entry->matched_count = send->descriptor.signature.count;
	receive->entry->matched_mark = send->descriptor.trace_mark;
	if (send->descriptor.input.access == BUFFER_INLINE) {
		atomic_store(&receive->entry->state, MESSAGE_ARRIVED);
		site_wake(site, BIT(member));
		return;
	}
	receive->entry->held[MESSAGE_SENDER] = receive->entry->held[MESSAGE_RECEIVER] = 0;
	atomic_store(&receive->entry->state, MESSAGE_MATCHED);
	atomic_store(&send->entry->state, MESSAGE_MATCHED);
	entry_list_insert_pair(site, &site->members[member].match.waiting, receive->id);
	if (awaits_word(site, send) && pair_starts_at_sender(sender, site_rank(site, member)))
		tell_sender(site, send->id);
}

static bool fits(uint32_t send_id, const struct descriptor *send, const struct descriptor *receive)
{
	return send->tag == receive->tag &&
	       (receive->peer == ANY_SOURCE || (uint32_t)receive->peer == message_rank(send_id));
}

/* The oldest entry that fits is taken, which keeps messages in order within a tag. */
static void match_arrival(struct site *site, uint32_t member, uint32_t id)
{
	struct match_table *table = &site->members[member].match;
	struct posted new, old;
	struct entry_list *others;
	bool is_send;

	if (!take(site, id, &new))
		return;
	is_send = new.descriptor.signature.kind == OP_SEND;
	others = is_send ? &table->receives : &table->sends;
	for (struct entry_walk walk = entry_walk_start(site, others); walk.entry;
	     entry_walk_next(site, &walk)) {
		if (is_send ? !fits(id, &new.descriptor, &walk.entry->descriptor)
			    : !fits(walk.id, &walk.entry->descriptor, &new.descriptor))
			continue;
		if (!take(site, walk.id, &old))
			return;
		entry_walk_remove(site, others, &walk);
		pair_up(site, member, is_send ? &new : &old, is_send ? &old : &new);
		return;
	}
	entry_list_append(site, is_send ? &table->sends : &table->receives, id);
}

static bool hold_slot(struct site *site, uint8_t *held, uint32_t member)
{
	if (!*held)
		*held = slot_acquire(site, member);
	return *held;
}

/* A remote sender takes its own slot, and its first offer says that it has. */
static bool hold_slots(struct site *site, uint32_t member, struct message_entry *receive,
		       uint32_t send_id, const struct message_entry *send)
{
	uint32_t sender = message_rank(send_id), receiver = site_rank(site, member);
	uint8_t *at_sender = &receive->held[MESSAGE_SENDER];
	uint8_t *at_receiver = &receive->held[MESSAGE_RECEIVER];
	bool sender_first = pair_starts_at_sender(sender, receiver);

	if (sender == receiver)
		return hold_slot(site, at_receiver, member);
	if (!site_has_rank(site, sender))
		return (!sender_first || atomic_load(&send->offered)) &&
		       hold_slot(site, at_receiver, member);
	if (sender_first)
		return hold_slot(site, at_sender, site->topology->local_of[sender]) &&
		       hold_slot(site, at_receiver, member);
	return hold_slot(site, at_receiver, member) &&
	       hold_slot(site, at_sender, site->topology->local_of[sender]);
}

static void start(struct site *site, uint32_t member, uint32_t send_id, uint32_t receive_id)
{
	uint32_t sender = message_rank(send_id), slot;
	struct posted send, receive;
	bool must_tell;

	if (!take(site, send_id, &send) || !take(site, receive_id, &receive))
		return;
	slot = receive.entry->held[MESSAGE_RECEIVER] - 1U;
	/* Once the pair has started, an early send may end and its entry be used again. */
	must_tell =
		awaits_word(site, &send) && !pair_starts_at_sender(sender, site_rank(site, member));
	pair_start(site, member, slot % site->tuning.slots,
		   &(struct pair){ .send = send_id,
				   .receive = receive_id,
				   .sender_slot = receive.entry->held[MESSAGE_SENDER],
				   .bytes = descriptor_bytes(&send.descriptor),
				   .input = send.descriptor.input,
				   .output = receive.descriptor.output });
	if (must_tell)
		tell_sender(site, send_id);
}

static void start_waiting(struct site *site, uint32_t member)
{
	struct match_table *table = &site->members[member].match;
	struct entry_walk walk = entry_walk_start(site, &table->waiting);

	/* Ask to be woken before trying, so that a slot freed in between is not missed. */
	atomic_fetch_or(&site->header->slot_waiters, BIT(member));
	atomic_store(&table->tried_epoch, atomic_load(&site->header->slot_epoch));
	while (walk.entry && !site_failed(site)) {
		uint32_t receive_id = walk.id, send_id = *(volatile uint32_t *)&walk.entry->partner;
		const struct message_entry *send = message_at(site, send_id);

		if (walk.steps > MAILBOX_ENTRIES) {
			site_fail_corrupt(site, "more matched receives than a rank can post");
		} else if (send && hold_slots(site, member, walk.entry, send_id, send)) {
			entry_walk_remove(site, &table->waiting, &walk);
			start(site, member, send_id, receive_id);
		} else {
			entry_walk_next(site, &walk);
		}
	}
	if (!table->waiting.head)
		atomic_fetch_and(&site->header->slot_waiters, ~BIT(member));
}

bool match_run(struct site *site, uint32_t member)
{
	struct match_table *table = &site->members[member].match;
	uint32_t began = site->entries_walked;
	struct entry_walk walk;

	if (atomic_exchange(&table->lock, 1))
		return false;
	inbox_drain(site, &table->inbox, &table->arrivals);
	for (walk = entry_walk_start(site, &table->arrivals); walk.entry && !site_failed(site);) {
		uint32_t id = walk.id;

		entry_walk_remove(site, &table->arrivals, &walk);
		match_arrival(site, member, id);
		if (site->entries_walked - began > WALK_BUDGET)
			break;
	}
	if (table->waiting.head)
		start_waiting(site, member);
	atomic_store(&table->lock, 0);
	/* The receiver may have found the lock taken and gone to sleep. */
	if (site->self != member && match_is_due(site, member))
		site_wake(site, BIT(member));
	return true;
}

static int64_t take_eager(struct site *site, struct entry_list *sends,
			  const struct descriptor *receive)
{
	for (struct entry_walk walk = entry_walk_start(site, sends); walk.entry;
	     entry_walk_next(site, &walk)) {
		const struct descriptor *send = &walk.entry->descriptor;
		uint32_t id = walk.id;

		if (!fits(id, send, receive))
			continue;
		if (send->input.access != BUFFER_INLINE || !has_room_for(receive, &send->signature))
			return -EAGAIN;
		entry_walk_remove(site, sends, &walk);
		return id;
	}
	return 0;
}

FLATTEN int64_t match_take_eager(struct site *site, const struct descriptor *receive,
				 uint32_t *last_seen)
{
	struct match_table *table = &site->members[site->self].match;
	const struct message_entry *newest = message_at(site, atomic_load(&table->inbox));
	int64_t id = -EAGAIN;

	/* Its two lines travel while the inbox's is taken. */
	if (newest) {
		__builtin_prefetch(&newest->descriptor);
		cpu_prefetch_to_write(&newest->state);
	}
	if (atomic_exchange(&table->lock, 1))
		return 0;
	/* With no receive posted, all that arrives is a send that finds no match. */
	if (!table->arrivals.head) {
		inbox_drain(site, &table->inbox, &table->sends);
		id = take_eager(site, &table->sends, receive);
		*last_seen = table->sends.head ? table->sends.tail : 0;
	}
	atomic_store_explicit(&table->lock, 0, memory_order_release);
	return id;
}
