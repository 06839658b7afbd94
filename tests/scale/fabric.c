/* Each node's NIC, which counts its QPs, and the worker that makes them. It keeps the order. */
#include <stdatomic.h>
#include <string.h>

#include "tests/scale/cluster.h"
#include "tests/scale/model.h"

struct qp {
	struct fabric_conn conn;
	struct node *node;
	struct qp *other;
	struct qp *older; /* all are kept, since deliveries point to them */
	struct list early;
	bool is_closing;
};

enum delivery_kind {
	DELIVERY_FRAME,
	DELIVERY_WRITE,
	DELIVERY_BROKEN,
	DELIVERY_CLOSED,
};

struct delivery {
	struct event event;
	struct list node;
	enum delivery_kind kind;
	struct qp *to;
	bool is_at_switch; /* it has yet to take its turn on the receiver's wire */
	uint32_t tag;
	const void *body;
	size_t head_bytes, body_bytes;
	char head[TRANSPORT_HEAD_BYTES];
};

static struct qp *newest;

static struct qp *qp_of(struct transport_conn *conn)
{
	return CONTAINER_OF(conn, struct qp, conn.conn);
}

static uint64_t wire_ns(const struct delivery *delivery)
{
	return (delivery->head_bytes + delivery->body_bytes) * 8 / FABRIC_BITS_PER_NS;
}

static void on_arrival(struct event *event)
{
	struct delivery *delivery = CONTAINER_OF(event, struct delivery, event);
	struct node *node = delivery->to->node;

	if (delivery->is_at_switch) {
		delivery->is_at_switch = false;
		node->receiving_ns = MAX(node->receiving_ns, timeline_now_ns()) + wire_ns(delivery);
		timeline_add(event, node->receiving_ns);
		return;
	}
	list_append(&node->arrivals, &delivery->node);
	thread_wake(&node->proxy, timeline_now_ns());
}

static struct delivery *delivery_new(enum delivery_kind kind, struct qp *to)
{
	struct delivery *delivery = own_alloc(sizeof(*delivery));

	*delivery = (struct delivery){ .event.fire = on_arrival, .kind = kind, .to = to };
	return delivery;
}

static int transmit(struct qp *qp, struct delivery *delivery, const void *body, size_t bytes)
{
	struct node *node = qp->node;
	uint64_t start_ns;

	timeline_charge(FRAME_NS);
	delivery->body = body;
	delivery->body_bytes = bytes;
	delivery->is_at_switch = true;
	qp->conn.activity++;
	node->counts[COUNT_FRAMES]++;
	node->counts[COUNT_LINK_BYTES] += delivery->head_bytes + bytes;
	start_ns = MAX(node->sending_ns, timeline_now_ns());
	node->sending_ns = start_ns + wire_ns(delivery);
	if (nodes_are_cut(node, qp->other->node))
		own_free(delivery);
	else
		timeline_add(&delivery->event, start_ns + FABRIC_DELAY_NS);
	return 0;
}

static int send_frame(struct transport_conn *conn, const void *head, size_t head_bytes,
		      const void *body, size_t body_bytes)
{
	struct delivery *delivery = delivery_new(DELIVERY_FRAME, qp_of(conn)->other);

	memcpy(delivery->head, head, head_bytes);
	delivery->head_bytes = head_bytes;
	return transmit(qp_of(conn), delivery, body, body_bytes);
}

static int write_chunk(struct transport_conn *conn, const void *source, size_t bytes,
		       UNUSED void *local, UNUSED const struct transport_place *place, uint32_t tag)
{
	struct delivery *delivery = delivery_new(DELIVERY_WRITE, qp_of(conn)->other);

	delivery->tag = tag;
	return transmit(qp_of(conn), delivery, source, bytes);
}

static void release_early(struct qp *qp)
{
	list_for_each_safe(delivery, &qp->early, struct delivery, node) {
		list_remove(&delivery->node);
		on_arrival(&delivery->event);
	}
}

static void start(struct transport_conn *conn)
{
	release_early(qp_of(conn));
}

static void flush(UNUSED struct transport_conn *conn)
{
}

static void close_conn(struct transport_conn *conn)
{
	struct qp *qp = qp_of(conn);

	qp->is_closing = true;
	release_early(qp);
	on_arrival(&delivery_new(DELIVERY_CLOSED, qp)->event);
}

static const struct transport_ops transport = {
	.name = "verbs",
	.qp_cost = 1,
	.start = start,
	.send = send_frame,
	.write = write_chunk,
	.flush = flush,
	.close = close_conn,
};

static void deliver_data(const struct delivery *delivery)
{
	static _Alignas(8) char frame[TRANSPORT_FRAME_BYTES];
	struct transport_conn *conn = &delivery->to->conn.conn;
	void *place;

	timeline_charge(FRAME_NS);
	delivery->to->conn.activity++;
	if (delivery->kind == DELIVERY_FRAME) {
		memcpy(frame, delivery->head, delivery->head_bytes);
		memcpy(frame + delivery->head_bytes, delivery->body, delivery->body_bytes);
		conn->upcalls->frame(conn->owner, frame,
				     delivery->head_bytes + delivery->body_bytes);
		return;
	}
	place = conn->upcalls->locate(conn->owner, delivery->tag, delivery->body_bytes);
	require(place, "a chunk was written that had no grant");
	memcpy(place, delivery->body, delivery->body_bytes);
	conn->upcalls->landed(conn->owner, delivery->tag);
}

