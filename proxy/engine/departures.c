/*
 * Tells every site which ranks have gone. A departure fails nothing by itself: it shows in a
 * segment only after all that the rank sent there, and the members judge whether they needed it.
 */
#include "proxy/engine/state.h"

static void show(struct site *site, uint32_t rank, enum departure_kind kind)
{
	atomic_store(&site->departures[rank].kind, kind);
	atomic_fetch_add(&site->header->departures, 1);
	site_wake(site, site->everyone);
	if (!list_empty(&hosted_of(site)->rma.domains)) {
		hosted_of(site)->rma.has_new_departures = true;
		hosted_heat(hosted_of(site));
	}
}

void departures_take_fate(struct hosted *hosted, uint32_t site, uint32_t member, enum fate fate)
{
	const struct topology *topology = hosted->site.topology;
	uint32_t unknown = FATE_UNKNOWN;

	if (member < topology_site_size(topology, site))
		atomic_compare_exchange_strong(
			&hosted->site.departures[topology_rank(topology, site, member)].fate,
			&unknown, fate);
}

static void spread_fate(struct hosted *hosted, uint32_t member)
{
	bool left = atomic_load(&hosted->site.members[member].leaving);
	struct notice notice = { .kind = NOTICE_FATE,
				 .gone = { .member = member,
					   .kind = left ? RANK_LEFT : RANK_DIED } };

	departures_take_fate(hosted, hosted->site.index, member, left ? FATE_LEFT : FATE_DIED);
	if (gossip_is_used(hosted)) {
		gossip_note(hosted, hosted->site.index, BIT(member), !left, false);
		return;
	}
	for (uint32_t other = 0; other < hosted->site.topology->sites; other++)
		hosted_notify(hosted, other, &notice);
}

int departures_member_gone(struct hosted *hosted, uint32_t member)
{
	struct site *site = &hosted->site;
	struct member_area *area;

	if (member >= site->member_count)
		return -EINVAL;
	if (hosted->gone & BIT(member))
		return 0;
	area = &site->members[member];
	hosted->gone |= BIT(member);
	hosted->unannounced |= BIT(member);
	spread_fate(hosted, member);
	atomic_store(&area->participant.busy, 0);
	atomic_store(&area->claiming, 0);
	atomic_store(&area->waits.gone_ns, hosted->engine->now_ns);
	site->departures[site_rank(site, member)].collectives_done =
		atomic_load(&area->collectives_done);
	show(site, site_rank(site, member), atomic_load(&area->leaving) ? RANK_LEFT : RANK_DIED);
	rma_member_gone(hosted, member, !atomic_load(&area->leaving));
	if (hosted->gone == site->everyone)
		hosted_close(hosted);
	hosted_heat(hosted);
	return 0;
}

void departures_tell(struct hosted *hosted, uint32_t site, uint32_t member)
{
	const struct departure *departure =
		&hosted->site.departures[site_rank(&hosted->site, member)];
	const struct peer_site *peer = &hosted->peers[site];
	struct notice notice = { .kind = NOTICE_GONE,
				 .gone = { .member = member,
					   .kind = atomic_load(&departure->kind),
					   .collectives_done = departure->collectives_done,
					   .envelopes = peer->envelopes_sent,
					   .orders_taken = peer->rma.orders_taken } };

	hosted_notify(hosted, site, &notice);
}

void departures_announce(struct hosted *hosted)
{
	if (hosted->outbox.head || !list_empty(&hosted->owing) || !rma_say_acks(hosted))
		return;
	for_each_bit(member, hosted->unannounced) {
		if (gossip_is_used(hosted))
			farewell_announce(hosted, (uint32_t)member);
		else
			for (uint32_t other = 0; other < hosted->site.topology->sites; other++)
				departures_tell(hosted, other, (uint32_t)member);
	}
	hosted->unannounced = 0;
}

void departures_apply_due(struct hosted *hosted, struct peer_site *peer)
{
	struct site *site = &hosted->site;

	if (peer->envelopes_received < peer->envelopes_due)
		return;
	for_each_bit(member, peer->left | peer->died) {
		show(site, topology_rank(site->topology, peer_index(hosted, peer), member),
		     peer->died & BIT(member) ? RANK_DIED : RANK_LEFT);
		peer->departed++;
		if (gossip_is_used(hosted))
			gossip_stir(hosted);
	}
	peer->left = peer->died = 0;
}

void departures_take(struct hosted *hosted, struct peer_site *peer, uint32_t member, bool died)
{
	if (peer->gossip.taken & BIT(member))
		return;
	peer->gossip.taken |= BIT(member);
	if (died)
		peer->died |= BIT(member);
	else
		peer->left |= BIT(member);
	departures_apply_due(hosted, peer);
}

void departures_take_notice(struct hosted *hosted, struct peer_site *peer,
			    const struct gone_notice *gone)
{
	const struct topology *topology = hosted->site.topology;
	uint32_t from = peer_index(hosted, peer);

	if (gone->member >= topology_site_size(topology, from))
		return;
	hosted->site.departures[topology_rank(topology, from, gone->member)].collectives_done =
		gone->collectives_done;
	departures_take_fate(hosted, from, gone->member,
			     gone->kind == RANK_LEFT ? FATE_LEFT : FATE_DIED);
	peer->envelopes_due = gone->envelopes;
	peer->rma.orders_confirmed = gone->orders_taken;
	departures_take(hosted, peer, gone->member, gone->kind != RANK_LEFT);
}

static void fail_for_node(struct hosted *hosted, uint32_t site, const struct fault *cause)
{
	const struct topology *topology = hosted->site.topology;
	struct fault fault;

	fault_set(&fault, cause->code, "communicator %s has lost ", hosted->site.name);
	fault_append_ranks(&fault, topology->by_site + topology->site_start[site],
			   topology_site_size(topology, site));
	fault_append(&fault, ": %s", cause->text);
	site_fail(&hosted->site, &fault);
}

static void lose_ranks(struct hosted *hosted, uint32_t site, const struct fault *fault)
{
	uint32_t ranks = topology_site_size(hosted->site.topology, site);
	enum fate fate = fault->code == FAULT_DAEMON_LOST ? FATE_DAEMON_LOST : FATE_UNREACHABLE;

	if (gossip_is_used(hosted)) {
		gossip_stir(hosted);
		/* A site that only stays to hand its news on may not have heard of the departures.
		 */
		if (hosted->closing && !hosted->unannounced)
			return;
		if (gossip_needs_watching(hosted, site))
			gossip_note_loss(hosted);
	}
	for (uint32_t member = 0; member < ranks; member++)
		departures_take_fate(hosted, site, member, fate);
	/* A daemon may well go once its ranks have. */
	if (hosted->peers[site].departed < ranks)
		fail_for_node(hosted, site, fault);
}

void departures_node_lost(struct hosted *hosted, uint64_t node, const struct fault *fault)
{
	for (uint32_t site = 0; site < hosted->ends; site++) {
		struct peer_site *peer = &hosted->peers[site];

		if (peer->place.node != node || site == hosted->site.index)
			continue;
		if (hosted_is_relay(hosted) || end_is_relay(hosted, site))
			wired_end_lost(hosted, site, fault);
		else
			lose_ranks(hosted, site, fault);
		peer->lost = true;
		hosted_heat(hosted);
	}
	/* Sources that the link has not heard of must be cancelled while it is there. */
	hosted_cancel_transfers(hosted, false);
	for (uint32_t site = 0; site < hosted->ends; site++)
		if (hosted->peers[site].lost)
			hosted->peers[site].link = NULL;
}
