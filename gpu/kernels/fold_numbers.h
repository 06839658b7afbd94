/*
 * The arithmetic of base/fold.h on single numbers, held as their bits, for GPUs and host threads.
 * Only conversions that a GPU has an instruction for differ between the two.
 */
#pragma once

#include "base/element.h"

/* Such functions are templates: their callers pass a constant type, and its tests fold away. */
#ifdef __CUDACC__
#define TEMPLATE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define TEMPLATE static inline __attribute__((always_inline))
#define UNROLLED
#define ROLLED
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define WITH_FP8_INSTRUCTIONS
#endif

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F32_NAN 0x7fc00000U
#define F32_ONE 0x3f800000U
#define F64_SIGN BIT(63)
#define F64_INFINITY UINT64_C(0x7ff0000000000000)
#define F64_NAN UINT64_C(0x7ff8000000000000)
#define F64_ONE UINT64_C(0x3ff0000000000000)

#ifdef __CUDACC__
#define f32_of(bits) __uint_as_float((uint32_t)(bits))
#define f64_of(bits) __longlong_as_double((long long)(bits))
#define f32_bits(number) __float_as_uint(number)
#define f64_bits(number) ((uint64_t)__double_as_longlong(number))
#else
union f32_word {
	uint32_t word;
	float value;
};

union f64_word {
	uint64_t word;
	double value;
};

#define f32_of(bits) ((union f32_word){ .word = (uint32_t)(bits) }.value)
#define f64_of(bits) ((union f64_word){ .word = (bits) }.value)
#define f32_bits(number) ((union f32_word){ .value = (number) }.word)
#define f64_bits(number) ((union f64_word){ .value = (number) }.word)
#endif

TEMPLATE bool is_float(enum element_type type)
{
	return type >= ELEMENT_F16;
}

/* Kernels take signed integers as unsigned ones. */
TEMPLATE unsigned bytes_of(enum element_type type)
{
	if (type == ELEMENT_U64 || type == ELEMENT_F64)
		return 8;
	if (type == ELEMENT_U32 || type == ELEMENT_F32)
		return 4;
	return type == ELEMENT_F16 || type == ELEMENT_BF16 ? 2 : 1;
}

TEMPLATE uint32_t widen_f16(uint32_t half)
{
#ifdef __CUDACC__
	float value;

	asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)half));
	return f32_bits(value);
#else
	uint32_t magnitude = half & 0x7fff, sign = half << 16 & F32_SIGN;

	if (magnitude < 0x400)
		return sign | f32_bits((float)magnitude * 0x1p-24F);
	if (magnitude >= 0x7c00)
		return sign | F32_INFINITY | magnitude << 13;
	return sign | ((magnitude << 13) + ((127 - 15) << 23));
#endif
}

TEMPLATE uint32_t widen_e4m3(uint32_t byte)
{
#ifdef WITH_FP8_INSTRUCTIONS
	uint32_t halves;

	asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)byte));
	return widen_f16(halves);
