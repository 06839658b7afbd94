#include "tools/status/private.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/control.h"
#include "tools/run/launch.h"

static bool is_own_directory(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

/* A frozen daemon's backlog may be full. */
static bool is_alive(const char *dir)
{
	int fd = control_connect(dir, STATUS_SOCKET_NAME, SOCK_STREAM | SOCK_NONBLOCK);

	if (fd >= 0)
		close(fd);
	return fd >= 0 || fd == -EAGAIN;
}

static void print_command(char *dir)
{
	text_make_printable(dir);
	fputs("  railctl status --dir '", stderr);
	for (; *dir; dir++)
		if (*dir == '\'')
			fputs("'\\''", stderr);
		else
			fputc(*dir, stderr);
	fputs("'\n", stderr);
}

static void list_nodes(const char *run, unsigned *count)
{
	char dir[PATH_MAX];

	for (unsigned node = 0;
	     snprintf(dir, sizeof(dir), "%s/n%u", run, node) < PATH_MAX && is_own_directory(dir);
	     node++) {
		if (!is_alive(dir))
			continue;
		if (!(*count)++)
			fputs("These private daemons of \"railctl run\" are running:\n", stderr);
		print_command(dir);
	}
}

void private_daemons_list(void)
{
	const char *parent = launch_dir_parent();
	DIR *entries = opendir(parent);
	const struct dirent *entry;
	char run[PATH_MAX];
	unsigned count = 0;

	if (!entries)
		return;
	while ((entry = readdir(entries)))
		if (!strncmp(entry->d_name, LAUNCH_DIR_PREFIX, strlen(LAUNCH_DIR_PREFIX)) &&
		    snprintf(run, sizeof(run), "%s/%s", parent, entry->d_name) < PATH_MAX &&
		    is_own_directory(run))
			list_nodes(run, &count);
	closedir(entries);
}
