/*
 * The links that a communicator may use, between its members and whatever may relay for them.
 * An endpoint is a node, or a GPU within one. Plain data without padding, so it travels as it is.
 */
#pragma once

#include "base/util.h"

#define WIRING_MAX_ENDS 32
#define WIRING_MAX_LINKS 128
#define WIRING_MAX_PINS 16
#define WIRING_MAX_RATE BIT(50) /* bits a second */
#define WIRING_MAX_RANKS 65536	/* at one member */

/* It carries its rate in each direction at once. Two ends have one link at most. */
struct wiring_link {
	uint32_t ends[2];
	uint64_t bits_per_s;
};

#define NO_PARENT UINT8_MAX

/* A tree that was chosen by hand. Its root, and any end outside it, has NO_PARENT. */
struct wiring_pin {
	uint32_t share; /* against those of the other pins */
	uint32_t root;
	uint8_t parent[WIRING_MAX_ENDS];
};

/* Members come first, in the order of their sites; the other ends may relay. Zeroed is none. */
struct wiring {
	uint32_t members, ends, link_count, pin_count;
	uint32_t ranks[WIRING_MAX_ENDS]; /* at each member */
	struct wiring_link links[WIRING_MAX_LINKS];
	struct wiring_pin pins[WIRING_MAX_PINS];
};

/* For one that came from elsewhere: everything is in range, and every pin is a tree of links. */
bool wiring_is_valid(const struct wiring *wiring);
/* Every two ends have a link, all of one rate, and nothing is pinned. */
bool wiring_is_uniform(const struct wiring *wiring);
/* Zero if they have no link. */
uint64_t wiring_rate(const struct wiring *wiring, uint32_t end, uint32_t other);
