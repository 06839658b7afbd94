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

/* Matches a bounded part of what has arrived, and starts the pairs that can. False if another holds
 * the lock. */
bool match_run(struct site *site, uint32_t member);
