#include "libclient/nccl/api/group.h"

#include <pthread.h>
#include <stdlib.h>

#define FIRST_CAPACITY 16

static _Thread_local struct group {
	uint32_t depth;
	struct call *calls; /* kept from group to group, until the thread ends */
	size_t count, capacity;
	struct formation *first, *last;
	struct failure refusal;
} group;

/* Thread-local storage is slow to reach from a shared library; many programs never need to. */
static _Atomic bool ever_opened;
static pthread_key_t thread_end;
static bool has_thread_end;

static void free_calls(UNUSED void *value)
{
	free(group.calls);
	group.calls = NULL;
	group.count = group.capacity = 0;
}

__attribute__((constructor)) static void watch_thread_ends(void)
{
	has_thread_end = pthread_key_create(&thread_end, free_calls) == 0;
}

bool group_is_open(void)
{
	return atomic_load_explicit(&ever_opened, memory_order_relaxed) && group.depth > 0;
}

ncclResult_t group_note(ncclResult_t result)
{
	if (result && result != ncclInProgress && group.depth && !group.refusal.result)
		group.refusal = *latest_failure();
	return result;
}

static bool grow(void)
{
	size_t capacity = MAX(FIRST_CAPACITY, 2 * group.capacity);
	struct call *calls = reallocarray(group.calls, capacity, sizeof(*calls));

	if (!calls)
		return false;
	group.calls = calls;
	group.capacity = capacity;
	if (has_thread_end)
		pthread_setspecific(thread_end, &group);
	return true;
}

ncclResult_t group_add_call(const struct call *call)
{
	if (group.count == group.capacity && !grow()) {
		calls_drop(call, 1);
		return group_note(report_no_memory(call->function));
	}
	group.calls[group.count++] = *call;
	return ncclSuccess;
}

void group_add_formation(struct formation *formation)
{
	*(group.first ? &group.last->next : &group.first) = formation;
	group.last = formation;
}

void group_begin(void)
{
	atomic_store_explicit(&ever_opened, true, memory_order_relaxed);
	group.depth++;
}

static ncclResult_t run(const char *function)
{
	struct formation *formations = group.first;
	ncclResult_t result = ncclSuccess;
	size_t count = group.count;

	group.first = NULL;
	group.count = 0;
	if (group.refusal.result) {
		result = report_again(&group.refusal);
		group.refusal.result = ncclSuccess;
		formations_abandon(formations);
	} else if (formations) {
		result = formations_run(formations);
	}
	if (result && result != ncclInProgress)
		calls_drop(group.calls, count);
	else if (count)
		result = calls_run(function, group.calls, count) ?: result;
	return result;
}

ncclResult_t group_end(const char *function)
{
	if (!group.depth)
		return report(ncclInvalidUsage, function,
			      "this thread has no open group; call ncclGroupStart first");
	return --group.depth ? ncclSuccess : run(function);
}

void group_cancel(void)
{
	if (!group.depth)
		return;
	group.refusal = *latest_failure();
	group_end(__func__);
}

ncclResult_t ncclGroupStart(void)
{
	group_begin();
	return ncclSuccess;
}
PROFILING_TWIN(ncclGroupStart);

ncclResult_t ncclGroupEnd(void)
{
	return group_end(__func__);
}
PROFILING_TWIN(ncclGroupEnd);
