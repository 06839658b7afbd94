/*
 * Connects to the daemon, and starts a per-user one. Runs on the thread that attaches.
 *
 * A daemon that is started here has its log as standard output, with a lock on that open file. So
 * the lock is held from before the daemon starts until it has wholly exited, and whoever gets it
 * is the one to start the next. It is never among the application's descriptors, where a fork()
 * on another thread would keep it.
 */
#include "libclient/locate.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/mempolicy.h>

#include "base/clock.h"
#include "ipc/control.h"
#include "ipc/run_dir.h"

#define DAEMON_NAME "raild"
#define LOG_NAME "raild.log"
#define LOG_KEPT_BYTES ((off_t)MIB)
#define DEFAULT_IDLE_EXIT "10s"
#define START_TIMEOUT_S 20
/* The first may find the directory held by a daemon that was started by hand and is exiting. */
#define START_ATTEMPTS 2
#define POLL_INTERVAL_NS (2 * NS_PER_MS)
#define HELPER_STACK_BYTES (256 * KIB)
#define MAX_CPUS 8192
/* The helper's exit status is zero, this, or an errno. */
#define HELPER_LOST_RACE 255

/* Everything that the helper process needs, made beforehand because it may not allocate. */
struct start {
	char program[PATH_MAX];
	char key_file[PATH_MAX];
	char log[PATH_MAX + sizeof("/" LOG_NAME)];
	char idle_exit[128];
	const char *argv[10];
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_t actions;
	off_t log_offset; /* set by the helper: where this daemon's lines begin */
};

static const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

/* ---- Finding raild ---- */

/* Makes `program` absolute, since the daemon starts in "/". */
static bool is_program(const char *path, char program[PATH_MAX])
{
	struct stat status;

	return realpath(path, program) && access(program, X_OK) == 0 &&
	       stat(program, &status) == 0 && S_ISREG(status.st_mode);
}

static bool find_in(const char *dir, size_t length, const char *name, char program[PATH_MAX])
{
	char path[PATH_MAX];

	return snprintf(path, sizeof(path), "%.*s/%s", (int)length, dir, name) < PATH_MAX &&
	       is_program(path, program);
}

static bool find_on_path(const char *name, char program[PATH_MAX])
{
	for (const char *at = variable("PATH"); at && *at; at += strspn(at, ":")) {
		size_t length = strcspn(at, ":");

		if (length && find_in(at, length, name, program))
			return true;
		at += length;
	}
	return false;
}

static bool find_near_library(char program[PATH_MAX])
{
	static const char *const places[] = { "../bin/" DAEMON_NAME, DAEMON_NAME,
					      "../daemon/" DAEMON_NAME };
	char library[PATH_MAX];
	Dl_info info;

	if (!dladdr(places, &info) || !strchr(info.dli_fname, '/') ||
	    !realpath(info.dli_fname, library))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (find_in(library, (size_t)(strrchr(library, '/') - library), places[i], program))
			return true;
	return false;
}

static int find_program(char program[PATH_MAX], struct fault *fault)
{
	const char *chosen = variable("RAIL_DAEMON");

	if (chosen) {
		if (strchr(chosen, '/') ? is_program(chosen, program)
					: find_on_path(chosen, program))
			return 0;
		return fault_set(fault, -ENOENT,
				 "RAIL_DAEMON is \"%s\", which is not an executable file", chosen);
	}
	if (find_near_library(program) || find_on_path(DAEMON_NAME, program))
		return 0;
	return fault_set(
		fault, -ENOENT,
		"no daemon is running, and raild is neither beside librail nor on PATH; "
		"set RAIL_DAEMON to its path, or RAIL_DIR to a running daemon's directory");
}

