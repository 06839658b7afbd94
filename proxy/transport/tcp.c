/*
 * The stream transport's connections and their I/O. Owning proxy thread only.
 *
 * A started connection is either hot, and read directly in every round, or has a receive with the
 * poller. Sends are tried directly, and the poller gets what would block. Every failure ends in
 * shutdown(), so the reader drains what has arrived and is the one that reports the break.
 */
#include "proxy/transport/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "proxy/transport/tcp_stream.h"

#define MAX_HOT 4
#define HOT_NS NS_PER_MS /* a hot connection cools after this long without input */
/* Once this much is read, the link gets its turn to answer. An answer costs a packet. */
#define ROUND_BYTES (TRANSPORT_CHUNK_BYTES + 64 * KIB)
/* More would have the kernel resize the receive window. */
#define MOST_AWAITED_BYTES (48 * KIB)

struct tcp {
	struct poller *poller;
	struct list conns, hot;
	struct list due; /* owed `writable`, or ready to be freed */
	uint32_t hot_count;
	bool moved;
	enum tcp_latest latest;
};

struct tcp_conn {
	struct transport_conn base;
	struct tcp *tcp;
	struct list node, hot_node, due_node;
	struct poller_socket sockets[2], *reader, *writer;
	struct poller_op receive, send;
	uint64_t cools_ns;
	int awaited_bytes; /* SO_RCVLOWAT */
	bool heard;	   /* since the last round */
	bool refused, send_failed, closing;
	struct tcp_output *output;
	struct tcp_input *input;
};

static struct tcp_conn *conn_of(struct transport_conn *base)
{
	return CONTAINER_OF(base, struct tcp_conn, base);
}

static void make_due(struct tcp_conn *conn)
{
	if (!list_linked(&conn->due_node))
		list_append(&conn->tcp->due, &conn->due_node);
}

static void heat(struct tcp_conn *conn)
{
	conn->heard = true;
	conn->tcp->hot_count++;
	list_append(&conn->tcp->hot, &conn->hot_node);
}

static void cool(struct tcp_conn *conn)
{
	conn->tcp->hot_count--;
	list_remove(&conn->hot_node);
}

static void shut(struct tcp_conn *conn)
{
	shutdown(conn->reader->fd, SHUT_RDWR);
	if (conn->writer != conn->reader)
		shutdown(conn->writer->fd, SHUT_RDWR);
	conn->send_failed = true;
}

static bool is_transient(ssize_t result)
{
	return result == -EAGAIN || result == -EINTR;
}

static void take_sent(struct tcp_conn *conn, ssize_t result)
{
	if (result >= 0)
		tcp_output_advance(conn->output, (size_t)result);
	else if (!is_transient(result))
		shut(conn);
	if (conn->refused && !conn->output->count)
		make_due(conn);
}

static ssize_t send_directly(int fd, const struct msghdr *message)
{
	const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
	const struct iovec *part = message->msg_iov;
	ssize_t sent = message->msg_iovlen == 1 ? send(fd, part->iov_base, part->iov_len, flags)
						: sendmsg(fd, message, flags);

	return sent < 0 ? -errno : sent;
}

static bool gather(struct tcp_conn *conn)
{
	return !conn->send.pending && !conn->send_failed &&
	       tcp_output_gather(conn->output, &conn->send.message);
}

static void tcp_flush(struct transport_conn *base)
{
	struct tcp_conn *conn = conn_of(base);

	if (gather(conn)) {
		take_sent(conn, send_directly(conn->writer->fd, &conn->send.message));
		conn->tcp->latest = TCP_SENT;
	}
	if (gather(conn) && poller_send(conn->tcp->poller, conn->writer, &conn->send) < 0)
		shut(conn);
}

static void on_sent(struct poller_op *op, int result)
{
	struct tcp_conn *conn = CONTAINER_OF(op, struct tcp_conn, send);

	conn->tcp->moved = true;
	if (conn->closing) {
		make_due(conn);
		return;
	}
	take_sent(conn, result);
	tcp_flush(&conn->base);
}

static void take_received(struct tcp_conn *conn, ssize_t result)
{
	if (is_transient(result))
		return;
	conn->heard = conn->tcp->moved = true;
	if (result > 0 &&
	    tcp_input_advance(conn->input, (size_t)result, &conn->base, &conn->closing) == 0) {
		conn->tcp->latest =
			tcp_input_is_midway(conn->input) ? TCP_RECEIVED_PART : TCP_RECEIVED;
		return;
	}
	if (!conn->closing)
		conn->base.upcalls->broken(conn->base.owner);
}

