/*
 * Membership on the gathering node: seats, the two phases, and the verdict.
 *
 * A gathering by id that fails for a reason which ranks still on their way should hear stays for a
 * while as a tombstone. Joins from the environment leave none: a restarted job may bring the same
 * key, and must not inherit the failure.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/membership/gathering.h"

#define TOMBSTONE_NS (10 * NS_PER_S)
#define MAX_TOMBSTONES 256

static void gathering_free(struct gathering *gathering)
{
	list_remove(&gathering->node);
	map_clear(&gathering->seat_by_node);
	free(gathering->attendees);
	free(gathering);
}

static void tombstone_free(struct membership *membership, struct gathering *tombstone)
{
	membership->tombstone_count--;
	gathering_free(tombstone);
}

void gatherings_free(struct membership *membership)
{
	list_for_each_safe(gathering, &membership->gatherings, struct gathering, node)
		gathering_free(gathering);
	list_for_each_safe(tombstone, &membership->tombstones, struct gathering, node)
		tombstone_free(membership, tombstone);
}

static struct gathering *find_by_key(const struct list *list, const uint8_t *key)
{
	list_for_each(gathering, list, struct gathering, node)
		if (!memcmp(gathering->first.key, key, MEETING_KEY_BYTES))
			return gathering;
	return NULL;
}

static struct attendee *find_attendee(const struct gathering *gathering, uint64_t node)
{
	const struct seat *seat = map_get(&gathering->seat_by_node, node);

	return seat ? &gathering->attendees[seat->attendee] : NULL;
}

static const struct node_card *node_of(const struct gathering *gathering, uint32_t rank)
{
	return &gathering->attendees[gathering->seats[rank].attendee].card;
}

static void append_ranks(struct fault *fault, const struct gathering *gathering,
			 bool (*listed)(const struct gathering *gathering, uint32_t rank))
{
	uint32_t ranks[COMM_MAX_RANKS], count = 0;

	for (uint32_t rank = 0; rank < gathering->first.size; rank++)
		if (listed(gathering, rank))
			ranks[count++] = rank;
	fault_append_ranks(fault, ranks, count);
}

static void refuse_one(const struct membership *membership, uint64_t node, uint64_t ticket,
		       const struct fault *fault)
{
	struct verdict_message verdict = {
		.kind = MEMBERSHIP_VERDICT,
		.count = 1,
		.refusal = *fault,
		.tickets = { ticket },
	};

	membership_send(membership, node, &verdict, sizeof(verdict));
}

/* Admits everyone, unless the gathering has a failure. */
static void announce(const struct membership *membership, const struct gathering *gathering)
{
	struct verdict_message verdict = {
		.kind = MEMBERSHIP_VERDICT,
		.refusal = gathering->failure,
	};

	for (uint32_t i = 0; i < gathering->attendee_count; i++) {
		const struct attendee *attendee = &gathering->attendees[i];
		uint32_t rank = attendee->first_rank;

		while (rank != NO_RANK) {
			for (verdict.count = 0; verdict.count < VERDICT_TICKETS && rank != NO_RANK;
			     rank = gathering->seats[rank].next_rank)
				verdict.tickets[verdict.count++] = gathering->seats[rank].ticket;
			membership_send(membership, attendee->card.node, &verdict, sizeof(verdict));
		}
	}
}

static void conclude(const struct membership *membership, struct gathering *gathering)
{
	announce(membership, gathering);
	gathering_free(gathering);
}

static void conclude_with_tombstone(struct membership *membership, struct gathering *gathering,
				    uint64_t now_ns)
{
	if (!gathering->first.by_id || membership->tombstone_count == MAX_TOMBSTONES) {
		conclude(membership, gathering);
		return;
	}
	announce(membership, gathering);
	list_remove(&gathering->node);
	list_append(&membership->tombstones, &gathering->node);
	membership->tombstone_count++;
	gathering->deadline_ns = now_ns + TOMBSTONE_NS;
	membership_wake_by(membership, gathering->deadline_ns);
}

static bool host_canvasses(const struct membership *membership, const struct gathering *gathering,
			   const struct roster_message *message, size_t bytes)
{
	struct roster roster = roster_read(message, bytes, membership->node);

	return membership->host.canvass &&
	       membership->host.canvass(membership->host.context, &roster, gathering->seats[0].uid);
}

