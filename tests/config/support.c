#include "tests/config/support.h"

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

static char scratch[64];

int scratch_setup(UNUSED void **state)
{
	snprintf(scratch, sizeof(scratch), "/tmp/railyard-config-XXXXXX");
	return mkdtemp(scratch) && chdir(scratch) == 0 ? clearenv() : -1;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
			UNUSED struct FTW *walk)
{
	return remove(path);
}

int scratch_teardown(UNUSED void **state)
{
	return chdir("/") == 0 ? nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
}

const char *scratch_path(const char *name)
{
	static char paths[4][PATH_MAX];
	static size_t next;
	char *path = paths[next++ % ARRAY_SIZE(paths)];

	snprintf(path, PATH_MAX, "%s/%s", scratch, name);
	return path;
}

static bool try_write(const char *path, const void *bytes, size_t count)
{
	FILE *file = fopen(path, "we");
	bool written;

	if (!file)
		return false;
	written = fwrite(bytes, 1, count, file) == count;
	return fclose(file) == 0 && written;
}

void write_bytes(const char *path, const void *bytes, size_t count)
{
	assert_true(try_write(path, bytes, count));
}

void write_text(const char *path, const char *text)
{
	write_bytes(path, text, strlen(text));
}

const char *read_text(const char *path)
{
	static char text[16384];
	FILE *file = fopen(path, "re");

	assert_non_null(file);
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	return text;
}

void export_all(const char *const *variables)
{
	for (; *variables; variables++) {
		int length = (int)strcspn(*variables, "=");
		char name[64];

		snprintf(name, sizeof(name), "%.*s", length, *variables);
		assert_int_equal(setenv(name, *variables + length + 1, 1), 0);
	}
}

int run_program(const char *const *argv)
{
	int status;
	pid_t pid;

	if (posix_spawn(&pid, argv[0], NULL, NULL, (char *const *)argv, environ) != 0 ||
	    waitpid(pid, &status, 0) != pid || !WIFEXITED(status))
		return -1;
	return WEXITSTATUS(status);
}

static bool map_to_root(const char *path, unsigned id)
{
	char line[32];

	return try_write(path, line, (size_t)snprintf(line, sizeof(line), "0 %u 1", id));
}

bool sandbox_enter(void)
{
	unsigned uid = geteuid(), gid = getegid();

	if (unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS) == 0 &&
	    try_write("/proc/self/setgroups", "deny", 4) &&
	    map_to_root("/proc/self/uid_map", uid) && map_to_root("/proc/self/gid_map", gid) &&
	    mount("tmpfs", "/run", "tmpfs", 0, NULL) == 0)
		return true;
	print_message("skipped: cannot make namespaces: %s\n", strerror(errno));
	return false;
}
