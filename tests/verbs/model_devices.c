/* The model's devices, their events and their registered memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/verbs/model.h"

#undef ibv_query_port

static struct device devices[] = {
	{ .device.name = "ib0", .lid = 1 },
	{ .device.name = "ib1", .lid = 2 },
	{ .device.name = "roce0", .lid = 3, .is_ethernet = true },
	{ .device.name = "roce1", .lid = 4, .is_ethernet = true },
};

pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;
struct list model_regions = { &model_regions, &model_regions };

void model_require(bool kept, const char *rule)
{
	if (kept)
		return;
	fprintf(stderr, "a NIC would not allow this: %s\n", rule);
	abort();
}

void *model_alloc(size_t count, size_t bytes)
{
	void *memory = calloc(count, bytes);

	if (!memory)
		abort();
	return memory;
}

struct ibv_device **ibv_get_device_list(UNUSED int *count)
{
	static struct ibv_device *list[] = { &devices[0].device, &devices[1].device,
					     &devices[2].device, &devices[3].device, NULL };

	return list;
}

void ibv_free_device_list(UNUSED struct ibv_device **list)
{
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = model_alloc(1, sizeof(struct context));

	context->device = device;
	context->ops = model_ops;
	context->async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	model_require(!context_of(context)->children, "a device is closed before its objects");
	close(context->async_fd);
	free(context);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.vendor_id = 1,
		.max_cqe = (1 << 22) - 1,
		.max_srq = 1024,
		.max_srq_wr = 32767,
		.phys_port_cnt = device_of(context)->is_ethernet ? UINT8_MAX : 1,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, UNUSED uint8_t port,
		   struct _compat_ibv_port_attr *older)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)older;
	const struct device *device = device_of(context);

	attr->state = IBV_PORT_ACTIVE;
	attr->active_mtu = device->lid % 2 ? IBV_MTU_4096 : IBV_MTU_1024;
	attr->pkey_tbl_len = MODEL_PKEYS;
	attr->gid_tbl_len = device->is_ethernet ? 255 : 8;
	attr->lid = device->is_ethernet ? 0 : device->lid;
	attr->link_layer =
		device->is_ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, UNUSED uint32_t flags, UNUSED size_t bytes)
{
	const struct device *device = device_of(context);

	*entry = (struct ibv_gid_entry){
		.gid.raw = { 0xfe, 0x80, [15] = (uint8_t)device->lid },
		.port_num = port,
		.gid_type = device->is_ethernet ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB,
	};
	return port == 1 && index == 0 ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t most, uint32_t flags, size_t bytes)
{
	if (!most || most * bytes > UINT16_MAX)
		return -EINVAL;
	_ibv_query_gid_ex(context, 1, 0, entries, flags, bytes);
	return 1;
}

const char *ibv_event_type_str(enum ibv_event_type type)
{
	return type == IBV_EVENT_DEVICE_FATAL ? "local catastrophic error" : "an event";
}

const char *ibv_port_state_str(UNUSED enum ibv_port_state state)
{
	return "active";
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return status == IBV_WC_REM_ACCESS_ERR ? "remote access error" : "an error";
}

void model_raise(struct ibv_context *context, struct ibv_async_event event)
{
	struct context *own = context_of(context);

	model_require(own->raised - own->taken < MODEL_EVENTS, "events are not read");
	own->events[own->raised++ % MODEL_EVENTS] = event;
	eventfd_write(context->async_fd, 1);
}

static void raise_for_test(struct ibv_context *context, enum ibv_event_type type)
{
	pthread_mutex_lock(&model_lock);
	context_of(context)->is_gone |= type == IBV_EVENT_DEVICE_FATAL;
	model_raise(context, (struct ibv_async_event){ .element.port_num = 1, .event_type = type });
	pthread_mutex_unlock(&model_lock);
}

void model_unplug(struct ibv_context *context)
{
	raise_for_test(context, IBV_EVENT_DEVICE_FATAL);
}

void model_change_lid(struct ibv_context *context)
{
	raise_for_test(context, IBV_EVENT_LID_CHANGE);
}

/* It keeps the lock until the acknowledgement, for which the destruction of a QP must wait. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *own = context_of(context);
	eventfd_t one;

	if (eventfd_read(context->async_fd, &one) < 0)
		return -1;
	pthread_mutex_lock(&model_lock);
	*event = own->events[own->taken++ % MODEL_EVENTS];
	return 0;
}

void ibv_ack_async_event(UNUSED struct ibv_async_event *event)
{
	pthread_mutex_unlock(&model_lock);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = model_alloc(1, sizeof(*pd));

	pd->context = context;
	context_of(context)->children++;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	pthread_mutex_lock(&model_lock);
	list_for_each(region, &model_regions, struct region, node)
		model_require(region->mr.pd != pd, "a domain is freed before its regions");
	pthread_mutex_unlock(&model_lock);
	context_of(pd->context)->children--;
	free(pd);
	return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *base, size_t bytes, uint64_t iova,
				unsigned access)
{
	static uint32_t last_key;
	struct region *region = model_alloc(1, sizeof(*region));

	model_require(bytes, "an empty region");
	model_require(!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE,
		      "remote writes without local ones");
	pthread_mutex_lock(&model_lock);
	last_key += 2;
	region->mr = (struct ibv_mr){ pd->context, pd, base, bytes, 0, last_key, last_key + 1 };
	region->iova = iova;
	region->access = access;
	list_append(&model_regions, &region->node);
	pthread_mutex_unlock(&model_lock);
	return &region->mr;
}

/* Any file that can be mapped passes for a dma-buf. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova,
				 int fd, int access)
{
	struct ibv_mr *mr;
	void *mapping;

	model_require((offset ^ iova) % (uint64_t)getpagesize() == 0,
		      "a dma-buf's offset and address differ within a page");
	mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
	if (mapping == MAP_FAILED)
		return NULL;
	mr = ibv_reg_mr_iova2(pd, mapping, bytes, iova, (unsigned)access);
	((struct region *)mr)->is_dmabuf = true;
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct region *region = (struct region *)mr;

	pthread_mutex_lock(&model_lock);
	list_remove(&region->node);
	pthread_mutex_unlock(&model_lock);
	if (region->is_dmabuf)
		munmap(mr->addr, mr->length);
	free(region);
	return 0;
}
