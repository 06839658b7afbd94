/* The search for the daemon's directory. It creates nothing; any thread. */
#include "ipc/run_dir.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/control.h"

/* After su or sudo, the variable may still name the previous user's directory. */
static bool is_own_directory(const char *path)
{
	struct stat status;

	return path && *path == '/' && stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
	       status.st_uid == geteuid();
}

/* Anyone can make this name in /tmp first, and so stand in for the user's daemon. */
static int check_private(const char *dir, struct fault *fault)
{
	struct stat status;

	if (lstat(dir, &status) < 0)
		return errno == ENOENT ? 0 : fault_set(fault, -errno, "cannot use %s: %m", dir);
	if (S_ISLNK(status.st_mode))
		fault_set(fault, -EPERM, "%s is a symbolic link", dir);
	else if (!S_ISDIR(status.st_mode))
		fault_set(fault, -EPERM, "%s is not a directory", dir);
	else if (status.st_uid != geteuid())
		fault_set(fault, -EPERM, "%s belongs to uid %u", dir, status.st_uid);
	else if (status.st_mode & (S_IRWXG | S_IRWXO))
		fault_set(fault, -EPERM, "%s has mode %04o", dir, status.st_mode & ALLPERMS);
	else
		return 0;
	fault_append(fault,
		     ", but a per-user daemon needs a directory of uid %u with mode 0700; remove "
		     "it, or point XDG_RUNTIME_DIR at a directory of your own",
		     geteuid());
	return fault->code;
}

static int find_per_user(char dir[PATH_MAX], struct fault *fault)
{
	const char *runtime = secure_getenv("XDG_RUNTIME_DIR"), *tmp = secure_getenv("TMPDIR");
	int length, r;

	/* A relative TMPDIR would give ranks in different places different daemons. */
	if (!tmp || *tmp != '/')
		tmp = "/tmp";
	if (is_own_directory(runtime))
		length = snprintf(dir, PATH_MAX, "%s/railyard", runtime);
	else
		length = snprintf(dir, PATH_MAX, "%s/railyard-%u", tmp, geteuid());
	if (length >= PATH_MAX)
		return fault_set(fault, -ENAMETOOLONG,
				 "XDG_RUNTIME_DIR or TMPDIR is too long to hold a run directory");
	r = check_private(dir, fault);
	return r < 0 ? r : RUN_DIR_PER_USER;
}

int run_dir_find(const char *chosen, char dir[PATH_MAX], struct fault *fault)
{
	if (!chosen || !*chosen)
		chosen = secure_getenv("RAIL_DIR");
	if (chosen && *chosen) {
		if (snprintf(dir, PATH_MAX, "%s", chosen) >= PATH_MAX)
			return fault_set(fault, -ENAMETOOLONG,
					 "the run directory \"%.60s...\" is longer than %d bytes",
					 chosen, PATH_MAX - 1);
		return RUN_DIR_CHOSEN;
	}
	if (access(SYSTEM_RUN_DIR, F_OK) == 0) {
		snprintf(dir, PATH_MAX, "%s", SYSTEM_RUN_DIR);
		return RUN_DIR_SYSTEM;
	}
	return find_per_user(dir, fault);
}
