/* Collectives, messages, operators and groups. The harness's own communicator only sizes trials. */
#include <stdlib.h>
#include <string.h>

#include "tests/nccl/support.h"

#define LARGE 70001

/* An operator is destroyed, and its scalar spoilt, as early as NCCL allows. */
static void call(struct trial *trial, const struct rank *self, ncclComm_t comm)
{
	ncclRedOp_t op = (ncclRedOp_t)trial->op;
	uint64_t scalar;

	trial_prepare(trial, self);
	if (trial->op == RAIL_PREMUL_SUM) {
		inputs_scalar(&trial->inputs, self->rank, &scalar);
		CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, (ncclDataType_t)trial->type,
						    ncclScalarHostImmediate, comm));
		poison(&scalar, sizeof(scalar));
	}
	CHECK_NCCL(trial_call(trial, comm, op, NULL));
	if (trial->op == RAIL_PREMUL_SUM)
		CHECK_NCCL(ncclRedOpDestroy(op, comm));
}

static void finish(struct trial *trial)
{
	trial_check(trial);
	trial_free(trial);
}

static void every_collective(struct rank *self)
{
	static const uint64_t counts[] = { 0, 5, LARGE };
	ncclComm_t comm = init_world(self);

	for (enum collective kind = 0; kind < COLLECTIVES; kind++) {
		if (kind == ALLGATHERV || kind == ALLTOALLV)
			continue;
		for (uint64_t seed = 0; seed < 8 * ARRAY_SIZE(counts); seed++) {
			struct trial trial = { .kind = kind,
					       .type = RAIL_F32,
					       .count = counts[seed / 8],
					       .memory = PRIVATE,
					       .in_place = seed / 4 % 2,
					       .seed = seed };

			trial.root = collective_has_root(kind) ? (int)(seed % 3) + 1 : 0;
			call(&trial, self, comm);
			finish(&trial);
		}
	}
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void every_type_and_operator_in_groups(struct rank *self)
{
	ncclComm_t comm = init_world(self);

	for (rail_type type = 0; type < TYPES; type++) {
		struct trial trials[RAIL_PREMUL_SUM + 1];

		CHECK_NCCL(ncclGroupStart());
		for (rail_op op = 0; op <= RAIL_PREMUL_SUM; op++) {
			trials[op] = (struct trial){ .kind = (type + op) % 3,
						     .type = type,
						     .count = 300,
						     .memory = PRIVATE,
						     .seed = type * OPS + op };
			/* The harness's integer averages are librail's. */
			trials[op].op = op == RAIL_AVG && !type_is_float(type) ? RAIL_SUM : op;
			call(&trials[op], self, comm);
		}
		CHECK_NCCL(ncclGroupEnd());
		for (size_t i = 0; i < ARRAY_SIZE(trials); i++)
			finish(&trials[i]);
	}
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void integer_averages_wrap_and_truncate(struct rank *self)
{
	enum {
		COUNT = 100
	};
	int root = self->size - 1;
	ncclComm_t comm = init_world(self);

	for (unsigned round = 0; round < 2 * RAIL_F16; round++) {
		rail_type type = round / 2;
		size_t bytes = type_bytes(type);
		char send[4 * COUNT * 8], storage[3][COUNT * 8 + 1];
		char *all = storage[0] + 1, *rooted = storage[1] + 1, *block = storage[2] + 1;
		ncclDataType_t as = (ncclDataType_t)type;
		bool grouped = round % 2;

		poison(storage, sizeof(storage));
		for (size_t i = 0; i < (size_t)self->size * COUNT; i++)
			memcpy(send + i * bytes, &(uint64_t){ hash_of(self->rank, i) }, bytes);
		if (grouped)
			CHECK_NCCL(ncclGroupStart());
		CHECK_NCCL(ncclAllReduce(send, all, COUNT, as, ncclAvg, comm, NULL));
		CHECK_NCCL(ncclReduce(send, rooted, COUNT, as, ncclAvg, root, comm, NULL));
		CHECK_NCCL(ncclReduceScatter(send, block, COUNT, as, ncclAvg, comm, NULL));
		/* Benchmarks repeat a call within a group; the sum is still divided only once. */
		CHECK_NCCL(ncclAllReduce(send, all, COUNT, as, ncclAvg, comm, NULL));
		if (grouped)
			CHECK_NCCL(ncclGroupEnd());
		for (size_t i = 0; i < COUNT; i++) {
			uint64_t first = wrapped_average(type, self->size, i);
			uint64_t own =
				wrapped_average(type, self->size, (size_t)self->rank * COUNT + i);

			check_context("type %d, element %zu", type, i);
			CHECK(memcmp(all + i * bytes, &first, bytes) == 0);
			CHECK(memcmp(block + i * bytes, &own, bytes) == 0);
		}
		CHECK(self->rank == root ? memcmp(rooted, all, COUNT * bytes) == 0
					 : is_poison(rooted, COUNT * bytes));
	}
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void operators_have_one_type_and_communicator(struct rank *self)
{
	ncclComm_t comm = init_world(self), other = init_world(self);
	float scalar = 0, value = (float)(self->rank + 1), sum;
	ncclRedOp_t op;

	CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, ncclScalarDevice, comm));
	CHECK_NCCL(ncclGroupStart());
	CHECK_NCCL(ncclAllReduce(&value, &sum, 1, ncclFloat32, op, comm, NULL));
	scalar = self->rank ? 10 : 3;
	CHECK_NCCL(ncclGroupEnd());
	CHECK(sum == 1 * 3 + 2 * 10);

	CHECK_NCCL_ERROR(ncclAllReduce(&value, &sum, 1, ncclInt32, op, comm, NULL),
			 ncclInvalidArgument, "float", "int32");
	CHECK_NCCL_ERROR(ncclAllReduce(&value, &sum, 1, ncclFloat32, op, other, NULL),
			 ncclInvalidArgument, "not created on this communicator");
	CHECK_NCCL_ERROR(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument, "operator 0");
	CHECK_NCCL(ncclRedOpDestroy(op, comm));
	CHECK_NCCL_ERROR(ncclAllReduce(&value, &sum, 1, ncclFloat32, op, comm, NULL),
			 ncclInvalidArgument, "destroyed");
	/* This one is left for its communicator to free. */
	CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, ncclScalarDevice, comm));
	CHECK_NCCL(ncclCommDestroy(comm));
	CHECK_NCCL(ncclCommDestroy(other));
}

