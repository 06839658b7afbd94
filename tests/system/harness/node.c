/* Owns the temporary directory and its daemons. The test process starts them; any may query. */
#include "tests/system/harness/node.h"

#include <ctype.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <jansson.h>

#include "ipc/control.h"
#include "tests/system/harness/check.h"

#define ROOT_TEMPLATE "/tmp/railyard-test-XXXXXX"
#define CLUSTER_KEY "the key that this test's daemons share"
#define START_MS 20000

static char root[sizeof(ROOT_TEMPLATE)];
static char dirs[MAX_NODES][sizeof(root) + 16];
static struct process *daemons[MAX_NODES];

void nodes_begin_case(void)
{
	memset(daemons, 0, sizeof(daemons));
	memcpy(root, ROOT_TEMPLATE, sizeof(root));
	/* Ranks of other users must reach the sockets. */
	umask(022);
	CHECK(mkdtemp(root) && chmod(root, 0755) == 0);
	for (int node = 0; node < MAX_NODES; node++)
		CHECK(snprintf(dirs[node], sizeof(dirs[node]), "%s/node-%d", root, node) > 0);
}

static int remove_entry(const char *path, UNUSED const struct stat *about, UNUSED int kind,
			UNUSED struct FTW *place)
{
	return remove(path);
}

void nodes_end_case(void)
{
	nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

const char *cluster_path(const char *name)
{
	return text_of("%s/%s", root, name);
}

const char *node_dir(int node)
{
	return dirs[node];
}

struct process *node_process(int node)
{
	CHECK(daemons[node]);
	return daemons[node];
}

bool node_is_running(int node)
{
	return daemons[node] && !daemons[node]->ended;
}

/* A test program that has been moved, as the GPU bundle's are, is told where its daemon is. */
static const char *raild_path(void)
{
	const char *path = getenv("RAILD");

	return path ? path : RAILD_PATH;
}

static _Noreturn void exec_daemon(int node, const struct node_spec *spec)
{
	const char *argv[16] = { raild_path(), "--dir", dirs[node], "--set",
				 text_of("node.name=node-%d", node) };
	const char **next = &argv[5];

	if (!spec->default_listen) {
		*next++ = "--listen";
		*next++ = spec->listen[0] ? spec->listen[0] : "127.0.0.1:0";
	}
	if (spec->listen[1]) {
		*next++ = "--listen";
		*next++ = spec->listen[1];
	}
	if (spec->setting) {
		*next++ = "--set";
		*next++ = spec->setting;
	}
	if (!spec->keyless) {
		*next++ = "--key-file";
		*next = text_of("%s/key-%d", root, getpid());
		CHECK_EQUAL(file_write(*next, spec->key ? spec->key : CLUSTER_KEY), 0);
	}
	if (spec->prepare)
		spec->prepare();
	execv(raild_path(), (char *const *)argv);
	FAIL("cannot run %s: %m", raild_path());
}

/* NULL if the daemon does not answer. */
static json_t *fetch_status(int node)
{
	static const char request[] = "status\n";
	const struct timeval limit = { .tv_sec = START_MS / 1000 };
	int fd = control_connect(dirs[node], STATUS_SOCKET_NAME, SOCK_STREAM);
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
	json_t *status = NULL;

	if (!stream)
		return NULL;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) > 0)
		status = json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);
	fclose(stream);
	return status;
}

static bool answers(int node)
{
	json_t *status = fetch_status(node);
	bool answered = status != NULL;

	json_decref(status);
	return answered;
}

void node_start(int node, const struct node_spec *spec)
{
	bool restart = daemons[node] != NULL;

	CHECK(node < MAX_NODES && !node_is_running(node));
	daemons[node] = shared_alloc(sizeof(struct process));
	if (process_fork(daemons[node], text_of("node-%d", node)))
		exec_daemon(node, spec);
	AWAIT_WITHIN(START_MS,
		     daemons[node]->ended ||
			     access(text_of("%s/" CLIENT_SOCKET_NAME, dirs[node]), F_OK) == 0);
	/* A killed daemon leaves its sockets behind. */
	if (restart)
		AWAIT_WITHIN(START_MS, answers(node));
}

