/* Turns one file's ids into a graph of steps, refusing a repeated id or a cycle. */
#pragma once

#include "tools/chakra/reader.h"
#include "tools/replay/traces.h"

/* Zeroed is empty. */
struct dependencies {
	struct vertex *vertices;
	uint64_t *parents; /* ids, and then indices */
	uint32_t vertex_count, parent_count;
};

/* Call for every node, in the file's order. */
int dependencies_add(struct dependencies *dependencies, const struct chakra_node *node,
		     struct fault *fault);
/* Whether the last two nodes have one id, for which linking will refuse the file. */
bool dependencies_just_repeated(const struct dependencies *all);
/*
 * Fills in the parents and children of the rank's steps; a parent that never appears is counted and
 * left out. Sets `order`, which the caller frees even on failure, to the rank's transfers: in the
 * file's order, except that each comes after those that it depends on.
 */
int dependencies_link(struct dependencies *dependencies, struct traces *traces, uint32_t rank,
		      uint32_t **order, struct fault *fault);
void dependencies_release(struct dependencies *dependencies);
