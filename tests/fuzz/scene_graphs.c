/* Work that the daemon starts in a rank's place: a chain of dependencies, and then a graph. */
#include "tests/fuzz/scenes.h"

#define RANKS 2
#define STEPS 3
#define WORDS 10000

struct program {
	_Alignas(CACHE_LINE) char head[2 * CACHE_LINE];
	uint32_t edges[STEPS];
	struct lane_step steps[STEPS];
};

static struct operation *prepare_step(struct rank *rank, uint32_t step)
{
	bool sends = (step == 1) == !rank->member.rank;
	struct operation *operation = rank_prepare(rank,
						   !step   ? OP_ALLREDUCE
						   : sends ? OP_SEND
							   : OP_RECV,
						   step == 1 ? 8 : WORDS, BUFFER_SHARED);

	operation->descriptor.peer = step ? !rank->member.rank : 0;
	return operation;
}

static void post_chain(struct rank *rank)
{
	struct operation *last = NULL;
	struct fault fault;

	for (uint32_t step = 0; step < STEPS && !rank->failed; step++) {
		struct operation *operation = prepare_step(rank, step);
		uint32_t chain = 0;

		if (last && rank->pending)
			REQUIRE(tie_await(&rank->member, last, &chain, &fault) == 0);
		tie_begin(rank->book, operation);
		operation->tie.chain = chain;
		rank_post(rank, operation);
		last = operation;
	}
}

static void on_graph_ended(struct lane *lane, const struct fault *failure)
{
	struct rank *rank = CONTAINER_OF(lane, struct rank, lane);

	rank->pending--;
	rank->failed += failure != NULL;
}

static void launch_graph(struct rank *rank)
{
	struct program *program;

	rank_allocate(rank, &rank->area, sizeof(*program));
	program = (struct program *)rank->area.base;
	for (uint32_t step = 0; step < STEPS; step++) {
		program->edges[step] = step;
		program->steps[step] = (struct lane_step){
			.descriptor = prepare_step(rank, step)->descriptor,
			.node = step,
			.first_edge = step ? step - 1 : 0,
			.edge_count = step > 0,
		};
	}
	rank->lane = (struct lane){
		.member = &rank->member,
		.program = (struct program_head *)program,
		.spec = { sizeof(*program), offsetof(struct program, edges),
			  offsetof(struct program, steps), rank->area.handle, STEPS, STEPS,
			  .step_count = STEPS },
		.ended = on_graph_ended,
	};
	REQUIRE(lane_install(&rank->lane) == 0);
	lane_expect(&rank->lane, 1);
	rank->pending++;
	atomic_store(&((struct program_head *)program)->launched, 1);
	site_ring_daemon(&rank->member.site);
}

void play_graphs(void)
{
	struct rank *job = job_start("01", "chain");

	for (uint32_t i = 0; i < RANKS; i++)
		if (rank_runs(&job[i]))
			post_chain(&job[i]);
	expect_success();
	job = job_start("01", "graph");
	for (uint32_t i = 0; i < RANKS; i++)
		if (rank_runs(&job[i]))
			launch_graph(&job[i]);
	expect_success();
}
