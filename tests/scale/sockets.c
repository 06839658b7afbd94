/*
 * TCP and epoll for the control threads, by wrapping the system calls. Buffers have no limit, a
 * node's packets leave one after another, and nothing is lost but between nodes that are cut.
 */
#include <netinet/in.h>
#include <string.h>

#include "tests/scale/cluster.h"
#include "tests/scale/model.h"

#define FIRST_FD (1 << 24) /* above every real one */
#define EPOLL_FD (FIRST_FD - 1)
#define HEADER_BYTES 64

struct socket {
	struct node *node;
	struct socket *other;
	struct list received; /* packets; a listener's are dials */
	struct list in_ready;
	struct epoll_event interest;
	int error;
	bool is_connected, is_closed, has_ended;
};

enum packet_kind {
	PACKET_DIAL,
	PACKET_ACCEPTED,
	PACKET_REFUSED,
	PACKET_DATA,
	PACKET_END,
};

struct packet {
	struct event event;
	struct list node;
	enum packet_kind kind;
	struct node *to;
	struct socket *socket; /* the receiver's; in a dial, the dialer's */
	size_t bytes, taken;
	char data[];
};

static struct node *current;
static struct map by_fd; /* closed ones too, since packets point to them */

void sockets_enter(struct node *node)
{
	current = node;
}

struct node *sockets_node(void)
{
	return current;
}

struct address sockets_address_of(uint32_t node)
{
	return (struct address){ .version = 4,
				 .port = DEFAULT_PORT,
				 .port_given = true,
				 .bytes = { 10, 0, (uint8_t)(node >> 8), (uint8_t)node } };
}

static int enter_socket(struct socket *socket)
{
	int64_t *heap = heap_count_in(NULL);
	int fd = FIRST_FD + (int)by_fd.count;

	require(map_put(&by_fd, (uint64_t)fd, socket) == 0, "no memory for a socket");
	heap_count_in(heap);
	socket->node->sockets++;
	return fd;
}

static struct socket *socket_new(struct node *node)
{
	struct socket *socket = own_alloc(sizeof(*socket));

	socket->node = node;
	list_init(&socket->received);
	return socket;
}

static struct socket *call_on(int fd)
{
	timeline_charge(SYSTEM_CALL_NS);
	return map_get(&by_fd, (uint64_t)fd);
}

static uint32_t readiness(const struct socket *socket)
{
	bool is_readable = !list_empty(&socket->received) || socket->has_ended || socket->error;
	bool is_writable = socket->is_connected || socket->error;

	return ((is_readable ? EPOLLIN : 0) | (is_writable ? EPOLLOUT : 0)) &
	       socket->interest.events;
}

static void stir(struct socket *socket)
{
	if (!readiness(socket) || list_linked(&socket->in_ready))
		return;
	list_append(&socket->node->ready_sockets, &socket->in_ready);
	thread_wake(&socket->node->control, timeline_now_ns());
}

static void on_arrival(struct event *event);

static void transmit(struct node *from, struct node *to, enum packet_kind kind,
		     struct socket *socket, const void *data, size_t bytes)
{
	struct packet *packet;

	from->counts[COUNT_CONTROL_BYTES] += bytes;
	from->control_wire_ns = MAX(from->control_wire_ns, timeline_now_ns()) +
				(HEADER_BYTES + bytes) * 8 / CONTROL_BITS_PER_NS;
	if (nodes_are_cut(from, to))
		return;
	packet = own_alloc(sizeof(*packet) + bytes);
	*packet = (struct packet){
		.event.fire = on_arrival, .kind = kind, .to = to, .socket = socket, .bytes = bytes
	};
	if (bytes)
		memcpy(packet->data, data, bytes);
	timeline_add(&packet->event, from->control_wire_ns + CONTROL_DELAY_NS);
}

/* The dialer's socket has its other end from here on, and accept4() only numbers that. */
static void take_dial(struct packet *packet)
{
	struct socket *dialer = packet->socket, *listener = packet->to->listener;

	transmit(packet->to, dialer->node, listener ? PACKET_ACCEPTED : PACKET_REFUSED, dialer,
		 NULL, 0);
	if (!listener) {
		own_free(packet);
		return;
	}
	dialer->other = socket_new(packet->to);
	dialer->other->other = dialer;
	dialer->other->is_connected = true;
	dialer->other->has_ended = dialer->is_closed;
	list_append(&listener->received, &packet->node);
	stir(listener);
}

static void on_arrival(struct event *event)
{
	struct packet *packet = CONTAINER_OF(event, struct packet, event);
	struct socket *socket = packet->socket;

	if (packet->kind == PACKET_DIAL) {
		take_dial(packet);
		return;
	}
	socket->is_connected |= packet->kind == PACKET_ACCEPTED;
	socket->has_ended |= packet->kind == PACKET_END;
	if (packet->kind == PACKET_REFUSED)
		socket->error = ECONNREFUSED;
	if (packet->kind == PACKET_DATA && !socket->is_closed)
		list_append(&socket->received, &packet->node);
	else
		own_free(packet);
	stir(socket);
}

bool sockets_own(const struct event *event)
{
	return event->fire == on_arrival;
}

void sockets_free(void)
{
	for (size_t i = 0; i < by_fd.count; i++)
		own_free(map_get(&by_fd, FIRST_FD + i));
	map_clear(&by_fd);
}

