/* Preloaded to stand for a faulty library: each of these calls goes slightly wrong. */
#include <dlfcn.h>
#include <railyard/moe.h>
#include <railyard/rma.h>
#include <stdbool.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int rail_allreduce(rail_comm *comm, const void *send, void *recv, uint64_t count, rail_type type,
		   rail_op op, const rail_options *options, rail_request **request)
{
	bool on_gpu = options && options->flags & RAIL_ON_STREAM;
	/* The CPU cannot touch a GPU's result, so there the last element is left out. */
	int r = REAL(rail_allreduce)(comm, send, recv, count - on_gpu, type, op, options, request);

	if (!on_gpu && type == RAIL_F32 && count && rail_comm_rank(comm) == 1)
		((uint32_t *)recv)[count - 1] ^= 1;
	return r;
}

int rail_put(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to, rail_place from,
	     uint64_t bytes, rail_notify notify)
{
	return REAL(rail_put)(rma, context, peer, to, from, bytes - 1, notify);
}

int rail_put_value(rail_rma *rma, uint32_t context, rail_peer peer, rail_place to, uint64_t value,
		   uint32_t bytes, rail_notify notify)
{
	return REAL(rail_put_value)(rma, context, peer, to, value - 1, bytes, notify);
}

int rail_signal(rail_rma *rma, uint32_t context, rail_peer peer, rail_notify notify)
{
	/* Not the answers of bench put, which add one and must stay in step. */
	notify.add += notify.add > 1;
	return REAL(rail_signal)(rma, context, peer, notify);
}

int rail_moe_dispatch(rail_moe_routing *routing, const rail_moe_dispatch_args *args)
{
	int r = REAL(rail_moe_dispatch)(routing, args);

	*(char *)args->rows ^= 1;
	return r;
}

int rail_moe_combine(rail_moe_routing *routing, const rail_moe_combine_args *args)
{
	int r = REAL(rail_moe_combine)(routing, args);

	*(char *)args->tokens ^= 1;
	return r;
}
