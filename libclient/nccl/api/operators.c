#include "libclient/nccl/api/operators.h"

#include <stdlib.h>
#include <string.h>

#include "base/element.h"
#include "libclient/nccl/api/cuda.h"

struct premultiplier {
	struct belonging belonging;
	ncclDataType_t type;
	struct factor factor;
};

/* Unique in the process, so that a destroyed operator, or another communicator's, is refused. */
static ncclRedOp_t next_handle(void)
{
	static _Atomic uint64_t created;

	return (ncclRedOp_t)(ncclNumOps + created++ % (ncclMaxRedOp - ncclNumOps));
}

static ncclResult_t refuse_unknown(const char *function, ncclRedOp_t op)
{
	return report(ncclInvalidArgument, function,
		      "operator %d was not created on this communicator, or has been destroyed",
		      (int)op);
}

static ncclResult_t check_readable(const char *function, const void *scalar)
{
	struct gpu_pointer_info info;
	ncclResult_t result = cuda_classify(function, scalar, &info);

	if (result || info.kind != GPU_POINTER_DEVICE)
		return result;
	return report(ncclInvalidArgument, function,
		      "the scalar at %p is in GPU memory; use ncclScalarDevice", scalar);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
				      ncclScalarResidence_t residence, ncclComm_t comm)
{
	struct premultiplier *created;
	ncclResult_t result;

	if (!op || !scalar)
		return report_null(__func__, op ? "scalar" : "op");
	if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate)
		return report(ncclInvalidArgument, __func__,
			      "residence %d is unknown; use ncclScalarHostImmediate",
			      (int)residence);
	if ((result = check_type(__func__, type)) ||
	    (residence != ncclScalarDevice && (result = check_readable(__func__, scalar))) ||
	    (result = comm_hold_ready(__func__, comm)))
		return result;
	created = calloc(1, sizeof(*created));
	if (created) {
		created->type = type;
		if (residence == ncclScalarDevice)
			created->factor.place = scalar;
		else
			memcpy(&created->factor.value, scalar, rail_type_size((rail_type)type));
		*op = next_handle();
		belongings_add(&comm->operators, &created->belonging, *op);
	}
	comm_release(comm);
	return created ? ncclSuccess : report_no_memory(__func__);
}
PROFILING_TWIN(ncclRedOpCreatePreMulSum);

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
	ncclResult_t result = comm_hold(__func__, comm);

	if (result)
		return result;
	if (!belongings_free(&comm->operators, op))
		result = refuse_unknown(__func__, op);
	comm_release(comm);
	return result;
}
PROFILING_TWIN(ncclRedOpDestroy);

ncclResult_t operator_read(const char *function, struct ncclComm *comm, ncclRedOp_t op,
			   ncclDataType_t type, struct factor *factor)
{
	struct premultiplier found;

	if (!belongings_read(&comm->operators, op, &found, sizeof(found)))
		return refuse_unknown(function, op);
	if (found.type != type)
		return report(ncclInvalidArgument, function,
			      "the operator was created for %s, but the data is %s",
			      element_name((enum element_type)found.type),
			      element_name((enum element_type)type));
	*factor = found.factor;
	return ncclSuccess;
}

/* Exact for any value of up to 32 bits, and quicker than a division. */
static int64_t times_reciprocal(int64_t value, uint64_t reciprocal)
{
	int64_t magnitude = (int64_t)((unsigned __int128)reciprocal * (uint64_t)llabs(value) >> 64);

	return value < 0 ? -magnitude : magnitude;
}

#define REPLACE_EACH(element, quotient)                         \
	for (char *at = data; count--; at += sizeof(element)) { \
		element value;                                  \
                                                                \
		memcpy(&value, at, sizeof(value));              \
		value = (element)(quotient);                    \
		memcpy(at, &value, sizeof(value));              \
	}

void divide_integers(void *data, size_t count, ncclDataType_t type, int divisor)
{
	uint64_t reciprocal = UINT64_MAX / (uint64_t)divisor + 1; /* 2^64 / divisor, rounded up */

	if (divisor == 1)
		return;
	switch (type) {
	case ncclInt8:
		REPLACE_EACH(int8_t, times_reciprocal(value, reciprocal))
		break;
	case ncclUint8:
		REPLACE_EACH(uint8_t, times_reciprocal(value, reciprocal))
		break;
	case ncclInt32:
		REPLACE_EACH(int32_t, times_reciprocal(value, reciprocal))
		break;
	case ncclUint32:
		REPLACE_EACH(uint32_t, times_reciprocal(value, reciprocal))
		break;
	case ncclInt64:
		REPLACE_EACH(int64_t, value / divisor)
		break;
	default:
		REPLACE_EACH(uint64_t, value / (uint64_t)divisor)
	}
}
