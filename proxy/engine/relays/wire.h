/* The frames of a communicator that has a wiring. */
#pragma once

#include "plan/packing/wiring.h"
#include "plan/signature.h"
#include "proxy/engine/wire.h"

enum wired_frame_kind {
	FRAME_SLICE = FRAME_WIRED,
	FRAME_HEADWAY,	     /* from a member to the leader */
	FRAME_RULING,	     /* from the leader to each member */
	FRAME_PING,	     /* from a member to a relay: the generation << 32, and the roll call */
	FRAME_PONG,	     /* with that roll call */
	FRAME_PIECE_WANTED,  /* toward the sender, hop by hop */
	FRAME_PIECE_DROPPED, /* the same way, with its ticket: it is wanted no more */
	FRAME_PIECE_READY,   /* toward the receiver, with its ticket: fetch it from here */
	FRAME_PIECE_REFUSED, /* the same way, with refusal() */
	FRAME_ROUND_TAKEN,   /* from the receiver to the sender, with the source that came in pieces
			      */
	FRAME_PIECES_FORGOTTEN, /* from a sender that has been upgraded */
};

/* Any that carries one number. */
struct word_frame {
	struct frame frame;
	uint64_t word;
};

/* An offer of a packed collective. It says all that a relay needs in order to take part. */
struct slice_frame {
	struct frame frame;
	uint64_t sequence;
	struct signature signature;
	uint32_t generation, unavailable;
	uint32_t first_round; /* that this generation runs of this collective */
	uint32_t round, tag, bytes;
	uint64_t data; /* the source to fetch; or a factor, which is never fetched */
};

/* How far a member has come. Each one replaces the last. */
struct headway {
	uint64_t sequence;   /* of a packed collective */
	uint64_t timeout_ns; /* of the last that stalled there, or zero */
	uint32_t generation;
	uint32_t finished; /* rounds */
	uint32_t is_ready; /* neither its ranks nor its rate cap hold up the round after those */
	uint32_t roll;
	uint32_t silent; /* relays that have not answered that roll call */
	uint32_t gone;	 /* relays that it cannot use, and that are not yet ruled unavailable */
};

/* What the leader has decided. Each one replaces the last. */
struct ruling {
	uint64_t sequence;
	uint32_t committed; /* rounds of that collective; all of every earlier one */
	/* A new one starts every later round afresh, on forests that avoid these ends. */
	uint32_t generation, unavailable;
	uint32_t roll; /* a new one has each member call its relays */
};

struct headway_frame {
	struct frame frame;
	struct headway headway;
};

struct ruling_frame {
	struct frame frame;
	struct ruling ruling;
};

/* Part of one round of a message, and its way. */
struct piece {
	uint64_t ticket; /* chosen by the receiver, and never used again */
	uint64_t source; /* of the whole round, at the sender */
	uint32_t offset, bytes;
	uint32_t ends;
	uint32_t at;		       /* the place in `path` of whoever has this copy */
	uint8_t path[WIRING_MAX_ENDS]; /* from the receiver to the sender */
};

#define REFUSER_SHIFT 56 /* tickets are shorter */

static inline uint64_t refusal(uint64_t ticket, uint32_t refuser)
{
	return (uint64_t)refuser << REFUSER_SHIFT | ticket;
}

struct piece_frame {
	struct frame frame;
	struct piece piece;
};
