#include "tools/chakra/groups.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void group_list_clear(struct group_list *list)
{
	json_decref(list->json);
	free(list->groups);
	free(list->ranks);
	*list = (struct group_list){ 0 };
}

/* Python's repr() puts a backslash before backslashes and single quotes. */
static void undo_repr(char *text)
{
	char *to = text;

	for (; *text; text++) {
		if (text[0] == '\\' && (text[1] == '\\' || text[1] == '\''))
			text++;
		*to++ = *text;
	}
	*to = '\0';
}

static int take_group(struct group_list *list, const json_t *entry, uint32_t *ranks,
		      struct fault *fault)
{
	const json_t *members = json_object_get(entry, "ranks"), *member;
	const char *name = json_string_value(json_object_get(entry, "pg_name"));
	size_t i;

	/* Early releases of PyTorch list groups without the names that nodes could refer to. */
	if (!name)
		return 0;
	if (!json_is_array(members))
		return fault_set(fault, -EINVAL, "group '%.64s' has no list of ranks", name);
	json_array_foreach(members, i, member) {
		json_int_t rank = json_is_integer(member) ? json_integer_value(member) : -1;

		if (rank < 0 || rank > INT32_MAX)
			return fault_set(fault, -EINVAL,
					 "group '%.64s' lists something that is not a rank", name);
		ranks[i] = (uint32_t)rank;
	}
	list->groups[list->count++] = (struct chakra_group){
		.name = name,
		.description = json_string_value(json_object_get(entry, "pg_desc")),
		.ranks = ranks,
		.size = json_array_size(members),
	};
	return 0;
}

int group_list_parse(struct group_list *list, char *text, struct fault *fault)
{
	char *quote = strpbrk(text, "'\"");
	bool is_wrapped = quote && !memchr(text, '{', (size_t)(quote - text));
	size_t i, ranks = 0;
	const json_t *entry;
	json_error_t error;

	group_list_clear(list);
	if (is_wrapped)
		text = quote + 1;
	list->json = json_loads(text, JSON_DISABLE_EOF_CHECK, &error);
	if (!list->json && is_wrapped) {
		undo_repr(text);
		list->json = json_loads(text, JSON_DISABLE_EOF_CHECK, &error);
	}
	if (!json_is_array(list->json))
		return fault_set(fault, -EINVAL, "the process groups are not a JSON list%s%s",
				 list->json ? "" : ": ", list->json ? "" : error.text);
	json_array_foreach(list->json, i, entry)
		ranks += json_array_size(json_object_get(entry, "ranks"));
	list->groups = calloc(json_array_size(list->json) + 1, sizeof(*list->groups));
	list->ranks = calloc(ranks + 1, sizeof(*list->ranks));
	if (!list->groups || !list->ranks)
		return fault_set(fault, -ENOMEM, "out of memory");
	ranks = 0;
	json_array_foreach(list->json, i, entry) {
		int r = take_group(list, entry, list->ranks + ranks, fault);

		if (r < 0)
			return r;
		ranks += json_array_size(json_object_get(entry, "ranks"));
	}
	return 0;
}

static json_t *format_group(const struct chakra_group *group)
{
	json_t *ranks = json_array();

	for (size_t i = 0; i < group->size; i++) {
		if (json_array_append_new(ranks, json_integer(group->ranks[i])) < 0) {
			json_decref(ranks);
			return NULL;
		}
	}
	return json_pack("{ss ss* so so*}", "pg_name", group->name, "pg_desc", group->description,
			 "ranks", ranks, "group_size",
			 group->size ? json_integer((json_int_t)group->size) : NULL);
}

char *groups_format(const struct chakra_group *groups, size_t count)
{
	json_t *list = json_array();
	char *json = NULL, *text = NULL;
	size_t added = 0;

	while (added < count && json_array_append_new(list, format_group(&groups[added])) == 0)
		added++;
	if (added == count)
		json = json_dumps(list, JSON_ENSURE_ASCII);
	/* ASTRA-sim cuts two characters off each end and parses the rest, so it is not escaped. */
	if (json && asprintf(&text, "['%s']", json) < 0)
		text = NULL;
	free(json);
	json_decref(list);
	return text;
}
