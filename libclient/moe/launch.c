/* The kernels on the calling thread, as a grid of one thread whose waits sleep. */
#include "libclient/rma/port.h"

#include "gpu/kernels/moe/kernels.h"
#include "libclient/moe/moe.h"
#include "libclient/rma/domain.h"

#define KERNEL_ADDRESS(name) name,

static uint64_t timeout_of(struct rail_comm *comm)
{
	uint64_t timeout_ns;

	comm_lock(comm);
	timeout_ns = comm->member.timeout_ns;
	comm_unlock(comm);
	return timeout_ns;
}

void moe_launch_here(void *context, enum moe_kernel kernel, const struct moe_arguments *arguments)
{
	static host_kernel *const kernels[] = { MOE_KERNELS(KERNEL_ADDRESS) };
	const struct rail_rma *rma = context;
	struct moe_arguments own = *arguments;

	own.dev = rma->view;
	own.dev.timeout_ns = timeout_of(rma->comm);
	kernels[kernel]((struct grid_thread){ .blocks = 1, .threads = 1 }, &own);
}
