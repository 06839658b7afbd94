/*
 * What the files of the verbs fabric share: one completion queue and one shared receive queue
 * (SRQ) for the device, and an RC QP for each connection.
 *
 * Frames are packed into messages, each frame after an 8-byte length and padded to 8 bytes. A
 * message or a write uses up one of the peer's receive buffers, and so takes a credit. The
 * immediate of a write is its tag. That of a message counts what its sender has taken in, which
 * returns credits; an empty message does only that, and needs no credit.
 */
#pragma once

#include <stdatomic.h>

#include "base/map.h"
#include "proxy/transport/verbs/endpoint.h"
#include "proxy/transport/verbs/library.h"

#define VERBS_LENGTH_BYTES sizeof(uint64_t)
#define VERBS_MESSAGE_BYTES (TRANSPORT_FRAME_BYTES + CACHE_LINE)
/* Well under the receive buffers, so that no peer can take them all. */
#define VERBS_CREDITS 32
#define VERBS_SEND_DEPTH 64
#define VERBS_ROUND_COMPLETIONS 32

/* A message that starts in the ring runs on past its end. */
#define VERBS_RING_BYTES (128 * KIB)
#define VERBS_STAGING_BYTES (VERBS_RING_BYTES + 36 * KIB)

/* In a receive's wr_id, beside the buffer's index. A failed completion has no opcode to go by. */
#define VERBS_RECEIVE BIT(63)

/* Registered memory of the fabric's own. */
struct verbs_buffer {
	char *base;
	size_t bytes;
	struct ibv_mr *mr;
};

struct verbs {
	struct fabric fabric;
	struct address address;
	struct fabric_lane lane;
	uint8_t port, port_count;
	uint32_t receive_count, most_qps;
	bool announces_last_receive;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct verbs_buffer receives;

	_Atomic uint32_t qp_count;
	_Atomic bool failed; /* for good */

	/* The proxy thread's. */
	struct poller *poller;
	struct worker *worker;
	struct poller_watch completion_watch, event_watch;
	bool armed, has_events;
	struct map by_qp_number;
	struct list adopted, due, draining;
	struct ibv_wc completions[VERBS_ROUND_COMPLETIONS];
	int completion_count;
};

struct verbs_sender {
	struct verbs_buffer staging;
	uint32_t inline_bytes;

	/* Counts of work requests: completed <= posted <= queued. A wr_id is `queued` after it. */
	uint64_t completed, posted, queued, signalled;
	struct ibv_send_wr requests[VERBS_SEND_DEPTH];
	struct ibv_sge pieces[VERBS_SEND_DEPTH];

	/* Positions in the ring. The open message starts at `head`. */
	uint64_t tail, head, signalled_head;
	uint64_t head_after[VERBS_SEND_DEPTH];
	uint32_t open_bytes;

	uint32_t credits_used, credits_returned;
	bool refused, owes_writable;
};

struct verbs_receiver {
	uint32_t arrived, taken, told; /* counts of messages and writes */
	struct list held;	       /* what arrived before the start */
};

enum verbs_phase {
	VERBS_OPEN,
	VERBS_HALTING,	  /* the worker moves the QP to the error state */
	VERBS_HALTED,	  /* it may still hold a receive buffer */
	VERBS_FLUSHING,	  /* a marker follows its last completion */
	VERBS_DESTROYING, /* the worker destroys it */
	VERBS_DESTROYED,
	VERBS_RELEASED,
};

struct verbs_conn {
	struct fabric_conn base;
	struct verbs *verbs;
	struct ibv_qp *qp;
	struct verbs_endpoint endpoint;
	bool needs_grh;

	struct list node, due_node, draining_node;
	enum verbs_phase phase;
	bool broken, told_broken, last_receive_reached;
	uint64_t drain_deadline_ns;
	struct work work;

	struct verbs_receiver receiver;
	struct verbs_sender sender;
};

static inline struct verbs *verbs_of(struct fabric *fabric)
{
	return CONTAINER_OF(fabric, struct verbs, fabric);
}

