#include "base/map.h"

#include <errno.h>
#include <stdlib.h>

static size_t home_of(const struct map *map, uint64_t key)
{
	return (size_t)((key * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & (map->capacity - 1);
}

/* The key's entry, or the empty one where it would go. The table is never more than half full. */
static struct map_entry *probe(const struct map *map, uint64_t key)
{
	size_t at = home_of(map, key);

	while (map->entries[at].value && map->entries[at].key != key)
		at = (at + 1) & (map->capacity - 1);
	return &map->entries[at];
}

static int grow(struct map *map)
{
	struct map larger = { .capacity = MAX(map->capacity * 2, 8), .count = map->count };

	larger.entries = calloc(larger.capacity, sizeof(*larger.entries));
	if (!larger.entries)
		return -ENOMEM;
	for (size_t i = 0; i < map->capacity; i++)
		if (map->entries[i].value)
			*probe(&larger, map->entries[i].key) = map->entries[i];
	free(map->entries);
	*map = larger;
	return 0;
}

void *map_get(const struct map *map, uint64_t key)
{
	return map->count ? probe(map, key)->value : NULL;
}

int map_put(struct map *map, uint64_t key, void *value)
{
	struct map_entry *entry;

	if ((map->count + 1) * 2 > map->capacity && grow(map) < 0)
		return -ENOMEM;
	entry = probe(map, key);
	map->count += !entry->value;
	*entry = (struct map_entry){ key, value };
	return 0;
}

void *map_remove(struct map *map, uint64_t key)
{
	void *value = map_get(map, key);
	size_t mask = map->capacity - 1, hole;

	if (!value)
		return NULL;
	/* Pull later entries of the run back over the hole, so that probes need no tombstones. */
	hole = (size_t)(probe(map, key) - map->entries);
	for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
		if (((at - home_of(map, map->entries[at].key)) & mask) >= ((at - hole) & mask)) {
			map->entries[hole] = map->entries[at];
			hole = at;
		}
	}
	map->entries[hole].value = NULL;
	map->count--;
	return value;
}

void map_clear(struct map *map)
{
	free(map->entries);
	*map = (struct map){ 0 };
}
