/* Creates a graph, collects its nodes and dependencies, and destroys it. No other rank is needed.
 */
#include <stdlib.h>

#include "libclient/graph/graph.h"

_Static_assert(RAIL_GRAPH_MAX_COMMS == RUNNER_MAX_COMMS, "graph.h states the limit");
/* A node may bring two copies, their edges, and two edges of the schedule's. */
_Static_assert(3 * RAIL_GRAPH_MAX_NODES <= RUNNER_MAX_NODES, "what is added can be installed");
_Static_assert(RAIL_GRAPH_MAX_DEPENDENCIES + 4 * RAIL_GRAPH_MAX_NODES <= RUNNER_MAX_EDGES, "too");

int array_reserve(struct array *array, size_t more, size_t item_bytes)
{
	size_t capacity = 2 * (array->count + more);
	void *items;

	if (array->count + more <= array->capacity)
		return 0;
	items = reallocarray(array->items, capacity, item_bytes);
	if (!items)
		return error_from_errno(ENOMEM, "grow the graph");
	array->items = items;
	array->capacity = capacity;
	return 0;
}

int graph_check(const struct rail_graph *graph, bool is_compiled)
{
	int r;

	if (!graph) {
		error_null("graph");
		return RAIL_ERR_ARGUMENT;
	}
	r = client_check(graph->client);
	if (r < 0 || is_compiled == (graph->runner != NULL))
		return r;
	return error_set(RAIL_ERR_ARGUMENT, "graph %s %s", graph->name,
			 is_compiled ? "has not been compiled; compile it first"
				     : "has been compiled and cannot change; create another");
}

int graph_check_node(const struct rail_graph *graph, int node)
{
	if (node >= 0 && (size_t)node < graph->nodes.count)
		return 0;
	return error_set(RAIL_ERR_ARGUMENT,
			 "graph %s has no node %d; use a number that adding a node returned",
			 graph->name, node);
}

/* Returns the communicator's index among the graph's. */
static int use_comm(struct rail_graph *graph, const struct rail_comm *comm)
{
	uint32_t index = 0;

	while (index < graph->comm_count && graph->comms[index].identity != comm->identity)
		index++;
	if (index < graph->comm_count && (graph->own_comms[index].site_key != comm->site_key ||
					  graph->comms[index].rank != comm->member.rank))
		return error_set(RAIL_ERR_ARGUMENT,
				 "the graph has another communicator called %s, or this one as "
				 "another rank; name them differently",
				 comm->member.site.name);
	if (index < graph->comm_count)
		return (int)index;
	if (index == RAIL_GRAPH_MAX_COMMS)
		return error_set(RAIL_ERR_LIMIT,
				 "a rank's graph may use %d communicators; split it",
				 RAIL_GRAPH_MAX_COMMS);
	graph->comms[index] = (struct graph_comm){ .identity = comm->identity,
						   .rank = comm->member.rank,
						   .size = comm->size };
	text_copy(graph->comms[index].name, NAME_BYTES, comm->member.site.name);
	graph->own_comms[index] =
		(struct own_comm){ comm->site_key, comm->member.timeout_ns, NULL };
	return (int)graph->comm_count++;
}

int rail_graph_create(rail_comm *comm, const rail_graph_options *given, rail_graph **out)
{
	rail_graph_options options = { 0 };
	struct rail_graph *graph;
	int r = out ? comm_check(comm) : error_null("graph");

	if (r >= 0)
		r = options_read(&options, sizeof(options), given, "rail_graph_options");
	if (r < 0 || !out || !comm)
		return r;
	if (options.flags & ~RAIL_GRAPH_NO_OVERLAP)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rail_graph_options.flags is %#x, which has an unknown flag",
				 options.flags);
	if (options.name && strnlen(options.name, NAME_BYTES) == NAME_BYTES)
		return error_set(RAIL_ERR_ARGUMENT, "the graph's name is longer than %d bytes",
				 NAME_BYTES - 1);
	graph = calloc(1, sizeof(*graph));
	if (!graph)
		return error_from_errno(ENOMEM, "create a graph");
	graph->client = comm->client;
	graph->comm = comm;
	graph->rank = comm->member.rank;
	graph->ranks = comm->size;
	graph->is_serial = options.flags & RAIL_GRAPH_NO_OVERLAP;
	text_copy(graph->name, NAME_BYTES,
		  options.name && *options.name ? options.name : "unnamed");
	pthread_mutex_init(&graph->lock, NULL);
	pthread_cond_init(&graph->changed, NULL);
	atomic_fetch_add(&graph->client->references, 1);
	use_comm(graph, comm);
	*out = graph;
	return 0;
}

