/* A unit is kernel.c built for one instruction set. Private to base/fold and its tests. */
#pragma once

#include "base/fold.h"

/* Folds bytes [at, end) of every buffer. The caller sets the floating-point mode and fences. */
typedef void fold_kernel(const struct fold *fold, size_t at, size_t end);

struct fold_unit {
	const char *name;
	fold_kernel *kernels[ELEMENT_TYPES][REDUCTIONS]; /* NULL unless reduction_applies() */
	/* For at least a cache line. The caller fences after streaming. */
	void (*copy)(char *to, const char *from, size_t bytes, bool streaming);
};

extern const struct fold_unit fold_unit_portable;
#ifdef __x86_64__
extern const struct fold_unit fold_unit_avx2, fold_unit_avx512;
#endif

/* Whether this CPU, and its operating system, can run the unit. */
bool fold_unit_usable(const struct fold_unit *unit);
/* Replaces the choice made at start-up. No fold may be running. */
void fold_unit_use(const struct fold_unit *unit);
