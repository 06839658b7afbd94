/* The sizes of a packed plan, which are the same at every site, relays included. */
#pragma once

#include "plan/packed/packed.h"

/* Room for one rank's factor, of any type. */
#define FACTOR_BYTES 8

struct packed_shape {
	uint64_t window;
	uint32_t depth;
};

struct packed_shape packed_shape(const struct topology *topology, const struct tuning *tuning,
				 const struct signature *signature);
/* The same for an operation of any length. */
struct packed_shape packed_largest_shape(const struct topology *topology,
					 const struct tuning *tuning,
					 const struct signature *signature);
/* The windows of scratch that the strands of any forest may need at a site with so many ranks. */
uint64_t packed_strand_windows(const struct topology *topology, const struct tuning *tuning,
			       const struct signature *signature, uint32_t members);
/* And the bytes, for the factors that travel with raw operands. */
uint64_t packed_factor_room(const struct topology *topology, const struct signature *signature);
/* An operation of that kind, with no count; a sum, if it reduces. */
struct signature packed_example(enum packed_kind kind);

/* Whether a partial result loses bits that the fold's accumulator has. */
static inline bool packed_partials_round(const struct signature *signature)
{
	return element_is_float(signature->type) &&
	       element_bytes(signature->type) < sizeof(float) && signature->op != REDUCE_MIN &&
	       signature->op != REDUCE_MAX;
}
