/* Turns a fold into kernel launches. Pure. Private to gpu/fold.c and its tests. */
#pragma once

#include "gpu/fold.h"
#include "gpu/kernels/fold_arguments.h"

#define FOLD_BLOCK_THREADS 128

struct fold_launch {
	enum element_type type; /* the kernel's: an integer type is the unsigned one */
	uint32_t blocks;	/* of FOLD_BLOCK_THREADS, though any grid gives the same result */
	struct fold_arguments arguments;
};

/* Returns zero, or an error that stops the fold. */
typedef int fold_launcher(void *state, const struct fold_launch *launch, struct fault *fault);

/* Checks the fold, and calls `launcher` for each launch, in the order in which they must run. */
int fold_split(const struct gpu_fold *fold, fold_launcher *launcher, void *state,
	       struct fault *fault);
