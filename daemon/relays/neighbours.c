/* Finds other nodes by name and asks whether they would relay. Every join and crew shares a poll.
 */
#include <stdlib.h>
#include <strings.h>

#include "daemon/relays/parts.h"

#define SEARCH_NS (2 * NS_PER_S)

struct neighbour *neighbour_get(struct daemon *daemon, const char *name)
{
	struct neighbour *added;

	list_for_each(neighbour, &daemon->relays.neighbours, struct neighbour, node)
		if (!strcasecmp(neighbour->name, name))
			return neighbour;
	added = calloc(1, sizeof(*added));
	if (!added)
		return NULL;
	added->daemon = daemon;
	text_copy(added->name, sizeof(added->name), name);
	list_append(&daemon->relays.neighbours, &added->node);
	return added;
}

void neighbours_free(struct daemon *daemon)
{
	list_for_each_safe(neighbour, &daemon->relays.neighbours, struct neighbour, node) {
		seeker_cancel(&neighbour->seeker);
		list_remove(&neighbour->node);
		free(neighbour);
	}
}

static void conclude(struct neighbour *neighbour, enum excuse excuse)
{
	neighbour->is_polled = false;
	neighbour->excuse = excuse;
	neighbour->is_suspect = excuse == EXCUSE_UNREACHED;
	timer_set(&neighbour->daemon->relays.review, 0);
}

static void ask(struct neighbour *neighbour, uint64_t peer)
{
	neighbour->peer = peer;
	relays_send(neighbour->daemon, peer, (struct relay_message){ .kind = RELAY_ASK });
}

static void on_found(struct seeker *seeker, const struct node_card *card,
		     UNUSED const struct fault *fault)
{
	struct neighbour *neighbour = CONTAINER_OF(seeker, struct neighbour, seeker);

	if (card)
		ask(neighbour, card->node);
	else
		conclude(neighbour, EXCUSE_UNREACHED);
}

static void seek(struct neighbour *neighbour)
{
	neighbour->was_sought = true;
	seeker_start_named(&neighbour->seeker, &neighbour->daemon->peers, neighbour->name,
			   clock_now_ns() + SEARCH_NS, on_found);
}

void neighbour_poll(struct neighbour *neighbour)
{
	const struct peers *peers = &neighbour->daemon->peers;
	const struct node_card *card;

	if (neighbour->is_polled)
		return;
	neighbour->is_polled = true;
	neighbour->was_sought = false;
	card = strcasecmp(neighbour->name, peers->card.name) != 0
		       ? peers_find_named(peers, neighbour->name)
		       : &peers->card;
	neighbour->peer = 0;
	if (card)
		ask(neighbour, card->node);
	else
		seek(neighbour);
}

enum excuse neighbour_excuse(const struct neighbour *neighbour, uint64_t bytes)
{
	if (neighbour->is_suspect || !peers_card(&neighbour->daemon->peers, neighbour->peer))
		return EXCUSE_UNREACHED;
	if (neighbour->excuse)
		return neighbour->excuse;
	return neighbour->room < bytes ? EXCUSE_FULL : EXCUSE_NONE;
}

void neighbours_hear(struct daemon *daemon, uint64_t from, const struct relay_message *message)
{
	list_for_each(neighbour, &daemon->relays.neighbours, struct neighbour, node) {
		if (neighbour->peer != from)
			continue;
		neighbour->is_suspect = false;
		if (message->kind == RELAY_STANCE) {
			neighbour->room = message->room;
			conclude(neighbour, (enum excuse)MIN(message->excuse, EXCUSE_UNABLE));
		}
	}
}

void neighbours_peer_lost(struct daemon *daemon, uint64_t node)
{
	list_for_each(neighbour, &daemon->relays.neighbours, struct neighbour, node) {
		if (neighbour->peer != node)
			continue;
		neighbour->peer = 0;
		/* Another daemon may have taken its place. */
		if (neighbour->is_polled && !neighbour->was_sought)
			seek(neighbour);
		else if (neighbour->is_polled)
			conclude(neighbour, EXCUSE_UNREACHED);
	}
}
