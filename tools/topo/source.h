/* What topo and plan share: where the topology comes from, and the form of the output. */
#pragma once

#include <jansson.h>

#include "tools/flags.h"
#include "topology/cabling.h"

enum {
	FLAG_FILE = FLAG_OWN,
	FLAG_DOT,
	FLAG_AFTER_SOURCE,
};

#define SOURCE_FLAGS                                                                            \
	{ "file", required_argument, NULL, FLAG_FILE }, { "dot", no_argument, NULL, FLAG_DOT }, \
		JSON_FLAG, SHARED_FLAGS

#define SOURCE_USAGE                                                           \
	"  --file FILE         read this topology file, and ask no daemon\n"   \
	"  --json              print one line of JSON\n"                       \
	"  --dot               print a drawing for Graphviz: pipe it to 'dot " \
	"-Tsvg'\n" SHARED_USAGE

enum output_form {
	OUTPUT_TEXT,
	OUTPUT_JSON,
	OUTPUT_DOT,
};

struct source {
	const char *file; /* or NULL, for the daemon's topology */
	enum output_form form;
	struct cabling cabling;
	json_t *document; /* as in topology/json.h; a file alone has no node and no rails */
};

/* As flags_next(), and takes SOURCE_FLAGS itself. */
int source_next_flag(struct source *source, struct flag_reader *reader, int argc, char **argv);
/* Explains a failure on standard error. source_clear() follows even then. */
int source_load(struct source *source, const struct flag_reader *reader);
void source_clear(struct source *source);
/* The daemon's node, or NULL. */
const char *source_node(const struct source *source);

/* Prints a line of JSON in ASCII, so that no name can drive a terminal. NULL is out of memory. */
int print_json_line(const json_t *document);
