/*
 * Vectors of VECTOR_BYTES, and how they are loaded and stored. These are the compiler's generic
 * vectors, which become SSE, AVX, AVX-512 or Neon as the unit's flags say.
 */
#pragma once

#include "base/util.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Such functions are templates: their callers pass constants, and the switches fold away. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define VECTOR __attribute__((vector_size(VECTOR_BYTES)))

typedef int8_t vi8 VECTOR;
typedef uint8_t vu8 VECTOR;
typedef int16_t vi16 VECTOR;
typedef uint16_t vu16 VECTOR;
typedef int32_t vi32 VECTOR;
typedef uint32_t vu32 VECTOR;
typedef int64_t vi64 VECTOR;
typedef uint64_t vu64 VECTOR;
typedef float vf32 VECTOR;
typedef double vf64 VECTOR;

/* Lanes of any type. A cast between vectors keeps the bits. */
typedef vu32 vector;

typedef uint64_t vector16 __attribute__((vector_size(16)));
typedef uint64_t vector32 __attribute__((vector_size(32)));

/* The object of `type` at an address of any alignment, whatever was stored there. */
#define UNALIGNED(type, address) \
	(((struct __attribute__((packed, may_alias)) { type value; } *)(address))->value)

/* Subtracting zero keeps a negative zero, which adding would not. */
#define SPLAT(type, scalar) ((vector)((scalar) - (type){ 0 }))

INLINE vector choose(vector mask, vector if_set, vector if_clear)
{
#if defined(__AVX2__) && VECTOR_BYTES == 32
	return (vector)_mm256_blendv_epi8((__m256i)if_clear, (__m256i)if_set, (__m256i)mask);
#else
	return (mask & if_set) | (~mask & if_clear);
#endif
}

/* In each 32-bit lane, the low half of `low` and the high half of `high`. */
INLINE vector join_halves(vector low, vector high)
{
#if defined(__AVX2__) && VECTOR_BYTES == 32
	return (vector)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
#else
	return (low & 0xffff) | (high & 0xffff0000);
#endif
}

#define CHOOSE(comparison, if_true, if_false) \
	choose((vector)(comparison), (vector)(if_true), (vector)(if_false))

/* `to` is aligned to a vector. */
INLINE void store_streaming(char *to, vector value)
{
#if defined(__AVX512F__) && VECTOR_BYTES == 64
	_mm512_stream_si512((__m512i *)to, (__m512i)value);
#elif defined(__AVX__) && VECTOR_BYTES == 32
	_mm256_stream_si256((__m256i *)to, (__m256i)value);
#elif defined(__SSE2__) && VECTOR_BYTES == 16
	_mm_stream_si128((__m128i *)to, (__m128i)value);
#else
	*(vector *)to = value;
#endif
}

/*
 * From one byte to a whole vector travels as two pieces of a power of two, one from each end. They
 * may overlap: lanes are independent, so an element that is in both gets the same result twice.
 * No byte outside the range is touched.
 */
INLINE vector load_ends(const char *from, size_t bytes)
{
	const char *end = from + bytes;

	if (bytes == VECTOR_BYTES)
		return UNALIGNED(vector, from);
	if (bytes <= 16) {
		if (bytes >= 8)
			return (vector)(vu64){ UNALIGNED(uint64_t, from),
					       UNALIGNED(uint64_t, end - 8) };
		if (bytes >= 4)
			return (vector){ UNALIGNED(uint32_t, from), UNALIGNED(uint32_t, end - 4) };
		if (bytes >= 2)
			return (vector){ UNALIGNED(uint16_t, from), UNALIGNED(uint16_t, end - 2) };
		return (vector){ UNALIGNED(uint8_t, from) };
	}
#if VECTOR_BYTES > 32
	if (bytes > 32)
		return (vector)__builtin_shufflevector(UNALIGNED(vector32, from),
						       UNALIGNED(vector32, end - 32), 0, 1, 2, 3, 4,
						       5, 6, 7);
#endif
#if VECTOR_BYTES > 16
	vector16 first = UNALIGNED(vector16, from), last = UNALIGNED(vector16, end - 16);

	return (vector)(vu64){ first[0], first[1], last[0], last[1] };
#else
	__builtin_unreachable();
#endif
}

INLINE void store_ends(char *to, size_t bytes, vector value)
{
	char *end = to + bytes;

	if (bytes == VECTOR_BYTES) {
		UNALIGNED(vector, to) = value;
		return;
	}
	if (bytes <= 16) {
		if (bytes >= 8) {
			UNALIGNED(uint64_t, to) = ((vu64)value)[0];
			UNALIGNED(uint64_t, end - 8) = ((vu64)value)[1];
		} else if (bytes >= 4) {
			UNALIGNED(uint32_t, to) = value[0];
			UNALIGNED(uint32_t, end - 4) = value[1];
		} else if (bytes >= 2) {
			UNALIGNED(uint16_t, to) = (uint16_t)value[0];
			UNALIGNED(uint16_t, end - 2) = (uint16_t)value[1];
		} else {
			UNALIGNED(uint8_t, to) = (uint8_t)value[0];
		}
		return;
	}
#if VECTOR_BYTES > 32
	if (bytes > 32) {
		UNALIGNED(vector32, to) =
			__builtin_shufflevector((vu64)value, (vu64)value, 0, 1, 2, 3);
		UNALIGNED(vector32, end - 32) =
			__builtin_shufflevector((vu64)value, (vu64)value, 4, 5, 6, 7);
		return;
	}
#endif
#if VECTOR_BYTES > 16
	UNALIGNED(vector16, to) = __builtin_shufflevector((vu64)value, (vu64)value, 0, 1);
	UNALIGNED(vector16, end - 16) = __builtin_shufflevector((vu64)value, (vu64)value, 2, 3);
#endif
}
