/* A connection's send queue. Requests gather until a flush, which rings one doorbell for all. */
#include <assert.h>
#include <endian.h>
#include <string.h>

#include "proxy/transport/verbs/state.h"

/*
 * A request is signalled once this much has gone unsignalled. So whenever the queue or the ring is
 * too full, a completion is on its way that makes room.
 */
#define SIGNAL_REQUESTS (VERBS_SEND_DEPTH / 4)
#define SIGNAL_BYTES (VERBS_RING_BYTES / 4)
static_assert(SIGNAL_BYTES + VERBS_MESSAGE_BYTES <= VERBS_RING_BYTES, "a completion makes room");
static_assert(VERBS_RING_BYTES + VERBS_MESSAGE_BYTES <= VERBS_STAGING_BYTES, "a message fits");

/* The last place is the fence's marker's, and a few before it are for returning credits. */
#define CREDIT_DEPTH (VERBS_SEND_DEPTH - 1)
#define DATA_DEPTH (VERBS_SEND_DEPTH - 4)

static char *open_message(const struct verbs_sender *sender)
{
	return sender->staging.base + sender->head % VERBS_RING_BYTES;
}

static struct ibv_send_wr *enqueue(struct verbs_sender *sender, enum ibv_wr_opcode opcode,
				   struct ibv_sge piece, uint32_t immediate)
{
	size_t slot = sender->queued % VERBS_SEND_DEPTH;
	struct ibv_send_wr *request = &sender->requests[slot];

	if (sender->queued != sender->posted)
		sender->requests[(sender->queued - 1) % VERBS_SEND_DEPTH].next = request;
	sender->pieces[slot] = piece;
	sender->head_after[slot] = sender->head;
	*request = (struct ibv_send_wr){
		.wr_id = ++sender->queued,
		.opcode = opcode,
		.sg_list = &sender->pieces[slot],
		.num_sge = piece.length > 0, /* to some NICs a length of zero means 2 GiB */
		.imm_data = htobe32(immediate),
	};
	/* Inlining has the CPU read the source, and a write's may be a GPU's memory. */
	if (opcode == IBV_WR_SEND_WITH_IMM && piece.length && piece.length <= sender->inline_bytes)
		request->send_flags |= IBV_SEND_INLINE;
	if (sender->queued - sender->signalled >= SIGNAL_REQUESTS ||
	    sender->head - sender->signalled_head >= SIGNAL_BYTES) {
		request->send_flags |= IBV_SEND_SIGNALED;
		sender->signalled = sender->queued;
		sender->signalled_head = sender->head;
	}
	return request;
}

static void enqueue_message(struct verbs_conn *conn)
{
	struct verbs_sender *sender = &conn->sender;
	struct ibv_sge piece = { (uintptr_t)open_message(sender), sender->open_bytes,
				 sender->staging.mr->lkey };

	sender->head += sender->open_bytes;
	sender->open_bytes = 0;
	conn->receiver.told = conn->receiver.taken;
	enqueue(sender, IBV_WR_SEND_WITH_IMM, piece, conn->receiver.told);
}

static void seal(struct verbs_conn *conn)
{
	if (conn->sender.open_bytes)
		enqueue_message(conn);
}

/* With no message open. */
static bool take_credit(struct verbs_sender *sender)
{
	if (sender->credits_used - sender->credits_returned >= VERBS_CREDITS ||
	    sender->queued - sender->completed >= DATA_DEPTH)
		return false;
	sender->credits_used++;
	return true;
}

/* Flushes, since only what is posted can make room. */
static int refuse(struct verbs_conn *conn)
{
	conn->sender.refused = true;
	verbs_flush(&conn->base.conn);
	return -EAGAIN;
}

