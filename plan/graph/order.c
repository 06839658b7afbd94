/*
 * Orders the nodes by rehearsing a launch under the rules. Starting or ending a node never holds
 * another back, so if the rehearsal finishes, every launch does, however it is timed. If it gets
 * stuck, following who waits for whom leads into a cycle.
 *
 * Turning overlap off adds courtesies: waits for the other kind of node that was added earlier. A
 * cycle that runs through a courtesy gives that one up, so the same graphs compile either way.
 */
#include <stdlib.h>

#include "plan/graph/passes.h"

/* Past this much text a cycle's remaining nodes are only counted. */
#define CYCLE_TEXT_BYTES 360

enum stage {
	WAITING,
	UNDER_WAY,
	ENDED
};
enum reason {
	FREE,
	DEPENDENCY,
	TURN,
	ROOM,
	MATCH,
	COURTESY
};

struct wait {
	enum reason reason;
	uint32_t node;
};

struct actor {
	enum stage stage;
	uint32_t next_in_queue;
	uint32_t dependencies_met; /* the first so many have ended */
	uint32_t leader, absent;   /* the leader of a set counts those who have not started */
	uint32_t walk;		   /* the last one that came by */
	bool is_excused;	   /* from its courtesy */
};

/* Nodes that start in turn: a rank's on one communicator, or its compute. */
struct queue {
	uint32_t first, head;
	uint32_t under_way[2]; /* collectives, messages */
	bool is_listed;
};

struct rank_state {
	uint32_t placed;
	uint32_t oldest_transfer; /* no communication before this node is left */
	uint32_t last_compute;
	uint32_t first_unawaited; /* a list, through `unawaited` */
};

/* Queues to look at again, first in, first out. */
struct agenda {
	uint32_t *queues;
	uint32_t first, count;
};

struct rehearsal {
	struct graph_schedule *schedule;
	struct actor *actors;
	struct queue *queues; /* the uses', and then each rank's compute */
	uint32_t queue_count;
	struct rank_state *ranks;
	struct agenda transfers, computes;
	struct graph_edge *edges; /* those declared, and then those added */
	uint32_t edge_count;
	struct graph_lists dependencies, dependents;
	uint32_t *unawaited; /* links ended communication that no compute follows yet */
	uint32_t walks;
};

static bool is_compute(const struct rehearsal *play, uint32_t node)
{
	return graph_node_is_compute(graph_node_at(play->schedule, node));
}

static bool is_message(const struct rehearsal *play, uint32_t node)
{
	return graph_node_is_message(graph_node_at(play->schedule, node));
}

static uint32_t rank_of(const struct rehearsal *play, uint32_t node)
{
	return play->schedule->steps[node].rank;
}

static bool is_serial(const struct rehearsal *play, uint32_t rank)
{
	return play->schedule->source.parts[rank].is_serial;
}

static uint32_t compute_queue(const struct rehearsal *play, uint32_t rank)
{
	return play->schedule->use_count + rank;
}

static uint32_t queue_of(const struct rehearsal *play, uint32_t node)
{
	return is_compute(play, node) ? compute_queue(play, rank_of(play, node))
				      : graph_use_of(play->schedule, node);
}

static void wake(struct rehearsal *play, uint32_t queue)
{
	struct agenda *agenda =
		queue < play->schedule->use_count ? &play->transfers : &play->computes;

	if (!play->queues[queue].is_listed)
		agenda->queues[(agenda->first + agenda->count++) % play->queue_count] = queue;
	play->queues[queue].is_listed = true;
}

static void add_edge(struct rehearsal *play, uint32_t node, uint32_t after)
{
	if (after != GRAPH_NONE)
		play->edges[play->edge_count++] = (struct graph_edge){ node, after };
}

static struct wait courtesy_of(struct rehearsal *play, uint32_t node)
{
	uint32_t rank = rank_of(play, node), *oldest = &play->ranks[rank].oldest_transfer;
	uint32_t other = play->queues[compute_queue(play, rank)].head;

