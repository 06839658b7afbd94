/*
 * The ofi fabric's own state. Each connection has an endpoint, since closing one is libfabric's
 * only fence, and a completion queue, since a write's completion does not say where it came from.
 * From adopt() until it is released, a connection is the proxy thread's.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdatomic.h>

#include "proxy/transport/ofi/provider.h"
#include "proxy/transport/ofi/wire.h"

#define OFI_WRITES 64
#define OFI_RECEIPT_SLOT OFI_WINDOW
#define OFI_SEND_SLOTS (OFI_WINDOW + 1)
#define OFI_SENDS 128 /* room for every send slot and every write */
/* Early packets hold up to a window of these. The rest are for receipts and FI_RX_CQ_DATA. */
#define OFI_RECEIVES 64

struct ofi {
	struct fabric fabric;
	struct ofi_provider provider;
	struct fid_fabric *fid;
	struct fid_domain *domain;

	struct poller *poller;
	struct worker *worker;
	struct list conns; /* adopted and not yet released */
};

struct ofi_buffers {
	struct ofi_packet out[OFI_SEND_SLOTS], in[OFI_RECEIVES];
};

struct ofi_write {
	const void *source;
	size_t bytes;
	void *local;
	struct transport_place place;
	uint32_t tag;
};

/* Packet counts: acknowledged <= posted <= staged. Packet N is in slot N % OFI_WINDOW. */
struct ofi_sender {
	uint32_t acknowledged, posted, staged;
	uint64_t busy; /* slots that are staged or the provider's */
	uint32_t payload_bytes[OFI_WINDOW];
	struct fi_context2 contexts[OFI_SEND_SLOTS];
	bool owes_probe;

	uint32_t writes_posted, writes_staged;
	uint64_t writing; /* as `busy` */
	struct ofi_write writes[OFI_WRITES];
	struct fi_context2 write_contexts[OFI_WRITES];
	bool writes_turn;
	bool wrote; /* since the last packet was staged */
};

struct ofi_receiver {
	uint32_t taken, reported;
	bool owes_receipt;
	uint64_t unposted; /* slots */
	struct fi_context2 contexts[OFI_RECEIVES];
	struct ofi_arrival {
		const struct ofi_packet *packet;
		size_t payload_bytes;
	} early[OFI_WINDOW];
	/* A frame that spans packets. */
	size_t frame_bytes, gathered_bytes;
	_Alignas(8) char frame[TRANSPORT_FRAME_BYTES];
};

enum ofi_phase {
	OFI_UNSTARTED,
	OFI_RUNNING,
	OFI_BREAKING, /* `broken` is owed */
	OFI_BROKEN,
	OFI_CLOSING,
	OFI_FENCING, /* the endpoint is the worker's */
	OFI_FENCED,
	OFI_RELEASED,
};

struct ofi_conn {
	struct fabric_conn base;
	struct ofi *ofi;
	struct list node;
	enum ofi_phase phase;
	struct work fence;

	struct fid_ep *endpoint;
	struct fid_av *addresses;
	struct fid_cq *queue;
	struct ofi_buffers *buffers;
	struct transport_pin buffers_pin;
	fi_addr_t peer;
	uint64_t cookie, peer_cookie;

	struct ofi_sender sender;
	struct ofi_receiver receiver;
	bool refused; /* `writable` is owed */
	bool stalled; /* the provider put something off, and will not say when to try again */

	bool met;	    /* something has come from the peer */
	bool heard;	    /* since the last poll */
	uint64_t silent_ns; /* since when an answer is awaited and none has come, or NEVER */
	uint64_t probed_ns; /* when that silence was probed, or NEVER */

	int wait_fd; /* -1 if the provider has no wait object */
	struct poller_watch watch;
	bool watched, armed; /* while armed, the poller reports any work */
	bool stirred;	     /* something was asked of it, or the poller reported it */
	uint64_t polled_ns, busy_ns;
};

static inline struct ofi *ofi_of(struct fabric *fabric)
{
	return CONTAINER_OF(fabric, struct ofi, fabric);
}

static inline struct ofi_conn *ofi_conn_of(struct fabric_conn *conn)
{
	return CONTAINER_OF(conn, struct ofi_conn, base);
}

/* The proxy thread is the only writer. */
static inline void ofi_count_activity(struct ofi_conn *conn)
{
	uint64_t count = atomic_load_explicit(&conn->base.activity, memory_order_relaxed);

	atomic_store_explicit(&conn->base.activity, count + 1, memory_order_relaxed);
}

/* fabric.c */
int ofi_register(struct ofi *ofi, void *base, size_t bytes, uint64_t access,
		 struct transport_pin *pin, struct fault *fault);
void ofi_unpin(struct fabric *fabric, struct transport_pin *pin);

static inline void *ofi_descriptor(void *local)
{
	return local ? fi_mr_desc(local) : NULL;
}

/* endpoint.c */
bool ofi_can_forbid_cuda(const struct ofi *ofi);
int ofi_create(struct fabric *fabric, struct fabric_conn **conn, struct fabric_offer *mine,
	       struct fault *fault);
int ofi_connect(struct fabric_conn *conn, const struct fabric_offer *theirs, struct fault *fault);
/* Afterwards nothing lands and nothing is read. It may block. */
void ofi_fence(struct ofi_conn *conn);
void ofi_destroy(struct fabric_conn *conn);

/* post.c */
int ofi_send(struct ofi_conn *conn, const void *head, size_t head_bytes, const void *body,
	     size_t body_bytes);
int ofi_write(struct ofi_conn *conn, const void *source, size_t bytes, void *local,
	      const struct transport_place *place, uint32_t tag);
/* Hands the provider whatever is due and allowed: receives, a receipt, packets and writes. */
void ofi_post(struct ofi_conn *conn);

/* receive.c */
void ofi_complete(struct ofi_conn *conn, const struct fi_cq_data_entry *entry);

/* progress.c */
/* The first cause stands. */
void ofi_break(struct ofi_conn *conn, const char *what, const char *why);
void ofi_adopt(struct fabric_conn *conn);
void ofi_interrupt(struct fabric_conn *conn);
bool ofi_poll(struct fabric *fabric, uint64_t now_ns);
uint64_t ofi_rest(struct fabric *fabric, uint64_t now_ns);
void ofi_stop(struct fabric *fabric);