static void send_to_unready(const struct membership *membership, const struct gathering *gathering,
			    const struct roster_message *roster, size_t bytes)
{
	for (uint32_t i = 0; i < gathering->attendee_count; i++)
		if (!gathering->attendees[i].ready)
			membership_send(membership, gathering->attendees[i].card.node, roster,
					bytes);
}

static void send_down_tree(struct membership *membership, struct gathering *gathering,
			   struct roster_message *roster, size_t bytes, uint64_t now_ns)
{
	roster->gatherer = membership->node;
	roster_pass_on(membership, roster, bytes, 0);
	gathering->detour_ns = now_ns + ROSTER_DETOUR_NS;
	membership_wake_by(membership, gathering->detour_ns);
}

/* Without the memory, the tree may still get there. */
static void take_detour(const struct membership *membership, struct gathering *gathering)
{
	size_t bytes;
	struct roster_message *roster = roster_compose(gathering, NULL, &bytes);

	gathering->detour_ns = 0;
	if (roster)
		send_to_unready(membership, gathering, roster, bytes);
	free(roster);
}

/* Sends it, unless it is new and the host wants to canvass first. Returns whether all is well. */
static bool offer_roster(struct membership *membership, struct gathering *gathering,
			 const struct roster_annex *annex, uint64_t now_ns)
{
	size_t bytes;
	struct roster_message *roster = roster_compose(gathering, annex, &bytes);

	if (!roster) {
		fault_set(&gathering->failure, -ENOMEM, "the gathering daemon has no memory");
		conclude(membership, gathering);
		return false;
	}
	gathering->deadline_ns = MAX(gathering->deadline_ns, now_ns + PREPARE_GRACE_NS);
	gathering->is_canvassing =
		!gathering->is_canvassing && host_canvasses(membership, gathering, roster, bytes);
	/* An annex is not kept, so a roster that has one could take no detour. */
	if (!gathering->is_canvassing && !annex && gathering->attendee_count > ROSTER_DIRECT_NODES)
		send_down_tree(membership, gathering, roster, bytes, now_ns);
	else if (!gathering->is_canvassing)
		send_to_unready(membership, gathering, roster, bytes);
	free(roster);
	return true;
}

static bool begin_roster(struct membership *membership, struct gathering *gathering,
			 uint64_t now_ns)
{
	while (!gathering->communicator)
		gathering->communicator =
			membership->host.random(membership->host.context) & ~SITE_INDEX_MASK;
	return offer_roster(membership, gathering, NULL, now_ns);
}

static struct gathering *gathering_new(struct membership *membership,
				       const struct application *first)
{
	struct gathering *gathering =
		calloc(1, sizeof(*gathering) + first->size * sizeof(struct seat));

	if (!gathering)
		return NULL;
	gathering->first = *first;
	text_copy(gathering->first.name, NAME_BYTES, first->name);
	gathering->slots = MAX_SLOTS;
	gathering->deadline_ns = NEVER;
	list_append(&membership->gatherings, &gathering->node);
	return gathering;
}

static struct attendee *attendee_get(struct gathering *gathering, const struct node_card *card,
				     uint32_t rank)
{
	struct attendee *attendee = find_attendee(gathering, card->node);

	if (attendee)
		return attendee;
	attendee = reallocarray(gathering->attendees, gathering->attendee_count + 1,
				sizeof(*attendee));
	if (!attendee)
		return NULL;
	gathering->attendees = attendee;
	if (map_put(&gathering->seat_by_node, card->node, &gathering->seats[rank]) < 0)
		return NULL;
	attendee += gathering->attendee_count++;
	*attendee = (struct attendee){ .card = *card, .first_rank = NO_RANK };
	return attendee;
}

static int take_seat(struct gathering *gathering, const struct node_card *from,
		     const struct join_message *message, uint64_t now_ns)
{
	const struct application *application = &message->application;
	struct attendee *attendee = attendee_get(gathering, from, application->rank);

	if (!attendee)
		return -ENOMEM;
	gathering->seats[application->rank] = (struct seat){
		.ticket = message->ticket,
		.attendee = (uint32_t)(attendee - gathering->attendees),
		.next_rank = attendee->first_rank,
		.uid = application->uid,
		.tenant = application->tenant,
		.pid = application->pid,
	};
	attendee->first_rank = application->rank;
	if (application->rank == 0)
		text_copy(gathering->first.name, NAME_BYTES, application->name);
	gathering->joined++;
	gathering->slots = MIN(gathering->slots, message->slots);
	gathering->deadline_ns =
		MIN(gathering->deadline_ns, clock_after(now_ns, message->timeout_ns));
	return 0;
}

