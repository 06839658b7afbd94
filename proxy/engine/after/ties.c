/* Starts tied operations once their edges are met, and clears the marks of those that end. */
#include <inttypes.h>

#include "proxy/engine/after/parts.h"

struct visit {
	struct hosted *hosted;
	uint32_t member, slot, serial;
	struct tie *tie;
};

static struct descriptor *descriptor_in(const struct site *site, uint32_t member, uint32_t slot)
{
	return slot < MAILBOX_ENTRIES
		       ? &site->mailboxes[site_rank(site, member)].entries[slot].descriptor
		       : &site->members[member].ring[slot - MAILBOX_ENTRIES].descriptor;
}

/* Moves the descriptor's `dependency` past the edges that are met. True once none is left. */
static bool pass_met_edges(const struct visit *visit)
{
	struct hosted *hosted = visit->hosted;
	const struct member_area *area = &hosted->site.members[visit->member];
	struct mark_board *board = marks_of(hosted, visit->member);
	volatile uint64_t *cursor =
		&descriptor_in(&hosted->site, visit->member, visit->slot)->dependency;

	if (!hosted->after.edges_left)
		return false;
	/* A chain is walked in one go, so that a circle shows. */
	for (uint64_t number = *cursor, walked = 0; number; walked++) {
		uint64_t edge = atomic_load(edge_at(board, number));

		if (walked == MAX_EDGES) {
			site_fail_corrupt(&hosted->site, "a chain of dependencies with no end");
			return false;
		}
		if (!edge_is_met(board, area, edge)) {
			follow_await(hosted, visit->member);
			if (!edge_is_met(board, area, edge))
				return false;
		}
		follow_count_edge(hosted);
		*cursor = number = edge_next(edge);
	}
	return true;
}

static bool end(const struct visit *visit, uint64_t ticket)
{
	if (!ticket || !mark_clear(marks_of(visit->hosted, visit->member), ticket))
		return false;
	follow_announce(visit->hosted, visit->member);
	return true;
}

/* The member may have ended the operation, and tied another here, since the visit began. */
static bool is_current(const struct visit *visit)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load(&visit->tie->serial) == visit->serial;
}

static bool tend_collective(const struct visit *visit)
{
	struct hosted *hosted = visit->hosted;
	uint64_t sequence = *(volatile uint64_t *)&visit->tie->sequence;
	uint64_t ticket = atomic_load(&visit->tie->ticket);
	uint32_t phase = atomic_load(&visit->tie->phase);

	if (!is_current(visit))
		return false;
	if (phase == TIE_STARTED)
		return sequence < hosted->head.sequence && end(visit, ticket);
	if (!pass_met_edges(visit))
		return false;
	atomic_store(&visit->tie->phase, TIE_STARTED);
	follow_post_collective(hosted, visit->member, sequence);
	site_wake(&hosted->site, hosted->site.everyone);
	return true;
}

static bool start_message(const struct visit *visit, uint32_t phase, uint32_t id,
			  const struct buffer_ref *buffer)
{
	struct hosted *hosted = visit->hosted;
	struct site *site = &hosted->site;
	struct descriptor descriptor;

	if (phase == TIE_WANTS_PAYLOAD || !pass_met_edges(visit) ||
	    !message_read(site, message_at(site, id), &descriptor))
		return false;
	if (descriptor.input.access == BUFFER_INLINE && phase != TIE_HAS_PAYLOAD) {
		if (buffer->access != BUFFER_SHARED && descriptor_bytes(&descriptor)) {
			atomic_store(&visit->tie->phase, TIE_WANTS_PAYLOAD);
			site_wake(site, BIT(visit->member));
			return true;
		}
		if (!follow_load_payload(hosted, visit->member, id, &descriptor, buffer))
			return false;
	}
	/* The member keeps away from the entry, and later messages behind it, until the phase. */
	follow_post_message(hosted, visit->member, id, &descriptor);
	atomic_store(&visit->tie->phase, TIE_STARTED);
	site_wake(site, BIT(visit->member));
	return true;
}

static bool tend_message(const struct visit *visit)
{
	struct site *site = &visit->hosted->site;
	uint32_t id = message_id(site_rank(site, visit->member), visit->slot);
	struct message_entry *entry = message_at(site, id);
	uint64_t ticket = atomic_load(&visit->tie->ticket);
	uint32_t phase = atomic_load(&visit->tie->phase), state = atomic_load(&entry->state);
	bool is_eager = *(volatile uint32_t *)&visit->tie->is_eager;
	struct descriptor receive;
	struct buffer_ref buffer;

	read_once(&buffer, &visit->tie->buffer, sizeof(buffer));
	if (!is_current(visit))
		return false;
	if (phase != TIE_STARTED)
		return start_message(visit, phase, id, &buffer);
	if (state == MESSAGE_ARRIVED && buffer.access == BUFFER_SHARED)
		return message_read(site, entry, &receive) &&
		       follow_store_payload(visit->hosted, visit->member, entry, &receive, &buffer);
	return (is_eager || state == MESSAGE_DONE) && end(visit, ticket);
}

