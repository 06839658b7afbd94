/*
 * The reduce-and-scatter kernels: base/fold.h for device memory, one kernel for each type.
 *
 * A thread keeps the totals of a pack or two in registers while it reads that place in each source,
 * and then writes it in each target. So memory is passed over once, a target may be a source, and
 * no thread waits for another. The reduction is the same in every thread, so choosing it costs one
 * branch for each pack and none for each element.
 */
#include "gpu/kernel.h"
#include "gpu/kernels/fold_arguments.h"
#include "gpu/kernels/fold_numbers.h"
#include "gpu/kernels/fold_pack.h"

/* The loads that a thread issues before it uses any: what it takes to keep the memory busy. */
#define LOADS_IN_FLIGHT 4
#define MOST_PACKS_PER_THREAD 2

/* A lane for each element of a pack, of one word or two. In the average of wide integers, the words
 * from PACK_WORDS on count each lane's overflows. */
struct totals {
	uint32_t words[PACK_WORDS * FOLD_CARRY_RATIO];
};

TEMPLATE unsigned lane_count(enum element_type type)
{
	return FOLD_PACK_BYTES / bytes_of(type);
}

TEMPLATE bool counts_overflows(enum element_type type)
{
	return type == ELEMENT_U32 || type == ELEMENT_U64;
}

TEMPLATE unsigned total_words(enum element_type type)
{
	return MAX(lane_count(type), PACK_WORDS) + (counts_overflows(type) ? lane_count(type) : 0);
}

TEMPLATE uint64_t lane_get(enum element_type type, const struct totals *totals, unsigned lane)
{
	return field_get(totals->words, MAX(bytes_of(type), 4), lane);
}

TEMPLATE void lane_set(enum element_type type, struct totals *totals, unsigned lane, uint64_t bits)
{
	field_set(totals->words, MAX(bytes_of(type), 4), lane, bits);
}

/* These take `type`, `totals` and `pack` from their place of use. */
#define TOTAL lane_get(type, totals, lane)
#define TERM widen(type, field_get(pack.words, bytes_of(type), lane))
#define SET_EACH_TOTAL(value)                                    \
	UNROLLED                                                 \
	for (unsigned lane = 0; lane < lane_count(type); lane++) \
	lane_set(type, totals, lane, value)

TEMPLATE uint64_t flip_of(enum element_type type, const struct fold_arguments *arguments)
{
	return flip_for(type, (enum reduction)arguments->op, arguments->flags & FOLD_SIGNED);
}

/* A signed zero is taken as half the type's range: see flip_for(). */
TEMPLATE void start(enum element_type type, const struct fold_arguments *arguments,
		    struct totals *totals)
{
	const uint64_t zeros = is_float(type) ? 0 : arguments->signed_zeros;

	UNROLLED
	for (unsigned word = 0; word < total_words(type); word++)
		totals->words[word] = (uint32_t)(zeros / 2);
	SET_EACH_TOTAL(identity(type, (enum reduction)arguments->op) +
		       (zeros << (8 * bytes_of(type) - 1)));
}

TEMPLATE uint64_t factor_of(enum element_type type, const struct fold_arguments *arguments,
			    uint32_t source)
{
	const struct fold_operand *operand = &arguments->sources[source];

	if (arguments->op == REDUCE_AVG)
		return operand->factor;
	if (arguments->factors_in_memory >> source & 1)
		return widen(type, element_read(operand->factor_at, bytes_of(type)));
	return widen(type, operand->factor);
}

/* Combines a pack of one source into the totals. */
TEMPLATE void take(enum element_type type, const struct fold_arguments *arguments, uint32_t source,
		   struct pack pack, struct totals *totals)
{
	const uint32_t op = arguments->op;

	if (op == REDUCE_SUM) {
		SET_EACH_TOTAL(add(type, TOTAL, TERM));
		return;
	}
	if (op == REDUCE_PREMUL_SUM || (op == REDUCE_AVG && is_float(type))) {
		const uint64_t factor = factor_of(type, arguments, source);

		SET_EACH_TOTAL(add(type, TOTAL, multiply(type, TERM, factor)));
		return;
	}
	pack_flip(&pack, bytes_of(type), flip_of(type, arguments));
	if (op == REDUCE_PROD) {
		SET_EACH_TOTAL(multiply(type, TOTAL, TERM));
	} else if (op == REDUCE_MIN || op == REDUCE_MAX || is_float(type)) {
		SET_EACH_TOTAL(least(type, TOTAL, TERM));
	} else if (op == REDUCE_AVG) {
		UNROLLED
		for (unsigned lane = 0; lane < lane_count(type); lane++) {
			lane_set(type, totals, lane, TOTAL + TERM);
			if (counts_overflows(type))
				totals->words[PACK_WORDS + lane] += TOTAL < TERM;
		}
	} else {
		const uint64_t cancel = op == REDUCE_XOR ? UINT64_MAX : 0;

		SET_EACH_TOTAL((TOTAL | TERM) ^ (TOTAL & TERM & cancel));
	}
}

TEMPLATE struct pack finish(enum element_type type, const struct fold_arguments *arguments,
			    struct totals *totals)
{
	const uint64_t flip = flip_of(type, arguments);
	struct pack pack = { { 0 } };