int verbs_send(struct transport_conn *base, const void *head, size_t head_bytes, const void *body,
	       size_t body_bytes)
{
	struct verbs_conn *conn = verbs_conn_of(base);
	struct verbs_sender *sender = &conn->sender;
	uint64_t length = htole64(head_bytes + body_bytes);
	size_t bytes = VERBS_LENGTH_BYTES + round_up(head_bytes + body_bytes, 8);
	char *record;

	assert(head_bytes + body_bytes <= TRANSPORT_FRAME_BYTES);
	if (!verbs_is_usable(conn))
		return -EAGAIN;
	if (sender->open_bytes + bytes > VERBS_MESSAGE_BYTES)
		seal(conn);
	if (sender->head + sender->open_bytes + bytes - sender->tail > VERBS_RING_BYTES ||
	    (!sender->open_bytes && !take_credit(sender)))
		return refuse(conn);

	record = open_message(sender) + sender->open_bytes;
	memcpy(record, &length, sizeof(length));
	memcpy(record + VERBS_LENGTH_BYTES, head, head_bytes);
	if (body_bytes)
		memcpy(record + VERBS_LENGTH_BYTES + head_bytes, body, body_bytes);
	sender->open_bytes += bytes;
	verbs_count_activity(conn);
	return 0;
}

int verbs_write(struct transport_conn *base, const void *source, size_t bytes, void *local,
		const struct transport_place *place, uint32_t tag)
{
	struct verbs_conn *conn = verbs_conn_of(base);
	const struct ibv_mr *mr = local;
	struct ibv_send_wr *request;

	if (!mr)
		verbs_break(conn, "a write's source is not registered");
	if (!mr || !verbs_is_usable(conn))
		return -EAGAIN;
	seal(conn);
	if (!take_credit(&conn->sender))
		return refuse(conn);
	request = enqueue(&conn->sender, IBV_WR_RDMA_WRITE_WITH_IMM,
			  (struct ibv_sge){ (uintptr_t)source, (uint32_t)bytes, mr->lkey }, tag);
	request->wr.rdma.remote_addr = place->address;
	request->wr.rdma.rkey = (uint32_t)place->key;
	verbs_count_activity(conn);
	return 0;
}

static int post(struct verbs_conn *conn)
{
	struct verbs_sender *sender = &conn->sender;
	struct ibv_send_wr *first = &sender->requests[sender->posted % VERBS_SEND_DEPTH], *rejected;

	if (sender->posted == sender->queued)
		return 0;
	sender->posted = sender->queued;
	return -ibv_post_send(conn->qp, first, &rejected);
}

void verbs_flush(struct transport_conn *base)
{
	struct verbs_conn *conn = verbs_conn_of(base);
	int r;

	if (!verbs_is_usable(conn))
		return;
	seal(conn);
	r = post(conn);
	if (r != 0)
		verbs_break(conn, "cannot post a send: %s", strerror(-r));
}

static bool owes_credits(const struct verbs_conn *conn)
{
	return conn->receiver.taken - conn->receiver.told >= VERBS_CREDITS / 2;
}

void verbs_return_credits(struct verbs_conn *conn)
{
	struct verbs_sender *sender = &conn->sender;

	if (!verbs_is_usable(conn) || !owes_credits(conn) ||
	    sender->queued - sender->completed >= CREDIT_DEPTH)
		return;
	enqueue_message(conn);
	verbs_flush(&conn->base.conn);
}

static void made_room(struct verbs_conn *conn)
{
	struct verbs_sender *sender = &conn->sender;

	sender->owes_writable |= sender->refused;
	sender->refused = false;
	if (sender->owes_writable || owes_credits(conn))
		verbs_make_due(conn);
}

void verbs_sent(struct verbs_conn *conn, uint64_t wr_id)
{
	struct verbs_sender *sender = &conn->sender;

	if (wr_id <= sender->completed || wr_id > sender->posted)
		return;
	sender->completed = wr_id;
	sender->tail = sender->head_after[(wr_id - 1) % VERBS_SEND_DEPTH];
	made_room(conn);
}

void verbs_take_credits(struct verbs_conn *conn, uint32_t taken)
{
	struct verbs_sender *sender = &conn->sender;

	if (taken - sender->credits_returned > sender->credits_used - sender->credits_returned) {
		verbs_break(conn, "the peer returned credits that were not used");
	} else if (taken != sender->credits_returned) {
		sender->credits_returned = taken;
		made_room(conn);
	}
}

int verbs_post_marker(struct verbs_conn *conn)
{
	struct verbs_sender *sender = &conn->sender;

	sender->queued = sender->posted;
	enqueue(sender, IBV_WR_SEND, (struct ibv_sge){ 0 }, 0)->send_flags |= IBV_SEND_SIGNALED;
	return post(conn);
}
