/* A set of traces, loaded and checked against each other. Only rank 0 has one. */
#pragma once

#include "tools/replay/program.h"

/* Over all the files of a set. Dependencies and per-rank counts are both references. */
#define TRACES_MOST_NODES (1u << 26)
#define TRACES_MOST_REFERENCES (1u << 28)

enum skip_reason {
	SKIP_NO_COMM_TYPE,
	SKIP_UNKNOWN_COMM_TYPE,
	SKIP_NO_COMM_SIZE,
	SKIP_NO_PEER,
	SKIP_MEMORY,
	SKIP_UNKNOWN_NODE_TYPE,
	SKIP_REASONS,
};

/* What loading found, over all ranks. */
struct census {
	uint64_t nodes, references;
	uint64_t skipped[SKIP_REASONS];
	uint64_t absent_parents, unlisted_groups, buffered_sends;
};

struct traces {
	/* Set by the caller, who zeroes the rest. */
	const char *prefix;
	uint32_t ranks;
	uint64_t most_buffer_bytes;

	struct program *programs;
	struct census census;
};

/* Programs that load will run to their end. Release the traces after a failure too. */
int traces_load(struct traces *traces, struct fault *fault);
void traces_release(struct traces *traces);
