/* What gpu/fold.c tells the kernels of gpu/kernels/fold.c. Built as C and as CUDA. */
#pragma once

#include "base/element.h"

/* Each kernel's name and type. A signed type goes to the kernel of its width. */
#define FOLD_KERNELS(X)              \
	X(fold_int8, ELEMENT_U8)     \
	X(fold_int32, ELEMENT_U32)   \
	X(fold_int64, ELEMENT_U64)   \
	X(fold_f16, ELEMENT_F16)     \
	X(fold_f32, ELEMENT_F32)     \
	X(fold_f64, ELEMENT_F64)     \
	X(fold_bf16, ELEMENT_BF16)   \
	X(fold_e4m3, ELEMENT_F8E4M3) \
	X(fold_e5m2, ELEMENT_F8E5M2)

#define FOLD_LAUNCH_SOURCES 64
#define FOLD_LAUNCH_TARGETS 64

/* A pack is what one access moves. A tile is what a warp takes from each buffer in one go. */
#define FOLD_PACK_BYTES 16
#define FOLD_WARP 32
#define FOLD_TILE_BYTES 1024
/* A pack's running totals take at most this many times its size. */
#define FOLD_CARRY_RATIO 4

/* Elements of one byte take so many registers that a thread holds one pack of them, not two. */
#define FOLD_PACKS_PER_THREAD(element_bytes) ((element_bytes) == 1 ? 1U : 2U)

enum fold_flag {
	FOLD_SIGNED = 1,
	FOLD_CARRY_IN = 2,  /* the totals start from `carry` */
	FOLD_CARRY_OUT = 4, /* and go there, not to the targets */
};

struct fold_operand {
	const char *data;
	union {
		/* A pre-multiplied sum's element; a float average's weight / 2^k, in the type that
		 * accumulates. */
		uint64_t factor;
		const char *factor_at; /* if the source's bit is set in `factors_in_memory` */
	};
};

/*
 * Each buffer is `head_bytes`, less than a pack; then `body_bytes`, whole tiles that are aligned to
 * a pack in every buffer; then `rest_bytes`. A launch with a carry has only the rest.
 */
struct fold_arguments {
	uint32_t op; /* enum reduction */
	uint32_t flags;
	uint32_t source_count, target_count;
	uint64_t head_bytes, body_bytes, rest_bytes;
	uint64_t divisor; /* an average's, in the type that accumulates; zero if there is none */
	uint64_t signed_zeros; /* that a signed average counts beside its sources */
	uint64_t factors_in_memory;
	uint32_t *carry;
	char *targets[FOLD_LAUNCH_TARGETS];
	struct fold_operand sources[FOLD_LAUNCH_SOURCES];
};
