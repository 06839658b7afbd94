/* Hands messages and events to the parts that relays.h lists. */
#include <stdlib.h>
#include <string.h>

#include "daemon/clients/pins.h"
#include "daemon/relays/parts.h"
#include "daemon/service/drain.h"
#include "daemon/tenants/registry.h"

static void on_review(struct timer *timer)
{
	struct daemon *daemon = CONTAINER_OF(timer, struct daemon, relays.review);

	canvasses_review(daemon);
	crews_review(daemon);
}

void relays_init(struct daemon *daemon)
{
	struct relays *relays = &daemon->relays;

	list_init(&relays->neighbours);
	list_init(&relays->tunings);
	list_init(&relays->canvasses);
	list_init(&relays->crews);
	list_init(&relays->posts);
	list_init(&relays->duties);
	timer_init(&relays->review, &daemon->loop, on_review);
	relays->was_willing = true;
}

void relays_stop_asking(struct daemon *daemon)
{
	canvasses_free(daemon);
	tunings_free(daemon);
	neighbours_free(daemon);
	timer_cancel(&daemon->relays.review);
}

void relays_fini(struct daemon *daemon)
{
	list_for_each_safe(duty, &daemon->relays.duties, struct duty, node)
		post_free(duty);
	map_clear(&daemon->relays.duty_by_key);
}

void relays_keep(struct daemon *daemon, struct archive archive)
{
	struct relays *relays = &daemon->relays;
	struct relay_counts counts = relays->ended;

	/* Posts end here, whereas the engine keeps the counts of members' sites. */
	if (!archive_is_loading(archive))
		duties_refresh_counts(daemon);
	list_for_each(duty, &relays->duties, struct duty, node) {
		if (duty_is_members(duty))
			continue;
		counts.bytes_forwarded += duty->counts.bytes_forwarded;
		counts.bytes_reduced += duty->counts.bytes_reduced;
	}
	archive_number(archive, "forwarded_bytes", &counts.bytes_forwarded);
	archive_number(archive, "reduced_bytes", &counts.bytes_reduced);
	archive_number(archive, "refusals", &relays->refusals);
	if (archive_is_loading(archive))
		relays->ended = counts;
}

void relays_send(struct daemon *daemon, uint64_t node, struct relay_message message)
{
	peers_send(&daemon->peers, node, PEER_RELAY, &message, sizeof(message));
}

int relays_send_with(struct daemon *daemon, uint64_t node, struct relay_message message,
		     const void *body, size_t bytes)
{
	struct relay_message *whole = malloc(sizeof(message) + bytes);

	if (!whole)
		return -ENOMEM;
	*whole = message;
	memcpy(whole + 1, body, bytes);
	peers_send(&daemon->peers, node, PEER_RELAY, whole, sizeof(message) + bytes);
	free(whole);
	return 0;
}

enum excuse relays_own_excuse(const struct daemon *daemon)
{
	if (!daemon->tenants->in_force.relay)
		return EXCUSE_FORBIDDEN;
	return drain_is_on(daemon) ? EXCUSE_DRAINING : EXCUSE_NONE;
}

static int take_found(struct daemon *daemon, uint64_t from, const struct relay_message *message,
		      size_t bytes)
{
	struct node_card card;

	if (bytes != sizeof(card))
		return -EPROTO;
	card = node_card_import((const struct node_card *)(message + 1));
	crews_hear_found(daemon, from, message->site, &card);
	posts_hear_found(daemon, from, message->site, &card);
	return 0;
}

int relays_take_message(struct daemon *daemon, const struct node_card *from, const void *data,
			size_t bytes)
{
	const struct relay_message *message = data;

	if (bytes < sizeof(*message))
		return -EPROTO;
	bytes -= sizeof(*message);
	switch (message->kind) {
	case RELAY_ASK:
		relays_send(daemon, from->node,
			    (struct relay_message){
				    .kind = RELAY_STANCE,
				    .excuse = relays_own_excuse(daemon),
				    .room = budget_room(&daemon->ledger.relay_memory),
			    });
		return 0;
	case RELAY_STANCE:
		neighbours_hear(daemon, from->node, message);
		return 0;
	case RELAY_ENLIST:
		return posts_enlist(daemon, from, message, message + 1, bytes);
	case RELAY_ANSWER:
		neighbours_hear(daemon, from->node, message);
		if (message->term == CANVASS_TERM)
			canvass_take_answer(daemon, from->node, message);
		else
			crews_take_answer(daemon, from->node, message);
		return 0;
	case RELAY_DISMISS:
	case RELAY_LEFT:
		posts_let_go(daemon, from->node, message);
		return 0;
	case RELAY_FOUND:
		return take_found(daemon, from->node, message, bytes);
	case RELAY_CHECK:
		if (!crew_find(daemon, communicator_of(message->site)))
			relays_send(daemon, from->node,
				    (struct relay_message){ .kind = RELAY_LEFT,
							    .site = message->site });
		return 0;
	case RELAY_SOUND:
		if (!map_get(&daemon->relays.duty_by_key, message->site))
			relays_send(daemon, from->node,
				    (struct relay_message){ .kind = RELAY_VACANT,
							    .site = message->site,
							    .term = message->term });
		return 0;
	case RELAY_VACANT:
		crews_hear_vacant(daemon, message);
		return 0;
	default:
		return -EPROTO;
	}
}

bool relays_take_event(struct daemon *daemon, const struct engine_event *event)
{
	const struct site_record *site = map_get(&daemon->sites.by_key, event->site);
	struct duty *duty = map_get(&daemon->relays.duty_by_key, event->site);

	if (site && site->crew)
		crew_take_event(site->crew, event);
	if (duty && event->kind == ENGINE_EVENT_SITE_RELEASED) {
		duty->counts = event->relayed;
		if (!duty_is_members(duty))
			post_free(duty);
	} else if (duty && event->kind == ENGINE_EVENT_PIN_WANTED && event->token == duty) {
		pins_get_own(daemon, &duty->pins,
			     &(struct pin_request){ .base = event->pin.base,
						    .bytes = event->pin.bytes,
						    .for_gpus = event->pin.for_gpus },
			     duty->key, duty->thread);
		return true;
	}
	return false;
}

void relays_peer_lost(struct daemon *daemon, uint64_t node)
{
	neighbours_peer_lost(daemon, node);
	crews_peer_lost(daemon, node);
	posts_peer_lost(daemon, node);
	if (!list_empty(&daemon->relays.canvasses))
		timer_set(&daemon->relays.review, 0);
}

int relays_thread_of(const struct daemon *daemon, uint64_t site)
{
	const struct duty *duty = map_get(&daemon->relays.duty_by_key, site);

	return duty ? (int)duty->thread : -ENOENT;
}

void relays_settle(struct daemon *daemon)
{
	enum excuse excuse = relays_own_excuse(daemon);

	if (excuse && daemon->relays.was_willing)
		list_for_each(duty, &daemon->relays.duties, struct duty, node)
			duty_resign(duty, excuse_text(excuse));
	daemon->relays.was_willing = !excuse;
}

void relays_heartbeat(struct daemon *daemon)
{
	crews_ping(daemon);
	posts_check(daemon);
}
