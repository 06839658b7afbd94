#include "daemon/peers/keep.h"

#include "daemon/peers/queue_pair.h"
#include "daemon/peers/route.h"

#define START_AFRESH "run 'railctl drain', then restart the daemon"

static void keep_card(struct node_card *card, struct archive archive)
{
	archive_bytes(archive, "card", card, sizeof(*card));
	if (!archive_is_loading(archive))
		return;
	*card = node_card_import(card);
	if (!card->node)
		archive_fail(archive, -EPROTO, "the state lacks a node's card");
}

static void save_listeners(struct peers *peers, struct archive archive)
{
	keep_card(&peers->card, archive);
	for (uint32_t rail = 0; rail < peers->card.rail_count; rail++)
		archive_fd(archive_append(archive, "listeners"), "socket",
			   &peers->ports[rail].listener.watch.fd);
	for (uint32_t i = 0; i < peers->cable_port_count; i++)
		archive_fd(archive_append(archive, "cable_listeners"), "socket",
			   &peers->cable_ports[i].listener.watch.fd);
}

static void load_listeners(struct inheritance *inherited, struct archive archive)
{
	keep_card(&inherited->card, archive);
	for (uint32_t rail = 0; rail < inherited->card.rail_count; rail++) {
		archive_fd(archive_item(archive, "listeners", rail), "socket",
			   &inherited->sockets[rail]);
		if (inherited->sockets[rail] < 0)
			archive_fail(archive, -EPROTO, "the state lacks the listener of rail %u",
				     rail);
	}
	inherited->cable_socket_count =
		(uint32_t)MIN(archive_count(archive, "cable_listeners"), MAX_CABLE_PORTS);
	for (uint32_t i = 0; i < inherited->cable_socket_count; i++) {
		inherited->cable_sockets[i] = -1;
		archive_fd(archive_item(archive, "cable_listeners", i), "socket",
			   &inherited->cable_sockets[i]);
	}
}

void peers_keep_listeners(struct peers *peers, struct archive archive)
{
	if (archive_is_loading(archive))
		load_listeners(&peers->inherited, archive);
	else
		save_listeners(peers, archive);
}

/* Peers hold the old card for good, and derive each link's transport and rails from it. */
static void check_offers(const struct peers *peers, struct archive archive)
{
	for (uint32_t rail = 0; rail < peers->card.rail_count; rail++) {
		const struct rail_card *was = &peers->inherited.card.offers[rail];
		const struct rail_card *is = &peers->card.offers[rail];
		char old_text[OFFER_TEXT_BYTES], new_text[OFFER_TEXT_BYTES];

		if (!route_offers_match(was, is))
			archive_fail(archive, -ENODEV,
				     "other nodes count on rail %u having %s, but the new daemon "
				     "has %s there; see 'railctl doctor', or " START_AFRESH,
				     rail, route_describe_offer(was, old_text),
				     route_describe_offer(is, new_text));
		else if (was->thread != is->thread || was->insists != is->insists)
			archive_fail(archive, -EINVAL,
				     "other nodes count on the %s of rail %u, which the new daemon "
				     "would change; " START_AFRESH,
				     was->thread != is->thread ? "proxy thread" : "link.transport",
				     rail);
	}
}

/* ---- Letters ---- */

static void keep_letter(struct letter *letter, struct archive archive)
{
	archive_number(archive, "number", &letter->header.number);
	archive_number(archive, "kind", &letter->header.kind);
	archive_bytes(archive, "body", letter->body, letter->header.bytes);
}

static void keep_letters(struct list *letters, struct archive archive)
{
	if (!archive_is_loading(archive)) {
		list_for_each(letter, letters, struct letter, node)
			keep_letter(letter, archive_append(archive, "letters"));
		return;
	}
	archive_for_each(item, archive, "letters") {
		struct letter *letter = letter_new(0, NULL, archive_length(item, "body"));

		if (!letter) {
			archive_check(archive, -ENOMEM, "keep a message");
			return;
		}
		list_append(letters, &letter->node);
		keep_letter(letter, item);
	}
}

/* As after any break, all that is unacknowledged goes again, and the inbox drops what it has had.
 */
