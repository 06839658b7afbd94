#include "tests/hostile/mischief.h"

#include "ipc/entry_list.h"
#include "libclient/comm.h"
#include "tests/hostile/vandal.h"

static struct message_entry *entry_of(const struct vandal *vandal, uint32_t id)
{
	return &vandal->site.mailboxes[message_rank(id)].entries[message_index(id)];
}

static struct member_area *any_member(struct vandal *vandal)
{
	return &vandal->site.members[below(vandal, vandal->site.member_count)];
}

static struct span any_live_span(struct vandal *vandal)
{
	struct segment_header *header = vandal->site.header;
	struct member_area *member = any_member(vandal);
	struct ring_entry *posted = &member->ring[below(vandal, RING_DEPTH)];
	struct slot *slot = &member->slots[below(vandal, LIVE_SLOTS)];
	struct run_board *board = below(vandal, 2) ? &posted->board : &slot->board;
	struct run_marks *marks =
		below(vandal, 2) ? &posted->marks : &slot->marks[below(vandal, 2)];
	struct message_entry *entry = entry_of(vandal, any_message(vandal));
	const struct span spans[] = {
		{ &header->failed_by, 24 },
		{ &header->slot_epoch, 16 },
		SPAN_OF(header->daemon_inbox),
		SPAN_OF(vandal->site.departures[below(vandal, vandal->ranks)]),
		SPAN_OF(member->collectives_done),
		{ &member->claiming, 40 },
		SPAN_OF(member->complaint),
		SPAN_OF(member->slots_busy),
		SPAN_OF(member->waits),
		SPAN_OF(member->match.inbox),
		{ &member->match.lock, 40 },
		SPAN_OF(posted->descriptor),
		SPAN_OF(posted->stamp),
		{ &board->gather, 24 },
		{ &board->spread, 24 },
		SPAN_OF(board->network_rounds),
		{ marks, 8 },
		SPAN_OF(slot->ticket),
		SPAN_OF(slot->pair),
		SPAN_OF(*entry),
		{ &entry->state, 32 },
		{ vandal->site.tables, sizeof(struct block_row) * RING_DEPTH * vandal->ranks },
		{ vandal->page, 2 * (size_t)CACHE_LINE },
	};

	return spans[choose(vandal, ARRAY_SIZE(spans))];
}

void scribble_words(struct vandal *vandal)
{
	change_word(vandal, any_live_span(vandal));
	call_daemon(vandal);
}

void scribble_bytes(struct vandal *vandal)
{
	const struct span spans[] = {
		{ vandal->site.header, vandal->segment_bytes },
		SPAN_OF(*vandal->site.header),
		SPAN_OF(*any_member(vandal)),
		SPAN_OF(*vandal->page),
		{ vandal->allocation, vandal->allocation_bytes },
		any_live_span(vandal),
	};
	struct span span = spans[below(vandal, ARRAY_SIZE(spans))];
	uint64_t at = below(vandal, span.bytes), bytes = BIT(below(vandal, 15));

	for (uint64_t end = MIN(at + bytes, span.bytes); at < end; at++)
		((volatile char *)span.start)[at] = (char)next_random(vandal);
	call_daemon(vandal);
}

static struct buffer_ref any_buffer(struct vandal *vandal, uint64_t accesses)
{
	struct buffer_ref buffer = { .access = below(vandal, accesses) };

	buffer.handle = below(vandal, 16) ? vandal->handle : vandal->page->live[below(vandal, 4)];
	buffer.offset = below(vandal, 16) ? below(vandal, 4096) : plausible(vandal, 0);
	return buffer;
}

static struct descriptor any_descriptor(struct vandal *vandal, uint8_t kind)
{
	struct descriptor made = { .signature.kind = kind };

