#include "tools/topo/source.h"

#include <stdio.h>
#include <stdlib.h>

#include "tools/cli.h"
#include "tools/status/query.h"
#include "topology/json.h"

static int refuse(struct flag_reader *reader, const char *why)
{
	cli_error("%s", why);
	reader->is_finished = true;
	reader->exit_status = EXIT_USAGE;
	return 0;
}

int source_next_flag(struct source *source, struct flag_reader *reader, int argc, char **argv)
{
	int flag;

	while ((flag = flags_next(reader, argc, argv)) == FLAG_FILE || flag == FLAG_DOT) {
		if (flag == FLAG_FILE)
			source->file = optarg;
		else
			source->form = OUTPUT_DOT;
	}
	if (flag || reader->is_finished)
		return flag;
	if (reader->as_json && source->form == OUTPUT_DOT)
		return refuse(reader, "give --json or --dot, not both");
	if (source->file && reader->dir)
		return refuse(reader,
			      "give --file for a file alone or --dir for a daemon, not both");
	if (reader->as_json)
		source->form = OUTPUT_JSON;
	return 0;
}

static int load_file(struct source *source, struct fault *fault)
{
	char path[PATH_MAX];
	int r = cabling_read(&source->cabling, source->file, fault);

	if (r < 0)
		return r;
	text_copy(path, sizeof(path), source->file);
	source->document = json_pack("{si sn ss s[]}", "version", 1, "node", "file", path, "rails");
	if (!source->document || cabling_to_json(&source->cabling, source->document) < 0)
		return fault_set(fault, -ENOMEM, "out of memory");
	return 0;
}

int source_load(struct source *source, const struct flag_reader *reader)
{
	struct fault fault;
	int r;

	if (source->file) {
		r = load_file(source, &fault);
	} else {
		r = status_ask(reader->dir, "topology", reader->timeout_s, &source->document);
		if (r < 0)
			return r;
		r = cabling_from_json(&source->cabling, source->document, &fault);
	}
	if (r < 0)
		cli_error("%s", fault.text);
	return r;
}

void source_clear(struct source *source)
{
	cabling_clear(&source->cabling);
	json_decref(source->document);
}

const char *source_node(const struct source *source)
{
	return json_string_value(json_object_get(source->document, "node"));
}

int print_json_line(const json_t *document)
{
	if (!document) {
		cli_error("out of memory");
		return -ENOMEM;
	}
	json_dumpf(document, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
	putchar('\n');
	return 0;
}
