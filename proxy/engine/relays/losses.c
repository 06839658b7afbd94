/* Word of ends that go and come back: from the control plane, and from the ends themselves. */
#include "proxy/engine/relays/parts.h"

static void record(struct hosted *hosted, enum engine_event_kind kind, uint32_t end,
		   const char *why)
{
	struct engine_event event = { .kind = kind, .site = hosted->key, .end = end };

	fault_set(&event.fault, FAULT_LINK, "the relay on node %s was dropped: %s",
		  hosted->peers[end].place.name, why);
	hosted->wired->counts.last_drop = event.fault;
	engine_emit(hosted->engine, &event);
}

void losses_record(struct hosted *hosted, uint32_t end, const char *why)
{
	record(hosted, ENGINE_EVENT_RELAY_DROPPED, end, why);
}

static void stop_using(struct hosted *hosted, uint32_t end)
{
	struct wired *wired = hosted->wired;

	wired->gone |= end_bit(end) & ~wired->ruling.unavailable;
	commits_call(hosted, end_bit(end));
	wired->uncalled &= ~end_bit(end);
	hops_abandon_through(hosted, end_bit(end));
	hosted_heat(hosted);
}

/* One that keeps breaking the protocol is logged once. */
void wired_distrust(struct hosted *hosted, uint32_t end, const struct fault *cause)
{
	const struct wired *wired = hosted->wired;

	if (!((wired->gone | wired->ruling.unavailable) & end_bit(end)))
		losses_record(hosted, end, cause->text);
	stop_using(hosted, end);
}

static void lose_relay(struct hosted *hosted, uint32_t end, const struct fault *cause)
{
	if (hosted->failure.code || hosted->closing)
		return;
	if (hosted_is_relay(hosted)) {
		hops_abandon_through(hosted, end_bit(end));
		return;
	}
	record(hosted, ENGINE_EVENT_RELAY_GONE, end, cause->text);
	hosted->wired->seen_to_go |= end_bit(end);
	stop_using(hosted, end);
}

void wired_end_lost(struct hosted *hosted, uint32_t end, const struct fault *cause)
{
	const struct wired *wired = hosted->wired;

	if (hosted->peers[end].lost)
		return;
	if (end_is_relay(hosted, end))
		lose_relay(hosted, end, cause);
	else if (!(wired->relay->ended & end_bit(end)))
		relay_resign(hosted, cause);
}

/* Transfers are cancelled while their link is known. */
static void disconnect(struct hosted *hosted, struct peer_site *peer)
{
	peer->lost = true;
	hosted_cancel_transfers(hosted, false);
	peer->link = NULL;
}

/*
 * The leader's roll call may overtake the control plane's word of a return. A member that then gave
 * the relay up would cost it a pause, though it has nothing under way with the last site there.
 */
static bool has_let_last_site_go(const struct wired *wired, uint32_t end)
{
	return end_bit(end) & (~wired->neighbours | (wired->seen_to_go & ~wired->silent));
}

/* What the last site there knew of the collective has gone with it. */
static void find_relay(struct hosted *hosted, uint32_t end, const struct site_node *place)
{
	struct wired *wired = hosted->wired;
	struct peer_site *peer = &hosted->peers[end];

	if (peer->place.node != place->node || peer->place.rails != place->rails) {
		disconnect(hosted, peer);
		wired->seen_to_go &= ~end_bit(end);
	}
	peer->place = *place;
	peer->lost = !place->node;
	if (hosted_is_relay(hosted) || hosted->failure.code || hosted->closing)
		return;
	if (is_leader(hosted) || !has_let_last_site_go(wired, end)) {
		stop_using(hosted, end);
		commits_call(hosted, end_bit(end));
	}
	wired->seen_to_go &= ~end_bit(end);
	wired->detours.shunned[end].until_ns = hosted->engine->now_ns;
	if (is_leader(hosted))
		leader_note_found(hosted, end);
}

int wired_apply(struct hosted *hosted, const struct engine_command *command)
{
	uint32_t end = command->local;

	if (!hosted->wired)
		return -EINVAL;
	if (command->kind == ENGINE_RESIGN) {
		hosted->wired->detours.has_resigned = true;
		if (hosted_is_relay(hosted))
			relay_resign(hosted, command->fault);
		return 0;
	}
	if (end >= hosted->ends || !end_is_relay(hosted, end) || end == hosted->site.index)
		return -EINVAL;
	if (command->kind == ENGINE_RELAY_FOUND) {
		find_relay(hosted, end, command->place);
	} else {
		wired_end_lost(hosted, end, command->fault);
		disconnect(hosted, &hosted->peers[end]);
	}
	return 0;
}

/* Only neighbours are sure to reach it. One that has only relays for those follows the first. */
static void take_leave_of(struct hosted *hosted, uint32_t end)
{
	const struct wired *wired = hosted->wired;

	wired->relay->ended |= end_bit(end);
	if (!(wired->neighbours & all_members(wired) & ~wired->relay->ended))
		hosted_close(hosted);
}

int wired_take_notice(struct hosted *hosted, struct notice *notice)
{
	bool is_from_relay = end_is_relay(hosted, notice->from);

	if (hosted->failure.code || hosted->closing)
		return 0;
	if (notice->kind == NOTICE_RESIGNED && is_from_relay) {
		fault_import(&notice->fault, &notice->fault);
		lose_relay(hosted, notice->from, &notice->fault);
	} else if (notice->kind == NOTICE_BUSY && is_from_relay && !hosted_is_relay(hosted)) {
		splits_shun(hosted, notice->from);
		if (is_leader(hosted))
			leader_suspend(hosted, end_bit(notice->from),
				       "its own jobs need its links");
		else
			wired_distrust(hosted, notice->from,
				       &(struct fault){ -EBUSY, "its own jobs need its links" });
		hosted_heat(hosted);
	} else if (notice->kind == NOTICE_ENDED && hosted_is_relay(hosted)) {
		take_leave_of(hosted, notice->from);
	} else if (notice->kind == NOTICE_FAILED && !is_from_relay) {
		hosted_close(hosted);
	} else {
		return -EPROTO;
	}
	return 0;
}

void wired_take_leave(struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	struct notice notice = { .kind = NOTICE_ENDED };

	/* A relay that was discarded or has resigned says nothing of the communicator. */
	if (wired->relay && (!wired->relay->ended || hosted->failure.code))
		return;
	for_each_bit(end, all_relays(wired))
		hosted_notify(hosted, (uint32_t)end, &notice);
}

void wired_explain_stall(const struct hosted *hosted, struct fault *reason)
{
	const struct wired *wired = hosted->wired;
	uint32_t relays = hosted->inquiry.message  ? splits_relays(hosted)
			  : head_is_packed(hosted) ? wired->slices.relays
						   : 0;
	const char *before =
		relays & (relays - 1) ? "; it is relayed by nodes" : "; it is relayed by node";

	for_each_bit(end, relays) {
		fault_append(reason, "%s %s", before, hosted->peers[end].place.name);
		before = ",";
	}
	if ((wired->ruling.unavailable | wired->gone) & all_relays(wired) &&
	    wired->counts.last_drop.code)
		fault_append(reason, "; %s", wired->counts.last_drop.text);
}
