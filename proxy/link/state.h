/* What the files of a link share. A mask has one bit for each place. */
#pragma once

#include "proxy/link/channel.h"
#include "proxy/link/window.h"

/* One grant, as either end keeps it. */
struct link_chunk {
	struct link_transfer *transfer; /* NULL once the memory has gone back to its owner */
	uint64_t offset;
	uint32_t bytes, tag;
	uint64_t cancelled_ns; /* when link_progress() first saw it cancelled; NEVER before */
};

struct link_receiver {
	struct list wanting; /* receives with bytes to grant */
	struct list granted; /* the other receives */
	uint64_t open;	     /* granted, and neither landed nor declined */
	uint64_t cancelled;  /* open, and holding up a cancelled transfer */
	uint64_t owes_ack, owes_revoke;
	struct window window;
	struct link_chunk chunks[LINK_PLACES];
};

struct link_sender {
	struct list sources;
	/* A grant is in one of these three from its arrival until its ACK or DECLINE. */
	uint64_t waiting, written, owes_decline;
	uint64_t revoked;   /* written, and not to be written again */
	uint64_t cancelled; /* written, and holding up a cancelled transfer */
	uint64_t repeats;   /* waiting to be written again */
	uint64_t arrivals;
	bool resumed; /* the peer has said which of the earlier epochs' writes landed */
	struct window window;
	struct link_chunk chunks[LINK_PLACES];
	struct transport_place places[LINK_PLACES];
	uint64_t arrival[LINK_PLACES];
};

struct link {
	struct link_host host;
	struct transport_conn *conn;
	struct transport_conn *successor; /* starts when `conn` has been fenced */
	const char *transport;
	uint32_t epoch; /* of the newest connection */
	bool fencing, closing, closed;
	bool wanted, owes_resumed, chunks_turn;
	bool host_refused; /* link_reserve() failed, and no room has come free since */
	bool host_due;	   /* it has now */
	bool unfinished;   /* link_progress() stopped at its bound */
	uint64_t bytes_received, bytes_written, bytes_rewritten;
	char *discard; /* where messages go once the link is closing */
	struct link_receiver receiver;
	struct link_sender sender;
	struct channel channel;
};

static inline void link_wake(struct link *link)
{
	link->host.active(link->host.context);
}

/* Drops a reference. The last one calls `done`, if the transfer is whole or cancelled. */
void link_unref(struct link_transfer *transfer);
/* Parts the chunk from its transfer, if it has one. */
void link_release(struct link_chunk *chunk);
/* The chunk holds up its cancelled transfer until the peer confirms or the link is fenced. */
void link_hold(struct link_chunk *chunk, uint64_t *cancelled);
/* Starts the clock of newly held chunks. */
void link_time_cancels(struct link *link, uint64_t now_ns);
/* When the oldest held chunk has waited too long, or NEVER. */
uint64_t link_cancel_deadline(const struct link *link);
/* Once fenced. */
void link_cancel_all(struct link *link);

/*
 * Functions that take the peer's word return zero or -EPROTO. Those named `pay` queue what is owed,
 * and return false if the ring has no room for all of it. `fenced` means that no connection is left
 * that could touch memory.
 */
void *receiver_locate(struct link *link, uint32_t tag, size_t bytes);
int receiver_landed(struct link *link, uint32_t tag);
int receiver_declined(struct link *link, uint32_t tag);
bool receiver_pay(struct link *link);
void receiver_grant(struct link *link);
void receiver_cancel(struct link *link, struct link_transfer *transfer);
void receiver_fenced(struct link *link);

int sender_granted(struct link *link, const struct link_grant *grant);
int sender_acked(struct link *link, uint32_t tag);
void sender_revoked(struct link *link, uint32_t tag);
void sender_resume(struct link *link);
bool sender_pay(struct link *link);
/* Writes chunks until they amount to `enough_bytes`. True if it wrote any. */
bool sender_write(struct link *link, uint64_t enough_bytes);
void sender_cancel(struct link *link, struct link_transfer *transfer);
void sender_fenced(struct link *link);
