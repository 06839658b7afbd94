/* Finds the sets of nodes that run together, by sorting, and compares their arguments. */
#include <inttypes.h>
#include <stdlib.h>

#include "plan/graph/passes.h"

/* Sorted field by field. A channel is a communicator's collectives, or one pair's tag. */
enum field {
	COMM,
	SOURCE,
	DESTINATION,
	TAG,
	TURN,
	SIDE,
	ITEM,
	FIELDS
};

struct key {
	uint64_t of[FIELDS];
};

static int compare(const void *first, const void *second)
{
	const struct key *a = first, *b = second;

	for (int i = 0; i < FIELDS; i++)
		if (a->of[i] != b->of[i])
			return a->of[i] < b->of[i] ? -1 : 1;
	return 0;
}

/* How many keys are the same as the first, up to and including `last`. */
static uint32_t run_length(const struct key *keys, uint32_t count, enum field last)
{
	uint32_t length = 1;

	while (length < count && !memcmp(keys, &keys[length], (last + 1) * sizeof(*keys->of)))
		length++;
	return length;
}

static int check_peers(const struct graph_schedule *schedule, uint32_t a, uint32_t b,
		       struct fault *fault)
{
	const struct graph_comm *first = graph_comm_at(schedule, a);
	const struct graph_comm *second = graph_comm_at(schedule, b);

	if (first->size == second->size && first->rank != second->rank)
		return 0;
	graph_refuse(schedule, fault, FAULT_MISMATCH);
	fault_append(fault,
		     "ranks %u, %u use two communicators called %.63s that cannot be told apart; "
		     "name them differently",
		     schedule->uses[a].rank, schedule->uses[b].rank, first->name);
	return FAULT_MISMATCH;
}

static int group_uses(struct graph_schedule *schedule, struct key *keys, struct fault *fault)
{
	uint32_t count = schedule->use_count;

	for (uint32_t use = 0; use < count; use++)
		keys[use] = (struct key){ { [COMM] = graph_comm_at(schedule, use)->identity,
					    [SIDE] = graph_comm_at(schedule, use)->rank,
					    [ITEM] = use } };
	qsort(keys, count, sizeof(*keys), compare);
	for (uint32_t first = 0, length; first < count; first += length) {
		length = run_length(&keys[first], count - first, COMM);
		for (uint32_t at = first; at < first + length; at++) {
			uint32_t use = schedule->peers[at] = (uint32_t)keys[at].of[ITEM];

			schedule->uses[use].first_peer = first;
			schedule->uses[use].peer_count = length;
			if (at > first &&
			    check_peers(schedule, schedule->peers[at - 1], use, fault) < 0)
				return fault->code;
		}
	}
	return 0;
}

static struct key key_of(const struct graph_schedule *schedule, uint32_t node)
{
	const struct graph_node *declared = graph_node_at(schedule, node);
	uint32_t use = graph_use_of(schedule, node), rank = graph_comm_at(schedule, use)->rank;
	bool receives = declared->signature.kind == OP_RECV;
	struct key key = { { [COMM] = schedule->uses[use].first_peer,
			     [SOURCE] = GRAPH_NONE,
			     [SIDE] = rank,
			     [ITEM] = node } };

	if (graph_node_is_message(declared)) {
		key.of[SOURCE] = receives ? declared->peer : rank;
		key.of[DESTINATION] = receives ? rank : declared->peer;
		key.of[TAG] = declared->tag;
		key.of[SIDE] = receives;
	}
	return key;
}

/* Appends "rank 3", by its number in the graph if it has a node on the communicator. */
static void append_member(const struct graph_schedule *schedule, uint32_t use, uint32_t member,
			  struct fault *fault)
{
	for (uint32_t i = 0; i < schedule->uses[use].peer_count; i++) {
		uint32_t peer = schedule->peers[schedule->uses[use].first_peer + i];

		if (graph_comm_at(schedule, peer)->rank == member) {
			fault_append(fault, "rank %u", schedule->uses[peer].rank);
			return;
		}
	}
	fault_append(fault, "that communicator's rank %u", member);
}

static int refuse_unmatched(const struct graph_schedule *schedule, const struct key *set,
			    uint32_t length, struct fault *fault)
{
	uint32_t node = (uint32_t)set->of[ITEM], use = graph_use_of(schedule, node), absent = 0;
	const struct graph_node *declared = graph_node_at(schedule, node);
	const struct graph_comm *comm = graph_comm_at(schedule, use);

	graph_refuse(schedule, fault, FAULT_MISMATCH);
	graph_append_step(schedule, fault, node);
	if (graph_node_is_message(declared)) {
		fault_append(fault, " (tag %" PRIu64 ", communicator %.63s) has no matching %s on ",
			     declared->tag, comm->name, set->of[SIDE] ? "send" : "receive");
		append_member(schedule, use, declared->peer, fault);
		fault_append(fault, "; add one there, or check the peer and the tag");
		return FAULT_MISMATCH;
	}
	while (absent < length && set[absent].of[SIDE] == absent)
		absent++;
	fault_append(fault, " (collective %" PRIu64 " of communicator %.63s) has no match on ",
		     set->of[TURN] + 1, comm->name);
	append_member(schedule, use, absent, fault);
	if (comm->size - length > 1)
		fault_append(fault, " and %u more", comm->size - length - 1);
	fault_append(fault, "; every rank of a communicator must add each of its collectives");
	return FAULT_MISMATCH;
}

