/* The frames that two links exchange. docs/links.md tells how they fit together. */
#pragma once

#include <assert.h>

#include "proxy/link/link.h"
#include "proxy/transport/transport.h"

/* Both ends rely on these limits, so they belong to the wire protocol's version. */
#define LINK_RING_BYTES ((uint32_t)(256 * KIB))
#define LINK_RING_SLOTS 1024
#define LINK_PLACES 64
#define LINK_PUSH_BYTES (96 * KIB) /* beyond it, the copies cost more than a grant */

enum link_kind {
	LINK_RECEIPT, /* a header alone, and the only kind that is not numbered */
	LINK_HOST,
	LINK_PUSH, /* a link_piece; the first of a source replaces what the receiver holds */
	LINK_GRANT,
	LINK_TAKEN, /* a link_piece with no data: the whole source has landed, from its push */
	/* The body of the rest is a link_note. */
	LINK_ACK,	/* tag: the chunk has landed */
	LINK_DECLINE,	/* tag: the chunk never will */
	LINK_REVOKE,	/* tag: decline it if it is not on its way */
	LINK_UNDER_WAY, /* tag, rail: the revoked chunk was written there, and will be nowhere else
			 */
	/* epoch, rail: no connection up to that one is left, and all their ACKs came before this */
	LINK_FENCED,
	/* epoch, rail: FENCED for the earlier epochs, and this one may be written on */
	LINK_RESUMED,
	/* A link_grant again, with new places. It comes before the RESUMED of every new connection.
	 */
	LINK_MOVED,
	LINK_KINDS,
};

/* These concern the connection that the frame travels on. */
enum link_flag {
	LINK_GREETING = 1, /* its first frame */
	LINK_PROBE = 2,	   /* answer at once; there is one probe at a time */
	LINK_ANSWER = 4,
};

struct link_header {
	uint32_t sequence;
	uint32_t received; /* how many messages the frame's sender has taken, modulo 2^32 */
	uint32_t offset;   /* in the sender's ring, and so a free spot in the receiver's mirror */
	uint16_t kind;
	uint16_t flags;
};

struct link_note {
	union {
		uint32_t tag, epoch;
	};
	uint32_t rail;
};

struct link_grant {
	uint32_t tag; /* generation * LINK_PLACES + index */
	uint32_t bytes;
	uint64_t offset;
	struct link_source_id source;
	/* One for each of the link's rails, lowest first; none if the memory is not registered. */
	struct transport_place places[];
};

struct link_piece {
	struct link_source_id source;
	uint32_t offset, total;
	char data[];
};

#define LINK_LONGEST_GRANT (sizeof(struct link_grant) + MAX_RAILS * sizeof(struct transport_place))

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are little-endian");
static_assert(sizeof(struct link_header) == 16 && sizeof(struct link_note) == 8 &&
		      sizeof(struct link_grant) == 32 && sizeof(struct transport_place) == 16 &&
		      sizeof(struct link_piece) == 24,
	      "wire layout");
static_assert(sizeof(struct link_header) + LINK_MESSAGE_BYTES <= TRANSPORT_FRAME_BYTES,
	      "a message is one frame");
