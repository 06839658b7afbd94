/* The scalar reference for folds. Plain arithmetic and libm; any thread. */
#include "tests/base/reference.h"

#include <math.h>
#include <string.h>

static const struct layout {
	int exponent_bits, fraction_bits;
	double largest;
} layouts[ELEMENT_TYPES] = {
	[ELEMENT_F16] = { 5, 10, 65504 },
	[ELEMENT_F32] = { 8, 23, 0x1.fffffep127 },
	[ELEMENT_F64] = { 11, 52, 0x1.fffffffffffffp1023 },
	[ELEMENT_BF16] = { 8, 7, 0x1.fep127 },
	[ELEMENT_F8E4M3] = { 4, 3, 448 },
	[ELEMENT_F8E5M2] = { 5, 2, 57344 },
};

/* The power of two of the smallest subnormal. */
static int least_place(const struct layout *layout)
{
	return 2 - (int)BIT(layout->exponent_bits - 1) - layout->fraction_bits;
}

double reference_decode(enum element_type type, uint64_t bits)
{
	const struct layout *layout = &layouts[type];
	uint64_t fraction = bits & low_bits(layout->fraction_bits);
	uint64_t exponent = bits >> layout->fraction_bits & low_bits(layout->exponent_bits);
	double value;

	if (exponent)
		value = ldexp((double)(BIT(layout->fraction_bits) + fraction),
			      least_place(layout) + (int)exponent - 1);
	else
		value = ldexp((double)fraction, least_place(layout));
	if (value > layout->largest)
		value = fraction ? NAN : INFINITY;
	return bits >> (layout->exponent_bits + layout->fraction_bits) & 1 ? -value : value;
}

uint64_t reference_encode(enum element_type type, double value)
{
	const struct layout *layout = &layouts[type];
	uint64_t infinity = low_bits(layout->exponent_bits) << layout->fraction_bits;
	uint64_t sign = signbit(value) ? BIT(layout->exponent_bits + layout->fraction_bits) : 0;
	double magnitude = fabs(value), units;
	int place = least_place(layout);

	if (isnan(value))
		return type == ELEMENT_F8E4M3 ? 0x7f : infinity | BIT(layout->fraction_bits - 1);
	if (type == ELEMENT_F8E4M3 || (type == ELEMENT_F8E5M2 && isfinite(value)))
		magnitude = fmin(magnitude, layout->largest);
	if (isinf(magnitude))
		return sign | infinity;
	if (magnitude > 0)
		place = MAX(place, ilogb(magnitude) - layout->fraction_bits);
	units = rint(ldexp(magnitude, -place));
	if (ldexp(units, place) > layout->largest)
		return sign | infinity;
	return sign | (((uint64_t)(place - least_place(layout)) << layout->fraction_bits) +
		       (uint64_t)units);
}

uint64_t get_bits(enum element_type type, const void *data, size_t index)
{
	uint64_t bits = 0;

	memcpy(&bits, (const char *)data + index * element_bytes(type), element_bytes(type));
	return bits;
}

/* A double is over twice as precise as a float, so rounding one operation twice does no harm. */
static double accumulated(enum element_type type, double value)
{
	return type == ELEMENT_F64 ? value : (float)value;
}

static double combine_floats(enum reduction op, double a, double b)
{
	bool below = a < b || (a == b && signbit(a));

	if (isnan(a) || isnan(b))
		return NAN;
	switch (op) {
	case REDUCE_PROD:
		return a * b;
	case REDUCE_MAX:
		return below ? b : a;
	case REDUCE_MIN:
		return below ? a : b;
	default:
		return a + b;
	}
}

static uint64_t fold_floats(const struct fold *fold, size_t index)
{
	enum element_type type = fold->type;
	uint64_t weight = 0, power = 1;
	double total = 0;

	for (uint32_t i = 0; i < fold->source_count; i++)
		weight += fold->sources[i].weight;
	while (power < weight)
		power *= 2;
	for (uint32_t i = 0; i < fold->source_count; i++) {
		const struct fold_source *source = &fold->sources[i];
		double term = reference_decode(type, get_bits(type, source->data, index));

		if (fold->op == REDUCE_AVG)
			term *= source->weight / (double)power;
		if (fold->op == REDUCE_PREMUL_SUM && source->factor)
			term *= reference_decode(type, get_bits(type, source->factor, 0));
		term = accumulated(type, term);
		total = i ? accumulated(type, combine_floats(fold->op, total, term)) : term;
	}
	if (fold->op == REDUCE_AVG)
		total = accumulated(type, total / ((double)weight / (double)power));
	return reference_encode(type, total);
}

static __int128 combine_integers(enum reduction op, __int128 a, __int128 b)
{
	switch (op) {
	case REDUCE_PROD:
		return (uint64_t)((uint64_t)a * (uint64_t)b);
	case REDUCE_MAX:
		return MAX(a, b);
	case REDUCE_MIN:
		return MIN(a, b);
	case REDUCE_AND:
		return a & b;
	case REDUCE_OR:
		return a | b;
	case REDUCE_XOR:
		return a ^ b;
	default:
		return a + b;
	}
}

static uint64_t fold_integers(const struct fold *fold, size_t index)
{
	enum element_type type = fold->type;
	bool is_signed = type == ELEMENT_I8 || type == ELEMENT_I32 || type == ELEMENT_I64;
	__int128 range = (__int128)1 << 8 * element_bytes(type), total = 0;

	for (uint32_t i = 0; i < fold->source_count; i++) {
		const struct fold_source *source = &fold->sources[i];
		__int128 term = get_bits(type, source->data, index);

		if (is_signed && term >= range / 2)
			term -= range;
		if (fold->op == REDUCE_PREMUL_SUM && source->factor)
			term = combine_integers(REDUCE_PROD, term,
						get_bits(type, source->factor, 0));
		total = i ? combine_integers(fold->op, total, term) : term;
	}
	return (uint64_t)(fold->op == REDUCE_AVG ? total / MAX(fold->source_count, 1) : total);
}

void reference_fold(const struct fold *fold)
{
	size_t bytes = element_bytes(fold->type);

	for (size_t index = 0; index < fold->count; index++) {
		uint64_t bits = element_is_float(fold->type) ? fold_floats(fold, index)
							     : fold_integers(fold, index);

		for (uint32_t i = 0; i < fold->target_count; i++)
			memcpy((char *)fold->targets[i] + index * bytes, &bits, bytes);
	}
}
