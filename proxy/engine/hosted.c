/* A site's life in the daemon, from the join to its release, and its turn in each round. */
#include <stdlib.h>

#include "base/clock.h"
#include "ipc/client_page.h"
#include "proxy/engine/state.h"

_Static_assert(sizeof(struct envelope_frame) + MESSAGE_EAGER_BYTES <= LINK_MESSAGE_BYTES,
	       "an eager send fits a message");
_Static_assert(sizeof(struct order_frame) + MESSAGE_EAGER_BYTES <= LINK_MESSAGE_BYTES,
	       "and so does a put");

static void wake_member(struct site *site, uint32_t member, uint32_t whom)
{
	client_page_wake(hosted_of(site)->members[member].identity.page, whom);
}

static const struct site_host host = { .resolve = regions_resolve, .wake = wake_member };

/* Takes the topology. */
static int open_members(struct hosted *hosted, const struct site_spec *spec,
			struct topology *topology)
{
	struct site *site = &hosted->site;
	int r = site_open(site, &host, spec->segment, topology, spec->key & SITE_INDEX_MASK,
			  &spec->tuning, spec->name, SITE_DAEMON);

	if (r < 0)
		return r;
	hosted->members = calloc(site->member_count, sizeof(*hosted->members));
	if (!hosted->members || inquiry_init(hosted) < 0)
		return -ENOMEM;
	for (uint32_t member = 0; member < site->member_count; member++) {
		hosted->members[member].identity = spec->members[member];
		if (callers_add(hosted, &hosted->members[member]) < 0)
			return -ENOMEM;
	}
	return collective_init(&hosted->head, site);
}

static int fill(struct hosted *hosted, const struct site_spec *spec)
{
	struct topology *topology;
	int r = topology_new(spec->ranks, spec->site_of, &topology);

	if (r < 0)
		return r;
	if (!wired_spec_is_sound(spec, topology)) {
		topology_free(topology);
		return -EINVAL;
	}
	hosted->ends = spec->wiring ? spec->wiring->ends : topology->sites;
	r = (spec->key & SITE_INDEX_MASK) < topology->sites ? open_members(hosted, spec, topology)
							    : relay_open(hosted, spec, topology);
	if (r < 0)
		return r;
	hosted->peers = calloc(hosted->ends, sizeof(*hosted->peers));
	if (!hosted->peers)
		return -ENOMEM;
	for (uint32_t other = 0; other < hosted->ends; other++)
		hosted->peers[other] =
			(struct peer_site){ .place = spec->nodes[other], .credits = OFFER_CREDITS };
	r = spec->wiring ? wired_open(hosted, spec) : 0;
	if (r < 0)
		return r;
	return terms_set(hosted, &spec->terms);
}

int hosted_new(struct engine *engine, const struct site_spec *spec)
{
	struct hosted *hosted;
	int r;

	if (map_get(&engine->sites_by_key, spec->key))
		return -EEXIST;
	hosted = calloc(1, sizeof(*hosted));
	if (!hosted)
		return -ENOMEM;
	hosted->engine = engine;
	hosted->key = spec->key;
	hosted->rail = spec->rail;
	list_init(&hosted->storing);
	list_init(&hosted->owing);
	list_init(&hosted->exposed);
	list_init(&hosted->withdrawn);
	list_init(&hosted->pins);
	list_init(&hosted->device.works);
	rma_init(hosted);
	r = fill(hosted, spec);
	if (r >= 0)
		r = map_put(&engine->sites_by_key, spec->key, hosted);
	if (r < 0) {
		hosted_free(hosted);
		return r;
	}
	list_append(&engine->sites, &hosted->in_sites);
	link_gates_count(&engine->gates, hosted->ends > 1);
	return 0;
}

static void free_runs(struct hosted_member *member)
{
	for (size_t slot = 0; slot < MAX_SLOTS; slot++) {
		if (!member->runs[slot])
			continue;
		network_destroy(&member->runs[slot]->network);
		device_run_destroy(&member->runs[slot]->on_device);
		plan_clear(&member->runs[slot]->pair.plan);
		free(member->runs[slot]);
	}
}

