/*
 * One rank's Chakra trace. It follows the rank through time. All that the rank does next depends on
 * the *frontier*: its latest compute node, and the operations that it has waited for since. An
 * operation joins the frontier only where it was waited for, and so overlaps what lies between.
 */
#include <stdlib.h>

#include "tools/chakra/writer.h"
#include "tools/trace/outputs.h"

struct step {
	const struct event *event;
	struct seat *seat;
	uint64_t id;
	uint64_t frontier; /* the one that it depends on */
	uint64_t child;	   /* the latest node to list it as `after` */
};

/* One of the rank's tracks. */
struct seat {
	const struct track *track;
	struct step *steps; /* as its events */
	uint64_t last_collective;
};

/* An operation is posted, or its wait ends. */
struct moment {
	uint64_t at_ns;
	struct step *step;
	bool is_join;
};

struct walk {
	struct chakra_writer *writer;
	struct fault *fault;
	bool group_deps;
	struct map seat_by_site;
	uint64_t last_id;
	uint64_t now_ns, computed_ns; /* of the latter, no node tells yet */
	uint64_t *frontier;	      /* has room for every step, and two more */
	size_t frontier_count;
	uint64_t frontier_serial;
	uint64_t *counts; /* twice the largest group */
};

static const enum chakra_collective collectives[OP_SEND] = {
	[OP_BARRIER] = CHAKRA_BARRIER,
	[OP_ALLREDUCE] = CHAKRA_ALL_REDUCE,
	[OP_REDUCE] = CHAKRA_REDUCE,
	[OP_BROADCAST] = CHAKRA_BROADCAST,
	[OP_ALLGATHER] = CHAKRA_ALL_GATHER,
	[OP_ALLGATHERV] = CHAKRA_ALL_GATHER,
	[OP_REDUCE_SCATTER] = CHAKRA_REDUCE_SCATTER,
	[OP_ALLTOALL] = CHAKRA_ALL_TO_ALL,
	[OP_ALLTOALLV] = CHAKRA_ALL_TO_ALL,
	[OP_GATHER] = CHAKRA_GATHER,
	[OP_SCATTER] = CHAKRA_SCATTER,
};

static void extend_frontier(struct walk *walk, uint64_t id, bool replaces)
{
	if (replaces)
		walk->frontier_count = 0;
	walk->frontier[walk->frontier_count++] = id;
	walk->frontier_serial++;
}

static void compute_until(struct walk *walk, uint64_t ns)
{
	walk->computed_ns += ns - MIN(ns, walk->now_ns);
	walk->now_ns = MAX(walk->now_ns, ns);
}

/* What falls short of a microsecond is carried over to the next node. */
static int write_compute(struct walk *walk)
{
	struct chakra_node node = {
		.id = ++walk->last_id,
		.name = "compute",
		.type = CHAKRA_COMPUTE,
		.data_deps = { walk->frontier, walk->frontier_count },
		.start_us = (walk->now_ns - walk->computed_ns) / NS_PER_US,
		.duration_us = walk->computed_ns / NS_PER_US,
	};
	int r;

	chakra_set(&node, CHAKRA_IS_CPU_OP, false);
	r = chakra_write_node(walk->writer, &node, walk->fault);
	walk->computed_ns %= NS_PER_US;
	extend_frontier(walk, node.id, true);
	return r;
}

static void describe_message(const struct event *event, struct chakra_node *node)
{
	const struct track *own = event->track,
			   *peer = group_track(own->group, event->record->peer);
	bool is_send = event->record->kind == OP_SEND;

	node->type = is_send ? CHAKRA_SEND : CHAKRA_RECV;
	chakra_set(node, CHAKRA_COMM_SRC, (is_send ? own : peer)->job_rank);
	chakra_set(node, CHAKRA_COMM_DST, (is_send ? peer : own)->job_rank);
	chakra_set(node, CHAKRA_COMM_TAG, event->record->number);
}

static void describe_collective(const struct walk *walk, const struct event *event,
				struct chakra_node *node)
{
	const struct trace_record *record = event->record;
	uint32_t size = event->track->member.size;

