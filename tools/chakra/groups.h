/* Process groups as PyTorch's converter stores them: JSON, inside a Python list of one string. */
#pragma once

#include <jansson.h>

#include "base/fault.h"
#include "tools/chakra/node.h"

/* Zeroed is empty. */
struct group_list {
	struct chakra_group *groups;
	size_t count;
	json_t *json; /* holds the names */
	uint32_t *ranks;
};

/* Replaces the list's contents. `text` may be changed. */
int group_list_parse(struct group_list *list, char *text, struct fault *fault);
void group_list_clear(struct group_list *list);
/* Returns text to free, or NULL if memory ran out or a name is not UTF-8. */
char *groups_format(const struct chakra_group *groups, size_t count);