/* Every rank sends first, itself included: a large message, then a small one that must not pass. */
static void grouped_messages_in_nccl_memory(struct rank *self)
{
	enum {
		BLOCK = 300000,
		TAIL = 100
	};
	size_t bytes = (size_t)self->size * BLOCK;
	ncclComm_t comm = init_world(self);
	ncclWindow_t window;
	void *handle, *found;
	char *out, *in;

	CHECK_NCCL(ncclMemAlloc((void **)&out, bytes));
	CHECK_NCCL(ncclMemAlloc((void **)&in, bytes));
	CHECK_NCCL(ncclCommRegister(comm, out, bytes, &handle));
	CHECK_NCCL(ncclCommWindowRegister(comm, in, bytes, &window, 1));
	CHECK_NCCL(ncclWinGetUserPtr(comm, window, &found));
	CHECK(found == in);

	CHECK_NCCL(ncclGroupStart());
	for (int peer = 0; peer < self->size; peer++) {
		char *block = out + (size_t)peer * BLOCK;

		pattern_fill(block, BLOCK, hash_of(self->rank, peer));
		CHECK_NCCL(ncclSend(block, BLOCK - TAIL, ncclUint8, peer, comm, NULL));
		CHECK_NCCL(ncclSend(NULL, 0, ncclUint8, peer, comm, NULL));
		CHECK_NCCL(ncclSend(block + BLOCK - TAIL, TAIL, ncclUint8, peer, comm, NULL));
	}
	for (int peer = 0; peer < self->size; peer++) {
		char *block = in + (size_t)peer * BLOCK;

		CHECK_NCCL(ncclGroupStart());
		CHECK_NCCL(ncclRecv(block, BLOCK - TAIL, ncclUint8, peer, comm, NULL));
		CHECK_NCCL(ncclRecv(NULL, 0, ncclUint8, peer, comm, NULL));
		CHECK_NCCL(ncclRecv(block + BLOCK - TAIL, TAIL, ncclUint8, peer, comm, NULL));
		CHECK_NCCL(ncclGroupEnd());
	}
	CHECK_NCCL(ncclGroupEnd());
	for (int peer = 0; peer < self->size; peer++)
		pattern_check(in + (size_t)peer * BLOCK, BLOCK, hash_of(peer, self->rank));

	CHECK_NCCL(ncclCommDeregister(comm, handle));
	CHECK_NCCL_ERROR(ncclCommDeregister(comm, handle), ncclInvalidUsage, "deregistered");
	CHECK_NCCL(ncclCommWindowDeregister(comm, window));
	CHECK_NCCL_ERROR(ncclWinGetUserPtr(comm, window, &found), ncclInvalidUsage, "deregistered");
	CHECK_NCCL(ncclCommDestroy(comm));
	CHECK_NCCL_ERROR(ncclMemFree(out + 1), ncclInvalidArgument, "ncclMemAlloc");
	CHECK_NCCL(ncclMemFree(out));
	CHECK_NCCL(ncclMemFree(in));
	CHECK_NCCL_ERROR(ncclMemFree(in), ncclInvalidArgument, "freed already");
}

