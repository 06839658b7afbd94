/*
 * The values that one-sided calls take, on the host (rma.h) and in kernels (device.h), and the
 * memory that both share with the daemon. It is C and CUDA C++.
 */
#ifndef RAILYARD_RMA_TYPES_H
#define RAILYARD_RMA_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define RAIL_INLINE static inline __host__ __device__
#else
#define RAIL_INLINE static inline
#endif

#define RAIL_MAX_DOMAINS 16	    /* that a rank may have on one communicator */
#define RAIL_MAX_WINDOWS 64	    /* of a domain */
#define RAIL_MAX_CONTEXTS 64	    /* of a domain */
#define RAIL_MAX_SIGNALS 65536	    /* of a context; and as many counters */
#define RAIL_MAX_BARRIERS 256	    /* of a context */
#define RAIL_MAX_RING_ENTRIES 65536 /* of a context */

/* The same number on every rank, never zero, and not used again in its domain. */
typedef uint32_t rail_window;

/* Each is ordered by node, and then by rank, except the world, which is ordered by rank. */
typedef enum rail_team {
	RAIL_TEAM_WORLD,
	RAIL_TEAM_NODE, /* the ranks that share this one's segment: one user's, on one node */
	RAIL_TEAM_RAIL, /* those with this one's index in their node teams */
	RAIL_TEAMS,
} rail_team;

typedef enum rail_barrier_kind {
	RAIL_BARRIER_COUNTING, /* every member has entered; their puts may still be under way */
	RAIL_BARRIER_RELEASE,  /* and what they put here before, on this context, is visible */
} rail_barrier_kind;

typedef struct rail_peer {
	uint32_t team, index;
} rail_peer;

typedef struct rail_place {
	rail_window window;
	uint64_t offset;
} rail_place;

#define RAIL_NOTIFY_WEAK 1u   /* the signal covers its own put */
#define RAIL_NOTIFY_STRONG 2u /* and all earlier puts and signals to that peer on that context */
#define RAIL_NOTIFY_COUNTER                                                  \
	4u /* a counter here rises by one when the transfer is complete here \
	    */

/* Who hears of a transfer. Make one with the functions below. */
typedef struct rail_notify {
	uint32_t flags, signal, counter;
	uint64_t add;
} rail_notify;

RAIL_INLINE rail_peer rail_in_team(rail_team team, uint32_t index)
{
	rail_peer peer = { (uint32_t)team, index };

	return peer;
}

RAIL_INLINE rail_peer rail_in_world(uint32_t rank)
{
	return rail_in_team(RAIL_TEAM_WORLD, rank);
}

RAIL_INLINE rail_place rail_at(rail_window window, uint64_t offset)
{
	rail_place place = { window, offset };

	return place;
}

RAIL_INLINE rail_notify rail_quiet(void)
{
	rail_notify notify = { 0, 0, 0, 0 };

	return notify;
}

RAIL_INLINE rail_notify rail_weak(uint32_t signal, uint64_t add)
{
	rail_notify notify = { RAIL_NOTIFY_WEAK, signal, 0, add };

	return notify;
}

RAIL_INLINE rail_notify rail_strong(uint32_t signal, uint64_t add)
{
	rail_notify notify = { RAIL_NOTIFY_STRONG, signal, 0, add };

	return notify;
}

RAIL_INLINE rail_notify rail_counted(rail_notify notify, uint32_t counter)
{
	notify.flags |= RAIL_NOTIFY_COUNTER;
	notify.counter = counter;
	return notify;
}

/* Whether `value` has reached `least`, in their low `bits` bits (2 to 64). Right across a wrap, as
 * long as the two are less than half the range apart. */
RAIL_INLINE int rail_reached(uint64_t value, uint64_t least, uint32_t bits)
{
	return !((value - least) >> (bits - 1) & 1);
}

typedef struct rail_shape {
	uint32_t contexts;
	uint32_t signals, counters, barriers, ring_entries; /* of each context */
} rail_shape;

/* A domain as kernels see it. Pass it by value. rail_rma_arm() fills it in. */
typedef struct rail_dev {
	size_t size;
	uint64_t timeout_ns; /* of a wait without progress; a kernel may change its own copy */
	rail_shape shape;
	uint32_t team_size[RAIL_TEAMS], team_index[RAIL_TEAMS];

	/* The rest is not for programs. */
	uint32_t lane_bytes, cursor_bytes, reserved;
	char *area;  /* host memory that the daemon sees */
	char *state; /* the posters' own memory, which alone they read-modify-write */
	void *owner;
} rail_dev;

/* ---- Shared memory. Not for programs, though it is compiled into their kernels. ----
 *
 * An area is a head, a lane for each context, and a word for each rank. A lane is its progress, its
 * slots (signals, counters, barriers) and its ring. The state is a line for claiming the complaint,
 * a cursor for each context, and the world ranks of the node team and the rail team. A cursor is
 * followed by a base for each slot and a shadow for each signal.
 */