void hosted_free(struct hosted *hosted)
{
	map_remove(&hosted->engine->sites_by_key, hosted->key);
	if (hosted->engine->turn == hosted)
		hosted->engine->turn = NULL;
	if (list_linked(&hosted->in_sites))
		link_gates_count(&hosted->engine->gates, -(hosted->ends > 1));
	list_remove(&hosted->in_sites);
	list_remove(&hosted->in_hot);
	list_remove(&hosted->in_blocked);
	list_remove(&hosted->inquiry.node);
	list_remove(&hosted->gossip.node);
	list_remove(&hosted->after.in_awaiting);
	device_forget(hosted);
	rma_free(hosted);
	regions_release_all(hosted, false);
	pins_forget(hosted, NULL);
	for (uint32_t member = 0; hosted->members && member < hosted->site.member_count; member++) {
		callers_remove(&hosted->members[member]);
		free_runs(&hosted->members[member]);
	}
	for (uint32_t other = 0; hosted->peers && other < hosted->ends; other++)
		free(hosted->peers[other].stored);
	terms_release(hosted);
	network_destroy(&hosted->network);
	device_run_destroy(&hosted->head_on_device);
	collective_destroy(&hosted->head);
	plan_store_clear(&hosted->after.plans);
	wired_free(hosted);
	site_close(&hosted->site);
	inquiry_destroy(hosted);
	free(hosted->members);
	free(hosted->peers);
	free(hosted);
}

void hosted_cancel_transfers(struct hosted *hosted, bool all)
{
	network_cancel(&hosted->network, all);
	for_each_slot_run(run, hosted)
		network_cancel(&run->network, all);
	rma_cancel(hosted, all);
	if (hosted->wired)
		wired_cancel(hosted, all);
}

void hosted_close(struct hosted *hosted)
{
	if (hosted->wired && !hosted->closing)
		wired_take_leave(hosted);
	hosted->closing = true;
	list_remove(&hosted->inquiry.node);
	hosted_cancel_transfers(hosted, true);
	hosted_heat(hosted);
}

bool hosted_progress(struct hosted *hosted)
{
	bool moved = false;

	/* Its runs take turns, so that a long one does not starve those after it. */
	hosted->favoured = hosted->hungry ? hosted->turns % hosted->hungry : 0;
	hosted->hungry = 0;
	if (!hosted_has_failed(hosted) && !hosted->closing && !hosted_is_relay(hosted)) {
		moved = collectives_progress(hosted);
		moved |= messages_progress(hosted);
		moved |= after_progress(hosted);
		moved |= rma_progress(hosted);
		moved |= peers_settle(hosted, false);
		inquiry_take_complaints(hosted);
	}
	if (hosted->wired && !hosted_has_failed(hosted) && !hosted->closing)
		moved |= wired_progress(hosted);
	if (!hosted_has_failed(hosted) && hosted->unannounced) {
		moved |= envelopes_flush(hosted);
		moved |= peers_settle(hosted, true);
		departures_announce(hosted);
	}
	if (gossip_is_used(hosted))
		gossip_progress(hosted);
	regions_release_unused(hosted);
	moved |= hosted->hungry > 0;
	if (moved || hosted->active_ns == NEVER)
		hosted->active_ns = hosted->engine->now_ns;
	return moved;
}

bool hosted_release_if_over(struct hosted *hosted)
{
	struct engine_event event;
	struct engine *engine = hosted->engine;

	if (!hosted->closing || hosted->site.holds ||
	    (hosted->unannounced && !hosted->failure.code) ||
	    (gossip_is_used(hosted) && !hosted->gossip.has_retired))
		return false;
	event = (struct engine_event){ .kind = ENGINE_EVENT_SITE_RELEASED, .site = hosted->key };
	memcpy(event.served, hosted->served, sizeof(event.served));
	event.relayed = wired_report(hosted).relayed;
	regions_release_all(hosted, true);
	hosted_free(hosted);
	engine_emit(engine, &event);
	return true;
}

void hosted_heat(struct hosted *hosted)
{
	/* The engine's time may date from before a sleep, so the next round sets this. */
	hosted->active_ns = NEVER;
	if (list_linked(&hosted->in_hot))
		return;
	list_append(&hosted->engine->hot, &hosted->in_hot);
	atomic_store(&hosted->site.header->daemon_polling, 1);
}

bool hosted_cool(struct hosted *hosted)
{
	struct segment_header *header = hosted->site.header;

	atomic_store(&header->daemon_rung, 0);
	atomic_store(&header->daemon_polling, 0);
	if (hosted_progress(hosted) ||
	    (!hosted->failure.code && !hosted->closing && peers_settle(hosted, true))) {
		atomic_store(&header->daemon_polling, 1);
		return true;
	}
	list_remove(&hosted->in_hot);
	rma_begin_nap(hosted);
	return false;
}
