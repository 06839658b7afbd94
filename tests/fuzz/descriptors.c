/*
 * Descriptors, and all else that a rank can write and the daemon reads. Members of a site trust
 * each other, so an edit freezes them. The daemons, the other sites and the next job must go on.
 */
#include <sodium.h>

#include "tests/fuzz/device_calls.h"
#include "tests/fuzz/scenes.h"

#define LIVE_ENTRIES 8

static bool is_edited;

/* Its kind is its name, so that a saved input outlasts changes to this list. */
static void offer(const char *name, void *span, size_t bytes)
{
	if (!sodium_is_zero(span, bytes))
		is_edited |= edit_in_place(kind_of_name(name), span, bytes);
}

#define OFFER(name, object) offer(name, &(object), sizeof(object))
/* From the one field up to the end of the other. */
#define OFFER_RANGE(name, first, last) \
	offer(name, &(first), (size_t)((char *)(&(last) + 1) - (char *)&(first)))

static void offer_board(struct run_board *board)
{
	OFFER_RANGE("gather", board->gather.cursor, board->gather.done[1]);
	OFFER_RANGE("spread", board->spread.cursor, board->spread.done[1]);
	OFFER("network", board->network_rounds);
}

static void offer_collectives(const struct site *site, struct member_area *area)
{
	for (uint32_t i = 0; i < RING_DEPTH; i++) {
		struct ring_entry *entry = &area->ring[i];

		if (stamp_sequence(entry->stamp) <= area->collectives_done)
			continue;
		OFFER("collective", entry->descriptor);
		OFFER("signature", entry->descriptor.signature);
		OFFER("stamp", entry->stamp);
		OFFER_RANGE("marks", entry->marks.loaded, entry->marks.gathered);
		offer_board(&entry->board);
		offer("table", site_table(site, site->self, i),
		      site->topology->ranks * sizeof(struct block_row));
		OFFER("collective under way", area->collectives_underway[i]);
	}
}

static void offer_messages(const struct site *site, struct member_area *area)
{
	for (uint32_t rank = 0; rank < site->topology->ranks; rank++) {
		for (uint32_t i = 0; i < LIVE_ENTRIES; i++) {
			struct message_entry *entry = &site->mailboxes[rank].entries[i];

			if (entry->state == MESSAGE_FREE || entry->state == MESSAGE_DONE)
				continue;
			OFFER("message", entry->descriptor);
			OFFER_RANGE("entry", entry->state, entry->matched_mark);
		}
	}
	OFFER("inbox", area->match.inbox);
	OFFER_RANGE("match", area->match.lock, area->match.waiting);
	OFFER("slots", area->slots_busy);
	for (struct slot *slot = area->slots; slot < area->slots + site->tuning.slots; slot++) {
		OFFER_RANGE("pair", slot->ticket, slot->pair);
		OFFER_RANGE("pair marks", slot->marks[0].loaded, slot->marks[0].gathered);
		offer_board(&slot->board);
	}
}

static void offer_followed(struct rank *rank, struct member_area *area)
{
	OFFER("tied", area->tied[0]);
	for (uint32_t i = 0; i < LIVE_ENTRIES; i++) {
		OFFER("tie", area->ties[i]);
		OFFER("tie", area->ties[tie_slot_of_collective(i)]);
		OFFER("edge", rank->page->marks.edges[i]);
		OFFER("mark", rank->page->marks.marks[i]);
	}
	if (!rank->lane.member)
		return;
	OFFER("lane", area->lane);
	OFFER_RANGE("cursor", area->lane_cursor.launch, area->lane_cursor.entries_end);
	offer("program", rank->area.base, rank->area.bytes);
	for (uint32_t i = 0; i < rank->lane.spec.step_count; i++)
		OFFER("step", ((struct lane_step *)(rank->area.base + rank->lane.spec.steps))[i]);
}

static void offer_domain(const rail_dev *dev)
{
	for (uint32_t i = 0; i < dev->shape.ring_entries; i++)
		if (rail_entry_of(dev, 0, i)->turn > rail_progress_of(dev, 0)->taken)
			OFFER("one-sided", *rail_entry_of(dev, 0, i));
	is_edited |=
		edit_in_place(kind_of_name("head"), rail_head_of(dev), sizeof(*rail_head_of(dev)));
	OFFER("progress", *rail_progress_of(dev, 0));
}

static void offer_all(struct rank *rank)
{
	const struct site *site = &rank->member.site;
	struct member_area *area = rank->member.area;

	OFFER_RANGE("header", site->header->failed_by, site->header->traced);
	OFFER_RANGE("slot waits", site->header->slot_epoch, site->header->slot_waiters);
	OFFER("daemon's inbox", site->header->daemon_inbox);
	OFFER("done", area->collectives_done);
	OFFER_RANGE("counts", area->claiming, area->entries_used);
	OFFER("complaint", area->complaint);
	OFFER("fault", area->participant.fault);
	OFFER("waits", area->waits);
	OFFER_RANGE("calls", rank->page->calls.count, rank->page->calls.sites[3]);
	offer_collectives(site, area);
	offer_messages(site, area);
	offer_followed(rank, area);
	if (rank->dev.area)
		offer_domain(&rank->dev);
}

static void edit_segments(void)
{
	for (struct rank *rank = ranks; rank < ranks + rank_count; rank++) {
		is_edited = false;
		if (rank->is_member && rank->socket >= 0)
			offer_all(rank);
		if (!is_edited)
			continue;
		for (struct rank *other = ranks; other < ranks + rank_count; other++)
			other->is_frozen |= other->joined.site == rank->joined.site;
		rank->member.site.header->daemon_rung = 1;
		rank->member.site.host->ring_daemon(&rank->member.site);
	}
}

static void run(const uint8_t *input, size_t bytes)
{
	const struct script *script = edits_begin(input, bytes);

	scene_set(script->scene);
	rank_hooks.pausing = edit_segments;
	scene_play(script->scene);
	rank_hooks.pausing = NULL;
	scene_require_health();
	nodes_stop();
}

static void sow(void)
{
	for (uint32_t scene = SCENE_ONE_NODE; scene <= SCENE_TROUBLE; scene++) {
		script_rehearse(scene, 0, run);
		script_rehearse(scene_on(scene, HARDWARE_GPUS), 0, run);
	}
	script_rehearse(scene_on(SCENE_COLLECTIVES, HARDWARE_VERBS), 0, run);
	script_rehearse(scene_on(SCENE_ONE_SIDED, HARDWARE_VERBS), 0, run);
}

const struct target descriptors_target = { "descriptors", sow, run, .takes_edits = true };
