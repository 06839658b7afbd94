/* How a batch follows its gate, and how its calls end. All of it needs the tender's lock. */
#pragma once

#include "libclient/device/batch.h"

/* Gives the call its place in its communicator's order, unless it is only being captured.
 * `ticket` may be NULL. */
void progress_add_call(struct stream_call *call, struct rail_request *ticket);

static inline bool progress_is_due(const struct batch *batch)
{
	return atomic_load_explicit(&batch->gate->reached, memory_order_acquire) != batch->reached;
}

/* Lets the stream begin once all that its calls wait on has ended. True if it did so now. */
bool progress_admit(struct batch *batch);
/* The stream has come further: readies what waited for that. */
void progress_follow(struct batch *batch);
/* Ends calls and opens the gate, as far as is possible. True if anything moved. */
bool progress_settle(struct batch *batch);
/* Whether nothing will ever use it again. */
bool progress_is_over(const struct batch *batch);
/* Ends the calls of a batch that no stream will run any more. */
void progress_end_calls(struct batch *batch);
