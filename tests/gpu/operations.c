/* Every operation on every kind of memory gives the reference's result, and the host's bits. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/support.h"

#define SLICED .environment = "RAIL_SLICE_MIB=0.25"
#define SLICED_COUNT 200003

/* In turn: the stream is waited for, a request is, and the call has no stream and blocks. */
static void run_twin(struct rig *rig, struct trial trial, enum place first, enum place second)
{
	struct twin twin = { .trial = trial };
	rail_request *request = NULL;
	uint64_t way = hash_of(trial.seed, 3) % (rig->options.flags & RAIL_IN_SLICES ? 2 : 3);

	rig_reset(rig);
	twin_prepare(&twin, rig, first, second);
	CHECK_OK(twin_post(&twin,
			   way == 2 ? (rail_options){ .size = sizeof(rail_options) } : rig->options,
			   way == 1 ? &request : NULL));
	if (request)
		CHECK_OK(rail_wait(request));
	else if (way == 0)
		app_stream_finish(rig->stream);
	twin_finish(&twin);
}

static struct trial draw_trial(const struct rank *self, enum collective kind, uint64_t bytes,
			       uint64_t seed)
{
	uint64_t draw = hash_of(seed, 0);
	struct trial trial = {
		.kind = kind,
		.type = (rail_type)(draw % TYPES),
		.op = collective_reduces(kind) ? (rail_op)((draw >> 8) % OPS) : RAIL_SUM,
		.root = collective_has_root(kind) ? (int)((draw >> 16) % (uint64_t)self->size) : 0,
		.in_place = seed % 2,
		.skewed = (draw >> 24) % 4 == 0,
		.exact = (draw >> 32) % 4 == 0,
		.seed = draw
	};

	if (!op_applies(trial.op, trial.type))
		trial.op = RAIL_PREMUL_SUM;
	trial.count = div_round_up(bytes, type_bytes(trial.type));
	return trial;
}

/* Each rank, and each of its two buffers, draws its own place. */
static void collectives_match_the_reference(struct rank *self)
{
	static const uint64_t sizes[] = { 0, 24, 5003, 70001 };
	struct rig rig = rig_open(self);
	uint64_t seed = 1000 * (uint64_t)(self->size + self->nodes);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++, seed++) {
			uint64_t draw = hash_of(seed, (uint64_t)self->rank + 10);

			run_twin(&rig, draw_trial(self, kind, sizes[i / 2], seed),
				 draw % GPU_PLACES,
				 draw >> 8 & 1 ? draw % GPU_PLACES : (draw >> 16) % GPU_PLACES);
		}
	}
	CHECK_OK(rail_barrier(self->comm, &rig.options, NULL));
	rig_close(&rig);
}

static void exchanges_work_in_place_without_a_copy(struct rank *self)
{
	struct rig rig = rig_open(self);

	for (enum collective kind = ALLGATHER; kind < COLLECTIVES; kind++)
		run_twin(&rig, draw_trial(self, kind, 50001, 2 * kind + 1), ZERO_COPY, ZERO_COPY);
	rig_close(&rig);
}

/* The last rank has no buffers, so nothing tells it that the others are on GPUs. */
static void a_rank_may_have_nothing_to_exchange(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint64_t counts[3] = { 0 };
	uint32_t *out = NULL, *in = NULL;

	if (self->rank < 2) {
		counts[!self->rank] = FEW;
		out = rig_words(&rig, FOREIGN, FEW, (uint32_t)self->rank, 1);
		in = rig_words(&rig, ZERO_COPY, FEW, 0, 0);
	}
	CHECK_OK(rail_alltoallv(self->comm, out, counts, NULL, in, counts, NULL, RAIL_U32,
				&rig.options, NULL));
	app_stream_finish(rig.stream);
	CHECK_OK(rail_comm_check(self->comm));
	if (in)
		check_words_on_gpu(in, FEW, !self->rank, 1);
	rig_close(&rig);
}

static void host_memory_is_ordered_on_streams(struct rank *self)
{
	struct rig rig = rig_open(self);
	enum place own = self->rank % 2 ? PINNED : PAGEABLE;

	for (enum collective kind = 0; kind < COLLECTIVES; kind++)
		run_twin(&rig, draw_trial(self, kind, kind % 3 ? 50001 : 80, kind), own, own);
	for (uint64_t seed = 0; seed < 8; seed += 2)
		run_twin(&rig, draw_trial(self, ALLREDUCE, seed < 4 ? 800 : 90001, seed),
			 seed % 4 ? PINNED : ZERO_COPY, seed % 4 ? FOREIGN : PINNED);
	rig_close(&rig);
}

