/*
 * A member's side of commits. Where a communicator has relays, a round of a packed collective goes
 * on to overwrite inputs only once every member has finished it, so any other round can be run
 * again over another forest. Members tell the leader their headway, and follow its rulings.
 */
#include "proxy/engine/relays/parts.h"

static uint32_t rounds_finished(const struct hosted *hosted)
{
	const struct slices *slices = &hosted->wired->slices;

	return slices->is_switching ? slices->first_round : hosted->network.finished;
}

/* A relay that is linked to no member answers to the leader. */
static uint32_t relays_to_call(const struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	uint32_t relays = wired->neighbours & all_relays(wired);

	for_each_bit(end, is_leader(hosted) ? all_relays(wired) & ~relays : 0)
		if (!(wiring_neighbours(&wired->wiring, (uint32_t)end) & all_members(wired)))
			relays |= end_bit(end);
	return relays;
}

void commits_call(struct hosted *hosted, uint32_t relays)
{
	relays &= relays_to_call(hosted);
	hosted->wired->silent |= relays;
	hosted->wired->uncalled |= relays;
}

void commits_take_pong(struct hosted *hosted, uint32_t end, uint64_t roll)
{
	if (roll == hosted->wired->ruling.roll)
		hosted->wired->silent &= ~end_bit(end);
}

static uint32_t committed_of_head(const struct hosted *hosted, const struct ruling *ruling)
{
	return head_is_packed(hosted) && ruling->sequence == hosted->head.sequence
		       ? ruling->committed
		       : 0;
}

static void change_generation(struct hosted *hosted, const struct ruling *ruling)
{
	struct wired *wired = hosted->wired;
	uint32_t before = wired->ruling.unavailable;
	struct fault why;

	fault_set(&why, FAULT_LINK, "node %s decided so, and its log says why",
		  hosted->peers[LEADER].place.name);
	for_each_bit(end, is_leader(hosted) ? 0 : ruling->unavailable & ~before & ~wired->gone)
		losses_record(hosted, (uint32_t)end, why.text);
	for_each_bit(end, before & ~ruling->unavailable & ~wired->silent)
		engine_emit(hosted->engine, &(struct engine_event){
						    .kind = ENGINE_EVENT_RELAY_TAKEN_UP,
						    .site = hosted->key,
						    .end = (uint32_t)end,
					    });
	/* It may have gone again since it answered. */
	wired->gone |= before & ~ruling->unavailable & wired->silent;
	wired->gone &= ~ruling->unavailable;
	wired->uncalled |= relays_to_call(hosted) & ~before;
	if (head_is_packed(hosted))
		slices_switch(hosted, committed_of_head(hosted, ruling), true);
}

static bool makes_sense(const struct hosted *hosted, const struct ruling *ruling)
{
	const struct ruling *last = &hosted->wired->ruling;
	uint32_t changed = ruling->unavailable ^ last->unavailable;

	if (ruling->generation < last->generation || ruling->sequence > hosted->head.sequence ||
	    changed & ~all_relays(hosted->wired) ||
	    (changed && ruling->generation == last->generation))
		return false;
	return !head_is_packed(hosted) ||
	       (committed_of_head(hosted, ruling) <= rounds_finished(hosted) &&
		committed_of_head(hosted, ruling) >= committed_of_head(hosted, last));
}

bool commits_take_ruling(struct hosted *hosted, const struct ruling *ruling)
{
	struct wired *wired = hosted->wired;

	if (!all_relays(wired) || !makes_sense(hosted, ruling))
		return false;
	if (ruling->generation != wired->ruling.generation)
		change_generation(hosted, ruling);
	if (ruling->roll != wired->ruling.roll)
		commits_call(hosted, all_relays(wired));
	wired->ruling = *ruling;
	return true;
}

void wired_note_timeout(struct hosted *hosted, uint64_t timeout_ns)
{
	hosted->wired->timeout_ns = timeout_ns;
	hosted_heat(hosted);
}

static struct headway own_headway(const struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	const struct network *network = &hosted->network;
	struct headway headway = wired->told;

	if (head_is_packed(hosted)) {
		headway.sequence = hosted->head.sequence;
		headway.finished = rounds_finished(hosted);
		headway.is_ready = !network->is_halted && network->armed > network->finished &&
				   !hosted_is_throttled(hosted);
	}
	headway.timeout_ns = wired->timeout_ns;
	headway.generation = wired->ruling.generation;
	headway.roll = wired->ruling.roll;
	headway.silent = wired->silent;
	headway.gone = wired->gone;
	return headway;
}

static bool tell_leader(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	struct headway headway = own_headway(hosted);
	struct headway_frame *frame;

	if (!memcmp(&headway, &wired->told, sizeof(headway)) || hosted->peers[LEADER].lost)
		return false;
	if (is_leader(hosted)) {
		wired->leader.headways[LEADER] = headway;
	} else {
		frame = wired_reserve(hosted, LEADER, FRAME_HEADWAY, sizeof(*frame));
		if (!frame)
			return false;
		frame->headway = headway;
		peer_commit(&hosted->peers[LEADER], sizeof(*frame));
	}
	wired->told = headway;
	return true;
}

/* The leader's ranks may leave as soon as they see a commit, so the others are told first. */
static bool publish(struct hosted *hosted)
{
	const struct wired *wired = hosted->wired;
	uint32_t committed = committed_of_head(hosted, &wired->ruling);

	if (!committed || committed <= hosted->network.committed || wired->leader.uninformed)
		return false;
	network_commit(&hosted->network, committed);
	return true;
}

bool commits_progress(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	bool moved = tell_leader(hosted);

	if (is_leader(hosted)) {
		leader_decide(hosted);
		moved |= leader_inform(hosted);
	}
	for_each_bit(end, wired->uncalled)
		if (wired_say(hosted, (uint32_t)end, FRAME_PING,
			      (uint64_t)wired->ruling.generation << 32 | wired->ruling.roll))
			wired->uncalled &= ~end_bit(end);
	return publish(hosted) || moved;
}

uint32_t wired_awaited_site(const struct hosted *hosted)
{
	return head_is_packed(hosted) && !is_leader(hosted) &&
			       hosted->network.committed < hosted->network.finished
		       ? LEADER
		       : NO_SITE;
}
