#include "daemon/gpus/gpus.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/config_rails.h"
#include "daemon/daemon.h"
#include "daemon/gpus/loans.h"
#include "daemon/gpus/nearness.h"
#include "daemon/gpus/nvlinks.h"
#include "daemon/io/system.h"
#include "daemon/service/systemd.h"

/* Well within the time for which clients wait at a handover. */
#define AWAIT_NS (12 * NS_PER_S)
#define AWAIT_POLL_US 1000

static bool is_chosen(const struct gpu_info *info, const void *config)
{
	char uuid[GPU_UUID_TEXT_BYTES];

	return config_names_gpu(config, info->ordinal, gpu_uuid_text(&info->uuid, uuid));
}

static void open_set(struct work *work)
{
	struct gpus *gpus = CONTAINER_OF(work, struct gpus, opening);

	gpus->link_count = nvlinks_discover(&gpus->links);
	gpu_set_open(&gpus->set, gpus->link_count || gpus->file_has_links, is_chosen,
		     gpus->daemon->config);
}

/* A node with no driver says nothing, unless its config counts on one. */
static void log_outcome(const struct gpus *gpus)
{
	uint32_t listed = config_gpus_listed(gpus->daemon->config), chosen = 0;
	const struct gpu_set *set = &gpus->set;

	for (uint32_t i = 0; i < set->count; i++) {
		const struct gpu_station *station = &set->stations[i];

		chosen += station->is_chosen;
		if (station->gpu)
			log_info("GPU %u (%s) is ready", i, station->info.name);
		else if (station->trouble.code)
			log_warning("GPU %u cannot be used: %s", i, station->trouble.text);
	}
	if (!set->count && (listed || gpu_driver_is_loaded()))
		log_warning("no GPU can be used: %s", set->absence.text);
	else if (chosen < listed)
		log_warning(
			"node.gpus lists %u GPUs, and %u of them are here; 'railctl status' shows "
			"those that are",
			listed, chosen);
}

static void on_open(struct work *work)
{
	const struct gpus *gpus = CONTAINER_OF(work, struct gpus, opening);

	log_outcome(gpus);
	gpus->daemon->gpu_links = (struct gpu_links){ gpus->links, gpus->link_count };
	gpu_links_publish(gpus->daemon);
}

static bool file_has_links(const struct daemon *daemon)
{
	struct cabling gpus = { 0 };
	bool has_links = gpu_links_cabling(daemon, &gpus) == 0 && gpus.link_count;

	cabling_clear(&gpus);
	return has_links;
}

static void on_work_done(struct watch *watch)
{
	worker_collect(CONTAINER_OF(watch, struct gpus, work_done)->worker);
}

