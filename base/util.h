/* Small macros that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define UNUSED __attribute__((unused))
#define FLATTEN __attribute__((flatten)) /* inlines all that it can of what it calls */
#define OUT_OF_LINE __attribute__((noinline))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define CACHE_LINE 64

#define BIT(index) ((uint64_t)1 << (index))
/* NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared here. */
#define for_each_bit(index, mask)                                                     \
	for (uint64_t index##_left = (mask), index;                                   \
	     index##_left && (index = (uint64_t)__builtin_ctzll(index##_left), true); \
	     index##_left &= index##_left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint64_t low_bits(unsigned count)
{
	return count >= 64 ? UINT64_MAX : BIT(count) - 1;
}

static inline uint64_t div_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return div_round_up(value, unit) * unit;
}
