/* Graphs with device memory and stream nodes, on the stand-in driver. */
#include "tests/gpu/support.h"
#include "tests/graph/cases.h"

struct filling {
	CUstream stream;
	uint32_t *words, first;
	size_t count;
};

static int fill(void *context)
{
	const struct filling *filling = context;

	app_fill(filling->stream, filling->words, filling->count, filling->first, 1);
	return 0;
}

/* Rank 0's kernel fills a buffer, which rank 1 receives in another place; then both sum theirs. */
static void streams_feed_transfers(struct rank *self)
{
	static const enum place places[][2] = {
		{ ZERO_COPY, ZERO_COPY }, { FOREIGN, ZERO_COPY }, { MANAGED, EXPANDABLE },
		{ ZERO_COPY, PAGEABLE },  { FOREIGN, PINNED },
	};
	struct filling fillings[2 * ARRAY_SIZE(places)];
	struct rig rig = rig_open(self);
	rail_graph *graph = graph_new(self, 0);

	for (size_t i = 0; i < ARRAY_SIZE(fillings); i++) {
		size_t count = i % 2 ? FEW : MANY;
		uint32_t *words = rig_take(&rig, places[i / 2][self->rank], count * sizeof(*words));
		int last;

		fillings[i] = (struct filling){ rig.stream, words, 0, count };
		last = ADD(graph, RAIL_NODE_STREAM, .stream = rig.stream, .context = &fillings[i],
			   .callback = self->rank ? NULL : fill);
		last = ADD(graph, self->rank ? RAIL_NODE_RECV : RAIL_NODE_SEND, .send = words,
			   .recv = words, .count = count, .type = RAIL_U32, .peer = !self->rank,
			   AFTER(last));
		ADD(graph, RAIL_NODE_ALLREDUCE, .send = words, .recv = words, .count = count,
		    .type = RAIL_U32, AFTER(last));
	}
	CHECK_OK(rail_graph_compile(graph));
	for (uint32_t launch = 1; launch <= 2; launch++) {
		struct app_hold *hold = app_hold(rig.stream);

		for (size_t i = 0; i < ARRAY_SIZE(fillings); i++)
			fillings[i].first = 100 * launch + (uint32_t)i;
		CHECK_OK(rail_graph_launch(graph));
		CHECK_EQUAL(rail_graph_wait(graph, 0, 10 * NS_PER_MS), 0);
		app_release(hold);
		for (int i = 0; self->rank && i < (int)ARRAY_SIZE(fillings); i++) {
			CHECK_EQUAL(rail_graph_begin_node(graph, 3 * i, RAIL_NO_TIMEOUT), 1);
			CHECK_OK(rail_graph_end_node(graph, 3 * i));
		}
		CHECK_THAT(rail_graph_wait(graph, RAIL_GRAPH_ALL, RAIL_NO_TIMEOUT) == 1, "%s",
			   rail_last_error());
		for (size_t i = 0; i < ARRAY_SIZE(fillings); i++)
			check_words_on_gpu(fillings[i].words, fillings[i].count,
					   2 * fillings[i].first, 2);
	}
	CHECK_OK(rail_graph_destroy(graph));
	rig_close(&rig);
}

static void every_collective_on_the_gpu(struct rank *self)
{
	static struct twin twins[2 * COLLECTIVES];
	struct rig rig = rig_open(self);
	rail_graph *graph = graph_new(self, 0);

	for (size_t i = 0; i < ARRAY_SIZE(twins); i++) {
		twins[i].trial = (struct trial){ .kind = i / 2,
						 .memory = PRIVATE,
						 .in_place = i % 2,
						 .type = RAIL_I32,
						 .count = FEW,
						 .seed = i };
		twin_prepare(&twins[i], &rig, self->rank ? FOREIGN : ZERO_COPY, ZERO_COPY);
		add_trial(graph, &twins[i].trial, twins[i].send, twins[i].recv);
	}
	CHECK_OK(rail_graph_compile(graph));
	graph_run(graph);
	CHECK_OK(rail_graph_destroy(graph));
	for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
		twin_finish(&twins[i]);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		ON_STAND_IN(streams_feed_transfers, "00"),
		ON_STAND_IN(streams_feed_transfers, "01"),
		SCENARIO(every_collective_on_the_gpu, "001"),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
