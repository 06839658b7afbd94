/* What the files of the one-sided part share. */
#pragma once

#include "proxy/engine/rma/ferry.h"

struct rma_window {
	rail_window id; /* zero while it is closed */
	char *base;
	uint64_t bytes;
	struct buffer_ref memory;
	const struct region *region; /* only if it is device memory */
};

struct barrier {
	uint32_t team, kind;
	uint32_t round;	    /* that every member has entered */
	uint32_t ahead;	    /* members that have entered a later one */
	uint32_t entered[]; /* by world rank */
};

struct context {
	uint64_t taken;
	/* Of the entry after those: bytes that have gone, or sites that a barrier has told. */
	uint64_t progress;
	uint64_t moved_ns;     /* when an entry was last taken or completed */
	uint32_t blocked_on;   /* the rank that the entry waits to reach, or RAIL_ANYONE */
	uint32_t bulk_from;    /* the rank whose bulk put was last announced here, */
	uint64_t bulk_ns;      /* and when. They only word a verdict, so an upgrade drops them */
	struct list exchanges; /* ours that are not complete, oldest first */
	uint64_t *counts;      /* by slot. The shared words are only ever stored from these */
	struct barrier **barriers;
	struct lookahead ahead;
};

struct domain {
	struct hosted *hosted;
	struct list node, in_stirred;
	uint32_t member, rank, generation, handle;
	rail_dev view;
	uint32_t first_context; /* in the next round */
	struct domain_counts counts;
	uint64_t *heard_ns; /* by world rank: when it last sent something here */
	struct rma_window windows[RAIL_MAX_WINDOWS];
	struct context contexts[];
};

/*
 * An order that outlives its frame: bulk data, a get, or a signal that waits for those. The site
 * that begins it picks its place in the tables of both. That site frees the place last, because it
 * goes by the link's acknowledgements, so the other's table never overflows and needs no credit.
 */
#define EXCHANGES 64

enum exchange_state {
	EXCHANGE_DUE,	    /* this end has to fetch the data, or answer the get */
	EXCHANGE_ASKED,	    /* a get that has had no answer */
	EXCHANGE_MOVING,    /* the link may touch the memory */
	EXCHANGE_CANCELLED, /* it still may, until it says otherwise */
	EXCHANGE_LANDED,    /* it waits only for `order.after` */
	EXCHANGE_BOUNCED,   /* its data has come, and a GPU has yet to land it */
};

struct exchange {
	struct link_transfer on_link;
	struct exchange_table *table;
	enum exchange_state state;
	struct order order;
	rail_window window; /* this end's, and where `data` lies */
	struct buffer_ref memory;
	char *data; /* also `on_link.data`, unless it is staged */

	/* In device memory. */
	const struct region *region;
	struct bounce bounce;
	struct errand *errand; /* that is filling it */

	/* Ours. */
	uint64_t ticket;
	uint32_t counter;
	struct list in_context;
};