static void shut(struct socket *socket)
{
	socket->is_closed = true;
	socket->node->sockets--;
	if (socket->other)
		transmit(socket->node, socket->other->node, PACKET_END, socket->other, NULL, 0);
	list_for_each_safe(packet, &socket->received, struct packet, node)
		own_free(packet);
	list_init(&socket->received);
}

static int fail_with(int error)
{
	errno = error;
	return -1;
}

static int name_node(const struct node *node, struct sockaddr *name, socklen_t *length)
{
	struct address address = sockets_address_of(node->index);

	*length = address_to_socket(&address, (struct sockaddr_storage *)name);
	return 0;
}

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

int __real_close(int fd);

int __wrap_socket(UNUSED int domain, UNUSED int type, UNUSED int protocol)
{
	return enter_socket(socket_new(current));
}

int __wrap_setsockopt(UNUSED int fd, UNUSED int level, UNUSED int name, UNUSED const void *value,
		      UNUSED socklen_t length)
{
	timeline_charge(SYSTEM_CALL_NS);
	return 0;
}

int __wrap_bind(UNUSED int fd, UNUSED const struct sockaddr *name, UNUSED socklen_t length)
{
	return 0;
}

int __wrap_listen(int fd, UNUSED int backlog)
{
	current->listener = call_on(fd);
	return 0;
}

int __wrap_getsockname(int fd, struct sockaddr *name, socklen_t *length)
{
	return name_node(call_on(fd)->node, name, length);
}

int __wrap_getpeername(int fd, struct sockaddr *name, socklen_t *length)
{
	return name_node(call_on(fd)->other->node, name, length);
}

int __wrap_connect(int fd, const struct sockaddr *name, UNUSED socklen_t length)
{
	struct address address = address_from_socket(name);
	struct node *to = &current->cluster->nodes[address.bytes[2] << 8 | address.bytes[3]];

	timeline_charge(CONNECTION_NS);
	transmit(current, to, PACKET_DIAL, call_on(fd), NULL, 0);
	return fail_with(EINPROGRESS);
}

static int take_caller(struct packet *dial)
{
	int fd = enter_socket(dial->socket->other);

	list_remove(&dial->node);
	own_free(dial);
	return fd;
}

int __wrap_accept4(int fd, UNUSED struct sockaddr *name, UNUSED socklen_t *length, UNUSED int flags)
{
	struct packet *dial = list_first(&call_on(fd)->received, struct packet, node);

	if (!dial)
		return fail_with(EAGAIN);
	timeline_charge(CONNECTION_NS);
	return take_caller(dial);
}

ssize_t __wrap_send(int fd, const void *data, size_t bytes, UNUSED int flags)
{
	struct socket *socket = call_on(fd);

	if (socket->error)
		return fail_with(socket->error);
	transmit(socket->node, socket->other->node, PACKET_DATA, socket->other, data, bytes);
	return (ssize_t)bytes;
}

ssize_t __wrap_recv(int fd, void *data, size_t bytes, UNUSED int flags)
{
	struct socket *socket = call_on(fd);
	size_t got = 0;

	list_for_each_safe(packet, &socket->received, struct packet, node) {
		size_t part = MIN(bytes - got, packet->bytes - packet->taken);

		memcpy((char *)data + got, packet->data + packet->taken, part);
		got += part;
		packet->taken += part;
		if (packet->taken < packet->bytes)
			break;
		list_remove(&packet->node);
		own_free(packet);
	}
	return got || socket->has_ended ? (ssize_t)got : fail_with(EAGAIN);
}

int __wrap_close(int fd)
{
	struct socket *socket;

	if (fd < FIRST_FD)
		return fd == EPOLL_FD ? 0 : __real_close(fd);
	socket = call_on(fd);
	if (socket == socket->node->listener) {
		socket->node->listener = NULL;
		list_for_each_safe(dial, &socket->received, struct packet, node)
			shut(call_on(take_caller(dial)));
	}
	shut(socket);
	return 0;
}

int __wrap_epoll_create1(UNUSED int flags)
{
	return EPOLL_FD;
}

int __wrap_epoll_ctl(UNUSED int epoll, int change, int fd, const struct epoll_event *interest)
{
	struct socket *socket = call_on(fd);

	socket->interest = change == EPOLL_CTL_DEL ? (struct epoll_event){ 0 } : *interest;
	stir(socket);
	return 0;
}

/* A sleep ends the thread's turn, as an interruption. */
int __wrap_epoll_wait(UNUSED int epoll, struct epoll_event *events, int most, int timeout_ms)
{
	struct list *ready = &current->ready_sockets;
	int count = 0;

	list_for_each_safe(socket, ready, struct socket, in_ready) {
		if (count == most) {
			/* The next call begins here. */
			list_remove(ready);
			list_append(&socket->in_ready, ready);
			break;
		}
		if (readiness(socket))
			events[count++] =
				(struct epoll_event){ readiness(socket), socket->interest.data };
		else
			list_remove(&socket->in_ready);
	}
	if (count || !timeout_ms) {
		timeline_charge(SYSTEM_CALL_NS);
		return count;
	}
	current->has_slept = true;
	if (timeout_ms > 0)
		thread_wake(&current->control,
			    timeline_now_ns() + (uint64_t)timeout_ms * NS_PER_MS);
	return fail_with(EINTR);
}

/* As systemd gives the service. */
uint64_t __wrap_descriptor_limit(void)
{
	return 524288;
}
