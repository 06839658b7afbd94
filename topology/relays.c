/*
 * A relay is of use only on a detour: a path from one chosen end to another, through ends that are
 * not chosen yet. So the selection grows by its best detour, until none is left or fits. A search
 * spreads from all chosen ends at once, and a link on which two of its fronts meet closes a detour.
 */
#include "topology/relays.h"

#include <stdlib.h>

/* Once the members are joined, a search that has looked at so many links goes no further out. */
#define SEARCH_LINKS 2048

/* What the search knows of an end. */
struct visit {
	uint32_t round;
	uint32_t origin; /* an index into the selection, or NOT_IN_CABLING if it may not relay */
	uint32_t hops, previous;
	uint64_t width;				 /* the slowest link from the origin */
	uint64_t member_rates, best_member_rate; /* of its own links to members */
};

enum purpose {
	NO_DETOUR,
	BETWEEN_RELAYS,
	FROM_A_MEMBER,
	BETWEEN_MEMBERS,
	JOINS_PARTS,
};

struct detour {
	enum purpose purpose;
	uint64_t worth; /* the rate that it adds, for each relay */
	uint32_t meeting[2];
};

struct search {
	struct selection *selection;
	struct visit *visits; /* by end */
	uint32_t *queue, queued;
	uint32_t round, links_seen;
	struct detour best;
};

int selection_compare(const struct cabling *cabling, uint32_t end, uint32_t other)
{
	const struct cabling_end *first = &cabling->ends[end], *second = &cabling->ends[other];
	int order = strcasecmp(first->node, second->node);

	return order ? order : (first->gpu > second->gpu) - (first->gpu < second->gpu);
}

bool selection_may_relay(const struct selection *selection, uint32_t end)
{
	const struct wiring_request *request = selection->request;

	return !request->may_relay || request->may_relay(request->context, end);
}

static void append(struct selection *selection, uint32_t end)
{
	uint32_t added = selection->count++;

	selection->ends[added] = end;
	selection->part[added] = (uint8_t)added;
	for (uint32_t i = 0; i < added; i++) {
		uint8_t part = selection->part[i];

		if (cabling_find_link(selection->cabling, end, selection->ends[i]) ==
		    NOT_IN_CABLING)
			continue;
		selection->link_count++;
		for (uint32_t j = 0; j < added; j++)
			if (selection->part[j] == part)
				selection->part[j] = (uint8_t)added;
	}
}

bool selection_add(struct selection *selection, const uint32_t *ends, uint32_t count)
{
	struct selection grown = *selection;

	for (uint32_t i = 0; i < count; i++) {
		if (index_among(grown.ends, grown.count, ends[i]) < grown.count)
			continue;
		if (grown.count == WIRING_MAX_ENDS)
			return false;
		append(&grown, ends[i]);
	}
	if (grown.link_count > WIRING_MAX_LINKS)
		return false;
	*selection = grown;
	return true;
}

bool selection_is_joined(const struct selection *selection)
{
	for (uint32_t i = 1; i < selection->count; i++)
		if (selection->part[i] != selection->part[0])
			return false;
	return true;
}

/* The shortest way to an end counts; of those the widest, and then the first by name. */
static void reach(struct search *search, uint32_t from, const struct cabling_link *link)
{
	const struct selection *selection = search->selection;
	uint32_t end = cabling_far_end(link, from);
	const struct visit *before = &search->visits[from];
	struct visit *visit = &search->visits[end];
	uint64_t width = MIN(before->width, link->bits_per_s);

	if (visit->round != search->round) {
		*visit = (struct visit){ .round = search->round, .origin = NOT_IN_CABLING };
		if (!selection_may_relay(selection, end))
			return;
		visit->hops = before->hops + 1;
		search->queue[search->queued++] = end;
	}
	if (visit->hops != before->hops + 1)
		return;
	if (!before->hops && before->origin < selection->request->member_count) {
		visit->member_rates += link->bits_per_s;
		visit->best_member_rate = MAX(visit->best_member_rate, link->bits_per_s);
	}
	if (width > visit->width ||
	    (width == visit->width &&
	     selection_compare(selection->cabling, from, visit->previous) < 0)) {
		visit->origin = before->origin;
		visit->previous = from;
		visit->width = width;
	}
}

