#include "daemon/peers/greeting.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "daemon/bpf/own_sockets.h"
#include "daemon/io/system.h"

#define DIAL_TIMEOUT_NS (3 * NS_PER_S)

void greeting_close(struct greeting *greeting)
{
	timer_cancel(&greeting->timeout);
	watch_close(&greeting->watch);
}

static int fail_socket(struct greeting *greeting, int code)
{
	char remote[ADDRESS_TEXT_BYTES];

	if (code == -EMFILE)
		return system_fault(&greeting->fault, code, "open a connection");
	return fault_set(&greeting->fault, code, "%s: %s",
			 address_format(&greeting->remote, remote), strerror(-code));
}

/* A new socket has room for the whole handshake, so a short write is a failure. */
static int say(struct greeting *greeting, const void *message, size_t bytes)
{
	ssize_t sent = send(greeting->watch.fd, message, bytes, MSG_NOSIGNAL);

	if (sent == (ssize_t)bytes)
		return 0;
	return fail_socket(greeting, sent < 0 ? -errno : -ENOBUFS);
}

static int say_hello(struct greeting *greeting)
{
	const struct handshake *handshake = &greeting->handshake;

	return say(greeting, &handshake->hellos[handshake->side], sizeof(struct hello));
}

static int say_proof(struct greeting *greeting)
{
	const struct handshake *handshake = &greeting->handshake;

	return say(greeting, &handshake->proofs[handshake->side], sizeof(struct proof));
}

int greeting_reply(struct greeting *greeting, const struct introduction *mine)
{
	handshake_prove(&greeting->handshake, mine);
	return say_proof(greeting);
}

/* Returns whether the message is complete. */
static bool hear(struct greeting *greeting, void *message, size_t bytes)
{
	ssize_t got = recv(greeting->watch.fd, (char *)message + greeting->received,
			   bytes - greeting->received, 0);

	if (got > 0)
		greeting->received += (size_t)got;
	else if (got == 0 || errno != EAGAIN)
		fail_socket(greeting, got ? -errno : -ECONNRESET);
	if (greeting->received < bytes)
		return false;
	greeting->received = 0;
	return true;
}

static void on_hello(struct greeting *greeting)
{
	struct handshake *handshake = &greeting->handshake;
	char remote[ADDRESS_TEXT_BYTES];
	int r = handshake_check_hello(handshake, address_format(&greeting->remote, remote),
				      &greeting->fault);

	greeting->has_hello = true;
	/* A dialer of another version is answered too, so that it can name the cause. */
	if (handshake->side == SIDE_LISTENER && r != HANDSHAKE_JUNK)
		say_hello(greeting);
	else if (handshake->side == SIDE_DIALER && r == 0)
		greeting_reply(greeting, &greeting->mine);
}

static void on_proof(struct greeting *greeting)
{
	struct handshake *handshake = &greeting->handshake;
	char remote[ADDRESS_TEXT_BYTES];

	if (handshake_check_proof(handshake, address_format(&greeting->remote, remote),
				  &greeting->fault) < 0) {
		/* A proof of zeros tells the dialer that the keys differ, and nothing else. */
		if (handshake->side == SIDE_LISTENER)
			say_proof(greeting);
		return;
	}
	greeting->theirs = handshake->proofs[handshake_other_side(handshake)].introduction;
	greeting->theirs.card = node_card_import(&greeting->theirs.card);
	node_card_place(&greeting->theirs.card, address_is_wildcard, &greeting->remote);
}

static void finish(struct greeting *greeting)
{
	timer_cancel(&greeting->timeout);
	if (greeting->fault.code)
		watch_close(&greeting->watch);
	greeting->done(greeting);
}

