/*
 * The first site's decisions: which rounds are committed, and which relays are used.
 *
 * A member cannot tell a silent relay from one that waits for a late rank. The leader can, since it
 * hears when no rank holds a round up. If that round is slow to finish, a roll call shows which
 * relay to drop; and a relay is taken up again only when all of its neighbours hear it.
 */
#include "proxy/engine/relays/parts.h"

#define SHORTEST_PATIENCE_NS (100 * NS_PER_MS) /* whatever the timeout */

static void announce(struct hosted *hosted, const struct ruling *ruling)
{
	struct wired *wired = hosted->wired;

	commits_take_ruling(hosted, ruling);
	wired->leader.uninformed = all_members(wired) & ~end_bit(LEADER);
}

static void set_unavailable(struct hosted *hosted, uint32_t unavailable)
{
	struct wired *wired = hosted->wired;
	struct ruling ruling = wired->ruling;

	ruling.generation++;
	ruling.unavailable = unavailable;
	wired->leader.candidates &= unavailable;
	wired->leader.on_probation &= unavailable;
	wired->leader.has_committed = false;
	wired->leader.waiting_ns = 0;
	announce(hosted, &ruling);
}

static void call_roll(struct hosted *hosted)
{
	struct ruling ruling = hosted->wired->ruling;

	ruling.roll++;
	announce(hosted, &ruling);
}

static void drop(struct hosted *hosted, uint32_t relays, const char *why)
{
	struct wired *wired = hosted->wired;

	relays &= all_relays(wired) & ~wired->ruling.unavailable;
	for_each_bit(end, relays) {
		backoff_strike(&wired->leader.retries[end], hosted->engine->now_ns);
		if (!(wired->gone & end_bit(end)))
			losses_record(hosted, (uint32_t)end, why);
	}
	if (relays)
		set_unavailable(hosted, wired->ruling.unavailable | relays);
}

void leader_suspend(struct hosted *hosted, uint32_t relays, const char *why)
{
	hosted->wired->leader.on_probation |= relays & ~hosted->wired->ruling.unavailable;
	drop(hosted, relays, why);
}

void leader_note_found(struct hosted *hosted, uint32_t end)
{
	struct leadership *leader = &hosted->wired->leader;

	drop(hosted, end_bit(end), "it has been enlisted again");
	if (!(leader->on_probation & end_bit(end)))
		leader->retries[end] = (struct backoff){ .until_ns = hosted->engine->now_ns };
}

/* A member whose ranks have all gone has no say. */
static uint32_t present_members(const struct hosted *hosted)
{
	uint32_t members = all_members(hosted->wired);

	for_each_bit(member, members)
		if (hosted->peers[member].lost || end_has_departed(hosted, (uint32_t)member))
			members &= ~end_bit(member);
	return members;
}

static void drop_gone(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	struct fault why;

	for_each_bit(member, all_members(wired)) {
		const struct headway *headway = &wired->leader.headways[member];

		if (headway->generation != wired->ruling.generation ||
		    !(headway->gone & ~wired->ruling.unavailable))
			continue;
		fault_set(&why, FAULT_LINK, "node %s has lost it",
			  hosted->peers[member].place.name);
		drop(hosted, headway->gone, why.text);
	}
}

/* Commits what all have finished. Returns whether only the network holds up the round after it. */
static bool commit(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	struct ruling ruling = wired->ruling;
	uint32_t least = UINT32_MAX;
	bool is_ready = true;

	if (!head_is_packed(hosted))
		return false;
	for_each_bit(member, all_members(wired)) {
		const struct headway *headway = &wired->leader.headways[member];

		if (headway->generation != ruling.generation ||
		    headway->sequence != hosted->head.sequence)
			return false;
		if (headway->finished <= least)
			is_ready = headway->is_ready && (is_ready || headway->finished < least);
		least = MIN(least, headway->finished);
	}
	if (least > (ruling.sequence == hosted->head.sequence ? ruling.committed : 0)) {
		ruling.sequence = hosted->head.sequence;
		ruling.committed = least;
		wired->leader.has_committed = true;
		wired->leader.waiting_ns = 0;
		announce(hosted, &ruling);
	}
	return is_ready;
}

