/* What an engine tells the control thread for status. */
#pragma once

#include <railyard/rma_types.h>

#include "base/fault.h"
#include "ipc/tie_layout.h"
#include "plan/topology.h"
#include "proxy/meter.h"

struct rank_report {
	uint32_t rank, pid;
	bool gone;
	uint64_t collectives_posted, collectives_done; /* the difference is the ring's depth */
	uint64_t sends_pending, receives_pending, messages_done;
	uint32_t slots_busy;
};

struct operation_report {
	const char *kind, *type; /* static */
	const char *state;	 /* "waiting", "posted", "ready", "running", "done" or "failed" */
	bool is_message;
	uint32_t rank;	   /* who posted it; for a collective, the first such rank of the site */
	uint64_t sequence; /* collectives */
	int32_t peer;	   /* messages; -1 for any source */
	uint64_t tag;
	uint64_t count;
	uint64_t age_ns; /* since a rank of the site first posted it; zero if unknown */
	uint32_t rounds, rounds_done;	  /* zeros until it is known to be running */
	char waits_for[MARK_LABEL_BYTES]; /* the first dependency that has not ended, or empty */
};

/* What a domain has done. Transfers are counted when they leave its ring. */
struct domain_counts {
	uint64_t puts, gets, signals, barriers; /* a put may be of a value, and carry a signal */
	uint64_t bytes_local, bytes_remote;	/* of puts and gets: within the site, and beyond */
};

/* One rank's one-sided domain. */
struct domain_report {
	uint32_t rank, generation, windows;
	rail_shape shape;
	bool is_armed;
	uint64_t pending; /* entries that have been posted and are not complete, as far as is known
			   */
	struct domain_counts counts;
	/* Whom a slow wait of the rank's is for, with the code that its timeout would have. Code
	 * zero if there is none. */
	struct fault stall;
	uint32_t awaited; /* the first rank that the stall names, or RAIL_ANYONE */
	uint64_t waited_ns;
};

/* How device memory goes to and from other sites. */
enum device_route {
	ROUTE_NONE,
	ROUTE_DIRECT,
	ROUTE_STAGED,
};

/* What a site has done with data that is not its own ranks'. */
struct relay_counts {
	uint64_t bytes_forwarded; /* delivered to the next end */
	uint64_t bytes_reduced;	  /* of operands */
};

/* Zeroed for a site without a wiring. Sets of ends have a bit for each. */
struct wiring_report {
	bool is_relay;
	uint32_t generation;  /* how often the set of relays has changed */
	uint32_t unavailable; /* ends that do not relay at present */
	uint32_t relays_used; /* by the latest packed collective */
	uint64_t packed_collectives;
	uint64_t bytes_detoured; /* of messages to this site, that came by way of other ends */
	struct relay_counts relayed;
	struct fault last_drop; /* why a relay was last dropped; code zero if none has been */
};

#define WHY_STAGED_BYTES 256
#define REPORT_DOMAINS 16
#define REPORT_OPERATIONS 32
#define REPORT_HISTORY 8

struct site_report {
	uint64_t key;
	uint32_t rank_count, operation_count, history_count;
	struct rank_report ranks[SITE_MAX_RANKS];
	struct operation_report operations[REPORT_OPERATIONS]; /* in flight; the first so many */
	struct operation_report history[REPORT_HISTORY]; /* the latest collectives, oldest first */
	uint32_t domain_count;
	struct domain_report domains[REPORT_DOMAINS]; /* the first so many, stalled ones first */
	uint64_t daemon_chunks; /* node-local chunks that the daemon, not a rank, has run */
	uint64_t plans_made;
	uint64_t served[SHARE_RESOURCES];
	struct wiring_report wiring;
	enum device_route device_route;
	char why_staged[WHY_STAGED_BYTES];
	struct fault failure;
	struct fault stall; /* why the oldest stalled operation waits; code zero if none does */
	bool is_stalled; /* there is such an operation, and a thread is blocked without progress */
};

struct link_report {
	uint64_t node;
	uint32_t rail, epoch;
	const char *transport; /* static */
	bool up;
	uint64_t bytes_sent, bytes_received, bytes_unacknowledged, bytes_resent, window_bytes;
};

struct engine_report {
	/* The caller may name the sites that it wants, to keep the thread's pause short. */
	const uint64_t *wanted;
	size_t wanted_count;

	struct site_report *sites; /* the caller frees both arrays */
	struct link_report *links;
	size_t site_count, link_count;
};