static void on_ready(struct watch *watch)
{
	struct greeting *greeting = CONTAINER_OF(watch, struct greeting, watch);
	struct handshake *handshake = &greeting->handshake;
	enum handshake_side other = handshake_other_side(handshake);
	bool complete = false;

	if (!greeting->connected) {
		/* If connect() has failed, this write returns its error. */
		greeting->connected = true;
		say_hello(greeting);
		watch_change(watch, EPOLLIN);
	} else if (!greeting->has_hello) {
		if (hear(greeting, &handshake->hellos[other], sizeof(struct hello)))
			on_hello(greeting);
	} else if (hear(greeting, &handshake->proofs[other], sizeof(struct proof))) {
		on_proof(greeting);
		complete = true;
	}
	if (complete || greeting->fault.code)
		finish(greeting);
}

static void on_timeout(struct timer *timer)
{
	struct greeting *greeting = CONTAINER_OF(timer, struct greeting, timeout);

	if (!greeting->fault.code)
		fail_socket(greeting, -ETIMEDOUT);
	finish(greeting);
}

/* Left alone, TCP backs off for longer than link.timeout, and never tries another path. A break
 * loses nothing, so it is harmless that a frozen peer's full window causes one too. */
static int watch_socket(struct greeting *greeting, struct event_loop *loop,
			const struct config *config, int fd, uint32_t events)
{
	unsigned patience_ms = (unsigned)(connection_patience_ns(config) / NS_PER_MS);

	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &patience_ms, sizeof(patience_ms));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return watch_start(&greeting->watch, loop, fd, events, on_ready);
}

static int bind_origin(int fd, const struct address *origin)
{
	struct address any_port = *origin;
	struct sockaddr_storage address;
	socklen_t length;

	any_port.port = 0;
	length = address_to_socket(&any_port, &address);
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	return bind(fd, (struct sockaddr *)&address, length);
}

static int start_connecting(struct greeting *greeting, struct event_loop *loop,
			    const struct config *config, const struct address *origin)
{
	struct sockaddr_storage address;
	socklen_t length = address_to_socket(&greeting->remote, &address);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), r;

	if (fd >= 0)
		own_sockets_add(fd);
	if (fd >= 0 && (!origin || bind_origin(fd, origin) == 0) &&
	    (connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EINPROGRESS))
		return watch_socket(greeting, loop, config, fd, EPOLLOUT);
	r = -errno;
	descriptor_close(&fd);
	return r;
}

void greeting_dial(struct greeting *greeting, struct event_loop *loop, const struct config *config,
		   const struct address *address, const struct introduction *mine,
		   void (*done)(struct greeting *greeting))
{
	greeting_dial_from(greeting, loop, config, NULL, address, mine, done);
}

void greeting_dial_from(struct greeting *greeting, struct event_loop *loop,
			const struct config *config, const struct address *origin,
			const struct address *address, const struct introduction *mine,
			void (*done)(struct greeting *greeting))
{
	int r;

	*greeting = (struct greeting){ .remote = *address, .mine = *mine, .done = done };
	handshake_start(&greeting->handshake, SIDE_DIALER, config->key);
	timer_init(&greeting->timeout, loop, on_timeout);
	r = start_connecting(greeting, loop, config, origin);
	if (r < 0)
		fail_socket(greeting, r);
	timer_set_after(&greeting->timeout, r < 0 ? 0 : DIAL_TIMEOUT_NS);
}

int greeting_answer(struct greeting *greeting, struct event_loop *loop, const struct config *config,
		    int fd, void (*done)(struct greeting *greeting))
{
	struct sockaddr_storage address;
	socklen_t length = sizeof(address);

	*greeting = (struct greeting){ .connected = true, .done = done };
	if (getpeername(fd, (struct sockaddr *)&address, &length) < 0) {
		descriptor_close(&fd);
		return -ENOTCONN;
	}
	greeting->remote = address_from_socket((struct sockaddr *)&address);
	handshake_start(&greeting->handshake, SIDE_LISTENER, config->key);
	return watch_socket(greeting, loop, config, fd, EPOLLIN);
}
