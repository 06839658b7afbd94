/* A library for the timing loop that moves nothing, as rank 0 of two. The loop has to notice. */
#include <stdlib.h>

#include "base/util.h"
#include "bench/library.h"

static void start(int *rank, int *ranks)
{
	*rank = 0;
	*ranks = 2;
}

static void stop(void)
{
}

static void *allocate(size_t bytes)
{
	return calloc(1, bytes);
}

static void run(UNUSED const struct call *call)
{
}

static double max(double value)
{
	return value;
}

static const struct library lazy = {
	.name = "native", .start = start, .stop = stop, .allocate = allocate, .run = run, .max = max
};

const struct library *const libraries[] = { &lazy, NULL };