static bool is_better(const struct cabling *cabling, const struct detour *one,
		      const struct detour *other)
{
	int order;

	if (one->purpose != other->purpose)
		return one->purpose > other->purpose;
	if (one->worth != other->worth)
		return one->worth > other->worth;
	order = selection_compare(cabling, one->meeting[0], other->meeting[0]);
	return (order ? order : selection_compare(cabling, one->meeting[1], other->meeting[1])) < 0;
}

/* `end` is not chosen, and the link's other end is no further out. */
static void weigh(struct search *search, uint32_t end, const struct cabling_link *link)
{
	const struct selection *selection = search->selection;
	struct detour detour = { .meeting = { end, cabling_far_end(link, end) } };
	const struct visit *near = &search->visits[end], *far = &search->visits[detour.meeting[1]];
	uint32_t members = selection->request->member_count, relays = near->hops + far->hops;

	if (far->round != search->round || far->origin == NOT_IN_CABLING ||
	    far->hops > near->hops || far->origin == near->origin ||
	    selection->count + relays > WIRING_MAX_ENDS)
		return;
	if (selection->part[near->origin] != selection->part[far->origin])
		detour.purpose = JOINS_PARTS;
	else
		detour.purpose =
			BETWEEN_RELAYS + (near->origin < members) + (far->origin < members);
	detour.worth = MIN(MIN(near->width, far->width), link->bits_per_s) / relays;
	/* What comes in over its best link has to leave over the others. */
	if (relays == 1)
		detour.worth = MAX(detour.worth, near->member_rates - near->best_member_rate);
	if (is_better(selection->cabling, &detour, &search->best))
		search->best = detour;
}

static void find_detour(struct search *search)
{
	const struct selection *selection = search->selection;
	const struct cabling *cabling = selection->cabling;
	uint32_t front = 0, room = WIRING_MAX_ENDS - selection->count;
	bool is_joined = selection_is_joined(selection);

	search->round++;
	search->links_seen = 0;
	search->best = (struct detour){ .purpose = NO_DETOUR };
	for (search->queued = 0; search->queued < selection->count; search->queued++) {
		uint32_t end = selection->ends[search->queued];

		search->visits[end] = (struct visit){ .round = search->round,
						      .origin = search->queued,
						      .width = UINT64_MAX };
		search->queue[search->queued] = end;
	}
	for (uint32_t hops = 1; 2 * hops - 1 <= room && front < search->queued; hops++) {
		uint32_t next_front = search->queued;

		for (; front < next_front; front++)
			cabling_for_each_link(link, cabling, search->queue[front])
				reach(search, search->queue[front], link);
		for (uint32_t i = front; i < search->queued; i++) {
			cabling_for_each_link(link, cabling, search->queue[i]) {
				weigh(search, search->queue[i], link);
				search->links_seen++;
			}
		}
		if (search->links_seen > SEARCH_LINKS &&
		    (is_joined || search->best.purpose == JOINS_PARTS))
			break;
	}
	/* In a large mesh there is always another, and the members' own links are the limit. */
	if (search->best.purpose == BETWEEN_RELAYS && search->queued > WIRING_MAX_ENDS)
		search->best.purpose = NO_DETOUR;
}

static bool take_detour(struct search *search)
{
	uint32_t relays[WIRING_MAX_ENDS], count = 0;

	for (unsigned side = 0; side < 2; side++)
		for (uint32_t end = search->best.meeting[side]; search->visits[end].hops;
		     end = search->visits[end].previous)
			relays[count++] = end;
	return selection_add(search->selection, relays, count);
}

int selection_add_relays(struct selection *selection)
{
	uint32_t end_count = selection->cabling->end_count;
	struct search search = {
		.selection = selection,
		.visits = calloc(end_count, sizeof(*search.visits)),
		.queue = calloc(end_count, sizeof(*search.queue)),
	};
	int r = search.visits && search.queue ? 0 : -ENOMEM;

	while (r == 0) {
		find_detour(&search);
		if (search.best.purpose == NO_DETOUR ||
		    (search.best.purpose != JOINS_PARTS && !selection_is_joined(selection)) ||
		    !take_detour(&search))
			break;
	}
	free(search.visits);
	free(search.queue);
	return r;
}
