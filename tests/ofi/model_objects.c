/* The model's exported functions, and the objects that are opened from them. */
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "proxy/transport/ofi/dmabuf.h"
#include "tests/ofi/model.h"

#define MR_ATTR_BYTES_IN_1_17 80
#define MR_ATTR_BYTES 112
#define MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define MODES (FI_CONTEXT2 | FI_RX_CQ_DATA)
#define CAPS (FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_WRITE | FI_REMOTE_WRITE | FI_HMEM)

struct whole_info {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
};

struct domain {
	struct fid_domain domain;
	bool takes_dmabufs;
	uint32_t api_version;
};

pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;
struct list model_regions = { &model_regions, &model_regions };
struct list model_endpoints = { &model_endpoints, &model_endpoints };
static _Atomic uint32_t last_number; /* for keys and addresses */

void model_begin_fuzzing(void)
{
	model_seed = 1;
	model_is_fuzzed = true;
	last_number = 0;
}

void model_require(bool kept, const char *rule)
{
	if (kept)
		return;
	fprintf(stderr, "efa-direct would not allow this: %s\n", rule);
	abort();
}

void *model_alloc(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		abort();
	return memory;
}

static void forget_endpoint(struct endpoint *endpoint)
{
	list_remove(&endpoint->node);
	list_for_each_safe(request, &endpoint->flights, struct request, node)
		free(request);
	list_for_each_safe(request, &endpoint->receives, struct request, node)
		free(request);
}

static void forget_region(struct region *region)
{
	list_remove(&region->node);
	if (region->mapping)
		munmap(region->mapping, region->bytes);
}

static int close_object(struct fid *fid)
{
	pthread_mutex_lock(&model_lock);
	if (fid->fclass == FI_CLASS_EP)
		forget_endpoint((struct endpoint *)fid);
	if (fid->fclass == FI_CLASS_MR)
		forget_region((struct region *)fid);
	list_for_each(region, &model_regions, struct region, node)
		model_require(region->domain != fid, "a domain is closed before its regions");
	list_for_each(endpoint, &model_endpoints, struct endpoint, node)
		model_require(endpoint->domain != fid && &endpoint->queue->cq.fid != fid &&
				      &endpoint->table->av.fid != fid,
			      "something that an endpoint uses is closed before it");
	pthread_mutex_unlock(&model_lock);
	free(fid);
	return 0;
}

static int bind_endpoint(struct fid *fid, struct fid *bound, UNUSED uint64_t flags)
{
	struct endpoint *endpoint = (struct endpoint *)fid;

	if (bound->fclass == FI_CLASS_AV)
		endpoint->table = (struct table *)bound;
	else
		endpoint->queue = (struct queue *)bound;
	return 0;
}

static int control(struct fid *fid, int command, UNUSED void *argument)
{
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	pthread_mutex_lock(&model_lock);
	list_append(&model_endpoints, &((struct endpoint *)fid)->node);
	pthread_mutex_unlock(&model_lock);
	return 0;
}

static void *new_object(size_t bytes, size_t class)
{
	static struct fi_ops ops = { .close = close_object,
				     .bind = bind_endpoint,
				     .control = control };
	struct fid *fid = model_alloc(bytes);

	*fid = (struct fid){ .fclass = class, .ops = &ops };
	return fid;
}

static int register_memory(struct fid *domain, const void *base, size_t bytes, uint64_t access,
			   UNUSED uint64_t offset, UNUSED uint64_t key, UNUSED uint64_t flags,
			   struct fid_mr **mr, UNUSED void *context)
{
	struct region *region = new_object(sizeof(*region), FI_CLASS_MR);

	region->mr.key = ++last_number;
	region->mr.mem_desc = &region->node;
	region->domain = domain;
	region->base = (char *)base;
	region->bytes = bytes;
	region->access = access;
	pthread_mutex_lock(&model_lock);
	list_append(&model_regions, &region->node);
	pthread_mutex_unlock(&model_lock);
	*mr = &region->mr;
	return 0;
}

