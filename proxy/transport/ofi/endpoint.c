/* Makes, connects and destroys a connection's libfabric objects. All of it may block. */
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/log.h"
#include "proxy/transport/ofi/dmabuf.h"
#include "proxy/transport/ofi/state.h"

/* Room for all that can be outstanding, the peer's writes included: EFA lets a queue overrun. */
#define QUEUE_ENTRIES 512

static int open_queue(struct ofi_conn *conn)
{
	struct fi_cq_attr attr = {
		.size = QUEUE_ENTRIES,
		.format = FI_CQ_FORMAT_DATA,
		.wait_obj = FI_WAIT_FD,
	};
	struct fid_cq *queue;
	int r = fi_cq_open(conn->ofi->domain, &attr, &queue, NULL);

	if (r == 0 && fi_control(&queue->fid, FI_GETWAIT, &conn->wait_fd) != 0)
		conn->wait_fd = -1;
	if (r != 0) {
		attr.wait_obj = FI_WAIT_NONE;
		r = fi_cq_open(conn->ofi->domain, &attr, &queue, NULL);
	}
	if (r == 0)
		conn->queue = queue;
	return r;
}

/* Otherwise EFA sets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS before a write, which VMM memory refuses, and
 * may copy with CUDA, which blocks. It agrees only if the NIC itself reaches the GPUs. */
static int forbid_cuda(struct fid_ep *endpoint)
{
	bool permitted = false;

	return fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, OFI_OPT_CUDA_API_PERMITTED, &permitted,
			 sizeof(permitted));
}

/* An endpoint takes no QP until it is enabled. */
bool ofi_can_forbid_cuda(const struct ofi *ofi)
{
	struct fid_ep *endpoint;
	int r = fi_endpoint(ofi->domain, ofi->provider.info, &endpoint, NULL);

	if (r != 0)
		return false;
	r = forbid_cuda(endpoint);
	fi_close(&endpoint->fid);
	return r == 0;
}

static int open_endpoint(struct ofi_conn *conn, struct fault *fault)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .count = 2 };
	struct ofi *ofi = conn->ofi;
	struct fid_ep *endpoint;
	struct fid_av *addresses;
	int r = open_queue(conn);

	if (r != 0)
		return ofi_fault(fault, r, "open a completion queue");
	r = fi_av_open(ofi->domain, &attr, &addresses, NULL);
	if (r != 0)
		return ofi_fault(fault, r, "open an address vector");
	conn->addresses = addresses;
	r = fi_endpoint(ofi->domain, ofi->provider.info, &endpoint, NULL);
	if (r != 0)
		return ofi_fault(fault, r, "open an endpoint");
	conn->endpoint = endpoint;
	r = ofi->provider.may_call_cuda ? forbid_cuda(endpoint) : 0;
	if (r == 0)
		r = fi_ep_bind(endpoint, &addresses->fid, 0);
	if (r == 0)
		r = fi_ep_bind(endpoint, &conn->queue->fid, FI_TRANSMIT | FI_RECV);
	if (r == 0)
		r = fi_enable(endpoint);
	return r == 0 ? 0 : ofi_fault(fault, r, "enable an endpoint");
}

