/*
 * What an engine needs from the node's GPUs. Owning proxy thread only; no operation waits for a GPU
 * or calls back. A GPU goes by its ordinal in the daemon.
 *
 * Work on one queue runs in order. Queues are not ordered with each other.
 */
#pragma once

#include <stdatomic.h>

#include "base/fault.h"
#include "base/fold.h"

#define DEVICE_MOST_GPUS 64
/* rail.h's RAIL_ERR_GPU. */
#define FAULT_DEVICE (-ENOTRECOVERABLE)

/* Each GPU has a queue for either direction, so that both halves of its bus are kept busy. */
enum device_lane {
	LANE_OUTBOUND, /* towards the host, and between GPUs */
	LANE_INBOUND,
	DEVICE_LANES,
};

/* Where GPUs have links of their own, so many queues keep as many of those busy. */
#define DEVICE_MOST_LANES 4

struct device_queue_id {
	uint8_t gpu, lane;
};

/* Where a region of device memory is. Zeroed, it is host memory. */
struct device_home {
	bool is_device;
	uint8_t gpu;
	uint64_t reach; /* the GPUs that can read and write it; none if it has been lost */
	const char *why_not_direct; /* static; NULL if NICs may be asked to register it */
};

/* What all threads share about the links between the GPUs. */
struct device_peering {
	uint32_t lanes; /* of each GPU; fixed before `is_uneven` is first set */
	_Atomic bool is_uneven;
	_Atomic uint32_t epoch;	       /* changes with whatever a wiring depends on */
	_Atomic uint64_t packed_bytes; /* of operations that were split among trees */
	struct {
		_Atomic uint64_t forwarded_bytes, reduced_bytes;
	} relayed[DEVICE_MOST_GPUS];
};

struct device {
	const struct device_ops *ops;
	struct device_peering *peering; /* may be NULL: nothing is packed */
};

/* Host memory that is named to `copy` or `fold` has been pinned for the GPUs. */
struct device_ops {
	/* With a copy engine. Either end may be the host's. */
	int (*copy)(struct device *device, struct device_queue_id queue, void *to, const void *from,
		    uint64_t bytes, struct fault *fault);
	/* With a kernel. The data is at addresses that kernels take. The call reads the factors. */
	int (*fold)(struct device *device, struct device_queue_id queue, const struct fold *fold,
		    struct fault *fault);
	/* Turns the address of pinned host memory into the one that this GPU's kernels take. */
	int (*translate)(struct device *device, uint32_t gpu, char **address, struct fault *fault);
	/* `reached` yields the ticket once all that was queued before it has ended and shows. */
	int (*mark)(struct device *device, struct device_queue_id queue, uint32_t ticket,
		    struct fault *fault);
	/* Zero at first. It only reads a word. */
	uint32_t (*reached)(struct device *device, struct device_queue_id queue);
	/* Slower. 1 if the queue is empty, 0 if not; or an error if it will never run again. */
	int (*check)(struct device *device, struct device_queue_id queue, struct fault *fault);
	/* What NICs have finished writing to this GPU becomes visible to every GPU. */
	int (*flush)(struct device *device, uint32_t gpu, struct fault *fault);
};
