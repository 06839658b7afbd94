#include "libclient/device/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct device_memory *device_memory_of(struct allocation *allocation)
{
	return CONTAINER_OF(allocation, struct device_memory, allocation);
}

static void dispose_of_device_memory(struct resource *resource)
{
	struct device_memory *memory = CONTAINER_OF(resource, struct device_memory, resource);
	struct rail_client *client = memory->client;

	pthread_mutex_lock(&client->detach_lock);
	if (!client->is_detached)
		memory_unregister(client, &memory->allocation);
	pthread_mutex_unlock(&client->detach_lock);
	gpu_memory_free(&memory->memory);
	client_unref(client);
	free(memory);
}

/* Without a dma-buf the daemon stages what crosses the network. */
static int register_with_daemon(struct device_memory *memory)
{
	const struct gpu *gpu = memory->device->gpu;
	struct control_request request = { .kind = CONTROL_REGISTER_DEVICE,
					   .device_memory.object.bytes = memory->memory.bytes };
	struct control_fds fds = { 1, { gpu_memory_export(&memory->memory, error_slot()) } };
	struct control_answer answer;
	int r;

	if (fds.fds[0] < 0)
		return fds.fds[0];
	fds.fds[1] =
		gpu_export_dmabuf(gpu, memory->memory.address, memory->memory.bytes, &answer.fault);
	fds.count += fds.fds[1] >= 0;
	memcpy(request.device_memory.gpu, gpu->info.uuid.bytes, sizeof(request.device_memory.gpu));
	r = rpc_call_with(&memory->client->rpc, &request, &fds, &answer);
	control_fds_close(&fds);
	if (r < 0)
		return error_from(&answer.fault);
	memory->allocation.handle = answer.object.handle;
	return 0;
}

static int create(struct device_memory *memory, uint64_t bytes)
{
	int r = gpu_memory_create(memory->device->gpu, bytes, &memory->memory, error_slot());

	if (r < 0)
		return r;
	r = register_with_daemon(memory);
	if (r < 0)
		gpu_memory_free(&memory->memory);
	return r;
}

int device_memory_new(struct rail_client *client, struct device *device, uint64_t bytes,
		      struct device_memory **out)
{
	struct device_memory *memory = malloc(sizeof(*memory));
	int r;

	if (!memory)
		return error_from_errno(ENOMEM, "allocate memory");
	*memory = (struct device_memory){ .resource = { 1, dispose_of_device_memory,
							.may_wait = false },
					  .device = device,
					  .client = client };
	keeper_sweep();
	r = create(memory, bytes);
	if ((r == -ENOMEM || r == RAIL_ERR_LIMIT) && keeper_sweep_now())
		r = create(memory, bytes);
	if (r < 0) {
		free(memory);
		return r;
	}
	memory->allocation.base = memory->memory.address;
	memory->allocation.bytes = memory->memory.bytes;
	memory->allocation.is_on_device = true;
	atomic_fetch_add(&client->references, 1);
	*out = memory;
	return 0;
}

int device_memory_clear(const struct device_memory *memory)
{
	const struct device *device = memory->device;
	int r = gpu_fill(device->gpu, device->stream, memory->memory.address, 0,
			 memory->memory.bytes, error_slot());

	return r < 0 ? r : gpu_stream_finish(device->gpu, device->stream, error_slot());
}

void device_memory_await_work(const struct device_memory *memory)
{
	struct gpu_scope scope = { 0 };
	struct fault ignored;

	if (gpu_enter(memory->device->gpu, &scope, &ignored) < 0)
		return;
	cuda.cuCtxSynchronize();
	gpu_leave(&scope);
}

static void dispose_of_pinned_memory(struct resource *resource)
{
	struct pinned_memory *memory = CONTAINER_OF(resource, struct pinned_memory, resource);

	gpu_host_unregister(memory->device->gpu, memory->host);
	munmap(memory->host, memory->bytes);
	free(memory);
}

static int map_alias(const struct device *device, void *shared, uint64_t bytes, void **host,
		     void **device_address)
{
	void *alias = mremap(shared, 0, bytes, MREMAP_MAYMOVE);
	int r;

	if (alias == MAP_FAILED)
		return error_from_errno(errno, "map the communicator's scratch memory for a GPU");
	r = gpu_host_register(device->gpu, alias, bytes, device_address, error_slot());
	if (r < 0)
		munmap(alias, bytes);
	else
		*host = alias;
	return r;
}

int pinned_memory_alias(struct device *device, void *shared, uint64_t bytes,
			struct pinned_memory **out)
{
	struct pinned_memory *memory = malloc(sizeof(*memory));
	void *host = NULL, *address = NULL;
	int r;

	if (!memory)
		return error_from_errno(ENOMEM, "allocate pinned memory");
	bytes = round_up(bytes, (uint64_t)getpagesize());
	r = shared ? map_alias(device, shared, bytes, &host, &address)
		   : pinned_map(device, bytes, &host, &address);
	if (r < 0) {
		free(memory);
		return r;
	}
	*memory = (struct pinned_memory){
		.resource = { 1, dispose_of_pinned_memory, .may_wait = true, .is_user = true },
		.device = device,
		.host = host,
		.device_address = address,
		.bytes = bytes,
	};
	keeper_count_user(1);
	*out = memory;
	return 0;
}

int pinned_memory_new(struct device *device, uint64_t bytes, struct pinned_memory **out)
{
	return pinned_memory_alias(device, NULL, bytes, out);
}
