#include "tools/bench/pattern.h"

#include <math.h>
#include <string.h>

/* Ranks that give something other than the identity, where more would swamp the result. */
#define BITWISE_GIVERS 2
#define PRODUCT_GIVERS 4

__extension__ typedef __int128 wide_integer;

struct float_format {
	int exponent_bits, fraction_bits;
};

static const struct float_format formats[] = {
	[RAIL_F16] = { 5, 10 }, [RAIL_F32] = { 8, 23 },	  [RAIL_F64] = { 11, 52 },
	[RAIL_BF16] = { 8, 7 }, [RAIL_F8E4M3] = { 4, 3 }, [RAIL_F8E5M2] = { 5, 2 },
};

/* One step of splitmix64. */
uint64_t pattern_noise(uint64_t stream, uint64_t position)
{
	uint64_t x = (position + (stream << 48) + 1) * 0x9e3779b97f4a7c15;

	x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
	x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
	return x ^ (x >> 31);
}

/* A rank's place in an order that starts elsewhere at each position. */
static uint64_t turn_of(const struct pattern *pattern, int rank, uint64_t position)
{
	return (pattern_noise(RAIL_MAX_RANKS, position) / 2 + (uint64_t)rank) %
	       (uint64_t)pattern->ranks;
}

static unsigned scalar_of(int rank)
{
	return rank % 2 ? 1 : 2;
}

static uint64_t integer_input(const struct pattern *pattern, int rank, uint64_t position)
{
	uint64_t bits = pattern_noise((uint64_t)rank, position);

	if (pattern->op == RAIL_PROD)
		return bits | 1; /* odd factors never wrap to zero */
	if (pattern->op == RAIL_AND && turn_of(pattern, rank, position) >= BITWISE_GIVERS)
		return UINT64_MAX;
	if (pattern->op == RAIL_OR && turn_of(pattern, rank, position) >= BITWISE_GIVERS)
		return 0;
	return bits;
}

static wide_integer widen(rail_type type, uint64_t bits)
{
	unsigned width = 8 * (unsigned)rail_type_size(type);
	bool is_signed = type == RAIL_I8 || type == RAIL_I32 || type == RAIL_I64;
	wide_integer value = bits & low_bits(width);

	return is_signed && value >> (width - 1) ? value - ((wide_integer)1 << width) : value;
}

static wide_integer integer_combine(rail_op op, wide_integer a, wide_integer b)
{
	switch (op) {
	case RAIL_PROD:
		return (wide_integer)((uint64_t)a * (uint64_t)b) & UINT64_MAX;
	case RAIL_MAX:
		return MAX(a, b);
	case RAIL_MIN:
		return MIN(a, b);
	case RAIL_AND:
		return a & b;
	case RAIL_OR:
		return a | b;
	case RAIL_XOR:
		return a ^ b;
	default:
		return a + b;
	}
}

static uint64_t integer_result(const struct pattern *pattern, uint64_t position)
{
	wide_integer result = 0;

	for (int rank = 0; rank < pattern->ranks; rank++) {
		wide_integer value = widen(pattern->type, integer_input(pattern, rank, position));

		if (pattern->op == RAIL_PREMUL_SUM)
			value *= scalar_of(rank);
		result = rank ? integer_combine(pattern->op, result, value) : value;
	}
	return (uint64_t)(pattern->op == RAIL_AVG ? result / pattern->ranks : result);
}

/* Rounds to nearest, ties to even. The value is in range. */
static uint64_t float_bits(rail_type type, double value)
{
	struct float_format format = formats[type];
	int least = 2 - (1 << (format.exponent_bits - 1));
	int exponent = value == 0 ? least : MAX(ilogb(value), least);
	uint64_t sign = value < 0 ? BIT(format.exponent_bits + format.fraction_bits) : 0;
	double significand = nearbyint(scalbn(fabs(value), format.fraction_bits - exponent));

	/* The significand's leading one carries into the exponent field. */
	return sign + ((uint64_t)(exponent - least) << format.fraction_bits) +
	       (uint64_t)significand;
}

/* The type holds every integer up to this. */
static uint64_t integer_reach(rail_type type)
{
	return BIT(formats[type].fraction_bits + 1);
}

/* From -most to most, and never zero. */
static double signed_amount(uint64_t bits, uint64_t most)
{
	double amount = (double)(1 + bits / 2 % most);

	return bits % 2 ? -amount : amount;
}

/* The magnitudes of all ranks' terms add up to `budget` at most, so no partial sum passes it. */
static double term(const struct pattern *pattern, int rank, uint64_t position, uint64_t budget)
{
	uint64_t givers = MIN((uint64_t)pattern->ranks, budget);

	if (turn_of(pattern, rank, position) >= givers)
		return 0;
	return signed_amount(pattern_noise((uint64_t)rank, position), budget / givers);
}

static double factor(const struct pattern *pattern, int rank, uint64_t position)
{
	uint64_t bits = pattern_noise((uint64_t)rank, position),
		 turn = turn_of(pattern, rank, position);
	double magnitude = turn == 0 ? 3 : turn >= PRODUCT_GIVERS ? 1 : bits & 2 ? 2 : 0.5;

	return bits % 2 ? -magnitude : magnitude;
}

/* The least number that every odd count of ranks divides, or zero if that is out of reach. */
static uint64_t common_odd_multiple(const struct pattern *pattern)
{
	uint64_t multiple = 1;

	for (uint64_t count = 3; count <= (uint64_t)pattern->ranks; count += 2) {
		uint64_t next = multiple;

		while (next % count)
			next += multiple;
		if (next > integer_reach(pattern->type))
			return 0;
		multiple = next;
	}
	return multiple;
}

