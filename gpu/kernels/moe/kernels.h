/* Defines all of MOE_KERNELS, on whichever build of device.h the including file has set up. */
#pragma once

#include "gpu/kernels/moe/combine.h"
#include "gpu/kernels/moe/dispatch.h"
#include "gpu/kernels/moe/outward.h"
#include "gpu/kernels/moe/route.h"
#include "gpu/kernels/moe/way_back.h"