	node->type = CHAKRA_COLLECTIVE;
	chakra_set(node, CHAKRA_COMM_TYPE, collectives[record->kind]);
	if (operation_reduces(record->kind))
		chakra_set(node, CHAKRA_RAIL_OP, record->op);
	if (record->flags & TRACE_EXACT)
		chakra_set(node, CHAKRA_RAIL_EXACT, true);
	if (record->kind == OP_REDUCE || record->kind == OP_BROADCAST ||
	    record->kind == OP_GATHER || record->kind == OP_SCATTER)
		chakra_set(node, CHAKRA_RAIL_ROOT, record->peer);
	if (!operation_has_table(record->kind))
		return;
	for (uint32_t rank = 0; rank < size; rank++) {
		walk->counts[rank] = event_row(event, rank)->received;
		walk->counts[size + rank] = event_row(event, rank)->sent;
	}
	node->recv_counts = (struct chakra_list){ walk->counts, size };
	if (record->kind == OP_ALLTOALLV)
		node->send_counts = (struct chakra_list){ walk->counts + size, size };
}

/* The frontier is one node at most, and the node's other parents are put behind it. */
static void add_afters(struct walk *walk, const struct event *event, struct chakra_node *node)
{
	const struct array *records = &event->track->records;
	const struct trace_record *end = (struct trace_record *)records->items + records->count;

	for (const struct trace_record *after = event->record + 1;
	     after < end && trace_kind_follows(after->kind); after++) {
		const struct seat *seat = after->kind == TRACE_AFTER
						  ? map_get(&walk->seat_by_site, after->number)
						  : NULL;
		const struct event *earlier =
			seat ? event_with_mark(seat->track, after->mark) : NULL;
		struct step *parent =
			earlier ? &seat->steps[earlier - (struct event *)seat->track->events.items]
				: NULL;

		if (!parent || !parent->id || parent->id == node->id || parent->child == node->id ||
		    (walk->frontier_count && *walk->frontier == parent->id))
			continue;
		parent->child = node->id;
		walk->frontier[node->data_deps.count++] = parent->id;
	}
}

static bool has_parent(const struct chakra_node *node, uint64_t id)
{
	for (size_t i = 0; i < node->data_deps.count; i++)
		if (node->data_deps.items[i] == id)
			return true;
	return false;
}

static int write_operation(struct walk *walk, struct step *step)
{
	const struct event *event = step->event;
	uint64_t *last = &step->seat->last_collective;
	bool computes = event->record->kind == TRACE_COMPUTE;
	struct chakra_node node = {
		.id = ++walk->last_id,
		.name = computes ? "graph compute" : operation_name(event->record->kind),
		.type = CHAKRA_COMPUTE,
		.data_deps = { walk->frontier, walk->frontier_count },
		.start_us = event->began_ns / NS_PER_US,
		.duration_us = (event->ended_ns - event->began_ns) / NS_PER_US,
		.group = computes ? NULL : event->track->group->number,
	};

	step->id = node.id;
	step->frontier = walk->frontier_serial;
	add_afters(walk, event, &node);
	chakra_set(&node, CHAKRA_IS_CPU_OP, false);
	if (computes)
		return chakra_write_node(walk->writer, &node, walk->fault);
	chakra_set(&node, CHAKRA_COMM_SIZE, event_bytes(event));
	if (event->record->kind != OP_BARRIER)
		chakra_set(&node, CHAKRA_RAIL_TYPE, event->record->type);
	if (event_is_message(event)) {
		describe_message(event, &node);
	} else {
		describe_collective(walk, event, &node);
		if (walk->group_deps && *last && !has_parent(&node, *last))
			walk->frontier[node.data_deps.count++] = *last;
		*last = node.id;
	}
	return chakra_write_node(walk->writer, &node, walk->fault);
}

/* An operation that was cut has no node, but the time for which it blocked is no compute either. */
static int pass(struct walk *walk, const struct moment *moment)
{
	struct step *step = moment->step;
	bool is_whole = step->event->is_whole;

	compute_until(walk, moment->is_join ? step->event->awaited_ns : moment->at_ns);
	/* One node gathers a wide frontier, or each operation that follows would list all of it. */
	if (is_whole &&
	    (walk->computed_ns >= NS_PER_US || (!moment->is_join && walk->frontier_count > 1)) &&
	    write_compute(walk) < 0)
		return walk->fault->code;
	walk->now_ns = MAX(walk->now_ns, moment->at_ns);
	if (is_whole && moment->is_join)
		extend_frontier(walk, step->id, step->frontier == walk->frontier_serial);
	return is_whole && !moment->is_join ? write_operation(walk, step) : 0;
}

