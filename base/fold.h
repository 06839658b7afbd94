/*
 * Reductions and copies with many inputs and many outputs, in one pass over memory. Any thread;
 * no allocation, no lock. The widest vector unit that the CPU has is chosen at run time, and
 * every choice gives the same bits.
 */
#pragma once

#include "base/element.h"

struct fold_source {
	const void *data;
	/* REDUCE_PREMUL_SUM: one element that multiplies this source; NULL if that has been done.
	 */
	const void *factor;
	/* REDUCE_AVG: how many ranks this source is the mean of. Always 1 for integer types. */
	uint32_t weight;
};

/*
 * Each element of each target becomes the left fold of the sources' elements, narrowed once.
 *
 * - 8- and 16-bit floats accumulate in fp32. Narrowing rounds to nearest, ties to even. The fp8
 *   types saturate at their largest finite value, except that e5m2 keeps an infinity.
 * - No multiply-add is fused. The caller's rounding and flush-to-zero modes do not matter.
 * - A NaN survives min and max, and every NaN that comes out has the type's one bit pattern.
 *   Min and max order -0 below +0.
 * - A float average is sum(x * (weight / 2^k)) / (total weight / 2^k), where 2^k is the least power
 *   of two that is no less than the total weight, so it cannot overflow on the way. An integer
 *   average is the true sum, divided and truncated toward zero. Other integer arithmetic wraps.
 *
 * Pointers need no alignment. A target may be the very address of a source, but overlap none
 * otherwise. The memory may be shared with a hostile process: its contents never steer an access.
 */
struct fold {
	enum element_type type;
	enum reduction op;
	uint32_t source_count, target_count; /* each at least 1 */
	const struct fold_source *sources;
	void *const *targets;
	size_t count;	/* elements */
	bool streaming; /* the targets will not be read soon: store past the cache */
};

void fold_run(const struct fold *fold);

/* For less, memcpy() is as fast. */
#define FOLD_COPY_LEAST_BYTES 512

/* Copies `source` to each target that is not `source` itself. */
void fold_copy(void *const *targets, uint32_t target_count, const void *source, size_t bytes,
	       bool streaming);

/* "avx512", "avx2" or "portable". */
const char *fold_unit_name(void);
