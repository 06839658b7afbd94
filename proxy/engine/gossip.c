/* Passes on what a site knows of departures and failure; see gossip.h. */
#include "base/clock.h"
#include "proxy/engine/state.h"

#define PACE_NS (5 * NS_PER_MS) /* what comes within it goes on together */
#define STRIDE 4
#define MOST_NEIGHBOURS 16

_Static_assert(COMM_MAX_RANKS <= 1 << (MOST_NEIGHBOURS - RING_SIDES), "two for each power of four");
_Static_assert(COMM_MAX_RANKS <= UINT16_MAX, "a run counts ranks in 16 bits");
_Static_assert(WIRING_MAX_ENDS <= FEW_SITES, "so no end is a relay");

struct audience {
	uint32_t count, sites[MOST_NEIGHBOURS];
};

bool gossip_is_used(const struct hosted *hosted)
{
	return hosted->site.topology->sites > FEW_SITES;
}

static uint64_t members_of(const struct hosted *hosted, uint32_t site)
{
	return low_bits(topology_site_size(hosted->site.topology, site));
}

bool gossip_is_inhabited(const struct hosted *hosted, uint32_t site)
{
	const struct peer_site *peer = &hosted->peers[site];

	return !peer->lost && peer->gossip.known != members_of(hosted, site);
}

uint32_t gossip_site_at(const struct hosted *hosted, uint32_t side, uint32_t distance)
{
	return (hosted->site.index + (side ? distance : hosted->ends - distance)) % hosted->ends;
}

void gossip_stir(struct hosted *hosted)
{
	hosted->gossip.is_stirred = true;
	hosted_heat(hosted);
}

void gossip_wake_at(struct hosted *hosted, uint64_t due_ns)
{
	struct gossip *gossip = &hosted->gossip;

	if (list_linked(&gossip->node)) {
		gossip->due_ns = MIN(gossip->due_ns, due_ns);
		return;
	}
	gossip->due_ns = due_ns;
	list_append(&hosted->engine->gossiping, &gossip->node);
}

/* ---- Hearing ---- */

void gossip_note(struct hosted *hosted, uint32_t site, uint64_t members, bool died, bool is_final)
{
	struct gossip_peer *peer = &hosted->peers[site].gossip;
	uint64_t news = members & ~(is_final ? peer->final : peer->known);

	if (!news)
		return;
	peer->dead |= died ? news : 0;
	peer->final |= is_final ? news : 0;
	peer->known |= news;
	peer->fresh |= news;
	gossip_stir(hosted);
}

void gossip_note_loss(struct hosted *hosted)
{
	hosted->gossip.found_loss |= !hosted->gossip.is_alarmed;
	hosted->gossip.is_alarmed = true;
	gossip_stir(hosted);
}

static void take_run(struct hosted *hosted, const struct gone_run *run)
{
	const struct topology *topology = hosted->site.topology;

	for (uint32_t at = run->first; at < (uint32_t)run->first + run->count; at++) {
		uint32_t rank = topology->by_site[at];
		uint32_t site = topology->site_of[rank], member = topology->local_of[rank];
		struct peer_site *peer = &hosted->peers[site];

		if (site == hosted->site.index || peer->gossip.final & BIT(member))
			continue;
		departures_take_fate(hosted, site, member, run->died ? FATE_DIED : FATE_LEFT);
		gossip_note(hosted, site, BIT(member), run->died, run->is_final);
		if (!run->is_final)
			continue;
		hosted->site.departures[rank].collectives_done = run->collectives_done;
		if (!hosted->failure.code)
			departures_take(hosted, peer, member, run->died);
	}
}

int gossip_take(struct hosted *hosted, uint32_t from, const struct gossip_notice *gossip)
{
	struct notice answer = { .kind = NOTICE_GOSSIP };

	if (gossip->count > GOSSIP_RUNS)
		return -EPROTO;
	for (const struct gone_run *run = gossip->runs; run < gossip->runs + gossip->count; run++) {
		if ((uint32_t)run->first + run->count > hosted->site.topology->ranks)
			return -EPROTO;
		take_run(hosted, run);
	}
	hosted->peers[from].gossip.has_retired |= gossip->is_last != 0;
	if (gossip->relieves || (gossip->is_alarmed && !hosted->gossip.is_alarmed))
		gossip_stir(hosted);
	hosted->gossip.relieved |= gossip->relieves & low_bits(RING_SIDES);
	hosted->gossip.is_alarmed |= gossip->is_alarmed != 0;
	answer.gossip.relieves = gossip->asks;
	if (gossip->asks && !hosted->closing)
		hosted_post(hosted, from, &answer);
	return 0;
}

