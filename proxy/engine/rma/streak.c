/*
 * A run of short puts to one rank of this site, between the same two host windows. The first has
 * passed every check, and nothing can close within a turn, so the rest need only their ranges
 * checked. Whatever differs ends the streak, and takes the ring's general path.
 */
#include "proxy/engine/rma/state.h"

#define PREFETCH_ENTRIES 8

static bool is_alike(const struct rail_entry *entry, const struct rail_entry *first)
{
	return entry->remote_window == first->remote_window &&
	       entry->local_window == first->local_window && entry->peer == first->peer &&
	       entry->signal == first->signal && entry->kind == first->kind &&
	       entry->flags == first->flags && entry->team == first->team;
}

uint64_t streak_take(const struct posting *posting, struct domain *target,
		     const struct rma_window *theirs, uint64_t allowed)
{
	struct domain *domain = posting->domain;
	struct context *context = &domain->contexts[posting->context];
	const struct rail_entry first = posting->entry;
	const struct rail_entry *ring = rail_entry_of(&domain->view, posting->context, 0);
	const struct rma_window from = *posting->window, to = *theirs;
	uint64_t mask = domain->view.shape.ring_entries - 1, ticket = context->taken;
	uint64_t spent = 0, bytes = 0, add = 0;

	/* The load pairs with the poster's store of the turn. */
	while (spent < allowed &&
	       __atomic_load_n(&ring[ticket & mask].turn, __ATOMIC_ACQUIRE) == ticket + 1) {
		struct rail_entry entry;

		read_once(&entry, &ring[ticket & mask], sizeof(entry));
		if (!is_alike(&entry, &first) || entry.bytes > BRIEF_COPY_BYTES ||
		    !range_fits(entry.local_offset, entry.bytes, from.bytes) ||
		    !range_fits(entry.remote_offset, entry.bytes, to.bytes))
			break;
		__builtin_prefetch(&ring[(ticket + PREFETCH_ENTRIES) & mask]);
		memmove(to.base + entry.remote_offset, from.base + entry.local_offset, entry.bytes);
		spent += MAX(entry.bytes, sizeof(entry));
		bytes += entry.bytes;
		add += entry.add;
		ticket++;
	}
	if (spent && first.flags & NOTIFY_SIGNAL)
		slot_add(target, posting->context, first.signal, add);
	domain->counts.puts += ticket - context->taken;
	domain->counts.bytes_local += bytes;
	context->taken = ticket;
	return spent;
}
