/*
 * A member's view of its communicator's relays. The engines agree among themselves on which are in
 * use, and try a silent one again. One that has gone is its steward's to bring back.
 */
#include "daemon/relays/crew.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/relays/crew_state.h"
#include "daemon/status/journal.h"

#define RETRY_LEAST_NS (20 * NS_PER_MS)
#define RETRY_MOST_NS (8 * NS_PER_S)
/* A relay that is lost sooner than this after it came is not hurried back. */
#define STEADY_NS (30 * NS_PER_S)

struct crew *crew_find(const struct daemon *daemon, uint64_t communicator)
{
	for (uint32_t end = 0; end < WIRING_MAX_ENDS; end++) {
		const struct site_record *site = map_get(&daemon->sites.by_key, communicator + end);

		if (site)
			return site->crew && !site->crew->has_failed ? site->crew : NULL;
	}
	return NULL;
}

static void record(const struct crew *crew, const char *kind, enum log_level level,
		   const struct fault *sentence)
{
	const struct client *first = crew->site->members[0].client;
	struct journal_entry entry = tenancy_entry(&first->tenancy, kind);

	entry.communicator_id = crew->charter->communicator;
	text_copy(entry.communicator, sizeof(entry.communicator), crew->site->name);
	entry.what = *sentence;
	journal_record(daemon_of(crew), &entry);
	log_about(level,
		  &(struct log_subject){ kind, entry.owner.tenant, entry.owner.job, entry.owner.uid,
					 first->pid },
		  "%s: %s", first->holder, sentence->text);
}

/* ---- Losing and finding ---- */

void crew_mark_absent(struct crew *crew, uint32_t end, const char *why)
{
	struct crew_relay *relay = &crew->relays[end];

	relay->state = RELAY_IS_ABSENT;
	relay->delay_ns = CLAMP(2 * relay->delay_ns, RETRY_LEAST_NS, RETRY_MOST_NS);
	relay->retry_ns = clock_now_ns() + relay->delay_ns;
	text_copy(relay->absence, sizeof(relay->absence), why);
	crew_plan(crew);
}

static void note_loss(struct crew *crew, uint32_t end, bool is_gone, const char *why)
{
	struct crew_relay *relay = &crew->relays[end];
	struct fault sentence;

	if (relay->state != RELAY_IS_SERVING)
		return;
	fault_set(&sentence, 0, "communicator %s goes on: %s", crew->site->name, why);
	if (!*relay->absence)
		record(crew, "relay_lost", LOG_LEVEL_WARNING, &sentence);
	text_copy(relay->absence, sizeof(relay->absence), why);
	if (!is_gone)
		return;
	/* If only this node has given it up, it is still at its post. */
	if (is_steward(crew, end))
		relays_send(daemon_of(crew), crew->charter->cards[end].node,
			    message_about(crew, end, RELAY_DISMISS));
	if (clock_now_ns() - relay->since_ns > STEADY_NS)
		relay->delay_ns = 0;
	crew_mark_absent(crew, end, why);
}

static void note_return(struct crew *crew, uint32_t end)
{
	struct fault sentence;

	/* Word of its going may have overtaken the steward's word of its return. */
	if (crew->has_failed ||
	    (is_steward(crew, end) && crew->relays[end].state != RELAY_IS_SERVING))
		return;
	crew->relays[end].state = RELAY_IS_SERVING;
	crew->relays[end].absence[0] = '\0';
	fault_set(&sentence, 0, "communicator %s takes up the relay on node %s", crew->site->name,
		  crew->charter->cards[end].name);
	record(crew, "relay_enlisted", LOG_LEVEL_INFO, &sentence);
}

/* Lets its relays go, for good. */
static void crew_fail(struct crew *crew)
{
	if (crew->has_failed)
		return;
	crew->has_failed = true;
	timer_cancel(&crew->retry);
	for_each_bit(end, charter_relays(crew->charter)) {
		struct crew_relay *relay = &crew->relays[end];

		if (relay->state == RELAY_IS_ASKED)
			relays_send(daemon_of(crew), relay->asked,
				    message_about(crew, (uint32_t)end, RELAY_DISMISS));
		else if (relay->state == RELAY_IS_SERVING)
			relays_send(daemon_of(crew), crew->charter->cards[end].node,
				    message_about(crew, (uint32_t)end, RELAY_LEFT));
		relay->state = RELAY_IS_ABSENT;
		text_copy(relay->absence, ABSENCE_BYTES, "the communicator has failed");
	}
}

void crew_take_event(struct crew *crew, const struct engine_event *event)
{
	if (event->kind == ENGINE_EVENT_SITE_FAILED)
		crew_fail(crew);
	else if (!has_relay(crew, event->end))
		return;
	else if (event->kind == ENGINE_EVENT_RELAY_TAKEN_UP)
		note_return(crew, event->end);
	else if (event->kind == ENGINE_EVENT_RELAY_DROPPED ||
		 event->kind == ENGINE_EVENT_RELAY_GONE)
		note_loss(crew, event->end, event->kind == ENGINE_EVENT_RELAY_GONE,
			  event->fault.text);
}

void crew_tell_found(const struct crew *crew, uint32_t end, uint64_t node)
{
	relays_send_with(daemon_of(crew), node, message_about(crew, end, RELAY_FOUND),
			 &crew->charter->cards[end], sizeof(struct node_card));
}

