/*
 * The operations that a call on a stream posts, and how they follow the stages of its batch.
 *
 * A whole call is posted at the first stage, and has ended before the last opens. A call in slices
 * takes a stage for each, after a meeting that compares the caller's own arguments. A fold takes
 * two: the first opens when the scratch is free, and the second when every rank has filled it.
 */
#pragma once

#include "libclient/device/call.h"

/* How many stages the call needs to itself among its communicator's. */
static inline uint32_t parts_stages(const struct stream_call *call)
{
	return call->route == ROUTE_FOLD ? 2 : call->slices;
}

/* The call has its staging. This may ask the daemon to share an allocation. */
int parts_describe(struct stream_call *call, const struct allocation *staged);

/* The rest are the tender's, with its lock. They take the communicator's. */

/* Gives them their places in the communicator's order. */
void parts_hold(struct stream_call *call, enum hold hold);
/* The stream has come to a stage. True if order_release() has something to do. */
bool parts_reach(struct stream_call *call, uint32_t stage);
bool parts_allow(const struct stream_call *call, uint32_t stage, bool is_last);
/* Just before the stage opens. */
void parts_open(struct stream_call *call, uint32_t stage, bool is_last);
bool parts_have_ended(const struct stream_call *call);
bool parts_have_succeeded(const struct stream_call *call);
