/*
 * Finds the daemon at a meeting place, probing its addresses unless it is this one or a known
 * peer. Joins that seek the same place share the probes. Control thread.
 */
#pragma once

#include "daemon/peers/peers.h"
#include "proxy/archive.h"

/* Zeroed is idle. */
struct seeker {
	struct list node;
	struct search *search;
	struct timer timeout;
	/* Exactly one of `card` and `fault` is set. The card's node is known to the peers. */
	void (*done)(struct seeker *seeker, const struct node_card *card,
		     const struct fault *fault);
};

/* Calls `done` once, perhaps before it returns, unless the seeker is cancelled. */
void seeker_start(struct seeker *seeker, struct peers *peers, const struct meeting_place *place,
		  uint64_t deadline_ns,
		  void (*done)(struct seeker *seeker, const struct node_card *card,
			       const struct fault *fault));
/* The same for a node of the topology file. It tries each address once, and takes only a daemon of
 * that name. */
void seeker_start_named(struct seeker *seeker, struct peers *peers, const char *name,
			uint64_t deadline_ns,
			void (*done)(struct seeker *seeker, const struct node_card *card,
				     const struct fault *fault));
void seeker_cancel(struct seeker *seeker);
/* For a handover, of a seeker that is not done. Loading starts it, but calls nothing. */
void seeker_keep(struct seeker *seeker, struct peers *peers, uint64_t deadline_ns,
		 void (*done)(struct seeker *seeker, const struct node_card *card,
			      const struct fault *fault),
		 struct archive archive);

/* For a seeker that is not done yet: where it looks, and why the latest probe failed, if it did. */
const struct address *seeker_address(const struct seeker *seeker);
const struct fault *seeker_setback(const struct seeker *seeker);