static int compare_moments(const void *one, const void *other)
{
	const struct moment *a = one, *b = other;

	if (a->at_ns != b->at_ns)
		return a->at_ns < b->at_ns ? -1 : 1;
	/* A graph's nodes are a tick apart, with parents first. */
	if (a->step->event->record->began != b->step->event->record->began)
		return a->step->event->record->began < b->step->event->record->began ? -1 : 1;
	if (a->step != b->step)
		return a->step < b->step ? -1 : 1;
	return a->is_join - b->is_join;
}

static int seat_tracks(struct walk *walk, const struct job_rank *rank, struct seat *seat,
		       struct step *step)
{
	array_for_each(track, &rank->tracks, struct track) {
		*seat = (struct seat){ .track = track, .steps = step };
		for (size_t i = 0; i < track->events.count; i++)
			*step++ = (struct step){ (struct event *)track->events.items + i,
						 .seat = seat };
		if (map_put(&walk->seat_by_site, track->member.communicator + track->member.site,
			    seat++) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* A step without an event ends `steps`. */
static size_t list_moments(struct step *steps, struct moment *moments)
{
	size_t count = 0;

	for (struct step *step = steps; step->event; step++) {
		if (step->event->record->kind == TRACE_LAUNCH)
			continue;
		moments[count++] = (struct moment){ step->event->began_ns, step, false };
		moments[count++] = (struct moment){ step->event->collected_ns, step, true };
	}
	qsort(moments, count, sizeof(*moments), compare_moments);
	return count;
}

/* `groups` and `ranks` have room for all of the rank's. */
static int write_groups(struct walk *walk, const struct job_rank *rank, struct chakra_group *groups,
			uint32_t *ranks)
{
	size_t count = 0;

	array_for_each(own, &rank->tracks, struct track) {
		const struct group *group = own->group;

		if (!group->is_used)
			continue;
		groups[count++] = (struct chakra_group){ group->number, own->member.name, ranks,
							 group->tracks.count };
		array_for_each(track, &group->tracks, struct track)
			*ranks++ = track->job_rank;
	}
	return count ? chakra_write_groups(walk->writer, ++walk->last_id, groups, count,
					   walk->fault)
		     : 0;
}

int execution_write(struct chakra_writer *writer, const struct job_rank *rank, bool group_deps,
		    struct fault *fault)
{
	struct walk walk = { .writer = writer, .fault = fault, .group_deps = group_deps };
	size_t events = 1, members = 1, count = 0;
	struct chakra_group *groups;
	struct moment *moments;
	struct step *steps;
	struct seat *seats;
	uint32_t *ranks;
	int r;

	array_for_each(track, &rank->tracks, struct track) {
		events += track->events.count;
		members += MAX(track->group->tracks.count, track->group->size);
	}
	steps = calloc(events, sizeof(*steps));
	moments = calloc(2 * events, sizeof(*moments));
	groups = calloc(rank->tracks.count + 1, sizeof(*groups));
	ranks = calloc(members, sizeof(*ranks));
	walk.frontier = calloc(events + 2, sizeof(*walk.frontier));
	seats = calloc(rank->tracks.count + 1, sizeof(*seats));
	walk.counts = calloc(2 * members, sizeof(*walk.counts));
	if (steps && moments && groups && ranks && walk.frontier && seats && walk.counts &&
	    seat_tracks(&walk, rank, seats, steps) == 0) {
		count = list_moments(steps, moments);
		walk.now_ns = moments->at_ns;
		r = write_groups(&walk, rank, groups, ranks);
	} else {
		r = fault_set(fault, -ENOMEM, "out of memory; give a smaller --max-size");
	}
	for (size_t i = 0; r == 0 && i < count; i++)
		r = pass(&walk, &moments[i]);
	free(walk.counts);
	map_clear(&walk.seat_by_site);
	free(seats);
	free(walk.frontier);
	free(ranks);
	free(groups);
	free(moments);
	free(steps);
	return r;
}
