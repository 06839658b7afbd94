#include "daemon/peers/cables.h"

#define HOST_ADDRESSES 64

static uint32_t end_of(const struct peers *peers, const char *node)
{
	const struct cabling *cabling = peers->config->cabling;

	return cabling ? cabling_find_end(cabling, node, WHOLE_NODE) : NOT_IN_CABLING;
}

static const struct address *address_at(const struct cabling_link *link, uint32_t end)
{
	return &link->addresses[cabling_side(link, end)];
}

/* Nodes that share a host differ only in their ports. */
static bool stands_for(const struct address *address, const struct address *in_file)
{
	return addresses_share_host(address, in_file) &&
	       (address->port == in_file->port || !address_is_loopback(address));
}

static bool is_link_address(const struct peers *peers, uint32_t end, const struct address *address)
{
	if (end != NOT_IN_CABLING)
		cabling_for_each_link(link, peers->config->cabling, end)
			if (stands_for(address, address_at(link, end)))
				return true;
	return false;
}

bool cables_are_usable(const struct peers *peers)
{
	const struct config *config = peers->config;
	uint32_t own = end_of(peers, peers->card.name);

	if (!config->own_links_digest || !peers->card.rail_count)
		return false;
	cabling_for_each_link(link, config->cabling, own)
		if (!config->has_key && !address_is_loopback(address_at(link, own)))
			return false;
	return true;
}

bool cable_to(const struct peers *peers, const char *node, struct cable *cable)
{
	const struct cabling *cabling = peers->config->cabling;
	const struct cabling_link *link;
	uint32_t own, other;

	if (!peers->card.has_cables)
		return false;
	own = end_of(peers, peers->card.name);
	other = end_of(peers, node);
	link = cabling_link_at(cabling, cabling_find_link(cabling, own, other));
	if (link)
		*cable = (struct cable){ address_at(link, own), address_at(link, other),
					 link->bits_per_s };
	return link;
}

const struct address *cable_origin(const struct peers *peers, const struct address *remote)
{
	uint32_t own = end_of(peers, peers->card.name);

	if (peers->card.has_cables)
		cabling_for_each_link(link, peers->config->cabling, own)
			if (stands_for(remote, address_at(link, cabling_far_end(link, own))))
				return address_at(link, own);
	return NULL;
}

bool cable_serves(const struct peers *peers, const struct node_card *card)
{
	struct cable cable;

	return card->has_cables && cable_to(peers, card->name, &cable);
}

/* A wildcard rail is taken to be where its daemon was met, and cards are passed on: to other nodes,
 * the end of a cable would be of no use. */
static void place_wildcards(const struct peers *peers, struct node_card *card)
{
	const struct cabling *cabling = peers->config->cabling;
	uint32_t own = end_of(peers, card->name);
	struct address hosts[1 + HOST_ADDRESSES] = { cabling->ends[own].address };
	int count = 1 + address_list_external(hosts + 1, HOST_ADDRESSES);

	for (uint32_t rail = 0; rail < card->rail_count; rail++) {
		struct address *address = &card->rails[rail];

		for (int i = 0; i < count && address_is_wildcard(address); i++) {
			if (!hosts[i].version || hosts[i].version > address->version ||
			    is_link_address(peers, own, &hosts[i]))
				continue;
			address->version = hosts[i].version;
			memcpy(address->bytes, hosts[i].bytes, sizeof(address->bytes));
		}
	}
}

struct node_card cables_own_card(const struct peers *peers, const struct node_card *to)
{
	struct node_card card = peers->card;

	card.is_cabled = cable_serves(peers, to);
	if (card.is_cabled)
		place_wildcards(peers, &card);
	return card;
}

