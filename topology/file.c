/* The topology file's sections and keys. One thread at a time. */
#include "topology/file.h"

#include <stdio.h>
#include <stdlib.h>

#include "ini/values.h"

#define HEADING_SEPARATORS " \t.:"

static const struct section_kind {
	const char *name;
	struct {
		const char *name;
		const char *sample; /* NULL if it is optional */
	} keys[MAX_SECTION_KEYS];
	int (*add)(struct parser *parser, const struct section *section, struct fault *fault);
} kinds[] = {
	{ "link",
	  { { "ends", "n0 10.0.1.1, n1 10.0.1.2" }, { "rate", "100gbit" } },
	  parser_add_link },
	{ "node", { { "address", "192.168.0.1" } }, parser_add_node },
	{ "tree",
	  { { "links", "a, b" }, { "share", NULL }, { "root", NULL }, { "members", NULL } },
	  parser_add_tree },
};

int parser_refuse_addition(int error, const char *things, uint32_t most, struct fault *fault)
{
	if (error == -E2BIG)
		return fault_set(
			fault, error,
			"a topology has at most %u %s; give each part of the cluster its own file",
			most, things);
	return fault_set(fault, error, "cannot hold the topology: %s", strerror(-error));
}

int parser_check_name(const char *name, struct fault *fault)
{
	char printable[NAME_BYTES];

	if (strstr(name, NO_BREAK_SPACE))
		return fault_set(fault, -EINVAL, "\"%.100s\" has a no-break space; retype it",
				 name);
	if (!*name)
		return fault_set(
			fault, -EINVAL,
			"a name is missing; write one, or remove the spare comma or the key");
	text_copy(printable, sizeof(printable), name);
	if (strcmp(printable, name) != 0 || strpbrk(name, ",\"'"))
		return fault_set(fault, -EINVAL,
				 "\"%.100s\" is not a name; use 1 to %d bytes of printable UTF-8, "
				 "with no comma or quote",
				 name, NAME_BYTES - 1);
	return 0;
}

static void section_free(struct section *section)
{
	for (size_t key = 0; section && key < MAX_SECTION_KEYS; key++)
		free(section->entries[key].value);
	free(section);
}

static int check_complete(struct parser *parser, const struct section *section, struct fault *fault)
{
	const struct section_kind *kind = section->kind;

	for (size_t key = 0; key < MAX_SECTION_KEYS; key++) {
		if (!kind->keys[key].sample || section->entries[key].value)
			continue;
		parser->file.line = section->line;
		return fault_set(fault, -EINVAL,
				 "[%s %s] has no %s; add a line such as \"%s = %s\"", kind->name,
				 section->name, kind->keys[key].name, kind->keys[key].name,
				 kind->keys[key].sample);
	}
	return 0;
}

static int end_section(struct parser *parser, struct fault *fault)
{
	struct section *section = parser->section;
	int line = parser->file.line, r = section ? check_complete(parser, section, fault) : 0;

	if (!section || r < 0)
		return r;
	parser->section = NULL;
	if (section->kind->add == parser_add_tree) {
		*parser->trees_end = section;
		parser->trees_end = &section->next;
		return 0;
	}
	r = section->kind->add(parser, section, fault);
	section_free(section);
	if (r == 0)
		parser->file.line = line;
	return r;
}

static int begin_section(struct parser *parser, const struct section_kind *kind, const char *name,
			 struct fault *fault)
{
	uint64_t key = cabling_hash(name, (uint64_t)(kind - kinds));
	uint32_t earlier = cabling_index_get(&parser->line_by_heading, key);

	if (parser_check_name(name, fault) < 0)
		return fault->code;
	if (earlier != NOT_IN_CABLING)
		return fault_set(fault, -EINVAL,
				 "[%s %s] is already on line %u; rename or remove one of the two",
				 kind->name, name, earlier);
	if (kind->add == parser_add_tree && parser->tree_count++ == CABLING_MAX_TREES)
		return parser_refuse_addition(-E2BIG, "trees", CABLING_MAX_TREES, fault);
	parser->section = calloc(1, sizeof(*parser->section));
	if (!parser->section ||
	    cabling_index_put(&parser->line_by_heading, key, (uint32_t)parser->file.line) < 0)
		return parser_refuse_addition(-ENOMEM, NULL, 0, fault);
	*parser->section = (struct section){ .kind = kind, .line = parser->file.line };
	text_copy(parser->section->name, NAME_BYTES, name);
	return 0;
}

