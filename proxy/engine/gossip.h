/*
 * Past FEW_SITES sites, word of departures and of a failure goes from neighbour to neighbour.
 * The sites form a ring. A site's neighbours are those at each power of four from it, which make
 * the way short, and the nearest on each side that still has ranks, which make it certain.
 */
#pragma once

#include "base/list.h"
#include "proxy/engine/engine.h"
#include "proxy/engine/wire.h"

#define GOSSIP_PATIENCE_NS (100 * NS_PER_MS) /* for an answer, before others are told too */
#define RING_SIDES 2			     /* before, and after */

struct hosted;
struct peer_site;

/* What is known of a site, this one included. The masks are of its members. */
struct gossip_peer {
	uint64_t known, dead; /* have gone; and of those, died */
	uint64_t final;	      /* any site may show the departure */
	uint64_t fresh;	      /* the neighbours have yet to hear */
	uint64_t taken;	      /* the departure shows here, or waits only for envelopes */
	uint64_t unconfirmed; /* our members, of which it was told directly and has not answered */
	uint32_t asked;	      /* sides on which it was asked to take over */
	bool has_retired;     /* it listens no more */
};

struct gossip {
	struct list node; /* in the engine's, until `due_ns` */
	uint64_t due_ns, quiet_until_ns;
	bool is_stirred; /* something has changed */

	uint32_t told[RING_SIDES]; /* the distance to the nearest site that has heard everything */
	struct site_watch watch;
	bool has_told_failure;
	bool is_alarmed, has_told_alarm; /* some site has lost a node */
	bool found_loss;		 /* this one, and first */

	uint64_t withheld, withheld_ns; /* own members that wait for confirmations */
	uint64_t closed_ns, farewell_ns;
	uint32_t relieved; /* sides on which a site has taken over */
	bool has_retired;
};

/* gossip.c */
bool gossip_is_used(const struct hosted *hosted);
/* Asks for a turn, in which neighbours hear what is new. */
void gossip_stir(struct hosted *hosted);
void gossip_wake_at(struct hosted *hosted, uint64_t due_ns);
/* The members have gone. With `is_final`, no site has to wait for anything that they sent. */
void gossip_note(struct hosted *hosted, uint32_t site, uint64_t members, bool died, bool is_final);
void gossip_note_loss(struct hosted *hosted);
int gossip_take(struct hosted *hosted, uint32_t from, const struct gossip_notice *gossip);
void gossip_progress(struct hosted *hosted);
/* Whether it can be reached, and has a rank that is not known to have gone. */
bool gossip_is_inhabited(const struct hosted *hosted, uint32_t site);
/* Until its departures show, its node's loss would still fail the communicator. */
bool gossip_needs_watching(const struct hosted *hosted, uint32_t site);
uint32_t gossip_site_at(const struct hosted *hosted, uint32_t side, uint32_t distance);
/* `asks` is the sides on which it is to take over. */
void gossip_tell_everything(struct hosted *hosted, uint32_t site, uint32_t asks);
void gossip_keep(struct hosted *hosted, struct archive archive);
void gossip_keep_peer(struct hosted *hosted, struct peer_site *peer, struct archive archive);

/* farewell.c */
/* Tells the sites that must wait for something of this member's, and the rest after them. */
void farewell_announce(struct hosted *hosted, uint32_t member);
void farewell_take_confirmation(struct hosted *hosted, uint32_t from, uint32_t member);
void farewell_release_withheld(struct hosted *hosted);
/* Once every member has gone. True when what the site knows is safe with others. */
bool farewell_hand_on(struct hosted *hosted);
