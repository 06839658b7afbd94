/*
 * A launch is two processes, so that either can clean up after the other's SIGKILL. The front is
 * the one that the user started: it passes signals on and gives the verdict. Its child, the
 * supervisor, runs the job from a process group of its own, out of reach of a signal to the job's.
 */
#include "tools/run/launch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/run/process.h"
#include "tools/run/supervisor.h"

/* For names such as "/railyard.XXXXXX/n255/client.sock". */
#define ROOM_FOR_NAMES 64

const char *launch_dir_parent(void)
{
	const char *parent = getenv("TMPDIR");

	return parent && *parent ? parent : "/tmp";
}

/* The path is absolute, since a rank may change its directory. */
static int prepare_dir(const struct launch *launch, char dir[PATH_MAX])
{
	const char *parent = launch_dir_parent();

	if (launch->shared_dir) {
		if (realpath(launch->shared_dir, dir))
			return 0;
		cli_error("no daemon is running in %s: %s; --nodes 1 starts a private one",
			  launch->shared_dir, strerror(errno));
		return -ENOENT;
	}
	if (realpath(parent, dir)) {
		size_t length = strlen(dir);

		snprintf(dir + length, PATH_MAX - length, "/" LAUNCH_DIR_PREFIX "XXXXXX");
		if (length > PATH_MAX - ROOM_FOR_NAMES)
			errno = ENAMETOOLONG;
		else if (mkdtemp(dir))
			return 0;
	}
	cli_error("cannot make a directory in %s: %s; set TMPDIR", parent, strerror(errno));
	return -EIO;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *walk)
{
	if (remove(path) < 0)
		cli_error("cannot remove %s: %s", path, strerror(errno));
	return 0;
}

static void remove_private_dir(const struct supervision *task)
{
	if (!task->launch->shared_dir)
		nftw(task->dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static sigset_t block_signals(void)
{
	sigset_t awaited, blocked;
	struct sigaction hangup;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGQUIT);
	sigaddset(&awaited, SIGTERM);
	sigaction(SIGHUP, NULL, &hangup);
	if (hangup.sa_handler != SIG_IGN) /* nohup */
		sigaddset(&awaited, SIGHUP);
	signal(SIGCHLD, SIG_DFL);

	/* Printing must not cut the clean-up short, to a closed pipe or from the background. */
	blocked = awaited;
	sigaddset(&blocked, SIGPIPE);
	sigaddset(&blocked, SIGTTOU);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	return awaited;
}

static _Noreturn void become_supervisor(const struct supervision *task, pid_t front,
					struct outcome *outcome)
{
	setpgid(0, 0);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() == front)
		supervisor_run(task, outcome);
	remove_private_dir(task);
	exit(EXIT_SUCCESS);
}

/* Returns the first signal that was passed on, or zero. */
static int await_supervisor(const struct supervision *task, pid_t supervisor, int *status)
{
	int interruption = 0;

	while (waitpid(supervisor, status, WNOHANG) == 0) {
		int number = sigwaitinfo(&task->signals, NULL);

		if (number > 0 && number != SIGCHLD && !interruption) {
			interruption = number;
			kill(supervisor, number);
		}
	}
	return interruption;
}

/* A shell stops its script only if the interrupted command dies of the signal. */
static int die_of(int number)
{
	sigset_t only;

	cli_error("the job was ended by SIG%s", sigabbrev_np(number));
	if (number == SIGINT) {
		sigemptyset(&only);
		sigaddset(&only, number);
		signal(number, SIG_DFL);
		raise(number);
		sigprocmask(SIG_UNBLOCK, &only, NULL);
	}
	return 128 + number;
}

static int conclude(const struct supervision *task, pid_t supervisor, struct outcome *outcome)
{
	int status = 0;
	int interruption = await_supervisor(task, supervisor, &status);

	if (status != 0) {
		process_kill_descendants();
		remove_private_dir(task);
		*outcome = (struct outcome){ .exit_status = process_exit_status(status) };
		fault_set(&outcome->cause, -ECHILD, "the job's supervisor ");
		process_describe_end(&outcome->cause, status);
	}
	if (interruption)
		return die_of(interruption);
	if (*outcome->cause.text)
		cli_error("%s", outcome->cause.text);
	if (*outcome->aftermath.text)
		cli_error("%s", outcome->aftermath.text);
	return outcome->exit_status;
}

int launch_run(const struct launch *launch)
{
	char dir[PATH_MAX];
	const struct supervision task = { launch, dir, getpgrp(), block_signals() };
	pid_t front = getpid(), supervisor;
	struct outcome *outcome;

	if (prepare_dir(launch, dir) < 0)
		return EXIT_FAILURE;
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	supervisor = outcome == MAP_FAILED ? -1 : fork();
	if (supervisor < 0) {
		cli_error("cannot start the job: %s", strerror(errno));
		remove_private_dir(&task);
		return EXIT_FAILURE;
	}
	if (supervisor == 0)
		become_supervisor(&task, front, outcome);
	return conclude(&task, supervisor, outcome);
}