/* The relays that some member has not heard in the latest roll call. */
static uint32_t unheard(const struct hosted *hosted, uint32_t *absentees)
{
	const struct wired *wired = hosted->wired;
	uint32_t relays = 0;

	*absentees = 0;
	for_each_bit(member, present_members(hosted)) {
		const struct headway *headway = &wired->leader.headways[member];

		if (headway->roll == wired->ruling.roll)
			relays |= headway->silent | headway->gone;
		else
			*absentees |= end_bit(member);
	}
	return relays;
}

static uint64_t patience_ns(const struct wired *wired)
{
	uint64_t least_ns = wired->slices.patience_ns;

	for_each_bit(member, all_members(wired)) {
		uint64_t timeout_ns = wired->leader.headways[member].timeout_ns;

		if (timeout_ns)
			least_ns = MIN(least_ns, MAX(timeout_ns / 3, SHORTEST_PATIENCE_NS));
	}
	return least_ns;
}

static void watch_round(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	struct leadership *leader = &wired->leader;
	uint64_t now_ns = hosted->engine->now_ns, half_ns = patience_ns(wired) / 2;
	uint32_t absentees, silent;

	if (!leader->waiting_ns) {
		leader->waiting_ns = now_ns;
		leader->has_called_roll = false;
	}
	if (now_ns < leader->waiting_ns + half_ns) {
		wired_wake_by(hosted, leader->waiting_ns + half_ns);
		return;
	}
	/* The answers get their full time, however late this thread has woken. */
	if (!leader->has_called_roll) {
		leader->has_called_roll = true;
		leader->waiting_ns = now_ns;
		call_roll(hosted);
		wired_wake_by(hosted, now_ns + half_ns);
		return;
	}
	silent = unheard(hosted, &absentees) & wired->slices.relays;
	if (silent)
		drop(hosted, silent, "it does not answer all of its neighbours");
	else
		leader_suspend(hosted, wired->slices.relays, "the trees through it carry no data");
}

static void try_dropped(struct hosted *hosted, bool may_switch)
{
	struct wired *wired = hosted->wired;
	struct leadership *leader = &wired->leader;
	uint32_t due = 0, absentees, heard;

	for_each_bit(end, wired->ruling.unavailable & all_relays(wired)) {
		if (hosted->peers[end].lost)
			continue;
		if (leader->retries[end].until_ns <= hosted->engine->now_ns) {
			backoff_strike(&leader->retries[end], hosted->engine->now_ns);
			due |= end_bit(end);
		}
		wired_wake_by(hosted, leader->retries[end].until_ns);
	}
	if (due)
		call_roll(hosted);
	leader->candidates |= due;
	heard = leader->candidates ? leader->candidates & ~unheard(hosted, &absentees) : 0;
	if (heard && !absentees && may_switch)
		set_unavailable(hosted, wired->ruling.unavailable & ~heard);
}

void leader_decide(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	bool is_moving;

	drop_gone(hosted);
	is_moving = commit(hosted);
	if (is_moving && wired->slices.relays)
		watch_round(hosted);
	else
		wired->leader.waiting_ns = 0;
	/* However slow the network, a generation gets a round through before it is given up for a
	 * better. */
	try_dropped(hosted, !is_moving || wired->leader.has_committed);
}

bool leader_inform(struct hosted *hosted)
{
	struct wired *wired = hosted->wired;
	uint32_t before = wired->leader.uninformed;

	if (before)
		wired->leader.uninformed &= present_members(hosted);
	for_each_bit(member, wired->leader.uninformed) {
		struct ruling_frame *frame =
			wired_reserve(hosted, (uint32_t)member, FRAME_RULING, sizeof(*frame));

		if (!frame)
			continue;
		frame->ruling = wired->ruling;
		peer_commit(&hosted->peers[member], sizeof(*frame));
		wired->leader.uninformed &= ~end_bit(member);
	}
	return wired->leader.uninformed != before;
}
