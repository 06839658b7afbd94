/* A dispatcher on a GPU. Its calls queue kernels on a stream, and hear from them only later. */
#pragma once

#include "libclient/moe/moe.h"
#include "libclient/rma/on_gpu.h"

struct moe_gpu {
	struct device *device;
	struct gpu_memory tables;
	struct pinned_memory *report;
	CUevent latest_call;
	bool is_armed;
	rail_dev dev;

	/* Of the call that is being queued. */
	CUstream stream;
	bool is_captured;
	int result;
};

/* Gives the laid-out dispatcher its window, tables and report. */
int moe_gpu_allocate(struct rail_moe *moe, struct device *device);
/* Once it has its domain, which then stays armed: a graph may run the kernels at any time. */
int moe_gpu_start(struct rail_moe *moe);
/* Waits for its kernels. These two take any dispatcher. */
void moe_gpu_stop(struct rail_moe *moe);
void moe_gpu_free(struct rail_moe *moe);
int moe_gpu_allocate_routing(struct rail_moe_routing *routing);

/* Launches go between these two. A failure of the second has failed the communicator. */
int moe_gpu_begin_call(struct rail_moe *moe, void *stream);
int moe_gpu_end_call(struct rail_moe *moe);

static inline struct moe_report *moe_gpu_report(const struct moe_gpu *gpu)
{
	return (struct moe_report *)gpu->report->host;
}