/*
 * Nodes exchange rounded means of any number of ranks. Multiples of `unit` keep all those exact.
 * A type with no such unit has only one other safe input: the same value on every rank.
 */
static double averaged(const struct pattern *pattern, int rank, uint64_t position, uint64_t unit)
{
	uint64_t reach = integer_reach(pattern->type);

	if (!unit)
		return signed_amount(pattern_noise(0, position), MIN(reach, 1024));
	return (double)unit * term(pattern, rank, position, reach / unit);
}

static double float_input(const struct pattern *pattern, int rank, uint64_t position, uint64_t unit)
{
	uint64_t reach = integer_reach(pattern->type);

	switch (pattern->op) {
	case RAIL_SUM:
		return term(pattern, rank, position, reach);
	case RAIL_PREMUL_SUM:
		return term(pattern, rank, position, reach / 2);
	case RAIL_AVG:
		return averaged(pattern, rank, position, unit);
	case RAIL_PROD:
		return factor(pattern, rank, position);
	default:
		return signed_amount(pattern_noise((uint64_t)rank, position), reach);
	}
}

static double float_combine(rail_op op, double a, double b)
{
	switch (op) {
	case RAIL_PROD:
		return a * b;
	case RAIL_MAX:
		return MAX(a, b);
	case RAIL_MIN:
		return MIN(a, b);
	default:
		return a + b;
	}
}

static double float_result(const struct pattern *pattern, uint64_t position, uint64_t unit)
{
	double result = 0;

	for (int rank = 0; rank < pattern->ranks; rank++) {
		double value = float_input(pattern, rank, position, unit);

		if (pattern->op == RAIL_PREMUL_SUM)
			value *= scalar_of(rank);
		result = rank ? float_combine(pattern->op, result, value) : value;
	}
	if (pattern->op != RAIL_AVG)
		return result;
	if (pattern->type == RAIL_F64)
		return result / pattern->ranks;
	return (float)result / (float)pattern->ranks;
}

static void store(unsigned char *to, size_t bytes, uint64_t bits)
{
	if (bytes == 8)
		memcpy(to, &bits, 8);
	else if (bytes == 4)
		memcpy(to, &(uint32_t){ (uint32_t)bits }, 4);
	else if (bytes == 2)
		memcpy(to, &(uint16_t){ (uint16_t)bits }, 2);
	else
		*to = (unsigned char)bits;
}

static bool holds(const unsigned char *element, size_t bytes, uint64_t bits)
{
	if (bytes == 8)
		return memcmp(element, &bits, 8) == 0;
	if (bytes == 4)
		return memcmp(element, &(uint32_t){ (uint32_t)bits }, 4) == 0;
	if (bytes == 2)
		return memcmp(element, &(uint16_t){ (uint16_t)bits }, 2) == 0;
	return *element == (unsigned char)bits;
}

static void prepare_integers(struct pattern *pattern)
{
	store(pattern->scalar, rail_type_size(pattern->type), scalar_of(pattern->rank));
	for (uint64_t i = 0; i < PATTERN_PERIOD; i++) {
		pattern->own[i] = integer_input(pattern, pattern->rank, i);
		pattern->reduced[i] = integer_result(pattern, i);
	}
}

static void prepare_floats(struct pattern *pattern)
{
	/* Exact mode rounds once, at the end, as float_result() does. */
	uint64_t unit = pattern->exact ? 1 : common_odd_multiple(pattern);
	rail_type type = pattern->type;

	store(pattern->scalar, rail_type_size(type), float_bits(type, scalar_of(pattern->rank)));
	for (uint64_t i = 0; i < PATTERN_PERIOD; i++) {
		pattern->own[i] = float_bits(type, float_input(pattern, pattern->rank, i, unit));
		pattern->reduced[i] = float_bits(type, float_result(pattern, i, unit));
	}
}

void pattern_prepare(struct pattern *pattern)
{
	if (pattern->reduces && pattern->type >= RAIL_F16)
		prepare_floats(pattern);
	else if (pattern->reduces)
		prepare_integers(pattern);
}

/* In a reduction a rank sees only its own input and the result. */
static uint64_t bits_at(const struct pattern *pattern, int source, uint64_t position)
{
	position += pattern->round;
	if (!pattern->reduces)
		return pattern_noise((uint64_t)source, position);
	return (source == PATTERN_REDUCED ? pattern->reduced
					  : pattern->own)[position % PATTERN_PERIOD];
}

static void write_stretch(const struct pattern *pattern, struct stretch stretch, uint64_t flip)
{
	size_t bytes = rail_type_size(pattern->type);
	unsigned char *element = stretch.data;

	for (uint64_t i = 0; i < stretch.count; i++, element += bytes)
		store(element, bytes, bits_at(pattern, stretch.source, stretch.first + i) ^ flip);
}

void pattern_fill(const struct pattern *pattern, struct stretch stretch)
{
	write_stretch(pattern, stretch, 0);
}

void pattern_spoil(const struct pattern *pattern, struct stretch stretch)
{
	write_stretch(pattern, stretch, UINT64_MAX);
}

uint64_t pattern_count_wrong(const struct pattern *pattern, struct stretch stretch)
{
	size_t bytes = rail_type_size(pattern->type);
	uint64_t wrong = 0;
	const unsigned char *element = stretch.data;

	for (uint64_t i = 0; i < stretch.count; i++, element += bytes)
		wrong +=
			!holds(element, bytes, bits_at(pattern, stretch.source, stretch.first + i));
	return wrong;
}
