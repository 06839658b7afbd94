/* A communicator that this node is gathering. Private to membership. */
#pragma once

#include "daemon/membership/protocol.h"

#define NO_RANK UINT32_MAX

struct seat {
	uint64_t ticket;    /* zero while the rank is absent */
	uint32_t attendee;  /* an index into the gathering's attendees */
	uint32_t next_rank; /* of the same attendee */
	uint32_t uid, tenant, pid;
	bool reopens; /* in a tombstone: this rank's return starts a new attempt */
};

/* A node with at least one seat. */
struct attendee {
	struct node_card card;
	uint32_t first_rank;
	bool ready;
};

struct gathering {
	struct list node;
	struct application first; /* its name is rank 0's, once that has come */
	uint32_t joined;
	uint32_t slots; /* the least so far */
	uint64_t deadline_ns;
	uint64_t detour_ns;    /* when the roster goes straight to the unready; or zero */
	uint64_t communicator; /* nonzero once every seat is taken */
	bool is_canvassing;    /* the roster is not out yet */
	struct fault failure;  /* in a tombstone, what late arrivals are told */
	struct attendee *attendees;
	struct map seat_by_node; /* one of each attendee's */
	uint32_t attendee_count, ready_count;
	struct seat seats[]; /* by rank */
};

/* The roster of a full gathering, with the annex unless that is NULL. The caller frees it. */
struct roster_message *roster_compose(const struct gathering *gathering,
				      const struct roster_annex *annex, size_t *bytes);