static ncclResult_t exchange(const struct rank *self, ncclComm_t comm, uint64_t *in, size_t count)
{
	static uint64_t out[RAIL_MAX_MESSAGES + 1];

	pattern_fill(out, sizeof(out), self->rank);
	CHECK_NCCL(ncclGroupStart());
	for (size_t i = 0; i < count; i++) {
		CHECK_NCCL(ncclSend(&out[i], 1, ncclUint64, !self->rank, comm, NULL));
		CHECK_NCCL(ncclRecv(&in[i], 1, ncclUint64, !self->rank, comm, NULL));
	}
	return ncclGroupEnd();
}

static void large_groups(struct rank *self)
{
	enum {
		COLLECTIVE_COUNT = 1500
	};
	static uint64_t data[COLLECTIVE_COUNT];
	ncclComm_t comm = init_world(self);

	poison(data, sizeof(data));
	CHECK_NCCL_ERROR(exchange(self, comm, data, RAIL_MAX_MESSAGES + 1), ncclInvalidUsage,
			 "split it", "1025", "1024");
	CHECK(is_poison(data, sizeof(data)));
	CHECK_NCCL(exchange(self, comm, data, RAIL_MAX_MESSAGES));
	pattern_check(data, RAIL_MAX_MESSAGES * sizeof(*data), !self->rank);

	pattern_fill(data, sizeof(data), self->rank);
	CHECK_NCCL(ncclGroupStart());
	for (size_t i = 0; i < COLLECTIVE_COUNT; i++)
		CHECK_NCCL(ncclBcast(&data[i], 1, ncclUint64, 1, comm, NULL));
	CHECK_NCCL(ncclGroupEnd());
	pattern_check(data, sizeof(data), 1);
	CHECK_NCCL(ncclCommDestroy(comm));
}

static const struct scenario scenarios[] = {
	HERE_AND_ACROSS(every_collective),
	HERE_AND_ACROSS(every_type_and_operator_in_groups),
	SCENARIO(integer_averages_wrap_and_truncate, "0"),
	SCENARIO(integer_averages_wrap_and_truncate, "0000"),
	SCENARIO(integer_averages_wrap_and_truncate, "010"),
	SCENARIO(operators_have_one_type_and_communicator, "00"),
	HERE_AND_ACROSS(grouped_messages_in_nccl_memory),
	PAIR_HERE_AND_ACROSS(large_groups),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
