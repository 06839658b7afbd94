/* The part of a domain that is on a GPU. */
#pragma once

#include <railyard/rma.h>

#include "libclient/device/memory.h"

struct rma_gpu {
	struct device *device;
	struct pinned_memory *area;
	struct gpu_memory state;
	bool may_have_kernels; /* it was closed while it was armed */

	/* Called now and then while it is armed, with the communicator's lock. It may fail the
	 * site. */
	void (*watch)(void *context);
	void *watch_context;
};

/* The `flags` and `device` of the options named `type`. It leaves `device` alone for the host. */
int rma_read_device(uint32_t flags, int ordinal, const char *type, struct device **device);
/* Returns once it is there. */
int rma_upload(const struct device *device, void *to, const void *from, uint64_t bytes);
/* All of the context's work, since the library does not know where kernels were launched. */
void rma_await_kernels(const struct device *device);

/* The area has been formatted. A failure leaves what rma_gpu_free() takes. */
int rma_gpu_open(struct rail_rma *rma, struct device *device, uint64_t area_bytes);
/* Takes NULL. */
void rma_gpu_free(struct rma_gpu *gpu);
/* As those who post see it, but for the timeout. */
rail_dev rma_kernel_view(const struct rail_rma *rma);
/* Before a flush on the host: tells its view what kernels have posted. Any domain will do. */
void rma_count_posts(const struct rail_rma *rma, uint32_t context);
int rma_refuse_host_call(const struct rail_rma *rma);
/* With the communicator's lock. */
void rma_watch_gpu(struct rail_rma *rma);
