/* Ranks that disagree about a collective, and all-to-all-v's legal and illegal shapes. */
#include "tests/system/harness/trial.h"

#define ODD_RANK 3

struct call {
	enum collective kind;
	rail_type type;
	uint64_t count;
	rail_op op;
	int root;
	bool exact;
};

struct disagreement {
	struct call usual, odd;
	const char *field, *values[2];
};

#define SUM(n)                                    \
	{                                         \
		ALLREDUCE, RAIL_I32, .count = (n) \
	}
#define ROOTED(kind, n, at)                                \
	{                                                  \
		kind, RAIL_I32, .count = (n), .root = (at) \
	}

static const struct disagreement disagreements[] = {
	{ SUM(1), SUM(0), "count", { "1", "0" } },
	{ SUM(0), SUM(1), "count", { "0", "1" } },
	{ SUM(2048), SUM(2049), "count", { "2048", "2049" } },
	{ SUM(8193), SUM(8192), "count", { "8193", "8192" } },
	{ SUM(17), SUM(1000000), "count", { "17", "1000000" } },
	{ SUM(100), { ALLREDUCE, RAIL_F32, .count = 100 }, "type", { "int32", "float" } },
	{ { ALLGATHER, RAIL_F16, .count = 90000 },
	  { ALLGATHER, RAIL_BF16, .count = 90000 },
	  "type",
	  { "half", "bfloat16" } },
	{ SUM(90000),
	  { ALLREDUCE, RAIL_I32, 90000, .op = RAIL_MAX },
	  "reduction",
	  { "sum", "max" } },
	{ SUM(100), { ALLREDUCE, RAIL_I32, 100, .exact = true }, "exact", { "on", "off" } },
	{ SUM(100), ROOTED(BROADCAST, 100, 0), "kind", { "all-reduce", "broadcast" } },
	{ ROOTED(BROADCAST, 100, 0), ROOTED(BROADCAST, 100, 2), "root", { "0", "2" } },
	{ ROOTED(BROADCAST, 100, 0), ROOTED(BROADCAST, 100, ODD_RANK), "root", { "0", "3" } },
	{ ROOTED(REDUCE, 90000, 0), ROOTED(REDUCE, 90000, ODD_RANK), "root", { "0", "3" } },
	{ ROOTED(SCATTER, 100, 0), ROOTED(SCATTER, 99, 0), "count", { "100", "99" } },
};

static void check_names_both_ranks(int one)
{
	uint64_t named = text_ranks(rail_last_error());

	CHECK_THAT(named & BIT(one) && named != BIT(one), "\"%s\" does not name both ranks",
		   rail_last_error());
}

/* A rank that needs nothing from the ranks it disagrees with may finish first. */
static bool may_finish(const struct call *call, int rank)
{
	bool from_root = call->kind == BROADCAST || call->kind == SCATTER;

	if (!collective_has_root(call->kind))
		return false;
	return from_root ? rank != ODD_RANK || rank == call->root : rank != call->root;
}

static void one_rank_disagrees(struct rank *self)
{
	for (size_t i = 0; i < ARRAY_SIZE(disagreements); i++) {
		const struct disagreement *about = &disagreements[i];
		const struct call *call = self->rank == ODD_RANK ? &about->odd : &about->usual;
		struct trial trial = { .kind = call->kind,
				       .type = call->type,
				       .count = call->count,
				       .op = call->op,
				       .root = call->root,
				       .exact = call->exact,
				       .memory = MIXED,
				       .seed = i,
				       .comm = rank_join(self) };
		uint64_t start_ms = now_ms();
		int r;

		CHECK_OK(rail_barrier(trial.comm, NULL, NULL));
		rank_sync(self);
		trial_prepare(&trial, self);
		r = trial_post(&trial, NULL);
		if (r == 0 && may_finish(call, self->rank)) {
			trial_check(&trial);
			r = rail_barrier(trial.comm, NULL, NULL);
		}
		CHECK_ERROR(r, RAIL_ERR_MISMATCH, text_of("2 on communicator %s", COMM_NAME),
			    about->field, about->values[0], about->values[1]);
		check_names_both_ranks(ODD_RANK);
		CHECK(now_ms() - start_ms < PROMPT_MS);
		CHECK_ERROR(rail_comm_check(trial.comm), RAIL_ERR_MISMATCH, about->field);
		inputs_check(&trial.inputs, self->rank, 0, trial.send, trial.sent.extent);
		trial_free(&trial);
		CHECK_OK(rail_comm_destroy(trial.comm));
	}
}

static void barrier_meets_an_empty_sum(struct rank *self)
{
	int r = self->rank == ODD_RANK
			? rail_barrier(self->comm, NULL, NULL)
			: rail_allreduce(self->comm, NULL, NULL, 0, RAIL_I8, RAIL_SUM, NULL, NULL);

	CHECK_ERROR(r, RAIL_ERR_MISMATCH, "kind", "barrier", "all-reduce");
	check_names_both_ranks(ODD_RANK);
}

