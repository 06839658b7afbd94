/*
 * An engine across a handover. Plans and runs are not kept: they follow from the segment, which the
 * members may have gone on with meanwhile. What is kept is how far each network has come, and all
 * that the peers have been told.
 */
#include <stdlib.h>

#include "proxy/engine/state.h"

/* ---- Networks ---- */

static void save_transfer(struct keeper *keeper, struct archive archive, struct transfer *transfer)
{
	if (transfer->state == TRANSFER_MOVING)
		transfer->on_link.number = ++keeper->last_number;
	archive_number(archive, "state", &transfer->state);
	if (transfer->state == TRANSFER_UNUSED)
		return;
	archive_number(archive, "number", &transfer->on_link.number);
	archive_number(archive, "bytes", &transfer->on_link.bytes);
	archive_number(archive, "source", &transfer->source.words[1]);
}

/* False if it is not the transfer that was saved. */
static bool load_transfer(struct keeper *keeper, struct archive archive, struct transfer *transfer)
{
	enum transfer_state state = TRANSFER_UNUSED;
	uint64_t bytes = 0, source = 0;

	archive_number(archive, "state", &state);
	archive_number(archive, "number", &transfer->on_link.number);
	archive_number(archive, "bytes", &bytes);
	archive_number(archive, "source", &source);
	if (state == TRANSFER_UNUSED || transfer->state == TRANSFER_UNUSED)
		return state == transfer->state;
	if (bytes != transfer->on_link.bytes ||
	    (state == TRANSFER_MOVING &&
	     !transfer->network->hosted->peers[transfer->step->peer].link))
		return false;
	network_restore(transfer, state, source);
	return state != TRANSFER_MOVING ||
	       archive_check(
		       archive,
		       map_put(&keeper->transfers, transfer->on_link.number, &transfer->on_link),
		       "take over a transfer");
}

static void keep_cursor(struct archive archive, struct strand_cursor *cursor)
{
	archive_number(archive, "next", &cursor->next);
	archive_number(archive, "waited", &cursor->waited);
}

static void keep_round(struct archive archive, struct network *network, uint32_t round)
{
	const struct plan *plan = network->run->plan;
	struct strand_cursor *cursors = network_cursors(network, round);

	if (!plan->is_packed)
		keep_cursor(archive, cursors);
	for (uint32_t strand = 0; plan->is_packed && strand < plan->strand_count; strand++)
		keep_cursor(archive_is_loading(archive) ? archive_item(archive, "strands", strand)
							: archive_append(archive, "strands"),
			    &cursors[strand]);
}

static void save_network(struct keeper *keeper, struct archive archive, struct network *network)
{
	archive_numbers(archive, "through", network->run->through, PHASES);
	archive_number(archive, "finished", &network->finished);
	archive_number(archive, "committed", &network->committed);
	archive_number(archive, "route", &network->on_device->route);
	for (uint32_t round = network->finished; round < network->armed; round++) {
		struct archive item = archive_append(archive, "rounds");

		keep_round(item, network, round);
		for (uint32_t step = 0; network_transfer(network, round, step); step++)
			save_transfer(keeper, archive_append(item, "steps"),
				      network_transfer(network, round, step));
	}
}

/* What has been gathered or has landed lies where the last daemon's route put it. */
static bool load_route(struct archive archive, struct device_run *on_device)
{
	static const struct fault lost = { FAULT_DEVICE, "its scratch was lost in an upgrade" };

	archive_number(archive, "route", &on_device->route);
	if (on_device->route == ROUTE_NONE || !device_run_bind(on_device))
		return !archive_count(archive, "rounds");
	if (on_device->route != ROUTE_DIRECT || device_run_has_scratch(on_device))
		return true;
	device_fail(on_device->hosted, on_device->turns[0], &lost);
	return false;
}

