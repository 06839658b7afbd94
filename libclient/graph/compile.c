/* Compiles a graph on every rank or on none, and installs this rank's schedule in the runner. */
#include <stdlib.h>

#include "libclient/graph/graph.h"
#include "libclient/join.h"
#include "libclient/rma/domain.h"

_Static_assert(RAIL_GRAPH_COLLECTIVES == RING_DEPTH, "graph.h states the limit");

static const struct graph_use *use_of(const struct rail_graph *graph, uint32_t comm)
{
	return &graph->schedule.uses[graph->schedule.first_use[graph->rank] + comm];
}

/* A twin has only those of the original's ranks that have a node on it, in the same order. */
static uint32_t rank_in_twin(const struct rail_graph *graph, uint32_t comm, uint32_t rank)
{
	const uint32_t *peers = graph->schedule.peers + use_of(graph, comm)->first_peer;
	uint32_t low = 0, high = use_of(graph, comm)->peer_count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (graph_comm_at(&graph->schedule, peers[middle])->rank < rank)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int begin_twin(const struct rail_graph *graph, uint32_t comm, rail_join **join)
{
	const struct graph_schedule *schedule = &graph->schedule;
	uint32_t first = schedule->peers[use_of(graph, comm)->first_peer];
	uint32_t host = schedule->uses[first].rank;
	char name[NAME_BYTES];
	rail_comm_options options = { .size = sizeof(options),
				      .name = name,
				      .timeout_ns = graph->own_comms[comm].timeout_ns };

	snprintf(name, sizeof(name), "%.31s/%.31s", graph->comms[comm].name, graph->name);
	return rail_comm_join_begin(graph->client,
				    graph_part_ids(&graph->parts[host]) +
					    (first - schedule->first_use[host]),
				    (int)rank_in_twin(graph, comm, graph->comms[comm].rank),
				    (int)use_of(graph, comm)->peer_count, &options, join);
}

/* For errors, which go without if there is no memory. */
static void note_graph_ranks(const struct rail_graph *graph, uint32_t comm)
{
	const uint32_t *peers = graph->schedule.peers + use_of(graph, comm)->first_peer;
	struct rail_comm *twin = graph->own_comms[comm].twin;

	twin->parent_ranks = calloc(twin->size, sizeof(*twin->parent_ranks));
	for (uint32_t rank = 0; twin->parent_ranks && rank < twin->size; rank++)
		twin->parent_ranks[rank] = graph->schedule.uses[peers[rank]].rank;
}

/* All at once, since ranks meet their communicators in different orders. */
static int join_twins(struct rail_graph *graph)
{
	rail_join *joins[RAIL_GRAPH_MAX_COMMS] = { 0 };
	struct fault cause = { 0 };
	uint32_t begun = 0;

	while (begun < graph->comm_count && begin_twin(graph, begun, &joins[begun]) >= 0)
		begun++;
	if (begun < graph->comm_count)
		cause = *error_slot();
	for (uint32_t i = 0; i < begun; i++) {
		if (cause.code)
			join_cancel_for(joins[i], &cause);
		else if (rail_join_wait_for(joins[i], RAIL_NO_TIMEOUT, &graph->own_comms[i].twin) <
			 0)
			cause = *error_slot();
		else
			note_graph_ranks(graph, i);
	}
	return cause.code ? error_from(&cause) : 0;
}

static void describe_operation(const struct rail_graph *graph, uint32_t node,
			       struct runner_node *described)
{
	const struct graph_node *declared = graph_declared(graph, node);
	const struct own_node *own = graph_own(graph, node);

	described->comm = (int)declared->comm;
	described->descriptor = own->descriptor;
	if (graph_node_is_message(declared))
		described->descriptor.peer =
			(int32_t)rank_in_twin(graph, declared->comm, declared->peer);
	described->input = own->input_at;
	described->output = own->output_at;
	described->input_bytes = own->input.bytes;
	described->output_bytes = own->output.bytes;
	described->table = own->table;
}

/* A node's first place takes its dependencies, and its other places follow one another. */
static void describe_program(const struct rail_graph *graph, struct runner_node *nodes,
			     uint32_t *edges)
{
	const struct graph_schedule *schedule = &graph->schedule;
	const uint32_t *first = schedule->after.first + schedule->first_node[graph->rank];

	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		const struct graph_step *step = graph_step(graph, node);
		uint32_t place = step->place - step->copies_in;

		nodes[place] = (struct runner_node){ .comm = RUNNER_COMPUTE,
						     .after = edges,
						     .after_count = first[node + 1] - first[node] };
		for (uint32_t at = first[node]; at < first[node + 1]; at++)
			*edges++ = step_last_place(&schedule->steps[schedule->after.nodes[at]]);
		for (; place < step_last_place(step); *edges++ = place++)
			nodes[place + 1] = (struct runner_node){ .comm = RUNNER_COMPUTE,
								 .after = edges,
								 .after_count = 1 };
		if (!graph_node_is_compute(graph_declared(graph, node)))
			describe_operation(graph, node, &nodes[step->place]);
	}
}

