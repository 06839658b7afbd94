/* One peer's control connections: dialling, redialling, and deciding that it is lost. */
#include "daemon/peers/peer.h"

#include <stdlib.h>

#include "base/log.h"
#include "daemon/peers/cables.h"
#include "daemon/peers/queue_pair.h"

#define REDIAL_MOST_NS (200 * NS_PER_MS)
#define UNRESPONSIVE_NS (300 * NS_PER_MS)
#define CUT_SHORT_MOST_NS (8 * NS_PER_MS) /* of back-off, so five dials in a row */

void peer_free(struct peer *peer)
{
	for (uint32_t rail = 0; rail < peer->link_count; rail++)
		data_link_fini(&peer->links[rail]);
	greeting_close(&peer->dial);
	outbox_fini(&peer->outbox);
	inbox_disconnect(&peer->inbox);
	timer_cancel(&peer->redial);
	timer_cancel(&peer->silence);
	timer_cancel(&peer->nudge);
	timer_cancel(&peer->doom);
	map_remove(&peer->peers->by_node, peer->card.node);
	peers_forget_card(peer->peers, peer->card.node);
	list_remove(&peer->node);
	free(peer);
}

void peer_lose(struct peer *peer, const struct fault *fault)
{
	const struct peers_host *host = &peer->peers->host;
	uint64_t node = peer->card.node;

	log_info("lost a peer: %s", fault->text);
	peer_free(peer);
	host->lost(host->context, node, fault);
}

void peer_lose_forgotten(struct peer *peer)
{
	struct fault fault = { 0 };

	fault_set(&fault, FAULT_LINK,
		  "the link to node %s is lost: its daemon heard nothing from node %s for too "
		  "long (link.timeout), or gave it up for a reason that is in its log",
		  peer->card.name, peer->peers->card.name);
	peer_lose(peer, &fault);
}

void peers_give_up(struct peers *peers, uint64_t node, uint32_t rail)
{
	struct peer *peer = map_get(&peers->by_node, node);
	struct fault fault = { 0 };

	if (!peer || peer_is_self(peer))
		return;
	fault_set(&fault, FAULT_LINK,
		  "the link to node %s is lost: what node %s received over rail %u does not fit "
		  "what went before; check that rail for corruption",
		  peer->card.name, peers->card.name, rail);
	peer_lose(peer, &fault);
}

/* Among point-to-point links, a node that was never reached is likely to be out of reach. */
static bool may_lack_route(const struct peer *peer)
{
	return !peer->their_session && !peer->card.is_cabled &&
	       (peer->card.has_cables || peer->peers->card.has_cables);
}

static void on_silence(struct timer *timer)
{
	struct peer *peer = CONTAINER_OF(timer, struct peer, silence);
	char address[ADDRESS_TEXT_BYTES];
	struct fault fault = { 0 };

	fault_set(&fault, FAULT_LINK,
		  "the link to node %s (%s) is lost: no answer for %g s (link.timeout)",
		  peer->card.name,
		  address_format(cables_address_of(peer->peers, &peer->card, 0), address),
		  (double)peer->peers->config->peer_timeout_ns / NS_PER_S);
	if (may_lack_route(peer))
		cables_explain_no_route(peer->peers, peer->card.name, &fault);
	if (peer->dial.fault.code)
		fault_append(&fault, "; %s", peer->dial.fault.text);
	peer_lose(peer, &fault);
}

static void nudge_later(struct peer *peer)
{
	timer_set_after(&peer->nudge, connection_patience_ns(peer->peers->config) / 3);
}

/* If a letter arrived and only its answer was lost, TCP has nothing to resend, and would never
 * find out that the connection is dead. */
static void on_nudge(struct timer *timer)
{
	struct peer *peer = CONTAINER_OF(timer, struct peer, nudge);

	if (outbox_flushed(&peer->outbox))
		peers_send(peer->peers, peer->card.node, PEER_PING, NULL, 0);
	nudge_later(peer);
}

void peer_await_answer(struct peer *peer)
{
	timer_set_after(&peer->silence, peer->peers->config->peer_timeout_ns);
	nudge_later(peer);
}

uint64_t peer_unresponsive_at(const struct peer *peer, uint64_t now_ns)
{
	uint64_t since_ns = timer_pending(&peer->silence)
				    ? peer->silence.due_ns - peer->peers->config->peer_timeout_ns
				    : now_ns;

	return since_ns + UNRESPONSIVE_NS;
}

