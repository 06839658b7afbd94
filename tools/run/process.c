#include "tools/run/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* A process in uninterruptible sleep, or one that has changed its uid, may never go. */
#define KILL_PATIENCE_NS (10 * NS_PER_S)

/* Returns only on failure, with errno set. */
static void become(const struct process_spec *spec, pid_t parent)
{
	sigset_t none;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		return;
	if (setpgid(0, spec->group) < 0)
		return;
	if (spec->cpus && sched_setaffinity(0, sizeof(*spec->cpus), spec->cpus) < 0)
		return;
	if (spec->output >= 0 &&
	    (dup2(spec->output, STDOUT_FILENO) < 0 || dup2(spec->output, STDERR_FILENO) < 0))
		return;
	if (!spec->has_input && !freopen("/dev/null", "r", stdin))
		return;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	execvp(spec->argv[0], spec->argv);
}

pid_t process_start(const struct process_spec *spec, struct fault *fault)
{
	pid_t parent = getpid(), child;
	int report[2], error = 0;

	if (pipe2(report, O_CLOEXEC) < 0)
		return fault_set(fault, -EMFILE, "cannot make a pipe: %s", strerror(errno));
	child = fork();
	if (child == 0) {
		become(spec, parent);
		error = errno;
		_exit(write(report[1], &error, sizeof(error)) < 0 ? EXIT_FAILURE : 127);
	}
	if (child < 0)
		error = errno;
	close(report[1]);
	/* A successful exec closes the pipe with nothing in it. */
	if (child > 0 && read(report[0], &error, sizeof(error)) > 0)
		waitpid(child, NULL, 0);
	close(report[0]);
	if (error)
		return fault_set(fault, -error, "cannot run '%s': %s", spec->argv[0],
				 strerror(error));
	return child;
}

void process_describe_end(struct fault *fault, int wait_status)
{
	int number = WTERMSIG(wait_status);

	if (WIFEXITED(wait_status))
		fault_append(fault, "exited with status %d", WEXITSTATUS(wait_status));
	else if (sigabbrev_np(number))
		fault_append(fault, "died of signal %d (SIG%s)", number, sigabbrev_np(number));
	else
		fault_append(fault, "died of signal %d", number);
}

int process_exit_status(int wait_status)
{
	return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

struct kin {
	pid_t pid, parent;
};

/* Zero for a process that has gone. */
static pid_t parent_of(pid_t pid)
{
	char path[32], text[256];
	const char *name_end;
	ssize_t length;
	int file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = open(path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return 0;
	length = read(file, text, sizeof(text) - 1);
	close(file);
	text[MAX(length, 0)] = '\0';
	/* "PID (NAME) STATE PARENT ...", where NAME may hold anything. */
	name_end = strrchr(text, ')');
	if (!name_end || strlen(name_end) < sizeof(") S "))
		return 0;
	return (pid_t)strtol(name_end + strlen(") S "), NULL, 10);
}

/* The /proc of another PID namespace would name strangers. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

static size_t list_processes(struct kin **list)
{
	struct dirent **entries;
	int total = proc_is_ours() ? scandir("/proc", &entries, NULL, NULL) : -1;
	size_t count = 0;

	*list = NULL;
	if (total <= 0)
		return 0;
	*list = calloc((size_t)total, sizeof(**list));
	for (int i = 0; i < total; i++) {
		pid_t pid = (pid_t)strtol(entries[i]->d_name, NULL, 10);

		if (*list && pid > 0)
			(*list)[count++] = (struct kin){ pid, parent_of(pid) };
		free(entries[i]);
	}
	free(entries);
	return count;
}

static bool is_among(pid_t pid, const pid_t *pids, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (pids[i] == pid)
			return true;
	return false;
}

size_t process_signal_descendants(int signal, const pid_t *spared, size_t spared_count)
{
	struct kin *list;
	size_t count = list_processes(&list), found = 0;

	/* Breadth first: descendants gather at the front of the list, which is also the queue. */
	for (size_t visited = 0; visited <= found; visited++) {
		pid_t parent = visited ? list[visited - 1].pid : getpid();

		for (size_t i = found; i < count; i++) {
			struct kin child = list[i];

			if (child.parent != parent || is_among(child.pid, spared, spared_count))
				continue;
			list[i] = list[found];
			list[found++] = child;
			kill(child.pid, signal);
		}
	}
	free(list);
	return found;
}

void process_kill_descendants(void)
{
	const struct timespec pause = clock_timespec(2 * NS_PER_MS);
	uint64_t deadline_ns = clock_now_ns() + KILL_PATIENCE_NS;
	pid_t reaped;

	/* Orphans become children, so having no child means having no descendant. */
	while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0) {
		if (reaped > 0)
			continue;
		if (!process_signal_descendants(SIGKILL, NULL, 0) || clock_now_ns() > deadline_ns)
			return;
		nanosleep(&pause, NULL);
	}
}
