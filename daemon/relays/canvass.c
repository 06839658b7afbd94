/*
 * The gathering daemon's part of a join. It picks a wiring from its own topology, polls the nodes
 * in it, picks again without those that will never relay, and enlists the willing. Each of the two
 * steps has a bounded wait. A relay that misses either stays in the wiring, for its steward to
 * enlist.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "daemon/relays/parts.h"
#include "plan/packed/packed.h"
#include "topology/select.h"

#define STEP_NS (CANVASS_MOST_NS / 2)

struct canvass {
	struct daemon *daemon;
	struct list node;
	struct timer timeout;
	struct topology *topology;
	struct charter *charter;
	struct neighbour
		*neighbours[WIRING_MAX_ENDS]; /* by end; NULL for one that need not relay */
	/* Nodes that have answered that they may not, and that have made way for others. */
	const struct neighbour *left_out[4 * WIRING_MAX_ENDS];
	uint32_t left_out_count;
	bool is_enlisting;
	uint64_t awaited; /* ends, while it is enlisting */
};

static void canvass_free(struct canvass *canvass)
{
	timer_cancel(&canvass->timeout);
	list_remove(&canvass->node);
	topology_free(canvass->topology);
	free(canvass->charter);
	free(canvass);
}

void canvasses_free(struct daemon *daemon)
{
	list_for_each_safe(canvass, &daemon->relays.canvasses, struct canvass, node)
		canvass_free(canvass);
}

/* ---- Picking ---- */

static bool may_relay(void *context, uint32_t end)
{
	const struct canvass *canvass = context;
	const char *name = canvass->daemon->config->cabling->ends[end].node;

	for (uint32_t i = 0; i < canvass->left_out_count; i++)
		if (!strcasecmp(canvass->left_out[i]->name, name))
			return false;
	return true;
}

/* Fills in the charter's wiring, its tuning and its relays' names. False if it would not help. */
static bool pick_wiring(struct canvass *canvass, struct charter *charter)
{
	const struct cabling *cabling = canvass->daemon->config->cabling;
	uint32_t members[WIRING_MAX_ENDS], ranks[WIRING_MAX_ENDS], ends[WIRING_MAX_ENDS];
	struct wiring_request request = { canvass->topology->sites, members, ranks, may_relay,
					  canvass };
	struct fault why;
	int r;

	for (uint32_t site = 0; site < request.member_count; site++) {
		members[site] = cabling_find_end(cabling, charter->cards[site].name, WHOLE_NODE);
		ranks[site] = topology_site_size(canvass->topology, site);
	}
	r = cabling_select(cabling, &request, &charter->wiring, ends, &why);
	if (r == -E2BIG)
		log_info("communicator %s is planned without the topology: %s", charter->name,
			 why.text);
	if (r < 0 || wiring_is_uniform(&charter->wiring))
		return false;
	tunings_pack(canvass->daemon, &charter->tuning, canvass->topology, &charter->wiring);
	if (!tuning_packs(&charter->tuning))
		return false;
	for_each_bit(end, charter_relays(charter)) {
		charter->cards[end] = (struct node_card){ 0 };
		text_copy(charter->cards[end].name, NAME_BYTES, cabling->ends[ends[end]].node);
	}
	memcpy(charter_site_of(charter), canvass->topology->site_of,
	       charter->ranks * sizeof(uint32_t));
	return true;
}

/* Two members have no sends of a third to pass on. */
static bool poll_ends(struct canvass *canvass)
{
	const struct charter *charter = canvass->charter;
	uint32_t first = charter->wiring.members > 2 ? 0 : charter->wiring.members;

	for (uint32_t end = first; end < charter->wiring.ends; end++) {
		canvass->neighbours[end] = neighbour_get(canvass->daemon, charter->cards[end].name);
		if (!canvass->neighbours[end])
			return false;
		neighbour_poll(canvass->neighbours[end]);
	}
	timer_set(&canvass->daemon->relays.review, 0);
	return true;
}

/* ---- Concluding ---- */

