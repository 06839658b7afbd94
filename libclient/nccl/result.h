/* NCCL's result codes, and which of them a librail result becomes. */
#pragma once

#include <railyard/rail.h>

typedef enum {
	ncclSuccess,
	ncclUnhandledCudaError,
	ncclSystemError,
	ncclInternalError,
	ncclInvalidArgument,
	ncclInvalidUsage,
	ncclRemoteError,
	ncclInProgress,
	ncclTimeout,
	ncclNumResults,
} ncclResult_t;

/* A timeout is a remote error too: ncclTimeout is unknown to programs built against older NCCLs. */
static inline ncclResult_t result_from_rail(int result)
{
	switch (result) {
	case RAIL_ERR_ARGUMENT:
		return ncclInvalidArgument;
	case RAIL_ERR_FORKED:
	case RAIL_ERR_MISMATCH:
	case -EBUSY:
	case -EEXIST: /* two processes claim one rank */
		return ncclInvalidUsage;
	case RAIL_ERR_NO_GPU:
	case RAIL_ERR_GPU:
		return ncclUnhandledCudaError;
	case RAIL_ERR_RANK_DEAD:
	case RAIL_ERR_TIMEOUT:
	case RAIL_ERR_LINK:
	case RAIL_ERR_ABORTED:
		return ncclRemoteError;
	default:
		return result < 0 ? ncclSystemError : ncclSuccess;
	}
}
