/* The daemon's part in a site's matched messages: it takes the sender's slot for a pair that leaves
 * the site, and runs the pairs that hold slots. */
#include <stdlib.h>

#include "ipc/match.h"
#include "plan/pair_order.h"
#include "proxy/engine/state.h"

static struct slot_run *slot_run_of(struct network *network)
{
	return CONTAINER_OF(network, struct slot_run, network);
}

/* An offer says how many rounds are ready, so they go in order. */
static enum transfer_state send_offer(struct network *network, struct transfer *transfer)
{
	struct transfer *before = network_transfer(network, transfer->round - 1, 0);
	uint32_t id = slot_run_of(network)->pair.pair.send;
	/* A shorter one would be eager, had its sender not run out of credit. */
	bool may_push = transfer->step->bytes > MESSAGE_EAGER_BYTES;

	if ((before && before->state == TRANSFER_ARMED) ||
	    !network_can_offer(transfer, message_source(id, transfer->round), may_push) ||
	    !envelopes_send_about(network->hosted, &network->hosted->peers[transfer->step->peer],
				  FRAME_MESSAGE_OFFER, id, transfer->round + 1))
		return TRANSFER_ARMED;
	return TRANSFER_MOVING;
}

static void collect_offers(struct network *network, UNUSED bool newly_armed)
{
	uint32_t id = slot_run_of(network)->pair.pair.send, offered;
	struct site *site = &network->hosted->site;

	if (site_has_rank(site, message_rank(id)))
		return;
	offered = atomic_load(&message_at(site, id)->offered);
	for (uint32_t round = network->finished; round < MIN(offered, network->armed); round++) {
		struct transfer *transfer = network_transfer(network, round, 0);

		if (transfer->state == TRANSFER_ARMED &&
		    !(network->hosted->wired && wired_split(transfer, message_source(id, round))))
			network_accept(transfer, NULL, message_source(id, round));
	}
}

static const struct network_channel channel = { send_offer, collect_offers };

struct link_transfer *messages_find_source(struct hosted *hosted, uint64_t source)
{
	uint32_t id = (uint32_t)((source & ~SOURCE_IS_MESSAGE) >> 32);
	const struct hosted_member *sender;

	if (!envelopes_entry_on(hosted, hosted->site.index, id))
		return NULL;
	sender = &hosted->members[hosted->site.topology->local_of[message_rank(id)]];
	for_each_bit(slot, sender->running) {
		struct slot_run *run = sender->runs[slot];
		struct link_transfer *found = run->pair.pair.send == id
						      ? network_source(network_transfer(
								&run->network, (uint32_t)source, 0))
						      : NULL;

		if (found) {
			atomic_store(&message_at(&hosted->site, id)->early, 0);
			return found;
		}
	}
	return NULL;
}

static void start_send(struct site *site, uint32_t id, const struct descriptor *send, uint8_t slot)
{
	pair_start(site, site->topology->local_of[message_rank(id)], slot - 1U,
		   &(struct pair){ .send = id,
				   .receive = message_id(MAX(send->peer, 0), 0),
				   .bytes = descriptor_bytes(send),
				   .input = send->input });
}

bool messages_start_early(struct hosted *hosted, uint32_t id, const struct descriptor *send)
{
	struct site *site = &hosted->site;
	struct message_entry *entry = message_at(site, id);
	uint32_t member = site->topology->local_of[message_rank(id)];
	uint8_t slot;

	if (hosted->closing ||
	    !pair_may_start_early(site->tuning.slots,
				  atomic_load(&site->members[member].slots_busy)))
		return false;
	slot = slot_acquire(site, member);
	if (!slot)
		return false;
	atomic_store(&entry->early, 1);
	atomic_store(&entry->state, MESSAGE_MATCHED);
	start_send(site, id, send, slot);
	return true;
}

