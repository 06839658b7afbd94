/* Lays a rank's part of a compiled graph out as the daemon reads it (lane_layout.h). Pure. */
#pragma once

#include "ipc/lane_layout.h"

#define PROGRAM_MAX_LANES 64
#define NO_LANE (-1) /* a compute node's */

struct program_node {
	int lane;
	const uint32_t *after; /* earlier nodes */
	uint32_t after_count;
	struct descriptor descriptor;
	uint64_t input_bytes;
	const struct block_row *table; /* or NULL */
	uint32_t table_rows;
};

/* It has been checked. */
struct program_source {
	const struct program_node *nodes;
	uint32_t node_count, lane_count;
	bool is_never_eager;
};

/* Fills in each lane's spec but for the handle, and returns the program's size. */
uint64_t program_measure(const struct program_source *source, struct lane_spec *specs);
/* Into zeroed memory. A node's edges follow those of the node before. */
void program_write(const struct program_source *source, const struct lane_spec *specs,
		   void *memory);

static inline uint64_t program_edges_offset(uint32_t node_count)
{
	return sizeof(struct program_head) + round_up(node_count * sizeof(uint64_t), CACHE_LINE);
}
