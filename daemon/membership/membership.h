/*
 * How ranks become a communicator. Each rank's daemon applies to one gathering daemon. When every
 * seat is taken, that daemon sends the roster to each node, which prepares its sites and says
 * whether it is ready; only then does the verdict admit the ranks, or refuse them all. Before the
 * roster goes out, the host may canvass for relays and add an annex, which membership only carries.
 *
 * A pure state machine: it reads no clock and does no I/O. It needs messages between two nodes to
 * arrive once and in order, until membership_node_lost(). One thread owns it.
 */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "daemon/node_card.h"
#include "ipc/control.h"
#include "proxy/archive.h"

#define JOIN_REPORT_ABSENT 64
#define CANVASS_MOST_NS UINT64_C(500000000)

/* What a rank asks for. It travels to the gathering daemon as it is. */
struct application {
	uint8_t key[MEETING_KEY_BYTES];
	char name[NAME_BYTES];
	uint32_t rank, size; /* rank < size <= COMM_MAX_RANKS */
	uint32_t uid, pid;
	uint32_t by_id;	 /* the key comes from an id, not from a launcher's environment */
	uint32_t tenant; /* a number that tells the tenants of its node apart */
	uint64_t roll;	 /* in a shrink, a digest of who is in it; all ranks must bring the same */
};

/* A rank of this node that is joining. Its owner zeroes it and fills in `application`. */
struct applicant {
	struct application application;

	/* Membership's own. */
	struct list node;
	uint64_t ticket; /* names it to the gathering daemon */
	struct node_card gatherer;
	uint64_t backstop_ns;
	uint64_t communicator; /* nonzero once its site is prepared */
};

struct roster_seat {
	uint64_t ticket;
	uint32_t node; /* an index into the roster's nodes */
	uint32_t site;
};

struct roster {
	uint64_t communicator;
	uint64_t gatherer;
	char name[NAME_BYTES];
	uint32_t size, node_count, rail;
	struct tuning tuning;
	const struct node_card *nodes;	 /* as received: see node_card_import() */
	const struct roster_seat *seats; /* by rank */
	struct applicant **applicants;	 /* by rank; NULL for the ranks of other nodes */
	const void *annex;		 /* 8-byte aligned */
	size_t annex_bytes;
};

/* What a canvass adds to a roster. */
struct roster_annex {
	struct tuning tuning;
	const void *data;
	size_t bytes;
	uint32_t rail;
};

/* No callback may call back into membership. */
struct membership_host {
	/* Queues a message, to be given to membership_receive() on `node`, which may be this one.
	 */
	void (*send)(void *context, uint64_t node, const void *message, size_t bytes);
	uint64_t (*random)(void *context);
	/* Acquires all that this node's sites need, or nothing. After success, `send` reaches
	 * every node of the roster. */
	int (*prepare)(void *context, const struct roster *roster, struct fault *fault);
	/* No rank anywhere will be admitted to what was prepared. May be repeated. */
	void (*discard)(void *context, uint64_t communicator);
	/* The applicant's end; `fault` is NULL if it is admitted. One that fails with its site
	 * prepared and not discarded must leave that site, for others may have been admitted. */
	void (*finish)(void *context, struct applicant *applicant, const struct fault *fault);
	void *context;
	/* Optional; the roster has no applicants, and `uid` is rank 0's. If it returns true, the
	 * roster waits for membership_canvassed(), which must follow within CANVASS_MOST_NS. */
	bool (*canvass)(void *context, const struct roster *roster, uint32_t uid);
};

struct membership {
	struct membership_host host;
	uint64_t node;
	uint32_t slots;
	uint64_t deadline_ns; /* membership_expire() has nothing to do before this */

	struct list applicants;
	struct map applicant_by_ticket;
	uint64_t last_ticket;

	struct list gatherings, tombstones;
	size_t tombstone_count;
	uint64_t foreign_claims_refused; /* second claimants of a rank, from other nodes */
};

void membership_init(struct membership *membership, const struct membership_host *host,
		     uint64_t node, uint32_t slots);
/* Sends nothing. Applicants that are left finish with FAULT_DAEMON_LOST. */
void membership_fini(struct membership *membership);

/* For a handover: all but the applicants, which their owners keep in the order of the list. Loading
 * follows membership_init(), and calls nothing. */
void membership_keep(struct membership *membership, struct archive archive);
/* It need not have applied yet. */
void applicant_keep(struct membership *membership, struct applicant *applicant,
		    struct archive archive);

/* After success, `finish` is called once. */
int membership_apply(struct membership *membership, struct applicant *applicant,
		     const struct node_card *gatherer, uint64_t deadline_ns, uint64_t now_ns);
/*
 * The applicant's process died or gave up. It finishes within this call, unless its site is
 * prepared: then it waits for the verdict, which may yet admit it. Only then are all the other
 * sites sure to exist, and to hear when it leaves its own.
 */
void membership_withdraw(struct membership *membership, struct applicant *applicant,
			 const struct fault *why);

/* `message` is 8-byte aligned. -EPROTO if it is malformed, and then nothing has changed. */
int membership_receive(struct membership *membership, const struct node_card *from,
		       const void *message, size_t bytes, uint64_t now_ns);
void membership_node_lost(struct membership *membership, uint64_t node, const struct fault *fault,
			  uint64_t now_ns);
/* Sends the roster, with the annex if there is one. False if the join has ended meanwhile. */
bool membership_canvassed(struct membership *membership, uint64_t communicator,
			  const struct roster_annex *annex, uint64_t now_ns);
void membership_expire(struct membership *membership, uint64_t now_ns);

static inline bool membership_busy(const struct membership *membership)
{
	return !list_empty(&membership->applicants) || !list_empty(&membership->gatherings);
}

/* Visits every node that a join in progress depends on, some more than once. */
void membership_visit_nodes(const struct membership *membership,
			    void (*visit)(void *context, uint64_t node), void *context);

struct join_report {
	const uint8_t *key;
	const char *name; /* empty until a rank has given one */
	uint32_t uid;	  /* of the first rank to arrive */
	uint32_t size, joined, absent_count;
	uint32_t absent[JOIN_REPORT_ABSENT];
};

/* Visits the communicators that this node is gathering. */
void membership_report(const struct membership *membership,
		       void (*visit)(void *context, const struct join_report *report),
		       void *context);
