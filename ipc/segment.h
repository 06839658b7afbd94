/*
 * The memory that a site's ranks and their daemon share, LAYOUT_VERSION. In order: the header,
 * each rank's site, each rank's departure, a member area for each local rank, their tables of
 * counts, the collectives' scratch, the slots' staging, the daemon's bounce area for one-sided
 * transfers of device memory, a mailbox for every rank, and the members' trace rings.
 *
 * Members trust each other. The daemon trusts nothing here: it keeps sizes privately, and checks
 * each index that it reads.
 */
#pragma once

#include <stdatomic.h>

#include "base/text.h"
#include "ipc/descriptor.h"
#include "ipc/lane_layout.h"
#include "ipc/segment_format.h"
#include "ipc/segment_timings.h"
#include "ipc/tie_layout.h"
#include "ipc/waits.h"
#include "plan/plan.h"

#define OWN_LINE _Alignas(CACHE_LINE)

#define RING_DEPTH 8
#define INLINE_BYTES (8 * KIB)

#define MAILBOX_ENTRIES 3072
#define MESSAGE_INLINE_BYTES 544
#define MESSAGE_EAGER_BYTES (32 * KIB)
#define ARENA_BYTES MIB
#define BOUNCE_BYTES (8 * MIB)

/* A member's operations, numbered for ties and lanes: its mailbox, and then its ring. */
#define TIE_SLOTS (MAILBOX_ENTRIES + RING_DEPTH)

/* How far a plan has come. Claims carry the run's ticket, so a late claimer cannot hit its heir. */
struct run_board {
	struct claimed_phase {
		OWN_LINE _Atomic uint64_t cursor;      /* ticket << 32 | the next round to claim */
		_Atomic uint32_t done[PLAN_MAX_DEPTH]; /* by round modulo the depth: round + 1 */
	} gather, spread;
	OWN_LINE _Atomic uint32_t network_rounds;
};

/* Rounds of its own steps that one member has done. */
struct run_marks {
	OWN_LINE _Atomic uint32_t loaded;
	_Atomic uint32_t stored, gathered;
};

/* A collective. The stamp, the signature and a tiny payload arrive in one cache line. */
struct ring_entry {
	struct run_board board; /* the first member's serves the whole site */
	struct run_marks marks;
	OWN_LINE struct descriptor descriptor;
	_Atomic uint64_t stamp; /* sequence * 2, plus one if the input is inline */
	uint64_t reserved;
	char payload[INLINE_BYTES];
};

enum message_state {
	MESSAGE_FREE,
	MESSAGE_POSTED,
	MESSAGE_MATCHED, /* waits for slots */
	MESSAGE_RUNNING,
	MESSAGE_ARRIVED, /* a receive whose eager partner holds the data */
	MESSAGE_DONE,
	MESSAGE_WAITING, /* for its dependencies; it is in no inbox yet */
};

/* A send or a receive. Its id is rank * MAILBOX_ENTRIES + index + 1, so zero ends a list. */
struct message_entry {
	OWN_LINE struct descriptor descriptor;
	_Atomic uint32_t state;
	_Atomic uint32_t next; /* in an inbox or a match list */
	uint32_t partner;
	union {
		uint16_t board;	    /* running: member * MAX_SLOTS + slot */
		uint16_t following; /* an eager send: the index that its rank is likely to use next
				     */
	};
	uint8_t held[2]; /* a matched receive: the pair's slots plus one, by MESSAGE_SENDER... */
	union {
		char payload[MESSAGE_INLINE_BYTES];
		struct {
			uint64_t matched_count;	  /* receives */
			_Atomic uint32_t offered; /* remote sends: rounds that can be fetched */
			/* Sends between sites: it took its slot early (plan/pair_order.h). At the
			 * sender this is cleared once the receiver has begun to fetch. */
			_Atomic uint32_t early;
			uint64_t matched_mark; /* receives: the send's `trace_mark` */
		};
	};
};

/* A rank writes its own. For a rank of another site the daemon mirrors what is sent here, entry
 * for entry, so a sender's free entries and arena are its credit at every receiver. */
struct mailbox {
	struct message_entry entries[MAILBOX_ENTRIES];
	char arena[ARENA_BYTES]; /* eager payloads */
};

struct entry_list {
	uint32_t head, tail;
};

struct match_table {
	OWN_LINE _Atomic uint32_t inbox;   /* newest first; anyone pushes */
	OWN_LINE _Atomic uint32_t lock;	   /* only ever tried, by the receiver or the daemon */
	_Atomic uint32_t tried_epoch;	   /* slot_epoch when the waiting pairs were last tried */
	struct entry_list arrivals;	   /* taken from the inbox, and not yet looked at */
	struct entry_list sends, receives; /* unmatched, oldest first */
	struct entry_list waiting;	   /* matched receives, in the order of pair_order.h */
};

/* A matched message, as all who work on it need it. */
struct pair {
	uint32_t send,
		receive;      /* entry ids; a remote receive's is that of its rank's first entry */
	uint32_t sender_slot; /* plus one, where the sender holds a slot other than this one */
	uint32_t reserved;
	uint64_t bytes;
	struct buffer_ref input, output;
};

struct slot {
	struct run_board board;
	struct run_marks marks[2];
	OWN_LINE _Atomic uint32_t ticket; /* zero unless the slot holds a running pair's board */
	uint32_t last_ticket;
	struct pair pair;
};

