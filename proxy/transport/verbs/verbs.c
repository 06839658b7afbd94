/* The verbs fabric's round of progress, and how it sleeps. Proxy thread. */
#include "base/clock.h"
#include "proxy/transport/verbs/state.h"

static void on_completion_signal(struct poller_watch *watch, UNUSED uint32_t events)
{
	struct verbs *verbs = CONTAINER_OF(watch, struct verbs, completion_watch);
	struct ibv_cq *cq;
	void *context;

	while (ibv.get_cq_event(verbs->channel, &cq, &context) == 0)
		ibv.ack_cq_events(cq, 1);
	verbs->armed = false;
}

static void on_event_signal(struct poller_watch *watch, UNUSED uint32_t events)
{
	CONTAINER_OF(watch, struct verbs, event_watch)->has_events = true;
}

static int start(struct fabric *fabric, struct poller *poller, struct worker *worker)
{
	struct verbs *verbs = verbs_of(fabric);
	int r;

	verbs->completion_watch.ready = on_completion_signal;
	verbs->event_watch.ready = on_event_signal;
	r = poller_watch(poller, verbs->channel->fd, &verbs->completion_watch);
	if (r < 0)
		return r;
	r = poller_watch(poller, verbs->context->async_fd, &verbs->event_watch);
	if (r < 0) {
		poller_unwatch(poller, verbs->channel->fd);
		return r;
	}
	verbs->poller = poller;
	verbs->worker = worker;
	return 0;
}

static void stop(struct fabric *fabric)
{
	struct verbs *verbs = verbs_of(fabric);

	if (!verbs->poller)
		return;
	poller_unwatch(verbs->poller, verbs->channel->fd);
	poller_unwatch(verbs->poller, verbs->context->async_fd);
	verbs->poller = NULL;
	list_for_each_safe(conn, &verbs->adopted, struct verbs_conn, node) {
		verbs_destroy_qp(conn);
		conn->phase = VERBS_RELEASED;
		list_remove(&conn->node);
		list_remove(&conn->due_node);
		list_remove(&conn->draining_node);
	}
	map_clear(&verbs->by_qp_number);
}

static void adopt(struct fabric_conn *base)
{
	struct verbs_conn *conn = verbs_conn_of(&base->conn);
	struct verbs *verbs = conn->verbs;

	list_append(&verbs->adopted, &conn->node);
	if (map_put(&verbs->by_qp_number, conn->endpoint.qp_number, conn) < 0)
		verbs_break(conn, "out of memory");
	if (verbs->failed)
		verbs_break(conn, "the device has failed");
}

static void reap(struct verbs *verbs)
{
	if (verbs->completion_count || verbs->failed)
		return;
	verbs->completion_count =
		ibv_poll_cq(verbs->cq, VERBS_ROUND_COMPLETIONS, verbs->completions);
	if (verbs->completion_count < 0) {
		verbs->completion_count = 0;
		verbs_fail(verbs, "its completion queue cannot be read");
	}
}

static void complete(struct verbs_conn *conn, const struct ibv_wc *completion)
{
	if (completion->status == IBV_WC_RETRY_EXC_ERR)
		verbs_break(conn, "the peer's NIC stopped answering");
	else if (completion->status != IBV_WC_SUCCESS)
		verbs_break(conn, "%s (vendor code %#x)", ibv.wc_status_str(completion->status),
			    completion->vendor_err);

	if (!(completion->wr_id & VERBS_RECEIVE))
		verbs_sent(conn, completion->wr_id);
	else if (completion->status == IBV_WC_SUCCESS)
		verbs_received(conn, completion);
}

static void take_completions(struct verbs *verbs)
{
	uint32_t buffers[VERBS_ROUND_COMPLETIONS];
	size_t buffer_count = 0;

	for (int i = 0; i < verbs->completion_count; i++) {
		const struct ibv_wc *completion = &verbs->completions[i];
		struct verbs_conn *conn = map_get(&verbs->by_qp_number, completion->qp_num);

		if (conn)
			complete(conn, completion);
		if (completion->wr_id & VERBS_RECEIVE)
			buffers[buffer_count++] = (uint32_t)completion->wr_id;
	}
	verbs->completion_count = 0;
	if (verbs_post_receives(verbs, buffers, buffer_count) < 0)
		verbs_fail(verbs, "its shared receive queue takes no buffers");
}

/* Any upcall may close the connection. */
static void serve(struct verbs_conn *conn)
{
	const struct transport_conn *base = &conn->base.conn;

	if (conn->phase == VERBS_DESTROYED) {
		verbs_release(conn);
		return;
	}
	if (!base->upcalls)
		return;
	verbs_deliver_held(conn);
	verbs_return_credits(conn);
	if (verbs_is_usable(conn) && conn->sender.owes_writable) {
		conn->sender.owes_writable = false;
		base->upcalls->writable(base->owner);
	}
	if (conn->phase == VERBS_OPEN && conn->broken && !conn->told_broken) {
		conn->told_broken = true;
		base->upcalls->broken(base->owner);
	}
}

static bool poll_device(struct fabric *fabric, uint64_t now_ns)
{
	struct verbs *verbs = verbs_of(fabric);
	struct verbs_conn *conn;
	bool moved;

	reap(verbs);
	moved = verbs->completion_count || verbs->has_events || !list_empty(&verbs->due);
	/* Events first: they give a better cause than the failed completions that follow them. */
	if (verbs->has_events)
		verbs_take_events(verbs);
	if (verbs->completion_count)
		take_completions(verbs);
	while ((conn = list_first(&verbs->due, struct verbs_conn, due_node))) {
		list_remove(&conn->due_node);
		serve(conn);
	}
	verbs_drain(verbs, now_ns);
	return moved;
}

static uint64_t rest(struct fabric *fabric, uint64_t now_ns)
{
	struct verbs *verbs = verbs_of(fabric);

	if (!verbs->armed && !verbs->failed) {
		verbs->armed = true;
		if (ibv_req_notify_cq(verbs->cq, 0) != 0)
			verbs_fail(verbs, "its completion queue cannot be armed");
	}
	/* What completed before the arming signals nothing. */
	reap(verbs);
	if (verbs->completion_count || verbs->has_events || !list_empty(&verbs->due))
		return now_ns;
	return verbs_drain(verbs, now_ns);
}

const struct fabric_ops verbs_fabric = {
	.name = "verbs",
	.open = verbs_open,
	.close = verbs_close,
	.pin = verbs_pin,
	.pin_device = verbs_pin_device,
	.unpin = verbs_unpin,
	.create = verbs_create,
	.connect = verbs_connect,
	.destroy = verbs_destroy,
	.start = start,
	.stop = stop,
	.adopt = adopt,
	.interrupt = verbs_interrupt,
	.poll = poll_device,
	.rest = rest,
};
