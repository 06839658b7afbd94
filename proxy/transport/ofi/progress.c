/*
 * The life of an adopted connection: when it is polled, when its peer counts as dead, and its
 * fence. Proxy thread only. A connection is polled every round while it is busy. Then it waits for
 * its descriptor, or, if the provider has none, is polled less often the longer it has been quiet.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/transport/ofi/dmabuf.h"
#include "proxy/transport/ofi/state.h"

#define ROUND_COMPLETIONS 64
#define BUSY_NS NS_PER_MS
#define SHORTEST_PAUSE_NS (20 * NS_PER_US)
#define LONGEST_PAUSE_NS (10 * NS_PER_MS)
#define PAUSE_DIVISOR 8 /* a pause is this fraction of the quiet time */

/* Providers may retry for ever, so a peer that owes an answer is probed, and then given up. */
#define PROBE_AFTER_NS (200 * NS_PER_MS)
#define ANSWER_NS (800 * NS_PER_MS)
#define FIRST_ANSWER_NS                                                           \
	(3 * NS_PER_S) /* the peer may be waiting for an older connection's fence \
			*/

static struct ofi_conn *conn_of(struct transport_conn *conn)
{
	return CONTAINER_OF(conn, struct ofi_conn, base.conn);
}

void ofi_break(struct ofi_conn *conn, const char *what, const char *why)
{
	if (conn->phase != OFI_RUNNING)
		return;
	conn->phase = OFI_BREAKING;
	fault_set(&conn->base.why_broken, FAULT_LINK, "%s on %s (libfabric's %s): %s", what,
		  conn->ofi->fabric.device, conn->ofi->fabric.provider, why);
}

static void on_ready(struct poller_watch *watch, UNUSED uint32_t events)
{
	CONTAINER_OF(watch, struct ofi_conn, watch)->stirred = true;
}

static void unwatch(struct ofi_conn *conn)
{
	if (conn->watched)
		poller_unwatch(conn->ofi->poller, conn->wait_fd);
	conn->watched = false;
}

static void start(struct transport_conn *transport)
{
	struct ofi_conn *conn = conn_of(transport);

	if (conn->phase != OFI_UNSTARTED)
		return;
	conn->phase = OFI_RUNNING;
	conn->stirred = true;
	/* The end that speaks second is waiting for this. */
	conn->sender.owes_probe = true;
	conn->watch.ready = on_ready;
	conn->watched = conn->wait_fd >= 0 &&
			poller_watch(conn->ofi->poller, conn->wait_fd, &conn->watch) == 0;
}

static int account(struct ofi_conn *conn, int result)
{
	if (result == 0)
		ofi_count_activity(conn);
	conn->stirred |= result == 0;
	conn->refused |= result != 0;
	return result;
}

static int send_frame(struct transport_conn *transport, const void *head, size_t head_bytes,
		      const void *body, size_t body_bytes)
{
	struct ofi_conn *conn = conn_of(transport);

	return account(conn, ofi_send(conn, head, head_bytes, body, body_bytes));
}

static int write_chunk(struct transport_conn *transport, const void *source, size_t bytes,
		       void *local, const struct transport_place *place, uint32_t tag)
{
	struct ofi_conn *conn = conn_of(transport);

	return account(conn, ofi_write(conn, source, bytes, local, place, tag));
}

static void flush(struct transport_conn *transport)
{
	ofi_post(conn_of(transport));
}

/* The next poll hands it to the worker, since this may be an upcall from amid its completions. */
static void close_conn(struct transport_conn *transport)
{
	struct ofi_conn *conn = conn_of(transport);

	if (conn->phase < OFI_CLOSING)
		conn->phase = OFI_CLOSING;
}

static const struct transport_ops ops = {
	.name = "ofi",
	.qp_cost = 1,
	.start = start,
	.send = send_frame,
	.write = write_chunk,
	.flush = flush,
	.close = close_conn,
};

static void run_fence(struct work *work)
{
	ofi_fence(CONTAINER_OF(work, struct ofi_conn, fence));
}

static void on_fenced(struct work *work)
{
	CONTAINER_OF(work, struct ofi_conn, fence)->phase = OFI_FENCED;
}

void ofi_adopt(struct fabric_conn *base)
{
	struct ofi_conn *conn = ofi_conn_of(base);

	base->conn.ops = &ops;
	conn->fence = (struct work){ .run = run_fence, .done = on_fenced };
	conn->silent_ns = conn->probed_ns = NEVER;
	list_append(&conn->ofi->conns, &conn->node);
}

void ofi_interrupt(struct fabric_conn *base)
{
	struct ofi_conn *conn = ofi_conn_of(base);

	if (conn->phase == OFI_UNSTARTED)
		conn->phase = OFI_CLOSING;
	else if (conn->phase == OFI_RUNNING)
		conn->phase = OFI_BREAKING;
}

static void take_error(struct ofi_conn *conn)
{
	struct ofi_error_entry entry = { 0 };
	struct fi_cq_err_entry *error = &entry.known;
	char why[FAULT_TEXT_BYTES];

	if (fi_cq_readerr(conn->queue, error, 0) <= 0)
		error->err = FI_EIO;
	/* EFA has a few general codes for dozens of causes, and its manual goes by its own. */
	snprintf(why, sizeof(why), "%s (provider code %d)", libfabric.strerror(abs(error->err)),
		 error->prov_errno);
	ofi_break(conn, "the connection failed", why);
}