static void keep_mail(struct peer *peer, struct archive archive)
{
	archive_number(archive, "last_posted", &peer->outbox.last_number);
	archive_number(archive, "last_delivered", &peer->inbox.last_number);
	if (!archive_is_loading(archive))
		keep_letters(&peer->outbox.sent, archive);
	keep_letters(&peer->outbox.unsent, archive);
	/* Nobody was listening in the gap, so the silence is counted anew. */
	if (archive_is_loading(archive) && !outbox_empty(&peer->outbox))
		peer_await_answer(peer);
}

/* ---- Links and records ---- */

/* Whoever asked for a connection asks only once, so an attempt that is cut short is made again. */
static void keep_link(struct data_link *link, struct archive archive)
{
	bool is_pursued = data_link_is_pursued(link);
	uint32_t queue_pair_epoch = queue_pair_epoch_of(link);

	archive_number(archive, "epoch", &link->epoch);
	archive_number(archive, "tried_epoch", &link->tried_epoch);
	archive_number(archive, "lost_epoch", &link->lost_epoch);
	archive_number(archive, "queue_pair_epoch", &queue_pair_epoch);
	archive_number(archive, "is_pursued", &is_pursued);
	archive_number(archive, "attached_ns", &link->attached_ns);
	archive_number(archive, "troubled_ns", &link->troubled_ns);
	archive_text(archive, "trouble", link->trouble, sizeof(link->trouble));
	archive_number(archive, "is_announced", &link->is_announced);
	archive_number(archive, "over_budget", &link->over_budget);
	if (!archive_is_loading(archive))
		return;
	link->lost_epoch = MAX(link->lost_epoch, link->epoch);
	if (queue_pair_epoch)
		queue_pair_disown(link, queue_pair_epoch);
	if (is_pursued)
		data_link_retry(link);
}

static void keep_peer(struct peer *peer, struct archive archive)
{
	bool is_doomed = timer_pending(&peer->doom);
	uint32_t rail_count = MAX(peer->card.rail_count, 1);

	archive_number(archive, "session", &peer->session);
	archive_number(archive, "their_session", &peer->their_session);
	archive_number(archive, "dial_rail", &peer->dial_rail);
	archive_number(archive, "is_doomed", &is_doomed);
	if (peer->dial_rail >= rail_count)
		archive_fail(archive, -EPROTO, "the state dials a rail that node %s lacks",
			     peer->card.name);
	if (archive_is_loading(archive) && is_doomed)
		timer_set_after(&peer->doom, 0);
	/* Before the links, which may post letters. */
	keep_mail(peer, archive);
	for (uint32_t rail = 0; rail < rail_count; rail++)
		keep_link(&peer->links[rail], archive_is_loading(archive)
						      ? archive_item(archive, "links", rail)
						      : archive_append(archive, "links"));
}

static void save_others(struct peers *peers, struct archive archive)
{
	list_for_each(peer, &peers->others, struct peer, node) {
		struct archive item = archive_append(archive, "others");

		keep_card(&peer->card, item);
		keep_peer(peer, item);
	}
}

static void load_others(struct peers *peers, struct archive archive)
{
	archive_for_each(item, archive, "others") {
		struct node_card card = { 0 };
		struct peer *peer;

		keep_card(&card, item);
		if (archive_failed(archive))
			return;
		peer = peer_get(peers, &card);
		if (peer)
			keep_peer(peer, item);
		else
			archive_check(archive, -ENOMEM, "keep a peer");
	}
}

static void keep_noted(struct peers *peers, struct archive archive)
{
	if (!archive_is_loading(archive)) {
		list_for_each(noted, &peers->noted, struct noted_card, node)
			if (!map_get(&peers->by_node, noted->card.node))
				keep_card(&noted->card, archive_append(archive, "noted"));
		return;
	}
	archive_for_each(item, archive, "noted") {
		struct node_card card = { 0 };

		keep_card(&card, item);
		if (!archive_failed(archive) && !peers_card(peers, card.node))
			archive_check(archive, peers_keep_card(peers, &card), "keep a peer");
	}
}

void peers_keep_records(struct peers *peers, struct archive archive)
{
	keep_peer(map_get(&peers->by_node, peers->card.node), archive_enter(archive, "self"));
	keep_letters(&peers->own_letters, archive_enter(archive, "own_mail"));
	if (archive_is_loading(archive)) {
		check_offers(peers, archive);
		load_others(peers, archive);
		timer_set(&peers->own_delivery, 0);
	} else {
		save_others(peers, archive);
	}
	keep_noted(peers, archive);
	/* Last, since each new record has drawn one. */
	archive_number(archive, "last_session", &peers->last_session);
}
