#include "tests/graph/model.h"

#include <string.h>

#include "tests/system/harness/reference.h"

#define EVENTS (2 * MODEL_RANKS * MODEL_NODES)
#define START(rank, node) (2 * ((rank)*MODEL_NODES + (node)))
#define END(rank, node) (START(rank, node) + 1)

static const int members[MODEL_COMMS][MODEL_RANKS] = { { 0, 1, 2, 3 }, { 0, 1, 2 }, { 3, 1 } };

int model_comm_size(int comm)
{
	return MODEL_RANKS - comm;
}

int model_rank_in(int comm, int rank)
{
	for (int i = 0; i < model_comm_size(comm); i++)
		if (members[comm][i] == rank)
			return i;
	return -1;
}

static int draw(uint64_t *state, int below)
{
	*state = hash_of(*state, 1);
	return (int)(*state >> 33) % MAX(below, 1);
}

static void append(struct model *model, int rank, struct model_node node, uint64_t *state)
{
	int count = model->counts[rank]++;

	for (int i = count ? draw(state, 3) : 0; i > 0; i--)
		node.after |= BIT(count - 1 - draw(state, MIN(count, 6)));
	node.is_private = draw(state, 2);
	model->nodes[rank][count] = node;
}

static void append_set(struct model *model, uint64_t *state, bool mostly_collectives)
{
	static const rail_node_kind kinds[] = { RAIL_NODE_ALLREDUCE, RAIL_NODE_BROADCAST,
						RAIL_NODE_BARRIER };
	int comm = draw(state, MODEL_COMMS), size = model_comm_size(comm);
	int a = draw(state, size), b = draw(state, size), choice = draw(state, 8);
	uint64_t tag = (uint64_t)draw(state, 2);

	if (mostly_collectives && draw(state, 4)) {
		for (int rank = 0; rank < MODEL_RANKS; rank++)
			model->nodes[rank][model->counts[rank]++].kind = RAIL_NODE_BARRIER;
	} else if (choice < 3) {
		for (int i = 0; i < size; i++)
			append(model, members[comm][i],
			       (struct model_node){ .kind = kinds[choice],
						    .comm = comm,
						    .peer = choice == 1 ? a : 0 },
			       state);
	} else if (choice < 6) {
		struct model_node send = {
			.kind = RAIL_NODE_SEND, .comm = comm, .peer = b, .tag = tag
		};
		struct model_node recv = {
			.kind = RAIL_NODE_RECV, .comm = comm, .peer = a, .tag = tag
		};

		append(model, members[comm][a], send, state);
		append(model, members[comm][b], recv, state);
	}
	append(model, draw(state, MODEL_RANKS), (struct model_node){ .kind = RAIL_NODE_HOST },
	       state);
}

/* It may or may not spoil the graph. */
static void disturb(struct model *model, uint64_t *state)
{
	int rank = draw(state, MODEL_RANKS), count = model->counts[rank], choice = draw(state, 8);
	struct model_node *a = &model->nodes[rank][draw(state, count)], old = *a;
	int other = draw(state, count);
	struct model_node *b = &model->nodes[rank][other];

	if (!count)
		return;
	if (choice < 3) {
		a->after |= BIT(other);
	} else if (choice < 7) {
		*a = *b;
		*b = old;
		b->after = a->after;
		a->after = old.after;
	} else {
		*a = (struct model_node){ .kind = RAIL_NODE_HOST, .after = old.after };
	}
}

void model_draw(struct model *model, uint64_t seed)
{
	static const uint64_t words[] = { 1, 700, 9000 };
	uint64_t state = hash_of(seed, 0);
	bool mostly_collectives = !draw(&state, 6);

	memset(model, 0, sizeof(*model));
	model->words = words[draw(&state, ARRAY_SIZE(words))];
	for (int rank = 0; rank < MODEL_RANKS; rank++)
		model->is_serial[rank] = !draw(&state, 3);
	for (int sets = 1 + draw(&state, MODEL_NODES / 3); sets; sets--)
		append_set(model, &state, mostly_collectives);
	for (int changes = draw(&state, 4); changes; changes--)
		disturb(model, &state);
}

static bool is_collective(const struct model_node *node)
{
	return node->kind < RAIL_NODE_SEND;
}

static bool is_like(const struct model_node *node, const struct model_node *other)
{
	if (is_collective(node))
		return is_collective(other) && node->comm == other->comm;
	return node->kind == other->kind && node->comm == other->comm &&
	       node->peer == other->peer && node->tag == other->tag;
}

/* The node of rank `there` that runs with this one, or -1. */
static int match_of(const struct model *model, int rank, int node, int there)
{
	struct model_node wanted = model->nodes[rank][node];
	int earlier = 0;

	for (int i = 0; i < node; i++)
		earlier += is_like(&wanted, &model->nodes[rank][i]);
	if (!is_collective(&wanted)) {
		wanted.kind = wanted.kind == RAIL_NODE_SEND ? RAIL_NODE_RECV : RAIL_NODE_SEND;
		wanted.peer = model_rank_in(wanted.comm, rank);
	}
	for (int i = 0; i < model->counts[there]; i++)
		if (is_like(&wanted, &model->nodes[there][i]) && !earlier--)
			return i;
	return -1;
}

