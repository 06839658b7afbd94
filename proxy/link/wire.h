/* The frames that two links exchange. docs/links.md tells how they fit together. */
#pragma once

#include <assert.h>

#include "proxy/link/link.h"
#include "proxy/transport/transport.h"

/* Both ends rely on these limits, so they belong to the wire protocol's version. */
#define LINK_RING_BYTES ((uint32_t)(256 * KIB))
#define LINK_RING_SLOTS 1024
#define LINK_PLACES 64

enum link_kind {
	LINK_RECEIPT, /* a header alone, and the only kind that is not numbered */
	LINK_HOST,
	LINK_GRANT,
	/* The body of the rest is one 32-bit word. */
	LINK_ACK,     /* tag: the chunk has landed */
	LINK_DECLINE, /* tag: the chunk never will */
	LINK_REVOKE,  /* tag: decline it if it is not on its way */
	LINK_RESUMED, /* epoch: every ACK and REVOKE owed from earlier epochs came before this */
	LINK_KINDS,
};

struct link_header {
	uint32_t sequence;
	uint32_t received; /* how many messages the frame's sender has taken, modulo 2^32 */
	uint32_t offset;   /* in the sender's ring, and so a free spot in the receiver's mirror */
	uint16_t kind;
	uint16_t timed; /* the sender measures the round trip: answer at once */
};

struct link_grant {
	uint32_t tag; /* generation * LINK_PLACES + index */
	uint32_t bytes;
	uint64_t offset;
	struct link_source_id source;
	struct transport_place place;
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are little-endian");
static_assert(sizeof(struct link_header) == 16 && sizeof(struct link_grant) == 48, "wire layout");
static_assert(sizeof(struct link_header) + LINK_MESSAGE_BYTES <= TRANSPORT_FRAME_BYTES,
	      "a message is one frame");
