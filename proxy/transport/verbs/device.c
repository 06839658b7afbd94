/* Opens a device, makes what its connections share, and finds its port's address. May block. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/transport/verbs/state.h"

#define FEWEST_RECEIVES (2 * VERBS_CREDITS)
#define MOST_RECEIVES (4 * VERBS_CREDITS)
#define MOST_QPS 4096U
#define COMPLETION_BYTES 64 /* on common hardware */
#define REQUEST_BYTES 256UL /* with the most that is inlined */
/* The kernel's interface has 16 bits for a buffer's length. Only entries in use need room. */
#define MOST_GIDS (UINT16_MAX / sizeof(struct ibv_gid_entry))
#define SOFT_ROCE_VENDOR 0xffffff

static int report_missing(const char *name, struct ibv_device **devices, struct fault *fault)
{
	fault_set(fault, -ENODEV, "libibverbs finds no device called %s", name);
	if (!devices || !*devices)
		fault_append(fault, ", nor any other; load the NIC's driver and ib_uverbs, install "
				    "ibverbs-providers, and let raild see /dev/infiniband");
	for (size_t i = 0; devices && devices[i]; i++)
		fault_append(fault, "%s %s", i ? "," : "; it has", devices[i]->name);
	return -ENODEV;
}

static int open_context(struct verbs *verbs, struct fault *fault)
{
	struct ibv_device **devices = ibv.get_device_list(NULL), **at = devices;
	const char *name = verbs->fabric.device;
	int r = 0;

	while (at && *at && strcmp((*at)->name, name) != 0)
		at++;
	if (!at || !*at) {
		r = report_missing(name, devices, fault);
	} else if ((*at)->transport_type != IBV_TRANSPORT_IB) {
		r = fault_set(fault, -EOPNOTSUPP,
			      "%s is neither InfiniBand nor RoCE; use link.transport=ofi", name);
	} else {
		verbs->context = ibv.open_device(*at);
		if (!verbs->context)
			r = fault_set(fault, -ENODEV,
				      "cannot open %s: %s; raild must be allowed to read and write "
				      "/dev/infiniband/%s",
				      name, strerror(errno), (*at)->dev_name);
	}
	if (devices)
		ibv.free_device_list(devices);
	return r;
}

/* A completion queue that overflows is lost, and a broken QP completes all that it was given. */
static int completion_capacity(const struct verbs *verbs)
{
	return (int)(verbs->receive_count + verbs->most_qps * VERBS_SEND_DEPTH);
}

static int fit_to_device(struct verbs *verbs, const struct fabric_spec *spec, struct fault *fault)
{
	uint32_t qps = CLAMP(spec->most_conns, 1U, MOST_QPS);
	struct ibv_device_attr device;
	int error = ibv.query_device(verbs->context, &device);

	if (error)
		return verbs_refusal(verbs, error, "report its limits", fault);
	if (spec->port < 1 || spec->port > device.phys_port_cnt)
		return fault_set(fault, -ENODEV, "%s has no port %u; its ports are 1 to %u",
				 spec->device, spec->port, device.phys_port_cnt);
	if (device.max_srq < 1 || device.max_srq_wr < MOST_RECEIVES ||
	    device.max_cqe < MOST_RECEIVES + VERBS_SEND_DEPTH)
		return fault_set(fault, -EOPNOTSUPP,
				 "%s has no shared receive queues; use link.transport=ofi or tcp",
				 spec->device);
	verbs->port = (uint8_t)spec->port;
	verbs->port_count = device.phys_port_cnt;
	verbs->receive_count = CLAMP(qps * VERBS_CREDITS, FEWEST_RECEIVES, MOST_RECEIVES);
	/* Twice, because a connection may be made while the one before it is fenced. */
	verbs->most_qps = MIN(2 * qps, (device.max_cqe - verbs->receive_count) / VERBS_SEND_DEPTH);
	verbs->announces_last_receive = device.vendor_id != SOFT_ROCE_VENDOR;
	return 0;
}

