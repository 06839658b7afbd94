/* The allocations that members have exposed to a site, mapped by the control thread. */
#include <stdlib.h>

#include "proxy/engine/state.h"

static uint64_t region_key(uint32_t member, uint32_t handle)
{
	return (uint64_t)member << 32 | handle;
}

int regions_expose(struct hosted *hosted, const struct engine_command *command)
{
	uint64_t key = region_key(command->local, command->handle);
	bool is_scratch = command->handle == SCRATCH_HANDLE && command->home.is_device;
	struct region *region;

	if (command->local >= hosted->site.member_count)
		return -EINVAL;
	if (!is_scratch && map_get(&hosted->regions, key))
		return -EEXIST;
	region = calloc(1, sizeof(*region));
	if (!region || (!is_scratch && map_put(&hosted->regions, key, region) < 0)) {
		free(region);
		return -ENOMEM;
	}
	*region = (struct region){ .base = command->memory,
				   .bytes = command->bytes,
				   .token = command->token,
				   .home = command->home };
	list_append(&hosted->exposed, &region->node);
	if (is_scratch && region->home.reach && !hosted->device.scratch[region->home.gpu]) {
		hosted->device.scratch[region->home.gpu] = region;
		hosted_heat(hosted);
	}
	return 0;
}

int regions_withdraw(struct hosted *hosted, const struct engine_command *command)
{
	struct region *region =
		map_remove(&hosted->regions, region_key(command->local, command->handle));

	if (!region)
		return -ENOENT;
	list_remove(&region->node);
	list_append(&hosted->withdrawn, &region->node);
	region->last_work = hosted->device.last_serial;
	hosted_heat(hosted);
	return 0;
}

const struct region *regions_lookup(const struct hosted *hosted, uint32_t member,
				    const struct buffer_ref *buffer)
{
	return map_get(&hosted->regions, region_key(member, buffer->handle));
}

int regions_resolve(struct site *site, uint32_t member, const struct buffer_ref *buffer,
		    uint64_t bytes, char **address)
{
	struct hosted *hosted = hosted_of(site);
	const struct region *region = regions_lookup(hosted, member, buffer);

	if (!region)
		return hosted->gone & BIT(member) ? -ESRCH : -EFAULT;
	if (buffer->memory_kind != (region->home.is_device ? MEMORY_DEVICE : MEMORY_HOST) ||
	    buffer->offset > region->bytes || bytes > region->bytes - buffer->offset)
		return -EFAULT;
	if (region->home.is_device && !region->home.reach)
		return site_fail_as(site, FAULT_DEVICE,
				    "the daemon of node %s lost the device memory of rank %u in an "
				    "upgrade; its log says why",
				    hosted->peers[site->index].place.name, site_rank(site, member));
	*address = region->base + buffer->offset;
	return 0;
}

const struct region *regions_holding(const struct hosted *hosted, const char *data)
{
	const struct list *lists[] = { &hosted->exposed, &hosted->withdrawn };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each(region, lists[i], struct region, node)
			if (region->base &&
			    (uintptr_t)data - (uintptr_t)region->base < region->bytes)
				return region;
	return NULL;
}

static bool in_use(const struct hosted *hosted, const struct region *region)
{
	if (!region->base) /* it was lost */
		return false;
	if (rma_uses(hosted, region->base, region->bytes) ||
	    device_is_behind(hosted, region->last_work))
		return true;
	/* Such a site begins nothing, so only what is still on a link or a GPU can touch memory. */
	if (hosted->failure.code || hosted->closing)
		return hosted->site.holds;
	for_each_slot_run(run, hosted)
		if (run_uses(&run->pair.run, region->base, region->bytes))
			return true;
	return run_uses(&hosted->head.run, region->base, region->bytes);
}

static void release(struct hosted *hosted, struct region *region, bool emit)
{
	if (emit)
		engine_emit(hosted->engine,
			    &(struct engine_event){ .kind = ENGINE_EVENT_REGION_RELEASED,
						    .site = hosted->key,
						    .token = region->token });
	if (region->base)
		pins_forget(hosted, region->base);
	list_remove(&region->node);
	free(region);
}

void regions_release_unused(struct hosted *hosted)
{
	list_for_each_safe(region, &hosted->withdrawn, struct region, node)
		if (!in_use(hosted, region))
			release(hosted, region, true);
}

void regions_release_all(struct hosted *hosted, bool emit)
{
	list_for_each_safe(region, &hosted->withdrawn, struct region, node)
		release(hosted, region, emit);
	list_for_each_safe(region, &hosted->exposed, struct region, node)
		release(hosted, region, emit);
	map_clear(&hosted->regions);
}
