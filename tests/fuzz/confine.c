/*
 * Inputs name addresses to dial, hosts and users to look up, programs to run and files to read.
 * None of that may reach beyond the fuzzer, so the linker wraps those calls. A TCP port is a Unix
 * socket in the scratch folder, which also makes delivery immediate, and so repeatable.
 */
#include <ftw.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/address.h"
#include "tests/fuzz/target.h"

#define PORT_PREFIX "port-"

bool has_only_own_files;
static char scratch[] = "/tmp/railyard-fuzz-XXXXXX";

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
			UNUSED struct FTW *walk)
{
	return remove(path);
}

static void remove_scratch(void)
{
	nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void confine(void)
{
	const char *given = getenv("FUZZ_SCRATCH");

	if (!given) {
		REQUIRE(mkdtemp(scratch));
		atexit(remove_scratch);
	}
	REQUIRE(chdir(given ? given : scratch) == 0);
}

static int fail_with(int code)
{
	errno = code;
	return -1;
}

/* ---- Files, programs and names ---- */

static bool is_own_file(const char *path)
{
	char cgroups[32];

	snprintf(cgroups, sizeof(cgroups), "/proc/%d/cgroup", getpid());
	return !strchr(path, '/') || !strcmp(path, cgroups);
}

WRAP(fopen, FILE *)(const char *path, const char *mode)
{
	if (!has_only_own_files || *mode != 'r' || is_own_file(path))
		return REAL(fopen)(path, mode);
	errno = EACCES;
	return NULL;
}

WRAP(posix_spawn, int)
(UNUSED pid_t *pid, UNUSED const char *path, UNUSED const posix_spawn_file_actions_t *actions,
 UNUSED const posix_spawnattr_t *attributes, UNUSED char *const argv[], UNUSED char *const envp[])
{
	return EACCES;
}

WRAP(execv, int)(UNUSED const char *path, UNUSED char *const argv[])
{
	return fail_with(EACCES);
}

WRAP(fexecve, int)(UNUSED int fd, UNUSED char *const argv[], UNUSED char *const envp[])
{
	return fail_with(EACCES);
}

WRAP(getaddrinfo, int)
(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **results)
{
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){ 0 };

	numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
	return REAL(getaddrinfo)(strcmp(host, "localhost") != 0 ? host : "127.0.0.1", service,
				 &numeric, results);
}

WRAP(getpwnam_r, int)
(const char *name, struct passwd *user, UNUSED char *buffer, UNUSED size_t bytes,
 struct passwd **found)
{
	*user = (struct passwd){ 0 };
	*found = strcmp(name, "root") != 0 ? NULL : user;
	return 0;
}

WRAP(getgrnam_r, int)
(const char *name, struct group *group, UNUSED char *buffer, UNUSED size_t bytes,
 struct group **found)
{
	*group = (struct group){ 0 };
	*found = strcmp(name, "root") != 0 ? NULL : group;
	return 0;
}

/* ---- The network ---- */

static struct sockaddr_un path_of(uint16_t port)
{
	struct sockaddr_un path = { .sun_family = AF_UNIX };

	snprintf(path.sun_path, sizeof(path.sun_path), PORT_PREFIX "%u", port);
	return path;
}

static int name_as_loopback(uint16_t port, struct sockaddr *name, socklen_t *length)
{
	struct address address = { .version = 4, .port = port, .bytes = { 127, 0, 0, 1 } };

	*length = address_to_socket(&address, (struct sockaddr_storage *)name);
	return 0;
}

WRAP(socket, int)(UNUSED int family, int type, UNUSED int protocol)
{
	return REAL(socket)(AF_UNIX, type, 0);
}

WRAP(bind, int)(int fd, __CONST_SOCKADDR_ARG given, socklen_t length)
{
	const struct sockaddr *name = given.__sockaddr__;
	uint16_t port = address_from_socket(name).port;
	struct sockaddr_un path = path_of(port);

	if (name->sa_family == AF_UNIX)
		return REAL(bind)(fd, name, length);
	unlink(path.sun_path);
	return port ? REAL(bind)(fd, (struct sockaddr *)&path, sizeof(path)) : 0;
}

WRAP(connect, int)(int fd, __CONST_SOCKADDR_ARG given, socklen_t length)
{
	const struct sockaddr *name = given.__sockaddr__;
	struct address address = address_from_socket(name);
	struct sockaddr_un path = path_of(address.port);

	if (name->sa_family == AF_UNIX)
		return REAL(connect)(fd, name, length);
	if (!address_is_loopback(&address))
		return fail_with(ENETUNREACH);
	if (REAL(connect)(fd, (struct sockaddr *)&path, sizeof(path)) < 0)
		return fail_with(ECONNREFUSED);
	return 0;
}

WRAP(getsockname, int)(int fd, __SOCKADDR_ARG name, socklen_t *length)
{
	const char *path = name.__sockaddr_un__->sun_path;
	int r = REAL(getsockname)(fd, name, length);

	if (r < 0 || *length <= sizeof(sa_family_t) ||
	    strncmp(path, PORT_PREFIX, strlen(PORT_PREFIX)) != 0)
		return r;
	return name_as_loopback((uint16_t)strtoul(path + strlen(PORT_PREFIX), NULL, 10),
				name.__sockaddr__, length);
}

WRAP(getpeername, int)(UNUSED int fd, __SOCKADDR_ARG name, socklen_t *length)
{
	return name_as_loopback(1, name.__sockaddr__, length);
}