static inline struct verbs_conn *verbs_conn_of(struct transport_conn *conn)
{
	return CONTAINER_OF(conn, struct verbs_conn, base.conn);
}

static inline bool verbs_is_usable(const struct verbs_conn *conn)
{
	return conn->phase == VERBS_OPEN && !conn->broken;
}

/* The next poll looks at what it is owed. */
static inline void verbs_make_due(struct verbs_conn *conn)
{
	if (!list_linked(&conn->due_node))
		list_append(&conn->verbs->due, &conn->due_node);
}

/* With one writer, this needs no locked instruction. */
static inline void verbs_count_activity(struct verbs_conn *conn)
{
	uint64_t count = atomic_load_explicit(&conn->base.activity, memory_order_relaxed);

	atomic_store_explicit(&conn->base.activity, count + 1, memory_order_relaxed);
}

/* device.c */
int verbs_open(const struct fabric_spec *spec, struct fabric **fabric, struct fault *fault);
void verbs_close(struct fabric *fabric);
/* Fills in the port's part of an endpoint as it is now. Fails unless the port is up. */
int verbs_locate(struct verbs *verbs, struct verbs_endpoint *endpoint, bool *needs_grh,
		 struct fault *fault);
bool verbs_has_gid(struct verbs *verbs, const struct verbs_gid *gid);

/* memory.c */
/* Says that the device could not do `what`, and names RLIMIT_MEMLOCK if that may be why. */
int verbs_refusal(const struct verbs *verbs, int error, const char *what, struct fault *fault);
int verbs_pin(struct fabric *fabric, void *base, size_t bytes, struct transport_pin *pin,
	      struct fault *fault);
int verbs_pin_device(struct fabric *fabric, const struct device_span *span,
		     struct transport_pin *pin, struct fault *fault);
void verbs_unpin(struct fabric *fabric, struct transport_pin *pin);
int verbs_buffer_init(struct verbs *verbs, struct verbs_buffer *buffer, size_t bytes,
		      struct fault *fault);
void verbs_buffer_destroy(struct verbs_buffer *buffer);

/* qp.c */
int verbs_create(struct fabric *fabric, struct fabric_conn **conn, struct fabric_offer *mine,
		 struct fault *fault);
int verbs_connect(struct fabric_conn *base, const struct fabric_offer *offer, struct fault *fault);
void verbs_destroy(struct fabric_conn *base);
/* Blocks. Afterwards the NIC touches no memory for this connection. */
void verbs_destroy_qp(struct verbs_conn *conn);

/* send.c */
int verbs_send(struct transport_conn *base, const void *head, size_t head_bytes, const void *body,
	       size_t body_bytes);
int verbs_write(struct transport_conn *base, const void *source, size_t bytes, void *local,
		const struct transport_place *place, uint32_t tag);
void verbs_flush(struct transport_conn *base);
void verbs_sent(struct verbs_conn *conn, uint64_t wr_id);
void verbs_take_credits(struct verbs_conn *conn, uint32_t taken);
/* Sends an empty message, if enough are owed. */
void verbs_return_credits(struct verbs_conn *conn);
/* Drops what is not posted, and posts a request whose wr_id is then `sender.posted`. */
int verbs_post_marker(struct verbs_conn *conn);

/* receive.c */
int verbs_post_receives(struct verbs *verbs, const uint32_t *buffers, size_t count);
void verbs_received(struct verbs_conn *conn, const struct ibv_wc *completion);
void verbs_deliver_held(struct verbs_conn *conn);
void verbs_drop_held(struct verbs_conn *conn);

/* fence.c */
/* Keeps the first cause, and has `broken` called by the next poll. */
void verbs_break(struct verbs_conn *conn, const char *format, ...) PRINTF_LIKE(2, 3);
void verbs_interrupt(struct fabric_conn *base);
void verbs_fence(struct transport_conn *base);
/* Moves on the fences that wait for the device, and returns when one next gives up on it. */
uint64_t verbs_drain(struct verbs *verbs, uint64_t now_ns);
void verbs_release(struct verbs_conn *conn);

/* events.c */
void verbs_take_events(struct verbs *verbs);
void verbs_fail(struct verbs *verbs, const char *why);
