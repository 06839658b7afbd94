/* The links between this node's GPUs. Control thread. */
#pragma once

#include "proxy/engine/device/news.h"
#include "topology/gpus.h"

struct daemon;

/* What was discovered. daemon/gpus sets it once the GPUs are open, and owns the array. */
struct gpu_links {
	const struct gpu_link *all;
	uint32_t count;
};

/* This node's GPUs, with the file's links and the discovered ones, for cabling_select(). `cabling`
 * is empty, and cabling_clear() follows even a failure. */
int gpu_links_cabling(const struct daemon *daemon, struct cabling *cabling);
/* Tells the proxies that the links, or who may relay over them, may have changed. */
void gpu_links_publish(struct daemon *daemon);
/* The wiring for operations among these GPUs, or a zeroed one if the links do not join them. */
void gpu_links_select(const struct daemon *daemon, uint64_t gpus, struct gpu_wiring *chosen);
