/*
 * The nodes of one communicator. Up to FEW_SITES sites, each daemon is connected to every other
 * and watches it. Past that, it only keeps their cards until it has something to say, and watches
 * the nearest site with ranks on each side of its own. Whoever then finds a node lost fails the
 * communicator, which every site hears of. Control thread.
 */
#pragma once

#include "daemon/peers/peers.h"
#include "proxy/engine/engine.h"

struct company {
	const uint64_t *nodes; /* by site */
	uint32_t sites, own_site;
};

/* Afterwards peers_card() knows every one of the cards, which node `introducer` passed on. */
int company_meet(struct peers *peers, const struct node_card *cards, uint32_t count, uint32_t sites,
		 uint64_t introducer);
/* For each heartbeat. `watch` is the engine's latest. */
void company_watch(struct peers *peers, struct company company, struct site_watch watch);
