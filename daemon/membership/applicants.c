/* Membership on a rank's own node: applying, preparing for the roster, and hearing the verdict. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/membership/protocol.h"
#include "plan/packed/packed.h"

int membership_apply(struct membership *membership, struct applicant *applicant,
		     const struct node_card *gatherer, uint64_t deadline_ns, uint64_t now_ns)
{
	struct join_message message = {
		.kind = MEMBERSHIP_JOIN,
		.slots = membership->slots,
		.ticket = ++membership->last_ticket,
		.timeout_ns = deadline_ns == NEVER ? NEVER : deadline_ns - MIN(now_ns, deadline_ns),
		.application = applicant->application,
	};
	int r = map_put(&membership->applicant_by_ticket, message.ticket, applicant);

	if (r < 0)
		return r;
	applicant->ticket = message.ticket;
	applicant->gatherer = *gatherer;
	applicant->backstop_ns = clock_after(MAX(deadline_ns, now_ns), BACKSTOP_GRACE_NS);
	list_append(&membership->applicants, &applicant->node);
	membership_wake_by(membership, applicant->backstop_ns);
	membership_send(membership, gatherer->node, &message, sizeof(message));
	return 0;
}

static void finish(struct membership *membership, struct applicant *applicant,
		   const struct fault *fault)
{
	map_remove(&membership->applicant_by_ticket, applicant->ticket);
	list_remove(&applicant->node);
	membership->host.finish(membership->host.context, applicant, fault);
}

static void send_withdrawal(const struct membership *membership, const struct applicant *applicant,
			    const struct fault *fault)
{
	struct withdraw_message message = {
		.kind = MEMBERSHIP_WITHDRAW,
		.rank = applicant->application.rank,
		.ticket = applicant->ticket,
		.fault = *fault,
	};

	memcpy(message.key, applicant->application.key, sizeof(message.key));
	membership_send(membership, applicant->gatherer.node, &message, sizeof(message));
}

void membership_withdraw(struct membership *membership, struct applicant *applicant,
			 const struct fault *why)
{
	send_withdrawal(membership, applicant, why);
	if (!applicant->communicator)
		finish(membership, applicant, why);
}

static struct applicant *find(const struct membership *membership, uint64_t gatherer,
			      uint64_t ticket)
{
	struct applicant *applicant = map_get(&membership->applicant_by_ticket, ticket);

	return applicant && applicant->gatherer.node == gatherer ? applicant : NULL;
}

static int find_applicants(const struct membership *membership, const struct roster *roster,
			   struct fault *fault)
{
	for (uint32_t rank = 0; rank < roster->size; rank++) {
		const struct roster_seat *seat = &roster->seats[rank];
		struct applicant *applicant;

		if (roster->nodes[seat->node].node != membership->node)
			continue;
		applicant = find(membership, roster->gatherer, seat->ticket);
		if (!applicant || applicant->communicator || applicant->application.rank != rank)
			return fault_set(fault, FAULT_RANK_DEAD, "rank %u left while joining",
					 rank);
		roster->applicants[rank] = applicant;
	}
	return 0;
}

static void prepare(struct membership *membership, struct roster *roster, struct fault *refusal)
{
	roster->applicants = calloc(roster->size, sizeof(struct applicant *));
	if (!roster->applicants) {
		fault_set(refusal, -ENOMEM, "the daemon has no memory for the roster");
		return;
	}
	if (find_applicants(membership, roster, refusal) == 0 &&
	    membership->host.prepare(membership->host.context, roster, refusal) == 0)
		for (uint32_t rank = 0; rank < roster->size; rank++)
			if (roster->applicants[rank])
				roster->applicants[rank]->communicator = roster->communicator;
	free(roster->applicants);
}

static bool roster_is_sound(const struct roster_message *message, size_t bytes)
{
	return message->size && message->size <= COMM_MAX_RANKS &&
	       message->node_count <= message->size && message->rail < MAX_RAILS &&
	       message->communicator && !(message->communicator & SITE_INDEX_MASK) &&
	       tuning_is_valid(&message->tuning) &&
	       (message->annex_bytes || !tuning_packs(&message->tuning)) &&
	       message->annex_bytes <= bytes &&
	       bytes - message->annex_bytes ==
		       roster_message_bytes(message->node_count, message->size);
}

static uint32_t own_index(const struct membership *membership, const struct roster *roster)
{
	uint32_t index = 0;

	while (index < roster->node_count && roster->nodes[index].node != membership->node)
		index++;
	return index;
}

/* It may come both down the tree and by the detour. */
static bool is_prepared(const struct membership *membership, const struct roster *roster)
{
	list_for_each(applicant, &membership->applicants, struct applicant, node)
		if (applicant->communicator == roster->communicator)
			return true;
	return false;
}

int applicants_on_roster(struct membership *membership, const struct node_card *from,
			 const struct roster_message *message, size_t bytes)
{
	struct ready_message ready = {
		.kind = MEMBERSHIP_READY,
		.communicator = message->communicator,
	};
	struct roster roster;

	if (!roster_is_sound(message, bytes))
		return -EPROTO;
	roster = roster_read(message, bytes, from->node);
	for (uint32_t rank = 0; rank < message->size; rank++)
		if (roster.seats[rank].node >= roster.node_count)
			return -EPROTO;
	if (is_prepared(membership, &roster))
		return 0;
	prepare(membership, &roster, &ready.refusal);
	membership_send(membership, roster.gatherer, &ready, sizeof(ready));
	/* Only now are the other nodes known. After a refusal, they need no roster. */
	if (message->gatherer && !ready.refusal.code)
		roster_pass_on(membership, message, bytes,
			       (own_index(membership, &roster) + 1) * ROSTER_FAN);
	return 0;
}

int applicants_on_verdict(struct membership *membership, const struct node_card *from,
			  const struct verdict_message *message)
{
	struct fault refusal;

	if (message->count > VERDICT_TICKETS)
		return -EPROTO;
	fault_import(&refusal, &message->refusal);
	for (uint32_t i = 0; i < message->count; i++) {
		struct applicant *applicant = find(membership, from->node, message->tickets[i]);

		if (!applicant)
			continue;
		if (message->refusal.code) {
			if (applicant->communicator)
				membership->host.discard(membership->host.context,
							 applicant->communicator);
			finish(membership, applicant, &refusal);
		} else if (applicant->communicator) {
			finish(membership, applicant, NULL);
		}
	}
	return 0;
}

void applicants_node_lost(struct membership *membership, uint64_t node, const struct fault *fault)
{
	list_for_each_safe(applicant, &membership->applicants, struct applicant, node)
		if (applicant->gatherer.node == node)
			finish(membership, applicant, fault);
}

void applicants_free(struct membership *membership)
{
	const struct fault fault = { FAULT_DAEMON_LOST, "the daemon is stopping" };

	list_for_each_safe(applicant, &membership->applicants, struct applicant, node)
		finish(membership, applicant, &fault);
	map_clear(&membership->applicant_by_ticket);
}

void applicants_expire(struct membership *membership, uint64_t now_ns)
{
	list_for_each_safe(applicant, &membership->applicants, struct applicant, node) {
		struct fault fault = { 0 };

		if (now_ns < applicant->backstop_ns) {
			membership_wake_by(membership, applicant->backstop_ns);
			continue;
		}
		fault_set(&fault, FAULT_LINK,
			  "the join timed out: rank %u had no answer from the daemon on node %s, "
			  "which gathers the ranks",
			  applicant->application.rank, applicant->gatherer.name);
		send_withdrawal(membership, applicant, &fault);
		finish(membership, applicant, &fault);
	}
}