static int prepare_command(struct start *start, const char *dir, struct fault *fault)
{
	const char *key_file = variable("RAIL_KEY_FILE"), *idle = variable("RAIL_IDLE_EXIT");
	const char *argv[ARRAY_SIZE(start->argv)] = {
		start->program,
		"--dir",
		dir,
		"--set",
		start->idle_exit,
		key_file ? "--key-file" : "--listen",
		key_file ? start->key_file : "none",
		key_file ? "--set" : NULL,
		"node.port_fallback=yes",
	};

	memcpy(start->argv, argv, sizeof(argv));
	if (snprintf(start->idle_exit, sizeof(start->idle_exit), "node.idle_exit=%s",
		     idle ? idle : DEFAULT_IDLE_EXIT) >= (int)sizeof(start->idle_exit))
		return fault_set(fault, -EINVAL, "RAIL_IDLE_EXIT is not a duration, such as 30s");
	if (key_file && !realpath(key_file, start->key_file))
		return fault_set(fault, -errno, "cannot use RAIL_KEY_FILE \"%.300s\": %m",
				 key_file);
	return find_program(start->program, fault);
}

/* ---- Starting it ---- */

/* A rank may be bound to one core and its memory, but the daemon serves them all. The kernel
 * narrows this to what the cgroup allows. */
static void unbind(void)
{
	cpu_set_t all[MAX_CPUS / CPU_SETSIZE];

	memset(all, 0xff, sizeof(all));
	sched_setaffinity(0, sizeof(all), all);
	syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0);
}

/* Shares the application's memory but not its descriptors, and has every signal blocked. Exiting
 * orphans the daemon. */
static int helper_main(void *context)
{
	struct flock lock = { .l_type = F_WRLCK };
	struct start *start = context;
	pid_t pid;

	/* open() returns the lowest free descriptor. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		close(fd);
	if (open("/dev/null", O_RDONLY) < 0 ||
	    open(start->log, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600) < 0 ||
	    dup2(STDOUT_FILENO, STDERR_FILENO) < 0 || chdir("/") < 0)
		return errno;
	if (fcntl(STDOUT_FILENO, F_OFD_SETLK, &lock) < 0)
		return errno == EAGAIN ? HELPER_LOST_RACE : errno;
	start->log_offset = lseek(STDOUT_FILENO, 0, SEEK_END);
	if (start->log_offset > LOG_KEPT_BYTES && ftruncate(STDOUT_FILENO, 0) == 0)
		start->log_offset = 0;
	unbind();
	return posix_spawn(&pid, start->program, &start->actions, &start->attributes,
			   (char *const *)start->argv, environ);
}

/* Unlike fork(), this copies no page table and runs no atfork handler. Having no exit signal, the
 * helper raises no SIGCHLD and is invisible to the application's wait(). */
static int run_helper(struct start *start)
{
	char *stack = mmap(NULL, HELPER_STACK_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	int r, status = 0, cancel_state;
	sigset_t all, previous;
	pid_t pid;

	if (stack == MAP_FAILED)
		return -errno;
	sigfillset(&all);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	pid = clone(helper_main, stack + HELPER_STACK_BYTES, CLONE_VM | CLONE_VFORK, start);
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, __WALL)) < 0)
		r = -errno;
	else
		r = WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	munmap(stack, HELPER_STACK_BYTES);
	return r;
}

/* Returns how many daemons it started: none if another process was quicker. */
static int start_daemon(struct start *start, const char *dir, struct fault *fault)
{
	int r = prepare_command(start, dir, fault);
	sigset_t all, none;

	if (r < 0)
		return r;
	sigfillset(&all);
	sigemptyset(&none);
	posix_spawnattr_init(&start->attributes);
	posix_spawnattr_setsigdefault(&start->attributes, &all);
	posix_spawnattr_setsigmask(&start->attributes, &none);
	posix_spawnattr_setflags(&start->attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
							     POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&start->actions);
	r = -posix_spawn_file_actions_addclosefrom_np(&start->actions, STDERR_FILENO + 1);
	if (r == 0)
		r = run_helper(start);
	posix_spawn_file_actions_destroy(&start->actions);
	posix_spawnattr_destroy(&start->attributes);

	if (r == -HELPER_LOST_RACE)
		return 0;
	if (r < 0)
		return fault_set(fault, r, "cannot start %s with its log in %s: %s", start->program,
				 dir, strerror(-r));
	return 1;
}

static bool daemon_is_alive(const struct start *start)
{
	struct flock lock = { .l_type = F_WRLCK };
	int fd = open(start->log, O_RDONLY | O_CLOEXEC);
	bool locked;

	if (fd < 0)
		return false;
	locked = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
	close(fd);
	return locked;
}

