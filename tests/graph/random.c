/* Seeded random graphs: many through the compiler alone, and some on real ranks and daemons. */
#include <stdlib.h>

#include "plan/graph/graph.h"
#include "tests/graph/cases.h"
#include "tests/graph/model.h"

#define COMPILED_SEEDS 1500
#define LAUNCHED_SEEDS 32
#define LAUNCHES 2
#define MOST_WORDS ((size_t)9000)

struct written_part {
	struct graph_node nodes[MODEL_NODES];
	struct graph_edge edges[MODEL_NODES * 8];
	struct graph_comm comms[MODEL_COMMS];
};

static struct graph_part write_part(const struct model *model, int rank, struct written_part *to)
{
	struct graph_part part = { .nodes = to->nodes,
				   .edges = to->edges,
				   .comms = to->comms,
				   .node_count = (uint32_t)model->counts[rank],
				   .is_serial = model->is_serial[rank] };
	uint32_t indices[MODEL_COMMS] = { 0 };

	for (int comm = 0; comm < MODEL_COMMS; comm++) {
		if (model_rank_in(comm, rank) < 0)
			continue;
		indices[comm] = part.comm_count;
		to->comms[part.comm_count++] =
			(struct graph_comm){ (uint64_t)comm, (uint32_t)model_rank_in(comm, rank),
					     (uint32_t)model_comm_size(comm), "" };
	}
	for (uint32_t i = 0; i < part.node_count; i++) {
		const struct model_node *node = &model->nodes[rank][i];
		bool is_compute = node->kind == RAIL_NODE_HOST;

		to->nodes[i] = (struct graph_node){
			.signature = { .kind = is_compute ? 0 : (uint8_t)node->kind,
				       .root = node->kind < RAIL_NODE_SEND ? (uint32_t)node->peer
									   : 0 },
			.comm = is_compute ? GRAPH_NONE : indices[node->comm],
			.peer = (uint32_t)node->peer,
			.tag = node->tag,
		};
		for_each_bit(after, node->after)
			to->edges[part.edge_count++] = (struct graph_edge){ i, (uint32_t)after };
	}
	return part;
}

/* It keeps every dependency, lists each before its node, and adds none that could deadlock. */
static void check_schedule(struct model model, const struct graph_schedule *schedule)
{
	for (uint32_t node = 0; node < schedule->node_count; node++) {
		struct model_node *own =
			&model.nodes[schedule->steps[node].rank][graph_number(schedule, node)];
		uint64_t after = 0;

		for (uint32_t at = schedule->after.first[node];
		     at < schedule->after.first[node + 1]; at++) {
			CHECK(schedule->steps[schedule->after.nodes[at]].place <
			      schedule->steps[node].place);
			after |= BIT(graph_number(schedule, schedule->after.nodes[at]));
		}
		CHECK_EQUAL(own->after & ~after, 0);
		if (own->kind != RAIL_NODE_HOST && !model.is_serial[schedule->steps[node].rank])
			CHECK_EQUAL(after, own->after);
		own->after = after;
	}
	CHECK_EQUAL(model_verdict(&model), 0);
}

static void tally(int *verdicts, int verdict)
{
	verdicts[verdict == RAIL_ERR_CYCLE ? 2 : verdict == RAIL_ERR_MISMATCH]++;
}

void compiler_agrees_with_the_model(UNUSED const struct scenario *scenario)
{
	static struct written_part written[MODEL_RANKS];
	static struct model model;
	int verdicts[3] = { 0 };

	for (int seed = 0; seed < COMPILED_SEEDS; seed++) {
		struct graph_part parts[MODEL_RANKS];
		struct graph_source source = { "random", parts, MODEL_RANKS, RAIL_GRAPH_COLLECTIVES,
					       RAIL_MAX_MESSAGES };
		struct graph_schedule schedule;
		struct fault fault;
		int r;

		check_context("seed %d", seed);
		model_draw(&model, (uint64_t)seed);
		for (int rank = 0; rank < MODEL_RANKS; rank++)
			parts[rank] = write_part(&model, rank, &written[rank]);
		r = graph_compile(&source, &schedule, &fault);
		CHECK_EQUAL(r, model_verdict(&model));
		if (!r)
			check_schedule(model, &schedule);
		graph_schedule_free(&schedule);
		tally(verdicts, r);
	}
	CHECK(MIN(verdicts[0], MIN(verdicts[1], verdicts[2])) > COMPILED_SEEDS / 10);
}

