/* What the parts of the engine share. One proxy thread owns all of it. */
#pragma once

#include "base/map.h"
#include "ipc/collective.h"
#include "ipc/pair.h"
#include "proxy/engine/after/after.h"
#include "proxy/engine/device/runs.h"
#include "proxy/engine/engine.h"
#include "proxy/engine/gossip.h"
#include "proxy/engine/inquiry.h"
#include "proxy/engine/network.h"
#include "proxy/engine/relays/wired.h"
#include "proxy/engine/rma/rma.h"

struct engine {
	struct engine_config config;
	uint64_t now_ns;
	uint64_t rounds; /* counted from one */
	struct share *shares;
	struct link_gates gates;
	struct list throttled[SHARE_PROXY]; /* by direction */
	struct map sites_by_key, links_by_key;
	struct map callers; /* by client */
	struct list sites;
	struct list hot;       /* sites that are polled each round */
	struct list blocked;   /* sites that found a link full */
	struct list inquiring; /* sites with an inquiry under way */
	struct list gossiping; /* sites that have something to tell later */
	struct list napping;   /* sites that are looked at now and then */
	struct list awaiting;  /* sites with work that waits for the end of other work */
	struct list alarms;    /* of sites with a wiring */
	struct list links;
	struct list stirring;		     /* links that are active or have a deadline */
	bool needs_ranks;		     /* in this round */
	bool is_resuming, has_resumed_sites; /* after a handover */
	struct hosted *turn;		     /* who may do heavy work this round; NULL for anyone */
	uint64_t fenced_since_ns;	     /* zero outside a handover */
	uint64_t own_bytes;		     /* that ranks here have sent and received */
	struct device_queues devices;
};

struct engine_link {
	struct engine *engine;
	struct link *link;
	uint64_t node;
	uint32_t rails;
	bool active, closing;
	struct list in_links, in_stirring;
};

#define RECEIVED_BATCH 16

/* Another site of the communicator. */
struct peer_site {
	struct site_node place;
	struct engine_link *link; /* opened on first use */
	struct link_stake stake;
	bool lost; /* its daemon went after all of its ranks had left */

	uint32_t credits; /* bytes of offers that it has room for */
	uint32_t credits_owed;
	bool credits_urgent;
	uint32_t stored_bytes;
	char *stored; /* offers that came before their receive was armed; allocated on first use */
	struct list in_storing;

	uint64_t envelopes_sent, envelopes_received; /* with receipts and one-sided frames */
	uint32_t received[RECEIVED_BATCH]; /* its eager sends that it has not yet been told about */
	uint32_t received_count, received_bytes;
	bool received_urgent;
	struct list in_owing; /* there are credits or receipts to send */

	uint64_t left, died; /* members whose departure waits for `envelopes_due` */
	uint64_t envelopes_due;
	uint32_t departed;
	uint64_t envelopes_asked; /* envelopes_sent when the inquiry began */
	uint64_t activity,
		active_ns; /* by its latest answer; and when that differed from the last */
	bool answered;

	struct rma_peer rma;
	struct gossip_peer gossip;
};

struct region {
	char *base;
	uint64_t bytes;
	void *token;
	struct list node;
	struct device_home home;
	uint64_t last_work; /* once withdrawn: the serial of the last that may use it */
};

/* Memory that is registered as a whole. */
struct pin_range {
	char *base;
	uint64_t bytes;
	void *token; /* its region's, or NULL */
};

/* The daemon's side of the pair on one slot. */
struct slot_run {
	struct pair_run pair;
	struct network network;
	struct device_run on_device;
};

struct hosted_member {
	struct site_member identity;
	struct hosted *hosted;
	struct list in_caller;
	uint32_t complaint_seen;
	uint32_t latest_generation;	  /* of its domains */
	uint32_t running;		  /* slots whose run is open */
	struct slot_run *runs[MAX_SLOTS]; /* allocated on first use */
};

/* A site's wait for its tenant's cap, in one direction. */
struct throttle {
	struct hosted *hosted;
	struct list node;
	uint64_t released_round; /* in which it goes before those that still wait */
};

#define HISTORY_DEPTH 64

