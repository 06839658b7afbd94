#include "tests/cuda/app_kernels.h"

/* Tells rail_pause() to take its longest. */
#define LONG_WAIT_NS 1000000000

KERNEL(app_busy_kernel, struct busy_arguments)
{
	if (grid_index(self) == 0)
		rail_store32(&arguments->hold->is_reached, 1);
	while (!rail_load32(&arguments->hold->is_released))
		rail_pause(LONG_WAIT_NS);
}

KERNEL(app_fill_kernel, struct fill_arguments)
{
	for (uint64_t i = grid_index(self); i < arguments->count; i += grid_size(self))
		arguments->words[i] = (uint32_t)(arguments->first + i * arguments->step);
}
