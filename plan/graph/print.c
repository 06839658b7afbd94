/* A schedule as text and as Graphviz. Text passes through a fault, which makes it printable. */
#include <inttypes.h>

#include "plan/graph/graph.h"

void graph_append_node(struct fault *fault, const struct graph_node *node, uint32_t number)
{
	const char *compute = node->is_on_stream ? "stream work" : "compute";

	fault_append(fault, "%s ",
		     graph_node_is_compute(node) ? compute : operation_name(node->signature.kind));
	if (node->name[0])
		fault_append(fault, "\"%.63s\"", node->name);
	else
		fault_append(fault, "#%u", number);
}

static void append_arguments(const struct graph_schedule *schedule, uint32_t node,
			     struct fault *line)
{
	const struct graph_node *declared = graph_node_at(schedule, node);
	const struct signature *signature = &declared->signature;
	const struct graph_step *step = &schedule->steps[node];

	if (signature->kind != OP_BARRIER && !operation_has_table(signature->kind))
		fault_append(line, " of %" PRIu64 " %s", signature->count,
			     element_name(signature->type));
	if (graph_node_is_message(declared))
		fault_append(line, " %s rank %u, tag %" PRIu64 ",",
			     signature->kind == OP_SEND ? "to" : "from",
			     schedule->steps[step->partner].rank, declared->tag);
	fault_append(line, " on %.63s",
		     graph_comm_at(schedule, graph_use_of(schedule, node))->name);
	if (step->copies_in || step->copies_out)
		fault_append(line, ", staged");
}

static const char *describe(const struct graph_schedule *schedule, uint32_t node,
			    struct fault *line)
{
	line->text[0] = '\0';
	graph_append_node(line, graph_node_at(schedule, node), graph_number(schedule, node));
	if (!graph_node_is_compute(graph_node_at(schedule, node)))
		append_arguments(schedule, node, line);
	return line->text;
}

static const char *title(const struct graph_schedule *schedule, uint32_t rank, struct fault *line)
{
	fault_set(line, 0, "graph %s, rank %u, overlap %s", schedule->source.name, rank,
		  schedule->source.parts[rank].is_serial ? "off" : "on");
	return line->text;
}

void graph_print_text(const struct graph_schedule *schedule, uint32_t first, uint32_t end,
		      FILE *out)
{
	const struct graph_lists *after = &schedule->after;
	struct fault line;

	for (uint32_t rank = first; rank < end; rank++) {
		fprintf(out, "%s\n", title(schedule, rank, &line));
		for (uint32_t at = schedule->first_node[rank]; at < schedule->first_node[rank + 1];
		     at++) {
			uint32_t node = schedule->order[at];

			fprintf(out, "%5u  %s", schedule->steps[node].place,
				describe(schedule, node, &line));
			for (uint32_t i = after->first[node]; i < after->first[node + 1]; i++)
				fprintf(out, "%s %u", i == after->first[node] ? "; after" : ",",
					schedule->steps[after->nodes[i]].place);
			fputc('\n', out);
		}
	}
}

/* Graphviz reads escapes and HTML entities even in a quoted label. */
static void print_escaped(const char *text, FILE *out)
{
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			fputc('\\', out);
		fputc(*text, out);
		if (*text == '&')
			fputs("amp;", out);
	}
}

static void print_cluster(const struct graph_schedule *schedule, uint32_t rank, FILE *out)
{
	const struct graph_lists *after = &schedule->after;
	struct fault line;

	fprintf(out, "\tsubgraph cluster_%u {\n\t\tlabel=\"", rank);
	print_escaped(title(schedule, rank, &line), out);
	fputs("\";\n", out);
	for (uint32_t at = schedule->first_node[rank]; at < schedule->first_node[rank + 1]; at++) {
		uint32_t node = schedule->order[at];

		fprintf(out, "\t\tn%u [shape=%s, label=\"%u: ", node,
			graph_node_is_compute(graph_node_at(schedule, node)) ? "box" : "ellipse",
			schedule->steps[node].place);
		print_escaped(describe(schedule, node, &line), out);
		fputs("\"];\n", out);
		for (uint32_t i = after->first[node]; i < after->first[node + 1]; i++)
			fprintf(out, "\t\tn%u -> n%u;\n", after->nodes[i], node);
	}
	fputs("\t}\n", out);
}

static void print_turns(const struct graph_schedule *schedule, uint32_t rank, FILE *out)
{
	for (uint32_t use = schedule->first_use[rank]; use < schedule->first_use[rank + 1]; use++) {
		uint32_t last = GRAPH_NONE;

		for (uint32_t node = schedule->first_node[rank];
		     node < schedule->first_node[rank + 1]; node++) {
			if (graph_node_at(schedule, node)->comm != use - schedule->first_use[rank])
				continue;
			if (last != GRAPH_NONE)
				fprintf(out, "\tn%u -> n%u [style=dotted];\n", last, node);
			last = node;
		}
	}
}

void graph_print_dot(const struct graph_schedule *schedule, uint32_t first, uint32_t end, FILE *out)
{
	uint32_t first_node = schedule->first_node[first], end_node = schedule->first_node[end];

	fputs("digraph schedule {\n", out);
	for (uint32_t rank = first; rank < end; rank++) {
		print_cluster(schedule, rank, out);
		print_turns(schedule, rank, out);
	}
	for (uint32_t node = first_node; node < end_node; node++) {
		const struct graph_node *declared = graph_node_at(schedule, node);
		uint32_t partner = schedule->steps[node].partner;
		bool is_send = declared->signature.kind == OP_SEND;

		/* A collective's ring is drawn as a chain. */
		if (graph_node_is_compute(declared) || partner < first_node ||
		    partner >= end_node ||
		    (!is_send && (graph_node_is_message(declared) ||
				  !graph_comm_at(schedule, graph_use_of(schedule, partner))->rank)))
			continue;
		fprintf(out, "\tn%u -> n%u [style=dashed, color=blue, constraint=false%s];\n", node,
			partner, is_send ? "" : ", dir=none");
	}
	fputs("}\n", out);
}
