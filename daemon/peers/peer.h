/*
 * What this daemon knows of one other. Private to daemon/peers.
 *
 * Each side dials its own outbound connection, so two dials never race. Each side also numbers its
 * record with a session, and every handshake compares them: mail and links keep state across
 * connections, so when one side has given the other up, the other must start afresh as well.
 */
#pragma once

#include "daemon/peers/greeting.h"
#include "daemon/peers/mail.h"
#include "daemon/peers/peers.h"

struct data_link {
	struct peer *peer;
	uint32_t rail;
	uint32_t epoch;	      /* of the latest connection that the proxy was given */
	uint32_t tried_epoch; /* the highest that either side is known to have used */
	uint32_t lost_epoch;  /* the highest that is known to be broken */
	struct greeting dial;
	struct queue_pair *queue_pair; /* in place of the dial, over a fabric */
	uint32_t unanswered;	       /* offers in a row that the peer had no QP for in time */
	uint32_t stillborn; /* connections in a row that broke as soon as they were made */
	struct timer retry;
	uint64_t retry_ns;
	uint64_t attached_ns, troubled_ns;
	char trouble[256]; /* why it last failed */
	bool is_announced; /* the host has been told that it is up */
	bool over_budget;  /* the trouble is a limit of this node's */
};

struct peer {
	struct peers *peers;
	struct list node;
	struct node_card card;
	uint64_t session;
	uint64_t their_session; /* zero until the first handshake */

	struct outbox outbox;
	struct inbox inbox;
	struct greeting dial;
	struct timer redial;
	uint64_t redial_ns;
	uint32_t dial_rail;
	uint32_t unroutable;  /* dials in a row for which this host had no route */
	struct timer silence; /* runs while a letter awaits its acknowledgement */
	struct timer nudge;   /* likewise */
	struct timer doom;    /* a letter could not be queued */

	uint32_t link_count; /* the rails of whichever node has more, and at least one */
	struct data_link links[];
};

/* It outlasts the meeting, so that sending to a node never frees a card that the caller holds. */
struct noted_card {
	struct list node;
	struct node_card card;
};

struct link_wanted_message {
	uint32_t rail, epoch;
};

static inline bool peer_is_self(const struct peer *peer)
{
	return peer->card.node == peer->peers->card.node;
}

/* The record for the card's node; a new one starts to dial. NULL if there is no memory. */
struct peer *peer_get(struct peers *peers, const struct node_card *card);
/* The record of a node that is met or only noted; or NULL. */
struct peer *peer_reach(struct peers *peers, uint64_t node);
int peers_keep_card(struct peers *peers, const struct node_card *card);
void peers_forget_card(struct peers *peers, uint64_t node);
void peer_free(struct peer *peer);
/* Frees the record and tells the host. */
void peer_lose(struct peer *peer, const struct fault *fault);
void peer_lose_forgotten(struct peer *peer);
/* Starts to count the silence, from now. */
void peer_await_answer(struct peer *peer);
/* When it will count as unresponsive, unless a letter is acknowledged first. No QP waits for such a
 * peer, though it is lost only after link.timeout. */
uint64_t peer_unresponsive_at(const struct peer *peer, uint64_t now_ns);
void peer_deliver(struct peer *peer, const struct letter *letter);

void peer_dial(struct peer *peer, struct greeting *greeting, enum connection_purpose purpose,
	       uint32_t rail, uint32_t epoch, void (*done)(struct greeting *greeting));

enum dial_outcome {
	DIAL_ACCEPTED,
	DIAL_FAILED,	/* worth another try; the greeting is closed */
	DIAL_PEER_LOST, /* the record has been freed */
};

enum dial_outcome peer_judge_dial(struct peer *peer, struct greeting *greeting);
/* Whether a failed dial says nothing against its rail, given the back-off that it has reached. */
bool dial_was_cut_short(const struct greeting *greeting, uint64_t back_off_ns);

void data_link_init(struct data_link *link, struct peer *peer, uint32_t rail);
void data_link_fini(struct data_link *link);
bool data_link_uses_fabric(const struct data_link *link);
/* Whether this end is working towards a connection. */
bool data_link_is_pursued(const struct data_link *link);
/* The peer answers again, so an attempt that was put off for its silence need wait no longer. */
void data_link_hurry(struct data_link *link);
/* Whether the peer may open this connection. */
bool data_link_accepts(const struct data_link *link, uint32_t epoch);
/* These two give the connection to the proxy. */
void data_link_attach(struct data_link *link, uint32_t epoch, int fd);
void data_link_attach_conn(struct data_link *link, uint32_t epoch, struct transport_conn *conn);
/* Logs the first of a run of failures, and slows the attempts that follow. */
void data_link_complain(struct data_link *link, const char *trouble);
/* An attempt came to nothing. */
void data_link_retry(struct data_link *link);

/* Binds a listener for each rail and fills in the card's addresses. */
int reception_open(struct peers *peers, struct fault *fault);
void reception_close(struct peers *peers);
/* Counts and logs a handshake that failed on the key or the version. */
void reception_note_incompatible(struct peers *peers, const struct greeting *greeting);

void searches_free(struct peers *peers);