/* A site whose daemon this is. */
struct hosted {
	struct site site;
	struct engine *engine;
	uint64_t key;
	uint32_t rail;
	struct share_terms terms;
	char job[NAME_BYTES];
	struct share *share; /* of the thread's time, and of what a cap leaves its tenant */
	struct throttle throttles[SHARE_PROXY];
	struct hosted_member *members;
	struct peer_site *peers; /* by end */
	uint32_t ends;		 /* the sites with ranks, and after them the relays */
	struct wired *wired;	 /* NULL without a wiring */
	struct list in_sites, in_hot, in_blocked;
	uint64_t active_ns;
	/* Pieces of heavy work that it has asked to do this round, and which of them it may. */
	uint32_t hungry, favoured, turns;
	bool insist; /* a waiting member has been slow to claim: do not leave it to that member */
	uint64_t daemon_chunks;
	uint64_t served[SHARE_RESOURCES]; /* payload bytes */

	struct collective head;
	struct network network;
	struct device_run head_on_device;
	struct signature history[HISTORY_DEPTH];
	struct list storing, owing; /* of peer_site */

	struct entry_list outbox;  /* entries that wait for room on a link */
	struct entry_list matched; /* sends to other sites that wait for a slot */
	uint32_t tried_epoch;
	bool matched_is_new;

	struct after_site after;
	struct rma_site rma;
	struct device_site device;

	struct map regions; /* by member << 32 | handle */
	struct list exposed, withdrawn;
	struct list pins;

	uint64_t gone, unannounced; /* members */
	bool closing;		    /* every member has gone */
	struct fault failure;
	struct inquiry inquiry;
	struct gossip gossip;
};

static inline struct hosted *hosted_of(struct site *site)
{
	return CONTAINER_OF(site, struct hosted, site);
}

static inline uint32_t peer_index(const struct hosted *hosted, const struct peer_site *peer)
{
	return (uint32_t)(peer - hosted->peers);
}

static inline bool end_is_relay(const struct hosted *hosted, uint32_t end)
{
	return end >= hosted->site.topology->sites;
}

static inline bool hosted_is_relay(const struct hosted *hosted)
{
	return !hosted->site.member_count;
}

/* Whether that site's ranks have all gone. A relay has none to go. */
static inline bool end_has_departed(const struct hosted *hosted, uint32_t end)
{
	return !end_is_relay(hosted, end) &&
	       hosted->peers[end].departed == topology_site_size(hosted->site.topology, end);
}

static inline bool peer_is_on_this_node(const struct hosted *hosted, const struct peer_site *peer)
{
	return peer->place.node == hosted->peers[hosted->site.index].place.node;
}

static inline uint64_t peer_key(const struct hosted *hosted, uint32_t site)
{
	return (hosted->key & ~SITE_INDEX_MASK) | site;
}

static inline void engine_emit(const struct engine *engine, const struct engine_event *event)
{
	engine->config.emit(engine->config.context, event);
}

/* hosted.c: a site's life, and its turn in a round. */
int hosted_new(struct engine *engine, const struct site_spec *spec);
void hosted_free(struct hosted *hosted);
void hosted_heat(struct hosted *hosted);
/* Stops polling the site, unless it turns out to have work. True if it had. */
bool hosted_cool(struct hosted *hosted);
bool hosted_progress(struct hosted *hosted);
/* Once every member has gone, or the join has failed: cancels what is under way. */
void hosted_close(struct hosted *hosted);
/* Every transfer, or only those with a lost peer. */
void hosted_cancel_transfers(struct hosted *hosted, bool all);
/* Frees the site if it has nothing left to do. */
bool hosted_release_if_over(struct hosted *hosted);

/* runs.c */
/* Does the daemon's part of a run, with its network if that has begun. True if it did any. */
bool hosted_run(struct hosted *hosted, struct run *run, struct network *network,
		struct device_run *on_device);

/* notices.c */
/* Notices a failure that anyone raised. True if the site has failed. */
bool hosted_has_failed(struct hosted *hosted);
/* A relay that breaks the protocol is dropped instead. */
void hosted_fail_protocol(struct hosted *hosted, const struct peer_site *peer, const char *what);
void hosted_post(struct hosted *hosted, uint32_t site, struct notice *notice);
/* The same, unless that site's ranks have all gone. */
void hosted_notify(struct hosted *hosted, uint32_t site, struct notice *notice);
int hosted_take_notice(struct hosted *hosted, const struct engine_command *command);

