/*
 * Owns the table of children and the watchdog. Only the test process reaps, and it never blocks in
 * librail, so it is always free to notice a failure or a hang.
 */
#include "tests/system/harness/process.h"

#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/system/harness/check.h"
#include "tests/system/harness/node.h"

#define MAX_CHILDREN 512
#define SHARED_BYTES (4 * MIB)

static const int crash_signals[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS };
static struct sigaction crash_actions[ARRAY_SIZE(crash_signals)];

static pid_t test_pid;
static const char *own_label = "test";
static bool leak_check_off;

static struct process *children[MAX_CHILDREN];
static unsigned child_count;
static uint64_t deadline_ms;
static char *shared;
static size_t shared_used;
static _Atomic bool *failed;

/* LeakSanitizer's hook. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
	return leak_check_off;
}

void process_skip_leak_check(void)
{
	leak_check_off = true;
}

void processes_init(void)
{
	test_pid = getpid();
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < ARRAY_SIZE(crash_signals); i++)
		sigaction(crash_signals[i], NULL, &crash_actions[i]);
}

void processes_begin_case(unsigned limit_s)
{
	shared =
		mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_true(shared != MAP_FAILED);
	shared_used = 0;
	failed = shared_alloc(sizeof(*failed));
	deadline_ms = now_ms() + limit_s * UINT64_C(1000);
}

void processes_end_case(void)
{
	for (unsigned i = child_count; i-- > 0;)
		if (!children[i]->ended)
			kill(children[i]->pid, SIGKILL);
	for (unsigned i = 0; i < child_count; i++)
		if (!children[i]->ended)
			waitpid(children[i]->pid, NULL, 0);
	child_count = 0;
	munmap(shared, SHARED_BYTES);
}

void *shared_alloc(size_t bytes)
{
	void *memory = shared + shared_used;

	shared_used += round_up(bytes, CACHE_LINE);
	CHECK(process_is_test() && shared_used <= SHARED_BYTES);
	return memory;
}

bool process_is_test(void)
{
	return getpid() == test_pid;
}

const char *process_label(void)
{
	return own_label;
}

void process_fail(void)
{
	if (!process_is_test()) {
		*failed = true;
		_exit(EXIT_FAILURE);
	}
	fail();
	abort();
}

void process_die_with_parent(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

bool process_fork(struct process *process, const char *label)
{
	pid_t pid;

	CHECK(process_is_test() && child_count < MAX_CHILDREN);
	snprintf(process->label, sizeof(process->label), "%s", label);
	fflush(NULL);
	pid = fork();
	CHECK_THAT(pid >= 0, "cannot fork: %m");
	if (pid) {
		process->pid = pid;
		children[child_count++] = process;
		return false;
	}
	process->pid = getpid();
	own_label = process->label;
	process_die_with_parent();
	if (getppid() != test_pid)
		_exit(EXIT_FAILURE);
	/* cmocka's handlers would resume the test run inside this child. */
	for (size_t i = 0; i < ARRAY_SIZE(crash_signals); i++)
		sigaction(crash_signals[i], &crash_actions[i], NULL);
	return true;
}

void process_forget(const struct process *process)
{
	for (unsigned i = 0; i < child_count; i++)
		if (children[i] == process)
			children[i] = children[--child_count];
}

static void record_end(struct process *child, int status)
{
	child->status = status;
	child->ended = true;
	if (!status || child->doomed)
		return;
	fprintf(stderr, "%s ended with %s %d\n", child->label,
		WIFEXITED(status) ? "status" : "signal",
		WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	*failed = true;
}

static void watch(void)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (unsigned i = 0; i < child_count; i++)
			if (children[i]->pid == pid && !children[i]->ended)
				record_end(children[i], status);
	if (!*failed && now_ms() < deadline_ms)
		return;

	nodes_print_status();
	if (*failed)
		FAIL("a child process failed");
	for (unsigned i = 0; i < child_count; i++)
		if (!children[i]->ended)
			fprintf(stderr, "%s is still running\n", children[i]->label);
	FAIL("the case hung");
}

