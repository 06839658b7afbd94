/*
 * What follows the answer to `trace` on status.sock: frames, in the node's byte order. The daemon
 * passes records on unread, so whoever reads them checks them.
 */
#pragma once

#include "base/text.h"
#include "ipc/trace_ring.h"

#define TRACE_STREAM_VERSION 1
#define TRACE_FRAME_MAX_BYTES (4 * MIB)

enum trace_frame_kind {
	TRACE_FRAME_NODE = 1, /* its name, in NAME_BYTES; before the node's other frames */
	TRACE_FRAME_CLOCK,
	TRACE_FRAME_MEMBER,
	TRACE_FRAME_RECORDS, /* a struct trace_losses, then records */
	TRACE_FRAME_TROUBLE, /* a struct fault: why some of the node's part is missing */
	TRACE_FRAME_STARTED, /* every node that is known so far is recording */
	TRACE_FRAME_END,     /* a uint64_t, enum trace_ending */
};

struct trace_frame {
	uint64_t node;
	uint64_t member; /* a node numbers them from zero, in the order of their frames */
	uint32_t kind;
	uint32_t bytes; /* that follow; a multiple of 8 */
};

/* The node read both of its clocks between two readings of the tracing daemon's. */
struct trace_clock {
	uint64_t ticks, own_ns;
	uint64_t earliest_ns, latest_ns;
};

struct trace_member {
	uint64_t communicator;
	uint64_t client;
	uint32_t pid; /* zero if the daemon cannot see it */
	uint32_t rank, size;
	uint32_t site; /* added to `communicator`, the site's key */
	char name[NAME_BYTES];
};

/* Since the member's last frame. */
struct trace_losses {
	uint64_t operations, waits;
};

enum trace_ending {
	TRACE_ENDED_ON_REQUEST,
	TRACE_ENDED_WITH_JOB,
	TRACE_ENDED_WITH_DAEMON, /* which is stopping or handing over */
};