	if (!is_serial(play, rank) || play->actors[node].is_excused)
		return (struct wait){ FREE, node };
	if (is_compute(play, node)) {
		while (*oldest < node &&
		       (is_compute(play, *oldest) || play->actors[*oldest].stage == ENDED))
			++*oldest;
		other = *oldest;
	}
	return (struct wait){ other < node ? COURTESY : FREE, other };
}

/* For ROOM, the node is left for wait_of() to find. */
static struct wait wait_to_start(struct rehearsal *play, uint32_t node)
{
	const struct graph_source *source = &play->schedule->source;
	const struct queue *queue = &play->queues[queue_of(play, node)];
	const struct graph_lists *lists = &play->dependencies;
	uint32_t *met = &play->actors[node].dependencies_met;
	bool message = is_message(play, node);

	if (queue->head != node)
		return (struct wait){ TURN, queue->head };
	for (; lists->first[node] + *met < lists->first[node + 1]; ++*met)
		if (play->actors[lists->nodes[lists->first[node] + *met]].stage != ENDED)
			return (struct wait){ DEPENDENCY, lists->nodes[lists->first[node] + *met] };
	if (queue->under_way[message] >=
	    (message ? source->most_messages : source->most_collectives))
		return (struct wait){ ROOM, queue->first };
	return courtesy_of(play, node);
}

/* Of a node that has not ended, when nothing can move. */
static struct wait wait_of(struct rehearsal *play, uint32_t node)
{
	struct wait wait = { MATCH, node };

	if (play->actors[node].stage == WAITING)
		wait = wait_to_start(play, node);
	while (wait.reason == MATCH && play->actors[wait.node].stage != WAITING)
		wait.node = play->schedule->steps[wait.node].partner;
	while (wait.reason == ROOM && (play->actors[wait.node].stage != UNDER_WAY ||
				       is_message(play, wait.node) != is_message(play, node)))
		wait.node = play->actors[wait.node].next_in_queue;
	return wait;
}

static void end(struct rehearsal *play, uint32_t node)
{
	uint32_t rank = rank_of(play, node);
	struct rank_state *state = &play->ranks[rank];

	play->actors[node].stage = ENDED;
	play->queues[queue_of(play, node)].under_way[is_message(play, node)]--;
	wake(play, queue_of(play, node));
	for (uint32_t at = play->dependents.first[node]; at < play->dependents.first[node + 1];
	     at++)
		wake(play, queue_of(play, play->dependents.nodes[at]));
	if (is_compute(play, node))
		state->last_compute = node;
	if (!is_serial(play, rank))
		return;
	if (!is_compute(play, node)) {
		play->unawaited[node] = state->first_unawaited;
		state->first_unawaited = node;
	}
	wake(play, compute_queue(play, rank));
	for (uint32_t use = play->schedule->first_use[rank];
	     use < play->schedule->first_use[rank + 1]; use++)
		wake(play, use);
}

/* The edges that it adds only make a launch repeat what the rehearsal did. */
static void start(struct rehearsal *play, uint32_t node)
{
	struct graph_schedule *schedule = play->schedule;
	struct rank_state *state = &play->ranks[rank_of(play, node)];
	struct queue *queue = &play->queues[queue_of(play, node)];
	uint32_t member = node;

	schedule->order[state->placed++] = node;
	play->actors[node].stage = UNDER_WAY;
	queue->head = play->actors[node].next_in_queue;
	queue->under_way[is_message(play, node)]++;
	wake(play, queue_of(play, node));
	if (is_compute(play, node) || is_serial(play, rank_of(play, node)))
		add_edge(play, node, state->last_compute);
	for (; is_compute(play, node) && state->first_unawaited != GRAPH_NONE;
	     state->first_unawaited = play->unawaited[state->first_unawaited])
		add_edge(play, node, state->first_unawaited);
	if (--play->actors[play->actors[node].leader].absent)
		return;
	do {
		end(play, member);
		member = schedule->steps[member].partner;
	} while (member != node);
}

