/* railctl keygen */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/doctor/key.h"
#include "tools/flags.h"
#include "tools/status/words.h"

#define NO_GROUP ((gid_t)-1)

static const char usage[] =
	"Usage: railctl keygen [--force] [--group GROUP] [FILE]\n"
	"Write a new cluster key to FILE [" SYSTEM_KEY_FILE "], for its owner's eyes only.\n"
	"\n"
	"  --force         replace a key that is there\n"
	"  --group GROUP   let this group read it too [" SERVICE_USER ", for the default FILE]\n";

struct order {
	const char *path, *group;
	gid_t gid;
	bool may_replace, is_for_service;
};

static int fill(int fd, const struct order *order)
{
	uint8_t key[CLUSTER_KEY_BYTES];
	ssize_t written;

	randombytes_buf(key, sizeof(key));
	written = write(fd, key, sizeof(key));
	sodium_memzero(key, sizeof(key));
	if (written != sizeof(key))
		return written < 0 ? -errno : -ENOSPC;
	if (order->gid != NO_GROUP && fchown(fd, (uid_t)-1, order->gid) < 0)
		return -errno;
	return fchmod(fd, order->gid == NO_GROUP ? 0600 : 0640) < 0 || fsync(fd) < 0 ? -errno : 0;
}

/* The key appears whole or not at all, and link() replaces nothing, even in a race. */
static int write_key(const struct order *order)
{
	char draft[PATH_MAX];
	int fd, r;

	if (snprintf(draft, sizeof(draft), "%s.XXXXXX", order->path) >= PATH_MAX)
		return -ENAMETOOLONG;
	fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0)
		return -errno;
	r = fill(fd, order);
	close(fd);
	if (r == 0 && (order->may_replace ? rename : link)(draft, order->path) < 0)
		r = -errno;
	unlink(draft);
	return r;
}

static int check_place(const struct order *order)
{
	struct stat status;

	if (lstat(order->path, &status) < 0)
		return 0;
	if (!S_ISREG(status.st_mode))
		cli_error("%s is there and is not a plain file; name the key's own file",
			  order->path);
	else if (!order->may_replace)
		cli_error("%s is there already; --force replaces it, which parts this node from "
			  "those that keep the old key",
			  order->path);
	else
		return 0;
	return -EEXIST;
}

static void make_system_directory(void)
{
	char path[] = SYSTEM_KEY_FILE;
	const char *dir = dirname(path);

	if (mkdir(dir, 0755) == 0)
		chmod(dir, 0755);
}

static int find_group(struct order *order)
{
	const char *name = order->group ? order->group : SERVICE_USER;
	const struct group *group = order->group || order->is_for_service ? getgrnam(name) : NULL;
	uint64_t number;

	order->gid = NO_GROUP;
	if (group) {
		order->gid = group->gr_gid;
		order->group = name;
	} else if (order->group && isdigit((unsigned char)*name)) {
		if (cli_number("--group", name, 0, NO_GROUP - 1, &number) < 0)
			return -EINVAL;
		order->gid = (gid_t)number;
	} else if (order->group) {
		cli_error("there is no group '%s'", name);
		return -ENOENT;
	}
	return 0;
}

static void print_next_steps(const struct order *order)
{
	struct fingerprint fingerprint = { "unknown" };

	key_fingerprint(order->path, &fingerprint);
	line(0, "Wrote %s, which its owner%s%s may read. Its fingerprint is %s.", order->path,
	     order->group ? " and group " : " alone", order->group ? order->group : "",
	     fingerprint.text);
	if (order->is_for_service && !order->group)
		line(0,
		     "There is no group " SERVICE_USER " yet. Once the service is installed, "
		     "run: chgrp " SERVICE_USER " %s && chmod 640 %s",
		     order->path, order->path);
	puts("\nNext:\n  1. Copy it to every node, keeping its owner, group and mode.");
	if (order->is_for_service)
		puts("  2. On each, set key_file = key under [node] in "
		     "/etc/railyard/railyard.conf,\n"
		     "     and run: railctl drain && systemctl restart railyard");
	else
		puts("  2. On each, name it in raild's --key-file, or in RAIL_KEY_FILE for jobs "
		     "that\n"
		     "     start daemons of their own.");
	puts("  3. Check the way between two nodes: railctl doctor OTHER-NODE");
}

static int generate(struct order *order)
{
	int r;

	if (find_group(order) < 0 || check_place(order) < 0)
		return EXIT_FAILURE;
	if (order->is_for_service)
		make_system_directory();
	r = sodium_init() < 0 ? -EIO : write_key(order);
	if (r < 0) {
		cli_error("cannot write %s: %s%s", order->path, strerror(-r),
			  geteuid() && (r == -EACCES || r == -EPERM || order->is_for_service)
				  ? "; run this as root, or name a file and a group of your own"
				  : "");
		return EXIT_FAILURE;
	}
	print_next_steps(order);
	return EXIT_SUCCESS;
}

int keygen_main(int argc, char **argv)
{
	enum {
		FLAG_FORCE = FLAG_OWN,
		FLAG_GROUP
	};
	static const struct option flags[] = {
		{ "force", no_argument, NULL, FLAG_FORCE },
		{ "group", required_argument, NULL, FLAG_GROUP },
		HELP_FLAG,
		{ 0 },
	};
	struct flag_reader reader = {
		.usage = usage, .letters = ":h", .flags = flags, .takes_words = true
	};
	struct order order = { 0 };
	int flag;

	while ((flag = flags_next(&reader, argc, argv))) {
		if (flag == FLAG_GROUP)
			order.group = optarg;
		else
			order.may_replace = true;
	}
	if (reader.is_finished)
		return reader.exit_status;
	order.path = optind < argc ? argv[optind] : SYSTEM_KEY_FILE;
	if (argc - optind > 1 || !*order.path || !strcmp(order.path, "-")) {
		cli_error("keygen takes the name of one file; see 'railctl keygen --help'");
		return EXIT_USAGE;
	}
	order.is_for_service = !strcmp(order.path, SYSTEM_KEY_FILE);
	return generate(&order);
}