#define RAIL_LINE 64
#define RAIL_NODE_TEAM_ROOM 64

enum rail_entry_kind {
	RAIL_ENTRY_PUT = 1,
	RAIL_ENTRY_VALUE,
	RAIL_ENTRY_GET,
	RAIL_ENTRY_SIGNAL,
	RAIL_ENTRY_BARRIER, /* `signal` is its number, and `add` its kind */
};

struct rail_entry {
	uint64_t remote_offset;
	uint64_t local_offset; /* or the value */
	uint64_t bytes, add;
	uint32_t remote_window, local_window;
	uint32_t peer, signal, counter;
	uint16_t kind;
	uint8_t flags, team;
	uint64_t turn; /* its ticket plus one, stored last */
};

enum rail_wait_kind {
	RAIL_WAIT_SIGNAL = 1,
	RAIL_WAIT_COUNTER,
	RAIL_WAIT_BARRIER,
	RAIL_WAIT_VALUE,
	RAIL_WAIT_FLUSH,
	RAIL_WAIT_ROOM,
};

#define RAIL_ANYONE 0xffffffffu

struct rail_wait {
	uint64_t least, seen, waited_ns;
	uint32_t context, index, bits;
	uint32_t from;	     /* the rank that could end it, or RAIL_ANYONE */
	uint32_t is_refused; /* its arguments are out of range */
	uint32_t kind;	     /* stored last; zero if there is no wait */
};

struct rail_area_head {
	uint32_t error;	   /* a positive errno. Anyone may store it, and nobody clears it */
	uint32_t is_alone; /* the daemon's: rail_gone_of() shows every other rank */
	char line_0[RAIL_LINE - 8];
	uint32_t armed;	   /* the library's: kernels may post, and cannot ring the daemon */
	uint32_t sleeping; /* a host thread wants to be woken */
	char line_1[RAIL_LINE - 8];
	struct rail_wait complaint; /* the first wait that failed */
	char line_2[RAIL_LINE - sizeof(struct rail_wait)];
	struct rail_wait stall; /* one that is taking long; for status, and possibly torn */
	char line_3[RAIL_LINE - sizeof(struct rail_wait)];
};

/* The daemon's. Both count entries. */
struct rail_progress {
	uint64_t taken;	    /* they have left the ring */
	uint64_t completed; /* they, and all before them, are complete here */
	char line[RAIL_LINE - 16];
};

struct rail_cursor {
	uint64_t reserved;
	uint64_t known_taken; /* spares most posts a read of host memory */
	char line[RAIL_LINE - 16];
};

RAIL_INLINE uint32_t rail_shape_slots(const rail_shape *shape)
{
	return shape->signals + shape->counters + shape->barriers;
}

RAIL_INLINE uint32_t rail_words_in_lines(uint32_t words)
{
	return (words * 8 + RAIL_LINE - 1) / RAIL_LINE * RAIL_LINE;
}

RAIL_INLINE struct rail_area_head *rail_head_of(const rail_dev *dev)
{
	return (struct rail_area_head *)dev->area;
}

RAIL_INLINE struct rail_progress *rail_progress_of(const rail_dev *dev, uint32_t context)
{
	return (struct rail_progress *)(dev->area + sizeof(struct rail_area_head) +
					(size_t)context * dev->lane_bytes);
}

RAIL_INLINE uint64_t *rail_slots_of(const rail_dev *dev, uint32_t context)
{
	return (uint64_t *)(rail_progress_of(dev, context) + 1);
}

RAIL_INLINE struct rail_entry *rail_entry_of(const rail_dev *dev, uint32_t context, uint64_t ticket)
{
	return (struct rail_entry *)rail_progress_of(dev, context + 1) - dev->shape.ring_entries +
	       (ticket & (dev->shape.ring_entries - 1));
}

/* By world rank. The daemon sets one once that rank has gone, and all that it sent has landed. */
RAIL_INLINE uint32_t *rail_gone_of(const rail_dev *dev)
{
	return (uint32_t *)rail_progress_of(dev, dev->shape.contexts);
}

RAIL_INLINE struct rail_cursor *rail_cursor_of(const rail_dev *dev, uint32_t context)
{
	return (struct rail_cursor *)(dev->state + RAIL_LINE + (size_t)context * dev->cursor_bytes);
}

RAIL_INLINE uint64_t *rail_bases_of(const rail_dev *dev, uint32_t context)
{
	return (uint64_t *)(rail_cursor_of(dev, context) + 1);
}

RAIL_INLINE uint32_t *rail_ranks_of(const rail_dev *dev, rail_team team)
{
	return (uint32_t *)rail_cursor_of(dev, dev->shape.contexts) +
	       (team == RAIL_TEAM_RAIL ? RAIL_NODE_TEAM_ROOM : 0);
}

#endif