/* False if it must wait for its connection to start. */
static bool deliver(const struct delivery *delivery)
{
	struct qp *qp = delivery->to;
	struct transport_conn *conn = &qp->conn.conn;

	if (delivery->kind == DELIVERY_CLOSED) {
		if (conn->upcalls)
			conn->upcalls->closed(conn->owner);
		node_emit(qp->node, &(struct engine_event){ .kind = ENGINE_EVENT_CONN_RELEASED,
							    .token = qp->conn.token });
	} else if (qp->is_closing) {
		return true;
	} else if (delivery->kind == DELIVERY_BROKEN) {
		conn->upcalls->broken(conn->owner);
	} else if (!conn->upcalls) {
		return false;
	} else if (!qp->other->is_closing) {
		deliver_data(delivery);
	}
	return true;
}

void fabric_poll(struct node *node)
{
	struct delivery *delivery;

	while ((delivery = list_first(&node->arrivals, struct delivery, node))) {
		list_remove(&delivery->node);
		if (deliver(delivery))
			own_free(delivery);
		else
			list_append(&delivery->to->early, &delivery->node);
	}
}

void fabric_adopt(UNUSED void *context, UNUSED uint32_t rail, UNUSED struct fabric_conn *conn)
{
	timeline_charge(COMMAND_NS);
}

void fabric_interrupt(UNUSED void *context, UNUSED uint32_t rail, struct fabric_conn *conn)
{
	struct qp *qp = qp_of(&conn->conn);

	timeline_charge(COMMAND_NS);
	if (qp->is_closing)
		return;
	if (conn->conn.upcalls)
		on_arrival(&delivery_new(DELIVERY_BROKEN, qp)->event);
	else
		close_conn(&conn->conn);
}

static int create(struct fabric *fabric, struct fabric_conn **conn, struct fabric_offer *mine,
		  UNUSED struct fault *fault)
{
	struct node *node = CONTAINER_OF(fabric, struct node, fabric);
	struct qp *qp = own_alloc(sizeof(*qp));

	timeline_charge(QP_STEP_NS);
	qp->conn.conn.ops = &transport;
	qp->conn.fabric = fabric;
	qp->node = node;
	qp->older = newest;
	newest = qp;
	list_init(&qp->early);
	memcpy(mine->bytes, (const void *)&qp, sizeof(struct qp *));
	*conn = &qp->conn;
	node->counts[COUNT_QPS_MADE]++;
	node->qps++;
	node->most_qps = MAX(node->most_qps, node->qps);
	return 0;
}

static int connect_qp(struct fabric_conn *conn, const struct fabric_offer *theirs,
		      UNUSED struct fault *fault)
{
	timeline_charge(QP_STEP_NS);
	memcpy((void *)&qp_of(&conn->conn)->other, theirs->bytes, sizeof(struct qp *));
	return 0;
}

static void destroy(struct fabric_conn *conn)
{
	struct qp *qp = qp_of(&conn->conn);

	timeline_charge(QP_STEP_NS);
	qp->is_closing = true;
	qp->node->qps--;
}

static const struct fabric_ops ops = {
	.name = "verbs", .create = create, .connect = connect_qp, .destroy = destroy
};

/* Work is done when the turn after its own begins. */
static void work_a_turn(struct thread *thread)
{
	struct node *node = CONTAINER_OF(thread, struct node, worker);

	if (node->work_in_hand) {
		list_append(&node->work_done, &node->work_in_hand->node);
		thread_wake(&node->control, timeline_now_ns());
	}
	node->work_in_hand = list_first(&node->work_to_do, struct work, node);
	if (!node->work_in_hand)
		return;
	list_remove(&node->work_in_hand->node);
	node->work_in_hand->run(node->work_in_hand);
	thread_wake(thread, timeline_now_ns());
}

void __wrap_worker_submit(struct worker *worker, struct work *work);

void __wrap_worker_submit(struct worker *worker, struct work *work)
{
	struct node *node = (struct node *)worker;

	list_append(&node->work_to_do, &work->node);
	thread_wake(&node->worker, timeline_now_ns());
}

void fabric_collect_work(struct node *node)
{
	struct work *work;

	while ((work = list_first(&node->work_done, struct work, node))) {
		list_remove(&work->node);
		work->done(work);
	}
}

void fabric_start(struct node *node)
{
	node->fabric = (struct fabric){ .ops = &ops, .qp_cost = 1 };
	list_init(&node->arrivals);
	list_init(&node->work_to_do);
	list_init(&node->work_done);
	thread_init(&node->worker, work_a_turn, &node->heap_bytes);
	node->peers.worker = (struct worker *)node;
}

static void free_deliveries(struct list *deliveries)
{
	list_for_each_safe(delivery, deliveries, struct delivery, node)
		own_free(delivery);
	list_init(deliveries);
}

void fabric_stop(struct node *node)
{
	peers_release_conns(&node->peers);
	while (node->work_in_hand || !list_empty(&node->work_to_do) ||
	       !list_empty(&node->work_done)) {
		work_a_turn(&node->worker);
		fabric_collect_work(node);
	}
	free_deliveries(&node->arrivals);
}

bool fabric_owns(const struct event *event)
{
	return event->fire == on_arrival;
}

void fabric_free(void)
{
	while (newest) {
		struct qp *qp = newest;

		newest = qp->older;
		free_deliveries(&qp->early);
		own_free(qp);
	}
}
