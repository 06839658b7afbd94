/* Scalar arithmetic for every element type, written from the formats' definitions. Any thread. */
#include "tests/system/harness/reference.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tests/system/harness/check.h"

static const struct format {
	uint8_t bytes;
	bool is_signed;
	uint8_t fraction_bits; /* zero for integers */
	int bias;
} formats[TYPES] = {
	[RAIL_I8] = { 1, true, 0, 0 },	    [RAIL_U8] = { 1, false, 0, 0 },
	[RAIL_I32] = { 4, true, 0, 0 },	    [RAIL_U32] = { 4, false, 0, 0 },
	[RAIL_I64] = { 8, true, 0, 0 },	    [RAIL_U64] = { 8, false, 0, 0 },
	[RAIL_F16] = { 2, true, 10, 15 },   [RAIL_F32] = { 4, true, 23, 127 },
	[RAIL_F64] = { 8, true, 52, 1023 }, [RAIL_BF16] = { 2, true, 7, 127 },
	[RAIL_F8E4M3] = { 1, true, 3, 7 },  [RAIL_F8E5M2] = { 1, true, 2, 15 },
};

uint64_t hash_of(uint64_t a, uint64_t b)
{
	uint64_t x = (a + 1) * 0x9e3779b97f4a7c15U + b;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
	x = (x ^ x >> 27) * 0x94d049bb133111ebU;
	return x ^ x >> 31;
}

size_t type_bytes(rail_type type)
{
	return formats[type].bytes;
}

bool type_is_float(rail_type type)
{
	return formats[type].fraction_bits != 0;
}

bool op_applies(rail_op op, rail_type type)
{
	return op < RAIL_AND || !type_is_float(type);
}

/* Little-endian hosts only, here and below. */
static uint64_t load_bits(rail_type type, const void *element)
{
	uint64_t bits = 0;

	memcpy(&bits, element, type_bytes(type));
	return bits;
}

static uint64_t sign_bit(rail_type type)
{
	return BIT((8 * type_bytes(type) - 1) % 64);
}

static uint64_t float_encode(rail_type type, double value)
{
	const struct format *format = &formats[type];
	double magnitude = fabs(value);
	int exponent = 1 - format->bias;
	uint64_t bits;

	if (isnan(value))
		return sign_bit(type) - 1;
	if (magnitude > 0)
		exponent = MAX(exponent, ilogb(magnitude));
	/* The leading one, or a carry from rounding, adds itself to the exponent field. */
	bits = (uint64_t)(exponent + format->bias - 1) << format->fraction_bits;
	bits += (uint64_t)rint(ldexp(magnitude, format->fraction_bits - exponent));
	return signbit(value) ? bits | sign_bit(type) : bits;
}

void float_store(rail_type type, void *element, double value)
{
	uint64_t bits = float_encode(type, value);

	memcpy(element, &bits, type_bytes(type));
}

static double float_decode(rail_type type, uint64_t bits)
{
	const struct format *format = &formats[type];
	uint64_t magnitude = bits & (sign_bit(type) - 1);
	uint64_t fraction = magnitude & low_bits(format->fraction_bits);
	int field = (int)(magnitude >> format->fraction_bits);
	double value;

	if (type == RAIL_F8E4M3 ? magnitude == 0x7f : field == 2 * format->bias + 1)
		value = fraction ? NAN : INFINITY;
	else
		value = ldexp((double)(field ? fraction + BIT(format->fraction_bits) : fraction),
			      MAX(field, 1) - format->bias - format->fraction_bits);
	return bits & sign_bit(type) ? -value : value;
}

double float_load(rail_type type, const void *element)
{
	return float_decode(type, load_bits(type, element));
}

/* The greatest whole number that every rank may add with no partial sum being rounded. */
static uint64_t exact_addend(const struct inputs *inputs)
{
	return MAX(BIT(formats[inputs->type].fraction_bits + 1) / (uint64_t)inputs->ranks, 1);
}

static double float_scalar(const struct inputs *inputs, int rank)
{
	static const double factors[] = { 1, -1, 2, -2 };
	uint64_t choices = exact_addend(inputs) >= 2 ? 4 : 2;

	if (inputs->exact)
		return 1.25 + 0.25 * (double)((inputs->seed + (uint64_t)rank) % 3);
	return factors[(inputs->seed + (uint64_t)rank) % choices];
}

