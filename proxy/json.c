#include "proxy/json.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

static _Atomic uint64_t shortfalls;
static _Thread_local bool is_converting, has_run_out;

/* A parser that went on after a failure would read past a string that has lost its quote. */
static void *allocate(size_t bytes)
{
	void *block = has_run_out ? NULL : malloc(bytes);

	if (!block) {
		shortfalls++;
		has_run_out = is_converting;
	}
	return block;
}

__attribute__((constructor)) static void count_shortfalls(void)
{
	json_set_alloc_funcs(allocate, free);
}

uint64_t json_shortfalls(void)
{
	return shortfalls;
}

static bool end_conversion(void)
{
	bool is_whole = !has_run_out;

	is_converting = has_run_out = false;
	return is_whole;
}

char *json_to_text(const json_t *tree)
{
	char *text;

	is_converting = true;
	text = json_dumps(tree, JSON_COMPACT);
	if (end_conversion())
		return text;
	free(text);
	return NULL;
}

json_t *json_from_text(const char *text, size_t bytes)
{
	json_t *tree;

	is_converting = true;
	tree = json_loadb(text, bytes, 0, NULL);
	if (end_conversion())
		return tree;
	json_decref(tree);
	return NULL;
}
