#include "tests/nccl/support.h"

#include <stdlib.h>
#include <string.h>

void check_nccl(const char *file, int line, const char *call, ncclResult_t result,
		ncclResult_t code, const char *const *words)
{
	if (result != code)
		check_fail(file, line, "%s returned %d, not %d; the last error is \"%s\"", call,
			   result, code, ncclGetLastError(NULL));
	if (*words)
		check_words(file, line, ncclGetLastError(NULL), words);
}

ncclConfig_t config_of(int blocking, const char *name)
{
	return (ncclConfig_t){ sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,
			       .blocking = blocking, .commName = name };
}

ncclUniqueId share_id(const struct rank *self)
{
	ncclUniqueId id;

	rank_sync(self);
	if (self->rank == 0)
		CHECK_NCCL(ncclGetUniqueId((ncclUniqueId *)&self->job->id));
	rank_sync(self);
	memcpy(&id, &self->job->id, sizeof(id));
	return id;
}

ncclComm_t init_world(const struct rank *self)
{
	ncclConfig_t config = config_of(NCCL_CONFIG_UNDEF_INT, "face");
	ncclComm_t comm;

	CHECK_NCCL(ncclCommInitRankConfig(&comm, self->size, share_id(self), self->rank, &config));
	return comm;
}

ncclResult_t async_error(ncclComm_t comm)
{
	ncclResult_t error;

	CHECK_NCCL(ncclCommGetAsyncError(comm, &error));
	return error;
}

ncclResult_t settled(ncclComm_t comm)
{
	AWAIT(async_error(comm) != ncclInProgress);
	return async_error(comm);
}

void check_place(ncclComm_t comm, int rank, int size)
{
	int answer;

	CHECK_NCCL(ncclCommUserRank(comm, &answer));
	CHECK_EQUAL(answer, rank);
	CHECK_NCCL(ncclCommCount(comm, &answer));
	CHECK_EQUAL(answer, size);
}

static void check_sums_of(const ncclComm_t *comms, int count, size_t elements)
{
	struct inputs inputs = { .seed = elements, .type = RAIL_I32, .op = RAIL_SUM, .nodes = 1 };
	int32_t *data = calloc((size_t)count * elements, sizeof(*data));

	CHECK_NCCL(ncclGroupStart());
	for (int i = 0; i < count; i++) {
		int32_t *own = data + i * elements;
		int rank;

		CHECK_NCCL(ncclCommUserRank(comms[i], &rank));
		CHECK_NCCL(ncclCommCount(comms[i], &inputs.ranks));
		inputs_fill(&inputs, rank, own, elements);
		CHECK_NCCL(ncclAllReduce(own, own, elements, ncclInt32, ncclSum, comms[i], NULL));
	}
	CHECK_NCCL(ncclGroupEnd());
	for (int i = 0; i < count; i++) {
		CHECK_NCCL(ncclCommCount(comms[i], &inputs.ranks));
		inputs_check(&inputs, ALL_RANKS, 0, data + i * elements, elements);
	}
	free(data);
}

void check_sums(const ncclComm_t *comms, int count)
{
	check_sums_of(comms, count, 7);
	check_sums_of(comms, count, 100003);
}

static const ncclCollConfig_t tuning = { sizeof(tuning), NCCL_API_MAGIC, NCCL_VERSION_CODE };

#define EITHER_FORM(name, ...)                                                                     \
	(trial->seed / 2 % 2                                                                       \
		 ? name##Config(trial->send, trial->recv, trial->count, __VA_ARGS__, comm, stream, \
				&tuning)                                                           \
		 : name(trial->send, trial->recv, trial->count, __VA_ARGS__, comm, stream))

ncclResult_t trial_call(const struct trial *trial, ncclComm_t comm, ncclRedOp_t op,
			cudaStream_t stream)
{
	ncclDataType_t type = (ncclDataType_t)trial->type;

	switch (trial->kind) {
	case ALLREDUCE:
		return EITHER_FORM(ncclAllReduce, type, op);
	case REDUCE:
		return EITHER_FORM(ncclReduce, type, op, trial->root);
	case REDUCE_SCATTER:
		return EITHER_FORM(ncclReduceScatter, type, op);
	case BROADCAST:
		if (trial->in_place && trial->seed % 2)
			return ncclBcast(trial->recv, trial->count, type, trial->root, comm,
					 stream);
		return EITHER_FORM(ncclBroadcast, type, trial->root);
	case ALLGATHER:
		return EITHER_FORM(ncclAllGather, type);
	case GATHER:
		return EITHER_FORM(ncclGather, type, trial->root);
	case SCATTER:
		return EITHER_FORM(ncclScatter, type, trial->root);
	default:
		return EITHER_FORM(ncclAlltoAll, type);
	}
}

/* Random bits, so that most sums wrap and half of the signed ones are negative. */
uint64_t wrapped_average(rail_type type, int ranks, uint64_t index)
{
	unsigned spare = 64 - 8 * (unsigned)type_bytes(type);
	uint64_t sum = 0;

	for (int rank = 0; rank < ranks; rank++)
		sum += hash_of((uint64_t)rank, index);
	sum <<= spare;
	if (type == RAIL_I8 || type == RAIL_I32 || type == RAIL_I64)
		return (uint64_t)(((int64_t)sum >> spare) / ranks);
	return (sum >> spare) / (uint64_t)ranks;
}
