#include "tests/trace/tracer.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/harness/namespace.h"

#define MOST_ARGUMENTS 24
#define START_MS 20000

static const char *output_path(pid_t pid, int fd)
{
	return cluster_path(text_of("output-%d-%d", pid, fd));
}

static void read_output(const struct tool *tool, int from, char *text, size_t size)
{
	int fd = open(output_path(tool->process.pid, from), O_RDONLY | O_CLOEXEC);
	ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);

	text[MAX(got, 0)] = '\0';
	if (fd >= 0)
		close(fd);
}

static struct tool *start(uid_t uid, const char *const *first, const char *const *rest)
{
	struct tool *tool = shared_alloc(sizeof(*tool));
	const char *argv[MOST_ARGUMENTS] = { 0 }, **next = argv;
	int program;

	while (*first)
		*next++ = *first++;
	while (*rest)
		*next++ = *rest++;
	tool->process.doomed = true;
	if (!process_fork(&tool->process, "railctl"))
		return tool;
	/* Another user may be unable to reach it by its path. */
	program = open(RAILCTL_PATH, O_RDONLY | O_CLOEXEC);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(open(output_path(getpid(), fd), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), fd);
	if (chdir(cluster_path("")) == 0 && (uid == geteuid() || user_become(uid) == 0))
		fexecve(program, (char *const *)argv, environ);
	_exit(127);
}

struct tool *tool_start_as(uid_t uid, const char *const *arguments)
{
	return start(uid, WORDS("railctl"), arguments);
}

struct tool *tool_finish(struct tool *tool, int status)
{
	process_wait(&tool->process);
	read_output(tool, STDOUT_FILENO, tool->printed, sizeof(tool->printed));
	read_output(tool, STDERR_FILENO, tool->said, sizeof(tool->said));
	CHECK_THAT(WIFEXITED(tool->process.status) && WEXITSTATUS(tool->process.status) == status,
		   "railctl ended with %#x: %s%s", tool->process.status, tool->printed, tool->said);
	return tool;
}

int64_t tool_number(const struct tool *tool, const char *path)
{
	json_t *root = json_loads(tool->printed, 0, NULL), *at = root;
	int64_t number;

	for (const char *key = path; *key; key += *key == '.') {
		size_t length = strcspn(key, ".");

		at = json_object_getn(at, key, length);
		key += length;
	}
	CHECK_THAT(json_is_integer(at), "no %s in %s", path, tool->printed);
	number = json_integer_value(at);
	json_decref(root);
	return number;
}

static struct tool *start_trace(uid_t uid, const char *const *arguments)
{
	return start(uid, WORDS("railctl", "trace", "--json", "--timeout=20", "--dir", node_dir(0)),
		     arguments);
}

static bool has_started(struct tool *tracer)
{
	bool has_ended = tracer->process.ended;

	read_output(tracer, STDERR_FILENO, tracer->said, sizeof(tracer->said));
	if (strstr(tracer->said, "Ctrl-C ends it"))
		return true;
	CHECK_THAT(!has_ended, "the trace never began: %s", tracer->said);
	return false;
}

struct tool *tracer_start(const char *const *arguments)
{
	struct tool *tracer = start_trace(geteuid(), arguments);

	AWAIT_WITHIN(START_MS, has_started(tracer));
	return tracer;
}

struct tool *tracer_interrupt(struct tool *tracer)
{
	CHECK_EQUAL(kill(tracer->process.pid, SIGINT), 0);
	return tool_finish(tracer, 0);
}

const char *tracer_refusal(uid_t uid, const char *const *arguments)
{
	return tool_finish(start_trace(uid, arguments), 1)->said;
}