/* A member tells the daemon which of its operations has made no progress. */
struct complaint {
	_Atomic uint32_t serial;
	uint32_t expired; /* the timeout has passed: it wants a verdict */
	uint32_t message; /* an entry id, or zero for the collective */
	/* The daemon's answer: this rank, less one, has matched the message and is busy. */
	_Atomic uint32_t excused_by;
	uint64_t sequence;
	uint64_t waited_ns, timeout_ns;
	struct signature signature;
};

struct participant {
	OWN_LINE _Atomic uint32_t busy; /* may be touching members' buffers */
	OWN_LINE struct fault fault;	/* read if failed_by names this participant */
};

struct member_area {
	OWN_LINE _Atomic uint64_t collectives_done;
	OWN_LINE _Atomic uint32_t claiming; /* it is waiting, and will claim what is ready */
	_Atomic uint32_t leaving;	    /* its going is no death */
	_Atomic uint64_t collectives_posted, messages_done;
	_Atomic uint32_t sends_pending, receives_pending;
	_Atomic uint32_t entries_used;	   /* no entry past these has been posted */
	OWN_LINE _Atomic uint32_t sleeper; /* enum sleeper: whom to wake while it is armed */
	_Atomic uint32_t core;		   /* where it last posted or waited, plus one; a hint */
	struct complaint complaint;
	OWN_LINE _Atomic uint32_t slots_busy;
	struct participant participant;
	struct match_table match;
	OWN_LINE struct wait_board waits;
	OWN_LINE struct underway collectives_underway[RING_DEPTH]; /* as in the ring */
	struct timings timings;
	struct ring_entry ring[RING_DEPTH];
	struct slot slots[MAX_SLOTS];
	struct underway messages_underway[MAILBOX_ENTRIES]; /* as in the mailbox */

	OWN_LINE _Atomic uint64_t tied[TIE_SLOTS / 64 + 1]; /* a bit for each tie in use */
	struct tie ties[TIE_SLOTS];
	OWN_LINE _Atomic uint32_t has_lane;
	struct lane_spec lane;
	OWN_LINE struct lane_cursor lane_cursor;
	_Atomic uint32_t lane_steps[TIE_SLOTS]; /* the step that each is, plus one */
};

static inline uint32_t tie_slot_of_collective(uint64_t sequence)
{
	return MAILBOX_ENTRIES + sequence % RING_DEPTH;
}

/* For an edge of one of this member's operations. Any edge is safe. */
static inline bool edge_is_met(struct mark_board *board, const struct member_area *area,
			       uint64_t edge)
{
	uint64_t target = edge_target(edge);
	const struct tie *earlier = &area->ties[target % EDGE_ORDER_SLOTS % TIE_SLOTS];

	if (!(target & EDGE_IS_ORDER))
		return atomic_load(&mark_of(board, target)->ticket) != target;
	return atomic_load(&earlier->phase) == TIE_STARTED ||
	       atomic_load(&earlier->serial) != (uint32_t)(target / EDGE_ORDER_SLOTS);
}

enum departure_kind {
	RANK_PRESENT,
	RANK_LEFT,
	RANK_DIED,
};

enum fate {
	FATE_UNKNOWN,
	FATE_DIED,
	FATE_LEFT,
	FATE_DAEMON_LOST, /* it may live, but can never use this communicator again */
	FATE_UNREACHABLE, /* it may live, and think the same of this site */
};

/* Written by the daemon, once all that the rank sent here has arrived. */
struct departure {
	_Atomic uint32_t kind;
	/* For regrouping, and so written at once, and after a failure too. It fails nothing. */
	_Atomic uint32_t fate;
	uint64_t collectives_done;
};

struct segment_header {
	uint32_t layout_version, ranks, site, reserved;
	struct tuning tuning;
	char name[NAME_BYTES];

	/* Read at every step and seldom written. */
	OWN_LINE _Atomic uint32_t failed_by; /* the abort word: a participant's index plus one */
	_Atomic uint32_t departures;	     /* how many there have been */
	_Atomic uint32_t daemon_polling, daemon_rung;
	_Atomic uint32_t daemon_needed; /* a waiting member cannot claim, so the daemon must */
	_Atomic uint64_t armed; /* members that nobody is polling for: wake them after progress */
	_Atomic uint64_t followed; /* members with ties or a lane: ring the daemon for them too */
	_Atomic uint64_t traced;   /* members that are to record their operations */

	OWN_LINE _Atomic uint32_t slot_epoch; /* raised when a waiting pair may be able to start */
	_Atomic uint32_t daemon_wants_slot;   /* for a send to another site */
	_Atomic uint64_t slot_waiters;	      /* receivers with such pairs */
	OWN_LINE _Atomic uint32_t daemon_inbox; /* entries that another site must hear about */
	struct participant daemon;
};

_Static_assert(sizeof(struct message_entry) == 640, "layout");
_Static_assert(offsetof(struct ring_entry, payload) % CACHE_LINE == 32, "layout");
_Static_assert(offsetof(struct segment_header, failed_by) == 128, "layout");

struct segment_layout {
	uint64_t site_of, departures, members, tables, scratch, staging, bounce, mailboxes, end;
};

struct segment_layout segment_layout(const struct topology *topology, uint32_t site,
				     const struct tuning *tuning);

/* For a reader that knows the communicator's size, and has no topology. */
const struct member_area *segment_members(const void *segment, uint32_t ranks);

static inline const uint32_t *segment_site_of(const struct segment_header *header)
{
	return (const uint32_t *)(header + 1);
}
