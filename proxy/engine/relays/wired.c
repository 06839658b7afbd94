/* The life of a site's wiring, its turn in a round, and the routing of its frames. */
#include <stdlib.h>

#include "proxy/engine/relays/parts.h"

#define FIRST_BACKOFF_NS NS_PER_S
#define MOST_DOUBLINGS 6
#define FORGIVEN_AFTER_NS (120 * NS_PER_S)

static bool fits_topology(const struct wiring *wiring, const struct topology *topology)
{
	if (!wiring_is_valid(wiring) || wiring->members != topology->sites || topology->sites < 2)
		return false;
	for (uint32_t site = 0; site < topology->sites; site++)
		if (wiring->ranks[site] != topology_site_size(topology, site))
			return false;
	return true;
}

bool wired_spec_is_sound(const struct site_spec *spec, const struct topology *topology)
{
	const struct wiring *wiring = spec->wiring;
	uint32_t index = spec->key & SITE_INDEX_MASK;

	if (!wiring)
		return index < topology->sites && !tuning_packs(&spec->tuning);
	if (!fits_topology(wiring, topology) || index >= wiring->ends ||
	    !packed_tuning_is_valid(&spec->tuning.packed) ||
	    (tuning_packs(&spec->tuning) && wiring->ends > wiring->members &&
	     !spec->tuning.packed.commits))
		return false;
	if (index >= topology->sites)
		return spec->relay_buffer && spec->relay_bytes >= engine_relay_bytes(topology);
	return !spec->relay_buffer || spec->relay_bytes >= DETOUR_BUFFER_BYTES;
}

int wired_open(struct hosted *hosted, const struct site_spec *spec)
{
	struct wired *wired = calloc(1, sizeof(*wired));

	if (!wired)
		return -ENOMEM;
	hosted->wired = wired;
	wired->hosted = hosted;
	wired->wiring = *spec->wiring;
	wired->neighbours = wiring_neighbours(&wired->wiring, hosted->site.index);
	if (spec->relay_buffer)
		wired->buffer = (struct pin_range){ spec->relay_buffer, spec->relay_bytes,
						    spec->relay_token };
	wired->ruling.unavailable = spec->unavailable & (uint32_t)low_bits(hosted->ends);
	for_each_bit(end, all_relays(wired)) {
		hosted->peers[end].lost = !hosted->peers[end].place.node;
		if (spec->unavailable & end_bit(end))
			wired->leader.retries[end].until_ns = NEVER;
	}
	if (hosted_is_relay(hosted))
		wired->relay = CONTAINER_OF(hosted->site.header, struct relay, header);
	list_init(&wired->detours.hops);
	list_init(&wired->detours.stirred);
	list_init(&wired->detours.splits);
	list_init(&wired->detours.spare_splits);
	list_init(&wired->detours.errands);
	list_init(&wired->detours.spare_errands);
	wired->detours.next_due_ns = NEVER;
	return 0;
}

void wired_free(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;

	if (hosted_is_relay(hosted) && hosted->site.header) {
		struct relay *relay = CONTAINER_OF(hosted->site.header, struct relay, header);

		plan_clear(&relay->plan);
		free(relay);
	}
	if (!wired)
		return;
	list_remove(&wired->in_alarms);
	for (size_t i = 0; i < ARRAY_SIZE(wired->forests); i++)
		free(wired->forests[i]);
	splits_free(&wired->detours);
	errands_free(&wired->detours);
	map_clear(&wired->detours.by_ticket);
	free(wired->slices.early);
	free(wired);
}

/* ---- Time ---- */

void wired_wake_by(struct hosted *hosted, uint64_t due_ns)
{
	struct wired *wired = hosted->wired;

	wired->alarm_ns = MIN(wired->alarm_ns, due_ns);
	if (due_ns != NEVER && !list_linked(&wired->in_alarms))
		list_append(&hosted->engine->alarms, &wired->in_alarms);
}

void wired_ring_alarms(struct engine *engine)
{
	list_for_each_safe(wired, &engine->alarms, struct wired, in_alarms) {
		if (wired->alarm_ns > engine->now_ns)
			continue;
		list_remove(&wired->in_alarms);
		hosted_heat(wired->hosted);
	}
}

uint64_t wired_next_alarm(const struct engine *engine, uint64_t latest_ns)
{
	list_for_each(wired, &engine->alarms, struct wired, in_alarms)
		latest_ns = MIN(latest_ns, wired->alarm_ns);
	return latest_ns;
}

void backoff_strike(struct backoff *backoff, uint64_t now_ns)
{
	if (backoff->until_ns < now_ns && now_ns - backoff->until_ns > FORGIVEN_AFTER_NS)
		backoff->strikes = 0;
	backoff->until_ns = now_ns + (FIRST_BACKOFF_NS << MIN(backoff->strikes, MOST_DOUBLINGS));
	backoff->strikes = MIN(backoff->strikes + 1, MOST_DOUBLINGS);
}