#else
	/* Its fields, put in an fp16, make 1/256 of its value, subnormals included. */
	float value = f32_of(widen_f16((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * 256;

	return (byte & 0x7f) == 0x7f ? F32_NAN : f32_bits(value);
#endif
}

/* From an element, with nothing above it, to the type that accumulates. */
TEMPLATE uint64_t widen(enum element_type type, uint64_t element)
{
	switch (type) {
	case ELEMENT_F16:
		return widen_f16((uint32_t)element);
	case ELEMENT_BF16:
		return (uint32_t)(element << 16);
	case ELEMENT_F8E4M3:
		return widen_e4m3((uint32_t)element);
	case ELEMENT_F8E5M2:
		return widen_f16((uint32_t)element << 8);
	default:
		return element;
	}
}

/* Rounds an fp32 that is not a NaN to a float of `width` bits, of magnitude `ceiling` at most. */
TEMPLATE uint32_t round_small(uint32_t bits, unsigned width, unsigned fraction_bits,
			      uint32_t ceiling)
{
	const unsigned dropped = 23 - fraction_bits, bias = (1U << (width - fraction_bits - 2)) - 1;
	const uint32_t least_normal = (128 - bias) << 23;
	/* Its last place is the least subnormal, so adding it does the rounding. */
	const uint32_t anchor = least_normal + (dropped << 23);
	uint32_t magnitude = bits & ~F32_SIGN, rebiased = magnitude - ((127 - bias) << 23);
	uint32_t subnormal = f32_bits(f32_of(magnitude) + f32_of(anchor)) - anchor;
	uint32_t normal =
		(rebiased + (1U << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;

	return (bits & F32_SIGN) >> (32 - width) |
	       (magnitude < least_normal ? subnormal : MIN(normal, ceiling));
}

TEMPLATE uint32_t round_f16(uint32_t bits)
{
#ifdef __CUDACC__
	uint16_t half;

	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(f32_of(bits)));
	return half;
#else
	return round_small(bits, 16, 10, 0x7c00);
#endif
}

/* Saturates, infinities included. */
TEMPLATE uint32_t round_f8(enum element_type type, uint32_t bits)
{
#ifdef WITH_FP8_INSTRUCTIONS
	uint16_t pair;

	if (type == ELEMENT_F8E4M3)
		asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
		    : "=h"(pair)
		    : "f"(0.0F), "f"(f32_of(bits)));
	else
		asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;"
		    : "=h"(pair)
		    : "f"(0.0F), "f"(f32_of(bits)));
	return pair;
#else
	return type == ELEMENT_F8E4M3 ? round_small(bits, 8, 3, 0x7e)
				      : round_small(bits, 8, 2, 0x7b);
#endif
}

/* From the type that accumulates to an element, with nothing above it. */
TEMPLATE uint64_t narrow(enum element_type type, uint64_t total)
{
	const uint32_t bits = (uint32_t)total, magnitude = bits & ~F32_SIGN;
	const bool nan = magnitude > F32_INFINITY;

	switch (type) {
	case ELEMENT_U8:
		return bits & 0xff;
	case ELEMENT_F16:
		return nan ? 0x7e00 : round_f16(bits);
	case ELEMENT_BF16:
		return nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
	case ELEMENT_F8E4M3:
		return nan ? 0x7f : round_f8(type, bits);
	case ELEMENT_F8E5M2:
		/* The infinity comes just after the largest finite value. */
		return nan ? 0x7e : round_f8(type, bits) + (magnitude == F32_INFINITY);
	case ELEMENT_F32:
		return nan ? F32_NAN : bits;
	case ELEMENT_F64:
		return (total & ~F64_SIGN) > F64_INFINITY ? F64_NAN : total;
	default:
		return total;
	}
}

TEMPLATE uint64_t add(enum element_type type, uint64_t a, uint64_t b)
{
	if (type == ELEMENT_F64)
		return f64_bits(f64_of(a) + f64_of(b));
	return is_float(type) ? f32_bits(f32_of(a) + f32_of(b)) : a + b;
}

TEMPLATE uint64_t multiply(enum element_type type, uint64_t a, uint64_t b)
{
	if (type == ELEMENT_F64)
		return f64_bits(f64_of(a) * f64_of(b));
	return is_float(type) ? f32_bits(f32_of(a) * f32_of(b)) : a * b;
}

TEMPLATE uint64_t divide_floats(enum element_type type, uint64_t a, uint64_t b)
{
	if (type == ELEMENT_F64)
		return f64_bits(f64_of(a) / f64_of(b));
	return f32_bits(f32_of(a) / f32_of(b));
}

TEMPLATE bool less(enum element_type type, uint64_t a, uint64_t b)
{
	if (type == ELEMENT_F64)
		return f64_of(a) < f64_of(b);
	return is_float(type) ? f32_of(a) < f32_of(b) : a < b;
}

/* Where neither is less, merging their bits keeps a NaN, and prefers -0 to +0. */
TEMPLATE uint64_t least(enum element_type type, uint64_t a, uint64_t b)
{
	if (!is_float(type))
		return less(type, a, b) ? a : b;
	return (less(type, b, a) ? 0 : a) | (less(type, a, b) ? 0 : b);
}

/* What a fold starts from: combined with any number, it gives that number. */
TEMPLATE uint64_t identity(enum element_type type, enum reduction op)
{
	const bool is_f64 = type == ELEMENT_F64;

	if (op == REDUCE_PROD)
		return !is_float(type) ? 1 : is_f64 ? F64_ONE : F32_ONE;
	if (op == REDUCE_MIN || op == REDUCE_MAX)
		return !is_float(type) ? UINT64_MAX : is_f64 ? F64_INFINITY : F32_INFINITY;
	return !is_float(type) ? 0 : is_f64 ? F64_SIGN : F32_SIGN;
}

/*
 * The bits to flip in each element on the way in, and in the result on the way out. They turn a
 * maximum into a minimum, an AND into an OR, and a signed order or sum into an unsigned one.
 */
TEMPLATE uint64_t flip_for(enum element_type type, enum reduction op, bool is_signed)
{
	const uint64_t sign = BIT(8 * bytes_of(type) - 1), all = sign | (sign - 1);
	const uint64_t offset = is_signed ? sign : 0;

	if (is_float(type))
		return op == REDUCE_MAX ? sign : 0;
	if (op == REDUCE_MIN || op == REDUCE_AVG)
		return offset;
	return op == REDUCE_MAX ? all ^ offset : op == REDUCE_AND ? all : 0;
}

/*
 * The mean of `count` integers that were each raised by `offset`, from the two halves of their sum.
 * The result is raised too, and rounded toward `offset`.
 */
TEMPLATE uint64_t integer_mean(enum element_type type, uint32_t high, uint64_t low, uint32_t count,
			       uint64_t offset)
{
	uint64_t mean = 0;
	uint32_t remainder = high;

	if (type == ELEMENT_U8) {
		mean = (uint32_t)low / count;
		remainder = (uint32_t)low % count;
	} else {
		/* Long division keeps to 32 bits, since `count` fits in 16. */
		ROLLED
		for (int place = 8 * (int)bytes_of(type) - 16; place >= 0; place -= 16) {
			uint32_t part = remainder << 16 | (uint32_t)(low >> place & 0xffff);

			mean = mean << 16 | part / count;
			remainder = part % count;
		}
	}
	return mean + (mean < offset && remainder);
}