/* Other relays hear of it from their own stewards, which are sure to reach them. */
static void tell_wards(const struct crew *crew, uint32_t end)
{
	for_each_bit(other, charter_relays(crew->charter) & ~BIT(end)) {
		const struct crew_relay *ward = &crew->relays[other];

		if (ward->state == RELAY_IS_ASKED)
			crew_tell_found(crew, end, ward->asked);
		else if (ward->state == RELAY_IS_SERVING && is_steward(crew, (uint32_t)other))
			crew_tell_found(crew, end, crew->charter->cards[other].node);
	}
}

bool crew_take_up(struct crew *crew, uint32_t end, const struct node_card *card,
		  uint64_t introducer)
{
	struct fault sentence = { .text = "its daemon cannot be reached" };
	struct site_node route;

	crew->charter->cards[end] = *card;
	if (charter_meet(daemon_of(crew), crew->charter, own_end(crew), end, introducer) < 0 ||
	    charter_route(daemon_of(crew), crew->charter, own_end(crew), end, &route, &sentence) <
		    0) {
		crew_mark_absent(crew, end, sentence.text);
		return false;
	}
	crew->relays[end].state = RELAY_IS_SERVING;
	crew->relays[end].since_ns = clock_now_ns();
	text_copy(crew->relays[end].absence, ABSENCE_BYTES, "it is enlisted, and not yet in use");
	proxies_command(&daemon_of(crew)->proxies, crew->site->thread,
			&(struct engine_command){
				.kind = ENGINE_RELAY_FOUND,
				.site = crew->site->key,
				.local = end,
				.place = &route,
			});
	tell_wards(crew, end);
	return true;
}

void crews_hear_found(struct daemon *daemon, uint64_t from, uint64_t site,
		      const struct node_card *card)
{
	struct crew *crew = crew_find(daemon, communicator_of(site));

	if (has_relay(crew, end_of(site)))
		crew_take_up(crew, end_of(site), card, from);
}

/* ---- Its life ---- */

int crew_new(struct site_record *site, const void *charter, size_t bytes)
{
	struct crew *crew = calloc(1, sizeof(*crew));
	int r = crew ? charter_import(charter, bytes, &crew->charter) : -ENOMEM;

	if (r == 0 && (crew->charter->communicator != communicator_of(site->key) ||
		       crew->charter->wiring.members != site->site_count ||
		       crew->charter->ranks != site->size ||
		       memcmp(charter_site_of(crew->charter), site->site_of,
			      site->size * sizeof(*site->site_of)) != 0)) {
		free(crew->charter);
		r = -EPROTO;
	}
	if (r < 0) {
		free(crew);
		return r;
	}
	crew->site = site;
	timer_init(&crew->retry, &site->daemon->loop, crew_retry);
	list_append(&site->daemon->relays.crews, &crew->node);
	site->crew = crew;
	return 0;
}

void crew_take_duty(struct crew *crew)
{
	struct fault ignored;

	duty_begin(&crew->duty, daemon_of(crew), crew->charter, crew->site->key, crew->site->thread,
		   DETOUR_BUFFER_BYTES, &ignored);
}

int crew_prepare(struct site_record *site, const struct roster *roster)
{
	int r = roster->annex_bytes ? crew_new(site, roster->annex, roster->annex_bytes) : 0;
	struct crew *crew = site->crew;

	if (!crew)
		return r;
	for_each_bit(end, charter_relays(crew->charter)) {
		const struct charter *charter = crew->charter;
		struct crew_relay *relay = &crew->relays[end];

		relay->term = CANVASS_TERM;
		relay->since_ns = clock_now_ns();
		if (charter->unavailable & BIT(end))
			text_copy(relay->absence, ABSENCE_BYTES,
				  excuse_text(charter->excuses[end]));
		else
			relay->state = RELAY_IS_SERVING;
		r = charter_meet(site->daemon, charter, own_end(crew), (uint32_t)end,
				 roster->gatherer);
		if (r < 0)
			return r;
	}
	if (site->site_count > 2 && site->tuning.packed.from_log2[PACKED_SEND] &&
	    !(crew->charter->unavailable & BIT(own_end(crew))) && !relays_own_excuse(site->daemon))
		crew_take_duty(crew);
	return 0;
}

void crew_describe(struct crew *crew, struct site_spec *spec)
{
	struct fault ignored;

	if (!crew)
		return;
	memcpy(crew->routes, crew->site->routes, crew->site->site_count * sizeof(*crew->routes));
	for_each_bit(end, charter_relays(crew->charter))
		charter_route(daemon_of(crew), crew->charter, own_end(crew), (uint32_t)end,
			      &crew->routes[end], &ignored);
	spec->nodes = crew->routes;
	spec->wiring = &crew->charter->wiring;
	spec->unavailable = crew->charter->unavailable;
	if (crew->duty.buffer)
		duty_describe(&crew->duty, spec);
}

void crew_admit(struct crew *crew)
{
	if (!crew || crew->is_admitted)
		return;
	crew->is_admitted = true;
	crew_plan(crew);
}

void crew_free(struct crew *crew)
{
	if (!crew)
		return;
	crew_fail(crew);
	duty_end(&crew->duty);
	list_remove(&crew->node);
	free(crew->charter);
	free(crew);
}
