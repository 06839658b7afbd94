/* The timing loop's calls, made through Railyard's NCCL API, on host memory. */
#include "bench/nccl.h"

#include "bench/job.h"
#include "libclient/nccl/api/functions.h"

static ncclComm_t comm;

static void check_nccl(ncclResult_t result)
{
	if (result != ncclSuccess)
		fail(ncclGetLastError(comm));
}

/* NCCL leaves it to the program to hand the id round. */
static void start(int *rank, int *ranks)
{
	ncclUniqueId id = { 0 };
	struct job job;

	job_start(&job);
	if (job.rank == 0)
		check_nccl(ncclGetUniqueId(&id));
	check(rail_broadcast(job.comm, &id, &id, sizeof(id), RAIL_U8, 0, NULL, NULL));
	check_nccl(ncclCommInitRank(&comm, job.ranks, id, job.rank));
	*rank = job.rank;
	*ranks = job.ranks;
	job_stop(&job);
}

static void stop(void)
{
	check_nccl(ncclCommDestroy(comm));
}

static void *allocate(size_t bytes)
{
	void *memory;

	check_nccl(ncclMemAlloc(&memory, bytes));
	return memory;
}

static void run(const struct call *call)
{
	static const ncclDataType_t types[] = { ncclFloat32, ncclBfloat16, ncclFloat16 };
	void *input = call->input, *output = call->output;
	ncclDataType_t type = types[call->element];
	size_t count = call->count;
	int peer = call->peer;

	switch (call->operation) {
	case ALLREDUCE:
		check_nccl(ncclAllReduce(input, output, count, type, ncclSum, comm, NULL));
		break;
	case ALLGATHER:
		check_nccl(ncclAllGather(input, output, count, type, comm, NULL));
		break;
	case REDUCE_SCATTER:
		check_nccl(ncclReduceScatter(input, output, count, type, ncclSum, comm, NULL));
		break;
	case ALLTOALL:
		check_nccl(ncclAlltoAll(input, output, count, type, comm, NULL));
		break;
	case BROADCAST:
		check_nccl(ncclBroadcast(input, output, count, type, peer, comm, NULL));
		break;
	case REDUCE:
		check_nccl(ncclReduce(input, output, count, type, ncclSum, peer, comm, NULL));
		break;
	case GATHER:
		check_nccl(ncclGather(input, output, count, type, peer, comm, NULL));
		break;
	case SCATTER:
		check_nccl(ncclScatter(input, output, count, type, peer, comm, NULL));
		break;
	case SEND:
		check_nccl(ncclSend(input, count, type, peer, comm, NULL));
		break;
	case RECEIVE:
		check_nccl(ncclRecv(output, count, type, peer, comm, NULL));
		break;
	}
}

static double max(double value)
{
	check_nccl(ncclAllReduce(&value, &value, 1, ncclFloat64, ncclMax, comm, NULL));
	return value;
}

const struct library nccl_library = {
	.name = "nccl", .start = start, .stop = stop, .allocate = allocate, .run = run, .max = max
};
