/*
 * Each relay has one member for its steward. While the relay is absent, that member asks for it
 * ever more slowly, for as long as the communicator lasts, and then tells the other sites where it
 * is.
 */
#include <string.h>

#include "daemon/relays/crew_state.h"

void crew_plan(struct crew *crew)
{
	uint64_t due_ns = NEVER;

	for_each_bit(end,
		     crew->is_admitted && !crew->has_failed ? charter_relays(crew->charter) : 0)
		if (crew->relays[end].state == RELAY_IS_ABSENT && is_steward(crew, (uint32_t)end))
			due_ns = MIN(due_ns, crew->relays[end].retry_ns);
	timer_set(&crew->retry, due_ns);
}

void crew_retry(struct timer *timer)
{
	struct crew *crew = CONTAINER_OF(timer, struct crew, retry);
	uint64_t now_ns = clock_now_ns();

	for_each_bit(end, charter_relays(crew->charter)) {
		struct crew_relay *relay = &crew->relays[end];
		struct neighbour *neighbour;

		if (relay->state != RELAY_IS_ABSENT || relay->retry_ns > now_ns ||
		    !is_steward(crew, (uint32_t)end))
			continue;
		neighbour = neighbour_get(daemon_of(crew), crew->charter->cards[end].name);
		if (!neighbour) {
			crew_mark_absent(crew, (uint32_t)end, strerror(ENOMEM));
			continue;
		}
		relay->state = RELAY_IS_POLLED;
		neighbour_poll(neighbour);
	}
	crew_plan(crew);
}

static void enlist(struct crew *crew, uint32_t end, const struct neighbour *neighbour)
{
	enum excuse excuse = neighbour_excuse(neighbour, charter_relay_bytes(crew->charter));
	struct crew_relay *relay = &crew->relays[end];

	/* One that has no room is asked all the same, once, so that its log says who holds it. */
	if (excuse && (excuse != EXCUSE_FULL || relay->term != CANVASS_TERM)) {
		crew_mark_absent(crew, end, excuse_text(excuse));
		return;
	}
	relay->state = RELAY_IS_ASKED;
	relay->asked = neighbour->peer;
	relay->term++;
	if (relays_send_with(daemon_of(crew), relay->asked, message_about(crew, end, RELAY_ENLIST),
			     crew->charter, charter_bytes(crew->charter)) < 0)
		crew_mark_absent(crew, end, strerror(ENOMEM));
}

void crews_review(struct daemon *daemon)
{
	list_for_each(crew, &daemon->relays.crews, struct crew, node) {
		for_each_bit(end, charter_relays(crew->charter)) {
			const struct neighbour *neighbour =
				crew->relays[end].state == RELAY_IS_POLLED
					? neighbour_get(daemon, crew->charter->cards[end].name)
					: NULL;

			if (neighbour && !neighbour->is_polled)
				enlist(crew, (uint32_t)end, neighbour);
		}
	}
}

void crews_take_answer(struct daemon *daemon, uint64_t from, const struct relay_message *answer)
{
	struct crew *crew = crew_find(daemon, communicator_of(answer->site));
	uint32_t end = end_of(answer->site);

	if (!has_relay(crew, end) || crew->relays[end].state != RELAY_IS_ASKED ||
	    crew->relays[end].asked != from || crew->relays[end].term != answer->term)
		return;
	if (answer->excuse) {
		crew_mark_absent(crew, end, excuse_text(answer->excuse));
	} else if (crew_take_up(crew, end, peers_card(&daemon->peers, from),
				daemon->peers.card.node)) {
		for_each_bit(member, low_bits(crew->charter->wiring.members) & ~BIT(own_end(crew)))
			crew_tell_found(crew, end, crew->site->nodes[member]);
	} else {
		relays_send(daemon, from, message_about(crew, end, RELAY_DISMISS));
	}
}

/* The engine says so itself of a relay that was serving. */
void crews_peer_lost(struct daemon *daemon, uint64_t node)
{
	list_for_each(crew, &daemon->relays.crews, struct crew, node)
		for_each_bit(end, charter_relays(crew->charter))
			if (crew->relays[end].state == RELAY_IS_ASKED &&
			    crew->relays[end].asked == node)
				crew_mark_absent(crew, (uint32_t)end,
						 excuse_text(EXCUSE_UNREACHED));
}

void crews_hear_vacant(struct daemon *daemon, const struct relay_message *message)
{
	static const struct fault vacant = { FAULT_ABORTED, "it has resigned" };
	struct crew *crew = crew_find(daemon, communicator_of(message->site));
	uint32_t end = end_of(message->site);

	if (has_relay(crew, end) && crew->relays[end].state == RELAY_IS_SERVING &&
	    crew->relays[end].term == message->term)
		proxies_command(&daemon->proxies, crew->site->thread,
				&(struct engine_command){
					.kind = ENGINE_RELAY_LOST,
					.site = crew->site->key,
					.local = end,
					.fault = &vacant,
				});
}

/* A relay that resigned before the members had their sites has told nobody. */
void crews_ping(struct daemon *daemon)
{
	list_for_each(crew, &daemon->relays.crews, struct crew, node) {
		for_each_bit(end, charter_relays(crew->charter)) {
			const struct crew_relay *relay = &crew->relays[end];

			if (relay->state == RELAY_IS_SERVING && is_steward(crew, (uint32_t)end))
				relays_send(daemon, crew->charter->cards[end].node,
					    message_about(crew, (uint32_t)end, RELAY_SOUND));
			else if (relay->state == RELAY_IS_SERVING)
				peers_ping(&daemon->peers, crew->charter->cards[end].node);
			else if (relay->state == RELAY_IS_ASKED)
				peers_ping(&daemon->peers, relay->asked);
		}
	}
}
