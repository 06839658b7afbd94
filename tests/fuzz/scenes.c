#include "tests/fuzz/scenes.h"

#include <unistd.h>

#include "tests/fuzz/links.h"

/* In words: what rides in a ring, what goes with an offer, and what is fetched. */
#define TINY 4
#define EAGER 600
#define LARGE UINT64_C(12000)
#define PACKED (BUFFER_BYTES / sizeof(uint32_t))

void expect_success(void)
{
	ranks_finish();
	for (const struct rank *rank = ranks; rank < ranks + rank_count; rank++)
		if (rank->failed && !edits_were_made())
			give_up(__FILE__, __LINE__, rank->member.failure.text);
}

static void post_collective(struct rank *job, enum operation_kind kind, uint64_t count,
			    enum buffer_access access)
{
	for (struct rank *rank = job; rank < ranks + rank_count; rank++)
		rank_post(rank, rank_prepare(rank, kind, count, access));
}

static void post_with_table(struct rank *job)
{
	static const struct block_row table[] = { { 9, 0, 9, 0 },
						  { 9, 9, 9, 9 },
						  { 9, 18, 9, 18 } };

	for (struct rank *rank = job; rank < ranks + rank_count; rank++) {
		struct operation *operation = rank_prepare(rank, OP_ALLTOALLV, 0, BUFFER_SHARED);

		operation->table = table;
		rank_post(rank, operation);
	}
}

static void post_end(struct rank *rank, enum operation_kind kind, int32_t peer, uint64_t count,
		     enum buffer_access access)
{
	struct operation *operation = rank_prepare(rank, kind, count, access);

	operation->descriptor.peer = peer;
	operation->descriptor.tag = count;
	rank_post(rank, operation);
}

static void post_message(struct rank *job, int32_t from, int32_t to, uint64_t count,
			 enum buffer_access access)
{
	post_end(&job[from], OP_SEND, to, count, access);
	post_end(&job[to], OP_RECV, count == TINY ? ANY_SOURCE : from, count, access);
}

static void play_one_node(void)
{
	struct rank *job = job_start("00", "local");

	post_collective(job, OP_ALLREDUCE, LARGE, BUFFER_SHARED);
	post_collective(job, OP_ALLGATHER, EAGER, BUFFER_SHARED);
	post_with_table(job);
	post_collective(job, OP_REDUCE, TINY, BUFFER_INLINE);
	post_message(job, 0, 1, LARGE, BUFFER_SHARED);
	post_message(job, 1, 0, TINY, BUFFER_SHARED);
	expect_success();
}

static void play_collectives(void)
{
	struct rank *job = job_start("010", "collectives");

	post_collective(job, OP_ALLREDUCE, TINY, BUFFER_INLINE);
	post_collective(job, OP_ALLREDUCE, 2 * LARGE, BUFFER_SHARED);
	post_with_table(job);
	expect_success();
	post_collective(job, OP_BROADCAST, LARGE, BUFFER_PRIVATE);
	post_collective(job, OP_REDUCE_SCATTER, EAGER, BUFFER_SHARED);
	expect_success();
}

static void play_messages(void)
{
	struct rank *job = job_start("01", "messages");

	post_message(job, 0, 1, TINY, BUFFER_PRIVATE);
	post_message(job, 0, 1, EAGER, BUFFER_SHARED);
	post_message(job, 0, 1, LARGE, BUFFER_SHARED);
	post_message(job, 0, 1, LARGE + 1, BUFFER_SHARED);
	post_message(job, 1, 0, LARGE, BUFFER_PRIVATE);
	expect_success();
	/* Its link is cut with transfers under way. */
	post_message(job, 1, 0, LARGE, BUFFER_SHARED);
	links_cut();
	expect_success();
}

static int ask(const char *request)
{
	return node_ask(0, request, strlen(request));
}

static void play_trouble(void)
{
	struct rank *job = job_start("011", "trouble");
	int readers[4] = { ask("trace {\"job\":\"job\"}\n") };

	post_message(job, 0, 1, TINY, BUFFER_PRIVATE);
	post_end(&job[0], OP_SEND, 2, LARGE, BUFFER_SHARED);
	post_end(&job[1], OP_RECV, 0, EAGER, BUFFER_SHARED);
	for (uint32_t i = 0; i < 2; i++)
		rank_post(&job[i], rank_prepare(&job[i], OP_ALLREDUCE, 2 * LARGE, BUFFER_SHARED));
	ranks_run_for(RANK_TIMEOUT_NS / 2);
	readers[1] = ask("why --after=1\n");
	readers[2] = ask("status\n");
	readers[3] = ask(CHECKUP_OF_N1);
	ranks_run_for(RANK_TIMEOUT_NS / 8);
	rank_close(&job[2]);
	ranks_finish();
	EXPECT(job[0].failed && job[1].failed);
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		EXPECT(drain_socket(readers[i]));
		close(readers[i]);
	}
}

static void play_relays(void)
{
	struct rank *job = job_start("01", "relayed");

	ranks_run_for(20 * NS_PER_MS);
	EXPECT(relays_serve_others(&nodes[2].daemon->relays));
	post_collective(job, OP_ALLREDUCE, PACKED, BUFFER_SHARED);
	expect_success();
	post_message(job, 0, 1, PACKED, BUFFER_SHARED);
	expect_success();
	node_stop(&nodes[2]);
	post_collective(job, OP_BROADCAST, PACKED / 2, BUFFER_SHARED);
	expect_success();
}

static const struct {
	uint32_t nodes;
	void (*play)(void);
} scenes[SCENES] = {
	[SCENE_REQUESTS] = { 2, play_requests },       [SCENE_ONE_NODE] = { 1, play_one_node },
	[SCENE_COLLECTIVES] = { 2, play_collectives }, [SCENE_MESSAGES] = { 2, play_messages },
	[SCENE_ONE_SIDED] = { 2, play_one_sided },     [SCENE_GRAPHS] = { 2, play_graphs },
	[SCENE_TROUBLE] = { 2, play_trouble },	       [SCENE_RELAYS] = { 3, play_relays },
};

void scene_set(uint32_t scene)
{
	hardware_fit(scene / SCENES % HARDWARES);
	nodes_start(scenes[scene % SCENES].nodes);
}

void scene_play(uint32_t scene)
{
	scenes[scene % SCENES].play();
	ranks_free();
}

void scene_require_health(void)
{
	edits_begin((const uint8_t *)"", 0);
	edits_end();
	post_collective(job_start(node_count > 1 ? "01" : "0", "bystander"), OP_ALLREDUCE,
			2 * LARGE, BUFFER_SHARED);
	expect_success();
	ranks_free();
	nodes_require_refunds();
}
