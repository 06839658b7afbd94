/* proxy/device.h over CUDA: one proxy thread's streams. */
#pragma once

#include "proxy/gpu/gpu_set.h"

struct gpu_fold_source;

struct cuda_device {
	struct device device;
	struct gpu_set *set; /* open by the time that any device memory is exposed */
	uint32_t thread;
	struct gpu_fold_source *sources; /* grows to the widest fold */
	uint32_t source_capacity;
};

void cuda_device_init(struct cuda_device *cuda_device, struct gpu_set *set, uint32_t thread);
void cuda_device_destroy(struct cuda_device *cuda_device);
