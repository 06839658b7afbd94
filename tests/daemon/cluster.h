/* Several nodes' membership on one thread, with a simulated clock and network. Node 0 gathers. */
#pragma once

#include "base/clock.h"
#include "daemon/membership/membership.h"

#define CLUSTER_NODES 4
#define CLUSTER_RANKS 160

enum rank_state {
	RANK_JOINING,
	RANK_ADMITTED,
	RANK_REFUSED,
	RANK_DEAD,
};

struct sim_rank {
	struct applicant applicant;
	struct sim_node *node;
	enum rank_state state;
	struct fault fault;

	/* What its node was asked to prepare; the communicator is zero until then. */
	struct roster roster;
	uint32_t site;
	bool discarded;
	bool finished;
};

struct sim_node {
	struct cluster *cluster;
	struct membership membership;
	struct node_card card;
	struct list inbound[CLUSTER_NODES]; /* by sender */
	bool frozen;			    /* hears nothing, and no time passes for it */
	bool delayed;			    /* what it sends stays on the way */
	bool full;			    /* refuses to prepare */
	bool cut;			    /* from node 0, for good */
	bool canvasses;
	uint64_t canvassed; /* the latest communicator that it could have */
};

struct cluster {
	uint64_t random, now_ns;
	struct sim_node nodes[CLUSTER_NODES];
	struct sim_rank ranks[CLUSTER_RANKS];
	size_t rank_count;
};

/* Node i is named "ni", and has 8 - i slots and 4 - i rails. */
struct cluster *cluster_new(uint64_t seed);
void cluster_free(struct cluster *cluster);

struct sim_rank *cluster_join(struct cluster *cluster, unsigned node,
			      const struct application *application, uint64_t timeout_ns);
void cluster_kill(struct sim_rank *rank);
/* The node and node 0 lose each other, and what was under way between them. */
void cluster_cut(struct cluster *cluster, unsigned node);

/* Saves the node's membership, wipes it and loads it again. */
void cluster_hand_over(struct cluster *cluster, unsigned node);

/* Delivers one message, from a pair of nodes picked at random. False if there is none. */
bool cluster_step(struct cluster *cluster);
/* Delivers everything, letting `duration_ns` pass. */
void cluster_run(struct cluster *cluster, uint64_t duration_ns);
