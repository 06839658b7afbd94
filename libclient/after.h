/* rail_options.after: from a call's requests to the edges of its operation (ipc/ties.h). */
#pragma once

#include "libclient/request.h"

/* With no lock. Sets *call->chain, even on failure; the caller drops what no request takes. */
int after_gather(struct rail_comm *comm, const struct call *call);
/* Gives the chain to a request whose buffers are known. */
void after_adopt(struct rail_request *request, const struct call *call);

/* The chain of a call on a stream, which the daemon never sees: the tender follows it instead. */
struct awaited {
	uint32_t chain;
	uint32_t failures_seen;
};

/* True once all have ended well. If one has failed, this fails the communicator with its cause. */
bool after_poll(struct rail_comm *comm, enum operation_kind kind, struct awaited *awaited);
/* `comm` may be NULL once it has been dropped. */
void after_drop(struct rail_comm *comm, struct awaited *awaited);