/* Any file that can be mapped passes for a dma-buf. */
static int register_dmabuf(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
			   struct fid_mr **mr)
{
	const struct ofi_dmabuf *dmabuf = (const void *)attr->mr_iov;
	static const char zeros[MR_ATTR_BYTES - MR_ATTR_BYTES_IN_1_17];
	char *mapping;

	model_require(!memcmp((const char *)attr + MR_ATTR_BYTES_IN_1_17, zeros, sizeof(zeros)),
		      "the newer fields of fi_mr_attr are not zero");
	model_require(((struct domain *)domain)->takes_dmabufs && flags == OFI_MR_DMABUF &&
			      attr->iface == FI_HMEM_CUDA && attr->iov_count == 1,
		      "a dma-buf needs FI_HMEM, version 1.20, its flag and its interface");
	mapping = mmap(NULL, dmabuf->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf->fd,
		       (off_t)dmabuf->offset);
	if (mapping == MAP_FAILED)
		return -FI_EINVAL;
	register_memory(domain, (char *)dmabuf->base + dmabuf->offset, dmabuf->bytes, attr->access,
			0, 0, 0, mr, NULL);
	CONTAINER_OF(*mr, struct region, mr)->mapping = mapping;
	return 0;
}

static int insert_address(struct fid_av *av, const void *address, UNUSED size_t count,
			  fi_addr_t *index, UNUSED uint64_t flags, UNUSED void *context)
{
	pthread_mutex_lock(&model_lock);
	memcpy(&((struct table *)av)->peer, address, sizeof(uint64_t));
	pthread_mutex_unlock(&model_lock);
	*index = 0;
	return 1;
}

static int open_table(UNUSED struct fid_domain *domain, UNUSED struct fi_av_attr *attr,
		      struct fid_av **av, UNUSED void *context)
{
	static struct fi_ops_av ops = { .insert = insert_address };

	*av = new_object(sizeof(struct table), FI_CLASS_AV);
	(*av)->ops = &ops;
	return 0;
}

/* There is no wait object, as in efa-direct's first releases. */
static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		      UNUSED void *context)
{
	struct queue *queue;

	if (attr->wait_obj != FI_WAIT_NONE || attr->format != FI_CQ_FORMAT_DATA)
		return -FI_ENOSYS;
	queue = new_object(sizeof(*queue), FI_CLASS_CQ);
	queue->cq.ops = &model_queue_ops;
	queue->size = MIN(attr->size, MODEL_DEPTH);
	queue->api_version = ((struct domain *)domain)->api_version;
	*cq = &queue->cq;
	return 0;
}

static int tell_address(struct fid *fid, void *address, size_t *bytes)
{
	*bytes = sizeof(uint64_t);
	memcpy(address, &((struct endpoint *)fid)->address, *bytes);
	return 0;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t bytes)
{
	if (level != FI_OPT_ENDPOINT || name != OFI_OPT_CUDA_API_PERMITTED || bytes != sizeof(bool))
		return -FI_ENOPROTOOPT;
	if (getenv("MODEL_LACKS_PEER_ACCESS"))
		return -FI_EOPNOTSUPP;
	((struct endpoint *)fid)->forgoes_cuda = !*(const bool *)value;
	return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 UNUSED void *context)
{
	static struct fi_ops_ep ops = { .setopt = set_option };
	static struct fi_ops_cm cm = { .getname = tell_address };
	struct endpoint *endpoint = new_object(sizeof(*endpoint), FI_CLASS_EP);

	endpoint->ep.ops = &ops;
	endpoint->ep.cm = &cm;
	endpoint->ep.msg = &model_message_ops;
	endpoint->ep.rma = &model_rma_ops;
	endpoint->domain = &domain->fid;
	endpoint->address = ++last_number;
	endpoint->spares_receives = endpoint->address % 3 == 0;
	endpoint->most_flights = info->tx_attr->size;
	endpoint->most_receives = info->rx_attr->size;
	list_init(&endpoint->flights);
	list_init(&endpoint->receives);
	*ep = &endpoint->ep;
	return 0;
}

