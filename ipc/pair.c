#include "ipc/pair.h"

#include "ipc/plan_store.h"

uint8_t slot_acquire(struct site *site, uint32_t member)
{
	_Atomic uint32_t *busy = &site->members[member].slots_busy;

	for_each_bit(slot, ~atomic_load(busy) & low_bits(site->tuning.slots))
		if (!(atomic_fetch_or(busy, 1U << slot) & 1U << slot))
			return (uint8_t)(slot + 1);
	return 0;
}

void slot_announce_change(struct site *site)
{
	atomic_fetch_add(&site->header->slot_epoch, 1);
	site_wake(site, atomic_load(&site->header->slot_waiters));
}

uint64_t pair_activity(const struct site *site)
{
	uint64_t sum = (uint64_t)atomic_load(&site->header->slot_epoch) << 32;

	for (uint32_t member = 0; member < site->member_count; member++) {
		const struct member_area *area = &site->members[member];

		for_each_bit(index, atomic_load(&area->slots_busy) & low_bits(site->tuning.slots)) {
			const struct slot *slot = &area->slots[index];

			sum += (uint32_t)slot->board.gather.cursor + slot->board.network_rounds +
			       slot->marks[MESSAGE_SENDER].loaded +
			       slot->marks[MESSAGE_RECEIVER].stored;
		}
	}
	return sum;
}

/* The members that the pair's ends are, where they are on this site. */
static uint64_t members_of(const struct site *site, const struct pair *pair)
{
	uint32_t sender = message_rank(pair->send), receiver = message_rank(pair->receive);
	const uint32_t *local_of = site->topology->local_of;

	return (site_has_rank(site, sender) ? BIT(local_of[sender]) : 0) |
	       (site_has_rank(site, receiver) ? BIT(local_of[receiver]) : 0);
}

static struct message_entry *local_entry(struct site *site, uint32_t id)
{
	return site_has_rank(site, message_rank(id)) ? message_at(site, id) : NULL;
}

static void mark_running(struct site *site, uint32_t id, uint32_t board)
{
	struct message_entry *entry = local_entry(site, id);
	uint32_t matched = MESSAGE_MATCHED;

	if (!entry)
		return;
	entry->board = (uint16_t)board;
	atomic_compare_exchange_strong(&entry->state, &matched, MESSAGE_RUNNING);
}

void pair_start(struct site *site, uint32_t member, uint32_t index, const struct pair *pair)
{
	struct slot *slot = &site->members[member].slots[index];
	uint32_t ticket = slot->last_ticket + 1;

	ticket += !ticket;
	slot->last_ticket = ticket;
	slot->pair = *pair;
	run_board_reset(&slot->board, ticket);
	run_marks_reset(&slot->marks[MESSAGE_SENDER]);
	run_marks_reset(&slot->marks[MESSAGE_RECEIVER]);
	/* The ticket comes last: once it shows, the pair may end and its entries be used again. */
	mark_running(site, pair->send, member * MAX_SLOTS + index);
	mark_running(site, pair->receive, member * MAX_SLOTS + index);
	atomic_store(&slot->ticket, ticket);
	site_wake(site, members_of(site, pair));
	if (!local_entry(site, pair->send))
		site_ring_daemon(site);
}

static enum message_end end_of(const struct site *site, uint32_t id,
			       const struct buffer_ref *buffer)
{
	if (!site_has_rank(site, message_rank(id)))
		return END_REMOTE;
	if (buffer_is_on_device(buffer))
		return END_DEVICE;
	return buffer->access == BUFFER_SHARED ? END_SHARED : END_PRIVATE;
}

static bool pair_is_sound(struct site *site, const struct pair *pair)
{
	return message_at(site, pair->send) && message_at(site, pair->receive) && pair->bytes &&
	       pair->bytes <= MAX_BUFFER_BYTES && pair->sender_slot <= site->tuning.slots &&
	       members_of(site, pair);
}