	made.input = any_buffer(vandal, 3);
	made.output = any_buffer(vandal, 2);
	made.peer = (int32_t)below(vandal, vandal->ranks);
	made.signature.count = plausible(vandal, 50000);
	made.signature.type = below(vandal, ELEMENT_TYPES);
	if (kind < OP_SEND) {
		made.signature.op = below(vandal, REDUCTIONS);
		made.signature.root = below(vandal, vandal->ranks);
		made.signature.exact = below(vandal, 2);
	}
	if (!below(vandal, 16))
		change_word(vandal, SPAN_OF(made));
	return made;
}

/* For every member alike, or the daemon would look no further than the mismatch. */
static void post_collective(struct vandal *vandal)
{
	struct site *site = &vandal->site;
	uint64_t sequence = site->members[0].collectives_done + 1 + below(vandal, 2);
	struct descriptor descriptor = any_descriptor(vandal, below(vandal, OP_SEND));
	uint64_t count = below(vandal, 5000);

	for (uint32_t member = 0; member < site->member_count; member++) {
		struct ring_entry *entry = site_ring_entry(site, member, sequence);
		struct block_row *table =
			site->tables +
			((uint64_t)member * RING_DEPTH + sequence % RING_DEPTH) * vandal->ranks;

		for (uint32_t rank = 0; rank < vandal->ranks; rank++)
			table[rank] =
				(struct block_row){ count, rank * count, count, rank * count };
		if (below(vandal, 2))
			change_word(vandal, SPAN_OF(table[below(vandal, vandal->ranks)]));
		entry->descriptor = descriptor;
		entry->board.gather.cursor = entry->board.spread.cursor = sequence << 32;
		entry->marks.loaded = entry->marks.stored = plausible(vandal, 0);
		entry->stamp = sequence * 2 + !below(vandal, 8);
	}
}

static void post_message(struct vandal *vandal)
{
	uint32_t id = any_message(vandal);
	struct message_entry *entry = entry_of(vandal, id);
	bool is_send = below(vandal, 2);
	_Atomic uint32_t *inbox = is_send && below(vandal, 2) ? &vandal->site.header->daemon_inbox
							      : &any_member(vandal)->match.inbox;

	entry->descriptor = any_descriptor(vandal, is_send ? OP_SEND : OP_RECV);
	entry->state = MESSAGE_POSTED;
	entry->next = *inbox;
	*inbox = id;
}

static void post_transfer(struct vandal *vandal)
{
	struct member_area *member = any_member(vandal);
	uint32_t index = below(vandal, LIVE_SLOTS), ticket = 1 + below(vandal, 4);
	struct slot *slot = &member->slots[index];

	slot->pair.send = any_message(vandal);
	slot->pair.receive = any_message(vandal);
	slot->pair.bytes = 1 + plausible(vandal, 200000);
	slot->pair.input = any_buffer(vandal, 2);
	slot->pair.output = any_buffer(vandal, 2);
	slot->board.gather.cursor = (uint64_t)ticket << 32;
	slot->marks[MESSAGE_SENDER].loaded = plausible(vandal, 0);
	slot->ticket = ticket;
	member->slots_busy |= 1U << index;
}

void post_garbage(struct vandal *vandal)
{
	static void (*const posts[])(struct vandal *) = { post_collective, post_message,
							  post_transfer };

	posts[choose(vandal, ARRAY_SIZE(posts))](vandal);
	call_daemon(vandal);
}

void flood_control_socket(struct vandal *vandal)
{
	static const uint32_t kinds[] = { CONTROL_MAP_PAGE, CONTROL_MAP_MEMORY, CONTROL_EXPOSE,
					  CONTROL_UNREGISTER, CONTROL_WITHDRAW };

	for (int i = 0; i < 16; i++) {
		struct control_request request = {
			.kind = kinds[below(vandal, ARRAY_SIZE(kinds))]
		};

		request.object.site = vandal->site_key;
		request.object.local = below(vandal, 3);
		request.object.handle = vandal->page->live[below(vandal, 4)];
		control_send(vandal->socket, &request, sizeof(request), NULL);
	}
}

void do_nothing(UNUSED struct vandal *vandal)
{
}
