/* Messages and descriptors on the daemon's sockets. Keeps no state; any thread. */
#include "ipc/control.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#define CONNECT_TIMEOUT_S 10

union rights_buffer {
	struct cmsghdr alignment;
	char bytes[CMSG_SPACE(CONTROL_MAX_FDS * sizeof(int))];
};

int control_send(int socket, const void *message, size_t bytes, const struct control_fds *fds)
{
	struct iovec data = { .iov_base = (void *)message, .iov_len = bytes };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
	union rights_buffer buffer = { .bytes = { 0 } };

	if (fds && fds->count) {
		size_t length = fds->count * sizeof(int);
		struct cmsghdr *rights = &buffer.alignment;

		if (fds->count > CONTROL_MAX_FDS)
			return -EINVAL;
		header.msg_control = buffer.bytes;
		header.msg_controllen = CMSG_SPACE(length);
		rights->cmsg_level = SOL_SOCKET;
		rights->cmsg_type = SCM_RIGHTS;
		rights->cmsg_len = CMSG_LEN(length);
		memcpy(CMSG_DATA(rights), fds->fds, length);
	}
	return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* False if some were lost. The buffer's padding has room for more than a message may carry. */
static bool take_descriptors(struct msghdr *header, struct control_fds *fds)
{
	bool complete = !(header->msg_flags & MSG_CTRUNC);

	for (struct cmsghdr *at = CMSG_FIRSTHDR(header); at; at = CMSG_NXTHDR(header, at)) {
		if (at->cmsg_level != SOL_SOCKET || at->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t i = 0; i < (at->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
			int fd;

			memcpy(&fd, CMSG_DATA(at) + i * sizeof(fd), sizeof(fd));
			if (fds->count < CONTROL_MAX_FDS) {
				fds->fds[fds->count++] = fd;
			} else {
				close(fd);
				complete = false;
			}
		}
	}
	return complete;
}

int control_receive(int socket, void *message, size_t bytes, struct control_fds *fds)
{
	struct iovec data = { .iov_base = message, .iov_len = bytes };
	union rights_buffer buffer;
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = buffer.bytes,
		.msg_controllen = sizeof(buffer.bytes),
	};
	ssize_t length = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	bool complete;

	fds->count = 0;
	/* A peer that closes with messages unread causes this once, ahead of what it had sent. */
	if (length < 0 && errno == ECONNRESET)
		length = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (length < 0)
		return -errno;
	memset((char *)message + length, 0, bytes - (size_t)length);
	complete = take_descriptors(&header, fds);
	if (!complete || !length)
		control_fds_close(fds);
	return complete || !length ? (int)length : -EMFILE;
}

void control_fds_close(struct control_fds *fds)
{
	for (uint32_t i = 0; i < fds->count; i++)
		if (fds->fds[i] >= 0)
			close(fds->fds[i]);
	fds->count = 0;
}

static int set_send_timeout(int fd, time_t seconds)
{
	struct timeval timeout = { .tv_sec = seconds };

	return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

/* connect() waits while the backlog is full, which for a frozen daemon is for ever. */
static int connect_to(const struct sockaddr_un *address, int type)
{
	int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0), r;

	if (fd < 0)
		return -errno;
	if (set_send_timeout(fd, CONNECT_TIMEOUT_S) == 0 &&
	    TEMP_FAILURE_RETRY(connect(fd, (const void *)address, sizeof(*address))) == 0 &&
	    set_send_timeout(fd, 0) == 0)
		return fd;
	r = errno == EAGAIN ? -ETIMEDOUT : -errno;
	close(fd);
	return r;
}

int control_connect(const char *dir, const char *name, int type)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int room = sizeof(address.sun_path);
	int dir_fd, r = -ENAMETOOLONG;

	if (snprintf(address.sun_path, room, "%s/%s", dir, name) < room)
		return connect_to(&address, type);

	dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir_fd < 0)
		return -errno;
	if (snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", dir_fd, name) < room)
		r = connect_to(&address, type);
	close(dir_fd);
	return r;
}

int sealed_memfd_create(const char *name, uint64_t bytes)
{
	int fd, r;

	if (bytes > INT64_MAX)
		return -EFBIG;
	fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -errno;
	if (ftruncate(fd, (off_t)bytes) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
		return fd;
	r = -errno;
	close(fd);
	return r;
}