void watchdog_nap(void)
{
	sleep_ms(2);
	if (process_is_test())
		watch();
}

void process_wait(const struct process *process)
{
	while (!process->ended)
		watchdog_nap();
}

static void send_signal(const struct process *process, int number)
{
	CHECK(process->pid > 0 && !process->ended);
	CHECK_EQUAL(kill(process->pid, number), 0);
}

void process_kill(struct process *process)
{
	process->doomed = true;
	send_signal(process, SIGKILL);
	process_wait(process);
}

static bool read_line(const char *path, char *line, int size)
{
	FILE *file = fopen(path, "re");
	bool got = file && fgets(line, size, file);

	if (file)
		fclose(file);
	return got;
}

/* Adds up what `measure` makes of the file `name` of each thread. */
static uint64_t sum_threads(pid_t pid, const char *name, uint64_t (*measure)(const char *line))
{
	uint64_t sum = 0;
	char line[512];
	glob_t paths;

	CHECK_THAT(!glob(text_of("/proc/%d/task/*/%s", pid, name), 0, NULL, &paths),
		   "process %d has no %s in /proc", pid, name);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		if (read_line(paths.gl_pathv[i], line, sizeof(line)))
			sum += measure(line);
	globfree(&paths);
	return sum;
}

static uint64_t is_not_stopped(const char *line)
{
	return !strstr(line, ") T ");
}

static uint64_t first_number(const char *line)
{
	return strtoull(line, NULL, 10);
}

void process_freeze(struct process *process)
{
	process->frozen = true;
	send_signal(process, SIGSTOP);
	AWAIT(sum_threads(process->pid, "stat", is_not_stopped) == 0);
}

void process_thaw(struct process *process)
{
	process->frozen = false;
	send_signal(process, SIGCONT);
}

uint64_t process_cpu_ns(pid_t pid)
{
	return sum_threads(pid, "schedstat", first_number);
}

bool process_rests(pid_t pid)
{
	uint64_t before_ns = process_cpu_ns(pid);

	sleep_ms(100);
	return process_cpu_ns(pid) - before_ns < 2 * NS_PER_MS;
}

static uint64_t is_awake(const char *line)
{
	return !strstr(line, ") S ");
}

bool other_threads_sleep(void)
{
	return sum_threads(getpid(), "stat", is_awake) == 1;
}

uint64_t file_field(const char *path, const char *field)
{
	FILE *file = fopen(path, "re");
	size_t length = strlen(field);
	bool found = false;
	char line[256];

	CHECK_THAT(file, "cannot open %s: %m", path);
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, field, length) && line[length] == ':';
	fclose(file);
	CHECK_THAT(found, "%s has no %s", path, field);
	return first_number(line + length + 1);
}

uint64_t process_bytes(pid_t pid, const char *field)
{
	return file_field(text_of("/proc/%d/status", pid), field) * KIB;
}

uint64_t process_memfd_bytes(pid_t pid)
{
	FILE *maps = fopen(text_of("/proc/%d/maps", pid), "re");
	uint64_t bytes = 0;
	char line[512];

	CHECK_THAT(maps, "cannot read the mappings of process %d: %m", pid);
	while (fgets(line, sizeof(line), maps)) {
		char *dash;
		uint64_t start = strtoull(line, &dash, 16);

		if (strstr(line, "/memfd:"))
			bytes += strtoull(dash + 1, NULL, 16) - start;
	}
	fclose(maps);
	return bytes;
}

unsigned paths_matching(const char *pattern)
{
	unsigned count;
	glob_t paths;

	if (glob(pattern, GLOB_NOSORT, NULL, &paths))
		return 0;
	count = (unsigned)paths.gl_pathc;
	globfree(&paths);
	return count;
}

unsigned process_descriptors(pid_t pid)
{
	unsigned count = paths_matching(text_of("/proc/%d/fd/*", pid));

	CHECK_THAT(count, "cannot list the descriptors of process %d", pid);
	return count;
}

int file_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int r;

	if (fd < 0)
		return -errno;
	r = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return r;
}
