/*
 * The node's GPUs, as the control thread sees them. Every CUDA call that may block is made by a
 * worker of their own, so that neither a slow start nor a stuck GPU holds host work up.
 */
#pragma once

#include "daemon/config.h"
#include "daemon/io/event_loop.h"
#include "proxy/archive.h"
#include "proxy/gpu/cuda_device.h"

struct daemon;

struct gpus {
	struct daemon *daemon;
	struct gpu_set set;
	struct cuda_device devices[MAX_PROXY_THREADS];
	struct worker *worker; /* it opens the set before anything else */
	struct watch work_done;
	struct work opening;
	uint64_t began_ns, fed_ns;
	uint64_t located; /* the GPUs whose rails are known */
	uint32_t near_rails[DEVICE_MOST_GPUS];
	uint64_t mapped_bytes[DEVICE_MOST_GPUS];
	bool file_has_links;	/* between GPUs, when the daemon started */
	struct gpu_link *links; /* as discovered; the worker's until the set is open */
	uint32_t link_count;
	struct list loans;
	uint64_t quiet_until_ns; /* about loans that fail */
};

/* After the rails. It does not wait for the driver. gpus_stop() follows even a failure. */
int gpus_start(struct daemon *daemon, struct fault *fault);
/* Before each mapping that a handover brings: waits for the set to open, but not for ever. It feeds
 * systemd's watchdog, since thousands of mappings can outlast that too. */
void gpus_await(struct gpus *gpus);
/* The counts of what was packed and relayed. */
void gpus_keep(struct daemon *daemon, struct archive archive);
/* Between the proxies' end and that of the memory which they used. */
void gpus_settle(struct daemon *daemon);
void gpus_stop(struct daemon *daemon);

/* Whether jobs have device memory that works. */
bool gpus_are_in_use(const struct gpus *gpus);
/* The RDMA rails that are nearest to a GPU of an open set. */
uint32_t gpus_near_rails(struct gpus *gpus, uint32_t gpu);
/* Why NICs are not to be given a GPU's memory, or NULL if they are. */
const char *gpus_why_not_direct(const struct gpus *gpus, uint32_t gpu);
