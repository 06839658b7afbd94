/* The search for the run directory, and the start of a per-user daemon, here a mock. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/control.h"
#include "ipc/run_dir.h"
#include "libclient/locate.h"
#include "tests/config/support.h"

#define PROCESSES 8
#define THREADS 4

static char mock[PATH_MAX], dir[PATH_MAX];
static struct fault fault;
static volatile sig_atomic_t child_signals;

static int setup(void **state)
{
	if (scratch_setup(state) < 0)
		return -1;
	return setenv("XDG_RUNTIME_DIR", scratch_path("."), 1) | setenv("RAIL_DAEMON", mock, 1) |
	       setenv("TMPDIR", scratch_path("."), 1);
}

/* The log's lock lasts as long as the daemon. */
static int teardown(void **state)
{
	struct flock lock = { .l_type = F_RDLCK };
	int log = open("railyard/raild.log", O_RDONLY);

	unlink("railyard/" CLIENT_SOCKET_NAME);
	if (log >= 0) {
		fcntl(log, F_OFD_SETLKW, &lock);
		close(log);
	}
	return scratch_teardown(state);
}

static const char *locate(const char *chosen)
{
	int fd = locate_daemon(chosen, dir, &fault);

	if (fd < 0)
		return fault.text;
	close(fd);
	return "connected";
}

static int count_starts(void)
{
	int count = 0;

	for (const char *at = read_text("railyard/starts"); *at; at++)
		count += *at == '\n';
	return count;
}

static void searches_in_order(UNUSED void **state)
{
	char name[32];

	assert_int_equal(run_dir_find(NULL, dir, &fault), RUN_DIR_PER_USER);
	assert_string_equal(dir, scratch_path("./railyard"));
	setenv("XDG_RUNTIME_DIR", scratch_path("absent"), 1);
	snprintf(name, sizeof(name), "./railyard-%u", geteuid());
	assert_int_equal(run_dir_find(NULL, dir, &fault), RUN_DIR_PER_USER);
	assert_string_equal(dir, scratch_path(name));

	setenv("RAIL_DIR", "from-variable", 1);
	assert_contains(locate(NULL), "no daemon is running in from-variable");
	assert_contains(locate("from-caller"), "no daemon is running in from-caller");
}

static void wants_a_private_directory(UNUSED void **state)
{
	assert_int_equal(mkdir("elsewhere", 0700) | symlink("elsewhere", "railyard"), 0);
	assert_contains(locate(NULL), "is a symbolic link");
	assert_int_equal(unlink("railyard") | rename("elsewhere", "railyard"), 0);
	assert_int_equal(chmod("railyard", 0770), 0);
	assert_contains(locate(NULL), "has mode 0770");
}

static void refuses_another_users_directory(UNUSED void **state)
{
	assert_int_equal(mkdir("railyard", 0700), 0);
	if (chown("railyard", geteuid() + 1, (gid_t)-1) < 0)
		skip(); /* only root can give a directory away */
	assert_contains(locate(NULL), "belongs to uid");
}

static void count_child_signal(UNUSED int number)
{
	child_signals++;
}

static void the_daemon_is_detached(UNUSED void **state)
{
	int stray = open(".", O_RDONLY);
	char expected[2 * PATH_MAX];
	cpu_set_t allowed, one;
	sigset_t blocked;

	memset(&allowed, 0xff, sizeof(allowed));
	sched_setaffinity(0, sizeof(allowed), &allowed);
	sched_getaffinity(0, sizeof(allowed), &allowed);
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	signal(SIGHUP, SIG_IGN);
	signal(SIGCHLD, count_child_signal);

	assert_string_equal(locate(NULL), "connected");
	snprintf(expected, sizeof(expected), "cwd=/ leader=1 strays=0 signals=0 cpus=%d\n",
		 CPU_COUNT(&allowed));
	assert_contains(read_text("railyard/report"), expected);
	snprintf(expected, sizeof(expected), " --dir %s --set node.idle_exit=10s --listen none\n",
		 dir);
	assert_contains(read_text("railyard/report"), expected);
	assert_int_equal(child_signals, 0);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);

	sched_getaffinity(0, sizeof(one), &one);
	assert_int_equal(CPU_COUNT(&one), 1);
	sched_setaffinity(0, sizeof(allowed), &allowed);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGHUP, SIG_DFL);
	close(stray);
}

