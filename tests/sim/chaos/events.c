/* The engines' events, which each control thread takes late but in order, as daemon.c does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "daemon/clients/allocation.h"
#include "daemon/clients/pins.h"
#include "daemon/peers/route.h"
#include "tests/sim/chaos/daemons.h"
#include "tests/sim/chaos/tally.h"

#define REDIAL_NS (2 * NS_PER_MS)

struct queued_event {
	struct list node;
	uint64_t due_ns;
	struct sim_daemon *daemon;
	struct engine_event event;
};

void events_push(struct sim_daemon *self, const struct engine_event *event)
{
	struct queued_event *queued = malloc(sizeof(*queued));

	assert_non_null(queued);
	queued->due_ns = after_a_delay();
	queued->daemon = self;
	queued->event = *event;
	list_append(&self->events, &queued->node);
}

static bool names_exposure(const struct sim_daemon *self, const struct engine_event *event)
{
	return event->token && map_get(&self->exposures, (uintptr_t)event->token);
}

void events_take(struct sim_node *node, const struct engine_event *event)
{
	struct sim_daemon *self = &daemons.all[node - node->sim->nodes];

	if (self->state == DAEMON_KILLED)
		return;
	if (event->kind == ENGINE_EVENT_LINK_WANTED)
		tell("n%u wants rail %u to n%u, after epoch %u", self->index, event->rail,
		     daemon_of_id(event->node)->index, event->epoch);
	/* No fault here damages data, so this would cost jobs for nothing. */
	assert_int_not_equal(event->kind, ENGINE_EVENT_LINK_HOPELESS);
	if (!names_exposure(self, event))
		sim_note_event(node->sim, event);
	events_push(self, event);
}

/* Memory that GPUs touch, and that of wired communicators, is the cluster's own business. */
static void pin(struct sim_daemon *self, struct site_record *site, struct engine_event *event)
{
	struct pin_request request = { .base = event->pin.base, .bytes = event->pin.bytes };
	bool is_exposure = names_exposure(self, event);

	if (is_exposure && !event->pin.for_gpus) {
		exposure_pin(event->token, false);
	} else if (site && !event->token && !event->pin.for_gpus) {
		pins_get(&site->pins, &request, site->members[0].client, site);
	} else {
		event->token = is_exposure ? NULL : event->token;
		sim_serve_event(daemons.sim, self->index, event);
	}
}

static bool is_stream(const struct sim_daemon *self, const struct engine_event *wanted)
{
	return !daemons.equipment.has_fabric || daemon_of_id(wanted->node) == self;
}

static void handle(struct sim_daemon *self, struct engine_event *event)
{
	struct site_record *site = map_get(&self->daemon.sites.by_key, event->site);

	switch (event->kind) {
	case ENGINE_EVENT_NOTICE:
		mail_send_notice(self, event);
		break;
	case ENGINE_EVENT_LINK_WANTED:
		peers_want_link(&self->daemon.peers, event->node, event->rail, event->epoch);
		break;
	case ENGINE_EVENT_PIN_WANTED:
		pin(self, site, event);
		break;
	case ENGINE_EVENT_SCRATCH_WANTED:
		sim_serve_event(daemons.sim, self->index, event);
		break;
	case ENGINE_EVENT_CONN_RELEASED:
		peers_conn_released(event->token);
		break;
	case ENGINE_EVENT_REGION_RELEASED:
		if (map_remove(&self->exposures, (uintptr_t)event->token))
			exposure_released(event->token);
		break;
	case ENGINE_EVENT_SITE_RELEASED:
		if (site)
			site_record_free(site);
		break;
	default:
		break;
	}
}

void events_handle(struct sim_daemon *self, uint64_t until_ns)
{
	struct queued_event *queued;

	while ((queued = list_first(&self->events, struct queued_event, node)) &&
	       queued->due_ns <= until_ns) {
		list_remove(&queued->node);
		if (queued->event.kind == ENGINE_EVENT_LINK_WANTED &&
		    is_stream(self, &queued->event)) {
			list_append(&daemons.dials, &queued->node);
			continue;
		}
		handle(self, &queued->event);
		free(queued);
	}
}

static void drop_all(struct list *events)
{
	list_for_each_safe(queued, events, struct queued_event, node)
		free(queued);
	list_init(events);
}

void events_drop(struct sim_daemon *self)
{
	drop_all(&self->events);
}

void dials_drop(void)
{
	drop_all(&daemons.dials);
}

/* A stream is connected at both ends at once, as soon as neither is being upgraded. */
void dials_step(void)
{
	struct sim *sim = daemons.sim;

	list_for_each_safe(dial, &daemons.dials, struct queued_event, node) {
		const struct sim_daemon *from = dial->daemon, *to = daemon_of_id(dial->event.node);

		if (dial->due_ns > sim->now_ns)
			continue;
		if (from->state == DAEMON_UPGRADES || to->state == DAEMON_UPGRADES) {
			dial->due_ns = sim->now_ns + REDIAL_NS;
			continue;
		}
		list_remove(&dial->node);
		sim_connect_nodes(sim, from->index, to->index,
				  route_rails(&from->daemon.peers.card, &to->daemon.peers.card,
					      dial->event.rail),
				  &dial->event);
		free(dial);
	}
}

uint64_t events_due(void)
{
	uint64_t due_ns = NEVER;

	list_for_each(dial, &daemons.dials, struct queued_event, node)
		due_ns = MIN(due_ns, dial->due_ns);
	for_each_daemon(each)
		if (each->state == DAEMON_RUNS && !list_empty(&each->events))
			due_ns = MIN(due_ns,
				     list_first(&each->events, struct queued_event, node)->due_ns);
	return due_ns;
}
