/*
 * Keeps a communicator's operations in the order of their calls while some wait for a stream.
 * Those are held back, and so is whatever must follow one: a collective, or a message of the same
 * tag and peer. Nothing that is held has a slot, a match or a timeout. All need the lock.
 */
#pragma once

#include "libclient/request.h"

bool order_binds(const struct descriptor *earlier, const struct descriptor *later);
bool order_hold_if_bound(struct rail_request *request);

/* True if the request has been held, and will be posted or failed in its turn. */
static inline bool order_defers(struct rail_request *request)
{
	return !list_empty(&request->comm->held) && order_hold_if_bound(request);
}

/* Holds a part of a call on a stream. One that has begun goes ahead of all that have not. */
void order_hold(struct rail_request *request, enum hold hold);
/* Posts what has become free to go. */
void order_release(struct rail_comm *comm);
/* Fails the communicator if what is held needs a rank that has gone. */
void order_foresee(struct rail_comm *comm);
/* Ends all that a failed communicator holds. */
void order_fail(struct rail_comm *comm);

/* Posts a request whose call can no longer be refused: a refusal fails the communicator. */
void order_post(struct rail_request *request);
