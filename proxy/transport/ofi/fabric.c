/* The ofi fabric's domain and its registered memory. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "proxy/transport/ofi/dmabuf.h"
#include "proxy/transport/ofi/state.h"

#define KEY_ATTEMPTS 16

static void close_fabric(struct fabric *fabric)
{
	struct ofi *ofi = ofi_of(fabric);

	if (ofi->domain)
		fi_close(&ofi->domain->fid);
	if (ofi->fid)
		fi_close(&ofi->fid->fid);
	libfabric.freeinfo(ofi->provider.found);
	free(ofi);
}

static bool has_mr_mode(const struct ofi *ofi, int mode)
{
	return ofi->provider.info->domain_attr->mr_mode & mode;
}

static void describe(struct ofi *ofi, const struct fabric_spec *spec)
{
	struct fabric *fabric = &ofi->fabric;
	const char *domain = ofi->provider.info->domain_attr->name;
	uint32_t version = libfabric.version();

	text_copy(fabric->device, sizeof(fabric->device), spec->device ? spec->device : domain);
	text_copy(fabric->provider, sizeof(fabric->provider), ofi->provider.name);
	snprintf(fabric->detail, sizeof(fabric->detail),
		 "libfabric %u.%u, domain %.48s, %s, %s keys", FI_MAJOR(version), FI_MINOR(version),
		 domain, has_mr_mode(ofi, FI_MR_VIRT_ADDR) ? "virtual addresses" : "offsets",
		 has_mr_mode(ofi, FI_MR_PROV_KEY) ? "provider" : "application");
	/* An endpoint is one QP on EFA and on verbs, and is rationed the same way elsewhere. */
	fabric->qp_cost = 1;
	fabric->conn_pinned_bytes = sizeof(struct ofi_buffers) + ofi->provider.pool_bytes;
}

static int open_domain(struct ofi *ofi, const struct fabric_spec *spec, struct fault *fault)
{
	int r = ofi_provider_choose(spec, &ofi->provider, fault);

	if (r < 0)
		return r;
	r = libfabric.fabric(ofi->provider.info->fabric_attr, &ofi->fid, NULL);
	if (r == 0)
		r = fi_domain(ofi->fid, ofi->provider.info, &ofi->domain, NULL);
	if (r == 0)
		return 0;
	ofi_fault(fault, r, "open a domain");
	fault_append(fault, " (provider %s, domain %s); FI_LOG_LEVEL=warn shows the cause",
		     ofi->provider.name, ofi->provider.info->domain_attr->name);
	return fault->code;
}

static int open_fabric(const struct fabric_spec *spec, struct fabric **fabric, struct fault *fault)
{
	struct ofi *ofi;
	int r = ofi_load(spec->wants_devices, fault);

	if (r < 0)
		return r;
	ofi = calloc(1, sizeof(*ofi));
	if (!ofi)
		return fault_set(fault, -ENOMEM, "no memory for a fabric");
	ofi->fabric.ops = &ofi_fabric;
	list_init(&ofi->conns);
	r = open_domain(ofi, spec, fault);
	if (r < 0) {
		close_fabric(&ofi->fabric);
		return r;
	}
	if (ofi->provider.may_call_cuda && !ofi_can_forbid_cuda(ofi))
		ofi->provider.takes_dmabufs = ofi->provider.may_call_cuda = false;
	describe(ofi, spec);
	*fabric = &ofi->fabric;
	return 0;
}

static int register_dmabuf(struct ofi *ofi, const struct device_span *span, uint64_t access,
			   uint64_t key, struct fid_mr **region)
{
	struct ofi_dmabuf dmabuf = { .fd = span->dmabuf, .bytes = span->bytes, .base = span->base };
	struct ofi_mr_attr attr = { .known = { .mr_iov = (const void *)&dmabuf,
					       .iov_count = 1,
					       .access = access,
					       .requested_key = key,
					       .iface = FI_HMEM_CUDA,
					       .device.cuda = span->gpu } };

	return fi_mr_regattr(ofi->domain, &attr.known, OFI_MR_DMABUF, region);
}

