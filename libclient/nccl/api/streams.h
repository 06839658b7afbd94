/* Which calls are work on a CUDA stream, and the part of that work which is not librail's. */
#pragma once

#include "libclient/nccl/api/call.h"

/* Sets call->gpu if the call belongs on its stream, and readies what it will need there. */
ncclResult_t streams_place(struct call *call);

/*
 * In NCCL a communicator's calls follow each other even on different streams, so one may read what
 * the last one wrote. These two go around the posting of a call or a group.
 */
ncclResult_t streams_follow_last(const struct call *calls, size_t count);
ncclResult_t streams_mark_last(const struct call *calls, size_t count);

/* As divide_integers(), on the call's stream. Its communicator's other streams in the group wait
 * for that too, as they do for the rest of the group. */
ncclResult_t streams_divide(const struct call *call, const struct call *group, size_t count);
