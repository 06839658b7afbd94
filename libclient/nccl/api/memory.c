/* ncclMemAlloc(), and registration. */
#include <stdlib.h>
#include <unistd.h>

#include "base/map.h"
#include "libclient/nccl/api/comm.h"
#include "libclient/nccl/api/cuda.h"
#include "libclient/nccl/api/lock.h"
#include "libclient/nccl/attachment.h"

#define BUSY_POLL_US 200

/* Each allocation's client, by address: a process that outlives a daemon has had several. */
static struct map owners;

static bool remember(void *memory, rail_client *client)
{
	int r;

	library_lock();
	r = map_put(&owners, (uintptr_t)memory, client);
	library_unlock();
	return r >= 0;
}

ncclResult_t ncclMemAlloc(void **memory, size_t bytes)
{
	rail_mem_kind kind = cuda_is_in_use() ? RAIL_MEM_DEVICE : RAIL_MEM_HOST;
	rail_client *client;
	void *allocated;
	int r;

	if (!memory)
		return report_null(__func__, "ptr");
	if ((r = attachment_get(&client)) < 0 ||
	    (r = rail_mem_alloc(client, bytes, kind, &allocated)) < 0)
		return report_rail(r, __func__, NULL);
	if (!remember(allocated, client)) {
		rail_mem_free(client, allocated);
		return report_no_memory(__func__);
	}
	*memory = allocated;
	return ncclSuccess;
}
PROFILING_TWIN(ncclMemAlloc);

/* As cudaFree() does, this waits for the operations that are queued on GPU memory. */
static int free_once_idle(rail_client *client, void *memory)
{
	struct gpu_pointer_info info;
	struct fault ignored;
	bool is_on_gpu =
		gpu_classify(memory, &info, &ignored) < 0 || info.kind == GPU_POINTER_DEVICE;
	int r;

	while ((r = rail_mem_free(client, memory)) == -EBUSY && is_on_gpu)
		usleep(BUSY_POLL_US);
	return r;
}

ncclResult_t ncclMemFree(void *memory)
{
	rail_client *client;
	int r;

	if (!memory)
		return ncclSuccess;
	/* Forgotten first, since another thread may get the address as soon as it is free. */
	library_lock();
	client = map_remove(&owners, (uintptr_t)memory);
	library_unlock();
	if (!client)
		return report(ncclInvalidArgument, __func__,
			      "%p did not come from ncclMemAlloc, or has been freed already",
			      memory);
	r = free_once_idle(client, memory);
	if (r == -EBUSY)
		remember(memory, client);
	return report_rail(r, __func__, NULL);
}
PROFILING_TWIN(ncclMemFree);

/* Only a record: memory from ncclMemAlloc() moves without a copy anyway, and no other can. */
struct registration {
	struct belonging belonging;
	void *buffer;
};

static ncclResult_t register_buffer(const char *function, struct ncclComm *comm, void *buffer,
				    size_t bytes, void **handle)
{
	struct registration *registration;
	ncclResult_t result;

	if (!handle)
		return report_null(function, "handle");
	if (!buffer && bytes)
		return report_null(function, "buff");
	if ((result = comm_hold_ready(function, comm)))
		return result;
	registration = malloc(sizeof(*registration));
	if (registration) {
		registration->buffer = buffer;
		belongings_add(&comm->registrations, &registration->belonging,
			       (uintptr_t)registration);
		*handle = registration;
	}
	comm_release(comm);
	return registration ? ncclSuccess : report_no_memory(function);
}

static ncclResult_t refuse_handle(const char *function, const void *handle)
{
	return report(ncclInvalidUsage, function,
		      "%p was not registered with this communicator, or has been deregistered",
		      handle);
}

static ncclResult_t deregister(const char *function, struct ncclComm *comm, void *handle)
{
	ncclResult_t result = comm_hold(function, comm);

	if (result)
		return result;
	if (handle && !belongings_free(&comm->registrations, (uintptr_t)handle))
		result = refuse_handle(function, handle);
	comm_release(comm);
	return result;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle)
{
	return register_buffer(__func__, comm, buffer, bytes, handle);
}
PROFILING_TWIN(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
	return deregister(__func__, comm, handle);
}
PROFILING_TWIN(ncclCommDeregister);

/* To collectives a window is a hint. The calls that would reach into one are unsupported. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
				    ncclWindow_t *window, UNUSED int flags)
{
	void *handle = NULL;
	ncclResult_t result;

	if (!window)
		return report_null(__func__, "win");
	result = register_buffer(__func__, comm, buffer, bytes, &handle);
	*window = handle;
	return result;
}
PROFILING_TWIN(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
	return deregister(__func__, comm, window);
}
PROFILING_TWIN(ncclCommWindowDeregister);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer)
{
	ncclResult_t result = buffer ? comm_hold(__func__, comm) : report_null(__func__, "ptr");
	struct registration found;

	if (result)
		return result;
	if (belongings_read(&comm->registrations, (uintptr_t)window, &found, sizeof(found)))
		*buffer = found.buffer;
	else
		result = refuse_handle(__func__, window);
	comm_release(comm);
	return result;
}
PROFILING_TWIN(ncclWinGetUserPtr);
