/* Hands out a member's message entries and arena cells, lowest and latest first to stay in cache.
 */
#include <stdlib.h>

#include "ipc/member_internal.h"

#define MOST_LINGERING (MAILBOX_ENTRIES - 2 * MEMBER_MAX_MESSAGES)
/* Looking for received messages costs a cache miss each, so it is done in batches. */
#define RECLAIM_BATCH 8

int mailbox_init(struct mailbox_use *use)
{
	use->free = malloc((MAILBOX_ENTRIES + MOST_LINGERING) * sizeof(*use->free));
	if (!use->free)
		return -ENOMEM;
	use->lingering = use->free + MAILBOX_ENTRIES;
	return 0;
}

void mailbox_destroy(struct mailbox_use *use)
{
	free(use->free);
}

static unsigned cells_for(uint64_t bytes)
{
	return bytes > MESSAGE_INLINE_BYTES ? (unsigned)div_round_up(bytes, ARENA_CELL_BYTES) : 0;
}

static void reclaim(struct member *member)
{
	struct message_entry *entries = member->site.mailboxes[member->rank].entries;
	struct mailbox_use *use = &member->mailbox;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < use->lingering_count; i++) {
		uint16_t index = use->lingering[i];
		const struct descriptor *descriptor = &entries[index].descriptor;
		uint64_t cell;

		/* Pairs with the receiver's store: it has finished reading the payload. */
		if (atomic_load(&entries[index].state) != MESSAGE_DONE) {
			use->lingering[kept++] = index;
			continue;
		}
		cell = descriptor->input.offset / ARENA_CELL_BYTES;
		use->cells[cell / 64 % ARENA_WORDS] &=
			~(low_bits(cells_for(descriptor_bytes(descriptor))) << cell % 64);
		use->free[use->free_count++] = index;
	}
	use->lingering_count = kept;
	use->reclaim_at = kept + MAX(kept / 2, RECLAIM_BATCH);
}

uint32_t mailbox_take_entry(struct member *member)
{
	struct mailbox_use *use = &member->mailbox;

	if (use->free_count)
		return message_id(member->rank, use->free[--use->free_count]);
	atomic_store_explicit(&member->area->entries_used, use->high_water + 1,
			      memory_order_relaxed);
	return message_id(member->rank, use->high_water++);
}

void mailbox_free_entry(struct member *member, uint32_t id)
{
	member->mailbox.free[member->mailbox.free_count++] = (uint16_t)message_index(id);
}

/* A payload's cells lie within one word of the map. */
bool mailbox_find_cells(const struct mailbox_use *use, uint64_t bytes, uint64_t *offset)
{
	unsigned count = cells_for(bytes);

	*offset = 0;
	for (uint64_t word = 0; count && word < ARENA_WORDS; word++) {
		uint64_t starts = ~use->cells[word];

		for (unsigned run = 1; run < count && starts; run += MIN(run, count - run))
			starts &= starts >> MIN(run, count - run);
		if (starts) {
			*offset =
				(word * 64 + (unsigned)__builtin_ctzll(starts)) * ARENA_CELL_BYTES;
			return true;
		}
	}
	return !count;
}

static bool take_cells(struct mailbox_use *use, uint64_t bytes, uint64_t *offset)
{
	uint64_t cell;

	*offset = 0;
	if (use->lingering_count + use->promised == MOST_LINGERING ||
	    !mailbox_find_cells(use, bytes, offset))
		return false;
	cell = *offset / ARENA_CELL_BYTES;
	use->cells[cell / 64] |= low_bits(cells_for(bytes)) << cell % 64;
	return true;
}

bool mailbox_take_cells(struct member *member, uint64_t bytes, uint64_t *offset)
{
	if (take_cells(&member->mailbox, bytes, offset))
		return true;
	reclaim(member);
	return take_cells(&member->mailbox, bytes, offset);
}

/* A receiver has just been told which entry is next. */
static void reclaim_behind_next(struct member *member)
{
	bool has_next = mailbox_next_index(&member->mailbox) < MAILBOX_ENTRIES;
	uint32_t next = has_next ? mailbox_take_entry(member) : 0;

	reclaim(member);
	if (has_next)
		mailbox_free_entry(member, next);
}

void mailbox_linger(struct member *member, uint32_t id)
{
	struct mailbox_use *use = &member->mailbox;

	/* The message is on its way, so this delays nobody. */
	if (use->lingering_count >= use->reclaim_at)
		reclaim_behind_next(member);
	use->lingering[use->lingering_count++] = (uint16_t)message_index(id);
}
