/* A member's collectives: into the ring in order, and run one at a time. */
#include "base/copy.h"
#include "ipc/member_internal.h"

/* An entry can be written over once every member has finished with its last occupant. */
static bool ring_has_room(struct member *member)
{
	const struct site *site = &member->site;

	if (member->published < member->all_done + RING_DEPTH)
		return true;
	member->all_done = UINT64_MAX;
	for (uint32_t other = 0; other < site->member_count; other++) {
		uint64_t done = atomic_load(&site->members[other].collectives_done);

		member->all_done = MIN(member->all_done, done);
	}
	return member->published < member->all_done + RING_DEPTH;
}

bool member_all_reached(const struct member *member, uint64_t sequence)
{
	for (uint32_t other = 0; other < member->site.member_count; other++)
		if (atomic_load(&member->site.members[other].collectives_done) + 1 < sequence)
			return false;
	return true;
}

/* No later collective can run, and so use the scratch, before this member has posted it. */
static bool loan_is_filled(const struct member *member, struct operation *operation)
{
	if (operation->loan == LOAN_ASKED && member_all_reached(member, operation->sequence))
		operation->loan = LOAN_GRANTED;
	return operation->loan == LOAN_FILLED;
}

/* What it read counts only if the site has not failed since: a failed member's stream runs on. */
static bool loan_is_returned(const struct member *member, struct operation *operation)
{
	if (operation->loan == LOAN_FILLED)
		operation->loan = LOAN_MET;
	return operation->loan == LOAN_RETURNED && !site_failed(&member->site);
}

/*
 * An inline input is a snapshot, so it waits until earlier operations, which may write it, have
 * ended. And nothing follows an inline operation until it has ended here, since other members may
 * finish theirs, and start the next on this member's buffers, without a word from this one.
 */
static bool may_publish(struct member *member, struct operation *operation)
{
	if (member->inline_pending ||
	    (operation->small && operation->sequence != member->head.sequence))
		return false;
	return (!operation->loan || loan_is_filled(member, operation)) && ring_has_room(member);
}

static bool others_posted(const struct site *site, uint64_t sequence)
{
	for (uint32_t other = 0; other < site->member_count; other++)
		if (stamp_sequence(atomic_load(&site_ring_entry(site, other, sequence)->stamp)) <
		    sequence)
			return false;
	return true;
}

/* The other members last read these lines, and the next operation is likely to be like this one. */
static inline void prepare_next_entry(const struct site *site, uint64_t sequence,
				      uint64_t inline_bytes)
{
	const struct ring_entry *next = site_ring_entry(site, site->self, sequence + 1);
	const char *end = next->payload + inline_bytes;

	for (const char *line = (const char *)&next->descriptor; line < end; line += CACHE_LINE)
		cpu_prefetch_to_write(line);
}

static inline struct ring_entry *begin_entry(struct member *member, uint64_t sequence,
					     const struct descriptor *descriptor, uint64_t began_ns)
{
	struct ring_entry *entry = &member->area->ring[sequence % RING_DEPTH];

	if (!member->site.self)
		run_board_reset(&entry->board, (uint32_t)sequence);
	run_marks_reset(&entry->marks);
	underway_begin(&member->area->collectives_underway[sequence % RING_DEPTH], began_ns);
	entry->descriptor = *descriptor;
	member->published = sequence;
	return entry;
}

/* After the stamp has been stored. */
static void announce(struct site *site, uint64_t sequence)
{
	/* The others' stamps are fetched while the fence waits for this one to go out. */
	for_each_bit(other, site->everyone & ~BIT(site->self))
		__builtin_prefetch(&site_ring_entry(site, other, sequence)->stamp);
	atomic_thread_fence(memory_order_seq_cst);
	if (!site_is_alone(site))
		site_ring_daemon(site);
	if ((atomic_load(&site->header->armed) | atomic_load(&site->header->followed)) &&
	    others_posted(site, sequence))
		site_wake(site, site->everyone & ~BIT(site->self));
}

static void publish(struct member *member, struct operation *operation)
{
	struct site *site = &member->site;
	uint64_t sequence = operation->sequence;
	uint64_t inline_bytes = operation->small ? operation->input_bytes : 0;
	struct ring_entry *entry =
		begin_entry(member, sequence, &operation->descriptor, operation->began_ns);

	if (operation->table)
		memcpy(site_table(site, site->self, sequence), operation->table,
		       site->topology->ranks * sizeof(*operation->table));
	/* The daemon stamps one that waits. */
	if (operation->tie.book && operation->tie.chain) {
		entry->descriptor.dependency = operation->tie.chain;
		tie_show(member, operation);
		return;
	}
	if (operation->tie.book)
		tie_show(member, operation);
	copy_bytes(entry->payload, operation->input, inline_bytes);
	atomic_store_explicit(&entry->stamp, stamp_of(sequence, operation->small),
			      memory_order_release);
	member->inline_pending = operation->small;
	announce(site, sequence);
	if (operation->tie.book)
		site_ring_daemon(site);
	prepare_next_entry(site, sequence, inline_bytes);
}