static bool load_network(struct keeper *keeper, struct archive archive, struct network *network)
{
	const struct plan *plan = network->run->plan;
	size_t rounds = archive_count(archive, "rounds");

	archive_numbers(archive, "through", network->run->through, PHASES);
	archive_number(archive, "finished", &network->finished);
	archive_number(archive, "committed", &network->committed);
	network->armed = network->finished;
	if (network->run->through[PHASE_LOAD] > plan->rounds || rounds > plan->depth ||
	    network->finished + rounds > plan->rounds ||
	    (plan->on_device && !load_route(archive, network->on_device)) ||
	    (rounds && !run_bind(&network->hosted->site, network->run)))
		return false;
	archive_for_each(item, archive, "rounds") {
		uint32_t round = network->armed, step = 0;

		if (archive_count(item, "steps") != plan->steps[PHASE_NETWORK].count)
			return false;
		network_arm_next(network);
		keep_round(item, network, round);
		archive_for_each(each, item, "steps")
			if (!load_transfer(keeper, each, network_transfer(network, round, step++)))
				return false;
	}
	return true;
}

static void save_runs(struct keeper *keeper, struct archive archive, struct hosted *hosted)
{
	if (hosted->network.run)
		save_network(keeper, archive_enter(archive, "collective"), &hosted->network);
	for_each_slot_run(run, hosted) {
		struct archive item;

		if (!run->network.run)
			continue;
		item = archive_append(archive, "pairs");
		archive_number(item, "member", &run->pair.member);
		archive_number(item, "slot", &run->pair.slot);
		archive_number(item, "ticket", &run->pair.run.ticket);
		save_network(keeper, item, &run->network);
	}
}

/* An operation with no round under way may have been finished by its members. */
static bool load_pair(struct keeper *keeper, struct archive archive, struct hosted *hosted)
{
	uint32_t member = 0, slot = 0, ticket = 0;
	struct network *network;

	archive_number(archive, "member", &member);
	archive_number(archive, "slot", &slot);
	archive_number(archive, "ticket", &ticket);
	network = messages_reopen(hosted, member, slot, ticket);
	return network ? load_network(keeper, archive, network) : !archive_count(archive, "rounds");
}

static bool load_runs(struct keeper *keeper, struct archive archive, struct hosted *hosted)
{
	struct archive collective = archive_enter(archive, "collective");

	if (archive_exists(collective) &&
	    !(collectives_reopen(hosted) ? load_network(keeper, collective, &hosted->network)
					 : !archive_count(collective, "rounds")))
		return false;
	archive_for_each(pair, archive, "pairs")
		if (!load_pair(keeper, pair, hosted))
			return false;
	return true;
}

/* ---- Sites ---- */

static void keep_stored_offers(struct archive archive, struct hosted *hosted,
			       struct peer_site *peer)
{
	archive_number(archive, "stored_bytes", &peer->stored_bytes);
	if (!peer->stored_bytes)
		return;
	if (archive_is_loading(archive)) {
		peer->stored = peer->stored_bytes <= OFFER_CREDITS ? malloc(OFFER_CREDITS) : NULL;
		list_append(&hosted->storing, &peer->in_storing);
	}
	if (archive_check(archive, peer->stored ? 0 : -ENOMEM, "take over a site's offers"))
		archive_bytes(archive, "stored", peer->stored, peer->stored_bytes);
}

