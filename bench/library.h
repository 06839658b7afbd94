/* The little that the timing loop needs of a library. A call that fails ends the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum operation {
	ALLREDUCE,
	ALLGATHER,
	REDUCE_SCATTER,
	ALLTOALL,
	BROADCAST, /* in place, as MPI's is */
	REDUCE,
	GATHER,
	SCATTER,
	SEND,
	RECEIVE,
};

enum element {
	FLOAT32,
	BFLOAT16,
	FLOAT16,
	ELEMENTS
};

/* Reductions are sums. */
struct call {
	enum operation operation;
	enum element element;
	void *input, *output;
	size_t count; /* of one rank's block, where there are blocks */
	int peer;     /* or the root */
};

struct library {
	const char *name;
	void (*start)(int *rank, int *ranks);
	void (*stop)(void);
	/* The kind of memory that the library moves fastest. It lasts until stop(). */
	void *(*allocate)(size_t bytes);
	void (*run)(const struct call *call);
	/* The largest of all ranks' values; also a barrier. */
	double (*max)(double value);
	/* Joins communicators, and uses each once, until that many lie idle. May be NULL. */
	void (*keep_idle)(unsigned count);
};

/* The faces of the library that this program is linked against, up to a NULL. */
extern const struct library *const libraries[];

_Noreturn void fail(const char *reason);
