#pragma once

#include "bench/library.h"

extern const struct library nccl_library;