/* Communication goes first, which is what moves it ahead of compute. */
static void play_on(struct rehearsal *play)
{
	while (play->transfers.count || play->computes.count) {
		struct agenda *agenda = play->transfers.count ? &play->transfers : &play->computes;
		struct queue *queue = &play->queues[agenda->queues[agenda->first]];

		agenda->first = (agenda->first + 1) % play->queue_count;
		agenda->count--;
		queue->is_listed = false;
		if (queue->head != GRAPH_NONE && wait_to_start(play, queue->head).reason == FREE)
			start(play, queue->head);
	}
}

static uint32_t find_cycle(struct rehearsal *play, uint32_t node)
{
	for (play->walks++; play->actors[node].walk != play->walks; node = wait_of(play, node).node)
		play->actors[node].walk = play->walks;
	return node;
}

/* Communication is excused if it can be: it may then end before the compute starts after all. */
static bool excuse_one(struct rehearsal *play, uint32_t first)
{
	uint32_t node = first, chosen = GRAPH_NONE;

	do {
		struct wait wait = wait_of(play, node);

		if (wait.reason == COURTESY && (chosen == GRAPH_NONE || !is_compute(play, node)))
			chosen = node;
		node = wait.node;
	} while (node != first);
	if (chosen == GRAPH_NONE)
		return false;
	play->actors[chosen].is_excused = true;
	wake(play, queue_of(play, chosen));
	return true;
}

static int refuse_cycle(struct rehearsal *play, uint32_t first, struct fault *fault)
{
	static const char *const verbs[] = {
		[DEPENDENCY] = "depends on",
		[TURN] = "was added after",
		[ROOM] = "has too many under way before it, such as",
		[MATCH] = "needs its match",
	};
	uint32_t node = first, untold = 0;

	graph_refuse(play->schedule, fault, GRAPH_FAULT_CYCLE);
	fault_append(fault, "a cycle: ");
	graph_append_step(play->schedule, fault, first);
	do {
		struct wait wait = wait_of(play, node);

		if (strlen(fault->text) > CYCLE_TEXT_BYTES) {
			untold++;
		} else {
			fault_append(fault, "%s %s ", node == first ? "" : ", which",
				     verbs[wait.reason]);
			graph_append_step(play->schedule, fault, wait.node);
		}
		node = wait.node;
	} while (node != first);
	if (untold)
		fault_append(fault, ", and %u more", untold);
	return GRAPH_FAULT_CYCLE;
}

static bool list_edges(const struct rehearsal *play, bool is_reversed, struct graph_lists *lists)
{
	uint32_t count = play->schedule->node_count;

	lists->first = calloc(count + 2, sizeof(*lists->first));
	lists->nodes = calloc(play->edge_count + 1, sizeof(*lists->nodes));
	if (!lists->first || !lists->nodes)
		return false;
	for (const struct graph_edge *edge = play->edges; edge < play->edges + play->edge_count;
	     edge++)
		lists->first[(is_reversed ? edge->after : edge->node) + 2]++;
	for (uint32_t node = 0; node < count; node++)
		lists->first[node + 2] += lists->first[node + 1];
	for (const struct graph_edge *edge = play->edges; edge < play->edges + play->edge_count;
	     edge++)
		lists->nodes[lists->first[(is_reversed ? edge->after : edge->node) + 1]++] =
			is_reversed ? edge->node : edge->after;
	return true;
}

/* `marks` has a zero for each node. */
static void drop_repeats(struct graph_lists *lists, uint32_t count, uint32_t *marks)
{
	uint32_t kept = 0;

	for (uint32_t node = 0, at = 0; node < count; lists->first[++node] = kept) {
		for (; at < lists->first[node + 1]; at++) {
			if (marks[lists->nodes[at]] != node + 1)
				lists->nodes[kept++] = lists->nodes[at];
			marks[lists->nodes[at]] = node + 1;
		}
	}
}

