/*
 * The kernels of one unit. Built once for each, with UNIT and VECTOR_BYTES set. Any thread.
 *
 * A kernel holds a block of elements in registers while it reads each source, and then writes the
 * block to each target. So memory is passed over once, and a target may be a source.
 */
#include "base/fold/convert.h"
#include "base/fold/unit.h"
#include "base/spin.h"

#define BLOCK_VECTORS 4
#define ACCUMULATORS 8
/* The hardware is slow to start on a new stream, and stops at each page. */
#define PREFETCH_BYTES 1024
/* A stream from memory needs more lines under way than the first-level cache has buffers for, so it
 * is fetched into the second. That has been timed on the widest unit only. */
#define STREAMS_VIA_SECOND_LEVEL (VECTOR_BYTES == 64)
#define STREAM_PREFETCH_BYTES 4096

INLINE size_t prefetch_distance(bool streaming)
{
	return STREAMS_VIA_SECOND_LEVEL && streaming ? STREAM_PREFETCH_BYTES : PREFETCH_BYTES;
}

INLINE void prefetch_source(const char *line, bool streaming)
{
	if (STREAMS_VIA_SECOND_LEVEL && streaming)
		__builtin_prefetch(line, 0, 2);
	else
		__builtin_prefetch(line);
}

/* What a kernel is for. A constant wherever it is used. */
struct kind {
	enum element_type type;
	enum reduction op;
};

/* A fold's arguments, copied out because the compiler must assume that a store changes them. */
struct pass {
	const struct fold_source *sources, *sources_end;
	void *const *targets, *const *targets_end;
	bool streaming;
	double share, divisor; /* averages: what a weight of one multiplies by; the final step */
};

INLINE bool is_signed(enum element_type type)
{
	return type == ELEMENT_I8 || type == ELEMENT_I32 || type == ELEMENT_I64;
}

/* The type that accumulates. Integer averages take a float that holds 16384 terms exactly. */
INLINE enum element_type lane_type(struct kind kind)
{
	if (element_is_float(kind.type))
		return kind.type == ELEMENT_F64 ? ELEMENT_F64 : ELEMENT_F32;
	if (kind.op == REDUCE_AVG)
		return element_bytes(kind.type) == 1 ? ELEMENT_F32 : ELEMENT_F64;
	return kind.type;
}

/* How many vectors of lanes one stored vector widens into. */
INLINE unsigned part_count(struct kind kind)
{
	return element_bytes(lane_type(kind)) / element_bytes(kind.type);
}

#define ARITHMETIC(lanes, a, operator, b)                                    \
	((lanes) == ELEMENT_F32	     ? (vector)((vf32)(a) operator(vf32)(b)) \
	 : (lanes) == ELEMENT_F64    ? (vector)((vf64)(a) operator(vf64)(b)) \
	 : element_bytes(lanes) == 1 ? (vector)((vu8)(a) operator(vu8)(b))   \
	 : element_bytes(lanes) == 4 ? (vector)((vu32)(a) operator(vu32)(b)) \
				     : (vector)((vu64)(a) operator(vu64)(b)))

INLINE vector less(enum element_type lanes, vector a, vector b)
{
	switch (lanes) {
	case ELEMENT_I8:
		return (vector)((vi8)a < (vi8)b);
	case ELEMENT_I32:
		return (vector)((vi32)a < (vi32)b);
	case ELEMENT_I64:
		return (vector)((vi64)a < (vi64)b);
	default:
		return ARITHMETIC(lanes, a, <, b);
	}
}

/* Where neither is less, the bits of both are merged: that keeps a NaN, and the sign of a zero.
 * The greatest is the least with the signs flipped. */
INLINE vector extreme(enum element_type lanes, bool greatest, vector a, vector b)
{
	vector b_loses = greatest ? less(lanes, b, a) : less(lanes, a, b);
	vector a_loses = greatest ? less(lanes, a, b) : less(lanes, b, a);
	vector flip = { 0 };

	if (!element_is_float(lanes))
		return choose(b_loses, a, b);
	if (greatest)
		flip = lanes == ELEMENT_F32 ? SPLAT(vu32, F32_SIGN) : SPLAT(vu64, F64_SIGN);
	return (((a ^ flip) & ~a_loses) | ((b ^ flip) & ~b_loses)) ^ flip;
}

INLINE vector multiply(enum element_type lanes, vector a, vector b)
{
	return ARITHMETIC(lanes, a, *, b);
}

INLINE vector combine(struct kind kind, vector a, vector b)
{
	const enum element_type lanes = lane_type(kind);

	switch (kind.op) {
	case REDUCE_PROD:
		return multiply(lanes, a, b);
	case REDUCE_MAX:
	case REDUCE_MIN:
		return extreme(lanes, kind.op == REDUCE_MAX, a, b);
	case REDUCE_AND:
		return a & b;
	case REDUCE_OR:
		return a | b;
	case REDUCE_XOR:
		return a ^ b;
	default:
		return ARITHMETIC(lanes, a, +, b);
	}
}

