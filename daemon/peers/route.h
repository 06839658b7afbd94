/* How two nodes reach each other. Both ends derive the same from their own card and their record
 * of the other. */
#pragma once

#include "daemon/node_card.h"

#define OFFER_TEXT_BYTES 64

const char *transport_name(enum transport_kind kind);
const char *route_describe_offer(const struct rail_card *offer, char text[OFFER_TEXT_BYTES]);
/* Whether they are the same transport from the same provider. */
bool route_offers_match(const struct rail_card *one, const struct rail_card *other);

/* The rails of the link that has `rail` in it, a bit each. */
uint32_t route_rails(const struct node_card *own, const struct node_card *other, uint32_t rail);
/*
 * The rail's enum transport_kind, with the reason for it in `why->text`; or FAULT_LINK, if one end
 * insists on a transport that the other lacks.
 */
int route_transport(const struct node_card *own, const struct node_card *other, uint32_t rail,
		    struct fault *why);
