/* A rank's membership of a communicator: its member, behind a lock, and what that needs mapped. */
#pragma once

#include "base/map.h"
#include "ipc/member.h"
#include "ipc/trace_ring.h"
#include "libclient/client.h"
#include "libclient/timing.h"

/* The writing end of the member's trace ring; see recorder.h. */
struct recorder {
	struct trace_ring *ring;
	uint64_t head, limit, last_mark;
};

struct rail_comm {
	struct rail_client *client;
	uint32_t generation;
	uint32_t size;
	uint64_t site_key;
	uint64_t identity; /* the same on all of its ranks */
	bool exact;
	uint32_t *parent_ranks; /* by rank, if it came from a shrink or serves a graph */
	uint64_t small_bytes;	/* the largest input that rides in the ring */
	void *segment;
	uint64_t segment_bytes;
	struct client_page *pages[SITE_MAX_RANKS]; /* by member; NULL for one that had gone */
	struct list in_client;
	_Atomic bool needs_helper;	     /* may have operations that no thread is waiting for */
	_Atomic uint32_t arms;		     /* of all its domains */
	uint32_t latest_domain;		     /* a generation; collective calls alone touch it */
	struct stream_comm *_Atomic streams; /* from its first call on a stream */
	_Atomic uint32_t stream_calls;	     /* queued on a stream, or being replayed */

	pthread_mutex_t lock; /* for all that follows */
	struct member member;
	struct list held; /* requests that wait for a stream before they are posted; see order.h */
	struct sampler sampler;
	struct recorder recorder;
	bool closed;	  /* destroyed: only uncollected requests keep it */
	bool shares_core; /* as its last waiter found */
	uint32_t references;
	uint32_t pollers, sleepers; /* threads that are waiting on it */
	struct rail_request *spare_requests;
	struct map exposed;  /* by index, the handle of an own allocation that the site knows */
	struct map mappings; /* other members' allocations, by member << 32 | handle */
	struct list mapped;
	_Atomic uint32_t swept_epoch;
	struct list domains;
};

static inline int comm_check(const struct rail_comm *comm)
{
	if (!comm)
		return error_null("comm");
	return comm->generation == process_generation ? 0 : error_forked();
}

static inline void comm_lock(struct rail_comm *comm)
{
	pthread_mutex_lock(&comm->lock);
}

static inline void comm_unlock(struct rail_comm *comm)
{
	pthread_mutex_unlock(&comm->lock);
}

/* With the lock. */
static inline bool comm_is_idle(const struct rail_comm *comm)
{
	return member_is_idle(&comm->member) && !comm->stream_calls;
}

/* Takes the descriptor. On failure the rank has left again. */
int comm_open(struct rail_client *client, const struct control_object *joined, int segment_fd,
	      uint64_t timeout_ns, bool exact, struct rail_comm **comm);
/* Drops a reference, and the lock. */
void comm_unref_and_unlock(struct rail_comm *comm);
bool comm_mark_leaving_if_idle(struct rail_comm *comm);

/* mappings.c, all with the lock. */
int mappings_expose(struct rail_comm *comm, const struct allocation *allocation);
int mappings_resolve(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		     uint64_t bytes, char **address);
/* Unmaps what has been freed, or with `all` everything. */
void mappings_sweep(struct rail_comm *comm, bool all);