INLINE vector widen(struct kind kind, vector stored, unsigned part)
{
	vector top;
	vu64 word;

	if (element_is_float(kind.type) || kind.op != REDUCE_AVG)
		return widen_float(kind.type, stored, part);
	if (element_bytes(kind.type) == 1) {
		top = stored << (24 - 8 * part);
		return (vector) __builtin_convertvector(
			is_signed(kind.type) ? (vi32)top >> 24 : (vi32)(top >> 24), vf32);
	}
	/* A word put in the fraction of 2^52 adds its value. Signed ones are offset by 2^31. */
	word = (vu64)(is_signed(kind.type) ? stored ^ F32_SIGN : stored);
	word = (part ? word >> 32 : word & UINT32_MAX) | (vu64)SPLAT(vf64, 0x1p52);
	return (vector)((vf64)word - (is_signed(kind.type) ? 0x1p52 + 0x1p31 : 0x1p52));
}

/*
 * Divides exact sums by `count` and truncates. Moving a sum (count - 1) / 2 toward zero turns that
 * into rounding to nearest, never near a tie; adding 1.5 * 2^fraction bits rounds, and leaves the
 * integer in the lane's low bits.
 */
INLINE vector narrow_integer_average(struct kind kind, const vector *sums, double count)
{
	const double shift = (count - 1) / 2;
	vector stored = { 0 };

	UNROLLED
	for (unsigned part = 0; part < part_count(kind); part++) {
		vector sum = sums[part];

		if (lane_type(kind) == ELEMENT_F32) {
			vf32 moved =
				(vf32)sum - (vf32)(SPLAT(vf32, (float)shift) | (sum & F32_SIGN));

			stored |= ((vector)(moved / (float)count + 0x1.8p23F) & 0xff) << 8 * part;
		} else {
			vf64 moved = (vf64)sum -
				     (vf64)((vu64)SPLAT(vf64, shift) | ((vu64)sum & F64_SIGN));

			stored |= (vector)(((vu64)(moved / count + 0x1.8p52) & UINT32_MAX)
					   << 32 * part);
		}
	}
	return stored;
}

INLINE vector narrow(struct kind kind, const struct pass *pass, vector *parts)
{
	if (!element_is_float(kind.type))
		return kind.op == REDUCE_AVG ? narrow_integer_average(kind, parts, pass->divisor)
					     : parts[0];
	if (kind.op == REDUCE_AVG && pass->divisor != 1) {
		UNROLLED
		for (unsigned part = 0; part < part_count(kind); part++)
			parts[part] = kind.type == ELEMENT_F64
					      ? (vector)((vf64)parts[part] / pass->divisor)
					      : (vector)((vf32)parts[part] / (float)pass->divisor);
	}
	return narrow_float(kind.type, parts);
}

INLINE bool is_scaled(struct kind kind)
{
	return kind.op == REDUCE_PREMUL_SUM ||
	       (kind.op == REDUCE_AVG && element_is_float(kind.type));
}

INLINE vector splat_number(enum element_type lanes, double number)
{
	if (element_is_float(lanes))
		return lanes == ELEMENT_F64 ? SPLAT(vf64, number) : SPLAT(vf32, (float)number);
	return lanes == ELEMENT_U8    ? SPLAT(vu8, (uint8_t)number)
	       : lanes == ELEMENT_U32 ? SPLAT(vu32, (uint32_t)number)
				      : SPLAT(vu64, (uint64_t)number);
}

/* What multiplies a source, in every lane. */
INLINE vector scale_of(struct kind kind, const struct pass *pass, const struct fold_source *source)
{
	if (kind.op == REDUCE_AVG)
		return splat_number(lane_type(kind), source->weight * pass->share);
	if (!source->factor)
		return splat_number(lane_type(kind), 1);
	switch (element_bytes(kind.type)) {
	case 1:
		return widen(kind, SPLAT(vu8, UNALIGNED(uint8_t, source->factor)), 0);
	case 2:
		return widen(kind, SPLAT(vu16, UNALIGNED(uint16_t, source->factor)), 0);
	case 4:
		return SPLAT(vu32, UNALIGNED(uint32_t, source->factor));
	default:
		return SPLAT(vu64, UNALIGNED(uint64_t, source->factor));
	}
}

/* Either `vectors` whole vectors at byte `at`, or, if that is one, `bytes` up to a vector. */
struct block {
	size_t at, vectors, bytes;
	size_t ahead; /* how far to prefetch: never past the end, where another core may be writing
		       */
};

