#include "ipc/entry_list.h"

#include "plan/pair_order.h"

/* Contention is brief, so a push that fails this often is up against a scribbler. */
#define PUSH_ATTEMPTS 100000
/* No honest list is this long, in a communicator of any size that has the memory for it. */
#define LONGEST_LIST (1U << 20)

bool message_read(struct site *site, const struct message_entry *entry, struct descriptor *copy)
{
	const struct signature *signature = &copy->signature;

	read_once(copy, &entry->descriptor, sizeof(*copy));
	if ((signature->kind == OP_SEND || signature->kind == OP_RECV) &&
	    signature->type < ELEMENT_TYPES && signature->count <= MAX_BUFFER_BYTES &&
	    descriptor_bytes(copy) <= MAX_BUFFER_BYTES && descriptor_supported(copy) &&
	    ((uint32_t)copy->peer < site->topology->ranks ||
	     (copy->peer == ANY_SOURCE && signature->kind == OP_RECV)))
		return true;
	site_fail_corrupt(site, "a message with impossible arguments");
	return false;
}

char *message_payload(struct site *site, uint32_t id, const struct descriptor *descriptor)
{
	struct mailbox *mailbox = &site->mailboxes[message_rank(id)];
	uint64_t bytes = descriptor_bytes(descriptor);

	if (bytes <= MESSAGE_INLINE_BYTES)
		return mailbox->entries[message_index(id)].payload;
	if (bytes <= MESSAGE_EAGER_BYTES && descriptor->input.offset <= ARENA_BYTES - bytes)
		return mailbox->arena + descriptor->input.offset;
	site_fail_corrupt(site, "an eager message out of bounds");
	return NULL;
}

static uint32_t next_of(const struct message_entry *entry)
{
	return atomic_load_explicit(&entry->next, memory_order_relaxed);
}

static void set_next(struct message_entry *entry, uint32_t id)
{
	if (entry)
		atomic_store_explicit(&entry->next, id, memory_order_relaxed);
}

void inbox_push(struct site *site, _Atomic uint32_t *inbox, uint32_t id)
{
	uint32_t newest = 0;

	/* Pairs with the exchange in inbox_drain(): the entry is whole. */
	for (int attempt = 0; attempt < PUSH_ATTEMPTS; attempt++) {
		set_next(message_at(site, id), newest);
		if (atomic_compare_exchange_strong(inbox, &newest, id))
			return;
	}
	site_fail_corrupt(site, "an inbox that never holds still");
}

void message_hand_over(struct site *site, uint32_t receiver, uint32_t id)
{
	uint32_t local = site->topology->local_of[receiver];

	if (!site_has_rank(site, receiver)) {
		inbox_push(site, &site->header->daemon_inbox, id);
		site_ring_daemon(site);
		return;
	}
	inbox_push(site, &site->members[local].match.inbox, id);
	if (local != site->self)
		site_wake(site, BIT(local));
}

void message_acknowledge(struct site *site, uint32_t id, uint64_t bytes)
{
	struct message_entry *send = message_at(site, id);
	uint32_t sender = message_rank(id);

	if (!site_has_rank(site, sender)) {
		atomic_store_explicit(&send->state, MESSAGE_DONE, memory_order_relaxed);
		inbox_push(site, &site->header->daemon_inbox, id);
		site_ring_daemon(site);
	} else if (bytes) {
		atomic_store_explicit(&send->state, MESSAGE_DONE, memory_order_release);
	} else {
		atomic_store(&send->state, MESSAGE_DONE);
		site_wake(site, BIT(site->topology->local_of[sender]));
	}
}

static void join(struct site *site, struct entry_list *list, uint32_t first, uint32_t last)
{
	if (list->head)
		set_next(message_at(site, list->tail), first);
	else
		list->head = first;
	list->tail = last;
}

void inbox_drain(struct site *site, _Atomic uint32_t *inbox, struct entry_list *list)
{
	struct entry_list taken = { 0 };
	struct entry_walk walk;
	uint32_t oldest = 0;

	if (!atomic_load(inbox))
		return;
	taken.head = atomic_exchange(inbox, 0);
	for (walk = entry_walk_start(site, &taken); walk.entry;) {
		struct entry_walk turned = walk;

		entry_walk_next(site, &walk);
		set_next(turned.entry, oldest);
		oldest = turned.id;
	}
	if (oldest)
		join(site, list, oldest, taken.head);
}

void entry_list_append(struct site *site, struct entry_list *list, uint32_t id)
{
	set_next(message_at(site, id), 0);
	join(site, list, id, id);
}

static uint32_t distance_of(struct site *site, const struct message_entry *entry, uint32_t id)
{
	uint32_t ranks = site->topology->ranks, own = message_rank(id);
	uint32_t other = message_rank(entry->partner) % ranks;

	return entry->descriptor.signature.kind == OP_SEND ? pair_distance(own, other, ranks)
							   : pair_distance(other, own, ranks);
}

void entry_list_insert_pair(struct site *site, struct entry_list *list, uint32_t id)
{
	struct message_entry *entry = message_at(site, id);
	uint32_t distance = distance_of(site, entry, id);
	struct entry_walk walk = entry_walk_start(site, list);

	while (walk.entry && distance_of(site, walk.entry, walk.id) <= distance)
		entry_walk_next(site, &walk);
	if (!walk.entry) {
		entry_list_append(site, list, id);
		return;
	}
	set_next(entry, walk.id);
	if (walk.before)
		set_next(message_at(site, walk.before), id);
	else
		list->head = id;
}

static void arrive(struct site *site, struct entry_walk *walk, uint32_t id)
{
	uint64_t longest = MIN((uint64_t)site->topology->ranks * MAILBOX_ENTRIES, LONGEST_LIST);

	if (++walk->steps > longest + 1) {
		site_fail_corrupt(site, "a list of messages with no end");
		id = 0;
	}
	if (site_daemon_gave_up(site))
		id = 0;
	site->entries_walked++;
	walk->id = id;
	walk->entry = message_at(site, id);
}

struct entry_walk entry_walk_start(struct site *site, const struct entry_list *list)
{
	struct entry_walk walk = { 0 };

	arrive(site, &walk, *(const volatile uint32_t *)&list->head);
	return walk;
}

void entry_walk_next(struct site *site, struct entry_walk *walk)
{
	walk->before = walk->id;
	arrive(site, walk, next_of(walk->entry));
}

void entry_walk_remove(struct site *site, struct entry_list *list, struct entry_walk *walk)
{
	uint32_t next = next_of(walk->entry);

	/* So that a circle runs out, even when each walk takes only a few entries off it. */
	set_next(walk->entry, 0);
	if (walk->before)
		set_next(message_at(site, walk->before), next);
	else
		list->head = next;
	if (!next)
		list->tail = walk->before;
	arrive(site, walk, next);
}
