/* What the parts of relays/ share. Sets of ends have a bit for each. */
#pragma once

#include "base/clock.h"
#include "plan/packed/packed.h"
#include "proxy/engine/relays/wire.h"
#include "proxy/engine/state.h"

#define LEADER 0
#define FORESTS_KEPT (2 * WIRING_MAX_ENDS)

struct known_forest {
	struct flow flow;
	struct forest forest;
	bool is_worthwhile;
};

/* Keeps an end out of use, for twice as long each time that it disappoints. */
struct backoff {
	uint64_t until_ns;
	uint32_t strikes;
};

/* A spell over which the traffic of the node's own jobs is weighed. Zeroed is none. */
struct load {
	uint64_t since_ns, own_bytes;
};

/* The packed collective at the head. */
struct slices {
	uint32_t first_round;
	uint32_t relays;	   /* in its forest */
	uint64_t patience_ns;	   /* for one round, once no rank holds it up */
	bool is_switching;	   /* it begins again once the old transfers have ended */
	struct slice_frame *early; /* offers that came before their receives were armed */
	uint32_t early_count, early_capacity;
};

/* Only at the leader. */
struct leadership {
	struct headway headways[WIRING_MAX_ENDS];
	uint32_t uninformed;   /* members that have not been sent the ruling */
	uint64_t waiting_ns;   /* since when no rank has held up the next commit; or zero */
	bool has_called_roll;  /* in that time */
	bool has_committed;    /* in this generation */
	uint32_t candidates;   /* unavailable relays that are taken up if everyone hears them */
	uint32_t on_probation; /* those that answered when they were dropped, so must sit it out */
	struct backoff retries[WIRING_MAX_ENDS];
};

/* Only at a relay. */
struct relay {
	struct segment_header header; /* no rank shares it: it serves holds and failures */
	struct run_board board;
	struct plan plan;
	struct signature signature; /* of the head */
	uint32_t ended;		    /* neighbours that need it no more */
	uint32_t unanswered;	    /* members */
	uint32_t rolls[WIRING_MAX_ENDS];
	uint64_t last_sequence;
	struct load load;
	uint64_t relayed_bytes; /* when that spell began */
};

enum hop_stage {
	HOP_ASKING, /* the next end toward the sender has yet to be told */
	HOP_ASKED,
	HOP_READY, /* that end has it */
	HOP_FETCHING,
	HOP_OFFERING, /* the next end toward the receiver has yet to be told */
	HOP_OFFERED,
	HOP_ENDING, /* it has been cancelled, and the link may still touch its memory */
	HOP_IDLE,
};

/* One end's part in moving a piece: fetching it, having it fetched, or the one and then the other.
 */
struct hop {
	struct piece piece;
	struct hosted *hosted;
	char *data;
	enum hop_stage stage;
	struct link_transfer on_link;
	uint64_t due_ns;  /* when it is given up, or NEVER */
	uint32_t refuser; /* the end to blame if it is given up */
	struct list in_hops, in_stirred;
	/* Once it is idle again, and no link knows it. */
	void (*ended)(struct hop *hop, bool is_whole);
};

struct detours {
	struct map by_ticket;
	struct list hops;
	struct list stirred; /* hops with something to do */
	uint64_t next_due_ns;

	struct list splits, spare_splits;
	uint32_t split_count;
	uint64_t tickets;
	struct backoff shunned[WIRING_MAX_ENDS];

	struct list errands, spare_errands;
	uint64_t cells_taken; /* of the buffer */
	uint32_t forgotten;   /* receivers that have yet to be told FRAME_PIECES_FORGOTTEN */
	bool has_resigned;
	struct load load;
	bool is_busy; /* by that */
};

struct wired {
	struct hosted *hosted;
	struct wiring wiring;
	uint32_t neighbours;
	struct pin_range buffer; /* the first DETOUR_BUFFER_BYTES are for pieces */
	struct known_forest *forests[FORESTS_KEPT]; /* latest first; allocated on first use */

	struct ruling ruling;  /* a relay knows only the generation and who is unavailable */
	struct headway told;   /* to the leader */
	uint32_t silent, gone; /* as in a headway */
	uint32_t uncalled;     /* relays that have not been sent this roll call */
	uint32_t seen_to_go;   /* and not announced since; a handover may forget it */
	uint64_t timeout_ns;   /* as in a headway */
	struct slices slices;
	struct leadership leader;
	struct relay *relay;
	struct detours detours;

	uint64_t alarm_ns;
	struct list in_alarms;
	struct wiring_report counts;
};

static inline uint32_t end_bit(uint64_t end)
{
	return (uint32_t)BIT(end);
}

static inline uint32_t all_members(const struct wired *wired)
{
	return (uint32_t)low_bits(wired->wiring.members);
}

static inline uint32_t all_relays(const struct wired *wired)
{
	return (uint32_t)low_bits(wired->wiring.ends) & ~all_members(wired);
}

static inline bool is_leader(const struct hosted *hosted)
{
	return hosted->site.index == LEADER;
}