INLINE void take_source(struct kind kind, const struct pass *pass, const struct fold_source *source,
			struct block block, bool first, vector *totals)
{
	const char *from = (const char *)source->data + block.at;
	const unsigned parts = part_count(kind);
	vector scale = { 0 };

	if (is_scaled(kind))
		scale = scale_of(kind, pass, source);
	UNROLLED
	for (size_t i = 0; i < block.vectors; i++) {
		vector stored = block.vectors == 1 ? load_ends(from, block.bytes)
						   : UNALIGNED(vector, from + i * VECTOR_BYTES);

		if (block.vectors > 1 && i * VECTOR_BYTES % CACHE_LINE == 0)
			prefetch_source(from + i * VECTOR_BYTES + block.ahead, pass->streaming);
		UNROLLED
		for (unsigned part = 0; part < parts; part++) {
			vector *total = &totals[i * parts + part];
			vector term = kind.type == ELEMENT_F16 && block.vectors > 1
					      ? load_f16(from + i * VECTOR_BYTES, part)
					      : widen(kind, stored, part);

			if (is_scaled(kind))
				term = multiply(lane_type(kind), term, scale);
			*total = first ? term : combine(kind, *total, term);
		}
	}
}

INLINE void give_target(const struct pass *pass, char *to, struct block block,
			const vector *results)
{
	if (block.vectors == 1) {
		store_ends(to, block.bytes, results[0]);
	} else if (pass->streaming && (uintptr_t)to % VECTOR_BYTES == 0) {
		UNROLLED
		for (size_t i = 0; i < block.vectors; i++)
			store_streaming(to + i * VECTOR_BYTES, results[i]);
	} else {
		UNROLLED
		for (size_t i = 0; i < block.vectors; i++) {
			if (i * VECTOR_BYTES % CACHE_LINE == 0)
				cpu_prefetch_to_write(to + i * VECTOR_BYTES + block.ahead);
			UNALIGNED(vector, to + i * VECTOR_BYTES) = results[i];
		}
	}
}

INLINE void fold_block(struct kind kind, const struct pass *pass, struct block block)
{
	const struct fold_source *source = pass->sources;
	void *const *target = pass->targets;
	vector totals[ACCUMULATORS], results[BLOCK_VECTORS];

	take_source(kind, pass, source, block, true, totals);
	while (++source < pass->sources_end)
		take_source(kind, pass, source, block, false, totals);
	if (kind.type == ELEMENT_F16 && kind.op != REDUCE_AVG &&
	    !may_hold_nan(totals, block.vectors)) {
		UNROLLED
		for (size_t i = 0; i < block.vectors; i++)
			results[i] = narrow_f16(totals[2 * i], totals[2 * i + 1]);
	} else {
		UNROLLED
		for (size_t i = 0; i < block.vectors; i++)
			results[i] = narrow(kind, pass, &totals[i * part_count(kind)]);
	}
	do
		give_target(pass, (char *)*target + block.at, block, results);
	while (++target < pass->targets_end);
}

INLINE struct pass pass_of(struct kind kind, const struct fold *fold)
{
	struct pass pass = {
		.sources = fold->sources,
		.sources_end = fold->sources + fold->source_count,
		.targets = fold->targets,
		.targets_end = fold->targets + fold->target_count,
		.streaming = fold->streaming,
		.share = 1,
		.divisor = fold->source_count,
	};

	if (kind.op == REDUCE_AVG && element_is_float(kind.type)) {
		int64_t weight = 0;

		for (uint32_t i = 0; i < fold->source_count; i++)
			weight += fold->sources[i].weight;
		for (int64_t power = 1; power < weight; power *= 2)
			pass.share /= 2;
		pass.divisor = (double)weight * pass.share;
	}
	return pass;
}

INLINE void fold_range(struct kind kind, const struct fold *fold, size_t at, size_t end)
{
	const size_t vectors = MIN(BLOCK_VECTORS, ACCUMULATORS / part_count(kind));
	const size_t bytes = vectors * VECTOR_BYTES;
	const struct pass pass = pass_of(kind, fold);

	for (; end - at >= bytes; at += bytes) {
		size_t ahead = MIN(end - at - bytes, prefetch_distance(pass.streaming));

		fold_block(kind, &pass, (struct block){ at, vectors, bytes, ahead });
	}
	for (; at < end; at += VECTOR_BYTES)
		fold_block(kind, &pass, (struct block){ at, 1, MIN(end - at, VECTOR_BYTES), 0 });
}