/* ---- Telling ---- */

static void post_to(struct hosted *hosted, const struct audience *audience, struct notice *notice)
{
	for (uint32_t i = 0; i < audience->count; i++)
		hosted_post(hosted, audience->sites[i], notice);
}

static void tell_failure(struct hosted *hosted, const struct audience *audience)
{
	struct notice notice = { .kind = NOTICE_FAILED, .fault = hosted->failure };

	for (uint32_t i = 0; notice.fault.code && i < audience->count; i++)
		hosted_notify(hosted, audience->sites[i], &notice);
}

static struct gone_run run_of(const struct hosted *hosted, uint32_t site, uint32_t member)
{
	const struct gossip_peer *peer = &hosted->peers[site].gossip;
	const struct topology *topology = hosted->site.topology;
	struct gone_run run = { .first = (uint16_t)(topology->site_start[site] + member),
				.count = 1,
				.died = (peer->dead & BIT(member)) != 0,
				.is_final = (peer->final & BIT(member)) != 0 };

	if (run.is_final)
		run.collectives_done =
			hosted->site.departures[topology->by_site[run.first]].collectives_done;
	return run;
}

static bool extends(struct gossip_notice *gossip, const struct gone_run *next)
{
	struct gone_run *run = &gossip->runs[gossip->count - 1];

	if (run->first + run->count != next->first || run->died != next->died ||
	    run->is_final != next->is_final || run->collectives_done != next->collectives_done)
		return false;
	run->count++;
	return true;
}

/* Sends the notices that fill up, and leaves the rest in `notice`. */
static void gather_runs(struct hosted *hosted, const struct audience *audience, bool only_fresh,
			struct notice *notice)
{
	struct gossip_notice *gossip = &notice->gossip;

	*notice = (struct notice){ .kind = NOTICE_GOSSIP,
				   .gossip = { .is_alarmed = hosted->gossip.is_alarmed } };
	for (uint32_t site = 0; site < hosted->ends; site++) {
		const struct gossip_peer *peer = &hosted->peers[site].gossip;

		for_each_bit(member, only_fresh ? peer->fresh : peer->known) {
			struct gone_run run = run_of(hosted, site, (uint32_t)member);

			if (gossip->count && extends(gossip, &run))
				continue;
			if (gossip->count == GOSSIP_RUNS) {
				post_to(hosted, audience, notice);
				gossip->count = 0;
			}
			gossip->runs[gossip->count++] = run;
		}
	}
}

void gossip_tell_everything(struct hosted *hosted, uint32_t site, uint32_t asks)
{
	const struct audience audience = { 1, { site } };
	struct notice notice;

	tell_failure(hosted, &audience);
	gather_runs(hosted, &audience, false, &notice);
	notice.gossip.asks = (uint8_t)asks;
	post_to(hosted, &audience, &notice);
}

static void invite(const struct hosted *hosted, struct audience *audience, uint32_t site)
{
	for (uint32_t i = 0; i < audience->count; i++)
		if (audience->sites[i] == site)
			return;
	if (!hosted->peers[site].gossip.has_retired)
		audience->sites[audience->count++] = site;
}

static void tell_news(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;
	struct audience audience = { 0 };
	struct notice notice;

	for (uint32_t side = 0; side < RING_SIDES; side++) {
		for (uint32_t distance = 1; distance < hosted->ends; distance *= STRIDE)
			invite(hosted, &audience, gossip_site_at(hosted, side, distance));
		if (gossip->told[side])
			invite(hosted, &audience, gossip_site_at(hosted, side, gossip->told[side]));
	}
	if (!gossip->has_told_failure)
		tell_failure(hosted, &audience);
	gather_runs(hosted, &audience, true, &notice);
	notice.gossip.is_last = gossip->has_retired;
	if (notice.gossip.count || gossip->has_retired ||
	    gossip->is_alarmed != gossip->has_told_alarm)
		post_to(hosted, &audience, &notice);
	gossip->has_told_failure = hosted->failure.code;
	gossip->has_told_alarm = gossip->is_alarmed;
	for (uint32_t site = 0; site < hosted->ends; site++)
		hosted->peers[site].gossip.fresh = 0;
}

/* More nodes may be lost than the ring can get round. */
static void raise_alarm(struct hosted *hosted)
{
	struct notice notice = { .kind = NOTICE_GOSSIP, .gossip = { .is_alarmed = true } };

	for (uint32_t site = 0; site < hosted->ends; site++) {
		tell_failure(hosted, &(struct audience){ 1, { site } });
		hosted_notify(hosted, site, &notice);
	}
	hosted->gossip.found_loss = false;
}