/* Node 0's ranks use the host, and no stream. */
static void nodes_may_differ_in_memory(struct rank *self)
{
	struct rig rig = rig_open(self);

	for (uint64_t seed = 0; seed < 2 * (uint64_t)COLLECTIVES; seed++) {
		struct trial trial = draw_trial(self, seed / 2, seed % 3 ? 300001 : 100, seed);

		if (self->node)
			run_twin(&rig, trial, FOREIGN, FOREIGN);
		else
			trial_run(trial, self);
	}
	rig_close(&rig);
}

/* The inputs are any bits at all, so NaNs, subnormals and the order of rounding all show. */
static void reductions_have_the_hosts_bits(struct rank *self)
{
	static const size_t sizes[] = { 1000, 66000 };
	struct rig rig = rig_open(self);
	struct buffer input = buffer_of(self, PRIVATE, sizes[1], (uint64_t)self->rank);
	struct buffer expected = buffer_new(self, PRIVATE, sizes[1]);
	struct buffer found = buffer_new(self, PRIVATE, sizes[1]);
	char *from = rig_take(&rig, ZERO_COPY, sizes[1]), *to = rig_take(&rig, FOREIGN, sizes[1]);
	rail_options plain = { .size = sizeof(plain), .scalar = input.data };

	rig.options.scalar = input.data;
	app_upload(from, input.data, sizes[1]);
	for (unsigned i = 0; i < TYPES * OPS; i++) {
		rail_type type = i / OPS;
		rail_op op = i % OPS;
		size_t bytes = sizes[(type + op + (unsigned)self->argument) % 2],
		       count = bytes / type_bytes(type);

		if (!op_applies(op, type))
			continue;
		CHECK_OK(rail_allreduce(self->comm, from, to, count, type, op, &rig.options, NULL));
		CHECK_OK(rail_allreduce(self->comm, input.data, expected.data, count, type, op,
					&plain, NULL));
		app_stream_finish(rig.stream);
		app_download(found.data, to, bytes);
		CHECK_THAT(!memcmp(found.data, expected.data, bytes),
			   "type %d, reduction %d and %zu bytes differ", type, op, bytes);
	}
	buffer_free(&input);
	buffer_free(&expected);
	buffer_free(&found);
	rig_close(&rig);
}

static void large_operations_run_in_slices(struct rank *self)
{
	static const enum collective flat[] = { ALLREDUCE, REDUCE, BROADCAST };
	struct rig rig = rig_open(self);
	enum place place = self->rank == 1 ? ZERO_COPY : FOREIGN;
	uint32_t *words = rig_take(&rig, FOREIGN, 5 * MIB);

	rig.options.flags |= self->nodes > 1 ? RAIL_IN_SLICES : 0;
	app_fill(rig.stream, words, 5 * MIB / 4, (uint32_t)self->rank, 1);
	CHECK_OK(rail_allreduce(self->comm, words, words, 5 * MIB / 4, RAIL_U32, RAIL_SUM,
				&rig.options, NULL));
	app_stream_finish(rig.stream);
	check_sum(self->size, words, 5 * MIB / 4, 0);
	CHECK_EQUAL(status_number(self->node, "clients.0.allocations"), 1);
	CHECK_EQUAL(status_number(self->node, "clients.0.gpu_memory_bytes"), 2 * MIB);
	rank_sync(self);

	for (uint64_t seed = 0; seed < 2 * ARRAY_SIZE(flat); seed++)
		run_twin(&rig, draw_trial(self, flat[seed / 2], 800001, seed), place, FOREIGN);
	run_twin(
		&rig,
		(struct trial){
			.type = RAIL_F32, .op = RAIL_PREMUL_SUM, .count = SLICED_COUNT, .seed = 1 },
		place, place);

	rig_reset(&rig);
	rank_sync(self);
	CHECK_OK(rail_allreduce(self->comm, words, words, SLICED_COUNT + (self->rank == 1),
				RAIL_U32, RAIL_SUM, &rig.options, NULL));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_comm_check(self->comm), RAIL_ERR_MISMATCH, "200003", "200004", "rank 1");
	rig_close(&rig);
}