static uint64_t integer_scalar(const struct inputs *inputs, int rank)
{
	return hash_of(~inputs->seed, (uint64_t)rank);
}

void inputs_scalar(const struct inputs *inputs, int rank, void *element)
{
	uint64_t bits = type_is_float(inputs->type)
				? float_encode(inputs->type, float_scalar(inputs, rank))
				: integer_scalar(inputs, rank);

	memcpy(element, &bits, type_bytes(inputs->type));
}

static uint64_t draw(const struct inputs *inputs, int rank, uint64_t index)
{
	return hash_of(inputs->seed, (uint64_t)rank * PERIOD + index);
}

static double float_input(const struct inputs *inputs, int rank, uint64_t index)
{
	unsigned fraction_bits = formats[inputs->type].fraction_bits;
	uint64_t random = draw(inputs, rank, index), limit = exact_addend(inputs);
	double sign = random & 1 ? -1 : 1;

	random >>= 1;
	if (inputs->exact)
		return sign *
		       ldexp((double)(BIT(fraction_bits) | (random & low_bits(fraction_bits))),
			     -(int)fraction_bits - (int)(random >> 62));
	if (inputs->op == RAIL_PROD && index % (uint64_t)inputs->ranks == (uint64_t)rank)
		return sign * 3;
	if (inputs->op == RAIL_PROD)
		return sign * (double)BIT(random % 3) / 2;
	if (inputs->op == RAIL_PREMUL_SUM && limit >= 2)
		limit /= 2;
	return (double)(random % (2 * limit + 1)) - (double)limit;
}

static __int128 integer_input(const struct inputs *inputs, int rank, uint64_t index)
{
	uint64_t sign = sign_bit(inputs->type), bits = draw(inputs, rank, index);

	/* Biased, or the result would be all zeros or all ones whichever rank was left out. */
	if (inputs->op == RAIL_AND)
		bits |= hash_of(bits, 0) | hash_of(bits, 1);
	if (inputs->op == RAIL_OR)
		bits &= hash_of(bits, 0) & hash_of(bits, 1);
	if (inputs->op == RAIL_PROD)
		bits |= 1;
	if (formats[inputs->type].is_signed)
		return (__int128)(bits & (sign - 1)) - (bits & sign);
	return bits & (sign | (sign - 1));
}

static uint64_t wrapped_product(__int128 a, __int128 b)
{
	return (uint64_t)a * (uint64_t)b;
}

static uint64_t integer_result(const struct inputs *inputs, uint64_t index)
{
	__int128 result = 0;

	for (int rank = 0; rank < inputs->ranks; rank++) {
		__int128 value = integer_input(inputs, rank, index);

		if (inputs->op == RAIL_PREMUL_SUM)
			value = wrapped_product(value, integer_scalar(inputs, rank));
		if (rank == 0)
			result = value;
		else if (inputs->op == RAIL_PROD)
			result = wrapped_product(result, value);
		else if (inputs->op == RAIL_MAX || inputs->op == RAIL_MIN)
			result = (value > result) == (inputs->op == RAIL_MAX) ? value : result;
		else if (inputs->op == RAIL_AND)
			result &= value;
		else if (inputs->op == RAIL_OR)
			result |= value;
		else if (inputs->op == RAIL_XOR)
			result ^= value;
		else
			result += value;
	}
	return (uint64_t)(inputs->op == RAIL_AVG ? result / inputs->ranks : result);
}

/* A double has over twice a float's digits, so this second rounding equals float arithmetic. */
static double accumulated(const struct inputs *inputs, double value)
{
	return inputs->type == RAIL_F64 ? value : (double)(float)value;
}

static double float_result(const struct inputs *inputs, uint64_t index)
{
	double result = 0;

	for (int rank = 0; rank < inputs->ranks; rank++) {
		double value = float_input(inputs, rank, index);

		if (inputs->op == RAIL_PREMUL_SUM)
			value = accumulated(inputs, value * float_scalar(inputs, rank));
		if (rank == 0)
			result = value;
		else if (inputs->op == RAIL_PROD)
			result = accumulated(inputs, result * value);
		else if (inputs->op == RAIL_MAX || inputs->op == RAIL_MIN)
			result = (value > result) == (inputs->op == RAIL_MAX) ? value : result;
		else
			result = accumulated(inputs, result + value);
	}
	return inputs->op == RAIL_AVG ? accumulated(inputs, result / inputs->ranks) : result;
}

