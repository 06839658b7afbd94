/*
 * Between the float types as stored and the lanes in which they accumulate. A vector of 16-bit
 * floats widens into two parts of fp32, and one of 8-bit floats into four. Which element goes to
 * which lane is whatever costs least; narrowing puts each back, and makes every NaN the one NaN.
 */
#pragma once

#include "base/element.h"
#include "base/fold/vector.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000
#define F32_NAN 0x7fc00000U
#define F64_SIGN BIT(63)
#define F64_NAN UINT64_C(0x7ff8000000000000)

/* NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself */
INLINE vector one_nan_f32(vector lanes)
{
	return CHOOSE((vf32)lanes != (vf32)lanes, SPLAT(vu32, F32_NAN), lanes);
}

INLINE vector one_nan_f64(vector lanes)
{
	return CHOOSE((vf64)lanes != (vf64)lanes, SPLAT(vu64, F64_NAN), lanes);
}
/* NOLINTEND(misc-redundant-expression) */

/* The last three are bit patterns: what a large finite value, an infinity and a NaN become. */
struct small_float {
	unsigned bits, fraction_bits, bias;
	int32_t overflow, infinity, nan;
};

#define SMALL_F16 ((struct small_float){ 16, 10, 15, 0x7c00, 0x7c00, 0x7e00 })
#define SMALL_E4M3 ((struct small_float){ 8, 3, 7, 0x7e, 0x7e, 0x7f })
#define SMALL_E5M2 ((struct small_float){ 8, 2, 15, 0x7b, 0x7c, 0x7e })

/* Rounds each fp32 lane to `format`, in the lane's low bits. */
INLINE vector round_small(struct small_float format, vector lanes)
{
	const unsigned dropped = 23 - format.fraction_bits;
	const int32_t least_normal = (int32_t)(128 - format.bias) << 23;
	/* Its last place is the format's least subnormal, so adding it does the rounding. */
	const vector anchor = SPLAT(vu32, least_normal + (dropped << 23));
	vector magnitude = lanes & ~F32_SIGN;
	vector subnormal = (vector)((vf32)magnitude + (vf32)anchor) - anchor;
	vector rebiased = magnitude - ((127 - format.bias) << 23);
	vector result =
		(rebiased + ((1U << (dropped - 1)) - 1) + (rebiased >> dropped & 1)) >> dropped;

	result = CHOOSE((vi32)magnitude < least_normal, subnormal, result);
	result = CHOOSE((vi32)result > format.overflow, SPLAT(vi32, format.overflow), result);
	if (format.infinity != format.overflow)
		result = CHOOSE((vi32)magnitude == F32_INFINITY, SPLAT(vi32, format.infinity),
				result);
	result |= (lanes & F32_SIGN) >> (32 - format.bits);
	return CHOOSE((vi32)magnitude > F32_INFINITY, SPLAT(vi32, format.nan), result);
}

/* Each processor's widen_f16() has its own order of lanes. narrow_f16() undoes it, and so does
 * pack_halves(), which keeps the low half of each lane. */
#if defined(__AVX512F__) && VECTOR_BYTES == 64

INLINE vector widen_f16(vector stored, unsigned part)
{
	return (vector)_mm512_cvtph_ps(part ? _mm512_extracti64x4_epi64((__m512i)stored, 1)
					    : _mm512_castsi512_si256((__m512i)stored));
}

