#include "daemon/topology/gpu_links.h"

#include "daemon/daemon.h"
#include "daemon/gpus/gpus.h"
#include "daemon/tenants/registry.h"
#include "topology/select.h"

int gpu_links_cabling(const struct daemon *daemon, struct cabling *cabling)
{
	return cabling_add_gpus(cabling, daemon->config->cabling, daemon->peers.card.name,
				daemon->gpu_links.all, daemon->gpu_links.count);
}

static bool is_uneven(const struct cabling *gpus)
{
	for (uint32_t i = 1; i < gpus->link_count; i++)
		if (gpus->links[i].bits_per_s != gpus->links[0].bits_per_s)
			return true;
	return gpus->tree_count || 2 * gpus->link_count < gpus->end_count * (gpus->end_count - 1);
}

void gpu_links_publish(struct daemon *daemon)
{
	struct cabling gpus = { 0 };

	if (!daemon->gpus || !daemon->gpus->set.is_open)
		return;
	daemon->gpus->set.peering.epoch++;
	daemon->gpus->set.peering.is_uneven =
		gpu_links_cabling(daemon, &gpus) == 0 && is_uneven(&gpus);
	cabling_clear(&gpus);
}

struct choice {
	const struct daemon *daemon;
	struct cabling gpus;
};

static bool may_relay(void *context, uint32_t end)
{
	const struct choice *choice = context;
	const struct daemon *daemon = choice->daemon;

	return daemon->tenants->in_force.relay &&
	       daemon->gpus->set.stations[choice->gpus.ends[end].gpu].gpu;
}

void gpu_links_select(const struct daemon *daemon, uint64_t gpus, struct gpu_wiring *chosen)
{
	uint32_t members[DEVICE_MOST_GPUS], ends[WIRING_MAX_ENDS];
	struct choice choice = { .daemon = daemon };
	struct wiring_request request = { .members = members,
					  .may_relay = may_relay,
					  .context = &choice };
	struct fault why;

	*chosen = (struct gpu_wiring){ 0 };
	if (gpu_links_cabling(daemon, &choice.gpus) == 0) {
		for_each_bit(gpu, gpus)
			members[request.member_count++] = cabling_find_end(
				&choice.gpus, daemon->peers.card.name, (uint32_t)gpu);
		if (cabling_select(&choice.gpus, &request, &chosen->wiring, ends, &why) == 0)
			for (uint32_t end = 0; end < chosen->wiring.ends; end++)
				chosen->gpu_of[end] = (uint8_t)choice.gpus.ends[ends[end]].gpu;
	}
	cabling_clear(&choice.gpus);
}