	if (is_float(type) && arguments->op == REDUCE_MAX) {
		/* Before narrowing, which settles the sign of a NaN. */
		SET_EACH_TOTAL(TOTAL ^ (type == ELEMENT_F64 ? F64_SIGN : F32_SIGN));
	} else if (is_float(type) && arguments->divisor) {
		SET_EACH_TOTAL(divide_floats(type, TOTAL, arguments->divisor));
	} else if (arguments->divisor) {
		UNROLLED
		for (unsigned lane = 0; lane < lane_count(type); lane++) {
			uint32_t high =
				counts_overflows(type) ? totals->words[PACK_WORDS + lane] : 0;

			lane_set(type, totals, lane,
				 integer_mean(type, high, TOTAL, (uint32_t)arguments->divisor,
					      flip));
		}
	}
	UNROLLED
	for (unsigned lane = 0; lane < lane_count(type); lane++)
		field_set(pack.words, bytes_of(type), lane, narrow(type, TOTAL));
	if (!is_float(type))
		pack_flip(&pack, bytes_of(type), flip);
	return pack;
}

/* One thread's share of a tile. Its packs lie a warp apart, so that each access coalesces. */
TEMPLATE void fold_aligned(enum element_type type, const struct fold_arguments *arguments,
			   uint64_t share)
{
	const unsigned packs = FOLD_PACKS_PER_THREAD(bytes_of(type));
	const unsigned batch = LOADS_IN_FLIGHT / packs;
	const uint64_t stride = (uint64_t)FOLD_WARP * FOLD_PACK_BYTES;
	const uint64_t at = arguments->head_bytes + share / FOLD_WARP * packs * stride +
			    share % FOLD_WARP * FOLD_PACK_BYTES;
	struct totals totals[MOST_PACKS_PER_THREAD];
	struct pack held[LOADS_IN_FLIGHT];

	UNROLLED
	for (unsigned p = 0; p < packs; p++)
		start(type, arguments, &totals[p]);
	ROLLED
	for (uint32_t first = 0; first < arguments->source_count; first += batch) {
		const uint32_t left = arguments->source_count - first;

		UNROLLED
		for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++)
			if (i < packs || i / packs < left)
				held[i] = pack_load(arguments->sources[first + i / packs].data +
						    at + i % packs * stride);
		UNROLLED
		for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++)
			if (i < packs || i / packs < left)
				take(type, arguments, first + i / packs, held[i],
				     &totals[i % packs]);
	}
	UNROLLED
	for (unsigned p = 0; p < packs; p++)
		held[p] = finish(type, arguments, &totals[p]);
	ROLLED
	for (uint32_t target = 0; target < arguments->target_count; target++) {
		UNROLLED
		for (unsigned p = 0; p < packs; p++)
			pack_store(arguments->targets[target] + at + p * stride, held[p]);
	}
}

/* Up to one pack, at any alignment. */
TEMPLATE void fold_ragged(enum element_type type, const struct fold_arguments *arguments,
			  uint64_t at, unsigned bytes)
{
	const uint64_t carry_at = at / FOLD_PACK_BYTES * total_words(type);
	struct totals totals;
	struct pack result;

	start(type, arguments, &totals);
	if (arguments->flags & FOLD_CARRY_IN) {
		UNROLLED
		for (unsigned word = 0; word < total_words(type); word++)
			totals.words[word] = *GLOBAL(&arguments->carry[carry_at + word]);
	}
	ROLLED
	for (uint32_t source = 0; source < arguments->source_count; source++)
		take(type, arguments, source,
		     pack_load_ragged(arguments->sources[source].data + at, bytes), &totals);
	if (arguments->flags & FOLD_CARRY_OUT) {
		UNROLLED
		for (unsigned word = 0; word < total_words(type); word++)
			*GLOBAL(&arguments->carry[carry_at + word]) = totals.words[word];
		return;
	}
	result = finish(type, arguments, &totals);
	ROLLED
	for (uint32_t target = 0; target < arguments->target_count; target++)
		pack_store_ragged(arguments->targets[target] + at, bytes, result);
}

/* The shares are numbered through the body, then the rest, and last the head. */
TEMPLATE void fold(enum element_type type, struct grid_thread self,
		   const struct fold_arguments *arguments)
{
	const uint64_t aligned =
		arguments->body_bytes / FOLD_PACK_BYTES / FOLD_PACKS_PER_THREAD(bytes_of(type));
	const uint64_t rest = (arguments->rest_bytes + FOLD_PACK_BYTES - 1) / FOLD_PACK_BYTES;
	uint64_t share = grid_index(self);

	ROLLED
	for (; share < aligned; share += grid_size(self))
		fold_aligned(type, arguments, share);
	ROLLED
	for (share -= aligned; share < rest + (arguments->head_bytes != 0);
	     share += grid_size(self)) {
		const uint64_t done = share * FOLD_PACK_BYTES;
		const bool is_head = share == rest;

		fold_ragged(type, arguments,
			    is_head ? 0 : arguments->head_bytes + arguments->body_bytes + done,
			    is_head ? (unsigned)arguments->head_bytes
				    : (unsigned)MIN(arguments->rest_bytes - done, FOLD_PACK_BYTES));
	}
}

#define FOLD_KERNEL(name, type)              \
	KERNEL(name, struct fold_arguments)  \
	{                                    \
		fold(type, self, arguments); \
	}

FOLD_KERNELS(FOLD_KERNEL)