/* What a tombstone has to say to this rank, if anything. */
static const struct fault *consult_tombstone(struct membership *membership,
					     const struct application *application)
{
	struct gathering *tombstone = find_by_key(&membership->tombstones, application->key);

	if (!tombstone)
		return NULL;
	if (application->rank >= tombstone->first.size ||
	    !tombstone->seats[application->rank].reopens)
		return &tombstone->failure;
	tombstone_free(membership, tombstone);
	return NULL;
}

static void fail_on_size(struct membership *membership, struct gathering *gathering,
			 const struct node_card *from, const struct join_message *message,
			 uint64_t now_ns)
{
	const struct application *first = &gathering->first, *odd = &message->application;

	fault_set(&gathering->failure, FAULT_MISMATCH,
		  "the communicator's size differs: rank %u gave %u, and rank %u gave %u",
		  first->rank, first->size, odd->rank, odd->size);
	refuse_one(membership, from->node, message->ticket, &gathering->failure);
	/* Whoever has heard this and comes back is trying again. */
	for (uint32_t rank = 0; rank < first->size; rank++)
		gathering->seats[rank].reopens = gathering->seats[rank].ticket || rank == odd->rank;
	conclude_with_tombstone(membership, gathering, now_ns);
}

int gatherings_on_join(struct membership *membership, const struct node_card *from,
		       const struct join_message *message, uint64_t now_ns)
{
	const struct application *application = &message->application;
	uint32_t rank = application->rank;
	const struct fault *earlier;
	struct gathering *gathering;
	struct fault fault = { 0 };

	if (!message->ticket || !message->slots || rank >= application->size ||
	    application->size > COMM_MAX_RANKS)
		return -EPROTO;
	earlier = consult_tombstone(membership, application);
	if (earlier) {
		refuse_one(membership, from->node, message->ticket, earlier);
		return 0;
	}
	gathering = find_by_key(&membership->gatherings, application->key);
	if (!gathering)
		gathering = gathering_new(membership, application);

	if (gathering && gathering->first.roll != application->roll) {
		fault_set(&gathering->failure, FAULT_MISMATCH,
			  "the lists of excluded ranks differ");
		refuse_one(membership, from->node, message->ticket, &gathering->failure);
		conclude(membership, gathering);
	} else if (gathering && gathering->first.size != application->size) {
		fail_on_size(membership, gathering, from, message, now_ns);
	} else if (gathering && gathering->seats[rank].ticket) {
		fault_set(&fault, -EEXIST,
			  "rank %u is claimed twice: pid %u on node %s already holds it", rank,
			  gathering->seats[rank].pid, node_of(gathering, rank)->name);
		membership->foreign_claims_refused += from->node != membership->node;
		refuse_one(membership, from->node, message->ticket, &fault);
	} else if (!gathering || take_seat(gathering, from, message, now_ns) < 0) {
		fault_set(&fault, -ENOMEM, "the gathering daemon has no memory");
		refuse_one(membership, from->node, message->ticket, &fault);
		if (gathering) {
			gathering->failure = fault;
			conclude(membership, gathering);
		}
	} else {
		membership_wake_by(membership, gathering->deadline_ns);
		if (gathering->joined == application->size)
			begin_roster(membership, gathering, now_ns);
	}
	return 0;
}

void gatherings_on_withdraw(struct membership *membership, const struct node_card *from,
			    const struct withdraw_message *message, uint64_t now_ns)
{
	struct gathering *gathering = find_by_key(&membership->gatherings, message->key);
	uint32_t rank = message->rank;
	bool was_asked_for;
	struct seat *seat;
	int code;

	if (!gathering || rank >= gathering->first.size)
		return;
	/* The ticket may be a second claimant's, or belong to an earlier use of the key. */
	seat = &gathering->seats[rank];
	if (!seat->ticket || seat->ticket != message->ticket ||
	    node_of(gathering, rank)->node != from->node)
		return;
	code = fault_import(&gathering->failure, &message->fault);
	was_asked_for = code == FAULT_ABORTED || fault_is_passed_on(&gathering->failure);
	if (!was_asked_for && code == FAULT_RANK_DEAD) {
		fault_set(&gathering->failure, FAULT_RANK_DEAD,
			  "rank %u (pid %u on node %s) died while joining", rank, seat->pid,
			  from->name);
	} else if (!was_asked_for) {
		conclude(membership, gathering);
		return;
	}
	seat->reopens = true;
	conclude_with_tombstone(membership, gathering, now_ns);
}

