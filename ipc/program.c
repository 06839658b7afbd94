#include "ipc/program.h"

static uint64_t table_bytes(const struct program_node *node)
{
	return node->table ? node->table_rows * sizeof(*node->table) : 0;
}

uint64_t program_measure(const struct program_source *source, struct lane_spec *specs)
{
	struct lane_spec common = { .edges = program_edges_offset(source->node_count),
				    .node_count = source->node_count,
				    .is_never_eager = source->is_never_eager };
	uint32_t step_counts[PROGRAM_MAX_LANES] = { 0 };
	uint64_t steps;

	for (uint32_t i = 0; i < source->node_count; i++) {
		const struct program_node *node = &source->nodes[i];

		common.edge_count += node->after_count;
		if (node->lane == NO_LANE)
			continue;
		step_counts[node->lane]++;
		common.bytes += sizeof(struct lane_step) + table_bytes(node);
	}
	steps = round_up(common.edges + common.edge_count * sizeof(uint32_t), CACHE_LINE);
	common.bytes += steps;
	for (uint32_t lane = 0; lane < source->lane_count; lane++) {
		specs[lane] = common;
		specs[lane].steps = steps;
		specs[lane].step_count = step_counts[lane];
		steps += step_counts[lane] * sizeof(struct lane_step);
	}
	return common.bytes;
}

/* A lane's steps are in the order of their nodes. */
static struct lane_step *find_step(char *memory, const struct lane_spec *spec, uint32_t written,
				   uint32_t node)
{
	struct lane_step *steps = (struct lane_step *)(memory + spec->steps);
	uint32_t low = 0, high = written;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (steps[middle].node < node)
			low = middle + 1;
		else
			high = middle;
	}
	return &steps[low];
}

void program_write(const struct program_source *source, const struct lane_spec *specs, void *memory)
{
	uint32_t *edges = (uint32_t *)((char *)memory + program_edges_offset(source->node_count));
	uint32_t written[PROGRAM_MAX_LANES] = { 0 }, edge_count = 0;
	uint64_t tables = source->lane_count ? specs->bytes : 0; /* filled from the end */

	for (uint32_t i = 0; i < source->node_count; i++) {
		const struct program_node *node = &source->nodes[i];
		struct lane_step *step;

		for (uint32_t at = 0; at < node->after_count; at++) {
			int lane = source->nodes[node->after[at]].lane;

			edges[edge_count++] = node->after[at];
			if (lane != NO_LANE && node->lane != NO_LANE && lane != node->lane)
				find_step(memory, &specs[lane], written[lane], node->after[at])
					->is_awaited_elsewhere = true;
		}
		if (node->lane == NO_LANE)
			continue;
		tables -= table_bytes(node);
		if (node->table)
			memcpy((char *)memory + tables, node->table, table_bytes(node));
		step = (struct lane_step *)((char *)memory + specs[node->lane].steps);
		step[written[node->lane]++] =
			(struct lane_step){ .descriptor = node->descriptor,
					    .table = tables,
					    .input_bytes = node->input_bytes,
					    .node = i,
					    .first_edge = edge_count - node->after_count,
					    .edge_count = node->after_count };
	}
}
