/* Who a daemon is and where it listens. Plain data that travels in handshakes and rosters. */
#pragma once

#include "daemon/config.h"

enum transport_kind {
	TRANSPORT_TCP,
	TRANSPORT_VERBS,
	TRANSPORT_OFI,
};

/* What a rail offers besides TCP. */
struct rail_card {
	uint8_t transport; /* enum transport_kind: the best that it has */
	uint8_t insists;   /* link.transport named it, so no other will do */
	uint8_t thread;	   /* a link takes in only rails that share a thread at both ends */
	uint8_t reserved;
	char provider[28]; /* libfabric's, or for verbs the link layer; both ends need the same */
};

struct node_card {
	uint64_t node; /* the daemon's incarnation: random, and never zero */
	char name[NAME_BYTES];
	uint32_t rail_count; /* zero if it serves its node alone */
	uint8_t has_cables;  /* it uses the point-to-point links of a topology file */
	uint8_t is_cabled;   /* one joins it to whoever holds this copy: a peer's record, or a
				handshake */
	uint16_t reserved;
	struct address rails[MAX_RAILS];
	struct rail_card offers[MAX_RAILS];
};

/* A copy, safe to use, of a card that another daemon wrote. */
static inline struct node_card node_card_import(const struct node_card *foreign)
{
	struct node_card card = *foreign;

	text_copy(card.name, sizeof(card.name), foreign->name);
	card.rail_count = MIN(card.rail_count, MAX_RAILS);
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++)
		text_copy(card.offers[rail].provider, sizeof(card.offers[rail].provider),
			  foreign->offers[rail].provider);
	return card;
}

/* Moves the rails that `is_placeholder` picks to `host`, keeping their ports. */
static inline void node_card_place(struct node_card *card,
				   bool (*is_placeholder)(const struct address *address),
				   const struct address *host)
{
	for (uint32_t rail = 0; rail < card->rail_count; rail++) {
		uint16_t port = card->rails[rail].port;

		if (is_placeholder(&card->rails[rail])) {
			card->rails[rail] = *host;
			card->rails[rail].port = port;
		}
	}
}
