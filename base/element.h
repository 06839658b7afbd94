/* Element types and reductions, numbered as in rail.h. */
#pragma once

#include "base/util.h"

enum element_type {
	ELEMENT_I8,
	ELEMENT_U8,
	ELEMENT_I32,
	ELEMENT_U32,
	ELEMENT_I64,
	ELEMENT_U64,
	ELEMENT_F16,
	ELEMENT_F32,
	ELEMENT_F64,
	ELEMENT_BF16,
	ELEMENT_F8E4M3,
	ELEMENT_F8E5M2,
	ELEMENT_TYPES,
};

enum reduction {
	REDUCE_SUM,
	REDUCE_PROD,
	REDUCE_MAX,
	REDUCE_MIN,
	REDUCE_AVG,
	REDUCE_PREMUL_SUM,
	REDUCE_AND,
	REDUCE_OR,
	REDUCE_XOR,
	REDUCTIONS,
};

static inline unsigned element_bytes(enum element_type type)
{
	static const uint8_t bytes[ELEMENT_TYPES] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };

	return bytes[type];
}

static inline bool element_is_float(enum element_type type)
{
	return type >= ELEMENT_F16;
}

static inline bool reduction_applies(enum reduction op, enum element_type type)
{
	return op < REDUCE_AND || !element_is_float(type);
}

/* As nccl-tests spells them ("int8", "half", "float", "bfloat16", "f8e4m3"; "sum", "mulsum"),
 * with "and", "or" and "xor". A value out of range is "unknown". */
const char *element_name(enum element_type type);
const char *reduction_name(enum reduction op);

/* One element, at any alignment. It rounds as a fold does. */
void element_store(enum element_type type, void *element, double value);