static void cast(struct rehearsal *play)
{
	const struct graph_schedule *schedule = play->schedule;

	for (uint32_t queue = 0; queue < play->queue_count; queue++) {
		play->queues[queue].head = GRAPH_NONE;
		wake(play, queue);
	}
	for (uint32_t node = schedule->node_count; node--;) {
		struct queue *queue = &play->queues[queue_of(play, node)];

		play->actors[node].next_in_queue = queue->head;
		queue->first = queue->head = node;
		/* The first walk goes once round each set. */
		for (uint32_t member = node; !play->actors[member].walk;
		     member = schedule->steps[member].partner) {
			play->actors[member].leader = node;
			play->actors[member].walk = play->walks;
			play->actors[node].absent++;
		}
	}
	for (uint32_t rank = 0; rank < schedule->source.ranks; rank++) {
		const struct graph_part *part = &schedule->source.parts[rank];
		uint32_t first = schedule->first_node[rank];

		play->ranks[rank] = (struct rank_state){ first, first, GRAPH_NONE, GRAPH_NONE };
		for (uint32_t i = 0; i < part->edge_count; i++)
			add_edge(play, first + part->edges[i].node, first + part->edges[i].after);
	}
}

static int rehearse(struct rehearsal *play, struct fault *fault)
{
	struct graph_schedule *schedule = play->schedule;

	cast(play);
	if (!list_edges(play, false, &play->dependencies) ||
	    !list_edges(play, true, &play->dependents))
		return graph_out_of_memory(fault);
	for (uint32_t node = 0; node < schedule->node_count; node++) {
		for (play_on(play); play->actors[node].stage != ENDED; play_on(play)) {
			uint32_t on_cycle = find_cycle(play, node);

			if (!excuse_one(play, on_cycle))
				return refuse_cycle(play, on_cycle, fault);
		}
	}
	if (!list_edges(play, false, &schedule->after))
		return graph_out_of_memory(fault);
	memset(play->unawaited, 0, schedule->node_count * sizeof(*play->unawaited));
	drop_repeats(&schedule->after, schedule->node_count, play->unawaited);
	return 0;
}

int graph_order(struct graph_schedule *schedule, struct fault *fault)
{
	uint32_t queues = schedule->use_count + schedule->source.ranks;
	struct rehearsal play = { .schedule = schedule, .queue_count = queues, .walks = 1 };
	size_t edges = 2 * (size_t)schedule->node_count + 1;
	int r;

	for (uint32_t rank = 0; rank < schedule->source.ranks; rank++)
		edges += schedule->source.parts[rank].edge_count;
	play.edges = calloc(edges, sizeof(*play.edges));
	play.actors = calloc(schedule->node_count + 1, sizeof(*play.actors));
	play.unawaited = calloc(schedule->node_count + 1, sizeof(*play.unawaited));
	play.queues = calloc(queues + 1, sizeof(*play.queues));
	play.ranks = calloc(schedule->source.ranks + 1, sizeof(*play.ranks));
	play.transfers.queues = calloc(queues + 1, sizeof(uint32_t));
	play.computes.queues = calloc(queues + 1, sizeof(uint32_t));
	r = play.edges && play.actors && play.unawaited && play.queues && play.ranks &&
			    play.transfers.queues && play.computes.queues
		    ? rehearse(&play, fault)
		    : graph_out_of_memory(fault);
	free(play.edges);
	free(play.actors);
	free(play.unawaited);
	free(play.queues);
	free(play.ranks);
	free(play.transfers.queues);
	free(play.computes.queues);
	free(play.dependencies.first);
	free(play.dependencies.nodes);
	free(play.dependents.first);
	free(play.dependents.nodes);
	return r;
}
