/* Builds device.h for the library's callers. Its rail_dev must be a domain's `view`, or a copy. */
#pragma once

#include "libclient/rma/domain.h"

#define RAIL_DEV_AWAIT rma_await
#define RAIL_DEV_REFUSE rma_refuse
#define RAIL_DEV_POSTED(dev) site_ring_daemon(&((struct rail_rma *)(dev)->owner)->comm->member.site)

#include <railyard/device.h>
