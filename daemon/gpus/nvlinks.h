/* Asks NVML which GPUs are joined directly by NVLinks. CUDA only ranks its peers, and gives no
 * rate. */
#pragma once

#include "topology/gpus.h"

/*
 * Returns how many pairs of the process's GPUs are, and an array of them for the caller to free.
 * Links to a switch or a CPU join no pair, and without NVML none is found. It starts the CUDA
 * driver, and blocks.
 */
uint32_t nvlinks_discover(struct gpu_link **links);
