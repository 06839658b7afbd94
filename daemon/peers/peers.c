/* The table of peers, and messages to them and to this node itself. */
#include <stdlib.h>

#include "base/log.h"
#include "daemon/io/system.h"
#include "daemon/peers/cables.h"
#include "daemon/peers/peer.h"

static void on_own_delivery(struct timer *timer)
{
	struct peers *peers = CONTAINER_OF(timer, struct peers, own_delivery);

	/* Letters posted meanwhile have set the timer again. */
	list_for_each_safe(letter, &peers->own_letters, struct letter, node) {
		list_remove(&letter->node);
		peer_deliver(map_get(&peers->by_node, peers->card.node), letter);
		letter_free(letter);
	}
}

int peers_start(struct peers *peers, struct event_loop *loop, const struct config *config,
		struct ledger *ledger, const struct peers_host *host, struct fault *fault)
{
	struct inheritance inherited = peers->inherited;
	int r;

	*peers = (struct peers){
		.loop = loop,
		.config = config,
		.ledger = ledger,
		.host = *host,
		.card = inherited.card,
		.inherited = inherited,
	};
	list_init(&peers->others);
	list_init(&peers->noted);
	list_init(&peers->own_letters);
	list_init(&peers->searches);
	list_init(&peers->queue_pairs);
	timer_init(&peers->own_delivery, loop, on_own_delivery);
	if (!peers->card.node)
		text_copy(peers->card.name, sizeof(peers->card.name), config->node_name);
	while (!peers->card.node)
		randombytes_buf(&peers->card.node, sizeof(peers->card.node));
	r = reception_open(peers, fault);
	if (r < 0)
		return r;
	return peer_get(peers, &peers->card) ? 0 : system_fault(fault, -ENOMEM, "start");
}

void peers_stop(struct peers *peers)
{
	struct peer *self = map_get(&peers->by_node, peers->card.node);

	for (uint32_t rail = 0; rail < peers->inherited.card.rail_count; rail++)
		descriptor_close(&peers->inherited.sockets[rail]);
	for (uint32_t i = 0; i < peers->inherited.cable_socket_count; i++)
		descriptor_close(&peers->inherited.cable_sockets[i]);
	peers->inherited = (struct inheritance){ 0 };
	if (!peers->loop)
		return;
	/* Listeners first: a peer that sees its connection close must find nobody to redial. */
	reception_close(peers);
	searches_free(peers);
	list_for_each_safe(peer, &peers->others, struct peer, node)
		peer_free(peer);
	if (self)
		peer_free(self);
	map_clear(&peers->by_node);
	list_for_each_safe(noted, &peers->noted, struct noted_card, node)
		free(noted);
	map_clear(&peers->noted_by_node);
	timer_cancel(&peers->own_delivery);
	list_for_each_safe(letter, &peers->own_letters, struct letter, node)
		letter_free(letter);
	peers->loop = NULL;
}

const struct node_card *peers_card(const struct peers *peers, uint64_t node)
{
	const struct peer *peer = map_get(&peers->by_node, node);
	const struct noted_card *noted = peer ? NULL : map_get(&peers->noted_by_node, node);

	if (noted)
		return &noted->card;
	return peer ? &peer->card : NULL;
}

const struct node_card *peers_find_named(const struct peers *peers, const char *name)
{
	const struct node_card *found = NULL;

	if (!strcasecmp(peers->card.name, name))
		return &peers->card;
	list_for_each(noted, &peers->noted, struct noted_card, node)
		if (!strcasecmp(noted->card.name, name))
			found = &noted->card;
	list_for_each(peer, &peers->others, struct peer, node)
		if (!strcasecmp(peer->card.name, name))
			found = &peer->card;
	return found;
}

int peers_keep_card(struct peers *peers, const struct node_card *card)
{
	struct noted_card *noted = malloc(sizeof(*noted));

	if (!noted || map_put(&peers->noted_by_node, card->node, noted) < 0) {
		free(noted);
		return -ENOMEM;
	}
	noted->card = *card;
	noted->card.is_cabled = cable_serves(peers, card);
	list_append(&peers->noted, &noted->node);
	return 0;
}

void peers_forget_card(struct peers *peers, uint64_t node)
{
	struct noted_card *noted = map_remove(&peers->noted_by_node, node);

	if (noted)
		list_remove(&noted->node);
	free(noted);
}

struct peer *peer_reach(struct peers *peers, uint64_t node)
{
	const struct node_card *card = peers_card(peers, node);
	struct peer *peer = card ? peer_get(peers, card) : NULL;

	if (card && !peer)
		log_error("no memory to meet node %s", card->name);
	return peer;
}

int peers_note(struct peers *peers, const struct node_card *card, uint64_t introducer)
{
	const struct node_card *via = peers_card(peers, introducer);
	struct node_card own = node_card_import(card);

	if (peers_card(peers, own.node))
		return 0;
	if (!via || !own.node || !own.rail_count)
		return -EPROTO;
	/* To the introducer, loopback meant its own host. */
	if (!address_is_loopback(&via->rails[0]) && introducer != peers->card.node)
		node_card_place(&own, address_is_loopback, &via->rails[0]);
	return peers_keep_card(peers, &own);
}

int peers_meet(struct peers *peers, const struct node_card *card, uint64_t introducer)
{
	int r = peers_note(peers, card, introducer);

	return r < 0 || peer_reach(peers, card->node) ? r : -ENOMEM;
}

void peers_send(struct peers *peers, uint64_t node, enum peer_message_kind kind, const void *data,
		size_t bytes)
{
	struct peer *peer = peer_reach(peers, node);
	struct letter *letter;

	if (!peer || timer_pending(&peer->doom))
		return;
	letter = letter_new(kind, data, bytes);
	if (!letter) {
		log_error("no memory for a message to node %s", peer->card.name);
		if (!peer_is_self(peer))
			timer_set_after(&peer->doom, 0);
	} else if (peer_is_self(peer)) {
		list_append(&peers->own_letters, &letter->node);
		timer_set(&peers->own_delivery, 0);
	} else {
		if (!timer_pending(&peer->silence))
			peer_await_answer(peer);
		outbox_post(&peer->outbox, letter);
	}
}

void peers_ping(struct peers *peers, uint64_t node)
{
	const struct peer *peer = peer_reach(peers, node);

	if (peer && !peer_is_self(peer) && outbox_empty(&peer->outbox))
		peers_send(peers, node, PEER_PING, NULL, 0);
}

void peers_report(const struct peers *peers,
		  void (*visit)(void *context, const struct node_card *card, bool connected),
		  void *context)
{
	list_for_each(peer, &peers->others, struct peer, node)
		visit(context, &peer->card, watch_active(&peer->outbox.watch));
}