/* NULL without memory. */
static const struct plan *plan_pair(struct pair_run *run, struct site *site)
{
	const struct pair *pair = &run->pair;
	enum message_end sender = end_of(site, pair->send, &pair->input);
	enum message_end receiver = end_of(site, pair->receive, &pair->output);
	uint32_t peer =
		site->topology
			->site_of[message_rank(sender == END_REMOTE ? pair->send : pair->receive)];
	uint64_t key = ((pair->bytes * 4 + sender) * 4 + receiver) * COMM_MAX_RANKS + peer;
	struct cached_plan *stored = site->plans ? plan_store_message(site->plans, key) : NULL;
	struct plan *plan = stored ? &stored->plan : &run->plan;
	bool is_made = stored ? stored->reusable : key == run->plan_key;

	if (is_made)
		return plan;
	is_made = plan_message(plan, &site->tuning, pair->bytes, sender, receiver, peer) >= 0;
	site->plans_made++;
	if (stored)
		stored->reusable = is_made;
	else
		run->plan_key = is_made ? key : 0;
	return is_made ? plan : NULL;
}

/* Two members stage in the same place whichever sends, so that a reply is written over the lines
 * that its sender has just read. */
static char *staging_of(const struct site *site, const struct pair_run *run)
{
	uint32_t sender = run->parties[MESSAGE_SENDER].member;
	bool at_sender = run->pair.sender_slot && sender < run->member &&
			 site_has_rank(site, message_rank(run->pair.send));
	uint64_t slot = at_sender ? sender * site->tuning.slots + run->pair.sender_slot - 1
				  : run->member * site->tuning.slots + run->slot;

	return site->staging + slot * plan_message_scratch(&site->tuning);
}

bool pair_run_open(struct pair_run *run, struct site *site, uint32_t member, uint32_t index,
		   uint64_t mine, void *buffer)
{
	struct slot *slot = &site->members[member].slots[index];
	const uint32_t *local_of = site->topology->local_of;
	uint32_t ticket = atomic_load(&slot->ticket);
	const struct pair *pair = &run->pair;
	const struct plan *plan;

	if (!ticket)
		return false;
	/* The pair may end, and another take the slot, while this copies it. */
	run->pair = *(volatile struct pair *)&slot->pair;
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load(&slot->ticket) != ticket)
		return false;
	if (!pair_is_sound(site, pair)) {
		site_fail_corrupt(site, "an impossible transfer");
		return false;
	}
	plan = plan_pair(run, site);
	if (!plan) {
		site_fail_as(site, -ENOMEM, "out of memory for a plan");
		return false;
	}
	run->parties[MESSAGE_SENDER] = (struct run_party){
		.input = pair->input,
		.input_at = mine & BIT(MESSAGE_SENDER) ? buffer : NULL,
		.marks = &slot->marks[MESSAGE_SENDER],
		.member = local_of[message_rank(pair->send)],
	};
	run->parties[MESSAGE_RECEIVER] = (struct run_party){
		.output = pair->output,
		.output_at = mine & BIT(MESSAGE_RECEIVER) ? buffer : NULL,
		.marks = &slot->marks[MESSAGE_RECEIVER],
		.member = local_of[message_rank(pair->receive)],
	};
	run->member = member;
	run->slot = index;
	run->run.parties = run->parties;
	run_begin(&run->run, plan, &slot->board, ticket, staging_of(site, run),
		  members_of(site, pair), mine);
	return true;
}

bool pair_run_is_current(const struct pair_run *run, const struct site *site)
{
	return atomic_load(&site->members[run->member].slots[run->slot].ticket) == run->run.ticket;
}

static void mark_done(struct site *site, uint32_t id)
{
	struct message_entry *entry = local_entry(site, id);

	if (entry)
		atomic_store(&entry->state, MESSAGE_DONE);
}

void pair_run_finish(struct pair_run *run, struct site *site)
{
	struct member_area *holder = &site->members[run->member];
	const struct pair *pair = &run->pair;
	uint32_t ticket = run->run.ticket;

	if (!atomic_compare_exchange_strong(&holder->slots[run->slot].ticket, &ticket, 0))
		return;
	atomic_fetch_and(&holder->slots_busy, ~(1U << run->slot));
	if (pair->sender_slot && local_entry(site, pair->send))
		atomic_fetch_and(&site->members[run->parties[MESSAGE_SENDER].member].slots_busy,
				 ~(1U << (pair->sender_slot - 1)));
	mark_done(site, pair->send);
	mark_done(site, pair->receive);
	site_wake(site, run->run.members);
	slot_announce_change(site);
	if (atomic_load(&site->header->daemon_wants_slot))
		site_ring_daemon(site);
}