static void keep_peer(struct archive archive, struct hosted *hosted, struct peer_site *peer)
{
	bool has_link = peer->link, is_owed = list_linked(&peer->in_owing);

	archive_number(archive, "has_link", &has_link);
	archive_number(archive, "is_owed", &is_owed);
	archive_number(archive, "lost", &peer->lost);
	archive_number(archive, "credits", &peer->credits);
	archive_number(archive, "credits_owed", &peer->credits_owed);
	archive_number(archive, "credits_urgent", &peer->credits_urgent);
	archive_number(archive, "envelopes_sent", &peer->envelopes_sent);
	archive_number(archive, "envelopes_received", &peer->envelopes_received);
	archive_number(archive, "received_count", &peer->received_count);
	archive_numbers(archive, "received", peer->received,
			MIN(peer->received_count, RECEIVED_BATCH));
	archive_number(archive, "received_bytes", &peer->received_bytes);
	archive_number(archive, "received_urgent", &peer->received_urgent);
	archive_number(archive, "left", &peer->left);
	archive_number(archive, "died", &peer->died);
	archive_number(archive, "envelopes_due", &peer->envelopes_due);
	archive_number(archive, "departed", &peer->departed);
	keep_stored_offers(archive, hosted, peer);
	rma_keep_peer(hosted, peer, archive);
	if (gossip_is_used(hosted))
		gossip_keep_peer(hosted, peer, archive);
	if (!archive_is_loading(archive))
		return;
	if (is_owed)
		list_append(&hosted->owing, &peer->in_owing);
	if (has_link)
		archive_check(archive, peer_link(hosted, peer) ? 0 : -ENOMEM, "take over a link");
}

/* In a large communicator, most sites have never heard of each other. */
static bool has_history(const struct peer_site *peer)
{
	return peer->link || peer->lost || peer->credits_owed || peer->stored_bytes ||
	       peer->envelopes_received || peer->left || peer->died || peer->departed ||
	       peer->gossip.known;
}

static void keep_peers(struct archive archive, struct hosted *hosted)
{
	uint32_t sites = hosted->ends;

	for (uint32_t site = 0; site < sites && !archive_is_loading(archive); site++) {
		struct archive item;

		if (!has_history(&hosted->peers[site]))
			continue;
		item = archive_append(archive, "peers");
		archive_number(item, "site", &site);
		keep_peer(item, hosted, &hosted->peers[site]);
	}
	for (size_t i = 0; archive_is_loading(archive) && i < archive_count(archive, "peers");
	     i++) {
		struct archive item = archive_item(archive, "peers", i);
		uint32_t site = sites;

		archive_number(item, "site", &site);
		if (archive_check(item, site < sites ? 0 : -EPROTO, "find a site's peer"))
			keep_peer(item, hosted, &hosted->peers[site]);
	}
}

static void keep_entries(struct archive archive, struct entry_list *list)
{
	archive_number(archive, "head", &list->head);
	archive_number(archive, "tail", &list->tail);
}

/* An inquiry under way is dropped, and its complaint taken again. */
static void keep_complaints(struct archive archive, struct hosted *hosted)
{
	uint32_t seen[SITE_MAX_RANKS] = { 0 }, count = hosted->site.member_count;

	for (uint32_t member = 0; member < count; member++)
		seen[member] = hosted->members[member].complaint_seen;
	seen[hosted->inquiry.member] -= list_linked(&hosted->inquiry.node);
	archive_numbers(archive, "complaints_seen", seen, count);
	archive_number(archive, "inquiries", &hosted->inquiry.serial);
	for (uint32_t member = 0; member < count && archive_is_loading(archive); member++)
		hosted->members[member].complaint_seen = seen[member];
}

static void keep_site(struct keeper *keeper, struct archive archive, struct hosted *hosted)
{
	archive_number(archive, "sequence", &hosted->head.sequence);
	archive_number(archive, "insist", &hosted->insist);
	archive_number(archive, "daemon_chunks", &hosted->daemon_chunks);
	archive_numbers(archive, "served", hosted->served, SHARE_RESOURCES);
	archive_number(archive, "gone", &hosted->gone);
	archive_number(archive, "unannounced", &hosted->unannounced);
	archive_number(archive, "closing", &hosted->closing);
	archive_fault(archive, "failure", &hosted->failure);
	archive_number(archive, "device_route", &hosted->device.route);
	archive_text(archive, "why_staged", hosted->device.why_staged,
		     sizeof(hosted->device.why_staged));
	keep_complaints(archive, hosted);
	rma_keep_domains(hosted, archive);
	if (site_is_alone(&hosted->site))
		return;
	archive_bytes(archive, "history", hosted->history, sizeof(hosted->history));
	keep_entries(archive_enter(archive, "outbox"), &hosted->outbox);
	keep_entries(archive_enter(archive, "matched"), &hosted->matched);
	keep_peers(archive, hosted);
	if (gossip_is_used(hosted))
		gossip_keep(hosted, archive_enter(archive, "gossip"));
	if (hosted->wired)
		wired_keep(hosted, archive_enter(archive, "wiring"));
	/* Such a site's transfers were cancelled, and the fences have ended them. */
	if (hosted->failure.code || hosted->closing)
		return;
	rma_keep_exchanges(hosted, keeper, archive);
	if (!archive_is_loading(archive))
		save_runs(keeper, archive, hosted);
	else if (!load_runs(keeper, archive, hosted) && !archive_failed(archive))
		site_fail_corrupt(&hosted->site, "an operation that changed during an upgrade");
}