static void passes_on_the_key_and_the_idle_time(UNUSED void **state)
{
	export_all(LIST("RAIL_KEY_FILE=key", "RAIL_IDLE_EXIT=1min"));
	assert_contains(locate(NULL), "cannot use RAIL_KEY_FILE \"key\"");
	write_text("key", "");
	assert_string_equal(locate(NULL), "connected");
	assert_contains(read_text("railyard/report"), "node.idle_exit=1min --key-file /");
}

static void looks_for_the_program(UNUSED void **state)
{
	setenv("RAIL_DAEMON", "mock", 1);
	assert_contains(locate(NULL), "RAIL_DAEMON is \"mock\"");
	write_text("mock", "not a program");
	assert_int_equal(chmod("mock", 0700), 0);
	setenv("PATH", ":/absent:.", 1);
	assert_contains(locate(NULL), "Exec format error");
	unsetenv("RAIL_DAEMON");
	assert_contains(locate(NULL), "raild is neither beside librail nor on PATH");
	assert_int_equal(symlink(mock, "raild"), 0);
	assert_string_equal(locate(NULL), "connected");
}

static void *locate_on_thread(UNUSED void *context)
{
	char found[PATH_MAX];
	struct fault own;

	if (locate_daemon(NULL, found, &own) < 0)
		_exit(1);
	return NULL;
}

static void stampede(void)
{
	for (int i = 0; i < PROCESSES; i++) {
		pthread_t threads[THREADS];

		if (fork() != 0)
			continue;
		for (int j = 0; j < THREADS; j++)
			pthread_create(&threads[j], NULL, locate_on_thread, NULL);
		for (int j = 0; j < THREADS; j++)
			pthread_join(threads[j], NULL);
		_exit(0);
	}
	for (int i = 0; i < PROCESSES; i++) {
		int status;

		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
	}
}

static void many_ranks_get_one_daemon(UNUSED void **state)
{
	stampede();
	assert_int_equal(count_starts(), 1);

	/* The first daemon now begins to exit, and the second must wait for that. */
	assert_int_equal(unlink("railyard/" CLIENT_SOCKET_NAME), 0);
	stampede();
	assert_int_equal(count_starts(), 2);
	assert_int_equal(access("railyard/exited", F_OK), 0);
}

static void a_failed_start_quotes_the_log(UNUSED void **state)
{
	setenv("MOCK_FAILURE", "first line\nthe cause\n", 1);
	assert_contains(locate(NULL), "failed to start: \"the cause\" (from ");
	setenv("MOCK_FAILURE", "", 1);
	assert_contains(locate(NULL), "failed to start, and wrote nothing");
	unsetenv("MOCK_FAILURE");
	assert_string_equal(locate(NULL), "connected");
}

static void the_system_directory_is_never_bypassed(UNUSED void **state)
{
	if (!sandbox_enter())
		skip();
	assert_int_equal(mkdir(SYSTEM_RUN_DIR, 0755), 0);
	assert_contains(locate(NULL), "no daemon is running in " SYSTEM_RUN_DIR);
	assert_contains(locate(NULL), "left over, remove it");
	assert_int_equal(access("railyard", F_OK), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(searches_in_order),
		TEST(wants_a_private_directory),
		TEST(refuses_another_users_directory),
		TEST(the_daemon_is_detached),
		TEST(passes_on_the_key_and_the_idle_time),
		TEST(looks_for_the_program),
		TEST(many_ranks_get_one_daemon),
		TEST(a_failed_start_quotes_the_log),
		TEST(the_system_directory_is_never_bypassed), /* last: it leaves /run changed */
	};

	if (argc != 2 || !realpath(argv[1], mock)) {
		print_error("usage: test_locate MOCK_DAEMON\n");
		return 1;
	}
	/* This machine's own daemon must be out of sight. */
	if (access(SYSTEM_RUN_DIR, F_OK) == 0 && !sandbox_enter())
		return EXIT_SKIPPED;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
