#include "daemon/gpus/nvlinks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "daemon/gpus/nvml_abi.h"
#include "gpu/device.h"

/* More than any GPU has. NVML refuses a number past the last. */
#define MOST_LINKS 64
/* That of NVLink 2 to 4, for a driver that does not say. Plans depend only on the ratios. */
#define USUAL_MB_PER_S 25000
#define MOST_MB_PER_S 10000000
#define BITS_PER_MB 8000000

struct survey {
#define X(name, ...) int (*(name))(__VA_ARGS__);
	NVML_FUNCTIONS(X)
#undef X
	uint32_t gpu_count, link_count;
	struct gpu_info gpus[GPU_MOST_DEVICES];
	struct gpu_link *links;
};

/* The library stays loaded, since it may leave threads behind. */
static bool start_nvml(struct survey *survey)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
	bool is_whole = library;

#define X(name, ...) is_whole = is_whole && (*(void **)&survey->name = dlsym(library, #name));
	NVML_FUNCTIONS(X)
#undef X
	return is_whole && survey->nvmlInit_v2() == NVML_SUCCESS;
}

/* Zero if the driver does not give it. */
static uint64_t read_field(const struct survey *survey, nvmlDevice_t device, unsigned id,
			   unsigned scope)
{
	nvmlFieldValue_t field = { .fieldId = id, .scopeId = scope };

	if (survey->nvmlDeviceGetFieldValues(device, 1, &field) != NVML_SUCCESS ||
	    field.nvmlReturn != NVML_SUCCESS)
		return 0;
	if (field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG ||
	    field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG)
		return field.value.ullVal;
	return field.valueType == NVML_VALUE_TYPE_UNSIGNED_INT ? field.value.uiVal : 0;
}

static uint64_t link_rate(const struct survey *survey, nvmlDevice_t device, unsigned link)
{
	uint64_t speed = read_field(survey, device, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0);

	if (!speed)
		speed = read_field(survey, device, NVML_FI_DEV_NVLINK_GET_SPEED, link);
	return (speed && speed <= MOST_MB_PER_S ? speed : USUAL_MB_PER_S) * BITS_PER_MB;
}

/* The GPU at the far end of an active link, or -1. */
static int far_gpu(const struct survey *survey, nvmlDevice_t device, unsigned link)
{
	char address[sizeof(survey->gpus->pci_address) * 2];
	nvmlPciInfo_t remote = { 0 };
	int is_active = 0;

	if (survey->nvmlDeviceGetNvLinkState(device, link, &is_active) != NVML_SUCCESS ||
	    !is_active ||
	    survey->nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, &remote) != NVML_SUCCESS)
		return -1;
	snprintf(address, sizeof(address), "%04x:%02x:%02x.0", remote.domain, remote.bus,
		 remote.device);
	for (uint32_t gpu = 0; gpu < survey->gpu_count; gpu++)
		if (!strcmp(address, survey->gpus[gpu].pci_address))
			return (int)gpu;
	return -1;
}

/* Each pair is counted from its lower GPU. */
static void add_links_of(struct survey *survey, uint32_t gpu)
{
	uint64_t rates[GPU_MOST_DEVICES] = { 0 };
	nvmlDevice_t device = NULL;

	if (survey->nvmlDeviceGetHandleByPciBusId_v2(survey->gpus[gpu].pci_address, &device) !=
	    NVML_SUCCESS)
		return;
	for (unsigned link = 0; link < MOST_LINKS; link++) {
		int other = far_gpu(survey, device, link);

		if (other >= 0)
			rates[other] += link_rate(survey, device, link);
	}
	for (uint32_t other = gpu + 1; other < survey->gpu_count; other++)
		if (rates[other] && gpu_can_reach((int)gpu, (int)other) &&
		    gpu_can_reach((int)other, (int)gpu))
			survey->links[survey->link_count++] =
				(struct gpu_link){ { gpu, other }, rates[other] };
}

uint32_t nvlinks_discover(struct gpu_link **links)
{
	struct fault ignored;
	int count = gpu_count(&ignored);
	struct survey survey = { .gpu_count = (uint32_t)MAX(count, 0) };

	*links = NULL;
	if (count < 2)
		return 0;
	if (!start_nvml(&survey)) {
		log_info("NVML cannot be started, so only node.topology tells of links between "
			 "GPUs");
		return 0;
	}
	*links = survey.links = calloc((size_t)count * count / 2, sizeof(**links));
	for (int gpu = 0; gpu < count; gpu++)
		gpu_describe(gpu, &survey.gpus[gpu], &ignored);
	for (uint32_t gpu = 0; survey.links && gpu < survey.gpu_count; gpu++)
		add_links_of(&survey, gpu);
	survey.nvmlShutdown();
	return survey.link_count;
}