INLINE vector narrow_f16(vector first, vector second)
{
	__m256i low = _mm512_cvtps_ph((__m512)first, _MM_FROUND_TO_NEAREST_INT);
	__m256i high = _mm512_cvtps_ph((__m512)second, _MM_FROUND_TO_NEAREST_INT);

	return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE vector pack_halves(vector first, vector second)
{
	__m256i low = _mm512_cvtepi32_epi16((__m512i)first);
	__m256i high = _mm512_cvtepi32_epi16((__m512i)second);

	return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

#elif defined(__F16C__) && VECTOR_BYTES == 32

INLINE vector widen_f16(vector stored, unsigned part)
{
	return (vector)_mm256_cvtph_ps(part ? _mm256_extracti128_si256((__m256i)stored, 1)
					    : _mm256_castsi256_si128((__m256i)stored));
}

INLINE vector narrow_f16(vector first, vector second)
{
	return (vector)_mm256_set_m128i(_mm256_cvtps_ph((__m256)second, _MM_FROUND_TO_NEAREST_INT),
					_mm256_cvtps_ph((__m256)first, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vector pack_halves(vector first, vector second)
{
	return (vector)_mm256_permute4x64_epi64(
		_mm256_packus_epi32((__m256i)first, (__m256i)second), _MM_SHUFFLE(3, 1, 2, 0));
}

#elif defined(__aarch64__) && VECTOR_BYTES == 16

INLINE vector widen_f16(vector stored, unsigned part)
{
	return (vector)(part ? vcvt_high_f32_f16((float16x8_t)stored)
			     : vcvt_f32_f16(vget_low_f16((float16x8_t)stored)));
}

INLINE vector narrow_f16(vector first, vector second)
{
	return (vector)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)first), (float32x4_t)second);
}

INLINE vector pack_halves(vector first, vector second)
{
	return (vector)vuzp1q_u16((uint16x8_t)first, (uint16x8_t)second);
}

#else

INLINE vector widen_f16(vector stored, unsigned part)
{
	vector half = part ? stored >> 16 : stored;
	vector magnitude = half & 0x7fff;
	vector result = (magnitude << 13) + ((127 - 15) << 23);
	vf32 subnormal = __builtin_convertvector((vi32)magnitude, vf32) * 0x1p-24F;

	result |= (vector)((vi32)magnitude >= 0x7c00) & F32_INFINITY;
	return CHOOSE((vi32)magnitude < 0x400, subnormal, result) | (half << 16 & F32_SIGN);
}

INLINE vector narrow_f16(vector first, vector second)
{
	return round_small(SMALL_F16, first) | round_small(SMALL_F16, second) << 16;
}

INLINE vector pack_halves(vector first, vector second)
{
	return first | second << 16;
}

#endif

/* The same as widen_f16() of the vector at `from`. On x86, taking a register's upper half competes
 * with the conversions, and loading it does not. */
INLINE vector load_f16(const char *from, size_t part)
{
#if defined(__AVX512F__) && VECTOR_BYTES == 64
	return (vector)_mm512_cvtph_ps(UNALIGNED(__m256i, from + part * 32));
#elif defined(__F16C__) && VECTOR_BYTES == 32
	return (vector)_mm256_cvtph_ps(UNALIGNED(__m128i, from + part * 16));
#else
	return widen_f16(UNALIGNED(vector, from), part);
#endif
}

/* False only if no lane is a NaN, and finding that out costs less than replacing NaNs would. */
INLINE bool may_hold_nan(const vector *lanes UNUSED, size_t pairs UNUSED)
{
#if defined(__F16C__) && VECTOR_BYTES == 32
	vector found = { 0 };

	UNROLLED
	for (size_t i = 0; i < pairs; i++)
		found |= (vector)_mm256_cmp_ps((__m256)lanes[2 * i], (__m256)lanes[2 * i + 1],
					       _CMP_UNORD_Q);
	return __builtin_expect(_mm256_movemask_ps((__m256)found) != 0, false);
#else
	return true;
#endif
}

/* The even or the odd 8-bit floats, as the high bytes of 16-bit lanes. */
INLINE vu16 spread_f8(vector stored, bool odd)
{
	return odd ? (vu16)stored & 0xff00 : (vu16)stored << 8;
}

/* Shifted by one place, an e4m3 is an fp16 of 1/256 its value, subnormals included. */
INLINE vector widen_e4m3(vector stored, unsigned part)
{
	vu16 spread = spread_f8(stored, part / 2);
	vu16 half = (vu16)((vi16)spread >> 1) & 0xbfff;

	half |= (vu16)((spread & 0x7f00) == 0x7f00);
	return (vector)((vf32)widen_f16((vector)half, part % 2) * 256);
}

INLINE vector narrow_f8(struct small_float format, const vector *parts)
{
	return pack_halves(round_small(format, parts[0]) | round_small(format, parts[2]) << 8,
			   round_small(format, parts[1]) | round_small(format, parts[3]) << 8);
}

/* Rounds all the elements at once, in 16-bit lanes. A NaN always shows in its kept half: it is
 * either quiet, or a source's own. */
INLINE vector narrow_bf16(vector even, vector odd)
{
	vu16 kept = (vu16)join_halves(even >> 16, odd);
	vu16 dropped = (vu16)join_halves(even, odd << 16);
	vu16 rounded = kept - (vu16)((vi16)((dropped | (kept & 1)) ^ 0x8000) > 0);

	return CHOOSE((vi16)(kept & 0x7fff) > 0x7f80, SPLAT(vu16, 0x7fc0), rounded);
}

INLINE vector widen_float(enum element_type type, vector stored, unsigned part)
{
	switch (type) {
	case ELEMENT_F16:
		return widen_f16(stored, part);
	case ELEMENT_BF16:
		return part ? stored & 0xffff0000 : stored << 16;
	case ELEMENT_F8E4M3:
		return widen_e4m3(stored, part);
	case ELEMENT_F8E5M2:
		return widen_f16((vector)spread_f8(stored, part / 2), part % 2);
	default:
		return stored;
	}
}

INLINE vector narrow_float(enum element_type type, const vector *parts)
{
	vu16 halves;

	switch (type) {
	case ELEMENT_F16:
		halves = (vu16)narrow_f16(parts[0], parts[1]);
		return CHOOSE((vi16)(halves & 0x7fff) > 0x7c00, SPLAT(vu16, 0x7e00), halves);
	case ELEMENT_BF16:
		return narrow_bf16(parts[0], parts[1]);
	case ELEMENT_F8E4M3:
		return narrow_f8(SMALL_E4M3, parts);
	case ELEMENT_F8E5M2:
		return narrow_f8(SMALL_E5M2, parts);
	case ELEMENT_F32:
		return one_nan_f32(parts[0]);
	default:
		return one_nan_f64(parts[0]);
	}
}
