#include "tools/replay/rehearsal.h"

#include <stdlib.h>

#include "tools/replay/meeting.h"

/* How far into a lane a stalled rehearsal looks. The bound keeps its time linear. */
#define LOOKAHEAD 64

struct place {
	uint32_t rank, step;
};

struct actor {
	size_t first_step; /* in parents_left */
	uint32_t turns;
};

struct rehearsal {
	struct traces *traces;
	struct meetings meetings;
	struct actor *actors;
	uint32_t *parents_left;
	/* Each step enters once, when its parents have ended. */
	struct place *ready;
	size_t ready_count, started;
	size_t looked_at_for_sends, looked_at_for_collectives;
	struct meeting *stirred; /* those that have changed since they were last looked into */
};

static void end_step(struct rehearsal *rehearsal, uint32_t rank, uint32_t step)
{
	const struct program *program = &rehearsal->traces->programs[rank];
	uint32_t *left = rehearsal->parents_left + rehearsal->actors[rank].first_step;

	for (uint32_t at = program_children_begin(program, step);
	     at < program->steps[step].children_end; at++)
		if (!--left[program->children[at]])
			rehearsal->ready[rehearsal->ready_count++] =
				(struct place){ rank, program->children[at] };
}

static void stir(struct rehearsal *rehearsal, struct meeting *meeting)
{
	if (meeting->is_stirred)
		return;
	meeting->is_stirred = true;
	meeting->next_stirred = rehearsal->stirred;
	rehearsal->stirred = meeting;
}

static void take_turn(struct rehearsal *rehearsal, struct lane *lane)
{
	struct transfer *transfer = lane->head->transfer;

	lane->head->has_met = true;
	lane->head = lane->head->next;
	transfer->turn = rehearsal->actors[lane->rank].turns++;
	transfer->has_predecessor = lane->latest != NULL;
	if (lane->latest)
		lane->latest->successor =
			(uint32_t)(transfer - rehearsal->traces->programs[lane->rank].transfers);
	lane->latest = transfer;
	if (!transfer->is_buffered)
		end_step(rehearsal, lane->rank, transfer->step);
}

static bool heads_agree(const struct rehearsal *rehearsal, const struct meeting *meeting)
{
	for (uint32_t i = 1; i < meeting->lane_count; i++)
		if (!tickets_agree(&rehearsal->meetings, meeting->lanes[0].head,
				   meeting->lanes[i].head))
			return false;
	return true;
}

static int meet(struct rehearsal *rehearsal, struct meeting *meeting, struct fault *fault)
{
	stir(rehearsal, meeting);
	while (meeting->ready_heads == meeting->lane_count && heads_agree(rehearsal, meeting)) {
		if (meeting_check_blocks(&rehearsal->meetings, meeting, fault) < 0)
			return fault->code;
		meeting->ready_heads = 0;
		for (uint32_t i = 0; i < meeting->lane_count; i++) {
			struct lane *lane = &meeting->lanes[i];

			take_turn(rehearsal, lane);
			meeting->ready_heads += lane->head && lane->head->is_ready;
		}
	}
	return 0;
}

static struct ticket *ticket_at(const struct rehearsal *rehearsal, struct place place)
{
	const struct step *step = &rehearsal->traces->programs[place.rank].steps[place.step];

	return step->kind == STEP_TRANSFER
		       ? &rehearsal->meetings.tickets[place.rank][step->transfer]
		       : NULL;
}

static int start_step(struct rehearsal *rehearsal, struct place place, struct fault *fault)
{
	struct ticket *ticket = ticket_at(rehearsal, place);

	if (!ticket) {
		end_step(rehearsal, place.rank, place.step);
		return 0;
	}
	ticket->is_ready = true;
	if (ticket->meeting->lanes[ticket->lane].head != ticket) {
		stir(rehearsal, ticket->meeting);
		return 0;
	}
	ticket->meeting->ready_heads++;
	return meet(rehearsal, ticket->meeting, fault);
}

static bool is_send(UNUSED const struct program *program, const struct transfer *transfer)
{
	return transfer->kind == TRANSFER_SEND;
}

/* A recorded rank may have left such a collective before the others came to it. */
static bool only_sends(const struct program *program, const struct transfer *transfer)
{
	bool spreads = transfer->kind == TRANSFER_BROADCAST || transfer->kind == TRANSFER_SCATTER;

	return transfer_has_root(transfer) &&
	       spreads == (transfer->peer == program->seats[transfer->seat].position);
}

/*
 * Simulators end a send without its receive, so a ring may have every rank send before it receives.
 * All waiting sends are let go together: one would do, but the ring would then run rank by rank.
 */