static void on_doom(struct timer *timer)
{
	struct peer *peer = CONTAINER_OF(timer, struct peer, doom);
	struct fault fault = { 0 };

	fault_set(&fault, FAULT_LINK, "the link to node %s is lost: node %s is out of memory",
		  peer->card.name, peer->peers->card.name);
	peer_lose(peer, &fault);
}

void peer_dial(struct peer *peer, struct greeting *greeting, enum connection_purpose purpose,
	       uint32_t rail, uint32_t epoch, void (*done)(struct greeting *greeting))
{
	const struct peers *peers = peer->peers;
	const struct address *address = cables_address_of(peers, &peer->card, rail);
	struct introduction mine = {
		.card = cables_own_card(peers, &peer->card),
		.session = peer->session,
		.expected_node = peer->card.node,
		.expected_session = peer->their_session,
		.purpose = purpose,
		.rail = rail,
		.epoch = epoch,
	};

	greeting_dial_from(greeting, peers->loop, peers->config, cable_origin(peers, address),
			   address, &mine, done);
}

/* Why the outcome of a dial shows that the daemon no longer runs, if it does. */
static const char *proof_of_death(const struct peer *peer, const struct greeting *greeting)
{
	if (greeting->fault.code == -ECONNREFUSED)
		return "nothing listens";
	if (greeting_incompatible(greeting) ||
	    (!greeting->fault.code && greeting->theirs.card.node != peer->card.node))
		return "another daemon now listens";
	return NULL;
}

enum dial_outcome peer_judge_dial(struct peer *peer, struct greeting *greeting)
{
	const struct introduction *theirs = &greeting->theirs;
	const char *death = proof_of_death(peer, greeting);
	char address[ADDRESS_TEXT_BYTES];
	struct fault fault = { 0 };

	if (death) {
		fault_set(&fault, FAULT_DAEMON_LOST, "the daemon on node %s is gone: %s at %s",
			  peer->card.name, death, address_format(&greeting->remote, address));
		if (may_lack_route(peer))
			fault_append(&fault, ", or node %s has no route to it",
				     peer->peers->card.name);
		else if (peer->card.is_cabled && !peer->their_session)
			fault_append(&fault, ", or its topology file differs from that of node %s",
				     peer->peers->card.name);
	} else if (!greeting->fault.code && theirs->reception == RECEPTION_MISWIRED) {
		fault_set(&fault, FAULT_LINK,
			  "nodes %s and %s disagree on whether a link joins them; give both the "
			  "same topology file",
			  peer->peers->card.name, peer->card.name);
	}
	if (fault.code) {
		peer_lose(peer, &fault);
		return DIAL_PEER_LOST;
	}
	if (greeting->fault.code || theirs->reception == RECEPTION_REFUSED) {
		greeting_close(greeting);
		return DIAL_FAILED;
	}
	if (theirs->reception != RECEPTION_ACCEPTED ||
	    (peer->their_session && peer->their_session != theirs->session)) {
		peer_lose_forgotten(peer);
		return DIAL_PEER_LOST;
	}
	peer->their_session = theirs->session;
	return DIAL_ACCEPTED;
}

/* A reset came over the rail, so that rail works. */
static bool is_reset(int error)
{
	return error == -ECONNRESET || error == -EPIPE;
}

/* A daemon that hands over drops the handshakes that it had begun. */
bool dial_was_cut_short(const struct greeting *greeting, uint64_t back_off_ns)
{
	return is_reset(greeting->fault.code) && back_off_ns <= CUT_SHORT_MOST_NS;
}

/* The ping also bounds, by link.timeout, how long an idle peer is redialled. */
static void redial_soon(struct peer *peer)
{
	timer_back_off(&peer->redial, &peer->redial_ns, REDIAL_MOST_NS);
	peers_ping(peer->peers, peer->card.node);
}

static void move_to_next_rail(struct peer *peer)
{
	peer->dial_rail = (peer->dial_rail + 1) % peer->card.rail_count;
}

