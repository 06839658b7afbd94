/*
 * A rank's side of a segment: posting operations, advancing them, and noticing when they cannot
 * end. It takes the time as an argument and leaves sleeping and locking to its caller, which lets
 * one thread at a time in.
 */
#pragma once

#include "base/list.h"
#include "base/spin.h"
#include "ipc/collective.h"
#include "ipc/pair.h"
#include "ipc/ties.h"

#define MEMBER_MAX_MESSAGES 1024 /* pending sends, and pending receives */
#define ARENA_CELL_BYTES KIB
#define ARENA_WORDS (ARENA_BYTES / ARENA_CELL_BYTES / 64)

/*
 * A small meeting on a lone site can lend the members its scratch, for work that they do by other
 * means. The member and the poster take these steps in turn.
 */
enum loan_step {
	LOAN_NONE,
	LOAN_ASKED,
	LOAN_GRANTED,  /* the member's: nobody uses the scratch, so the poster may fill its part */
	LOAN_FILLED,   /* the poster's: only now does the operation show in the ring */
	LOAN_MET,      /* the member's: all have filled theirs, and agree on the arguments */
	LOAN_RETURNED, /* the poster's: it reads no more, and the operation ends */
};

struct operation {
	/* The poster's. Buffers are described as private or shared. */
	struct descriptor descriptor;
	const void *input;
	void *output;
	const struct block_row *table; /* kept until the operation ends */
	bool small;		       /* a collective whose `input_bytes` may ride in the ring */
	uint64_t input_bytes;
	uint64_t timeout_ns; /* zero for the member's */
	uint64_t began_ns;   /* for status; or zero */
	uint32_t weight;     /* how many operations its latency stands for */
	_Atomic enum loan_step loan;

	/* Set when it ends. */
	int result;
	uint32_t source;
	uint64_t received_count;
	uint64_t matched_mark; /* a receive's; see trace_ring.h */

	struct list node;
	uint64_t sequence; /* a collective's */
	uint32_t entry;	   /* a message's id */
	struct pair_run *run;
	uint64_t stalled_since_ns; /* zero after progress */
	uint64_t timed_since_ns;   /* when a watch first saw it with its present timeout; or zero */
	struct attention attention;
	struct operation_tie tie; /* the poster sets or clears its book */
};

/* Which of the mailbox's entries and arena cells are taken. */
struct mailbox_use {
	uint16_t *free,
		*lingering; /* indices; lingering are eager sends not known to be received */
	uint32_t free_count, lingering_count, reclaim_at, high_water;
	uint32_t promised; /* eager sends that have their cells, and have yet to linger */
	uint64_t cells[ARENA_WORDS];
};

/* What the member has made of the segment's departures. */
struct departures_seen {
	uint32_t count;
	uint32_t timed_count; /* `count`, as of `latest_ns` */
	uint64_t latest_ns;
	uint32_t earliest_rank; /* the one that had done the fewest collectives */
	uint64_t earliest_done;
	int dead_rank; /* or -1 */
	uint64_t dead_since_ns;
};

struct member {
	struct site site;
	struct member_area *area;
	uint32_t rank;
	uint64_t timeout_ns;
	/* Called once for each operation, from within a member_ call, when its buffers are free. */
	void (*ended)(struct member *member, struct operation *operation);

	struct list collectives;   /* in order; those up to `published` are in the ring */
	struct operation *backlog; /* the first that is not */
	uint64_t posted, published;
	uint64_t all_done; /* every member is known to have done this many */
	bool inline_pending;
	struct collective head;

	struct list messages;
	uint32_t sends, receives;
	uint32_t expected; /* the entry in which the last eager sender is likely to send again */
	struct mailbox_use mailbox;
	struct pair_run *runs[2 * MAX_SLOTS]; /* idle ones; allocated on first use */
	uint32_t idle_runs;
	uint64_t activity; /* of the site's pairs, at the last watch */

	struct list tied;      /* operations with a book, oldest first */
	struct tie_book *book; /* theirs */
	uint32_t held_messages, last_tie, failures_seen;
	struct lane *launched; /* while the daemon runs it; the lists above then mirror that */

	struct departures_seen gone;
	uint64_t next_watch_ns, next_complaint_ns, failed_since_ns;
	const struct operation *complained_of;
	uint64_t verdict_due_ns;
	bool daemon_lost;     /* set by the caller: the daemon is dead, so it holds nothing */
	struct fault failure; /* what failed operations ended with */
};