static bool buffer(struct rehearsal *rehearsal, size_t *looked_at,
		   bool (*may_go)(const struct program *program, const struct transfer *transfer))
{
	size_t end = rehearsal->ready_count;

	while (*looked_at < end) {
		struct place place = rehearsal->ready[(*looked_at)++];
		const struct program *program = &rehearsal->traces->programs[place.rank];
		const struct ticket *ticket = ticket_at(rehearsal, place);

		if (!ticket || ticket->has_met || !may_go(program, ticket->transfer) ||
		    program_children_begin(program, place.step) ==
			    program->steps[place.step].children_end)
			continue;
		ticket->transfer->is_buffered = true;
		rehearsal->traces->census.buffered_sends++;
		end_step(rehearsal, place.rank, place.step);
	}
	return rehearsal->ready_count > end;
}

/* The link to the lane's first ready ticket that agrees with `wanted`. */
static struct ticket **find_partner(const struct rehearsal *rehearsal, struct lane *lane,
				    const struct ticket *wanted)
{
	struct ticket **link = &lane->head;

	for (unsigned depth = 0; *link && depth < LOOKAHEAD; depth++, link = &(*link)->next)
		if ((*link)->is_ready && tickets_agree(&rehearsal->meetings, wanted, *link))
			return link;
	return NULL;
}

static bool bring_forward(const struct rehearsal *rehearsal, struct meeting *meeting,
			  const struct ticket *wanted)
{
	for (uint32_t i = 1; i < meeting->lane_count; i++)
		if (!find_partner(rehearsal, &meeting->lanes[i], wanted))
			return false;
	for (uint32_t i = 0; i < meeting->lane_count; i++) {
		struct lane *lane = &meeting->lanes[i];
		struct ticket **link = find_partner(rehearsal, lane, wanted), *ticket = *link;

		*link = ticket->next;
		ticket->next = lane->head;
		lane->head = ticket;
	}
	meeting->ready_heads = meeting->lane_count;
	return true;
}

/* Ranks may list independent operations in different orders. Finds one that all have ready. */
static struct meeting *reorder(struct rehearsal *rehearsal)
{
	while (rehearsal->stirred) {
		struct meeting *meeting = rehearsal->stirred;
		const struct ticket *ticket = meeting->lanes[0].head;

		rehearsal->stirred = meeting->next_stirred;
		meeting->is_stirred = false;
		for (unsigned depth = 0; ticket && depth < LOOKAHEAD;
		     depth++, ticket = ticket->next)
			if (ticket->is_ready && bring_forward(rehearsal, meeting, ticket))
				return meeting;
	}
	return NULL;
}

static int play(struct rehearsal *rehearsal, struct fault *fault)
{
	int r = 0;

	while (r >= 0) {
		struct meeting *meeting;

		if (rehearsal->started < rehearsal->ready_count ||
		    buffer(rehearsal, &rehearsal->looked_at_for_sends, is_send))
			r = start_step(rehearsal, rehearsal->ready[rehearsal->started++], fault);
		else if ((meeting = reorder(rehearsal)))
			r = meet(rehearsal, meeting, fault);
		else if (!buffer(rehearsal, &rehearsal->looked_at_for_collectives, only_sends))
			return meetings_explain_stall(&rehearsal->meetings, fault);
	}
	return r;
}

static int cast(struct rehearsal *rehearsal, struct fault *fault)
{
	const struct traces *traces = rehearsal->traces;
	size_t steps = 0;

	rehearsal->actors = calloc(traces->ranks, sizeof(*rehearsal->actors));
	rehearsal->ready = calloc(traces->census.nodes + 1, sizeof(*rehearsal->ready));
	rehearsal->parents_left = calloc(traces->census.nodes + 1, sizeof(uint32_t));
	if (!rehearsal->actors || !rehearsal->ready || !rehearsal->parents_left)
		return out_of_memory(fault);
	for (uint32_t rank = 0; rank < traces->ranks; rank++) {
		const struct program *program = &traces->programs[rank];

		rehearsal->actors[rank].first_step = steps;
		for (uint32_t step = 0; step < program->sizes.steps; step++) {
			rehearsal->parents_left[steps++] = program->steps[step].parents;
			if (!program->steps[step].parents)
				rehearsal->ready[rehearsal->ready_count++] =
					(struct place){ rank, step };
		}
	}
	return 0;
}

int rehearse(struct traces *traces, uint32_t *const *orders, struct fault *fault)
{
	struct rehearsal rehearsal = { .traces = traces, .meetings.traces = traces };
	int r = meetings_gather(&rehearsal.meetings, orders, fault);

	if (r >= 0)
		r = cast(&rehearsal, fault);
	if (r >= 0)
		r = play(&rehearsal, fault);
	free(rehearsal.parents_left);
	free(rehearsal.actors);
	free(rehearsal.ready);
	meetings_release(&rehearsal.meetings);
	return r;
}
