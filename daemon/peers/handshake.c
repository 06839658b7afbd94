#include "daemon/peers/handshake.h"

#include <string.h>

#define MAGIC "railyard"

/* What a tag covers. */
struct transcript {
	uint64_t prover;
	struct hello hellos[2];
	struct introduction introductions[2];
};

_Static_assert(CLUSTER_KEY_BYTES == crypto_auth_KEYBYTES, "the cluster key is the tags' key");
_Static_assert(sizeof(struct hello) == 56, "daemons of every version must read each other's hello");
_Static_assert(sizeof(struct transcript) == 1192, "no padding; a change raises WIRE_VERSION");

static struct transcript transcribe(const struct handshake *handshake, enum handshake_side prover)
{
	struct transcript transcript = {
		.prover = prover,
		.hellos = { handshake->hellos[SIDE_DIALER], handshake->hellos[SIDE_LISTENER] },
	};

	for (unsigned side = SIDE_DIALER; side <= prover; side++)
		transcript.introductions[side] = handshake->proofs[side].introduction;
	return transcript;
}

void handshake_start(struct handshake *handshake, enum handshake_side side, const uint8_t *key)
{
	struct hello *hello = &handshake->hellos[side];

	*handshake = (struct handshake){ .side = side, .key = key };
	*hello = (struct hello){
		.magic = MAGIC,
		.side = side,
		.wire_version = WIRE_VERSION,
		.planner_version = PLANNER_VERSION,
	};
	randombytes_buf(hello->nonce, sizeof(hello->nonce));
}

void handshake_prove(struct handshake *handshake, const struct introduction *introduction)
{
	struct proof *proof = &handshake->proofs[handshake->side];
	struct transcript transcript;

	proof->introduction = *introduction;
	transcript = transcribe(handshake, handshake->side);
	crypto_auth(proof->tag, (const uint8_t *)&transcript, sizeof(transcript), handshake->key);
}

int handshake_check_hello(const struct handshake *handshake, const char *other, struct fault *fault)
{
	enum handshake_side side = handshake_other_side(handshake);
	const struct hello *hello = &handshake->hellos[side];

	if (memcmp(hello->magic, MAGIC, sizeof(hello->magic)) != 0 || hello->side != side)
		return fault_set(fault, HANDSHAKE_JUNK, "%s is not a Railyard daemon", other);
	if (hello->wire_version != WIRE_VERSION || hello->planner_version != PLANNER_VERSION)
		return fault_set(fault, HANDSHAKE_OTHER_VERSION,
				 "the daemon at %s has wire version %u and planner version %u, and "
				 "this one has %u and %u; run the same release on every node",
				 other, hello->wire_version, hello->planner_version, WIRE_VERSION,
				 PLANNER_VERSION);
	return 0;
}

int handshake_check_proof(const struct handshake *handshake, const char *other, struct fault *fault)
{
	enum handshake_side side = handshake_other_side(handshake);
	struct transcript transcript = transcribe(handshake, side);

	if (crypto_auth_verify(handshake->proofs[side].tag, (const uint8_t *)&transcript,
			       sizeof(transcript), handshake->key) < 0)
		return fault_set(
			fault, HANDSHAKE_OTHER_KEY,
			"the daemon at %s has a different cluster key; give every daemon "
			"the same file with --key-file or RAIL_KEY_FILE (letter case counts, and "
			"a binary key must not be copied as text)",
			other);
	return 0;
}