static uint64_t element_bits(const struct inputs *inputs, int rank, uint64_t index)
{
	if (!type_is_float(inputs->type))
		return rank == ALL_RANKS ? integer_result(inputs, index)
					 : (uint64_t)integer_input(inputs, rank, index);
	return float_encode(inputs->type, rank == ALL_RANKS ? float_result(inputs, index)
							    : float_input(inputs, rank, index));
}

/* Writes one period, or `count` elements if that is less. */
static void write_period(const struct inputs *inputs, int rank, uint64_t first, char *to,
			 uint64_t count)
{
	size_t bytes = type_bytes(inputs->type);

	for (uint64_t i = 0; i < MIN(count, PERIOD); i++) {
		uint64_t bits = element_bits(inputs, rank, (first + i) % PERIOD);

		memcpy(to + i * bytes, &bits, bytes);
	}
}

void inputs_fill(const struct inputs *inputs, int rank, void *data, uint64_t count)
{
	size_t bytes = type_bytes(inputs->type);

	write_period(inputs, rank, 0, data, count);
	for (uint64_t at = PERIOD; at < count; at += PERIOD)
		memcpy((char *)data + at * bytes, data, MIN(count - at, PERIOD) * bytes);
}

/* A mean is rounded each time it leaves a node, by half a unit in the last place at most. */
static double average_tolerance(const struct inputs *inputs, uint64_t index)
{
	double magnitude = 0;

	for (int rank = 0; rank < inputs->ranks; rank++)
		magnitude += fabs(float_input(inputs, rank, index)) / inputs->ranks;
	return (inputs->nodes + 2) * ldexp(magnitude, -formats[inputs->type].fraction_bits - 1);
}

static void check_element(const struct inputs *inputs, int rank, uint64_t position,
			  const void *found, const void *expected)
{
	rail_type type = inputs->type;
	bool rounded = rank == ALL_RANKS && inputs->op == RAIL_AVG && type_is_float(type) &&
		       inputs->nodes > 1 && !inputs->exact;

	if (load_bits(type, found) == load_bits(type, expected))
		return;
	if (rounded && fabs(float_load(type, found) - float_load(type, expected)) <=
			       average_tolerance(inputs, position % PERIOD))
		return;
	FAIL("element %" PRIu64 " of %s is %#" PRIx64 ", not %#" PRIx64, position,
	     rank == ALL_RANKS ? "the result" : text_of("rank %d's data", rank),
	     load_bits(type, found), load_bits(type, expected));
}

void inputs_check(const struct inputs *inputs, int rank, uint64_t first, const void *data,
		  uint64_t count)
{
	size_t bytes = type_bytes(inputs->type);
	char expected[PERIOD * sizeof(uint64_t)];

	write_period(inputs, rank, first, expected, count);
	for (uint64_t at = 0; at < count; at += PERIOD) {
		const char *found = (const char *)data + at * bytes;
		uint64_t length = MIN(count - at, PERIOD);

		if (!memcmp(found, expected, length * bytes))
			continue;
		for (uint64_t i = 0; i < length; i++)
			check_element(inputs, rank, first + at + i, found + i * bytes,
				      expected + i * bytes);
	}
}

void pattern_fill(void *data, size_t bytes, uint64_t seed)
{
	uint64_t word;
	size_t at = 0;

	for (; word = hash_of(seed, at), at + sizeof(word) <= bytes; at += sizeof(word))
		memcpy((char *)data + at, &word, sizeof(word));
	if (at < bytes)
		memcpy((char *)data + at, &word, bytes - at);
}

/* The offset of the first wrong word, or `bytes`. */
static size_t pattern_length(const char *data, size_t bytes, uint64_t seed)
{
	uint64_t word, found;
	size_t at = 0;

	for (; word = hash_of(seed, at), at + sizeof(word) <= bytes; at += sizeof(word)) {
		memcpy(&found, data + at, sizeof(found));
		if (found != word)
			return at;
	}
	return at < bytes && memcmp(data + at, &word, bytes - at) != 0 ? at : bytes;
}

bool pattern_matches(const void *data, size_t bytes, uint64_t seed)
{
	return pattern_length(data, bytes, seed) == bytes;
}

void pattern_check(const void *data, size_t bytes, uint64_t seed)
{
	size_t length = pattern_length(data, bytes, seed);

	CHECK_THAT(length == bytes, "pattern %" PRIu64 " is wrong at byte %zu of %zu", seed, length,
		   bytes);
}