static bool start_matched(struct hosted *hosted)
{
	struct site *site = &hosted->site;
	struct entry_walk walk;
	bool moved = false;

	if (!hosted->matched.head ||
	    (!hosted->matched_is_new &&
	     hosted->tried_epoch == atomic_load(&site->header->slot_epoch)))
		return false;
	/* Ask to be rung before trying, so that a slot freed in between is not missed. */
	atomic_store(&site->header->daemon_wants_slot, 1);
	hosted->tried_epoch = atomic_load(&site->header->slot_epoch);
	hosted->matched_is_new = false;
	for (walk = entry_walk_start(site, &hosted->matched); walk.entry;) {
		uint32_t id = walk.id, member = site->topology->local_of[message_rank(id)];
		struct descriptor send;
		uint8_t slot = envelopes_entry_on(hosted, site->index, id) &&
					       message_read(site, walk.entry, &send)
				       ? slot_acquire(site, member)
				       : 0;

		if (!slot) {
			entry_walk_next(site, &walk);
			continue;
		}
		entry_walk_remove(site, &hosted->matched, &walk);
		start_send(site, id, &send, slot);
		moved = true;
	}
	if (!hosted->matched.head)
		atomic_store(&site->header->daemon_wants_slot, 0);
	return moved;
}

static bool open_slot(struct hosted *hosted, uint32_t member, uint32_t slot)
{
	struct slot_run **run = &hosted->members[member].runs[slot];

	if (!*run)
		*run = calloc(1, sizeof(**run));
	if (!*run) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return false;
	}
	if (!pair_run_open(&(*run)->pair, &hosted->site, member, slot, 0, NULL))
		return false;
	(*run)->network.run = NULL;
	device_run_begin(&(*run)->on_device, hosted, &(*run)->pair.run);
	return !(*run)->pair.run.plan->steps[PHASE_NETWORK].count ||
	       network_begin(&(*run)->network, hosted, &channel, &(*run)->on_device,
			     PLAN_NETWORK_DEPTH);
}

struct network *messages_reopen(struct hosted *hosted, uint32_t member, uint32_t slot,
				uint32_t ticket)
{
	struct slot_run *run;

	if (member >= hosted->site.member_count || slot >= hosted->site.tuning.slots ||
	    !open_slot(hosted, member, slot))
		return NULL;
	run = hosted->members[member].runs[slot];
	if (run->pair.run.ticket != ticket || !run->network.run)
		return NULL;
	hosted->members[member].running |= BIT(slot);
	return &run->network;
}

static bool run_slot(struct hosted *hosted, uint32_t member, uint32_t slot)
{
	struct hosted_member *holder = &hosted->members[member];
	struct slot_run *run = holder->runs[slot];
	bool moved;

	if (holder->running & BIT(slot) && !pair_run_is_current(&run->pair, &hosted->site)) {
		if (run->network.moving || run->on_device.busy) {
			site_fail_corrupt(&hosted->site, "a transfer that ended in mid-flight");
			return false;
		}
		holder->running &= ~BIT(slot);
	}
	if (!(holder->running & BIT(slot)) && !open_slot(hosted, member, slot))
		return false;
	holder->running |= BIT(slot);
	run = holder->runs[slot];
	moved = hosted_run(hosted, &run->pair.run, &run->network, &run->on_device);
	if (run_is_done(&run->pair.run) && !run->network.moving && !run->on_device.busy) {
		pair_run_finish(&run->pair, &hosted->site);
		holder->running &= ~BIT(slot);
		/* Nobody rings the daemon for a slot that it has freed itself. */
		moved |= run->network.run || hosted->matched.head;
	}
	return moved;
}

bool messages_progress(struct hosted *hosted)
{
	struct site *site = &hosted->site;
	bool moved = false;

	if (!site_is_alone(site)) {
		for (uint32_t member = 0; member < site->member_count; member++)
			moved |= match_is_due(site, member) && match_run(site, member);
		moved |= envelopes_flush(hosted);
		moved |= start_matched(hosted);
	}
	for (uint32_t member = 0; member < site->member_count; member++) {
		uint64_t busy = atomic_load(&site->members[member].slots_busy);

		for_each_bit(slot, (busy | hosted->members[member].running) &
					   low_bits(site->tuning.slots))
			moved |= run_slot(hosted, member, (uint32_t)slot);
	}
	return moved;
}