bool wired_progress(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	bool moved;

	wired->alarm_ns = NEVER;
	list_remove(&wired->in_alarms);
	moved = slices_resume(hosted);
	if (wired->relay)
		moved |= relay_progress(hosted);
	else if (all_relays(wired))
		moved |= commits_progress(hosted);
	moved |= errands_progress(hosted);
	moved |= hops_progress(hosted);
	return splits_progress(hosted) || moved;
}

void wired_cancel(struct hosted *hosted, bool all)
{
	uint32_t lost = 0;

	splits_abandon(hosted, all);
	for (uint32_t end = 0; end < hosted->ends; end++)
		lost |= hosted->peers[end].lost ? end_bit(end) : 0;
	hops_abandon_through(hosted, all ? UINT32_MAX : lost);
}

void wired_fence(struct hosted *hosted)
{
	static const struct fault upgrade = { FAULT_DAEMON_LOST, "its daemon is being upgraded" };

	if (hosted->wired->relay) {
		relay_resign(hosted, &upgrade);
		return;
	}
	splits_abandon(hosted, true);
	errands_abandon(hosted);
}

/* ---- Frames ---- */

void *wired_reserve(struct hosted *hosted, uint32_t end, enum wired_frame_kind kind, size_t bytes)
{
	return peer_reserve(hosted, &hosted->peers[end], (enum frame_kind)kind, bytes);
}

bool wired_say(struct hosted *hosted, uint32_t end, enum wired_frame_kind kind, uint64_t word)
{
	struct word_frame *frame;

	if (hosted->peers[end].lost)
		return true;
	frame = wired_reserve(hosted, end, kind, sizeof(*frame));
	if (!frame)
		return false;
	frame->word = word;
	peer_commit(&hosted->peers[end], sizeof(*frame));
	return true;
}

static bool take_word(struct hosted *hosted, uint32_t from, const struct word_frame *frame)
{
	switch (frame->frame.kind) {
	case FRAME_PING:
		if (!hosted_is_relay(hosted) || end_is_relay(hosted, from))
			return false;
		relay_take_ping(hosted, from, frame->word);
		return true;
	case FRAME_PONG:
		commits_take_pong(hosted, from, frame->word);
		return true;
	case FRAME_PIECE_DROPPED:
	case FRAME_PIECE_READY:
	case FRAME_PIECE_REFUSED:
		hops_take_word(hosted, from, frame->frame.kind, frame->word);
		return true;
	case FRAME_ROUND_TAKEN:
		return errands_take_receipt(hosted, from, frame->word);
	case FRAME_PIECES_FORGOTTEN:
		splits_ask_again(hosted, from);
		return true;
	default:
		return false;
	}
}

static bool take_frame(struct hosted *hosted, uint32_t from, const void *frame, size_t bytes)
{
	switch (((const struct frame *)frame)->kind) {
	case FRAME_SLICE:
		if (bytes != sizeof(struct slice_frame))
			return false;
		slices_take_offer(hosted, frame);
		return true;
	case FRAME_HEADWAY:
		if (bytes != sizeof(struct headway_frame) || !is_leader(hosted) ||
		    end_is_relay(hosted, from))
			return false;
		hosted->wired->leader.headways[from] =
			((const struct headway_frame *)frame)->headway;
		return true;
	case FRAME_RULING:
		return bytes == sizeof(struct ruling_frame) && from == LEADER &&
		       !hosted_is_relay(hosted) &&
		       commits_take_ruling(hosted, &((const struct ruling_frame *)frame)->ruling);
	case FRAME_PIECE_WANTED:
		return bytes == sizeof(struct piece_frame) &&
		       errands_take_request(hosted, from,
					    &((const struct piece_frame *)frame)->piece);
	default:
		return bytes == sizeof(struct word_frame) && take_word(hosted, from, frame);
	}
}

void wired_take_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		      size_t bytes)
{
	if (!peer->lost && (!hosted->wired || !take_frame(hosted, frame->from, frame, bytes)))
		hosted_fail_protocol(hosted, peer, "a frame that makes no sense");
}

struct link_transfer *wired_find_source(struct hosted *hosted, const struct engine_link *link,
					uint64_t source)
{
	struct transfer *slice;

	if (!hosted->wired)
		return NULL;
	if (source & SOURCE_IS_PIECE)
		return hops_find_source(hosted, link, source & ~SOURCE_IS_PIECE);
	slice = slices_find_source(hosted, source);
	return network_source(slice) && hosted->peers[slice->step->peer].link == link
		       ? &slice->on_link
		       : NULL;
}

struct pin_range wired_buffer(const struct hosted *hosted)
{
	return hosted->wired ? hosted->wired->buffer : (struct pin_range){ 0 };
}

struct wiring_report wired_report(const struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	struct wiring_report report = { 0 };

	if (!wired)
		return report;
	report = wired->counts;
	report.is_relay = hosted_is_relay(hosted);
	report.generation = wired->ruling.generation;
	report.unavailable = wired->ruling.unavailable | wired->gone;
	report.relays_used = wired->slices.relays;
	return report;
}