static int make_buffers(struct ofi_conn *conn, struct fault *fault)
{
	void *memory = mmap(NULL, sizeof(*conn->buffers), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return fault_set(fault, -ENOMEM, "no memory for a connection's buffers");
	conn->buffers = memory;
	conn->receiver.unposted = low_bits(OFI_RECEIVES);
	return ofi_register(conn->ofi, memory, sizeof(*conn->buffers), FI_SEND | FI_RECV,
			    &conn->buffers_pin, fault);
}

static int make_offer(struct ofi_conn *conn, struct fabric_offer *mine, struct fault *fault)
{
	struct ofi_offer offer = {
		.magic = OFI_OFFER_MAGIC,
		.address_format = (uint16_t)conn->ofi->provider.info->addr_format,
	};
	size_t bytes = sizeof(offer.address);
	int r = fi_getname(&conn->endpoint->fid, offer.address, &bytes);

	if (r != 0)
		return ofi_fault(fault, r, "tell an endpoint's address");
	if (getrandom(&conn->cookie, sizeof(conn->cookie), 0) < 0)
		return fault_set(fault, -errno, "no random numbers: %m");
	offer.address_bytes = (uint16_t)bytes;
	offer.cookie = conn->cookie;
	text_copy(offer.provider, sizeof(offer.provider), conn->ofi->provider.name);
	memcpy(mine->bytes, &offer, sizeof(offer));
	return 0;
}

int ofi_create(struct fabric *fabric, struct fabric_conn **made, struct fabric_offer *mine,
	       struct fault *fault)
{
	struct ofi_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return fault_set(fault, -ENOMEM, "no memory for a connection");
	conn->base.fabric = fabric;
	conn->ofi = ofi_of(fabric);
	conn->wait_fd = -1;
	if (make_buffers(conn, fault) < 0 || open_endpoint(conn, fault) < 0 ||
	    make_offer(conn, mine, fault) < 0) {
		fault_append(fault, " (provider %s on %s); FI_LOG_LEVEL=warn shows more",
			     fabric->provider, fabric->device);
		ofi_destroy(&conn->base);
		return fault->code;
	}
	*made = &conn->base;
	return 0;
}

static int check_offer(const struct ofi *ofi, const struct ofi_offer *offer, struct fault *fault)
{
	char provider[sizeof(offer->provider)];

	if (offer->magic != OFI_OFFER_MAGIC || !offer->address_bytes ||
	    offer->address_bytes > sizeof(offer->address) ||
	    (offer->address_format == FI_ADDR_STR && offer->address[sizeof(offer->address) - 1]))
		return fault_set(fault, -EPROTO,
				 "the peer's offer is not one of this ofi transport; run the same "
				 "raild with the same link.transport on both nodes");
	text_copy(provider, sizeof(provider), offer->provider);
	if (strcmp(provider, ofi->provider.name) != 0)
		return fault_set(
			fault, -EPROTO,
			"the peer uses libfabric's provider %s and this node uses %s; give "
			"both the same provider and the same libfabric",
			provider, ofi->provider.name);
	if (offer->address_format != ofi->provider.info->addr_format)
		return fault_set(fault, -EPROTO,
				 "the peer's %s endpoint has another kind of address; listen on "
				 "IPv4 at both ends, or on IPv6 at both",
				 provider);
	return 0;
}

int ofi_connect(struct fabric_conn *base, const struct fabric_offer *theirs, struct fault *fault)
{
	struct ofi_conn *conn = ofi_conn_of(base);
	struct ofi_offer offer;
	int r;

	memcpy(&offer, theirs->bytes, sizeof(offer));
	r = check_offer(conn->ofi, &offer, fault);
	if (r < 0)
		return r;
	conn->peer_cookie = offer.cookie;
	r = fi_av_insert(conn->addresses, offer.address, 1, &conn->peer, 0, NULL);
	if (r != 1)
		return ofi_fault(fault, r < 0 ? r : -FI_EADDRNOTAVAIL, "take the peer's address");
	/* What comes before start() then waits in the queue, and not in the NIC's retries. */
	ofi_post(conn);
	return 0;
}

static void close_endpoint(struct ofi_conn *conn)
{
	int r = conn->endpoint ? fi_close(&conn->endpoint->fid) : 0;

	/* To go on would hand clients memory that the NIC may still write to. */
	if (r != 0) {
		log_error("libfabric could not close an endpoint on %s: %s",
			  conn->base.fabric->device, libfabric.strerror(-r));
		abort();
	}
	conn->endpoint = NULL;
}

/* Closing a passive endpoint can wait, and must if its peer is in this process and still in use. */
void ofi_fence(struct ofi_conn *conn)
{
	if (!conn->ofi->provider.passive)
		close_endpoint(conn);
}

void ofi_destroy(struct fabric_conn *base)
{
	struct ofi_conn *conn = ofi_conn_of(base);

	close_endpoint(conn);
	if (conn->addresses)
		fi_close(&conn->addresses->fid);
	if (conn->queue)
		fi_close(&conn->queue->fid);
	ofi_unpin(base->fabric, &conn->buffers_pin);
	if (conn->buffers)
		munmap(conn->buffers, sizeof(*conn->buffers));
	free(conn);
}