static bool take_completions(struct ofi_conn *conn)
{
	struct fi_cq_data_entry entries[ROUND_COMPLETIONS];
	ssize_t count = fi_cq_read(conn->queue, entries, ARRAY_SIZE(entries));

	if (count == -FI_EAVAIL)
		take_error(conn);
	else if (count < 0 && count != -FI_EAGAIN)
		ofi_break(conn, "a completion queue failed", libfabric.strerror((int)-count));
	for (ssize_t i = 0; i < count && conn->phase == OFI_RUNNING; i++)
		ofi_complete(conn, &entries[i]);
	return count > 0;
}

/* An idle connection sends nothing, and so learns nothing of its peer. */
static bool awaits_peer(const struct ofi_conn *conn)
{
	const struct ofi_sender *sender = &conn->sender;

	return sender->acknowledged != sender->staged || sender->writing || sender->wrote ||
	       !conn->met || conn->base.conn.expects_writes;
}

/* Counted from the probe, so that this thread's own delays are not held against the peer. */
static uint64_t silence_deadline(const struct ofi_conn *conn)
{
	if (conn->probed_ns == NEVER)
		return clock_after(conn->silent_ns, PROBE_AFTER_NS);
	return conn->probed_ns + (conn->met ? ANSWER_NS : FIRST_ANSWER_NS);
}

static void time_silence(struct ofi_conn *conn, uint64_t now_ns)
{
	bool awaits = awaits_peer(conn);

	if (conn->heard || !awaits)
		conn->silent_ns = conn->probed_ns = NEVER;
	conn->heard = false;
	if (awaits && conn->silent_ns == NEVER)
		conn->silent_ns = now_ns;
	if (now_ns < silence_deadline(conn))
		return;
	if (conn->probed_ns != NEVER) {
		ofi_break(conn, "the peer does not answer",
			  conn->met
				  ? "it has stopped, or the link is down"
				  : "nothing ever came; check that the fabric joins the two nodes");
		return;
	}
	conn->probed_ns = now_ns;
	conn->sender.owes_probe = true;
}

static bool is_busy(const struct ofi_conn *conn)
{
	return conn->polled_ns - conn->busy_ns < BUSY_NS;
}

static uint64_t next_poll_ns(const struct ofi_conn *conn)
{
	uint64_t pause_ns = (conn->polled_ns - conn->busy_ns) / PAUSE_DIVISOR;

	if (conn->stirred || (conn->silent_ns == NEVER && awaits_peer(conn)))
		return 0;
	if (conn->armed)
		return silence_deadline(conn);
	return conn->polled_ns + CLAMP(pause_ns, SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS);
}

static bool advance(struct ofi_conn *conn, uint64_t now_ns)
{
	struct transport_conn *transport = &conn->base.conn;
	bool stirred = conn->stirred, moved;

	if (now_ns < next_poll_ns(conn) && (conn->armed || !is_busy(conn)))
		return false;
	conn->stirred = conn->armed = conn->stalled = false;
	conn->polled_ns = now_ns;
	moved = take_completions(conn);
	if (moved || stirred)
		conn->busy_ns = now_ns;
	time_silence(conn, now_ns);
	ofi_post(conn);
	if (moved && conn->refused && conn->phase == OFI_RUNNING) {
		conn->refused = false;
		transport->upcalls->writable(transport->owner);
	}
	return moved;
}

/* Takes the step that the connection's end is waiting for, if any. */
static bool wind_down(struct ofi_conn *conn)
{
	struct transport_conn *transport = &conn->base.conn;

	switch (conn->phase) {
	case OFI_BREAKING:
		conn->phase = OFI_BROKEN;
		transport->upcalls->broken(transport->owner);
		return true;
	case OFI_CLOSING:
		conn->phase = OFI_FENCING;
		unwatch(conn);
		worker_submit(conn->ofi->worker, &conn->fence);
		return true;
	case OFI_FENCED:
		conn->phase = OFI_RELEASED;
		list_remove(&conn->node);
		if (transport->upcalls)
			transport->upcalls->closed(transport->owner);
		conn->base.released(&conn->base);
		return true;
	default:
		return false;
	}
}

bool ofi_poll(struct fabric *fabric, uint64_t now_ns)
{
	bool moved = false;

	list_for_each_safe(conn, &ofi_of(fabric)->conns, struct ofi_conn, node) {
		if (conn->phase == OFI_RUNNING)
			moved |= advance(conn, now_ns);
		moved |= wind_down(conn);
	}
	return moved;
}

/* The poller reports only changes, so a descriptor that is ready already cannot be waited for. */
static bool arm(struct ofi_conn *conn)
{
	struct pollfd wait = { .fd = conn->wait_fd, .events = POLLIN };
	struct fid *queue = &conn->queue->fid;

	return fi_trywait(conn->ofi->fid, &queue, 1) == 0 && poll(&wait, 1, 0) == 0;
}

static uint64_t rest(struct ofi_conn *conn)
{
	if (conn->phase == OFI_BREAKING || conn->phase == OFI_CLOSING || conn->phase == OFI_FENCED)
		return 0;
	if (conn->phase != OFI_RUNNING)
		return NEVER;
	if (conn->watched && !conn->armed && !conn->stirred && !conn->stalled)
		conn->armed = arm(conn);
	return next_poll_ns(conn);
}

uint64_t ofi_rest(struct fabric *fabric, uint64_t now_ns)
{
	uint64_t due_ns = NEVER;

	list_for_each(conn, &ofi_of(fabric)->conns, struct ofi_conn, node) {
		uint64_t conn_due_ns = rest(conn);

		due_ns = MIN(due_ns, conn_due_ns);
	}
	return MAX(due_ns, now_ns);
}

void ofi_stop(struct fabric *fabric)
{
	list_for_each_safe(conn, &ofi_of(fabric)->conns, struct ofi_conn, node) {
		unwatch(conn);
		ofi_fence(conn);
		conn->phase = OFI_RELEASED;
		list_remove(&conn->node);
	}
}
