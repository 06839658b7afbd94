#include "tools/replay/meeting.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/element.h"
#include "tools/replay/files.h"

#define MOST_NAMED_WAITS 2

/* A sender and a receiver in a group. */
struct pair {
	struct pair *next;
	struct map by_tag;
};

static const struct program *program_of(const struct meetings *all, const struct ticket *ticket)
{
	return &all->traces->programs[ticket->meeting->lanes[ticket->lane].rank];
}

static const uint64_t *counts_of(const struct meetings *all, const struct ticket *ticket)
{
	return program_of(all, ticket)->counts + ticket->transfer->lists;
}

static struct meeting *add_meeting(struct meetings *all, struct map *index, uint64_t key,
				   uint32_t lanes)
{
	struct meeting *meeting = calloc(1, sizeof(*meeting) + lanes * sizeof(*meeting->lanes));

	if (!meeting)
		return NULL;
	meeting->lane_count = lanes;
	meeting->next = all->all;
	all->all = meeting;
	return map_put(index, key, meeting) < 0 ? NULL : meeting;
}

static int add_groups(struct meetings *all, uint32_t rank)
{
	const struct program *program = &all->traces->programs[rank];

	for (uint32_t i = 0; i < program->sizes.seats; i++) {
		const struct seat *seat = &program->seats[i];
		struct meeting *meeting = map_get(&all->by_group, seat->group);

		if (!meeting)
			meeting = add_meeting(all, &all->by_group, seat->group, seat->size);
		if (!meeting)
			return -ENOMEM;
		meeting->lanes[seat->position].rank = rank;
	}
	return 0;
}

static struct meeting *find_channel(struct meetings *all, uint32_t group, uint32_t from,
				    uint32_t to, uint64_t tag)
{
	const struct meeting *members = map_get(&all->by_group, group);
	uint64_t key = (uint64_t)group << 28 | (uint64_t)from << 14 | to;
	struct pair *pair = map_get(&all->by_pair, key);
	struct meeting *meeting;

	if (!pair) {
		pair = calloc(1, sizeof(*pair));
		if (!pair)
			return NULL;
		pair->next = all->pairs;
		all->pairs = pair;
		if (map_put(&all->by_pair, key, pair) < 0)
			return NULL;
	}
	meeting = map_get(&pair->by_tag, tag);
	if (!meeting)
		meeting = add_meeting(all, &pair->by_tag, tag, 2);
	if (meeting) {
		meeting->lanes[0].rank = members->lanes[from].rank;
		meeting->lanes[1].rank = members->lanes[to].rank;
	}
	return meeting;
}

static int enqueue(struct meetings *all, struct ticket *ticket, const struct seat *seat)
{
	const struct transfer *transfer = ticket->transfer;
	struct lane *lane;

	if (transfer_is_message(transfer)) {
		bool sends = transfer->kind == TRANSFER_SEND;

		ticket->lane = !sends;
		ticket->meeting =
			find_channel(all, seat->group, sends ? seat->position : transfer->peer,
				     sends ? transfer->peer : seat->position, transfer->tag);
	} else {
		ticket->lane = seat->position;
		ticket->meeting = map_get(&all->by_group, seat->group);
	}
	if (!ticket->meeting)
		return -ENOMEM;
	lane = &ticket->meeting->lanes[ticket->lane];
	*(lane->tail ? &lane->tail->next : &lane->head) = ticket;
	lane->tail = ticket;
	lane->length++;
	return 0;
}

static int enqueue_rank(struct meetings *all, uint32_t rank, const uint32_t *order)
{
	const struct program *program = &all->traces->programs[rank];
	int r = 0;

	all->tickets[rank] = calloc(program->sizes.transfers + 1, sizeof(struct ticket));
	if (!all->tickets[rank])
		return -ENOMEM;
	for (uint32_t i = 0; r >= 0 && i < program->sizes.transfers; i++) {
		struct ticket *ticket = &all->tickets[rank][order[i]];

		ticket->transfer = &program->transfers[order[i]];
		r = enqueue(all, ticket, &program->seats[ticket->transfer->seat]);
	}
	return r;
}

/* Appends "run.0.et, offset 8: node 3 'grads' (allreduce of 64 bytes as float, sum)". */
static void describe(const struct meetings *all, const struct ticket *ticket, struct fault *fault)
{
	const struct transfer *transfer = ticket->transfer;

	files_name_node(all->traces->prefix, ticket->meeting->lanes[ticket->lane].rank,
			transfer->step, fault);
	fault_append(fault, " (%s", transfer_names[transfer->kind]);
	if (transfer->kind != TRANSFER_BARRIER)
		fault_append(fault, " of %" PRIu64 " bytes as %s", transfer->bytes,
			     element_name(transfer->type));
	if (transfer_reduces(transfer))
		fault_append(fault, ", %s%s", reduction_name(transfer->op),
			     transfer->exact ? ", exact" : "");
	if (transfer_has_root(transfer))
		fault_append(fault, ", root %u", transfer->peer);
	if (transfer_is_message(transfer))
		fault_append(fault, ", tag %" PRIu64, transfer->tag);
	fault_append(fault, ")");
}

/* Blames the first place where the lanes differ, which is likeliest to be what one of them lacks.
 */
