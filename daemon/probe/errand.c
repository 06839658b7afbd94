#include "daemon/probe/errand.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/io/system.h"
#include "ipc/errand.h"
#include "proxy/json.h"

#define MOST_ERRANDS 16
#define REAP_MOST_NS NS_PER_S
#define LAST_REAP_MS 100

struct errand {
	struct errands *errands;
	struct list node;
	pid_t pid;
	struct watch socket;
	struct timer timer; /* its deadline; once it is killed, the next try to reap it */
	uint64_t reap_ns;
	errand_reported *reported; /* NULL once called */
	void *context;
};

static void report(struct errand *errand, json_t *answer, const struct fault *fault)
{
	errand_reported *reported = errand->reported;

	errand->reported = NULL;
	if (reported)
		reported(errand->context, answer, fault);
}

static void dismiss(struct errand *errand, int code, const char *why)
{
	struct fault fault;

	fault_set(&fault, code, "the railctl that the daemon started %s", why);
	report(errand, NULL, &fault);
	watch_close(&errand->socket);
	kill(errand->pid, SIGKILL);
}

static void errand_free(struct errand *errand)
{
	timer_cancel(&errand->timer);
	list_remove(&errand->node);
	errand->errands->count--;
	free(errand);
}

/* Never waits: a process that is stuck in a driver outlives SIGKILL. */
static bool reap(const struct errand *errand)
{
	return waitpid(errand->pid, NULL, WNOHANG) != 0;
}

static void on_timer(struct timer *timer)
{
	struct errand *errand = CONTAINER_OF(timer, struct errand, timer);

	if (watch_active(&errand->socket))
		dismiss(errand, -ETIMEDOUT, "did not finish in time");
	if (reap(errand))
		errand_free(errand);
	else
		timer_back_off(timer, &errand->reap_ns, REAP_MOST_NS);
}

static void take_report(struct errand *errand, const char *text, size_t bytes)
{
	json_t *answer = json_from_text(text, bytes);
	const char *error = json_string_value(json_object_get(answer, "error"));
	struct fault fault;

	if (json_is_object(answer) && !error) {
		report(errand, answer, NULL);
	} else {
		fault_set(&fault, -EREMOTEIO, "%s", error ? error : "railctl's report is garbled");
		report(errand, NULL, &fault);
	}
	json_decref(answer);
}

static void on_readable(struct watch *watch)
{
	struct errand *errand = CONTAINER_OF(watch, struct errand, socket);
	char text[ERRAND_REPORT_BYTES];
	ssize_t got = recv(watch->fd, text, sizeof(text), MSG_DONTWAIT);

	if (got > 0) {
		take_report(errand, text, (size_t)got);
	} else if (got == 0 || errno != EAGAIN) {
		dismiss(errand, -EPIPE, "ended without a report; see the daemon's log");
		timer_set_after(&errand->timer, 0);
	}
}

/* Never from PATH: only who could replace raild may decide what the daemon runs. */
static int find_railctl(char program[PATH_MAX], struct fault *fault)
{
	static const char *const places[] = { "railctl", "../tools/railctl" };
	char dir[PATH_MAX] = "", *slash;

	slash = readlink("/proc/self/exe", dir, sizeof(dir) - 1) > 0 ? strrchr(dir, '/') : NULL;
	if (!slash)
		return fault_set(fault, -ENOENT, "the daemon cannot find its program; mount /proc");
	*slash = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (snprintf(program, PATH_MAX, "%s/%s", dir, places[i]) < PATH_MAX &&
		    access(program, X_OK) == 0)
			return 0;
	return fault_set(fault, -ENOENT,
			 "the daemon finds no railctl in %.300s; install it beside raild", dir);
}

static int spawn(const char *program, const struct errand_order *order, int socket, pid_t *pid)
{
	const char *argv[] = { program,		"errand",	 order->words[0],
			       order->words[1], order->words[2], NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	int r;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	r = posix_spawn_file_actions_adddup2(&actions, socket, ERRAND_FD);
	if (r == 0)
		r = posix_spawn_file_actions_addclosefrom_np(&actions, ERRAND_FD + 1);
	if (r == 0)
		r = posix_spawn(pid, program, &actions, &attributes, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -r;
}

static int launch(struct errand *errand, const char *program, const struct errand_order *order)
{
	int ends[2], r;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	r = watch_start(&errand->socket, errand->errands->loop, ends[0], EPOLLIN, on_readable);
	if (r == 0 && order->secret &&
	    send(ends[0], order->secret, order->secret_bytes, MSG_DONTWAIT) < 0)
		r = -errno;
	if (r == 0)
		r = spawn(program, order, ends[1], &errand->pid);
	close(ends[1]);
	if (r < 0)
		watch_close(&errand->socket);
	return r;
}

int errand_start(struct errands *errands, const struct errand_order *order, struct fault *fault)
{
	char program[PATH_MAX];
	struct errand *errand;
	int r;

	if (errands->count == MOST_ERRANDS)
		return fault_set(fault, FAULT_LIMIT,
				 "the daemon is running %d checks already; try again when they end",
				 MOST_ERRANDS);
	r = find_railctl(program, fault);
	if (r < 0)
		return r;
	errand = malloc(sizeof(*errand));
	if (!errand)
		return system_fault(fault, -ENOMEM, "start railctl");
	*errand = (struct errand){ .errands = errands,
				   .reported = order->reported,
				   .context = order->context };
	r = launch(errand, program, order);
	if (r < 0) {
		free(errand);
		return system_fault(fault, r, "start railctl");
	}
	list_append(&errands->running, &errand->node);
	errands->count++;
	timer_init(&errand->timer, errands->loop, on_timer);
	timer_set_after(&errand->timer, ERRAND_LIFE_S * NS_PER_S);
	return 0;
}

void errands_init(struct errands *errands, struct event_loop *loop)
{
	*errands = (struct errands){ .loop = loop };
	list_init(&errands->running);
}

void errands_fini(struct errands *errands)
{
	unsigned waited_ms = 0;

	list_for_each(errand, &errands->running, struct errand, node)
		dismiss(errand, FAULT_DAEMON_LOST, "was ended, because the daemon is stopping");
	list_for_each_safe(errand, &errands->running, struct errand, node) {
		while (!reap(errand) && waited_ms++ < LAST_REAP_MS)
			poll(NULL, 0, 1);
		errand_free(errand);
	}
}
