#include "daemon/relays/charter.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "plan/packed/packed.h"

const char *excuse_text(uint32_t excuse)
{
	switch (excuse) {
	case EXCUSE_NONE:
		return "it has not been enlisted yet";
	case EXCUSE_FORBIDDEN:
		return "it has link.relay=no";
	case EXCUSE_DRAINING:
		return "it is draining";
	case EXCUSE_FULL:
		return "its budget.relay_memory is used up";
	case EXCUSE_BUSY:
		return "it is still ending its earlier work for this communicator";
	case EXCUSE_UNREACHED:
		return "its daemon does not answer";
	default:
		return "it could not set the work up; its log says why";
	}
}

static bool is_sound(const struct charter *charter, size_t bytes)
{
	uint32_t ranks[WIRING_MAX_ENDS] = { 0 };

	if (bytes < sizeof(*charter) || !wiring_is_valid(&charter->wiring) ||
	    charter->wiring.members < 2 || charter->ranks > COMM_MAX_RANKS ||
	    bytes != charter_bytes(charter) || charter->rail >= MAX_RAILS ||
	    !charter->communicator || charter->communicator & SITE_INDEX_MASK ||
	    !tuning_is_valid(&charter->tuning))
		return false;
	for (uint32_t rank = 0; rank < charter->ranks; rank++) {
		uint32_t site = charter_site_of(charter)[rank];

		if (site >= charter->wiring.members)
			return false;
		ranks[site]++;
	}
	return !memcmp(ranks, charter->wiring.ranks, charter->wiring.members * sizeof(*ranks));
}

int charter_import(const void *foreign, size_t bytes, struct charter **charter)
{
	const struct charter *theirs = foreign;
	struct charter *own;

	if (!is_sound(theirs, bytes))
		return -EPROTO;
	own = malloc(bytes);
	if (!own)
		return -ENOMEM;
	memcpy(own, theirs, bytes);
	text_copy(own->name, sizeof(own->name), theirs->name);
	for (uint32_t end = 0; end < own->wiring.ends; end++)
		own->cards[end] = node_card_import(&theirs->cards[end]);
	*charter = own;
	return 0;
}

uint64_t charter_relay_bytes(const struct charter *charter)
{
	struct topology *topology;
	uint64_t bytes;

	if (topology_new(charter->ranks, charter_site_of(charter), &topology) < 0)
		return 0;
	bytes = engine_relay_bytes(topology);
	topology_free(topology);
	return bytes;
}

uint32_t charter_steward(const struct charter *charter, uint32_t relay)
{
	for (uint32_t member = 0; member < charter->wiring.members; member++)
		if (wiring_rate(&charter->wiring, member, relay))
			return member;
	return 0;
}

int charter_meet(struct daemon *daemon, const struct charter *charter, uint32_t own, uint32_t end,
		 uint64_t introducer)
{
	if (!charter->cards[end].node || !wiring_rate(&charter->wiring, own, end))
		return 0;
	return peers_meet(&daemon->peers, &charter->cards[end], introducer);
}

int charter_route(const struct daemon *daemon, const struct charter *charter, uint32_t own,
		  uint32_t end, struct site_node *route, struct fault *fault)
{
	const struct node_card *card = &charter->cards[end];
	const struct node_card *known = peers_card(&daemon->peers, card->node);
	int r;

	*route = (struct site_node){ .node = card->node };
	text_copy(route->name, sizeof(route->name), card->name);
	if (end != own && !wiring_rate(&charter->wiring, own, end))
		return 0;
	if (known && known->rail_count <= charter->rail)
		r = fault_set(fault, FAULT_LINK, "node %s has no rail %u", card->name,
			      charter->rail);
	else
		r = known ? site_route_find(daemon, route, charter->rail, fault) : 0;
	if (r < 0 || !known)
		route->node = 0;
	return r;
}