static int start_worker(struct gpus *gpus)
{
	int r = worker_new("rail-gpu", &gpus->worker), fd;

	if (r < 0)
		return r;
	fd = fcntl(worker_fd(gpus->worker), F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno
		      : watch_start(&gpus->work_done, &gpus->daemon->loop, fd, EPOLLIN,
				    on_work_done);
}

/* Loading the library is quick. It is starting it that takes seconds. */
static bool has_driver(void)
{
	return gpu_is_built() && dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
}

int gpus_start(struct daemon *daemon, struct fault *fault)
{
	static const struct fault unwanted = { GPU_FAULT_ABSENT, "node.gpus is none" };
	struct gpus *gpus = calloc(1, sizeof(*gpus));
	int r;

	if (!gpus)
		return system_fault(fault, -ENOMEM, "look for GPUs");
	daemon->gpus = gpus;
	gpus->daemon = daemon;
	gpus->began_ns = clock_now_ns();
	gpus->file_has_links = file_has_links(daemon);
	list_init(&gpus->loans);
	gpu_set_init(&gpus->set, daemon->config->threads);
	for (uint32_t thread = 0; thread < daemon->config->threads; thread++) {
		cuda_device_init(&gpus->devices[thread], &gpus->set, thread);
		daemon->proxies.slots[thread].device = &gpus->devices[thread].device;
	}
	r = start_worker(gpus);
	if (r < 0)
		return system_fault(fault, r, "look for GPUs");
	gpus->opening = (struct work){ .run = open_set, .done = on_open };
	if (!config_wants_gpus(daemon->config)) {
		gpu_set_forgo(&gpus->set, &unwanted);
	} else if (has_driver()) {
		worker_submit(gpus->worker, &gpus->opening);
	} else {
		/* It fails at once, with the reason, and a host-only node gets no thread. */
		open_set(&gpus->opening);
		on_open(&gpus->opening);
	}
	return 0;
}

void gpus_await(struct gpus *gpus)
{
	for (;; usleep(AWAIT_POLL_US)) {
		uint64_t now_ns = clock_now_ns();

		if (now_ns > gpus->fed_ns + NS_PER_S) {
			systemd_notify("WATCHDOG=1");
			gpus->fed_ns = now_ns;
		}
		if (gpus->set.is_open || now_ns >= gpus->began_ns + AWAIT_NS)
			return;
	}
}

static void keep_count(struct archive archive, const char *name, _Atomic uint64_t *count)
{
	uint64_t value = *count;

	archive_number(archive, name, &value);
	*count = value;
}

void gpus_keep(struct daemon *daemon, struct archive archive)
{
	struct device_peering *peering = &daemon->gpus->set.peering;

	keep_count(archive, "packed_bytes", &peering->packed_bytes);
	for (uint32_t gpu = 0; gpu < DEVICE_MOST_GPUS; gpu++) {
		char name[16];
		struct archive item;

		if (!archive_is_loading(archive) && !peering->relayed[gpu].forwarded_bytes)
			continue;
		snprintf(name, sizeof(name), "gpu%u", gpu);
		item = archive_enter(archive, name);
		keep_count(item, "forwarded_bytes", &peering->relayed[gpu].forwarded_bytes);
		keep_count(item, "reduced_bytes", &peering->relayed[gpu].reduced_bytes);
	}
}

void gpus_settle(struct daemon *daemon)
{
	if (daemon->gpus)
		gpu_set_settle(&daemon->gpus->set);
}

void gpus_stop(struct daemon *daemon)
{
	struct gpus *gpus = daemon->gpus;

	if (!gpus)
		return;
	loans_fini(daemon);
	watch_close(&gpus->work_done);
	worker_free(gpus->worker);
	gpu_set_close(&gpus->set);
	for (uint32_t thread = 0; thread < gpus->set.threads; thread++)
		cuda_device_destroy(&gpus->devices[thread]);
	daemon->gpu_links = (struct gpu_links){ 0 };
	free(gpus->links);
	free(gpus);
	daemon->gpus = NULL;
}

bool gpus_are_in_use(const struct gpus *gpus)
{
	for (uint32_t gpu = 0; gpu < DEVICE_MOST_GPUS; gpu++)
		if (gpus->mapped_bytes[gpu])
			return !gpus->set.is_ruined;
	return false;
}

uint32_t gpus_near_rails(struct gpus *gpus, uint32_t gpu)
{
	const struct rails *rails = &gpus->daemon->rails;
	const char *nics[MAX_RAILS] = { 0 };

	if (gpus->located & BIT(gpu))
		return gpus->near_rails[gpu];
	for (uint32_t rail = 0; rail < rails->count; rail++)
		if (rails->all[rail].fabric)
			nics[rail] = rails->all[rail].fabric->device;
	gpus->located |= BIT(gpu);
	gpus->near_rails[gpu] =
		nearest_nics(gpus->daemon->config->sysfs, gpus->set.stations[gpu].info.pci_address,
			     nics, rails->count);
	return gpus->near_rails[gpu];
}

const char *gpus_why_not_direct(const struct gpus *gpus, uint32_t gpu)
{
	const struct gpu_info *info = &gpus->set.stations[gpu].info;

	if (!gpus->daemon->config->gpu_direct)
		return "link.gpu_direct is no";
	if (!info->has_rdma)
		return "NICs cannot reach this GPU's memory";
	if (!info->has_dmabuf)
		return "the GPU exports no dma-buf, which takes NVIDIA's open kernel modules";
	if (!info->has_host_flush && info->rdma_ordering < GPU_RDMA_ORDERED_FOR_ALL)
		return "the GPU can neither order nor flush a NIC's writes";
	return NULL;
}
