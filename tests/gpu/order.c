/* What waits for a stream and what does not: calls, other streams, host operations and groups. */
#include <pthread.h>
#include <unistd.h>

#include "tests/gpu/support.h"

#define QUEUED 120
#define GROUPS 20

static void calls_run_ahead_of_the_stream_and_the_daemon(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words[2] = { rig_words(&rig, FOREIGN, MANY, 1, 0),
			       rig_words(&rig, ZERO_COPY, MANY, 1, 0) };
	rail_request *request;
	struct app_hold *hold;

	rig_warm_up(&rig, self->comm);
	if (!self->rank)
		process_freeze(node_process(0));
	rank_sync(self);
	hold = app_hold(rig.stream);
	/* A real stream's queue is about a thousand entries deep. */
	for (int i = 0; i < (stand_in_is_present() ? 2 : 1) * QUEUED; i++)
		CHECK_OK(rail_allreduce(self->comm, words[i % 2], words[i % 2],
					i % 40 < 2 ? MANY : FEW, RAIL_U32,
					i < 6 ? RAIL_SUM : RAIL_MAX, &rig.options, NULL));
	CHECK_OK(rail_barrier(self->comm, &rig.options, &request));
	CHECK_EQUAL(rail_test(request), 0);
	CHECK_EQUAL(rail_comm_drain(self->comm, 0), 0);
	CHECK_ERROR(rail_mem_free(self->client, rig.arenas[ZERO_COPY]), -EBUSY, "pending");
	rank_sync(self);
	if (!self->rank)
		process_thaw(node_process(0));
	app_release(hold);
	CHECK_OK(rail_wait(request));
	CHECK_EQUAL(rail_comm_drain(self->comm, 0), 1);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		check_words_on_gpu(words[i], FEW, 8, 0);
		check_words_on_gpu(words[i] + FEW, MANY - FEW, 2, 0);
	}
	rig_close(&rig);
}

/* Only rank 0's first stream is late, and the two device operations have the same arguments. */
static void collectives_keep_the_order_of_calls(struct rank *self)
{
	struct rig rig = rig_open(self);
	CUstream second = app_stream();

	rig_warm_up(&rig, self->comm);
	for (size_t count = FEW; count <= MANY; count += MANY - FEW) {
		uint32_t *early = rig_take(&rig, FOREIGN, count * 4),
			 *late = rig_take(&rig, FOREIGN, count * 4);
		struct trial between = trial_sum(self, NULL, MIXED, count);
		struct app_hold *hold = app_hold(rig.stream);
		rail_request *request;

		CHECK_OK(queue_sum(self->comm, rig.stream, early, count, 10, NULL));
		CHECK_OK(trial_post(&between, &request));
		CHECK_OK(queue_sum(self->comm, second, late, count, 20, NULL));
		if (!self->rank)
			CHECK_EQUAL(rail_wait_for(request, 20 * NS_PER_MS), 0);
		app_release(hold);
		trial_finish(&between, request);
		app_stream_finish(second);
		app_stream_finish(rig.stream);
		check_sum(self->size, early, count, 10);
		check_sum(self->size, late, count, 20);
	}
	app_stream_destroy(second);
	rig_close(&rig);
}

static void messages_keep_their_order_within_a_tag(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *first = rig_words(&rig, FOREIGN, 1, 1, 0), second = 2, other = 3, got = 0;
	rail_request *request;
	struct app_hold *hold;

	if (self->rank) {
		for (uint32_t i = 0; i < 3; i++) {
			CHECK_OK(rail_recv(self->comm, &got, 1, RAIL_U32, 0, !i, NULL, NULL));
			CHECK_EQUAL(got, i ? i : other);
			stage_reach(self->job, 0);
		}
	} else {
		CHECK_OK(rail_send(self->comm, first, 1, RAIL_U32, 0, 9, NULL, NULL));
		hold = app_hold(rig.stream);
		CHECK_OK(rail_send(self->comm, first, 1, RAIL_U32, 1, 0, &rig.options, NULL));
		CHECK_OK(rail_send(self->comm, &second, 1, RAIL_U32, 1, 0, NULL, &request));
		CHECK_OK(rail_send(self->comm, &other, 1, RAIL_U32, 1, 1, NULL, NULL));
		stage_await(self->job, 0, 1);
		app_release(hold);
		CHECK_OK(rail_wait(request));
	}
	rig_close(&rig);
}

