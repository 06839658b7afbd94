/* The stand-in for libnvidia-ml.so.1, which knows only of NVLinks. control.h describes its
 * settings. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/gpus/nvml_abi.h"

#pragma GCC visibility push(default)
#define X(name, ...) int name(__VA_ARGS__);
NVML_FUNCTIONS(X)
#undef X
#pragma GCC visibility pop

#define MOST_DEVICES 8
#define MB_PER_S 20000
#define SWITCH_BUS 0xc0

struct nvmlDevice_st {
	char digit;
};

static struct nvmlDevice_st devices[MOST_DEVICES];

/* The character for the far end of a GPU's link, or zero past its last. */
static char far_end(nvmlDevice_t device, unsigned link)
{
	for (const char *at = getenv("CUDA_STAND_IN_NVLINKS"); at && at[0] && at[1];
	     at += at[2] ? 3 : 2)
		if ((at[0] == device->digit || at[1] == device->digit) && link-- == 0)
			return at[at[0] == device->digit];
	return 0;
}

int nvmlInit_v2(void)
{
	return NVML_SUCCESS;
}

int nvmlShutdown(void)
{
	return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device)
{
	const char *bus = strchr(address, ':');

	if (!bus || bus[1] < '0' || bus[1] >= '0' + MOST_DEVICES)
		return NVML_ERROR_INVALID_ARGUMENT;
	*device = &devices[bus[1] - '0'];
	(*device)->digit = bus[1];
	return NVML_SUCCESS;
}

int nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, int *is_active)
{
	if (!far_end(device, link))
		return NVML_ERROR_INVALID_ARGUMENT;
	*is_active = far_end(device, link) != '-';
	return NVML_SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *remote)
{
	char end = far_end(device, link);

	if (!end || end == '-')
		return NVML_ERROR_NOT_SUPPORTED;
	*remote =
		(nvmlPciInfo_t){ .bus = end == 's' ? SWITCH_BUS : (unsigned)(end - '0') * 16 + 1 };
	return NVML_SUCCESS;
}

/* Odd GPUs give their speed only link by link. */
int nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
	for (nvmlFieldValue_t *field = values; field < values + count; field++) {
		bool is_known = device->digit % 2
					? field->fieldId == NVML_FI_DEV_NVLINK_GET_SPEED &&
						  far_end(device, field->scopeId)
					: field->fieldId == NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON;

		field->nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		field->value.uiVal = is_known ? MB_PER_S : 0;
	}
	return NVML_SUCCESS;
}
