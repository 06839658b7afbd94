/* Message entries and the lists that link them. Every id is checked where it is followed. */
#pragma once

#include "base/spin.h"
#include "ipc/site.h"

static inline uint32_t message_id(uint32_t rank, uint32_t index)
{
	return rank * MAILBOX_ENTRIES + index + 1;
}

static inline uint32_t message_rank(uint32_t id)
{
	return (id - 1) / MAILBOX_ENTRIES;
}

static inline uint32_t message_index(uint32_t id)
{
	return (id - 1) % MAILBOX_ENTRIES;
}

/* NULL for zero, and for an id out of range, which also fails the site. */
static inline struct message_entry *message_at(struct site *site, uint32_t id)
{
	if (!id)
		return NULL;
	if (message_rank(id) < site->topology->ranks)
		return &site->mailboxes[message_rank(id)].entries[message_index(id)];
	site_fail_corrupt(site, "a link to a message that cannot exist");
	return NULL;
}

/* Copies and checks an entry's descriptor. A bad one fails the site. */
bool message_read(struct site *site, const struct message_entry *entry, struct descriptor *copy);
/* Where an eager send keeps its data; NULL if the descriptor points outside the arena. */
char *message_payload(struct site *site, uint32_t id, const struct descriptor *descriptor);

/* The entry's state as a user thinks of it: a send that started early is only posted. */
static inline enum message_state message_state(const struct message_entry *entry)
{
	uint32_t state = atomic_load(&entry->state);

	if (state == MESSAGE_RUNNING && entry->descriptor.signature.kind == OP_SEND &&
	    atomic_load(&entry->early))
		return MESSAGE_POSTED;
	return state;
}

/* The rank at the other end, or ANY_SOURCE while that is open. */
static inline int message_partner(const struct message_entry *entry)
{
	if (entry->descriptor.signature.kind == OP_SEND || message_state(entry) == MESSAGE_POSTED)
		return entry->descriptor.peer;
	return (int)message_rank(entry->partner);
}

void inbox_push(struct site *site, _Atomic uint32_t *inbox, uint32_t id);
/* Puts a posted send or receive on its way to its receiver's table. */
void message_hand_over(struct site *site, uint32_t receiver, uint32_t id);
/* The `bytes` of an eager send, whose id has been checked, have been read. */
void message_acknowledge(struct site *site, uint32_t id, uint64_t bytes);
/* Moves the inbox's entries, oldest first, to the end of a list. */
void inbox_drain(struct site *site, _Atomic uint32_t *inbox, struct entry_list *list);

void entry_list_append(struct site *site, struct entry_list *list, uint32_t id);
/* Keeps matched entries in the order of pair_order.h; equals stay in the order that they came. */
void entry_list_insert_pair(struct site *site, struct entry_list *list, uint32_t id);

/* A walk that ends even on a list that a client has bent into a circle. */
struct entry_walk {
	struct message_entry *entry;
	uint32_t before, id, steps;
};

struct entry_walk entry_walk_start(struct site *site, const struct entry_list *list);
void entry_walk_next(struct site *site, struct entry_walk *walk);
/* Unlinks the present entry and moves on. */
void entry_walk_remove(struct site *site, struct entry_list *list, struct entry_walk *walk);
