/* Registered memory. Everything here may block, and stays off the proxy thread. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "proxy/transport/verbs/state.h"

int verbs_refusal(const struct verbs *verbs, int error, const char *what, struct fault *fault)
{
	struct rlimit limit;

	fault_set(fault, error ? -error : -EIO, "%s cannot %s: %s", verbs->fabric.device, what,
		  error ? strerror(error) : "its driver gives no reason");
	/* A limit of zero gives EPERM. */
	if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
	    limit.rlim_cur != RLIM_INFINITY) {
		fault->code = -ENOMEM;
		fault_append(fault,
			     ". raild may lock %" PRIu64 " KiB in all (RLIMIT_MEMLOCK); raise that "
			     "with 'ulimit -l unlimited' or LimitMEMLOCK=infinity",
			     (uint64_t)limit.rlim_cur / KIB);
	}
	return fault->code;
}

static int register_memory(struct verbs *verbs, void *base, size_t bytes, unsigned access,
			   struct ibv_mr **mr, struct fault *fault)
{
	char what[64];

	snprintf(what, sizeof(what), "pin %" PRIu64 " KiB", div_round_up(bytes, KIB));
	/* Only completions say that data has arrived, so PCIe may reorder it. */
	*mr = ibv.reg_mr(verbs->pd, base, bytes, (uintptr_t)base,
			 access | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
	return *mr ? 0 : verbs_refusal(verbs, errno, what, fault);
}

int verbs_pin(struct fabric *fabric, void *base, size_t bytes, struct transport_pin *pin,
	      struct fault *fault)
{
	struct ibv_mr *mr;
	int r = register_memory(verbs_of(fabric), base, bytes, IBV_ACCESS_REMOTE_WRITE, &mr, fault);

	if (mr)
		*pin = (struct transport_pin){ { (uintptr_t)base, mr->rkey }, mr };
	return r;
}

int verbs_pin_device(struct fabric *fabric, const struct device_span *span,
		     struct transport_pin *pin, struct fault *fault)
{
	struct ibv_mr *mr;

	if (!ibv.reg_dmabuf_mr)
		return fault_set(
			fault, -ENOSYS,
			"libibverbs cannot register a dma-buf; install rdma-core 34 or later");
	mr = ibv.reg_dmabuf_mr(
		verbs_of(fabric)->pd, 0, span->bytes, (uintptr_t)span->base, span->dmabuf,
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING);
	if (!mr)
		return fault_set(fault, errno ? -errno : -EIO, "%s cannot register a dma-buf: %m",
				 fabric->device);
	*pin = (struct transport_pin){ { (uintptr_t)span->base, mr->rkey }, mr };
	return 0;
}

void verbs_unpin(UNUSED struct fabric *fabric, struct transport_pin *pin)
{
	if (pin->local)
		ibv.dereg_mr(pin->local);
	*pin = (struct transport_pin){ 0 };
}

int verbs_buffer_init(struct verbs *verbs, struct verbs_buffer *buffer, size_t bytes,
		      struct fault *fault)
{
	void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED)
		return fault_set(fault, -ENOMEM, "out of memory for the buffers of %s",
				 verbs->fabric.device);
	/* On older kernels a fork would leave the NIC with the child's copy. */
	madvise(base, bytes, MADV_DONTFORK);
	buffer->base = base;
	buffer->bytes = bytes;
	return register_memory(verbs, base, bytes, 0, &buffer->mr, fault);
}

void verbs_buffer_destroy(struct verbs_buffer *buffer)
{
	if (buffer->mr)
		ibv.dereg_mr(buffer->mr);
	if (buffer->base)
		munmap(buffer->base, buffer->bytes);
}
