/*
 * What daemons know that bears on a verdict. Plain records, which name each other by value, so
 * that one node's facts are merged with another's by appending. Times are ages, never clock
 * readings.
 */
#pragma once

#include "base/text.h"
#include "daemon/membership/membership.h"
#include "ipc/segment.h"
#include "proxy/engine/diagnosis.h"

/* A job is its name and its user. */
struct job_name {
	uint32_t uid;
	char name[NAME_BYTES];
};

/* A process, on any node. One in a PID namespace that the daemon cannot see has no pid. */
static inline uint64_t process_key(uint64_t node, uint32_t pid, uint64_t client)
{
	return node + (pid ? pid : client << 32);
}

enum node_state {
	NODE_ANSWERED,
	NODE_UNASKED, /* time ran out first */
	NODE_SILENT,
	NODE_LOST,
};

struct node_fact {
	uint64_t node;
	uint32_t state; /* enum node_state */
	uint32_t wave;	/* of the inquest, in which it was asked */
	char name[NAME_BYTES];
	struct fault loss;
};

/* One for each attached client. */
struct process_fact {
	uint64_t process, node;
	uint32_t pid;
	uint32_t is_stopped;
	struct job_name job;
};

struct site_fact {
	uint64_t communicator, node;
	uint64_t ended_ns;     /* how long ago; zero while it lasts */
	uint32_t is_throttled; /* by its tenant's rate cap */
	uint32_t size;
	char name[NAME_BYTES];
	struct job_name job;
	struct fault failure, stall;
};

/* The communicator has ranks on the node. */
struct span_fact {
	uint64_t communicator, node;
};

struct rank_fact {
	uint64_t communicator, process, node;
	uint32_t rank, pid;
	struct standing standing;
};

struct wait_fact {
	uint64_t communicator;
	uint32_t rank;
	struct blockage blockage;
};

/* A one-sided domain that has a slow wait, or transfers under way. */
struct domain_fact {
	uint64_t communicator;
	uint32_t rank;
	uint32_t is_busy; /* it has transfers under way */
	uint64_t waited_ns;
	uint32_t awaited; /* the likeliest rank to end the wait, or RAIL_ANYONE */
	struct fault stall;
};

/* A rail of a link that the communicator would use does not work, as `node` sees it. */
struct link_fact {
	uint64_t communicator, node, other;
	uint64_t queued_ns; /* for QPs; zero if it has failed instead */
	uint32_t rail;
	uint16_t is_over_budget;
	uint16_t has_spare; /* another of the link's rails may work */
	struct fault cause;
};

/* A rank that is joining. */
struct join_fact {
	uint64_t meeting, process;
	uint64_t gatherer; /* zero while it is sought */
	uint64_t waited_ns;
	uint32_t rank, size;
	char name[NAME_BYTES];
	struct fault search; /* where the gatherer is sought, and why in vain */
};

/* It names no job, and is only ever reached from a join that the viewer may see. */
struct gathering_fact {
	uint64_t meeting;
	uint32_t absent_count;
	uint32_t absent[JOIN_REPORT_ABSENT]; /* the first so many */
};

/* From the journal: a communicator's failure, a failed join or a refusal. */
struct failure_fact {
	uint64_t communicator, process; /* either may be zero */
	uint64_t node, age_ns;
	uint32_t pid;
	uint32_t is_join;
	struct job_name job;
	struct fault what;
};

/* How to reach a node that a span or a join names. */
struct card_fact {
	uint64_t introducer;
	struct node_card card;
};

enum fact_kind {
	FACT_NODE,
	FACT_PROCESS,
	FACT_SITE,
	FACT_SPAN,
	FACT_RANK,
	FACT_WAIT,
	FACT_LINK,
	FACT_JOIN,
	FACT_GATHERING,
	FACT_FAILURE,
	FACT_CARD,
	FACT_DOMAIN,
	FACT_KINDS,
};

/* Zeroed, with a limit set, is empty. */
struct facts {
	struct fact_table {
		void *items;
		uint32_t count, capacity;
	} tables[FACT_KINDS];
	size_t bytes, most_bytes;
	bool is_partial; /* something did not fit */
};

/* A zeroed record, valid until the next of its kind is added; NULL if it does not fit. */
void *facts_add(struct facts *facts, enum fact_kind kind);
void facts_clear(struct facts *facts);

/* The facts as a message, after `headroom` zeroed bytes, a multiple of 8. The caller frees it. */
void *facts_encode(const struct facts *facts, size_t headroom, size_t *bytes);
/* Adds such a message's facts, with their text made safe. After -EPROTO nothing has changed. */
int facts_decode(struct facts *facts, const void *data, size_t bytes);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define for_each_fact(item, facts, kind, type)                                                 \
	for (type *item = (facts)->tables[kind].items;                                         \
	     item && item < (type *)(facts)->tables[kind].items + (facts)->tables[kind].count; \
	     item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool job_name_equal(const struct job_name *a, const struct job_name *b)
{
	return a->uid == b->uid && strcmp(a->name, b->name) == 0;
}
