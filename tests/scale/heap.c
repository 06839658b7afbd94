/* Counts what each simulated daemon has allocated, by wrapping the allocator. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/scale/timeline.h"

static int64_t *counted;

int64_t *heap_count_in(int64_t *bytes)
{
	int64_t *before = counted;

	counted = bytes;
	return before;
}

static void *count(void *memory, int sign)
{
	if (counted && memory)
		*counted += sign * (int64_t)malloc_usable_size(memory);
	return memory;
}

void *__real_malloc(size_t bytes), *__wrap_malloc(size_t bytes);
void *__real_calloc(size_t items, size_t bytes), *__wrap_calloc(size_t items, size_t bytes);
void *__real_realloc(void *memory, size_t bytes), *__wrap_realloc(void *memory, size_t bytes);
void *__wrap_reallocarray(void *memory, size_t items, size_t bytes);
void __real_free(void *memory), __wrap_free(void *memory);

void *__wrap_malloc(size_t bytes)
{
	return count(__real_malloc(bytes), 1);
}

void *__wrap_calloc(size_t items, size_t bytes)
{
	return count(__real_calloc(items, bytes), 1);
}

void *__wrap_realloc(void *memory, size_t bytes)
{
	return count(__real_realloc(count(memory, -1), bytes), 1);
}

void *__wrap_reallocarray(void *memory, size_t items, size_t bytes)
{
	return __wrap_realloc(memory, items * bytes);
}

void __wrap_free(void *memory)
{
	__real_free(count(memory, -1));
}

void *own_alloc(size_t bytes)
{
	void *memory = __real_calloc(1, bytes);

	if (!memory) {
		fputs("the simulation is out of memory; try fewer nodes\n", stderr);
		abort();
	}
	return memory;
}

void own_free(void *memory)
{
	__real_free(memory);
}