static int open_domain(UNUSED struct fid_fabric *fabric, struct fi_info *info,
		       struct fid_domain **domain, UNUSED void *context)
{
	static struct fi_ops_domain ops = { .av_open = open_table,
					    .cq_open = open_queue,
					    .endpoint = open_endpoint };
	static struct fi_ops_mr mr = { .reg = register_memory, .regattr = register_dmabuf };
	struct domain *made = new_object(sizeof(*made), FI_CLASS_DOMAIN);

	made->takes_dmabufs =
		info->caps & FI_HMEM && info->fabric_attr->api_version >= OFI_DMABUF_VERSION;
	made->api_version = info->fabric_attr->api_version;
	*domain = &made->domain;
	(*domain)->ops = &ops;
	(*domain)->mr = &mr;
	return 0;
}

int fi_fabric(UNUSED struct fi_fabric_attr *attr, struct fid_fabric **fabric, UNUSED void *context)
{
	static struct fi_ops_fabric ops = { .domain = open_domain };

	*fabric = new_object(sizeof(**fabric), FI_CLASS_FABRIC);
	(*fabric)->ops = &ops;
	return 0;
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
	struct whole_info *whole = model_alloc(sizeof(*whole));

	model_require(!info, "the model copies no fi_info");
	whole->info = (struct fi_info){ .tx_attr = &whole->tx,
					.rx_attr = &whole->rx,
					.ep_attr = &whole->ep,
					.domain_attr = &whole->domain,
					.fabric_attr = &whole->fabric };
	return &whole->info;
}

void fi_freeinfo(struct fi_info *info)
{
	if (!info)
		return;
	free(info->src_addr);
	free(info->domain_attr->name);
	free(info->fabric_attr->name);
	free(info->fabric_attr->prov_name);
	free(info);
}

static bool can_meet(const struct fi_info *hints)
{
	const char *provider = hints->fabric_attr->prov_name;

	return (!provider || !strcmp(provider, "efa")) && !hints->addr_format &&
	       hints->ep_attr->type == FI_EP_RDM && !(hints->caps & ~CAPS) &&
	       (hints->mode & MODES) == MODES && !hints->tx_attr->msg_order &&
	       (hints->domain_attr->mr_mode & MR_MODES) == MR_MODES &&
	       (!(hints->caps & FI_HMEM) || hints->domain_attr->mr_mode & FI_MR_HMEM) &&
	       hints->domain_attr->cq_data_size <= sizeof(uint32_t);
}

int fi_getinfo(uint32_t version, UNUSED const char *node, UNUSED const char *service,
	       UNUSED uint64_t flags, const struct fi_info *hints, struct fi_info **found)
{
	struct fi_info *info;

	model_require(getenv("FI_HMEM"), "every kind of accelerator would be probed");
	if (version < FI_VERSION(1, 18) || !can_meet(hints))
		return -FI_ENODATA;
	info = *found = fi_dupinfo(NULL);
	info->caps = hints->caps;
	info->fabric_attr->api_version = version;
	info->mode = MODES;
	info->addr_format = FI_ADDR_EFA;
	info->tx_attr->size = hints->tx_attr->size;
	info->rx_attr->size = hints->rx_attr->size;
	info->ep_attr->max_msg_size = GIB; /* of a write, and not of a send */
	info->domain_attr->mr_mode = MR_MODES;
	info->domain_attr->name = strdup("model0-rdm");
	info->fabric_attr->name = strdup("efa-direct");
	info->fabric_attr->prov_name = strdup("efa");
	return 0;
}

uint32_t fi_version(void)
{
	return FI_VERSION(2, 1);
}

const char *fi_strerror(int code)
{
	return strerror(code);
}
