/* Sets and maps of ends and links. Private to topology/. */
#pragma once

#include "topology/cabling.h"

/* NOT_IN_CABLING if the key has none. */
uint32_t cabling_index_get(const struct map *map, uint64_t key);
int cabling_index_put(struct map *map, uint64_t key, uint32_t index);

/* `count` if it is not among them. */
static inline uint32_t index_among(const uint32_t *values, uint32_t count, uint32_t wanted)
{
	uint32_t at = 0;

	while (at < count && values[at] != wanted)
		at++;
	return at;
}
