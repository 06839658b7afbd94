#include "tools/status/query.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "ipc/control.h"

#define STATUS_VERSION 1
#define CONNECT_RETRY_MS 10

struct exchange {
	int socket;
	uint64_t deadline_ns;
};

static int ms_left(const struct exchange *exchange)
{
	uint64_t now_ns = MIN(clock_now_ns(), exchange->deadline_ns);

	return (int)div_round_up(exchange->deadline_ns - now_ns, NS_PER_MS);
}

static size_t read_answer(void *buffer, size_t bytes, void *data)
{
	const struct exchange *exchange = data;
	struct pollfd readable = { .fd = exchange->socket, .events = POLLIN };

	if (TEMP_FAILURE_RETRY(poll(&readable, 1, ms_left(exchange))) <= 0)
		return (size_t)-1;
	return (size_t)read(exchange->socket, buffer, bytes);
}

/* Without blocking, because a frozen daemon's backlog fills up. */
static int dial(struct exchange *exchange, const char *dir, struct fault *fault)
{
	int r;

	while ((r = control_connect(dir, STATUS_SOCKET_NAME, SOCK_STREAM | SOCK_NONBLOCK)) ==
		       -EAGAIN &&
	       ms_left(exchange))
		poll(NULL, 0, CONNECT_RETRY_MS);
	if (r == -ENOENT || r == -ECONNREFUSED)
		return fault_set(fault, r,
				 "no daemon is running in %s; start raild, or name another "
				 "directory with --dir or RAIL_DIR",
				 dir);
	if (r < 0)
		return fault_set(fault, r, "cannot reach the daemon in %s: %s", dir, strerror(-r));
	exchange->socket = r;
	return 0;
}

static int ask(struct exchange *exchange, const char *dir, json_t **answer, struct fault *fault)
{
	static const char request[] = "status\n";
	json_error_t error;

	if (send(exchange->socket, request, sizeof(request) - 1, MSG_NOSIGNAL) < 0)
		return fault_set(fault, -EPIPE, "the daemon in %s hung up; see its log", dir);
	*answer = json_load_callback(read_answer, exchange, JSON_DISABLE_EOF_CHECK, &error);
	if (!*answer)
		return fault_set(fault, -EPROTO, "the daemon in %s gave no valid status: %s", dir,
				 error.text);
	return 0;
}

int status_query(const char *dir, unsigned timeout_s, json_t **status, struct fault *fault)
{
	struct exchange exchange = { -1, clock_now_ns() + timeout_s * NS_PER_S };
	json_t *answer = NULL;
	int r = dial(&exchange, dir, fault);

	if (r == 0) {
		r = ask(&exchange, dir, &answer, fault);
		close(exchange.socket);
	}
	if (r < 0 && !ms_left(&exchange))
		return fault_set(fault, -ETIMEDOUT,
				 "timed out: the daemon in %s gave no answer in %u s; it may be "
				 "stopped or frozen",
				 dir, timeout_s);
	if (r < 0)
		return r;
	if (json_integer_value(json_object_get(answer, "version")) != STATUS_VERSION) {
		json_decref(answer);
		return fault_set(fault, -EPROTO,
				 "the daemon in %s does not speak status version %d; use the "
				 "railctl that came with it",
				 dir, STATUS_VERSION);
	}
	*status = answer;
	return 0;
}
