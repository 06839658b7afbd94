#include "libclient/nccl/api/call.h"

#include "libclient/nccl/api/cuda.h"
#include "libclient/nccl/api/streams.h"

_Static_assert((int)ncclNumTypes == RAIL_F8E5M2 + 1, "types are passed on as they are");
_Static_assert((int)ncclAvg == RAIL_AVG, "and so are the built-in operators");

static ncclResult_t check(struct call *call)
{
	struct ncclComm *comm = call->comm;
	ncclResult_t result = check_type(call->function, call->type);

	if (result)
		return result;
	if (call->rank < 0 || call->rank >= comm->size)
		return report(
			ncclInvalidArgument, call->function, "%s %d is not a rank; use 0 to %d",
			call->kind >= CALL_SEND ? "peer" : "root", call->rank, comm->size - 1);
	if ((unsigned)call->op < ncclNumOps)
		return ncclSuccess;
	return operator_read(call->function, comm, call->op, call->type, &call->factor);
}

ncclResult_t call_open(struct call *call)
{
	ncclResult_t result = comm_begin_operation(call->function, call->comm);

	if (!result && (result = check(call) ?: streams_place(call)))
		comm_end_operation(call->comm);
	return result;
}

static rail_op op_of(const struct call *call)
{
	if (call->op >= ncclNumOps)
		return RAIL_PREMUL_SUM;
	return call_averages_integers(call) ? RAIL_SUM : (rail_op)call->op;
}

/* The GPU's context says whose default stream is meant. Without it, librail finds the cause. */
static OUT_OF_LINE int post_on_stream(const struct call *call, rail_op op, rail_options *options)
{
	struct gpu_scope scope = { 0 };
	struct fault ignored;
	bool entered = gpu_enter(call->gpu, &scope, &ignored) == 0;
	int r;

	options->flags = RAIL_ON_STREAM;
	if (call->kind < CALL_SEND)
		options->flags |= RAIL_IN_SLICES;
	if (call->scalar_is_on_device)
		options->flags |= RAIL_SCALAR_ON_DEVICE;
	options->stream = call->stream;
	r = call_post_with(call, op, options);
	if (entered)
		gpu_leave(&scope);
	return r;
}

static int post(const struct call *call)
{
	rail_op op = op_of(call);
	rail_options options;

	if (!call->gpu && op != RAIL_PREMUL_SUM)
		return call_post_with(call, op, NULL);
	options = (rail_options){ .size = sizeof(options) };
	if (op == RAIL_PREMUL_SUM)
		options.scalar = call->factor.place ?: &call->factor.value;
	return call->gpu ? post_on_stream(call, op, &options) : call_post_with(call, op, &options);
}

/* librail notes a refusal within its group, and its end then posts nothing. */
static int post_together(const struct call *calls, size_t count)
{
	rail_group_begin();
	for (size_t i = 0; i < count; i++)
		post(&calls[i]);
	return rail_group_end(NULL);
}

static ncclResult_t post_all(const char *function, const struct call *calls, size_t count)
{
	int r = count == 1 ? post(calls) : post_together(calls, count);

	if (r == RAIL_ERR_LIMIT && count > RAIL_MAX_MESSAGES)
		return report(ncclInvalidUsage, function,
			      "the group is too large, so none of it ran; split it (%s)",
			      rail_last_error());
	return r < 0 ? report_rail(r, function, calls->comm->client) : ncclSuccess;
}

/* Where a group repeats an average, as benchmarks do, the buffer holds only one sum. */
static ncclResult_t complete(const struct call *call, const struct call *group, size_t count)
{
	if (!call_leaves_a_sum(call))
		return ncclSuccess;
	for (const struct call *later = call + 1; later < group + count; later++)
		if (later->recv == call->recv && call_leaves_a_sum(later))
			return ncclSuccess;
	if (call->gpu)
		return streams_divide(call, group, count);
	divide_integers(call->recv, call->count, call->type, call->comm->size);
	return ncclSuccess;
}

ncclResult_t calls_run(const char *function, const struct call *calls, size_t count)
{
	ncclResult_t result = ncclSuccess;
	bool uses_streams = false;

	for (size_t i = 0; i < count; i++)
		uses_streams |= calls[i].gpu != NULL;
	if (uses_streams)
		result = streams_follow_last(calls, count);
	if (!result)
		result = post_all(function, calls, count);
	for (size_t i = 0; i < count && !result; i++)
		result = complete(&calls[i], calls, count);
	if (uses_streams && !result)
		result = streams_mark_last(calls, count);
	calls_drop(calls, count);
	return result;
}

FLATTEN ncclResult_t call_run(const struct call *call)
{
	return calls_run(call->function, call, 1);
}

void calls_drop(const struct call *calls, size_t count)
{
	for (size_t i = 0; i < count; i++)
		comm_end_operation(calls[i].comm);
}