static bool involves(const struct model_node *node, int rank)
{
	if (node->kind == RAIL_NODE_HOST)
		return false;
	return is_collective(node) ? model_rank_in(node->comm, rank) >= 0
				   : members[node->comm][node->peer] == rank;
}

/* By event, a bit for each event that must come before it. */
static uint64_t needs[EVENTS][EVENTS / 64];

static void need(int event, int before)
{
	needs[event][before / 64] |= BIT(before % 64);
}

/* The rules of graph.h, one by one. False if the node has no match. */
static bool apply_rules(const struct model *model, int rank, int number)
{
	const struct model_node *node = &model->nodes[rank][number];
	int collectives_since = 0;

	need(END(rank, number), START(rank, number));
	for_each_bit(after, node->after)
		need(START(rank, number), END(rank, (int)after));
	for (int i = number - 1; i >= 0; i--) {
		const struct model_node *earlier = &model->nodes[rank][i];

		if (node->kind == RAIL_NODE_HOST && earlier->kind == RAIL_NODE_HOST)
			need(START(rank, number), END(rank, i));
		if (node->kind == RAIL_NODE_HOST || earlier->kind == RAIL_NODE_HOST ||
		    node->comm != earlier->comm)
			continue;
		need(START(rank, number), START(rank, i));
		if (is_collective(node) && is_collective(earlier) &&
		    ++collectives_since >= RAIL_GRAPH_COLLECTIVES)
			need(START(rank, number), END(rank, i));
	}
	for (int there = 0; there < MODEL_RANKS; there++) {
		int match = involves(node, there) ? match_of(model, rank, number, there) : 0;
		const struct model_node *other = &model->nodes[there][MAX(match, 0)];

		if (!involves(node, there))
			continue;
		if (match < 0 || (is_collective(node) &&
				  (other->kind != node->kind || other->peer != node->peer)))
			return false;
		need(END(rank, number), START(there, match));
	}
	return true;
}

/* Lets every event happen that can, and returns them in order. */
static int happen(int *order)
{
	uint64_t happened[EVENTS / 64] = { 0 };
	int count = 0;

	for (int before = -1; before != count;) {
		before = count;
		for (int event = 0; event < EVENTS; event++) {
			uint64_t missing = happened[event / 64] & BIT(event % 64);

			for (int word = 0; !missing && word < EVENTS / 64; word++)
				missing = needs[event][word] & ~happened[word];
			if (missing)
				continue;
			happened[event / 64] |= BIT(event % 64);
			order[count++] = event;
		}
	}
	return count;
}

static int play(const struct model *model, int *order)
{
	memset(needs, 0, sizeof(needs));
	for (int rank = 0; rank < MODEL_RANKS; rank++)
		for (int node = 0; node < model->counts[rank]; node++)
			if (!apply_rules(model, rank, node))
				return RAIL_ERR_MISMATCH;
	return happen(order) == EVENTS ? 0 : RAIL_ERR_CYCLE;
}

int model_verdict(const struct model *model)
{
	int order[EVENTS];

	return play(model, order);
}

int model_source(const struct model *model, int rank, int node)
{
	for_each_bit(after, model->nodes[rank][node].after)
		if (model_has_output(&model->nodes[rank][after]))
			return (int)after;
	return -1;
}

uint32_t model_constant(int rank, int launch)
{
	return (uint32_t)hash_of((uint64_t)rank, (uint64_t)launch);
}

static uint32_t value_of(const struct model *model, int launch, int rank, int number,
			 uint32_t values[MODEL_RANKS][MODEL_NODES])
{
	const struct model_node *node = &model->nodes[rank][number];
	uint32_t value = 0;

	if (node->kind == RAIL_NODE_HOST) {
		for_each_bit(after, node->after)
			value += values[rank][after];
		return value + model_constant(rank, launch) + (uint32_t)number;
	}
	for (int there = 0; there < MODEL_RANKS && model_has_output(node); there++) {
		int source;

		if (!involves(node, there) ||
		    (node->kind == RAIL_NODE_BROADCAST && members[node->comm][node->peer] != there))
			continue;
		source = model_source(model, there, match_of(model, rank, number, there));
		value += source < 0 ? model_constant(there, launch) : values[there][source];
	}
	return value;
}

void model_values(const struct model *model, int launch, uint32_t values[MODEL_RANKS][MODEL_NODES])
{
	int order[EVENTS] = { 0 };

	play(model, order);
	for (int i = 0; i < EVENTS; i++) {
		int rank = order[i] / 2 / MODEL_NODES, node = order[i] / 2 % MODEL_NODES;

		if (order[i] == END(rank, node) && node < model->counts[rank])
			values[rank][node] = value_of(model, launch, rank, node, values);
	}
}