static struct gathering *find_by_communicator(const struct membership *membership, uint64_t id)
{
	list_for_each(gathering, &membership->gatherings, struct gathering, node)
		if (id && gathering->communicator == id)
			return gathering;
	return NULL;
}

bool membership_canvassed(struct membership *membership, uint64_t communicator,
			  const struct roster_annex *annex, uint64_t now_ns)
{
	struct gathering *gathering = find_by_communicator(membership, communicator);

	return gathering && gathering->is_canvassing &&
	       offer_roster(membership, gathering, annex, now_ns);
}

void gatherings_on_ready(struct membership *membership, const struct node_card *from,
			 const struct ready_message *message)
{
	struct gathering *gathering = find_by_communicator(membership, message->communicator);
	struct attendee *attendee = gathering ? find_attendee(gathering, from->node) : NULL;
	struct fault refusal;

	if (!attendee || attendee->ready || gathering->is_canvassing)
		return;
	if (message->refusal.code) {
		fault_import(&refusal, &message->refusal);
		fault_set(&gathering->failure, refusal.code, "node %s refused the communicator: %s",
			  from->name, refusal.text);
		conclude(membership, gathering);
		return;
	}
	attendee->ready = true;
	if (++gathering->ready_count == gathering->attendee_count)
		conclude(membership, gathering);
}

static bool seat_reopens(const struct gathering *gathering, uint32_t rank)
{
	return gathering->seats[rank].reopens;
}

void gatherings_node_lost(struct membership *membership, uint64_t node, const struct fault *fault,
			  uint64_t now_ns)
{
	list_for_each_safe(gathering, &membership->gatherings, struct gathering, node) {
		const struct attendee *attendee = find_attendee(gathering, node);

		if (!attendee)
			continue;
		for (uint32_t rank = attendee->first_rank; rank != NO_RANK;
		     rank = gathering->seats[rank].next_rank)
			gathering->seats[rank].reopens = true;
		fault_set(&gathering->failure, fault->code, "the join lost ");
		append_ranks(&gathering->failure, gathering, seat_reopens);
		fault_append(&gathering->failure, ": %s", fault->text);
		conclude_with_tombstone(membership, gathering, now_ns);
	}
}

static bool seat_is_empty(const struct gathering *gathering, uint32_t rank)
{
	return !gathering->seats[rank].ticket;
}

static void explain_timeout(struct gathering *gathering)
{
	struct fault *fault = &gathering->failure;
	const struct attendee *silent = gathering->attendees;

	if (gathering->communicator) {
		while (silent->ready)
			silent++;
		fault_set(fault, FAULT_LINK,
			  "the join timed out: the daemon on node %s does not answer",
			  silent->card.name);
		return;
	}
	fault_set(fault, FAULT_TIMEOUT, "the join timed out: ");
	append_ranks(fault, gathering, seat_is_empty);
	fault_append(fault, " never joined (%u of %u did)", gathering->joined,
		     gathering->first.size);
}

void gatherings_expire(struct membership *membership, uint64_t now_ns)
{
	list_for_each_safe(gathering, &membership->gatherings, struct gathering, node) {
		/* A handover cut its canvass short. */
		if (gathering->joined == gathering->first.size && !gathering->communicator &&
		    !begin_roster(membership, gathering, now_ns))
			continue;
		if (now_ns < gathering->deadline_ns) {
			if (now_ns < gathering->detour_ns)
				membership_wake_by(membership, gathering->detour_ns);
			else if (gathering->detour_ns)
				take_detour(membership, gathering);
			membership_wake_by(membership, gathering->deadline_ns);
			continue;
		}
		explain_timeout(gathering);
		conclude(membership, gathering);
	}
	list_for_each_safe(tombstone, &membership->tombstones, struct gathering, node) {
		if (now_ns < tombstone->deadline_ns)
			membership_wake_by(membership, tombstone->deadline_ns);
		else
			tombstone_free(membership, tombstone);
	}
}
