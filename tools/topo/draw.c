/* Graph nodes are named by number, so users' text appears in labels alone. */
#include "tools/topo/draw.h"

#include <stdio.h>

#include "plan/packing/tree.h"
#include "tools/topo/labels.h"

#define WIDEST_PEN 4.0
#define RELAY_STYLE ", style=\"rounded,filled,dashed\", fillcolor=\"#fde9c8\""
#define IDLE_STYLE ", style=\"rounded,dotted\""

/* Graphviz reads escapes and HTML entities even in a quoted label. */
static void print_escaped(struct words words)
{
	for (const char *text = words.text; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar(*text);
		if (*text == '&')
			fputs("amp;", stdout);
	}
}

static void begin_graph(const char *name)
{
	printf("graph %s {\n"
	       "\tgraph [fontname=Helvetica, fontsize=12, labelloc=t, color=gray80, ranksep=0.3];\n"
	       "\tnode [fontname=Helvetica, fontsize=12, shape=box, style=\"rounded,filled\", "
	       "fillcolor=\"#dbe9f6\", width=0.5, height=0.35];\n"
	       "\tedge [fontname=Helvetica, fontsize=10, color=gray35];\n",
	       name);
}

static void draw_end(const char *id, uint64_t end, struct words label, const char *style)
{
	printf("\t%s%u [label=\"", id, (unsigned)end);
	print_escaped(label);
	printf("\"%s];\n", style);
}

static void draw_link(const uint32_t ends[2], uint64_t bits_per_s, uint64_t fastest)
{
	printf("\te%u -- e%u [label=\" %s \", penwidth=%.2f];\n", MIN(ends[0], ends[1]),
	       MAX(ends[0], ends[1]), rate_label(bits_per_s).text,
	       MAX(WIDEST_PEN * (double)bits_per_s / (double)fastest, 0.5));
}

static void draw_rails(const struct source *source)
{
	const char *node = source_node(source);
	uint32_t self = cabling_find_end(&source->cabling, node, WHOLE_NODE);
	json_t *rail;
	size_t i;

	if (self == NOT_IN_CABLING) {
		self = source->cabling.end_count;
		draw_end("e", self, safe_label(node), "");
	}
	json_array_foreach(json_object_get(source->document, "rails"), i, rail) {
		draw_end("rail", i, rail_label(rail), ", shape=plain, style=\"\", fontsize=10");
		printf("\trail%zu -- e%u [style=dotted];\n", i, self);
	}
}

static bool joins_gpus(const struct cabling *cabling, const struct cabling_link *link)
{
	return cabling->ends[link->ends[0]].gpu != WHOLE_NODE;
}

void draw_topology(const struct source *source)
{
	const struct cabling *cabling = &source->cabling;
	uint64_t fastest[2] = { 1, 1 }; /* between nodes, and between GPUs */

	begin_graph("topology");
	for (uint32_t end = 0; end < cabling->end_count; end++)
		draw_end("e", end, end_label(cabling, end),
			 cabling->ends[end].gpu == WHOLE_NODE ? "" : ", fillcolor=\"#dff0d8\"");
	if (source_node(source))
		draw_rails(source);
	for (uint32_t i = 0; i < cabling->link_count; i++) {
		uint64_t *most = &fastest[joins_gpus(cabling, &cabling->links[i])];

		*most = MAX(*most, cabling->links[i].bits_per_s);
	}
	for (uint32_t i = 0; i < cabling->link_count; i++) {
		const struct cabling_link *link = &cabling->links[i];

		draw_link(link->ends, link->bits_per_s, fastest[joins_gpus(cabling, link)]);
	}
	puts("}");
}

static void draw_wired_ends(const struct forecast *f, const char *id, uint64_t ends)
{
	uint64_t relays = forecast_uses_trees(f) ? f->forest.relays : 0;

	for_each_bit(end, ends)
		draw_end(id, end, end_label(f->cabling, f->ends[end]),
			 relays & BIT(end)	   ? RELAY_STYLE
			 : end < f->wiring.members ? ""
						   : IDLE_STYLE);
}

static void draw_wiring(const struct forecast *f)
{
	const struct wiring *wiring = &f->wiring;
	uint64_t fastest = 1;

	draw_wired_ends(f, "e", low_bits(wiring->ends));
	for (uint32_t i = 0; i < wiring->link_count; i++)
		fastest = MAX(fastest, wiring->links[i].bits_per_s);
	for (uint32_t i = 0; i < wiring->link_count; i++)
		draw_link(wiring->links[i].ends, wiring->links[i].bits_per_s, fastest);
}

static void draw_tree(const struct forecast *f, uint32_t index)
{
	static const char *const directions[] = {
		[FLOW_ALLREDUCE] = "both",
		[FLOW_REDUCE] = "back",
		[FLOW_BROADCAST] = "forward",
		[FLOW_SEND] = "forward",
	};
	const struct forest_tree *tree = &f->forest.trees[index];
	struct words id = words_of("t%u_", index);

	printf("\tsubgraph cluster_tree%u {\n\tlabel=\"%.1f%%\";\n", index,
	       100.0 * tree->share / FOREST_WHOLE);
	draw_wired_ends(f, id.text, tree_ends(tree));
	for_each_bit(end, tree_ends(tree) & ~BIT(tree->root))
		printf("\t%s%u -- %s%u [dir=%s, arrowsize=0.6];\n", id.text, tree->parent[end],
		       id.text, (unsigned)end, directions[f->flow.kind]);
	puts("\t}");
}

void draw_forecast(const struct forecast *f)
{
	const struct forest *forest = &f->forest;

	begin_graph("plan");
	printf("\tlabel=\"%s%s: ", f->flow.exact ? "exact " : "",
	       operation_name(flow_operation(f->flow.kind)));
	if (forecast_uses_trees(f))
		printf("%s predicted%s", rate_label(forest->bits_per_s).text,
		       forest->direct_bits_per_s ? ", against " : "");
	else
		fputs(forest->direct_bits_per_s ? "" : "the direct plan", stdout);
	if (forest->direct_bits_per_s)
		printf("%s by the direct plan", rate_label(forest->direct_bits_per_s).text);
	puts("\";");
	draw_wiring(f);
	for (uint32_t i = 0; forecast_uses_trees(f) && i < forest->count; i++)
		draw_tree(f, i);
	puts("}");
}
