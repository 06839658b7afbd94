/* What the files of a link share. A 64-bit mask has a bit for each place, a 32-bit one for each
 * rail. */
#pragma once

#include "proxy/link/channel.h"
#include "proxy/link/window.h"

/* One grant, as either end keeps it. */
struct link_chunk {
	struct link_transfer *transfer; /* NULL once the memory has gone back to its owner */
	uint64_t offset;
	uint32_t bytes, tag;
	uint64_t ticket;       /* at the gate */
	uint64_t cancelled_ns; /* when link_progress() first saw it cancelled; NEVER before */
	uint32_t held_by;      /* once cancelled: rails whose connection may touch the memory */
	/* The sender's: the connection that it was written on. */
	uint32_t epoch;
	uint8_t rail;
	bool has_places;
};

struct link_receiver {
	struct list wanting; /* receives with bytes to grant */
	struct list granted; /* the other receives */
	uint64_t open;	     /* granted, and neither landed nor declined */
	uint64_t cancelled;  /* open, and holding up a cancelled transfer */
	uint64_t owes_ack, owes_revoke, owes_moved;
	uint64_t open_bytes;
	struct gate_seat seat;
	struct link_chunk chunks[LINK_PLACES];
};

struct link_sender {
	struct list sources;
	/* A grant is in one of these three from its arrival until its ACK or DECLINE. */
	uint64_t waiting, written, owes_decline;
	uint64_t revoked;   /* written, and not to be written again */
	uint64_t cancelled; /* written, and holding up a cancelled transfer */
	uint64_t repeats;   /* waiting to be written again */
	uint64_t owes_under_way;
	uint64_t arrivals;
	struct gate_seat seat;
	struct link_chunk chunks[LINK_PLACES];
	uint64_t arrival[LINK_PLACES];
	struct transport_place places[LINK_PLACES][MAX_RAILS];
};

/* The latest push. */
struct link_pusher {
	struct link_source_id source;
	uint64_t ticket;
	bool may_be_held;   /* by the peer */
	bool awaits_answer; /* nothing has been taken or granted since */
};

/* The peer's latest push, or as much of it as has come. */
struct link_held {
	struct link_source_id source;
	uint32_t total, filled;
	char *data; /* from the first push on */
};

/* What a path has delivered lately, and in how much time with chunks in flight. */
struct pace {
	uint64_t bytes, busy_ns;
	uint64_t updated_ns; /* the last time that it was busy */
	bool was_busy;
};

/* The link on one rail: a series of connections. */
struct link_path {
	struct link *link;
	uint32_t rail;
	struct channel_lane lane;	  /* has the connection, until its fence is complete */
	struct transport_conn *successor; /* starts then */
	const char *transport;
	uint32_t epoch, conn_epoch;		  /* of the newest connection, and of the lane's */
	uint32_t fenced_epoch, peer_fenced_epoch; /* no connection up to this is left at that end */
	uint32_t peer_resumed_epoch;

	uint64_t round_trip_ns; /* the least; zero until it is known */
	uint64_t probed_ns;
	uint32_t strikes; /* beats in which it was silent and another path was not */

	struct window inbound, outbound;
	struct pace pace;
	uint64_t bytes_received, bytes_written, bytes_rewritten;
};

/* Of a link with several rails. */
struct link_watch {
	uint64_t beat_ns;   /* when the paths are next judged */
	uint64_t spread_ns; /* from when every rail is wanted, not just the first */
	uint32_t proven;    /* something sent there is known to have arrived, since the last beat */
	uint32_t awaited;   /* asked for such proof by the last beat */
	uint32_t stalled;   /* live, but avoided */
};

/* Connections that were closed for what the peer sent on them. A successor counts afresh. */
struct link_rejections {
	uint32_t in_a_row, rail;
	uint64_t latest_ns;
	bool lost_message; /* one had been counted as received, so it will not come again */
};

struct link {
	struct link_host host;
	uint64_t bits_per_s; /* of a rail, if configured */
	uint32_t rails;
	uint32_t attached;  /* has a connection, which may be closing */
	uint32_t connected; /* and it is not */
	uint32_t live;	    /* and the peer has been heard on it */
	uint32_t writable;  /* and the peer's RESUMED has come */
	uint32_t invited;   /* attached, and our RESUMED is queued: the peer may write there */
	uint32_t wanted, owes_fenced;
	uint32_t probing, answered; /* a probe is out; its answer has come and is yet to be timed */
	struct link_path *carrier;  /* of messages */
	struct link_path *heard_on; /* the latest message came there */
	uint32_t placed_grant_bytes;
	bool is_striped;   /* there are several rails */
	bool is_dedicated; /* its wire carries no other link */
	bool closing, closed;
	bool is_suspended; /* it was handed over, and its transfers may not be registered yet */
	bool chunks_turn;
	bool has_rejected;	 /* a connection, which is yet to be counted */
	bool host_refused;	 /* link_reserve() failed, and no room has come free since */
	bool host_due;		 /* it has now */
	bool unfinished;	 /* link_progress() stopped at its bound */
	struct list eager_queue; /* stakes that wait for their turn */
	struct link_watch watch;
	struct link_path paths[MAX_RAILS]; /* by rail */
	struct link_receiver receiver;
	struct link_sender sender;
	struct link_pusher pusher;
	struct link_held held;
	struct link_rejections rejections;
	struct channel channel;
};

static inline uint32_t rail_bit(uint32_t rail)
{
	return UINT32_C(1) << rail;
}

