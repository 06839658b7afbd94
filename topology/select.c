#include "topology/select.h"

#include <stdlib.h>

#include "topology/relays.h"

struct pins {
	const struct cabling_tree *trees[WIRING_MAX_PINS];
	uint32_t count;
};

static int add_members(struct selection *selection, struct fault *why)
{
	const struct wiring_request *request = selection->request;
	char name[END_TEXT_BYTES];

	if (request->member_count < 2)
		return fault_set(why, -EINVAL, "there are fewer than two members");
	if (request->member_count > WIRING_MAX_ENDS)
		return fault_set(why, -E2BIG,
				 "there are %u members, and trees are packed for at most %d",
				 request->member_count, WIRING_MAX_ENDS);
	for (uint32_t i = 0; i < request->member_count; i++) {
		uint32_t end = request->members[i];

		if (end >= selection->cabling->end_count)
			return fault_set(why, -ENOENT, "a member is not in the topology");
		if (index_among(request->members, i, end) < i)
			return fault_set(why, -EINVAL, "%s is a member twice",
					 cabling_end_text(selection->cabling, end, name));
	}
	if (!selection_add(selection, request->members, request->member_count))
		return fault_set(why, -E2BIG, "the members have more than %d links among them",
				 WIRING_MAX_LINKS);
	return 0;
}

static bool is_member(const struct wiring_request *request, uint32_t end)
{
	return index_among(request->members, request->member_count, end) < request->member_count;
}

static bool is_meant_for(const struct cabling_tree *tree, const struct wiring_request *request)
{
	for (uint32_t i = 0; i < tree->member_count; i++)
		if (!is_member(request, tree->members[i]))
			return false;
	return !tree->member_count || tree->member_count == request->member_count;
}

/* Whether it reaches every member, and each of its other ends is an inner one that may relay. */
static bool serves(const struct selection *selection, const struct cabling_tree *tree,
		   const uint32_t *ends)
{
	uint32_t members = 0;

	for (uint32_t i = 0; i <= tree->link_count; i++) {
		if (is_member(selection->request, ends[i]))
			members++;
		else if (cabling_tree_has_leaf(selection->cabling, tree, ends[i]) ||
			 !selection_may_relay(selection, ends[i]))
			return false;
	}
	return members == selection->request->member_count;
}

static int add_pins(struct selection *selection, struct pins *pins, struct fault *why)
{
	const struct cabling *cabling = selection->cabling;

	for (uint32_t i = 0; i < cabling->tree_count; i++) {
		const struct cabling_tree *tree = &cabling->trees[i];
		uint32_t ends[WIRING_MAX_ENDS], culprit;

		if (!is_meant_for(tree, selection->request) ||
		    cabling_tree_ends(cabling, tree, ends, &culprit) < 0 ||
		    !serves(selection, tree, ends))
			continue;
		if (pins->count == WIRING_MAX_PINS ||
		    !selection_add(selection, ends, tree->link_count + 1))
			return fault_set(why, -E2BIG,
					 "[tree %s] on line %u is one too many: a communicator has "
					 "at most %d pinned trees, over %d ends and %d links",
					 tree->name, tree->line, WIRING_MAX_PINS, WIRING_MAX_ENDS,
					 WIRING_MAX_LINKS);
		pins->trees[pins->count++] = tree;
	}
	return 0;
}

static int explain_gap(const struct selection *selection, struct fault *why)
{
	char first[END_TEXT_BYTES], second[END_TEXT_BYTES];
	uint32_t apart = 1;

	while (selection->part[apart] == selection->part[0])
		apart++;
	return fault_set(why, -ENETUNREACH,
			 "the topology does not join %s and %s through ends that may relay, within "
			 "%d ends and %d links",
			 cabling_end_text(selection->cabling, selection->ends[0], first),
			 cabling_end_text(selection->cabling, selection->ends[apart], second),
			 WIRING_MAX_ENDS, WIRING_MAX_LINKS);
}

static int compare_ends(const void *one, const void *other, void *cabling)
{
	return selection_compare(cabling, *(const uint32_t *)one, *(const uint32_t *)other);
}

static void write_pin(const struct selection *selection, const struct cabling_tree *tree,
		      struct wiring_pin *pin)
{
	uint32_t root = index_among(selection->ends, selection->count, tree->root);
	uint64_t reached;

	pin->share = tree->share;
	pin->root = root < selection->request->member_count ? root : 0;
	memset(pin->parent, NO_PARENT, sizeof(pin->parent));
	reached = BIT(pin->root);
	for (uint32_t pass = 0; pass < tree->link_count; pass++) {
		for (uint32_t i = 0; i < 2 * tree->link_count; i++) {
			const uint32_t *ends = selection->cabling->links[tree->links[i / 2]].ends;
			uint32_t parent =
				index_among(selection->ends, selection->count, ends[i % 2]);
			uint32_t child =
				index_among(selection->ends, selection->count, ends[1 - i % 2]);

			if (reached & BIT(parent) && !(reached & BIT(child))) {
				pin->parent[child] = (uint8_t)parent;
				reached |= BIT(child);
			}
		}
	}
}

static void write_wiring(const struct selection *selection, const struct pins *pins,
			 struct wiring *wiring)
{
	const struct cabling *cabling = selection->cabling;
	const struct wiring_request *request = selection->request;

	wiring->members = request->member_count;
	wiring->ends = selection->count;
	for (uint32_t i = 0; i < wiring->members; i++)
		wiring->ranks[i] = request->ranks ? request->ranks[i] : 1;
	for (uint32_t i = 0; i < wiring->ends; i++) {
		for (uint32_t j = i + 1; j < wiring->ends; j++) {
			uint32_t link =
				cabling_find_link(cabling, selection->ends[i], selection->ends[j]);

			if (link != NOT_IN_CABLING)
				wiring->links[wiring->link_count++] =
					(struct wiring_link){ { i, j },
							      cabling->links[link].bits_per_s };
		}
	}
	for (; wiring->pin_count < pins->count; wiring->pin_count++)
		write_pin(selection, pins->trees[wiring->pin_count],
			  &wiring->pins[wiring->pin_count]);
}

int cabling_select(const struct cabling *cabling, const struct wiring_request *request,
		   struct wiring *wiring, uint32_t ends[WIRING_MAX_ENDS], struct fault *why)
{
	struct selection selection = { .cabling = cabling, .request = request };
	struct pins pins = { 0 };

	memset(wiring, 0, sizeof(*wiring));
	if (add_members(&selection, why) < 0 || add_pins(&selection, &pins, why) < 0)
		return why->code;
	if (selection_add_relays(&selection) < 0)
		return fault_set(why, -ENOMEM, "there is no memory to look for relays");
	if (!selection_is_joined(&selection))
		return explain_gap(&selection, why);
	qsort_r(selection.ends + request->member_count, selection.count - request->member_count,
		sizeof(*selection.ends), compare_ends, (void *)cabling);
	write_wiring(&selection, &pins, wiring);
	memcpy(ends, selection.ends, sizeof(selection.ends));
	return 0;
}
