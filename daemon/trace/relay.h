/* A tap that serves another node's session, and the PEER_TRACE messages between the two. */
#pragma once

#include "daemon/trace/tap.h"

#define TRACE_BATCH_BYTES (2 * MIB)
/* A node that is silent for so long is given up, by either side. */
#define TRACE_PATIENCE_NS (10 * NS_PER_S)

enum trace_message_kind {
	TRACE_PULL = 1,
	TRACE_BATCH,
};

enum pull_purpose {
	PULL_OPEN,
	PULL_MORE,
	PULL_REST,  /* stop recording */
	PULL_CLOSE, /* has no answer */
};

/* A session has one unanswered at most for each node, which is all the flow control. */
struct trace_pull {
	uint32_t kind, purpose;
	uint64_t session;
	uint64_t most_bytes;
	struct owner job;
	struct viewer viewer;
};

/* The cards of nodes that the job also has follow, and then frames. */
struct trace_batch {
	uint32_t kind, state; /* enum tap_state */
	uint64_t session;
	struct tap_clock clock;
	uint64_t card_count;
};

void relay_take_pull(struct daemon *daemon, uint64_t from, const struct trace_pull *pull);
/* Those that serve `node`, or with zero all. */
void relays_end(struct daemon *daemon, uint64_t node);
