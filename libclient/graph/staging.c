/*
 * Stands in for buffers that the daemon cannot reach. A thread of its own makes the copies, each as
 * soon as it can, so that they wait neither for compute nor for each other's transfers.
 */
#include <stdlib.h>

#include "libclient/graph/graph.h"

#define STAGING_ALIGNMENT 256
#define MOST_UNDER_WAY (RAIL_MAX_MESSAGES + RAIL_GRAPH_COLLECTIVES)

struct search {
	struct rail_graph *graph;
	uint32_t node;
	bool is_out;
};

/* An index in rail_graph.staging. */
static int arena_of(const struct graph_step *step, const struct graph_buffer *buffer)
{
	return step->goes_by_host ? 0 : buffer->gpu + 1;
}

/* Before the arenas exist, it only measures. */
static char *take(const struct rail_graph *graph, const struct graph_step *step,
		  const struct graph_buffer *buffer, uint64_t *used)
{
	int arena = arena_of(step, buffer);
	char *base = graph->staging[arena];
	uint64_t offset = used[arena];

	used[arena] += round_up(buffer->bytes, STAGING_ALIGNMENT);
	return base ? base + offset : NULL;
}

static void lay_out(struct rail_graph *graph, uint64_t *used)
{
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		const struct graph_step *step = graph_step(graph, node);
		struct own_node *own = graph_own(graph, node);
		enum operation_kind kind = own->descriptor.signature.kind;
		bool stays_in_place =
			step->copies_in && own->input.data == own->output.data &&
			(kind == OP_ALLREDUCE || kind == OP_REDUCE || kind == OP_BROADCAST);

		own->input_at =
			step->copies_in ? take(graph, step, &own->input, used) : own->input.data;
		if (!step->copies_out)
			own->output_at = own->output.data;
		else
			own->output_at = stays_in_place ? own->input_at
							: take(graph, step, &own->output, used);
	}
}

static int open_stream(struct rail_graph *graph, int gpu)
{
	struct device *device = NULL;
	int r;

	if (gpu == ON_THE_HOST || graph->copy_streams[gpu])
		return 0;
	r = device_open(gpu, &device);
	return r < 0 ? r : gpu_stream_create(device->gpu, &graph->copy_streams[gpu], error_slot());
}

static int enqueue(struct rail_graph *graph, uint32_t node)
{
	struct array *nodes = &graph->copies[graph_declared(graph, node)->comm].nodes;
	int r = open_stream(graph, graph_own(graph, node)->input.gpu);

	if (r >= 0)
		r = open_stream(graph, graph_own(graph, node)->output.gpu);
	if (r >= 0)
		r = array_reserve(nodes, 1, sizeof(node));
	if (r >= 0)
		((uint32_t *)nodes->items)[nodes->count++] = node;
	return r;
}

int staging_prepare(struct rail_graph *graph)
{
	uint64_t used[ARRAY_SIZE(graph->staging)] = { 0 };
	int r = 0;

	for (uint32_t node = 0; r >= 0 && node < graph->nodes.count; node++)
		if (graph_step(graph, node)->copies_in || graph_step(graph, node)->copies_out)
			r = enqueue(graph, node);
	lay_out(graph, used);
	if (r >= 0 && used[0])
		r = rail_mem_alloc(graph->client, used[0], RAIL_MEM_HOST, &graph->staging[0]);
	for (int gpu = 0; r >= 0 && gpu < GPU_MOST_DEVICES; gpu++)
		if (used[gpu + 1])
			r = rail_mem_alloc_on_device(graph->client, used[gpu + 1], gpu,
						     &graph->staging[gpu + 1]);
	memset(used, 0, sizeof(used));
	lay_out(graph, used);
	return r;
}

void staging_free(struct rail_graph *graph)
{
	for (size_t i = 0; i < ARRAY_SIZE(graph->staging); i++)
		if (graph->staging[i] && !graph->client->is_detached)
			rail_mem_free(graph->client, graph->staging[i]);
	for (int gpu = 0; gpu < GPU_MOST_DEVICES; gpu++)
		if (graph->copy_streams[gpu])
			gpu_stream_destroy(device_at(gpu)->gpu, graph->copy_streams[gpu]);
	for (uint32_t comm = 0; comm < graph->comm_count; comm++)
		free(graph->copies[comm].nodes.items);
	memset(graph->staging, 0, sizeof(graph->staging));
	memset(graph->copy_streams, 0, sizeof(graph->copy_streams));
	memset(graph->copies, 0, sizeof(graph->copies));
}

struct mover {
	const struct gpu *gpu; /* NULL on the host */
	CUstream stream;
	bool is_out;
	int result;
};

