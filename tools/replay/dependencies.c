#include "tools/replay/dependencies.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/map.h"
#include "tools/replay/files.h"

#define MOST_NAMED_IN_CYCLE 8

enum visit {
	UNSEEN,
	ON_PATH,
	ORDERED,
};

struct vertex {
	uint64_t id;
	uint32_t parents_begin, parents_end;
	/* The search keeps its path here: a chain of a million would overflow the stack. */
	uint32_t next_parent, came_from;
	enum visit visit;
};

struct linker {
	struct vertex *vertices;
	uint64_t *parents;
	struct program *program;
	struct traces *traces;
	uint32_t rank;
	uint32_t *next_in_order;
};

int dependencies_add(struct dependencies *all, const struct chakra_node *node, struct fault *fault)
{
	struct vertex *vertex = ARRAY_APPEND(all->vertices, all->vertex_count);

	if (!vertex)
		return out_of_memory(fault);
	*vertex = (struct vertex){ .id = node->id, .parents_begin = all->parent_count };
	for (size_t i = 0; i < node->data_deps.count; i++) {
		uint64_t *parent = ARRAY_APPEND(all->parents, all->parent_count);

		if (!parent)
			return out_of_memory(fault);
		*parent = node->data_deps.items[i];
	}
	vertex->parents_end = all->parent_count;
	return 0;
}

bool dependencies_just_repeated(const struct dependencies *all)
{
	const struct vertex *vertices = all->vertices;

	return all->vertex_count > 1 &&
	       vertices[all->vertex_count - 1].id == vertices[all->vertex_count - 2].id;
}

/* Ids often carry a rank or a stream in their top bits, which the map's hash does not reach. */
static uint64_t key_of(uint64_t id)
{
	return id ^ id >> 32;
}

static int index_ids(struct linker *linker, struct map *by_id, struct fault *fault)
{
	for (uint32_t i = 0; i < linker->program->sizes.steps; i++) {
		struct vertex *vertex = &linker->vertices[i];
		const struct vertex *twin = map_get(by_id, key_of(vertex->id));

		if (twin) {
			files_blame(linker->traces->prefix, linker->rank, i, fault, -EINVAL,
				    "repeats the id of ");
			files_name_node(linker->traces->prefix, linker->rank,
					(uint32_t)(twin - linker->vertices), fault);
			return -EINVAL;
		}
		if (map_put(by_id, key_of(vertex->id), vertex) < 0)
			return out_of_memory(fault);
	}
	return 0;
}

static int resolve_ids(struct linker *linker, struct fault *fault)
{
	struct map by_id = { 0 };
	int r = index_ids(linker, &by_id, fault);

	for (uint32_t i = 0; r >= 0 && i < linker->program->sizes.steps; i++) {
		struct vertex *vertex = &linker->vertices[i];
		uint32_t kept = vertex->parents_begin;

		for (uint32_t at = kept; at < vertex->parents_end; at++) {
			const struct vertex *parent = map_get(&by_id, key_of(linker->parents[at]));

			if (parent)
				linker->parents[kept++] = (uint64_t)(parent - linker->vertices);
		}
		linker->traces->census.absent_parents += vertex->parents_end - kept;
		vertex->parents_end = kept;
		vertex->next_parent = vertex->parents_begin;
	}
	map_clear(&by_id);
	return r;
}

static int refuse_cycle(const struct linker *linker, uint32_t start, struct fault *fault)
{
	uint32_t at = start, named = 0;

	files_blame(linker->traces->prefix, linker->rank, start, fault, -ELOOP,
		    "is in a cycle: %" PRIu64, linker->vertices[start].id);
	do {
		at = (uint32_t)linker->parents[linker->vertices[at].next_parent - 1];
		if (++named <= MOST_NAMED_IN_CYCLE)
			fault_append(fault, "%s needs %" PRIu64, named > 1 ? ", which" : "",
				     linker->vertices[at].id);
	} while (at != start);
	if (named > MOST_NAMED_IN_CYCLE)
		fault_append(fault, ", and so on through %u nodes", named);
	return -ELOOP;
}

static int order_with_ancestors(struct linker *linker, uint32_t at, struct fault *fault)
{
	if (linker->vertices[at].visit == ORDERED)
		return 0;
	linker->vertices[at].came_from = NO_INDEX;
	while (at != NO_INDEX) {
		struct vertex *vertex = &linker->vertices[at];
		uint32_t parent;

		if (vertex->next_parent == vertex->parents_end) {
			if (linker->program->steps[at].kind == STEP_TRANSFER)
				*linker->next_in_order++ = linker->program->steps[at].transfer;
			vertex->visit = ORDERED;
			at = vertex->came_from;
			continue;
		}
		vertex->visit = ON_PATH;
		parent = (uint32_t)linker->parents[vertex->next_parent++];
		if (linker->vertices[parent].visit == ON_PATH)
			return refuse_cycle(linker, parent, fault);
		if (linker->vertices[parent].visit == UNSEEN) {
			linker->vertices[parent].came_from = at;
			at = parent;
		}
	}
	return 0;
}

static int list_children(struct linker *linker, struct fault *fault)
{
	struct program *program = linker->program;
	struct step *steps = program->steps;

	for (uint32_t i = 0; i < program->sizes.steps; i++) {
		const struct vertex *vertex = &linker->vertices[i];

		steps[i].parents = vertex->parents_end - vertex->parents_begin;
		for (uint32_t at = vertex->parents_begin; at < vertex->parents_end; at++)
			steps[linker->parents[at]].children_end++;
	}
	/* Each count becomes its list's start, and moves to the end as the list fills. */
	for (uint32_t i = 0; i < program->sizes.steps; i++) {
		uint32_t count = steps[i].children_end;

		steps[i].children_end = program->sizes.children;
		program->sizes.children += count;
	}
	program->children = calloc(program->sizes.children + 1, sizeof(*program->children));
	if (!program->children)
		return out_of_memory(fault);
	for (uint32_t i = 0; i < program->sizes.steps; i++) {
		const struct vertex *vertex = &linker->vertices[i];

		for (uint32_t at = vertex->parents_begin; at < vertex->parents_end; at++)
			program->children[steps[linker->parents[at]].children_end++] = i;
	}
	return 0;
}

int dependencies_link(struct dependencies *all, struct traces *traces, uint32_t rank,
		      uint32_t **order, struct fault *fault)
{
	struct program *program = &traces->programs[rank];
	struct linker linker = { all->vertices, all->parents, program, traces, rank, NULL };
	int r;

	linker.next_in_order = *order = calloc(program->sizes.transfers + 1, sizeof(**order));
	r = *order ? resolve_ids(&linker, fault) : out_of_memory(fault);
	for (uint32_t i = 0; r >= 0 && i < program->sizes.transfers; i++)
		r = order_with_ancestors(&linker, program->transfers[i].step, fault);
	for (uint32_t i = 0; r >= 0 && i < program->sizes.steps; i++)
		r = order_with_ancestors(&linker, i, fault);
	return r < 0 ? r : list_children(&linker, fault);
}

void dependencies_release(struct dependencies *all)
{
	free(all->vertices);
	free(all->parents);
}
