/* The best rate that any trees could give, by brute force. It shares no code with the packer. */
#pragma once

#include "plan/packing/forest.h"

#define OPTIMUM_MAX_ENDS 6

typedef double arc_loads[WIRING_MAX_ENDS][WIRING_MAX_ENDS]; /* from, to */

uint64_t ends_to_reach(const struct wiring *wiring, const struct flow *flow);
/* Whether it is a tree of links that reaches those ends, ends in no others, and uses none that is
 * unavailable. */
bool serves_flow(const struct wiring *wiring, const struct flow *flow,
		 const struct forest_tree *tree);
void add_tree_loads(const struct wiring *wiring, const struct flow *flow,
		    const struct forest_tree *tree, double rate, arc_loads loads);
/* In bits a second; zero if no tree serves. Fails the test unless duality proves it optimal. */
double optimum_rate(const struct wiring *wiring, const struct flow *flow);
