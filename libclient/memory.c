/*
 * rail_mem_alloc(): a client's table of allocations. Those on the host are sealed memfds that the
 * daemon, and a communicator's other members, can map.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libclient/device/memory.h"
#include "libclient/device/tender.h"
#include "plan/signature.h"

/* How many allocations begin at or before the address. */
static size_t position_after(const struct rail_client *client, const void *address)
{
	size_t low = 0, high = client->allocation_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if ((uintptr_t)client->allocations[middle]->base <= (uintptr_t)address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int memory_use(struct rail_client *client, const void *buffer, uint64_t bytes,
	       struct allocation **allocation)
{
	struct allocation *found;
	uint64_t offset;
	size_t after;
	int r = 0;

	pthread_mutex_lock(&client->memory_lock);
	after = position_after(client, buffer);
	found = after ? client->allocations[after - 1] : NULL;
	offset = found ? (uintptr_t)buffer - (uintptr_t)found->base : 0;
	if (found && offset + bytes <= found->bytes) {
		atomic_fetch_add(&found->users, 1);
		*allocation = found;
	} else if (found && offset < found->bytes) {
		r = error_set(RAIL_ERR_ARGUMENT,
			      "a buffer of %" PRIu64 " bytes at offset %" PRIu64
			      " runs past the end of its allocation of %" PRIu64
			      "; check the count",
			      bytes, offset, found->bytes);
	}
	pthread_mutex_unlock(&client->memory_lock);
	return r;
}

static int remember(struct rail_client *client, struct allocation *allocation)
{
	struct allocation **all;

	pthread_mutex_lock(&client->memory_lock);
	all = reallocarray(client->allocations, client->allocation_count + 1, sizeof(void *));
	if (all) {
		size_t at;

		client->allocations = all;
		at = position_after(client, allocation->base);
		memmove(all + at + 1, all + at, (client->allocation_count++ - at) * sizeof(void *));
		all[at] = allocation;
	}
	pthread_mutex_unlock(&client->memory_lock);
	return all ? 0 : error_from_errno(ENOMEM, "allocate memory");
}

/* A daemon that cannot be told has gone, and holds nothing. */
void memory_unregister(struct rail_client *client, const struct allocation *allocation)
{
	struct control_request request = { .kind = CONTROL_UNREGISTER,
					   .object.handle = allocation->handle };
	struct control_answer answer;

	if (allocation->handle)
		rpc_call(&client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, NULL, 0);
}

static void discard(struct rail_client *client, struct allocation *allocation)
{
	if (allocation->is_on_device) {
		resource_put(&device_memory_of(allocation)->resource);
		keeper_sweep();
		return;
	}
	memory_unregister(client, allocation);
	if (allocation->base)
		munmap(allocation->base, allocation->bytes);
	free(allocation);
}

/* The budget is charged first. The pages are then faulted in here, so that they count against this
 * process and not against whoever touches them first. */
static int create(struct rail_client *client, struct allocation *allocation)
{
	struct control_request request = { .kind = CONTROL_REGISTER,
					   .object.bytes = allocation->bytes };
	struct control_answer answer;
	int fd = sealed_memfd_create("railyard-memory", allocation->bytes), r;

	if (fd < 0)
		return error_from_errno(-fd, "create shared memory");
	r = rpc_call(&client->rpc, &request, fd, RPC_PATIENCE_NS, &answer, NULL, 0);
	if (r < 0) {
		close(fd);
		return error_from(&answer.fault);
	}
	allocation->handle = answer.object.handle;
	r = map_and_close(fd, allocation->bytes, (void **)&allocation->base);
	if (r >= 0)
		r = shared_memory_populate(allocation->base, allocation->bytes);
	return r < 0 ? error_from_errno(-r, "map shared memory") : 0;
}

static int check_request(const struct rail_client *client, size_t bytes, void **memory)
{
	int r = client_check(client);

	if (r < 0)
		return r;
	if (!memory)
		return error_null("memory");
	if (bytes > MAX_BUFFER_BYTES)
		return error_set(RAIL_ERR_ARGUMENT,
				 "cannot allocate %zu bytes: the limit for a buffer is 1 TiB",
				 bytes);
	return 0;
}

/* `result` is that of making the allocation. */
static int hand_out(struct rail_client *client, struct allocation *allocation, int result,
		    void **memory)
{
	int r = result < 0 ? result : remember(client, allocation);

	if (r < 0)
		discard(client, allocation);
	else
		*memory = allocation->base;
	return r;
}

int rail_mem_alloc_on_device(rail_client *client, size_t bytes, int ordinal, void **memory)
{
	struct device_memory *made = NULL;
	struct device *device = NULL;
	int r = check_request(client, bytes, memory);

	if (r >= 0)
		r = device_open(ordinal, &device);
	if (r >= 0)
		r = device_memory_new(client, device, MAX(bytes, 1), &made);
	return r < 0 ? r : hand_out(client, &made->allocation, device_memory_clear(made), memory);
}

int rail_mem_alloc(rail_client *client, size_t bytes, rail_mem_kind kind, void **memory)
{
	struct allocation *allocation;
	int r = check_request(client, bytes, memory);

	if (r < 0)
		return r;
	if (kind == RAIL_MEM_DEVICE) {
		r = gpu_current(error_slot());
		return r < 0 ? r : rail_mem_alloc_on_device(client, bytes, r, memory);
	}
	if (kind != RAIL_MEM_HOST)
		return error_set(RAIL_ERR_ARGUMENT,
				 "memory kind %d is unknown; use RAIL_MEM_HOST or RAIL_MEM_DEVICE",
				 (int)kind);
	allocation = calloc(1, sizeof(*allocation));
	if (!allocation)
		return error_from_errno(ENOMEM, "allocate memory");
	allocation->bytes = round_up(MAX(bytes, 1), (uint64_t)getpagesize());
	return hand_out(client, allocation, create(client, allocation), memory);
}

static int forget(struct rail_client *client, void *memory, struct allocation **out)
{
	size_t after = position_after(client, memory);
	struct allocation **all = client->allocations;

	if (!after || all[after - 1]->base != memory)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%p did not come from this client's rail_mem_alloc(), or has been "
				 "freed already",
				 memory);
	if (atomic_load(&all[after - 1]->users))
		return error_set(-EBUSY,
				 "a pending operation or a window uses the memory at %p; wait for "
				 "the one, or destroy the other",
				 memory);
	*out = all[after - 1];
	memmove(all + after - 1, all + after,
		(client->allocation_count-- - after) * sizeof(void *));
	return 0;
}

int rail_mem_free(rail_client *client, void *memory)
{
	struct allocation *allocation = NULL;
	int r = client_check(client);

	if (r < 0 || !memory)
		return r;
	tender_catch_up();
	pthread_mutex_lock(&client->memory_lock);
	r = forget(client, memory, &allocation);
	pthread_mutex_unlock(&client->memory_lock);
	if (!allocation)
		return r;
	if (allocation->is_on_device) {
		device_memory_await_work(device_memory_of(allocation));
		tender_catch_up();
	}
	discard(client, allocation);
	return r;
}

void memory_unmap_all(struct rail_client *client)
{
	size_t kept = 0;

	for (size_t i = 0; i < client->allocation_count; i++) {
		struct allocation *allocation = client->allocations[i];

		if (allocation->is_on_device) {
			resource_put(&device_memory_of(allocation)->resource);
		} else {
			munmap(allocation->base, allocation->bytes);
			client->allocations[kept++] = allocation;
		}
	}
	client->allocation_count = kept;
}

void memory_forget_all(struct rail_client *client)
{
	while (client->allocation_count)
		free(client->allocations[--client->allocation_count]);
	free(client->allocations);
}