static struct {
	struct model model;
	int rank, launch;
	uint32_t *memory[2]; /* shared, private */
	int numbers[MODEL_NODES];
} run;

/* Node -1's is the constant. */
static uint32_t *output_of(int node)
{
	bool is_private = node >= 0 && run.model.nodes[run.rank][node].is_private;

	return run.memory[is_private] + (size_t)(node + 1) * MOST_WORDS;
}

static int compute(void *context)
{
	int node = *(int *)context;

	for (uint64_t i = 0; i < run.model.words; i++) {
		uint32_t value = output_of(-1)[i] + (uint32_t)node;

		for_each_bit(after, run.model.nodes[run.rank][node].after)
			if (model_has_output(&run.model.nodes[run.rank][after]))
				value += output_of((int)after)[i];
		output_of(node)[i] = value;
	}
	return 0;
}

static rail_graph *build(const struct rank *self, rail_comm **comms)
{
	rail_graph *graph =
		graph_new(self, run.model.is_serial[self->rank] ? RAIL_GRAPH_NO_OVERLAP : 0);
	const struct model_node *nodes = run.model.nodes[self->rank];

	for (int i = 0; i < run.model.counts[self->rank]; i++) {
		int source = model_source(&run.model, self->rank, i);

		run.numbers[i] =
			ADD(graph, nodes[i].kind, .comm = comms[nodes[i].comm],
			    .send = output_of(source), .recv = output_of(i),
			    .count = run.model.words, .type = RAIL_U32, .root = nodes[i].peer,
			    .peer = nodes[i].peer, .tag = nodes[i].tag, .context = &run.numbers[i],
			    .callback = nodes[i].kind == RAIL_NODE_HOST ? compute : NULL);
	}
	for (int i = 0; i < run.model.counts[self->rank]; i++)
		for_each_bit(after, nodes[i].after)
			CHECK_OK(rail_graph_depend(graph, i, (int)after));
	return graph;
}

static void launch_and_check(rail_graph *graph)
{
	uint32_t values[MODEL_RANKS][MODEL_NODES] = { 0 };

	model_values(&run.model, ++run.launch, values);
	for (uint64_t i = 0; i < run.model.words; i++)
		output_of(-1)[i] = model_constant(run.rank, run.launch);
	CHECK_OK(rail_graph_launch(graph));
	for (int node = 0; node < run.model.counts[run.rank]; node++) {
		CHECK_THAT(rail_graph_wait(graph, node, RAIL_NO_TIMEOUT) == 1, "%s",
			   rail_last_error());
		for (uint64_t i = 0;
		     model_has_output(&run.model.nodes[run.rank][node]) && i < run.model.words; i++)
			CHECK_EQUAL(output_of(node)[i], values[run.rank][node]);
	}
	CHECK_EQUAL(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT), 1);
}

/* GRAPH_SEEDS in the environment asks for a longer search. */
void random_graphs_run_or_are_refused(struct rank *self)
{
	size_t bytes = (MODEL_NODES + 1) * MOST_WORDS * sizeof(uint32_t);
	const char *asked = getenv("GRAPH_SEEDS");
	long seeds = asked ? strtol(asked, NULL, 10) : LAUNCHED_SEEDS;
	rail_comm *comms[MODEL_COMMS] = { self->comm };
	int verdicts[3] = { 0 };

	run.rank = self->rank;
	run.memory[1] = malloc(bytes);
	CHECK_OK(rail_mem_alloc(self->client, bytes, RAIL_MEM_HOST, (void **)&run.memory[0]));
	for (int comm = 1; comm < MODEL_COMMS; comm++) {
		int rank = model_rank_in(comm, self->rank);

		CHECK_OK(rail_comm_split(self->comm, rank < 0 ? RAIL_NO_COLOR : 0, rank, NULL,
					 &comms[comm]));
	}
	for (long seed = 0; seed < seeds; seed++) {
		rail_graph *graph;
		int r;

		check_context("seed %ld", seed);
		model_draw(&run.model, (uint64_t)seed);
		graph = build(self, comms);
		r = rail_graph_compile(graph);
		CHECK_THAT(r == model_verdict(&run.model), "%d: %s", r, rail_last_error());
		for (int launch = 0; !r && launch < LAUNCHES; launch++)
			launch_and_check(graph);
		CHECK_OK(rail_graph_destroy(graph));
		tally(verdicts, r);
	}
	CHECK(verdicts[0] && verdicts[1] && verdicts[2]);
	free(run.memory[1]);
}