/* callers.c */
int callers_add(struct hosted *hosted, struct hosted_member *member);
void callers_remove(struct hosted_member *member);
/* Heats the sites that the client has rung for. */
void callers_answer(struct engine *engine, uint64_t client);

/* terms.c */
int terms_set(struct hosted *hosted, const struct share_terms *terms);
int terms_open_stake(struct hosted *hosted, struct peer_site *peer, const struct engine_link *link);
void terms_release(struct hosted *hosted);
void terms_count(struct hosted *hosted, enum share_resource resource, uint64_t bytes);
/* The same for bytes that only pass through, and so do not count as the node's own load. */
void terms_count_relayed(struct hosted *hosted, enum share_resource resource, uint64_t bytes);
/* Whether the fair share lets the site copy or reduce this much now. */
bool terms_may_work(struct hosted *hosted, uint64_t bytes);
void terms_charge_work(struct hosted *hosted, uint64_t bytes);
/* If not, the site is heated when its turn has come. terms_pay_cap() follows what it then moves. */
bool terms_cap_allows(struct hosted *hosted, const struct peer_site *peer,
		      enum share_resource direction, uint64_t bytes);
void terms_pay_cap(struct hosted *hosted, const struct peer_site *peer,
		   enum share_resource direction, uint64_t bytes);
/* Data that rides in frames cannot be refused. It is paid for once it has come, and its sender's
 * credits are withheld for as long as the cap is overdrawn. */
void terms_take_eager(struct hosted *hosted, const struct peer_site *peer, uint64_t bytes);
bool terms_is_overdrawn(const struct hosted *hosted, const struct peer_site *peer);
void terms_release_throttled(struct engine *engine);
uint64_t terms_deadline(const struct engine *engine);

static inline bool hosted_is_throttled(const struct hosted *hosted)
{
	return list_linked(&hosted->throttles[SHARE_SEND].node) ||
	       list_linked(&hosted->throttles[SHARE_RECEIVE].node);
}

/* links.c */
/* NULL if there is no memory. */
struct engine_link *links_find_or_open(struct engine *engine, uint64_t node, uint32_t rails);
int links_attach(struct engine *engine, const struct engine_command *command);
void links_close_to(struct engine *engine, uint64_t node);
bool links_progress(struct engine *engine);
uint64_t links_deadline(const struct engine *engine);
void links_free(struct engine *engine);
/* NULL if there can be none; the site has then failed, or the peer has left. */
struct link *peer_link(struct hosted *hosted, struct peer_site *peer);
/* Room for a frame with its header filled in, or NULL. peer_commit() follows. */
void *peer_reserve(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
		   size_t bytes);
/* The same for a frame that is followed by `payload_bytes` of the job's data. */
void *peer_reserve_data(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
			size_t frame_bytes, size_t payload_bytes);
/* link_offer(). If it fails, the site is heated when there is room. */
bool peer_offer(struct hosted *hosted, struct peer_site *peer, const struct link_transfer *transfer,
		uint64_t source, bool may_push);
void peer_commit(struct peer_site *peer, size_t bytes);
/* Sends the credits and receipts that are due, or with `all` every receipt. */
bool peers_settle(struct hosted *hosted, bool all);

/* regions.c */
int regions_expose(struct hosted *hosted, const struct engine_command *command);
int regions_withdraw(struct hosted *hosted, const struct engine_command *command);
/* A buffer whose kind is not its region's is -EFAULT. */
int regions_resolve(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		    uint64_t bytes, char **address);
/* The exposed region that a buffer names, of either kind; or NULL. */
const struct region *regions_lookup(const struct hosted *hosted, uint32_t member,
				    const struct buffer_ref *buffer);
/* The region, exposed or withdrawn, that has this address; or NULL. It takes a search. */
const struct region *regions_holding(const struct hosted *hosted, const char *data);
void regions_release_unused(struct hosted *hosted);
void regions_release_all(struct hosted *hosted, bool emit);

