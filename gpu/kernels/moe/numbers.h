/*
 * bf16 and e4m3 in integer arithmetic, which gives the same bits on every processor. Each loop is
 * over the words of a piece and has no branch, so that a host compiler makes it one vector.
 */
#pragma once

#include "gpu/kernel.h"

#define E4M3_MAX 448.0f

struct __attribute__((aligned(16), may_alias)) floats {
	float lanes[4];
};

/* A piece of bf16 in fp32. Its elements stay apart as the halves of its words, to save shuffles. */
struct widened {
	struct floats even, odd;
};

RAIL_DEVICE float float_from_bits(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

RAIL_DEVICE uint32_t bits_of_float(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

RAIL_DEVICE uint32_t pick(bool condition, uint32_t yes, uint32_t no)
{
	uint32_t mask = 0 - (uint32_t)condition;

	return (yes & mask) | (no & ~mask);
}

RAIL_DEVICE struct widened widened_zero(void)
{
	struct widened zero = { { { 0, 0, 0, 0 } }, { { 0, 0, 0, 0 } } };

	return zero;
}

RAIL_DEVICE struct widened widen(struct piece bf16)
{
	struct widened wide;

	for (int i = 0; i < 4; i++)
		wide.even.lanes[i] = float_from_bits(bf16.words[i] << 16);
	for (int i = 0; i < 4; i++)
		wide.odd.lanes[i] = float_from_bits(bf16.words[i] & 0xffff0000);
	return wide;
}

RAIL_DEVICE void widened_add(struct widened *sum, struct widened term, float weight)
{
	for (int i = 0; i < 4; i++)
		sum->even.lanes[i] += term.even.lanes[i] * weight;
	for (int i = 0; i < 4; i++)
		sum->odd.lanes[i] += term.odd.lanes[i] * weight;
}

/* To nearest, ties to even, in the high half. */
RAIL_DEVICE uint32_t bf16_from_float(float value)
{
	uint32_t bits = bits_of_float(value);

	return pick((int32_t)(bits & 0x7fffffff) > 0x7f800000, 0x7fc00000,
		    (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

RAIL_DEVICE struct piece narrow(struct widened wide)
{
	struct piece bf16;

	for (int i = 0; i < 4; i++)
		bf16.words[i] = bf16_from_float(wide.even.lanes[i]) >> 16 |
				bf16_from_float(wide.odd.lanes[i]);
	return bf16;
}

/* To nearest, ties to even. The magnitude is NaN, or rounds to E4M3_MAX at most. */
RAIL_DEVICE uint32_t e4m3_from_float(float value)
{
	uint32_t bits = bits_of_float(value), size = bits & 0x7fffffff;
	uint32_t normal = (size - ((127 - 7) << 23) + 0x7ffff + (size >> 20 & 1)) >> 20;
	/* Floats near 2^14 are 2^-9 apart, as subnormal e4m3 are, so the addition rounds. */
	uint32_t subnormal = bits_of_float(float_from_bits(size) + 16384.0f) & 0xf;

	return pick((int32_t)size > 0x7f800000, 0x7f,
		    (bits >> 24 & 0x80) | pick((int32_t)size < (127 - 6) << 23, subnormal, normal));
}

/* What brings the largest of `count` pieces of bf16 to E4M3_MAX. It is never zero. */
RAIL_DEVICE float e4m3_scale(const struct piece *bf16, uint32_t count)
{
	const int16_t least = (127 - 100) << 7;
	int16_t largest[8], all = least;

	for (int i = 0; i < 8; i++)
		largest[i] = 0;
	for (uint32_t at = 0; at < count; at++) {
		struct piece piece = bf16[at];
		int16_t halves[8];

		memcpy(halves, &piece, sizeof(halves));
		for (int i = 0; i < 8; i++) {
			int16_t size = (int16_t)(halves[i] & 0x7fff);

			largest[i] = (int16_t)(size > largest[i] ? size : largest[i]);
		}
	}
	for (int i = 0; i < 8; i++)
		all = (int16_t)(largest[i] > all ? largest[i] : all);
	return float_from_bits((uint32_t)all << 16) / E4M3_MAX;
}

/* Two pieces of bf16 make one. */
RAIL_DEVICE struct piece e4m3_piece(const struct piece *bf16, float scale)
{
	struct piece both[2] = { bf16[0], bf16[1] }, e4m3;
	uint32_t words[8];
	uint16_t pairs[8];

	memcpy(words, both, sizeof(words));
	for (int i = 0; i < 8; i++)
		pairs[i] =
			(uint16_t)(e4m3_from_float(float_from_bits(words[i] << 16) / scale) |
				   e4m3_from_float(float_from_bits(words[i] & 0xffff0000) / scale)
					   << 8);
	memcpy(&e4m3, pairs, sizeof(e4m3));
	return e4m3;
}
