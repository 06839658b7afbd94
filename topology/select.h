/* Picks one communicator's wiring out of a cluster's topology. Pure, and blind to the file's order.
 */
#pragma once

#include "plan/packing/wiring.h"
#include "topology/cabling.h"

struct wiring_request {
	uint32_t member_count;
	const uint32_t *members; /* ends of the cabling, in the order of their sites */
	const uint32_t *ranks;	 /* at each member; NULL for one each */
	/* Optional: leaves out an end that is known not to relay, so that another gets its place.
	 */
	bool (*may_relay)(void *context, uint32_t end);
	void *context;
};

/*
 * Takes the members, the most useful of the ends that could relay for them, the links among all
 * these, and the pinned trees that apply. `ends` maps the wiring's ends to the cabling's.
 *
 * -ENOENT if a member is NOT_IN_CABLING, -EINVAL if one is repeated or there are fewer than two,
 * -E2BIG past wiring.h's limits, -ENETUNREACH if the links do not join them; `why` has a clause
 * that says so, and the wiring is zeroed. A uniform wiring is returned like any other.
 */
int cabling_select(const struct cabling *cabling, const struct wiring_request *request,
		   struct wiring *wiring, uint32_t ends[WIRING_MAX_ENDS], struct fault *why);
