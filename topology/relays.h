/* Chooses the ends that may relay for a set of members. Private to topology/. */
#pragma once

#include "topology/indexes.h"
#include "topology/select.h"

/* The ends of a wiring in the making: the members, and then the relays. */
struct selection {
	const struct cabling *cabling;
	const struct wiring_request *request;
	uint32_t ends[WIRING_MAX_ENDS];
	uint32_t count;
	uint32_t link_count;	       /* among them */
	uint8_t part[WIRING_MAX_ENDS]; /* equal for ends that these links join */
};

/* Adds those that it lacks, or else none: false if they do not fit in a wiring. */
bool selection_add(struct selection *selection, const uint32_t *ends, uint32_t count);
bool selection_is_joined(const struct selection *selection);
bool selection_may_relay(const struct selection *selection, uint32_t end);
/* Orders two ends by name. */
int selection_compare(const struct cabling *cabling, uint32_t end, uint32_t other);
/* Zero or -ENOMEM. */
int selection_add_relays(struct selection *selection);
