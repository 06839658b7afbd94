/* Memory that streams use. It lives for as long as anything that is queued or captured needs it. */
#pragma once

#include "libclient/client.h"
#include "libclient/device/device.h"
#include "libclient/device/keeper.h"

/* A VMM allocation that the daemon has imported. */
struct device_memory {
	struct allocation allocation;
	struct resource resource;
	struct gpu_memory memory;
	struct device *device;
	struct rail_client *client;
};

/* The allocation is on a device. */
struct device_memory *device_memory_of(struct allocation *allocation);

/* Not cleared. */
int device_memory_new(struct rail_client *client, struct device *device, uint64_t bytes,
		      struct device_memory **memory);
/* Returns once it is zero. */
int device_memory_clear(const struct device_memory *memory);
/* Waits for all the work of its GPU's context, which unmapping does not. */
void device_memory_await_work(const struct device_memory *memory);

struct pinned_memory {
	struct resource resource;
	struct device *device;
	char *host, *device_address;
	uint64_t bytes;
};

int pinned_memory_new(struct device *device, uint64_t bytes, struct pinned_memory **memory);
/* Pins a second mapping of shared memory, which outlasts the first. */
int pinned_memory_alias(struct device *device, void *shared, uint64_t bytes,
			struct pinned_memory **memory);
