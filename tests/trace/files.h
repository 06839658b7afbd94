/* Reads back the files of a trace with the default prefix. */
#pragma once

#include "tests/trace/tracer.h"
#include "tools/chakra/node.h"

#define MOST_NODES 256 /* so that a node's ancestors fit a small table */
#define MOST_GROUPS 8

struct rank_file {
	struct file_node {
		struct chakra_node node; /* without its pointers */
		int group;
		bool parents[MOST_NODES], ancestors[MOST_NODES];
	} nodes[MOST_NODES]; /* by id */
	struct {
		char description[64], ranks[64]; /* the second as "3 1 " */
	} groups[MOST_GROUPS];			 /* by pg_name */
};

/* The caller frees it. */
struct rank_file *rank_file_read(int rank);
/* The `nth` node, from zero, of that type in which the attribute has that value. */
const struct file_node *rank_file_find(const struct rank_file *file, enum chakra_node_type type,
				       enum chakra_attribute which, uint64_t value, int nth);

/* Checks that it is JSON, and that no two slices of a thread overlap. The caller releases it. */
json_t *timeline_read(void);
/* Events of that phase and name; NULL stands for any name. */
int timeline_count(const json_t *timeline, const char *phase, const char *name);
bool timeline_has_thread(const json_t *timeline, const char *name);
