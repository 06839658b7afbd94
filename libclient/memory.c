/* rail_mem_alloc(): sealed memfds that the daemon, and a communicator's other members, can map. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libclient/client.h"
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

static void discard(struct allocation *allocation)
{
	if (allocation->base)
		munmap(allocation->base, allocation->bytes);
	free(allocation);
}

/* A daemon that cannot be told has gone, and holds nothing. */
static void unregister(struct rail_client *client, struct allocation *allocation)
{
	struct control_request request = { .kind = CONTROL_UNREGISTER,
					   .object.handle = allocation->handle };
	struct control_answer answer;

	if (allocation->handle)
		rpc_call(&client->rpc, &request, -1, RPC_PATIENCE_NS, &answer, NULL, 0);
	discard(allocation);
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

int rail_mem_alloc(rail_client *client, size_t bytes, rail_mem_kind kind, void **memory)
{
	struct allocation *allocation;
	int r = client_check(client);

	if (r < 0)
		return r;
	if (!memory)
		return error_null("memory");
	if (kind != RAIL_MEM_HOST)
		return error_set(RAIL_ERR_ARGUMENT, "memory kind %d is unknown; use RAIL_MEM_HOST",
				 (int)kind);
	if (bytes > MAX_BUFFER_BYTES)
		return error_set(RAIL_ERR_ARGUMENT,
				 "cannot allocate %zu bytes: the limit for a buffer is 1 TiB",
				 bytes);
	allocation = calloc(1, sizeof(*allocation));
	if (!allocation)
		return error_from_errno(ENOMEM, "allocate memory");
	allocation->bytes = round_up(MAX(bytes, 1), (uint64_t)getpagesize());
	r = create(client, allocation);
	if (r >= 0)
		r = remember(client, allocation);
	if (r < 0) {
		unregister(client, allocation);
		return r;
	}
	*memory = allocation->base;
	return 0;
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
				 "a pending operation uses the memory at %p; wait for it first",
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
	pthread_mutex_lock(&client->memory_lock);
	r = forget(client, memory, &allocation);
	pthread_mutex_unlock(&client->memory_lock);
	if (allocation)
		unregister(client, allocation);
	return r;
}

void memory_unmap_all(struct rail_client *client)
{
	for (size_t i = 0; i < client->allocation_count; i++)
		munmap(client->allocations[i]->base, client->allocations[i]->bytes);
}

void memory_forget_all(struct rail_client *client)
{
	while (client->allocation_count)
		free(client->allocations[--client->allocation_count]);
	free(client->allocations);
}
