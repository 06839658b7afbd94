/* Guarded buffers. Any thread of a rank; a pool belongs to one thread. */
#include "tests/system/harness/buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/system/harness/reference.h"

#define POISON 0xa5
#define GUARD_BYTES ((size_t)256)
#define POOL_BYTES (4 * MIB)
#define HUGE_PAGE (2 * MIB)

void poison(void *data, size_t bytes)
{
	memset(data, POISON, bytes);
}

bool is_poison(const void *data, size_t bytes)
{
	const unsigned char *at = data;

	return !bytes || (*at == POISON && !memcmp(at, at + 1, bytes - 1));
}

struct pool pool_new(const struct rank *self)
{
	void *memory = NULL;

	CHECK_OK(rail_mem_alloc(self->client, POOL_BYTES, RAIL_MEM_HOST, &memory));
	return (struct pool){ .memory = memory };
}

static char *private_block(size_t bytes)
{
	void *block = NULL;

	CHECK_EQUAL(posix_memalign(&block, bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, bytes), 0);
	/* Faulting in small pages would take most of the suite's time. */
	if (bytes >= HUGE_PAGE)
		madvise(block, bytes, MADV_HUGEPAGE);
	return block;
}

struct buffer buffer_place(const struct rank *self, enum memory memory, size_t bytes, unsigned skew,
			   struct pool *pool)
{
	size_t total = round_up(skew + bytes + 2 * GUARD_BYTES, CACHE_LINE);
	struct buffer buffer = { .bytes = bytes };

	if (memory == MIXED)
		memory = self->rank % 2 ? PRIVATE : SHARED;
	if (memory == PRIVATE) {
		buffer.block = private_block(total);
	} else if (pool && pool->used + total <= POOL_BYTES) {
		buffer.pool = pool;
		buffer.block = pool->memory + pool->used;
		pool->used += total;
		pool->buffers++;
	} else {
		void *block = NULL;

		CHECK_OK(rail_mem_alloc(self->client, total, RAIL_MEM_HOST, &block));
		buffer.client = self->client;
		buffer.block = block;
	}
	CHECK(buffer.block);
	poison(buffer.block, total);
	buffer.data = buffer.block + GUARD_BYTES + skew;
	return buffer;
}

struct buffer buffer_new(const struct rank *self, enum memory memory, size_t bytes)
{
	return buffer_place(self, memory, bytes, 0, NULL);
}

struct buffer buffer_of(const struct rank *self, enum memory memory, size_t bytes, uint64_t seed)
{
	struct buffer buffer = buffer_new(self, memory, bytes);

	pattern_fill(buffer.data, bytes, seed);
	return buffer;
}

void buffer_free(struct buffer *buffer)
{
	if (!buffer->block)
		return;
	CHECK_THAT(is_poison(buffer->data - GUARD_BYTES, GUARD_BYTES), "a write before the buffer");
	CHECK_THAT(is_poison(buffer->data + buffer->bytes, GUARD_BYTES), "a write past the buffer");
	if (buffer->client)
		CHECK_OK(rail_mem_free(buffer->client, buffer->block));
	else if (!buffer->pool)
		free(buffer->block);
	else if (--buffer->pool->buffers == 0)
		buffer->pool->used = 0;
	*buffer = (struct buffer){ 0 };
}