static struct relay_message message_to(const struct canvass *canvass, uint64_t end,
				       enum relay_message_kind kind)
{
	return (struct relay_message){
		.kind = kind,
		.term = CANVASS_TERM,
		.site = canvass->charter->communicator + end,
	};
}

static void excuse_end(struct charter *charter, uint64_t end, uint32_t excuse)
{
	charter->unavailable |= (uint32_t)BIT(end);
	charter->excuses[end] = (uint8_t)MIN(excuse, EXCUSE_UNABLE);
	if (end >= charter->wiring.members)
		charter->cards[end].node = 0;
}

static void dismiss_all(struct canvass *canvass)
{
	struct charter *charter = canvass->charter;

	for_each_bit(end, charter_relays(charter) & ~(uint64_t)charter->unavailable) {
		relays_send(canvass->daemon, charter->cards[end].node,
			    message_to(canvass, end, RELAY_DISMISS));
		excuse_end(charter, end, EXCUSE_NONE);
	}
}

static void conclude(struct canvass *canvass, bool is_wired)
{
	const struct charter *charter = canvass->charter;
	struct roster_annex annex = { charter->tuning, charter, charter_bytes(charter),
				      charter->rail };

	if (!membership_canvassed(&canvass->daemon->membership, charter->communicator,
				  is_wired ? &annex : NULL, clock_now_ns()) &&
	    is_wired)
		dismiss_all(canvass);
	canvass_free(canvass);
}

/* Every site must begin with the same ends unavailable, and the other relays have been told of
 * fewer. So all go, to be enlisted again by their stewards. */
static void conclude_without(struct canvass *canvass, uint64_t ends, uint32_t excuse)
{
	dismiss_all(canvass);
	for_each_bit(end, ends)
		excuse_end(canvass->charter, end, excuse);
	conclude(canvass, true);
}

/* ---- Enlisting ---- */

static void enlist(struct canvass *canvass)
{
	struct charter *charter = canvass->charter;
	uint64_t bytes = engine_relay_bytes(canvass->topology);

	canvass->is_enlisting = true;
	for (uint32_t end = 0; end < charter->wiring.ends; end++) {
		const struct neighbour *neighbour = canvass->neighbours[end];
		bool is_member = end < charter->wiring.members;
		enum excuse excuse = EXCUSE_NONE;

		if (neighbour)
			excuse = neighbour_excuse(neighbour,
						  is_member ? DETOUR_BUFFER_BYTES : bytes);
		if (excuse)
			excuse_end(charter, end, excuse);
		else if (!is_member)
			charter->cards[end] = *peers_card(&canvass->daemon->peers, neighbour->peer);
	}
	canvass->awaited = charter_relays(charter) & ~(uint64_t)charter->unavailable;
	for_each_bit(end, canvass->awaited)
		relays_send_with(canvass->daemon, charter->cards[end].node,
				 message_to(canvass, end, RELAY_ENLIST), charter,
				 charter_bytes(charter));
	if (canvass->awaited)
		timer_set_after(&canvass->timeout, STEP_NS);
	else
		conclude(canvass, true);
}

void canvass_take_answer(struct daemon *daemon, uint64_t from, const struct relay_message *answer)
{
	uint32_t end = end_of(answer->site);

	list_for_each(canvass, &daemon->relays.canvasses, struct canvass, node) {
		if (canvass->charter->communicator != communicator_of(answer->site) ||
		    end >= WIRING_MAX_ENDS || !(canvass->awaited & BIT(end)) ||
		    canvass->charter->cards[end].node != from)
			continue;
		canvass->awaited &= ~BIT(end);
		if (answer->excuse)
			conclude_without(canvass, BIT(end), answer->excuse);
		else if (!canvass->awaited)
			conclude(canvass, true);
		return;
	}
}

/* ---- Polling ---- */

static uint64_t unanswered(const struct canvass *canvass)
{
	uint64_t ends = 0;

	for (uint32_t end = 0; end < canvass->charter->wiring.ends; end++) {
		const struct neighbour *neighbour = canvass->neighbours[end];

		if (neighbour && neighbour->is_polled && !neighbour->is_suspect)
			ends |= BIT(end);
	}
	return ends;
}

