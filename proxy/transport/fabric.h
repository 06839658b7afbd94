/*
 * A transport on a NIC that bypasses the kernel: one rail's device, its registered memory and its
 * connections. Daemons set a connection up by exchanging offers, in this order:
 *
 *	one end		create				connect, adopt, start
 *	the other		create, connect, adopt				start
 *
 * so nothing is sent to an end that has not been adopted, though it may not have been started.
 */
#pragma once

#include "base/address.h"
#include "base/fault.h"
#include "base/text.h"
#include "proxy/transport/poller.h"
#include "proxy/transport/transport.h"
#include "proxy/worker.h"

#define FABRIC_OFFER_BYTES 192
#define FABRIC_PROVIDER_BYTES 28

/* The queue and the partition that the switches give a verbs connection. */
struct fabric_lane {
	uint8_t traffic_class, service_level;
	uint16_t pkey_index;
};

struct fabric_spec {
	const char *device;	/* as in /sys/class/infiniband; may be NULL for ofi */
	uint32_t port;		/* from 1 */
	const char *provider;	/* ofi: libfabric's, such as "efa"; NULL takes the best */
	struct address address; /* the rail's, which may be a wildcard; it picks the RoCE GID */
	uint32_t most_conns;	/* at once, for sizing queues */
	bool wants_devices;	/* pin_device() may be called */
	struct fabric_lane lane;
};

/* The whole of a dma-buf. `base` is only its name: the CPU cannot follow it. */
struct device_span {
	void *base;
	size_t bytes;
	int dmabuf;
	int gpu; /* a CUdevice */
};

/* What the other end needs. Opaque, little-endian, and checked by whoever takes it. */
struct fabric_offer {
	_Alignas(8) unsigned char bytes[FABRIC_OFFER_BYTES];
};

struct fabric {
	const struct fabric_ops *ops;
	char device[NAME_BYTES];
	char provider[FABRIC_PROVIDER_BYTES]; /* for verbs the link layer: "roce" or "infiniband" */
	char detail[128];		      /* for status, such as the GID that was chosen */
	uint32_t qp_cost;		      /* of one connection */
	uint64_t own_pinned_bytes;	      /* its own buffers, from open() on */
	uint64_t conn_pinned_bytes;	      /* and those of each connection */
	void *owner;			      /* not the fabric's own */
};

struct fabric_conn {
	struct transport_conn conn;
	struct fabric *fabric;
	/* Raised by the proxy thread for each frame or write that is accepted or arrives. */
	_Atomic uint64_t activity;
	/* Set by the owner before adopt(). Called on the proxy thread once close() has destroyed
	 * the QP, after the `closed` upcall if there is one. The fabric is then done with the
	 * struct. */
	void (*released)(struct fabric_conn *conn);
	void *token;
	struct fault why_broken; /* code zero unless the network broke it; read after `released` */
};

struct fabric_ops {
	const char *name;

	/*
	 * These may block. They are called one at a time, on a thread other than the proxy's,
	 * which goes on meanwhile. Faults name the cause and the cure.
	 */
	int (*open)(const struct fabric_spec *spec, struct fabric **fabric, struct fault *fault);
	/* After stop(), and once every connection is destroyed and every pin undone. */
	void (*close)(struct fabric *fabric);
	/* For local reads, and local and remote writes. -ENOMEM may mean RLIMIT_MEMLOCK. */
	int (*pin)(struct fabric *fabric, void *base, size_t bytes, struct transport_pin *pin,
		   struct fault *fault);
	/* The same for a GPU's memory. The descriptor need not stay open. */
	int (*pin_device)(struct fabric *fabric, const struct device_span *span,
			  struct transport_pin *pin, struct fault *fault);
	void (*unpin)(struct fabric *fabric, struct transport_pin *pin);
	int (*create)(struct fabric *fabric, struct fabric_conn **conn, struct fabric_offer *mine,
		      struct fault *fault);
	int (*connect)(struct fabric_conn *conn, const struct fabric_offer *theirs,
		       struct fault *fault);
	/* One that has been released or was never adopted, or any after stop(). */
	void (*destroy)(struct fabric_conn *conn);

	/* The rest are the owning proxy thread's. What would block goes to its worker. */
	int (*start)(struct fabric *fabric, struct poller *poller, struct worker *worker);
	/* Fences every adopted connection before it returns, and calls nobody. It may block. The
	 * worker has been freed, so nothing is left with it. */
	void (*stop)(struct fabric *fabric);
	/* Cannot fail. From now on the connection ends by close(), as any transport's does. */
	void (*adopt)(struct fabric_conn *conn);
	/* Has it reported broken by the next poll, or closes it if it was never started. Does
	 * nothing to one that is closing or has been released. */
	void (*interrupt)(struct fabric_conn *conn);
	/* A bounded round, after each of the poller's. True if anything moved. */
	bool (*poll)(struct fabric *fabric, uint64_t now_ns);
	/* Before sleeping: asks to wake the poller. Returns when poll() is next needed regardless:
	 * NEVER, a time, or `now_ns` if there is work. */
	uint64_t (*rest)(struct fabric *fabric, uint64_t now_ns);
};

/* Each loads its library in open(), which fails with -ENOSYS if that or its support is missing. */
extern const struct fabric_ops verbs_fabric, ofi_fabric;
