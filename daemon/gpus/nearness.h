/* Which NICs are nearest to a GPU, by their places in sysfs's tree of PCI devices. */
#pragma once

#include "base/util.h"

/*
 * Returns a bit for each of the nearest of `nics`, which are RDMA devices or NULL. The nearest
 * share the most bridges with the GPU, or failing that its NUMA node. What sysfs does not show is
 * farthest, so with no answers all are equally near.
 */
uint32_t nearest_nics(const char *root, const char *pci_address, const char *const *nics,
		      uint32_t count);
