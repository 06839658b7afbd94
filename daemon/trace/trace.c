#include "daemon/trace/trace.h"

#include "daemon/daemon.h"
#include "daemon/trace/relay.h"
#include "daemon/trace/session.h"

void traces_init(struct daemon *daemon)
{
	list_init(&daemon->traces.sessions);
	list_init(&daemon->traces.relays);
	list_init(&daemon->traces.taps);
}

void traces_end(struct daemon *daemon)
{
	sessions_end(daemon);
	relays_end(daemon, 0);
}

int trace_take_message(struct daemon *daemon, const struct node_card *from, const void *data,
		       size_t bytes)
{
	const struct trace_pull *pull = data;
	const struct trace_batch *batch = data;

	if (bytes == sizeof(*pull) && pull->kind == TRACE_PULL) {
		relay_take_pull(daemon, from->node, pull);
		return 0;
	}
	if (bytes < sizeof(*batch) || batch->kind != TRACE_BATCH || bytes % 8 ||
	    batch->card_count > (bytes - sizeof(*batch)) / sizeof(struct node_card))
		return -EPROTO;
	session_take_batch(daemon, from->node, batch, bytes);
	return 0;
}

void trace_peer_lost(struct daemon *daemon, uint64_t node, const struct fault *fault)
{
	relays_end(daemon, node);
	sessions_lose_node(daemon, node, fault);
}
