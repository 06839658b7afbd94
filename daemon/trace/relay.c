#include "daemon/trace/relay.h"

#include <stdlib.h>

#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/trace/subject.h"

#define MOST_CARDS 1024 /* in one batch */

_Static_assert(sizeof(struct node_card) % 8 == 0, "frames follow cards, and stay aligned");

struct relay {
	struct daemon *daemon;
	struct list node;
	uint64_t asker, session;
	struct tap *tap;
	struct timer silence;
	struct frames batch;
};

static void relay_free(struct relay *relay)
{
	tap_close(relay->tap);
	timer_cancel(&relay->silence);
	list_remove(&relay->node);
	frames_clear(&relay->batch);
	free(relay);
}

static void on_silence(struct timer *timer)
{
	relay_free(CONTAINER_OF(timer, struct relay, silence));
}

static int relay_new(struct daemon *daemon, uint64_t from, const struct trace_pull *pull,
		     struct relay **out, struct fault *fault)
{
	struct viewer viewer = pull->viewer;
	struct relay *relay;
	struct owner job;
	struct tap *tap;

	text_copy(viewer.tenant, sizeof(viewer.tenant), pull->viewer.tenant);
	if (subject_find_again(daemon, &viewer, &pull->job, &job, fault) < 0 ||
	    tap_open(daemon, &job, from, &tap, fault) < 0)
		return fault->code;
	relay = malloc(sizeof(*relay));
	if (!relay) {
		tap_close(tap);
		return system_fault(fault, -ENOMEM, "trace");
	}
	*relay = (struct relay){
		.daemon = daemon, .asker = from, .session = pull->session, .tap = tap
	};
	timer_init(&relay->silence, &daemon->loop, on_silence);
	list_append(&daemon->traces.relays, &relay->node);
	*out = relay;
	return 0;
}

static void refuse(struct daemon *daemon, uint64_t asker, uint64_t session,
		   const struct fault *fault)
{
	struct {
		struct trace_batch batch;
		struct trace_frame frame;
		struct fault fault;
	} message = {
		{ TRACE_BATCH, TAP_FINISHED, session, tap_read_clock(), 0 },
		{ daemon->peers.card.node, 0, TRACE_FRAME_TROUBLE, sizeof(*fault) },
		*fault,
	};

	peers_send(&daemon->peers, asker, PEER_TRACE, &message, sizeof(message));
}

static void answer(struct relay *relay, size_t most_bytes)
{
	struct trace_batch header = { .kind = TRACE_BATCH,
				      .session = relay->session,
				      .clock = tap_read_clock() };
	struct peers *peers = &relay->daemon->peers;
	struct frames *batch = &relay->batch;
	struct fault fault = { 0 };
	uint64_t node;

	batch->bytes = 0;
	frames_extend(batch, sizeof(header));
	while (header.card_count < MOST_CARDS && (node = tap_take_neighbour(relay->tap))) {
		const struct node_card *card = peers_card(peers, node);

		if (card)
			frames_append(batch, card, sizeof(*card));
		header.card_count += card != NULL;
	}
	header.state = tap_take(relay->tap, batch, most_bytes);
	if (batch->has_failed) {
		system_fault(&fault, -ENOMEM, "go on tracing");
		refuse(relay->daemon, relay->asker, relay->session, &fault);
	} else {
		memcpy(batch->data, &header, sizeof(header));
		peers_send(peers, relay->asker, PEER_TRACE, batch->data, batch->bytes);
	}
	if (batch->has_failed || header.state == TAP_FINISHED)
		relay_free(relay);
	else
		timer_set_after(&relay->silence, TRACE_PATIENCE_NS);
}

void relay_take_pull(struct daemon *daemon, uint64_t from, const struct trace_pull *pull)
{
	struct fault fault = { -ESTALE, "it stopped early: its daemon was upgraded, or gave up" };
	struct relay *relay = NULL;

	list_for_each(other, &daemon->traces.relays, struct relay, node)
		if (other->asker == from && other->session == pull->session)
			relay = other;
	if (pull->purpose == PULL_CLOSE) {
		if (relay)
			relay_free(relay);
		return;
	}
	if (!relay && pull->purpose == PULL_OPEN)
		relay_new(daemon, from, pull, &relay, &fault);
	if (!relay) {
		refuse(daemon, from, pull->session, &fault);
		return;
	}
	if (pull->purpose == PULL_REST)
		tap_stop(relay->tap);
	answer(relay, MIN(pull->most_bytes, TRACE_BATCH_BYTES));
}

void relays_end(struct daemon *daemon, uint64_t node)
{
	list_for_each_safe(relay, &daemon->traces.relays, struct relay, node)
		if (!node || relay->asker == node)
			relay_free(relay);
}