static struct verbs_gid gid_of(const struct ibv_gid_entry *entry)
{
	struct verbs_gid gid = {
		.index = entry->gid_index,
		.network = entry->gid_type == IBV_GID_TYPE_ROCE_V2   ? VERBS_ROCE_V2
			   : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? VERBS_ROCE_V1
								     : VERBS_INFINIBAND,
	};

	memcpy(&gid.value, entry->gid.raw, sizeof(gid.value));
	return gid;
}

static int find_gid(struct verbs *verbs, size_t port_entries, struct verbs_gid *gid,
		    struct fault *fault)
{
	size_t room = MIN(MAX(port_entries, 1) * verbs->port_count, MOST_GIDS), count = 0;
	struct ibv_gid_entry *entries = calloc(room, sizeof(*entries));
	struct verbs_gid *table = calloc(room, sizeof(*table));
	const struct verbs_gid *best;
	ssize_t found = -ENOMEM;

	if (entries && table)
		found = ibv.query_gid_table(verbs->context, entries, room, 0, sizeof(*entries));
	/* An address's index is a byte. */
	for (ssize_t i = 0; i < found; i++)
		if (entries[i].port_num == verbs->port && entries[i].gid_index <= UINT8_MAX)
			table[count++] = gid_of(&entries[i]);
	best = verbs_choose_gid(table, count, &verbs->address);
	if (best)
		*gid = *best;
	free(entries);
	free(table);
	if (found < 0)
		return verbs_refusal(verbs, (int)-found, "list its GIDs", fault);
	if (!best)
		return fault_set(fault, -EADDRNOTAVAIL,
				 "port %u of %s has no GID; give its network interface an address",
				 verbs->port, verbs->fabric.device);
	return 0;
}

bool verbs_has_gid(struct verbs *verbs, const struct verbs_gid *gid)
{
	struct ibv_gid_entry entry;

	return !ibv.query_gid(verbs->context, verbs->port, gid->index, &entry, 0, sizeof(entry)) &&
	       !memcmp(entry.gid.raw, &gid->value, sizeof(gid->value));
}

int verbs_locate(struct verbs *verbs, struct verbs_endpoint *endpoint, bool *needs_grh,
		 struct fault *fault)
{
	/* The exported function fills the struct's older fields, which are all that we read. */
	struct ibv_port_attr port = { 0 };
	int error = ibv.query_port(verbs->context, verbs->port, (void *)&port);
	bool is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;

	if (error)
		return verbs_refusal(verbs, error, "report on its port", fault);
	if (port.state != IBV_PORT_ACTIVE && port.state != IBV_PORT_ACTIVE_DEFER)
		return fault_set(fault, -ENETDOWN, "port %u of %s is %s; check its cable and %s",
				 verbs->port, verbs->fabric.device, ibv.port_state_str(port.state),
				 is_ethernet ? "its network interface" : "the subnet manager");
	if (verbs->lane.pkey_index >= MAX(port.pkey_tbl_len, 1))
		return fault_set(fault, -ERANGE,
				 "port %u of %s has %u partition keys; set link.pkey_index lower",
				 verbs->port, verbs->fabric.device, port.pkey_tbl_len);
	endpoint->lid = port.lid;
	endpoint->mtu_bytes = 128U << port.active_mtu;
	*needs_grh = is_ethernet || (port.flags & IBV_QPF_GRH_REQUIRED);
	return find_gid(verbs, (size_t)port.gid_tbl_len, &endpoint->gid, fault);
}

static int describe(struct verbs *verbs, struct fault *fault)
{
	struct fabric *fabric = &verbs->fabric;
	struct verbs_endpoint end = { 0 };
	char gid[VERBS_GID_TEXT_BYTES], lid[16] = "";
	bool needs_grh;
	int r = verbs_locate(verbs, &end, &needs_grh, fault);

	if (r < 0)
		return r;
	text_copy(fabric->provider, sizeof(fabric->provider),
		  end.gid.network == VERBS_INFINIBAND ? "infiniband" : "roce");
	if (end.gid.network == VERBS_INFINIBAND)
		snprintf(lid, sizeof(lid), ", LID %u", end.lid);
	snprintf(fabric->detail, sizeof(fabric->detail), "port %u, GID %u (%s)%s, MTU %u",
		 verbs->port, end.gid.index, verbs_format_gid(&end.gid, gid), lid, end.mtu_bytes);
	fabric->qp_cost = 1;
	fabric->conn_pinned_bytes = VERBS_STAGING_BYTES + VERBS_SEND_DEPTH * REQUEST_BYTES;
	return 0;
}