static ssize_t receive_directly(int fd, struct msghdr *message)
{
	const struct iovec *part = message->msg_iov;
	ssize_t received = message->msg_iovlen == 1
				   ? recv(fd, part->iov_base, part->iov_len, MSG_DONTWAIT)
				   : recvmsg(fd, message, MSG_DONTWAIT);

	return received < 0 ? -errno : received;
}

static size_t scatter(struct tcp_conn *conn)
{
	return tcp_input_scatter(conn->input, conn->base.expects_writes, &conn->receive.message);
}

static void drain(struct tcp_conn *conn)
{
	for (size_t total = 0; total < ROUND_BYTES && !conn->closing;) {
		size_t room = scatter(conn);
		ssize_t result = receive_directly(conn->reader->fd, &conn->receive.message);

		take_received(conn, result);
		if (result != (ssize_t)room)
			return;
		total += room;
	}
}

/* Nothing can be done with part of a chunk, and a wake-up for each packet would cost more than its
 * copy. The rest is sure to come, or the connection's end. */
static void await_rest_of_chunk(struct tcp_conn *conn)
{
	int bytes = (int)CLAMP(conn->input->target_bytes, 1, MOST_AWAITED_BYTES);

	if (bytes != conn->awaited_bytes)
		setsockopt(conn->reader->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
	conn->awaited_bytes = bytes;
}

static void post_receive(struct tcp_conn *conn)
{
	scatter(conn);
	await_rest_of_chunk(conn);
	if (poller_receive(conn->tcp->poller, conn->reader, &conn->receive) < 0) {
		shut(conn);
		heat(conn);
	}
}

static void on_received(struct poller_op *op, int result)
{
	struct tcp_conn *conn = CONTAINER_OF(op, struct tcp_conn, receive);
	bool may_heat = conn->tcp->hot_count < MAX_HOT;

	if (!conn->closing)
		take_received(conn, result);
	if (!may_heat && is_transient(result))
		drain(conn);
	if (conn->closing)
		make_due(conn);
	else if (may_heat)
		heat(conn);
	else
		post_receive(conn);
}

static void tcp_start(struct transport_conn *base)
{
	post_receive(conn_of(base));
}

static int enqueue(struct tcp_conn *conn, struct tcp_record record, const void *head,
		   size_t head_bytes, const void *body, size_t body_bytes)
{
	if (tcp_output_add(conn->output, record, head, head_bytes, body, body_bytes))
		return 0;
	conn->refused = true;
	return -EAGAIN;
}

static int tcp_send(struct transport_conn *base, const void *head, size_t head_bytes,
		    const void *body, size_t body_bytes)
{
	struct tcp_record record = { .bytes = (uint32_t)(head_bytes + body_bytes) };

	return enqueue(conn_of(base), record, head, head_bytes, body, body_bytes);
}

static int tcp_write(struct transport_conn *base, const void *source, size_t bytes,
		     UNUSED void *local, UNUSED const struct transport_place *place, uint32_t tag)
{
	struct tcp_record record = { .bytes = (uint32_t)bytes | TCP_RECORD_CHUNK, .tag = tag };

	return enqueue(conn_of(base), record, NULL, 0, source, bytes);
}

/* The fence is complete when the operations that shutdown() ends have come back. */
static void tcp_close(struct transport_conn *base)
{
	struct tcp_conn *conn = conn_of(base);

	conn->closing = true;
	shut(conn);
	make_due(conn);
}

static const struct transport_ops tcp_ops = {
	.name = "tcp",
	.qp_cost = 0,
	.start = tcp_start,
	.send = tcp_send,
	.write = tcp_write,
	.flush = tcp_flush,
	.close = tcp_close,
};

static void conn_free(struct tcp_conn *conn)
{
	if (list_linked(&conn->hot_node))
		cool(conn);
	list_remove(&conn->node);
	poller_close(conn->reader);
	if (conn->writer != conn->reader)
		poller_close(conn->writer);
	free(conn->input);
	free(conn->output);
	free(conn);
}

/* Older kernels fail io_uring's operations on a non-blocking socket instead of waiting. */
static int make_blocking(int fd)
{
	return fcntl(fd, F_SETFL, 0) < 0 ? -errno : 0;
}

/* A link bounds its own queue. BBR would add pacing at the connection's past rate, which lags each
 * change of shares, and a pause every ten seconds. Anyone may choose Reno; CUBIC may need leave. */
static void avoid_bbr(int fd)
{
	char name[16] = "";
	socklen_t length = sizeof(name) - 1;

	if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &length) == 0 &&
	    !strncmp(name, "bbr", 3) && setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "cubic", 5) < 0)
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

