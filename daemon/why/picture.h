/*
 * Facts, indexed, with one job in focus. Pure. A job reaches further than its name: it takes in
 * every communicator of its processes, and every process of those.
 */
#pragma once

#include "base/map.h"
#include "daemon/why/facts.h"

struct communicator_view {
	const struct site_fact *site;	/* any one */
	const struct rank_fact **ranks; /* by rank; NULL for one that nobody has told of */
	bool is_live;			/* it has a site that has not ended */
	bool in_focus;

	/* deadlock.c's: over its ranks that may yet prove deadlocked, and over the others. */
	uint64_t least_held_posted;
	uint32_t free_ranks;
	/* chains.c's: a collective that has been traced. */
	uint64_t traced;
};

struct wait_view {
	const struct blockage *blockage;
	struct communicator_view *communicator;
	const struct rank_fact *rank;
	struct wait_view *next; /* of the same process */
	/* A message's other end. It may be posted and yet unmatched, with word of it on the way. */
	int32_t peer;
	bool has_other_half;
	/*
	 * Set for a one-sided wait. Any rank may end that, so it counts as a receive from any,
	 * whose peer is the rank that its daemon suspects, and whose other half is a transfer under
	 * way.
	 */
	const struct domain_fact *domain;
};

struct process_view {
	const struct process_fact *fact; /* NULL once it has gone */
	struct wait_view *waits;	 /* none if it is stopped */
	struct wait_view *unawaited;	 /* its other messages, which hold nothing up */
	const struct join_fact *join;	 /* its oldest */
	bool has_transfers;		 /* one-sided ones, under way */
	bool in_focus;

	uint32_t freed_at; /* deadlock.c's: its place among those that can go on, or zero */
	uint32_t visit;	   /* chains.c's */
	bool is_delayed;   /* straggler.c's: it waits for a straggler itself */
};

/* Zeroed is empty. The facts must not change while it lasts. */
struct picture {
	const struct facts *facts;
	struct map by_communicator, by_process, by_node;
	struct communicator_view *communicators;
	struct process_view *processes;
	struct wait_view *waits, *unawaited;
	struct blockage *domain_blockages; /* by FACT_DOMAIN */
	uint32_t communicator_count, process_count, wait_count, unawaited_count;

	struct job_name job;
	const struct failure_fact *last_word; /* all that is left of a job that has gone, or NULL */
	uint64_t ended_ns;		      /* how long ago it ended; zero while it runs */
};

/* picture_clear() follows even a failure. */
int picture_draw(struct picture *picture, const struct facts *facts);
void picture_clear(struct picture *picture);
/* The job as it runs now or, if none of it is left, its latest run. */
void picture_focus(struct picture *picture, const struct job_name *job);

/* These three yield NULL for what is out of focus. */
struct communicator_view *picture_communicator(const struct picture *picture, uint64_t id);
struct process_view *picture_process(const struct picture *picture, uint64_t key);
const struct rank_fact *picture_rank(const struct communicator_view *communicator, int64_t rank);

bool picture_has_failure(const struct picture *picture, const struct failure_fact *failure);
bool picture_has_communicators(const struct picture *picture, bool live_only);
bool picture_has_joins(const struct picture *picture);
bool picture_is_stopped(const struct picture *picture, const struct rank_fact *rank);
const char *picture_node_name(const struct picture *picture, uint64_t node);

/* Visits the nodes that the job spans or has spanned, some more than once. */
void picture_visit_nodes(const struct picture *picture,
			 void (*visit)(void *context, uint64_t node, bool is_needed),
			 void *context);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define for_each_view(item, type, array, count) \
	for (type *item = (array); item < (array) + (count); item++)
/* NOLINTEND(bugprone-macro-parentheses) */
