#include "gpu/kernels/moe/kernels.h"