/* Every rank needs rank 1's block, and one of them has another idea of its length. */
static void all_gather_v_counts_differ(struct rank *self)
{
	uint64_t counts[] = { 2, self->rank == ODD_RANK ? 4 : 5, 2,
			      self->rank == ODD_RANK ? 3 : 2 };
	struct buffer out = buffer_of(self, MIXED, counts[self->rank], 0);
	struct buffer in = buffer_new(self, MIXED, 11);
	int r = rail_allgatherv(self->comm, out.data, in.data, counts, NULL, RAIL_U8, NULL, NULL);

	CHECK_ERROR(r, RAIL_ERR_MISMATCH, "all-gather-v 1 on communicator " COMM_NAME);
	check_names_both_ranks(ODD_RANK);
	buffer_free(&out);
	buffer_free(&in);
}

typedef uint64_t shape(int from, int to);

/* Bytes, packed. A side with nothing passes NULL. Checks the data if the call succeeds. */
static int exchange(const struct rank *self, rail_comm *comm, shape *sent, shape *expected)
{
	struct blocks out = { 0 }, in = { 0 };
	struct buffer send, recv;
	int r;

	for (int peer = 0; peer < self->size; peer++) {
		out.offsets[peer] = out.extent;
		out.extent += out.counts[peer] = sent(self->rank, peer);
		in.offsets[peer] = in.extent;
		in.extent += in.counts[peer] = expected(peer, self->rank);
	}
	send = buffer_new(self, MIXED, out.extent);
	recv = buffer_new(self, MIXED, in.extent);
	for (int peer = 0; peer < self->size; peer++)
		pattern_fill(send.data + out.offsets[peer], out.counts[peer],
			     hash_of(self->rank, peer));
	r = rail_alltoallv(comm, out.extent ? send.data : NULL, out.counts, out.offsets,
			   in.extent ? recv.data : NULL, in.counts, in.offsets, RAIL_U8, NULL,
			   NULL);
	for (int peer = 0; r == 0 && peer < self->size; peer++)
		pattern_check(recv.data + in.offsets[peer], in.counts[peer],
			      hash_of(peer, self->rank));
	buffer_free(&send);
	buffer_free(&recv);
	return r;
}

static uint64_t all_zeros(UNUSED int from, UNUSED int to)
{
	return 0;
}

static uint64_t one_rank_empty(int from, int to)
{
	return from == 1 || to == 1 ? 0 : (uint64_t)(from * 20000 + to + 1);
}

static uint64_t all_to_one(int from, int to)
{
	return to == 2 ? 700001 + (uint64_t)from : 0;
}

static uint64_t one_to_all(int from, int to)
{
	return from == 1 ? 3 + (uint64_t)to * 300000 : 0;
}

static void all_to_all_v_of_legal_shapes(struct rank *self)
{
	shape *shapes[] = { all_zeros, one_rank_empty, all_to_one, all_zeros, one_to_all };

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		check_context("shape %zu", i);
		CHECK_OK(exchange(self, self->comm, shapes[i], shapes[i]));
	}
}

static uint64_t odd_count;

static uint64_t five_each(UNUSED int from, UNUSED int to)
{
	return 5;
}

static uint64_t five_but_for_one_pair(int from, int to)
{
	return from == 3 && to == 2 ? odd_count : 5;
}

static void all_to_all_v_pair_disagrees(struct rank *self)
{
	static const struct {
		uint64_t sent, expected;
	} pairs[] = { { 5, 4 }, { 5, 6 }, { 5, 0 }, { 0, 5 }, { 5, 100000 } };

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		rail_comm *comm = rank_join(self);
		bool odd_sender = pairs[i].sent != 5;
		int r;

		check_context("pair %zu", i);
		odd_count = odd_sender ? pairs[i].sent : pairs[i].expected;
		r = exchange(self, comm, odd_sender ? five_but_for_one_pair : five_each,
			     odd_sender ? five_each : five_but_for_one_pair);
		if (r == 0 && self->rank != 2)
			r = rail_barrier(comm, NULL, NULL);
		CHECK_ERROR(r, RAIL_ERR_MISMATCH, "all-to-all-v 1 on communicator " COMM_NAME, "5",
			    text_of("%zu", (size_t)odd_count));
		CHECK_EQUAL(text_ranks(rail_last_error()), BIT(2) | BIT(3));
		CHECK_OK(rail_comm_destroy(comm));
	}
}

static void split_meets_a_barrier(struct rank *self)
{
	rail_comm *child;

	if (self->rank == ODD_RANK)
		CHECK_ERROR(rail_barrier(self->comm, NULL, NULL), RAIL_ERR_MISMATCH, "all-gather");
	else
		CHECK_ERROR(rail_comm_split(self->comm, 0, 0, NULL, &child), RAIL_ERR_MISMATCH,
			    "barrier", "all-gather", "rail_comm_split");
	rank_sync(self);
}

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(one_rank_disagrees, .unjoined = true),
	SCENARIO(one_rank_disagrees, "0000", .unjoined = true, DAEMON_PROGRESS),
	SCENARIO(one_rank_disagrees, "0012", .unjoined = true),
	SCENARIO(barrier_meets_an_empty_sum, "0000"),
	SCENARIO(barrier_meets_an_empty_sum, "0001"),
	SCENARIO(split_meets_a_barrier, "0000"),
	SCENARIO(all_gather_v_counts_differ, "0000"),
	SCENARIO(all_gather_v_counts_differ, "0001"),
	HERE_AND_ACROSS(all_to_all_v_of_legal_shapes),
	SCENARIO(all_to_all_v_of_legal_shapes, "0120"),
	HERE_AND_ACROSS(all_to_all_v_pair_disagrees, .unjoined = true),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
