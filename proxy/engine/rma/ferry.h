/*
 * Windows in device memory, which the proxy's CPU cannot touch.
 *
 * Rings and arriving frames are still taken strictly in order, and only that main path stores a
 * slot. Ahead of it, copies are started as errands on the GPUs' copy engines, and the main path
 * waits at an entry until its errand is back. So copies overlap, and signals follow their data.
 */
#pragma once

#include "proxy/engine/state.h"

struct context;
struct domain;
struct exchange;
struct posting;
struct rma_window;

/* Bounce memory is held while waiting for a peer, which may need its own to go on. Each pool waits
 * only for later ones, so two daemons cannot wait for each other. */
enum bounce_pool {
	BOUNCE_PUTS,
	BOUNCE_ANSWERS,
	BOUNCE_FETCHES,
	BOUNCE_SMALL,
	BOUNCE_POOLS,
};

#define BOUNCE_BLOCK_BYTES (8 * KIB)
#define BOUNCE_ROW_BLOCKS 64
/* The most that can be taken at once. */
#define BOUNCE_ROW_BYTES (BOUNCE_ROW_BLOCKS * BOUNCE_BLOCK_BYTES)
#define BOUNCE_ROWS (BOUNCE_BYTES / BOUNCE_ROW_BYTES)

/* Part of the segment's bounce area. Zeroed is none. */
struct bounce {
	uint32_t first, blocks;
};

/* One copy by a GPU. */
struct errand {
	struct hosted *hosted;
	struct list in_ferry;
	struct list in_line; /* its owner's, or the spares */
	bool is_away, is_back, is_abandoned;

	/* Its owner's names for it. */
	uint64_t ticket, start;
	uint32_t member;
	const struct rma_window *windows[2]; /* only compared */

	char *to;
	const char *from;
	uint64_t bytes;
	struct bounce bounce; /* its end in host memory; kept only if that is where it leads */
	char *onward;	      /* a second leg, between GPUs that cannot reach each other */
	uint8_t onward_gpu;

	/* Errands for one queue share a turn on it, which is the first one's work. */
	struct device_work work;
	struct list convoy, in_convoy;
};

/* A site has one from its first window in device memory on. */
struct ferry {
	struct list errands, spares;
	struct errand *boarding[DEVICE_MOST_GPUS][DEVICE_LANES];
	uint64_t bounce_used[BOUNCE_ROWS];
	struct list inboxes, busy_inboxes;
};

/* A place in a window, or in other pinned memory. */
struct ferry_end {
	char *address;
	const struct region *region; /* NULL in host memory */
};

/* In each context: the errands of the entries from `taken` up to here, in order. */
struct lookahead {
	struct list errands;
	uint64_t ticket, start;
	uint32_t count, blocks;
};

/* bounce.c */
/* False if it has to wait, for memory that something under way will give back. */
bool bounce_take(struct hosted *hosted, enum bounce_pool pool, uint64_t bytes,
		 struct bounce *bounce);
/* Takes the very blocks that the last daemon held. False if they cannot have been. */
bool bounce_retake(struct hosted *hosted, struct bounce bounce, uint64_t bytes);
void bounce_give_back(struct hosted *hosted, struct bounce *bounce);
void bounce_keep(struct archive archive, struct bounce *bounce);

static inline char *bounce_address(const struct hosted *hosted, struct bounce bounce)
{
	return hosted->site.bounce + (uint64_t)bounce.first * BOUNCE_BLOCK_BYTES;
}

/* errands.c. Those that begin one need a hold, and return NULL if it has to wait. */
int ferry_open(struct hosted *hosted);
void ferry_free(struct hosted *hosted);
/* One that is back already. */
struct errand *errand_new(struct hosted *hosted, uint64_t bytes);
/* At least one end is in device memory. It may take fewer bytes than it is offered. */
struct errand *errand_copy(struct hosted *hosted, struct ferry_end to, struct ferry_end from,
			   uint64_t bytes);
/* From any host memory, which is free again on return. */
struct errand *errand_deliver(struct hosted *hosted, struct ferry_end to, const void *data,
			      uint64_t bytes);
/* Into bounce memory. */
struct errand *errand_collect(struct hosted *hosted, enum bounce_pool pool, struct ferry_end from,
			      uint64_t bytes);
/* It need not be back. */
void errand_drop(struct errand *errand);
bool errands_touch_window(const struct hosted *hosted, const struct rma_window *window);
bool errands_touch_memory(const struct hosted *hosted, const char *base, uint64_t bytes);

/* lookahead.c */
/* Begins errands for the entries after the one that the context waits at. True if there were any.
 */
bool lookahead_run(struct domain *domain, uint32_t context);
/* The errand for this piece of the context's first entry, if it has begun. */
struct errand *lookahead_find(struct context *context, uint64_t start);
/* Begins it, if it can. The entry is to a rank of this site. */
void lookahead_begin_within(const struct posting *posting, const struct rma_window *theirs,
			    uint64_t start);
/* Whether a piece of a put from device memory can leave: from `*staged`, or if that is NULL from
 * where it lies. */
bool lookahead_has_source(const struct posting *posting, const struct peer_site *peer,
			  uint64_t start, uint64_t bytes, struct errand **staged);
/* The first errand has served. Returns its bounce memory, which is then the caller's. */
struct bounce lookahead_retire(struct context *context);
void lookahead_clear(struct context *context);
void lookahead_keep(struct hosted *hosted, struct context *context, struct archive archive);

/* inbox.c */
/* True if it has kept the frame for later. */
bool inbox_hold_frame(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		      size_t bytes);
/* Its data has come into bounce memory. */
void inbox_hold_exchange(struct exchange *exchange);
bool inbox_is_empty(const struct peer_site *peer);
bool inboxes_progress(struct hosted *hosted);
/* Whether something that has arrived for the window, or with zero for the domain, is held. */
bool inboxes_hold_for(const struct domain *domain, rail_window window);
void inboxes_free(struct hosted *hosted);
void inboxes_keep(struct hosted *hosted, struct archive archive);

/* staging.c: an exchange whose end here is in device memory. */
/* Whether the link may have `on_link.data`, to answer a get or to fetch. Within a hold. */
bool staging_is_ready(struct exchange *exchange);
/* The link has written its data. True if that is where it belongs, and visible there. */
bool staging_has_landed(struct exchange *exchange);
void staging_end(struct exchange *exchange);
