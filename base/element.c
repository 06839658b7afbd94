/*
 * Names of types and reductions, and single elements from doubles. Any thread. The float formats
 * are converted with integers, so the caller's floating-point mode does not matter.
 */
#include "base/element.h"

#include <string.h>

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_BIAS 1023
#define DOUBLE_INFINITY ((uint64_t)0x7ff << DOUBLE_FRACTION_BITS)
#define DOUBLE_NAN (DOUBLE_INFINITY | BIT(DOUBLE_FRACTION_BITS - 1))

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are the low bytes of a word");

/* The last four are bit patterns without the sign: the largest finite value, and what a finite
 * value beyond it, an infinity and a NaN become. */
static const struct float_format {
	int fraction_bits, bias;
	uint32_t largest, overflow, infinity, nan;
} formats[ELEMENT_TYPES] = {
	[ELEMENT_F16] = { 10, 15, 0x7bff, 0x7c00, 0x7c00, 0x7e00 },
	[ELEMENT_F32] = { 23, 127, 0x7f7fffff, 0x7f800000, 0x7f800000, 0x7fc00000 },
	[ELEMENT_BF16] = { 7, 127, 0x7f7f, 0x7f80, 0x7f80, 0x7fc0 },
	[ELEMENT_F8E4M3] = { 3, 7, 0x7e, 0x7e, 0x7e, 0x7f },
	[ELEMENT_F8E5M2] = { 2, 15, 0x7b, 0x7b, 0x7c, 0x7e },
};

const char *element_name(enum element_type type)
{
	static const char *const names[ELEMENT_TYPES] = {
		"int8", "uint8", "int32",  "uint32",   "int64",	 "uint64",
		"half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2",
	};

	return (unsigned)type < ELEMENT_TYPES ? names[type] : "unknown";
}

const char *reduction_name(enum reduction op)
{
	static const char *const names[REDUCTIONS] = {
		"sum", "prod", "max", "min", "avg", "mulsum", "and", "or", "xor",
	};

	return (unsigned)op < REDUCTIONS ? names[op] : "unknown";
}

union double_bits {
	double value;
	uint64_t bits;
};

static uint64_t narrow_magnitude(const struct float_format *format, uint64_t magnitude)
{
	int exponent = (int)(magnitude >> DOUBLE_FRACTION_BITS) - DOUBLE_BIAS + format->bias;
	int dropped = DOUBLE_FRACTION_BITS - format->fraction_bits + MAX(1 - exponent, 0);
	uint64_t bits = (magnitude & low_bits(DOUBLE_FRACTION_BITS)) | BIT(DOUBLE_FRACTION_BITS);

	if (magnitude == DOUBLE_INFINITY)
		return format->infinity;
	if (dropped >= 64)
		return 0;
	bits = (bits + low_bits(dropped - 1) + (bits >> dropped & 1)) >> dropped;
	/* The leading one, and any carry from rounding, add to the exponent. */
	bits += (uint64_t)MAX(exponent - 1, 0) << format->fraction_bits;
	return bits > format->largest ? format->overflow : bits;
}

static uint64_t narrow_float(enum element_type type, double value)
{
	uint64_t bits = (union double_bits){ .value = value }.bits;
	uint64_t magnitude = bits & low_bits(63);
	uint64_t sign = bits >> 63 << (8 * element_bytes(type) - 1);

	if (type == ELEMENT_F64)
		return magnitude > DOUBLE_INFINITY ? DOUBLE_NAN : bits;
	if (magnitude > DOUBLE_INFINITY)
		return formats[type].nan;
	return sign | narrow_magnitude(&formats[type], magnitude);
}

/* Truncates, for the caller to wrap. A NaN, or a value that no 64-bit type holds, gives zero. */
static uint64_t narrow_integer(double value)
{
	if (value >= -0x1p63 && value < 0x1p63)
		return (uint64_t)(int64_t)value;
	return value > 0 && value < 0x1p64 ? (uint64_t)value : 0;
}

void element_store(enum element_type type, void *element, double value)
{
	uint64_t bits = element_is_float(type) ? narrow_float(type, value) : narrow_integer(value);

	memcpy(element, &bits, element_bytes(type));
}
