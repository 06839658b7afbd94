/*
 * One direction of the wire that a proxy thread's links have in common. Each link keeps its own
 * queue short, but together they would fill the NIC's or the switch's, where small messages wait
 * and shares go by link. The gate does two things about that.
 *
 * It gives the links one window between them. A chunk stops counting once a later one has got
 * through, so a slow or dead peer takes up none of it.
 *
 * While the wire is full, it holds a job back for one that is owed more, even if that one is
 * waiting for its own link's window. "Full" is near the best rate of late, so that no capacity is
 * kept for a job that cannot use it.
 */
#pragma once

#include "proxy/link/saturation.h"
#include "proxy/link/window.h"
#include "proxy/share.h"

struct link;

struct gate {
	enum share_resource resource;
	struct window window;
	struct saturation saturation;
	uint64_t bits_per_s;	 /* as configured, over the rails of the widest link */
	uint64_t issued, passed; /* bytes ever; a chunk's ticket is `issued` after it */
	uint64_t seen_passed, seen_ns;
	uint64_t round_trip_ns, timed_ns;
	uint64_t turns;
	uint32_t communicators; /* that may send through it */
	struct list busy;	/* seats with chunks under way */
	struct list queue;	/* seats that it has held back */
};

struct link_gates {
	struct gate outbound, inbound;
};

/* One link's place at a gate. Without a gate, all of these let everything through. */
struct gate_seat {
	struct gate *gate;
	struct link *link;
	/* The account of the link's next chunk, or NULL. With `now`, only if its window has room.
	 */
	const struct share *(*candidate)(struct link *link, bool now);
	struct list in_busy, in_queue;
	uint64_t turn, round_trip_ns;
};

void link_gates_init(struct link_gates *gates);
/* A communicator that spans sites has come (1) or gone (-1). */
void link_gates_count(struct link_gates *gates, int change);

/* `bits_per_s` is that of all the link's rails, or zero to measure it. */
void gate_join(struct gate_seat *seat, struct gate *gate, uint64_t bits_per_s);
void gate_leave(struct gate_seat *seat);

/* Begins a link's attempt to issue chunks. Returns whether the gate stopped the last one. */
bool gate_approach(struct gate_seat *seat);
/* If not, the link is woken when its turn comes. */
bool gate_admits(struct gate_seat *seat, const struct share *share);
uint32_t gate_chunk_bytes(const struct gate_seat *seat, uint32_t link_chunk_bytes);
/* Whether no other link has chunks under way or waiting, and the window has room. */
bool gate_is_idle(const struct gate_seat *seat);
/* For bytes that take no room in the window. */
void gate_charge(struct gate_seat *seat, struct share *share, uint32_t bytes);
/* Returns the chunk's ticket. */
uint64_t gate_issue(struct gate_seat *seat, struct share *share, uint32_t bytes);
/* The chunk is off the wire. `delivered` is zero if it did not arrive. */
void gate_pass(struct gate_seat *seat, uint64_t ticket, uint32_t delivered);
/* Ends a link's round: measures, and wakes whoever is next. */
void gate_settle(struct gate_seat *seat, bool busy, uint64_t round_trip_ns, uint64_t now_ns);
uint64_t gate_deadline(const struct gate_seat *seat);

static inline bool gate_is_private(const struct gate_seat *seat)
{
	return seat->gate && seat->gate->communicators == 1;
}

static inline bool gate_holds_back(const struct gate_seat *seat)
{
	return list_linked(&seat->in_queue);
}

static inline bool gate_concerns(const struct gate_seat *seat)
{
	return list_linked(&seat->in_busy) || gate_holds_back(seat);
}