static void begin_difference(const struct graph_schedule *schedule, uint32_t a, uint32_t b,
			     struct fault *fault)
{
	graph_refuse(schedule, fault, FAULT_MISMATCH);
	graph_append_step(schedule, fault, a);
	fault_append(fault, " differs from its match, ");
	graph_append_step(schedule, fault, b);
	fault_append(fault, ": ");
}

static int compare_signatures(const struct graph_schedule *schedule, uint32_t a, uint32_t b,
			      struct fault *fault)
{
	const struct signature *first = &graph_node_at(schedule, a)->signature;
	struct signature second = graph_node_at(schedule, b)->signature;

	if (second.kind == OP_RECV)
		second.kind = OP_SEND;
	if (signature_equal(first, &second))
		return 0;
	begin_difference(schedule, a, b, fault);
	signature_append_difference(fault, first, schedule->steps[a].rank, &second,
				    schedule->steps[b].rank);
	return FAULT_MISMATCH;
}

static const uint64_t *counts_of(const struct graph_schedule *schedule, uint32_t node)
{
	return schedule->source.parts[schedule->steps[node].rank].counts +
	       graph_node_at(schedule, node)->first_count;
}

static int compare_counts(const struct graph_schedule *schedule, const struct key *set,
			  uint32_t size, struct fault *fault)
{
	for (uint32_t from = 0; from < size; from++) {
		for (uint32_t to = 0; to < size; to++) {
			uint32_t a = (uint32_t)set[from].of[ITEM], b = (uint32_t)set[to].of[ITEM];
			uint64_t sent = counts_of(schedule, a)[size + to];
			uint64_t expected = counts_of(schedule, b)[from];

			if (sent == expected)
				continue;
			begin_difference(schedule, a, b, fault);
			fault_append(fault,
				     "the first sends %" PRIu64
				     " elements where the second expects %" PRIu64,
				     sent, expected);
			return FAULT_MISMATCH;
		}
	}
	return 0;
}

static int link_set(struct graph_schedule *schedule, const struct key *set, uint32_t length,
		    struct fault *fault)
{
	uint32_t first = (uint32_t)set->of[ITEM];
	const struct graph_node *declared = graph_node_at(schedule, first);
	uint32_t size = graph_comm_at(schedule, graph_use_of(schedule, first))->size;

	if (length != (graph_node_is_message(declared) ? 2 : size))
		return refuse_unmatched(schedule, set, length, fault);
	for (uint32_t i = 0; i < length; i++) {
		uint32_t node = (uint32_t)set[i].of[ITEM];

		if (i && compare_signatures(schedule, first, node, fault) < 0)
			return fault->code;
		schedule->steps[node].partner = (uint32_t)set[(i + 1) % length].of[ITEM];
	}
	return operation_has_table(declared->signature.kind)
		       ? compare_counts(schedule, set, size, fault)
		       : 0;
}

static int link_sets(struct graph_schedule *schedule, struct key *keys, struct fault *fault)
{
	uint32_t count = 0;

	for (uint32_t node = 0; node < schedule->node_count; node++)
		if (!graph_node_is_compute(graph_node_at(schedule, node)))
			keys[count++] = key_of(schedule, node);
	/* First each side of a channel counts its turns, and then equal turns meet. */
	qsort(keys, count, sizeof(*keys), compare);
	for (uint32_t first = 0, length; first < count; first += length) {
		length = run_length(&keys[first], count - first, SIDE);
		for (uint32_t turn = 0; turn < length; turn++)
			keys[first + turn].of[TURN] = turn;
	}
	qsort(keys, count, sizeof(*keys), compare);
	for (uint32_t first = 0, length; first < count; first += length) {
		length = run_length(&keys[first], count - first, TURN);
		if (link_set(schedule, &keys[first], length, fault) < 0)
			return fault->code;
	}
	return 0;
}

int graph_match(struct graph_schedule *schedule, struct fault *fault)
{
	struct key *keys =
		calloc(MAX(schedule->node_count, schedule->use_count) + 1, sizeof(*keys));
	int r;

	if (!keys)
		return graph_out_of_memory(fault);
	r = group_uses(schedule, keys, fault);
	if (r >= 0)
		r = link_sets(schedule, keys, fault);
	free(keys);
	return r;
}
