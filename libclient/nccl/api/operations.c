/* The operations' entry points. Each describes its call; nothing else. */
#include "libclient/nccl/api/call.h"
#include "libclient/nccl/api/cuda.h"
#include "libclient/nccl/api/group.h"
#include "libclient/nccl/api/report.h"

/* A collective's config tunes GPU kernels, so there is nothing in it to read. */
static OUT_OF_LINE ncclResult_t submit_in_full(struct call *call, const ncclCollConfig_t *config)
{
	ncclResult_t result = ncclSuccess;

	if (config)
		result = check_struct(call->function, config, "NCCL_COLLCONFIG_INITIALIZER");
	if (!result)
		result = call_open(call);
	if (result)
		return group_note(result);
	return group_is_open() ? group_add_call(call) : call_run(call);
}

/* Whether it is sound but for its communicator and rank, and is just one blocking call of
 * librail's.
 */
static inline bool is_plain(const struct call *call)
{
	return !call->stream && (unsigned)call->type < ncclNumTypes &&
	       (unsigned)call->op < ncclNumOps && !call_averages_integers(call) &&
	       !group_is_open() && !cuda_is_loaded();
}

/* Each entry point has its own copy, in which a plain call's arguments stay in registers. */
static ncclResult_t submit(struct call call, const ncclCollConfig_t *config)
{
	ncclResult_t result;
	struct call copy;

	if (!config && is_plain(&call)) {
		result = comm_begin_operation(call.function, call.comm);
		if (result)
			return result;
		if ((unsigned)call.rank < (unsigned)call.comm->size) {
			int r = call_post_with(&call, (rail_op)call.op, NULL);

			result = r < 0 ? report_rail(r, call.function, call.comm->client)
				       : ncclSuccess;
			comm_end_operation(call.comm);
			return result;
		}
		comm_end_operation(call.comm);
	}
	copy = call;
	return submit_in_full(&copy, config);
}

#define SUBMIT(config, ...) \
	submit((struct call){ __func__, comm, count, type, __VA_ARGS__, .stream = stream }, config)

FLATTEN ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
				   ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_ALLREDUCE, .send = send, .recv = recv, .op = op);
}
PROFILING_TWIN(ncclAllReduce);

FLATTEN ncclResult_t ncclAllReduceConfig(const void *send, void *recv, size_t count,
					 ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
					 cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_ALLREDUCE, .send = send, .recv = recv, .op = op);
}
PROFILING_TWIN(ncclAllReduceConfig);

FLATTEN ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
				ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_REDUCE, .send = send, .recv = recv, .op = op, .rank = root);
}
PROFILING_TWIN(ncclReduce);

FLATTEN ncclResult_t ncclReduceConfig(const void *send, void *recv, size_t count,
				      ncclDataType_t type, ncclRedOp_t op, int root,
				      ncclComm_t comm, cudaStream_t stream,
				      const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_REDUCE, .send = send, .recv = recv, .op = op, .rank = root);
}
PROFILING_TWIN(ncclReduceConfig);

FLATTEN ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count,
				       ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
				       cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_REDUCE_SCATTER, .send = send, .recv = recv, .op = op);
}
PROFILING_TWIN(ncclReduceScatter);

FLATTEN ncclResult_t ncclReduceScatterConfig(const void *send, void *recv, size_t count,
					     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
					     cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_REDUCE_SCATTER, .send = send, .recv = recv, .op = op);
}
PROFILING_TWIN(ncclReduceScatterConfig);

FLATTEN ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
				   int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_BROADCAST, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclBroadcast);

FLATTEN ncclResult_t ncclBroadcastConfig(const void *send, void *recv, size_t count,
					 ncclDataType_t type, int root, ncclComm_t comm,
					 cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_BROADCAST, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclBroadcastConfig);

FLATTEN ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type,
				int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_GATHER, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclGather);

FLATTEN ncclResult_t ncclGatherConfig(const void *send, void *recv, size_t count,
				      ncclDataType_t type, int root, ncclComm_t comm,
				      cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_GATHER, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclGatherConfig);

FLATTEN ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
				 int root, ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_SCATTER, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclScatter);

FLATTEN ncclResult_t ncclScatterConfig(const void *send, void *recv, size_t count,
				       ncclDataType_t type, int root, ncclComm_t comm,
				       cudaStream_t stream, const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_SCATTER, .send = send, .recv = recv, .rank = root);
}
PROFILING_TWIN(ncclScatterConfig);

FLATTEN ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
				   ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_ALLGATHER, .send = send, .recv = recv);
}
PROFILING_TWIN(ncclAllGather);

FLATTEN ncclResult_t ncclAllGatherConfig(const void *send, void *recv, size_t count,
					 ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
					 const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_ALLGATHER, .send = send, .recv = recv);
}
PROFILING_TWIN(ncclAllGatherConfig);

FLATTEN ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
				  ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_ALLTOALL, .send = send, .recv = recv);
}
PROFILING_TWIN(ncclAlltoAll);

FLATTEN ncclResult_t ncclAlltoAllConfig(const void *send, void *recv, size_t count,
					ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
					const ncclCollConfig_t *config)
{
	return SUBMIT(config, CALL_ALLTOALL, .send = send, .recv = recv);
}
PROFILING_TWIN(ncclAlltoAllConfig);

FLATTEN ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root,
			       ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_BROADCAST, .send = buffer, .recv = buffer, .rank = root);
}
PROFILING_TWIN(ncclBcast);

FLATTEN ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
			      ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_SEND, .send = send, .rank = peer);
}
PROFILING_TWIN(ncclSend);

FLATTEN ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer,
			      ncclComm_t comm, cudaStream_t stream)
{
	return SUBMIT(NULL, CALL_RECV, .recv = recv, .rank = peer);
}
PROFILING_TWIN(ncclRecv);
