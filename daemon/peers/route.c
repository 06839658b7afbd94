#include "daemon/peers/route.h"

#include <stdio.h>
#include <string.h>

const char *transport_name(enum transport_kind kind)
{
	static const char *const names[] = { "tcp", "verbs", "ofi" };

	return (size_t)kind < ARRAY_SIZE(names) ? names[kind] : "an unknown transport";
}

uint32_t route_rails(const struct node_card *own, const struct node_card *other, uint32_t rail)
{
	uint32_t rails = BIT(rail);

	if (own->node == other->node)
		return rails;
	for (uint32_t each = 0; each < MIN(own->rail_count, other->rail_count); each++)
		if (own->offers[each].thread == own->offers[rail].thread &&
		    other->offers[each].thread == other->offers[rail].thread)
			rails |= BIT(each);
	/* One wire gains nothing from stripes, so the lowest rail stands for it. */
	return other->is_cabled ? rails & -rails : rails;
}

const char *route_describe_offer(const struct rail_card *offer, char text[OFFER_TEXT_BYTES])
{
	if (offer->transport == TRANSPORT_TCP)
		return "only tcp";
	snprintf(text, OFFER_TEXT_BYTES, "%s (%s)", transport_name(offer->transport),
		 offer->provider);
	return text;
}

bool route_offers_match(const struct rail_card *one, const struct rail_card *other)
{
	return one->transport == other->transport && !strcmp(one->provider, other->provider);
}

int route_transport(const struct node_card *own, const struct node_card *other, uint32_t rail,
		    struct fault *why)
{
	const struct rail_card *ours = &own->offers[rail], *theirs = &other->offers[rail];
	char our_text[OFFER_TEXT_BYTES], their_text[OFFER_TEXT_BYTES];

	if (own->node == other->node) {
		fault_set(why, 0, "both ends are on this node");
		return TRANSPORT_TCP;
	}
	if (other->is_cabled) {
		fault_set(why, 0, "the topology file gives them a point-to-point link");
		return TRANSPORT_TCP;
	}
	if (route_offers_match(ours, theirs)) {
		if (ours->insists || theirs->insists)
			fault_set(why, 0, "link.transport asks for it");
		else
			fault_set(why, 0, "both ends have %s",
				  route_describe_offer(ours, our_text));
		return ours->transport;
	}
	fault_set(why, 0, "on rail %u, node %s has %s and node %s has %s", rail, own->name,
		  route_describe_offer(ours, our_text), other->name,
		  route_describe_offer(theirs, their_text));
	if (!(ours->insists && ours->transport != TRANSPORT_TCP) &&
	    !(theirs->insists && theirs->transport != TRANSPORT_TCP))
		return TRANSPORT_TCP;
	why->code = FAULT_LINK;
	fault_append(why, "; give them the same link.transport and link.provider, or auto");
	return FAULT_LINK;
}
