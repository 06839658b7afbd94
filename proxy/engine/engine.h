/*
 * The data plane of one proxy thread: its sites and its links. It reads no clock and makes no
 * system call. Commands come in, events go out, and bytes move through the connections that it is
 * given, so one thread can run a whole cluster of engines.
 */
#pragma once

#include "base/fault.h"
#include "base/text.h"
#include "ipc/domain.h"
#include "plan/packing/wiring.h"
#include "plan/topology.h"
#include "plan/tuning.h"
#include "proxy/archive.h"
#include "proxy/device.h"
#include "proxy/engine/device/news.h"
#include "proxy/engine/report.h"

struct client_page;
struct engine_diagnosis;
struct transport_conn;
struct transport_memory;

#define NOTICE_MAX_BYTES 768
#define FEW_SITES 32 /* up to which every site talks to every other */

/* A communicator's id is random, with its low 16 bits clear; adding a site's index gives its key.
 */
#define SITE_INDEX_MASK UINT64_C(0xffff)

struct site_node {
	uint64_t node; /* a daemon's incarnation; this daemon's own for sites on this node */
	char name[NAME_BYTES];
	/* The rails of the link that the site uses to that node, a bit each. Both ends derive the
	 * same set, and the sets of one node's links are disjoint. Zero is the site's rail alone.
	 */
	uint32_t rails;
	bool needs_pins;  /* one of them moves only registered memory */
	bool is_all_rdma; /* all do, so no CPU touches what the link moves in bulk */
};

struct site_member {
	uint64_t client; /* as passed to engine_doorbell() */
	struct client_page *page;
	uint32_t pid;
};

/* What a site needs to pass on pieces of other sites' sends. */
#define DETOUR_BUFFER_BYTES (8 * MIB)

/*
 * The engine copies what it needs. `segment`, the pages and `relay_buffer` stay mapped until
 * SITE_RELEASED.
 *
 * A relay is a site whose index is that of an end past the wiring's members. It has no members and
 * no segment. It is released once every member's site has ended, or one has failed, or it resigns.
 */
struct site_spec {
	uint64_t key;
	const char *name;
	uint32_t ranks;
	const uint32_t *site_of;	   /* by rank */
	const struct site_node *nodes;	   /* by site; with a wiring, by end */
	const struct site_member *members; /* by local index */
	struct tuning tuning;
	uint32_t rail;
	void *segment; /* formatted */
	struct share_terms terms;

	const struct wiring *wiring; /* or NULL */
	/* Ends that did not relay at the join, a bit each: the same at every site, and after an
	 * upgrade. A relay that this daemon does not know has node zero. */
	uint32_t unavailable;
	/* The daemon's own memory: engine_relay_bytes() for a relay. A member has
	 * DETOUR_BUFFER_BYTES, or none if it does not relay. */
	void *relay_buffer;
	uint64_t relay_bytes;
	void *relay_token; /* what PIN_WANTED calls that buffer */
};

/* The buffer that a relay needs for a communicator. */
uint64_t engine_relay_bytes(const struct topology *topology);

enum engine_command_kind {
	ENGINE_ADD_SITE, /* spec */
	/* site, local: the member left, detached or died; the segment tells which. Once every
	 * member has gone and their last words are out, the site is released. */
	ENGINE_MEMBER_GONE,
	/* site: the join failed after ADD_SITE. The site is released and tells nobody. */
	ENGINE_DISCARD_SITE,
	/* site, local, handle, memory, bytes, home, token. Success is followed by one
	 * REGION_RELEASED. With the handle SCRATCH_HANDLE it answers SCRATCH_WANTED. */
	ENGINE_EXPOSE,
	ENGINE_WITHDRAW, /* site, local, handle */
	ENGINE_NOTICE,	 /* node (the sender), site, memory, bytes: another engine's NOTICE event */
	/* node, rails (as in site_node), rail, epoch, conn. Replaces the rail's older connection.
	 * Takes `conn` even on failure. */
	ENGINE_ATTACH_LINK,
	/* node, fault: fails the sites that span the node, and forgets the links to it. */
	ENGINE_PEER_LOST,
	/* site, memory, bytes, for_gpus, and pinned or else fault: answers PIN_WANTED. `pinned`
	 * lasts until the region or the site is released. */
	ENGINE_PINNED,
	ENGINE_SET_TERMS, /* site, terms: they hold from the next chunk on */
	ENGINE_REPORT,	  /* report */
	ENGINE_DIAGNOSE,  /* site, diagnosis */
	/* archive: saves a fenced engine, or loads one that has been given its sites and regions.
	 */
	ENGINE_KEEP,
	/* site, local, domain; and handle, the member's exposed allocation that is the zeroed area.
	 */
	ENGINE_OPEN_DOMAIN,
	/* site, local, domain.generation. It fails the site if a transfer of the domain's is under
	 * way. A member's going closes its domains too. */
	ENGINE_CLOSE_DOMAIN,
	/* site, local, domain.generation, domain.window; and handle, domain.offset and bytes, which
	 * are all zero for an empty window. */
	ENGINE_OPEN_WINDOW,
	ENGINE_CLOSE_WINDOW,   /* site, local, domain.generation, domain.window */
	ENGINE_REFUSE_SCRATCH, /* site, fault: the other answer to SCRATCH_WANTED */
	/* site, fault: a relay tells the members that it stops, and is released. engine_fence()
	 * does this to every relay, and ENGINE_KEEP leaves them out. A member's site lives on, but
	 * passes on no more pieces of others' sends. */
	ENGINE_RESIGN,
	/* site, local (an end), fault: that relay is gone. ENGINE_PEER_LOST implies it, and so does
	 * the relay's own word that it has resigned. */
	ENGINE_RELAY_LOST,
	/* site, local (an end), place: that relay has been enlisted again. For every other site of
	 * the communicator, in any order. It is used once all of its neighbours have heard it. */
	ENGINE_RELAY_FOUND,
	ENGINE_GPU_NEWS, /* site, news: answers GPU_NEED, or recalls a loan */
};

