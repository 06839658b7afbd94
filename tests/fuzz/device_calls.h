/* The one-sided calls, for a struct rank. A wait that would block returns -EAGAIN. */
#pragma once

#include "tests/fuzz/ranks.h"

#define RAIL_DEV_AWAIT(dev, word, base, wait) ((void)(dev), -EAGAIN)
#define RAIL_DEV_REFUSE rail_dev_complain
#define RAIL_DEV_POSTED(dev) site_ring_daemon(&((struct rank *)(dev)->owner)->member.site)

#include <railyard/device.h>
