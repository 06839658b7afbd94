#include "tests/failing/story.h"

#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/control.h"
#include "tests/failing/ranks.h"

/* Longer than any of the product's own patience, but for link.timeout and the job's timeout. */
#define LIMIT_S 25

static struct story *story;
static struct shortage *shortage;

static void begin_act(enum act act)
{
	shortage->is_on = story->subject->counted & act;
}

static void make_shortage(void)
{
	int fd = open(cluster_path("shortage"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	CHECK(fd >= 0 && ftruncate(fd, sizeof(*shortage)) == 0);
	shortage = mmap(NULL, sizeof(*shortage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(shortage != MAP_FAILED);
	close(fd);
	shortage->terms = story->terms;
}

static void preload_shim(void)
{
	node_process(story->subject->node)->doomed = true;
	shortage->pid = getpid();
	rank_setenv(SHORTAGE_VARIABLE, cluster_path("shortage"));
	rank_setenv("LD_PRELOAD", SHIM_PATH);
	rank_setenv("MALLOC_PERTURB_", "165");
}

static bool log_has(const char *words)
{
	static char text[64 * KIB];
	ssize_t bytes = pread(STDERR_FILENO, text, sizeof(text), 0);

	return bytes > 0 && memmem(text, (size_t)bytes, words, strlen(words));
}

/* The whole answer, until the next call. Empty if the daemon hung up, as it may in a shortage. */
static const char *ask(int node, const char *line)
{
	static char answer[256 * KIB];
	int fd = control_connect(node_dir(node), STATUS_SOCKET_NAME, SOCK_STREAM);
	ssize_t got = fd < 0 ? 0 : send(fd, line, strlen(line), MSG_NOSIGNAL);
	size_t bytes = 0;

	while (got > 0) {
		while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 20) == 0)
			watchdog_nap();
		got = recv(fd, answer + bytes, sizeof(answer) - 1 - bytes, 0);
		bytes += (size_t)MAX(got, 0);
	}
	if (fd >= 0)
		close(fd);
	answer[bytes] = '\0';
	CHECK_THAT(bytes || shortage->began_ns, "there was no answer to %s", line);
	return answer;
}

/* NULL for a refusal. */
static json_t *ask_for_json(int node, const char *line)
{
	const char *text = ask(node, line);
	json_t *answer = json_loads(text, 0, NULL);

	CHECK_THAT(answer || !*text, "the answer is not JSON: %s", text);
	if (!json_object_get(answer, "error"))
		return answer;
	CHECK_THAT(shortage->began_ns, "refused: %s", text);
	json_decref(answer);
	return NULL;
}

/* The job is at a standstill, so only numbers, sentences and these lists change. */
static bool may_change_length(const char *key)
{
	return !strcmp(key, "history") || !strcmp(key, "operations") || !strcmp(key, "buckets");
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the report. */
static void check_is_whole(json_t *given, json_t *whole, const char *name)
{
	const char *key;
	json_t *value;
	size_t index;

	CHECK_THAT(given, "the status lacks %s", name);
	if (may_change_length(name))
		return;
	CHECK_THAT(json_array_size(given) == json_array_size(whole), "%s is cut short", name);
	json_array_foreach(whole, index, value)
		check_is_whole(json_array_get(given, index), value, name);
	json_object_foreach(whole, key, value)
		check_is_whole(json_object_get(given, key), value, key);
}

/* Of a whole answer. Zero for a refusal. */
static size_t count_lines(int node, const char *line)
{
	const char *text = ask(node, line);
	size_t lines = 0;

	for (const char *at = text; (at = strchr(at, '\n')); at++)
		lines++;
	return strstr(text, "\"error\":{") ? 0 : lines;
}

static void read_status(int node)
{
	json_t *given = ask_for_json(node, "status\n"), *whole;
	size_t metrics = count_lines(node, "metrics\n"),
	       events = count_lines(node, "events recent\n");

	json_decref(ask_for_json(node, "why\n"));
	shortage->is_on = false;
	CHECK(!metrics || metrics == count_lines(node, "metrics\n"));
	CHECK(!events || events == count_lines(node, "events recent\n"));
	whole = ask_for_json(node, "status\n");
	CHECK(whole);
	if (given)
		check_is_whole(given, whole, "the report");
	json_decref(given);
	json_decref(whole);
}

/* A reader changes nothing, so one daemon serves many cases. */
static void read_statuses(int node)
{
	for (uint64_t more = story->more;; more--) {
		check_context("call %lu", shortage->terms.first);
		begin_act(ACT_STATUS);
		read_status(node);
		if (!more || !shortage->began_ns)
			return;
		story->cases++;
		shortage->terms.first++;
		shortage->calls = shortage->began_ns = 0;
	}
}

static bool both_run(void)
{
	return node_is_running(0) && node_is_running(1);
}

static void run_job(void)
{
	const struct subject *subject = story->subject;
	struct cast *cast;

	begin_act(ACT_JOB);
	cast = cast_begin(shortage, subject->node < 0);
	if (subject->played & ACT_STATUS)
		read_statuses(subject->node);
	if (subject->played & ACT_UPGRADE && !shortage->began_ns) {
		begin_act(ACT_UPGRADE);
		json_decref(ask_for_json(0, "upgrade\n"));
	}
	if (subject->node >= 0 || !cast->ranks[0].ended)
		begin_act(ACT_END);
	cast_finish(cast);
	story->has_failed_job = cast->failed;
	CHECK_THAT(!cast->failed || subject->counted != ACT_STATUS, "a reader has hurt the job");
}

/* False if the daemon has ended meanwhile. */
static bool await_answer(int node)
{
	while (node_is_running(node) && !*ask(node, "drain show\n"))
		watchdog_nap();
	return node_is_running(node);
}

static void check_recovery(void)
{
	shortage->is_on = false;
	if (await_answer(0) && await_answer(1) && story->has_failed_job)
		cast_finish(cast_begin(NULL, false));
	for (int node = 0; node < 2; node++) {
		if (!await_answer(node))
			continue;
		node_await_empty(node);
		AWAIT(process_memfd_bytes(node_process(node)->pid) == 0);
	}
}

/* A daemon may refuse to start, and a lasting shortage may defeat both programs of an upgrade. */
static void check_exit(int node)
{
	const struct process *daemon = node_process(node);

	CHECK_THAT(WIFEXITED(daemon->status), "the daemon died of signal %d",
		   WTERMSIG(daemon->status));
	if (!daemon->status)
		return;
	CHECK_THAT(shortage->began_ns && log_has("error: "), "the daemon gave up without a reason");
	CHECK_THAT(!log_has(text_of("node-%d is ready", node)) ||
			   (story->terms.persists && story->subject->counted & ACT_UPGRADE),
		   "the daemon gave up");
}

static void stop_nodes(void)
{
	if (!shortage->began_ns)
		begin_act(ACT_END);
	for (int node = 0; node < 2; node++)
		if (node_is_running(node))
			kill(node_process(node)->pid, SIGTERM);
	for (int node = 0; node < 2; node++) {
		process_wait(node_process(node));
		check_exit(node);
	}
}

static void tell(UNUSED const struct scenario *scenario)
{
	make_shortage();
	begin_act(ACT_START);
	/* One daemon of each kind of I/O. */
	for (int node = 0; node < 2; node++)
		node_start(node, &(struct node_spec){ .setting = node ? "engine.io_uring=no" : NULL,
						      .prepare = node == story->subject->node
									 ? preload_shim
									 : NULL });
	if (both_run())
		run_job();
	check_recovery();
	stop_nodes();
	story->calls = shortage->calls;
	story->cases += shortage->began_ns != 0;
	story->left = shortage->at_exit;
	/* A daemon that gives up an upgrade leaves what it had inherited to the kernel. */
	if (!story->terms.first ||
	    (story->subject->played & ACT_UPGRADE && node_process(0)->status))
		return;
	CHECK_THAT(story->left.blocks <= story->allowed.blocks, "%ld blocks have leaked",
		   story->left.blocks - story->allowed.blocks);
	CHECK_THAT(story->left.descriptors <= story->allowed.descriptors,
		   "%ld descriptors have leaked",
		   story->left.descriptors - story->allowed.descriptors);
}

int story_tell(struct story *given)
{
	static const struct scenario scenario = DRIVEN(tell, NULL, .limit_s = LIMIT_S);

	story = given;
	return scenarios_run(1, (char *[]){ program_invocation_name, NULL }, &scenario, 1);
}
