/*
 * Matches sends with receives. Entries stay in their mailboxes; a receiver's table only links them.
 * The receiver or the daemon runs it, under a lock that nobody waits for.
 */
#pragma once

#include "ipc/entry_list.h"

static inline bool match_is_due(const struct site *site, uint32_t member)
{
	const struct match_table *table = &site->members[member].match;

	return atomic_load(&table->inbox) || *(const volatile uint32_t *)&table->arrivals.head ||
	       (*(const volatile uint32_t *)&table->waiting.head &&
		atomic_load(&table->tried_epoch) != atomic_load(&site->header->slot_epoch));
}

/* Whether a send may have come since `last_seen`, which match_take_eager() gave or is zero. */
static inline bool match_has_news(const struct site *site, uint32_t last_seen)
{
	const struct match_table *table = &site->members[site->self].match;

	return atomic_load(&table->inbox) ||
	       (*(const volatile uint32_t *)&table->sends.head &&
		*(const volatile uint32_t *)&table->sends.tail != last_seen);
}

/*
 * For a member that has posted no receive. Takes from its table the eager send that this receive
 * would match, and returns its id. Zero if none has come, and -EAGAIN if the receive must be
 * posted.
 */
int64_t match_take_eager(struct site *site, const struct descriptor *receive, uint32_t *last_seen);

/* Matches a bounded part of what has arrived, and starts the pairs that can. False if another holds
 * the lock. */
bool match_run(struct site *site, uint32_t member);
