/*
 * Calls that can fail for want of a resource are wrapped. Those that cannot with good arguments,
 * such as close(), futex() and a write to an eventfd, are not.
 */
#include "tests/failing/shim.h"

#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <liburing.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#define PUBLIC __attribute__((visibility("default")))
#define PLACES 16384
#define FRAMES 16
#define DESCRIPTORS_SEEN 256

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);
void __libc_freeres(void);

static struct shortage *shortage;
static _Atomic int64_t blocks;

void shim_attach(struct shortage *given)
{
	given->pid = getpid();
	blocks = 0;
	shortage = given;
}

__attribute__((constructor)) static void find_shortage(void)
{
	const char *path = getenv(SHORTAGE_VARIABLE);
	int fd = path ? open(path, O_RDWR) : -1;

	if (fd < 0)
		return;
	shortage = mmap(NULL, sizeof(*shortage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
}

/* What libc keeps for itself is released first, as Valgrind has it do. */
__attribute__((destructor)) static void record_leavings(void)
{
	if (!shortage || shortage->pid != getpid())
		return;
	shortage->is_on = false;
	__libc_freeres();
	shortage->at_exit.blocks = blocks;
	for (int fd = 0; fd < DESCRIPTORS_SEEN; fd++)
		shortage->at_exit.descriptors += fcntl(fd, F_GETFD) >= 0;
}

struct frames {
	void *at[FRAMES];
	int count;
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
	struct frames *frames = argument;

	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	frames->at[frames->count++] = (void *)(_Unwind_GetIP(context) - 1);
	return frames->count < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Without allocating, which backtrace() would do. */
static void report(const char *call)
{
	struct frames frames = { .count = 0 };

	fprintf(stderr, "failing %s, called from:\n", call);
	_Unwind_Backtrace(add_frame, &frames);
	backtrace_symbols_fd(frames.at, frames.count, STDERR_FILENO);
}

static bool is_new_place(const void *caller)
{
	static _Atomic uintptr_t seen[PLACES];
	uintptr_t place =
		(uintptr_t)caller * 0x9e3779b97f4a7c15 + (uintptr_t)__builtin_frame_address(0);

	for (size_t i = 0; i < PLACES; i++) {
		uintptr_t found = 0;

		if (atomic_compare_exchange_strong(&seen[(place % (PLACES - 3) + i) % PLACES],
						   &found, place))
			return true;
		if (found == place)
			break;
	}
	return false;
}

static bool must_fail(enum call_kind kind, const char *call, const void *caller, int error)
{
	if (!shortage || !shortage->is_on || kind != shortage->terms.kind)
		return false;
	if (shortage->began_ns) {
		if (!shortage->terms.persists || clock_now_ns() > shortage->began_ns + SHORTAGE_NS)
			return false;
	} else {
		if ((shortage->terms.by_place && !is_new_place(caller)) ||
		    ++shortage->calls != shortage->terms.first)
			return false;
		shortage->began_ns = clock_now_ns();
		report(call);
	}
	errno = error;
	return true;
}

#define FAILS(kind, error) must_fail(kind, __func__, __builtin_return_address(0), error)

static void *counted(void *block)
{
	blocks += block != NULL;
	return block;
}

PUBLIC void *malloc(size_t bytes)
{
	return FAILS(ALLOCATIONS, ENOMEM) ? NULL : counted(__libc_malloc(bytes));
}

PUBLIC void *calloc(size_t count, size_t bytes)
{
	return FAILS(ALLOCATIONS, ENOMEM) ? NULL : counted(__libc_calloc(count, bytes));
}

PUBLIC void *aligned_alloc(size_t alignment, size_t bytes)
{
	return FAILS(ALLOCATIONS, ENOMEM) ? NULL : counted(__libc_memalign(alignment, bytes));
}

PUBLIC void *realloc(void *block, size_t bytes)
{
	if (FAILS(ALLOCATIONS, ENOMEM))
		return NULL;
	blocks -= block && !bytes;
	return block ? __libc_realloc(block, bytes) : counted(__libc_malloc(bytes));
}

PUBLIC void free(void *block)
{
	blocks -= block != NULL;
	__libc_free(block);
}

/* So that a poller's empty looks, of which there are any number, are not counted. */
static bool has_input(int fd)
{
	int bytes = 0;

	return shortage && shortage->is_on && ioctl(fd, FIONREAD, &bytes) == 0 && bytes;
}

/* A function that returns `failure` and sets `error`, if `applies`; and otherwise the next one. */
#define WRAP_IF(applies, type, name, failure, error, parameters, ...)       \
	PUBLIC type name parameters                                         \
	{                                                                   \
		static __typeof__(name) *_Atomic next;                      \
                                                                            \
		if (!next)                                                  \
			next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
		if ((applies) && FAILS(SYSTEM_CALLS, error))                \
			return failure;                                     \
		return next(__VA_ARGS__);                                   \
	}
#define WRAP(...) WRAP_IF(true, __VA_ARGS__)

/* clang-format off */
WRAP(int, socket, -1, EMFILE, (int domain, int type, int protocol), domain, type, protocol)
WRAP(int, socketpair, -1, EMFILE, (int domain, int type, int protocol, int fds[2]),
     domain, type, protocol, fds)
WRAP(int, bind, -1, ENOMEM, (int fd, __CONST_SOCKADDR_ARG to, socklen_t bytes), fd, to, bytes)
WRAP(int, listen, -1, EADDRINUSE, (int fd, int backlog), fd, backlog)
WRAP(int, connect, -1, ENOBUFS, (int fd, __CONST_SOCKADDR_ARG to, socklen_t bytes), fd, to, bytes)
WRAP(int, accept4, -1, EMFILE, (int fd, __SOCKADDR_ARG from, socklen_t *bytes, int flags),
     fd, from, bytes, flags)
WRAP(int, getsockname, -1, ENOBUFS, (int fd, __SOCKADDR_ARG at, socklen_t *bytes), fd, at, bytes)
WRAP(int, getpeername, -1, ENOBUFS, (int fd, __SOCKADDR_ARG at, socklen_t *bytes), fd, at, bytes)
WRAP(int, getsockopt, -1, ENOBUFS, (int fd, int level, int name, void *value, socklen_t *bytes),
     fd, level, name, value, bytes)
WRAP(int, setsockopt, -1, ENOMEM, (int fd, int level, int name, const void *value, socklen_t bytes),
     fd, level, name, value, bytes)
WRAP(ssize_t, send, -1, ENOBUFS, (int fd, const void *data, size_t bytes, int flags),
     fd, data, bytes, flags)
WRAP(ssize_t, sendmsg, -1, ENOBUFS, (int fd, const struct msghdr *message, int flags),
     fd, message, flags)
WRAP_IF(has_input(fd), ssize_t, recv, -1, ENOMEM, (int fd, void *data, size_t bytes, int flags),
	fd, data, bytes, flags)
WRAP_IF(has_input(fd), ssize_t, recvmsg, -1, ENOMEM, (int fd, struct msghdr *message, int flags),
	fd, message, flags)
WRAP_IF(has_input(fd), ssize_t, read, -1, EIO, (int fd, void *data, size_t bytes), fd, data, bytes)
WRAP(ssize_t, pread64, -1, EIO, (int fd, void *data, size_t bytes, off_t at), fd, data, bytes, at)
WRAP(ssize_t, writev, -1, ENOSPC, (int fd, const struct iovec *parts, int count), fd, parts, count)
WRAP(int, getifaddrs, -1, EMFILE, (struct ifaddrs **list), list)
WRAP(int, getaddrinfo, EAI_SYSTEM, EMFILE,
     (const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **list),
     host, port, hints, list)

WRAP(int, pipe2, -1, EMFILE, (int fds[2], int flags), fds, flags)
WRAP(int, dup3, -1, EBUSY, (int from, int to, int flags), from, to, flags)
WRAP(int, eventfd, -1, EMFILE, (unsigned count, int flags), count, flags)
WRAP(int, signalfd, -1, EMFILE, (int fd, const sigset_t *signals, int flags), fd, signals, flags)
WRAP(int, epoll_create1, -1, EMFILE, (int flags), flags)
WRAP_IF(op == EPOLL_CTL_ADD, int, epoll_ctl, -1, ENOSPC,
	(int set, int op, int fd, struct epoll_event *event), set, op, fd, event)
WRAP_IF(wait_ms, int, epoll_wait, -1, EINTR,
	(int set, struct epoll_event *events, int count, int wait_ms), set, events, count, wait_ms)
WRAP(int, poll, -1, EINTR, (struct pollfd *fds, nfds_t count, int wait_ms), fds, count, wait_ms)
WRAP(int, ppoll, -1, EINTR,
     (struct pollfd *fds, nfds_t count, const struct timespec *wait, const sigset_t *mask),
     fds, count, wait, mask)
WRAP(int, io_uring_queue_init, -ENOMEM, ENOMEM,
     (unsigned entries, struct io_uring *ring, unsigned flags), entries, ring, flags)
WRAP(int, io_uring_submit, -EAGAIN, EAGAIN, (struct io_uring *ring), ring)

WRAP(int, memfd_create, -1, EMFILE, (const char *name, unsigned flags), name, flags)
WRAP(int, ftruncate64, -1, EFBIG, (int fd, off_t bytes), fd, bytes)
WRAP(void *, mmap64, MAP_FAILED, ENOMEM,
     (void *at, size_t bytes, int access, int flags, int fd, off_t offset),
     at, bytes, access, flags, fd, offset)
WRAP(int, madvise, -1, ENOMEM, (void *at, size_t bytes, int advice), at, bytes, advice)

WRAP(FILE *, fopen64, NULL, EMFILE, (const char *path, const char *mode), path, mode)
WRAP(DIR *, opendir, NULL, EMFILE, (const char *path), path)
WRAP(int, fstat64, -1, ENOMEM, (int fd, struct stat64 *about), fd, about)
WRAP(int, stat64, -1, ENOMEM, (const char *path, struct stat64 *about), path, about)
WRAP(int, mkdir, -1, ENOSPC, (const char *path, mode_t mode), path, mode)
WRAP(int, fchmodat, -1, EIO, (int dir, const char *path, mode_t mode, int flags),
     dir, path, mode, flags)
WRAP(int, renameat, -1, ENOSPC, (int dir, const char *from, int to_dir, const char *to),
     dir, from, to_dir, to)
WRAP(ssize_t, readlink, -1, ENOMEM, (const char *path, char *to, size_t bytes), path, to, bytes)

WRAP(int, pthread_create, EAGAIN, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     thread, attributes, run, argument)
WRAP(int, posix_spawn, EAGAIN, EAGAIN,
     (pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
      const posix_spawnattr_t *attributes, char *const argv[], char *const variables[]),
     pid, path, actions, attributes, argv, variables)
WRAP(int, execv, -1, ENOMEM, (const char *path, char *const argv[]), path, argv)
WRAP(int, fexecve, -1, ENOMEM, (int fd, char *const argv[], char *const variables[]),
     fd, argv, variables)
/* clang-format on */

/* Declares `last`. The kernel ignores it if the caller gave none. */
#define LAST_ARGUMENT(after)            \
	va_list arguments;              \
	long last;                      \
                                        \
	va_start(arguments, after);     \
	last = va_arg(arguments, long); \
	va_end(arguments)

PUBLIC int open64(const char *path, int flags, ...)
{
	LAST_ARGUMENT(flags);
	return FAILS(SYSTEM_CALLS, EMFILE) ? -1
					   : (int)syscall(SYS_openat, AT_FDCWD, path, flags, last);
}

PUBLIC int openat64(int dir, const char *path, int flags, ...)
{
	LAST_ARGUMENT(flags);
	return FAILS(SYSTEM_CALLS, EMFILE) ? -1 : (int)syscall(SYS_openat, dir, path, flags, last);
}

PUBLIC int fcntl64(int fd, int command, ...)
{
	bool takes = command == F_DUPFD || command == F_DUPFD_CLOEXEC;

	LAST_ARGUMENT(command);
	if ((takes || command == F_ADD_SEALS || command == F_OFD_SETLK) &&
	    FAILS(SYSTEM_CALLS, takes ? EMFILE : ENOMEM))
		return -1;
	return (int)syscall(SYS_fcntl, fd, command, last);
}