struct exchange_table {
	struct list node;
	struct hosted *hosted;
	struct peer_site *peer;
	bool is_ours;
	uint64_t used, due;
	uint32_t next_due; /* where to look first */
	struct exchange all[EXCHANGES];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `exchange` is declared here. */
#define for_each_exchange(exchange, hosted)                                                        \
	list_for_each(exchange##_table, &(hosted)->rma.tables, struct exchange_table, node)        \
		for_each_bit(exchange##_place, exchange##_table->used)                             \
			for (struct exchange *exchange = &exchange##_table->all[exchange##_place]; \
			     exchange; exchange = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint32_t exchange_member(const struct exchange *exchange)
{
	return exchange->table->is_ours ? exchange->order.source : exchange->order.target;
}

/* The world rank at the other end. */
static inline uint32_t exchange_partner(const struct exchange *exchange)
{
	const struct exchange_table *table = exchange->table;

	return topology_rank(table->hosted->site.topology, peer_index(table->hosted, table->peer),
			     table->is_ours ? exchange->order.target : exchange->order.source);
}

static inline bool exchange_sends(const struct exchange *exchange)
{
	return exchange->table->is_ours != (exchange->order.kind == RAIL_ENTRY_GET);
}

static inline struct rma_window *domain_window(struct domain *domain, rail_window id)
{
	struct rma_window *window = &domain->windows[window_index(id)];

	return id && window->id == id ? window : NULL;
}

static inline struct ferry_end window_end(const struct rma_window *window, uint64_t offset)
{
	return (struct ferry_end){ window->base + offset, window->region };
}

/* Pairs with the poster's store of the turn: the entry, and the data that it names, are whole. */
static inline const struct rail_entry *context_entry(const struct domain *domain, uint32_t context,
						     uint64_t ticket)
{
	const struct rail_entry *entry = rail_entry_of(&domain->view, context, ticket);

	return __atomic_load_n(&entry->turn, __ATOMIC_ACQUIRE) == ticket + 1 ? entry : NULL;
}

static inline void domain_stir(struct domain *domain)
{
	if (!list_linked(&domain->in_stirred))
		list_append(&domain->hosted->rma.stirred, &domain->in_stirred);
}

/* Pairs with the waiters' acquiring loads: what the count covers has landed. */
static inline void slots_store(struct hosted *hosted)
{
	if (hosted->rma.unstored_slot)
		__atomic_store_n(hosted->rma.unstored_slot, hosted->rma.unstored_count,
				 __ATOMIC_RELEASE);
	hosted->rma.unstored_slot = NULL;
}

/* slots_store() follows before the engine does anything else. */
static inline void slot_add(struct domain *domain, uint32_t context, uint32_t slot, uint64_t add)
{
	struct rma_site *rma = &domain->hosted->rma;
	uint64_t *word = rail_slots_of(&domain->view, context) + slot;

	if (rma->unstored_slot != word) {
		slots_store(domain->hosted);
		rma->unstored_slot = word;
		domain_stir(domain);
	}
	rma->unstored_count = domain->contexts[context].counts[slot] += add;
}

static inline void counter_add(struct domain *domain, uint32_t context, uint32_t counter)
{
	slot_add(domain, context, domain->view.shape.signals + counter, 1);
	slots_store(domain->hosted);
}

/* A value may be polled, so it lands in one store. Its place is aligned. */
static inline void value_store(void *to, uint64_t value, uint64_t bytes)
{
	if (bytes == 8)
		__atomic_store_n((uint64_t *)to, value, __ATOMIC_RELEASE);
	else if (bytes == 4)
		__atomic_store_n((uint32_t *)to, (uint32_t)value, __ATOMIC_RELEASE);
	else if (bytes == 2)
		__atomic_store_n((uint16_t *)to, (uint16_t)value, __ATOMIC_RELEASE);
	else
		__atomic_store_n((uint8_t *)to, (uint8_t)value, __ATOMIC_RELEASE);
}

/* Adds are not held back for a longer copy than this. */
#define BRIEF_COPY_BYTES KIB

/* An entry that has left its ring and passed its checks. */
struct posting {
	struct domain *domain;
	uint32_t context;
	struct rail_entry entry;
	const struct rma_window *window; /* this end's, if it has one */
};

static inline bool posting_needs_gpu(const struct posting *posting, const struct rma_window *theirs)
{
	return theirs->region || (posting->window && posting->window->region);
}

/* domains.c */
struct domain *domain_find(const struct hosted *hosted, uint32_t member, uint32_t generation);
/* These two check what they are given, and write nothing in the area. */
int domain_open(struct hosted *hosted, uint32_t member, uint32_t handle,
		const struct domain_spec *spec, struct domain **domain);
int window_open(struct domain *domain, rail_window id, struct buffer_ref memory, uint64_t bytes);
/* Finds `base`, `region` and the kind of `memory`. FAULT_DEVICE has failed the site. */
int window_resolve(struct hosted *hosted, uint32_t member, struct rma_window *window);
void context_show_progress(struct domain *domain, uint32_t context);
void domains_wake(struct hosted *hosted);

/* ring.c */
/* Whether an entry is waiting that nothing else will heat the site for. */
bool context_has_news(const struct domain *domain, uint32_t context);

/* streak.c */
/* Takes the puts that follow `posting` and are like it, up to about `allowed` bytes of work, which
 * it returns. That put had no counter, and went to `theirs` in host memory. */
uint64_t streak_take(const struct posting *posting, struct domain *target,
		     const struct rma_window *theirs, uint64_t allowed);

/* barriers.c */
/* NULL without memory. */
struct barrier *barrier_new(struct domain *domain, uint32_t team, uint32_t kind);
/* Tells this site's members of the team that `source` has entered. */
void barrier_arrive(struct hosted *hosted, uint32_t source, const struct order *order);
/* Members that have not entered as often as the domain's rank. Returns how many there are. */
uint32_t barrier_absent(const struct domain *domain, const struct barrier *barrier,
			uint32_t *ranks);

/* orders.c */
/* Sends the next piece of a transfer, or a barrier's arrival. Returns false if it has to wait. */
bool orders_send(const struct posting *posting, uint32_t site, uint32_t member, uint64_t *progress);
/* False if the link is full. */
bool orders_answer_get(struct exchange *exchange);
void orders_make_due(struct hosted *hosted, struct peer_site *peer);
bool orders_serve_due(struct hosted *hosted);

/* arrivals.c */
/* An order or an answer, in its turn. With `has_landed`, a GPU has put its data in place. */
void arrivals_take(struct hosted *hosted, struct peer_site *peer, const struct frame *frame,
		   size_t bytes, bool has_landed);
/* These two fail the site if there is none. */
struct domain *target_domain(struct hosted *hosted, uint32_t source, const struct order *order);
struct rma_window *target_window(struct domain *domain, uint32_t source, const struct order *order);
/* What is left of an order once its data, and all that it waits for, has landed. */
void order_notify(struct hosted *hosted, uint32_t source, const struct order *order);

/* exchanges.c */
/* NULL if there is no memory; the site has then failed. */
struct exchange_table *exchange_table_of(struct hosted *hosted, struct peer_site *peer,
					 bool is_ours);
/* Fills in a free place, which stays free until exchange_begin(). `window` may be NULL. */
struct exchange *exchange_prepare(struct exchange_table *table, const struct order *order,
				  const struct rma_window *window, uint64_t offset);
/* Whether its memory is registered and its cap allows. If not, the site is heated later. */
bool exchange_can_move(struct exchange *exchange);
/* For EXCHANGE_MOVING, within a hold. */
void exchange_begin(struct exchange *exchange, enum exchange_state state);
void exchange_pay_cap(const struct exchange *exchange);
void exchange_landed(struct exchange *exchange);
bool exchanges_start_due(struct exchange_table *table);

/* verdicts.c */
/* Fails the site: "rank 0's put to rank 1 was refused: " and the fault's text. */
void verdict_refuse(struct hosted *hosted, uint32_t kind, uint32_t source, uint32_t target,
		    const struct fault *why);
/* The same, because the target has gone, or has destroyed `what`. */
void verdict_stale(struct hosted *hosted, uint32_t kind, uint32_t source, uint32_t target,
		   const char *what);
void verdict_take_complaint(struct domain *domain);
void verdict_take_departures(struct hosted *hosted);