static inline bool head_is_packed(const struct hosted *hosted)
{
	return hosted->network.run && hosted->network.run->plan->is_packed;
}

/* wired.c */
/* For wired_progress(), which forgets the last: the site is heated by then. */
void wired_wake_by(struct hosted *hosted, uint64_t due_ns);
/* Room for a frame, as from peer_reserve(). */
void *wired_reserve(struct hosted *hosted, uint32_t end, enum wired_frame_kind kind, size_t bytes);
/* False if the link is full. What is said to a lost end counts as said. */
bool wired_say(struct hosted *hosted, uint32_t end, enum wired_frame_kind kind, uint64_t word);
void backoff_strike(struct backoff *backoff, uint64_t now_ns);

/* forests.c */
/* Good until the next call. NULL, with the site failed, if there is no memory. */
const struct known_forest *forests_find(struct hosted *hosted, const struct flow *flow);
/* How long the forest takes for so many bytes. */
uint64_t forest_time_ns(const struct forest *forest, uint64_t bytes);
uint32_t wiring_neighbours(const struct wiring *wiring, uint32_t end);

/* slices.c */
/* Stops the head's network phase, which begins again at `first_round` with the present ruling. */
void slices_switch(struct hosted *hosted, uint32_t first_round, bool cancels);
/* True if a switch has been completed. */
bool slices_resume(struct hosted *hosted);
void slices_take_offer(struct hosted *hosted, const struct slice_frame *offer);
struct transfer *slices_find_source(struct hosted *hosted, uint64_t source);

/* commits.c */
bool commits_progress(struct hosted *hosted);
/* False for one that makes no sense. */
bool commits_take_ruling(struct hosted *hosted, const struct ruling *ruling);
void commits_take_pong(struct hosted *hosted, uint32_t end, uint64_t roll);
/* Has this member find out whether it hears these relays. */
void commits_call(struct hosted *hosted, uint32_t relays);

/* leader.c */
/* Acts on the headways. */
void leader_decide(struct hosted *hosted);
/* Tells the members. True if it told any. */
bool leader_inform(struct hosted *hosted);
/* For relays that answer, and yet are of no use. */
void leader_suspend(struct hosted *hosted, uint32_t relays, const char *why);
void leader_note_found(struct hosted *hosted, uint32_t end);

/* losses.c */
void losses_record(struct hosted *hosted, uint32_t end, const char *why);

/* relay.c */
bool relay_progress(struct hosted *hosted);
/* Turns to the offer's collective, if that is a later one. False if the offer makes no sense. */
bool relay_follow(struct hosted *hosted, const struct slice_frame *offer);
/* Makes the head's plan, all but its forest. Fails the site if it cannot. */
bool relay_plan(struct hosted *hosted);
void relay_take_ping(struct hosted *hosted, uint32_t from, uint64_t word);
void relay_resign(struct hosted *hosted, const struct fault *cause);

/* load.c */
/* Has a relay that gets next to nothing of its links ask the members to do without it. */
void load_watch_relay(struct hosted *hosted);
/* Whether pieces of others' sends had better go elsewhere. */
bool load_is_heavy(struct hosted *hosted);

/* hops.c */
/* The caller has filled in the piece, `data`, `due_ns` and `ended`. Fails the site if it cannot. */
bool hop_begin(struct hosted *hosted, struct hop *hop);
/* Gives the piece up, and tells the neighbours. `ended` follows, perhaps within this call. */
void hop_abandon(struct hop *hop);
bool hops_progress(struct hosted *hosted);
/* Those whose path has one of these ends. */
void hops_abandon_through(struct hosted *hosted, uint32_t ends);
void hops_take_word(struct hosted *hosted, uint32_t from, uint32_t kind, uint64_t word);
struct link_transfer *hops_find_source(struct hosted *hosted, const struct engine_link *link,
				       uint64_t ticket);

/* splits.c */
bool splits_progress(struct hosted *hosted);
/* Their rounds go back to waiting for a fetch. */
void splits_abandon(struct hosted *hosted, bool all);
/* Has pieces avoid that end for a while. */
void splits_shun(struct hosted *hosted, uint32_t end);
/* The same, briefly: it has refused one. */
void splits_avoid(struct hosted *hosted, uint32_t end);
/* Asks again for what that sender has forgotten. */
void splits_ask_again(struct hosted *hosted, uint32_t sender);
/* The ends that pieces are on their way through. */
uint32_t splits_relays(const struct hosted *hosted);
void splits_free(struct detours *detours);

/* errands.c */
/* These two are false for a frame that makes no sense. */
bool errands_take_request(struct hosted *hosted, uint32_t from, const struct piece *piece);
bool errands_take_receipt(struct hosted *hosted, uint32_t from, uint64_t source);
bool errands_progress(struct hosted *hosted);
/* Before a handover. Receivers are told afterwards. */
void errands_abandon(struct hosted *hosted);
void errands_free(struct detours *detours);
