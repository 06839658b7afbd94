/*
 * How two daemons prove the cluster key to each other, in four messages of fixed size:
 *
 *	dialer: hello	listener: hello		dialer: proof	listener: proof
 *
 * A proof is an introduction and a tag over its sender's side and everything sent before it. The
 * hellos hold fresh nonces, so a proof cannot be replayed; the side keeps it from being reflected.
 * No I/O: the caller sends its own side's messages from this struct, and reads the other's into it.
 */
#pragma once

#include <sodium.h>

#include "daemon/node_card.h"

/* Covers everything that daemons say to each other. The hello's layout never changes. */
#define WIRE_VERSION 8

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

enum handshake_side {
	SIDE_DIALER,
	SIDE_LISTENER,
};

enum {
	HANDSHAKE_JUNK = -EPROTO,
	HANDSHAKE_OTHER_VERSION = -EPROTONOSUPPORT,
	HANDSHAKE_OTHER_KEY = -EKEYREJECTED,
};

enum connection_purpose {
	PURPOSE_PROBE = 1, /* only to learn the listener's card */
	PURPOSE_CONTROL,
	PURPOSE_DATA,
};

enum reception {
	RECEPTION_ACCEPTED = 1,
	RECEPTION_REFUSED,
	RECEPTION_FORGOTTEN, /* the listener has given up the session that the dialer names */
	RECEPTION_MISWIRED,  /* only one of them has a link to the other in its topology */
};

struct hello {
	char magic[8];
	uint32_t side;
	uint32_t wire_version, planner_version;
	uint32_t reserved;
	uint8_t nonce[32];
};

struct introduction {
	struct node_card card;
	uint64_t session; /* the sender's, for its record of the other daemon */

	/* The dialer's. */
	uint64_t expected_node, expected_session; /* zero if not known */
	uint32_t purpose, rail, epoch;

	/* The listener's. */
	uint32_t reception;
};

struct proof {
	struct introduction introduction;
	uint8_t tag[crypto_auth_BYTES];
};

struct handshake {
	enum handshake_side side;
	const uint8_t *key;
	struct hello hellos[2]; /* by side */
	struct proof proofs[2]; /* zeros until made or received; zeros prove nothing */
};

static inline enum handshake_side handshake_other_side(const struct handshake *handshake)
{
	return handshake->side == SIDE_DIALER ? SIDE_LISTENER : SIDE_DIALER;
}

/* Makes this side's hello. `key`, of CLUSTER_KEY_BYTES, is kept. */
void handshake_start(struct handshake *handshake, enum handshake_side side, const uint8_t *key);
/* Makes this side's proof. */
void handshake_prove(struct handshake *handshake, const struct introduction *introduction);

/* These judge what the other side sent. `other` is what the fault calls it. */
int handshake_check_hello(const struct handshake *handshake, const char *other,
			  struct fault *fault);
int handshake_check_proof(const struct handshake *handshake, const char *other,
			  struct fault *fault);