static void move(struct mover *mover, char *own, char *staged, uint64_t bytes)
{
	char *to = mover->is_out ? own : staged, *from = mover->is_out ? staged : own;

	if (bytes && !mover->gpu)
		memcpy(to, from, bytes);
	else if (bytes && mover->result >= 0)
		mover->result = gpu_copy(mover->gpu, mover->stream, to, from, bytes, error_slot());
}

static int copy(struct rail_graph *graph, uint32_t node, bool is_out)
{
	const struct own_node *own = graph_own(graph, node);
	const struct graph_buffer *buffer = is_out ? &own->output : &own->input;
	uint64_t size = element_bytes(own->descriptor.signature.type);
	bool has_gaps = own->table && (is_out || own->descriptor.signature.kind == OP_ALLTOALLV);
	uint32_t rows = has_gaps ? graph->comms[graph_declared(graph, node)->comm].size : 0;
	char *staged = is_out ? own->output_at : own->input_at;
	struct mover mover = { .is_out = is_out };
	int r;

	if (buffer->gpu != ON_THE_HOST) {
		mover.gpu = device_at(buffer->gpu)->gpu;
		mover.stream = graph->copy_streams[buffer->gpu];
	}
	if (!has_gaps && !own->piece_count)
		move(&mover, buffer->data, staged, buffer->bytes);
	for (uint32_t rank = 0; rank < rows; rank++) {
		const struct block_row *row = &own->table[rank];
		uint64_t offset = (is_out ? row->recv_offset : row->send_offset) * size;

		move(&mover, buffer->data + offset, staged + offset,
		     (is_out ? row->recv_count : row->send_count) * size);
	}
	for (size_t i = 0; i < own->piece_count; staged += own->pieces[i++].count * size)
		move(&mover, own->pieces[i].data, staged, own->pieces[i].count * size);
	r = mover.gpu ? gpu_stream_finish(mover.gpu, mover.stream, error_slot()) : 0;
	return r < 0 ? r : mover.result;
}

static bool is_left(const struct rail_graph *graph, uint32_t node, bool is_out)
{
	const struct graph_step *step = graph_step(graph, node);

	return is_out ? step->copies_out && !runner_is_done(graph->runner, step->place + 1)
		      : step->copies_in && !runner_is_done(graph->runner, step->place - 1);
}

/* Nodes start in order, so it looks no further than the first that cannot have. */
static bool search_queue(struct search *search, struct copy_queue *queue)
{
	const struct rail_graph *graph = search->graph;
	const uint32_t *nodes = queue->nodes.items;
	size_t count = queue->nodes.count;

	while (queue->next_in < count && !is_left(graph, nodes[queue->next_in], false))
		queue->next_in++;
	while (queue->first_out < count && !is_left(graph, nodes[queue->first_out], true))
		queue->first_out++;
	for (size_t at = queue->first_out, pending = 0; at < count && pending < MOST_UNDER_WAY;
	     at++) {
		uint32_t place = graph_step(graph, nodes[at])->place;

		if (!runner_is_ready(graph->runner, place))
			break;
		if (!runner_is_done(graph->runner, place)) {
			pending++;
		} else if (is_left(graph, nodes[at], true)) {
			search->node = nodes[at];
			search->is_out = true;
			return true;
		}
	}
	if (queue->next_in == count)
		return false;
	search->node = nodes[queue->next_in];
	search->is_out = false;
	return runner_is_ready(graph->runner, graph_step(graph, search->node)->place - 1);
}

static bool find_copy(void *context)
{
	struct search *search = context;

	for (uint32_t comm = 0; comm < search->graph->comm_count; comm++)
		if (search_queue(search, &search->graph->copies[comm]))
			return true;
	return false;
}

void staging_serve(struct rail_graph *graph)
{
	struct search search = { .graph = graph };
	size_t left = 0;

	for (struct copy_queue *queue = graph->copies; queue < graph->copies + graph->comm_count;
	     queue++)
		queue->next_in = queue->first_out = 0;
	for (uint32_t node = 0; node < graph->nodes.count; node++)
		left += graph_step(graph, node)->copies_in + graph_step(graph, node)->copies_out;
	/* Counted, because the next launch may begin as soon as the last copy is marked. */
	for (; left && runner_wait_for_condition(graph->runner, find_copy, &search) > 0; left--) {
		uint32_t place = graph_step(graph, search.node)->place;
		int r = copy(graph, search.node, search.is_out);

		if (r < 0) {
			rail_graph_fail(graph, (int)search.node, r, rail_last_error());
			return;
		}
		runner_mark_done(graph->runner, search.is_out ? place + 1 : place - 1);
	}
}
