/* All that a relay needs to know of a communicator, and that its members know of their relays. */
#pragma once

#include "daemon/node_card.h"

struct daemon;

/* Why a node does not relay. These cross the wire, and so tell nothing of its tenants. */
enum excuse {
	EXCUSE_NONE,
	EXCUSE_FORBIDDEN,
	EXCUSE_DRAINING,
	EXCUSE_FULL,
	EXCUSE_BUSY,
	EXCUSE_UNREACHED,
	EXCUSE_UNABLE,
};

const char *excuse_text(uint32_t excuse);

/* Plain data, covered by WIRE_VERSION. The site of each rank follows the cards. */
struct charter {
	uint64_t communicator;
	char name[NAME_BYTES];
	uint32_t uid; /* of rank 0 */
	uint32_t ranks, rail;
	uint32_t unavailable;		  /* ends that did not relay at the join */
	uint8_t excuses[WIRING_MAX_ENDS]; /* theirs */
	struct tuning tuning;
	struct wiring wiring;
	struct node_card cards[]; /* by end; a relay that was never enlisted has only a name */
};

static inline size_t charter_bytes_for(uint32_t ends, uint32_t ranks)
{
	return sizeof(struct charter) + ends * sizeof(struct node_card) + ranks * sizeof(uint32_t);
}

static inline size_t charter_bytes(const struct charter *charter)
{
	return charter_bytes_for(charter->wiring.ends, charter->ranks);
}

static inline uint32_t *charter_site_of(const struct charter *charter)
{
	return (uint32_t *)(charter->cards + charter->wiring.ends);
}

/* The ends that are not members, a bit each. */
static inline uint64_t charter_relays(const struct charter *charter)
{
	return low_bits(charter->wiring.ends) & ~low_bits(charter->wiring.members);
}

/* A copy that is safe to use, which the caller frees. -EPROTO if it makes no sense. */
int charter_import(const void *foreign, size_t bytes, struct charter **charter);
/* What a relay has to set aside for it; zero if there is no memory to find out. */
uint64_t charter_relay_bytes(const struct charter *charter);
/* The member that enlists the relay after the join: the first that has a link to it. */
uint32_t charter_steward(const struct charter *charter, uint32_t relay);
/* Gets to know another end, if a link joins it to `own`; node `introducer` sent its card. */
int charter_meet(struct daemon *daemon, const struct charter *charter, uint32_t own, uint32_t end,
		 uint64_t introducer);
/* The way from `own` to another end. One with a link whose daemon is not known has node zero. */
int charter_route(const struct daemon *daemon, const struct charter *charter, uint32_t own,
		  uint32_t end, struct site_node *route, struct fault *fault);
