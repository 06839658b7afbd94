#include "proxy/transport/ofi/provider.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/transport/ofi/dmabuf.h"
#include "proxy/transport/ofi/state.h"

#define EFA_DIRECT "efa-direct"
#define EFA_PACKET_BYTES (9 * KIB)
#define RXM_POOL_BUFFERS 1024 /* for sends, and as many for receives */
#define RXM_BUFFER_OVERHEAD 512

/* Whether `name` is `stem`, alone or followed by `separator` and more. */
static bool has_stem(const char *name, const char *stem, char separator)
{
	size_t length = strlen(stem);

	return name && !strncmp(name, stem, length) && (!name[length] || name[length] == separator);
}

static bool is_from(const struct fi_info *info, const char *core)
{
	return has_stem(info->fabric_attr->prov_name, core, ';');
}

static bool uses_ip_addresses(const struct fi_info *info)
{
	return info->addr_format == FI_SOCKADDR || info->addr_format == FI_SOCKADDR_IN ||
	       info->addr_format == FI_SOCKADDR_IN6;
}

static bool fits(const struct fi_info *info, const struct fabric_spec *spec)
{
	bool has_no_device = is_from(info, "tcp") || is_from(info, "shm");

	/* rxd calls itself unfinished, and sockets is deprecated. shm reaches no other node. */
	if (strstr(info->fabric_attr->prov_name, "ofi_rxd") || is_from(info, "sockets") ||
	    (!spec->provider && is_from(info, "shm")))
		return false;
	/* tcp's own reliable datagrams corrupt the heap when a peer leaves amid a handshake (seen
	 * in 2.6). Under rxm it does not, and is what 1.17 speaks too. */
	if (!strcmp(info->fabric_attr->prov_name, "tcp"))
		return false;
	if (info->ep_attr->max_msg_size < TRANSPORT_CHUNK_BYTES ||
	    info->addr_format == FI_SOCKADDR_IB)
		return false;
	if (!spec->device || (spec->provider && has_no_device))
		return true;
	/* EFA's domains are called DEVICE-rdm. */
	return has_stem(info->domain_attr->name, spec->device, '-');
}

static struct fi_info *make_hints(const char *provider)
{
	struct fi_info *hints = libfabric.dupinfo(NULL);
	bool direct = provider && !strcmp(provider, EFA_DIRECT);

	if (!hints)
		return NULL;
	hints->caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->size = OFI_SENDS;
	hints->rx_attr->size = OFI_RECEIVES;
	/* Memory is registered, and endpoints come and go, beside the proxy thread. */
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->cq_data_size = sizeof(uint32_t);
	/* Not FI_MR_ENDPOINT: a place must stay good on later connections, and so endpoints. */
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (has_stem(provider, "verbs", ';'))
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAW;
	if (provider && !strcmp(provider, "tcp"))
		provider = "tcp;ofi_rxm";
	if (provider)
		hints->fabric_attr->prov_name = strdup(direct ? "efa" : provider);
	if (direct)
		hints->fabric_attr->name = strdup(EFA_DIRECT);
	if ((provider && !hints->fabric_attr->prov_name) || (direct && !hints->fabric_attr->name)) {
		libfabric.freeinfo(hints);
		return NULL;
	}
	return hints;
}

static int add_source(struct fi_info *hints, const struct address *address)
{
	struct address any_port = *address;

	hints->src_addr = calloc(1, sizeof(struct sockaddr_storage));
	if (!hints->src_addr)
		return -ENOMEM;
	any_port.port = 0;
	hints->src_addrlen = address_to_socket(&any_port, hints->src_addr);
	hints->addr_format = address->version == 4 ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	return 0;
}

/* libfabric lists the best first. */
static int search(const struct fabric_spec *spec, const char *name, const struct address *source,
		  bool with_dmabufs, struct ofi_provider *provider)
{
	uint32_t version = with_dmabufs ? OFI_DMABUF_VERSION : libfabric.api_version;
	struct fi_info *hints = make_hints(name), *found = NULL, *info;
	int r = !hints ? -ENOMEM : source ? add_source(hints, source) : 0;

	if (r == 0 && with_dmabufs) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	if (r == 0)
		r = libfabric.getinfo(version, NULL, NULL, 0, hints, &found);
	libfabric.freeinfo(hints);
	if (r < 0)
		return r;
	for (info = found; info && !fits(info, spec);)
		info = info->next;
	if (!info) {
		libfabric.freeinfo(found);
		return -FI_ENODATA;
	}
	*provider = (struct ofi_provider){ .found = found,
					   .info = info,
					   .takes_dmabufs = with_dmabufs,
					   .may_call_cuda = with_dmabufs && is_from(info, "efa") };
	return 0;
}

