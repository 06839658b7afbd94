#include "daemon/gpus/device_memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/io/system.h"

struct device_memory *device_memory_new(struct gpus *gpus)
{
	struct device_memory *memory = malloc(sizeof(*memory));

	if (memory)
		*memory = (struct device_memory){
			.gpus = gpus, .fd = -1, .dmabuf = -1, .home.is_device = true
		};
	return memory;
}

/* Returns the ordinal. */
static int find_station(const struct gpu_set *set, const struct gpu_uuid *uuid, struct fault *fault)
{
	char text[GPU_UUID_TEXT_BYTES];

	gpu_uuid_text(uuid, text);
	for (uint32_t i = 0; i < set->count; i++) {
		const struct gpu_station *station = &set->stations[i];

		if (memcmp(&station->info.uuid, uuid, sizeof(*uuid)) != 0)
			continue;
		if (station->gpu)
			return (int)i;
		return fault_set(
			fault, GPU_FAULT_ABSENT, "this node's daemon does not use %s: %s", text,
			station->is_chosen ? station->trouble.text : "node.gpus leaves it out");
	}
	return fault_set(fault, GPU_FAULT_ABSENT,
			 "this node's daemon does not see %s; see its CUDA_VISIBLE_DEVICES and the "
			 "devices that its cgroup allows",
			 text);
}

static int import(struct device_memory *memory)
{
	const struct gpu_set *set = &memory->gpus->set;
	struct fault *fault = &memory->fault, cause;
	int gpu = find_station(set, &memory->uuid, fault);

	if (gpu < 0)
		return gpu;
	if (gpu_memory_import(set->stations[gpu].gpu, memory->fd, memory->bytes, &memory->mapping,
			      &cause) < 0)
		return fault_set(fault, cause.code, "the daemon cannot map the device memory: %s",
				 cause.text);
	if (memory->mapping.owner != gpu)
		return fault_set(fault, -EINVAL,
				 "the device memory is not on the GPU that is named");
	memory->home.gpu = (uint8_t)gpu;
	return 0;
}

static int create(struct device_memory *memory)
{
	const struct gpu_station *station = &memory->gpus->set.stations[memory->home.gpu];
	int r = gpu_memory_create(station->gpu, memory->bytes, &memory->mapping, &memory->fault);

	if (r < 0)
		return r;
	memory->uuid = station->info.uuid;
	memory->bytes = memory->mapping.bytes;
	if (memory->is_private)
		return 0;
	memory->fd = gpu_memory_export(&memory->mapping, &memory->fault);
	if (memory->fd < 0)
		return memory->fd;
	if (!gpus_why_not_direct(memory->gpus, memory->home.gpu)) {
		memory->dmabuf = gpu_export_dmabuf(station->gpu, memory->mapping.address,
						   memory->bytes, &memory->fault);
		if (memory->dmabuf < 0)
			return memory->dmabuf;
	}
	r = descriptor_afford(MAX(memory->fd, memory->dmabuf));
	return r < 0 ? system_fault(&memory->fault, r, "keep scratch on a GPU") : 0;
}

/* A GPU may have fewer peers at once than it could have one by one. */
static void grant_peers(struct device_memory *memory)
{
	struct gpu_set *set = &memory->gpus->set;
	uint64_t own = BIT(memory->home.gpu), peers = set->stations[memory->home.gpu].reach & ~own;
	struct fault fault;

	memory->home.reach = own;
	if (gpu_memory_grant(&memory->mapping, peers, &fault) == 0) {
		memory->home.reach |= peers;
		return;
	}
	for_each_bit(peer, peers)
		if (gpu_memory_grant(&memory->mapping, BIT(peer), &fault) == 0)
			memory->home.reach |= BIT(peer);
}

static void map(struct work *work)
{
	struct device_memory *memory = CONTAINER_OF(work, struct device_memory, work);
	struct gpu_set *set = &memory->gpus->set;
	int r = gpu_set_check(set, &memory->fault);

	if (r == 0)
		r = gpu_set_note(set, memory->fd >= 0 ? import(memory) : create(memory),
				 &memory->fault);
	if (r < 0) {
		gpu_memory_free(&memory->mapping);
		return;
	}
	grant_peers(memory);
	memory->home.why_not_direct = gpus_why_not_direct(memory->gpus, memory->home.gpu);
	if (!memory->home.why_not_direct && memory->dmabuf < 0)
		memory->home.why_not_direct = "a rank's memory came with no dma-buf";
}

static void on_mapped(struct work *work)
{
	struct device_memory *memory = CONTAINER_OF(work, struct device_memory, work);

	memory->gpus->mapped_bytes[memory->home.gpu] += memory->mapping.bytes;
	if (memory->mapped)
		memory->mapped(memory->context);
}

void device_memory_map(struct device_memory *memory, void (*mapped)(void *context), void *context)
{
	memory->mapped = mapped;
	memory->context = context;
	memory->work = (struct work){ .run = map, .done = on_mapped };
	worker_submit(memory->gpus->worker, &memory->work);
}

void device_memory_map_again(struct device_memory *memory)
{
	gpus_await(memory->gpus);
	map(&memory->work);
	on_mapped(&memory->work);
	if (memory->fault.code)
		log_error("a job's device memory is lost, until an upgrade can map it: %s",
			  memory->fault.text);
}

static void unmap(struct work *work)
{
	struct device_memory *memory = CONTAINER_OF(work, struct device_memory, work);

	if (!memory->gpus->set.is_abandoned)
		gpu_memory_free(&memory->mapping);
	descriptor_close(&memory->fd);
	descriptor_close(&memory->dmabuf);
}

static void on_unmapped(struct work *work)
{
	free(CONTAINER_OF(work, struct device_memory, work));
}

void device_memory_free(struct device_memory *memory)
{
	memory->gpus->mapped_bytes[memory->home.gpu] -= memory->mapping.bytes;
	memory->work = (struct work){ .run = unmap, .done = on_unmapped };
	worker_submit(memory->gpus->worker, &memory->work);
}

void device_memory_keep(struct device_memory *memory, struct archive archive)
{
	archive_fd(archive, "fd", &memory->fd);
	archive_fd(archive, "dmabuf", &memory->dmabuf);
	archive_bytes(archive, "gpu", &memory->uuid, sizeof(memory->uuid));
	archive_number(archive, "bytes", &memory->bytes);
	if (archive_is_loading(archive) && memory->fd < 0)
		archive_fail(archive, -EPROTO, "the state has device memory with no descriptor");
}
