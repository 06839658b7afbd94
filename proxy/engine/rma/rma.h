/*
 * The engine's one-sided part: domains, their rings and slots, and the orders that carry their
 * transfers to other sites. No step here waits for a rank, so nothing needs matching.
 */
#pragma once

#include "base/map.h"
#include "proxy/engine/engine.h"
#include "proxy/engine/wire.h"

struct exchange_table;
struct ferry;
struct hosted;
struct inbox;
struct keeper;
struct peer_site;

/* In each peer_site. Zeroed is fresh. */
struct rma_peer {
	uint32_t unreturned; /* bytes of orders that it has not given credit for */
	uint32_t owed;
	uint64_t orders_sent, orders_taken;
	uint64_t orders_confirmed;	      /* taken by it, as of its latest departure */
	bool has_unsaid_acks;		      /* which a departure must not overtake */
	struct exchange_table *ours, *theirs; /* by who began them; allocated on first use */
	struct inbox *inbox;		      /* likewise */
	struct list in_due;		      /* it is owed credit, or an exchange can start */
};

/* In each hosted site. */
struct rma_site {
	struct list domains, tables, due;
	struct map domains_by_key;
	struct list stirred; /* domains whose waiters may have to be woken */
	/* A run of adds to one slot is stored once. */
	uint64_t *unstored_slot;
	uint64_t unstored_count;
	bool has_new_departures;
	struct list in_napping;
	uint64_t nap_until_ns;
	struct ferry *ferry; /* NULL while all windows have been in host memory */
};

/* domains.c */
void rma_init(struct hosted *hosted);
void rma_free(struct hosted *hosted);
/* The four commands for domains and windows. Closing is -EBUSY while a GPU copies to or from it. */
int rma_apply(struct hosted *hosted, const struct engine_command *command);
void rma_member_gone(struct hosted *hosted, uint32_t member, bool died);
/* The site has failed: ends its domains' waits. */
void rma_show_failure(struct hosted *hosted);
bool rma_uses(const struct hosted *hosted, const char *base, uint64_t bytes);

/* ring.c */
bool rma_progress(struct hosted *hosted);

/* arrivals.c */
void rma_take_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		    size_t bytes);

/* orders.c */
/* Before a departure is announced. False if it has to wait for a link. */
bool rma_say_acks(struct hosted *hosted);

/* exchanges.c */
struct link_transfer *rma_find_source(struct hosted *hosted, uint64_t source,
				      const struct peer_site **peer);
/* Every transfer, or only those with a lost peer. */
void rma_cancel(struct hosted *hosted, bool all);
/* Asks for the registered memory of what is moving. True once all of it is there. */
bool rma_register_moving(struct hosted *hosted);

/* naps.c */
/* The site has cooled. If a post could come with no doorbell, it is looked at now and then. */
void rma_begin_nap(struct hosted *hosted);
void rma_end_naps(struct engine *engine);
uint64_t rma_nap_deadline(const struct engine *engine);

/* verdicts.c */
void rma_report(struct hosted *hosted, struct site_report *report);

/* keep.c */
void rma_keep_domains(struct hosted *hosted, struct archive archive);
void rma_keep_peer(struct hosted *hosted, struct peer_site *peer, struct archive archive);
void rma_keep_exchanges(struct hosted *hosted, struct keeper *keeper, struct archive archive);
