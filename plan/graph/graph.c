/* Checks and numbers the ranks' parts, runs the passes, and decides what is staged. */
#include <stdlib.h>

#include "plan/graph/passes.h"

void graph_refuse(const struct graph_schedule *schedule, struct fault *fault, int code)
{
	fault_set(fault, code, "graph %s: ", schedule->source.name);
}

void graph_append_step(const struct graph_schedule *schedule, struct fault *fault, uint32_t node)
{
	graph_append_node(fault, graph_node_at(schedule, node), graph_number(schedule, node));
	fault_append(fault, " on rank %u", schedule->steps[node].rank);
}

int graph_out_of_memory(struct fault *fault)
{
	fault_set(fault, -ENOMEM, "out of memory for the schedule");
	return -ENOMEM;
}

static bool node_is_sound(const struct graph_part *part, const struct graph_node *node)
{
	uint64_t size;

	if (graph_node_is_compute(node))
		return true;
	if (node->comm >= part->comm_count || node->signature.kind >= OP_KINDS)
		return false;
	size = part->comms[node->comm].size;
	return node->peer < size && (!operation_has_table(node->signature.kind) ||
				     (node->first_count <= part->count_total &&
				      2 * size <= part->count_total - node->first_count));
}

static bool part_is_sound(const struct graph_part *part, uint32_t ranks)
{
	for (uint32_t i = 0; i < part->comm_count; i++)
		if (part->comms[i].rank >= part->comms[i].size ||
		    (!i && part->comms[i].size != ranks))
			return false;
	for (uint32_t i = 0; i < part->node_count; i++)
		if (!node_is_sound(part, &part->nodes[i]))
			return false;
	for (uint32_t i = 0; i < part->edge_count; i++)
		if (MAX(part->edges[i].node, part->edges[i].after) >= part->node_count)
			return false;
	return part->comm_count;
}

static int number(struct graph_schedule *schedule, struct fault *fault)
{
	const struct graph_source *source = &schedule->source;

	schedule->first_node = calloc(source->ranks + 1, sizeof(uint32_t));
	schedule->first_use = calloc(source->ranks + 1, sizeof(uint32_t));
	if (!schedule->first_node || !schedule->first_use)
		return graph_out_of_memory(fault);
	for (uint32_t rank = 0; rank < source->ranks; rank++) {
		if (!part_is_sound(&source->parts[rank], source->ranks)) {
			graph_refuse(schedule, fault, -EPROTO);
			fault_append(fault, "the part that rank %u sent is malformed", rank);
			return -EPROTO;
		}
		schedule->first_node[rank + 1] = schedule->node_count +=
			source->parts[rank].node_count;
		schedule->first_use[rank + 1] = schedule->use_count +=
			source->parts[rank].comm_count;
	}
	schedule->steps = calloc(schedule->node_count + 1, sizeof(*schedule->steps));
	schedule->order = calloc(schedule->node_count + 1, sizeof(*schedule->order));
	schedule->uses = calloc(schedule->use_count + 1, sizeof(*schedule->uses));
	schedule->peers = calloc(schedule->use_count + 1, sizeof(*schedule->peers));
	if (!schedule->steps || !schedule->order || !schedule->uses || !schedule->peers)
		return graph_out_of_memory(fault);
	for (uint32_t rank = 0, node = 0, use = 0; rank < source->ranks; rank++) {
		for (; node < schedule->first_node[rank + 1]; node++)
			schedule->steps[node] =
				(struct graph_step){ .rank = rank, .partner = node };
		for (; use < schedule->first_use[rank + 1]; use++)
			schedule->uses[use].rank = rank;
	}
	return 0;
}

static bool is_staged(const struct graph_step *step, uint8_t buffer)
{
	return buffer & GRAPH_OUT_OF_REACH || (step->goes_by_host && buffer & GRAPH_ON_DEVICE);
}

/* The daemon takes one kind of memory in an operation. */
static void stage_set(struct graph_schedule *schedule, uint32_t first)
{
	uint32_t node = first;
	uint8_t kinds = 0;

	do {
		kinds |= graph_node_at(schedule, node)->input |
			 graph_node_at(schedule, node)->output;
		node = schedule->steps[node].partner;
	} while (node != first);
	schedule->has_device_memory |= (kinds & GRAPH_ON_DEVICE) != 0;
	do {
		struct graph_step *step = &schedule->steps[node];

		step->goes_by_host = kinds & GRAPH_ON_HOST;
		step->copies_in = is_staged(step, graph_node_at(schedule, node)->input);
		step->copies_out = is_staged(step, graph_node_at(schedule, node)->output);
		step->place = GRAPH_NONE;
		node = step->partner;
	} while (node != first);
}

static void place(struct graph_schedule *schedule)
{
	for (uint32_t node = 0; node < schedule->node_count; node++)
		if (schedule->steps[node].place != GRAPH_NONE)
			stage_set(schedule, node);
	for (uint32_t rank = 0, at = 0; rank < schedule->source.ranks; rank++) {
		for (uint32_t next = 0; at < schedule->first_node[rank + 1]; at++) {
			struct graph_step *step = &schedule->steps[schedule->order[at]];

			step->place = next + step->copies_in;
			next = step->place + 1 + step->copies_out;
		}
	}
}

int graph_compile(const struct graph_source *source, struct graph_schedule *schedule,
		  struct fault *fault)
{
	int r;

	*schedule = (struct graph_schedule){ .source = *source };
	r = number(schedule, fault);
	if (r >= 0)
		r = graph_match(schedule, fault);
	if (r >= 0)
		r = graph_order(schedule, fault);
	if (r >= 0)
		place(schedule);
	return r;
}

void graph_schedule_free(struct graph_schedule *schedule)
{
	free(schedule->first_node);
	free(schedule->first_use);
	free(schedule->steps);
	free(schedule->order);
	free(schedule->after.first);
	free(schedule->after.nodes);
	free(schedule->uses);
	free(schedule->peers);
	*schedule = (struct graph_schedule){ 0 };
}
