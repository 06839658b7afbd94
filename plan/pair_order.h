/*
 * The one order in which matched sends and receives get slots. A pair runs once it holds a slot at
 * each of its two ranks.
 *
 * Only matched pairs ask, so no slot is held while waiting for a rank to post. Every pair asks its
 * lower rank first, so pairs cannot wait for each other in a circle. And among the pairs that wait,
 * the nearest by rotating distance goes first: at any one distance each rank has one partner in
 * each direction, which spreads an all-to-all evenly.
 */
#pragma once

#include "base/util.h"

/* Whether the pair takes the sender's slot before the receiver's. */
bool pair_starts_at_sender(uint32_t sender, uint32_t receiver);
uint32_t pair_distance(uint32_t sender, uint32_t receiver, uint32_t ranks);

/*
 * The one exception saves a round trip. A send to another site may take its slot before the match,
 * if its rank has several and is using none. The others then still go by the order above, and no
 * pair ever needs that one.
 */
static inline bool pair_may_start_early(uint32_t slots, uint32_t busy_slots)
{
	return slots > 1 && !busy_slots;
}