static int append_last_line(const struct start *start, struct fault *fault)
{
	int fd = open(start->log, O_RDONLY | O_CLOEXEC);
	char tail[2048], *line;
	ssize_t length = 0;

	if (fd >= 0) {
		off_t from = lseek(fd, 0, SEEK_END) - (off_t)sizeof(tail) + 1;

		length = pread(fd, tail, sizeof(tail) - 1, MAX(from, start->log_offset));
		close(fd);
	}
	while (length > 0 && tail[length - 1] == '\n')
		length--;
	tail[MAX(length, 0)] = '\0';
	line = strrchr(tail, '\n');
	if (*tail)
		fault_append(fault, ": \"%s\" (from %s)", line ? line + 1 : tail, start->log);
	else
		fault_append(fault, ", and wrote nothing to %s", start->log);
	return fault->code;
}

/* ---- Connecting ---- */

static bool means_no_daemon(int error)
{
	return error == -ENOENT || error == -ECONNREFUSED;
}

static int refuse_connection(const char *dir, int error, struct fault *fault)
{
	if (means_no_daemon(error))
		return fault_set(
			fault, FAULT_DAEMON_LOST,
			"no daemon is running in %s; start one with \"raild --dir %s\", or "
			"set RAIL_DIR to the directory of one that is",
			dir, dir);
	return fault_set(fault, error, "cannot connect to %s/" CLIENT_SOCKET_NAME ": %s", dir,
			 strerror(-error));
}

static int connect_only(const char *dir, enum run_dir_kind kind, struct fault *fault)
{
	int fd = control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET), r;

	if (fd >= 0)
		return fd;
	r = refuse_connection(dir, fd, fault);
	if (kind == RUN_DIR_SYSTEM && means_no_daemon(fd))
		fault_append(
			fault,
			"; if %s is left over, remove it, and jobs will start per-user daemons",
			dir);
	return r;
}

static int connect_or_start(struct start *start, const char *dir, struct fault *fault)
{
	const struct timespec interval = clock_timespec(POLL_INTERVAL_NS);
	uint64_t deadline_ns = clock_now_ns() + START_TIMEOUT_S * NS_PER_S;
	int started = 0;

	snprintf(start->log, sizeof(start->log), "%s/" LOG_NAME, dir);
	do {
		int r = control_connect(dir, CLIENT_SOCKET_NAME, SOCK_SEQPACKET);

		if (!means_no_daemon(r))
			return r < 0 ? refuse_connection(dir, r, fault) : r;
		if (!daemon_is_alive(start)) {
			if (started == START_ATTEMPTS) {
				fault_set(fault, FAULT_DAEMON_LOST,
					  "the per-user daemon failed to start");
				return append_last_line(start, fault);
			}
			r = start_daemon(start, dir, fault);
			if (r < 0)
				return r;
			started += r;
		}
		nanosleep(&interval, NULL);
	} while (clock_now_ns() < deadline_ns);

	fault_set(fault, FAULT_DAEMON_LOST, "the per-user daemon was not ready after %d s",
		  START_TIMEOUT_S);
	return append_last_line(start, fault);
}

int locate_daemon(const char *dir, char found[PATH_MAX], struct fault *fault)
{
	int r = run_dir_find(dir, found, fault);
	struct start *start;

	if (r == RUN_DIR_PER_USER) {
		if (mkdir(found, S_IRWXU) < 0 && errno != EEXIST)
			return fault_set(fault, -errno,
					 "cannot create %.300s for a per-user daemon: %m; point "
					 "TMPDIR at a directory that you can write",
					 found);
		/* Now that it surely exists, this verifies whose it is. */
		r = run_dir_find(dir, found, fault);
	}
	if (r < 0)
		return r;
	if (r != RUN_DIR_PER_USER)
		return connect_only(found, r, fault);

	start = calloc(1, sizeof(*start));
	if (!start)
		return fault_set(fault, -ENOMEM, "out of memory while looking for the daemon");
	r = connect_or_start(start, found, fault);
	free(start);
	return r;
}
