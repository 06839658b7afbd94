/*
 * When an allocation fails, Jansson may leave out a member, or bytes of a key or a string, and
 * still report success. So its failures are counted here. Any thread.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* A tree is whole only if this has not changed since before it was begun. */
uint64_t json_shortfalls(void);
/* On one line, for the caller to free. NULL if memory ran out. */
char *json_to_text(const json_t *tree);
/* NULL if it is not JSON, or memory ran out. */
json_t *json_from_text(const char *text, size_t bytes);