const char *node_refusal(int node, const struct node_spec *spec)
{
	static char output[4096];
	struct process *daemon = shared_alloc(sizeof(*daemon));
	int fd = open(root, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	ssize_t length;

	CHECK(fd >= 0);
	daemon->doomed = true;
	if (process_fork(daemon, "the daemon that should refuse")) {
		dup2(fd, STDERR_FILENO);
		exec_daemon(node, spec);
	}
	AWAIT_WITHIN(START_MS, daemon->ended);
	length = pread(fd, output, sizeof(output) - 1, 0);
	close(fd);
	output[MAX(length, 0)] = '\0';
	CHECK_THAT(WIFEXITED(daemon->status) && daemon->status && !strstr(output, "Sanitizer"),
		   "the daemon ended with wait status %#x: %s", daemon->status, output);
	return output;
}

static json_t *find_element(json_t *array, const char *step)
{
	json_t *element;
	size_t index;

	if (isdigit((unsigned char)*step))
		return json_array_get(array, strtoul(step, NULL, 10));
	json_array_foreach(array, index, element) {
		const char *name = json_string_value(json_object_get(element, "name"));

		if (name && !strcmp(name, step))
			return element;
	}
	return NULL;
}

/* A new reference, or NULL. */
static json_t *query(int node, const char *path)
{
	json_t *status = fetch_status(node), *at = status;
	char steps[128], *rest = steps;
	const char *step;

	CHECK_THAT(status, "node-%d gave no status", node);
	snprintf(steps, sizeof(steps), "%s", path);
	while (at && (step = strsep(&rest, ".")) && *step != '#')
		at = json_is_array(at) ? find_element(at, step) : json_object_get(at, step);
	if (strchr(path, '#') && json_is_array(at))
		at = json_integer((json_int_t)json_array_size(at));
	else
		json_incref(at);
	json_decref(status);
	return at;
}

int64_t status_number(int node, const char *path)
{
	json_t *value = query(node, path);
	int64_t number = json_is_integer(value) ? json_integer_value(value) : -1;

	if (json_is_boolean(value))
		number = json_is_true(value);
	json_decref(value);
	return number;
}

const char *status_text(int node, const char *path)
{
	static _Thread_local char text[1024];
	json_t *value = query(node, path);

	snprintf(text, sizeof(text), "%s", json_is_string(value) ? json_string_value(value) : "");
	json_decref(value);
	return text;
}

void node_await_empty(int node)
{
	static const char *const paths[] = {
		"clients.#",	       "communicators.#",      "joins.#",
		"budgets.memory.used", "budgets.clients.used", "budgets.communicators.used",
	};

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		check_context("%s of node-%d", paths[i], node);
		AWAIT(status_number(node, paths[i]) == 0);
	}
	check_context("%s", "");
}

void nodes_finish(void)
{
	for (int node = 0; node < MAX_NODES; node++)
		if (node_is_running(node))
			node_await_empty(node);
	for (int node = 0; node < MAX_NODES; node++)
		if (node_is_running(node))
			kill(daemons[node]->pid, SIGTERM);
	for (int node = 0; node < MAX_NODES; node++)
		if (daemons[node])
			process_wait(daemons[node]);
}

void nodes_print_status(void)
{
	for (int node = 0; node < MAX_NODES; node++) {
		json_t *status;

		if (!node_is_running(node) || daemons[node]->frozen)
			continue;
		status = fetch_status(node);
		fprintf(stderr, "status of node-%d: ", node);
		if (status)
			json_dumpf(status, stderr, JSON_COMPACT);
		fputs(status ? "\n" : "no answer\n", stderr);
		json_decref(status);
	}
}