/* pins.c */
/* Gives the transfer its registered memory. Otherwise that has been asked for, and the site is
 * heated or failed when the answer comes. */
bool pins_cover(struct hosted *hosted, struct link_transfer *transfer);
/* The same for host memory that a GPU is to touch: of a region, scratch, staging or bounce. */
bool pins_cover_for_gpus(struct hosted *hosted, char *data, uint64_t bytes);
/* Whether NICs have this device region. A refusal fails nothing; it is NULL while none has come. */
bool pins_try_region(struct hosted *hosted, const struct region *region, const char **refusal);
int pins_take_answer(struct hosted *hosted, const struct engine_command *command);
/* NULL forgets them all. */
void pins_forget(struct hosted *hosted, const char *base);

/* collectives.c */
bool collectives_progress(struct hosted *hosted);
/* Opens the head again after a handover; or moves on, if its members have finished it. */
bool collectives_reopen(struct hosted *hosted);

/* offers.c */
#define OFFER_CREDITS (288 * KIB)
extern const struct network_channel offers_channel;
/* Those that came early, and can be taken by now. */
void offers_take_stored(struct hosted *hosted);
struct link_transfer *offers_find_source(struct hosted *hosted, uint64_t source);
/* Fails the site unless it takes the collective at its head, or an earlier one, for the same. */
bool offers_agree(struct hosted *hosted, const struct peer_site *peer, uint64_t sequence,
		  const struct signature *theirs);
void offers_take(struct hosted *hosted, struct peer_site *peer, const struct offer_frame *offer,
		 size_t bytes);

/* envelopes.c */
bool envelopes_flush(struct hosted *hosted);
void envelopes_take_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
			  size_t bytes);
/* False if the link is full. */
bool envelopes_send_about(struct hosted *hosted, struct peer_site *peer, enum frame_kind kind,
			  uint32_t entry, uint32_t rounds);
/* The entry, if `id` is that of a rank on `site`. */
struct message_entry *envelopes_entry_on(struct hosted *hosted, uint32_t site, uint32_t id);

/* messages.c */
bool messages_progress(struct hosted *hosted);
/* Gives a send to another site its slot ahead of the match, if that can hold nothing up. */
bool messages_start_early(struct hosted *hosted, uint32_t id, const struct descriptor *send);
/* Opens a pair again after a handover. NULL if the slot no longer holds it. */
struct network *messages_reopen(struct hosted *hosted, uint32_t member, uint32_t slot,
				uint32_t ticket);
struct link_transfer *messages_find_source(struct hosted *hosted, uint64_t source);

/* departures.c */
int departures_member_gone(struct hosted *hosted, uint32_t member);
void departures_take_fate(struct hosted *hosted, uint32_t site, uint32_t member, enum fate fate);
void departures_announce(struct hosted *hosted);
void departures_tell(struct hosted *hosted, uint32_t site, uint32_t member);
/* It shows once the envelopes that are due from that site have come. */
void departures_take(struct hosted *hosted, struct peer_site *peer, uint32_t member, bool died);
void departures_take_notice(struct hosted *hosted, struct peer_site *peer,
			    const struct gone_notice *gone);
void departures_apply_due(struct hosted *hosted, struct peer_site *peer);
void departures_node_lost(struct hosted *hosted, uint64_t node, const struct fault *fault);

/* keep.c */
/* A transfer that a link may know has a number, by which the link's state refers to it. */
struct keeper {
	uint64_t last_number;
	struct map transfers;
};

int keep_engine(struct engine *engine, struct archive archive);
/* In each round while it is resuming: lets the links go once their transfers are registered. */
void keep_resume(struct engine *engine);

/* report.c */
int report_engine(struct engine *engine, struct engine_report *report);

/* NOLINTBEGIN(bugprone-macro-parentheses): `run` is declared here. */
#define for_each_slot_run(run, hosted)                                                 \
	for (uint32_t run##_member = 0; run##_member < (hosted)->site.member_count;    \
	     run##_member++)                                                           \
		for_each_bit(run##_slot, (hosted)->members[run##_member].running)      \
			for (struct slot_run *run =                                    \
				     (hosted)->members[run##_member].runs[run##_slot]; \
			     run; run = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */
