/* One VMM allocation in the daemon's address space: a client's, or the daemon's own scratch. */
#pragma once

#include "daemon/gpus/gpus.h"

struct device_memory {
	struct gpus *gpus;
	/* The caller's to fill in. With no `fd` the memory is created, on `home.gpu`, and these are
	 * then the worker's until `mapped`. The descriptors stay open for the next daemon. */
	int fd, dmabuf;
	struct gpu_uuid uuid;
	uint64_t bytes;
	bool is_private; /* it is created for neither a NIC nor the next daemon */

	struct gpu_memory mapping; /* empty after a failure */
	struct device_home home;
	struct fault fault;

	struct work work;
	void (*mapped)(void *context);
	void *context;
};

/* NULL without memory. */
struct device_memory *device_memory_new(struct gpus *gpus);
/* On the worker. `mapped` follows on the control thread, whatever the outcome. */
void device_memory_map(struct device_memory *memory, void (*mapped)(void *context), void *context);
/* The same at once, for a handover. */
void device_memory_map_again(struct device_memory *memory);
/* Not while it is being mapped. No GPU uses it any more. */
void device_memory_free(struct device_memory *memory);
void device_memory_keep(struct device_memory *memory, struct archive archive);