bool ties_progress(struct hosted *hosted, uint32_t member)
{
	struct member_area *area = &hosted->site.members[member];
	bool moved = false;

	for (uint32_t word = 0; word < ARRAY_SIZE(area->tied); word++) {
		for_each_bit(bit,
			     atomic_load(&area->tied[word]) & low_bits(TIE_SLOTS - word * 64)) {
			uint32_t slot = word * 64 + (uint32_t)bit;
			struct visit visit = { hosted, member, slot,
					       atomic_load(&area->ties[slot].serial),
					       &area->ties[slot] };

			hosted->after.looks++;
			if (visit.serial && !site_failed(&hosted->site))
				moved |= slot < MAILBOX_ENTRIES ? tend_message(&visit)
								: tend_collective(&visit);
		}
	}
	return moved;
}

/* ---- For status and inquiries ---- */

bool tie_is_waiting(const struct hosted *hosted, uint32_t member, uint32_t slot,
		    char label[MARK_LABEL_BYTES])
{
	const struct tie *tie = &hosted->site.members[member].ties[slot];
	struct mark_board *board = marks_of(hosted, member);
	uint64_t number, target;

	label[0] = '\0';
	if (!atomic_load(&tie->serial) || atomic_load(&tie->phase) == TIE_STARTED)
		return false;
	number = *(volatile uint64_t *)&descriptor_in(&hosted->site, member, slot)->dependency;
	if (!number)
		return true;
	target = edge_target(atomic_load(edge_at(board, number)));
	text_copy(label, MARK_LABEL_BYTES,
		  target & EDGE_IS_ORDER ? "an earlier message with its tag"
					 : mark_of(board, target)->label);
	return true;
}

uint64_t ties_first_waiting(const struct hosted *hosted, uint32_t member)
{
	char label[MARK_LABEL_BYTES];
	uint64_t first = 0;

	for (uint32_t slot = MAILBOX_ENTRIES; slot < TIE_SLOTS; slot++) {
		uint64_t sequence = *(const volatile uint64_t *)&hosted->site.members[member]
					     .ties[slot]
					     .sequence;

		if (tie_is_waiting(hosted, member, slot, label) && (!first || sequence < first))
			first = sequence;
	}
	return first;
}

static void name_operation(struct fault *text, const struct descriptor *shared, uint64_t sequence)
{
	struct descriptor descriptor;

	read_once(&descriptor, shared, sizeof(descriptor));
	fault_set(text, 0, "its %s", operation_name(descriptor.signature.kind));
	if (descriptor.signature.kind >= OP_SEND)
		fault_append(text, " with tag %" PRIu64, descriptor.tag);
	else if (sequence)
		fault_append(text, " %" PRIu64, sequence);
}

static bool describe_tie(const struct hosted *hosted, uint32_t member, uint32_t slot,
			 uint64_t sequence, struct fault *text)
{
	char label[MARK_LABEL_BYTES];

	if (!tie_is_waiting(hosted, member, slot, label) || !label[0])
		return false;
	name_operation(text, descriptor_in(&hosted->site, member, slot), sequence);
	fault_append(text, " waits for %s", label);
	return true;
}

static void describe_message_tie(const struct hosted *hosted, uint32_t member, struct fault *text)
{
	const struct member_area *area = &hosted->site.members[member];

	for (uint32_t word = 0; word < MAILBOX_ENTRIES / 64; word++)
		for_each_bit(bit, atomic_load(&area->tied[word]))
			if (describe_tie(hosted, member, word * 64 + (uint32_t)bit, 0, text))
				return;
}

void after_describe(struct hosted *hosted, uint32_t member, uint64_t sequence,
		    char text[AWAITS_BYTES])
{
	uint64_t first = ties_first_waiting(hosted, member);
	struct fault words = { 0 };
	struct lane_step step;
	uint32_t awaited;

	if (lane_is_waiting(hosted, member, &step, &awaited)) {
		name_operation(&words, &step.descriptor, 0);
		fault_append(&words, ", at place %u in its graph's schedule, waits for place %u",
			     step.node, awaited);
	} else if (first && (!sequence || first <= sequence)) {
		describe_tie(hosted, member, tie_slot_of_collective(first), first, &words);
	} else if (!sequence) {
		describe_message_tie(hosted, member, &words);
	}
	text_copy(text, AWAITS_BYTES, words.text);
}
