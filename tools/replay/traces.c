#include "tools/replay/traces.h"

#include <stdlib.h>

#include "tools/replay/dependencies.h"
#include "tools/replay/files.h"
#include "tools/replay/rehearsal.h"
#include "tools/replay/translate.h"

struct loader {
	struct traces *traces;
	struct seating *seating;
	uint32_t **orders; /* for each rank, its transfers with parents before children */
};

static int take_record(struct loader *loader, uint32_t rank, const struct chakra_record *record,
		       struct dependencies *dependencies, struct fault *fault)
{
	const struct chakra_node *node = &record->node;
	struct census *census = &loader->traces->census;
	int r = 0;

	census->references +=
		node->data_deps.count + node->send_counts.count + node->recv_counts.count;
	if (++census->nodes > TRACES_MOST_NODES || census->references > TRACES_MOST_REFERENCES)
		return fault_set(fault, FAULT_LIMIT,
				 "is past the limit for all ranks together, of %u nodes and %u "
				 "dependencies and counts; replay a shorter stretch",
				 TRACES_MOST_NODES, TRACES_MOST_REFERENCES);
	for (size_t i = 0; r >= 0 && i < record->group_count; i++)
		r = seating_define(loader->seating, &record->groups[i], fault);
	if (r >= 0)
		r = dependencies_add(dependencies, node, fault);
	return r < 0 ? r
		     : translate_node(node, &loader->traces->programs[rank], loader->seating,
				      census, fault);
}

static int load_file(struct loader *loader, uint32_t rank, struct fault *fault)
{
	struct traces *traces = loader->traces;
	struct dependencies dependencies = { 0 };
	struct chakra_reader *reader = NULL;
	struct chakra_record record;
	char path[PATH_MAX];
	int r = files_find(traces->prefix, rank, path, fault);

	if (r >= 0)
		r = chakra_reader_open(path, &reader, fault);
	for (uint32_t step = 0; r >= 0 && (r = chakra_read(reader, &record, fault)) > 0; step++) {
		r = take_record(loader, rank, &record, &dependencies, fault);
		if (r < 0 && r != -ENOMEM)
			files_blame(traces->prefix, rank, step, fault, r, "%s", fault->text);
		/* Each byte of a zero-filled file is a node, so the rest of it is not read. */
		if (dependencies_just_repeated(&dependencies))
			break;
	}
	chakra_reader_close(reader);
	if (r >= 0)
		r = dependencies_link(&dependencies, traces, rank, &loader->orders[rank], fault);
	dependencies_release(&dependencies);
	return r;
}

static int fit_program(struct loader *loader, uint32_t rank, struct fault *fault)
{
	const struct traces *traces = loader->traces;
	struct program *program = &traces->programs[rank];

	for (uint32_t i = 0; i < program->sizes.transfers; i++) {
		struct transfer *transfer = &program->transfers[i];
		int r = seating_place(loader->seating, rank, transfer, fault);

		if (r >= 0)
			r = translate_fit(program, transfer, traces->most_buffer_bytes, fault);
		if (r < 0)
			return files_blame(traces->prefix, rank, transfer->step, fault, r, "%s",
					   fault->text);
	}
	return 0;
}

static int load(struct loader *loader, struct fault *fault)
{
	struct traces *traces = loader->traces;
	int r = 0;

	for (uint32_t rank = 0; r >= 0 && rank < traces->ranks; rank++)
		r = load_file(loader, rank, fault);
	if (r >= 0)
		r = seating_finish(loader->seating, traces, fault);
	for (uint32_t rank = 0; r >= 0 && rank < traces->ranks; rank++)
		r = fit_program(loader, rank, fault);
	return r < 0 ? r : rehearse(traces, loader->orders, fault);
}

int traces_load(struct traces *traces, struct fault *fault)
{
	struct loader loader = { .traces = traces,
				 .seating = seating_new(traces->ranks),
				 .orders = calloc(traces->ranks, sizeof(uint32_t *)) };
	int r;

	traces->programs = calloc(traces->ranks, sizeof(*traces->programs));
	r = traces->programs && loader.seating && loader.orders ? load(&loader, fault)
								: out_of_memory(fault);
	for (uint32_t rank = 0; loader.orders && rank < traces->ranks; rank++)
		free(loader.orders[rank]);
	free(loader.orders);
	seating_free(loader.seating);
	return r;
}

void traces_release(struct traces *traces)
{
	for (uint32_t rank = 0; traces->programs && rank < traces->ranks; rank++)
		program_release(&traces->programs[rank]);
	free(traces->programs);
	traces->programs = NULL;
}