static int make_queues(struct verbs *verbs, struct fault *fault)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = verbs->receive_count, .max_sge = 1 } };

	verbs->pd = ibv.alloc_pd(verbs->context);
	if (!verbs->pd)
		return verbs_refusal(verbs, errno, "make a protection domain", fault);
	verbs->channel = ibv.create_channel(verbs->context);
	if (!verbs->channel || fcntl(verbs->channel->fd, F_SETFL, O_NONBLOCK) < 0 ||
	    fcntl(verbs->context->async_fd, F_SETFL, O_NONBLOCK) < 0)
		return verbs_refusal(verbs, errno, "make a completion channel", fault);
	verbs->cq =
		ibv.create_cq(verbs->context, completion_capacity(verbs), NULL, verbs->channel, 0);
	if (!verbs->cq)
		return verbs_refusal(verbs, errno, "make a completion queue", fault);
	verbs->srq = ibv.create_srq(verbs->pd, &srq);
	if (!verbs->srq)
		return verbs_refusal(verbs, errno, "make a shared receive queue", fault);
	/* Devices round the queue up to a power of two, which may double it. */
	verbs->fabric.own_pinned_bytes = verbs->receive_count * VERBS_MESSAGE_BYTES +
					 ((uint64_t)verbs->cq->cqe + 1) * COMPLETION_BYTES;
	return 0;
}

static int fill_srq(struct verbs *verbs, struct fault *fault)
{
	int r = verbs_buffer_init(verbs, &verbs->receives,
				  verbs->receive_count * VERBS_MESSAGE_BYTES, fault);

	for (uint32_t i = 0; r == 0 && i < verbs->receive_count; i++) {
		r = verbs_post_receives(verbs, &i, 1);
		if (r < 0)
			r = verbs_refusal(verbs, -r, "post a receive", fault);
	}
	return r;
}

int verbs_open(const struct fabric_spec *spec, struct fabric **fabric, struct fault *fault)
{
	struct verbs *verbs;
	int r = verbs_load(fault);

	if (r < 0)
		return r;
	if (!spec->device)
		return fault_set(fault, -ENODEV,
				 "verbs needs an RDMA device, and this rail has none");
	verbs = calloc(1, sizeof(*verbs));
	if (!verbs)
		return fault_set(fault, -ENOMEM, "out of memory for %s", spec->device);
	verbs->fabric.ops = &verbs_fabric;
	text_copy(verbs->fabric.device, sizeof(verbs->fabric.device), spec->device);
	verbs->address = spec->address;
	verbs->lane = spec->lane;
	list_init(&verbs->adopted);
	list_init(&verbs->due);
	list_init(&verbs->draining);

	r = open_context(verbs, fault);
	if (r == 0)
		r = fit_to_device(verbs, spec, fault);
	if (r == 0)
		r = describe(verbs, fault);
	if (r == 0)
		r = make_queues(verbs, fault);
	if (r == 0)
		r = fill_srq(verbs, fault);
	if (r < 0) {
		verbs_close(&verbs->fabric);
		return r;
	}
	*fabric = &verbs->fabric;
	return 0;
}

void verbs_close(struct fabric *fabric)
{
	struct verbs *verbs = verbs_of(fabric);

	if (verbs->srq)
		ibv.destroy_srq(verbs->srq);
	if (verbs->cq)
		ibv.destroy_cq(verbs->cq);
	if (verbs->channel)
		ibv.destroy_channel(verbs->channel);
	verbs_buffer_destroy(&verbs->receives);
	if (verbs->pd)
		ibv.dealloc_pd(verbs->pd);
	if (verbs->context)
		ibv.close_device(verbs->context);
	map_clear(&verbs->by_qp_number);
	free(verbs);
}
