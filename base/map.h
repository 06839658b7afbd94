/* A hash map from 64-bit keys to non-null pointers. Zeroed is empty. Only map_put() allocates. */
#pragma once

#include "base/util.h"

struct map_entry {
	uint64_t key;
	void *value;
};

struct map {
	struct map_entry *entries;
	size_t capacity, count;
};

void *map_get(const struct map *map, uint64_t key);
int map_put(struct map *map, uint64_t key, void *value);
/* Returns the value that the key had, if any. */
void *map_remove(struct map *map, uint64_t key);
void map_clear(struct map *map);