/* A real GPU may put two streams in one queue, where the held one would stop both. */
static void communicators_are_independent(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *other = rank_join(self);
	uint32_t *held = rig_take(&rig, FOREIGN, MANY * sizeof(*held)),
		 *free = rig_take(&rig, FOREIGN, MANY * sizeof(*free));
	CUstream second = app_stream();
	struct app_hold *hold;

	rig_warm_up(&rig, self->comm);
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, held, MANY, 1, NULL));
	CHECK_OK(queue_sum(other, second, free, MANY, 2, NULL));
	app_stream_finish(second);
	check_comm_works(self, other);
	app_release(hold);
	app_stream_finish(rig.stream);
	check_sum(self->size, held, MANY, 1);
	check_sum(self->size, free, MANY, 2);
	CHECK_OK(rail_comm_destroy(other));
	app_stream_destroy(second);
	rig_close(&rig);
}

/* Ranks name the two communicators in opposite orders, and each has a stream of its own. */
static void groups_start_together(struct rank *self)
{
	static const size_t counts[] = { FEW, MANY, FEW, 100003 };
	struct rig rig = rig_open(self);
	rail_comm *comms[2] = { self->comm, rank_join(self) };
	CUstream streams[2] = { rig.stream, app_stream() };
	struct trial on_host = trial_sum(self, NULL, MIXED, 100);
	uint32_t *words[2][ARRAY_SIZE(counts)], *in = rig_words(&rig, FOREIGN, MANY, 0, 0);
	uint32_t *out = rig_words(&rig, FOREIGN, MANY, (uint32_t)self->rank, 2);
	rail_options second = on_stream(streams[1]);
	rail_request *request;

	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_recv(self->comm, in, MANY, RAIL_U32, !self->rank, 0, &rig.options, NULL));
	for (int turn = 0; turn < 2; turn++) {
		int which = turn ^ self->rank;

		for (uint32_t i = 0; i < ARRAY_SIZE(counts); i++) {
			words[which][i] = rig_take(&rig, FOREIGN, counts[i] * 4);
			CHECK_OK(queue_sum(comms[which], streams[which], words[which][i], counts[i],
					   10 * (uint32_t)which + i, NULL));
		}
	}
	CHECK_OK(trial_post(&on_host, NULL));
	CHECK_OK(rail_send(self->comm, out, MANY, RAIL_U32, !self->rank, 0, &second, NULL));
	CHECK_OK(rail_group_end(&request));
	trial_finish(&on_host, request);
	for (uint32_t i = 0; i < 2 * ARRAY_SIZE(counts); i++)
		check_sum(self->size, words[i % 2][i / 2], counts[i / 2], 10 * (i % 2) + i / 2);
	check_words_on_gpu(in, MANY, !self->rank, 2);

	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_barrier(self->comm, &rig.options, NULL));
	CHECK_ERROR(rail_barrier(self->comm, &rig.options, &request), RAIL_ERR_ARGUMENT, "NULL");
	CHECK_ERROR(rail_group_end(NULL), RAIL_ERR_ARGUMENT, "NULL");
	CHECK_EQUAL(rail_comm_drain(self->comm, 0), 1);
	CHECK_OK(rail_comm_destroy(comms[1]));
	app_stream_destroy(streams[1]);
	rig_close(&rig);
}

/* Ranks 0 and 1 share a GPU, and rank 2 has another if there is one, and a client of its own. */
static void one_thread_is_several_ranks(struct rank *self)
{
	enum {
		RANKS = 3
	};
	struct rank other = *self;
	struct rig rigs[RANKS];
	rail_join *joins[RANKS];
	rail_comm *comms[RANKS];
	uint32_t *words[RANKS];
	rail_id id;

	CHECK_OK(rail_attach(NULL, &other.client));
	CHECK_OK(rail_id_create(self->client, &id));
	for (int i = 0; i < RANKS; i++) {
		rigs[i] = rig_open_on(i < 2 ? self : &other, i / 2 % gpus_present());
		words[i] = rig_take(&rigs[i], i ? ZERO_COPY : FOREIGN, MANY * sizeof(uint32_t));
		CHECK_OK(
			rail_comm_join_begin(rigs[i].self->client, &id, i, RANKS, NULL, &joins[i]));
	}
	for (int i = 0; i < RANKS; i++)
		CHECK_EQUAL(rail_join_wait_for(joins[i], RAIL_NO_TIMEOUT, &comms[i]), 1);
	for (uint32_t count = FEW; count <= MANY; count += MANY - FEW) {
		CHECK_OK(rail_group_begin());
		for (int i = 0; i < RANKS; i++) {
			app_use_gpu(rigs[i].gpu->info.ordinal);
			CHECK_OK(queue_sum(comms[i], rigs[i].stream, words[i], count, count, NULL));
		}
		CHECK_OK(rail_group_end(NULL));
		for (int i = 0; i < RANKS; i++) {
			app_use_gpu(rigs[i].gpu->info.ordinal);
			app_stream_finish(rigs[i].stream);
			check_sum(RANKS, words[i], count, count);
		}
	}
	for (int i = 0; i < RANKS; i++) {
		app_use_gpu(rigs[i].gpu->info.ordinal);
		CHECK_OK(rail_comm_destroy(comms[i]));
		rig_close(&rigs[i]);
	}
	CHECK_OK(rail_detach(other.client));
}