/* ---- The engine ---- */

static void save_engine(struct keeper *keeper, struct archive archive, struct engine *engine)
{
	list_for_each(hosted, &engine->sites, struct hosted, in_sites) {
		struct archive item;

		if (hosted_is_relay(hosted))
			continue;
		item = archive_append(archive, "sites");
		archive_number(item, "key", &hosted->key);
		keep_site(keeper, item, hosted);
	}
	list_for_each(link, &engine->links, struct engine_link, in_links) {
		struct archive item;

		if (link->closing)
			continue;
		item = archive_append(archive, "links");
		archive_number(item, "node", &link->node);
		archive_number(item, "rails", &link->rails);
		link_keep(link->link, item, NULL);
	}
}

static void load_engine(struct keeper *keeper, struct archive archive, struct engine *engine)
{
	archive_for_each(item, archive, "sites") {
		uint64_t key = 0;
		struct hosted *hosted;

		archive_number(item, "key", &key);
		hosted = map_get(&engine->sites_by_key, key);
		if (!hosted) {
			archive_check(item, -ENOENT, "find a communicator that was handed over");
			return;
		}
		keep_site(keeper, item, hosted);
		hosted->matched_is_new = true;
		/* Work that a GPU never finished has ended with the last daemon. */
		if (!hosted->site.holds)
			atomic_store(&hosted->site.header->daemon.busy, 0);
	}
	archive_for_each(item, archive, "links") {
		uint64_t node = 0;
		uint32_t rails = 0;
		struct engine_link *link;

		archive_number(item, "node", &node);
		archive_number(item, "rails", &rails);
		link = links_find_or_open(engine, node, rails);
		if (!link) {
			archive_check(item, -ENOMEM, "take over a link");
			return;
		}
		link_keep(link->link, item, &keeper->transfers);
	}
	engine->is_resuming = true;
}

int keep_engine(struct engine *engine, struct archive archive)
{
	struct keeper keeper = { 0 };

	if (archive_is_loading(archive))
		load_engine(&keeper, archive, engine);
	else
		save_engine(&keeper, archive, engine);
	map_clear(&keeper.transfers);
	return archive.file->fault.code;
}

static bool is_registered(struct hosted *hosted)
{
	bool whole = network_register_moving(&hosted->network);

	whole &= rma_register_moving(hosted);
	for_each_slot_run(run, hosted)
		whole &= network_register_moving(&run->network);
	return whole;
}

void keep_resume(struct engine *engine)
{
	bool whole = true;

	/* Whatever rang the last daemon, or found it polling, has been lost with it. */
	list_for_each(hosted, &engine->sites, struct hosted, in_sites) {
		if (!engine->has_resumed_sites)
			hosted_heat(hosted);
		whole &= hosted_has_failed(hosted) || is_registered(hosted);
	}
	engine->has_resumed_sites = true;
	if (!whole)
		return;
	engine->is_resuming = false;
	list_for_each(link, &engine->links, struct engine_link, in_links)
		link_resume(link->link);
}