/* No lane holds the true sum of 64-bit integers, so their average is scalar. */
static void average_64(const struct fold *fold, size_t at, size_t end)
{
	for (; at < end; at += sizeof(uint64_t)) {
		__int128 sum = 0;

		for (uint32_t i = 0; i < fold->source_count; i++) {
			uint64_t term =
				UNALIGNED(uint64_t, (const char *)fold->sources[i].data + at);

			sum += is_signed(fold->type) ? (__int128)(int64_t)term : (__int128)term;
		}
		sum /= MAX(fold->source_count, 1);
		for (uint32_t i = 0; i < fold->target_count; i++)
			UNALIGNED(uint64_t, (char *)fold->targets[i] + at) = (uint64_t)sum;
	}
}

INLINE void copy_line(char *to, const char *from, bool streaming)
{
	UNROLLED
	for (size_t at = 0; at < CACHE_LINE; at += VECTOR_BYTES) {
		if (streaming)
			store_streaming(to + at, UNALIGNED(vector, from + at));
		else
			UNALIGNED(vector, to + at) = UNALIGNED(vector, from + at);
	}
}

INLINE void copy_lines(char *to, const char *from, size_t bytes, bool streaming)
{
	size_t at = -(uintptr_t)to % CACHE_LINE, ahead = prefetch_distance(streaming);

	if (at)
		copy_line(to, from, false);
	for (; at + CACHE_LINE + ahead <= bytes; at += CACHE_LINE) {
		prefetch_source(from + at + ahead, streaming);
		if (!streaming)
			cpu_prefetch_to_write(to + at + ahead);
		copy_line(to + at, from + at, streaming);
	}
	for (; at + CACHE_LINE <= bytes; at += CACHE_LINE)
		copy_line(to + at, from + at, streaming);
	if (at < bytes)
		copy_line(to + bytes - CACHE_LINE, from + bytes - CACHE_LINE, false);
}

static void copy(char *to, const char *from, size_t bytes, bool streaming)
{
	if (streaming)
		copy_lines(to, from, bytes, true);
	else
		copy_lines(to, from, bytes, false);
}

#define KERNEL(type, op)                                                                 \
	static void fold_##type##_##op(const struct fold *fold, size_t at, size_t end)   \
	{                                                                                \
		fold_range((struct kind){ ELEMENT_##type, REDUCE_##op }, fold, at, end); \
	}
#define ORDERING(type) KERNEL(type, MAX) KERNEL(type, MIN)
#define RING(type) KERNEL(type, SUM) KERNEL(type, PROD) KERNEL(type, PREMUL_SUM)
#define FLOAT(type) RING(type) ORDERING(type) KERNEL(type, AVG)

/* Arithmetic that wraps is blind to sign, and bitwise reductions to width as well. */
#define ROW(type, ring, average)                                              \
	[REDUCE_SUM] = fold_##ring##_SUM, [REDUCE_PROD] = fold_##ring##_PROD, \
	[REDUCE_MAX] = fold_##type##_MAX, [REDUCE_MIN] = fold_##type##_MIN,   \
	[REDUCE_AVG] = (average), [REDUCE_PREMUL_SUM] = fold_##ring##_PREMUL_SUM
#define FLOAT_ROW(type) [ELEMENT_##type] = { ROW(type, type, fold_##type##_AVG) }
#define INTEGER_ROW(type, ring, average)                                           \
	[ELEMENT_##type] = { ROW(type, ring, average), [REDUCE_AND] = fold_U8_AND, \
			     [REDUCE_OR] = fold_U8_OR, [REDUCE_XOR] = fold_U8_XOR }

/* clang-format off */
FLOAT(F16) FLOAT(F32) FLOAT(F64) FLOAT(BF16) FLOAT(F8E4M3) FLOAT(F8E5M2)
RING(U8) RING(U32) RING(U64)
ORDERING(I8) ORDERING(U8) ORDERING(I32) ORDERING(U32) ORDERING(I64) ORDERING(U64)
KERNEL(I8, AVG) KERNEL(U8, AVG) KERNEL(I32, AVG) KERNEL(U32, AVG)
KERNEL(U8, AND) KERNEL(U8, OR) KERNEL(U8, XOR)

const struct fold_unit UNIT = {
	.name = UNIT_NAME,
	.copy = copy,
	.kernels = {
		INTEGER_ROW(I8, U8, fold_I8_AVG),
		INTEGER_ROW(U8, U8, fold_U8_AVG),
		INTEGER_ROW(I32, U32, fold_I32_AVG),
		INTEGER_ROW(U32, U32, fold_U32_AVG),
		INTEGER_ROW(I64, U64, average_64),
		INTEGER_ROW(U64, U64, average_64),
		FLOAT_ROW(F16),
		FLOAT_ROW(F32),
		FLOAT_ROW(F64),
		FLOAT_ROW(BF16),
		FLOAT_ROW(F8E4M3),
		FLOAT_ROW(F8E5M2),
	},
};
/* clang-format on */
