/*
 * The two functions of a torch.cuda.CUDAPluggableAllocator, on rail_mem_alloc_on_device(). torch
 * calls them from any thread, without the GIL, and until the process ends.
 */
#include "libclient/python/core/core.h"

#include <stdatomic.h>
#include <unistd.h>

#define BUSY_POLL_US 200

/* Newest first. A process that outlives a daemon has had several, and none of them ever ends. */
static struct lender {
	struct lender *older;
	rail_client *client;
} * _Atomic newest;

RAIL_API void *railyard_pool_allocate(size_t bytes, int device, void *stream);
RAIL_API void railyard_pool_free(void *memory, size_t bytes, int device, void *stream);

/* torch reports NULL as a lack of memory. */
void *railyard_pool_allocate(size_t bytes, int device, UNUSED void *stream)
{
	struct lender *lender = newest;
	void *memory = NULL;

	if (lender)
		rail_mem_alloc_on_device(lender->client, bytes, device, &memory);
	return memory;
}

/* torch counts on a free to wait for the memory's queued work, as cudaFree() does. */
void railyard_pool_free(void *memory, UNUSED size_t bytes, UNUSED int device, UNUSED void *stream)
{
	int r = RAIL_ERR_ARGUMENT;

	for (struct lender *lender = newest; lender && r < 0; lender = lender->older)
		while ((r = rail_mem_free(lender->client, memory)) == -EBUSY)
			usleep(BUSY_POLL_US);
}

PyObject *client_serve_pool(PyObject *client, UNUSED PyObject *none)
{
	rail_client *handle = ((struct client *)client)->handle;
	struct lender *lender = newest;

	if (lender && lender->client == handle)
		Py_RETURN_NONE;
	lender = malloc(sizeof(*lender));
	if (!lender)
		return PyErr_NoMemory();
	*lender = (struct lender){ newest, handle };
	Py_INCREF(client);
	newest = lender;
	Py_RETURN_NONE;
}