static int install(struct rail_graph *graph)
{
	const struct graph_schedule *schedule = &graph->schedule;
	uint32_t begin = schedule->first_node[graph->rank],
		 end = schedule->first_node[graph->rank + 1];
	uint32_t places =
		begin < end ? step_last_place(&schedule->steps[schedule->order[end - 1]]) + 1 : 0;
	struct runner_node *nodes = calloc(places + 1, sizeof(*nodes));
	uint32_t *edges =
		calloc(schedule->after.first[end] - schedule->after.first[begin] + places + 1,
		       sizeof(*edges));
	rail_comm *twins[RAIL_GRAPH_MAX_COMMS];
	struct runner_program program = { twins, graph->comm_count, nodes, places,
					  schedule->has_device_memory };
	int r = nodes && edges ? 0 : error_from_errno(ENOMEM, "install the graph");

	for (uint32_t i = 0; i < graph->comm_count; i++)
		twins[i] = graph->own_comms[i].twin;
	if (r >= 0) {
		describe_program(graph, nodes, edges);
		r = runner_new(graph->client, &program, &graph->runner);
	}
	free(nodes);
	free(edges);
	return r < 0 ? r : graph_start_threads(graph);
}

/* A refusal is the same on every rank, but one of them may have run out of memory instead. */
static int schedule(struct rail_graph *graph)
{
	struct graph_source source = { graph->name, graph->parts, graph->ranks,
				       RAIL_GRAPH_COLLECTIVES, RAIL_MAX_MESSAGES };
	struct fault refusal = { 0 };
	int r = graph_compile(&source, &graph->schedule, &refusal);

	if (r == -ENOMEM)
		error_from(&refusal);
	else
		r = r < 0 ? 0 : staging_prepare(graph);
	r = agree_on_result(graph->comm, r, "compile a graph");
	return r >= 0 && refusal.code ? error_from(&refusal) : r;
}

static int compile(struct rail_graph *graph)
{
	rail_id ids[RAIL_GRAPH_MAX_COMMS];
	int r = agree_check_caller("compile a graph");

	for (uint32_t i = 0; r >= 0 && i < graph->comm_count; i++)
		r = rail_id_create(graph->client, &ids[i]);
	if (r >= 0)
		r = graph_exchange(graph, ids);
	if (r >= 0)
		r = schedule(graph);
	if (r < 0)
		return r;
	r = join_twins(graph);
	return agree_on_result(graph->comm, r < 0 ? r : install(graph), "compile a graph");
}

int rail_graph_compile(rail_graph *graph)
{
	struct fault cause;
	int r = graph_check(graph, false);

	if (r < 0)
		return r;
	if (compile(graph) >= 0) {
		graph->comm = NULL;
		return 0;
	}
	cause = *error_slot();
	graph_uncompile(graph);
	return error_from(&cause);
}

void graph_uncompile(struct rail_graph *graph)
{
	graph_stop(graph);
	runner_free(graph->runner);
	graph->runner = NULL;
	for (struct own_comm *own = graph->own_comms; own < graph->own_comms + graph->comm_count;
	     own++) {
		if (own->twin && !graph->client->is_detached)
			rail_comm_destroy(own->twin);
		own->twin = NULL;
	}
	staging_free(graph);
	graph_schedule_free(&graph->schedule);
	free(graph->parts);
	free(graph->gathered);
	graph->parts = NULL;
	graph->gathered = NULL;
}

int rail_graph_print(const rail_graph *graph, rail_graph_format format, int rank, char **out)
{
	int r = graph_check(graph, true);
	char *text = NULL;
	size_t length;
	FILE *stream;

	if (r < 0 || !out)
		return r < 0 ? r : error_null("text");
	if ((unsigned)format > RAIL_GRAPH_DOT)
		return error_set(RAIL_ERR_ARGUMENT, "the format is not a rail_graph_format");
	if (rank < RAIL_GRAPH_ALL || rank >= (int)graph->ranks)
		return error_set(RAIL_ERR_ARGUMENT, "%d is not a rank; use 0 to %u", rank,
				 graph->ranks - 1);
	stream = open_memstream(&text, &length);
	if (!stream)
		return error_from_errno(ENOMEM, "print the schedule");
	(format == RAIL_GRAPH_DOT ? graph_print_dot : graph_print_text)(
		&graph->schedule, (uint32_t)MAX(rank, 0),
		rank == RAIL_GRAPH_ALL ? graph->ranks : (uint32_t)rank + 1, stream);
	r = ferror(stream);
	if (fclose(stream) || r) {
		free(text);
		return error_from_errno(ENOMEM, "print the schedule");
	}
	*out = text;
	return 0;
}
