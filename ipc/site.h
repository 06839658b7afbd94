/*
 * One participant's view of a segment: a member's, or the daemon's. It holds the private copy of
 * every size, and the protocols for waking and failing. It makes no system call: its host does.
 */
#pragma once

#include "base/fold.h"
#include "ipc/segment.h"

#define SITE_DAEMON SITE_MAX_RANKS

struct plan_store;
struct site;

struct site_host {
	/* Where `bytes` of a member's shared buffer are. -ESRCH if that member has gone. */
	int (*resolve)(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		       uint64_t bytes, char **address);
	void (*wake)(struct site *site, uint32_t member, uint32_t whom);
	void (*ring_daemon)(struct site *site);
};

struct site {
	const struct site_host *host;
	struct segment_header *header;
	struct member_area *members;
	struct departure *departures;
	struct block_row *tables;
	char *scratch, *staging, *bounce;
	struct mailbox *mailboxes;

	struct topology *topology;
	struct tuning tuning;
	char name[NAME_BYTES];
	uint32_t index, member_count;
	uint64_t everyone;
	uint32_t self; /* a member's index, or SITE_DAEMON */
	uint32_t holds;
	uint32_t entries_walked;  /* wraps; for bounding work on lists of messages */
	_Atomic bool has_raised;  /* this participant has written its one fault */
	struct plan_store *plans; /* the daemon's, if the site runs a graph */
	uint64_t plans_made;
	struct fold_source *fold_sources; /* room for the widest fold */
};

/* Takes the topology, even on failure. site_close() accepts a zeroed or half-opened site. */
int site_open(struct site *site, const struct site_host *host, void *segment,
	      struct topology *topology, uint32_t index, const struct tuning *tuning,
	      const char *name, uint32_t self);
void site_close(struct site *site);

static inline uint32_t site_rank(const struct site *site, uint32_t member)
{
	return topology_rank(site->topology, site->index, member);
}

static inline bool site_has_rank(const struct site *site, uint32_t rank)
{
	return site->topology->site_of[rank] == site->index;
}

static inline bool site_is_alone(const struct site *site)
{
	return site->topology->sites == 1;
}

static inline struct ring_entry *site_ring_entry(const struct site *site, uint32_t member,
						 uint64_t sequence)
{
	return &site->members[member].ring[sequence % RING_DEPTH];
}

static inline struct block_row *site_table(const struct site *site, uint32_t member,
					   uint64_t sequence)
{
	return site->tables +
	       ((uint64_t)member * RING_DEPTH + sequence % RING_DEPTH) * site->topology->ranks;
}

/*
 * Waking. Whoever stops polling sets its word (`armed`, or clears `daemon_polling`) and then looks
 * for work once more. Whoever makes work publishes it and then reads those words. All four
 * accesses are sequentially consistent, so one of the two sees the other.
 */
void site_wake_armed(struct site *site, uint64_t members);
void site_ring_daemon(struct site *site);

static inline void site_wake(struct site *site, uint64_t members)
{
	if (members & atomic_load(&site->header->followed))
		site_ring_daemon(site);
	members &= atomic_load(&site->header->armed);
	if (members)
		site_wake_armed(site, members);
}

/* Whether one of these members is waiting, and so will claim what is ready. A followed
 * member does not count: its work must go on if it is stopped in that wait. */
bool site_has_claimer(const struct site *site, uint64_t members);

/* The daemon goes by its own word too, since a client could clear the one in the segment. */
static inline bool site_daemon_gave_up(const struct site *site)
{
	return site->self == SITE_DAEMON && site->has_raised;
}

static inline bool site_failed(const struct site *site)
{
	return atomic_load(&site->header->failed_by) != 0 || site_daemon_gave_up(site);
}

/* The first fault stands. Any thread may call it. Returns the fault's code. */
int site_fail(struct site *site, const struct fault *fault);
int site_fail_as(struct site *site, int code, const char *format, ...) PRINTF_LIKE(3, 4);
/* The segment holds something that the library would not have written. */
int site_fail_corrupt(struct site *site, const char *what);
/* Copies the fault of a failed site, and returns its code. */
int site_failure(const struct site *site, struct fault *fault);

/*
 * Buffers are touched only within a hold. A hold publishes `busy` and then reads the abort word;
 * a failed member sets the abort word and then waits for `busy` to clear. False once failed.
 */
bool site_hold(struct site *site);
void site_release(struct site *site);
/* Another participant that is within a hold, or -1. */
int site_find_holder(const struct site *site);

/* Start a fault's text: "all-reduce 3 on communicator tp0", "send to rank 1 (tag 7) on ...". */
void site_describe_collective(const struct site *site, struct fault *fault, int code,
			      enum operation_kind kind, uint64_t sequence);
void site_describe_message(const struct site *site, struct fault *fault, int code, uint32_t rank,
			   const struct descriptor *descriptor);