/* ---- The ring ---- */

bool gossip_needs_watching(const struct hosted *hosted, uint32_t site)
{
	return hosted->failure.code ? gossip_is_inhabited(hosted, site)
				    : !hosted->peers[site].lost && !end_has_departed(hosted, site);
}

/* The number of sites if there is none, which leads back to this one. */
static uint32_t distance_to(const struct hosted *hosted, uint32_t side,
			    bool (*is_wanted)(const struct hosted *hosted, uint32_t site))
{
	uint32_t distance = 1;

	while (distance < hosted->ends &&
	       !is_wanted(hosted, gossip_site_at(hosted, side, distance)))
		distance++;
	return distance;
}

static void set_watch(struct hosted *hosted, struct site_watch watch)
{
	if (memcmp(&watch, &hosted->gossip.watch, sizeof(watch)) == 0)
		return;
	hosted->gossip.watch = watch;
	engine_emit(hosted->engine, &(struct engine_event){ .kind = ENGINE_EVENT_WATCH,
							    .site = hosted->key,
							    .watch = watch });
}

static void close_gaps(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;
	struct site_watch watch = { .all = gossip->is_alarmed };

	for (uint32_t side = 0; side < RING_SIDES; side++) {
		uint32_t distance = distance_to(hosted, side, gossip_is_inhabited);

		/* The next site is a neighbour from the start. */
		if (distance > 1 && distance != gossip->told[side])
			gossip_tell_everything(hosted, gossip_site_at(hosted, side, distance), 0);
		gossip->told[side] = distance;
		watch.skipped[side] = distance_to(hosted, side, gossip_needs_watching) - 1;
	}
	set_watch(hosted, watch);
}

static void take_leave(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;

	if (!hosted->unannounced || hosted->failure.code) {
		gossip->has_retired = !gossip->withheld && farewell_hand_on(hosted);
		return;
	}
	/* A link holds the announcement up, and the others no longer tell this site of losses. */
	if (hosted->engine->now_ns < gossip->closed_ns + GOSSIP_PATIENCE_NS)
		gossip_wake_at(hosted, gossip->closed_ns + GOSSIP_PATIENCE_NS);
	else
		set_watch(hosted, (struct site_watch){ .all = true });
}

void gossip_progress(struct hosted *hosted)
{
	struct gossip *gossip = &hosted->gossip;
	uint64_t now_ns = hosted->engine->now_ns;

	if (!gossip->is_stirred || gossip->has_retired)
		return;
	/* The last word waits for nothing: a daemon may be stopped once its ranks have gone. */
	if (hosted->closing && !gossip->closed_ns) {
		gossip->closed_ns = now_ns;
	} else if (now_ns < gossip->quiet_until_ns) {
		gossip_wake_at(hosted, gossip->quiet_until_ns);
		return;
	}
	list_remove(&gossip->node);
	farewell_release_withheld(hosted);
	if (gossip->found_loss)
		raise_alarm(hosted);
	if (hosted->closing)
		take_leave(hosted);
	else
		close_gaps(hosted);
	tell_news(hosted);
	gossip->quiet_until_ns = now_ns + PACE_NS;
	gossip->is_stirred = false;
}

/* ---- Handover. To tell or ask again does no harm, so only what is known is kept. ---- */

void gossip_keep_peer(struct hosted *hosted, struct peer_site *peer, struct archive archive)
{
	uint64_t members = members_of(hosted, peer_index(hosted, peer));
	struct gossip_peer *gossip = &peer->gossip;

	archive_number(archive, "known_gone", &gossip->known);
	archive_number(archive, "known_dead", &gossip->dead);
	archive_number(archive, "known_final", &gossip->final);
	archive_number(archive, "departures_taken", &gossip->taken);
	archive_number(archive, "unconfirmed", &gossip->unconfirmed);
	archive_number(archive, "has_retired", &gossip->has_retired);
	if (!archive_is_loading(archive))
		return;
	gossip->known &= members;
	gossip->fresh = gossip->known;
}

void gossip_keep(struct hosted *hosted, struct archive archive)
{
	struct gossip *gossip = &hosted->gossip;

	archive_number(archive, "is_alarmed", &gossip->is_alarmed);
	archive_number(archive, "found_loss", &gossip->found_loss);
	archive_number(archive, "withheld", &gossip->withheld);
	archive_number(archive, "has_retired", &gossip->has_retired);
	if (!archive_is_loading(archive))
		return;
	gossip->withheld &= hosted->site.everyone;
	gossip->withheld_ns = hosted->engine->now_ns;
	gossip->is_stirred = true;
}