static int configure(int read_fd, int write_fd)
{
	const int on = 1;
	int r = make_blocking(read_fd);

	if (r < 0)
		return r;
	if (setsockopt(write_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 &&
	    errno != EOPNOTSUPP)
		return -errno;
	avoid_bbr(write_fd);
	return make_blocking(write_fd);
}

int tcp_adopt(struct tcp *tcp, int read_fd, int write_fd, struct transport_conn **conn)
{
	struct tcp_conn *made = calloc(1, sizeof(*made));
	int r;

	if (!made) {
		close(read_fd);
		if (write_fd != read_fd)
			close(write_fd);
		return -ENOMEM;
	}
	made->base.ops = &tcp_ops;
	made->tcp = tcp;
	made->awaited_bytes = 1;
	made->receive.done = on_received;
	made->send.done = on_sent;
	made->reader = &made->sockets[0];
	made->writer = &made->sockets[write_fd != read_fd];
	made->reader->fd = read_fd;
	made->writer->fd = write_fd;
	/* Not zeroed, so that a quiet connection touches few of their pages. */
	made->input = malloc(sizeof(*made->input));
	made->output = malloc(sizeof(*made->output));
	r = made->input && made->output ? configure(read_fd, write_fd) : -ENOMEM;
	if (r < 0) {
		conn_free(made);
		return r;
	}
	tcp_input_init(made->input);
	tcp_output_init(made->output);
	list_append(&tcp->conns, &made->node);
	*conn = &made->base;
	return 0;
}

static void serve_due(struct tcp_conn *conn)
{
	struct transport_conn base = conn->base;

	list_remove(&conn->due_node);
	if (!conn->closing) {
		conn->refused = false;
		base.upcalls->writable(base.owner);
	} else if (!conn->receive.pending && !conn->send.pending) {
		conn_free(conn);
		if (base.upcalls)
			base.upcalls->closed(base.owner);
	}
}

static void hand_over(struct tcp_conn *conn)
{
	cool(conn);
	if (!conn->closing)
		post_receive(conn);
}

static void poll_hot(struct tcp_conn *conn, uint64_t now_ns)
{
	drain(conn);
	if (conn->heard)
		conn->cools_ns = now_ns + HOT_NS;
	else if (now_ns >= conn->cools_ns)
		hand_over(conn);
	conn->heard = false;
}

bool tcp_poll(struct tcp *tcp, uint64_t now_ns)
{
	bool moved;

	list_for_each_safe(conn, &tcp->hot, struct tcp_conn, hot_node)
		poll_hot(conn, now_ns);
	moved = tcp->moved || !list_empty(&tcp->due);
	tcp->moved = false;
	list_for_each_safe(conn, &tcp->due, struct tcp_conn, due_node)
		serve_due(conn);
	return moved;
}

enum tcp_latest tcp_latest(const struct tcp *tcp)
{
	return tcp->latest;
}

bool tcp_rest(struct tcp *tcp)
{
	for (uint32_t left = tcp->hot_count; left; left--)
		hand_over(CONTAINER_OF(tcp->hot.next, struct tcp_conn, hot_node));
	return list_empty(&tcp->hot) && list_empty(&tcp->due);
}

int tcp_new(struct poller *poller, struct tcp **tcp)
{
	struct tcp *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	made->poller = poller;
	list_init(&made->conns);
	list_init(&made->hot);
	list_init(&made->due);
	*tcp = made;
	return 0;
}

void tcp_free(struct tcp *tcp)
{
	if (!tcp)
		return;
	list_for_each(conn, &tcp->conns, struct tcp_conn, node) {
		conn->base.upcalls = NULL;
		tcp_close(&conn->base);
	}
	for (tcp_poll(tcp, 0); !list_empty(&tcp->conns); tcp_poll(tcp, 0))
		poller_sleep(tcp->poller, 0, NEVER);
	free(tcp);
}
