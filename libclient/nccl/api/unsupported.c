/*
 * The functions that are exported only so that programs load; docs/nccl.md lists them. They read no
 * argument, so they declare none.
 */
#include "libclient/nccl/api/group.h"

#define RESIZE "create a new communicator"
#define ONE_SIDED "use ncclSend and ncclRecv"
#define NEEDS_GPU "the device API needs NVIDIA's library"
#define SUSPENDING "destroy the communicator to release its GPU memory"
#define PARAMETERS "it has none of NCCL's parameters"

static ncclResult_t refuse(const char *function, const char *advice)
{
	return group_note(report(ncclInvalidUsage, function,
				 "this function is not supported by Railyard's libnccl; %s",
				 advice));
}

#define EXPORT(type, name, body)  \
	RAIL_API type name(void); \
	type name(void)           \
	{                         \
		body;             \
	}                         \
	PROFILING_TWIN(name)
#define UNSUPPORTED(name, advice) EXPORT(ncclResult_t, name, return refuse(#name, advice))
/* For those with no way to return an error. */
#define UNSUPPORTED_GIVING_ZERO(type, name, advice) \
	EXPORT(type, name, refuse(#name, advice); return (type){ 0 })

UNSUPPORTED(ncclCommGrow, RESIZE);
UNSUPPORTED(ncclCommGetUniqueId, RESIZE);
UNSUPPORTED(ncclCommRevoke, "use ncclCommAbort");

UNSUPPORTED(ncclPutSignal, ONE_SIDED);
UNSUPPORTED(ncclSignal, ONE_SIDED);
UNSUPPORTED(ncclWaitSignal, ONE_SIDED);

UNSUPPORTED(ncclCommSuspend, SUSPENDING);
UNSUPPORTED(ncclCommResume, SUSPENDING);
UNSUPPORTED(ncclDevCommCreate, NEEDS_GPU);
UNSUPPORTED(ncclDevCommDestroy, NEEDS_GPU);
UNSUPPORTED(ncclGetLsaDevicePointer, NEEDS_GPU);
UNSUPPORTED(ncclGetLsaMultimemDevicePointer, NEEDS_GPU);
UNSUPPORTED(ncclGetMultimemDevicePointer, NEEDS_GPU);
UNSUPPORTED(ncclGetPeerDevicePointer, NEEDS_GPU);
UNSUPPORTED(ncclGetCftDeviceLeInfo, NEEDS_GPU);
UNSUPPORTED(ncclGetMultimemDeviceLeInfo, NEEDS_GPU);
UNSUPPORTED(ncclGetPeerDeviceLeInfo, NEEDS_GPU);
UNSUPPORTED(ncclCftBarrierCreateRequirement, NEEDS_GPU);
UNSUPPORTED(ncclGinBarrierCreateRequirement, NEEDS_GPU);
UNSUPPORTED(ncclGinInboxA2ACreateRequirement, NEEDS_GPU);
UNSUPPORTED(ncclGinOutboxCreateRequirement, NEEDS_GPU);
UNSUPPORTED(ncclLLA2ACreateRequirement, NEEDS_GPU);
UNSUPPORTED(ncclLsaBarrierCreateRequirement, NEEDS_GPU);
UNSUPPORTED_GIVING_ZERO(int, ncclLLA2ACalcSlots, NEEDS_GPU);
UNSUPPORTED_GIVING_ZERO(ncclTeam_t, ncclTeamCft, NEEDS_GPU);
UNSUPPORTED_GIVING_ZERO(ncclTeam_t, ncclTeamCftMultimem, NEEDS_GPU);

UNSUPPORTED(ncclParamBind, PARAMETERS);
UNSUPPORTED(ncclParamGet, PARAMETERS);
UNSUPPORTED(ncclParamGetI8, PARAMETERS);
UNSUPPORTED(ncclParamGetI16, PARAMETERS);
UNSUPPORTED(ncclParamGetI32, PARAMETERS);
UNSUPPORTED(ncclParamGetI64, PARAMETERS);
UNSUPPORTED(ncclParamGetU8, PARAMETERS);
UNSUPPORTED(ncclParamGetU16, PARAMETERS);
UNSUPPORTED(ncclParamGetU32, PARAMETERS);
UNSUPPORTED(ncclParamGetU64, PARAMETERS);
UNSUPPORTED(ncclParamGetStr, PARAMETERS);
UNSUPPORTED(ncclParamGetParameter, PARAMETERS);
UNSUPPORTED(ncclParamGetAllParameterKeys, PARAMETERS);
EXPORT(void, ncclParamDumpAll, refuse("ncclParamDumpAll", PARAMETERS));

/* It stands in for ncclGroupEnd(), so it must still close the group. */
static ncclResult_t refuse_simulation(void)
{
	ncclResult_t result = refuse("ncclGroupSimulateEnd", "time a real ncclGroupEnd");

	group_cancel();
	return result;
}

EXPORT(ncclResult_t, ncclGroupSimulateEnd, return refuse_simulation());

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
	ncclResult_t result =
		config ? check_struct(__func__, config, "NCCL_ENCRYPTION_CONFIG_INITIALIZER")
		       : report_null(__func__, "config");

	if (result ||
	    (config->size >= sizeof(*config) && config->mode == NCCL_ENCRYPTION_MODE_NONE))
		return result;
	return refuse(__func__, "traffic between nodes is not encrypted");
}
PROFILING_TWIN(ncclSetEncryption);
