/* Makes namespaces for root and for ordinary users alike. Single-threaded callers only. */
#include "tests/system/harness/namespace.h"

#include <fcntl.h>
#include <grp.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/harness/job.h"

int namespaces_enter(int flags, uid_t inner)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();
	int r;

	if (unshare(CLONE_NEWUSER | flags) < 0)
		return -errno;
	r = file_write("/proc/self/setgroups", "deny");
	if (!r)
		r = file_write("/proc/self/uid_map", text_of("%u %u 1", inner, uid));
	if (!r)
		r = file_write("/proc/self/gid_map", text_of("%u %u 1", inner, gid));
	return r;
}

static int isolate(void)
{
	const int flags = CLONE_NEWNS | CLONE_NEWNET;
	const char *sources = cluster_path("nsswitch.conf");
	int r = unshare(flags) == 0 ? 0 : namespaces_enter(flags, 0);

	if (!r)
		r = file_write(sources, "hosts: files\n");
	if (r < 0)
		return r;
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    mount(sources, "/etc/nsswitch.conf", NULL, MS_BIND, NULL) < 0)
		return -errno;
	return 0;
}

void namespaces_isolate_test(void)
{
	static bool isolated;

	if (isolated)
		return;
	if (!works_in_child(isolate))
		scenario_skip("this user may not make mount and network namespaces");
	CHECK_EQUAL(isolate(), 0);
	isolated = true;
}

int network_new(void)
{
	int network;

	namespaces_isolate_test();
	CHECK_EQUAL(unshare(CLONE_NEWNET), 0);
	network_configure("link set lo up");
	network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	CHECK(network >= 0);
	return network;
}

void network_enter(int network)
{
	CHECK_EQUAL(setns(network, CLONE_NEWNET), 0);
}

static bool exits_cleanly(pid_t pid)
{
	int status;

	return waitpid(pid, &status, 0) == pid && status == 0;
}

static void run_or_skip(const char *program, const char *arguments)
{
	char line[256], *rest = line, *argv[24] = { 0 };
	pid_t pid;

	snprintf(line, sizeof(line), "%s %s", program, arguments);
	for (size_t i = 0; rest && i < ARRAY_SIZE(argv) - 1; i++)
		argv[i] = strsep(&rest, " ");
	if (posix_spawnp(&pid, program, NULL, NULL, argv, environ) || !exits_cleanly(pid))
		scenario_skip("\"%s %s\" failed; it needs iproute2 and the kernel's support",
			      program, arguments);
}

void network_configure(const char *arguments)
{
	run_or_skip("ip", arguments);
}

void network_shape(const char *arguments)
{
	run_or_skip("tc", arguments);
}

int user_become(uid_t uid)
{
	if (setgroups(0, NULL) < 0 || setgid(uid) < 0 || setuid(uid) < 0)
		return -errno;
	/* As after an exec: the process may read its own files in /proc. */
	prctl(PR_SET_DUMPABLE, 1);
	process_die_with_parent();
	return 0;
}

bool works_in_child(int (*attempt)(void))
{
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (!pid)
		_exit(attempt() != 0);
	return exits_cleanly(pid);
}