static void on_dialled(struct greeting *greeting)
{
	struct peer *peer = CONTAINER_OF(greeting, struct peer, dial);
	enum dial_outcome outcome = peer_judge_dial(peer, greeting);
	struct fault fault;

	if (outcome == DIAL_PEER_LOST)
		return;
	if (greeting->fault.code != -ENETUNREACH) {
		peer->unroutable = 0;
	} else if (++peer->unroutable >= peer->card.rail_count && may_lack_route(peer)) {
		cables_explain_no_route(peer->peers, peer->card.name, &fault);
		peer_lose(peer, &fault);
		return;
	}
	if (outcome == DIAL_ACCEPTED &&
	    outbox_connect(&peer->outbox, peer->peers->loop, greeting_take_socket(greeting)) == 0)
		return;
	if (!dial_was_cut_short(greeting, peer->redial_ns))
		move_to_next_rail(peer);
	redial_soon(peer);
}

static void on_redial(struct timer *timer)
{
	struct peer *peer = CONTAINER_OF(timer, struct peer, redial);

	peer_dial(peer, &peer->dial, PURPOSE_CONTROL, peer->dial_rail, 0, on_dialled);
}

static void on_acknowledged(struct outbox *outbox)
{
	struct peer *peer = CONTAINER_OF(outbox, struct peer, outbox);
	uint64_t now_ns = clock_now_ns();

	if (peer_unresponsive_at(peer, now_ns) <= now_ns)
		for (uint32_t rail = 0; rail < peer->card.rail_count; rail++)
			data_link_hurry(&peer->links[rail]);
	peer->redial_ns = 0;
	if (outbox_empty(outbox)) {
		timer_cancel(&peer->silence);
		timer_cancel(&peer->nudge);
	} else {
		peer_await_answer(peer);
	}
}

static void on_outbox_broken(struct outbox *outbox, int error)
{
	struct peer *peer = CONTAINER_OF(outbox, struct peer, outbox);

	if (!is_reset(error))
		move_to_next_rail(peer);
	redial_soon(peer);
}

static int deliver(struct peer *peer, const struct letter *letter)
{
	const struct link_wanted_message *wanted = (const void *)letter->body;
	const struct peers_host *host = &peer->peers->host;
	const struct letter_header *header = &letter->header;

	switch (header->kind) {
	case PEER_PING:
		return 0;
	case PEER_LINK_WANTED:
		if (header->bytes != sizeof(*wanted))
			return -EPROTO;
		peers_want_link(peer->peers, peer->card.node, wanted->rail, wanted->epoch);
		return 0;
	case PEER_QUEUE_PAIR:
		return queue_pair_receive(peer, letter->body, header->bytes);
	default:
		return host->message(host->context, &peer->card, header->kind, letter->body,
				     header->bytes);
	}
}

void peer_deliver(struct peer *peer, const struct letter *letter)
{
	if (deliver(peer, letter) < 0)
		log_warning("dropped a malformed message of kind %u from node %s",
			    letter->header.kind, peer->card.name);
}

static void on_letter(struct inbox *inbox, const struct letter *letter)
{
	peer_deliver(CONTAINER_OF(inbox, struct peer, inbox), letter);
}

static void on_inbox_broken(struct inbox *inbox)
{
	struct peer *peer = CONTAINER_OF(inbox, struct peer, inbox);

	peers_ping(peer->peers, peer->card.node);
}

struct peer *peer_get(struct peers *peers, const struct node_card *card)
{
	uint32_t link_count = MAX(MAX(card->rail_count, peers->card.rail_count), 1);
	struct peer *peer = map_get(&peers->by_node, card->node);

	if (peer)
		return peer;
	peer = calloc(1, sizeof(*peer) + link_count * sizeof(*peer->links));
	if (!peer || map_put(&peers->by_node, card->node, peer) < 0) {
		free(peer);
		return NULL;
	}
	peer->peers = peers;
	peer->link_count = link_count;
	peer->card = *card;
	peer->card.is_cabled = cable_serves(peers, card);
	peer->session = ++peers->last_session;
	outbox_init(&peer->outbox, on_acknowledged, on_outbox_broken);
	inbox_init(&peer->inbox, on_letter, on_inbox_broken);
	timer_init(&peer->redial, peers->loop, on_redial);
	timer_init(&peer->silence, peers->loop, on_silence);
	timer_init(&peer->nudge, peers->loop, on_nudge);
	timer_init(&peer->doom, peers->loop, on_doom);
	for (uint32_t rail = 0; rail < link_count; rail++)
		data_link_init(&peer->links[rail], peer, rail);
	if (!peer_is_self(peer)) {
		list_append(&peers->others, &peer->node);
		timer_set_after(&peer->redial, 0);
	}
	return peer;
}
