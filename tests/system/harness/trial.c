/* What each collective reads and writes, stated as blocks. Any thread of a rank. */
#include "tests/system/harness/trial.h"

#include <inttypes.h>

#include "base/element.h"

#define GAP 3

static void describe(const struct trial *trial)
{
	static const char *const kinds[COLLECTIVES] = {
		"all-reduce",	"reduce", "reduce-scatter", "broadcast",  "all-gather",
		"all-gather-v", "gather", "scatter",	    "all-to-all", "all-to-all-v",
	};
	static const char *const memories[MEMORIES] = { "shared", "private", "mixed" };

	check_context("%s of %" PRIu64 " %s, %s, root %d, %s memory%s%s%s, seed %" PRIu64,
		      kinds[trial->kind], trial->count,
		      element_name((enum element_type)trial->type),
		      reduction_name((enum reduction)trial->op), trial->root,
		      memories[trial->memory], trial->in_place ? ", in place" : "",
		      trial->skewed ? ", skewed" : "", trial->exact ? ", exact" : "", trial->seed);
}

static uint64_t varied_count(const struct trial *trial, int from, int to)
{
	uint64_t random = hash_of(trial->seed, (uint64_t)from * MAX_JOB_RANKS + (uint64_t)to) % 8;

	if (!trial->count || random == 0)
		return 0;
	return random == 1 ? trial->count / 2 : trial->count + random - 2;
}

static uint64_t pair_count(const struct trial *trial, int from, int to)
{
	switch (trial->kind) {
	case ALLGATHERV:
		return varied_count(trial, from, 0);
	case ALLTOALLV:
		return trial->in_place ? varied_count(trial, MIN(from, to), MAX(from, to))
				       : varied_count(trial, from, to);
	default:
		return trial->count;
	}
}

/* Half of the v forms have their blocks in reverse order, with gaps. */
static bool is_packed(const struct trial *trial)
{
	return (trial->kind != ALLGATHERV && trial->kind != ALLTOALLV) ||
	       hash_of(trial->seed, UINT64_MAX) % 2;
}

static struct blocks block_for_each(const struct trial *trial, int rank, bool sending)
{
	struct blocks blocks = { 0 };
	bool packed = is_packed(trial);

	for (int i = 0; i < trial->inputs.ranks; i++) {
		int peer = packed ? i : trial->inputs.ranks - 1 - i;

		blocks.counts[peer] =
			sending ? pair_count(trial, rank, peer) : pair_count(trial, peer, rank);
		blocks.offsets[peer] = blocks.extent + (packed ? 0 : GAP);
		blocks.extent = blocks.offsets[peer] + blocks.counts[peer];
	}
	return blocks;
}

/* A single block leaves every offset zero, which is where each peer's data then starts. */
static struct blocks one_block(int peer, uint64_t count)
{
	struct blocks blocks = { .extent = count };

	blocks.counts[peer] = count;
	return blocks;
}

static bool sends(const struct trial *trial, int rank)
{
	return rank == trial->root || (trial->kind != BROADCAST && trial->kind != SCATTER);
}

static bool receives(const struct trial *trial, int rank)
{
	return rank == trial->root || (trial->kind != REDUCE && trial->kind != GATHER);
}

static struct blocks blocks_sent(const struct trial *trial, int rank)
{
	if (!sends(trial, rank))
		return one_block(0, 0);
	if (trial->kind == REDUCE_SCATTER || trial->kind >= SCATTER)
		return block_for_each(trial, rank, true);
	return one_block(0, pair_count(trial, rank, 0));
}

static struct blocks blocks_received(const struct trial *trial, int rank)
{
	if (!receives(trial, rank))
		return one_block(0, 0);
	if (collective_reduces(trial->kind))
		return one_block(0, trial->count);
	if (trial->kind == BROADCAST || trial->kind == SCATTER)
		return one_block(trial->root, trial->count);
	return block_for_each(trial, rank, false);
}

static char *add_buffer(struct trial *trial, const struct rank *self, int which, uint64_t count)
{
	uint64_t random = hash_of(~trial->seed, (uint64_t)trial->rank * 2 + (uint64_t)which);
	enum memory memory = trial->memory;

	if (memory == MIXED)
		memory = random >> 32 & 1 ? SHARED : PRIVATE;
	trial->buffers[which] =
		buffer_place(self, memory, count * type_bytes(trial->type),
			     trial->skewed ? (random % CACHE_LINE) | 1 : 0, trial->pool);
	return trial->buffers[which].data;
}

static bool is_in_place(const struct trial *trial)
{
	return trial->in_place && (trial->kind == BROADCAST ||
				   (sends(trial, trial->rank) && receives(trial, trial->rank)));
}