static int refuse_surplus(const struct meetings *all, const struct lane *more,
			  const struct lane *fewer, struct fault *fault)
{
	const struct ticket *extra = more->head;

	for (const struct ticket *other = fewer->head; other && tickets_agree(all, extra, other);
	     other = other->next)
		extra = extra->next;
	fault_set(fault, FAULT_MISMATCH, "the traces do not match: ");
	describe(all, extra, fault);
	fault_append(fault,
		     " has no counterpart on rank %u. In group '%s', rank %u has %u %s, and "
		     "rank %u has %u",
		     fewer->rank, program_of(all, extra)->seats[extra->transfer->seat].name,
		     more->rank, more->length,
		     transfer_is_message(extra->transfer) ? "with that peer and tag"
							  : "collectives",
		     fewer->rank, fewer->length);
	return FAULT_MISMATCH;
}

int meetings_gather(struct meetings *all, uint32_t *const *orders, struct fault *fault)
{
	uint32_t ranks = all->traces->ranks;

	all->tickets = calloc(ranks, sizeof(struct ticket *));
	if (!all->tickets)
		return out_of_memory(fault);
	for (uint32_t rank = 0; rank < ranks; rank++)
		if (add_groups(all, rank) < 0)
			return out_of_memory(fault);
	for (uint32_t rank = 0; rank < ranks; rank++)
		if (enqueue_rank(all, rank, orders[rank]) < 0)
			return out_of_memory(fault);
	for (const struct meeting *meeting = all->all; meeting; meeting = meeting->next) {
		const struct lane *first = meeting->lanes;

		for (const struct lane *lane = first; lane < first + meeting->lane_count; lane++) {
			if (lane->length > first->length)
				return refuse_surplus(all, lane, first, fault);
			if (lane->length < first->length)
				return refuse_surplus(all, first, lane, fault);
		}
	}
	return 0;
}

void meetings_release(struct meetings *all)
{
	for (struct meeting *meeting = all->all, *next; meeting; meeting = next) {
		next = meeting->next;
		free(meeting);
	}
	for (struct pair *pair = all->pairs, *next; pair; pair = next) {
		next = pair->next;
		map_clear(&pair->by_tag);
		free(pair);
	}
	for (uint32_t rank = 0; all->tickets && rank < all->traces->ranks; rank++)
		free(all->tickets[rank]);
	free(all->tickets);
	map_clear(&all->by_group);
	map_clear(&all->by_pair);
}

bool tickets_agree(const struct meetings *all, const struct ticket *a, const struct ticket *b)
{
	const struct transfer *x = a->transfer, *y = b->transfer;

	if (x->type != y->type || x->count != y->count)
		return false;
	if (transfer_is_message(x))
		return true;
	if (x->kind != y->kind || x->op != y->op || x->exact != y->exact || x->peer != y->peer)
		return false;
	return x->kind != TRANSFER_ALLGATHERV ||
	       !memcmp(counts_of(all, a), counts_of(all, b), x->list_length * sizeof(uint64_t));
}

static int refuse_pair(const struct meetings *all, const struct ticket *a, const struct ticket *b,
		       struct fault *fault)
{
	fault_set(fault, FAULT_MISMATCH, "the traces do not match: ");
	describe(all, a, fault);
	fault_append(fault, " meets ");
	describe(all, b, fault);
	if (a->transfer->list_length && a->transfer->kind == b->transfer->kind &&
	    a->transfer->type == b->transfer->type)
		fault_append(fault, ", and their counts disagree");
	return FAULT_MISMATCH;
}

int meeting_check_blocks(const struct meetings *all, const struct meeting *meeting,
			 struct fault *fault)
{
	const struct lane *lanes = meeting->lanes;
	uint32_t size = meeting->lane_count;

	if (lanes[0].head->transfer->kind != TRANSFER_ALLTOALLV)
		return 0;
	for (uint32_t from = 0; from < size; from++)
		for (uint32_t to = 0; to < size; to++)
			if (counts_of(all, lanes[from].head)[size + to] !=
			    counts_of(all, lanes[to].head)[from])
				return refuse_pair(all, lanes[from].head, lanes[to].head, fault);
	return 0;
}

static const struct ticket *first_head(const struct meeting *meeting, bool is_ready)
{
	for (uint32_t i = 0; i < meeting->lane_count; i++)
		if (meeting->lanes[i].head && meeting->lanes[i].head->is_ready == is_ready)
			return meeting->lanes[i].head;
	return NULL;
}

int meetings_explain_stall(const struct meetings *all, struct fault *fault)
{
	uint32_t stalled = 0, named = 0;

	for (const struct meeting *meeting = all->all; meeting; meeting = meeting->next) {
		const struct lane *lanes = meeting->lanes;

		stalled += lanes[0].head != NULL;
		if (!lanes[0].head || first_head(meeting, false))
			continue;
		for (uint32_t i = 1; i < meeting->lane_count; i++)
			if (!tickets_agree(all, lanes[0].head, lanes[i].head))
				return refuse_pair(all, lanes[0].head, lanes[i].head, fault);
	}
	if (!stalled)
		return 0;
	fault_set(fault, -EDEADLK, "the traces deadlock");
	for (const struct meeting *meeting = all->all; meeting && named < MOST_NAMED_WAITS;
	     meeting = meeting->next) {
		const struct ticket *waiter = first_head(meeting, true);
		const struct ticket *late = first_head(meeting, false);

		if (!waiter || !late)
			continue;
		fault_append(fault, named++ ? "; " : ": ");
		describe(all, waiter, fault);
		fault_append(fault, " waits for ");
		files_name_node(all->traces->prefix, meeting->lanes[late->lane].rank,
				late->transfer->step, fault);
	}
	return -EDEADLK;
}
