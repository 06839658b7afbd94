/*
 * The registration cache. Memory is registered with every rail's NIC when a link first needs it, or
 * with the GPUs when they do, on a worker, and stays so for as long as the daemon maps it. Control
 * thread.
 */
#pragma once

#include "daemon/clients/site_record.h"

struct device_memory;

struct pin_request {
	void *base;
	uint64_t bytes;
	bool for_gpus;
	const struct device_memory *device; /* if that is what NICs are to reach */
};

/*
 * Answers the site with ENGINE_PINNED, now or later. `pins` is the list of the mapping that holds
 * the memory, and `owner` is charged.
 */
void pins_get(struct list *pins, const struct pin_request *request, const struct client *owner,
	      const struct site_record *site);
/* The same for memory of the daemon's own, and the site with this key on that proxy thread. */
void pins_get_own(struct daemon *daemon, struct list *pins, const struct pin_request *request,
		  uint64_t site, uint32_t thread);
/* Unmaps the memory, unless that is NULL, once its pins are undone. Nothing uses it any more. */
void pins_unmap(struct list *pins, void *memory, uint64_t bytes);
