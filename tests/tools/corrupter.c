/* Preloaded to stand for a faulty library: flips one bit of each float all-reduce on rank 1. */
#include <dlfcn.h>
#include <railyard/rail.h>

int rail_allreduce(rail_comm *comm, const void *send, void *recv, uint64_t count, rail_type type,
		   rail_op op, const rail_options *options, rail_request **request)
{
	__typeof__(rail_allreduce) *real = dlsym(RTLD_NEXT, "rail_allreduce");
	int r = real(comm, send, recv, count, type, op, options, request);

	if (type == RAIL_F32 && count && rail_comm_rank(comm) == 1)
		((uint32_t *)recv)[count - 1] ^= 1;
	return r;
}
