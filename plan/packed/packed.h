/*
 * Packed plans: large operations that are split among the trees of a forest.
 *
 * Round r covers one window of the buffer. plan_collective() makes the window,
 * the rounds, the depth, the scratch and every phase but the network's from the tuning alone, so
 * ranks need no forest. The daemon then has plan_take_forest() write the network phase, in which
 * each tree is a strand that carries its share of every window.
 *
 * Sites are the wiring's ends: the topology's own, and after them the relays.
 */
#pragma once

#include "plan/plan.h"

/*
 * For the join: decides what is packed, from which size and how. It packs a few forests. Nothing is
 * packed, and `tuning->packed` is zeroed, if no flow gains. The wiring is valid.
 */
void tuning_pack(struct tuning *tuning, const struct topology *topology,
		 const struct wiring *wiring);
/* The most children that an end has in any tree of the wiring, or in a chain of its members. */
uint8_t packed_fan_in(const struct wiring *wiring);
/* For a tuning that came from elsewhere. */
bool tuning_is_valid(const struct tuning *tuning);
bool packed_tuning_is_valid(const struct packed_tuning *packed);

static inline bool tuning_packs(const struct tuning *tuning)
{
	return tuning->packed.depth;
}

/* A sum of integers cannot leave a node in their own width without overflowing. */
static inline bool signature_needs_raw_operands(const struct signature *signature)
{
	return signature->exact ||
	       (signature->op == REDUCE_AVG && !element_is_float(signature->type));
}

/* PACKED_KINDS for an operation that never is. */
static inline enum packed_kind packed_kind_of(const struct signature *signature)
{
	bool raw = signature_needs_raw_operands(signature);

	switch (signature->kind) {
	case OP_ALLREDUCE:
		return raw ? PACKED_EXACT_ALLREDUCE : PACKED_ALLREDUCE;
	case OP_REDUCE:
		return raw ? PACKED_EXACT_REDUCE : PACKED_REDUCE;
	case OP_BROADCAST:
		return PACKED_BROADCAST;
	case OP_SEND:
		return PACKED_SEND;
	default:
		return PACKED_KINDS;
	}
}

/* Of a checked signature. A send's is OP_SEND of ELEMENT_U8: its plan is the ordinary one, whose
 * rounds the engine splits among the paths. */
static inline bool operation_is_packed(const struct tuning *tuning,
				       const struct signature *signature)
{
	enum packed_kind kind = tuning_packs(tuning) ? packed_kind_of(signature) : PACKED_KINDS;

	return kind != PACKED_KINDS && tuning->packed.from_log2[kind] && !signature->is_meeting &&
	       signature->count * element_bytes(signature->type) >=
		       BIT(tuning->packed.from_log2[kind]);
}

/* The flow of a packed collective, with every end available. */
struct flow packed_flow(const struct topology *topology, const struct signature *signature);
/* One tree through the members in turn, for when the wiring no longer joins them. */
void forest_chain(const struct flow *flow, uint32_t members, struct forest *forest);

/*
 * The plan of a relay in a collective.
 * It has only a network phase, and names only scratch. -EINVAL unless the operation is packed.
 */
int plan_relay(struct plan *plan, const struct topology *topology, const struct tuning *tuning,
	       const struct signature *signature);

/*
 * Writes a packed plan's network phase, in place of any that it had, and sets `forest_key`. It may
 * be called in mid-operation once no transfer or fold of the old phase is under way: the other
 * phases' steps stay as and where they are, and so does all that they have put in scratch.
 *
 * Until then the plan has no strand, and must not be run. A relay that no tree uses has none after.
 * Any forest of the wiring fits, and so does forest_chain()'s. Fails with -EINVAL for a
 * forest that does not fit the operation, or -ENOMEM, and then leaves the plan without one.
 */
int plan_take_forest(struct plan *plan, const struct topology *topology, uint32_t site,
		     const struct forest *forest, uint64_t key);