static int explain(const struct fabric_spec *spec, const struct address *source,
		   struct fault *fault)
{
	char text[ADDRESS_TEXT_BYTES];

	fault_set(fault, -ENODEV, "libfabric has no provider");
	if (spec->provider)
		fault_append(fault, " called \"%s\"", spec->provider);
	if (spec->device)
		fault_append(fault, " for device %s", spec->device);
	if (source)
		fault_append(fault, " at %s", address_format(source, text));
	fault_append(fault, " with reliable datagrams, RMA writes that carry 4 bytes of data, and "
			    "keys that outlive an endpoint; `fi_info -t FI_EP_RDM -c FI_RMA` lists "
			    "what there is, and FI_LOG_LEVEL=info says why one was passed over");
	return fault->code;
}

static uint64_t pool_bytes(const struct ofi_provider *provider)
{
	const struct fi_info *info = provider->info;
	const char *rxm_bytes = getenv("FI_OFI_RXM_BUFFER_SIZE"); /* which ofi_load() has set */

	if (!strcmp(provider->name, "efa"))
		return (info->tx_attr->size + info->rx_attr->size) * EFA_PACKET_BYTES;
	if (is_from(info, "verbs") && rxm_bytes)
		return (strtoull(rxm_bytes, NULL, 0) + RXM_BUFFER_OVERHEAD) * 2 * RXM_POOL_BUFFERS;
	return 0;
}

static bool is_same_domain(const struct fi_info *one, const struct fi_info *other)
{
	return !strcmp(one->fabric_attr->prov_name, other->fabric_attr->prov_name) &&
	       !strcmp(one->fabric_attr->name, other->fabric_attr->name) &&
	       !strcmp(one->domain_attr->name, other->domain_attr->name);
}

/* GPUs never change the choice, which must be the peers' too. Providers with no NIC would only
 * stage the memory themselves, and block the thread while they did. */
static void add_dmabufs(const struct fabric_spec *spec, const struct address *source,
			struct ofi_provider *provider)
{
	const char *name = provider->info->fabric_attr->prov_name;
	struct ofi_provider capable, spare;

	if (!spec->wants_devices || libfabric.version() < OFI_DMABUF_VERSION ||
	    (!is_from(provider->info, "efa") && !is_from(provider->info, "verbs")) ||
	    search(spec,
		   spec->provider && !uses_ip_addresses(provider->info) ? spec->provider : name,
		   source, true, &capable) < 0)
		return;
	spare = capable;
	if (is_same_domain(capable.info, provider->info)) {
		spare = *provider;
		*provider = capable;
	}
	libfabric.freeinfo(spare.found);
}

int ofi_provider_choose(const struct fabric_spec *spec, struct ofi_provider *provider,
			struct fault *fault)
{
	const struct address *source = NULL;
	const struct fi_fabric_attr *attr;
	int r = search(spec, spec->provider, NULL, false, provider);

	/* To ask at first for an IP address, or for order, would rule out EFA. */
	if (r == 0 && uses_ip_addresses(provider->info)) {
		struct ofi_provider anywhere = *provider;

		if (spec->address.version && !address_is_wildcard(&spec->address))
			source = &spec->address;
		r = search(spec, anywhere.info->fabric_attr->prov_name, source, false, provider);
		libfabric.freeinfo(anywhere.found);
	}
	if (r < 0) {
		*provider = (struct ofi_provider){ 0 };
		return r == -FI_ENODATA ? explain(spec, source, fault)
					: ofi_fault(fault, r, "list its providers");
	}
	add_dmabufs(spec, source, provider);
	attr = provider->info->fabric_attr;
	text_copy(provider->name, sizeof(provider->name),
		  attr->name && !strcmp(attr->name, EFA_DIRECT) ? EFA_DIRECT : attr->prov_name);
	provider->pool_bytes = pool_bytes(provider);
	provider->sends_tags = is_from(provider->info, "verbs");
	provider->passive = is_from(provider->info, "shm");
	return 0;
}