/* The site has been opened. member_destroy() accepts a member that is zeroed apart from it. */
int member_init(struct member *member, uint64_t timeout_ns,
		void (*ended)(struct member *member, struct operation *operation));
void member_destroy(struct member *member);

/* Whether so many more messages may be posted. */
int member_check_room(const struct member *member, uint32_t sends, uint32_t receives,
		      struct fault *fault);
/* After a zero result `ended` follows, perhaps within the call. Otherwise `fault` says why not. */
int member_post(struct member *member, struct operation *operation, struct fault *fault);

/*
 * For a small operation that may end within its call, and then needs no `struct operation`. The
 * site has not failed. Those that return false have done nothing.
 */

/* Puts a collective, with its input, in the ring of a lone site, if this member is idle. Before the
 * member is used for anything else, it must be ended or adopted. */
bool member_show(struct member *member, const struct descriptor *descriptor, const void *input,
		 uint64_t input_bytes, uint64_t began_ns);
/* Once none is absent. False unless every member's is as `plan` expects. */
bool member_end_shown(struct member *member, const struct plan *plan, const void *input,
		      void *output);
/* Wakes those that it was the last to be awaited by, which ending or adopting it also does. */
void member_announce_shown(struct member *member);
/* In place of member_post(). */
void member_adopt(struct member *member, struct operation *operation);

/* The other members that have yet to post the collective at the head. */
static inline uint64_t member_absent(const struct member *member)
{
	const struct site *site = &member->site;
	uint64_t sequence = member->head.sequence, absent = 0;

	for_each_bit(other, site->everyone & ~BIT(site->self))
		if (stamp_sequence(atomic_load(&site_ring_entry(site, other, sequence)->stamp)) !=
		    sequence)
			absent |= BIT(other);
	return absent;
}

/* Sends, if it can be eager. */
bool member_send_now(struct member *member, const struct descriptor *descriptor, const void *input,
		     uint64_t began_ns);

/* Zeroed before the first try. */
struct receipt {
	uint32_t source;
	uint64_t count;
	bool needs_posting; /* no later try would succeed */
	uint32_t last_seen; /* the newest send that did not fit */
};

/* Receives an eager message that has come already. The member is idle. */
bool member_receive_now(struct member *member, const struct descriptor *descriptor, void *output,
			struct receipt *receipt);

/* For ranks that share cores: each says where it runs, and a waiter yields only to one that it
 * needs. */
static inline void member_note_core(struct member *member, int core)
{
	if (atomic_load_explicit(&member->area->core, memory_order_relaxed) != (uint32_t)core + 1)
		atomic_store_explicit(&member->area->core, (uint32_t)core + 1,
				      memory_order_relaxed);
}

/* Where these members are, where a message's peer is, and where those are whom the pending
 * operations need. */
enum proximity member_awaited(const struct member *member, uint64_t members);
enum proximity member_awaited_for(const struct member *member, int peer);
enum proximity member_awaited_for_all(const struct member *member);

/* Gives a pending operation the `began_ns` that it was posted without. */
void member_date(struct member *member, struct operation *operation, uint64_t now_ns);

/* One bounded piece of work; true if anything moved. Without `claim`, rounds that anyone could
 * run are left to a waiting member or to the daemon. */
bool member_progress(struct member *member, bool claim);

/*
 * Call whenever there is nothing to do, and by the time that it returns. It fails the site for
 * ranks that have gone, reports stalls to the daemon, and ends the operations of a failed site.
 */
uint64_t member_watch(struct member *member, uint64_t now_ns);
/* Fails the site if an operation that is yet to be posted needs a rank that has gone. */
void member_foresee(struct member *member, struct operation *operation);
/* Whether every member has ended all the collectives before this one. */
bool member_all_reached(const struct member *member, uint64_t sequence);
/* The error that has failed the site or will, if any. */
int member_check(struct member *member, struct fault *fault);

/* Ends the pending operations, as if the process had died; it may do nothing more but leave. False,
 * with nothing done, if others may be touching their buffers or the site has failed. */
bool member_abandon(struct member *member);

/* Whether a pending operation may still touch this mapping of another member's memory. */
bool member_uses(const struct member *member, const char *base, uint64_t bytes);

static inline bool member_is_idle(const struct member *member)
{
	return list_empty(&member->collectives) && list_empty(&member->messages) &&
	       !member->launched;
}

/* Says that this member's going will be no death, unless it has operations pending. */
static inline bool member_leave_if_idle(struct member *member)
{
	if (member_is_idle(member))
		atomic_store(&member->area->leaving, 1);
	return member_is_idle(member);
}