static bool publish_backlog(struct member *member)
{
	bool moved = false;

	while (member->backlog && may_publish(member, member->backlog)) {
		struct list *next = member->backlog->node.next;

		publish(member, member->backlog);
		member->backlog = next == &member->collectives
					  ? NULL
					  : CONTAINER_OF(next, struct operation, node);
		moved = true;
	}
	return moved;
}

void member_post_collective(struct member *member, struct operation *operation)
{
	operation->sequence = ++member->posted;
	list_append(&member->collectives, &operation->node);
	if (operation->tie.book)
		tie_post(member, operation);
	if (!member->backlog)
		member->backlog = operation;
	publish_backlog(member);
	atomic_store_explicit(&member->area->collectives_posted, member->posted,
			      memory_order_relaxed);
}

static void end_head(struct member *member, struct operation *operation)
{
	struct site *site = &member->site;

	member->inline_pending &= !operation->small;
	/* Every member published this one inline, so each had done the one before. */
	if (member->head.self_served)
		member->all_done = MAX(member->all_done, operation->sequence - 1);
	collective_seek(&member->head, operation->sequence + 1);
	atomic_store(&member->area->collectives_done, operation->sequence);
	/* Only a member that is a whole ring ahead sleeps for this. One that wants a loan polls. */
	for_each_bit(other, atomic_load(&site->header->armed) & site->everyone & ~BIT(site->self))
		if (atomic_load(&site->members[other].collectives_posted) >=
		    operation->sequence + RING_DEPTH)
			site_wake(site, BIT(other));
	member_end(member, operation, 0);
}

bool member_progress_collectives(struct member *member, bool claim)
{
	struct operation *operation = list_first(&member->collectives, struct operation, node);
	struct collective *head = &member->head;
	bool moved = !site_failed(&member->site) && publish_backlog(member);

	if (!head->run.plan) {
		if (operation == member->backlog ||
		    !collective_open(head, &member->site, operation->input, operation->output))
			return moved;
		moved = true;
	}
	if (operation->loan && !loan_is_returned(member, operation))
		return moved;
	if (head->self_served)
		collective_serve_self(head->run.plan, &member->site, head->sequence,
				      operation->input, operation->output);
	else
		moved |= member_advance_run(member, &head->run, claim);
	if (moved)
		operation->stalled_since_ns = 0;
	if (head->self_served || run_is_done(&head->run))
		end_head(member, operation);
	else if (moved)
		underway_advance(member_underway(member, operation), &head->run);
	return moved;
}

bool member_show(struct member *member, const struct descriptor *descriptor, const void *input,
		 uint64_t input_bytes, uint64_t began_ns)
{
	uint64_t sequence = member->posted + 1;
	struct ring_entry *entry;

	if (!member_is_idle(member) || !site_is_alone(&member->site) || !ring_has_room(member))
		return false;
	entry = begin_entry(member, sequence, descriptor, began_ns);
	copy_bytes(entry->payload, input, input_bytes);
	/* Sleepers are woken when it is ended or adopted, which saves a fence here. */
	atomic_store_explicit(&entry->stamp, stamp_of(sequence, true), memory_order_release);
	member->posted = sequence;
	atomic_store_explicit(&member->area->collectives_posted, sequence, memory_order_relaxed);
	prepare_next_entry(&member->site, sequence, input_bytes);
	return true;
}

bool member_end_shown(struct member *member, const struct plan *plan, const void *input,
		      void *output)
{
	struct site *site = &member->site;
	uint64_t sequence = member->posted, others = site->everyone & ~BIT(site->self);

	for_each_bit(other, others) {
		const struct ring_entry *entry = site_ring_entry(site, other, sequence);

		if (!stamp_is_inline(atomic_load_explicit(&entry->stamp, memory_order_relaxed)) ||
		    !signature_equal(&entry->descriptor.signature, &plan->signature))
			return false;
	}
	collective_serve_self(plan, site, sequence, input, output);
	member->all_done = MAX(member->all_done, sequence - 1);
	collective_seek(&member->head, sequence + 1);
	atomic_store(&member->area->collectives_done, sequence);
	site_wake(site, others);
	return true;
}

void member_announce_shown(struct member *member)
{
	announce(&member->site, member->posted);
}

void member_adopt(struct member *member, struct operation *operation)
{
	operation_reset(operation);
	operation->sequence = member->posted;
	list_append(&member->collectives, &operation->node);
	member->inline_pending = true;
	announce(&member->site, operation->sequence);
}
