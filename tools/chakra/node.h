/*
 * A node of a Chakra execution trace, as plain data, with the attributes that Railyard knows.
 * Those whose names start with rail_ are our own and optional; other readers pass over them.
 */
#pragma once

#include "base/util.h"

/* One encoded node. The writer refuses more, and so does the reader. */
#define CHAKRA_MAX_MESSAGE_BYTES (16u << 20)

/* Both enums are numbered as in the format. */
enum chakra_node_type {
	CHAKRA_INVALID,
	CHAKRA_METADATA,
	CHAKRA_MEM_LOAD,
	CHAKRA_MEM_STORE,
	CHAKRA_COMPUTE,
	CHAKRA_SEND,
	CHAKRA_RECV,
	CHAKRA_COLLECTIVE,
};

enum chakra_collective {
	CHAKRA_ALL_REDUCE,
	CHAKRA_REDUCE,
	CHAKRA_ALL_GATHER,
	CHAKRA_GATHER,
	CHAKRA_SCATTER,
	CHAKRA_BROADCAST,
	CHAKRA_ALL_TO_ALL,
	CHAKRA_REDUCE_SCATTER,
	CHAKRA_REDUCE_SCATTER_BLOCK,
	CHAKRA_BARRIER,
	CHAKRA_COLLECTIVES,
};

/* The attributes that hold one integer. */
enum chakra_attribute {
	CHAKRA_COMM_TYPE, /* comm_type: an enum chakra_collective */
	/* comm_size: input bytes. One rank's block for all-gather and gather; the whole buffer for
	 * the others, even on a rank that is not the root; for a receive, the bytes received. */
	CHAKRA_COMM_SIZE,
	CHAKRA_COMM_SRC, /* comm_src and comm_dst: the numbers of trace files, not ranks of a group
			  */
	CHAKRA_COMM_DST,
	/* comm_tag. One that does not fit its 31 bits is cut there, and kept whole in rail_tag. */
	CHAKRA_COMM_TAG,
	CHAKRA_IS_CPU_OP,
	CHAKRA_RAIL_TYPE,  /* rail_type: the element type, numbered as in rail.h */
	CHAKRA_RAIL_OP,	   /* rail_op: the reduction, numbered as in rail.h */
	CHAKRA_RAIL_ROOT,  /* rail_root: a rank of the group */
	CHAKRA_RAIL_EXACT, /* rail_exact: 1 for a reduction in exact mode */
	CHAKRA_ATTRIBUTES,
};

struct chakra_list {
	const uint64_t *items;
	size_t count;
};

struct chakra_node {
	uint64_t id;
	const char *name; /* UTF-8; may be NULL when writing */
	enum chakra_node_type type;
	struct chakra_list data_deps; /* ids of the nodes that must end first */
	uint64_t start_us, duration_us;

	uint32_t present;		    /* a bit for each attribute */
	uint64_t values[CHAKRA_ATTRIBUTES]; /* negative ones in two's complement */
	const char *group;		    /* pg_name; NULL stands for all ranks */
	/* rail_send_counts and rail_recv_counts: elements for each rank of the group. An all-to-all
	 * of uneven blocks has both, and such an all-gather the second. Otherwise empty. */
	struct chakra_list send_counts, recv_counts;
};

/* A process group. ASTRA-sim reads its name as a decimal number. */
struct chakra_group {
	const char *name;
	const char *description; /* pg_desc; may be NULL */
	const uint32_t *ranks;	 /* the trace file of each of its ranks, in the group's order */
	size_t size;		 /* zero stands for all ranks */
};

static inline void chakra_set(struct chakra_node *node, enum chakra_attribute which, uint64_t value)
{
	node->present |= 1u << which;
	node->values[which] = value;
}

static inline bool chakra_has(const struct chakra_node *node, enum chakra_attribute which)
{
	return node->present & 1u << which;
}

static inline uint64_t chakra_get(const struct chakra_node *node, enum chakra_attribute which,
				  uint64_t otherwise)
{
	return chakra_has(node, which) ? node->values[which] : otherwise;
}