int rail_graph_destroy(rail_graph *graph)
{
	int r = graph ? client_check(graph->client) : 0;

	if (!graph || r < 0)
		return r;
	if (graph->caller.is_started && pthread_equal(graph->caller.thread, pthread_self()))
		return error_set(RAIL_ERR_ARGUMENT,
				 "a callback cannot destroy its own graph; fail it instead");
	graph_uncompile(graph);
	for (uint32_t node = 0; node < graph->nodes.count; node++)
		node_free(graph_own(graph, node));
	free(graph->nodes.items);
	free(graph->own_nodes.items);
	free(graph->edges.items);
	free(graph->counts.items);
	client_unref(graph->client);
	free(graph);
	return 0;
}

static int reserve_edges(struct rail_graph *graph, size_t count)
{
	if (count > RAIL_GRAPH_MAX_DEPENDENCIES - graph->edges.count)
		return error_set(RAIL_ERR_LIMIT,
				 "a rank's graph may have %d dependencies; split it",
				 RAIL_GRAPH_MAX_DEPENDENCIES);
	return array_reserve(&graph->edges, count, sizeof(struct graph_edge));
}

static void append_edge(struct rail_graph *graph, int node, int on)
{
	((struct graph_edge *)graph->edges.items)[graph->edges.count++] =
		(struct graph_edge){ (uint32_t)node, (uint32_t)on };
}

static int make_room(struct rail_graph *graph, const rail_node *node)
{
	int r = node->after_count && !node->after ? error_null("after")
						  : reserve_edges(graph, node->after_count);

	for (size_t i = 0; r >= 0 && node->after && i < node->after_count; i++)
		r = graph_check_node(graph, node->after[i]);
	if (r >= 0 && graph->nodes.count == RAIL_GRAPH_MAX_NODES)
		r = error_set(RAIL_ERR_LIMIT, "a rank's graph may have %d nodes; split it",
			      RAIL_GRAPH_MAX_NODES);
	if (r >= 0)
		r = array_reserve(&graph->nodes, 1, sizeof(struct graph_node));
	return r < 0 ? r : array_reserve(&graph->own_nodes, 1, sizeof(struct own_node));
}

/* The last step of adding that can fail. */
static int enrol(struct rail_graph *graph, const struct rail_comm *comm,
		 struct graph_node *declared, const struct block_row *table)
{
	int r = table ? array_reserve(&graph->counts, 2 * (size_t)comm->size, sizeof(uint64_t)) : 0;
	uint64_t *counts;

	if (r >= 0)
		r = use_comm(graph, comm);
	declared->comm = (uint32_t)r;
	if (r < 0 || !table)
		return r;
	declared->first_count = graph->counts.count;
	counts = (uint64_t *)graph->counts.items + graph->counts.count;
	graph->counts.count += 2 * (size_t)comm->size;
	for (uint32_t rank = 0; rank < comm->size; rank++) {
		counts[rank] = table[rank].recv_count;
		counts[comm->size + rank] = declared->signature.kind == OP_ALLTOALLV
						    ? table[rank].send_count
						    : table[comm->member.rank].recv_count;
	}
	return 0;
}

int rail_graph_add(rail_graph *graph, const rail_node *given)
{
	struct graph_node declared = { 0 };
	struct own_node own = { 0 };
	const struct rail_comm *comm;
	rail_node node = { 0 };
	int r = graph_check(graph, false), number;

	if (r >= 0)
		r = given ? options_read(&node, sizeof(node), given, "rail_node")
			  : error_null("node");
	if (r >= 0)
		r = make_room(graph, &node);
	if (r < 0)
		return r;
	comm = node.comm ? node.comm : graph->comm;
	if (comm->client != graph->client)
		return error_set(RAIL_ERR_ARGUMENT,
				 "a graph's communicators must belong to one client");
	r = node_describe(comm, &node, &declared, &own);
	if (r >= 0 && !graph_node_is_compute(&declared))
		r = enrol(graph, comm, &declared, own.table);
	if (r < 0) {
		node_free(&own);
		return r;
	}
	number = (int)graph->nodes.count;
	*graph_declared(graph, (uint32_t)graph->nodes.count++) = declared;
	*graph_own(graph, (uint32_t)graph->own_nodes.count++) = own;
	for (size_t i = 0; node.after && i < node.after_count; i++)
		append_edge(graph, number, node.after[i]);
	return number;
}

int rail_graph_depend(rail_graph *graph, int node, int on)
{
	int r = graph_check(graph, false);

	if (r >= 0)
		r = graph_check_node(graph, node);
	if (r >= 0)
		r = graph_check_node(graph, on);
	if (r >= 0)
		r = reserve_edges(graph, 1);
	if (r >= 0)
		append_edge(graph, node, on);
	return r;
}