const struct address *cables_address_of(const struct peers *peers, const struct node_card *card,
					uint32_t rail)
{
	uint32_t end = card->has_cables ? end_of(peers, card->name) : NOT_IN_CABLING;
	struct cable cable;

	if (card->is_cabled && cable_to(peers, card->name, &cable))
		return cable.far;
	/* A rail on a cable to somebody else is stood in for by the next that is not. */
	for (uint32_t i = 0; i < card->rail_count; i++) {
		const struct address *address = &card->rails[(rail + i) % card->rail_count];

		if (!is_link_address(peers, end, address))
			return address;
	}
	return &card->rails[rail];
}

/* ---- Meeting places ---- */

static bool is_at_place(const struct peers *peers, uint32_t end, const struct meeting_place *place)
{
	for (size_t i = 0; i < MEETING_ADDRESSES && place->addresses[i].version; i++)
		if (stands_for(&place->addresses[i], &peers->config->cabling->ends[end].address) ||
		    is_link_address(peers, end, &place->addresses[i]))
			return true;
	return false;
}

/* Addresses may repeat in distant parts of a cluster, so the nearest come first. */
const char *cables_node_at(const struct peers *peers, const struct meeting_place *place)
{
	const struct cabling *cabling = peers->config->cabling;
	uint32_t own = end_of(peers, peers->card.name);

	if (!peers->card.has_cables)
		return NULL;
	if (is_at_place(peers, own, place))
		return NULL;
	cabling_for_each_link(link, cabling, own)
		if (is_at_place(peers, cabling_far_end(link, own), place))
			return cabling->ends[cabling_far_end(link, own)].node;
	for (uint32_t end = 0; end < cabling->end_count; end++)
		if (is_at_place(peers, end, place))
			return cabling->ends[end].node;
	return NULL;
}

/* In a full place, it takes the last one's room. */
static void append_address(struct meeting_place *place, const struct address *address)
{
	size_t at = 0;

	while (at < MEETING_ADDRESSES - 1 && place->addresses[at].version)
		at++;
	place->addresses[at] = *address;
	place->addresses[at].port_given = true;
}

void cables_mark_place(const struct peers *peers, struct meeting_place *place)
{
	const struct cabling *cabling = peers->config->cabling;
	uint32_t own = end_of(peers, peers->card.name);

	if (peers->card.has_cables && !is_at_place(peers, own, place))
		append_address(place,
			       address_at(&cabling->links[cabling->ends[own].first_link], own));
}

void cables_lead_to_place(const struct peers *peers, struct meeting_place *place)
{
	const char *node = cables_node_at(peers, place);
	struct meeting_place led = { .node = place->node };
	struct cable cable;

	if (!node || !cable_to(peers, node, &cable))
		return;
	/* Another port may mean another daemon of that host. */
	if (!place->node && place->addresses[0].port_given &&
	    place->addresses[0].port != cable.far->port) {
		struct address far = *cable.far;

		far.port = place->addresses[0].port;
		append_address(place, &far);
		return;
	}
	append_address(&led, cable.far);
	for (size_t i = 0; i < MEETING_ADDRESSES - 1 && place->addresses[i].version; i++)
		led.addresses[i + 1] = place->addresses[i];
	*place = led;
}

void cables_place_of(const struct peers *peers, const char *node, struct meeting_place *place)
{
	const struct cabling *cabling = peers->config->cabling;
	uint32_t end = end_of(peers, node);
	struct cable cable;

	*place = (struct meeting_place){ 0 };
	if (end == NOT_IN_CABLING)
		return;
	if (cable_to(peers, node, &cable))
		append_address(place, cable.far);
	else if (cabling->ends[end].address.version)
		append_address(place, &cabling->ends[end].address);
	else /* They may be routed. */
		cabling_for_each_link(link, cabling, end)
			append_address(place, address_at(link, end));
}

void cables_explain_no_route(const struct peers *peers, const char *node, struct fault *fault)
{
	fault_set(fault, FAULT_LINK,
		  "node %s has no route to node %s: give them a [link] in the topology file, or "
		  "rails (--listen) on a network that both are on",
		  peers->card.name, node);
}