static int on_heading(struct ini_reader *reader, char *heading, struct fault *fault)
{
	struct parser *parser = CONTAINER_OF(reader, struct parser, file);
	size_t length = strcspn(heading, HEADING_SEPARATORS);
	int r = end_section(parser, fault);

	if (r < 0)
		return r;
	for (const struct section_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		char *rest = heading + length;
		const char *name;

		if (length != strlen(kind->name) || strncasecmp(heading, kind->name, length) != 0)
			continue;
		name = config_unquote(rest + strspn(rest, HEADING_SEPARATORS));
		if (!name || !*name)
			return fault_set(fault, -EINVAL, "a %s needs a name, as in [%s NAME]",
					 kind->name, kind->name);
		return begin_section(parser, kind, name, fault);
	}
	return fault_set(fault, -EINVAL,
			 "unknown section [%.60s]; a topology file has [link NAME], [node NAME] "
			 "and [tree NAME]",
			 heading);
}

static int store(struct parser *parser, size_t key, const char *text, struct fault *fault)
{
	struct section *section = parser->section;
	const char *name = section->kind->keys[key].name;
	char buffer[LINE_BYTES], *value;

	if (section->entries[key].value)
		return fault_set(fault, -EINVAL,
				 "%s is already set on line %d; remove one of the two, or begin "
				 "another [%s NAME]",
				 name, section->entries[key].line, section->kind->name);
	if (strstr(text, NO_BREAK_SPACE))
		return fault_set(fault, -EINVAL, "the line has a no-break space; retype it");
	snprintf(buffer, sizeof(buffer), "%s", text);
	/* Quotes may be around the whole of a list, or around each entry. */
	value = *buffer && strchr(buffer + 1, *buffer) == strrchr(buffer, *buffer)
			? config_unquote(buffer)
			: NULL;
	section->entries[key].value = strdup(value ? value : buffer);
	section->entries[key].line = parser->file.line;
	return section->entries[key].value ? 0 : parser_refuse_addition(-ENOMEM, NULL, 0, fault);
}

static int on_entry(struct ini_reader *reader, const char *key, const char *value,
		    struct fault *fault)
{
	struct parser *parser = CONTAINER_OF(reader, struct parser, file);
	const struct section_kind *kind = parser->section ? parser->section->kind : NULL;

	if (!kind)
		return fault_set(
			fault, -EINVAL,
			"%.60s comes before any heading; put it under one, such as [link NAME]",
			key);
	for (size_t i = 0; i < MAX_SECTION_KEYS && kind->keys[i].name; i++)
		if (!strcasecmp(key, kind->keys[i].name))
			return store(parser, i, value, fault);
	fault_set(fault, -EINVAL, "unknown key %.60s; a %s has", key, kind->name);
	for (size_t i = 0; i < MAX_SECTION_KEYS && kind->keys[i].name; i++)
		fault_append(fault, "%s %s", i ? "," : "", kind->keys[i].name);
	return -EINVAL;
}

static int finish(struct parser *parser, struct fault *fault)
{
	struct fault cause = { 0 };
	int r = end_section(parser, &cause);

	for (const struct section *tree = parser->trees; r == 0 && tree; tree = tree->next)
		r = parser_add_tree(parser, tree, &cause);
	return r < 0 ? ini_blame(&parser->file, &cause, fault) : 0;
}

int cabling_read(struct cabling *cabling, const char *path, struct fault *fault)
{
	struct parser parser = {
		.file = { path, "topology file", "[link NAME]", on_heading, on_entry, 0 },
		.cabling = cabling,
		.trees_end = &parser.trees,
	};
	int r = ini_read(&parser.file, fault);

	if (r == 0)
		r = finish(&parser, fault);
	section_free(parser.section);
	for (struct section *tree = parser.trees, *next; tree; tree = next) {
		next = tree->next;
		section_free(tree);
	}
	map_clear(&parser.line_by_heading);
	map_clear(&parser.link_by_name);
	map_clear(&parser.owner_by_address);
	if (r < 0)
		cabling_clear(cabling);
	return r;
}