void trial_prepare(struct trial *trial, const struct rank *self)
{
	size_t bytes = type_bytes(trial->type);
	int rank;

	describe(trial);
	if (!trial->comm)
		trial->comm = self->comm;
	trial->rank = rank = rail_comm_rank(trial->comm);
	trial->inputs =
		(struct inputs){ .seed = trial->seed,
				 .type = trial->type,
				 .op = trial->op,
				 .ranks = rail_comm_size(trial->comm),
				 .nodes = self->nodes,
				 .exact = trial->exact || !collective_reduces(trial->kind) };
	trial->sent = blocks_sent(trial, rank);
	trial->received = blocks_received(trial, rank);

	if (is_in_place(trial)) {
		char *data =
			add_buffer(trial, self, 0, MAX(trial->sent.extent, trial->received.extent));
		bool exchange = trial->kind >= ALLTOALL;

		trial->send = data + (exchange ? 0 : trial->received.offsets[rank] * bytes);
		trial->recv = data + (exchange ? 0 : trial->sent.offsets[rank] * bytes);
	} else {
		/* A buffer that the rank does not use is NULL, or else has no room. */
		bool given = trial->seed % 2;

		if (given || sends(trial, rank))
			trial->send = add_buffer(trial, self, 0, trial->sent.extent);
		if (given || receives(trial, rank))
			trial->recv = add_buffer(trial, self, 1, trial->received.extent);
	}
	inputs_fill(&trial->inputs, rank, trial->send, trial->sent.extent);
}

int trial_post_on(const struct trial *trial, const void *send, void *recv,
		  const rail_options *options, rail_request **request)
{
	const struct blocks *sent = &trial->sent, *received = &trial->received;
	rail_comm *comm = trial->comm;
	rail_type type = trial->type;
	uint64_t count = trial->count;

	switch (trial->kind) {
	case ALLREDUCE:
		return rail_allreduce(comm, send, recv, count, type, trial->op, options, request);
	case REDUCE:
		return rail_reduce(comm, send, recv, count, type, trial->op, trial->root, options,
				   request);
	case REDUCE_SCATTER:
		return rail_reduce_scatter(comm, send, recv, count, type, trial->op, options,
					   request);
	case BROADCAST:
		return rail_broadcast(comm, send, recv, count, type, trial->root, options, request);
	case ALLGATHER:
		return rail_allgather(comm, send, recv, count, type, options, request);
	case ALLGATHERV:
		return rail_allgatherv(comm, send, recv, received->counts,
				       is_packed(trial) ? NULL : received->offsets, type, options,
				       request);
	case GATHER:
		return rail_gather(comm, send, recv, count, type, trial->root, options, request);
	case SCATTER:
		return rail_scatter(comm, send, recv, count, type, trial->root, options, request);
	case ALLTOALL:
		return rail_alltoall(comm, send, recv, count, type, options, request);
	default:
		return rail_alltoallv(comm, send, sent->counts, sent->offsets, recv,
				      received->counts, received->offsets, type, options, request);
	}
}

int trial_post(const struct trial *trial, rail_request **request)
{
	rail_options options = { .size = sizeof(options), .flags = trial->exact ? RAIL_EXACT : 0 };
	uint64_t scalar = 0;

	describe(trial);
	if (trial->op == RAIL_PREMUL_SUM) {
		inputs_scalar(&trial->inputs, trial->rank, &scalar);
		options.scalar = &scalar;
	}
	return trial_post_on(trial, trial->send, trial->recv,
			     collective_reduces(trial->kind) ? &options : NULL, request);
}

void trial_check(const struct trial *trial)
{
	size_t bytes = type_bytes(trial->type);

	describe(trial);
	for (int peer = 0; peer < trial->inputs.ranks && trial->recv; peer++) {
		const char *block = trial->recv + trial->received.offsets[peer] * bytes;

		inputs_check(&trial->inputs, collective_reduces(trial->kind) ? ALL_RANKS : peer,
			     blocks_sent(trial, peer).offsets[trial->rank], block,
			     trial->received.counts[peer]);
		if (!is_packed(trial) && !is_in_place(trial))
			CHECK_THAT(is_poison(block - GAP * bytes, GAP * bytes),
				   "a write to the gap before rank %d's block", peer);
	}
	if (!is_in_place(trial))
		inputs_check(&trial->inputs, trial->rank, 0, trial->send, trial->sent.extent);
}

void trial_free(struct trial *trial)
{
	buffer_free(&trial->buffers[0]);
	buffer_free(&trial->buffers[1]);
	check_context("%s", "");
}

void trial_run(struct trial trial, const struct rank *self)
{
	trial_prepare(&trial, self);
	CHECK_OK(trial_post(&trial, NULL));
	trial_check(&trial);
	trial_free(&trial);
}

struct trial trial_sum(const struct rank *self, rail_comm *comm, enum memory memory, uint64_t count)
{
	struct trial trial = { .kind = ALLREDUCE,
			       .type = RAIL_I32,
			       .count = count,
			       .memory = memory,
			       .seed = count + (uint64_t)self->job->index,
			       .comm = comm };

	trial_prepare(&trial, self);
	return trial;
}

void trial_finish(struct trial *trial, rail_request *request)
{
	describe(trial);
	if (request)
		CHECK_OK(rail_wait(request));
	trial_check(trial);
	trial_free(trial);
}

void check_comm_works(const struct rank *self, rail_comm *comm)
{
	static const uint64_t counts[] = { 5, 70001 };

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		struct trial trial = trial_sum(self, comm, MIXED, counts[i]);

		CHECK_OK(trial_post(&trial, NULL));
		trial_finish(&trial, NULL);
	}
}

void sums_are_right(struct rank *self)
{
	check_comm_works(self, self->comm);
}