/* No client's allocation has it. */
#define SCRATCH_HANDLE 0

struct engine_command {
	enum engine_command_kind kind;
	uint64_t site, node;
	uint32_t local, handle, rails, rail, epoch;
	uint64_t bits_per_s; /* of a link that has a wire to itself; otherwise zero */
	void *memory;
	uint64_t bytes;
	void *token;
	const struct site_spec *spec;
	const struct site_node *place;
	struct transport_conn *conn;
	const struct transport_memory *pinned;
	const struct fault *fault;
	const struct gpu_news *news;
	const struct share_terms *terms;
	struct engine_report *report;
	struct engine_diagnosis *diagnosis;
	struct archive archive;
	struct domain_spec domain;
	struct device_home home;
	bool for_gpus;
};

enum engine_event_kind {
	/* node, site, notice, bytes: to be delivered reliably and in order, as ENGINE_NOTICE, to
	 * the engine that has `site` on `node`, which may be this node. Dropped if there is none.
	 */
	ENGINE_EVENT_NOTICE,
	/* node, rail, epoch: there is traffic for a link that has no connection. It needs one with
	 * a higher epoch. Sent once for each loss; `node` may be this node. */
	ENGINE_EVENT_LINK_WANTED,
	/* site, pin, token: links, or else GPUs, need this memory registered. The token is its
	 * region's, or NULL if it is part of the segment. */
	ENGINE_EVENT_PIN_WANTED,
	ENGINE_EVENT_CONN_RELEASED,   /* token: a fabric's, and passed on by the proxy */
	ENGINE_EVENT_REGION_RELEASED, /* token */
	ENGINE_EVENT_SITE_FAILED,     /* site, fault: for the log and status */
	ENGINE_EVENT_SITE_RELEASED,   /* site, served, relayed; after all of its REGION_RELEASED */
	/* site, scratch: device memory of the daemon's own, for as long as the site lasts. */
	ENGINE_EVENT_SCRATCH_WANTED,
	/* site, end, fault: a member's site goes on without that relay, which is still there and is
	 * tried again unasked. */
	ENGINE_EVENT_RELAY_DROPPED,
	/* site, end, fault: the same for one whose site has ended, even if it was not in use. */
	ENGINE_EVENT_RELAY_GONE,
	ENGINE_EVENT_RELAY_TAKEN_UP, /* site, end */
	ENGINE_EVENT_GPU_NEED,	     /* site, gpu_need */
	/* node, rail: the link's two ends disagree for good. Only losing the node starts afresh. */
	ENGINE_EVENT_LINK_HOPELESS,
	ENGINE_EVENT_WATCH, /* site, watch; said again after a handover */
};

/* Whose nodes a site of a large communicator watches. It begins as zero. */
struct site_watch {
	uint32_t skipped[2]; /* sites between it and the one that it watches: before, and after */
	uint32_t all;
};

struct engine_event {
	enum engine_event_kind kind;
	uint64_t site, node;
	uint32_t rail, epoch, bytes, end;
	void *token;
	union {
		_Alignas(8) unsigned char notice[NOTICE_MAX_BYTES];
		struct fault fault;
		struct site_watch watch;
		struct {
			uint64_t served[SHARE_RESOURCES];
			struct relay_counts relayed;
		};
		struct {
			void *base;
			uint64_t bytes;
			bool for_gpus;
		} pin;
		struct {
			uint32_t gpu;
			uint64_t bytes;
		} scratch;
		struct {
			enum gpu_need kind;
			uint64_t gpus;
		} gpu_need;
	};
};

struct engine_config {
	uint64_t link_bits_per_s; /* of each rail; zero: measure it */
	void (*emit)(void *context, const struct engine_event *event);
	void *context;
	struct device *device; /* may be NULL if no device memory is ever exposed */
	/* With several threads: which this is, and how to have engine_nudge() called on all. */
	uint32_t thread;
	void (*nudge)(void *context);
	void *nudge_context;
};

struct engine;

int engine_new(const struct engine_config *config, struct engine **engine);
/* Only once the transports and the GPUs can touch no memory any more. Emits nothing. */
void engine_free(struct engine *engine);

/* A command that names a site which has been released yields -ENOENT. */
int engine_apply(struct engine *engine, const struct engine_command *command, uint64_t now_ns);
/* Whether the last round left a rank a copy to make, or a finished run to collect. */
bool engine_needs_ranks(const struct engine *engine);
/* The client rang: its sites are polled again. */
void engine_doorbell(struct engine *engine, uint64_t client);
/* Another thread has seen an operation end that one here may be waiting for. */
void engine_nudge(struct engine *engine);
/* Breaks every link, and says whether all are fenced and the GPUs' work has ended. That lasts until
 * the next round. A GPU that takes too long has its sites failed. */
bool engine_fence(struct engine *engine, uint64_t now_ns);
/* One bounded round over the active sites and links. True if anything moved. */
bool engine_progress(struct engine *engine, uint64_t now_ns);
/* Call before sleeping: clients are told to ring again. Returns when the engine next needs a
 * round: NEVER, a timer, or `now_ns` if work turned up. */
uint64_t engine_rest(struct engine *engine, uint64_t now_ns);
