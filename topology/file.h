/* The state of a topology file that is being read. Private to topology/. */
#pragma once

#include "ini/reader.h"
#include "topology/indexes.h"

#define MAX_SECTION_KEYS 4

/* A section's entries are gathered first, so their order does not matter. */
struct section {
	struct section *next; /* of the trees, which wait until all links are known */
	const struct section_kind *kind;
	char name[NAME_BYTES];
	int line;
	struct {
		char *value; /* NULL if it was not given */
		int line;
	} entries[MAX_SECTION_KEYS];
};

struct parser {
	struct ini_reader file;
	struct cabling *cabling;
	struct section *section, *trees, **trees_end;
	uint32_t tree_count;
	struct map line_by_heading, link_by_name;
	struct map owner_by_address; /* as each node sees addresses: far apart, they may repeat */
};

enum {
	LINK_ENDS,
	LINK_RATE
};
enum {
	NODE_ADDRESS
};
enum {
	TREE_LINKS,
	TREE_SHARE,
	TREE_ROOT,
	TREE_MEMBERS
};

/* Blames the entry's line for whatever fails next. */
static inline char *parser_value(struct parser *parser, const struct section *section, int key)
{
	parser->file.line = section->entries[key].line;
	return section->entries[key].value;
}

/* Explains an error of cabling_add_end() and its like. */
int parser_refuse_addition(int error, const char *things, uint32_t most, struct fault *fault);
int parser_check_name(const char *name, struct fault *fault);
/* "n0" or "n0 gpu1", which a link has named. Returns its index. */
int parser_find_end(const struct parser *parser, char *text, struct fault *fault);

int parser_add_link(struct parser *parser, const struct section *section, struct fault *fault);
int parser_add_node(struct parser *parser, const struct section *section, struct fault *fault);
int parser_add_tree(struct parser *parser, const struct section *section, struct fault *fault);