/* Seeded groups of any operations, of any sizes and places, on two streams. */
static void any_group_completes(struct rank *self)
{
	static const uint64_t counts[] = { 0, 50, 3000, 20000, 70001 };
	struct rig rig = rig_open(self);
	rail_comm *comms[2] = { self->comm, rank_join(self) };
	rail_options options[2] = { rig.options, on_stream(app_stream()) };

	for (uint64_t round = 0; round < GROUPS; round++) {
		struct twin twins[5];
		rail_request *request;

		rig_reset(&rig);
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++) {
			uint64_t draw = hash_of(round, i),
				 own = hash_of(draw, (uint64_t)self->rank);

			twins[i] = (struct twin){
				.trial = { .kind = draw % 2 ? ALLREDUCE : (draw >> 8) % COLLECTIVES,
					   .type = RAIL_U32,
					   .count = counts[(draw >> 16) % ARRAY_SIZE(counts)],
					   .seed = draw,
					   .comm = comms[draw >> 24 & 1] }
			};
			twin_prepare(&twins[i], &rig, own % 2, own / 2 % 2);
		}
		CHECK_OK(rail_group_begin());
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
			CHECK_OK(twin_post(&twins[i],
					   options[hash_of(round + i, (uint64_t)self->rank) % 2],
					   NULL));
		CHECK_OK(rail_group_end(&request));
		CHECK_OK(rail_wait(request));
		for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
			twin_finish(&twins[i]);
	}
	CHECK_OK(rail_comm_destroy(comms[1]));
	app_stream_destroy(options[1].stream);
	rig_close(&rig);
}

static void *sum_in_a_thread(void *context)
{
	struct rank *self = context;
	struct rig rig = rig_open(self);
	uint32_t *words = rig_take(&rig, FOREIGN, MANY * sizeof(*words));

	for (uint32_t seed = 0; seed < 20; seed++)
		CHECK_OK(queue_sum(self->comm, rig.stream, words, seed % 2 ? MANY : FEW, seed,
				   NULL));
	CHECK_OK(rail_comm_destroy(self->comm));
	check_sum(self->size, words, MANY, 19);
	rig_close(&rig);
	return NULL;
}

static void threads_share_the_tender(struct rank *self)
{
	struct rank selves[3];
	pthread_t threads[ARRAY_SIZE(selves)];

	for (size_t i = 0; i < ARRAY_SIZE(selves); i++) {
		selves[i] = *self;
		selves[i].comm = rank_join(self);
	}
	for (size_t i = 0; i < ARRAY_SIZE(selves); i++)
		CHECK_EQUAL(pthread_create(&threads[i], NULL, sum_in_a_thread, &selves[i]), 0);
	for (size_t i = 0; i < ARRAY_SIZE(selves); i++)
		CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

static void a_waiting_tender_rests(struct rank *self)
{
	struct rig rig = rig_open(self);
	struct app_hold *hold;
	CUgraphExec graph;

	rig_warm_up(&rig, self->comm);
	app_capture_begin(rig.stream);
	CHECK_OK(rail_barrier(self->comm, &rig.options, NULL));
	graph = app_capture_end(rig.stream);
	AWAIT(process_rests(getpid()));
	hold = app_hold(rig.stream);
	app_replay(graph, rig.stream);
	app_release(hold);
	app_stream_finish(rig.stream);
	app_graph_destroy(graph);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		PAIR_HERE_AND_ACROSS(calls_run_ahead_of_the_stream_and_the_daemon),
		PAIR_HERE_AND_ACROSS(collectives_keep_the_order_of_calls),
		PAIR_HERE_AND_ACROSS(messages_keep_their_order_within_a_tag),
		ON_STAND_IN(communicators_are_independent, "00"),
		SCENARIO(groups_start_together, "00", .environment = "RAIL_SLICE_MIB=0.25"),
		SCENARIO(groups_start_together, "01"),
		SCENARIO(groups_start_together, "00", .environment = "CUDA_STAND_IN_ONE_QUEUE=1"),
		SCENARIO(one_thread_is_several_ranks, "0", .unjoined = true),
		SCENARIO(any_group_completes, "00", .environment = "RAIL_SLICE_MIB=0.25"),
		SCENARIO(any_group_completes, "01"),
		ON_STAND_IN(threads_share_the_tender, "00", .unjoined = true),
		SCENARIO(a_waiting_tender_rests, "0"),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
