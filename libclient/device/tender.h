/*
 * The tender: one thread for the process, which watches the gates, posts operations when their
 * streams come to them, advances them, and lets the streams go on. It never calls the driver, nor
 * takes a lock that is held in such a call, so it can always release a stream.
 *
 * Its lock comes before a communicator's.
 */
#pragma once

#include "libclient/request.h"

struct batch;
struct device;
struct stream_call;

/* These four cost nothing in a process that has put no work on a stream. */

/* Takes note of all that streams have done by now, for a caller that has just waited for one. */
void tender_catch_up(void);
/* Likewise, and from now on a graph that begins a replay goes past the communicator's calls. */
void tender_end_replays(struct rail_comm *comm);
/* After that, and once the communicator is idle. */
void tender_forget(struct rail_comm *comm);
/* Fails the communicators that have calls underway, and ends all replays. */
void tender_exit(uint64_t patience_ns);

/* Before a communicator's call on that GPU. It starts the thread. */
int tender_adopt(struct rail_comm *comm, const struct device *device);
struct staging *tender_staging(const struct rail_comm *comm);

/* A batch, and then each call by progress_add_call(), is added within one hold of the lock. */
void tender_lock(void);
void tender_add_batch(struct batch *batch);
void tender_unlock(void);

/* The latest batch of the same capture that the call must follow, or NULL. */
const struct batch *tender_find_predecessor(const struct stream_call *call);
/* The batch may be freed from now on. A fault fails its communicators. */
void tender_note_queued(struct batch *batch, const struct fault *fault);
void tender_set_timeout(struct rail_request *ticket, uint64_t timeout_ns);
