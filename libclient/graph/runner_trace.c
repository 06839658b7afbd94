#include "libclient/graph/runner_trace.h"

#include <stdlib.h>

#include "ipc/program.h"
#include "libclient/graph/runner_state.h"
#include "libclient/recorder.h"

static const void *in_program(const struct runner *runner, uint64_t offset)
{
	return (const char *)runner->program + offset;
}

static uint32_t count_edges(const struct runner *runner, uint32_t node)
{
	return runner->nodes[node + 1].first_edge - runner->nodes[node].first_edge;
}

static void put_edges(const struct runner *runner, struct rail_comm *comm, uint64_t mark,
		      uint32_t node)
{
	const uint32_t *edges = in_program(runner, program_edges_offset(runner->node_count));

	edges += runner->nodes[node].first_edge;
	for (uint32_t i = 0; i < count_edges(runner, node); i++) {
		uint32_t lane = runner->trace.nodes[edges[i]].lane;

		recorder_put(comm, (struct trace_record){
					   .kind = TRACE_AFTER,
					   .mark = mark + 1 + edges[i],
					   .number = runner->lanes[lane].comm->site_key,
				   });
	}
}

static void put_step(const struct runner_lane *own, const struct lane_step *step)
{
	struct signature signature = step->descriptor.signature;
	uint64_t mark = own->trace_mark + 1 + step->node;
	bool is_message = signature.kind >= OP_SEND;

	recorder_put(own->comm,
		     (struct trace_record){
			     .began = mark,
			     .ended = mark,
			     .count = signature.count,
			     .number = is_message ? step->descriptor.tag : 0,
			     .mark = own->trace_mark,
			     .peer = is_message ? (uint32_t)step->descriptor.peer : signature.root,
			     .kind = signature.kind,
			     .type = signature.type,
			     .op = signature.op,
			     .flags = TRACE_IN_GRAPH | (signature.exact ? TRACE_EXACT : 0),
		     });
	if (operation_has_table(signature.kind))
		recorder_put_rows(own->comm, in_program(own->runner, step->table));
	put_edges(own->runner, own->comm, own->trace_mark, step->node);
}

/* The launch's record comes last, so that it vouches for the steps' in a trace that is cut off. */
void runner_trace_end_lane(const struct runner_lane *own, bool has_failed)
{
	const struct lane_step *steps = in_program(own->runner, own->lane.spec.steps);
	uint32_t count = has_failed ? 0 : own->lane.spec.step_count;
	uint64_t records = 1 + count;

	if (!own->trace_mark)
		return;
	for (uint32_t i = 0; i < count; i++) {
		records += steps[i].edge_count;
		if (operation_has_table(steps[i].descriptor.signature.kind))
			records += div_round_up(own->comm->size, TRACE_ROWS_PER_RECORD);
	}
	if (!recorder_reserve(own->comm, records, 1 + count))
		return;
	for (uint32_t i = 0; i < count; i++)
		put_step(own, &steps[i]);
	recorder_put(own->comm, (struct trace_record){ .kind = TRACE_LAUNCH,
						       .began = own->trace_mark,
						       .ended = trace_ticks(),
						       .number = own->lane.launch,
						       .flags = has_failed ? TRACE_FAILED : 0 });
	recorder_publish(own->comm);
}

/* A staging copy is never seen to begin, and takes no time here. */
static void put_computes(const struct runner *runner, struct rail_comm *comm, uint64_t mark)
{
	for (uint32_t node = 0; node < runner->node_count; node++) {
		uint64_t began = runner->trace.nodes[node].began;
		uint64_t ended = runner->trace.nodes[node].ended;
		uint64_t took = began >= mark && ended > began ? ended - began : 0;

		if (!runner->nodes[node].is_compute ||
		    !recorder_reserve(comm, 1 + count_edges(runner, node), 1))
			continue;
		recorder_put(comm, (struct trace_record){ .kind = TRACE_COMPUTE,
							  .began = mark + 1 + node,
							  .ended = mark + 1 + node + took,
							  .mark = mark,
							  .flags = TRACE_IN_GRAPH });
		put_edges(runner, comm, mark, node);
	}
}

static void finish_launch(struct runner *runner)
{
	struct runner_trace *trace = &runner->trace;
	uint64_t mark = atomic_exchange(&trace->mark, 0), awaited = trace->awaited;
	struct trace_record wait = { .kind = TRACE_WAIT, .ended = trace->left, .mark = mark };

	wait.began = awaited ? awaited : wait.ended;
	for (uint32_t i = 0; mark && i < runner->lane_count; i++) {
		struct rail_comm *comm = runner->lanes[i].comm;

		comm_lock(comm);
		if (i == 0)
			put_computes(runner, comm, mark);
		if (recorder_reserve(comm, 1, 0))
			recorder_put(comm, wait);
		if (!comm->closed)
			recorder_publish(comm);
		comm_unlock(comm);
	}
}

static bool index_nodes(struct runner *runner)
{
	struct traced_node *nodes = calloc(runner->node_count + 1, sizeof(*nodes));

	for (uint32_t lane = 0; nodes && lane < runner->lane_count; lane++) {
		const struct lane_spec *spec = &runner->lanes[lane].lane.spec;
		const struct lane_step *steps = in_program(runner, spec->steps);

		for (uint32_t i = 0; i < spec->step_count; i++)
			nodes[steps[i].node].lane = lane;
	}
	runner->trace.nodes = nodes;
	return nodes != NULL;
}

uint64_t runner_trace_launch(struct runner *runner)
{
	struct runner_trace *trace = &runner->trace;
	uint64_t mark;

	if (trace->mark)
		finish_launch(runner);
	if (!runner->lane_count || !recorder_is_on(runner->lanes->comm) ||
	    (!trace->nodes && !index_nodes(runner)))
		return 0;
	mark = trace_ticks();
	mark = MAX(mark, trace->last_mark + 1);
	trace->last_mark = mark + runner->node_count;
	trace->awaited = 0;
	trace->left = mark;
	trace->mark = mark;
	return mark;
}

void runner_trace_begin_wait(struct runner *runner)
{
	if (runner->trace.mark && !runner->trace.awaited)
		runner->trace.awaited = trace_ticks();
}

void runner_trace_end_wait(struct runner *runner)
{
	if (!runner->trace.mark)
		return;
	runner->trace.left = trace_ticks();
	if (runner_is_done(runner, RUNNER_LAUNCH))
		finish_launch(runner);
}

void runner_trace_begin_compute(struct runner *runner, uint32_t node)
{
	uint64_t mark = runner->trace.mark;

	if (mark && runner->trace.nodes[node].began < mark)
		runner->trace.nodes[node].began = trace_ticks();
}

void runner_trace_end_compute(struct runner *runner, uint32_t node)
{
	if (runner->trace.mark)
		runner->trace.left = runner->trace.nodes[node].ended = trace_ticks();
}
