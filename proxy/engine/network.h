/*
 * Runs the network phase of any plan, a collective's or a message's. A send is offered; the
 * receiver fetches it once its own round is armed. So nothing on the link waits for a rank.
 */
#pragma once

#include "proxy/engine/device/runs.h"
#include "proxy/link/link.h"

struct hosted;
struct network;
struct relay_counts;

enum transfer_state {
	TRANSFER_UNUSED, /* no send or receive in this round */
	TRANSFER_ARMED,
	TRANSFER_QUEUED,    /* a receive that has its offer and waits for a slot */
	TRANSFER_MOVING,    /* the link may touch the memory */
	TRANSFER_CANCELLED, /* it still may, until it says otherwise */
	TRANSFER_DONE,
	TRANSFER_SPLIT, /* a receive that comes in pieces, over several paths */
};

/* One round of one step. */
struct transfer {
	struct link_transfer on_link;
	struct network *network;
	const struct step *step;
	uint32_t round;
	enum transfer_state state;
	int gpu; /* that has its memory, or ON_HOST */
	struct link_source_id source;
	struct list in_queue;
};

/* How offers travel, which is all that differs between collectives and messages. */
struct network_channel {
	/* Tells the receiver. Returns the send's new state, which is ARMED if it has to wait. */
	enum transfer_state (*offer)(struct network *network, struct transfer *transfer);
	/* Hands over, by network_accept(), the offers that armed receives can take. */
	void (*collect)(struct network *network, bool newly_armed);
};

/* How far one strand has come in one round. */
struct strand_cursor {
	uint32_t next;		     /* the step to run */
	uint32_t waited;	     /* receives before this step are done */
	struct device_batch on_gpus; /* the next step, while GPUs are at it */
};

#define NEEDS_NO_COMMITS UINT32_MAX

/* Zeroed is idle. It keeps its storage from run to run, and allocates only to grow. */
struct network {
	struct hosted *hosted;
	const struct network_channel *channel;
	struct run *run; /* NULL while idle */
	struct device_run *on_device;
	uint32_t armed, finished; /* rounds */
	uint32_t fetching, most_fetching;
	uint32_t moving;
	uint32_t round_mask;		     /* gives a round its place in the tables */
	uint32_t committed;		     /* or NEEDS_NO_COMMITS */
	bool is_halted;			     /* nothing more is begun */
	struct relay_counts *relayed;	     /* a relay's, or NULL */
	uint32_t unfinished[PLAN_MAX_DEPTH]; /* by round: transfers */
	struct transfer *transfers;
	struct strand_cursor *cursors;
	uint32_t capacity, cursor_capacity;
	struct list queue;
};

/* Fails the site if it cannot. `on_device` has begun the run, whatever memory that is in. */
bool network_begin(struct network *network, struct hosted *hosted,
		   const struct network_channel *channel, struct device_run *on_device,
		   uint32_t most_fetching);
/* Where rounds wait for commits: so many may go on to the later phases. They have finished. */
void network_commit(struct network *network, uint32_t rounds);
bool network_progress(struct network *network);
/* Cancels every transfer, or only those with a lost peer. */
void network_cancel(struct network *network, bool all);
void network_destroy(struct network *network);

static inline bool network_is_finished(const struct network *network)
{
	return MIN(network->finished, network->committed) == network->run->plan->rounds &&
	       !network->is_halted;
}

static inline struct strand_cursor *network_cursors(const struct network *network, uint32_t round)
{
	return network->cursors +
	       (size_t)(round & network->round_mask) * network->run->plan->strand_count;
}

/* NULL unless the round is armed and unfinished. */
struct transfer *network_transfer(struct network *network, uint32_t round, uint32_t step);
/* An offer for an armed receive: its data, or else the source to fetch. */
void network_accept(struct transfer *transfer, const void *data, uint64_t source);
/* Whether a link could move it in bulk, and its cap allows. If not, the site is heated later. */
bool network_can_move(struct transfer *transfer);
/* As network_can_move(), for a send that is about to be offered under this name. */
bool network_can_offer(struct transfer *transfer, uint64_t source, bool may_push);
/* The send's bulk end, if it has been offered and has not ended. */
struct link_transfer *network_source(struct transfer *transfer);
/* For moving a transfer's data by other means. From within a hold, a borrower keeps that hold and
 * the round open until it gives the transfer back. */
void network_borrow(struct transfer *transfer);
void network_give_back(struct transfer *transfer);
/* The data has been moved so: of a split receive, or of a send that no link has heard of. */
void network_complete(struct transfer *transfer);
/* For taking over a run. The run is bound, and the transfer has just been armed. */
void network_arm_next(struct network *network);
void network_restore(struct transfer *transfer, enum transfer_state state, uint64_t source);
/* Asks for the registered memory of what is moving. True once all of it is there. */
bool network_register_moving(struct network *network);
/* A site that a transfer is waiting on, or NO_SITE. */
uint32_t network_awaited_site(struct network *network);
