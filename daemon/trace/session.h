/* A trace, on the node that was asked for it: its reader, and the nodes that it pulls from. */
#pragma once

#include "daemon/trace/relay.h"

/* The batch's sizes have been checked. */
void session_take_batch(struct daemon *daemon, uint64_t from, const struct trace_batch *batch,
			size_t bytes);
void sessions_lose_node(struct daemon *daemon, uint64_t node, const struct fault *fault);
void sessions_end(struct daemon *daemon);
