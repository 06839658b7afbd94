/* Buffers of either kind of memory, with guards on both sides. */
#pragma once

#include "tests/system/harness/job.h"

enum memory {
	SHARED,	 /* from rail_mem_alloc() */
	PRIVATE, /* from malloc() */
	MIXED,	 /* differs from rank to rank, and from buffer to buffer */
	MEMORIES,
};

/* One allocation that many short-lived shared buffers are cut from, as a framework would. */
struct pool {
	char *memory;
	size_t used, buffers;
};

struct buffer {
	char *data;
	size_t bytes;

	char *block;
	rail_client *client; /* for shared memory */
	struct pool *pool;
};

struct pool pool_new(const struct rank *self);

/* Filled with poison. `skew` shifts it off a cache line. `pool` may be NULL. */
struct buffer buffer_place(const struct rank *self, enum memory memory, size_t bytes, unsigned skew,
			   struct pool *pool);
struct buffer buffer_new(const struct rank *self, enum memory memory, size_t bytes);
/* Holds pattern_fill()'s bytes. */
struct buffer buffer_of(const struct rank *self, enum memory memory, size_t bytes, uint64_t seed);
/* Checks the guards first. Ignores a zeroed buffer. */
void buffer_free(struct buffer *buffer);

void poison(void *data, size_t bytes);
bool is_poison(const void *data, size_t bytes);
