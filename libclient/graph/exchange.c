/* Gathers every rank's part of a graph on every rank. */
#include <stdlib.h>

#include "libclient/graph/graph.h"
#include "libclient/rma/domain.h"

#define PART_FORMAT 1
#define MOST_GATHERED_BYTES (2 * GIB)

struct summary {
	uint64_t format, is_serial;
	uint64_t nodes, edges, counts, comms;
};

/* Each is a whole number of words, and the ids follow the communicators. */
enum section {
	NODES,
	EDGES,
	COUNTS,
	COMMS,
	IDS,
	SECTIONS
};

static uint64_t section_bytes(const struct summary *summary, enum section section)
{
	const uint64_t counts[SECTIONS] = { summary->nodes, summary->edges, summary->counts,
					    summary->comms, summary->comms };
	static const uint64_t sizes[SECTIONS] = { sizeof(struct graph_node),
						  sizeof(struct graph_edge), sizeof(uint64_t),
						  sizeof(struct graph_comm), sizeof(rail_id) };

	return MIN(counts[section], MOST_GATHERED_BYTES) * sizes[section];
}

static uint64_t section_offset(const struct summary *summary, enum section section)
{
	uint64_t offset = 0;

	for (enum section before = NODES; before < section; before++)
		offset += section_bytes(summary, before);
	return offset;
}

const rail_id *graph_part_ids(const struct graph_part *part)
{
	return (const rail_id *)(part->comms + part->comm_count);
}

static struct graph_part part_at(const char *bytes, const struct summary *summary)
{
	return (struct graph_part){
		.nodes = (const void *)(bytes + section_offset(summary, NODES)),
		.edges = (const void *)(bytes + section_offset(summary, EDGES)),
		.counts = (const void *)(bytes + section_offset(summary, COUNTS)),
		.comms = (const void *)(bytes + section_offset(summary, COMMS)),
		.node_count = (uint32_t)summary->nodes,
		.edge_count = (uint32_t)summary->edges,
		.count_total = summary->counts,
		.comm_count = (uint32_t)summary->comms,
		.is_serial = summary->is_serial,
	};
}

static int make_room(struct rail_graph *graph, const struct summary *all, uint64_t *sizes)
{
	uint64_t total = 0;

	for (uint32_t rank = 0; rank < graph->ranks; rank++) {
		if (all[rank].format != PART_FORMAT)
			return error_set(RAIL_ERR_MISMATCH,
					 "rank %u is in another collective, or has another release "
					 "of librail",
					 rank);
		total += sizes[rank] = section_offset(&all[rank], SECTIONS);
	}
	if (total > MOST_GATHERED_BYTES)
		return error_set(RAIL_ERR_LIMIT,
				 "the ranks' nodes together take more than 2 GiB; split the graph");
	graph->gathered = malloc(total + 1);
	graph->parts = calloc(graph->ranks + 1, sizeof(*graph->parts));
	return graph->gathered && graph->parts ? 0 : error_from_errno(ENOMEM, "gather the nodes");
}

static int gather(struct rail_graph *graph, const struct summary *all, const uint64_t *sizes,
		  const rail_id *ids)
{
	const void *sections[SECTIONS] = { graph->nodes.items, graph->edges.items,
					   graph->counts.items, graph->comms, ids };
	const struct summary *own = &all[graph->rank];
	char *at = graph->gathered, *mine = at;
	rail_request *request = NULL;

	for (uint32_t rank = 0; rank < graph->ranks; at += sizes[rank++]) {
		graph->parts[rank] = part_at(at, &all[rank]);
		mine = rank == graph->rank ? at : mine;
	}
	for (enum section section = NODES; section < SECTIONS; section++)
		if (section_bytes(own, section))
			memcpy(mine + section_offset(own, section), sections[section],
			       section_bytes(own, section));
	return rma_finish(graph->comm,
			  rail_allgatherv(graph->comm, mine, graph->gathered, sizes, NULL, RAIL_U8,
					  NULL, rma_request(&request)),
			  &request);
}

int graph_exchange(struct rail_graph *graph, const rail_id *ids)
{
	struct summary own = { PART_FORMAT,	   graph->is_serial,	graph->nodes.count,
			       graph->edges.count, graph->counts.count, graph->comm_count };
	uint64_t *sizes;
	void *all = NULL;
	int r = agree_gather(graph->comm, &own, sizeof(own) / sizeof(uint64_t), &all), agreed;

	if (r < 0)
		return r;
	sizes = calloc(graph->ranks, sizeof(*sizes));
	r = sizes ? make_room(graph, all, sizes) : error_from_errno(ENOMEM, "gather the nodes");
	agreed = agree_on_result(graph->comm, r, "compile a graph");
	r = r < 0 || agreed < 0 ? agreed : gather(graph, all, sizes, ids);
	free(sizes);
	free(all);
	return r;
}
