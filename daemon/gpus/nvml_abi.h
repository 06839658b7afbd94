/* The part of NVML's interface that is used, so that building needs no nvml.h. */
#pragma once

#include <stdint.h>

#define NVML_SUCCESS 0
#define NVML_ERROR_INVALID_ARGUMENT 2
#define NVML_ERROR_NOT_SUPPORTED 3

/* Both in MB/s, in one direction of one link. The second takes the link as its scope. */
#define NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON 90
#define NVML_FI_DEV_NVLINK_GET_SPEED 164

#define NVML_VALUE_TYPE_UNSIGNED_INT 1
#define NVML_VALUE_TYPE_UNSIGNED_LONG 2
#define NVML_VALUE_TYPE_UNSIGNED_LONG_LONG 3

typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
	char busIdLegacy[16];
	unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
	char busId[32];
} nvmlPciInfo_t;

typedef struct {
	unsigned fieldId, scopeId;
	long long timestamp, latencyUsec;
	int valueType, nvmlReturn;
	union {
		unsigned uiVal;
		unsigned long long ullVal;
	} value;
} nvmlFieldValue_t;

_Static_assert(sizeof(nvmlPciInfo_t) == 68 && sizeof(nvmlFieldValue_t) == 40, "NVML's layouts");

#define NVML_FUNCTIONS(X)                                                               \
	X(nvmlInit_v2, void)                                                            \
	X(nvmlShutdown, void)                                                           \
	X(nvmlDeviceGetHandleByPciBusId_v2, const char *address, nvmlDevice_t *device)  \
	X(nvmlDeviceGetNvLinkState, nvmlDevice_t device, unsigned link, int *is_active) \
	X(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDevice_t device, unsigned link,      \
	  nvmlPciInfo_t *remote)                                                        \
	X(nvmlDeviceGetFieldValues, nvmlDevice_t device, int count, nvmlFieldValue_t *values)
