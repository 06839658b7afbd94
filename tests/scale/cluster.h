/*
 * Up to thousands of nodes in one thread. Each has the production membership, peers, claims,
 * engine, links and members; what is simulated is the clock, the sockets, the NIC, and the part of
 * a daemon that ties those together. One cluster exists at a time, and runs are repeatable.
 */
#pragma once

#include "daemon/membership/membership.h"
#include "daemon/peers/search.h"
#include "ipc/client_page.h"
#include "ipc/member.h"
#include "proxy/engine/engine.h"
#include "tests/scale/timeline.h"

#define LINK_TIMEOUT_NS (10 * NS_PER_S)

enum counter {
	COUNT_LETTERS, /* sent on control connections, without their acknowledgements */
	COUNT_CONTROL_BYTES,
	COUNT_NOTICES,
	COUNT_FRAMES, /* sent on links: messages, grants, receipts and writes */
	COUNT_LINK_BYTES,
	COUNT_QPS_MADE,
	COUNTERS,
};

struct rank {
	struct node *node;
	uint32_t number;
	struct seeker seeker;
	struct applicant applicant;
	uint64_t deadline_ns;
	struct fault fault; /* of its join */
	bool is_member, is_awake;

	struct member member;
	struct client_page *page;
	uint32_t bell_seen;
	uint64_t watch_ns;
	struct operation operation;
	bool is_waiting;
};

struct node {
	struct cluster *cluster;
	uint32_t index;
	struct thread control, proxy, worker;
	bool is_silent; /* nothing reaches it or leaves it */

	struct config config;
	struct ledger ledger;
	struct event_loop loop;
	struct peers peers;
	struct rails rails;
	struct nic nic;
	struct membership membership;
	struct timer join_deadline, heartbeat;
	struct engine *engine;
	struct list engine_events;

	/* Its one site. */
	uint64_t key;
	uint64_t *nodes_by_site;
	struct site_watch watch;
	void *segment;
	uint64_t segment_bytes;
	struct rank *ranks;
	uint32_t *output;

	/* sockets.c's. */
	struct socket *listener;
	struct list ready_sockets;
	uint64_t control_wire_ns;
	uint32_t sockets;
	bool has_slept;

	/* fabric.c's. */
	struct fabric fabric;
	struct list arrivals, work_to_do, work_done;
	struct work *work_in_hand;
	uint64_t sending_ns, receiving_ns;
	uint32_t qps, most_qps;

	uint64_t counts[COUNTERS];
	int64_t heap_bytes;
};

struct cluster {
	uint32_t node_count, ranks_per_node, size;
	struct node *nodes;
	struct rank *ranks;
	uint32_t pending; /* joins and operations */
	uint32_t *pattern;
	bool (*is_cut)(const struct node *from, const struct node *to); /* optional */
};

/* Node i is named "ni", and has the i-th run of ranks. */
struct cluster *cluster_new(uint32_t nodes, uint32_t ranks_per_node, uint32_t qp_budget);
void cluster_free(struct cluster *cluster);
/* Until nothing is pending on a node that runs. Returns how long that took; aborts if never. */
uint64_t cluster_run(struct cluster *cluster);
void cluster_run_for(uint64_t duration_ns);
void cluster_clear_counts(struct cluster *cluster);
/* The most at any node. */
uint64_t cluster_most(const struct cluster *cluster, enum counter counter);
uint64_t cluster_total(const struct cluster *cluster, enum counter counter);
/* Aborts, with the message, unless the condition holds. */
void require(bool holds, const char *format, ...) PRINTF_LIKE(2, 3);

/* node.c */
void node_start(struct node *node, uint32_t qp_budget);
void node_stop(struct node *node);
/* With one that has been told of the site, and of nothing else. The node must have no link. */
void node_replace_engine(struct node *node);
/* Its sockets close, as when a daemon is killed. */
void node_kill(struct node *node);
/* Its host vanishes. After either, its ranks are no longer waited for. */
void node_silence(struct node *node);
int node_command(struct node *node, const struct engine_command *command);

/* ranks.c */
void rank_start(struct rank *rank, struct node *node, uint32_t number);
void rank_stop(struct rank *rank);
/* Every rank applies to node 0. */
void ranks_apply(struct cluster *cluster, uint64_t timeout_ns);
void rank_on_verdict(void *context, struct applicant *applicant, const struct fault *fault);
/* Makes buffers, and gives them to the daemons. Once, after the join. */
void ranks_allocate(struct cluster *cluster, uint64_t input_bytes, uint64_t output_bytes);
/* Of `bytes` in 32-bit words, summed, from root 0. */
void rank_post(struct rank *rank, enum operation_kind kind, uint64_t bytes);
/* Every rank posts it, and the results are checked. Returns how long it took. */
uint64_t ranks_run(struct cluster *cluster, enum operation_kind kind, uint64_t bytes);
void rank_leave(struct rank *rank);
void rank_die(struct rank *rank);
/* Returns when the rank next has something to do. */
uint64_t rank_step(struct rank *rank);

/* sockets.c */
/* Socket calls are made on this node's behalf from now on. */
void sockets_enter(struct node *node);
struct node *sockets_node(void);
struct address sockets_address_of(uint32_t node);
/* Whether the event heads an allocation of this file's. */
bool sockets_own(const struct event *event);
void sockets_free(void);

/* fabric.c */
void fabric_start(struct node *node);
void fabric_poll(struct node *node);
void fabric_collect_work(struct node *node);
void fabric_adopt(void *context, uint32_t rail, struct fabric_conn *conn);
void fabric_interrupt(void *context, uint32_t rail, struct fabric_conn *conn);
/* Ends all of the node's QPs, once its peers have stopped. */
void fabric_stop(struct node *node);
bool fabric_owns(const struct event *event);
void fabric_free(void);

/* As a proxy's event. */
void node_emit(void *node, const struct engine_event *event);

static inline bool nodes_are_cut(const struct node *from, const struct node *to)
{
	return from->is_silent || to->is_silent ||
	       (from->cluster->is_cut && from->cluster->is_cut(from, to));
}