static bool leave_out_forbidden(struct canvass *canvass)
{
	uint32_t before = canvass->left_out_count;

	for_each_bit(end, charter_relays(canvass->charter))
		if (neighbour_excuse(canvass->neighbours[end], 0) == EXCUSE_FORBIDDEN &&
		    canvass->left_out_count < ARRAY_SIZE(canvass->left_out))
			canvass->left_out[canvass->left_out_count++] = canvass->neighbours[end];
	return canvass->left_out_count > before;
}

/* A node that takes a place at the last moment is judged by what it last said. */
static void end_poll(struct canvass *canvass, bool is_late)
{
	bool picks_again = leave_out_forbidden(canvass);

	if (picks_again && (!pick_wiring(canvass, canvass->charter) || !poll_ends(canvass)))
		conclude(canvass, false);
	else if (!picks_again || is_late || !charter_relays(canvass->charter))
		enlist(canvass);
}

static void on_timeout(struct timer *timer)
{
	struct canvass *canvass = CONTAINER_OF(timer, struct canvass, timeout);

	for_each_bit(end, canvass->is_enlisting ? canvass->awaited : unanswered(canvass))
		canvass->neighbours[end]->is_suspect = true;
	timer_set(&canvass->daemon->relays.review, 0);
	if (canvass->is_enlisting)
		conclude_without(canvass, canvass->awaited, EXCUSE_UNREACHED);
	else
		end_poll(canvass, true);
}

void canvasses_review(struct daemon *daemon)
{
	list_for_each_safe(canvass, &daemon->relays.canvasses, struct canvass, node) {
		uint64_t lost = 0;

		for_each_bit(end, canvass->awaited)
			if (!peers_card(&daemon->peers, canvass->charter->cards[end].node))
				lost |= BIT(end);
		if (lost)
			conclude_without(canvass, lost, EXCUSE_UNREACHED);
		else if (!canvass->is_enlisting && !unanswered(canvass))
			end_poll(canvass, false);
	}
}

/* ---- Beginning ---- */

/* False unless each node has one site, or without memory. */
static bool draft(struct canvass *canvass, const struct roster *roster, uint32_t uid)
{
	struct charter *charter = calloc(1, charter_bytes_for(WIRING_MAX_ENDS, roster->size));
	uint32_t *site_of;

	canvass->charter = charter;
	if (!charter)
		return false;
	*charter = (struct charter){
		.communicator = roster->communicator,
		.uid = uid,
		.ranks = roster->size,
		.rail = 0, /* which every relay has; a point-to-point link is one wire anyway */
		.tuning = roster->tuning,
	};
	text_copy(charter->name, sizeof(charter->name), roster->name);
	/* It moves when the number of ends is known. */
	site_of = (uint32_t *)(charter->cards + WIRING_MAX_ENDS);
	for (uint32_t rank = 0; rank < roster->size; rank++) {
		const struct roster_seat *seat = &roster->seats[rank];

		if (seat->site >= roster->node_count)
			return false;
		site_of[rank] = seat->site;
		charter->cards[seat->site] = roster->nodes[seat->node];
	}
	return topology_new(roster->size, site_of, &canvass->topology) == 0;
}

bool relays_canvass(void *context, const struct roster *roster, uint32_t uid)
{
	struct daemon *daemon = context;
	struct canvass *canvass;

	if (!daemon->config->cabling->link_count || roster->node_count < 2 ||
	    roster->node_count > WIRING_MAX_ENDS)
		return false;
	canvass = calloc(1, sizeof(*canvass));
	if (!canvass)
		return false;
	canvass->daemon = daemon;
	timer_init(&canvass->timeout, &daemon->loop, on_timeout);
	if (!draft(canvass, roster, uid) || !pick_wiring(canvass, canvass->charter) ||
	    !poll_ends(canvass)) {
		canvass_free(canvass);
		return false;
	}
	list_append(&daemon->relays.canvasses, &canvass->node);
	timer_set_after(&canvass->timeout, STEP_NS);
	return true;
}
