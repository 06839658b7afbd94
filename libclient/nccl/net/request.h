/* A connection's requests: what connection.c, sends.c and receives.c share. */
#pragma once

#include "libclient/nccl/net/connection.h"

enum stage {
	STAGE_ENDED,
	STAGE_HELD,    /* a send that waits for its copy, or for an earlier send's */
	STAGE_MOVING,  /* librail has it */
	STAGE_PRIMING, /* a watched receive's first copy to the GPU */
	STAGE_LANDING, /* a receive's last */
};

/* One buffer of a request. */
struct part {
	rail_received moved;
	struct region *region;
	void *data;
	void *on_host; /* what librail is given: the data, its mirror or the landing */
	/* Where a message for a watched host buffer goes first. It is kept for reuse. */
	void *landing;
	size_t landing_bytes;
};

struct net_request {
	struct list node;
	struct connection *connection;
	enum stage stage;
	rail_request *pending;
	uint64_t last_copy; /* as the copier counts */
	bool succeeded, watched;
	int count, tag;
	struct part parts[];
};

static inline bool is_mirrored(const struct part *part)
{
	return part->on_host != part->data && part->on_host != part->landing;
}

static inline bool has_been_copied(const struct net_request *request)
{
	return request->last_copy <= request->connection->copier.ended;
}

/* Reports librail's latest error, unless the connection has failed already. */
ncclResult_t connection_fail(struct connection *connection, int error);
/* Also ends every request. */
void connection_fail_on_gpu(struct connection *connection, const struct fault *fault);
/* False after such a failure. */
bool connection_poll_copies(struct connection *connection);

/* Finds the request to post next, which stays spare until then; NULL if the connection is full. */
ncclResult_t request_next(struct connection *connection, struct net_request **request);
/* A receive may claim more room than its registration has, and then `bytes` is cut. */
ncclResult_t part_place(struct part *part, void *data, size_t *bytes, struct region *region,
			bool may_cut);
struct net_request *request_mark_posted(struct net_request *request, int count, enum stage stage);
void request_mark_finished(struct net_request *request, bool succeeded);
/* Whether librail has ended it well. A failure ends the request. */
bool request_has_moved(struct net_request *request);

/* These never wait. */
void sends_advance(struct net_request *wanted);
void receives_advance(const struct net_request *wanted);
