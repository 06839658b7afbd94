/*
 * This daemon among others: its TCP listeners, a control connection each way with every daemon
 * that it has met, and the sockets of data links. Control thread.
 */
#pragma once

#include "base/map.h"
#include "daemon/io/listener.h"
#include "daemon/ledger.h"
#include "daemon/rails/rails.h"
#include "ipc/control.h"

enum peer_message_kind {
	PEER_PING = 1,
	PEER_LINK_WANTED,
	PEER_QUEUE_PAIR,
	/* These go to the host. */
	PEER_MEMBERSHIP,
	PEER_NOTICE,
	PEER_WHY,
	PEER_CHECKUP,
	PEER_TRACE,
	PEER_RELAY,
};

/* `message` and `lost` run straight from the loop, never within a call of the host's. */
struct peers_host {
	/* `data` is 8-byte aligned. Returns -EPROTO if it makes no sense. */
	int (*message)(void *context, const struct node_card *from, enum peer_message_kind kind,
		       const void *data, size_t bytes);
	/* What was queued for the node is dropped. If it is met again, both sides start afresh. */
	void (*lost)(void *context, uint64_t node, const struct fault *fault);
	/* ENGINE_ATTACH_LINK, over the command's connection or else as proxy_attach_stream(). */
	int (*attach_link)(void *context, const struct engine_command *command, int read_fd,
			   int write_fd);
	void *context;
	/* As proxy_adopt() and proxy_interrupt(). */
	void (*adopt_conn)(void *context, uint32_t rail, struct fabric_conn *conn);
	void (*interrupt_conn)(void *context, uint32_t rail, struct fabric_conn *conn);
};

struct rail_port {
	struct listener listener;
	struct peers *peers;
};

/* Listeners at the ends of cables, where no rail listens. */
#define MAX_CABLE_PORTS 64

/* What the daemon before this one left, if the card has a node. */
struct inheritance {
	struct node_card card;
	int sockets[MAX_RAILS]; /* the card's listeners, until they are taken */
	int cable_sockets[MAX_CABLE_PORTS];
	uint32_t cable_socket_count;
};

/* Zeroed is stopped. */
struct peers {
	struct event_loop *loop;
	const struct config *config;
	struct ledger *ledger;
	struct peers_host host;
	struct node_card card; /* this daemon's */
	struct inheritance inherited;

	/* The host sets these two if the card offers a fabric. */
	const struct rails *rails;
	struct worker *worker;
	struct list queue_pairs;
	/* Optional: hears, with the host's context, when a rail first works, fails or recovers. */
	void (*link_changed)(void *context, bool is_up, const struct fault *sentence);

	struct rail_port ports[MAX_RAILS];
	struct rail_port cable_ports[MAX_CABLE_PORTS];
	uint32_t cable_port_count;
	struct lobby lobby;
	uint64_t quiet_until_ns; /* keeps failed handshakes from flooding the log */

	struct map by_node; /* this node's own record too */
	struct list others;
	uint64_t last_session;
	struct map noted_by_node; /* cards alone: a node is met when there is word for it */
	struct list noted;

	struct list own_letters; /* from this node to itself */
	struct timer own_delivery;
	struct list searches;
};

/* Picks the incarnation and binds the listeners, unless it has inherited them. `peers` is stopped,
 * and peers_stop() follows even a failure. */
int peers_start(struct peers *peers, struct event_loop *loop, const struct config *config,
		struct ledger *ledger, const struct peers_host *host, struct fault *fault);
/* Calls nothing. Afterwards no node is known, so messages are dropped. */
void peers_stop(struct peers *peers);

/* Where other daemons can find this one. */
void peers_describe_place(const struct peers *peers, struct meeting_place *place);

/* NULL unless the node is this one or a known peer. Valid until the loop's next callback. */
const struct node_card *peers_card(const struct peers *peers, uint64_t node);
/* The same for the daemon of that name that was met last, whatever the letter case. */
const struct node_card *peers_find_named(const struct peers *peers, const char *name);
/* Gets to know the daemon on a card that node `introducer` passed on, if it is not known yet. */
int peers_meet(struct peers *peers, const struct node_card *card, uint64_t introducer);
/* The same, but it is dialled only once something is sent to it. */
int peers_note(struct peers *peers, const struct node_card *card, uint64_t introducer);

/* Delivered once and in order, unless the node is unknown or gets lost. It may be this node. */
void peers_send(struct peers *peers, uint64_t node, enum peer_message_kind kind, const void *data,
		size_t bytes);
/* Asks for a sign of life: a node that gives none within link.timeout is lost. */
void peers_ping(struct peers *peers, uint64_t node);
/* Sees to it that the link gets a connection with an epoch above `epoch`. */
void peers_want_link(struct peers *peers, uint64_t node, uint32_t rail, uint32_t epoch);
/* Loses a node whose data on that rail makes no sense, so that both ends start afresh. */
void peers_give_up(struct peers *peers, uint64_t node, uint32_t rail);

/* Takes the token of an ENGINE_EVENT_CONN_RELEASED. */
void peers_conn_released(void *token);
/* After peers_stop(), once the proxies have stopped too. The worker does the rest. */
void peers_release_conns(struct peers *peers);

/* Why the link has its transport, and in `trouble` why it last failed, or "". False if unknown. */
bool peers_explain_link(const struct peers *peers, uint64_t node, uint32_t rail,
			struct fault *reason, const char **trouble);

/* What keeps one rail of a link from carrying traffic. */
struct link_obstacle {
	bool over_budget;   /* it lacks QPs or pinned memory on this node */
	uint64_t queued_ns; /* how long it has waited for QPs; zero if it has failed instead */
	struct fault cause;
};

/* False if the rail is connected, or nothing is known against it. */
bool peers_find_obstacle(const struct peers *peers, uint64_t node, uint32_t rail,
			 struct link_obstacle *obstacle);
void peers_report(const struct peers *peers,
		  void (*visit)(void *context, const struct node_card *card, bool connected),
		  void *context);
