/*
 * This node's point-to-point links, as the topology file gives them. A neighbour is reached only at
 * its end of the cable, where it listens whatever its rails are. Private to daemon/peers.
 */
#pragma once

#include "daemon/peers/peers.h"

struct cable {
	const struct address *near, *far;
	uint64_t bits_per_s;
};

/* Whether this daemon has cables, and may use them. */
bool cables_are_usable(const struct peers *peers);
/* False if that node is no neighbour. Valid until the loop's next callback. */
bool cable_to(const struct peers *peers, const char *node, struct cable *cable);
/* The address to dial from, if `remote` is the far end of a cable; otherwise NULL. */
const struct address *cable_origin(const struct peers *peers, const struct address *remote);
/* Whether data and control go over a cable, as far as this end can tell. */
bool cable_serves(const struct peers *peers, const struct node_card *card);

/* This daemon's card, as that node is to see it. */
struct node_card cables_own_card(const struct peers *peers, const struct node_card *to);
/* Where to dial one rail of a known peer. */
const struct address *cables_address_of(const struct peers *peers, const struct node_card *card,
					uint32_t rail);

/* The node that the file puts at one of the place's addresses, or NULL. */
const char *cables_node_at(const struct peers *peers, const struct meeting_place *place);
/* Makes sure that cables_node_at() can tell a place of this daemon's. */
void cables_mark_place(const struct peers *peers, struct meeting_place *place);
/* If the place is a neighbour's, adds the far end of the cable to it. */
void cables_lead_to_place(const struct peers *peers, struct meeting_place *place);
/* Where the file says that a node may be found. It has no address if the file lacks the node. */
void cables_place_of(const struct peers *peers, const char *node, struct meeting_place *place);

void cables_explain_no_route(const struct peers *peers, const char *node, struct fault *fault);
