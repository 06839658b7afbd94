/* railctl topo */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli.h"
#include "tools/topo/draw.h"
#include "tools/topo/labels.h"

static const char usage[] =
	"Usage: railctl topo [--file FILE] [--json | --dot] [FLAG]...\n"
	"Show a daemon's rails, the links between nodes and between GPUs that it has\n"
	"discovered or read, and pinned trees. With --file, check a file and show that.\n"
	"\n" SOURCE_USAGE;

static void print_rail(json_t *rail)
{
	line(2, "%s", rail_label(rail).text);
}

static void print_node(json_t *node)
{
	line(2, "%s at %s", text_of(node, "node"), text_of(node, "address"));
}

static struct words side_label(const struct cabling *cabling, const struct cabling_link *link,
			       json_t *as_json, unsigned side)
{
	json_t *end = json_array_get(json_object_get(as_json, "ends"), side);
	struct words name = end_label(cabling, link->ends[side]);

	if (!is_known(end, "address"))
		return name;
	return words_of("%s (%s)", name.text, text_of(end, "address"));
}

static void print_links(const struct source *source, const char *title, bool of_gpus)
{
	const struct cabling *cabling = &source->cabling;
	uint32_t count = 0;

	for (uint32_t i = 0; i < cabling->link_count; i++)
		count += (cabling->ends[cabling->links[i].ends[0]].gpu != WHOLE_NODE) == of_gpus;
	if (count)
		printf("\n%s (%u)\n", title, count);
	else
		printf("\n%s: none\n", title);
	for (uint32_t i = 0; i < cabling->link_count; i++) {
		const struct cabling_link *link = &cabling->links[i];
		json_t *as_json = json_array_get(json_object_get(source->document, "links"), i);

		if ((cabling->ends[link->ends[0]].gpu != WHOLE_NODE) != of_gpus)
			continue;
		line(2, "%11s  %s - %s%s, %s%s", rate_label(link->bits_per_s).text,
		     side_label(cabling, link, as_json, 0).text,
		     side_label(cabling, link, as_json, 1).text,
		     strcmp(cabling->ends[link->ends[0]].node, EVERY_NODE) == 0 ? " of every node"
										: "",
		     is_set(as_json, "discovered") ? "discovered" : "link ",
		     is_set(as_json, "discovered") ? "" : link->name);
	}
}

static void print_pin(const struct cabling *cabling, const struct cabling_tree *tree)
{
	printf("  %s: share %u", safe_label(tree->name).text, tree->share);
	if (tree->root != NOT_IN_CABLING)
		printf(", root %s", end_label(cabling, tree->root).text);
	for (uint32_t i = 0; i < tree->member_count; i++)
		printf("%s%s", i ? ", " : ", only for ", end_label(cabling, tree->members[i]).text);
	for (uint32_t i = 0; i < tree->link_count; i++) {
		const uint32_t *ends = cabling->links[tree->links[i]].ends;

		printf("%s%s - %s", i ? ", " : "\n      ", end_label(cabling, ends[0]).text,
		       end_label(cabling, ends[1]).text);
	}
	putchar('\n');
}

static void print_topology(const struct source *source)
{
	json_t *document = source->document;

	if (!source_node(source))
		line(0, "Topology in %s", text_of(document, "file"));
	else if (is_known(document, "file"))
		line(0, "Topology at %s, with %s", source_node(source), text_of(document, "file"));
	else
		line(0, "Topology at %s, which has no file (node.topology)", source_node(source));
	if (source_node(source))
		print_section("Rails", json_object_get(document, "rails"), print_rail);
	if (json_array_size(json_object_get(document, "nodes")))
		print_section("Nodes' addresses", json_object_get(document, "nodes"), print_node);
	print_links(source, "Links between nodes", false);
	print_links(source, "Links between GPUs", true);
	heading("Pinned trees", json_object_get(document, "trees"));
	for (uint32_t i = 0; i < source->cabling.tree_count; i++)
		print_pin(&source->cabling, &source->cabling.trees[i]);
}

int topo_main(int argc, char **argv)
{
	static const struct option flags[] = { SOURCE_FLAGS, { 0 } };
	struct flag_reader reader = { .usage = usage, .letters = "-:h", .flags = flags };
	struct source source = { 0 };
	int r;

	if (source_next_flag(&source, &reader, argc, argv)) {
		cli_error("topo takes no '%s'; name a topology file with --file", optarg);
		return EXIT_USAGE;
	}
	if (reader.is_finished)
		return reader.exit_status;
	r = source_load(&source, &reader);
	if (r == 0 && source.form == OUTPUT_JSON)
		r = print_json_line(source.document);
	else if (r == 0 && source.form == OUTPUT_DOT)
		draw_topology(&source);
	else if (r == 0)
		print_topology(&source);
	source_clear(&source);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
