/* One collective, send or receive: its checks, and its way through librail. */
#pragma once

#include "libclient/nccl/api/comm.h"
#include "libclient/nccl/api/operators.h"

enum call_kind {
	CALL_ALLREDUCE,
	CALL_REDUCE,
	CALL_REDUCE_SCATTER,
	CALL_BROADCAST,
	CALL_GATHER,
	CALL_SCATTER,
	CALL_ALLGATHER,
	CALL_ALLTOALL,
	CALL_SEND,
	CALL_RECV,
};

struct call {
	const char *function;
	struct ncclComm *comm;
	size_t count;
	ncclDataType_t type;
	enum call_kind kind;
	const void *send;
	void *recv;
	ncclRedOp_t op;
	int rank; /* the root or the peer */

	struct factor factor; /* a copy, since a program may destroy its operator within a group */

	cudaStream_t stream;
	struct gpu *gpu; /* NULL if the call blocks, and the rest does not apply */
	bool is_captured, scalar_is_on_device;
	uint64_t capture; /* its id */
	void *recv_for_kernels;
};

/* NCCL's sum wraps before it is divided, where RAIL_AVG's does not. */
static inline bool call_averages_integers(const struct call *call)
{
	return call->op == ncclAvg && call->type < ncclFloat16;
}

static inline bool call_leaves_a_sum(const struct call *call)
{
	return call_averages_integers(call) && call->count &&
	       (call->kind != CALL_REDUCE || call->rank == call->comm->rank);
}

static inline int call_post_with(const struct call *call, rail_op op, const rail_options *options)
{
	rail_comm *comm = call->comm->rail;
	rail_type type = (rail_type)call->type;
	const void *send = call->send;
	void *recv = call->recv;
	size_t count = call->count;

	switch (call->kind) {
	case CALL_ALLREDUCE:
		return rail_allreduce(comm, send, recv, count, type, op, options, NULL);
	case CALL_REDUCE:
		return rail_reduce(comm, send, recv, count, type, op, call->rank, options, NULL);
	case CALL_REDUCE_SCATTER:
		return rail_reduce_scatter(comm, send, recv, count, type, op, options, NULL);
	case CALL_BROADCAST:
		return rail_broadcast(comm, send, recv, count, type, call->rank, options, NULL);
	case CALL_GATHER:
		return rail_gather(comm, send, recv, count, type, call->rank, options, NULL);
	case CALL_SCATTER:
		return rail_scatter(comm, send, recv, count, type, call->rank, options, NULL);
	case CALL_ALLGATHER:
		return rail_allgather(comm, send, recv, count, type, options, NULL);
	case CALL_ALLTOALL:
		return rail_alltoall(comm, send, recv, count, type, options, NULL);
	case CALL_SEND:
		return rail_send(comm, send, count, type, call->rank, 0, options, NULL);
	case CALL_RECV:
		break;
	}
	return rail_recv(comm, recv, count, type, call->rank, 0, options, NULL);
}

/* Checks the call. On success it holds the communicator until calls_run() or calls_drop(). */
ncclResult_t call_open(struct call *call);
/* Posts them together, and returns when those that are on no stream have ended. */
ncclResult_t calls_run(const char *function, const struct call *calls, size_t count);
ncclResult_t call_run(const struct call *call);
void calls_drop(const struct call *calls, size_t count);
