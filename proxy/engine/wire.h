/* What one site's engine says to another's: frames on the link, and notices on the control
 * connection, which gets through when the link does not. Both ends are little-endian. */
#pragma once

#include "base/text.h"
#include "ipc/tie_layout.h"
#include "plan/topology.h"
#include "proxy/link/link.h"

enum frame_kind {
	FRAME_OFFER = 1, /* one round of a collective's send: the data, or where to fetch it */
	FRAME_CREDIT,
	FRAME_ENVELOPE,	     /* a send, with its data if it is eager */
	FRAME_MATCHED,	     /* the send may take its slot */
	FRAME_MESSAGE_OFFER, /* more of its rounds can be fetched */
	FRAME_RECEIVED,	     /* these eager sends have been received */
	FRAME_ORDER,	     /* a one-sided transfer, or a piece of one */
	FRAME_ANSWER,	     /* to a get: the data, or word that it can be fetched */
	FRAME_ORDER_CREDIT,
	FRAME_WIRED, /* this and all after it are in relays/wire.h */
};

struct frame {
	uint64_t site; /* the receiver's key */
	uint16_t from; /* the sender's index */
	uint16_t kind;
	uint32_t credits; /* bytes of offers that the sender has consumed since it last said so */
};

#define OFFER_IS_EAGER UINT32_MAX

struct offer_frame {
	struct frame frame;
	uint64_t sequence;
	struct signature signature;
	uint64_t stream_bytes; /* of all the step's rounds */
	uint32_t round, tag;
	uint32_t source; /* the sender's name for the transfer, or OFFER_IS_EAGER */
	uint32_t payload_bytes;
	char payload[];
};

struct envelope_frame {
	struct frame frame;
	uint32_t entry;
	uint32_t early; /* the send has its slot, and needs no FRAME_MATCHED */
	struct descriptor descriptor;
	char payload[];
};

struct message_frame {
	struct frame frame;
	uint32_t entry;
	uint32_t rounds;
};

struct received_frame {
	struct frame frame;
	uint32_t entries[];
};

#define NO_PLACE UINT8_MAX

struct order {
	uint64_t offset, bytes; /* in the target's window */
	uint64_t add;
	uint64_t after; /* places of the exchanges that its signal waits for */
	uint32_t generation, window, signal;
	uint16_t source, target; /* members of their sites */
	uint16_t context;
	uint8_t kind, flags, team; /* as in struct rail_entry */
	uint8_t place;		   /* of its own exchange, or NO_PLACE */
	uint16_t reserved;
};

/* A put has all of its data here, or none. */
struct order_frame {
	struct frame frame;
	struct order order;
	char payload[];
};

struct answer_frame {
	struct frame frame;
	uint32_t place, reserved;
	char payload[];
};

struct order_credit_frame {
	struct frame frame;
	uint64_t bytes;
};

/* The second word of a link_source_id; the first is the sender's key. */
#define SOURCE_IS_MESSAGE BIT(63)
#define SOURCE_IS_EXCHANGE BIT(62)
#define SOURCE_IS_SLICE BIT(61)
#define SOURCE_IS_PIECE BIT(60)

static inline uint64_t message_source(uint32_t entry, uint32_t round)
{
	return SOURCE_IS_MESSAGE | (uint64_t)entry << 32 | round;
}

enum notice_kind {
	NOTICE_FAILED = 1,
	NOTICE_GONE,
	NOTICE_QUERY,
	NOTICE_ANSWER,
	NOTICE_FATE,	 /* `gone.member` has gone; it does not wait for what that member sent */
	NOTICE_ENDED,	 /* to a relay: the sender has no more use for it */
	NOTICE_RESIGNED, /* from a relay, with `fault` */
	NOTICE_BUSY,	 /* from a relay: its node's own jobs leave it next to nothing */
	NOTICE_FINDING,
	NOTICE_GOSSIP,
	NOTICE_CONFIRMED, /* where there is gossip: the NOTICE_GONE for `gone.member` has come */
};

struct gone_notice {
	uint32_t member, kind; /* enum departure_kind */
	uint64_t collectives_done;
	uint64_t envelopes;    /* sent to the receiving site so far: they come first */
	uint64_t orders_taken; /* from that site */
};

/* Ranks that have gone in the same way, and are consecutive in the topology's `by_site`. */
struct gone_run {
	uint16_t first, count;
	uint8_t died;
	uint8_t is_final; /* otherwise it tells only their fate */
	uint16_t reserved;
	uint64_t collectives_done;
};

#define GOSSIP_RUNS 32

struct gossip_notice {
	uint32_t count;
	uint8_t is_alarmed; /* a node was lost, so every site is to watch every other */
	uint8_t is_last;
	uint8_t asks;	  /* sides of the ring on which the receiver is to pass all this on */
	uint8_t relieves; /* the answer: the same sides */
	struct gone_run runs[GOSSIP_RUNS];
};

struct query_notice {
	uint64_t serial;
	uint64_t sequence; /* zero for a question about messages */
	uint32_t send;	   /* the entry of the send in question, if it is known */
	uint32_t partner;  /* the rank at the message's other end, plus one; or zero */
};

#define NO_SITE UINT32_MAX

/* The rate cap that a site is waiting for. Zeroed, it waits for none. */
struct cap_wait {
	uint64_t bits_per_s;
	uint32_t direction, reserved; /* enum share_resource */
	char tenant[NAME_BYTES];
};

/* How surely a link is at fault itself, rather than waiting for data that is stuck on another. */
enum suspicion {
	LINK_IS_AWAITED,
	LINK_OWES_ACKS, /* as a sound one does too, for a moment */
	LINK_IS_SILENT, /* offered data was asked for and has not come, or nothing ever has */
};

struct answer_notice {
	uint64_t serial;
	uint64_t absent; /* members that have not posted the collective */
	uint64_t stuck;	 /* members that others are waiting for in mid-operation */
	uint64_t envelopes_sent, envelopes_received; /* between the two sites */
	uint64_t activity;			     /* see pair_activity() */
	uint16_t send_is_matched;
	uint16_t send_is_queued;  /* and waits for a slot here */
	uint32_t holds_envelopes; /* for the asker, and not yet counted as sent */
	struct signature signature;
	uint32_t witness;	/* the member that posted `signature`, plus one; zero if none did */
	uint32_t awaited_site;	/* one that a transfer is waiting on, or NO_SITE */
	uint64_t absent_posted; /* the last collective of the first absent member */
	uint32_t pids[SITE_MAX_RANKS]; /* by member */
	struct cap_wait throttled;
	uint32_t awaited_gpu;	   /* one that does not finish the site's work, plus one */
	uint32_t suspicion;	   /* an enum suspicion, of the link to `awaited_site` */
	char awaits[AWAITS_BYTES]; /* what holds up the first absent member, or that partner */
};

/* What an inquiry about a collective has found, for the sites that did not ask. */
struct finding_notice {
	uint64_t sequence;
	struct fault reason;
};

struct notice {
	uint32_t kind, from;
	union {
		struct fault fault;
		struct gone_notice gone;
		struct gossip_notice gossip;
		struct query_notice query;
		struct answer_notice answer;
		struct finding_notice finding;
	};
};