static inline struct link_path *link_first_path(struct link *link, uint32_t rails)
{
	return &link->paths[__builtin_ctz(rails)];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `path` is declared here. */
#define for_each_path(path, link, rails)                                                  \
	for (uint32_t path##_left = (rails); path##_left; path##_left &= path##_left - 1) \
		for (struct link_path *path = link_first_path(link, path##_left),         \
				      *path##_once = path;                                \
		     path##_once; path##_once = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void link_wake(struct link *link)
{
	link->host.active(link->host.context);
}

static inline bool link_has_bulk(const struct link *link)
{
	return !list_empty(&link->receiver.wanting) || link->receiver.open ||
	       link->sender.waiting || link->sender.written;
}

static inline bool link_has_traffic(const struct link *link)
{
	return channel_has_traffic(&link->channel) || link_has_bulk(link) ||
	       link->receiver.owes_ack || link->sender.owes_decline;
}

/* Leaves out the stalled ones, unless there are no others. */
static inline uint32_t link_prefer_moving(const struct link *link, uint32_t rails)
{
	return rails & ~link->watch.stalled ? rails & ~link->watch.stalled : rails;
}

static inline bool path_has_room(const struct link_path *path)
{
	return path->outbound.in_flight < path->outbound.bytes;
}

/* Where the gate is what holds a link back, its jobs are ranked as they stand there. */
static inline const struct share *stake_share(const struct link_stake *stake, bool at_gates)
{
	return at_gates ? stake->at_gates : stake->on_link;
}

/* eager.c */
/* Tells the host if a job that waits to send a message now may. True if it did. */
bool eager_call_next(struct link *link);

/* path.c */
void path_init(struct link *link, uint32_t rail, uint64_t bits_per_s);
/* Fences the present connection, if there is one, and then starts `successor`, if there is one. */
void path_replace(struct link_path *path, struct transport_conn *successor);
void path_fence(struct link_path *path);
/* Sends a probe with the next frame, unless one is out. */
void path_probe(struct link_path *path, uint64_t now_ns);
void path_time_answer(struct link_path *path, uint64_t now_ns);
/* Queues FENCED and RESUMED. The receiver must have paid. */
bool path_pay(struct link_path *path);

/* stripe.c: only for a link with several rails. */
void pace_init(struct pace *pace);
void pace_update(struct link_path *path, uint64_t now_ns);
/* The path for a chunk: one of `roomy`, or NULL if it is worth waiting for another of `rails`. */
struct link_path *stripe_pick(struct link *link, const struct link_chunk *chunk, uint32_t rails,
			      uint32_t roomy, uint64_t now_ns);
/* The live path for messages. */
struct link_path *stripe_carrier(struct link *link);

/* watch.c */
/* Asks the host for the connections that the traffic calls for. True if it asked for any. */
bool watch_want(struct link *link, uint64_t now_ns);
/* These two are only for a link with several rails. */
void watch_silence(struct link *link, uint64_t now_ns);
uint64_t watch_deadline(const struct link *link);

/* transfer.c */
/* Drops a reference. The last one calls `done`, if the transfer is whole or cancelled. */
void link_unref(struct link_transfer *transfer);
/* Ends a transfer that has moved as a whole, with no chunks. */
void link_finish(struct link_transfer *transfer);
/* Parts the chunk from its transfer, if it has one. */
void link_release(struct link_chunk *chunk);
/* The chunk holds up its cancelled transfer until the peer confirms or those rails are fenced. */
void link_hold(struct link_chunk *chunk, uint64_t *cancelled, uint32_t rails);
/* Only these rails can still touch the held chunk's memory. */
void link_narrow_hold(struct link_chunk *chunk, uint64_t *cancelled, uint32_t rails);
/* The rail's fence is complete. */
void link_drop_holds(struct link *link, uint32_t rail);
/* Starts the clock of newly held chunks, and fences the rails of those that waited too long. */
void link_enforce_cancels(struct link *link, uint64_t now_ns);
uint64_t link_cancel_deadline(const struct link *link);
/* Once every rail is fenced. */
void link_cancel_all(struct link *link);

/*
 * Functions that take the peer's word return zero or -EPROTO. Those named `pay` queue what is owed,
 * and return false if the ring has no room for all of it.
 */
void *receiver_locate(struct link *link, uint32_t tag, size_t bytes);
int receiver_landed(struct link_path *path, uint32_t tag);
int receiver_declined(struct link *link, uint32_t tag);
void receiver_under_way(struct link *link, uint32_t tag, uint32_t rail);
bool receiver_pay(struct link *link);
bool receiver_tell_moves(struct link *link);
void receiver_grant(struct link *link);
const struct share *receiver_candidate(struct link *link, bool now);
void receiver_cancel(struct link *link, struct link_transfer *transfer);

int push_arrived(struct link *link, const struct link_piece *piece, size_t message_bytes);
int push_taken(struct link *link, const struct link_piece *taken);
bool push_is_held(const struct link *link, const struct link_transfer *receive);
/* Ends the receive with what is held. False if the ring has no room to say so. */
bool push_take(struct link *link, struct link_transfer *receive);

int sender_granted(struct link *link, const struct link_grant *grant, size_t bytes);
int sender_moved(struct link *link, const struct link_grant *grant, size_t bytes);
int sender_acked(struct link *link, uint32_t tag);
void sender_revoked(struct link *link, uint32_t tag);
/* Takes back the unacknowledged chunks of connections that both ends have fenced. */
void sender_reclaim(struct link_path *path);
bool sender_pay(struct link *link);
/* Writes chunks until they amount to `enough_bytes`. Returns the rails that it wrote on. */
uint32_t sender_write(struct link *link, uint64_t enough_bytes, uint64_t now_ns);
const struct share *sender_candidate(struct link *link, bool now);
void sender_cancel(struct link *link, struct link_transfer *transfer);