static void messages_go_round_a_ring(struct rank *self)
{
	static const size_t counts[] = { 1, RAIL_EAGER_BYTES / 4, RAIL_EAGER_BYTES / 4 + 1,
					 150001 };
	int to = (self->rank + 1) % self->size, from = (self->rank + self->size - 1) % self->size;
	struct rig rig = rig_open(self);

	for (uint32_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
		size_t count = counts[i / 2];
		uint32_t *out, *in;

		rig_reset(&rig);
		out = rig_words(&rig, (i + (uint32_t)self->rank) % GPU_PLACES, count,
				(uint32_t)self->rank, i);
		in = rig_words(&rig, i % 2 ? ZERO_COPY : EXPANDABLE, count, 99, 0);
		CHECK_OK(rail_group_begin());
		CHECK_OK(rail_send(self->comm, out, count, RAIL_U32, to, i, &rig.options, NULL));
		CHECK_OK(rail_recv(self->comm, in, count, RAIL_U32, from, i, &rig.options, NULL));
		CHECK_OK(rail_group_end(NULL));
		app_stream_finish(rig.stream);
		check_words_on_gpu(in, count, (uint32_t)from, i);
	}
	rig_close(&rig);
}

static void short_receives_keep_their_tails(struct rank *self)
{
	static const size_t cases[][2] = {
		{ 10, FEW }, { 0, MANY }, { 10, MANY }, { 20000, MANY }
	};
	struct rig rig = rig_open(self);
	rail_received report;

	rig.options.flags |= RAIL_ALLOW_SHORT;
	rig.options.received = &report;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
		size_t sent = cases[i / 2][0], room = cases[i / 2][1];
		uint32_t *words =
			rig_words(&rig, i % 2 ? ZERO_COPY : FOREIGN, room, 7, self->rank ? 0 : 3);

		if (self->rank)
			CHECK_OK(rail_recv(self->comm, words, room, RAIL_U32, RAIL_ANY_SOURCE, 0,
					   &rig.options, NULL));
		else
			CHECK_OK(rail_send(self->comm, words, sent, RAIL_U32, 1, 0, &rig.options,
					   NULL));
		app_stream_finish(rig.stream);
		if (!self->rank)
			continue;
		CHECK(report.source == 0 && report.count == sent);
		if (sent)
			check_words_on_gpu(words, sent, 7, 3);
		check_words_on_gpu(words + sent, room - sent, 7, 0);
	}
	rig_close(&rig);
}

static uint64_t daemon_gpu_work(const struct rank *self)
{
	const struct stand_in_control *daemon = stand_in_control(node_process(self->node)->pid);

	return daemon->launches + daemon->copies;
}

/* The argument says whether the daemon is to do it. */
static void small_reductions_run_where_they_should(struct rank *self)
{
	struct rig rig = rig_open(self);
	uint32_t *words = rig_words(&rig, ZERO_COPY, 8192, (uint32_t)self->rank, 1);
	uint64_t daemons, own = stand_in_control(0)->launches;

	rank_sync(self);
	daemons = daemon_gpu_work(self);
	rank_sync(self);
	CHECK_OK(rail_allreduce(self->comm, words, words, 8192, RAIL_U32, RAIL_SUM, &rig.options,
				NULL));
	app_stream_finish(rig.stream);
	CHECK_EQUAL(daemon_gpu_work(self) > daemons, self->argument);
	CHECK_EQUAL(stand_in_control(0)->launches > own, !self->argument);
	check_sum(self->size, words, 8192, 0);
	rig_close(&rig);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(collectives_match_the_reference, "0"),
		SCENARIO(collectives_match_the_reference, "000"),
		SCENARIO(collectives_match_the_reference, "010"),
		SCENARIO(collectives_match_the_reference, "00", DAEMON_PROGRESS),
		PAIR_HERE_AND_ACROSS(exchanges_work_in_place_without_a_copy),
		SCENARIO(a_rank_may_have_nothing_to_exchange, "000"),
		SCENARIO(a_rank_may_have_nothing_to_exchange, "010"),
		SCENARIO(host_memory_is_ordered_on_streams, "001"),
		SCENARIO(host_memory_is_ordered_on_streams, "00"),
		SCENARIO(nodes_may_differ_in_memory, "01", SLICED),
		SCENARIO(reductions_have_the_hosts_bits, "000", WITH(0)),
		SCENARIO(reductions_have_the_hosts_bits, "000", WITH(1)),
		SCENARIO(reductions_have_the_hosts_bits, "010"),
		PAIR_HERE_AND_ACROSS(large_operations_run_in_slices, SLICED),
		SCENARIO(messages_go_round_a_ring, "001"),
		PAIR_HERE_AND_ACROSS(short_receives_keep_their_tails),
		ON_STAND_IN(small_reductions_run_where_they_should, "00"),
		ON_STAND_IN(small_reductions_run_where_they_should, "00", WITH(true),
			    DAEMON_PROGRESS),
	};

	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