/* Random, since the key is all that keeps strangers' writes out. */
static int register_with_new_key(struct ofi *ofi, const struct device_span *span, uint64_t access,
				 struct fid_mr **region)
{
	size_t key_bytes = ofi->provider.info->domain_attr->mr_key_size;
	uint64_t key = 0;

	if (!has_mr_mode(ofi, FI_MR_PROV_KEY) &&
	    getrandom(&key, MIN(key_bytes, sizeof(key)), 0) < 0)
		return -errno;
	if (span->dmabuf >= 0)
		return register_dmabuf(ofi, span, access, key, region);
	return fi_mr_reg(ofi->domain, span->base, span->bytes, access, 0, key, 0, region, NULL);
}

/* With no dma-buf, the span is host memory. */
static int register_span(struct ofi *ofi, const struct device_span *span, uint64_t access,
			 struct transport_pin *pin, struct fault *fault)
{
	struct fid_mr *region = NULL;
	int r = -FI_ENOKEY;

	for (int i = 0; i < KEY_ATTEMPTS && r == -FI_ENOKEY; i++)
		r = register_with_new_key(ofi, span, access, &region);
	if (r != 0 || !region) {
		ofi_fault(fault, r, "register memory");
		fault_append(fault, " (%zu bytes on %s)", span->bytes, ofi->fabric.device);
		if (r == -FI_ENOMEM && span->dmabuf < 0)
			fault_append(fault,
				     "; raise raild's RLIMIT_MEMLOCK (LimitMEMLOCK=infinity)");
		return fault->code;
	}
	*pin = (struct transport_pin){
		.place.address = has_mr_mode(ofi, FI_MR_VIRT_ADDR) ? (uintptr_t)span->base : 0,
		.place.key = fi_mr_key(region),
		.local = region,
	};
	return 0;
}

int ofi_register(struct ofi *ofi, void *base, size_t bytes, uint64_t access,
		 struct transport_pin *pin, struct fault *fault)
{
	return register_span(ofi,
			     &(struct device_span){ .base = base, .bytes = bytes, .dmabuf = -1 },
			     access, pin, fault);
}

static int pin_device(struct fabric *fabric, const struct device_span *span,
		      struct transport_pin *pin, struct fault *fault)
{
	if (!ofi_of(fabric)->provider.takes_dmabufs)
		return fault_set(fault, -EOPNOTSUPP,
				 "provider %s takes no GPU memory; that needs efa or verbs, in a "
				 "libfabric of 1.20 or later that was built with CUDA, and a NIC "
				 "with peer access",
				 fabric->provider);
	return register_span(ofi_of(fabric), span, FI_WRITE | FI_REMOTE_WRITE, pin, fault);
}

static int pin_memory(struct fabric *fabric, void *base, size_t bytes, struct transport_pin *pin,
		      struct fault *fault)
{
	return ofi_register(ofi_of(fabric), base, bytes, FI_WRITE | FI_REMOTE_WRITE, pin, fault);
}

void ofi_unpin(UNUSED struct fabric *fabric, struct transport_pin *pin)
{
	struct fid_mr *region = pin->local;

	if (region)
		fi_close(&region->fid);
	*pin = (struct transport_pin){ 0 };
}

static int start(struct fabric *fabric, struct poller *poller, struct worker *worker)
{
	ofi_of(fabric)->poller = poller;
	ofi_of(fabric)->worker = worker;
	return 0;
}

const struct fabric_ops ofi_fabric = {
	.name = "ofi",
	.open = open_fabric,
	.close = close_fabric,
	.pin = pin_memory,
	.pin_device = pin_device,
	.unpin = ofi_unpin,
	.create = ofi_create,
	.connect = ofi_connect,
	.destroy = ofi_destroy,
	.start = start,
	.stop = ofi_stop,
	.adopt = ofi_adopt,
	.interrupt = ofi_interrupt,
	.poll = ofi_poll,
	.rest = ofi_rest,
};
